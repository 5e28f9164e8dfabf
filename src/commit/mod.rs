//! The one stage through which effects leave, in serial order.

mod mailbox;

pub use mailbox::Mailbox;

use crate::base::fault::{Fault, injected};
use crate::base::sync::{Mutex, lock};
use crate::base::{ShardId, ShardSet};
use crate::plan::Round;
use crate::store::{Effect, Notice, Rank, Recipient};

/// Takes the serial history of writes.
pub trait Journal: Send {
    /// The records of one command, each an encoded command and its database. They must be applied
    /// all or none.
    fn append(&mut self, records: &[(usize, &[u8])]);
}

pub type Mail = Vec<(Recipient, Notice)>;

pub struct CommitStage {
    journal: Mutex<Option<Box<dyn Journal>>>,
    /// One for each core.
    mailboxes: Box<[Mailbox<(Recipient, Notice)>]>,
}

impl CommitStage {
    pub fn new(cores: usize, journal: Option<Box<dyn Journal>>) -> Self {
        let mailboxes = (0..cores).map(|_| Mailbox::default()).collect();
        Self { journal: Mutex::new(journal), mailboxes }
    }

    pub fn mailbox(&self, core: ShardId) -> &Mailbox<(Recipient, Notice)> {
        &self.mailboxes[core.index()]
    }

    /// Says which cores have been sent something.
    pub fn post(&self, mail: Mail) -> ShardSet {
        let post = |(recipient, notice): (Recipient, Notice)| {
            self.mailbox(recipient.core).post((recipient, notice));
            recipient.core
        };
        mail.into_iter().map(post).collect()
    }

    /// Merges the effects of a finished round by rank, journals its writes and returns the rest.
    pub fn commit(&self, round: &Round) -> Mail {
        let lanes = round.shards.iter().map(|shard| &round.lanes[shard.index()]);
        let mut sources: Vec<_> =
            lanes.flat_map(|lane| [lock(&lane.results), lock(&lane.meeting_results)]).collect();
        let mut effects: Vec<(Rank, usize, Effect)> = Vec::new();
        for (source, results) in sources.iter_mut().enumerate() {
            effects.extend(results.effects.list.drain(..).map(|(rank, one)| (rank, source, one)));
        }
        if !injected(Fault::EffectsInRunOrder) {
            effects.sort_by_key(|(rank, ..)| *rank);
        }

        let mut mail = Mail::new();
        let mut records = Vec::new();
        for (rank, source, effect) in effects {
            match effect {
                Effect::Journal { db, record } => {
                    records.push((rank.command, db, sources[source].effects.journal.peek(record)));
                }
                Effect::Notify(recipient, notice) => mail.push((recipient, notice)),
            }
        }
        if let Some(journal) = &mut *lock(&self.journal) {
            for command in records.chunk_by(|a, b| a.0 == b.0) {
                let entry: Vec<_> = command.iter().map(|&(_, db, record)| (db, record)).collect();
                journal.append(&entry);
            }
        }
        mail
    }
}
