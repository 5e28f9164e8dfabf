//! The back end for hosts that refuse io_uring.

use std::io::{self, ErrorKind, IoSlice, Read};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use nix::sys::epoll::{self, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use slab::Slab;
use socket2::Socket;

use super::driver::{Alarm, Arrival, Driver, Events, read_directly};
use super::listeners::Listener;
use crate::engine::router::{Action, Chunk};

const READ_LEN: usize = 64 * 1024;
const EVENTS: usize = 256;
/// How many connections one listener may add in a turn.
const ACCEPTS: usize = 64;
const DOORBELL: u64 = u64::MAX;
/// Marks an event as a listener's.
const LISTENER: u64 = 1 << 32;

pub(super) struct Epoll {
    epoll: epoll::Epoll,
    listeners: Slab<Arc<Listener>>,
    streams: Slab<Stream>,
    /// Sends that have ended, with `None` for a broken socket, to report in the next poll.
    outcomes: Vec<(usize, Option<Chunk>)>,
    /// One of them is awaited.
    must_not_sleep: bool,
    buffer: Box<[u8]>,
}

struct Stream {
    socket: Socket,
    /// What it is registered for. With nothing it is not registered, since a hang-up would be
    /// reported again and again.
    interest: EpollFlags,
    /// A chunk, and how much of it has gone.
    sending: Option<(Chunk, usize)>,
    is_direct: bool,
}

impl Driver for Epoll {
    fn new(doorbell: BorrowedFd) -> io::Result<Self> {
        let epoll = epoll::Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll
            .add(doorbell, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, DOORBELL))?;
        Ok(Self {
            epoll,
            listeners: Slab::new(),
            streams: Slab::new(),
            outcomes: Vec::new(),
            must_not_sleep: false,
            buffer: vec![0; READ_LEN].into(),
        })
    }

    fn listen(&mut self, listener: Arc<Listener>) -> io::Result<()> {
        listener.socket.set_nonblocking(true)?;
        let token = LISTENER | self.listeners.vacant_key() as u64;
        self.epoll.add(&listener.socket, EpollEvent::new(EpollFlags::EPOLLIN, token))?;
        self.listeners.insert(listener);
        Ok(())
    }

    fn vacant_slot(&self) -> usize {
        self.streams.vacant_key()
    }

    fn socket(&self, slot: usize) -> &Socket {
        &self.streams[slot].socket
    }

    fn open(&mut self, socket: Socket) {
        let unblocked = socket.set_nonblocking(true);
        let slot = self.streams.insert(Stream {
            socket,
            interest: EpollFlags::empty(),
            sending: None,
            is_direct: false,
        });
        match unblocked {
            Ok(()) => self.watch(slot, EpollFlags::EPOLLIN, true),
            Err(_) => self.fail(slot),
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Send { slot, chunk, awaited } => {
                self.streams[slot].sending = Some((chunk, 0));
                self.must_not_sleep |= awaited;
                self.write(slot);
            }
            Action::PauseReading(slot) => self.watch(slot, EpollFlags::EPOLLIN, false),
            Action::ResumeReading(slot) => self.watch(slot, EpollFlags::EPOLLIN, true),
            Action::ReadDirectly(slot, is_direct) => self.streams[slot].is_direct = is_direct,
            Action::Close(slot) => {
                self.outcomes.retain(|(of, _)| *of != slot);
                self.streams.remove(slot);
            }
        }
    }

    fn poll(
        &mut self,
        alarm: Option<Alarm>,
        router: &mut impl Events,
        arrivals: &mut Vec<Arrival>,
    ) {
        let delay = alarm.filter(|_| !self.must_not_sleep).map(Alarm::delay).unwrap_or_default();
        let mut events = [EpollEvent::empty(); EVENTS];
        let timeout = EpollTimeout::try_from(delay).unwrap_or(EpollTimeout::MAX);
        // It fails only when a signal interrupts it.
        let count = self.epoll.wait(&mut events, timeout).unwrap_or(0);
        for event in &events[..count] {
            match event.data() {
                DOORBELL => {}
                token @ LISTENER.. => self.accept((token - LISTENER) as usize, arrivals),
                slot => self.on_ready(slot as usize, event.events(), router),
            }
        }
        for (slot, outcome) in self.outcomes.drain(..) {
            match outcome {
                Some(chunk) => router.on_sent(slot, chunk),
                None => router.on_broken(slot),
            }
        }
        self.must_not_sleep = false;
    }
}

impl Epoll {
    fn accept(&mut self, key: usize, arrivals: &mut Vec<Arrival>) {
        for _ in 0..ACCEPTS {
            match self.listeners[key].socket.accept() {
                Ok((socket, _)) => {
                    arrivals.push(Arrival::Connection(socket, self.listeners[key].transport))
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    let listener = self.listeners.remove(key);
                    _ = self.epoll.delete(&listener.socket);
                    return arrivals.push(Arrival::Failure(listener, error));
                }
            }
        }
    }

    fn on_ready(&mut self, slot: usize, events: EpollFlags, router: &mut impl Events) {
        let has_ended = events.intersects(EpollFlags::EPOLLHUP | EpollFlags::EPOLLERR);
        let ready = if has_ended { self.streams[slot].interest } else { events };
        if ready.contains(EpollFlags::EPOLLOUT) {
            self.write(slot);
        }
        if ready.contains(EpollFlags::EPOLLIN) {
            let Stream { socket, is_direct, .. } = &mut self.streams[slot];
            let goes_on = if *is_direct {
                read_directly(socket, slot, router)
            } else {
                let read = socket.read(&mut self.buffer);
                read.map(|len| {
                    (len > 0).then(|| router.on_received(slot, &self.buffer[..len])).is_some()
                })
            };
            match goes_on {
                Ok(true) => {}
                Ok(false) => {
                    self.watch(slot, EpollFlags::EPOLLIN, false);
                    router.on_input_ended(slot);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => self.fail(slot),
            }
        }
    }

    fn write(&mut self, slot: usize) {
        let Stream { socket, sending, .. } = &mut self.streams[slot];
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
            Err(_) => return self.fail(slot),
        }
        let finished = sending.take_if(|(chunk, sent)| *sent == chunk.size());
        self.watch(slot, EpollFlags::EPOLLOUT, finished.is_none());
        self.outcomes.extend(finished.map(|(chunk, _)| (slot, Some(chunk))));
    }

    fn watch(&mut self, slot: usize, flag: EpollFlags, wanted: bool) {
        let Stream { socket, interest, .. } = &mut self.streams[slot];
        let before = *interest;
        interest.set(flag, wanted);
        let mut event = EpollEvent::new(*interest, slot as u64);
        let changed = match (before.is_empty(), interest.is_empty()) {
            _ if before == *interest => Ok(()),
            (true, _) => self.epoll.add(&*socket, event),
            (_, true) => self.epoll.delete(&*socket),
            _ => self.epoll.modify(&*socket, &mut event),
        };
        if changed.is_err() {
            self.fail(slot);
        }
    }

    fn fail(&mut self, slot: usize) {
        let stream = &mut self.streams[slot];
        _ = self.epoll.delete(&stream.socket);
        (stream.interest, stream.sending) = (EpollFlags::empty(), None);
        self.outcomes.push((slot, None));
        self.must_not_sleep = true;
    }
}
