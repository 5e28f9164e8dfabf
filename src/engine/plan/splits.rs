//! The time of commands that run in parts, which only their router can add up.

use std::num::NonZeroU16;

use super::{Part, Round};
use crate::control::Config;
use crate::engine::context::Call;
use crate::engine::keyspace::CommandTally;

/// One more than an index in [`Round::splits`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SplitId(NonZeroU16);

impl SplitId {
    fn index(self) -> usize {
        usize::from(self.0.get() - 1)
    }
}

/// A command that is split, or the `EXEC` of a transaction that is.
pub struct Split {
    /// Its own `split` is the transaction that it is in.
    whole: Part,
    /// Once any part has run.
    nanos: Option<u64>,
}

/// What some parts of one have taken.
#[derive(Debug, Clone, Copy)]
pub struct SplitTime {
    pub split: SplitId,
    pub nanos: u64,
}

impl Round {
    /// Gives what its parts must carry.
    #[inline]
    pub(super) fn add_split(&mut self, whole: Part) -> Option<SplitId> {
        self.splits.push(Split { whole, nanos: None });
        NonZeroU16::new(self.splits.len() as u16).map(SplitId)
    }

    /// Once the round has finished. The shards have counted the calls, and their parts' time.
    pub fn time_splits(
        &mut self,
        tally: &mut CommandTally,
        mut on_slow: impl FnMut(Call, u64, &Config),
    ) {
        for shard in self.shards.iter() {
            for SplitTime { split, nanos } in self.steps[shard].results().split_times.drain(..) {
                let transaction = self.splits[split.index()].whole.split;
                for split in std::iter::once(split).chain(transaction) {
                    *self.splits[split.index()].nanos.get_or_insert(0) += nanos;
                }
            }
        }
        let config = &self.basis.config;
        for Split { whole, nanos } in &self.splits {
            let Some(nanos) = *nanos else { continue };
            if config.latency_tracking {
                tally.usage(whole.row.number).track(nanos, 1);
            }
            if config.is_slow(nanos) {
                let (args, caller) = self.request_of(whole);
                on_slow(Call { row: whole.row, args, client: caller.recipient.id }, nanos, config);
            }
        }
    }
}
