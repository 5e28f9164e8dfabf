//! Cores, clients and the choice of who moves.

use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;

use super::history::{Client, History, LoggedRound, Reading, Receipt};
use super::recorder::Recorder;
use super::stand_in::StandIn;
use super::workload;
use crate::base::sync::{Mutex, lock};
use crate::base::{Clock, Millis, MonoMillis, ShardId, UnixMillis};
use crate::control::{Config, Control};
use crate::engine::basis::{Basis, Mode};
use crate::engine::core::{Core, Server};
use crate::engine::host::Host;
use crate::engine::keyspace::{Recipient, Shard};
use crate::engine::plan::Round;
use crate::engine::router::{Action, Carried, Router};
use crate::engine::session::Peer;
use crate::{commands, services};

const COMMANDS_PER_CLIENT: usize = 25;
const MOVE_LIMIT: usize = 200_000;
/// Cores that race for the log have read the clock up to this many milliseconds apart.
pub(super) const MOST_LAG: i64 = 3;
/// The ways in which the wall clock is set, in milliseconds.
const CLOCK_STEPS: [i64; 3] = [-3_600_000, -50, 50];

/// What the clients of a run do, and what must hold during it.
pub(super) trait Scenario {
    /// Whether clients sometimes hang up.
    const HANGS_UP: bool = false;

    fn configure(&self, _config: &mut Config, _rng: &mut Rng) {}

    fn command(&mut self, rng: &mut Rng) -> String;

    fn after_move(&mut self, _world: &World) {}

    fn before_hang_up(&mut self, _client: usize) {}

    /// Every core sleeps. No timer may be needed for what is due, or it would hide a lost wake-up.
    fn at_rest(&mut self, world: &World);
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
    /// A core is taken out while it moves, since others move behind its busy script.
    cores: Vec<Option<(Core<Rc<StandIn>>, Stage)>>,
    /// A client's token is its index, on whichever core has it, and its id is one more.
    pub clients: Vec<Client>,
    /// A client that is to go to another core, and those whose sockets are on their way to one.
    leaving: Option<Recipient>,
    in_transit: Vec<(usize, Carried)>,
    rounds: Vec<LoggedRound>,
    journal: Recorder,
    moves: usize,
    /// How far the wall clock reads behind.
    lag: i64,
    steps_back: usize,
    has_slow_scripts: bool,
    /// A shard that seems to be in a slow step, and until when.
    stuck: Option<(ShardId, MonoMillis)>,
}

impl World {
    pub(super) fn run(seed: u64, scenario: &mut impl Scenario) -> History {
        let mut rng = Rng::with_seed(seed);
        let mut config = Config { hz: 500, save: Vec::new(), ..Config::default() };
        scenario.configure(&mut config, &mut rng);
        Self::new(config, rng).run_to_end(scenario)
    }

    fn new(mut config: Config, mut rng: Rng) -> Self {
        let (shards, log_depth) = (rng.usize(2..=5), [1, 2, 3, 8][rng.usize(..4)]);
        // Only the journal tells which keys were evicted.
        let keeps_backlog = rng.bool() || config.maxmemory > 0;
        // With no file open, a write counts as written once it is committed.
        config.appendonly = keeps_backlog && rng.bool();
        let has_slow_scripts = config.busy_reply_threshold < Config::default().busy_reply_threshold;
        let basis = Basis::new(Control::new(config), Mode { keeps_backlog, ..Mode::default() });
        let server = Arc::new(
            services::assemble(commands::table(), basis, (shards, log_depth), &mut rng).unwrap(),
        );
        // So that a `KEYS` of a few keys takes steps too.
        server.shards.iter().for_each(|cell| lock(&cell.shard).listings.step_effort = 20);
        let journal = Recorder::attach(&server.state.journal);
        let machine = Rc::new(StandIn {
            wall_time: UnixMillis(1_000_000_000_000).into(),
            chance: Some(rng.fork().into()),
            ..StandIn::default()
        });
        let core = |id| (Core::new(id, Arc::clone(&server), Rc::clone(&machine)), Stage::Receive);
        let mut cores: Vec<_> = ShardId::all(shards).map(core).collect();
        let clients = (0..rng.usize(1..=6)).map(|token| {
            let (core, peer) = (rng.usize(..shards), Peer { is_local: true, ..Peer::default() });
            cores[core].0.router.on_accepted(token, peer, MonoMillis(0)).unwrap();
            Client { core, ..Client::default() }
        });
        let (clients, cores) = (clients.collect(), cores.into_iter().map(Some).collect());
        let rounds = Vec::new();
        Self {
            rng,
            machine,
            server,
            cores,
            clients,
            leaving: None,
            in_transit: Vec::new(),
            rounds,
            journal,
            moves: 0,
            lag: 0,
            steps_back: 0,
            has_slow_scripts,
            stuck: None,
        }
    }

