//! Commands of the append-only file, or of the primary, that fail here.
//!
//! One that the data refuses follows `propagation-error-behavior`, as in Redis. One that this server
//! does not understand, or cannot hold, succeeded where it came from. Going on would lose that write.

use crate::base::privacy::UserData;
use crate::base::sync::{AtomicU64, Ordering};
use crate::engine::context::Row;
use crate::protocol::spec::Traits;

/// After this many failures, only every doubling of their count is logged.
const LOGGED_FAILURES: u64 = 16;

/// Parts of the errors, in lower case, that say nothing about the data.
const UNSUPPORTED: &[&str] = &[
    "syntax error",
    "unknown argument",
    "unknown subcommand",
    "unrecognized",
    "unsupported option",
    "mandatory argument",
    "missing fields argument",
    "invalid stream id",
    "not a valid float",
    "wrong number of arguments",
    "db index is out of range",
    "in cluster mode",
    "noscript",
    "received bad data",
    // Limits that the peers do not have.
    "limited to",
    "is too large",
    "exceeds maximum allowed size",
    "bit offset",
];

/// How many commands of a primary or a file have failed.
#[derive(Default)]
pub struct Failures(AtomicU64);

impl Failures {
    pub fn count(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn reset(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    pub fn note(&self, source: &str, row: &Row, error: &[u8]) {
        let count = self.0.fetch_add(1, Ordering::Relaxed) + 1;
        if count <= LOGGED_FAILURES || count.is_power_of_two() {
            log::warn!(
                "Going on after failure {count}: {}",
                describe_failure(source, row.full_name.as_bytes(), error)
            );
        }
    }
}

pub fn is_unsupported(row: &Row, error: &[u8]) -> bool {
    let error = String::from_utf8_lossy(error).to_ascii_lowercase();
    match row.is(Traits::CARRIES_PAYLOAD) {
        true => !error.contains("already exists"),
        false => UNSUPPORTED.iter().any(|part| error.contains(part)),
    }
}

pub fn describe_failure(source: &str, command: &[u8], error: &[u8]) -> String {
    let shown = |bytes: &[u8]| bytes[..bytes.len().min(200)].escape_ascii().to_string();
    // A stream that is out of step may have anything in the place of a name.
    let is_unknown = error.starts_with(b"ERR unknown command");
    let command = if is_unknown { UserData(shown(command)).to_string() } else { shown(command) };
    format!("{source}'s {command} was answered with {}", UserData(shown(error)))
}
