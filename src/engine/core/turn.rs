//! One core's turn: plan a round, append it, run steps, and answer what has finished.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::pace::Pace;
use super::server::{Server, Worker};
use super::stalls::PATIENCE;
use super::ticker::Ticker;
use crate::base::fault::{Fault, injected};
use crate::base::{MonoMillis, ShardId, ShardSet};
use crate::engine::commit::Delivery;
use crate::engine::context::{Conditions, EXCLUSIVE_CORE, RouterTally, Traffic};
use crate::engine::host::Host;
use crate::engine::order::{LogHandle, ShardRun, Work};
use crate::engine::plan::{Backlog, Outlook, Planner, Round};
use crate::engine::router::Router;
use crate::engine::upkeep::Schedule;
use crate::storage::heap;

/// More would add latency and take cache, and nothing else.
const ROUNDS_IN_FLIGHT: usize = 4;
/// New requests wait for so many short rounds of a pipeline, or for the clock's next millisecond.
const ROUNDS_IN_TURN: usize = 16;

pub struct Core<E> {
    pub router: Router,
    id: ShardId,
    /// Counted, so that it can be in use while a busy script borrows the rest of the core.
    pub(super) world: Rc<World<E>>,
    pub handle: LogHandle,
    ticker: Ticker,
    #[expect(clippy::vec_box, reason = "rounds pass through the log by pointer")]
    spare_rounds: Vec<Box<Round>>,
    upkeep: Schedule,
    /// Since its last append, it has given the home cores their chance and then helped.
    pub(super) has_helped: bool,
    /// When it last helped, homes that are awake had left it several steps.
    has_had_to_help: bool,
    /// Its last round is one short meeting, which only one core can run.
    helps_at_once: bool,
    pace: Pace,
    /// For the simulator, the most steps that one run may have.
    pub step_budget: usize,
}

pub(super) struct World<E> {
    core: ShardId,
    pub server: Arc<Server>,
    environment: E,
}

impl<E> World<E> {
    pub fn worker<'a>(&'a self, pump: &'a dyn Fn() -> bool) -> Worker<'a, E> {
        let Self { core, server, environment } = self;
        Worker { core: *core, server, environment, pump, last_reading: Default::default() }
    }
}

/// Carries out the router's actions and tells it what has happened, without sleeping. It returns
/// false once the server is stopping.
type Exchange<'a> = &'a mut dyn FnMut(&mut Router) -> bool;

impl<E: Host> Core<E> {
    pub fn new(id: ShardId, server: Arc<Server>, environment: E) -> Self {
        let tidy_after = Arc::clone(&server.shards[id.index()].tidy_after);
        Self {
            upkeep: Schedule::new(id, Arc::clone(&server.state), tidy_after),
            router: Router::new(id, Arc::clone(&server.state)),
            id,
            handle: LogHandle::new(id, &server.order),
            ticker: Ticker::default(),
            world: Rc::new(World { core: id, server, environment }),
            spare_rounds: Vec::new(),
            has_helped: true,
            has_had_to_help: false,
            helps_at_once: false,
            pace: Pace::default(),
            step_budget: usize::MAX,
        }
    }

    /// When the core next needs a turn although nothing has happened.
    pub fn deadline(&self) -> MonoMillis {
        let tick = self.ticker.next_tick();
        self.router
            .next_timeout()
            .into_iter()
            .chain(self.handle.next_review())
            .fold(tick, MonoMillis::min)
    }

    /// A turn ends as soon as there are replies to send, so that they leave before the next round runs.
    /// `exchange` is called only while a script keeps the core.
    pub fn turn(&mut self, exchange: Exchange) {
        self.keep_time();
        for _ in 0..ROUNDS_IN_TURN {
            let has_planned = self.plan();
            self.run_steps(exchange);
            // Home cores get one turn's time to run a round's steps before this one does it for them.
            if !has_planned {
                self.help(exchange);
            }
            self.finish_rounds();
            let goes_on = self.router.is_gathering()
                && has_planned
                && self.handle.rounds_in_flight() == 0
                && self.world.environment.mono_millis() == self.router.now();
            if !goes_on {
                break;
            }
        }
    }

    /// Whether the core may wait for its sockets and its deadline. If so, call [`Self::rise`] after.
    pub fn try_sleep(&mut self) -> bool {
        if self.can_plan()
            || self.router.wants_turn()
            || self.router.owes_confirmations()
            || !self.has_helped && self.handle.rounds_in_flight() > 0
        {
            return false;
        }
        let has_exclusive =
            || self.id == EXCLUSIVE_CORE && self.world.server.state.exclusive.has_items();
        let (inbox, release) =
            (self.world.server.commit.inbox(self.id), &self.world.server.state.journal.release);
        let is_released = || {
            self.router
                .awaited_of_file()
                .is_some_and(|it| release.has_reached_or_wakes(it, self.id))
        };
        self.handle.try_sleep(&self.world.server.order, || {
            inbox.has_items() || has_exclusive() || is_released()
        })
    }

