//! Reads a server's journal, as a replica would.

use super::history::JournalEntry;
use crate::base::{MonoMillis, ShardId, integer};
use crate::engine::journal::{Introduction, Journal, Replica};
use crate::formats::aof::Commands;
use crate::protocol::resp::Piece;

/// No connection has this id.
const CLIENT: u64 = 0;

pub(super) struct Recorder {
    entries: Vec<JournalEntry>,
    db: usize,
}

impl Recorder {
    pub(super) fn attach(journal: &Journal) -> Self {
        let history = &mut journal.lock().history;
        let replica = Replica::new(CLIENT, ShardId(0), Introduction::default(), MonoMillis(0));
        let id = history.id().to_owned();
        history.keep();
        history.admit(replica, Some((id.as_bytes(), 0)));
        history.feed(CLIENT, usize::MAX, |_| {});
        Self { entries: Vec::new(), db: 0 }
    }

    /// All that has been committed.
    pub(super) fn entries(&mut self, journal: &Journal) -> &[JournalEntry] {
        let mut bytes = Vec::new();
        journal.lock().history.feed(CLIENT, usize::MAX, |piece| match piece {
            Piece::Copied(more) => bytes.extend_from_slice(more),
            Piece::Shared(more) => bytes.extend_from_slice(more),
        });
        let mut commands = Commands::new(&bytes[..], 0);
        while let Ok(unit) = commands.read() {
            let mut entry = JournalEntry::new();
            for args in unit.commands() {
                match args.at(0) {
                    b"MULTI" | b"EXEC" => {}
                    b"SELECT" => self.db = integer::parse(args.at(1)).unwrap() as usize,
                    _ => crate::protocol::resp::client::write_command(
                        &mut entry.push_mut((self.db, Vec::new())).1,
                        &Vec::from_iter(args),
                    ),
                }
            }
            self.entries.extend((!entry.is_empty()).then_some(entry));
        }
        &self.entries
    }
}
