//! The sockets of a sentinel or of the cluster bus: waits on them, and says what happened.
//!
//! It uses epoll on every host, since either handles few messages.

mod stream;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use socket2::Socket;

use self::stream::Stream;
use super::listeners::{Listener, Transport};
use super::machine::Machine;
use super::tls::{Callers, HANDSHAKE_TIME};

const READ_LEN: usize = 64 * 1024;
const EVENTS: usize = 256;
/// How many connections one listener may add in a turn.
const ACCEPTS: usize = 1024;
const WAKER: u64 = u64::MAX;
const LISTENERS: u64 = u64::MAX - 1;

/// A state machine that has connections, which it numbers.
pub(super) trait Owner {
    const CALLERS: Callers;

    /// A refusal is sent before the connection is closed.
    fn on_accepted(&mut self, socket: &Socket) -> Result<u64, &'static str>;
    fn on_connected(&mut self, connection: u64, local: IpAddr);
    /// A handshake has proved the common name of the peer.
    fn on_certified(&mut self, _connection: u64, _name: &[u8]) {}
    fn on_received(&mut self, connection: u64, bytes: &[u8]);
    /// An error closes the connection.
    fn on_input_ended(&mut self, connection: u64) -> io::Result<()>;
    fn on_sent(&mut self, connection: u64, len: usize);
    fn on_closed(&mut self, connection: u64);
    /// `bind-source-addr`.
    fn source_address(&self) -> Vec<u8>;
    fn dials_with_tls(&self) -> bool;
}

pub(super) struct Network {
    machine: Arc<Machine>,
    epoll: Epoll,
    listeners: Vec<Arc<Listener>>,
    /// A listener may have connections that no new event will announce.
    has_backlog: bool,
    /// Each with what it is registered for.
    streams: BTreeMap<u64, (Stream, EpollEvent)>,
    /// When handshakes must be over, earliest first.
    deadlines: VecDeque<(Instant, u64)>,
    buffer: Box<[u8]>,
}

/// Only changes wake the loop, so that it does not spin while it is out of descriptors.
fn on_edges(token: u64) -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, token)
}

fn interest(connection: u64, stream: &Stream) -> EpollEvent {
    let mut flags = EpollFlags::empty();
    flags.set(EpollFlags::EPOLLIN, stream.wants_to_read());
    flags.set(EpollFlags::EPOLLOUT, stream.wants_to_write());
    EpollEvent::new(flags, connection)
}

impl Network {
    pub fn new(machine: Arc<Machine>) -> io::Result<Self> {
        let (epoll, buffer) =
            (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, vec![0; READ_LEN].into());
        Ok(Self {
            machine,
            epoll,
            deadlines: VecDeque::new(),
            listeners: Vec::new(),
            has_backlog: false,
            streams: BTreeMap::new(),
            buffer,
        })
    }

    /// In place of those that it has.
    pub fn listen_on(&mut self, listeners: Vec<Arc<Listener>>) -> io::Result<()> {
        self.listeners = listeners;
        for listener in &self.listeners {
            listener.socket.set_nonblocking(true)?;
            self.epoll.add(&listener.socket, on_edges(LISTENERS))?;
        }
        Ok(())
    }

    pub fn wake_on(&mut self, source: impl AsFd) -> io::Result<()> {
        Ok(self.epoll.add(source, on_edges(WAKER))?)
    }

    pub fn connect(
        &mut self,
        connection: u64,
        address: SocketAddr,
        host: &str,
        owner: &mut impl Owner,
    ) {
        let session = owner.dials_with_tls().then(|| self.machine.tls()?.connect(host));
        let dial = |session| Stream::dial(address, host, &owner.source_address(), session);
        self.adopt(connection, session.transpose().and_then(dial), owner);
    }

    pub fn send(&mut self, connection: u64, bytes: &[u8], owner: &mut impl Owner) {
        if self.write(connection, bytes, owner).is_err() {
            self.fail(connection, owner);
        }
    }

    pub fn close(&mut self, connection: u64) {
        if let Some((stream, _)) = self.streams.remove(&connection) {
            _ = self.epoll.delete(&stream);
        }
    }

