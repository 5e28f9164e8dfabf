//! The keys, flags and tips that rows of many families have.

use crate::protocol::spec::Flag;
use crate::protocol::spec::Flag::*;
use crate::protocol::spec::KeyFlag::*;
use crate::protocol::spec::KeySpec;

// What a command does to its one key, which is its first argument.
pub(super) const READS: &[KeySpec] = &[KeySpec::at(1, &[Ro, Access])];
pub(super) const INSPECTS: &[KeySpec] = &[KeySpec::at(1, &[Ro])];
pub(super) const INSERTS: &[KeySpec] = &[KeySpec::at(1, &[Rw, Insert])];
pub(super) const UPDATES: &[KeySpec] = &[KeySpec::at(1, &[Rw, Update])];
pub(super) const DELETES: &[KeySpec] = &[KeySpec::at(1, &[Rw, Delete])];
pub(super) const OVERWRITES: &[KeySpec] = &[KeySpec::at(1, &[Ow, Update])];
pub(super) const READS_AND_UPDATES: &[KeySpec] = &[KeySpec::at(1, &[Rw, Access, Update])];
pub(super) const READS_AND_DELETES: &[KeySpec] = &[KeySpec::at(1, &[Rw, Access, Delete])];

pub const PLAIN: &[Flag] = &[NoScript, Loading, Stale];
pub const ADMIN: &[Flag] = &[Admin, NoScript, Loading, Stale];

// Tips tell a cluster client where to send a command, and what to expect of the replies.
pub(super) const VARIES: &[&str] = &["nondeterministic_output"];
pub(super) const UNORDERED: &[&str] = &["nondeterministic_output_order"];
pub const ON_ALL_NODES: &[&str] = &["request_policy:all_nodes", "response_policy:all_succeeded"];
pub const ON_ALL_SHARDS: &[&str] = &["request_policy:all_shards", "response_policy:all_succeeded"];
pub(super) const VARIES_BY_SHARD: &[&str] =
    &["nondeterministic_output", "request_policy:all_shards", "response_policy:special"];
