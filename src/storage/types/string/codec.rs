//! Strings in snapshots, in append-only files and in digests.

use super::Str;
use crate::storage::types::prelude::*;

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "string",
    encoding: |entry| Str::view(entry).encoding(),
    len: |entry| Str::view(entry).len(),
    removal_copies_chunks: false,
    stored_as: StoredAs::Native {
        number: 0,
        tags: &[tag::STRING],
        tag_of: |_, _| tag::STRING,
        save: |entry, out, _| out.string(Str::view(entry).bytes()),
        load: |key, input, _| Ok(Some(Str::entry(key.name, &input.string()?, key.deadline))),
    },
    rewrite: |entry, out, _| out.command("SET", &[Str::view(entry).bytes()]),
    digest: |entry, digest| digest.chain(Str::view(entry).bytes()),
};
