//! What a back end does for a core. A *token* is the index of a connection on its core.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use super::listeners::{Listener, Transport};
use crate::base::MonoMillis;
use crate::engine::router::{Action, Chunk};

/// The result of an accept.
pub(super) enum Arrival {
    Connection(Socket, Transport),
    /// The driver has let go of the listener.
    Failure(Arc<Listener>, io::Error),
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

/// Where a driver reports what happens on connections. The methods are those of a router.
pub(super) trait Events {
    fn on_received(&mut self, token: usize, bytes: &[u8]);
    fn room(&mut self, token: usize) -> (&mut Vec<u8>, usize);
    fn on_appended(&mut self, token: usize, len: usize) -> bool;
    fn on_input_ended(&mut self, token: usize);
    fn on_broken(&mut self, token: usize);
    fn on_sent(&mut self, token: usize, chunk: Chunk);
}

/// Reads a ready socket straight into its request buffer. Says whether the client may send more.
#[expect(unsafe_code, reason = "filling the buffer with zeros first would double the cost")]
pub(super) fn read_directly(
    socket: &Socket,
    token: usize,
    router: &mut impl Events,
) -> io::Result<bool> {
    // The start of a request, and then its long word.
    for _ in 0..2 {
        let (buffer, room) = router.room(token);
        match socket.recv_with_flags(&mut buffer.spare_capacity_mut()[..room], libc::MSG_DONTWAIT) {
            Ok(0) => return Ok(false),
            Ok(len) => {
                // SAFETY: the kernel has written that many bytes of the spare capacity.
                unsafe { buffer.set_len(buffer.len() + len) };
                if !router.on_appended(token, len) || len < room {
                    break;
                }
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
    }
    Ok(true)
}

pub(super) trait Driver: Sized + 'static {
    /// `doorbell` is an eventfd that outlives the driver. A write to it ends a sleep.
    fn new(doorbell: BorrowedFd) -> io::Result<Self>;

    fn listen(&mut self, listener: Arc<Listener>) -> io::Result<()>;

    /// The token that the next connection will have.
    fn next_token(&self) -> usize;

    /// Starts reading from a connection. If that fails, the router hears of it from `poll`.
    fn open(&mut self, socket: Socket);

    fn socket(&self, token: usize) -> &Socket;

    fn act(&mut self, action: Action);

    /// Carries out the actions, sleeps if there is an alarm, and tells the router what happened.
    fn poll(&mut self, alarm: Option<Alarm>, router: &mut impl Events, arrivals: &mut Vec<Arrival>);
}
