//! A whole server as a state machine: bytes and time go in, and actions on sockets come out.
//!
//! `runtime` drives one [`Core`] on each thread. The simulator drives them all on one.

mod pace;
mod server;
mod stalls;
mod ticker;
mod turn;
mod wall_clock;
mod warming;

pub use self::server::Server;
pub use self::turn::Core;
