//! The parts of Redis's formats from which each data type builds its codec.

pub mod error;
pub mod input;
pub mod listpack;
mod lzf;
pub mod old_encodings;
pub mod output;
pub mod tags;

pub use error::Cause;
