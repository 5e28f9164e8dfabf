//! Tells whoever started the server how it is doing: systemd, upstart, or a daemon's terminal.

use std::io::{self, PipeWriter, Read, Write};
use std::sync::OnceLock;
use std::{env, fs, process};

use nix::sys::signal::{Signal, raise};
use nix::unistd::{self, ForkResult};
use sd_notify::NotifyState;

use super::StartError;
use crate::base::sync::{Mutex, lock};
use crate::control::Config;
use crate::control::config::Supervisor;

static SUPERVISOR: OnceLock<Supervisor> = OnceLock::new();
/// A daemon's parent waits at the other end.
static PARENT: Mutex<Option<PipeWriter>> = Mutex::new(None);

/// Finds the supervisor, or else goes into the background if that is asked for. Only the calling
/// thread survives a fork, so this must come before any other starts.
pub fn attach(config: &Config) -> Result<(), StartError> {
    let has = |variable| env::var_os(variable).is_some();
    let found = match config.supervised {
        Supervisor::Upstart | Supervisor::Auto if has("UPSTART_JOB") => Supervisor::Upstart,
        Supervisor::Systemd | Supervisor::Auto if has("NOTIFY_SOCKET") => Supervisor::Systemd,
        Supervisor::Auto | Supervisor::No => Supervisor::No,
        wanted => {
            log::warn!("supervised is {0}, but {0} is not waiting for this process", wanted.name());
            Supervisor::No
        }
    };
    SUPERVISOR.get_or_init(|| found);
    match found {
        // That is how upstart learns that a job has started.
        Supervisor::Upstart => _ = raise(Signal::SIGSTOP),
        Supervisor::No if config.daemonize => daemonize().map_err(StartError::Daemon)?,
        _ => notify(&[NotifyState::Status("Loading")]),
    }
    Ok(())
}

pub(super) fn current() -> Supervisor {
    SUPERVISOR.get().copied().unwrap_or(Supervisor::No)
}

/// The daemon keeps standard error, and its parent waits, until [`report_listening`].
#[expect(unsafe_code, reason = "a fork")]
fn daemonize() -> io::Result<()> {
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: the process has one thread, so the child inherits no lock that is held.
    if let ForkResult::Parent { .. } = unsafe { unistd::fork() }? {
        drop(writer);
        process::exit(reader.read_exact(&mut [0]).map_or(1, |()| 0));
    }
    *lock(&PARENT) = Some(writer);
    unistd::setsid()?;
    let nothing = null_device()?;
    Ok(unistd::dup2_stdin(&nothing).and_then(|()| unistd::dup2_stdout(&nothing))?)
}

#[expect(clippy::disallowed_types, reason = "it is a file")]
fn null_device() -> io::Result<fs::File> {
    fs::File::options().read(true).write(true).open("/dev/null")
}

pub(super) fn write_pidfile(config: &Config) {
    if let Some(pidfile) = &config.pidfile
        && let Err(error) = fs::write(pidfile, format!("{}\n", process::id()))
    {
        log::warn!("Cannot write the pidfile {}: {error}", pidfile.display());
    }
}

/// Connections are accepted, although a large load may still be going on.
pub(super) fn report_listening() {
    if let Some(mut parent) = lock(&PARENT).take() {
        _ = null_device().map(unistd::dup2_stderr);
        _ = parent.write_all(&[0]);
    }
}

/// Connections are accepted, and the data is loaded.
pub(super) fn report_ready() {
    notify(&[NotifyState::Status("Ready to accept connections"), NotifyState::Ready]);
}

/// Only once nothing can call the shutdown off, since systemd then expects an exit.
pub(super) fn report_stopping() {
    notify(&[NotifyState::Stopping]);
}

fn notify(states: &[NotifyState]) {
    if current() == Supervisor::Systemd
        && let Err(error) = sd_notify::notify(states)
    {
        log::warn!("Cannot notify systemd: {error}");
    }
}
