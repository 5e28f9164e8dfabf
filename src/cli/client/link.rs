//! The client's connection. Unlike the other tools', it waits as long as a command blocks.

use std::io::{self, BufReader, ErrorKind, Write};
use std::net::ToSocketAddrs;

use nix::errno::Errno;
use socket2::{SockAddr, Socket, Type};

use super::options::Options;
use super::reply::Reply;
use crate::cli::Failure;
use crate::cli::remote::Stream;
use crate::protocol::resp::client;
use crate::runtime::Connector;

pub(super) struct Link(BufReader<Stream>);

impl Link {
    pub(super) fn open(options: &Options) -> Result<Self, Failure> {
        let tls = options.uses_tls.then(|| Connector::new(&options.tls)).transpose();
        let tls = tls.map_err(|error| format!("Could not negotiate a TLS connection: {error}"))?;
        let stream = dial(options).and_then(|socket| match tls {
            Some(tls) => tls.connect(&options.host, socket).map(Stream::Tls),
            None => Ok(Stream::Plain(socket)),
        });
        let stream = stream.map_err(|error| {
            format!("Could not connect to Redis at {}: {}", options.place(), describe(&error))
        })?;
        Ok(Self(BufReader::new(stream)))
    }

    pub(super) fn send(&mut self, command: &[impl AsRef<[u8]>]) -> io::Result<()> {
        self.0.get_mut().write_all(&client::request(command))
    }

    pub(super) fn receive(&mut self) -> io::Result<Reply> {
        Reply::read(&mut self.0)
    }
}

fn dial(options: &Options) -> io::Result<Socket> {
    let mut addresses = match &options.socket {
        Some(path) => vec![SockAddr::unix(path)?],
        None => (&*options.host, options.port).to_socket_addrs()?.map(SockAddr::from).collect(),
    };
    addresses.sort_by_key(|address| address.is_ipv6() != options.prefers_ipv6);
    let connect = |address: &SockAddr| {
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        match options.connect_timeout {
            Some(timeout) => socket.connect_timeout(address, timeout).map(|()| socket),
            None => socket.connect(address).map(|()| socket),
        }
    };
    let none = Err(ErrorKind::AddrNotAvailable.into());
    addresses.iter().fold(none, |outcome, address| outcome.or_else(|_| connect(address)))
}

/// In the words of Redis's client.
pub(super) fn describe(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(code) => Errno::from_raw(code).desc().into(),
        None if error.kind() == ErrorKind::UnexpectedEof => "Server closed the connection".into(),
        None => error.to_string(),
    }
}