    pub fn rise(&mut self) {
        self.handle.rise(&self.world.server.order);
    }

    pub fn keep_time(&mut self) {
        let now = self.world.environment.mono_millis();
        self.router.set_time(now);
        if now >= self.ticker.next_tick() {
            let started = self.world.environment.stopwatch();
            self.tick(now);
            let nanos = self.world.environment.nanos_since(started);
            self.tally().count(Traffic::TickNanos, nanos as usize);
        }
    }

    /// For whoever drives the core, which knows when it has waited.
    #[inline]
    pub fn count_turn(&self, nanos: u64) {
        let tally = self.tally();
        tally.count(Traffic::Turns, 1);
        tally.count(Traffic::TurnNanos, nanos as usize);
        tally.longest_turn_nanos.raise_to(nanos);
    }

    #[inline]
    fn tally(&self) -> &RouterTally {
        &self.world.server.state.routers[self.id.index()]
    }

    #[inline(never)]
    fn tick(&mut self, now: MonoMillis) {
        self.router.refresh_basis();
        self.router.review_buffers();
        let basis = self.router.basis();
        if self.id == EXCLUSIVE_CORE {
            self.world.server.state.memory.time_over_limit(basis, &self.world.environment);
        }
        let wall_time = self.world.environment.unix_millis();
        self.world.server.expire_outside_log(self.id, wall_time);
        let has_expired = self.upkeep.tidy_after.has_passed(wall_time);
        if has_expired && !basis.config.skips_active_expiry && !basis.mode.is_loading {
            self.upkeep.ask_for_tidying();
        }
        if self.ticker.tick((now, wall_time), basis.config.hz, self.id, &self.world.server.state) {
            self.router.close_overdue();
            // Each step keeps room for the most that it ever had, which counts against `maxmemory`.
            self.spare_rounds.clear();
            let (user, system) = self.world.environment.thread_times();
            self.tally().cpu_nanos.set((user + system).as_nanos() as u64);
            self.tally().system_nanos.set(system.as_nanos() as u64);
            if heap::is_open() {
                self.upkeep.ask_for_tidying();
            }
        }
    }

    /// Whether it appended a round.
    pub fn plan(&mut self) -> bool {
        if self.router.owes_confirmations() {
            let homes = self.router.confirm_handovers().iter();
            self.world.worker(&|| true).post(homes.map(Delivery::HandedOver).collect());
        }
        // After the input was read, so that a command never runs under rules that ended before it
        // was sent.
        self.router.refresh_basis();
        self.router.resume_postponed();
        self.router.review_memory();
        if self.id == EXCLUSIVE_CORE {
            self.router.take_exclusive_tasks();
        }
        if !self.can_plan() {
            return false;
        }
        let has_links = self.world.server.state.links.begin_planning(self.id);
        let has_appended = self.append_round(has_links);
        self.world.server.state.links.end_planning(self.id);
        has_appended
    }

    fn append_round(&mut self, has_links: bool) -> bool {
        let basis = self.router.basis();
        let cores = self.world.server.shards.len();
        let mut round =
            self.spare_rounds.pop().unwrap_or_else(|| Round::new(basis.clone(), cores).into());
        if round.basis.version != basis.version {
            round.basis = Arc::clone(basis);
        }
        let mut planner = Planner::new(
            &mut round,
            &self.world.server.state,
            &self.world.environment,
            Outlook {
                has_links,
                backlog: self.router.backlog,
                are_steps_long: self.pace.is_worth_waking(1),
                has_room_for_listing: self.router.has_room_for_listing(),
            },
        );
        if !planner.conditions().is_busy && !self.can_append() {
            self.spare_rounds.push(round);
            return false;
        }
        self.upkeep.plan(basis, (planner.conditions(), planner.is_backed_up()), |upkeep, shard| {
            planner.add_upkeep(upkeep, shard)
        });
        self.router.plan(&mut planner);
        round.close();
        let shards = round.shards;
        if shards.is_empty() {
            self.answer(round);
            return false;
        }
        self.tally().count(Traffic::Rounds, 1);
        let config = &round.basis.config;
        let times_waits = config.latency_tracking || config.latency_monitor_threshold > 0;
        round.appended_at = times_waits.then(|| self.world.environment.stopwatch());
        let only_meets = round.is_one_meeting();
        self.helps_at_once = only_meets && !self.pace.is_worth_waking(1);
        if shards.len() > 2 && !only_meets && !self.pace.is_worth_waking(shards.len()) {
            let order = &self.world.server.order;
            let is_own =
                |it: &ShardId| *it == self.id || self.has_had_to_help || order.is_asleep(*it);
            let own: ShardSet = shards.iter().filter(is_own).collect();
            if own.len() > 2 {
                self.world.server.warm_up(&round, own);
            }
        }
        let worker = self.world.worker(&|| true);
        self.handle.append(
            &self.world.server.order,
            (round, shards),
            (self.router.now(), self.router.now() + PATIENCE),
            &worker,
        );
        if self.pace.is_worth_waking(shards.len()) {
            self.handle.wake_homes(&self.world.server.order, &worker);
        }
        // A core that has no time to help has no use for others' keys either.
        self.has_had_to_help &= self.has_helped;
        self.has_helped = false;
        true
    }

