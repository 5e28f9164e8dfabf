//! What the `codec` module of a data type uses.

pub(super) use super::{Descriptor, Loaded, SaveOptions, StoredAs, StoredKey, Value, ValueLimits};
pub(super) use crate::storage::codec::{tags::tag, *};
pub(super) use crate::storage::table::Entry;
