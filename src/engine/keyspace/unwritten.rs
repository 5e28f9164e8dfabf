//! Which of a shard's keys have writes that the append-only file may not have yet.
//!
//! A reply that reflects such a write waits for the file. Any other read leaves at once, however slow
//! the disk or another shard is. Expiry does not count: after a crash the key would still be due.

use crate::base::hash::Map;

/// With more keys than this waiting for the file, all are taken to be.
const KEY_LIMIT: usize = 1 << 16;
const KEPT_KEYS: usize = 1024;

/// A round's position in the log, and how far the file had come when its step began.
#[derive(Debug, Clone, Copy)]
pub struct FilePlace {
    pub position: u64,
    /// The file has the writes of all rounds before this position.
    pub released: u64,
}

/// Its positions count one more than the position of a write, so that zero is none.
#[derive(Default)]
pub struct Unwritten {
    /// By the hash of a key, in any database.
    keys: Map<u64, u64>,
    /// Of a write that may have been to any key.
    of_all: u64,
    keyless: u64,
    latest: u64,
    /// The number of keys at which those that are written are next cleared out.
    clear_at: usize,
}

impl Unwritten {
    #[inline]
    pub fn add(&mut self, hash: u64, place: FilePlace) {
        if self.keys.len() >= self.clear_at {
            self.clear_out(place);
        }
        self.keys.insert(hash, place.position + 1);
        self.latest = place.position + 1;
    }

    pub fn add_all(&mut self, place: FilePlace) {
        (self.of_all, self.latest) = (place.position + 1, place.position + 1);
    }

    /// For a write that changes no key, such as one to a library.
    pub fn add_keyless(&mut self, place: FilePlace) {
        (self.keyless, self.latest) = (place.position + 1, place.position + 1);
    }

    /// The position that the file must reach before a reply may reflect this key.
    #[inline]
    pub fn of_key(&self, hash: u64) -> u64 {
        self.of_all.max(self.keys.get(&hash).copied().unwrap_or(0))
    }

    /// Likewise, for one that reflects every key.
    pub fn of_every_key(&self) -> u64 {
        self.latest
    }

    /// Likewise, for one that reflects no key in particular.
    pub fn of_no_key(&self) -> u64 {
        self.of_all.max(self.keyless)
    }

    #[inline]
    pub fn has_any(&self, place: FilePlace) -> bool {
        self.latest > place.released
    }

    #[cold]
    fn clear_out(&mut self, place: FilePlace) {
        if self.has_any(place) {
            self.keys.retain(|_, written| *written > place.released);
        }
        if self.keys.len() > KEY_LIMIT {
            self.add_all(place);
        }
        if !self.has_any(place) || self.of_all > place.position {
            self.keys.clear();
        }
        self.clear_at = 2 * self.keys.len() + KEPT_KEYS / 2;
        self.keys.shrink_to(2 * self.clear_at);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_unwritten_until_the_file_has_passed_its_write() {
        let mut unwritten = Unwritten::default();
        let at = |position, released| FilePlace { position, released };
        (0..5000).for_each(|key| unwritten.add(key, at(key, key.saturating_sub(100))));
        let has = |key| unwritten.of_key(key) > 4950;
        assert_eq!([0, 4949, 4950, 4999, 5000].map(has), [false, false, true, true, false]);
        assert!(unwritten.keys.len() < KEPT_KEYS);
    }

    #[test]
    fn behind_a_stuck_file_it_stays_bounded_and_forgets_nothing() {
        let (mut unwritten, place) = (Unwritten::default(), FilePlace { position: 9, released: 1 });
        (0..10 * KEY_LIMIT as u64).for_each(|key| unwritten.add(key, place));
        assert!(unwritten.keys.len() < 3 * KEY_LIMIT && unwritten.of_key(0) == 10);
    }
}
