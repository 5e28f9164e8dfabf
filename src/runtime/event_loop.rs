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
use crate::node::{Core, Router, Server};

/// How long a listener rests after a failed accept, such as for want of file descriptors.
const ACCEPT_REST: Millis = Millis(100);

pub(super) fn run<D: Driver>(id: ShardId, server: Arc<Server>, machine: Arc<Machine>, driver: D) {
    let mut core = Core::new(id, server, Arc::clone(&machine));
    let (resting, arrivals) = Default::default();
    let mut sockets = Sockets { id, driver, machine, resting, arrivals, unix_connections: 0 };
    sockets.exchange(&mut core.router, None);
    loop {
        core.turn(&mut |router| sockets.exchange(router, None));
        sockets.carry_out(&mut core.router);
        let sleeps = !sockets.machine.is_stopping() && core.try_sleep();
        let alarm = sleeps.then(|| Alarm { at: core.deadline(), now: core.router.now() });
        if !sockets.exchange(&mut core.router, alarm) {
            return;
        } else if sleeps {
            core.rise();
        }
    }
}

struct Sockets<D> {
    id: ShardId,
    driver: D,
    machine: Arc<Machine>,
    resting: Vec<(Arc<Socket>, MonoMillis)>,
    arrivals: Vec<Arrival>,
    unix_connections: usize,
}

impl<D: Driver> Sockets<D> {
    #[inline]
    fn carry_out(&mut self, router: &mut Router) {
        while let Some(action) = router.next_action() {
            self.driver.act(action);
        }
    }

    /// Sends, sleeps if there is an alarm, and receives. False once the server is stopping.
    fn exchange(&mut self, router: &mut Router, alarm: Option<Alarm>) -> bool {
        self.carry_out(router);
        self.driver.poll(alarm, router, &mut self.arrivals);
        for arrival in std::mem::take(&mut self.arrivals) {
            match arrival {
                Arrival::Connection(socket) => self.on_accepted(socket, router),
                Arrival::Failure(listener, error) => self.on_accept_failed(listener, &error),
            }
        }
        for delivery in self.machine.deliveries(self.id) {
            match delivery {
                Delivery::Listener(listener) => self.listen(listener),
                Delivery::Connection(socket) => self.admit(socket, router),
                Delivery::Uplink(socket, uplink) => {
                    // If the primary has already gone, reading will show that.
                    let peer = describe(&socket).unwrap_or_default();
                    router.on_linked(
                        self.driver.vacant_slot(),
                        peer,
                        uplink,
                        self.machine.mono_millis(),
                    );
                    keep_alive(&socket, &router.control().config);
                    self.driver.open(socket);
                }
            }
        }
        while let Some((listener, _)) = self.resting.pop_if(|(_, until)| *until <= router.now()) {
            self.listen(listener);
        }
        !self.machine.is_stopping()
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

    fn on_accepted(&mut self, socket: Socket, router: &mut Router) {
        if !socket.local_addr().is_ok_and(|address| address.is_unix()) {
            return self.admit(socket, router);
        }
        // The kernel spreads only TCP connections over listeners.
        self.unix_connections += 1;
        let core = ShardId((self.unix_connections % self.machine.cores()) as u8);
        self.machine.deliver(core, Delivery::Connection(socket));
    }

    fn admit(&mut self, socket: Socket, router: &mut Router) {
        // It fails if the client has already gone.
        let Ok(peer) = describe(&socket) else { return };
        let is_tcp = !peer.over_unix_socket;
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

pub(super) fn describe(socket: &Socket) -> io::Result<Peer> {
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
