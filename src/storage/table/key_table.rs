//! The table of one database's keys in one shard.

use super::bucket::{Bucket, CELLS};
use super::{Entry, Position, Table};
use crate::base::UnixMillis;

pub type KeyTable = Table<Entry>;

impl KeyTable {
    /// What a key takes of a full bucket.
    pub const BYTES_PER_KEY: usize = size_of::<Bucket<Entry>>() / CELLS;

    /// Gives a key a deadline, or takes it away. Positions stay valid.
    #[inline]
    pub fn set_deadline(&mut self, position: Position, deadline: Option<UnixMillis>) {
        self.update(position, |entry| entry.set_deadline(deadline));
    }
}