    pub fn run_steps(&mut self, exchange: Exchange) {
        if !injected(Fault::FullLogStopsCore) || self.handle.can_append() {
            let mut run = self.handle.own_work(&self.world.server.order);
            if std::mem::take(&mut self.helps_at_once) {
                run = run.with(self.handle.work_to_help());
                self.has_helped = true;
            }
            self.work(run, exchange);
        }
    }

    pub fn help(&mut self, exchange: Exchange) {
        self.has_helped = true;
        if self.handle.rounds_in_flight() > 0 && !injected(Fault::FullLogStopsCore) {
            // A long step of another shard would keep this core from its own, and from its sockets.
            let run = match self.pace.is_worth_waking(1) {
                true => self.handle.work_of_absent_homes(&self.world.server.order),
                false => self.handle.work_to_help(),
            };
            self.has_had_to_help = self.work(run, exchange) > 2;
        }
    }

    /// Says how many steps it has run.
    fn work(&mut self, run: ShardRun, exchange: Exchange) -> usize {
        let (world, budget) = (Rc::clone(&self.world), self.pace.budget().min(self.step_budget));
        let started = self.pace.wants_sample().then(|| world.environment.stopwatch());
        let lent = RefCell::new((self, exchange));
        let pump = || {
            let (core, exchange) = &mut *lent.borrow_mut();
            core.pump(exchange)
        };
        let steps = run.run(&world.server.order, &world.worker(&pump), budget);
        let nanos =
            started.filter(|_| steps > 0).map(|started| world.environment.nanos_since(started));
        lent.borrow_mut().0.pace.note(steps, nanos);
        steps
    }

    /// A turn without steps, in the middle of a slow script.
    #[cold]
    fn pump(&mut self, exchange: Exchange) -> bool {
        self.keep_time();
        self.plan();
        self.helps_at_once = false;
        self.handle.delegate(&self.world.server.order, &self.world.worker(&|| true));
        self.finish_rounds();
        exchange(&mut self.router)
    }

    pub fn finish_rounds(&mut self) {
        let server = &self.world.server;
        if server.state.services.scripting.is_busy() {
            let (worker, refusal) =
                (self.world.worker(&|| true), server.state.services.scripting.busy_refusal());
            let refuse = |round: &Round, shard| round.refuse(shard, &refusal);
            self.handle.withdraw(&server.order, &worker, Round::can_refuse, refuse);
        }
        // Taken first: a notice comes from a committed round, so that round and all before it
        // can be collected by now, and their replies go out ahead of the notice.
        let notices = self.world.server.commit.inbox(self.id).take();
        self.router.take_arrivals();
        while let Some(round) = self.handle.collect(&self.world.server.order) {
            self.answer(round);
        }
        self.router.age_exemptions();
        self.router.on_deliveries(notices);
        self.review_stalls();
        self.router.tend(&self.world.environment);
    }

    fn answer(&mut self, mut round: Box<Round>) {
        round.upkeep.iter().for_each(|(upkeep, _)| self.upkeep.on_finished(*upkeep));
        self.router.answer(&mut round, &self.world.environment);
        round.clear();
        let kept = self.spare_rounds.iter().chain([&round]).map(|it| it.steps.kept_bytes());
        if kept.sum::<usize>() <= self.router.most_spare_bytes() {
            self.spare_rounds.push(round);
        }
    }

    /// Behind a busy script, commands are refused without a place in the log.
    fn can_plan(&self) -> bool {
        let World { server, environment, .. } = &*self.world;
        let conditions = || {
            Backlog::applied_to(
                self.router.backlog,
                Conditions::now(self.router.basis(), &server.state, environment),
            )
        };
        let has_work = if server.state.services.scripting.is_busy() {
            self.router.has_requests()
        } else {
            (self.router.has_requests()
                || self.router.has_tasks()
                || self.upkeep.needs_round(self.router.basis(), conditions))
                && self.can_append()
        };
        has_work && !self.router.basis().mode.stopping
    }

    fn can_append(&self) -> bool {
        self.handle.rounds_in_flight() < ROUNDS_IN_FLIGHT + self.handle.overdue_rounds()
            && self.handle.can_append()
    }
}
