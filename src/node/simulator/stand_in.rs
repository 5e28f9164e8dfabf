//! A machine whose clocks move only when told to.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use crate::base::{Clock, ShardId, ShardSet, UnixMillis};
use crate::command::{Host, Process};
use crate::control::Config;
use crate::node::Environment;

#[derive(Default)]
pub(super) struct StandIn {
    pub wall_time: Cell<UnixMillis>,
    pub uptime_millis: Cell<u64>,
    /// The cores whose doorbells have rung.
    pub woken: Cell<ShardSet>,
}

impl Clock for Rc<StandIn> {
    fn unix_micros(&self) -> i64 {
        self.wall_time.get().0 * 1000
    }

    fn mono_nanos(&self) -> u64 {
        self.uptime_millis.get() * 1_000_000
    }
}

impl Environment for Rc<StandIn> {
    fn wake(&self, core: ShardId) {
        self.woken.set(self.woken.get().iter().chain([core]).collect());
    }
}

impl Host for Rc<StandIn> {
    fn apply_config(&self, _: &Config, _: &mut Config) -> Result<(), (&'static str, String)> {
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

    fn shut_down(&self) {}
}
