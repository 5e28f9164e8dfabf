//! The server that a tool talks to: the flags that name it, and a connection.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt};

use clap::{Arg, ArgAction, ArgMatches, value_parser};
use openssl::ssl::SslStream;
use socket2::{Domain, SockAddr, Socket, Type};

use super::Failure;
use crate::protocol::resp::client::{self, Bounds, Reply, ReplyParser, Unreadable};
use crate::runtime::{Connector, ConnectorSettings};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Far above the histograms of a server with the most shards.
const BOUNDS: Bounds = Bounds { len: 64 << 20, items: usize::MAX, depth: 8 };

pub(super) fn flags() -> impl Iterator<Item = Arg> {
    use super::flag;
    let path = |name, help| flag(name, "PATH", help).value_parser(value_parser!(PathBuf));
    let switch = |name, help| Arg::new(name).long(name).action(ArgAction::SetTrue).help(help);
    let server = [
        flag("host", "HOST", "Its name or address").default_value("127.0.0.1"),
        flag("port", "PORT", "Its port").default_value("6379").value_parser(value_parser!(u16)),
        path("socket", "Its Unix socket, in place of host and port")
            .conflicts_with_all(["host", "port", "tls"]),
        flag("user", "NAME", "The ACL user"),
        flag("password", "TEXT", "The password; REDISCLI_AUTH keeps it out of the process list"),
        switch("tls", "Connects with TLS"),
    ];
    let tls = [
        path("cacert", "The authorities to trust, in place of the system's"),
        path("cacertdir", "A hashed directory of such authorities"),
        path("cert", "A certificate to show to the server"),
        path("key", "Its private key, unless that is in the same file").requires("cert"),
        flag("key-pass", "TEXT", "The password of that key").requires("cert"),
        flag("sni", "NAME", "The server's name, in place of --host"),
        switch("insecure", "Accepts any certificate"),
    ];
    let tls = tls.map(|flag| flag.requires("tls").help_heading("TLS"));
    server.map(|flag| flag.help_heading("Server")).into_iter().chain(tls)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Place {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

pub(super) struct Remote {
    place: Place,
    /// A host may have several, of which the server listens on one.
    addresses: Vec<SockAddr>,
    /// The arguments of `AUTH`, if any.
    credentials: Vec<String>,
    tls: Option<Connector>,
}

impl Remote {
    pub(super) fn new(
        place: Place,
        credentials: Vec<String>,
        tls: Option<Connector>,
    ) -> Result<Self, Failure> {
        let addresses = match &place {
            Place::Unix(path) => SockAddr::unix(path).map(|one| vec![one]),
            Place::Tcp { host, port } => {
                (&**host, *port).to_socket_addrs().map(|all| all.map(SockAddr::from).collect())
            }
        };
        let addresses = addresses.map_err(|error| format!("cannot find {place}: {error}"))?;
        Ok(Self { place, addresses, credentials, tls })
    }

    pub(super) fn from_flags(matches: &ArgMatches) -> Result<Self, Failure> {
        let text = |name| matches.get_one::<String>(name).cloned();
        let path = |name| matches.get_one::<PathBuf>(name).cloned();
        let place = path("socket").map(Place::Unix).unwrap_or_else(|| Place::Tcp {
            host: text("host").expect("it has a default"),
            port: *matches.get_one("port").expect("it has a default"),
        });
        let password = text("password").or(env::var("REDISCLI_AUTH").ok());
        let credentials = match (text("user"), password) {
            (Some(user), password) => vec![user, password.unwrap_or_default()],
            (None, password) => Vec::from_iter(password),
        };
        let settings = ConnectorSettings {
            cacert: path("cacert"),
            cacertdir: path("cacertdir"),
            cert: path("cert"),
            key: path("key"),
            key_pass: text("key-pass").unwrap_or_default(),
            sni: text("sni"),
            insecure: matches.get_flag("insecure"),
            ..ConnectorSettings::default()
        };
        let tls = matches.get_flag("tls").then(|| Connector::new(&settings)).transpose()?;
        Self::new(place, credentials, tls)
    }

    pub(super) fn place(&self) -> &Place {
        &self.place
    }

    /// Where a node is that this one has named. One whose host it does not know is on its own.
    pub(super) fn place_of_peer(&self, host: &str, port: u16) -> Place {
        let host = match (host, &self.place) {
            ("" | "?", Place::Tcp { host, .. }) => host,
            ("" | "?", Place::Unix(_)) => "127.0.0.1",
            _ => host,
        };
        Place::Tcp { host: host.into(), port }
    }

    /// Another server, which is reached in the same way.
    pub(super) fn at(&self, place: Place) -> Result<Self, Failure> {
        Self::new(place, self.credentials.clone(), self.tls.clone())
    }

    /// A blocking connection on which nothing has been said. Reads and writes time out.
    pub(super) fn dial(&self) -> io::Result<Stream> {
        let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
        for address in &self.addresses {
            outcome = outcome.or_else(|_| dial(address));
        }
        match (&self.tls, &self.place) {
            (Some(tls), Place::Tcp { host, .. }) => tls.connect(host, outcome?).map(Stream::Tls),
            _ => outcome.map(Stream::Plain),
        }
    }

    /// Returns once the server has accepted the connection, and the credentials if there are any.
    pub(super) fn connect(&self) -> Result<Stream, Failure> {
        let failure = |cause: &dyn fmt::Display| format!("cannot connect to {self}: {cause}");
        let mut stream = self.dial().map_err(|error| failure(&error))?;
        let mut greeting = vec![if self.credentials.is_empty() { "PING" } else { "AUTH" }];
        greeting.extend(self.credentials.iter().map(String::as_str));
        let advice = match (&self.tls, &self.place) {
            (None, Place::Tcp { .. }) => "; if the port has TLS, give --tls",
            _ => "",
        };
        match stream.call(&greeting).map_err(|error| failure(&error) + advice)? {
            Reply::Error(text) if greeting.len() > 1 || text.contains("max number of clients") => {
                Err(failure(&text).into())
            }
            _ => Ok(stream),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.fmt(f)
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

/// What a server says of itself, if it is allowed to.
pub(super) struct ServerInfo {
    /// With the name of its make.
    pub(super) version: Option<String>,
    pub(super) run_id: Option<String>,
}

pub(super) enum Stream {
    Plain(Socket),
    /// It does not read ahead, so a read of 16 KB or more leaves nothing that epoll would miss.
    Tls(SslStream<Socket>),
}

impl Stream {
    pub(super) fn socket(&self) -> &Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.get_ref(),
        }
    }

    pub(super) fn server_info(&mut self) -> ServerInfo {
        let info = self.call(&["INFO", "server"]).unwrap_or(Reply::Null);
        let field = |name: &str| {
            info.text().lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
        };
        // The others also give the version of Redis that they stand in for.
        let version =
            ["slotwise", "Valkey", "Dragonfly", "Garnet", "Redis"].iter().find_map(|make| {
                Some(format!("{make} {}", field(&format!("{}_version", make.to_lowercase()))?))
            });
        ServerInfo { version, run_id: field("run_id").map(String::from) }
    }

    pub(super) fn call(&mut self, words: &[&str]) -> io::Result<Reply> {
        self.write_all(&client::request(words))?;
        let (mut parser, mut input) = (ReplyParser::default(), Vec::new());
        let mut piece = vec![0; 256 << 10];
        let cause = loop {
            match self.read(&mut piece) {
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
}

impl Read for Stream {
    #[inline]
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(into),
            Self::Tls(stream) => stream.read(into),
        }
    }
}

impl Write for Stream {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write(bytes),
            Self::Tls(stream) => stream.write(bytes),
        }
    }

    fn write_vectored(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write_vectored(pieces),
            Self::Tls(stream) => stream.write_vectored(pieces),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
