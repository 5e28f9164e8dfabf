//! The machines of a deployment, and the loop that moves time forward.

use std::collections::BTreeMap;
use std::io;
use std::io::ErrorKind;
use std::path::Path;

use super::model::{self, Model, host, messages};
use super::network::{Machine, Network, Packet, Socket};
use super::referee::{Referee, Sender};
use crate::base::{Millis, MonoMillis};
use crate::engine::host::Process;
use crate::engine::session::Peer;
use crate::protocol::resp::client;
use crate::sentinel::file::tests::load;
use crate::sentinel::local::Epoch;
use crate::sentinel::{Action, ConnectionId, Environment, SaveError, ScriptId, Sentinel};

/// How the next saves go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Disk {
    #[default]
    Sound,
    Failing,
    /// The process dies before the file is replaced, or just after.
    CrashesBefore,
    CrashesAfter,
}

#[derive(Default)]
pub struct Host {
    pub sentinel: Option<Sentinel>,
    pub file: String,
    pub disk: Disk,
    saved_vote: Epoch,
    sockets: BTreeMap<Socket, ConnectionId>,
    /// Connections from the test itself, and all that they have been sent.
    consoles: BTreeMap<ConnectionId, Vec<u8>>,
    pub scripts: Vec<(ScriptId, Vec<String>)>,
    pub killed_scripts: Vec<ScriptId>,
}

pub struct World {
    pub now: MonoMillis,
    pub rng: fastrand::Rng,
    pub network: Network,
    pub sentinels: Vec<Host>,
    pub nodes: BTreeMap<Machine, Model>,
    pub referee: Referee,
    /// A fault that the referee must notice.
    pub forgets_votes: bool,
    restarts: BTreeMap<Machine, MonoMillis>,
}

pub struct Nowhere;

impl Environment for Nowhere {
    fn process_times(&self) -> (std::time::Duration, std::time::Duration) {
        Default::default()
    }

    fn process(&self) -> Process {
        Process::default()
    }

    fn unix_micros(&self) -> i64 {
        0
    }

    fn is_executable(&self, _: &Path) -> bool {
        true
    }

    fn read_file(&self, _: &Path) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn replace_file(&self, _: &Path, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }
}

impl World {
    /// A deployment whose sentinels have found everyone. The first node is the primary.
    pub fn new(seed: u64, sentinels: usize, replicas: usize, quorum: usize) -> Self {
        let file = format!(
            "sentinel monitor main {} 6379 {quorum}\nsentinel down-after-milliseconds main 1000\n\
             sentinel failover-timeout main 4000\nsentinel deny-scripts-reconfig no\n",
            host(sentinels)
        );
        let new_host = |_| Host { file: file.clone(), ..Host::default() };
        let mut rng = fastrand::Rng::with_seed(seed);
        let new_node = |at| (at, Model::new(rng.u64(..), (at != sentinels).then_some(sentinels)));
        let mut world = Self {
            now: MonoMillis(1),
            nodes: (sentinels..=sentinels + replicas).map(new_node).collect(),
            rng,
            network: Network::default(),
            sentinels: (0..sentinels).map(new_host).collect(),
            referee: Referee::default(),
            forgets_votes: false,
            restarts: (0..sentinels).map(|machine| (machine, MonoMillis(1))).collect(),
        };
        world.network.most_delay = 2;
        world.run_for(Millis(3000));
        world
    }

    pub fn run_for(&mut self, span: Millis) {
        let end = self.now + span;
        loop {
            let next = (0..self.sentinels.len()).filter_map(|machine| self.deadline(machine));
            let next = next.chain(self.network.next_due()).chain(self.restarts.values().copied());
            self.now = next.fold(end, MonoMillis::min).max(self.now);
            self.step();
            if self.now == end {
                return;
            }
        }
    }

    fn deadline(&self, machine: Machine) -> Option<MonoMillis> {
        let sentinel = self.sentinels[machine].sentinel.as_ref()?;
        Some(sentinel.deadline().max(self.network.runs_at(machine)))
    }

    fn step(&mut self) {
        let now = self.now;
        for (machine, _) in Vec::from_iter(self.restarts.extract_if(.., |_, at| *at <= now)) {
            self.restart(machine);
        }
        self.replicate();
        while let Some((socket, packet)) = self.network.receive(now) {
            match self.network.machine(socket) {
                machine if machine < self.sentinels.len() => self.deliver(machine, socket, packet),
                machine => self.deliver_to_node(machine, socket, packet),
            }
        }
        for machine in 0..self.sentinels.len() {
            if self.deadline(machine).is_some_and(|deadline| deadline <= now) {
                self.turn(machine, |_| {});
            }
        }
    }

    /// Brings each replica's link up to date with the faults.
    fn replicate(&mut self) {
        for machine in self.sentinels.len()..self.sentinels.len() + self.nodes.len() {
            let node = &self.nodes[&machine];
            let Some(at) = node.source else { continue };
            let source = &self.nodes[&at];
            let is_linked = node.is_up
                && source.is_up
                && source.unlinked_since.is_none()
                && self.network.joined_at(machine, at) <= self.now
                && !(node.syncs_slowly && node.unlinked_since.is_some());
            let since = node.unlinked_since.unwrap_or(self.now);
            self.nodes.get_mut(&machine).unwrap().unlinked_since = (!is_linked).then_some(since);
        }
    }

