//! The digests of `DEBUG DIGEST` and `DIGEST-VALUE`, which equal Redis's for the same data.

use crate::base::ShardId;
use crate::engine::context::AllShards;
use crate::storage::codec::Digest;
use crate::storage::table::Entry;
use crate::storage::types::{self, StoredAs};

/// Redis's number for the type of any module's value.
const MODULE: u32 = 5;

/// Of every key in every database.
pub(super) fn of_shards(ctx: &mut AllShards) -> Digest {
    let mut digest = Digest::default();
    for db in ctx.databases_with_keys() {
        digest.chain(&(db as u32).to_be_bytes());
        let shards = ShardId::all(ctx.db.shard_map().count());
        let tables = shards.filter_map(|shard| ctx.db.table_in(shard, db));
        for entry in tables.flat_map(|table| table.iter()) {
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
