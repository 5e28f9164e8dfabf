//! The sockets of a sentinel, of the cluster bus or of the metrics port: waits on them, and tells
//! a [`Handler`] what happened. It uses epoll on every host, since none of them has much traffic.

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
use super::tls::{HANDSHAKE_TIME, Peers};

const READ_LEN: usize = 64 * 1024;
const EVENTS: usize = 256;
const WAKER: u64 = u64::MAX;
const LISTENERS: u64 = u64::MAX - 1;

/// A state machine that has connections, which it numbers.
pub(super) trait Handler {
    const PEERS: Peers = Peers::Clients;
    /// How many connections one listener may add in a turn.
    const ACCEPTS: usize = 1024;

    /// A refusal is sent before the connection is closed.
    fn on_accepted(&mut self, socket: &Socket) -> Result<u64, &'static str>;
    fn on_connected(&mut self, _connection: u64, _local: IpAddr) {}
    /// A handshake has proved the common name of the peer.
    fn on_certified(&mut self, _connection: u64, _name: &[u8]) {}
    fn on_received(&mut self, connection: u64, bytes: &[u8]);
    /// An error closes the connection.
    fn on_input_ended(&mut self, connection: u64) -> io::Result<()>;
    fn on_sent(&mut self, _connection: u64, _len: usize) {}
    fn on_closed(&mut self, connection: u64);
}

pub(super) struct Network {
    machine: Arc<Machine>,
    epoll: Epoll,
    listeners: Vec<Arc<Listener>>,
    /// A listener may have connections that no new event will announce.
    has_backlog: bool,
    /// Each with the events that it is registered for.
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
        Ok(Self {
            machine,
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            deadlines: VecDeque::new(),
            listeners: Vec::new(),
            has_backlog: false,
            streams: BTreeMap::new(),
            buffer: vec![0; READ_LEN].into(),
        })
    }

    /// Replaces the listeners.
    pub fn listen_on(&mut self, listeners: Vec<Arc<Listener>>) -> io::Result<()> {
        self.listeners = listeners;
        for listener in &self.listeners {
            self.epoll.add(&listener.socket, on_edges(LISTENERS))?;
        }
        Ok(())
    }

    pub fn wake_on(&mut self, source: impl AsFd) -> io::Result<()> {
        Ok(self.epoll.add(source, on_edges(WAKER))?)
    }

    /// `host` is the name that `address` was found under, and `source` is `bind-source-addr`.
    pub fn dial(
        &self,
        address: SocketAddr,
        host: &str,
        source: &[u8],
        uses_tls: bool,
    ) -> io::Result<Stream> {
        let session = uses_tls.then(|| self.machine.tls()?.connect(host)).transpose()?;
        log::trace!("Connecting to {host} at {address}");
        Stream::dial(address, source, session)
    }

    pub fn send(&mut self, connection: u64, bytes: &[u8], handler: &mut impl Handler) {
        if self.write(connection, bytes, handler).is_err() {
            self.fail(connection, handler);
        }
    }

    /// Sends `bytes` and then the end of the output. The connection closes once the peer has ended
    /// its own, since closing with unread input would reset it and could lose `bytes`.
    pub fn send_last(&mut self, connection: u64, bytes: &[u8], handler: &mut impl Handler) {
        self.streams.entry(connection).and_modify(|(stream, _)| stream.ends_output = true);
        self.send(connection, bytes, handler);
    }

    pub fn has_backlog(&self) -> bool {
        self.has_backlog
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
        // Only a signal makes the wait fail.
        let count = self.epoll.wait(&mut events, timeout).unwrap_or(0);
        events[..count].iter().map(EpollEvent::data).collect()
    }

    pub fn report(&mut self, ready: Vec<u64>, handler: &mut impl Handler) {
        for token in ready {
            match token {
                WAKER => {}
                LISTENERS => self.has_backlog = true,
                _ => _ = self.on_ready(token, handler).inspect_err(|_| self.fail(token, handler)),
            }
        }
        while let Some((_, late)) = self.deadlines.pop_front_if(|(end, _)| *end <= Instant::now()) {
            if self.streams.get(&late).is_some_and(|(stream, _)| stream.is_handshaking()) {
                self.fail(late, handler);
            }
        }
        if std::mem::take(&mut self.has_backlog) {
            for listener in self.listeners.clone() {
                self.has_backlog |= !self.accept_all(&listener, handler);
            }
        }
    }

    /// Says whether the listener has no more connections waiting.
    fn accept_all<H: Handler>(&mut self, listener: &Listener, handler: &mut H) -> bool {
        for _ in 0..H::ACCEPTS {
            let socket = match listener.socket.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    return matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::InvalidInput);
                }
            };
            let uses_tls = listener.transport == Transport::Tls;
            let session = uses_tls.then(|| self.machine.tls()?.accept(H::PEERS)).transpose();
            let admitted = handler.on_accepted(&socket);
            let stream = session.and_then(|session| Stream::accepted(socket, session));
            match admitted {
                Ok(connection) => self.add(connection, stream, handler),
                Err(refusal) => _ = stream.and_then(|mut it| it.write(refusal.as_bytes())),
            }
        }
        false
    }

    /// Starts watching a new connection, or reports that it could not be made.
    pub fn add(&mut self, connection: u64, stream: io::Result<Stream>, handler: &mut impl Handler) {
        match stream {
            Ok(stream) if self.epoll.add(&stream, interest(connection, &stream)).is_ok() => {
                if stream.is_handshaking() {
                    self.deadlines.push_back((Instant::now() + HANDSHAKE_TIME, connection));
                }
                let registered = interest(connection, &stream);
                self.streams.insert(connection, (stream, registered));
            }
            _ => handler.on_closed(connection),
        }
    }

    fn on_ready(&mut self, connection: u64, handler: &mut impl Handler) -> io::Result<()> {
        let Some((stream, _)) = self.streams.get_mut(&connection) else { return Ok(()) };
        if let Some(local_ip) = stream.establish()? {
            handler.on_connected(connection, local_ip);
        }
        if stream.wants_to_read() {
            let (was_handshaking, mut early) = (stream.is_handshaking(), Vec::new());
            stream.read(&mut self.buffer, |bytes| match was_handshaking {
                // The handler must first hear who has sent these.
                true => early.extend_from_slice(bytes),
                false => handler.on_received(connection, bytes),
            })?;
            if was_handshaking && let Some(name) = stream.peer_name() {
                handler.on_certified(connection, &name);
            }
            if !early.is_empty() {
                handler.on_received(connection, &early);
            }
            if !stream.wants_to_read() {
                handler.on_input_ended(connection)?;
            }
        } else if !stream.wants_to_write() {
            // The stream was registered for nothing, so this is a hang-up.
            return Err(ErrorKind::BrokenPipe.into());
        }
        self.write(connection, &[], handler)
    }

    fn write(
        &mut self,
        connection: u64,
        bytes: &[u8],
        handler: &mut impl Handler,
    ) -> io::Result<()> {
        let Some((stream, registered)) = self.streams.get_mut(&connection) else { return Ok(()) };
        if let sent @ 1.. = stream.write(bytes)? {
            handler.on_sent(connection, sent);
        }
        if *registered != interest(connection, stream) {
            *registered = interest(connection, stream);
            self.epoll.modify(&*stream, registered)?;
        }
        Ok(())
    }

    fn fail(&mut self, connection: u64, handler: &mut impl Handler) {
        self.close(connection);
        handler.on_closed(connection);
    }
}
