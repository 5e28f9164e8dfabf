//! Turns connections' input into a round.
//!
//! Each command is put in one class:
//!
//! - **local**: it runs here and now, on the router.
//! - **single**: one part, in its shard's step.
//! - **split**: a part for each key or each shard, in their steps, and a rule to merge the replies.
//! - **visit**: a part in every shard's step, of which one runs it and the others only pass.
//! - **joint**: it needs several shards at once. It starts its connection's *tail*, which takes the
//!   rest of that connection's commands in the round. Tails run at a meeting, after the steps.
//!
//! The serial order of a round is therefore all steps' commands by position, then all tails'.

mod classes;
mod going_back;
mod handover;
mod plain;
mod planner;
mod round;
mod splits;
mod steps;
mod transactions;
mod trials;
mod visits;
mod waiters;

pub use self::handover::{HANDOVER_PATIENCE, Handover};
pub use self::planner::{Backlog, Ending, Outlook, Planner, REQUEST_LIMIT, STRANGER_LIMIT};
pub use self::round::{
    Attachment, Certainty, Client, Input, LocalCall, Part, Relayed, Round, Run, Source, TAIL_RANK,
    Tail, Task, is_between_commands,
};
pub use self::splits::SplitTime;
pub use self::steps::{Assembly, Results, Step};
pub use self::visits::{Change, Gathering, Progress};
#[cfg(test)]
pub use round::{Removal, Removals, Undone};
