//! From a key to its hash slot, and from a slot to its shard.

use std::fmt;
use std::ops::RangeInclusive;

use super::{KeyGroups, ShardId, ShardSet};

/// One of Redis Cluster's 16,384 hash slots.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(u16);

impl Slot {
    pub const COUNT: usize = 16384;
    pub const LAST: Self = Self(Self::COUNT as u16 - 1);

    pub fn new(number: i64) -> Option<Self> {
        (0..Self::COUNT as i64).contains(&number).then_some(Self(number as u16))
    }

    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..Self::COUNT as u16).map(Self)
    }

    /// With both ends.
    pub fn between(first: Self, last: Self) -> impl Iterator<Item = Self> + Clone {
        (first.0..=last.0).map(Self)
    }

    #[inline]
    pub fn of(key: &[u8]) -> Self {
        if key.first() == Some(&b'{') {
            return Self::of_tag(hash_tag(key).unwrap_or(key));
        }
        let (mut crc, has_brace) = checksum(key);
        if has_brace && let Some(tag) = hash_tag(key) {
            crc = checksum(tag).0;
        }
        Self(crc % Self::COUNT as u16)
    }

    fn of_tag(tag: &[u8]) -> Self {
        Self(checksum(tag).0 % Self::COUNT as u16)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// Adds this slot to ascending ranges of lower slots.
    pub fn extend_ranges(self, ranges: &mut Vec<RangeInclusive<Self>>) {
        match ranges.last_mut() {
            Some(last) if last.end().0 + 1 == self.0 => *last = *last.start()..=self,
            _ => ranges.push(self..=self),
        }
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The slot of every key that a `SORT` pattern can stand for, if its hash tag fixes that.
pub fn slot_of_pattern(pattern: &[u8]) -> Option<Slot> {
    let fixed = &pattern[..memchr::memchr(b'*', pattern).unwrap_or(pattern.len())];
    (fixed == pattern || hash_tag(fixed).is_some()).then(|| Slot::of(fixed))
}

/// What stands between the first `{` and the next `}`, unless that is nothing.
fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = key.strip_prefix(b"{").or_else(|| Some(&key[memchr::memchr(b'{', key)? + 1..]))?;
    Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
}

/// `CRC_TABLES[n][byte]` is the CRC-16/XMODEM of `byte` followed by `n` zero bytes.
static CRC_TABLES: [[u16; 256]; 8] = {
    let mut tables = [[0; 256]; 8];
    let mut byte = 0;
    while byte < 256 {
        let mut crc = (byte as u16) << 8;
        let mut bit = 0;
        while bit < 64 {
            crc = if crc & 0x8000 == 0 { crc << 1 } else { (crc << 1) ^ 0x1021 };
            tables[bit / 8][byte] = crc;
            bit += 1;
        }
        byte += 1;
    }
    tables
};

/// The CRC of `bytes`, and whether they hold a `{`. It takes eight bytes a step, because a
/// bytewise loop costs as much as the table look-up that follows.
#[inline]
fn checksum(bytes: &[u8]) -> (u16, bool) {
    const EACH_BYTE: u64 = u64::MAX / 255;
    let step = |(crc, has_brace): (u16, bool), word: u64| {
        let zero_at_braces = word ^ (EACH_BYTE * u64::from(b'{'));
        let braces = zero_at_braces.wrapping_sub(EACH_BYTE) & !zero_at_braces & (EACH_BYTE << 7);
        let mixed = CRC_TABLES.iter().zip((word ^ (u64::from(crc) << 48)).to_le_bytes());
        let crc = mixed.fold(0, |crc, (table, byte)| crc ^ table[usize::from(byte)]);
        (crc, has_brace | (braces != 0))
    };
    // Leading zeros do not change this CRC, so the odd bytes are a word too if they go first.
    let (head, words) = bytes.as_rchunks::<8>();
    let head = match bytes.first_chunk() {
        _ if head.is_empty() => (0, false),
        Some(first) => step((0, false), u64::from_be_bytes(*first) >> (64 - 8 * head.len())),
        None => step((0, false), head.iter().fold(0, |word, byte| word << 8 | u64::from(*byte))),
    };
    words.iter().map(|word| u64::from_be_bytes(*word)).fold(head, step)
}

/// Gives each shard an equal share of the slots.
#[derive(Debug, Clone, Copy)]
pub struct ShardMap {
    shards: u16,
    stride: u16,
    groups: Option<&'static KeyGroups>,
}

impl ShardMap {
    /// Each shard has one range.
    pub fn new(shards: usize) -> Self {
        assert!((1..=ShardId::LIMIT).contains(&shards), "the shard count is checked when read");
        Self { shards: shards as u16, stride: 1, groups: None }
    }

    /// A key of one of these groups is placed by the group's slot instead of its own.
    #[inline]
    pub fn grouped(shards: usize, groups: Option<&'static KeyGroups>) -> Self {
        Self { groups, ..Self::new(shards) }
    }

    /// For a node of a cluster, which has only some slots. Steps near the golden ratio spread any
    /// range of them evenly.
    pub fn striped(shards: usize) -> Self {
        Self { stride: 10_155, ..Self::new(shards) }
    }

    #[inline]
    pub fn is_striped(self) -> bool {
        self.stride > 1
    }

    pub fn count(self) -> usize {
        self.shards.into()
    }

    pub fn all(self) -> ShardSet {
        ShardId::all(self.count()).collect()
    }

    #[inline]
    pub fn shard_of(self, key: &[u8]) -> ShardId {
        if self.shards == 1 { ShardId(0) } else { self.shard_of_slot(self.slot_of(key)) }
    }

    /// A key's shard, and its slot wherever anything depends on that.
    #[inline(always)]
    pub fn place_of(self, key: &[u8]) -> (ShardId, Slot) {
        if self.shards == 1 && !self.is_striped() {
            return Default::default();
        }
        let slot = self.slot_of(key);
        (self.shard_of_slot(slot), slot)
    }

    #[inline(always)]
    fn slot_of(self, key: &[u8]) -> Slot {
        match self.groups {
            None => Slot::of(key),
            Some(groups) => slot_among(groups, key),
        }
    }

    #[inline]
    pub fn shard_of_slot(self, slot: Slot) -> ShardId {
        let position = usize::from(slot.0.wrapping_mul(self.stride)) % Slot::COUNT;
        ShardId((position * self.count() / Slot::COUNT) as u8)
    }
}

/// A hash tag comes first, so keys that share one stay together whatever the groups are.
#[inline(never)]
fn slot_among(groups: &KeyGroups, key: &[u8]) -> Slot {
    Slot::of_tag(hash_tag(key).or_else(|| groups.group_of(key)).unwrap_or(key))
}

/// The slots of some keys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum KeySlots {
    #[default]
    Nowhere,
    One(Slot),
    /// With the first.
    Several(Slot),
}

