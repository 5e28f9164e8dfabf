//! Puts `SELECT`, `MULTI` and `EXEC` between records.

use crate::protocol::resp::client::write_command;

bitflags::bitflags! {
    /// Where a record goes.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Reach: u8 {
        const AOF = 1;
        const REPLICAS = 2;
    }
}

impl Default for Reach {
    fn default() -> Self {
        Self::all()
    }
}

/// A command that repeats a write.
#[derive(Debug, Clone, Copy)]
pub struct Record<'a> {
    pub db: usize,
    pub reach: Reach,
    pub command: &'a [u8],
}

#[derive(Debug, Default)]
pub(super) struct Sequencer {
    /// What the reader has selected, if that is known.
    db: Option<usize>,
}

impl Sequencer {
    /// Writes those of one command's records that are for `reader`.
    #[inline]
    pub(super) fn write(&mut self, records: &[Record], reader: Reach, mut out: impl FnMut(&[u8])) {
        let records = records.iter().filter(|record| record.reach.contains(reader));
        let is_transaction = records.clone().nth(1).is_some();
        for (index, record) in records.enumerate() {
            if is_transaction && index == 0 {
                out(b"*1\r\n$5\r\nMULTI\r\n");
            }
            if self.db.replace(record.db) != Some(record.db) {
                out(&select(record.db));
            }
            out(record.command);
        }
        if is_transaction {
            out(b"*1\r\n$4\r\nEXEC\r\n");
        }
    }
}

#[cold]
fn select(db: usize) -> Vec<u8> {
    let mut command = Vec::new();
    write_command(&mut command, &[b"SELECT", db.to_string().as_bytes()]);
    command
}
