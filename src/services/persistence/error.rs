//! Why the data could not be loaded.

use std::io;
use std::path::{Path, PathBuf};

use crate::base::privacy::UserData;
use crate::formats::aof::Ending;
use crate::formats::rdb;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot load {}: {}", .0.display(), .1)]
    InFile(PathBuf, Box<LoadError>),
    #[error("cannot {} {}: {}", .0, .1.display(), .2)]
    Cannot(&'static str, PathBuf, io::Error),
    #[error("cannot create the append-only file: {0}")]
    CreatingAof(io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Snapshot(#[from] rdb::Error),
    #[error("there is no snapshot file")]
    NoSnapshot,
    #[error("it is a snapshot, which only the first file may be")]
    LateSnapshot,
    #[error("a function library: {}", UserData(.0.escape_ascii()))]
    Library(Vec<u8>),
    #[error("{0}{advice}", advice = if let Ending::Unreadable { .. } = .0 { "" } else { "; see slotwise check --fix" })]
    Damaged(Ending),
    /// With the command's offset and its error.
    #[error("at offset {}: {}", .0, UserData(.1.escape_ascii()))]
    Command(u64, Vec<u8>),
    #[error("{0}, and propagation-error-behavior says to stop")]
    Strict(Box<LoadError>),
}

pub(super) fn unreadable(path: &Path, cause: impl Into<LoadError>) -> LoadError {
    LoadError::InFile(path.into(), Box::new(cause.into()))
}
