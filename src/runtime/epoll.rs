//! The back end for hosts that refuse io_uring.

use std::io::{self, ErrorKind, IoSlice, Read};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::sys::epoll::{self, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use socket2::Socket;

use super::driver::{Alarm, Driver, Events, Streams, read_directly};
use super::loads::Token;
use crate::engine::router::{Action, Chunk};

const READ_LEN: usize = 64 * 1024;
const EVENTS: usize = 256;
const DOORBELL: u64 = u64::MAX;
/// Marks an event as a listener's.
const LISTENER: u64 = 1 << 32;

pub(super) struct Epoll {
    epoll: epoll::Epoll,
    streams: Streams<Stream>,
    /// Sends that have ended, with `None` for a broken socket, to report in the next poll.
    outcomes: Vec<(usize, Option<Chunk>)>,
    /// The router is waiting for one of `outcomes`.
    must_not_sleep: bool,
    buffer: Box<[u8]>,
}

struct Stream {
    socket: Socket,
    /// The events that the socket is registered for. With none it is left out of epoll, which would
    /// otherwise report a hang-up again and again.
    interest: EpollFlags,
    /// A chunk, and how much of it has gone.
    sending: Option<(Chunk, usize)>,
    is_direct: bool,
}

impl Driver for Epoll {
    fn new(doorbell: BorrowedFd) -> io::Result<Self> {
        let epoll = epoll::Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let on_edges = EpollFlags::EPOLLIN | EpollFlags::EPOLLET;
        epoll.add(doorbell, EpollEvent::new(on_edges, DOORBELL))?;
        Ok(Self {
            epoll,
            streams: Streams::new(),
            outcomes: Vec::new(),
            must_not_sleep: false,
            buffer: vec![0; READ_LEN].into(),
        })
    }

    /// The kernel passes over a core that is not waiting, until it has woken one that is.
    fn listen(&mut self, key: usize, listener: &Socket) -> io::Result<()> {
        let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLEXCLUSIVE;
        Ok(self.epoll.add(listener, EpollEvent::new(flags, LISTENER | key as u64))?)
    }

    fn keep_listening(&mut self, _: usize, _: &Socket) {}

    fn stop_listening(&mut self, listener: &Socket) {
        _ = self.epoll.delete(listener);
    }

    fn socket(&self, token: usize) -> &Socket {
        &self.streams[token].socket
    }

    fn open(&mut self, token: Token, socket: Socket) {
        let unblocked = socket.set_nonblocking(true);
        let interest = EpollFlags::empty();
        let stream = Stream { socket, interest, sending: None, is_direct: false };
        let token = self.streams.insert(token, stream);
        match unblocked {
            Ok(()) => self.watch(token, EpollFlags::EPOLLIN, true),
            Err(_) => self.fail(token),
        }
    }

    fn is_quiet(&self, token: usize) -> bool {
        self.streams[token].interest.is_empty() && self.outcomes.iter().all(|(of, _)| *of != token)
    }

    fn take(&mut self, token: usize) -> Socket {
        self.streams.remove(token).socket
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Send { token, chunk, awaited } => {
                self.streams[token].sending = Some((chunk, 0));
                self.must_not_sleep |= awaited;
                self.write(token);
            }
            Action::PauseReading(token) => self.watch(token, EpollFlags::EPOLLIN, false),
            Action::ResumeReading(token) => self.watch(token, EpollFlags::EPOLLIN, true),
            Action::ReadDirectly(token, is_direct) => self.streams[token].is_direct = is_direct,
            Action::Close(token) => {
                self.outcomes.retain(|(of, _)| *of != token);
                // Closing would leave it watched if it has a duplicate, as a replica's link does.
                _ = self.epoll.delete(&self.streams[token].socket);
                self.streams.remove(token);
            }
        }
    }

    fn flush(&mut self) {}

    fn poll(
        &mut self,
        alarm: Option<Alarm>,
        router: &mut impl Events,
        ready: &mut Vec<usize>,
    ) -> Duration {
        let alarm = alarm.filter(|_| !self.must_not_sleep);
        let (mut events, mut count) = ([EpollEvent::empty(); EVENTS], 0);
        let mut wait = |delay: Duration| {
            let timeout = EpollTimeout::try_from(delay).unwrap_or(EpollTimeout::MAX);
            // Only a signal makes the wait fail.
            self.epoll.wait(&mut events, timeout).unwrap_or(0)
        };
        let polled = alarm.filter(Alarm::polls_first).map_or(Duration::ZERO, |alarm| {
            alarm.poll_busily(|| {
                count = wait(Duration::ZERO);
                count > 0
            })
        });
        if count == 0 {
            count = wait(alarm.map(Alarm::delay).unwrap_or_default().saturating_sub(polled));
        }
        for event in &events[..count] {
            match event.data() {
                DOORBELL => {}
                data @ LISTENER.. => ready.push((data - LISTENER) as usize),
                token => self.on_ready(token as usize, event.events(), router),
            }
        }
        for (token, outcome) in self.outcomes.drain(..) {
            match outcome {
                Some(chunk) => router.on_sent(token, chunk),
                None => router.on_broken(token),
            }
        }
        self.must_not_sleep = false;
        polled
    }
}

