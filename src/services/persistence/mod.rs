//! Whole files: putting a snapshot together, loading one, and the directory of the append-only file.
//!
//! When any of this happens is up to `command::persistence`.

mod aof_directory;
mod image;
mod load;

pub use aof_directory::AofDirectory;
pub use image::{Contents, Image, Sink};
pub use load::{Expired, Loaded, Loader};
