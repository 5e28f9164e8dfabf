//! One fixed-size Bloom filter, with RedisBloom's sizes and bit positions.

use std::f64::consts::LN_2;
use std::sync::Arc;

use murmur2::murmur64a;

use crate::storage::types::chunks::left_after_freeing;

/// The most that a write copies while the filter is shared.
const CHUNK: usize = 64 << 10;
/// The square of ln 2, to the digits that RedisBloom has.
const LN_2_SQUARED: f64 = 0.480_453_013_918_201;

/// The two hashes from which every position of an item follows.
#[derive(Clone, Copy)]
pub(super) struct Fingerprint(u64, u64);

impl Fingerprint {
    pub(super) fn of(item: &[u8]) -> Self {
        let first = murmur64a(item, 0xc6a4_a793_5bd1_e995);
        Self(first, murmur64a(item, first))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub capacity: u64,
    pub error_rate: f64,
    pub bits_per_item: f64,
    pub hashes: u32,
    pub bits: u64,
}

impl Shape {
    /// `None` if the numbers are beyond any memory.
    pub(super) fn new(capacity: u64, error_rate: f64) -> Option<Self> {
        let bits_per_item = -error_rate.ln() / LN_2_SQUARED;
        let bits =
            ((capacity as f64 * bits_per_item) as u64).max(1).checked_next_multiple_of(64)?;
        let hashes = (LN_2 * bits_per_item).ceil() as u32;
        Some(Self { capacity, error_rate, bits_per_item, hashes, bits })
    }

    pub fn bytes(&self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    /// The byte and the mask of each of an item's bits.
    fn positions(self, Fingerprint(start, step): Fingerprint) -> impl Iterator<Item = (usize, u8)> {
        let hashes =
            (0..self.hashes.into()).map(move |n: u64| start.wrapping_add(n.wrapping_mul(step)));
        hashes.map(move |hash| hash % self.bits).map(|bit| (bit as usize / 8, 1 << (bit % 8)))
    }
}

#[derive(Debug, Clone)]
pub struct Layer {
    pub shape: Shape,
    pub items: u64,
    /// Whole chunks start as one shared chunk of zeros, so reserving a huge filter is quick.
    chunks: Vec<Arc<[u8]>>,
}

impl Layer {
    pub(super) fn new(shape: Shape) -> Self {
        let zeros = |len| -> Arc<[u8]> { vec![0; len].into() };
        let (whole, rest) = (shape.bytes() / CHUNK, shape.bytes() % CHUNK);
        let mut chunks = Vec::with_capacity(shape.bytes().div_ceil(CHUNK));
        if whole > 0 {
            chunks.resize(whole, zeros(CHUNK));
        }
        chunks.extend((rest > 0).then(|| zeros(rest)));
        Self { shape, items: 0, chunks }
    }

    pub(super) fn contains(&self, item: Fingerprint) -> bool {
        self.shape.positions(item).all(|(at, mask)| self.chunks[at / CHUNK][at % CHUNK] & mask != 0)
    }

    /// `changing` is shown each byte that is written: its offset, and its old value.
    pub(super) fn insert(&mut self, item: Fingerprint, mut changing: impl FnMut(usize, u8)) {
        for (at, mask) in self.shape.positions(item) {
            let byte = &mut Arc::make_mut(&mut self.chunks[at / CHUNK])[at % CHUNK];
            changing(at, *byte);
            *byte |= mask;
        }
        self.items = self.items.saturating_add(1);
    }

    /// The bit array from `offset` on, in pieces.
    pub(super) fn read(&self, offset: usize) -> impl Iterator<Item = &[u8]> + Clone {
        let mut skip = offset % CHUNK;
        self.chunks[offset / CHUNK..].iter().map(move |chunk| &chunk[std::mem::take(&mut skip)..])
    }

    /// `bytes` must end within the bit array.
    pub(super) fn write(&mut self, mut offset: usize, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let target = &mut Arc::make_mut(&mut self.chunks[offset / CHUNK])[offset % CHUNK..];
            let (piece, rest) = bytes.split_at(target.len().min(bytes.len()));
            target[..piece.len()].copy_from_slice(piece);
            (offset, bytes) = (offset + piece.len(), rest);
        }
    }

    /// Drops chunks for as long as `budget` lasts, and returns true once there are none.
    pub(super) fn free_some(&mut self, budget: &mut usize) -> bool {
        self.chunks.truncate(left_after_freeing(self.chunks.len(), budget));
        self.chunks.is_empty()
    }
}
