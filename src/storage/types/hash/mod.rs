//! Hashes: packed in their entry while small, and then a dictionary.
//!
//! A field whose deadline has passed is stored, and counted, until something removes it.

pub(super) mod codec;

use std::ops::Range;

use ref_cast::RefCast;

use super::counted::{self, Either, PackedLimits};
use super::packed::{self, Reader};
use super::{Dictionary, Value};
use crate::base::UnixMillis;
use crate::storage::table::{Entry, Kind, Member};

/// The form in which each packed value is followed by a deadline.
const TIMED: u8 = 1;
const NO_DEADLINE: i64 = i64::MAX;

#[derive(Debug, Clone, Copy)]
pub struct Field<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub deadline: Option<UnixMillis>,
}

impl Field<'_> {
    #[inline]
    pub fn has_expired(&self, now: UnixMillis) -> bool {
        self.deadline.is_some_and(|deadline| deadline < now)
    }
}

impl<'a> From<&'a Member> for Field<'a> {
    #[inline]
    fn from(member: &'a Member) -> Self {
        Self { name: member.key(), value: member.value(), deadline: member.deadline() }
    }
}

struct PackedFields<'a> {
    reader: Reader<'a>,
    timed: bool,
}

impl<'a> Iterator for PackedFields<'a> {
    type Item = Field<'a>;

    #[inline]
    fn next(&mut self) -> Option<Field<'a>> {
        let (name, value) = (self.reader.next()?, self.reader.next()?);
        let time = if self.timed { i64::from_ne_bytes(self.reader.fixed()) } else { NO_DEADLINE };
        Some(Field { name, value, deadline: (time != NO_DEADLINE).then_some(UnixMillis(time)) })
    }
}

#[inline]
fn encode(deadline: Option<UnixMillis>) -> [u8; 8] {
    deadline.map_or(NO_DEADLINE, |deadline| deadline.0).to_ne_bytes()
}

#[derive(Debug, RefCast)]
#[repr(transparent)]
pub struct Hash(Entry);

impl Value for Hash {
    const KIND: Kind = Kind::Hash;

    fn empty(key: &[u8]) -> Entry {
        Entry::inline(key, Self::KIND, &counted::EMPTY)
    }
}

