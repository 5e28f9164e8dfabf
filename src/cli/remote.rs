//! The server that a tool talks to: the flags that name it, and a blocking connection.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt};

use clap::{Arg, ArgMatches, value_parser};
use socket2::{Domain, SockAddr, Socket, Type};

use super::Failure;
use crate::base::integer;
use crate::resp::Replies;

const PATIENCE: Duration = Duration::from_secs(10);
/// Far above the histograms of a server with the most shards.
const LONGEST_REPLY: u64 = 64 << 20;
const DEEPEST_REPLY: usize = 8;

pub(super) fn flags() -> [Arg; 5] {
    let flag = |name, value_name, help| {
        Arg::new(name).long(name).value_name(value_name).help(help).help_heading("Server")
    };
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

/// A reply in RESP2.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Reply {
    Text(String),
    Error(String),
    Integer(i64),
    Null,
    Array(Vec<Reply>),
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
        let credentials = match (text("user"), text("password").or(env::var("REDISCLI_AUTH").ok()))
        {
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
    // It bounds `connect` too.
    socket.set_write_timeout(Some(PATIENCE))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.connect(address)?;
    if address.domain() != Domain::UNIX {
        socket.set_tcp_nodelay(true)?;
    }
    Ok(socket)
}

pub(super) fn call(mut socket: &Socket, words: &[&str]) -> io::Result<Reply> {
    let mut request = Replies::default();
    request.array(words.len());
    words.iter().for_each(|word| request.bulk(word));
    socket.write_all(&request.to_vec())?;
    read(&mut BufReader::new(socket.take(LONGEST_REPLY)), DEEPEST_REPLY).map_err(
        |error| match error.kind() {
            ErrorKind::WouldBlock => io::Error::other(format!("no reply in {PATIENCE:?}")),
            _ => error,
        },
    )
}

fn read(input: &mut impl BufRead, depth: usize) -> io::Result<Reply> {
    let malformed = || io::Error::other("the reply is not RESP");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut line = Vec::new();
    if input.read_until(b'\n', &mut line)? == 0 {
        return Err(io::Error::other("the server closed the connection"));
    }
    let [marker, line @ .., b'\r', b'\n'] = &line[..] else { return Err(malformed()) };
    Ok(match (marker, integer::parse(line)) {
        (b'+', _) => Reply::Text(text(line)),
        (b'-', _) => Reply::Error(text(line)),
        (b':', Some(number)) => Reply::Integer(number),
        (b'$' | b'*', Some(-1)) => Reply::Null,
        (b'$', Some(len @ 0..)) => {
            let mut bulk = Vec::new();
            input.take(len as u64 + 2).read_to_end(&mut bulk)?;
            Reply::Text(text(bulk.strip_suffix(b"\r\n").ok_or_else(malformed)?))
        }
        (b'*', Some(count @ 0..)) if depth > 0 => {
            Reply::Array((0..count).map(|_| read(input, depth - 1)).collect::<Result<_, _>>()?)
        }
        _ => return Err(malformed()),
    })
}

impl Reply {
    pub(super) fn items(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    /// The pairs of a map, which RESP2 sends flat.
    pub(super) fn pairs(&self) -> impl Iterator<Item = (&Self, &Self)> {
        self.items().as_chunks().0.iter().map(|[name, value]| (name, value))
    }

    pub(super) fn field(&self, wanted: &str) -> &Self {
        let found = self.pairs().find(|(name, _)| name.text() == wanted);
        found.map_or(&Self::Null, |(_, value)| value)
    }

    pub(super) fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub(super) fn count(&self) -> u64 {
        if let Self::Integer(number @ 0..) = self { *number as u64 } else { 0 }
    }
}
