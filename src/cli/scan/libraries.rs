//! Whether a function library would load.

#![expect(clippy::disallowed_methods, reason = "a library's code has a limit in real time")]

use std::time::Instant;

use crate::base::Clock;
use crate::engine::context::Names;
use crate::services::scripting::build_libraries;

struct Stopwatch(Instant);

impl Clock for Stopwatch {
    fn unix_micros(&self) -> i64 {
        chrono::Utc::now().timestamp_micros()
    }

    fn mono_nanos(&self) -> u64 {
        self.0.elapsed().as_nanos() as u64
    }
}

pub(super) fn refusal(source: &[u8], names: &Names) -> Option<String> {
    let error = build_libraries([source], names, &Stopwatch(Instant::now())).err()?;
    let heading = source.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let heading = heading[..heading.len().min(100)].escape_ascii();
    Some(format!("the function library {heading}: {}", String::from_utf8_lossy(&error.text(""))))
}
