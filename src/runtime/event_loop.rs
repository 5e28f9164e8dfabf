//! A core's thread: sockets in, a turn, sockets out.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};

use super::driver::{Alarm, Arrival, Driver};
use super::machine::{Delivery, Machine};
use crate::base::{Clock, Millis, MonoMillis, ShardId};
use crate::command::Peer;
use crate::control::Config;
use crate::node::{Core, Server};

/// How long a listener rests after a failed accept, such as for want of file descriptors.
const ACCEPT_REST: Millis = Millis(100);

pub(super) struct EventLoop<D> {
    id: ShardId,
    core: Core<Arc<Machine>>,
    driver: D,
    machine: Arc<Machine>,
    resting: Vec<(Arc<Socket>, MonoMillis)>,
    unix_connections: usize,
}

impl<D: Driver> EventLoop<D> {
    pub(super) fn new(id: ShardId, server: Arc<Server>, machine: Arc<Machine>, driver: D) -> Self {
        let core = Core::new(id, server, Arc::clone(&machine));
        Self { id, core, driver, machine, resting: Vec::new(), unix_connections: 0 }
    }

    pub(super) fn run(mut self) {
        let mut arrivals = Vec::new();
        loop {
            self.take_on_sockets(&mut arrivals);
            self.core.turn();
            while let Some(action) = self.core.router.next_action() {
                self.driver.act(action);
            }
            let is_stopping = self.machine.is_stopping();
            let sleeps = !is_stopping && self.core.try_sleep();
            let alarm = Alarm { at: self.core.deadline(), now: self.core.router.now() };
            self.driver.poll(sleeps.then_some(alarm), &mut self.core.router, &mut arrivals);
            if is_stopping {
                return;
            } else if sleeps {
                self.core.rise();
            }
        }
    }

    #[inline]
    fn take_on_sockets(&mut self, arrivals: &mut Vec<Arrival>) {
        for arrival in arrivals.drain(..) {
            match arrival {
                Arrival::Connection(socket) => self.on_accepted(socket),
                Arrival::Failure(listener, error) => self.on_accept_failed(listener, &error),
            }
        }
        for delivery in self.machine.deliveries(self.id) {
            match delivery {
                Delivery::Listener(listener) => self.listen(listener),
                Delivery::Connection(socket) => self.admit(socket),
            }
        }
        let now = self.core.router.now();
        while let Some((listener, _)) = self.resting.pop_if(|(_, until)| *until <= now) {
            self.listen(listener);
        }
    }

    fn listen(&mut self, listener: Arc<Socket>) {
        if let Err(error) = self.driver.listen(Arc::clone(&listener)) {
            self.on_accept_failed(listener, &error);
        }
    }

    fn on_accept_failed(&mut self, listener: Arc<Socket>, error: &io::Error) {
        // That is how a listener fails once it has been shut.
        if error.kind() != ErrorKind::InvalidInput {
            log::warn!("Cannot accept a connection: {error}");
            self.resting.push((listener, self.machine.mono_millis() + ACCEPT_REST));
        }
    }

    fn on_accepted(&mut self, socket: Socket) {
        if !socket.local_addr().is_ok_and(|address| address.is_unix()) {
            return self.admit(socket);
        }
        // The kernel spreads only TCP connections over listeners.
        self.unix_connections += 1;
        let core = ShardId((self.unix_connections % self.machine.cores()) as u8);
        self.machine.deliver(core, Delivery::Connection(socket));
    }

    fn admit(&mut self, socket: Socket) {
        // It fails if the client has already gone.
        let Ok(peer) = describe(&socket) else { return };
        let (router, is_tcp) = (&mut self.core.router, !peer.over_unix_socket);
        match router.on_accepted(self.driver.vacant_slot(), peer, self.machine.mono_millis()) {
            Err(refusal) => _ = socket.send_with_flags(refusal.as_bytes(), libc::MSG_DONTWAIT),
            Ok(()) => {
                if is_tcp {
                    keep_alive(&socket, &router.control().config);
                }
                self.driver.open(socket);
            }
        }
    }
}

fn describe(socket: &Socket) -> io::Result<Peer> {
    let (local, descriptor) = (socket.local_addr()?, socket.as_raw_fd());
    if let Some(path) = local.as_pathname() {
        let address = format!("{}:0", path.display());
        let local_address = address.clone();
        return Ok(Peer {
            address,
            local_address,
            descriptor,
            over_unix_socket: true,
            is_local: true,
        });
    }
    let ends: Option<(SocketAddr, _)> = socket.peer_addr()?.as_socket().zip(local.as_socket());
    let (remote, local) = ends.ok_or(ErrorKind::Unsupported)?;
    Ok(Peer {
        address: remote.to_string(),
        local_address: local.to_string(),
        descriptor,
        over_unix_socket: false,
        is_local: remote.ip().is_loopback(),
    })
}

/// A dead peer is noticed after about twice `tcp-keepalive`, as in Redis.
fn keep_alive(socket: &Socket, config: &Config) {
    if config.tcp_keepalive > 0 {
        let seconds = |seconds: u32| Duration::from_secs(seconds.max(1).into());
        let probes = TcpKeepalive::new()
            .with_time(seconds(config.tcp_keepalive))
            .with_interval(seconds(config.tcp_keepalive / 3))
            .with_retries(3);
        _ = socket.set_tcp_keepalive(&probes);
    }
}
