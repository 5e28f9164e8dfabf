//! Writes the lengths and strings that every record is made of.

use super::lzf;
use super::tags::prefix;
use crate::base::integer;

/// As in Redis, shorter strings are not worth compressing.
const SHORTEST_COMPRESSED: usize = 21;
pub(super) const SPILL_LEN: usize = 256 * 1024;

/// Takes bytes out of the buffer, so that a large value is never in it whole.
type Spill<'a> = &'a mut dyn FnMut(&mut Vec<u8>);

pub struct Output<'a> {
    pub bytes: &'a mut Vec<u8>,
    compression: bool,
    spill: Option<Spill<'a>>,
}

impl<'a> Output<'a> {
    #[inline]
    pub fn new(bytes: &'a mut Vec<u8>, compression: bool) -> Self {
        Self { bytes, compression, spill: None }
    }

    #[inline]
    pub fn spilling(self, spill: Spill<'a>) -> Self {
        Self { spill: Some(spill), ..self }
    }

    /// Lets the `spill` function take the bytes so far, once there are many.
    #[inline]
    pub fn spill_if_long(&mut self) {
        if self.bytes.len() >= SPILL_LEN
            && let Some(spill) = &mut self.spill
        {
            spill(self.bytes);
        }
    }

    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    pub fn millis(&mut self, time: i64) {
        self.raw(&time.to_le_bytes());
    }

    #[inline]
    pub fn count(&mut self, count: usize) {
        self.length(count as u64);
    }

    #[inline]
    pub fn length(&mut self, len: u64) {
        match len {
            ..0x40 => self.bytes.push(len as u8),
            0x40..0x4000 => self.raw(&[prefix::LENGTH_14 | (len >> 8) as u8, len as u8]),
            0x4000..=0xffff_ffff => {
                self.bytes.push(prefix::LENGTH_32);
                self.raw(&(len as u32).to_be_bytes());
            }
            _ => {
                self.bytes.push(prefix::LENGTH_64);
                self.raw(&len.to_be_bytes());
            }
        }
    }

    #[inline]
    pub fn string(&mut self, text: &[u8]) {
        if text.len() <= "-2147483648".len()
            && let Some(Ok(value)) = integer::parse(text).map(i32::try_from)
        {
            return self.integer(value);
        }
        self.string_of(text.chunks(SPILL_LEN), text.len());
    }

    /// One string of `len` bytes. Its pieces are compressed apart, which LZF allows.
    #[inline]
    pub fn string_of<'p>(&mut self, pieces: impl Iterator<Item = &'p [u8]> + Clone, len: usize) {
        if len > SPILL_LEN && self.spill.is_some() {
            self.spilled(pieces, len);
        } else if !(self.compression
            && len >= SHORTEST_COMPRESSED
            && self.compressed(pieces.clone(), len))
        {
            self.count(len);
            pieces.for_each(|piece| self.raw(piece));
        }
    }

    /// Spills a string piece by piece, so that it is never copied whole. Its compressed length goes
    /// first, so each piece is compressed twice.
    #[cold]
    fn spilled<'p>(&mut self, pieces: impl Iterator<Item = &'p [u8]> + Clone, len: usize) {
        let start = self.bytes.len();
        let compressed_len = |piece| {
            lzf::compress(piece, self.bytes);
            self.bytes.drain(start..).len()
        };
        let stored = self.compression.then(|| pieces.clone().map(compressed_len).sum());
        let stored = stored.filter(|stored| is_worth_compressing(len, *stored));
        match stored {
            Some(stored) => self.compressed_head(len, stored),
            None => self.count(len),
        }
        for piece in pieces {
            self.spill_if_long();
            match stored {
                Some(_) => lzf::compress(piece, self.bytes),
                None => self.raw(piece),
            }
        }
    }

    fn integer(&mut self, value: i32) {
        let [a, b, c, d] = value.to_le_bytes();
        match value {
            -0x80..0x80 => self.raw(&[prefix::INTEGER_8, a]),
            -0x8000..0x8000 => self.raw(&[prefix::INTEGER_16, a, b]),
            _ => self.raw(&[prefix::INTEGER_32, a, b, c, d]),
        }
    }

    /// Writes nothing, and returns false, if compression would save next to nothing.
    fn compressed<'p>(&mut self, pieces: impl Iterator<Item = &'p [u8]>, len: usize) -> bool {
        let start = self.bytes.len();
        pieces.for_each(|piece| lzf::compress(piece, self.bytes));
        let stored = self.bytes.len() - start;
        if !is_worth_compressing(len, stored) {
            self.bytes.truncate(start);
            return false;
        }
        // The lengths go first, but are known last.
        self.compressed_head(len, stored);
        let head_len = self.bytes.len() - start - stored;
        self.bytes[start..].rotate_right(head_len);
        true
    }

    pub fn compresses(&self) -> bool {
        self.compression
    }

    /// A short string of `len` bytes that is compressed already.
    pub fn compressed_string(&mut self, stored: &[u8], len: usize) {
        self.compressed_head(len, stored.len());
        self.raw(stored);
    }

    fn compressed_head(&mut self, len: usize, stored: usize) {
        self.bytes.push(prefix::COMPRESSED);
        self.count(stored);
        self.count(len);
    }
}

fn is_worth_compressing(len: usize, stored: usize) -> bool {
    stored + 4 <= len
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::codec::Input;

    #[test]
    fn a_long_string_is_spilled_in_short_pieces_and_reads_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (len, top) in [(SPILL_LEN + 1, 3), (7 * SPILL_LEN, 3), (5 * SPILL_LEN + 9, 255)] {
            let text = Vec::from_iter((0..len).map(|_| rng.u8(..=top)));
            for compression in [true, false] {
                let (mut bytes, mut file) = (Vec::new(), Vec::new());
                let mut spill = |bytes: &mut Vec<u8>| file.append(bytes);
                Output::new(&mut bytes, compression).spilling(&mut spill).string(&text);
                assert!(bytes.capacity() <= 4 * SPILL_LEN);
                file.append(&mut bytes);
                assert_eq!(file.len() < len, compression && top == 3);
                assert!(*Input(&file).string().unwrap() == *text);
            }
        }
    }
}
