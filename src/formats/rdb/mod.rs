//! Redis's snapshot format, and the `DUMP` payloads that share its encoding of values.
//!
//! Nothing here does I/O. Reading has two stages, so that loading can use every core: a [`Reader`]
//! only finds where each key ends, and [`decode`] validates and builds it on any thread.

mod checksum;
mod frame;
mod payload;
mod reader;
mod value;
mod writer;

pub use crate::storage::codec::tags::{Dialect, HEADER_LEN, Version, is_rdb};
pub use crate::storage::codec::{Cause, Error};
pub use crate::storage::types::{SaveOptions as Options, ValueLimits as Limits};
pub use checksum::{Checksum, amend_version};
pub use payload::{Payload, dump, fits, seal, serialized_len};
pub use reader::{Batch, Event, RawKey, Reader};
pub use value::decode;
pub use writer::{
    Usage, version_of, write_aux, write_end, write_entry, write_entry_with, write_function,
    write_header, write_resize, write_select,
};
