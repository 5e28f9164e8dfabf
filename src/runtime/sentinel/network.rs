//! Waits on every socket of a sentinel, and tells it what happened on them.
//!
//! It uses epoll on every host: a sentinel handles a few messages a second.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use socket2::Socket;

use super::stream::Stream;
use crate::runtime::event_loop::{describe, keep_alive};
use crate::sentinel::{ConnectionId, Sentinel};

const READ_LEN: usize = 64 * 1024;
const EVENTS: usize = 256;
/// How many connections one listener may add in a turn.
const ACCEPTS: usize = 1024;
const WAKER: u64 = u64::MAX;
const LISTENERS: u64 = u64::MAX - 1;

pub(super) struct Network {
    epoll: Epoll,
    listeners: Vec<Arc<Socket>>,
    /// A listener may have connections that no new event will announce.
    has_backlog: bool,
    /// Each with what it is registered for.
    streams: BTreeMap<ConnectionId, (Stream, EpollEvent)>,
    buffer: Box<[u8]>,
}

/// Only changes wake the loop, so that it does not spin while it is out of descriptors.
fn on_edges(token: u64) -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, token)
}

fn interest(connection: ConnectionId, stream: &Stream) -> EpollEvent {
    let mut flags = EpollFlags::empty();
    flags.set(EpollFlags::EPOLLIN, stream.wants_to_read());
    flags.set(EpollFlags::EPOLLOUT, stream.wants_to_write());
    EpollEvent::new(flags, connection.0)
}

impl Network {
    pub fn new(listeners: Vec<Arc<Socket>>) -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for listener in &listeners {
            listener.set_nonblocking(true)?;
            epoll.add(&**listener, on_edges(LISTENERS))?;
        }
        let buffer = vec![0; READ_LEN].into();
        Ok(Self { epoll, listeners, has_backlog: false, streams: BTreeMap::new(), buffer })
    }

    pub fn wake_on(&mut self, source: impl AsFd) -> io::Result<()> {
        Ok(self.epoll.add(source, on_edges(WAKER))?)
    }

    pub fn connect(
        &mut self,
        connection: ConnectionId,
        address: SocketAddr,
        host: &str,
        sentinel: &mut Sentinel,
    ) {
        self.adopt(connection, Stream::dial(address, host), sentinel);
    }

    pub fn send(&mut self, connection: ConnectionId, bytes: &[u8], sentinel: &mut Sentinel) {
        if self.write(connection, bytes, sentinel).is_err() {
            self.fail(connection, sentinel);
        }
    }

    pub fn close(&mut self, connection: ConnectionId) {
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

    pub fn report(&mut self, ready: Vec<u64>, sentinel: &mut Sentinel) {
        for token in ready {
            match token {
                WAKER => {}
                LISTENERS => self.has_backlog = true,
                _ if self.on_ready(ConnectionId(token), sentinel).is_ok() => {}
                _ => self.fail(ConnectionId(token), sentinel),
            }
        }
        if std::mem::take(&mut self.has_backlog) {
            for listener in self.listeners.clone() {
                self.has_backlog |= !self.accept_all(&listener, sentinel);
            }
        }
    }

    /// Whether it got to the end.
    fn accept_all(&mut self, listener: &Socket, sentinel: &mut Sentinel) -> bool {
        for _ in 0..ACCEPTS {
            let socket = match listener.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            };
            // It fails if the client has already gone.
            let Ok(peer) = describe(&socket) else { continue };
            if !peer.over_unix_socket {
                keep_alive(&socket, sentinel.config());
            }
            match (sentinel.on_accepted(peer), Stream::accepted(socket)) {
                (Ok(connection), stream) => self.adopt(connection, stream, sentinel),
                (Err(refusal), stream) => {
                    _ = stream.and_then(|mut it| it.write(refusal.as_bytes()))
                }
            }
        }
        false
    }

    fn adopt(
        &mut self,
        connection: ConnectionId,
        stream: io::Result<Stream>,
        sentinel: &mut Sentinel,
    ) {
        match stream {
            Ok(stream) if self.epoll.add(&stream, interest(connection, &stream)).is_ok() => {
                let registered = interest(connection, &stream);
                self.streams.insert(connection, (stream, registered));
            }
            _ => sentinel.on_closed(connection),
        }
    }

    fn on_ready(&mut self, connection: ConnectionId, sentinel: &mut Sentinel) -> io::Result<()> {
        let Some((stream, _)) = self.streams.get_mut(&connection) else { return Ok(()) };
        if let Some(local_ip) = stream.establish()? {
            sentinel.on_connected(connection, local_ip);
        }
        if stream.wants_to_read() {
            match stream.read(&mut self.buffer)? {
                [] if stream.wants_to_read() => {}
                [] => sentinel.on_input_ended(connection),
                bytes => sentinel.on_received(connection, bytes),
            }
        } else if !stream.wants_to_write() {
            // It was waiting for nothing, so this is a hang-up.
            return Err(ErrorKind::BrokenPipe.into());
        }
        self.write(connection, &[], sentinel)
    }

    fn write(
        &mut self,
        connection: ConnectionId,
        bytes: &[u8],
        sentinel: &mut Sentinel,
    ) -> io::Result<()> {
        let Some((stream, registered)) = self.streams.get_mut(&connection) else { return Ok(()) };
        if let sent @ 1.. = stream.write(bytes)? {
            sentinel.on_sent(connection, sent);
        }
        if *registered != interest(connection, stream) {
            *registered = interest(connection, stream);
            self.epoll.modify(&*stream, registered)?;
        }
        Ok(())
    }

    fn fail(&mut self, connection: ConnectionId, sentinel: &mut Sentinel) {
        self.close(connection);
        sentinel.on_closed(connection);
    }
}
