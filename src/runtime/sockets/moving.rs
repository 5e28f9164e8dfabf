//! Giving busy connections to a core that has less to do.

use std::time::Duration;

use nix::time::ClockId;

use super::Sockets;
use crate::base::{Clock, Millis, MonoMillis, ShardId};
use crate::engine::keyspace::Recipient;
use crate::engine::router::Router;
use crate::runtime::balance::{self, Verdict};
use crate::runtime::driver::Driver;
use crate::runtime::machine::Handoff;

/// A connection that has not come to a point where it can leave by then stays.
const DEPARTURE_TIME: Millis = Millis(100);

/// The connections that have been chosen to leave.
#[derive(Default)]
pub(super) struct Departures {
    clients: Vec<Recipient>,
    to: ShardId,
    deadline: MonoMillis,
}

impl Departures {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.clients.is_empty()
    }
}

impl<D: Driver> Sockets<D> {
    #[inline(never)]
    pub(super) fn sample_load(&mut self, router: &mut Router) {
        let (loads, now) = (&self.machine.loads, router.now());
        let used = ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
        let busy = self.meter.sample(now, used.unwrap_or_default());
        loads.publish(self.id, busy);
        let idlest = loads.idlest(self.other_cores().filter(|it| !self.is_stuck(*it, now)), now);
        match (self.imbalance.on_sample(busy, idlest.map(|(_, busy)| busy)), idlest) {
            (Verdict::Count, _) => _ = router.survey(),
            (Verdict::Choose, Some((to, other_busy))) if self.departures.is_empty() => {
                let clients = balance::choose(router.survey(), (busy, other_busy), now);
                if !clients.is_empty() && loads.claim(to, now) {
                    // The turn that has just ended may have been a long one.
                    let deadline = self.machine.mono_millis() + DEPARTURE_TIME;
                    self.departures = Departures { clients, to, deadline };
                }
            }
            _ => {}
        }
    }

    #[inline(never)]
    pub(super) fn advance_moves(&mut self, router: &mut Router) {
        if self.is_stuck(self.departures.to, self.machine.mono_millis()) {
            return self.cancel_moves(router);
        }
        let mut clients = std::mem::take(&mut self.departures.clients);
        clients.retain(|client| !self.try_move(*client, router));
        self.departures.clients = clients;
        if router.now() > self.departures.deadline {
            self.cancel_moves(router);
        }
    }

    pub fn cancel_moves(&mut self, router: &mut Router) {
        self.departures.clients.drain(..).for_each(|client| router.cancel_move(client));
    }

    fn try_move(&mut self, client: Recipient, router: &mut Router) -> bool {
        let (old, to) = (client.token as usize, self.departures.to);
        if !(router.prepare_move(client) && self.driver.is_quiet(old) && self.tls.is_quiet(old)) {
            return false;
        }
        let token = self.machine.loads.token_on(to);
        let Some(carried) = router.send_off(old, (to, token.index)) else { return false };
        log::debug!("Moving client id={} to core {}", client.id, to.index());
        let (session, socket) = (self.tls.take(old).map(Box::new), self.driver.take(old));
        self.machine.hand_off(to, Handoff::Connection(token, socket, session, carried));
        true
    }
}
