//! What follows a command while the journal is on: its record, and whether its reply must wait for
//! the append-only file.

use super::server::ServerCtx;
use super::{Route, Row};
use crate::base::fault::{Fault, injected};
use crate::engine::keyspace::FilePlace;
use crate::engine::needs::Needs;
use crate::protocol::resp::Args;
use crate::protocol::spec::Flag;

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
        self.db.effects.awaits_file |= match self.db.has_written() {
            true => self.note_write(row, args, place),
            false => self.sees_unwritten(row, args, place) && !injected(Fault::ReadIgnoresFile),
        };
    }

    #[inline]
    fn note_write(&mut self, row: &Row, args: Args, place: FilePlace) -> bool {
        let mut has_keys = false;
        each_key(row, args, |key| {
            has_keys = true;
            self.db.unwritten_of(key).into_iter().for_each(|(all, hash)| all.add(hash, place));
        });
        if !has_keys {
            self.db.shards().iter_mut().for_each(|shard| shard.unwritten.add_all(place));
        }
        true
    }

    #[inline]
    fn sees_unwritten(&mut self, row: &Row, args: Args, place: FilePlace) -> bool {
        let shards = self.db.shards();
        if !shards.iter().any(|shard| shard.unwritten.has_any(place)) {
            return false;
        }
        match row.route {
            Route::Keys | Route::EachKey(_) if !row.keys.is_empty() => {
                let mut sees = false;
                each_key(row, args, |key| {
                    sees |=
                        self.db.unwritten_of(key).is_some_and(|(all, hash)| all.has(hash, place));
                });
                sees
            }
            Route::EachShard(_) | Route::AllShards | Route::Chosen(_)
                if row.needs.contains(Needs::KEYSPACE) =>
            {
                true
            }
            // The commands that a script or a transaction calls answer for themselves.
            _ => shards.iter().any(|shard| shard.unwritten.has_all(place)),
        }
    }
}

#[inline]
fn each_key<'a>(row: &Row, args: Args<'a>, mut show: impl FnMut(&'a [u8])) {
    match row.plain_key {
        Some(at) => show(args.at(at.into())),
        None => _ = row.find_keys(args, |at, _| show(args.at(at))),
    }
}
