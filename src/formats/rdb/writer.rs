//! Writes records, each value in the oldest encoding that holds all of it.

use super::{Checksum, Version};
use crate::storage::codec::listpack;
use crate::storage::codec::output::Output;
use crate::storage::codec::tags::{node, opcode, tag};
use crate::storage::table::{Entry, Kind};
use crate::storage::types::bloom::Bloom;
use crate::storage::types::bloom::codec as bloom;
use crate::storage::types::stream::codec as stream;
use crate::storage::types::stream::{Retention, Stream};
use crate::storage::types::{Element, Hash, List, Set, SortedSet, Str, Value};

/// What the elements of a node may take, so that it is within Redis's default of 8 KB. A larger
/// element is a node by itself, with no listpack around it.
const NODE_SIZE: usize = 8192 - 7;

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub compression: bool,
    pub checksum: bool,
    /// That of a new stream. Only a stream with another has to record it.
    pub retention: Retention,
}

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

/// As [`write_entry`], with the key's `usage`. Between elements, and within a long one, `spill` is
/// offered `out` whenever that has 256 KB or more, and may take the bytes away.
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
    version_with(tag_of(entry, options))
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
    let tag = tag_of(entry, options);
    out.bytes.push(tag);
    out.string(entry.key());
    write_value(out, entry, tag);
    version_with(tag)
}

#[inline]
pub(super) fn version_with(tag: u8) -> Version {
    match tag {
        tag::STREAM_ACTIVITY => Version::V11,
        tag::TIMED_HASH => Version::V12,
        tag::STREAM_PRODUCERS => Version::V13,
        tag::STREAM_UNOWNED => Version::V14,
        _ => Version::V10,
    }
}

#[inline]
pub(super) fn tag_of(entry: &Entry, options: &Options) -> u8 {
    match entry.kind() {
        Kind::String => tag::STRING,
        Kind::List => tag::LIST_LISTPACKS,
        Kind::Set if Set::view(entry).integers().is_some() => tag::SET_INTSET,
        Kind::Set => tag::SET,
        Kind::SortedSet => tag::SORTED_SET,
        Kind::Hash => {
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
        Kind::Stream => stream::tag_of(Stream::view(entry), options.retention),
        Kind::Bloom => tag::MODULE,
    }
}

#[inline]
pub(super) fn write_value(out: &mut Output, entry: &Entry, tag: u8) {
    match entry.kind() {
        Kind::String => out.string(Str::view(entry).bytes()),
        Kind::List => write_list(out, List::view(entry)),
        Kind::Set => write_set(out, Set::view(entry)),
        Kind::SortedSet => write_sorted_set(out, SortedSet::view(entry)),
        Kind::Hash => write_hash(out, Hash::view(entry), tag),
        Kind::Stream => stream::write(out, Stream::view(entry), tag),
        Kind::Bloom => bloom::write(out, Bloom::view(entry).filter()),
    }
}

/// How full the node that is being written is.
struct NodeLoad(usize);

impl NodeLoad {
    const FULL: Self = Self(NODE_SIZE);

    /// Adds an element, and says whether it starts a new node.
    #[inline]
    fn add(&mut self, element: Element) -> bool {
        let size = element.listpack_size();
        let starts_node = self.0 + size > NODE_SIZE;
        self.0 = if starts_node { size } else { self.0 + size };
        starts_node
    }
}

fn write_list(out: &mut Output, list: &List) {
    let mut load = NodeLoad::FULL;
    out.count(list.iter().filter(|&element| load.add(element)).count());
    let (mut load, mut listpack) = (NodeLoad::FULL, listpack::Builder::new());
    let end_node = |out: &mut Output, listpack: &mut listpack::Builder| {
        if !listpack.is_empty() {
            out.length(node::LISTPACK);
            listpack.finish(|bytes| out.string(bytes));
        }
        out.offer();
    };
    list.iter().for_each(|element| {
        if load.add(element) {
            end_node(out, &mut listpack);
        }
        match element {
            Element::Text(text) if load.0 > NODE_SIZE => {
                out.length(node::ELEMENT);
                out.string(text);
            }
            _ => listpack.push(element),
        }
    });
    end_node(out, &mut listpack);
}

fn write_set(out: &mut Output, set: &Set) {
    if let Some((width, integers)) = set.integers() {
        let header = [width as u32, set.len() as u32].map(u32::to_le_bytes);
        return out.string(&[header.as_flattened(), integers].concat());
    }
    out.count(set.len());
    for member in set.iter() {
        out.string(&member);
        out.offer();
    }
}

fn write_sorted_set(out: &mut Output, set: &SortedSet) {
    out.count(set.len());
    // Redis builds its skip list fastest from the highest score down.
    for (member, score) in set.iter().rev() {
        out.string(member);
        out.raw(&score.to_le_bytes());
        out.offer();
    }
}

fn write_hash(out: &mut Output, hash: &Hash, tag: u8) {
    if tag == tag::HASH_LISTPACK {
        let mut listpack = listpack::Builder::new();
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
        out.offer();
    }
}
