//! Finds where a value ends, without looking inside its strings.

use crate::storage::codec::tags::{self, Dialect, tag};
use crate::storage::codec::{Cause, Source, module};

const ID_LEN: u64 = 16;
const TIME_LEN: u64 = 8;

#[inline]
pub(super) fn skip_value(from: &mut impl Source, tag: u8, dialect: Dialect) -> Result<(), Cause> {
    if tag == tag::STRING { from.skip_string() } else { skip_collection(from, tag, dialect) }
}

fn skip_collection<S: Source>(from: &mut S, tag: u8, dialect: Dialect) -> Result<(), Cause> {
    let pair = |from: &mut S| from.skip_string().and_then(|()| from.skip_string());
    let timed_pair = |from: &mut S| from.length().and_then(|_| pair(from));
    match tag {
        tag::TIMED_HASH_ABSOLUTE if dialect == Dialect::Valkey => {
            from.each(|from| pair(from).and_then(|()| from.skip(TIME_LEN)))
        }
        // Valkey has not taken up the types that Redis added later.
        tag::TIMED_HASH_ABSOLUTE.. if dialect == Dialect::Valkey => {
            Err(tags::refusal(tag, dialect))
        }
        tag::HASH_ZIPMAP..=tag::HASH_ZIPLIST
        | tag::HASH_LISTPACK
        | tag::SORTED_SET_LISTPACK
        | tag::SET_LISTPACK
        | tag::DRAFT_TIMED_HASH_LISTPACK => from.skip_string(),
        tag::LIST | tag::SET | tag::LIST_ZIPLISTS => from.each(S::skip_string),
        tag::LIST_LISTPACKS => from.each(|from| from.length().and_then(|_| from.skip_string())),
        tag::HASH => from.each(pair),
        tag::TIMED_HASH_ABSOLUTE => from.each(timed_pair),
        tag::TIMED_HASH => from.skip(TIME_LEN).and_then(|()| from.each(timed_pair)),
        tag::TIMED_HASH_LISTPACK => from.skip(TIME_LEN).and_then(|()| from.skip_string()),
        tag::SORTED_SET => from.each(|from| from.skip_string().and_then(|()| from.skip(8))),
        tag::SORTED_SET_TEXT => from.each(|from| {
            from.skip_string()?;
            // The three highest lengths stand for NaN and the infinities.
            let len = from.byte()?;
            from.skip(if len < 253 { len.into() } else { 0 })
        }),
        tag::ARRAY => skip_array(from),
        tag::MODULE => module::skip(from).map(drop),
        tag::STREAM
        | tag::STREAM_COUNTERS
        | tag::STREAM_ACTIVITY
        | tag::STREAM_PRODUCERS
        | tag::STREAM_UNOWNED => from.each(pair).and_then(|()| skip_stream_state(from, tag)),
        _ => Err(tags::refusal(tag, dialect)),
    }
}

/// What modules have attached to the key that follows. Says whether any of them forbids loading
/// the key without it.
#[cold]
pub(super) fn skip_metadata(from: &mut impl Source) -> Result<bool, Cause> {
    const MAY_BE_IGNORED: u32 = 1;
    let mut is_needed = false;
    from.each(|from| {
        is_needed |= u32::from_le_bytes(from.array()?) & MAY_BE_IGNORED == 0;
        module::skip_fields(from)
    })?;
    Ok(is_needed)
}

/// slotwise has no arrays, but a check of the file must get to the keys that follow one.
fn skip_array(from: &mut impl Source) -> Result<(), Cause> {
    let count = from.length()?;
    let has_insertion_point = from.length()? != 0;
    from.skip_lengths(has_insertion_point.into())?;
    (0..count).try_for_each(|_| {
        // Its index, and then its kind: a long string, an integer, a float or a short string.
        from.skip_lengths(1)?;
        match from.length()? {
            0 | 3 => from.skip_string(),
            1 | 2 => from.skip(8),
            _ => Err(Cause::Corrupt("an array has an unknown kind of element")),
        }
    })
}

/// All that follows the entries.
fn skip_stream_state<S: Source>(from: &mut S, tag: u8) -> Result<(), Cause> {
    let has_counters = tag >= tag::STREAM_COUNTERS;
    let ids = |from: &mut S| from.each(|from| from.skip(ID_LEN));
    from.skip_lengths(if has_counters { 8 } else { 3 })?;
    from.each(|from| {
        from.skip_string()?;
        from.skip_lengths(if has_counters { 3 } else { 2 })?;
        from.each(|from| from.skip(ID_LEN + TIME_LEN).and_then(|()| from.skip_lengths(1)))?;
        from.each(|from| {
            from.skip_string()?;
            from.skip(if tag >= tag::STREAM_ACTIVITY { 2 * TIME_LEN } else { TIME_LEN })?;
            ids(from)
        })?;
        if tag >= tag::STREAM_UNOWNED { ids(from) } else { Ok(()) }
    })?;
    if tag >= tag::STREAM_PRODUCERS {
        from.skip_lengths(2)?;
        from.each(|from| {
            from.skip_string()?;
            from.each(|from| from.skip_string().and_then(|()| from.skip_lengths(2)))
        })?;
        from.skip_lengths(2)?;
    }
    Ok(())
}
