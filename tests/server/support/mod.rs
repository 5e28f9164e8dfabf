//! Starts servers, talks to them and checks what they say.

mod authority;
mod client;
pub mod dataset;
mod pattern;
mod programs;
mod scanner;
mod server;
pub mod transcript;
mod value;

use std::thread;
use std::time::{Duration, Instant};

pub use authority::{Authority, Identity};
pub use client::Client;
pub use pattern::Pattern;
pub use programs::{Running, finish, named};
pub use scanner::Scanner;
pub use server::{Backend, Peer, Port, SHARD_COUNTS, Server, Setup, cached};
pub use transcript::{Transcript, transcript};
pub use value::Value;

/// How long anything may take before a test calls it stuck. No passing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Asks until the answer is `Some`, or gives up after `PATIENCE`.
pub fn poll<T>(mut ask: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        if let Some(answer) = ask() {
            return Some(answer);
        }
        thread::sleep(Duration::from_millis(1).max(started.elapsed() / 10));
    }
    None
}
