//! Listening sockets: one for each TCP address, one Unix socket, and the cluster bus's.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, chown};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nix::unistd::Group;
use socket2::{Domain, SockAddr, Socket, Type};

use super::dry_disk::may_create;
use super::predecessor::Predecessor;
use crate::base::ShardId;
use crate::control::Config;
use crate::control::acl::Users;
use crate::services::cluster::membership::Settings;

/// The kernel closes a killed process's rings, and so its listeners, a moment after it has exited.
const BIND_ATTEMPTS: u32 = 10;
const BIND_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("cannot listen on {name}:{port}: {error}; {}", advice(.error))]
    Address { name: String, port: u16, error: io::Error },
    #[error("cannot listen on {0}: {1}; set another unixsocket")]
    Path(PathBuf, io::Error),
    #[error("there is nowhere to listen; set port and bind, or unixsocket")]
    Nowhere,
    #[error("the cluster bus needs port + 10000; set a port up to 55535, or cluster-port")]
    BusPort,
}

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::AddrInUse => "stop the program that has it or set another port",
        ErrorKind::PermissionDenied => "set a port above 1023",
        _ => "set bind to addresses of this machine",
    }
}

type Bound = Vec<(SocketAddr, Arc<Listener>)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Transport {
    Plain,
    Tls,
}

/// A listener keeps its transport, since the settings may change before an accept.
pub(super) struct Listener {
    pub socket: Socket,
    pub transport: Transport,
}

#[derive(Default)]
pub(super) struct Listeners {
    tcp: Bound,
    bus: Bound,
    is_bus_new: bool,
    unix: Option<(PathBuf, Arc<Listener>)>,
    /// In a rehearsal, the ports that will be free by the real start.
    promised: Vec<u16>,
}

/// Sockets that cores must start accepting on.
pub(super) type Opened = Vec<(ShardId, Arc<Listener>)>;

impl Listeners {
    pub(super) fn open(&mut self, config: &Config) -> Result<Opened, ListenError> {
        let mut opened = self.open_tcp(config, BIND_ATTEMPTS)?;
        if let Some(path) = &config.unixsocket {
            let socket = listen_on_path(path, config)
                .map_err(|error| ListenError::Path(path.clone(), error))?;
            let socket = Arc::new(Listener { socket, transport: Transport::Plain });
            opened.extend(for_every_core(&socket, config));
            self.unix = Some((std::path::absolute(path).unwrap_or(path.clone()), socket));
        }
        if opened.is_empty() {
            return Err(ListenError::Nowhere);
        }
        Ok(opened)
    }

    /// As [`Self::open`], but leaves no Unix socket on the disk, and passes over what `old` holds.
    pub(super) fn rehearse(config: &Config, old: &Predecessor) -> Result<Self, ListenError> {
        let mut listeners = Self { promised: old.ports.clone(), ..Self::default() };
        let has_tcp = !listeners.open_tcp(config, 1)?.is_empty();
        match &config.unixsocket {
            Some(path) => may_listen_on_path(path, config, old)
                .map_err(|error| ListenError::Path(path.clone(), error))?,
            None if has_tcp || old.ports.contains(&config.main_port()) => {}
            None => return Err(ListenError::Nowhere),
        }
        Ok(listeners)
    }

    /// Replaces the TCP listeners. On failure there are none.
    pub(super) fn open_tcp(
        &mut self,
        config: &Config,
        attempts: u32,
    ) -> Result<Opened, ListenError> {
        self.close_tcp();
        let mut tcp = self.listen_on_port((config.port, Transport::Plain), config, attempts)?;
        tcp.extend(self.listen_on_port((config.tls_port, Transport::Tls), config, attempts)?);
        self.tcp = tcp;
        if config.cluster_enabled {
            let port = Settings::bus_port(config).ok_or(ListenError::BusPort);
            let transport = if config.tls.cluster { Transport::Tls } else { Transport::Plain };
            let bus =
                port.and_then(|port| self.listen_on_port((port, transport), config, attempts));
            (self.bus, self.is_bus_new) = (bus.inspect_err(|_| self.close_tcp())?, true);
        }
        Ok(self.tcp.iter().flat_map(|(_, listener)| for_every_core(listener, config)).collect())
    }

    /// A socket on each address of `bind`, or none if the port is 0.
    fn listen_on_port(
        &self,
        (port, transport): (u16, Transport),
        config: &Config,
        attempts: u32,
    ) -> Result<Bound, ListenError> {
        let mut all = Vec::new();
        for name in config.bind.iter().filter(|_| port != 0) {
            let (name, optional) =
                name.strip_prefix('-').map_or((name.as_str(), false), |n| (n, true));
            let listen = |address| {
                let socket = listen_on_address(address, config, attempts)?;
                Ok((address, Arc::new(Listener { socket, transport })))
            };
            let may_skip = |error: &io::Error| {
                is_unsupported(error)
                    || optional && error.kind() == ErrorKind::AddrNotAvailable
                    || self.promised.contains(&port) && error.kind() == ErrorKind::AddrInUse
            };
            match resolve(name, port).and_then(listen) {
                Ok(bound) => all.push(bound),
                Err(error) if may_skip(&error) => log::info!("Not listening on {name}: {error}"),
                Err(error) => return Err(ListenError::Address { name: name.into(), port, error }),
            }
        }
        Ok(all)
    }

    pub(super) fn take_new_bus(&mut self) -> Option<Vec<Arc<Listener>>> {
        std::mem::take(&mut self.is_bus_new)
            .then(|| self.bus.iter().map(|(_, listener)| Arc::clone(listener)).collect())
    }