impl Epoll {
    fn on_ready(&mut self, token: usize, events: EpollFlags, router: &mut impl Events) {
        let has_ended = events.intersects(EpollFlags::EPOLLHUP | EpollFlags::EPOLLERR);
        let ready = if has_ended { self.streams[token].interest } else { events };
        if ready.contains(EpollFlags::EPOLLOUT) {
            self.write(token);
        }
        if ready.contains(EpollFlags::EPOLLIN) {
            let Stream { socket, is_direct, .. } = &mut self.streams[token];
            let goes_on = if *is_direct {
                read_directly(socket, token, router)
            } else {
                socket.read(&mut self.buffer).map(|len| {
                    (len > 0).then(|| router.on_received(token, &self.buffer[..len])).is_some()
                })
            };
            match goes_on {
                Ok(true) => {}
                Ok(false) => {
                    self.watch(token, EpollFlags::EPOLLIN, false);
                    router.on_input_ended(token);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => self.fail(token),
            }
        }
    }

    fn write(&mut self, token: usize) {
        let Stream { socket, sending, .. } = &mut self.streams[token];
        let Some((chunk, sent)) = sending else { return };
        let outcome = match chunk.as_one() {
            Some(bytes) => socket.send(&bytes[*sent..]),
            None => {
                socket.send_vectored(&Vec::from_iter(chunk.pieces_from(*sent).map(IoSlice::new)))
            }
        };
        match outcome {
            Ok(len) => *sent += len,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => return self.fail(token),
        }
        let finished = sending.take_if(|(chunk, sent)| *sent == chunk.size());
        self.watch(token, EpollFlags::EPOLLOUT, finished.is_none());
        self.outcomes.extend(finished.map(|(chunk, _)| (token, Some(chunk))));
    }

    fn watch(&mut self, token: usize, flag: EpollFlags, wanted: bool) {
        let Stream { socket, interest, .. } = &mut self.streams[token];
        let before = *interest;
        interest.set(flag, wanted);
        let mut event = EpollEvent::new(*interest, token as u64);
        let changed = match (before.is_empty(), interest.is_empty()) {
            _ if before == *interest => Ok(()),
            (true, _) => self.epoll.add(&*socket, event),
            (_, true) => self.epoll.delete(&*socket),
            _ => self.epoll.modify(&*socket, &mut event),
        };
        if changed.is_err() {
            self.fail(token);
        }
    }

    fn fail(&mut self, token: usize) {
        let stream = &mut self.streams[token];
        _ = self.epoll.delete(&stream.socket);
        (stream.interest, stream.sending) = (EpollFlags::empty(), None);
        self.outcomes.push((token, None));
        self.must_not_sleep = true;
    }
}
