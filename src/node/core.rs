//! One core's turn: plan a round, append it, run steps, and answer what has finished.

use std::sync::Arc;

use super::Router;
use super::server::{Environment, Server, Untidy, Worker};
use super::ticker::Ticker;
use crate::base::fault::{Fault, injected};
use crate::base::{MonoMillis, ShardId};
use crate::command::Traffic;
use crate::order::Seat;
use crate::plan::{Planner, Round};

/// More would add latency and take cache, and nothing else.
const ROUNDS_IN_FLIGHT: usize = 4;
/// How many steps a core runs before it looks at its sockets again.
const STEP_BUDGET: usize = 32;

pub struct Core<E> {
    pub router: Router,
    id: ShardId,
    server: Arc<Server>,
    environment: E,
    pub(super) seat: Seat,
    ticker: Ticker,
    #[expect(clippy::vec_box, reason = "rounds pass through the log by pointer")]
    spare_rounds: Vec<Box<Round>>,
    tidying: Tidying,
    /// Since its last append, it has given the home cores their chance and then helped.
    has_helped: bool,
    pub(super) step_budget: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Tidying {
    Idle,
    /// The tick found keys that are due.
    Wanted,
    InFlight,
}

impl<E: Environment> Core<E> {
    pub fn new(id: ShardId, server: Arc<Server>, environment: E) -> Self {
        Self {
            router: Router::new(id, Arc::clone(&server)),
            id,
            seat: Seat::new(id, &server.order),
            ticker: Ticker::default(),
            server,
            environment,
            spare_rounds: Vec::new(),
            tidying: Tidying::Idle,
            has_helped: true,
            step_budget: STEP_BUDGET,
        }
    }

    /// When the core next needs a turn although nothing has happened.
    pub fn deadline(&self) -> MonoMillis {
        let tick = self.ticker.next_tick();
        self.router.next_timeout().map_or(tick, |timeout| timeout.min(tick))
    }

    /// At most one round is planned in a turn, so that its replies are sent before the next runs.
    pub fn turn(&mut self) {
        self.keep_time();
        let has_planned = self.plan();
        self.run_steps();
        // Home cores get one turn's time to run a round's steps before this one does it for them.
        if !has_planned {
            self.help();
        }
        self.finish_rounds();
    }

    /// Whether the core may wait for its sockets and its deadline. If so, call [`Self::rise`] after.
    pub fn try_sleep(&mut self) -> bool {
        if self.can_plan() || !self.has_helped && self.seat.rounds_in_flight() > 0 {
            return false;
        }
        let mailbox = self.server.commit.mailbox(self.id);
        self.seat.try_sleep(&self.server.order, || mailbox.has_mail())
    }

    pub fn rise(&mut self) {
        self.seat.rise(&self.server.order);
    }

    pub(super) fn keep_time(&mut self) {
        let now = self.environment.mono_millis();
        self.router.set_time(now);
        if now < self.ticker.next_tick() {
            return;
        }
        self.router.refresh_control();
        let control = self.router.control();
        let wall_time = self.environment.unix_millis();
        self.server.expire_outside_log(self.id, wall_time);
        if self.tidying == Tidying::Idle
            && control.active_expiry
            && matches!(self.untidy(), Untidy::After(time) if time < wall_time)
        {
            self.tidying = Tidying::Wanted;
        }
        if self.ticker.tick(now, control.config.hz, self.id, &self.server.state) {
            self.router.close_overdue();
        }
    }

    /// Whether it appended a round.
    pub(super) fn plan(&mut self) -> bool {
        // After the input was read, so that a command never runs under rules that ended before it
        // was sent.
        self.router.refresh_control();
        if !self.can_plan() {
            return false;
        }
        let control = self.router.control();
        let cores = self.server.shards.len();
        let mut round =
            self.spare_rounds.pop().unwrap_or_else(|| Round::new(control.clone(), cores).into());
        if round.control.version != control.version {
            round.control = Arc::clone(control);
        }
        let mut planner = Planner::new(&mut round, &self.server.state, &self.environment);
        if self.wants_tidying() {
            planner.add_tidying(self.id);
            self.tidying = Tidying::InFlight;
        }
        self.router.plan(&mut planner);
        let shards = round.shards;
        if shards.is_empty() {
            self.answer(round);
            return false;
        }
        self.server.state.routers[self.id.index()].count(Traffic::Rounds, 1);
        let worker = Worker { server: &self.server, environment: &self.environment };
        self.seat.append(&self.server.order, round, shards, &worker);
        self.has_helped = false;
        true
    }

    pub(super) fn run_steps(&mut self) {
        if injected(Fault::FullLogStopsCore) && !self.seat.can_append(&self.server.order) {
            return;
        }
        let worker = Worker { server: &self.server, environment: &self.environment };
        self.seat.run(&self.server.order, &worker, self.step_budget);
    }

    pub(super) fn help(&mut self) {
        if self.seat.rounds_in_flight() > 0 && !injected(Fault::FullLogStopsCore) {
            let worker = Worker { server: &self.server, environment: &self.environment };
            self.seat.help(&self.server.order, &worker, self.step_budget);
        }
        self.has_helped = true;
    }

    pub(super) fn finish_rounds(&mut self) {
        // Taken first: a notice comes from a committed round, so that round and all before it
        // can be collected by now, and their replies go out ahead of the notice.
        let notices = self.server.commit.mailbox(self.id).take();
        while let Some(round) = self.seat.collect(&self.server.order) {
            self.answer(round);
        }
        notices.into_iter().for_each(|letter| self.router.on_letter(letter));
    }

    fn answer(&mut self, mut round: Box<Round>) {
        if round.lanes[self.id.index()].tidies {
            self.tidying = Tidying::Idle;
        }
        self.router.answer(&mut round);
        round.clear();
        self.spare_rounds.push(round);
    }

    fn can_plan(&self) -> bool {
        (self.router.has_ready() || self.wants_tidying())
            && self.seat.rounds_in_flight() < ROUNDS_IN_FLIGHT
            && self.seat.can_append(&self.server.order)
            && !self.router.control().stopping
    }

    fn wants_tidying(&self) -> bool {
        match self.tidying {
            Tidying::Idle => self.untidy() == Untidy::Now,
            Tidying::Wanted => true,
            Tidying::InFlight => false,
        }
    }

    fn untidy(&self) -> Untidy {
        self.server.shards[self.id.index()].untidy()
    }
}
