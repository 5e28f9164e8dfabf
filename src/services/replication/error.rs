//! Why a replica could not link up with its primary.

use std::io;
use std::path::PathBuf;

use crate::base::Endpoint;
use crate::base::privacy::UserData;
use crate::services::persistence::LoadError;

#[derive(Debug, thiserror::Error)]
pub(super) enum LinkError {
    #[error("cannot connect to {0}: {1}")]
    Unreachable(Endpoint, io::Error),
    #[error("{0}: {1}")]
    Primary(Endpoint, PrimaryError),
    #[error("cannot write {}: {}", .0.display(), .1)]
    Unwritable(PathBuf, io::Error),
    #[error("cannot store the primary's snapshot: {0}")]
    Unstorable(io::Error),
    #[error("the server has another primary now")]
    Replaced,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum PrimaryError {
    #[error(transparent)]
    Io(io::Error),
    /// With the command and its answer.
    #[error("answered {} with {}", .0, UserData(.1))]
    Answered(&'static str, String),
    #[error("refused masterauth: {0}")]
    RefusedPassword(String),
    #[error("sent {} instead of a snapshot", UserData(.0))]
    NoSnapshot(String),
    #[error("its snapshot does not load: {0}")]
    Unloadable(LoadError),
    #[error("{0}")]
    Other(&'static str),
}
