//! The way of one round's invalidations to the kernel, which its writers' replies wait for.

use crate::base::sync::{AtomicU32, Ordering};
use crate::base::{Millis, ShardSet};
use crate::engine::keyspace::Recipient;

/// A reply waits no longer than this for a core that is in a slow command.
pub const HANDOVER_PATIENCE: Millis = Millis(10);

pub struct Handover {
    /// How many cores have yet to submit theirs.
    unconfirmed: AtomicU32,
    /// The round's own connections that wait for it.
    pub writers: Vec<Recipient>,
    /// The cores with a connection that waits for it.
    homes: ShardSet,
}

impl Handover {
    pub fn new(cores: usize, writers: Vec<Recipient>, homes: ShardSet) -> Self {
        Self { unconfirmed: AtomicU32::new(cores as u32), writers, homes }
    }

    /// Once for each core that has invalidations. Says which cores must then be given a turn.
    pub fn confirm(&self) -> ShardSet {
        let is_last = self.unconfirmed.fetch_sub(1, Ordering::AcqRel) == 1;
        if is_last { self.homes } else { ShardSet::default() }
    }

    pub fn is_done(&self) -> bool {
        self.unconfirmed.load(Ordering::Acquire) == 0
    }
}
