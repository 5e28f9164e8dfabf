//! The parts of Redis's formats from which each data type builds its codec.

mod commands;
mod digest;
mod element;
mod error;
mod input;
pub mod listpack;
pub(super) mod lzf;
pub mod module;
mod old_encodings;
mod output;
pub mod tags;

pub use commands::CommandWriter;
pub use digest::Digest;
pub use element::{Element, integer_width};
pub use error::{Cause, Error, ensure};
pub use input::{Input, Source, Text, gather};
pub use output::Output;
