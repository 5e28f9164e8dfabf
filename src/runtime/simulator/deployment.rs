//! Several servers that replicate each other through delays, partitions, crashes and changes of role.
//!
//! Any server may be promoted at any time, so histories fork. Two things must hold all the same: no
//! two servers are ever at one offset of one replication ID with different data, and once the
//! network is healed and all follow one primary, all have its data.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::disk::SimulatedDisk;
use super::instance::{Client, Instance};
use super::network::End;
use super::power_cuts::random_write;
use super::solo::State;
use crate::base::{Endpoint, UnixMillis};
use crate::control::Config;
use crate::control::config::DisklessLoad;
use crate::services::replication::Link;

const SERVERS: usize = 3;
const EVENTS: usize = 40;

struct Member {
    instance: Instance,
    client: Client,
    config: Config,
    is_cut_off: bool,
}

struct Deployment {
    rng: Rng,
    members: Vec<Member>,
    /// Each with the servers at its two ends.
    connections: Vec<([usize; 2], End)>,
    seen: BTreeMap<(String, u64), State>,
}

pub(super) fn run(seed: u64) {
    let rng = Rng::with_seed(seed);
    let mut deployment =
        Deployment { rng, members: Vec::new(), connections: Vec::new(), seen: BTreeMap::new() };
    for index in 0..SERVERS {
        let member = deployment.new_member(index);
        deployment.members.push(member);
    }
    for _ in 0..EVENTS {
        deployment.disturb();
        (0..deployment.rng.usize(..150)).for_each(|_| deployment.make_move());
    }
    deployment.converge();
}

impl Deployment {
    fn new_member(&mut self, index: usize) -> Member {
        let loads = [DisklessLoad::Disabled, DisklessLoad::SwapDb, DisklessLoad::FlushDb];
        let config = Config {
            port: index as u16,
            replicaof: (index > 0).then(|| Endpoint { host: "server".into(), port: 0 }),
            save: Vec::new(),
            appendonly: self.rng.u8(..4) == 0,
            repl_diskless_sync: self.rng.bool(),
            repl_diskless_sync_delay: 0,
            repl_diskless_load: loads[self.rng.usize(..loads.len())],
            repl_ping_replica_period: 1,
            repl_timeout: 3,
            ..Config::default()
        };
        self.start(config, SimulatedDisk::default())
    }

    fn start(&mut self, config: Config, disk: SimulatedDisk) -> Member {
        let mut instance =
            Instance::start(config.clone(), disk, UnixMillis(1_000_000), self.rng.fork());
        assert_eq!(instance.machine.failure.take(), None);
        Member { client: instance.connect(), instance, config, is_cut_off: false }
    }

    fn disturb(&mut self) {
        let (index, other) = (self.rng.usize(..SERVERS), self.rng.usize(..SERVERS));
        let member = &mut self.members[index];
        match self.rng.u8(..20) {
            0 | 1 => member.client.send("REPLICAOF NO ONE"),
            2..=5 if index != other => member.client.send(&format!("REPLICAOF server {other}")),
            6 => member.is_cut_off ^= true,
            7 => member.client.send("CLIENT KILL TYPE replica"),
            8 | 9 => member.client.send("BGSAVE"),
            10 => member.client.send("FAILOVER TIMEOUT 200"),
            // Rounds of its primary's stream that are in flight become stale.
            12..=16 => (0..9).for_each(|_| member.client.send("CONFIG SET lfu-log-factor 9")),
            11 => {
                // It comes back in the role that it had, with whatever its disk has kept.
                let replicaof =
                    member.instance.server.state.basis.current().config.replicaof.clone();
                let config = Config { replicaof, ..member.config.clone() };
                let disk = member.instance.machine.disk.after_power_cut(&mut self.rng);
                self.members[index] = self.start(config, disk);
            }
            _ => {}
        }
        for member in &self.members {
            for _ in 0..self.rng.usize(..4) {
                let [first, second] = [(); 2].map(|()| random_write(&mut self.rng));
                let commands = ["MULTI", &first, "SELECT 1", &second, "SELECT 0", "EXEC"];
                commands[if self.rng.bool() { 0..6 } else { 1..2 }]
                    .iter()
                    .for_each(|it| member.client.send(it));
            }
        }
    }

    fn make_move(&mut self) {
        for from in 0..SERVERS {
            for (to, end) in self.members[from].instance.machine.dialled.take() {
                self.members[usize::from(to)].instance.accept(end.opposite(), "server");
                self.connections.push(([from, to.into()], end));
            }
        }
        self.connections.retain(|(_, end)| std::rc::Rc::strong_count(&end.incoming) > 1);
        for (ends, end) in &self.connections {
            for direction in [&end.incoming, &end.outgoing] {
                if ends.iter().all(|end| !self.members[*end].is_cut_off) && self.rng.bool() {
                    let direction = &mut *direction.borrow_mut();
                    let all = direction.in_transit.len();
                    let len = if self.rng.bool() { all } else { self.rng.usize(..=all) };
                    direction.arrived.extend(direction.in_transit.drain(..len));
                }
            }
        }
        let millis = self.rng.u64(..4);
        for index in 0..SERVERS {
            let instance = &mut self.members[index].instance;
            (0..3).for_each(|_| instance.make_move());
            instance.machine.pass(millis);
            if self.rng.u8(..8) == 0 {
                self.check_history(index);
            }
        }
    }

    fn check_history(&mut self, index: usize) {
        let instance = &self.members[index].instance;
        assert!(
            !instance.server.state.service::<Link>().has_halted(),
            "a primary's command has failed"
        );
        let history = &instance.server.state.journal.lock().history;
        // Between the shards' steps and the commit, the data is ahead of the offset.
        if history.backlog().is_some() && instance.server.order.is_empty() {
            let (point, state) = ((history.id().into(), history.offset()), instance.state());
            assert!(
                *self.seen.entry(point).or_insert(state.clone()) == state,
                "two histories have joined"
            );
        }
    }

    fn converge(&mut self) {
        self.members.iter_mut().for_each(|member| member.is_cut_off = false);
        for moves in 0..20_000 {
            // A failover or a load refuses these for a while.
            if moves % 500 == 0 {
                self.members[0].client.send("REPLICAOF NO ONE");
                self.members[1].client.send("REPLICAOF server 0");
                self.members[2].client.send("REPLICAOF server 1");
            }
            self.make_move();
            let view = |member: &Member| {
                let state = &member.instance.server.state;
                let history = &state.journal.lock().history;
                (history.id().to_owned(), history.offset(), member.instance.state())
            };
            let is_linked =
                |member: &Member| member.instance.server.state.service::<Link>().is_up();
            let [primary, replicas @ ..] = &self.members[..] else { unreachable!() };
            if moves > 100 && replicas.iter().all(|it| is_linked(it) && view(it) == view(primary)) {
                return;
            }
        }
        panic!("the replicas never converge");
    }
}
