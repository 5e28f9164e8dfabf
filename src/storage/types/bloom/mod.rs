//! Scalable Bloom filters, bit for bit those of RedisBloom.

pub(super) mod codec;
mod dump;
mod layer;

use ref_cast::RefCast;

pub use dump::LoadError;
pub use layer::{Layer, Shape};

use self::layer::Fingerprint;
use super::Value;
use crate::storage::table::{Entry, Kind, Object, Tie, Undo};

/// Enough for the largest capacity at an error rate of one in a million.
const BYTES_LIMIT: usize = 4 << 30;
const LAYERS_LIMIT: usize = 1024;
const HIGHEST_ERROR_RATE: f64 = 0.25;
const QUICK_TO_FREE: usize = 16 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub error_rate: f64,
    pub capacity: u64,
    /// Zero also means that the filter does not scale.
    pub expansion: u32,
    pub scales: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoRoom {
    /// It is at its capacity, and does not scale.
    Full,
    TooLarge,
}

/// What a filter had when a checkpoint was opened.
struct Counts {
    layers: usize,
    items: u64,
    items_in_last: u64,
}

/// What a layer had at an offset.
enum Step {
    Byte { layer: usize, at: usize, old: u8 },
    Piece { layer: usize, at: usize, old: Vec<u8> },
}

#[derive(Debug, Clone, Default)]
pub struct Filter {
    layers: Vec<Layer>,
    items: u64,
    expansion: u32,
    scales: bool,
    undo: Undo<Counts, Step>,
}

impl Filter {
    pub fn new(settings: Settings) -> Result<Self, NoRoom> {
        let Settings { error_rate, capacity, expansion, scales } = settings;
        let mut filter = Self { expansion, scales: scales && expansion > 0, ..Self::default() };
        // The rates of all the layers to come then add up to the one that was asked for.
        let share = if filter.scales { 0.5 } else { 1.0 };
        filter.add_layer(Shape::new(capacity, error_rate.min(HIGHEST_ERROR_RATE) * share))?;
        Ok(filter)
    }

    pub fn into_entry(self, key: &[u8]) -> Entry {
        Entry::object(key, Kind::Bloom, Box::new(self))
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    pub fn items(&self) -> u64 {
        self.items
    }

    /// `None` if it does not scale.
    pub fn expansion(&self) -> Option<u32> {
        self.scales.then_some(self.expansion)
    }

    /// The size of all the bit arrays.
    pub fn bytes(&self) -> usize {
        self.layers.iter().map(|layer| layer.shape.bytes()).sum()
    }

    pub fn contains(&self, item: &[u8]) -> bool {
        self.has(Fingerprint::of(item))
    }

    /// Whether the item is new, as far as the filter can tell.
    pub fn insert(&mut self, item: &[u8]) -> Result<bool, NoRoom> {
        let item = Fingerprint::of(item);
        if self.has(item) {
            return Ok(false);
        }
        let layer = self.layers.len().wrapping_sub(1);
        match self.layers.last_mut() {
            Some(last) if last.items < last.shape.capacity => {
                last.insert(item, |at, old| self.undo.note(|| Step::Byte { layer, at, old }));
            }
            Some(Layer { shape, .. }) if self.scales => {
                let capacity = shape.capacity.saturating_mul(self.expansion.into());
                let next = Shape::new(capacity, shape.error_rate / 2.0);
                self.add_layer(next)?.insert(item, |_, _| {});
            }
            _ => return Err(NoRoom::Full),
        }
        self.items = self.items.saturating_add(1);
        Ok(true)
    }

    fn has(&self, item: Fingerprint) -> bool {
        // The last layer is the largest, and so the likeliest.
        self.layers.iter().rev().any(|layer| layer.contains(item))
    }

    fn add_layer(&mut self, shape: Option<Shape>) -> Result<&mut Layer, NoRoom> {
        let fits = |shape: &Shape| {
            self.layers.len() < LAYERS_LIMIT && shape.bytes() <= BYTES_LIMIT - self.bytes()
        };
        let layer = Layer::new(shape.filter(fits).ok_or(NoRoom::TooLarge)?);
        self.layers.reserve_exact(1);
        Ok(self.layers.push_mut(layer))
    }
}

impl Object for Filter {
    /// What it takes once every chunk has been written to.
    fn memory_usage(&self) -> usize {
        size_of::<Self>() + size_of_val(self.layers()) + self.bytes()
    }

