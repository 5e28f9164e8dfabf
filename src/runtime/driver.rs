//! What a back end does for a core. A *token* is the index of a connection on its core.

use std::io;
use std::ops::{Index, IndexMut};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::loads::Token;
use crate::base::MonoMillis;
use crate::engine::router::{Action, Chunk};

/// When a sleeping core must wake by itself.
#[derive(Debug, Clone, Copy)]
pub(super) struct Alarm {
    pub at: MonoMillis,
    pub now: MonoMillis,
    /// How long it polls first.
    pub busy_poll: Duration,
}

impl Alarm {
    #[inline]
    pub fn polls_first(&self) -> bool {
        !self.busy_poll.is_zero()
    }

    pub fn delay(self) -> Duration {
        Duration::from_millis((self.at - self.now).0)
    }

    /// Calls `has_news` until it is true or the time for polling is up, and says how long that took.
    #[cold]
    pub fn poll_busily(self, mut has_news: impl FnMut() -> bool) -> Duration {
        // The first call also sends, which is work.
        if has_news() {
            return Duration::ZERO;
        }
        let (started, longest) = (Instant::now(), self.busy_poll.min(self.delay()));
        loop {
            let spent = started.elapsed();
            if spent >= longest || has_news() {
                return spent;
            }
        }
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

    /// Watches a listener that other cores watch too. A new connection is to wake only one of them.
    fn listen(&mut self, key: usize, listener: &Socket) -> io::Result<()>;

    /// Each time that `poll` reports a listener, one of these two must follow.
    fn keep_listening(&mut self, key: usize, listener: &Socket);
    fn stop_listening(&mut self, listener: &Socket);

    /// Starts reading from a connection. If that fails, the router hears of it from `poll`.
    fn open(&mut self, token: Token, socket: Socket);

    /// Whether reading has stopped, nothing is being sent, and there is nothing left to report.
    fn is_quiet(&self, token: usize) -> bool;

    /// Lets go of a quiet connection without closing it.
    fn take(&mut self, token: usize) -> Socket;

    fn socket(&self, token: usize) -> &Socket;

    fn act(&mut self, action: Action);

    /// Carries out the actions now. What comes of them is left for `poll`.
    fn flush(&mut self);

    /// Carries out the actions, sleeps if there is an alarm, and tells the router what happened.
    /// It adds the keys of listeners that may have connections waiting to `ready`, and says how long
    /// it has polled in vain.
    fn poll(
        &mut self,
        alarm: Option<Alarm>,
        router: &mut impl Events,
        ready: &mut Vec<usize>,
    ) -> Duration;
}

/// A driver's state for each connection. It keeps the token taken for as long as that lasts.
pub(super) struct Streams<T>(Vec<Option<(T, Token)>>);

const IS_OPEN: &str = "a token is in use only while its connection is open";

impl<T> Streams<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn insert(&mut self, token: Token, stream: T) -> usize {
        let index = token.index;
        self.0.resize_with(self.0.len().max(index + 1), || None);
        self.0[index] = Some((stream, token));
        index
    }

    #[inline]
    pub fn get_mut(&mut self, token: usize) -> Option<&mut T> {
        self.0.get_mut(token)?.as_mut().map(|(stream, _)| stream)
    }

    pub fn remove(&mut self, token: usize) -> T {
        self.0[token].take().expect(IS_OPEN).0
    }
}

impl<T> Index<usize> for Streams<T> {
    type Output = T;

    #[inline]
    fn index(&self, token: usize) -> &T {
        &self.0[token].as_ref().expect(IS_OPEN).0
    }
}

impl<T> IndexMut<usize> for Streams<T> {
    #[inline]
    fn index_mut(&mut self, token: usize) -> &mut T {
        self.get_mut(token).expect(IS_OPEN)
    }
}

#[test]
fn busy_polling_ends_with_news_or_with_its_time() {
    let alarm = |busy_poll| Alarm { at: MonoMillis(1 << 30), now: MonoMillis(0), busy_poll };
    let mut answers = [false, false, false, true, false].into_iter();
    alarm(Duration::from_secs(1000)).poll_busily(|| answers.next().unwrap());
    assert_eq!(answers.len(), 1);
    let brief = Duration::from_micros(100);
    assert!(alarm(brief).poll_busily(|| false) >= brief);
}
