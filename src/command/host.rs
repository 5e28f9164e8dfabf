//! What commands need from outside the process's memory.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::Clock;
use crate::control::Config;
use crate::control::config::HugePages;

/// The operating system in the server, and a stand-in in the simulator.
pub trait Host: Clock {
    /// Makes `new` take effect on listeners, the working directory and the limit on open files,
    /// wholly or not at all. It may adjust `new`, as in making `dir` absolute. A failure gives the
    /// parameter at fault and the reason.
    fn apply_config(&self, old: &Config, new: &mut Config) -> Result<(), (&'static str, String)>;

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>>;

    /// Replaces a file in one step, durably, keeping its permissions.
    fn replace_file(&self, path: &Path, contents: &[u8]) -> io::Result<()>;

    fn process(&self) -> Process;

    /// Stops the calling core for a while.
    fn pause(&self, duration: Duration);

    /// Asks every core to stop.
    fn shut_down(&self);
}

/// What `INFO` reports about the process.
#[derive(Debug, Clone, Default)]
pub struct Process {
    pub id: u32,
    pub os: String,
    pub executable: PathBuf,
    pub io_backend: &'static str,
    pub resident_bytes: usize,
    /// The kind in effect, which may be less than was asked for.
    pub huge_pages: HugePages,
    pub huge_page_bytes: usize,
    pub system_bytes: usize,
    pub user_time: Duration,
    pub system_time: Duration,
}
