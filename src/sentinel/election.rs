//! Agreeing that a primary is down, and choosing the one sentinel that replaces it in an epoch.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::address::Address;
use super::contact::Contact;
use super::failover::Failover;
use super::group::{Group, Member, URGENT_AFTER};
use super::link::Request;
use super::local::{Epoch, Local};
use super::settings::times;
use crate::base::{Millis, MonoMillis};
use crate::protocol::resp::client::Reply;

/// A peer that disagrees just after the primary went down is likely to agree a moment later.
const URGENT_ASK_PERIOD: Millis = Millis(20);
/// Sentinels see a crash at the same moment. They start in the order of their IDs, this far apart,
/// so that the first has time to save its vote and ask the others.
const STAGGER: Millis = Millis(100);
/// Groups that fail within this time share an epoch, since Redis refuses a vote in any but the
/// highest that it has seen.
const SHARED_EPOCH: Millis = Millis(200);
const MAX_QUICK_RETRIES: u32 = 3;

/// The last vote that this sentinel gave in a group.
pub(super) struct Vote {
    pub epoch: Epoch,
    /// The file keeps only the epoch.
    pub leader: Option<String>,
    pub is_durable: bool,
}

#[derive(Default)]
pub(super) struct Candidacy {
    not_before: MonoMillis,
    quick_retries: u32,
}

pub(super) struct Peer {
    pub id: String,
    pub contact: Contact,
    pub last_hello: MonoMillis,
    /// When the peer last said that the primary is down, unless it has since said otherwise.
    pub says_down: Option<MonoMillis>,
    /// The epoch of the peer's last vote, and the candidate if the peer remembers.
    pub vote: (Epoch, Option<String>),
    /// The last epoch in which the peer answered a request for its vote.
    answered_in: Epoch,
    asked: Option<MonoMillis>,
}

pub(super) enum Outcome {
    Open,
    Won,
    /// Another sentinel may have won.
    Lost,
    /// Nobody can reach a majority.
    Split,
}

impl Peer {
    pub fn new(id: String, address: Address, now: MonoMillis) -> Self {
        Self {
            id,
            contact: Contact::new(address, now),
            last_hello: now,
            says_down: None,
            vote: (0, None),
            answered_in: 0,
            asked: None,
        }
    }

    pub fn on_connected(&mut self, local_ip: IpAddr, local: &mut Local) {
        self.contact.link.greet(local_ip, "cmd", None, local);
        self.asked = None;
    }

    fn is_being_asked(&self) -> bool {
        self.contact.link.pending().any(|request| matches!(request, Request::Opinion { .. }))
    }

    /// For when the primary changes. An answer that is on its way is about the old one.
    pub fn forget_opinion(&mut self, local: &mut Local) {
        (self.says_down, self.asked) = (None, None);
        if self.is_being_asked() {
            self.contact.link.close(local);
        }
    }

    pub fn on_received(&mut self, bytes: &[u8], local: &mut Local) {
        for reply in self.contact.link.receive(bytes, &self.contact.address, local) {
            match reply {
                (Some(Request::Ping), reply) => self.contact.on_ping_reply(&reply, local.now),
                (Some(Request::Opinion { vote_in }), Reply::Array(opinion)) => {
                    let [Reply::Integer(down), Reply::Text(leader), Reply::Integer(epoch)] =
                        &opinion[..]
                    else {
                        continue;
                    };
                    self.says_down = (*down == 1).then_some(local.now);
                    if let Some(asked_in) = vote_in {
                        self.answered_in = asked_in;
                        self.vote = (*epoch, Some(leader.clone()).filter(|leader| leader != "*"));
                    }
                }
                _ => {}
            }
        }
    }
}

impl Group {
    pub fn majority(&self) -> usize {
        self.peers.len().div_ceil(2) + 1
    }

    pub fn raise_epoch(&self, epoch: Epoch, local: &mut Local) {
        if epoch > local.epoch {
            (local.epoch, local.must_save) = (epoch, true);
            self.notify("+new-epoch", epoch.to_string(), local);
        }
    }

    /// Gives `candidate` the vote of `epoch`, if it is still to be had.
    pub fn vote_for(&mut self, candidate: &str, epoch: Epoch, local: &mut Local) {
        self.raise_epoch(epoch, local);
        if epoch <= self.vote.epoch.max(self.config_epoch) {
            return;
        }
        self.vote = Vote { epoch, leader: Some(candidate.into()), is_durable: false };
        local.must_save = true;
        self.notify("+vote-for-leader", format!("{candidate} {epoch}"), local);
        // The candidate gets the time for a whole failover before this sentinel tries one.
        let jitter = Millis(local.rng.u64(..1000));
        self.candidacy.not_before = local.now + times(self.settings.failover_timeout, 2) + jitter;
    }

