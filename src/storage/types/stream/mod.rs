//! Streams: a log of entries, with its consumer groups and its producers. Copies share its parts.

pub(super) mod codec;
mod contents;
mod group;
mod group_mut;
mod id;
mod log;
mod needs;
mod node;
mod ordered_map;
mod producers;
#[cfg(test)]
mod tests;

use std::ops::{Deref, DerefMut};

use ref_cast::RefCast;

pub use self::contents::{Contents, References, Removals};
pub use self::group::{Consumer, Group, Name, Pending};
pub use self::group_mut::GroupMut;
pub use self::id::Id;
pub use self::log::{Log, Threshold, Trim};
pub use self::node::{Message, NodeLimits};
pub use self::ordered_map::OrderedMap;
pub use self::producers::{Producers, Retention};
use super::Value;
use crate::storage::table::{Entry, Kind};

#[derive(Debug, RefCast)]
#[repr(transparent)]
pub struct Stream(Entry);

impl Value for Stream {
    const KIND: Kind = Kind::Stream;

    fn empty(key: &[u8]) -> Entry {
        Entry::object(key, Self::KIND, Box::<Contents>::default())
    }
}

impl Deref for Stream {
    type Target = Contents;

    #[inline]
    fn deref(&self) -> &Contents {
        self.0.as_object().expect("a stream is always an object")
    }
}

impl DerefMut for Stream {
    #[inline]
    fn deref_mut(&mut self) -> &mut Contents {
        self.0.as_object_mut().expect("a stream is always an object")
    }
}
