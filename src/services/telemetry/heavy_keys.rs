//! The heaviest keys of a stream, in bounded memory (Misra and Gries's summary).

use crate::base::hash::{self, Map};

/// A key with more than twice this share of the weight is never lost.
const CAPACITY: usize = 512;
/// A longer key is told apart by all its bytes, and reported by these.
const LONGEST_NAME: usize = 4096;

#[derive(Clone, Default)]
pub(super) struct HeavyKeys {
    by_hash: Map<u64, Key>,
}

#[derive(Clone)]
struct Key {
    name: Box<[u8]>,
    /// Since it last entered the summary, so never too high.
    weight: u64,
    /// Its weight, less the toll of each thinning that it has survived.
    credit: u64,
}

impl HeavyKeys {
    pub fn add(&mut self, name: &[u8], weight: u64) {
        let name_kept = || name[..name.len().min(LONGEST_NAME)].into();
        let fresh = || Key { name: name_kept(), weight: 0, credit: 0 };
        let key = self.by_hash.entry(hash::of(name)).or_insert_with(fresh);
        key.weight += weight;
        key.credit += weight;
        if self.by_hash.len() == CAPACITY {
            let mut credits: Vec<_> = self.by_hash.values().map(|key| key.credit).collect();
            let toll = *credits.select_nth_unstable(CAPACITY / 2).1;
            self.by_hash.retain(|_, key| {
                key.credit = key.credit.saturating_sub(toll);
                key.credit > 0
            });
        }
    }

    /// The heaviest over several summaries, which may share keys.
    pub fn top<'a>(
        summaries: impl Iterator<Item = &'a Self>,
        count: usize,
    ) -> Vec<(&'a [u8], u64)> {
        let mut totals = Map::<u64, (&[u8], u64)>::default();
        for (hash, key) in summaries.flat_map(|summary| &summary.by_hash) {
            totals.entry(*hash).or_insert((&key.name, 0)).1 += key.weight;
        }
        let mut keys: Vec<_> = totals.into_values().collect();
        keys.sort_unstable_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(b.0)));
        keys.truncate(count);
        keys
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_turns_hot_late_is_found_among_many_cold_ones() {
        let mut summary = HeavyKeys::default();
        for number in 0..100_000u32 {
            summary.add(&number.to_be_bytes(), 10);
            if number >= 90_000 && number % 10 == 0 {
                summary.add(b"hot", 10);
            }
            assert!(summary.by_hash.len() < CAPACITY);
        }
        let [(name, weight)] = HeavyKeys::top([&summary].into_iter(), 1)[..] else { panic!() };
        assert!(name == b"hot" && (9_990..=10_000).contains(&weight), "{weight}");
    }
}
