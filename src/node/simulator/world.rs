//! Cores, clients and the choice of who moves.

use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;

use super::recorder::Recorder;
use super::stand_in::StandIn;
use super::workload;
use crate::base::{Clock, MonoMillis, ShardId, UnixMillis};
use crate::command::Peer;
use crate::control::{Config, Control};
use crate::node::{Action, Core, Server};
use crate::plan::{Round, Source};

const COMMANDS_PER_CLIENT: usize = 25;
const MOVE_LIMIT: usize = 200_000;

/// The records of one command, each with its database.
pub(super) type JournalEntry = Vec<(usize, Vec<u8>)>;

/// What the clients of a run do, and what must hold during it.
pub(super) trait Scenario {
    /// Whether clients sometimes hang up.
    const HANGS_UP: bool = false;

    fn command(&mut self, rng: &mut Rng) -> String;

    fn after_move(&mut self, _world: &World) {}

    fn before_hang_up(&mut self, _client: usize) {}

    /// Every core sleeps. No timer may be needed for what is due, or it would hide a lost wake-up.
    fn at_rest(&mut self, world: &World);
}

/// All that a run leaves for the oracle.
pub(super) struct History {
    pub shards: usize,
    pub clients: Vec<Client>,
    /// In log order.
    pub rounds: Vec<LoggedRound>,
    pub journal: Option<Vec<JournalEntry>>,
}

#[derive(Default)]
pub(super) struct Client {
    core: usize,
    /// Each command, and the move in which it was written.
    pub sent: Vec<(String, usize)>,
    on_the_wire: Vec<u8>,
    pub received: Vec<u8>,
    pub receipts: Vec<Receipt>,
    pub has_hung_up: bool,
}

pub(super) struct Receipt {
    pub received_len: usize,
    pub at_move: usize,
    pub journal_len: usize,
}

#[derive(Debug)]
pub(super) struct LoggedRound {
    pub now: UnixMillis,
    pub control_version: u64,
    pub tidied: Option<ShardId>,
    pub shares: Vec<Share>,
}

/// Which of a client's commands a round has: `start..tail` in lanes, and `tail..end` in its tail.
#[derive(Debug)]
pub(super) struct Share {
    pub client: usize,
    pub start: usize,
    pub tail: usize,
    pub end: usize,
}

/// Where a core is in its loop. Other cores may move between any two of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Receive,
    Plan,
    Run { has_planned: bool },
    Help,
    Finish,
    TrySleep,
    Asleep,
}

