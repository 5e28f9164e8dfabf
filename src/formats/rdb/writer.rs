//! Writes records, each value in the oldest encoding that holds all of it.

use super::{Checksum, Options, Version};
use crate::storage::codec::Output;
use crate::storage::codec::tags::opcode;
use crate::storage::table::Entry;
use crate::storage::types::descriptor;

/// What an eviction policy knows of a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    IdleSeconds(u64),
    Frequency(u8),
}

pub fn write_header(out: &mut Vec<u8>, version: Version) {
    out.extend(version.header());
}

pub fn write_aux(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    let mut out = record(out, opcode::AUX, false);
    out.string(name.as_bytes());
    out.string(value);
}

pub fn write_function(out: &mut Vec<u8>, source: &[u8], options: &Options) {
    record(out, opcode::FUNCTION, options.compression).string(source);
}

pub fn write_select(out: &mut Vec<u8>, db: usize) {
    record(out, opcode::SELECT, false).count(db);
}

pub fn write_resize(out: &mut Vec<u8>, keys: usize, deadlines: usize) {
    let mut out = record(out, opcode::RESIZE, false);
    out.count(keys);
    out.count(deadlines);
}

/// `checksum` is of all that the file has so far, whether or not it is still in `out`.
pub fn write_end(out: &mut Vec<u8>, mut checksum: Checksum, options: &Options) {
    out.push(opcode::END);
    checksum.update(&[opcode::END]);
    out.extend(if options.checksum { checksum.0.to_le_bytes() } else { [0; 8] });
}

fn record(out: &mut Vec<u8>, opcode: u8, compression: bool) -> Output<'_> {
    out.push(opcode);
    Output::new(out, compression)
}

/// Writes a key with its deadline and value, and returns the lowest version that has its encoding.
#[inline]
pub fn write_entry(out: &mut Vec<u8>, entry: &Entry, options: &Options) -> Version {
    write_key(&mut Output::new(out, options.compression), entry, None, options)
}

/// As [`write_entry`], with the key's `usage`. Between elements, and within a long one, `spill` may
/// take the bytes out of `out` whenever that has 256 KB or more.
#[inline]
pub fn write_entry_with(
    out: &mut Vec<u8>,
    entry: &Entry,
    usage: Option<Usage>,
    options: &Options,
    mut spill: impl FnMut(&mut Vec<u8>),
) -> Version {
    let mut out = Output::new(out, options.compression).spilling(&mut spill);
    write_key(&mut out, entry, usage, options)
}

/// What [`write_entry`] would return.
pub fn version_of(entry: &Entry, options: &Options) -> Version {
    Version::of_tag(descriptor(entry).tag_of(entry, options))
}

fn write_key(out: &mut Output, entry: &Entry, usage: Option<Usage>, options: &Options) -> Version {
    if let Some(deadline) = entry.deadline() {
        out.bytes.push(opcode::DEADLINE_MILLIS);
        out.millis(deadline.0);
    }
    match usage {
        Some(Usage::IdleSeconds(seconds)) => record(out.bytes, opcode::IDLE, false).length(seconds),
        Some(Usage::Frequency(counter)) => out.raw(&[opcode::FREQUENCY, counter]),
        None => {}
    }
    let tag = descriptor(entry).tag_of(entry, options);
    out.bytes.push(tag);
    out.string(entry.key());
    descriptor(entry).save(entry, out, tag);
    Version::of_tag(tag)
}
