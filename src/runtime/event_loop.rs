//! A core's thread: sockets in, a turn, sockets out.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};

use super::driver::{Alarm, Arrival, Driver};
use super::listeners::{Listener, Transport};
use super::machine::{Handoff, Machine};
use super::process::Liveness;
use super::tls;
use crate::base::{Clock, Millis, MonoMillis, ShardId};
use crate::control::Config;
use crate::engine::core::{Core, Server};
use crate::engine::router::Router;
use crate::engine::session::Peer;

/// How long a listener is paused after a failed accept, such as for want of file descriptors.
const ACCEPT_PAUSE: Millis = Millis(100);

pub(super) fn run<D: Driver>(id: ShardId, server: Arc<Server>, machine: Arc<Machine>, driver: D) {
    let mut core = Core::new(id, server, Arc::clone(&machine));
    let (paused, arrivals) = Default::default();
    let tls = tls::Layer::new(Arc::clone(&machine));
    let mut sockets = Sockets { id, driver, tls, machine, paused, arrivals, unix_connections: 0 };
    sockets.exchange(&mut core.router, None);
    let mut liveness = Liveness::of_this_thread();
    loop {
        liveness.begin_turn();
        core.turn(&mut |router| sockets.exchange(router, None));
        sockets.run_actions(&mut core.router);
        let sleeps = !sockets.machine.is_stopping() && !sockets.tls.has_work() && core.try_sleep();
        let alarm = sleeps.then(|| Alarm { at: core.deadline(), now: core.router.now() });
        if sleeps {
            liveness.fall_asleep();
        }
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
    tls: tls::Layer,
    machine: Arc<Machine>,
    paused: Vec<(Arc<Listener>, MonoMillis)>,
    arrivals: Vec<Arrival>,
    unix_connections: usize,
}

impl<D: Driver> Sockets<D> {
    #[inline]
    fn run_actions(&mut self, router: &mut Router) {
        while let Some(token) = router.next_to_delay() {
            // A Unix socket has no such option.
            _ = self.driver.socket(token).set_tcp_nodelay(false);
        }
        self.tls.run_actions(router, &mut self.driver);
    }

    /// Sends, sleeps if there is an alarm, and receives. False once the server is stopping.
    fn exchange(&mut self, router: &mut Router, alarm: Option<Alarm>) -> bool {
        self.run_actions(router);
        self.driver.poll(alarm, &mut self.tls.events_for(router), &mut self.arrivals);
        self.tls.check_handshakes(router);
        for arrival in std::mem::take(&mut self.arrivals) {
            match arrival {
                Arrival::Connection(socket, Transport::Plain) => self.on_accepted(socket, router),
                Arrival::Connection(socket, Transport::Tls) => _ = self.admit_tls(socket, router),
                Arrival::Failure(listener, error) => self.on_accept_failed(listener, &error),
            }
        }
        for handoff in self.machine.handoffs(self.id) {
            match handoff {
                Handoff::Listener(listener) => self.listen(listener),
                Handoff::Connection(socket) => self.admit(socket, router),
                Handoff::Uplink(socket, session, uplink) => {
                    // If the primary has already gone, reading will show that.
                    let peer = describe(&socket).unwrap_or_default();
                    let (token, now) = (self.driver.next_token(), self.machine.mono_millis());
                    let peer = Peer { uses_tls: session.is_some(), ..peer };
                    router.on_linked(token, peer, uplink, now);
                    if let Some(session) = session {
                        self.tls.open(token, *session, None, now);
                    }
                    keep_alive(&socket, &router.basis().config);
                    self.driver.open(socket);
                }
            }
        }
        while let Some((listener, _)) = self.paused.pop_if(|(_, until)| *until <= router.now()) {
            self.listen(listener);
        }
        !self.machine.is_stopping()
    }

    fn listen(&mut self, listener: Arc<Listener>) {
        if let Err(error) = self.driver.listen(Arc::clone(&listener)) {
            self.on_accept_failed(listener, &error);
        }
    }

    fn on_accept_failed(&mut self, listener: Arc<Listener>, error: &io::Error) {
        // That is how a listener fails once it has been shut.
        if error.kind() != ErrorKind::InvalidInput {
            log::warn!("Cannot accept a connection: {error}");
            self.paused.push((listener, self.machine.mono_millis() + ACCEPT_PAUSE));
        }
    }

    fn on_accepted(&mut self, socket: Socket, router: &mut Router) {
        if !socket.local_addr().is_ok_and(|address| address.is_unix()) {
            return self.admit(socket, router);
        }
        // The kernel spreads only TCP connections over listeners.
        self.unix_connections += 1;
        let core = ShardId((self.unix_connections % self.machine.cores()) as u8);
        self.machine.hand_off(core, Handoff::Connection(socket));
    }

    fn admit(&mut self, socket: Socket, router: &mut Router) {
        // This fails if the client has already gone.
        let Ok(peer) = describe(&socket) else { return };
        let is_tcp = !peer.over_unix_socket;
        match router.on_accepted(self.driver.next_token(), peer, self.machine.mono_millis()) {
            Err(refusal) => _ = socket.send_with_flags(refusal.as_bytes(), libc::MSG_DONTWAIT),
            Ok(()) => {
                if is_tcp {
                    keep_alive(&socket, &router.basis().config);
                }
                self.driver.open(socket);
            }
        }
    }

    /// The connection counts against `maxclients` from before its handshake.
    fn admit_tls(&mut self, socket: Socket, router: &mut Router) -> io::Result<()> {
        let peer = Peer { uses_tls: true, ..describe(&socket)? };
        let session = self.machine.tls()?.accept(tls::Peers::Clients)?;
        let (token, now) = (self.driver.next_token(), self.machine.mono_millis());
        let refusal = router.on_accepted(token, peer, now).err();
        if refusal.is_none() || self.tls.has_room_for_refusal() {
            keep_alive(&socket, &router.basis().config);
            self.tls.open(token, session, refusal, now);
            self.driver.open(socket);
        }
        Ok(())
    }
}

pub(super) fn describe(socket: &Socket) -> io::Result<Peer> {
    let local = socket.local_addr()?;
    let peer = Peer { descriptor: socket.as_raw_fd(), ..Peer::default() };
    if let Some(path) = local.as_pathname() {
        let address = format!("{}:0", path.display());
        let local_address = address.clone();
        return Ok(Peer { address, local_address, over_unix_socket: true, is_local: true, ..peer });
    }
    let ends: Option<(SocketAddr, _)> = socket.peer_addr()?.as_socket().zip(local.as_socket());
    let (remote, local) = ends.ok_or(ErrorKind::Unsupported)?;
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
