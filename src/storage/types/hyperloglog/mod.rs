//! HyperLogLog sketches, which are strings in Redis's format.
//!
//! ```text
//! "HYLL" | 0 if dense, 1 if sparse | 3 unused bytes | cached count (8) | registers
//! ```
//!
//! The count is little-endian, and its top bit says that it is stale. A client can write any bytes
//! to a string, so nothing here trusts them.

mod dense;
mod registers;
mod self_test;
mod sparse;

use std::ops::Range;

use ref_cast::RefCast;
pub use registers::Registers;
pub use self_test::self_test;

use super::Str;
use crate::storage::table::Entry;

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
/// The most that an element can put in a register.
const MAX_RANK: usize = 64 - INDEX_BITS as usize + 1;

const MAGIC: &[u8] = b"HYLL";
const ENCODING: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
const CACHE: Range<usize> = 8..16;
const HEADER: usize = CACHE.end;

/// The runs of a sparse sketch do not cover its registers exactly.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Corrupt;

/// A string whose header is valid and which, if dense, has the right length.
#[derive(Debug, RefCast)]
#[repr(transparent)]
pub struct HyperLogLog(Str);

impl HyperLogLog {
    /// A sketch of no elements.
    pub fn entry(key: &[u8]) -> Entry {
        Str::entry(key, &[MAGIC, &[SPARSE], &[0; 11], &sparse::EMPTY].concat(), None)
    }

    #[inline]
    pub fn of(string: &Str) -> Option<&Self> {
        let bytes = string.bytes();
        let has_header = bytes.len() >= HEADER && bytes.starts_with(MAGIC);
        let is_whole = |encoding| encoding == DENSE && bytes.len() == HEADER + dense::LEN;
        let is_valid = has_header && (bytes[ENCODING] == SPARSE || is_whole(bytes[ENCODING]));
        is_valid.then(|| Self::ref_cast(string))
    }

    #[inline]
    pub fn of_mut(string: &mut Str) -> Option<&mut Self> {
        Self::of(string).is_some().then(|| Self::ref_cast_mut(string))
    }

    #[inline]
    pub fn is_dense(&self) -> bool {
        self.0.bytes()[ENCODING] == DENSE
    }

    /// Whether a register changed. The sketch turns dense rather than outgrow `sparse_limit`.
    #[inline]
    pub fn add(&mut self, element: &[u8], sparse_limit: usize) -> Result<bool, Corrupt> {
        let (index, rank) = place(element);
        self.raise(index, rank, sparse_limit)
    }

    #[inline]
    fn raise(&mut self, index: usize, rank: u8, sparse_limit: usize) -> Result<bool, Corrupt> {
        if !self.is_dense() {
            match sparse::raise(&mut self.0, index, rank, sparse_limit)? {
                sparse::Raised::Already => return Ok(false),
                sparse::Raised::NoRoom => self.make_dense()?,
                sparse::Raised::Done => {
                    self.forget_count();
                    return Ok(true);
                }
            }
        }
        let is_higher = rank > dense::get(self.body(), index);
        if is_higher {
            dense::set(self.0.edit(dense::group_range(HEADER, index)), index, rank);
            self.forget_count();
        }
        Ok(is_higher)
    }

    pub fn make_dense(&mut self) -> Result<(), Corrupt> {
        self.set_dense(&self.registers()?);
        Ok(())
    }

    /// Replaces the registers. The cached count stays.
    pub fn set_dense(&mut self, registers: &Registers) {
        if !self.is_dense() {
            let mut header = self.0.bytes()[..HEADER].to_vec();
            header[ENCODING] = DENSE;
            self.0.set(&header);
            self.0.grow_to(HEADER + dense::LEN);
        }
        dense::pack(registers, self.0.edit(HEADER..HEADER + dense::LEN));
    }

    /// Raises each register to its value in `registers`, and stays sparse if it can.
    pub fn raise_to(&mut self, registers: &Registers, sparse_limit: usize) -> Result<(), Corrupt> {
        for (index, &rank) in registers.0.iter().enumerate().filter(|(_, rank)| **rank > 0) {
            self.raise(index, rank, sparse_limit)?;
        }
        Ok(())
    }

