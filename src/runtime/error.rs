//! Why the server cannot start. Each message is one line that names the cause and the fix.

use std::io;
use std::path::PathBuf;

use super::listeners::ListenError;
use super::tls::TlsError;
use crate::engine::context::RenameError;
use crate::sentinel::SaveError;
use crate::services::persistence::LoadError;

pub(super) const URING_ADVICE: &str = "it needs Linux 6.1 or later, kernel.io_uring_disabled=0, \
    and in a container a seccomp profile that allows the io_uring system calls";

pub(super) type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// What was being done, and how the system refused.
    #[error("cannot {0}: {1}")]
    Cannot(&'static str, Cause),
    #[error("no randomness: {0}")]
    Randomness(getrandom::Error),
    #[error("cannot run in the background: {0}; set daemonize no")]
    Daemon(io::Error),
    #[error("cannot read the CPU affinity of this process")]
    Affinity,
    #[error("cpus names CPU {cpu}, which is not allowed here; choose from {allowed:?}")]
    ForbiddenCpu { cpu: usize, allowed: Vec<usize> },
    #[error(
        "pin-cores is yes, but a filter on system calls forbids sched_setaffinity; allow that call \
         (SystemCallFilter=), or set pin-cores auto"
    )]
    PinningForbidden,
    #[error("the limit on open files leaves none for clients; raise it to {0} with ulimit -n")]
    TooFewDescriptors(u64),
    #[error("io_uring is refused ({0}): {URING_ADVICE}; or set io-backend to auto or epoll")]
    UringRefused(io::Error),
    #[error("cannot start a core on {backend}: {error}; set fewer shards")]
    Core { backend: &'static str, error: io::Error },
    #[error("metrics-port: {0}")]
    Metrics(io::Error),
    #[error("cannot use {0}: {1}")]
    ClusterFile(PathBuf, Cause),
    #[error("cannot use {0}: another node has it; set another dir or cluster-config-file")]
    ClusterFileLocked(PathBuf),
    #[error(
        "cannot save to {0}: {1}; writes would be refused after the first save fails, so let this user write to dir, or set save \"\""
    )]
    Snapshots(PathBuf, io::Error),
    #[error(
        "the data needs more than the {0} MiB that are free for it; give the server more memory"
    )]
    NoRoom(usize),
    #[error("the script {0} is missing or not executable")]
    SentinelScript(String),
    /// Only the doctor fails for it.
    #[error(
        "{0} is mounted by itself and cannot be replaced, so the sentinel forgets its ID, its votes \
         and each failover when it restarts; mount its directory instead"
    )]
    SentinelMount(PathBuf),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    ClusterSave(#[from] ClusterSaveError),
    #[error(transparent)]
    SentinelSave(#[from] SaveError),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Rename(#[from] RenameError),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write {0}: {1}")]
pub struct ClusterSaveError(pub PathBuf, pub io::Error);

pub(super) fn cannot<E: Into<Cause>>(action: &'static str) -> impl Fn(E) -> StartError + Copy {
    move |error| StartError::Cannot(action, error.into())
}