    fn send(&mut self, from: Socket, packet: Packet) {
        self.network.send(from, packet, self.now, &mut self.rng);
    }

    fn deliver_to_node(&mut self, machine: Machine, socket: Socket, packet: Packet) {
        let follows =
            |(_, node): &(_, &Model)| node.source == Some(machine) && node.unlinked_since.is_none();
        let replicas: Vec<_> = self.nodes.iter().filter(follows).map(|(at, _)| *at).collect();
        let node = self.nodes.get_mut(&machine).unwrap();
        let mut packets = Vec::new();
        match packet {
            Packet::Dial if node.is_up => {
                node.sockets.insert(socket, false);
                packets.push((socket, Packet::Accepted));
            }
            Packet::Dial => packets.push((socket, Packet::Closed)),
            Packet::Data(bytes) if node.sockets.contains_key(&socket) => {
                for request in messages(&bytes) {
                    packets.extend(node.serve(socket, &request, &replicas, self.now));
                }
            }
            _ => _ = node.sockets.remove(&socket),
        }
        packets.into_iter().for_each(|(from, packet)| self.send(from, packet));
    }

    fn deliver(&mut self, machine: Machine, socket: Socket, packet: Packet) {
        let Host { sentinel, sockets, .. } = &mut self.sentinels[machine];
        match (packet, sentinel, sockets.get(&socket).copied()) {
            (Packet::Dial, None, _) => self.send(socket, Packet::Closed),
            (Packet::Dial, Some(sentinel), _) => {
                sockets.insert(socket, sentinel.on_accepted(Peer::default()).unwrap());
                self.send(socket, Packet::Accepted);
            }
            (Packet::Accepted, _, Some(id)) => {
                self.turn(machine, |it| it.on_connected(id, host(machine).parse().unwrap()));
            }
            (Packet::Data(bytes), _, Some(id)) => {
                let (first, rest) = bytes.split_at(self.rng.usize(..=bytes.len()));
                self.turn(machine, |it| {
                    [first, rest].iter().for_each(|part| it.on_received(id, part))
                });
            }
            (Packet::Closed, _, Some(id)) => self.turn(machine, |it| it.on_closed(id)),
            _ => {}
        }
    }

    /// Gives a sentinel some facts, if it is running, and carries out its actions.
    pub fn turn(&mut self, machine: Machine, facts: impl FnOnce(&mut Sentinel)) {
        let Some(mut sentinel) = self.sentinels[machine].sentinel.take() else { return };
        sentinel.set_time(self.now);
        facts(&mut sentinel);
        while let Some(action) = sentinel.poll() {
            if let Some(outage) = self.act(machine, &mut sentinel, action) {
                return self.crash(machine, outage);
            }
        }
        self.sentinels[machine].sentinel = Some(sentinel);
    }

    /// Gives the length of the outage, if the process dies.
    fn act(&mut self, machine: Machine, sentinel: &mut Sentinel, action: Action) -> Option<Millis> {
        let majority = self.sentinels.len() / 2 + 1;
        let host = &mut self.sentinels[machine];
        let socket_of =
            |id| host.sockets.iter().find(|(_, it)| **it == id).map(|(socket, _)| *socket);
        match action {
            Action::Save => return host.save(sentinel),
            Action::Connect { connection, host: name, .. } => {
                let socket = self.network.pair(machine, model::machine(&name));
                host.sockets.insert(socket, connection);
                self.send(socket, Packet::Dial);
            }
            Action::Send(id, bytes) => {
                let failover = sentinel.groups["main"].failover.as_ref();
                let failover = failover.filter(|it| !it.is_forced).map(|it| it.epoch);
                let (own_id, saved_vote) = (sentinel.local.id.clone(), host.saved_vote);
                let sender = Sender { machine, id: own_id, saved_vote, failover, majority };
                messages(&bytes).iter().for_each(|message| self.referee.observe(&sender, message));
                sentinel.on_sent(id, bytes.len());
                match socket_of(id) {
                    Some(socket) => self.send(socket, Packet::Data(bytes)),
                    None => host.consoles.entry(id).or_default().extend(bytes),
                }
            }
            Action::Close(id) => {
                let socket = socket_of(id)?;
                host.sockets.remove(&socket);
                self.send(socket, Packet::Closed);
            }
            Action::RunScript(script, command) => host.scripts.push((script, command)),
            Action::KillScript(script) => host.killed_scripts.push(script),
            Action::Exit(_) => return Some(Millis(u64::MAX)),
            Action::Resolve(name) => panic!("{name} is not a machine"),
        }
        None
    }

