//! Whole files: putting a snapshot together, loading one, and the directory of the append-only file.
//!
//! When any of this happens is up to `command::persistence`.

mod aof_directory;
mod append;
mod image;
pub mod info;
mod load;
mod reload;
mod replay;
mod restore;
mod rewrite;
mod save;
mod schedule;
mod snapshot;
mod status;

pub use self::aof_directory::AofDirectory;
pub use self::image::{Contents, Image, Sink};
pub use self::load::{Expired, Loaded, Loader};
pub use self::restore::Dataset;
pub use self::save::has_succeeded;
pub use self::status::{Persistence, Purpose};