    pub fn count_opinions(&mut self, local: &mut Local) {
        let lifetime = times(local.timings.ask_period, 5);
        let is_down = self.primary.contact.is_down();
        for peer in &mut self.peers {
            peer.says_down.take_if(|at| !is_down || local.since(*at) > lifetime);
        }
        let agreeing = 1 + self.peers.iter().filter(|peer| peer.says_down.is_some()).count();
        let quorum = self.settings.quorum;
        match (is_down && agreeing >= quorum as usize, self.agreed_down_since) {
            (true, None) => {
                self.agreed_down_since = Some(local.now);
                self.warn_with("+odown", &format!("#quorum {agreeing}/{quorum}"), local);
            }
            (false, Some(_)) => {
                self.agreed_down_since = None;
                self.warn("-odown", Member::Primary, local);
            }
            _ => {}
        }
    }

    pub fn ask_peers(&mut self, local: &mut Local) {
        let Some(down_since) = self.primary.contact.down_since else { return };
        let vote_in = self.failover.as_ref().and_then(Failover::election);
        let vote_in = vote_in.filter(|_| self.vote.is_durable);
        let primary = self.primary.address();
        for peer in &mut self.peers {
            let is_urgent = peer.says_down.is_none() && local.since(down_since) < URGENT_AFTER;
            let period = if is_urgent { URGENT_ASK_PERIOD } else { local.timings.ask_period };
            let is_before_election = |at| self.failover.is_some_and(|it| at <= it.since);
            let has_no_ballot = vote_in.is_some_and(|epoch| peer.answered_in != epoch)
                && !peer.contact.link.pending().any(|sent| sent == Request::Opinion { vote_in })
                && peer.asked.is_none_or(is_before_election);
            let is_due = !peer.is_being_asked() && local.is_due(peer.asked, period);
            if !peer.contact.link.has_room() || !(is_due || has_no_ballot) {
                continue;
            }
            peer.asked = Some(local.now);
            let words = [
                "SENTINEL".into(),
                "is-master-down-by-addr".into(),
                primary.shown(&local.options),
                primary.port.to_string(),
                vote_in.unwrap_or(local.epoch).to_string(),
                vote_in.map_or("*".into(), |_| local.id.clone()),
            ];
            let words = words.each_ref().map(String::as_bytes);
            peer.contact.link.send(Request::Opinion { vote_in }, &words, None, local);
        }
    }

    pub fn start_failover_if_due(&mut self, local: &mut Local) {
        let Some(since) = self.agreed_down_since.filter(|_| self.failover.is_none()) else {
            return;
        };
        let is_ahead = |peer: &&Peer| peer.id < local.id && peer.contact.is_reachable();
        let delay = times(STAGGER, self.peers.iter().filter(is_ahead).count() as u64);
        if local.now >= since.max(self.candidacy.not_before) + delay {
            self.start_failover(false, local);
        }
    }

    /// Begins a failover in a new epoch. A forced one needs no votes.
    pub fn start_failover(&mut self, is_forced: bool, local: &mut Local) {
        let spent = self.vote.epoch.max(self.config_epoch);
        let shared = local.own_epoch.filter(|&(epoch, at)| {
            epoch == local.epoch && epoch > spent && local.since(at) < SHARED_EPOCH
        });
        let fresh = local.epoch.max(spent).checked_add(1).map(|epoch| (epoch, local.now));
        let Some((epoch, at)) = shared.or(fresh) else { return };
        local.own_epoch = Some((epoch, at));
        self.raise_epoch(epoch, local);
        self.warn("+try-failover", Member::Primary, local);
        self.vote_for(&local.id.clone(), epoch, local);
        self.failover = Some(Failover::new(epoch, is_forced, local.now));
    }

    pub fn tally(&self, epoch: Epoch, local: &Local) -> Outcome {
        if self.vote.epoch > epoch {
            return Outcome::Lost;
        }
        let (mut votes, mut unknown) = (BTreeMap::from([(&local.id, 1)]), 0);
        for peer in &self.peers {
            match &peer.vote {
                (voted_in, Some(leader)) if *voted_in == epoch => {
                    *votes.entry(leader).or_default() += 1
                }
                // The peer refused, having seen a higher epoch, so it votes for nobody in this one.
                (voted_in, _) if *voted_in < epoch && peer.answered_in == epoch => {}
                _ => unknown += 1,
            }
        }
        let most = votes.values().copied().max().unwrap_or(0);
        let is_overtaken = self.peers.iter().any(|peer| peer.vote.0 > epoch);
        if votes[&local.id] >= self.majority().max(self.settings.quorum as usize) {
            Outcome::Won
        } else if most + unknown < self.majority() && !is_overtaken {
            Outcome::Split
        } else {
            Outcome::Open
        }
    }

    /// After a split vote no leader is at work, so there is no failover to wait out.
    pub fn retry_soon(&mut self, local: &mut Local) {
        if self.candidacy.quick_retries < MAX_QUICK_RETRIES {
            self.candidacy.quick_retries += 1;
            self.candidacy.not_before = local.now + Millis(local.rng.u64(100..600));
        }
    }
}
