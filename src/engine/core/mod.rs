//! A whole server as a state machine: bytes and time go in, and actions on sockets come out.
//!
//! `runtime` drives one [`Core`] on each thread. The simulator drives them all on one.

mod buffers;
mod core;
mod router;
mod server;
#[cfg(test)]
mod simulator;
mod ticker;
mod wall_clock;

pub use self::core::{Core, Exchange};
pub use buffers::Chunk;
pub use router::{Action, Router};
pub use server::Server;
