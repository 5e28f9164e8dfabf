//! Expiry on a replica that takes writes. Its primary deletes the keys that came from there, but
//! knows nothing of what the replica's own clients have written.

use super::{Access, Effects, Event, Shard};
use crate::base::{UnixMillis, hash};
use crate::storage::table::{Entry, Kind};
use crate::storage::types::{Hash, Value};

/// The first moment at which a key or one of its fields is due.
fn next_deadline(entry: &Entry) -> Option<UnixMillis> {
    let of_fields = entry.is(Kind::Hash).then(|| Hash::view(entry).earliest_deadline()).flatten();
    entry.deadline().into_iter().chain(of_fields).min()
}

impl Shard {
    /// Follows each change to a key. Once a client has written it, the replica answers for its expiry.
    pub(super) fn note_owner(&mut self, db: usize, key: &[u8], is_own: bool) {
        let database = self.database(db);
        let is_own = is_own || database.own_deadlines.contains(key);
        let position = is_own.then(|| database.keys.find(hash::of(key), key)).flatten();
        match position.and_then(|position| next_deadline(database.keys.at(position))) {
            None => _ = database.own_deadlines.remove(key),
            deadline => _ = database.own_deadlines.insert_until(key, b"", deadline),
        }
    }

    /// One bounded step. Returns true if another should follow at once.
    pub(super) fn expire_own_in(
        &mut self,
        db: usize,
        (now, access): (UnixMillis, Access),
        budget: &mut usize,
        effects: &mut Effects,
    ) -> bool {
        let (index, mut due) = (&mut self.databases[db].own_deadlines, Vec::new());
        let more_are_due = index.remove_expired(now, budget, |key| due.push(key));
        for key in due.iter().map(|member| member.key()) {
            let keys = &mut self.databases[db].keys;
            let Some(position) = keys.find(hash::of(key), key) else { continue };
            if keys.at(position).deadline().is_some_and(|deadline| deadline < now) {
                let entry = keys.remove(position);
                self.key_tally.expired_actively += 1;
                self.retire(db, entry, (Event::Expired, access), effects);
            } else if keys.at(position).is(Kind::Hash) {
                self.expire_fields_of(db, key, (now, access), budget, effects);
                self.note_owner(db, key, true);
            }
        }
        more_are_due
    }
}
