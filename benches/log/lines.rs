//! The cache lines that move between cores, counted from the layouts of `Descriptor` and `Round`.

use slotwise::base::ShardSet;
use slotwise::engine::plan::{Assembly, Part, Results};

pub const LEN: usize = 64;

const fn of<T>() -> f64 {
    size_of::<T>().div_ceil(LEN) as f64
}

/// The log's cell, and the descriptor's first line.
pub const SKIP: f64 = 2.0;
/// Those; the descriptor's second line, to claim and to finish (2); the round's head (3) and its
/// table of steps; the starts of the step's parts, replies and ends (3); the commit point; the
/// home's sleep flag; and the step there and back.
pub const STEP: f64 = SKIP + 11.0 + 2.0 * of::<(Vec<Part>, Results, Option<ShardSet>)>();
/// For each key of a request: its part, spans, caller and client, and its bytes there and back.
pub const PART: f64 = of::<Part>() + 5.0;
/// For each shard that is lent: the meeting's count, and there and back its flags and its lock.
pub const LOAN: f64 = 5.0;
/// A key on a lent shard: its bucket and its entry, there and back.
pub const LENT_KEY: f64 = 4.0;
/// For each step with records, the core that finishes the round takes its results and its effects.
pub const ASSEMBLY: f64 = of::<Results>() + 1.0;
/// The flag, the commit point, the cell and the descriptor (2), which one core at a time moves.
pub const COMMIT: f64 = 5.0;
/// With records, that core also takes the round's basis and offsets (2), the journal's lock and ends
/// (3), the writer's offset and flag (2), and the assembly.
pub const JOURNAL: f64 = 7.0 + of::<Assembly>();
/// How many lines of parts or records are taken to be on their way at once, since they are prefetched.
pub const OVERLAP: f64 = 4.0;
