//! One cache line of a table: seven items, and a word that says enough about them to skip most.

pub(super) const SLOTS: usize = 7;

const EACH_BYTE: u64 = u64::MAX / 0xff;
const LOW_BITS: u64 = EACH_BYTE * 0x7f;
/// The top bit of each slot's byte.
const SLOT_BITS: u64 = (EACH_BYTE * 0x80) >> 8;

/// Seven bits of an item's hash, not all zero, and a bit that is set while the item is away from
/// its home bucket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Tag(u8);

impl Tag {
    const AWAY: u8 = 0x80;

    /// The tag of an item at home.
    #[inline]
    pub(super) fn of(hash: u64) -> Self {
        Self((hash as u8 & !Self::AWAY).max(1))
    }

    #[inline]
    pub(super) fn is_away(self) -> bool {
        self.0 & Self::AWAY != 0
    }

    /// The tag of the same item in its other bucket.
    #[inline]
    pub(super) fn moved(self) -> Self {
        Self(self.0 ^ Self::AWAY)
    }

    /// The hash bits as a number below `bound`, or 0 if that is 0.
    #[inline]
    pub(super) fn scaled(self, bound: usize) -> usize {
        (usize::from(self.0 & !Self::AWAY) * bound) >> 7
    }
}

/// Some of a bucket's slots, as the top bits of a word's bytes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slots(u64);

impl Slots {
    /// The slots of two buckets in one sequence, each with whether it is from the first.
    #[inline]
    pub(super) fn with(self, second: Self) -> impl Iterator<Item = (bool, usize)> {
        let mut bits = self.0 | second.0 >> 1;
        std::iter::from_fn(move || {
            let bit = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
            bits &= bits - 1;
            Some((bit % 2 == 1, bit / 8))
        })
    }
}

impl Iterator for Slots {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let slot = (self.0 != 0).then(|| self.0.trailing_zeros() as usize / 8)?;
        self.0 &= self.0 - 1;
        Some(slot)
    }
}

/// An item with what a bucket records about it, so that moving it does not touch its memory.
pub(super) struct Occupant<T> {
    pub(super) item: T,
    pub(super) tag: Tag,
    pub(super) has_deadline: bool,
}

#[derive(Clone)]
#[repr(C, align(64))]
pub(super) struct Bucket<T> {
    /// A tag per slot, or zero if it is free. The last byte has a bit per item with a deadline.
    control: u64,
    items: [Option<T>; SLOTS],
}

impl<T> Bucket<T> {
    pub(super) fn new() -> Self {
        const { assert!(size_of::<Self>() == 64, "an optional item is one word") };
        Self { control: 0, items: [const { None }; SLOTS] }
    }

    #[inline]
    pub(super) fn matching(&self, tag: Tag) -> Slots {
        let difference = self.control ^ (EACH_BYTE * u64::from(tag.0));
        // The sum carries into the top bit of each byte that has a lower bit set.
        Slots(!(((difference & LOW_BITS) + LOW_BITS) | difference) & SLOT_BITS)
    }

    #[inline]
    pub(super) fn free_slot(&self) -> Option<usize> {
        self.matching(Tag(0)).next()
    }

    #[inline]
    pub(super) fn occupied(&self) -> Slots {
        Slots(!self.matching(Tag(0)).0 & SLOT_BITS)
    }

    /// The slots whose items are in their home bucket.
    pub(super) fn at_home(&self) -> Slots {
        Slots(self.occupied().0 & !self.control)
    }

    /// The slots whose items have their home in another bucket.
    pub(super) fn away(&self) -> Slots {
        Slots(self.control & SLOT_BITS)
    }

    pub(super) fn with_deadline(&self) -> Slots {
        // Copies the last byte to every byte, and keeps bit n of byte n.
        let spread = ((self.control >> (8 * SLOTS)) * EACH_BYTE) & 0x0040_2010_0804_0201;
        Slots((spread + LOW_BITS) & SLOT_BITS)
    }

    #[inline]
    pub(super) fn set_has_deadline(&mut self, slot: usize, has_deadline: bool) {
        let shift = 8 * SLOTS + slot;
        self.control = self.control & !(1 << shift) | u64::from(has_deadline) << shift;
    }

    #[inline]
    pub(super) fn tag(&self, slot: usize) -> Tag {
        Tag((self.control >> (8 * slot)) as u8)
    }

    #[inline]
    pub(super) fn get(&self, slot: usize) -> Option<&T> {
        self.items[slot].as_ref()
    }

    #[inline]
    pub(super) fn item(&self, slot: usize) -> &T {
        self.get(slot).expect("the slot is occupied")
    }

    #[inline]
    pub(super) fn item_mut(&mut self, slot: usize) -> &mut T {
        self.items[slot].as_mut().expect("the slot is occupied")
    }

    #[inline]
    pub(super) fn items(&self) -> impl Iterator<Item = &T> {
        self.items.iter().flatten()
    }

    /// Fills `slot`, which must be free.
    #[inline]
    pub(super) fn put(&mut self, slot: usize, occupant: Occupant<T>) {
        self.items[slot] = Some(occupant.item);
        self.control |= u64::from(occupant.tag.0) << (8 * slot);
        self.set_has_deadline(slot, occupant.has_deadline);
    }

    #[inline]
    pub(super) fn take(&mut self, slot: usize) -> Occupant<T> {
        let item = self.items[slot].take().expect("the slot is occupied");
        let has_deadline = (self.control >> (8 * SLOTS + slot)) & 1 != 0;
        let occupant = Occupant { item, tag: self.tag(slot), has_deadline };
        self.control &= !(0xff << (8 * slot));
        self.set_has_deadline(slot, false);
        occupant
    }
}