    fn run_to_end<S: Scenario>(mut self, scenario: &mut S) -> History {
        // Uneven speeds, so that some cores fall far behind.
        let speeds: Vec<u8> = self.cores.iter().map(|_| self.rng.u8(1..=8)).collect();
        loop {
            self.count_move();
            let core = self.rng.usize(..self.cores.len());
            if (0..self.cores.len()).all(|core| !self.can_move(core)) {
                // Commands that a pause holds back do wait for a timer.
                let is_free = self.stuck.is_none();
                if is_free
                    && self.server.state.routers.iter().all(|router| router.postponed.get() == 0)
                {
                    scenario.at_rest(&self);
                }
                let is_done =
                    |one: &Client| one.has_hung_up || one.sent.len() >= COMMANDS_PER_CLIENT;
                let mut cores = self.cores.iter().flatten();
                let has_timeouts = cores.any(|one| one.0.router.next_timeout().is_some());
                if self.clients.iter().all(is_done) && !has_timeouts && is_free {
                    break;
                }
                self.pass_time();
                self.write_commands(scenario);
            } else if self.rng.u8(..60) == 0 {
                self.write_commands(scenario);
            } else if self.rng.u8(..60) == 0 {
                self.pass_time();
            } else if self.stuck.is_none() && self.rng.u16(..500) == 0 {
                self.make_shard_stuck();
            } else if S::HANGS_UP && self.rng.u16(..2000) == 0 {
                self.hang_up(scenario);
            } else if self.can_move(core) && self.rng.u8(..8) < speeds[core] {
                self.move_core(core, scenario);
                scenario.after_move(&self);
            }
        }
        let basis = self.server.state.basis.current();
        let journal = &self.server.state.journal;
        self.rounds.iter_mut().for_each(LoggedRound::drop_undone);
        History {
            shards: self.cores.len(),
            evicted: self.evicted(),
            clients: self.clients,
            rounds: self.rounds,
            journal: basis.mode.keeps_backlog.then(|| self.journal.entries(journal).to_vec()),
            has_file: basis.config.appendonly,
            has_memory_limit: basis.config.maxmemory > 0,
        }
    }

    fn make_shard_stuck(&mut self) {
        let shard = ShardId(self.rng.u8(..self.cores.len() as u8));
        let until = self.machine.mono_millis() + Millis(self.rng.u64(..30));
        self.stuck = self.server.order.set_stuck(shard, true).then_some((shard, until));
    }

    fn count_move(&mut self) {
        self.moves += 1;
        assert!(self.moves < MOVE_LIMIT, "the cores never come to rest");
    }

    /// How many of a client's commands have been through a round.
    pub(super) fn answered(&self, client: usize) -> usize {
        self.server.state.clients.get(client as u64 + 1).unwrap().commands.get() as usize
    }

    pub(super) fn is_blocked(&self, client: usize) -> bool {
        let has_waiter = |shard: &Mutex<Shard>| {
            lock(shard).observers.waiters.by_client.contains_key(&(client as u64 + 1))
        };
        self.server.shards.iter().any(|cell| has_waiter(&cell.shard))
    }

    /// The version of the basis, if it has a pause that is in force.
    pub(super) fn pause(&self) -> Option<u64> {
        let basis = self.server.state.basis.current();
        basis.mode.pause.filter(|it| self.machine.mono_millis() < it.until).map(|_| basis.version)
    }

