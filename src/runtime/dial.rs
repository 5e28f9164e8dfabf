//! Connections that this server makes to others.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use super::machine::{Handoff, Machine};
use super::tls::Session;
use crate::base::{Endpoint, ShardId};
use crate::control::Config;
use crate::engine::host::{Dialling, HangUp, PeerSocket, Uplink};

/// How long a read waits before its job can check for other events.
const READ_TIMEOUT: Duration = Duration::from_millis(100);
const READ_LEN: usize = 256 * 1024;

pub(super) struct Outgoing {
    socket: Socket,
    session: Option<Box<Session>>,
    machine: Arc<Machine>,
    buffer: Box<[u8]>,
}

/// Tries each address that the name has.
pub(super) fn dial(
    to: &Endpoint,
    purpose: Dialling,
    config: &Config,
    machine: Arc<Machine>,
) -> io::Result<Outgoing> {
    let (timeout, uses_tls) = match purpose {
        Dialling::Replication => {
            (Duration::from_secs(config.repl_timeout.into()), config.tls.replication)
        }
        Dialling::Migration(timeout) => (Duration::from_millis(timeout.0), config.tls.cluster),
    };
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for address in (to.host.as_str(), to.port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| connect(address, timeout, config));
    }
    let (socket, buffer) = (outcome?, vec![0; READ_LEN].into());
    let session = uses_tls.then(|| machine.tls()?.connect(&to.host).map(Box::new)).transpose()?;
    let mut outgoing = Outgoing { socket, session, machine, buffer };
    outgoing.handshake(Instant::now() + timeout)?;
    Ok(outgoing)
}

fn connect(address: SocketAddr, timeout: Duration, config: &Config) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    bind_source(&socket, &config.bind_source_addr)?;
    socket.connect_timeout(&address.into(), timeout)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_write_timeout(Some(timeout))?;
    socket.set_read_timeout(Some(READ_TIMEOUT.min(timeout)))?;
    Ok(socket)
}

/// `source` is the value of `bind-source-addr`.
pub(super) fn bind_source(socket: &Socket, source: &[u8]) -> io::Result<()> {
    if source.is_empty() {
        return Ok(());
    }
    let source = String::from_utf8_lossy(source).parse::<IpAddr>();
    let source = source.map_err(|error| io::Error::other(format!("bind-source-addr: {error}")))?;
    socket.bind(&SocketAddr::new(source, 0).into())
}

impl Outgoing {
    /// Whatever a server sends before it is asked is dropped.
    fn handshake(&mut self, deadline: Instant) -> io::Result<()> {
        while self.session.as_ref().is_some_and(|session| session.is_handshaking()) {
            match self.flush().and_then(|()| self.receive(&mut Vec::new())) {
                Ok(0) => return Err(io::Error::other("TLS: the peer left during the handshake")),
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                _ if Instant::now() < deadline => {}
                _ => {
                    let cause = "TLS: the handshake timed out; check that the port is a TLS port";
                    return Err(io::Error::new(ErrorKind::TimedOut, cause));
                }
            }
        }
        Ok(())
    }

    /// Sends what the session has for the peer.
    fn flush(&mut self) -> io::Result<()> {
        let Some(session) = &mut self.session else { return Ok(()) };
        self.socket.write_all(&std::mem::take(&mut session.outgoing))
    }
}

impl PeerSocket for Outgoing {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        for piece in bytes.chunks(READ_LEN) {
            match &mut self.session {
                Some(session) => session.encrypt(piece).and_then(|()| self.flush())?,
                None => self.socket.write_all(piece)?,
            }
        }
        Ok(())
    }

    fn receive(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let has_ended =
            |session: &Option<Box<Session>>| session.as_ref().is_some_and(|it| it.has_ended());
        if has_ended(&self.session) {
            return Ok(0);
        }
        let arrived = match self.socket.read(&mut self.buffer) {
            Ok(0) => return Ok(0),
            Err(error) if error.kind() == ErrorKind::Interrupted => &[],
            read => &self.buffer[..read?],
        };
        let before = bytes.len();
        let mut keep = |plain: &[u8]| bytes.extend_from_slice(plain);
        match &mut self.session {
            Some(session) => session.receive(arrived, keep).and(self.flush())?,
            None => keep(arrived),
        }
        // A part of a record gives nothing yet.
        match bytes.len() - before {
            0 if !has_ended(&self.session) => Err(ErrorKind::WouldBlock.into()),
            len => Ok(len),
        }
    }

    fn hand_over(self: Box<Self>, mut uplink: Uplink) {
        let twin = self.socket.try_clone().ok();
        uplink.hang_up =
            twin.map(|twin| Box::new(move || _ = twin.shutdown(Shutdown::Both)) as HangUp);
        self.machine.hand_off(ShardId(0), Handoff::Uplink(self.socket, self.session, uplink));
    }
}