    /// Gives what is ready, for [`Self::report`].
    pub fn wait(&mut self, longest: Duration) -> Vec<u64> {
        let mut events = [EpollEvent::empty(); EVENTS];
        let timeout = EpollTimeout::try_from(longest).unwrap_or(EpollTimeout::MAX);
        // It fails only when a signal interrupts it.
        let count = self.epoll.wait(&mut events, timeout).unwrap_or(0);
        events[..count].iter().map(EpollEvent::data).collect()
    }

    pub fn report(&mut self, ready: Vec<u64>, owner: &mut impl Owner) {
        for token in ready {
            match token {
                WAKER => {}
                LISTENERS => self.has_backlog = true,
                _ => _ = self.on_ready(token, owner).inspect_err(|_| self.fail(token, owner)),
            }
        }
        while let Some((_, late)) = self.deadlines.pop_front_if(|(end, _)| *end <= Instant::now()) {
            if self.streams.get(&late).is_some_and(|(stream, _)| stream.is_handshaking()) {
                self.fail(late, owner);
            }
        }
        if std::mem::take(&mut self.has_backlog) {
            for listener in self.listeners.clone() {
                self.has_backlog |= !self.accept_all(&listener, owner);
            }
        }
    }

    /// Whether it got to the end.
    fn accept_all<O: Owner>(&mut self, listener: &Listener, owner: &mut O) -> bool {
        for _ in 0..ACCEPTS {
            let socket = match listener.socket.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    return matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::InvalidInput);
                }
            };
            let session = (listener.transport == Transport::Tls)
                .then(|| self.machine.tls()?.accept(O::CALLERS));
            let admitted = owner.on_accepted(&socket);
            match (admitted, session.transpose().and_then(|it| Stream::accepted(socket, it))) {
                (Ok(connection), stream) => self.adopt(connection, stream, owner),
                (Err(refusal), stream) => {
                    _ = stream.and_then(|mut it| it.write(refusal.as_bytes()))
                }
            }
        }
        false
    }

    fn adopt(&mut self, connection: u64, stream: io::Result<Stream>, owner: &mut impl Owner) {
        match stream {
            Ok(stream) if self.epoll.add(&stream, interest(connection, &stream)).is_ok() => {
                if stream.is_handshaking() {
                    self.deadlines.push_back((Instant::now() + HANDSHAKE_TIME, connection));
                }
                let registered = interest(connection, &stream);
                self.streams.insert(connection, (stream, registered));
            }
            _ => owner.on_closed(connection),
        }
    }

    fn on_ready(&mut self, connection: u64, owner: &mut impl Owner) -> io::Result<()> {
        let Some((stream, _)) = self.streams.get_mut(&connection) else { return Ok(()) };
        if let Some(local_ip) = stream.establish()? {
            owner.on_connected(connection, local_ip);
        }
        if stream.wants_to_read() {
            let (was_handshaking, mut early) = (stream.is_handshaking(), Vec::new());
            stream.read(&mut self.buffer, |bytes| match was_handshaking {
                // The owner must first hear who has sent these.
                true => early.extend_from_slice(bytes),
                false => owner.on_received(connection, bytes),
            })?;
            if was_handshaking && let Some(name) = stream.peer_name() {
                owner.on_certified(connection, &name);
            }
            if !early.is_empty() {
                owner.on_received(connection, &early);
            }
            if !stream.wants_to_read() {
                owner.on_input_ended(connection)?;
            }
        } else if !stream.wants_to_write() {
            // It was waiting for nothing, so this is a hang-up.
            return Err(ErrorKind::BrokenPipe.into());
        }
        self.write(connection, &[], owner)
    }

    fn write(&mut self, connection: u64, bytes: &[u8], owner: &mut impl Owner) -> io::Result<()> {
        let Some((stream, registered)) = self.streams.get_mut(&connection) else { return Ok(()) };
        if let sent @ 1.. = stream.write(bytes)? {
            owner.on_sent(connection, sent);
        }
        if *registered != interest(connection, stream) {
            *registered = interest(connection, stream);
            self.epoll.modify(&*stream, registered)?;
        }
        Ok(())
    }

    fn fail(&mut self, connection: u64, owner: &mut impl Owner) {
        self.close(connection);
        owner.on_closed(connection);
    }
}
