//! `maxmemory-clients`: one budget for what all connections hold, kept by closing the largest.

use std::cmp::Reverse;

use super::{Router, occupant};
use crate::base::sync::Ordering::Relaxed;
use crate::base::sync::lock;
use crate::engine::context::Traffic;
use crate::engine::session::ClientInfo;

impl Router {
    /// Notes what a connection holds now, and evicts clients if that makes too much.
    #[inline]
    pub fn charge(&mut self, token: usize) {
        if let Some(limit) = self.client_memory_limit {
            self.charge_within(token, limit);
        }
    }

    #[inline(never)]
    fn charge_within(&mut self, token: usize, limit: usize) {
        let connection = occupant(&mut self.connections, token);
        let now = connection.memory_usage() as u64;
        let before = connection.info.charge.get();
        if now == before {
            return;
        }
        connection.info.charge.set(now);
        self.tally().client_bytes.add(now.wrapping_sub(before));
        let routers = self.server.routers.iter();
        if now > before && routers.map(|one| one.client_bytes.get()).sum::<u64>() > limit as u64 {
            self.evict_clients(limit as u64, |info| info.charge.get());
        }
    }

    /// For a connection that is closing.
    pub(super) fn discharge(&mut self, token: usize) {
        let charge = occupant(&mut self.connections, token).info.charge.get();
        self.tally().client_bytes.add(charge.wrapping_neg());
    }

    /// Marks the largest connections of any router, until the rest fit.
    #[cold]
    fn evict_clients(&mut self, limit: u64, size_of: fn(&ClientInfo) -> u64) {
        let clients = &self.server.clients;
        let mut infos: Vec<_> =
            clients.all().into_iter().map(|info| (size_of(&info), info)).collect();
        let mut total: u64 = infos.iter().map(|(charge, _)| charge).sum();
        // Stable, so that routers which do this at once choose the same.
        infos.sort_by_key(|(charge, _)| Reverse(*charge));
        for (charge, info) in infos {
            if total <= limit {
                break;
            } else if lock(&info.session).is_evictable() {
                total -= charge;
                info.evicted.store(true, Relaxed);
                clients.note_eviction();
            }
        }
        self.close_evicted();
    }

    /// Closes its own connections that any router has marked, and heeds a new limit.
    #[inline]
    pub(super) fn review_clients(&mut self) {
        if self.evictions_seen != self.server.clients.evictions() {
            self.close_evicted();
        }
        let limit = self.basis.config.client_memory_limit();
        if std::mem::replace(&mut self.client_memory_limit, limit) != limit {
            self.charge_all();
        }
    }

    #[cold]
    fn charge_all(&mut self) {
        let Some(limit) = self.client_memory_limit else { return };
        // Nobody is evicted until all are counted.
        for token in 0..self.connections.len() {
            if self.connections[token].is_some() {
                self.charge_within(token, usize::MAX);
            }
        }
        // Other routers may not have charged theirs yet.
        self.evict_clients(limit as u64, |info| info.memory_usage(&lock(&info.session)) as u64);
    }

    #[cold]
    fn close_evicted(&mut self) {
        self.evictions_seen = self.server.clients.evictions();
        (0..self.connections.len()).for_each(|token| self.close_if_evicted(token));
    }

    pub(super) fn close_if_evicted(&mut self, token: usize) {
        if self.connections[token].as_ref().is_some_and(|one| one.info.evicted.load(Relaxed)) {
            let offence = "held the most when clients passed maxmemory-clients";
            self.expel(token, Some(Traffic::EvictedClients), offence);
        }
    }
}
