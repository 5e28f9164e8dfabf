//! The digests of `DEBUG DIGEST` and `DIGEST-VALUE`, which equal Redis's for the same data.

use crate::engine::keyspace::Shard;
use crate::storage::codec::Digest;
use crate::storage::table::Entry;
use crate::storage::types::{self, StoredAs};

/// Redis's number for the type of any module's value.
const MODULE: u32 = 5;

/// Of every key in every database.
pub(super) fn of_shards(shards: &[&mut Shard]) -> Digest {
    let mut digest = Digest::default();
    for db in 0..shards.iter().map(|shard| shard.databases().len()).max().unwrap_or(0) {
        let databases = shards.iter().filter_map(|shard| shard.databases().get(db));
        let mut entries = databases.flat_map(|database| database.keys.iter()).peekable();
        if entries.peek().is_some() {
            digest.chain(&(db as u32).to_be_bytes());
        }
        for entry in entries {
            let mut own = Digest::default();
            own.chain(entry.key());
            add_value(&mut own, entry);
            digest.add(&own.0);
        }
    }
    digest
}

pub(super) fn add_value(digest: &mut Digest, entry: &Entry) {
    let descriptor = types::descriptor(entry);
    digest.chain(&match descriptor.stored_as {
        StoredAs::Native { number, .. } => number.to_be_bytes(),
        StoredAs::Module { .. } => MODULE.to_be_bytes(),
    });
    (descriptor.digest)(entry, digest);
    entry.deadline().inspect(|_| digest.add(b"!!expire!!"));
}
