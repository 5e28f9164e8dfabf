//! The processes of a sentinel's scripts.

use std::collections::BTreeMap;
use std::env;
use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;

use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::sentinel::{Exit, ScriptId, Sentinel};

/// The status of a script that is not worth trying again.
const UNRUNNABLE: Exit = Exit::Status(2);

#[derive(Default)]
pub(super) struct Children(BTreeMap<ScriptId, Pid>);

impl Children {
    pub fn start(&mut self, script: ScriptId, command: &[String], sentinel: &mut Sentinel) {
        match spawn(command) {
            Ok(pid) => {
                self.0.insert(script, pid);
                sentinel.on_script_started(script, pid.as_raw() as u32);
            }
            Err(error) => {
                log::warn!("Cannot run {}: {error}", command[0]);
                sentinel.on_script_ended(script, UNRUNNABLE);
            }
        }
    }

    /// Kills the script and every process that it has started.
    pub fn kill(&self, script: ScriptId) {
        self.0.get(&script).inspect(|pid| _ = killpg(**pid, Signal::SIGKILL));
    }

    pub fn report(&mut self, sentinel: &mut Sentinel) {
        self.0.retain(|script, pid| {
            let exit = match waitpid(*pid, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(_, status)) => Exit::Status(status),
                Ok(WaitStatus::Signaled(_, signal, _)) => Exit::Signal(signal as i32),
                Ok(_) => return true,
                Err(_) => UNRUNNABLE,
            };
            sentinel.on_script_ended(*script, exit);
            false
        });
    }
}

/// `std::process::Command` would pass on this process's blocked signals.
fn spawn(command: &[String]) -> io::Result<Pid> {
    let arguments =
        command.iter().map(|word| CString::new(&**word)).collect::<Result<Vec<_>, _>>()?;
    let environment = env::vars_os()
        .map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()))
        .collect::<Result<Vec<_>, _>>()?;
    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_sigmask(&SigSet::empty())?;
    attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
    attributes.set_flags(
        PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK
            | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF
            | PosixSpawnFlags::POSIX_SPAWN_SETPGROUP,
    )?;
    let files = PosixSpawnFileActions::init()?;
    Ok(posix_spawn(&*command[0], &files, &attributes, &arguments, &environment)?)
}