pub(super) struct World {
    rng: Rng,
    machine: Rc<StandIn>,
    pub server: Arc<Server>,
    cores: Vec<(Core<Rc<StandIn>>, Stage)>,
    /// A client's slot is its index, on whichever core has it, and its id is one more.
    pub clients: Vec<Client>,
    rounds: Vec<LoggedRound>,
    journal: Recorder,
    moves: usize,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (shards, log_depth) = (rng.usize(2..=5), [1, 2, 3, 8][rng.usize(..4)]);
        let config = Config { hz: 500, save: Vec::new(), ..Config::default() };
        let control = Control { keeps_backlog: rng.bool(), ..Control::new(config) };
        let server = Server::new(control, shards, log_depth, &mut rng);
        let server = Arc::new(server.unwrap());
        let journal = Recorder::attach(&server.state.journal);
        let machine =
            Rc::new(StandIn { wall_time: UnixMillis(1_000_000).into(), ..StandIn::default() });
        let core = |id| (Core::new(id, Arc::clone(&server), Rc::clone(&machine)), Stage::Receive);
        let mut cores: Vec<_> = ShardId::all(shards).map(core).collect();
        let clients = (0..rng.usize(1..=6)).map(|slot| {
            let (core, peer) = (rng.usize(..shards), Peer { is_local: true, ..Peer::default() });
            cores[core].0.router.on_accepted(slot, peer, MonoMillis(0)).unwrap();
            Client { core, ..Client::default() }
        });
        let clients = clients.collect();
        Self { rng, machine, server, cores, clients, rounds: Vec::new(), journal, moves: 0 }
    }

    pub(super) fn run<S: Scenario>(mut self, scenario: &mut S) -> History {
        // Uneven speeds, so that some cores fall far behind.
        let speeds: Vec<u8> = self.cores.iter().map(|_| self.rng.u8(1..=8)).collect();
        loop {
            self.moves += 1;
            assert!(self.moves < MOVE_LIMIT, "the cores never come to rest");
            let core = self.rng.usize(..self.cores.len());
            if (0..self.cores.len()).all(|core| !self.can_move(core)) {
                scenario.at_rest(&self);
                let is_done =
                    |one: &Client| one.has_hung_up || one.sent.len() >= COMMANDS_PER_CLIENT;
                let has_timeouts =
                    self.cores.iter().any(|one| one.0.router.next_timeout().is_some());
                if self.clients.iter().all(is_done) && !has_timeouts {
                    break;
                }
                self.pass_time();
                self.write_commands(scenario);
            } else if self.rng.u8(..60) == 0 {
                self.write_commands(scenario);
            } else if self.rng.u8(..60) == 0 {
                self.pass_time();
            } else if S::HANGS_UP && self.rng.u16(..2000) == 0 {
                self.hang_up(scenario);
            } else if self.can_move(core) && self.rng.u8(..8) < speeds[core] {
                self.move_core(core);
                scenario.after_move(&self);
            }
        }
        let journal = self.server.state.control.current().keeps_backlog;
        let journal = journal.then(|| self.journal.entries(&self.server.state.journal).to_vec());
        History { shards: self.cores.len(), clients: self.clients, rounds: self.rounds, journal }
    }

    /// How many of a client's commands have been through a round.
    pub(super) fn answered(&self, client: usize) -> usize {
        self.server.state.clients.get(client as u64 + 1).unwrap().commands.get() as usize
    }

    fn hang_up(&mut self, scenario: &mut impl Scenario) {
        let slot = self.rng.usize(..self.clients.len());
        let client = &mut self.clients[slot];
        let (core, stage) = &mut self.cores[client.core];
        if *stage == Stage::Receive && !std::mem::replace(&mut client.has_hung_up, true) {
            scenario.before_hang_up(slot);
            client.on_the_wire.clear();
            core.router.on_input_ended(slot);
        }
    }

    fn write_commands(&mut self, scenario: &mut impl Scenario) {
        let client = self.rng.usize(..self.clients.len());
        let client @ Client { has_hung_up: false, .. } = &mut self.clients[client] else { return };
        for _ in 0..self.rng.usize(1..=5).min(COMMANDS_PER_CLIENT - client.sent.len()) {
            let command = scenario.command(&mut self.rng);
            client.on_the_wire.extend(workload::encode(&command));
            client.sent.push((command, self.moves));
        }
    }

    /// The wall clock sometimes steps back, as when it is corrected.
    fn pass_time(&mut self) {
        let step = self.rng.i64(-1..=3);
        self.machine.wall_time.update(|time| UnixMillis(time.0 + step));
        self.machine.uptime_millis.update(|uptime| uptime + step.max(0) as u64);
    }

    fn can_move(&self, index: usize) -> bool {
        let (core, stage) = &self.cores[index];
        *stage != Stage::Asleep
            || self.machine.woken.get().contains(ShardId(index as u8))
            || self.machine.mono_millis() >= core.deadline()
            || self.clients.iter().any(|c| c.core == index && !c.on_the_wire.is_empty())
    }

    fn move_core(&mut self, index: usize) {
        let (core, stage) = &mut self.cores[index];
        core.step_budget = self.rng.usize(1..=4);
        self.cores[index].1 = match *stage {
            Stage::Receive => {
                self.receive(index);
                Stage::Plan
            }
            Stage::Plan => {
                core.keep_time();
                let has_planned = core.plan();
                if has_planned {
                    let log = |round: &Round, now| self.describe(round, now, ShardId(index as u8));
                    let logged = self.cores[index].0.seat.newest(&self.server.order, log);
                    self.rounds.extend(logged);
                }
                Stage::Run { has_planned }
            }
            Stage::Run { has_planned } => {
                core.run_steps(&mut |_| true);
                if has_planned { Stage::Finish } else { Stage::Help }
            }
            Stage::Help => {
                core.help(&mut |_| true);
                Stage::Finish
            }
            Stage::Finish => {
                core.finish_rounds();
                self.send_replies(index);
                Stage::TrySleep
            }
            Stage::TrySleep if core.try_sleep() => Stage::Asleep,
            Stage::TrySleep => Stage::Receive,
            Stage::Asleep => {
                let others = self.machine.woken.get().iter().filter(|core| core.index() != index);
                self.machine.woken.set(others.collect());
                core.rise();
                Stage::Receive
            }
        };
    }

    fn receive(&mut self, core: usize) {
        for (slot, client) in self.clients.iter_mut().enumerate() {
            let waiting = client.on_the_wire.len();
            if client.core == core && waiting > 0 {
                let len = if self.rng.bool() { waiting } else { self.rng.usize(1..=waiting) };
                self.cores[core]
                    .0
                    .router
                    .on_received(slot, client.on_the_wire.drain(..len).as_slice());
            }
        }
    }

    fn send_replies(&mut self, core: usize) {
        let router = &mut self.cores[core].0.router;
        while let Some(action) = router.next_action() {
            let (slot, chunk) = match action {
                Action::Send { slot, chunk, .. } => (slot, chunk),
                Action::Close(slot) if self.clients[slot].has_hung_up => continue,
                _ => panic!("unexpected {action:?}"),
            };
            let client = &mut self.clients[slot];
            client.received.extend(chunk.pieces_from(0).flatten());
            client.receipts.push(Receipt {
                received_len: client.received.len(),
                at_move: self.moves,
                journal_len: self.journal.entries(&self.server.state.journal).len(),
            });
            router.on_sent(slot, chunk);
        }
    }

    fn describe(&self, round: &Round, now: UnixMillis, core: ShardId) -> LoggedRound {
        let share = |client: &crate::plan::Client| {
            let start = self.answered(client.slot);
            let in_lanes =
                round.runs[client.runs.clone()].iter().map_while(|run| match run.source {
                    Source::Tail => None,
                    Source::Split(_) => Some(1),
                    Source::Local | Source::Lane(_) => Some(run.count as usize),
                });
            let (tail, end) = (start + in_lanes.sum::<usize>(), start + client.commands);
            Share { client: client.slot, start, tail, end }
        };
        LoggedRound {
            now,
            control_version: round.control.version,
            tidied: round.lanes[core.index()].tidies.then_some(core),
            shares: round.clients.iter().map(share).collect(),
        }
    }
}
