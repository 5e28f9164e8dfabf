//! The far end of a socket: who it is, and noticing when it has died.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::time::Duration;

use socket2::{SockAddr, Socket, TcpKeepalive};

use crate::control::Config;
use crate::engine::session::Peer;

pub(super) fn describe(socket: &Socket) -> io::Result<Peer> {
    describe_accepted(socket, &socket.peer_addr()?)
}

pub(super) fn describe_accepted(socket: &Socket, from: &SockAddr) -> io::Result<Peer> {
    let local = socket.local_addr()?;
    let peer = Peer { descriptor: socket.as_raw_fd(), ..Peer::default() };
    if let Some(path) = local.as_pathname() {
        let address = format!("{}:0", path.display());
        let local_address = address.clone();
        return Ok(Peer { address, local_address, over_unix_socket: true, is_local: true, ..peer });
    }
    let (remote, local) = from.as_socket().zip(local.as_socket()).ok_or(ErrorKind::Unsupported)?;
    let (address, local_address) = (remote.to_string(), local.to_string());
    Ok(Peer { address, local_address, is_local: remote.ip().is_loopback(), ..peer })
}

/// A dead peer is noticed after about twice `tcp-keepalive`, as in Redis.
pub(super) fn keep_alive(socket: &Socket, config: &Config) {
    if config.tcp_keepalive > 0 {
        let seconds = |seconds: u32| Duration::from_secs(seconds.max(1).into());
        let probes = TcpKeepalive::new()
            .with_time(seconds(config.tcp_keepalive))
            .with_interval(seconds(config.tcp_keepalive / 3))
            .with_retries(3);
        _ = socket.set_tcp_keepalive(&probes);
    }
}