impl KeySlots {
    #[must_use]
    pub fn with(self, slot: Slot) -> Self {
        match self {
            Self::Nowhere => Self::One(slot),
            Self::One(first) if slot != first => Self::Several(first),
            unchanged => unchanged,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checksum_agrees_with_the_reference_crate() {
        let mut rng = fastrand::Rng::with_seed(1);
        for length in (0..70).cycle().take(5000) {
            let bytes: Vec<u8> = (0..length).map(|_| rng.u8(..)).collect();
            let crc = crc16::State::<crc16::XMODEM>::calculate(&bytes);
            assert_eq!(checksum(&bytes), (crc, bytes.contains(&b'{')));
        }
    }

    #[test]
    fn only_a_non_empty_first_tag_counts() {
        assert_eq!(Slot::of(b"foo").index(), 12182);
        assert_eq!(Slot::of(b"a long prefix {foo}{bar}"), Slot::of(b"foo"));
        assert_eq!(Slot::of(b"x{{foo}}"), Slot::of(b"{foo"));
        assert_ne!(Slot::of(b"{}{foo}"), Slot::of(b"foo"));
    }

    #[test]
    fn any_range_of_slots_is_striped_evenly() {
        for (count, first) in [2, 3, 7, 64].into_iter().zip([0, 5461, 777, 15_000]) {
            let (map, mut shares) = (ShardMap::striped(count), vec![0usize; count]);
            let range = Slot::all().skip(first).take(1000);
            range.for_each(|it| shares[map.shard_of_slot(it).index()] += 1);
            assert!(shares.iter().all(|share| share.abs_diff(1000 / count) <= 3), "{shares:?}");
        }
    }

    #[test]
    fn a_group_places_a_key_unless_it_has_a_hash_tag() {
        let groups = Box::leak(KeyGroups::new(&["bull:*:".into()]).into());
        let (plain, grouped) = (ShardMap::new(7), ShardMap::grouped(7, Some(groups)));
        let mut used = ShardSet::default();
        for n in 0..100 {
            for (key, tag) in [
                (format!("bull:{n}:wait"), format!("bull:{n}:")),
                (format!("bull:{n}:{{}}"), format!("bull:{n}:")),
                (format!("bull:mail:{{{n}}}"), n.to_string()),
                (format!("bull:{n}"), format!("bull:{n}")),
            ] {
                let expected = plain.shard_of(tag.as_bytes());
                assert_eq!(grouped.shard_of(key.as_bytes()), expected, "{key}");
                assert_eq!(grouped.place_of(key.as_bytes()).0, expected, "{key}");
            }
            used.insert(grouped.shard_of(format!("bull:{n}:wait").as_bytes()));
        }
        assert_eq!(used, grouped.all());
    }

    #[test]
    fn every_shard_gets_keys() {
        for count in [1, 2, 7, 256] {
            let map = ShardMap::new(count);
            let used: ShardSet = (0..20_000u32).map(|n| map.shard_of(&n.to_le_bytes())).collect();
            assert_eq!(used, map.all());
        }
    }
}
