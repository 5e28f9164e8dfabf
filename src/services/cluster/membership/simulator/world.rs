//! Nodes, the network between them and their files, under one clock.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use bytes::Bytes;
use fastrand::Rng;

use crate::base::{Millis, MonoMillis, Slot, UnixMillis};
use crate::control::Config;
use crate::services::cluster::membership::NodeHost;
use crate::services::cluster::membership::{Action, Cluster, LinkId, ServerStatus, Settings};

const EPOCH: i64 = 1_800_000_000_000;
const STEP: Millis = Millis(20);

pub(super) struct Host {
    /// `None` while it is down.
    pub cluster: Option<Cluster>,
    file: String,
    /// Packets pass only between hosts on the same side.
    pub side: u8,
    pub bytes_sent: u64,
}

/// One end of a connection.
type End = (usize, LinkId);

enum Event {
    Dialled(End, usize),
    Bytes(End, Bytes),
    Closed(End),
}

pub(super) struct World {
    pub rng: Rng,
    pub now: MonoMillis,
    pub hosts: Vec<Host>,
    settings: Settings,
    peers: BTreeMap<End, End>,
    /// By the sending and the receiving host, in order.
    in_transit: BTreeMap<(usize, usize), Vec<Event>>,
    /// Out of 256, how likely a pair's packets are to be held up in a step.
    pub congestion: u8,
}

fn ip_of(host: usize) -> IpAddr {
    Ipv4Addr::from(0x0a00_0000 + host as u32).into()
}

impl World {
    /// Gives `primaries` of the hosts equal shares of the slots, and has all meet the first.
    pub(super) fn new(seed: u64, hosts: usize, primaries: usize, timeout: Millis) -> Self {
        let settings =
            Settings::of(&Config { cluster_node_timeout: timeout.0, ..Config::default() });
        let (rng, now, (peers, in_transit)) =
            (Rng::with_seed(seed), MonoMillis(0), Default::default());
        let host = |_| Host { cluster: None, file: String::new(), side: 0, bytes_sent: 0 };
        let mut world = Self {
            rng,
            now,
            hosts: (0..hosts).map(host).collect(),
            settings,
            peers,
            in_transit,
            congestion: 0,
        };
        for index in 0..hosts {
            world.start(index);
            let cluster = world.cluster(index);
            let share = Slot::all().filter(|slot| slot.index() * primaries / Slot::COUNT == index);
            cluster.change_slots(share, true).unwrap();
            cluster.set_first_epoch(index as u64 + 1).unwrap();
            assert!(index == 0 || cluster.meet(ip_of(0), 6379, None));
        }
        world
    }

    pub(super) fn cluster(&mut self, index: usize) -> &mut Cluster {
        self.hosts[index].cluster.as_mut().unwrap()
    }

    pub(super) fn running(&self) -> impl Iterator<Item = (usize, &Cluster)> + Clone {
        let hosts = self.hosts.iter().enumerate();
        hosts.filter_map(|(index, host)| Some((index, host.cluster.as_ref()?)))
    }

    pub(super) fn start(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        let load =
            || Cluster::load(&host.file, self.settings.clone(), self.rng.fork(), self.now).unwrap();
        host.cluster.get_or_insert_with(load);
    }

    pub(super) fn crash(&mut self, index: usize) {
        self.hosts[index].cluster = None;
        // What it had been sent is lost, and the numbers of its links will be used again.
        self.in_transit.retain(|(_, to), _| *to != index);
        self.in_transit.values_mut().for_each(|events| {
            events.retain(|event| !matches!(event, Event::Dialled((from, _), _) if *from == index));
        });
        let ends = Vec::from_iter(self.peers.keys().copied().filter(|(host, _)| *host == index));
        ends.into_iter().for_each(|end| self.hang_up(end));
    }

    pub(super) fn step(&mut self) {
        self.now = self.now + STEP;
        let unix = UnixMillis(EPOCH + self.now.0 as i64);
        self.hosts
            .iter_mut()
            .flat_map(|host| &mut host.cluster)
            .for_each(|it| it.set_time(self.now, unix));
        let passes = |(from, to): &(usize, usize), _: &mut _| {
            self.hosts[*from].side == self.hosts[*to].side && self.rng.u8(..) >= self.congestion
        };
        let arrived = Vec::from_iter(self.in_transit.extract_if(.., passes));
        arrived.into_iter().flat_map(|(_, events)| events).for_each(|event| self.deliver(event));
        for index in 0..self.hosts.len() {
            let Some(cluster) = &mut self.hosts[index].cluster else { continue };
            cluster.advance(ServerStatus {
                offset: 1,
                is_linked: true,
                data_age: Some(Millis(0)),
                final_offset: Some(1),
                ..ServerStatus::default()
            });
            cluster.take_lost_slots();
            while let Some(action) = self.cluster(index).poll() {
                self.act(index, action);
            }
        }
    }

    /// Says how long that took.
    pub(super) fn run_until(
        &mut self,
        limit: Millis,
        mut is_done: impl FnMut(&mut Self) -> bool,
    ) -> Option<Millis> {
        let started = self.now;
        while !is_done(self) {
            if self.now - started > limit {
                return None;
            }
            (0..5).for_each(|_| self.step());
        }
        Some(self.now - started)
    }

    fn act(&mut self, index: usize, action: Action) {
        match action {
            Action::Save(text) => self.hosts[index].file = text,
            Action::Connect(link, to, _) => {
                let NodeHost::Ip(IpAddr::V4(ip)) = to else { unreachable!() };
                let to = (ip.to_bits() & 0xff_ffff) as usize;
                self.post(index, to, Event::Dialled((index, link), to));
            }
            Action::Send(link, bytes) => {
                self.hosts[index].bytes_sent += bytes.len() as u64;
                self.cluster(index).on_sent(link, bytes.len());
                if let Some(&to) = self.peers.get(&(index, link)) {
                    self.post(index, to.0, Event::Bytes(to, bytes));
                }
            }
            Action::Close(link) => self.hang_up((index, link)),
            Action::Deliver(_) => {}
        }
    }

    fn deliver(&mut self, event: Event) {
        match event {
            Event::Dialled(end @ (from, link), to) if self.cluster(from).link(link).is_some() => {
                let listener = self.hosts[to].cluster.as_mut();
                match listener.and_then(|it| it.on_accepted(ip_of(to), ip_of(from))) {
                    None => self.cluster(from).on_closed(link),
                    Some(accepted) => {
                        self.peers.extend([(end, (to, accepted)), ((to, accepted), end)]);
                        self.cluster(from).on_connected(link, ip_of(from));
                    }
                }
            }
            Event::Dialled(..) => {}
            Event::Bytes((to, link), bytes) => self.cluster(to).on_received(link, &bytes),
            Event::Closed((to, link)) => self.cluster(to).on_closed(link),
        }
    }

    fn hang_up(&mut self, end: End) {
        if let Some(other) = self.peers.remove(&end) {
            self.peers.remove(&other);
            self.post(end.0, other.0, Event::Closed(other));
        }
    }

    fn post(&mut self, from: usize, to: usize, event: Event) {
        if matches!(event, Event::Dialled(..)) || self.hosts[to].cluster.is_some() {
            self.in_transit.entry((from, to)).or_default().push(event);
        }
    }
}
