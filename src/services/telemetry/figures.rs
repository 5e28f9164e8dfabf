//! What shards and routers have counted, brought together. The caller holds every shard.

use crate::base::Histogram;
use crate::base::sync::lock;
use crate::engine::context::{Ctx, Row};
use crate::engine::keyspace::{CommandTally, Shard};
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

impl Ctx<'_> {
    fn each_tally(&mut self, mut visit: impl FnMut(&CommandTally)) {
        self.db.shards().iter().for_each(|shard| visit(&shard.command_tally));
        self.server.routers.iter().for_each(|router| visit(&lock(&router.commands)));
    }

    /// Without histograms.
    pub fn command_totals(&mut self) -> CommandTally {
        let mut total = CommandTally::default();
        self.each_tally(|tally| total.add(tally));
        total
    }

    /// Of the commands that have any latencies.
    pub fn command_histograms(&mut self) -> Vec<(&'static Row, Histogram)> {
        let mut all: Vec<_> =
            self.server.commands.all().map(|row| (row, Histogram::default())).collect();
        self.each_tally(|tally| {
            for (row, histogram) in &mut all {
                tally.usages().get(row.number).inspect(|usage| usage.add_histogram_to(histogram));
            }
        });
        all.retain(|(_, histogram)| !histogram.is_empty());
        all
    }

    pub fn shard_figures(&mut self) -> Vec<ShardFigures> {
        let routers = &self.server.routers;
        let mut clients = vec![0; routers.len()];
        self.server.clients.all().iter().for_each(|it| clients[it.recipient.core.index()] += 1);
        let figures = |shard: &Shard| {
            let tally = &shard.command_tally;
            ShardFigures {
                keys: shard.databases().iter().map(|database| database.keys.len() as u64).sum(),
                commands: tally.calls(),
                command_nanos: tally.usages().iter().map(|usage| usage.nanos()).sum(),
                memory_bytes: (heap::figures(shard.id).allocated + heap::large_bytes(shard.id))
                    as u64,
                waits: tally.waits.clone(),
                wait_nanos: tally.wait_nanos,
                clients: clients[shard.id.index()],
                cpu_nanos: routers[shard.id.index()].cpu_nanos.get(),
            }
        };
        self.db.shards().iter().map(|shard| figures(shard)).collect()
    }
}
