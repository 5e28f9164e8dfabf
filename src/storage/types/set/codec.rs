//! Sets in snapshots, in append-only files and in digests.

use super::{Set, SetLimits};
use crate::base::integer;
use crate::storage::types::dictionary::{Dictionary, in_groups};
use crate::storage::types::prelude::*;

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "set",
    encoding: |entry| Set::view(entry).encoding(),
    len: |entry| Set::view(entry).len(),
    removal_copies_chunks: true,
    stored_as: StoredAs::Native {
        number: 2,
        tags: &[tag::SET, tag::SET_INTSET, tag::SET_LISTPACK],
        tag_of: |entry, _| Set::view(entry).integers().map_or(tag::SET, |_| tag::SET_INTSET),
        save,
        load: |key, input, limits| load(key, input, limits.set),
    },
    rewrite: |entry, out, _| out.batches("SADD", Set::view(entry).iter(), |it, to| to.push(&it)),
    digest: |entry, digest| Set::view(entry).iter().for_each(|member| digest.add(&member)),
};

fn load(key: StoredKey, input: &mut Input, limits: SetLimits) -> Loaded {
    if key.tag == tag::SET {
        return build(key, input.counted(Input::string)?, limits);
    }
    let bytes = input.string()?;
    let members = if key.tag == tag::SET_LISTPACK {
        listpack::parse(&bytes)?
    } else {
        let integers = intset(&bytes)?;
        if let Some(entry) = Set::integers_entry(key.name, &integers, limits) {
            return Ok(Some(entry));
        }
        integers.into_iter().map(Element::Integer).collect()
    };
    build(key, members.into_iter().map(|member| Ok(member.into())), limits)
}

/// `width (4) | count (4) | ascending integers`
fn intset(bytes: &[u8]) -> Result<Vec<i64>, Cause> {
    let mut input = Input(bytes);
    let width = u64::from(u32::from_le_bytes(input.array()?));
    let count = u32::from_le_bytes(input.array()?);
    let fits = matches!(width, 2 | 4 | 8) && width * u64::from(count) == input.0.len() as u64;
    ensure(fits && count > 0, "an intset does not match its header")?;
    let integers = gather((0..count).map(|_| input.signed(width)))?;
    ensure(integers.is_sorted_by(|a, b| a < b), "an intset is out of order")?;
    Ok(integers)
}

fn build<'a>(
    key: StoredKey,
    mut members: impl ExactSizeIterator<Item = Result<Text<'a>, Cause>>,
    limits: SetLimits,
) -> Loaded {
    let mut small = Vec::new();
    if members.len() <= limits.integers.max(limits.packed.entries) {
        small = gather(&mut members)?;
        if small.is_empty() {
            return Ok(None);
        }
        let integers: Option<Vec<_>> = small.iter().map(|text| integer::parse(text)).collect();
        let entry = integers.filter(|_| key.tag == tag::SET).and_then(|mut integers| {
            integers.sort_unstable();
            Set::integers_entry(key.name, &integers, limits)
        });
        let texts = small.iter().map(|member| &**member);
        if let Some(entry) = entry.or_else(|| Set::packed_entry(key.name, texts, limits.packed)) {
            return Ok(Some(entry));
        }
    }
    let mut entry = Dictionary::entry_expecting(key.name, Set::KIND, small.len() + members.len());
    let set = Set::view_mut(&mut entry);
    in_groups(small, members, |group| {
        set.dictionary().inspect(|table| table.prefetch_new(group.iter().map(|member| &**member)));
        ensure(group.iter().all(|member| set.insert(member, limits)), "a set has a member twice")
    })?;
    Ok(Some(entry))
}

fn save(entry: &Entry, out: &mut Output, _: u8) {
    let set = Set::view(entry);
    if let Some((width, integers)) = set.integers() {
        let header = [width as u32, set.len() as u32].map(u32::to_le_bytes);
        return out.string(&[header.as_flattened(), integers].concat());
    }
    out.count(set.len());
    for member in set.iter() {
        out.string(&member);
        out.spill_if_long();
    }
}
