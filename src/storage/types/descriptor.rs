//! What a data type tells the rest of the server.

use std::ops::RangeInclusive;

use ref_cast::RefCast;

use super::{SaveOptions, ValueLimits};
use crate::base::UnixMillis;
use crate::storage::codec::tags::{Dialect, tag};
use crate::storage::codec::{Cause, CommandWriter, Digest, Input, Output, module};
use crate::storage::table::{Entry, Kind};

/// A data type, as a view of an entry of its kind: a `#[repr(transparent)]` wrapper of [`Entry`].
pub trait Value: RefCast<From = Entry> {
    const KIND: Kind;

    /// The caller has checked that `entry` is of this kind.
    #[inline]
    fn view(entry: &Entry) -> &Self {
        Self::ref_cast(entry)
    }

    /// The caller has checked that `entry` is of this kind.
    #[inline]
    fn view_mut(entry: &mut Entry) -> &mut Self {
        Self::ref_cast_mut(entry)
    }

    /// What a write to a missing key starts from.
    fn empty(key: &[u8]) -> Entry {
        Entry::inline(key, Self::KIND, &[])
    }
}

/// All that code outside a type's own commands needs of the type. The rest, which is how to copy,
/// measure, free and compact a large value, is in its [`Object`](crate::storage::table::Object).
pub struct Descriptor {
    /// The reply of `TYPE`. That of a module type also makes its ID in a snapshot.
    pub name: &'static str,
    /// The reply of `OBJECT ENCODING`.
    pub encoding: fn(&Entry) -> &'static str,
    /// The bytes of a string, or the elements of anything else.
    pub len: fn(&Entry) -> usize,
    /// Whether a command that `maxmemory` never refuses can copy a chunk that a duplicate shares.
    pub removal_copies_chunks: bool,
    pub stored_as: StoredAs,
    /// Writes the commands that build the value from nothing.
    pub rewrite: fn(&Entry, &mut CommandWriter, &SaveOptions),
    pub digest: fn(&Entry, &mut Digest),
}

/// How a snapshot or a `DUMP` payload holds a value. `load` must validate all that it reads.
pub enum StoredAs {
    /// One of Redis's own types.
    Native {
        /// Redis's number for the type, which is part of a digest.
        number: u32,
        /// The encodings that `load` reads.
        tags: &'static [u8],
        /// The oldest encoding that holds all of the value. It decides the file's version.
        tag_of: fn(&Entry, &SaveOptions) -> u8,
        save: fn(&Entry, &mut Output, u8),
        load: fn(StoredKey, &mut Input, &ValueLimits) -> Loaded,
    },
    Module {
        /// What errors call a value, such as "a Bloom filter".
        noun: &'static str,
        /// The encodings that `load` reads. `save` writes the last.
        versions: RangeInclusive<u64>,
        save: fn(&Entry, &mut module::Writer),
        load: fn(&[u8], &mut module::Reader) -> Result<Entry, Cause>,
    },
}

/// What a snapshot says of a key, besides its value.
#[derive(Clone, Copy)]
pub struct StoredKey<'a> {
    pub name: &'a [u8],
    pub deadline: Option<UnixMillis>,
    pub tag: u8,
    pub dialect: Dialect,
}

/// `None` for a collection with nothing in it, which old files may have.
pub type Loaded = Result<Option<Entry>, Cause>;

impl Descriptor {
    #[inline]
    pub fn tag_of(&self, entry: &Entry, options: &SaveOptions) -> u8 {
        match self.stored_as {
            StoredAs::Native { tag_of, .. } => tag_of(entry, options),
            StoredAs::Module { .. } => tag::MODULE,
        }
    }

    /// `tag` is from [`Self::tag_of`].
    #[inline]
    pub fn save(&self, entry: &Entry, out: &mut Output, tag: u8) {
        match &self.stored_as {
            StoredAs::Native { save, .. } => save(entry, out, tag),
            StoredAs::Module { versions, save, .. } => {
                out.length(module::id(self.name, *versions.end()));
                let mut fields = module::Writer(out);
                save(entry, &mut fields);
                fields.end();
            }
        }
    }
}
