//! Hashes in snapshots, in append-only files and in digests.

use super::{Field, Hash};
use crate::base::UnixMillis;
use crate::storage::codec::tags::Dialect;
use crate::storage::types::dictionary::{Dictionary, in_groups};
use crate::storage::types::prelude::*;

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "hash",
    encoding: |entry| Hash::view(entry).encoding(),
    len: |entry| Hash::view(entry).len(),
    removal_copies_chunks: true,
    stored_as: StoredAs::Native { number: 4, tags: TAGS, tag_of, save, load },
    rewrite,
    digest,
};

#[rustfmt::skip]
const TAGS: &[u8] = &[
    tag::HASH, tag::HASH_ZIPMAP, tag::HASH_ZIPLIST, tag::HASH_LISTPACK, tag::TIMED_HASH_ABSOLUTE,
    tag::DRAFT_TIMED_HASH_LISTPACK, tag::TIMED_HASH, tag::TIMED_HASH_LISTPACK,
];
/// Redis keeps the deadline of a field in 48 bits.
const LAST_FIELD_DEADLINE: i64 = (1 << 48) - 1;

type RawField<'a> = (Text<'a>, Text<'a>, Option<UnixMillis>);

fn field<'f>((name, value, deadline): &'f RawField) -> Field<'f> {
    Field { name, value, deadline: *deadline }
}

/// Zero stands for none, and any other `time` counts from `origin`.
fn field_deadline(origin: i64, time: i64) -> Result<Option<UnixMillis>, Cause> {
    let deadline = origin.saturating_add(time);
    let is_valid = time == 0 || time > 0 && (0..=LAST_FIELD_DEADLINE).contains(&deadline);
    ensure(is_valid, "the deadline of a field is out of range")?;
    Ok((time != 0).then_some(UnixMillis(deadline)))
}

fn load(key: StoredKey, input: &mut Input, limits: &ValueLimits) -> Loaded {
    let has_earliest = matches!(key.tag, tag::TIMED_HASH | tag::TIMED_HASH_LISTPACK);
    let origin = if has_earliest { input.millis()?.saturating_sub(1) } else { 0 };
    match key.tag {
        tag::HASH => {
            let fields = input.counted(|input| Ok((input.string()?, input.string()?, None)))?;
            build(key, fields, limits)
        }
        tag::TIMED_HASH_ABSOLUTE if key.dialect == Dialect::Valkey => {
            let fields = input.counted(|input| {
                let (name, value, time) = (input.string()?, input.string()?, input.millis()?);
                ensure(time >= -1, "the deadline of a field is out of range")?;
                Ok((name, value, (time >= 0).then(|| UnixMillis(time.min(LAST_FIELD_DEADLINE)))))
            })?;
            build(key, fields, limits)
        }
        tag::TIMED_HASH_ABSOLUTE | tag::TIMED_HASH => {
            let fields = input.counted(|input| {
                let deadline = field_deadline(origin, input.length()? as i64)?;
                Ok((input.string()?, input.string()?, deadline))
            })?;
            build(key, fields, limits)
        }
        tag::DRAFT_TIMED_HASH_LISTPACK | tag::TIMED_HASH_LISTPACK => {
            let bytes = input.string()?;
            let elements = listpack::parse(&bytes)?;
            let fields = listpack::groups(&elements)?.iter().map(|&[name, value, time]| {
                let Element::Integer(time) = time else {
                    return Err(Cause::Corrupt("the deadline of a field is not a number"));
                };
                Ok((name.into(), value.into(), field_deadline(0, time)?))
            });
            build(key, fields, limits)
        }
        _ => {
            let bytes = input.string()?;
            let elements = listpack::unpack(key.tag, &bytes)?;
            let pairs = listpack::groups(&elements)?.iter();
            build(key, pairs.map(|&[name, value]| Ok((name.into(), value.into(), None))), limits)
        }
    }
}

fn build<'a>(
    key: StoredKey,
    mut fields: impl ExactSizeIterator<Item = Result<RawField<'a>, Cause>>,
    limits: &ValueLimits,
) -> Loaded {
    let (mut small, limits) = (Vec::new(), limits.hash);
    if fields.len() <= limits.entries {
        small = gather(&mut fields)?;
        if small.is_empty() {
            return Ok(None);
        }
        if let Some(entry) = Hash::packed_entry(key.name, small.iter().map(field), limits) {
            return Ok(Some(entry));
        }
    }
    let mut entry = Dictionary::entry_expecting(key.name, Hash::KIND, small.len() + fields.len());
    let hash = Hash::view_mut(&mut entry);
    in_groups(small, fields, |group| {
        hash.dictionary()
            .inspect(|table| table.prefetch_new(group.iter().map(|(name, ..)| &**name)));
        ensure(group.iter().all(|raw| hash.set(field(raw), limits)), "a hash has a field twice")
    })?;
    Ok(Some(entry))
}

fn tag_of(entry: &Entry, _: &SaveOptions) -> u8 {
    let hash = Hash::view(entry);
    // A large hash knows only a bound, which may outlast its deadlines.
    let may_be_timed = hash.earliest_deadline().is_some();
    if may_be_timed && hash.iter().any(|field| field.deadline.is_some()) {
        tag::TIMED_HASH
    } else if entry.is_inline() {
        tag::HASH_LISTPACK
    } else {
        tag::HASH
    }
}

fn save(entry: &Entry, out: &mut Output, tag: u8) {
    let hash = Hash::view(entry);
    if tag == tag::HASH_LISTPACK {
        let mut listpack = listpack::Builder::default();
        for field in hash.iter() {
            listpack.text(field.name);
            listpack.text(field.value);
        }
        return listpack.finish(|bytes| out.string(bytes));
    }
    let deadlines = || hash.iter().filter_map(|field| Some(field.deadline?.0.max(0))).min();
    let earliest = (tag == tag::TIMED_HASH).then(deadlines).flatten();
    if let Some(earliest) = earliest {
        out.millis(earliest);
    }
    out.count(hash.len());
    for field in hash.iter() {
        if let Some(earliest) = earliest {
            out.length(field.deadline.map_or(0, |time| (time.0.max(0) - earliest) as u64 + 1));
        }
        out.string(field.name);
        out.string(field.value);
        out.spill_if_long();
    }
}

fn rewrite(entry: &Entry, out: &mut CommandWriter, _: &SaveOptions) {
    let hash = Hash::view(entry);
    out.batches("HMSET", hash.iter(), |field, words| {
        words.push(field.name);
        words.push(field.value);
    });
    for (name, time) in hash.iter().filter_map(|field| Some((field.name, field.deadline?))) {
        out.command("HPEXPIREAT", &[time.0.to_string().as_bytes(), b"FIELDS", b"1", name]);
    }
}

fn digest(entry: &Entry, digest: &mut Digest) {
    for field in Hash::view(entry).iter() {
        let mut own = Digest::of_pair(field.name, field.value);
        field.deadline.inspect(|_| own.add(b"!!hexpire!!"));
        digest.add(&own.0);
    }
}
