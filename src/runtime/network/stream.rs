//! The bytes of one connection of a sentinel or of the cluster bus.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use socket2::{Domain, Socket, Type};

/// No method blocks.
pub(super) struct Stream {
    socket: Socket,
    is_connecting: bool,
    has_ended: bool,
    unsent: VecDeque<u8>,
}

impl Stream {
    pub fn accepted(socket: Socket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket, is_connecting: false, has_ended: false, unsent: VecDeque::new() })
    }

    pub fn dial(address: SocketAddr, host: &str, source: &[u8]) -> io::Result<Self> {
        log::trace!("Connecting to {host} at {address}");
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        crate::runtime::dial::bind_source(&socket, source)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => {
                Ok(Self { socket, is_connecting: true, has_ended: false, unsent: VecDeque::new() })
            }
        }
    }

    pub fn wants_to_read(&self) -> bool {
        !self.has_ended
    }

    /// Whether it has a use for the socket being writable.
    pub fn wants_to_write(&self) -> bool {
        self.is_connecting || !self.unsent.is_empty()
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

    /// What has arrived, which may be nothing.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        match self.socket.read(buffer) {
            Ok(len) => {
                self.has_ended = len == 0;
                Ok(&buffer[..len])
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(&[]),
            Err(error) => Err(error),
        }
    }

    /// Queues `bytes`, sends what it can of the queue, and says how much that was.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unsent.extend(bytes);
        let queued = self.unsent.len();
        while let (front @ [_, ..], _) = self.unsent.as_slices() {
            match self.socket.send(front) {
                Ok(len) => _ = self.unsent.drain(..len),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    return Ok(queued - self.unsent.len());
                }
                Err(error) => return Err(error),
            }
        }
        self.unsent.shrink_to(4096);
        Ok(queued)
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
