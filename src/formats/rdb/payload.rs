//! What `DUMP` and `FUNCTION DUMP` give: records, a version of two bytes, and a checksum.

use super::{Cause, Checksum, Dialect, Options, RawKey, Version, frame, reader};
use crate::storage::codec::tags::{self, opcode};
use crate::storage::codec::{Input, Output, Source};
use crate::storage::table::Entry;
use crate::storage::types::descriptor;

/// The payload of a key's value.
pub fn dump(entry: &Entry, options: &Options) -> Vec<u8> {
    let tag = descriptor(entry).tag_of(entry, options);
    let mut bytes = vec![tag];
    descriptor(entry).save(entry, &mut Output::new(&mut bytes, options.compression), tag);
    seal(&mut bytes, Version::of_tag(tag));
    bytes
}

/// Makes a payload of the records in `bytes`.
pub fn seal(bytes: &mut Vec<u8>, version: Version) {
    bytes.extend((version as u16).to_le_bytes());
    bytes.extend(Checksum::of(bytes).0.to_le_bytes());
}

/// Whether every server that knows `version` accepts a payload's footer. Older ones need a checksum.
pub fn fits(payload: &[u8], version: Version) -> bool {
    payload.last_chunk::<10>().is_some_and(|[low, high, checksum @ ..]| {
        u16::from_le_bytes([*low, *high]) <= version as u16 && *checksum != [0; 8]
    })
}

/// How many bytes the value takes in a file.
pub fn serialized_len(entry: &Entry, options: &Options) -> usize {
    let (mut bytes, mut spilled) = (Vec::new(), 0);
    let mut spill = |bytes: &mut Vec<u8>| spilled += bytes.drain(..).len();
    let mut out = Output::new(&mut bytes, options.compression).spilling(&mut spill);
    descriptor(entry).save(entry, &mut out, descriptor(entry).tag_of(entry, options));
    bytes.len() + spilled
}

/// A payload whose version is known and whose checksum is right.
#[derive(Debug, Clone, Copy)]
pub struct Payload<'a> {
    body: &'a [u8],
    dialect: Dialect,
}

impl<'a> Payload<'a> {
    pub fn open(bytes: &'a [u8]) -> Option<Self> {
        let (covered, checksum) = bytes.split_last_chunk()?;
        // As in a file, zero means that the writer computed none.
        let stated = u64::from_le_bytes(*checksum);
        (stated == 0 || stated == Checksum::of(covered).0).then(|| Self::open_unchecked(bytes))?
    }

    /// As [`open`](Self::open), whatever the checksum.
    pub fn open_unchecked(bytes: &'a [u8]) -> Option<Self> {
        let (body, &[low, high, ..]) = bytes.split_last_chunk::<10>()?;
        Some(Self { body, dialect: Dialect::of_payload(u16::from_le_bytes([low, high]))? })
    }

    /// Its value, as that of the key `name`. As in Redis, bytes after the value are ignored.
    pub fn key(self, name: &'a [u8]) -> Result<RawKey<'a>, Cause> {
        let mut input = Input(self.body);
        let (mut tag, mut needs_module) = (input.byte()?, false);
        if tag == opcode::EXTENSION && self.dialect != Dialect::Valkey {
            (needs_module, tag) = (frame::skip_metadata(&mut input)?, input.byte()?);
        }
        let value = input.0;
        frame::skip_value(&mut input, tag, self.dialect)?;
        Ok(RawKey { name, tag, value, needs_module, ..reader::blank(0, 0, self.dialect) })
    }

    /// The sources of its libraries.
    pub fn functions(self) -> Result<Vec<Vec<u8>>, Cause> {
        let (mut input, mut sources) = (Input(self.body), Vec::new());
        while !input.0.is_empty() {
            match input.byte()? {
                opcode::FUNCTION => sources.push(input.string()?.to_vec()),
                other => return Err(tags::refusal(other, self.dialect)),
            }
        }
        Ok(sources)
    }
}
