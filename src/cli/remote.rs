//! The server that a tool talks to: the flags that name it, and a blocking connection.

use std::io::{self, ErrorKind, Read, Write};
use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt};

use clap::{Arg, ArgMatches, value_parser};
use socket2::{Domain, SockAddr, Socket, Type};

use super::Failure;
use crate::protocol::resp::client::{self, Bounds, Reply, ReplyParser, Unreadable};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Far above the histograms of a server with the most shards.
const BOUNDS: Bounds = Bounds { len: 64 << 20, items: usize::MAX, depth: 8 };

pub(super) fn flags() -> [Arg; 5] {
    let flag = |name, value_name, help| super::flag(name, value_name, help).help_heading("Server");
    [
        flag("host", "HOST", "Its name or address").default_value("127.0.0.1"),
        flag("port", "PORT", "Its port").default_value("6379").value_parser(value_parser!(u16)),
        flag("socket", "PATH", "Its Unix socket, in place of host and port")
            .value_parser(value_parser!(PathBuf))
            .conflicts_with_all(["host", "port"]),
        flag("user", "NAME", "The ACL user"),
        flag("password", "TEXT", "The password; REDISCLI_AUTH keeps it out of the process list"),
    ]
}

pub(super) struct Remote {
    name: String,
    /// A host may have several, of which the server listens on one.
    addresses: Vec<SockAddr>,
    /// The arguments of `AUTH`, if any.
    credentials: Vec<String>,
}

impl Remote {
    pub(super) fn from_flags(matches: &ArgMatches) -> Result<Self, Failure> {
        let text = |name| matches.get_one::<String>(name).cloned();
        let (name, addresses) = match matches.get_one::<PathBuf>("socket") {
            Some(path) => (path.display().to_string(), SockAddr::unix(path).map(|one| vec![one])),
            None => {
                let host = text("host").expect("it has a default");
                let port = *matches.get_one::<u16>("port").expect("it has a default");
                let found = (&*host, port).to_socket_addrs();
                (format!("{host}:{port}"), found.map(|all| all.map(SockAddr::from).collect()))
            }
        };
        let addresses = addresses.map_err(|error| format!("cannot find {name}: {error}"))?;
        let password = text("password").or(env::var("REDISCLI_AUTH").ok());
        let credentials = match (text("user"), password) {
            (Some(user), password) => vec![user, password.unwrap_or_default()],
            (None, password) => Vec::from_iter(password),
        };
        Ok(Self { name, addresses, credentials })
    }

    /// Returns once the server has accepted the connection, and the credentials if there are any.
    pub(super) fn connect(&self) -> Result<Socket, Failure> {
        let failure = |cause: &dyn fmt::Display| format!("cannot connect to {self}: {cause}");
        let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
        for address in &self.addresses {
            outcome = outcome.or_else(|_| dial(address));
        }
        let socket = outcome.map_err(|error| failure(&error))?;
        let mut greeting = vec![if self.credentials.is_empty() { "PING" } else { "AUTH" }];
        greeting.extend(self.credentials.iter().map(String::as_str));
        match call(&socket, &greeting).map_err(|error| failure(&error))? {
            Reply::Error(text) if greeting.len() > 1 || text.contains("max number of clients") => {
                Err(failure(&text).into())
            }
            _ => Ok(socket),
        }
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

fn dial(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    // The write timeout bounds `connect` too.
    socket.set_write_timeout(Some(TIMEOUT))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.connect(address)?;
    if address.domain() != Domain::UNIX {
        socket.set_tcp_nodelay(true)?;
    }
    Ok(socket)
}

pub(super) fn call(mut socket: &Socket, words: &[&str]) -> io::Result<Reply> {
    socket.write_all(&client::request(words))?;
    let (mut parser, mut input, mut piece) = (ReplyParser::default(), vec![], vec![0; 256 << 10]);
    let cause = loop {
        match socket.read(&mut piece) {
            Ok(0) => break "the server closed the connection".into(),
            Ok(len) => input.extend_from_slice(&piece[..len]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                break format!("no reply in {TIMEOUT:?}");
            }
            Err(error) => return Err(error),
        }
        match parser.take(&mut &input[..], BOUNDS) {
            Ok(reply) => return Ok(reply),
            Err(Unreadable::Malformed) => break "the reply is not RESP".into(),
            Err(Unreadable::Incomplete) => {}
        }
    };
    Err(io::Error::other(cause))
}