    pub(super) fn close(&mut self) {
        self.close_tcp();
        if let Some((path, listener)) = self.unix.take() {
            _ = listener.socket.shutdown(Shutdown::Both);
            _ = fs::remove_file(path);
        }
    }

    /// Shutting a listener frees its port at once, and fails the accepts of the cores, which then
    /// let go of it.
    fn close_tcp(&mut self) {
        for (_, listener) in self.tcp.drain(..).chain(self.bus.drain(..)) {
            _ = listener.socket.shutdown(Shutdown::Both);
        }
    }

    pub(super) fn describe(&self) -> String {
        let tcp = self.tcp.iter().map(|(address, listener)| match listener.transport {
            Transport::Plain => address.to_string(),
            Transport::Tls => format!("{address} (TLS)"),
        });
        let unix = self.unix.iter().map(|(path, _)| path.display().to_string());
        tcp.chain(unix).collect::<Vec<_>>().join(", ")
    }
}

/// Says where clients can connect. Launchers read the port from the first line, which is Redis's.
pub(super) fn log_listening(config: &Config, mode: &str, description: &str) {
    log::info!("Running mode={mode}, port={}.", config.main_port());
    log::info!("Listening on {description}");
}

/// Launchers wait for these lines, so they have Redis's words and order.
pub(super) fn log_ready(config: &Config) {
    let is_open = |port| port != 0 && !config.bind.is_empty();
    let kinds = [
        ("tcp", is_open(config.port)),
        ("unix", config.unixsocket.is_some()),
        ("tls", is_open(config.tls_port)),
    ];
    for (kind, _) in kinds.into_iter().filter(|(_, is_open)| *is_open) {
        log::info!("Ready to accept connections {kind}");
    }
}

pub(super) fn warn_if_unguarded(config: &Config, users: &Users) {
    if !config.protected_mode && users.default_user().needs_no_password {
        log::warn!("With no password and no protected mode, whoever can connect is let in");
    }
}

fn for_every_core(listener: &Arc<Listener>, config: &Config) -> Opened {
    let cores = ShardId::all(config.shards.unwrap_or(1).into());
    cores.map(|core| (core, Arc::clone(listener))).collect()
}

fn resolve(name: &str, port: u16) -> io::Result<SocketAddr> {
    match name {
        "*" => Ok((Ipv4Addr::UNSPECIFIED, port).into()),
        "::*" => Ok((Ipv6Addr::UNSPECIFIED, port).into()),
        _ => {
            let candidates = (name, port).to_socket_addrs()?;
            candidates.min_by_key(SocketAddr::is_ipv6).ok_or(ErrorKind::AddrNotAvailable.into())
        }
    }
}

fn is_unsupported(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EPROTONOSUPPORT))
}

/// Without `SO_REUSEPORT`, which would let another program share the port, and the clients.
fn listen_on_address(address: SocketAddr, config: &Config, attempts: u32) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit both.
    socket.set_tcp_nodelay(true)?;
    if let mark @ 1.. = config.process.socket_mark_id
        && let Err(error) = socket.set_mark(mark)
    {
        log::warn!("Cannot give {address} its socket-mark-id: {error}; it needs CAP_NET_ADMIN");
    }
    let mut bound = socket.bind(&address.into());
    for _ in 1..attempts {
        if bound.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse) {
            thread::sleep(BIND_INTERVAL);
            bound = socket.bind(&address.into());
        }
    }
    bound.and_then(|()| socket.listen(backlog(config))).map(|()| socket)
}

fn listen_on_path(path: &Path, config: &Config) -> io::Result<Socket> {
    if is_abandoned(path) {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    if let Some(group) = socket_group(config)? {
        chown(path, None, Some(group))?;
    }
    if config.unixsocketperm != 0 {
        fs::set_permissions(path, Permissions::from_mode(config.unixsocketperm))?;
    }
    socket.listen(backlog(config))?;
    Ok(socket)
}

/// A socket that nothing answers on was left by a server that did not exit cleanly.
fn is_abandoned(path: &Path) -> bool {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket());
    let is_live = |attempt| {
        thread::sleep(if attempt == 0 { Duration::ZERO } else { BIND_INTERVAL });
        UnixStream::connect(path).is_ok()
    };
    is_socket && !(0..BIND_ATTEMPTS).all(is_live)
}

fn may_listen_on_path(path: &Path, config: &Config, old: &Predecessor) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok() && !old.holds(path) && !is_abandoned(path) {
        return Err(ErrorKind::AddrInUse.into());
    }
    SockAddr::unix(path).and(socket_group(config)).and(may_create(path))
}

fn socket_group(config: &Config) -> io::Result<Option<u32>> {
    if config.unixsocketgroup.is_empty() {
        return Ok(None);
    }
    let name = String::from_utf8_lossy(&config.unixsocketgroup);
    let unknown = || io::Error::other(format!("there is no unixsocketgroup {name}"));
    Ok(Some(Group::from_name(&name)?.ok_or_else(unknown)?.gid.as_raw()))
}

/// All cores share one queue, so it has room for the bursts of them all.
fn backlog(config: &Config) -> i32 {
    let cores = config.shards.unwrap_or(1);
    config.tcp_backlog.saturating_mul(cores.into()).try_into().unwrap_or(i32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepted_connections_have_the_mark_where_the_process_may_set_one() {
        let mut config = Config::default();
        config.process.socket_mark_id = 7;
        let listener = listen_on_address((Ipv4Addr::LOCALHOST, 0).into(), &config, 1).unwrap();
        listener.set_nonblocking(false).unwrap();
        let client = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        client.connect(&listener.local_addr().unwrap()).unwrap();
        let expected = client.set_mark(7).map_or(0, |()| 7);
        assert_eq!(listener.accept().unwrap().0.mark().unwrap(), expected);
    }
}
