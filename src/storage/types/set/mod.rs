//! Sets: sorted integers or packed strings in their entry while small, and then a dictionary.

pub(super) mod codec;
mod integers;

use std::hash::{Hash, Hasher};
use std::ops::Deref;

use fastrand::Rng;
use ref_cast::RefCast;

use super::counted::{self, Either, PackedLimits};
use super::packed::{self, Reader};
use super::{Dictionary, Value};
use crate::base::integer;
use crate::storage::table::{Entry, Kind};

/// The form of packed strings. Those below it are widths of integers.
const PACKED: u8 = 3;
const LONGEST_INTEGER: usize = "-9223372036854775808".len();
/// The most integers that still fit in their entry as packed strings.
const INTEGERS_LIMIT: usize = u16::MAX as usize;

#[derive(Debug, Clone, Copy)]
pub struct SetLimits {
    pub integers: usize,
    pub packed: PackedLimits,
}

/// A member's bytes, whether they are stored or spelled out from an integer.
#[derive(Debug, Clone, Copy)]
pub enum SetMember<'a> {
    Stored(&'a [u8]),
    Spelled { digits: [u8; LONGEST_INTEGER], len: u8 },
}

impl SetMember<'_> {
    fn spell(value: i64) -> Self {
        let (mut buffer, mut digits) = (itoa::Buffer::new(), [0; LONGEST_INTEGER]);
        let text = buffer.format(value).as_bytes();
        digits[..text.len()].copy_from_slice(text);
        Self::Spelled { digits, len: text.len() as u8 }
    }
}

impl Deref for SetMember<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Stored(bytes) => bytes,
            Self::Spelled { digits, len } => &digits[..usize::from(*len)],
        }
    }
}

impl AsRef<[u8]> for SetMember<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl PartialEq for SetMember<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for SetMember<'_> {}

impl Hash for SetMember<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(self);
    }
}

#[derive(Debug, RefCast)]
#[repr(transparent)]
pub struct Set(Entry);

impl Value for Set {
    const KIND: Kind = Kind::Set;
}

impl Set {
    /// A small set of integers. `None` if they are beyond the limits, or do not strictly ascend.
    fn integers_entry(key: &[u8], values: &[i64], limits: SetLimits) -> Option<Entry> {
        let suits = values.len() <= limits.integers.min(INTEGERS_LIMIT)
            && values.is_sorted_by(|a, b| a < b);
        suits.then(|| integers::entry(key, values))
    }

    /// A set of integers, which strictly ascend.
    pub fn of_integers(key: &[u8], values: &[i64], limits: SetLimits) -> Entry {
        let members = values.iter().map(|value| SetMember::spell(*value));
        Self::integers_entry(key, values, limits)
            .unwrap_or_else(|| Self::of_distinct(key, values.len(), members, limits))
    }

