//! From a key to its hash slot, and from a slot to its shard.

use super::{ShardId, ShardSet};

/// One of Redis Cluster's 16,384 hash slots.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot(u16);

impl Slot {
    pub const COUNT: usize = 16384;

    #[inline]
    pub fn of(key: &[u8]) -> Self {
        let (mut crc, has_brace) = checksum(key);
        if has_brace && let Some(tag) = hash_tag(key) {
            crc = checksum(tag).0;
        }
        Self(crc % Self::COUNT as u16)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// What stands between the first `{` and the next `}`, unless that is nothing.
fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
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
    let (words, tail) = bytes.as_chunks::<8>();
    let (mut crc, mut has_brace) = (0u16, false);
    for word in words {
        let word = u64::from_be_bytes(*word);
        let zero_at_braces = word ^ (EACH_BYTE * u64::from(b'{'));
        has_brace |=
            zero_at_braces.wrapping_sub(EACH_BYTE) & !zero_at_braces & (EACH_BYTE << 7) != 0;
        let mixed = (word ^ (u64::from(crc) << 48)).to_le_bytes();
        crc = CRC_TABLES
            .iter()
            .zip(mixed)
            .fold(0, |crc, (table, byte)| crc ^ table[usize::from(byte)]);
    }
    for &byte in tail {
        has_brace |= byte == b'{';
        crc = (crc << 8) ^ CRC_TABLES[0][usize::from((crc >> 8) as u8 ^ byte)];
    }
    (crc, has_brace)
}

/// Gives each shard an equal, contiguous range of slots.
#[derive(Debug, Clone, Copy)]
pub struct ShardMap {
    shards: usize,
}

impl ShardMap {
    pub fn new(shards: usize) -> Self {
        assert!((1..=ShardId::LIMIT).contains(&shards), "the shard count is checked when read");
        Self { shards }
    }

    pub fn count(self) -> usize {
        self.shards
    }

    pub fn all(self) -> ShardSet {
        ShardId::all(self.shards).collect()
    }

    #[inline]
    pub fn shard_of(self, key: &[u8]) -> ShardId {
        if self.shards == 1 {
            return ShardId(0);
        }
        ShardId((Slot::of(key).index() * self.shards / Slot::COUNT) as u8)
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
    fn every_shard_gets_keys() {
        for count in [1, 2, 7, 256] {
            let map = ShardMap::new(count);
            let used: ShardSet = (0..20_000u32).map(|n| map.shard_of(&n.to_le_bytes())).collect();
            assert_eq!(used, map.all());
        }
    }
}
