//! A small set of integers: sorted, and all as wide as the widest needs.

use crate::storage::table::{Entry, Kind};

/// The entry's form is the base-two logarithm of the width, less one.
pub(super) fn width(entry: &Entry) -> usize {
    2 << entry.form()
}

fn form_for(value: i64) -> u8 {
    u8::from(i16::try_from(value).is_err()) + u8::from(i32::try_from(value).is_err())
}

/// `values` ascend.
pub(super) fn entry(key: &[u8], values: &[i64]) -> Entry {
    let mut entry = Entry::inline(key, Kind::Set, &[]);
    entry.set_form(values.iter().map(|&value| form_for(value)).max().unwrap_or(0));
    let width = width(&entry);
    let places = entry.splice_zeros(0..0, values.len() * width).chunks_mut(width);
    places.zip(values).for_each(|(to, value)| to.copy_from_slice(&value.to_le_bytes()[..width]));
    entry
}

#[inline]
pub(super) fn len(entry: &Entry) -> usize {
    entry.bytes().len() >> (entry.form() + 1)
}

#[inline]
pub(super) fn at(entry: &Entry, index: usize) -> i64 {
    reader(entry)(index)
}

/// As [`at`], for many indexes.
#[inline]
pub(super) fn reader(entry: &Entry) -> impl Fn(usize) -> i64 {
    let (form, bytes) = (entry.form(), entry.bytes());
    #[inline(always)]
    move |index| match form {
        0 => i16::from_le_bytes(bytes.as_chunks().0[index]).into(),
        1 => i32::from_le_bytes(bytes.as_chunks().0[index]).into(),
        _ => i64::from_le_bytes(bytes.as_chunks().0[index]),
    }
}

/// The index that `value` has, or would have.
#[inline]
pub(super) fn search(entry: &Entry, value: i64) -> Result<usize, usize> {
    fn among<const N: usize, T: Into<i64>>(
        bytes: &[u8],
        read: impl Fn([u8; N]) -> T,
        value: i64,
    ) -> Result<usize, usize> {
        bytes.as_chunks().0.binary_search_by_key(&value, |&chunk| read(chunk).into())
    }
    match entry.form() {
        0 => among(entry.bytes(), i16::from_le_bytes, value),
        1 => among(entry.bytes(), i32::from_le_bytes, value),
        _ => among(entry.bytes(), i64::from_le_bytes, value),
    }
}

pub(super) fn insert(entry: &mut Entry, index: usize, value: i64) {
    let form = form_for(value);
    if form > entry.form() {
        let widen = |index| at(entry, index).to_le_bytes().into_iter().take(2 << form);
        let wider: Vec<u8> = (0..len(entry)).flat_map(widen).collect();
        entry.set_inline(&wider);
        entry.set_form(form);
    }
    let width = width(entry);
    entry.splice(index * width..index * width, &value.to_le_bytes()[..width]);
}

pub(super) fn remove(entry: &mut Entry, index: usize) {
    let width = width(entry);
    entry.splice(index * width..(index + 1) * width, &[]);
}
