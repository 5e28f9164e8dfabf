//! Shard numbers and sets of them.

use std::hint::cold_path;
use std::ops::{BitOr, BitOrAssign};

/// A shard, and equally the core that is its home.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShardId(pub u8);

impl ShardId {
    /// The most shards that a server can have.
    pub const LIMIT: usize = 256;

    /// Shards `0..count`.
    pub fn all(count: usize) -> impl Iterator<Item = Self> + Clone {
        (0..=u8::MAX).take(count).map(Self)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// Which word of a [`ShardSet`] has this shard, and its bit there.
    #[inline]
    pub fn word_and_bit(self) -> (usize, u64) {
        (self.index() / 64, 1 << (self.0 % 64))
    }
}

/// A set of shards. Few servers have over 64, so what only they need is kept out of line.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ShardSet([u64; ShardId::LIMIT / 64]);

impl ShardSet {
    #[inline]
    pub fn of(shard: ShardId) -> Self {
        let (word, bit) = shard.word_and_bit();
        if word == 0 {
            return Self([bit, 0, 0, 0]);
        }
        cold_path();
        Self(std::array::from_fn(|at| if at == word { bit } else { 0 }))
    }

    #[inline]
    pub fn insert(&mut self, shard: ShardId) {
        let (word, bit) = shard.word_and_bit();
        self.0[word] |= bit;
    }

    #[inline]
    pub fn remove(&mut self, shard: ShardId) {
        let (word, bit) = shard.word_and_bit();
        self.0[word] &= !bit;
    }

    #[inline]
    pub fn contains(&self, shard: ShardId) -> bool {
        let (word, bit) = shard.word_and_bit();
        self.0[word] & bit != 0
    }

    #[inline]
    pub fn intersects(&self, other: Self) -> bool {
        self.0.iter().zip(other.0).any(|(own, other)| own & other != 0)
    }

    /// Whether it has every shard of `other`.
    #[inline]
    pub fn includes(&self, other: Self) -> bool {
        self.0.iter().zip(other.0).all(|(own, other)| other & !own == 0)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    #[inline]
    pub fn len(&self) -> usize {
        let count = |word: &u64| word.count_ones() as usize;
        self.only_word().map_or_else(|| self.0.iter().map(count).sum(), |word| count(&word))
    }

    /// Quicker than counting, for which baseline x86-64 has no instruction.
    #[inline]
    pub fn has_several(&self) -> bool {
        self.only_word().map_or_else(|| self.len() > 1, |word| word & word.wrapping_sub(1) != 0)
    }

    /// Its shard, if it has just one.
    #[inline]
    pub fn only(&self) -> Option<ShardId> {
        self.first().filter(|_| !self.has_several())
    }

    #[inline]
    fn only_word(&self) -> Option<u64> {
        let [first, second, third, fourth] = self.0;
        if second | third | fourth != 0 {
            cold_path();
            return None;
        }
        Some(first)
    }

    #[inline]
    pub fn first(&self) -> Option<ShardId> {
        if self.0[0] == 0 {
            cold_path();
            return self.iter().next();
        }
        Some(ShardId(self.0[0].trailing_zeros() as u8))
    }

    #[inline]
    pub fn pop_first(&mut self) -> Option<ShardId> {
        self.first().inspect(|shard| self.remove(*shard))
    }

    /// The words move down instead of being indexed, so that they stay in registers.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = ShardId> {
        let ([mut word, mut second, mut third, mut fourth], mut base) = (self.0, 0);
        std::iter::from_fn(move || {
            while word == 0 {
                if second | third | fourth == 0 {
                    return None;
                }
                cold_path();
                (word, second, third, fourth, base) = (second, third, fourth, 0, base + 64);
            }
            let bit = word.trailing_zeros() as u8;
            word &= word - 1;
            Some(ShardId(base + bit))
        })
    }

    pub fn from_words(words: [u64; ShardId::LIMIT / 64]) -> Self {
        Self(words)
    }

    pub fn words(&self) -> &[u64] {
        &self.0
    }
}

impl FromIterator<ShardId> for ShardSet {
    fn from_iter<I: IntoIterator<Item = ShardId>>(shards: I) -> Self {
        let mut set = Self::default();
        shards.into_iter().for_each(|shard| set.insert(shard));
        set
    }
}

impl BitOr for ShardSet {
    type Output = Self;

    #[inline]
    fn bitor(mut self, other: Self) -> Self {
        self |= other;
        self
    }
}

impl BitOrAssign for ShardSet {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(word, more)| *word |= more);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_come_out_in_order_across_words() {
        let set: ShardSet = [255, 0, 64, 63].map(ShardId).into_iter().collect();
        assert_eq!(set.len(), 4);
        let several = [&[][..], &[3], &[200], &[3, 4], &[3, 200]]
            .map(|shards| ShardSet::from_iter(shards.iter().copied().map(ShardId)).has_several());
        assert_eq!(several, [false, false, false, true, true]);
        assert!(set.contains(ShardId(64)) && !set.contains(ShardId(65)));
        assert_eq!(set.iter().collect::<Vec<_>>(), [0, 63, 64, 255].map(ShardId));
    }
}