    pub fn registers(&self) -> Result<Registers, Corrupt> {
        let mut registers = Registers::default();
        self.merge_into(&mut registers)?;
        Ok(registers)
    }

    /// Raises each of `registers` to its value here.
    pub fn merge_into(&self, registers: &mut Registers) -> Result<(), Corrupt> {
        if self.is_dense() {
            dense::merge_into(self.body(), registers);
            return Ok(());
        }
        sparse::visit(self.body(), |span, rank| {
            if rank > 0 {
                registers.0[span].iter_mut().for_each(|register| *register = rank.max(*register));
            }
        })
    }

    pub fn cached_count(&self) -> Option<i64> {
        let cached = self.0.bytes()[CACHE].try_into().expect("the cache is one word");
        Some(i64::from_le_bytes(cached)).filter(|&count| count >= 0)
    }

    pub fn refresh_count(&mut self) -> Result<i64, Corrupt> {
        let count = if self.is_dense() {
            self.registers()?.count()
        } else {
            let mut histogram = [0; _];
            sparse::visit(self.body(), |span, rank| histogram[usize::from(rank)] += span.len())?;
            registers::estimate(&histogram)
        };
        self.0.edit(CACHE).copy_from_slice(&count.to_le_bytes());
        Ok(count)
    }

    #[inline]
    pub fn forget_count(&mut self) {
        self.0.edit(CACHE.end - 1..CACHE.end)[0] |= 0x80;
    }

    /// The runs of a sparse sketch, as `PFDEBUG DECODE` shows them.
    pub fn describe_runs(&self) -> Option<String> {
        (!self.is_dense()).then(|| sparse::describe(self.body()))
    }

    #[inline]
    fn body(&self) -> &[u8] {
        &self.0.bytes()[HEADER..]
    }
}

/// The register that an element belongs to, and the value that it asks for.
#[inline]
fn place(element: &[u8]) -> (usize, u8) {
    let hash = murmur2::murmur64a(element, 0xadc8_3b19);
    let rank = ((hash >> INDEX_BITS).trailing_zeros() + 1).min(MAX_RANK as u32);
    (hash as usize % REGISTERS, rank as u8)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::storage::types::Value;

    #[test]
    fn registers_match_an_array_across_the_change_of_encoding() {
        let mut rng = Rng::with_seed(1);
        for (limit, spread) in [(0, 100), (60, 100), (3000, 100), (3000, REGISTERS)] {
            let (mut entry, mut model) = (HyperLogLog::entry(b"key"), Registers::default());
            let sketch = HyperLogLog::of_mut(Str::view_mut(&mut entry)).unwrap();
            for step in 0..3000 {
                let index = REGISTERS - 1 - rng.usize(..spread);
                let rank = rng.u8(1..=2 + (step / 90) as u8);
                assert_eq!(sketch.raise(index, rank, limit), Ok(rank > model.0[index]));
                model.0[index] = rank.max(model.0[index]);
                assert!(sketch.is_dense() || sketch.0.len() <= limit);
                if step % 50 == 0 {
                    assert!(sketch.registers().unwrap().0 == model.0);
                    assert_eq!(sketch.refresh_count(), Ok(model.count()));
                }
            }
            assert!(sketch.is_dense());
        }
    }

    #[test]
    fn a_damaged_sketch_is_refused_or_stays_readable() {
        let mut rng = Rng::with_seed(2);
        let mut refused = 0;
        for _ in 0..500 {
            let mut entry = HyperLogLog::entry(b"key");
            let sketch = HyperLogLog::of_mut(Str::view_mut(&mut entry)).unwrap();
            (0..rng.u8(..20)).for_each(|_| _ = sketch.add(&rng.u64(..).to_le_bytes(), 3000));
            let at = rng.usize(HEADER..sketch.0.len() + 2);
            sketch.0.grow_to(at + 1);
            sketch.0.edit(at..at + 1)[0] = rng.u8(..);
            let was_whole = sketch.refresh_count().is_ok();
            (0..20).for_each(|_| _ = sketch.add(&rng.u64(..).to_le_bytes(), 60));
            assert_eq!(sketch.registers().is_ok(), was_whole);
            refused += usize::from(!was_whole);
        }
        assert!(refused > 400);
    }
}
