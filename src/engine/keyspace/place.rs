//! The result of looking a key up, which can then be changed without a second look-up.

use super::keys::Keys;
use super::{Access, Event, KeyError, Shard};
use crate::base::UnixMillis;
use crate::storage::table::{Entry, Position};
use crate::storage::types::Value;

/// Where a key is, or would be. An entry here has not expired.
pub struct Place<'a> {
    pub(super) shard: &'a mut Shard,
    pub(super) db: usize,
    pub(super) hash: u64,
    pub(super) position: Option<Position>,
    pub(super) access: Access,
}

impl<'a> Place<'a> {
    #[inline]
    pub fn exists(&self) -> bool {
        self.position.is_some()
    }

    #[inline(always)]
    pub fn entry(&self) -> Option<&Entry> {
        Some(self.shard.databases[self.db].keys.at(self.position?))
    }

    #[inline(always)]
    pub fn entry_mut(&mut self) -> Option<&mut Entry> {
        let position = self.position?;
        Some(self.table().edit(position))
    }

    #[inline(always)]
    pub fn into_entry(self) -> Option<&'a Entry> {
        Some(self.shard.databases[self.db].keys.at(self.position?))
    }

    /// For a key that holds a string. Its deadline stays.
    #[inline(always)]
    pub fn overwrite(&mut self, value: &[u8]) {
        if let Some(position) = self.position {
            self.table().overwrite(position, value);
        }
    }

    #[inline]
    pub fn value<T: Value>(&self) -> Result<Option<&T>, KeyError> {
        self.entry().map(view).transpose()
    }

    #[inline]
    pub fn value_mut<T: Value>(&mut self) -> Result<Option<&mut T>, KeyError> {
        self.entry_mut().map(view_mut).transpose()
    }

    #[inline(always)]
    pub fn into_value<T: Value>(self) -> Result<Option<&'a mut T>, KeyError> {
        let Some(position) = self.position else { return Ok(None) };
        view_mut(self.shard.databases[self.db].keys.edit(position)).map(Some)
    }

    /// Stores an entry, with its own deadline, over whatever is here. Its key must be this one.
    #[inline]
    pub fn put(&mut self, mut entry: Entry) -> &mut Entry {
        entry.set_access(self.entry().map_or(self.access.fresh(), Entry::access));
        self.put_as_it_is(entry)
    }

    /// Like [`Self::put`], for an entry that brings its access data from another key.
    #[inline]
    pub fn put_as_it_is(&mut self, mut entry: Entry) -> &mut Entry {
        let (hash, database) = (self.hash, &mut self.shard.databases[self.db]);
        entry.set_mark(database.cut.mark);
        self.position.inspect(|&old| database.timed_hashes.forget(database.keys.at(old)));
        database.timed_hashes.track(&entry);
        let position = match self.position {
            None => {
                self.shard.observers.defer(self.db, entry.key(), Event::New);
                self.table().insert(hash, entry)
            }
            Some(position) => {
                let kind = entry.kind();
                let old = self.table().replace(position, entry);
                self.note_overwritten(old.key());
                if !old.is(kind) {
                    self.shard.observers.defer(self.db, old.key(), Event::TypeChanged);
                }
                self.shard.discard(old);
                position
            }
        };
        self.position = Some(position);
        self.table().edit(position)
    }

    /// For a command that gives the entry a whole new value in place.
    #[inline]
    pub fn note_overwritten(&mut self, key: &[u8]) {
        self.shard.observers.defer(self.db, key, Event::Overwritten);
    }

    #[inline]
    pub fn take(&mut self) -> Option<Entry> {
        let position = self.position.take()?;
        let entry = self.table().remove(position);
        self.shard.databases[self.db].timed_hashes.forget(&entry);
        Some(entry)
    }

    /// Whether there was a key to delete.
    #[inline]
    pub fn delete(&mut self) -> bool {
        self.take().map(|entry| self.shard.discard(entry)).is_some()
    }

    #[inline]
    pub fn set_deadline(&mut self, deadline: Option<UnixMillis>) {
        if let Some(position) = self.position {
            self.table().set_deadline(position, deadline);
        }
    }

    #[inline(always)]
    fn table(&mut self) -> &mut Keys {
        &mut self.shard.databases[self.db].keys
    }
}

#[inline]
pub(super) fn view<T: Value>(entry: &Entry) -> Result<&T, KeyError> {
    if entry.is(T::KIND) { Ok(T::view(entry)) } else { Err(KeyError::WrongType) }
}

#[inline]
fn view_mut<T: Value>(entry: &mut Entry) -> Result<&mut T, KeyError> {
    if entry.is(T::KIND) { Ok(T::view_mut(entry)) } else { Err(KeyError::WrongType) }
}
