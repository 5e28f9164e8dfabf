//! What a back end does for a core.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use crate::base::MonoMillis;
use crate::node::{Action, Router};

/// What came of a listener.
pub(super) enum Arrival {
    Connection(Socket),
    /// The driver has let go of the listener.
    Failure(Arc<Socket>, io::Error),
}

/// When a sleeping core must wake by itself.
#[derive(Debug, Clone, Copy)]
pub(super) struct Alarm {
    pub at: MonoMillis,
    pub now: MonoMillis,
}

impl Alarm {
    pub fn delay(self) -> Duration {
        Duration::from_millis((self.at - self.now).0)
    }
}

pub(super) trait Driver: Sized + 'static {
    /// `doorbell` ends a sleep whenever it is written to, and outlives the driver.
    fn new(doorbell: BorrowedFd) -> io::Result<Self>;

    fn listen(&mut self, listener: Arc<Socket>) -> io::Result<()>;

    /// The slot that the next connection will have.
    fn vacant_slot(&self) -> usize;

    /// Starts reading from a connection. If that fails, the router hears of it from `poll`.
    fn open(&mut self, socket: Socket);

    fn act(&mut self, action: Action);

    /// Carries out the actions, sleeps if there is an alarm, and tells the router what happened.
    fn poll(&mut self, alarm: Option<Alarm>, router: &mut Router, arrivals: &mut Vec<Arrival>);
}
