//! The commands of replication. The work on either side of a link is in `services::replication`.

mod primary;
mod role;
mod wait;

use crate::commands::prelude::*;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::all_shards("failover", AtLeast(1), &[Admin, NoScript, Stale], role::failover)
        .alone()
        .doc("6.2.0", "[TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]", "Changes places with a replica, losing no write."),
    Command::all_shards("psync", AtLeast(3), &[Admin, NoScript, NoAsyncLoading, NoMulti], primary::psync)
        .alone().carries_session()
        .doc("2.8.0", "replicationid offset", "Makes the connection a replica's."),
    Command::server("replconf", AtLeast(1), &[Admin, NoScript, Loading, Stale, AllowBusy], primary::replconf)
        .doc("3.0.0", "", "Carries what a primary and a replica tell each other."),
    Command::all_shards("replicaof", Exactly(3), &[Admin, NoScript, Stale, NoAsyncLoading], role::replicaof)
        .alone()
        .doc("5.0.0", "<host port | NO ONE>", "Makes the server a replica of another, or a primary."),
    Command::server("role", Exactly(1), &[NoScript, Loading, Stale, Fast], role::role)
        .route(Route::AnyShard).categories(&[Category::Admin, Category::Dangerous])
        .doc("2.8.12", "", "Says whether the server is a primary or a replica, and how far it is."),
    Command::all_shards("slaveof", Exactly(3), &[Admin, NoScript, Stale, NoAsyncLoading], role::replicaof)
        .alone()
        .doc("1.0.0", "<host port | NO ONE>", "The old name of REPLICAOF."),
    Command::all_shards("sync", Exactly(1), &[Admin, NoScript, NoAsyncLoading, NoMulti], primary::sync)
        .alone().carries_session()
        .doc("1.0.0", "", "Sends the connection a snapshot, and then every write."),
];

const EVERY_SHARD: &[&str] = &["request_policy:all_shards", "response_policy:agg_min"];

#[rustfmt::skip]
pub const WAITING_COMMANDS: &[Command] = &[
    Command::server("wait", Exactly(3), &[Blocking], wait::wait)
        .only_categories(&[Category::Connection]).tips(EVERY_SHARD)
        .doc("3.0.0", "numreplicas timeout", "Waits until replicas have the connection's writes."),
    Command::server("waitaof", Exactly(4), &[Blocking], wait::waitaof)
        .only_categories(&[Category::Connection]).tips(EVERY_SHARD)
        .doc("7.2.0", "numlocal numreplicas timeout", "Waits until the connection's writes are synced to append-only files."),
];