    fn hang_up(&mut self, scenario: &mut impl Scenario) {
        let token = self.rng.usize(..self.clients.len());
        let client = &mut self.clients[token];
        if let Some((core, Stage::Receive)) = &mut self.cores[client.core]
            && self.in_transit.iter().all(|(other, _)| *other != token)
            && !std::mem::replace(&mut client.has_hung_up, true)
        {
            scenario.before_hang_up(token);
            client.on_the_wire.clear();
            core.router.on_input_ended(token);
        }
    }

    fn write_commands(&mut self, scenario: &mut impl Scenario) {
        let client = self.rng.usize(..self.clients.len());
        let client @ Client { has_hung_up: false, .. } = &mut self.clients[client] else { return };
        for _ in 0..self.rng.usize(1..=5).min(COMMANDS_PER_CLIENT.saturating_sub(client.sent.len()))
        {
            for command in scenario.command(&mut self.rng).split(" ; ") {
                client.on_the_wire.extend(workload::encode(command));
                client.sent.push((command.into(), self.moves));
            }
        }
    }

    /// The wall clock is also set now and then, and memory fills and empties.
    fn pass_time(&mut self) {
        self.machine.pass(self.rng.u64(..=2));
        if let Some((shard, _)) =
            self.stuck.take_if(|(_, until)| *until <= self.machine.mono_millis())
        {
            self.server.order.set_stuck(shard, false);
            self.machine.wake(shard);
        }
        let lag = self.rng.i64(0..=MOST_LAG);
        let step = CLOCK_STEPS.get(self.rng.usize(..150)).copied().unwrap_or(0);
        self.machine.wall_time.update(|time| UnixMillis(time.0 + self.lag - lag + step));
        (self.lag, self.steps_back) = (lag, self.steps_back + usize::from(step < 0));
        self.machine.fullness.set([0.0, 0.0, 0.0, 0.3, 0.7, 1.0][self.rng.usize(..6)]);
    }

    fn can_move(&self, index: usize) -> bool {
        self.cores[index].as_ref().is_some_and(|(core, stage)| {
            *stage != Stage::Asleep
                || self.machine.woken.get().contains(ShardId(index as u8))
                || self.machine.mono_millis() >= core.deadline()
                || self.clients.iter().any(|c| c.core == index && !c.on_the_wire.is_empty())
                || self.leaving.is_some_and(|client| client.core.index() == index)
                || self.in_transit.iter().any(|(token, _)| self.clients[*token].core == index)
        })
    }