    pub fn crash(&mut self, machine: Machine, outage: Millis) {
        let sockets: Vec<_> = match self.nodes.get_mut(&machine) {
            Some(node) => {
                node.is_up = false;
                std::mem::take(&mut node.sockets).into_keys().collect()
            }
            None => {
                let host = &mut self.sentinels[machine];
                host.sentinel = None;
                host.consoles.clear();
                std::mem::take(&mut host.sockets).into_keys().collect()
            }
        };
        sockets.into_iter().for_each(|socket| self.send(socket, Packet::Closed));
        self.restarts.insert(machine, self.now + outage);
        self.replicate();
    }

    fn restart(&mut self, machine: Machine) {
        if let Some(node) = self.nodes.get_mut(&machine) {
            (node.is_up, node.run_id) = (true, self.rng.u64(..));
            return;
        }
        let host = &mut self.sentinels[machine];
        let (config, mut saved) = load(&host.file).unwrap();
        if self.forgets_votes {
            saved.groups.values_mut().for_each(|group| group.vote_epoch = 0);
        }
        let seed = self.rng.u64(..);
        host.sentinel = Some(Sentinel::new(config, saved, Box::new(Nowhere), seed, self.now));
    }

    /// Cuts the machines of `side` off from all others.
    pub fn partition(&mut self, side: &[Machine], span: Millis) {
        for other in (0..self.sentinels.len() + self.nodes.len()).filter(|it| !side.contains(it)) {
            side.iter().for_each(|machine| self.network.cut(*machine, other, self.now + span));
        }
    }

    /// Every other fault ends by itself.
    pub fn heal(&mut self) {
        self.network.most_delay = 2;
        self.sentinels.iter_mut().for_each(|host| host.disk = Disk::Sound);
    }

    /// Sends a command on a new connection, which stays open.
    pub fn open_console(&mut self, machine: Machine, command: &str) -> Option<ConnectionId> {
        let mut console = None;
        self.turn(machine, |sentinel| {
            let id = *console.insert(sentinel.on_accepted(Peer::default()).unwrap());
            let words = Vec::from_iter(command.split(' ').map(str::as_bytes));
            sentinel.on_received(id, &client::request(&words));
        });
        console
    }

    /// The words of each message since the last call.
    pub fn read_console(&mut self, machine: Machine, console: ConnectionId) -> Vec<Vec<String>> {
        messages(&self.sentinels[machine].consoles.remove(&console).unwrap_or_default())
    }

    pub fn ask(&mut self, machine: Machine, command: &str) -> Option<String> {
        let console = self.open_console(machine, command)?;
        self.turn(machine, |sentinel| sentinel.on_closed(console));
        Some(self.read_console(machine, console).pop()?.join(" "))
    }

    pub fn ask_for_old_vote(&mut self, machine: Machine) {
        if let Some(primary) = self.primary_named_by(machine) {
            let (epoch, stranger) = (self.sentinels[machine].saved_vote, "f".repeat(40));
            let at = host(primary);
            let request = format!("SENTINEL is-master-down-by-addr {at} 6379 {epoch} {stranger}");
            self.ask(machine, &request);
        }
    }

    pub fn primary_named_by(&self, machine: Machine) -> Option<Machine> {
        let group = &self.sentinels[machine].sentinel.as_ref()?.groups["main"];
        Some(model::machine(&group.announced_primary().host))
    }

    /// The primary, if every sentinel names it and every other node is linked to it.
    pub fn agreed_primary(&self) -> Option<Machine> {
        let primary = self.primary_named_by(0)?;
        let is_placed = |(machine, node): (&Machine, &Model)| {
            node.is_up
                && node.unlinked_since.is_none()
                && node.source == (*machine != primary).then_some(primary)
        };
        let is_agreed =
            (0..self.sentinels.len()).all(|it| self.primary_named_by(it) == Some(primary));
        (is_agreed && self.nodes.iter().all(is_placed)).then_some(primary)
    }

    pub fn describe(&self) -> String {
        let nodes = self.nodes.iter().map(|(machine, Model { source, unlinked_since, .. })| {
            format!("node {machine} follows {source:?}, unlinked since {unlinked_since:?}\n")
        });
        nodes.chain(self.sentinels.iter().map(|host| format!("\n{}", host.file))).collect()
    }
}

impl Host {
    fn save(&mut self, sentinel: &mut Sentinel) -> Option<Millis> {
        let disk = self.disk;
        if matches!(disk, Disk::Sound | Disk::CrashesAfter) {
            self.file = String::from_utf8(sentinel.rewrite(self.file.as_bytes())).unwrap();
            let line =
                self.file.lines().find_map(|it| it.strip_prefix("sentinel leader-epoch main "));
            self.saved_vote = line.unwrap().parse().unwrap();
        }
        match disk {
            Disk::Sound => sentinel.on_saved(Ok(())),
            Disk::Failing => {
                sentinel.on_saved(Err(SaveError("s.conf".into(), ErrorKind::StorageFull.into())))
            }
            Disk::CrashesBefore | Disk::CrashesAfter => {
                self.disk = Disk::Sound;
                return Some(Millis(20));
            }
        }
        None
    }
}
