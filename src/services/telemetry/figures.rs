//! What shards and routers have counted, brought together.

use super::Telemetry;
use crate::base::Histogram;
use crate::engine::context::ServerState;
use crate::engine::keyspace::{CommandTally, KeyTally, ShardReport, Survey};
use crate::engine::prelude::*;
use crate::services::persistence::Persistence;
use crate::services::scripting;
use crate::storage::heap;

pub struct ShardFigures {
    pub keys: u64,
    pub commands: u64,
    pub command_nanos: u64,
    pub memory_bytes: u64,
    pub waits: Histogram,
    pub wait_nanos: u64,
    /// This and the next are of its home core.
    pub clients: u64,
    pub cpu_nanos: u64,
}

fn each_tally(server: &ServerState, survey: &Survey, mut visit: impl FnMut(&CommandTally)) {
    survey.0.iter().for_each(|shard| visit(&shard.command_tally));
    server.routers.iter().for_each(|router| visit(&lock(&router.commands)));
}

/// Only the errors and the totals, which every survey has.
pub(super) fn totals(server: &ServerState, survey: &Survey) -> CommandTally {
    let mut total = CommandTally::default();
    each_tally(server, survey, |tally| total.add_totals(tally));
    total
}

/// Without histograms.
pub(super) fn command_totals(server: &ServerState, survey: &Survey) -> CommandTally {
    let mut total = CommandTally::default();
    each_tally(server, survey, |tally| total.add(tally));
    total
}

/// Of the commands that have any latencies.
pub fn command_histograms(server: &ServerState, survey: &Survey) -> Vec<(&'static Row, Histogram)> {
    let mut all: Vec<_> = server.commands.all().map(|row| (row, Histogram::default())).collect();
    each_tally(server, survey, |tally| {
        for (row, histogram) in &mut all {
            tally.usages().get(row.number).inspect(|usage| usage.add_histogram_to(histogram));
        }
    });
    all.retain(|(_, histogram)| !histogram.is_empty());
    all
}

pub(super) fn clients_by_core(server: &ServerState) -> Vec<u64> {
    let mut clients = vec![0; server.routers.len()];
    server.clients.all().iter().for_each(|it| clients[it.recipient.core.index()] += 1);
    clients
}

pub fn shard_figures(server: &ServerState, survey: &Survey) -> Vec<ShardFigures> {
    let clients = clients_by_core(server);
    let figures = |shard: &ShardReport| {
        let tally = &shard.command_tally;
        ShardFigures {
            keys: shard.databases.iter().map(|database| database.keys as u64).sum(),
            commands: shard.calls,
            command_nanos: tally.busy_nanos,
            memory_bytes: (shard.heap.allocated + heap::large_bytes(shard.id)) as u64,
            waits: tally.waits(),
            wait_nanos: tally.wait_nanos,
            clients: clients[shard.id.index()],
            cpu_nanos: server.routers[shard.id.index()].cpu_nanos.get(),
        }
    };
    survey.0.iter().map(figures).collect()
}

/// What `CONFIG RESETSTAT` does.
pub fn reset_statistics(ctx: &mut AllShards) {
    for shard in ctx.db.shards() {
        shard.command_tally = CommandTally::default();
        shard.key_tally = KeyTally { changes: shard.key_tally.changes, ..KeyTally::default() };
    }
    for router in &ctx.server.routers {
        *lock(&router.commands) = CommandTally::default();
        router.reset_traffic();
    }
    lock(&ctx.service::<Telemetry>().slow_log).totals = Default::default();
    scripting::info::reset_statistics(ctx);
    ctx.service::<Persistence>().reset_statistics();
    ctx.service::<Persistence>().failures.reset();
    ctx.server.journal.lock().history.counts = Default::default();
    ctx.server.memory.reset_statistics();
}
