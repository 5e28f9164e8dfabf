//! Sorted sets in snapshots, in append-only files and in digests.

use super::SortedSet;
use crate::base::double;
use crate::storage::types::prelude::*;

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "zset",
    encoding: |entry| SortedSet::view(entry).encoding(),
    len: |entry| SortedSet::view(entry).len(),
    removal_copies_chunks: true,
    stored_as: StoredAs::Native {
        number: 3,
        tags: &[
            tag::SORTED_SET,
            tag::SORTED_SET_TEXT,
            tag::SORTED_SET_ZIPLIST,
            tag::SORTED_SET_LISTPACK,
        ],
        tag_of: |_, _| tag::SORTED_SET,
        save,
        load,
    },
    rewrite,
    digest,
};

fn load(key: StoredKey, input: &mut Input, limits: &ValueLimits) -> Loaded {
    let parse = |text: &[u8]| {
        // Rust's parser takes the subnormal scores that old versions printed.
        let plain = || str::from_utf8(text).ok()?.parse().ok();
        double::parse(text).or_else(plain).unwrap_or(f64::NAN)
    };
    let bytes;
    let mut pairs = if let tag::SORTED_SET | tag::SORTED_SET_TEXT = key.tag {
        gather(input.counted(|input| {
            let member = input.string()?;
            if key.tag == tag::SORTED_SET {
                return Ok((member, f64::from_le_bytes(input.array()?)));
            }
            let score = match input.byte()? {
                253 => f64::NAN,
                254 => f64::INFINITY,
                255 => f64::NEG_INFINITY,
                len => parse(input.take(len.into())?),
            };
            Ok((member, score))
        })?)?
    } else {
        bytes = input.string()?;
        let elements = listpack::unpack(key.tag, &bytes)?;
        let pairs = listpack::groups(&elements)?.iter().map(|&[member, score]| match score {
            Element::Integer(score) => (member.into(), score as f64),
            Element::Text(score) => (member.into(), parse(score)),
        });
        pairs.collect()
    };
    ensure(pairs.iter().all(|(_, score)| !score.is_nan()), "a score is not a number")?;
    // Files have the pairs in order or reversed, which is quick.
    super::sort(&mut pairs);
    let ascending = pairs.iter().map(|(member, score)| (&**member, *score));
    let entry = SortedSet::checked_entry(key.name, ascending, limits.sorted_set);
    let entry = entry.ok_or(Cause::Corrupt("a sorted set has a member twice"))?;
    Ok((!pairs.is_empty()).then_some(entry))
}

fn save(entry: &Entry, out: &mut Output, _: u8) {
    let set = SortedSet::view(entry);
    out.count(set.len());
    // Redis builds its skip list fastest from the highest score down.
    for (member, score) in set.iter().rev() {
        out.string(member);
        out.raw(&score.to_le_bytes());
        out.spill_if_long();
    }
}

fn rewrite(entry: &Entry, out: &mut CommandWriter, _: &SaveOptions) {
    // A set keeps the sign of -0 only once it is large, so those members come last.
    let pairs = |last| {
        let is_last = |score: f64| score == 0.0 && score.is_sign_negative();
        SortedSet::view(entry).iter().filter(move |(_, score)| is_last(*score) == last)
    };
    out.batches("ZADD", pairs(false).chain(pairs(true)), |(member, score), words| {
        words.push(double::Text::of(score).as_bytes());
        words.push(member);
    });
}

fn digest(entry: &Entry, digest: &mut Digest) {
    for (member, score) in SortedSet::view(entry).iter() {
        digest.add(&Digest::of_pair(member, double::Text::of_digits(score).as_bytes()).0);
    }
}
