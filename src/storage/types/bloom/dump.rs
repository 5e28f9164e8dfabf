//! A filter as `BF.SCANDUMP` gives it: a header, and then the layers' bit arrays end to end.

use bytes::{Buf, BufMut, TryGetError};

use super::{Filter, Layer, Shape, Step};

const NO_ROUNDING: u32 = 1;
const HASHES_OF_64_BITS: u32 = 4;
const NO_SCALING: u32 = 8;
const PIECE_LIMIT: usize = 16 << 20;
/// The smallest error rate that a double holds takes 1074.
const HASHES_LIMIT: u32 = 1100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoadError {
    Malformed,
    NoLayer,
    PastLayer,
}

impl From<TryGetError> for LoadError {
    fn from(_: TryGetError) -> Self {
        Self::Malformed
    }
}

impl Shape {
    fn is_sound(&self, bytes: u64) -> bool {
        (1..=self.bits).contains(&self.capacity)
            && self.bytes() as u64 == bytes
            && (1..=HASHES_LIMIT).contains(&self.hashes)
            && (0.0..1.0).contains(&self.error_rate)
    }
}

impl Filter {
    /// As RedisBloom records them.
    pub(super) fn options_and_expansion(&self) -> [u32; 2] {
        [NO_ROUNDING | HASHES_OF_64_BITS | if self.scales { 0 } else { NO_SCALING }, self.expansion]
    }

    /// The start of a filter that is being loaded. `None` unless its settings are supported.
    pub(super) fn without_layers(items: u64, options: u32, expansion: u32) -> Option<Self> {
        let scales = options & NO_SCALING == 0;
        let is_supported = options & HASHES_OF_64_BITS != 0 && (expansion > 0 || !scales);
        is_supported.then(|| Self { items, expansion, scales, ..Self::default() })
    }

    pub(super) fn load_layer(
        &mut self,
        shape: Shape,
        items: u64,
        bytes: &[u8],
    ) -> Result<(), LoadError> {
        let shape = shape.is_sound(bytes.len() as u64).then_some(shape);
        let layer = self.add_layer(shape).or(Err(LoadError::Malformed))?;
        layer.items = items;
        layer.write(0, bytes);
        Ok(())
    }

    pub fn header(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u64_le(self.items);
        out.put_u32_le(self.layers.len() as u32);
        self.options_and_expansion().into_iter().for_each(|number| out.put_u32_le(number));
        for Layer { shape, items, .. } in &self.layers {
            for number in [shape.bytes() as u64, shape.bits, *items] {
                out.put_u64_le(number);
            }
            out.put_f64_le(shape.error_rate);
            out.put_f64_le(shape.bits_per_item);
            out.put_u32_le(shape.hashes);
            out.put_u64_le(shape.capacity);
            // Only old filters have a power of two here.
            out.put_u8(0);
        }
        out
    }

    /// A filter with no bit set.
    pub fn from_header(mut header: &[u8]) -> Result<Self, LoadError> {
        let (items, layers) = (header.try_get_u64_le()?, header.try_get_u32_le()?);
        let (options, expansion) = (header.try_get_u32_le()?, header.try_get_u32_le()?);
        let mut filter =
            Self::without_layers(items, options, expansion).ok_or(LoadError::Malformed)?;
        for _ in 0..layers {
            let (bytes, bits) = (header.try_get_u64_le()?, header.try_get_u64_le()?);
            let items = header.try_get_u64_le()?;
            let shape = Shape {
                bits,
                error_rate: header.try_get_f64_le()?,
                bits_per_item: header.try_get_f64_le()?,
                hashes: header.try_get_u32_le()?,
                capacity: header.try_get_u64_le()?,
            };
            let is_sound = header.try_get_u8()? == 0 && shape.is_sound(bytes);
            filter.add_layer(is_sound.then_some(shape)).or(Err(LoadError::Malformed))?.items =
                items;
        }
        (header.is_empty() && layers > 0).then_some(filter).ok_or(LoadError::Malformed)
    }

    /// The bytes from `offset` on, within one layer. It is empty past the last.
    pub fn piece(&self, offset: usize) -> Vec<u8> {
        let mut piece = Vec::new();
        let Some((index, offset)) = self.locate(offset) else { return piece };
        for bytes in self.layers[index].read(offset) {
            piece.extend_from_slice(&bytes[..bytes.len().min(PIECE_LIMIT - piece.len())]);
        }
        piece
    }

    pub fn load_piece(&mut self, offset: usize, piece: &[u8]) -> Result<(), LoadError> {
        let (index, offset) = self.locate(offset).ok_or(LoadError::NoLayer)?;
        let layer = &mut self.layers[index];
        if offset + piece.len() > layer.shape.bytes() {
            return Err(LoadError::PastLayer);
        }
        self.undo.note_holding(|| {
            let old = layer.read(offset).flatten().copied().take(piece.len()).collect();
            (Step::Piece { layer: index, at: offset, old }, piece.len())
        });
        layer.write(offset, piece);
        Ok(())
    }

    /// The layer that holds `offset`, and the offset within it.
    fn locate(&self, mut offset: usize) -> Option<(usize, usize)> {
        let index = self.layers.iter().position(|layer| {
            offset.checked_sub(layer.shape.bytes()).map(|rest| offset = rest).is_none()
        })?;
        Some((index, offset))
    }
}
