//! One core's sockets: what stands between its driver and its router.

mod accepting;
mod moving;

use std::sync::Arc;
use std::time::Duration;

use slab::Slab;
use socket2::Socket;

use self::moving::Departures;
use super::balance::Imbalance;
use super::driver::{Alarm, Driver};
use super::listeners::Listener;
use super::loads::{Meter, Token};
use super::machine::{Handoff, Machine};
use super::peers::{describe, keep_alive};
use super::tls;
use crate::base::{Clock, Millis, MonoMillis, ShardId};
use crate::engine::context::ServerState;
use crate::engine::host::Uplink;
use crate::engine::router::Router;
use crate::engine::session::Peer;

/// A core whose turn has lasted this long is given no connections.
const STUCK_AFTER: Millis = Millis(10);
/// The longest sleep while connections are leaving, since the end of a send does not wake a core.
const DEPARTURE_INTERVAL: Millis = Millis(1);

pub(super) struct Sockets<D> {
    id: ShardId,
    server: Arc<ServerState>,
    machine: Arc<Machine>,
    driver: D,
    tls: tls::Layer,
    listeners: Slab<Arc<Listener>>,
    /// The keys of the listeners that may have connections waiting.
    ready: Vec<usize>,
    paused: Vec<(Arc<Listener>, MonoMillis)>,
    meter: Meter,
    imbalance: Imbalance,
    departures: Departures,
}

impl<D: Driver> Sockets<D> {
    pub fn new(id: ShardId, server: Arc<ServerState>, machine: Arc<Machine>, driver: D) -> Self {
        Self {
            id,
            server,
            tls: tls::Layer::new(Arc::clone(&machine)),
            machine,
            driver,
            listeners: Slab::new(),
            ready: Vec::new(),
            paused: Vec::new(),
            meter: Meter::default(),
            imbalance: Imbalance::default(),
            departures: Departures::default(),
        }
    }

    #[inline]
    pub fn run_actions(&mut self, router: &mut Router) {
        while let Some(token) = router.next_to_delay() {
            // A Unix socket has no such option.
            _ = self.driver.socket(token).set_tcp_nodelay(false);
        }
        self.tls.run_actions(router, &mut self.driver);
    }

    /// Once after each turn.
    #[inline]
    pub fn balance(&mut self, router: &mut Router) {
        if self.meter.on_turn(router.now()) {
            self.accept_for_stuck_cores(router);
            self.sample_load(router);
        }
        if !self.departures.is_empty() {
            self.advance_moves(router);
        }
    }

    /// Sends, and receives nothing.
    pub fn flush(&mut self) {
        self.driver.flush();
    }

    #[inline]
    pub fn may_sleep(&self) -> bool {
        !self.machine.is_stopping() && !self.tls.has_work()
    }

    #[inline]
    pub fn fall_asleep(&mut self, deadline: MonoMillis, busy_poll: Duration) -> Alarm {
        let now = self.machine.mono_millis();
        self.meter.fall_asleep(now);
        self.server.routers[self.id.index()].turn_began_at.set(0);
        let is_moving = !self.departures.is_empty();
        Alarm {
            at: if is_moving { deadline.min(now + DEPARTURE_INTERVAL) } else { deadline },
            now,
            busy_poll,
        }
    }

    /// Sends, sleeps if there is an alarm, and receives. False once the server is stopping.
    pub fn exchange(&mut self, router: &mut Router, alarm: Option<Alarm>) -> bool {
        self.run_actions(router);
        let polled = self.driver.poll(alarm, &mut self.tls.events_for(router), &mut self.ready);
        self.meter.discount(polled);
        self.tls.check_handshakes(router);
        while let Some(key) = self.ready.pop() {
            self.on_listener_ready(key, router);
        }
        for handoff in self.machine.handoffs(self.id) {
            match handoff {
                Handoff::Listener(listener) => self.listen(listener),
                Handoff::Connection(token, socket, session, carried) => {
                    let index = token.index;
                    self.open(token, socket, session);
                    router.on_socket_arrived(index, carried, self.machine.mono_millis());
                }
                Handoff::Uplink(socket, session, uplink) => {
                    self.link(socket, session, uplink, router)
                }
            }
        }
        while let Some((listener, _)) = self.paused.pop_if(|(_, until)| *until <= router.now()) {
            self.listen(listener);
        }
        !self.machine.is_stopping()
    }

    fn open(&mut self, token: Token, socket: Socket, session: Option<Box<tls::Session>>) {
        if let Some(session) = session {
            self.tls.open(token.index, *session, None, self.machine.mono_millis());
        }
        self.driver.open(token, socket);
    }

    fn link(
        &mut self,
        socket: Socket,
        session: Option<Box<tls::Session>>,
        uplink: Uplink,
        router: &mut Router,
    ) {
        // If the primary has already gone, reading will show that.
        let peer = Peer { uses_tls: session.is_some(), ..describe(&socket).unwrap_or_default() };
        let token = self.machine.loads.token_on(self.id);
        router.on_linked(token.index, peer, uplink, self.machine.mono_millis());
        keep_alive(&socket, &router.basis().config);
        self.open(token, socket, session);
    }

    fn other_cores(&self) -> impl Iterator<Item = ShardId> {
        ShardId::all(self.machine.cores()).filter(|core| *core != self.id)
    }

    fn is_stuck(&self, core: ShardId, now: MonoMillis) -> bool {
        let began_at = self.server.routers[core.index()].turn_began_at.get();
        began_at > 0 && now - MonoMillis(began_at) >= STUCK_AFTER
    }
}
