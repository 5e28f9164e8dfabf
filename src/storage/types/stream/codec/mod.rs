//! Streams in snapshots, in append-only files and in digests.
//!
//! A snapshot has nodes of entries, then counters, consumer groups and producers.
//! A node is an ID of 16 big-endian bytes, from which those of its entries count, and a listpack:
//!
//! ```text
//! live | deleted | number of names | names | 0
//! flags | ms | seq | values | size                          an entry with the node's names
//! flags | ms | seq | number of fields | names and values | size
//! ```

mod read;
mod rewrite;
mod write;

use self::{read::load, rewrite::rewrite, write::save, write::tag_of};
use super::{Id, Stream};
use crate::storage::types::prelude::*;

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "stream",
    encoding: |_| "stream",
    len: |entry| Stream::view(entry).log.len(),
    removal_copies_chunks: true,
    stored_as: StoredAs::Native { number: 6, tags: TAGS, tag_of, save, load },
    rewrite,
    digest,
};

#[rustfmt::skip]
const TAGS: &[u8] = &[
    tag::STREAM, tag::STREAM_COUNTERS, tag::STREAM_ACTIVITY, tag::STREAM_PRODUCERS, tag::STREAM_UNOWNED,
];
const DELETED: u64 = 1;
const SHARES_NAMES: u64 = 2;
/// The elements that an entry's size counts besides its fields: its flags and its ID.
const ENTRY_HEAD: usize = 3;

fn digest(entry: &Entry, digest: &mut Digest) {
    for message in Stream::view(entry).log.iter_from(Id::MIN) {
        digest.chain(format!("{}.{}", message.id.ms, message.id.seq).as_bytes());
        message.fields().flatten().for_each(|word| digest.chain(word));
    }
}
