//! What follows a command while the journal is on: its record, and whether its reply must wait for
//! the append-only file.

use super::server::ServerCtx;
use super::{Route, Row};
use crate::base::fault::{Fault, injected};
use crate::engine::keyspace::{FilePlace, Unwritten};
use crate::engine::needs::Needs;
use crate::protocol::resp::Args;
use crate::protocol::spec::{Flag, Group};

impl ServerCtx<'_> {
    #[inline(never)]
    pub(super) fn follow_journal(&mut self, row: &Row, args: Args) {
        let is_further_shard =
            || matches!(row.route, Route::EachShard(_)) && !self.db.effects.rank.begins_command();
        if self.db.needs_plain_record() && !is_further_shard() {
            // The table's name, since `rename-command` may differ wherever the journal is replayed.
            self.db.journal_plainly(row.command_name, args.slice(1..));
        }
        let Some(place) = self.db.effects.file_place.filter(|_| !row.flags.has(Flag::PubSub))
        else {
            return;
        };
        if self.db.has_written() {
            self.note_write(row, args, place);
        } else if !injected(Fault::ReadIgnoresFile) {
            self.note_read(row, args, place);
        }
    }

    /// Has the reply wait until the file has the last write to `key`.
    #[inline]
    pub fn await_file_for(&mut self, key: &[u8]) {
        let seen = self.db.unwritten_of(key).map_or(0, |(all, hash)| all.of_key(hash));
        self.await_position(seen);
    }

    #[inline]
    fn await_position(&mut self, position: u64) {
        self.db.effects.awaited_position = self.db.effects.awaited_position.max(position);
    }

    #[inline]
    fn note_write(&mut self, row: &Row, args: Args, place: FilePlace) {
        self.db.effects.awaits_file = true;
        let mut has_keys = false;
        each_key(row, args, |key| {
            has_keys = true;
            self.db.unwritten_of(key).into_iter().for_each(|(all, hash)| all.add(hash, place));
        });
        let add = match row.group {
            _ if has_keys => return,
            Group::Scripting if row.flags.has(Flag::Write) => Unwritten::add_keyless,
            // The commands that it called have noted their own keys.
            Group::Scripting | Group::Transactions => return,
            _ => Unwritten::add_all,
        };
        self.db.shards().iter_mut().for_each(|shard| add(&mut shard.unwritten, place));
    }

    #[inline]
    fn note_read(&mut self, row: &Row, args: Args, place: FilePlace) {
        if !self.db.shards().iter().any(|shard| shard.unwritten.has_any(place)) {
            return;
        }
        let of_shard = match row.route {
            Route::Keys | Route::EachKey(_) if !row.keys.is_empty() => {
                return each_key(row, args, |key| self.await_file_for(key));
            }
            Route::EachShard(_) | Route::AllShards | Route::Chosen(_)
                if row.needs.contains(Needs::KEYSPACE) =>
            {
                Unwritten::of_every_key
            }
            // The commands that a script or a transaction calls answer for themselves.
            _ => Unwritten::of_no_key,
        };
        let seen = self.db.shards().iter().map(|shard| of_shard(&shard.unwritten)).max();
        self.await_position(seen.unwrap_or(0));
    }
}

#[inline]
fn each_key<'a>(row: &Row, args: Args<'a>, mut show: impl FnMut(&'a [u8])) {
    match row.plain_key {
        Some(at) => show(args.at(at.into())),
        None => _ = row.find_keys(args, |at, _| show(args.at(at))),
    }
}
