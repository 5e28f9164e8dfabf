//! A machine with no network, a disk in memory, and a clock that moves only when told to.

#[path = "../../../src/runtime/simulator/disk.rs"]
#[expect(dead_code, reason = "only the simulator makes the disk fail")]
mod disk;

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use slotwise::base::disk::Disk;
use slotwise::base::{Clock, Endpoint, MonoMillis, ShardId};
use slotwise::control::Config;
use slotwise::control::config::ApplyError;
use slotwise::engine::host::{Dialling, Host, PeerSocket, Process, Work};

use self::disk::SimulatedDisk;

#[derive(Clone, Default)]
pub struct Machine {
    disk: SimulatedDisk,
    /// It is the Unix time too.
    pub uptime_millis: Rc<Cell<u64>>,
    /// Jobs that have yet to be started.
    pub spawned: Rc<RefCell<Vec<Work>>>,
    pub has_stopped: Rc<Cell<bool>>,
}

impl Machine {
    /// Its clock is at zero, when no key has expired.
    pub fn with_copy_of_disk(&self) -> Self {
        let disk = self.disk.take_moments().pop().expect("the present is a moment");
        Self { disk, ..Self::default() }
    }
}

impl Clock for Machine {
    fn unix_micros(&self) -> i64 {
        self.uptime_millis.get() as i64 * 1000
    }

    fn mono_nanos(&self) -> u64 {
        self.uptime_millis.get() * 1_000_000
    }
}

impl Host for Machine {
    fn disk(&self) -> &dyn Disk {
        &self.disk
    }

    fn spawn(&self, _: &'static str, work: Work) {
        self.spawned.borrow_mut().push(work);
    }

    fn shut_down(&self) {
        self.has_stopped.set(true);
    }

    fn abort(&self, failure: &str) {
        panic!("the server gives up: {failure}");
    }

    fn dial(&self, _: &Endpoint, _: Dialling, _: &Config) -> io::Result<Box<dyn PeerSocket>> {
        Err(ErrorKind::ConnectionRefused.into())
    }

    fn read_file(&self, _: &Path) -> io::Result<Vec<u8>> {
        Err(ErrorKind::NotFound.into())
    }

    fn replace_file(&self, _: &Path, _: &[u8]) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn apply_config(&self, _: &Config, _: &mut Config) -> Result<(), ApplyError> {
        Ok(())
    }

    fn process(&self) -> Process {
        Process::default()
    }

    // Every core and job is run in turn, whether or not it is due.
    fn set_alarm(&self, _: MonoMillis) {}
    fn wake(&self, _: ShardId) {}
    fn pause(&self, _: Duration) {}
}
