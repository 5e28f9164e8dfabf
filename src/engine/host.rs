//! What commands need from outside the process's memory.

use std::io;
use std::path::Path;
use std::pin::Pin;
use std::time::Duration;

use crate::base::disk::Disk;
use crate::base::{Clock, Endpoint, Millis, MonoMillis, ShardId};
use crate::control::Config;
use crate::control::config::{ApplyError, HugePages};
use crate::storage::heap;

/// The operating system in the server, and a stand-in in the simulator.
pub trait Host: Clock {
    /// Makes `new` take effect on listeners, TLS, the working directory and the limit on open files,
    /// wholly or not at all. It may adjust `new`, as in making `dir` absolute. A failure gives the
    /// parameter at fault and the reason.
    fn apply_config(&self, old: &Config, new: &mut Config) -> Result<(), ApplyError>;

    /// The server has become a replica, or a primary.
    fn on_role_changed(&self, _config: &Config) {}

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>>;

    /// Replaces a file in one step, durably, keeping its permissions.
    fn replace_file(&self, path: &Path, contents: &[u8]) -> io::Result<()>;

    fn process(&self) -> Process;

    /// The CPU time of all threads, outside the kernel and in it, where that is known.
    fn process_times(&self) -> (Duration, Duration) {
        Default::default()
    }

    /// That of the process's control group, in bytes. It takes a file for each level of groups.
    fn container_memory_limit(&self) -> Option<usize> {
        None
    }

    /// As [`Self::process_times`], for the calling thread.
    fn thread_times(&self) -> (Duration, Duration) {
        Default::default()
    }

    /// What `maxmemory` is compared with.
    fn used_bytes(&self) -> usize {
        heap::used_bytes()
    }

    /// See [`heap::thread_bytes`].
    fn thread_bytes(&self) -> isize {
        heap::thread_bytes()
    }

    fn disk(&self) -> &dyn Disk;

    /// Only for jobs, since it may block.
    fn dial(
        &self,
        to: &Endpoint,
        purpose: Dialling,
        config: &Config,
    ) -> io::Result<Box<dyn PeerSocket>>;

    fn spawn(&self, name: &'static str, work: Work);

    /// Has the calling job polled again by that time.
    fn set_alarm(&self, time: MonoMillis);

    /// Ends the sleep of a core, or the next one if it has not begun yet.
    fn wake(&self, core: ShardId);

    /// Stops the calling thread for a while.
    fn pause(&self, duration: Duration);

    /// Asks every core to stop.
    fn shut_down(&self);

    /// Ends the process at once, with one line that names the cause.
    fn abort(&self, failure: &str);
}

/// What a connection to another server is for.
#[derive(Debug, Clone, Copy)]
pub enum Dialling {
    Replication,
    /// With how long connecting or sending may take.
    Migration(Millis),
}

/// A connection that a job has made to another server.
pub trait PeerSocket {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()>;

    /// Adds what has arrived, or fails with `WouldBlock` if nothing does within a moment.
    fn receive(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize>;

    /// Gives it to a router, as the link to this server's primary.
    fn hand_over(self: Box<Self>, uplink: Uplink);
}

/// Ends a connection at once, from any thread. The connection cannot close until this is dropped.
pub type HangUp = Box<dyn FnOnce() + Send>;

/// Where a link stands when the stream starts.
pub struct Uplink {
    /// See `Mode::link_generation`.
    pub generation: u64,
    pub db: u32,
    /// The start of the stream, which came with the end of the handshake.
    pub unread: Vec<u8>,
    /// Set by [`PeerSocket::hand_over`].
    pub hang_up: Option<HangUp>,
}

/// What `INFO` reports about the process.
#[derive(Debug, Clone, Default)]
pub struct Process {
    pub id: u32,
    pub os: &'static str,
    pub executable: &'static str,
    pub io_backend: &'static str,
    pub supervisor: &'static str,
    pub resident_bytes: usize,
    /// The kind in effect, which may be less than was asked for.
    pub huge_pages: HugePages,
    pub huge_page_bytes: usize,
    pub system_bytes: usize,
}

/// A job that has not started.
pub type Work =
    Box<dyn for<'a> FnOnce(&'a dyn Host) -> Pin<Box<dyn Future<Output = ()> + 'a>> + Send>;
