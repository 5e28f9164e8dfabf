//! The bytes of one connection of a [`Network`](super::Network).

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use socket2::{Domain, Socket, Type};

use crate::runtime::tls::Session;

/// How much is encrypted at a time.
const ENCRYPT_LEN: usize = 64 * 1024;

/// No method blocks.
pub(in crate::runtime) struct Stream {
    socket: Socket,
    is_connecting: bool,
    has_ended: bool,
    /// The output is to be shut down once the queue is empty. Only for plain connections.
    pub ends_output: bool,
    unsent: VecDeque<u8>,
    session: Option<Box<Session>>,
    /// How many of the handler's bytes the session has encrypted, but the socket has not yet taken.
    encrypted: usize,
}

impl Stream {
    fn new(socket: Socket, is_connecting: bool, session: Option<Session>) -> Self {
        let (unsent, session) = (VecDeque::new(), session.map(Box::new));
        Self {
            socket,
            is_connecting,
            has_ended: false,
            ends_output: false,
            unsent,
            session,
            encrypted: 0,
        }
    }

    pub fn accepted(socket: Socket, session: Option<Session>) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self::new(socket, false, session))
    }

    pub fn dial(address: SocketAddr, source: &[u8], session: Option<Session>) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        crate::runtime::dial::bind_source(&socket, source)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(Self::new(socket, true, session)),
        }
    }

    pub fn is_handshaking(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.is_handshaking())
    }

    pub fn peer_name(&self) -> Option<Vec<u8>> {
        self.session.as_ref()?.peer_name()
    }

    pub fn wants_to_read(&self) -> bool {
        !self.has_ended
    }

    /// Whether the stream is waiting for the socket to be writable.
    pub fn wants_to_write(&self) -> bool {
        match &self.session {
            Some(session) => self.is_connecting || !session.outgoing.is_empty(),
            None => self.is_connecting || !self.unsent.is_empty(),
        }
    }

    /// Gives the local address once, when a dialled connection is established. Call it only when
    /// the socket is ready.
    pub fn establish(&mut self) -> io::Result<Option<IpAddr>> {
        if !std::mem::take(&mut self.is_connecting) {
            return Ok(None);
        } else if let Some(error) = self.socket.take_error()? {
            return Err(error);
        }
        let local = self.socket.local_addr()?.as_socket().ok_or(ErrorKind::Unsupported)?;
        // Dialling a dead port of this machine can draw that very port as the source.
        if self.socket.peer_addr()?.as_socket() == Some(local) {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        Ok(Some(local.ip()))
    }

    /// Gives `deliver` whatever has arrived.
    pub fn read(&mut self, buffer: &mut [u8], mut deliver: impl FnMut(&[u8])) -> io::Result<()> {
        match (self.socket.read(buffer), &mut self.session) {
            (Ok(0), Some(session)) if session.is_handshaking() => {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            (Ok(0), _) => self.has_ended = true,
            (Ok(len), None) => deliver(&buffer[..len]),
            (Ok(len), Some(session)) => {
                let received = session.receive(&buffer[..len], deliver);
                self.has_ended = session.has_ended();
                received.inspect_err(|error| log::debug!("Closing {}: {error}", self.peer()))?;
            }
            (Err(error), _) if error.kind() == ErrorKind::WouldBlock => {}
            (Err(error), _) => return Err(error),
        }
        Ok(())
    }

    fn peer(&self) -> String {
        crate::runtime::peers::describe(&self.socket).unwrap_or_default().address
    }

    /// Queues `bytes`, sends what it can of the queue, and says how much that was.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unsent.extend(bytes);
        let queued = self.unsent.len() + self.encrypted;
        match self.send_queue() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            Err(_) => {}
            Ok(()) if std::mem::take(&mut self.ends_output) => {
                self.socket.shutdown(Shutdown::Write)?
            }
            Ok(()) => self.unsent.shrink_to(4096),
        }
        Ok(queued - self.unsent.len() - self.encrypted)
    }

    fn send_queue(&mut self) -> io::Result<()> {
        loop {
            let front = self.unsent.as_slices().0;
            let taken = match &mut self.session {
                Some(session) if !session.outgoing.is_empty() => {
                    session.outgoing.drain(..self.socket.send(&session.outgoing)?);
                    if session.outgoing.is_empty() {
                        (session.outgoing, self.encrypted) = (Vec::new(), 0);
                    }
                    0
                }
                _ if front.is_empty() => return Ok(()),
                Some(session) if session.is_handshaking() => return Ok(()),
                Some(session) => {
                    self.encrypted = front.len().min(ENCRYPT_LEN);
                    session.encrypt(&front[..self.encrypted])?;
                    self.encrypted
                }
                None => self.socket.send(front)?,
            };
            self.unsent.drain(..taken);
        }
    }
}

impl Drop for Stream {
    /// An alert or the closing notice goes out only if the socket takes it at once.
    fn drop(&mut self) {
        if let Some(session) = &mut self.session {
            session.close();
            _ = self.socket.send(&session.outgoing);
        }
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
