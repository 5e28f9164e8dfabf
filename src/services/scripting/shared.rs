//! What Redis keeps in its one interpreter of each kind, and every interpreter here must see alike.

use std::sync::atomic::AtomicI32;

use crate::base::hash;
use crate::base::sync::AtomicU64;
use crate::base::sync::Ordering::Relaxed;
use crate::services::scripting::interpreter::{DEFAULT_JSON_SETTINGS, Generator, JsonSettings};

/// The settings of the global `cjson`. Only a command that holds every shard changes them, which
/// orders the change with every read.
pub struct SharedJson([AtomicI32; DEFAULT_JSON_SETTINGS.len()]);

impl Default for SharedJson {
    fn default() -> Self {
        Self(DEFAULT_JSON_SETTINGS.map(AtomicI32::new))
    }
}

impl SharedJson {
    #[inline]
    pub fn get(&self) -> JsonSettings {
        self.0.each_ref().map(|setting| setting.load(Relaxed))
    }

    pub fn set(&self, settings: JsonSettings) {
        self.0.iter().zip(settings).for_each(|(setting, value)| setting.store(value, Relaxed));
    }
}

/// Set in the generator's word from the first seed on. A state has 48 bits.
const IS_SEEDED: u64 = 1 << 63;

/// The state of `math.random`, once a script has seeded it. Until then it is only read.
///
/// Scripts that run one after another hand it on. A script that takes it leaves an unrelated state
/// in its place, so that one which runs at the same time does not draw the same numbers.
#[derive(Default)]
#[repr(align(128))]
pub struct SharedGenerator(AtomicU64);

/// What a script has done to the generator.
pub struct Handover {
    before: u64,
    after: u64,
}

fn stand_in(state: u64) -> u64 {
    IS_SEEDED | hash::of(&(state & !IS_SEEDED).to_le_bytes()) >> 16
}

impl SharedGenerator {
    #[inline]
    pub fn take(&self) -> Option<u64> {
        let replace = |word| (word & IS_SEEDED != 0).then(|| stand_in(word));
        self.0.fetch_update(Relaxed, Relaxed, replace).ok().map(|word| word & !IS_SEEDED)
    }

    /// `taken` is what [`Self::take`] gave the script that ends with `generator`.
    pub fn hand_on(&self, taken: Option<u64>, generator: Generator) -> Handover {
        let after = IS_SEEDED | generator.state;
        let replaced = match taken.filter(|_| !generator.is_seeded) {
            Some(taken) => self.replace(stand_in(taken), after),
            None => self.0.swap(after, Relaxed),
        };
        Handover { before: taken.map_or(replaced, |taken| IS_SEEDED | taken), after }
    }

    /// For a script that has been undone.
    pub fn take_back(&self, handover: Handover) {
        self.replace(handover.after, handover.before);
    }

    /// Does nothing if another script has been there meanwhile. Gives what it found.
    fn replace(&self, expected: u64, word: u64) -> u64 {
        self.0.compare_exchange(expected, word, Relaxed, Relaxed).unwrap_or_else(|found| found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_that_draw_at_the_same_time_get_different_states() {
        let shared = SharedGenerator::default();
        assert_eq!(shared.take(), None);
        shared.hand_on(None, Generator { state: 7, is_seeded: true });
        let (first, second) = (shared.take(), shared.take());
        assert!(first == Some(7) && second.is_some_and(|state| state != 7));
        shared.hand_on(second, Generator { state: 8, is_seeded: false });
        shared.hand_on(first, Generator { state: 9, is_seeded: false });
        assert_eq!(shared.take(), Some(8));
    }
}