    fn is_slow_to_free(&self) -> bool {
        self.bytes() > QUICK_TO_FREE
    }

    fn free_some(&mut self, budget: &mut usize) -> bool {
        self.layers.iter_mut().all(|layer| layer.free_some(budget))
    }

    fn open_checkpoint(&mut self, tie: Tie) -> bool {
        let items_in_last = self.layers.last().map_or(0, |last| last.items);
        self.undo.open(tie, Counts { layers: self.layers.len(), items: self.items, items_in_last });
        true
    }

    fn tie(&self) -> Option<&Tie> {
        self.undo.tie()
    }

    fn keep_changes(&mut self) {
        self.undo.close();
    }

    fn undo_changes(&mut self) {
        let Some((counts, steps)) = self.undo.close() else { return };
        for step in steps {
            match step {
                Step::Byte { layer, at, old } => self.layers[layer].write(at, &[old]),
                Step::Piece { layer, at, old } => self.layers[layer].write(at, &old),
            }
        }
        self.layers.truncate(counts.layers);
        self.layers.last_mut().into_iter().for_each(|last| last.items = counts.items_in_last);
        self.items = counts.items;
    }
}

/// Invariant: the entry's object is a [`Filter`].
#[derive(Debug, RefCast)]
#[repr(transparent)]
pub struct Bloom(Entry);

impl Value for Bloom {
    const KIND: Kind = Kind::Bloom;

    /// It has no layer, and so no room. A useful filter needs [`Settings`].
    fn empty(key: &[u8]) -> Entry {
        Filter::default().into_entry(key)
    }
}

impl Bloom {
    pub fn filter(&self) -> &Filter {
        self.0.as_object().expect("a Bloom entry holds a filter")
    }

    pub fn filter_mut(&mut self) -> &mut Filter {
        self.0.as_object_mut().expect("a Bloom entry holds a filter")
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const DEFAULT: Settings =
        Settings { error_rate: 0.01, capacity: 100, expansion: 2, scales: true };

    #[test]
    fn an_item_sets_the_bits_that_redisbloom_sets() {
        let mut filter = Filter::new(DEFAULT).unwrap();
        filter.insert(b"hello").unwrap();
        let bytes = filter.piece(0);
        let set = (0..bytes.len() * 8).filter(|bit| bytes[bit / 8] & 1 << (bit % 8) != 0);
        assert_eq!(set.collect::<Vec<_>>(), [77, 97, 497, 517, 537, 789, 809, 957]);
    }

    #[test]
    fn growing_and_reloading_lose_no_item_and_keep_the_error_rate() {
        let mut rng = Rng::with_seed(1);
        let mut filter = Filter::new(Settings { expansion: 25, ..DEFAULT }).unwrap();
        let empty = filter.clone();
        let items: Vec<_> = (0..10_000).map(|_| rng.u64(..).to_le_bytes()).collect();
        let added = items.iter().filter(|item| filter.insert(*item).unwrap()).count();
        assert_eq!((filter.layers().len(), filter.items()), (3, added as u64));

        let (mut copy, mut offset) = (Filter::from_header(&filter.header()).unwrap(), 0);
        while let piece @ [_, ..] = &filter.piece(offset)[..] {
            copy.load_piece(offset, piece).unwrap();
            offset += piece.len();
        }
        assert!(items.iter().all(|item| copy.contains(item) && !empty.contains(item)));
        let wrong = (0..10_000).filter(|_| copy.contains(&rng.u64(..).to_le_bytes())).count();
        assert!(wrong < 130, "{wrong} false positives");
    }

    #[test]
    fn a_damaged_header_is_refused_or_gives_a_working_filter() {
        let (header, mut rng) = (Filter::new(DEFAULT).unwrap().header(), Rng::with_seed(2));
        assert!((0..header.len()).all(|len| Filter::from_header(&header[..len]).is_err()));
        for _ in 0..2000 {
            let mut damaged = header.clone();
            (0..3).for_each(|_| damaged[rng.usize(..header.len())] = rng.u8(..));
            if let Ok(mut filter) = Filter::from_header(&damaged) {
                assert_eq!(filter.insert(b"item").is_ok(), filter.contains(b"item"));
            }
        }
    }
}
