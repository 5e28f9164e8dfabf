//! Puts `SELECT`, `MULTI` and `EXEC` between records.
//!
//! A round's records become a batch on whichever core finishes the round. All that the commit stage
//! adds is the first `SELECT`, which depends on the batch before.

use crate::protocol::resp::client::write_command;

/// Room for more bytes is given back after each round.
const KEPT_BYTES: usize = 256 << 10;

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
pub struct Batch {
    for_file: Text,
    /// Absent while it is the same, as it is unless a script has called `redis.set_repl`.
    for_replicas: Option<Text>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Text {
    bytes: Vec<u8>,
    /// Where the first record begins, and its database.
    first: Option<(usize, usize)>,
    last_db: usize,
}

impl Batch {
    /// The records of one command, which must be applied all or none.
    #[inline]
    pub fn add<'a>(&mut self, records: impl Iterator<Item = Record<'a>> + Clone) {
        if self.for_replicas.is_none() && records.clone().any(|it| it.reach != Reach::all()) {
            self.for_replicas = Some(self.for_file.clone());
        }
        let of = |reader| records.clone().filter(move |record| record.reach.contains(reader));
        self.for_file.add(of(Reach::AOF));
        self.for_replicas.iter_mut().for_each(|text| text.add(of(Reach::REPLICAS)));
    }

    pub fn is_empty(&self) -> bool {
        self.for_file.first.is_none() && self.for_replicas().first.is_none()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.for_file.bytes.clear();
        self.for_file.bytes.shrink_to(KEPT_BYTES);
        (self.for_file.first, self.for_replicas) = (None, None);
    }

    pub(super) fn for_file(&self) -> &Text {
        &self.for_file
    }

    pub(super) fn for_replicas(&self) -> &Text {
        self.for_replicas.as_ref().unwrap_or(&self.for_file)
    }
}

impl Text {
    #[inline]
    fn add<'a>(&mut self, records: impl Iterator<Item = Record<'a>> + Clone) {
        let is_transaction = records.clone().nth(1).is_some();
        if is_transaction {
            self.bytes.extend_from_slice(b"*1\r\n$5\r\nMULTI\r\n");
        }
        for Record { db, command, .. } in records {
            if self.first.is_none() {
                self.first = Some((self.bytes.len(), db));
            } else if self.last_db != db {
                self.bytes.extend(select(db));
            }
            self.last_db = db;
            self.bytes.extend_from_slice(command);
        }
        if is_transaction {
            self.bytes.extend_from_slice(b"*1\r\n$4\r\nEXEC\r\n");
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Sequencer {
    /// What the reader has selected, if that is known.
    db: Option<usize>,
}

impl Sequencer {
    #[inline]
    pub(super) fn write(&mut self, text: &Text, mut out: impl FnMut(&[u8])) {
        let Some((start, db)) = text.first else { return };
        if self.db.replace(text.last_db) == Some(db) {
            return out(&text.bytes);
        }
        [&text.bytes[..start], &select(db), &text.bytes[start..]].into_iter().for_each(out);
    }
}

#[cold]
fn select(db: usize) -> Vec<u8> {
    let mut command = Vec::new();
    write_command(&mut command, &[b"SELECT", db.to_string().as_bytes()]);
    command
}
