//! Lua's `math.sinh`, replaced so that a script can sleep.

use std::thread;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use crate::server::Server;

/// Microseconds on a clock that all processes share.
pub fn now() -> u64 {
    Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap()).as_micros() as u64
}

/// Sleeps, and gives the time at which it woke.
#[expect(unsafe_code, reason = "the linker must prefer it to the C library's")]
// SAFETY: it has the signature of C's `sinh`, and only scripts call that.
#[unsafe(no_mangle)]
extern "C" fn sinh(micros: f64) -> f64 {
    thread::sleep(Duration::from_micros(micros as u64));
    now() as f64
}

/// Fails if the server's scripts get the real `sinh`.
pub fn verify() {
    const MICROS: u64 = 50_000;
    let server = Server::start(1, false);
    let began = now();
    let reply = server.call(&["EVAL", &format!("return math.sinh({MICROS})"), "0"]);
    let is_in_time = |woke| (began + MICROS..=now()).contains(&woke);
    assert!(reply.parse().is_ok_and(is_in_time), "math.sinh does not sleep; it gave {reply}");
}
