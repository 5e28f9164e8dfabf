//! The keys, flags and tips that rows of many families have.

use crate::protocol::spec::Flag::{self, *};
use crate::protocol::spec::KeyFlag::*;
use crate::protocol::spec::KeySpec;

// What a command does to its one key, which is its first argument.
pub const READS: &[KeySpec] = &[KeySpec::at(1, &[Ro, Access])];
pub const INSPECTS: &[KeySpec] = &[KeySpec::at(1, &[Ro])];
pub const INSERTS: &[KeySpec] = &[KeySpec::at(1, &[Rw, Insert])];
pub const UPDATES: &[KeySpec] = &[KeySpec::at(1, &[Rw, Update])];
pub const DELETES: &[KeySpec] = &[KeySpec::at(1, &[Rw, Delete])];
pub const OVERWRITES: &[KeySpec] = &[KeySpec::at(1, &[Ow, Update])];
pub const READS_AND_UPDATES: &[KeySpec] = &[KeySpec::at(1, &[Rw, Access, Update])];
pub const READS_AND_DELETES: &[KeySpec] = &[KeySpec::at(1, &[Rw, Access, Delete])];

pub const PLAIN: &[Flag] = &[NoScript, Loading, Stale];
pub const ADMIN: &[Flag] = &[Admin, NoScript, Loading, Stale];

// Tips tell a cluster client where to send a command, and what to expect of the replies.
pub const VARIES: &[&str] = &["nondeterministic_output"];
pub const UNORDERED: &[&str] = &["nondeterministic_output_order"];
pub const ON_ALL_NODES: &[&str] = &["request_policy:all_nodes", "response_policy:all_succeeded"];
pub const ON_ALL_SHARDS: &[&str] = &["request_policy:all_shards", "response_policy:all_succeeded"];
pub const VARIES_BY_SHARD: &[&str] =
    &["nondeterministic_output", "request_policy:all_shards", "response_policy:special"];
