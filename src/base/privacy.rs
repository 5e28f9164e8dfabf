//! `hide-user-data-from-log`.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// The process has one log, so one flag is enough.
static HIDES: AtomicBool = AtomicBool::new(false);

pub fn hide_user_data(hides: bool) {
    HIDES.store(hides, Relaxed);
}

/// Part of a message for the log that may hold a key, a value, an argument or a user's name. The
/// text of an error reply is one too, since it may repeat any of these.
pub struct UserData<T>(pub T);

impl<T: fmt::Display> fmt::Display for UserData<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if HIDES.load(Relaxed) { f.write_str("*redacted*") } else { self.0.fmt(f) }
    }
}
