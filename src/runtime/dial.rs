//! Connections that this server makes to others.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::machine::{Delivery, Machine};
use crate::base::{Endpoint, ShardId};
use crate::command::{Dialling, Uplink, Wire};
use crate::control::Config;

/// How long a read waits before its job gets to look around.
const READ_PATIENCE: Duration = Duration::from_millis(100);
const READ_LEN: usize = 256 * 1024;

pub(super) struct Dialled {
    socket: Socket,
    machine: Arc<Machine>,
    buffer: Box<[u8]>,
}

/// Tries each address that the name has.
pub(super) fn dial(
    to: &Endpoint,
    purpose: Dialling,
    config: &Config,
    machine: Arc<Machine>,
) -> io::Result<Dialled> {
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for address in (to.host.as_str(), to.port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| connect(address, purpose, config));
    }
    Ok(Dialled { socket: outcome?, machine, buffer: vec![0; READ_LEN].into() })
}

fn connect(address: SocketAddr, purpose: Dialling, config: &Config) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    bind_source(&socket, &config.bind_source_addr)?;
    let patience = match purpose {
        Dialling::Replication => Duration::from_secs(config.repl_timeout.into()),
        Dialling::Migration(timeout) => Duration::from_millis(timeout.0),
    };
    socket.connect_timeout(&address.into(), patience)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_write_timeout(Some(patience))?;
    socket.set_read_timeout(Some(READ_PATIENCE.min(patience)))?;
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

impl Wire for Dialled {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.write_all(bytes)
    }

    fn receive(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        match self.socket.read(&mut self.buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {
                Err(ErrorKind::WouldBlock.into())
            }
            read => read.inspect(|len| bytes.extend_from_slice(&self.buffer[..*len])),
        }
    }

    fn hand_over(self: Box<Self>, uplink: Uplink) {
        self.machine.deliver(ShardId(0), Delivery::Uplink(self.socket, uplink));
    }
}