    fn move_core(&mut self, index: usize, scenario: &mut impl Scenario) {
        let (mut core, stage) = self.cores[index].take().unwrap();
        core.step_budget = self.rng.usize(1..=4);
        // An idle core times its steps too, and time that passed then would bring tick after tick.
        let is_idle = |core: &Core<_>| core.handle.rounds_in_flight() == 0;
        let are_idle = is_idle(&core)
            && self.cores.iter().flatten().filter(|it| is_idle(&it.0)).count() + 1
                == self.cores.len();
        let is_slow =
            self.has_slow_scripts && !are_idle && matches!(stage, Stage::Run { .. } | Stage::Help);
        let was_slow = self.machine.is_slow.replace(is_slow);
        let next = match stage {
            Stage::Receive => {
                self.receive(index, &mut core.router);
                Stage::Plan
            }
            Stage::Plan => {
                core.keep_time();
                let has_planned = core.plan();
                if has_planned {
                    let log = |round: &Round, now| self.describe(round, now, ShardId(index as u8));
                    let logged = core.handle.newest(&self.server.order, log);
                    self.rounds.extend(logged);
                }
                Stage::Run { has_planned }
            }
            Stage::Run { has_planned } => {
                core.run_steps(&mut |router| self.move_behind_script(index, router, scenario));
                if has_planned { Stage::Finish } else { Stage::Help }
            }
            Stage::Help => {
                core.help(&mut |router| self.move_behind_script(index, router, scenario));
                Stage::Finish
            }
            Stage::Finish => {
                core.finish_rounds();
                self.pass_client_on(index, &mut core.router);
                self.send_replies(&mut core.router);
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
        self.machine.is_slow.set(was_slow);
        self.cores[index] = Some((core, next));
    }

    /// What happens each time that a busy script lets its core serve connections.
    fn move_behind_script(
        &mut self,
        index: usize,
        router: &mut Router,
        scenario: &mut impl Scenario,
    ) -> bool {
        self.count_move();
        self.keep_client(index, router);
        self.send_replies(router);
        if self.rng.u8(..4) == 0 {
            self.write_commands(scenario);
        }
        self.receive(index, router);
        for _ in 0..self.rng.usize(..20) {
            self.count_move();
            let other = self.rng.usize(..self.cores.len());
            if self.can_move(other) {
                self.move_core(other, scenario);
            }
        }
        true
    }

    /// Now and then a core gives one of its clients to another, whatever the client is doing.
    fn pass_client_on(&mut self, core: usize, router: &mut Router) {
        if self.leaving.is_none() && self.rng.u8(..4) == 0 {
            let id = self.rng.u64(1..=self.clients.len() as u64);
            let client = self.server.state.clients.get(id).map(|info| info.recipient);
            self.leaving = client.filter(|client| client.core.index() == core);
        }
        let Some(client) = self.leaving.filter(|it| it.core.index() == core) else { return };
        let to = (core + self.rng.usize(1..self.cores.len())) % self.cores.len();
        let token = client.token as usize;
        if router.prepare_move(client)
            && let Some(carried) = router.send_off(token, (ShardId(to as u8), token))
        {
            (self.clients[token].core, self.leaving) = (to, None);
            self.in_transit.push((token, carried));
        } else if self.rng.u8(..4) == 0 {
            self.keep_client(core, router);
        }
    }

    fn keep_client(&mut self, core: usize, router: &mut Router) {
        self.leaving.take_if(|it| it.core.index() == core).inspect(|it| router.cancel_move(*it));
    }

    fn receive(&mut self, core: usize, router: &mut Router) {
        let arrived =
            self.in_transit.extract_if(.., |(token, _)| self.clients[*token].core == core);
        arrived.for_each(|(token, it)| router.on_socket_arrived(token, it, router.now()));
        for (token, client) in self.clients.iter_mut().enumerate() {
            let waiting = client.on_the_wire.len();
            if client.core == core && waiting > 0 {
                let len = if self.rng.bool() { waiting } else { self.rng.usize(1..=waiting) };
                router.on_received(token, client.on_the_wire.drain(..len).as_slice());
            }
        }
    }

    fn send_replies(&mut self, router: &mut Router) {
        while let Some(action) = router.next_action() {
            let (token, chunk) = match action {
                Action::Send { token, chunk, .. } => (token, chunk),
                Action::PauseReading(_) | Action::ResumeReading(_) => continue,
                Action::Close(token) if self.clients[token].has_hung_up => continue,
                _ => panic!("unexpected {action:?}"),
            };
            let client = &mut self.clients[token];
            client.received.extend(chunk.pieces_from(0).flatten());
            client.receipts.push(Receipt {
                received_len: client.received.len(),
                at_move: self.moves,
                at_time: self.machine.mono_millis(),
                journal_len: self.journal.entries(&self.server.state.journal).len(),
            });
            router.on_sent(token, chunk);
        }
    }

    fn describe(&self, round: &Round, now: UnixMillis, core: ShardId) -> LoggedRound {
        let clock = Reading { time: self.machine.wall_time.get(), steps_back: self.steps_back };
        let logged = LoggedRound::new((round, now), (core, clock), &self.clients, |token| {
            self.answered(token)
        });
        let is_backed_up = logged.is_paused && self.pause().is_none();
        LoggedRound { is_backed_up, evicted: self.evicted(), ..logged }
    }

    /// Only under a memory limit. A slow script holds a shard between moves, and no such mix has one.
    fn evicted(&self) -> u64 {
        if self.server.state.basis.current().config.maxmemory == 0 {
            return 0;
        }
        let shards = self.server.shards.iter().map(|cell| cell.shard.try_lock().unwrap());
        shards.map(|shard| shard.key_tally.evicted + shard.key_tally.expired).sum()
    }
}