impl Hash {
    /// A small hash, built in one go. `None` if `fields` are beyond the limits, or repeat a name.
    fn packed_entry<'a>(
        key: &[u8],
        fields: impl ExactSizeIterator<Item = Field<'a>> + Clone,
        limits: PackedLimits,
    ) -> Option<Entry> {
        let strings = fields.clone().flat_map(|field| [field.name, field.value]);
        let suits = fields.len() <= limits.entries
            && strings.clone().all(|string| string.len() <= limits.string_len)
            && packed::are_distinct(fields.clone().map(|field| field.name));
        let is_timed = fields.clone().any(|field| field.deadline.is_some());
        let trailer = if is_timed { size_of::<UnixMillis>() } else { 0 };
        let size = strings.map(packed::encoded_len).sum::<usize>() + fields.len() * trailer;
        let extent = suits.then_some((fields.len(), size))?;
        let mut entry = counted::entry(key, Self::KIND, extent, |mut space| {
            for field in fields {
                let rest = packed::write(packed::write(space, field.name), field.value);
                rest[..trailer].copy_from_slice(&encode(field.deadline)[..trailer]);
                space = &mut rest[trailer..];
            }
        })?;
        entry.set_form(if is_timed { TIMED } else { 0 });
        Some(entry)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.dictionary().map_or_else(|| counted::len(&self.0), |large| large.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The fields of a large hash.
    #[inline]
    pub fn dictionary(&self) -> Option<&Dictionary> {
        self.0.as_object()
    }

    /// The value of a field that has not expired.
    #[inline]
    pub fn get(&self, name: &[u8], now: UnixMillis) -> Option<&[u8]> {
        Some(self.field(name).filter(|field| !field.has_expired(now))?.value)
    }

    #[inline]
    pub fn field(&self, name: &[u8]) -> Option<Field<'_>> {
        match self.dictionary() {
            Some(dictionary) => dictionary.member(name).map(Field::from),
            None => self.packed().find(|field| packed::same(field.name, name)),
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        match self.dictionary() {
            Some(dictionary) => Either::Table(dictionary.iter().map(Field::from)),
            None => Either::Inline(self.packed()),
        }
    }

    /// A time that no field's deadline is before, or `None` if there are no deadlines.
    #[inline]
    pub fn earliest_deadline(&self) -> Option<UnixMillis> {
        match self.dictionary() {
            Some(dictionary) => dictionary.earliest_deadline(),
            None if self.is_timed() => self.packed().filter_map(|field| field.deadline).min(),
            None => None,
        }
    }

    /// Chooses the encoding for `count` fields to come, as Redis does: before it knows how many of
    /// them are new.
    #[inline]
    pub fn prepare(&mut self, count: usize, limits: PackedLimits) {
        if count > limits.entries && self.0.is_inline() {
            self.expand();
        }
    }

    /// Gives every packed field room for a deadline.
    pub fn prepare_for_deadlines(&mut self) {
        if self.0.is_inline() && !self.is_timed() {
            self.repack(|_| true);
        }
    }

    /// Adds a field or replaces it, deadline and all, and says whether it is new.
    #[inline]
    pub fn set(&mut self, field: Field, limits: PackedLimits) -> bool {
        let Field { name, value, deadline } = field;
        if let Some(dictionary) = self.0.as_object_mut::<Dictionary>() {
            return dictionary.insert_until(name, value, deadline);
        }
        if deadline.is_some() {
            self.prepare_for_deadlines();
        }
        let found = self.locate(name);
        let is_new = found.is_none();
        let len = counted::len(&self.0) + usize::from(is_new);
        if !limits.admit(&self.0, len, &[name, value]) {
            return self.expand().insert_until(name, value, deadline);
        }
        let end = counted::elements(&self.0).len();
        let trailer = &encode(deadline)[..self.trailer_len()];
        counted::splice(&mut self.0, found.unwrap_or(end..end), &[name, value], trailer, len);
        is_new
    }

    /// Changes the deadline of a field, if it exists.
    pub fn set_deadline(&mut self, name: &[u8], deadline: Option<UnixMillis>) {
        if let Some(dictionary) = self.0.as_object_mut::<Dictionary>() {
            return dictionary.set_deadline(name, deadline);
        }
        self.prepare_for_deadlines();
        if let Some(Range { end, .. }) = self.locate(name) {
            let (trailer, len) = (encode(deadline), self.len());
            counted::splice(&mut self.0, end - trailer.len()..end, &[], &trailer, len);
        }
    }

    /// Whether the field was there.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        if let Some(dictionary) = self.0.as_object_mut::<Dictionary>() {
            return dictionary.remove(name).is_some();
        }
        let (found, len) = (self.locate(name), self.len());
        found.map(|range| counted::splice(&mut self.0, range, &[], &[], len - 1)).is_some()
    }

    /// Removes fields that have expired, for as long as `budget` lasts, and names them.
    pub fn remove_expired(
        &mut self,
        now: UnixMillis,
        budget: &mut usize,
        mut expired: impl FnMut(&[u8]),
    ) {
        if let Some(dictionary) = self.0.as_object_mut::<Dictionary>() {
            dictionary.remove_expired(now, budget, |member| expired(member.key()));
        } else if *budget > 0 && self.earliest_deadline().is_some_and(|earliest| earliest < now) {
            // Packed fields are read in sequence, which is cheap.
            *budget = budget.saturating_sub(1 + self.len() / 8);
            self.repack(|field| field.has_expired(now).then(|| expired(field.name)).is_none());
        }
    }

    fn encoding(&self) -> &'static str {
        match self.dictionary() {
            Some(_) => "hashtable",
            None if self.is_timed() => "listpackex",
            None => "listpack",
        }
    }

    #[inline]
    fn is_timed(&self) -> bool {
        self.0.form() == TIMED
    }

    #[inline]
    fn trailer_len(&self) -> usize {
        if self.is_timed() { size_of::<UnixMillis>() } else { 0 }
    }

    #[inline]
    fn packed(&self) -> PackedFields<'_> {
        PackedFields { reader: Reader::new(counted::elements(&self.0)), timed: self.is_timed() }
    }

    /// Where a field lies among the packed elements.
    #[inline]
    fn locate(&self, name: &[u8]) -> Option<Range<usize>> {
        let mut fields = self.packed();
        let value = fields.find(|field| packed::same(field.name, name))?.value;
        let end = counted::elements(&self.0).len() - fields.reader.rest().len();
        Some(end - packed::encoded_len(name) - packed::encoded_len(value) - self.trailer_len()..end)
    }

    /// Packs the fields to keep anew, each with a deadline.
    fn repack(&mut self, keep: impl FnMut(&Field) -> bool) {
        let (mut bytes, mut len) = (Vec::with_capacity(self.0.bytes().len()), 0);
        for field in self.packed().filter(keep) {
            packed::push(&mut bytes, field.name);
            packed::push(&mut bytes, field.value);
            bytes.extend(encode(field.deadline));
            len += 1;
        }
        let all = 0..counted::elements(&self.0).len();
        counted::splice(&mut self.0, all, &[], &bytes, len);
        self.0.set_form(TIMED);
    }

    #[cold]
    fn expand(&mut self) -> &mut Dictionary {
        let mut dictionary = Dictionary::default();
        for field in self.packed() {
            dictionary.insert_until(field.name, field.value, field.deadline);
        }
        self.0.set_object(Box::new(dictionary));
        self.0.as_object_mut().expect("the object has just been set")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::storage::model::*;

    type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<UnixMillis>)>;

    fn contents(entry: &Entry) -> Model {
        Hash::view(entry)
            .iter()
            .map(|f| (f.name.to_vec(), (f.value.to_vec(), f.deadline)))
            .collect()
    }

    #[test]
    fn a_hash_matches_a_model_in_every_encoding() {
        let limits = PackedLimits { entries: 25, string_len: 300 };
        let mut encodings = BTreeSet::new();
        let lifetime = proptest::option::weighted(0.2, 0..50_i64);
        for_all(40, many((0..10, 0..40_usize, filler(0..303_usize), lifetime), ..600), |edits| {
            let (mut entry, mut model) = (Hash::empty(b"key"), Model::new());
            let mut copy = (entry.duplicate(b"copy"), model.clone());
            for (now, (operation, name, value, lifetime)) in (0..).map(UnixMillis).zip(edits) {
                let name = vec![b'n'; name * 4];
                let deadline = lifetime.map(|millis| UnixMillis(now.0 + millis));
                let hash = Hash::view_mut(&mut entry);
                match operation {
                    0 => {
                        hash.remove_expired(now, &mut { usize::MAX }, |name| {
                            assert!(model.remove(name).unwrap().1.unwrap() < now);
                        });
                        assert!(!hash.iter().any(|field| field.has_expired(now)));
                    }
                    1 => {
                        hash.set_deadline(&name, deadline);
                        model.entry(name).and_modify(|field| field.1 = deadline);
                    }
                    2 | 3 => assert_eq!(hash.remove(&name), model.remove(&name).is_some()),
                    _ => assert_eq!(
                        hash.set(Field { name: &name, value: &value, deadline }, limits),
                        model.insert(name, (value, deadline)).is_none()
                    ),
                }
                let earliest = model.values().filter_map(|field| field.1).min();
                assert!(hash.earliest_deadline() <= earliest);
                assert_eq!(hash.earliest_deadline().is_some(), earliest.is_some());
                assert_eq!(hash.len(), model.len());
                encodings.insert(hash.encoding());
                if now.0 % 10 == 0 {
                    assert!(contents(&copy.0) == copy.1);
                    copy = (entry.duplicate(b"copy"), model.clone());
                }
            }
            assert!(contents(&entry) == model);
        });
        assert_eq!(encodings.len(), 3);
    }
}
