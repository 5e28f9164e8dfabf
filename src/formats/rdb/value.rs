//! Turns the bytes of a value into an entry.

use super::{Cause, Error, RawKey, collections};
use crate::storage::codec::input::Input;
use crate::storage::codec::tags::{self, tag};
use crate::storage::table::Entry;
use crate::storage::types::bloom::codec as bloom;
use crate::storage::types::stream::Retention;
use crate::storage::types::stream::codec as stream;
use crate::storage::types::{ListLimit, PackedLimits, SetLimits, Str, sorted_set};

/// The settings that shape a value as it is loaded.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub hash: PackedLimits,
    pub set: SetLimits,
    pub sorted_set: sorted_set::Limits,
    pub list: ListLimit,
    /// For a stream that was saved without its own.
    pub retention: Retention,
}

impl Limits {
    /// For a hash, a set or a sorted set that has outgrown its packed form, whatever its size is now.
    pub fn never_packing(self) -> Self {
        let none = PackedLimits { entries: 0, string_len: 0 };
        let sorted_set = sorted_set::Limits { members: 0, member_len: 0 };
        Self { hash: none, set: SetLimits { integers: 0, packed: none }, sorted_set, ..self }
    }
}

/// Validates a value in full and builds its entry, with its deadline but no access data. Keys and
/// fields that have expired are kept. `None` is an empty collection, which old files may have.
#[inline]
pub fn decode(key: RawKey, limits: &Limits) -> Result<Option<Entry>, Error> {
    build(key, limits).map_err(|cause| {
        // The reader has found the value's end, so only a string's contents can fall short.
        let cause = match cause {
            Cause::Truncated => Cause::Corrupt("an element runs past the end of its value"),
            other => other,
        };
        Error { offset: key.offset, key: Some(key.name.to_vec()), cause }
    })
}

#[inline]
fn build(key: RawKey, limits: &Limits) -> Result<Option<Entry>, Cause> {
    let input = &mut Input(key.value);
    if key.tag == tag::STRING {
        return Ok(Some(Str::entry(key.name, &input.string()?, key.deadline)));
    }
    let entry = match key.tag {
        tag::LIST | tag::LIST_ZIPLIST | tag::LIST_ZIPLISTS | tag::LIST_LISTPACKS => {
            collections::list(key, input, limits.list)?
        }
        tag::SET | tag::SET_INTSET | tag::SET_LISTPACK => collections::set(key, input, limits.set)?,
        tag::SORTED_SET_TEXT
        | tag::SORTED_SET
        | tag::SORTED_SET_ZIPLIST
        | tag::SORTED_SET_LISTPACK => collections::sorted_set(key, input, limits.sorted_set)?,
        tag::HASH
        | tag::HASH_ZIPMAP
        | tag::HASH_ZIPLIST
        | tag::HASH_LISTPACK
        | tag::TIMED_HASH_ABSOLUTE..=tag::TIMED_HASH_LISTPACK => {
            collections::hash(key, input, limits.hash)?
        }
        tag::STREAM
        | tag::STREAM_COUNTERS
        | tag::STREAM_ACTIVITY
        | tag::STREAM_PRODUCERS
        | tag::STREAM_UNOWNED => Some(stream::read(key.name, key.tag, input, limits.retention)?),
        tag::MODULE => Some(bloom::read(input)?.into_entry(key.name)),
        other => return Err(tags::refusal(other, key.dialect)),
    };
    Ok(entry.map(|entry| entry.with_deadline(key.deadline)))
}
