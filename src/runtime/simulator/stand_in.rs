//! A machine whose clocks move only when told to.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use super::disk::SimulatedDisk;
use super::network::{Dialled, End};
use crate::base::disk::Disk;
use crate::base::{Clock, Endpoint, MonoMillis, ShardId, ShardSet, UnixMillis};
use crate::control::Config;
use crate::control::config::ApplyError;
use crate::engine::host::{Dialling, Host, PeerSocket, Process, Uplink, Work};

#[derive(Default)]
pub(super) struct StandIn {
    pub wall_time: Cell<UnixMillis>,
    pub uptime_millis: Cell<u64>,
    /// A millisecond passes at each look at the monotonic clock, so that a script can become busy.
    pub is_slow: Cell<bool>,
    /// The cores whose doorbells have rung.
    pub woken: Cell<ShardSet>,
    pub disk: SimulatedDisk,
    /// Jobs that have yet to be started.
    pub spawned: RefCell<Vec<Work>>,
    /// Connections that have yet to be accepted, each with the port that it is to.
    pub dialled: RefCell<Vec<(u16, End)>>,
    pub uplinks: RefCell<Vec<(End, Uplink)>>,
    pub has_stopped: Cell<bool>,
    pub failure: RefCell<Option<String>>,
    /// How likely each look at memory is to find it over any limit. Without `chance` that is 0 or 1.
    pub fullness: Cell<f32>,
    pub chance: Option<RefCell<Rng>>,
    pub allocated: Cell<isize>,
}

impl StandIn {
    pub(super) fn pass(&self, millis: u64) {
        self.wall_time.update(|time| UnixMillis(time.0 + millis as i64));
        self.uptime_millis.update(|uptime| uptime + millis);
    }

    fn draw(&self) -> f32 {
        self.chance.as_ref().map_or(0.0, |rng| rng.borrow_mut().f32())
    }

    pub(super) fn is_running(&self) -> bool {
        !self.has_stopped.get()
    }
}

impl Clock for Rc<StandIn> {
    fn unix_micros(&self) -> i64 {
        self.wall_time.get().0 * 1000
    }

    fn stopwatch(&self) -> u64 {
        self.uptime_millis.get() * 1_000_000
    }

    fn mono_nanos(&self) -> u64 {
        self.pass(self.is_slow.get().into());
        self.uptime_millis.get() * 1_000_000
    }
}

impl Host for Rc<StandIn> {
    fn apply_config(&self, _: &Config, _: &mut Config) -> Result<(), ApplyError> {
        Ok(())
    }

    fn read_file(&self, _: &Path) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn replace_file(&self, _: &Path, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn process(&self) -> Process {
        Process::default()
    }

    fn pause(&self, _: Duration) {}

    fn used_bytes(&self) -> usize {
        if self.draw() < self.fullness.get() { usize::MAX / 2 } else { 0 }
    }

    /// About every other command grows by much.
    fn thread_bytes(&self) -> isize {
        self.allocated.update(|bytes| bytes + if self.draw() < 0.5 { 0 } else { 1 << 20 });
        self.allocated.get()
    }

    fn disk(&self) -> &dyn Disk {
        &self.disk
    }

    fn dial(&self, to: &Endpoint, _: Dialling, _: &Config) -> io::Result<Box<dyn PeerSocket>> {
        let end = End::default();
        self.dialled.borrow_mut().push((to.port, end.clone()));
        Ok(Box::new(Dialled { end: Some(end), machine: Rc::clone(self) }))
    }

    fn spawn(&self, _: &'static str, work: Work) {
        self.spawned.borrow_mut().push(work);
    }

    /// Jobs are polled whether or not they are due.
    fn set_alarm(&self, _: MonoMillis) {}

    fn wake(&self, core: ShardId) {
        self.woken.set(self.woken.get().iter().chain([core]).collect());
    }

    fn shut_down(&self) {
        self.has_stopped.set(true);
    }

    fn abort(&self, failure: &str) {
        self.failure.replace(Some(failure.into()));
        self.shut_down();
    }
}