    /// A set of `len` members, none of which is there twice.
    pub fn of_distinct<'a>(
        key: &[u8],
        len: usize,
        members: impl Iterator<Item = SetMember<'a>>,
        limits: SetLimits,
    ) -> Entry {
        let mut set = Self(Self::empty(key));
        if len > limits.integers.min(INTEGERS_LIMIT).max(limits.packed.entries) {
            let dictionary = set.expand(len);
            members.for_each(|member| dictionary.insert_new(&member));
        } else {
            members.for_each(|member| _ = set.insert(&member, limits));
        }
        set.0
    }

    /// The members in ascending order, if they are stored as integers.
    pub fn numbers(&self) -> Option<impl Iterator<Item = i64>> {
        self.integers().map(|_| (0..self.len()).map(integers::reader(&self.0)))
    }

    /// Says of ascending numbers whether the set, which is stored as integers, has each.
    pub fn number_finder(&self, probes: usize) -> impl FnMut(i64) -> bool {
        /// A search costs about as much as stepping over this many members.
        const SEARCH_COST: usize = 16;
        let (len, at, mut next) = (integers::len(&self.0), integers::reader(&self.0), 0);
        move |number| {
            if probes * SEARCH_COST < len {
                return integers::search(&self.0, number).is_ok();
            }
            while next < len && at(next) < number {
                next += 1;
            }
            next < len && at(next) == number
        }
    }

    /// A small set of strings. `None` if they are beyond the limits, or one is there twice.
    fn packed_entry<'a>(
        key: &[u8],
        members: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
        limits: PackedLimits,
    ) -> Option<Entry> {
        let suits = members.len() <= limits.entries
            && members.clone().all(|member| member.len() <= limits.string_len)
            && packed::are_distinct(members.clone());
        let extent =
            suits.then(|| (members.len(), members.clone().map(packed::encoded_len).sum()))?;
        let fill = |space: &mut [u8]| _ = members.fold(space, packed::write);
        let mut entry = counted::entry(key, Self::KIND, extent, fill)?;
        entry.set_form(PACKED);
        Some(entry)
    }

    /// The width and the little-endian bytes of the members, if they are stored as integers.
    fn integers(&self) -> Option<(usize, &[u8])> {
        (self.0.is_inline() && !self.is_packed())
            .then(|| (integers::width(&self.0), self.0.bytes()))
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self.dictionary() {
            Some(dictionary) => dictionary.len(),
            None if self.is_packed() => counted::len(&self.0),
            None => integers::len(&self.0),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The members of a large set.
    #[inline]
    pub fn dictionary(&self) -> Option<&Dictionary> {
        self.0.as_object()
    }

    #[inline]
    pub fn contains(&self, member: &[u8]) -> bool {
        match self.dictionary() {
            Some(dictionary) => dictionary.contains(member),
            None if self.is_packed() => packed::find(counted::elements(&self.0), member).is_some(),
            None => self.index_of_integer(member).is_some(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = SetMember<'_>> {
        if let Some(dictionary) = self.dictionary() {
            return Either::Table(dictionary.iter().map(|member| SetMember::Stored(member.key())));
        }
        let (strings, numbers) = match self.is_packed() {
            true => (counted::elements(&self.0), 0),
            false => (&[][..], integers::len(&self.0)),
        };
        let numbers = (0..numbers).map(|index| SetMember::spell(integers::at(&self.0, index)));
        Either::Inline(Reader::new(strings).map(SetMember::Stored).chain(numbers))
    }

    /// Any member, each with the same chance.
    pub fn random(&self, rng: &mut Rng) -> Option<SetMember<'_>> {
        if let Some(dictionary) = self.dictionary() {
            return Some(SetMember::Stored(dictionary.random(rng)?.key()));
        }
        let index = rng.choice(0..self.len())?;
        match self.is_packed() {
            true => self.iter().nth(index),
            false => Some(SetMember::spell(integers::at(&self.0, index))),
        }
    }

    /// Chooses the encoding for `count` members to come, as Redis does: before it knows how many
    /// of them are new.
    #[inline]
    pub fn prepare(&mut self, first: &[u8], count: usize, limits: SetLimits) {
        if !self.0.is_inline() {
            return;
        }
        let suits_integers = count <= limits.integers && integer::parse(first).is_some();
        if self.is_empty() && !suits_integers {
            self.pack();
        }
        if count > if self.is_packed() { limits.packed.entries } else { limits.integers } {
            self.expand(count);
        }
    }

    /// Whether the member is new.
    #[inline]
    pub fn insert(&mut self, member: &[u8], limits: SetLimits) -> bool {
        if let Some(dictionary) = self.0.as_object_mut::<Dictionary>() {
            return dictionary.insert(member, b"");
        }
        let len = self.len() + 1;
        if self.is_packed() {
            if self.contains(member) {
                return false;
            }
        } else if let Some(value) = integer::parse(member) {
            let Err(index) = integers::search(&self.0, value) else { return false };
            if len > limits.integers.min(INTEGERS_LIMIT) {
                return self.expand(len).insert(member, b"");
            }
            integers::insert(&mut self.0, index, value);
            return true;
        } else if self.iter().all(|number| number.len() <= limits.packed.string_len) {
            self.pack();
        }
        if !self.is_packed() || !limits.packed.admit(&self.0, len, &[member]) {
            return self.expand(len).insert(member, b"");
        }
        let end = counted::elements(&self.0).len();
        counted::splice(&mut self.0, end..end, &[member], &[], len);
        true
    }

    /// Whether the member was there.
    pub fn remove(&mut self, member: &[u8]) -> bool {
        if let Some(dictionary) = self.0.as_object_mut::<Dictionary>() {
            return dictionary.remove(member).is_some();
        }
        if !self.is_packed() {
            let index = self.index_of_integer(member);
            return index.map(|index| integers::remove(&mut self.0, index)).is_some();
        }
        let (found, len) = (packed::find(counted::elements(&self.0), member), self.len());
        found.map(|range| counted::splice(&mut self.0, range, &[], &[], len - 1)).is_some()
    }

    /// Removes up to `count` members, each with the same chance, and shows them to `popped`.
    pub fn pop(&mut self, count: usize, rng: &mut Rng, mut popped: impl FnMut(&[u8])) {
        if let Some(dictionary) = self.0.as_object_mut::<Dictionary>() {
            return dictionary.remove_random(count, rng, |member| popped(member.key()));
        }
        let mut copy = Vec::new();
        for _ in 0..count {
            let Some(member) = self.random(rng) else { return };
            member[..].clone_into(&mut copy);
            self.remove(&copy);
            popped(&copy);
        }
    }

    /// Turns a dictionary back into packed strings, if they are within the limits.
    pub fn shrink(&mut self, limits: PackedLimits) {
        let Some(dictionary) = self.dictionary().filter(|it| it.len() <= limits.entries) else {
            return;
        };
        let members = Vec::from_iter(dictionary.iter().map(|member| member.key()));
        if let Some(packed) = Self::packed_entry(b"", members.into_iter(), limits) {
            self.0.set_inline(packed.bytes());
            self.0.set_form(PACKED);
        }
    }

    fn encoding(&self) -> &'static str {
        match self.dictionary() {
            Some(_) => "hashtable",
            None if self.is_packed() => "listpack",
            None => "intset",
        }
    }

    #[inline]
    fn is_packed(&self) -> bool {
        self.0.form() == PACKED
    }

    #[inline]
    fn index_of_integer(&self, member: &[u8]) -> Option<usize> {
        integers::search(&self.0, integer::parse(member)?).ok()
    }

    /// Turns integers into packed strings.
    fn pack(&mut self) {
        let (mut strings, len) = (Vec::new(), self.len());
        self.iter().for_each(|member| packed::push(&mut strings, &member));
        self.0.set_inline(&counted::EMPTY);
        self.0.set_form(PACKED);
        counted::splice(&mut self.0, 0..0, &[], &strings, len);
    }

    /// Turns it into a dictionary, with room for at least so many members.
    #[cold]
    fn expand(&mut self, members: usize) -> &mut Dictionary {
        let mut dictionary = Dictionary::expecting(members.max(self.len()));
        self.iter().for_each(|member| _ = dictionary.insert(&member, b""));
        self.0.set_object(Box::new(dictionary));
        self.0.as_object_mut().expect("the object has just been set")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::storage::model::*;

    fn members(entry: &Entry) -> Vec<Vec<u8>> {
        let mut members: Vec<_> = Set::view(entry).iter().map(|member| member.to_vec()).collect();
        members.sort();
        members
    }

    #[test]
    fn numbers_are_found_by_stepping_and_by_searching() {
        let packed = PackedLimits { entries: 0, string_len: 0 };
        for scale in [1, 1 << 20, 1 << 40] {
            let members = Vec::from_iter((-50..50).map(|number| 3 * number * scale));
            let entry = Set::of_integers(b"key", &members, SetLimits { integers: 100, packed });
            for probes in [1, 400] {
                let mut has = Set::view(&entry).number_finder(probes);
                let found = (-200..200).map(|number| number * scale).filter(|number| has(*number));
                assert_eq!(Vec::from_iter(found), members);
            }
        }
    }

    #[test]
    fn a_set_matches_a_model_in_every_encoding() {
        let limits =
            SetLimits { integers: 30, packed: PackedLimits { entries: 20, string_len: 200 } };
        let mut encodings = BTreeSet::new();
        let small = (-20..20_i8).prop_map(|number| number.to_string().into());
        let member = prop_oneof![1 => filler(0..220_usize), 3 => digits(), 36 => small];
        for_all(100, (many((0..20, member), ..400), any::<u64>()), |(edits, seed)| {
            let mut rng = Rng::with_seed(seed);
            let (mut entry, mut model) = (Set::empty(b"key"), BTreeSet::new());
            let mut copy = (entry.duplicate(b"copy"), model.clone());
            for (step, (operation, member)) in edits.into_iter().enumerate() {
                let set = Set::view_mut(&mut entry);
                assert_eq!(set.contains(&member), model.contains(&member));
                match operation {
                    0 => set.pop(2, &mut rng, |popped| assert!(model.remove(popped))),
                    1..6 => assert_eq!(set.remove(&member), model.remove(&member)),
                    _ => assert_eq!(set.insert(&member, limits), model.insert(member)),
                }
                assert_eq!(set.len(), model.len());
                encodings.insert(set.encoding());
                if step % 10 == 0 {
                    assert!(members(&copy.0).iter().eq(&copy.1));
                    copy = (entry.duplicate(b"copy"), model.clone());
                }
            }
            assert!(members(&entry).iter().eq(&model));
        });
        assert_eq!(encodings.len(), 3);
    }
}
