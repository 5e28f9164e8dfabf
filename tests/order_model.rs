//! The log under loom, which tries the interleavings and weak-memory outcomes that the simulator
//! cannot: slot reuse, shard ownership, lending, the commit hand-over, and sleep against wake.
//!
//! `order` is compiled again here, on a `base` that has loom's atomics.

#[expect(dead_code, unused_imports, reason = "the models need only part of it")]
#[path = "../src/engine/order/mod.rs"]
mod order;

#[expect(dead_code, reason = "only a router asks whether one was called off")]
#[path = "../src/engine/meeting.rs"]
mod meeting;

#[path = "../src/engine/journal/release.rs"]
mod release;

mod engine {
    pub(crate) use crate::meeting;
}

#[expect(dead_code, reason = "the simulator injects the other faults")]
#[path = "../src/base/fault.rs"]
mod fault;

mod base {
    pub use slotwise::base::{Millis, MonoMillis, ShardId, ShardSet, UnixMillis};

    pub(crate) use crate::fault;

    pub mod sync {
        pub use loom::sync::RwLock;
        pub use loom::sync::atomic::*;
    }
}

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use base::sync::{AtomicUsize, Ordering};
use base::{MonoMillis, ShardId, ShardSet, UnixMillis};
use fault::{Fault, INJECTED};
use meeting::Meeting;
use order::{LogHandle, Order, RoundTime, StepOutcome, Turn, Work};
use release::{Awaited, Release};

#[derive(Clone, Copy)]
struct Round {
    shards: &'static [u8],
    meets: bool,
    holds_replies: bool,
}

const fn apart(shards: &'static [u8]) -> Round {
    Round { shards, meets: false, holds_replies: false }
}

const fn together(shards: &'static [u8]) -> Round {
    Round { meets: true, ..apart(shards) }
}

const fn held(shards: &'static [u8]) -> Round {
    Round { holds_replies: true, ..apart(shards) }
}

impl Round {
    fn shards(&self) -> ShardSet {
        self.shards.iter().copied().map(ShardId).collect()
    }
}

/// A round and its number, whose tens are its core's.
type Numbered = (usize, Round, Meeting);

/// loom's threads share one real thread, so plain cells record what happens without adding any
/// synchronisation. loom's own cells fail the model on a data race.
struct Model {
    order: Order<Numbered>,
    helps: bool,
    /// The second core calls off any meeting that keeps the first shard.
    is_impatient: bool,
    shard_data: Vec<loom::cell::Cell<UnixMillis>>,
    commit_data: loom::cell::Cell<UnixMillis>,
    last_posted: AtomicUsize,
    clock: Cell<i64>,
    woken: Vec<Cell<bool>>,
    /// The rounds that each shard has run, then those that were committed.
    runs: Vec<RefCell<Vec<usize>>>,
    commits: RefCell<Vec<usize>>,
}

impl Work<Numbered> for Model {
    type Deliveries = usize;

    /// It runs backwards, so that only the log can keep times in order.
    fn now(&self) -> RoundTime {
        RoundTime::new(0, UnixMillis(self.clock.replace(self.clock.get() - 1)))
    }

    fn run_step(
        &self,
        shard: ShardId,
        (number, round, _): &Numbered,
        Turn { now, .. }: Turn,
    ) -> StepOutcome {
        assert!(round.shards().contains(shard));
        assert!(self.shard_data[shard.index()].replace(now) <= now, "time went back");
        self.runs[shard.index()].borrow_mut().push(*number);
        StepOutcome {
            holds_replies: round.holds_replies,
            party: round.meets.then(|| round.shards()),
        }
    }

    fn meeting_of<'r>(&self, _: ShardSet, (.., meeting): &'r Numbered) -> &'r Meeting {
        meeting
    }

    fn party_to_call_off(&self, _: ShardId, (_, round, _): &Numbered) -> Option<ShardSet> {
        Some(round.shards())
    }

    fn assemble(&self, _: &Numbered) {}

    fn run_meeting(
        &self,
        party: ShardSet,
        (number, ..): &Numbered,
        Turn { now, .. }: Turn,
    ) -> bool {
        for shard in party.iter() {
            self.shard_data[shard.index()].set(now);
            assert_eq!(self.runs[shard.index()].borrow().last(), Some(number), "a lender ran on");
        }
        false
    }

    fn commit(&self, (number, ..): &Numbered, _: u64) -> usize {
        self.commit_data.set(UnixMillis(0));
        self.commits.borrow_mut().push(*number);
        *number
    }

    fn post(&self, number: usize) {
        self.last_posted.store(number, Ordering::Release);
    }

    fn wake(&self, core: ShardId) {
        self.woken[core.index()].set(true);
    }
}

struct Core {
    id: ShardId,
    handle: LogHandle,
    to_append: VecDeque<Numbered>,
    collected: Vec<usize>,
}

impl Core {
    /// The server's loop. Sleeping is returning, so a lost wake-up leaves a round unanswered.
    fn run_until_asleep(&mut self, model: &Model) {
        let order = &model.order;
        loop {
            model.woken[self.id.index()].set(false);
            self.handle.rise(order);
            if let Some(next) = self.to_append.pop_front_if(|_| self.handle.can_append()) {
                let shards = next.1.shards();
                self.handle.append(order, (Box::new(next), shards), Default::default(), model);
            }
            if model.is_impatient && self.id.index() == 1 {
                for now in [0, 1000] {
                    self.handle.end_long_loans(
                        order,
                        model,
                        ShardSet::of(ShardId(0)),
                        MonoMillis(now),
                    );
                }
            }
            self.handle.own_work(order).run(order, model, 8);
            if model.helps {
                self.handle.work_to_help().run(order, model, 8);
            }
            let posted = model.last_posted.load(Ordering::Acquire);
            while let Some(done) = self.handle.collect(order) {
                let (number, round, _) = *done;
                self.collected.push(number);
                let ran_on = |shard: ShardId| model.runs[shard.index()].borrow().contains(&number);
                assert!(round.shards().iter().all(ran_on), "answered before it ran");
                let is_committed = model.commits.borrow().contains(&number);
                assert!(!round.holds_replies || is_committed, "answered before its commit");
            }
            let is_own = posted / 10 == self.id.index();
            assert!(!is_own || self.collected.contains(&posted), "mail overtook its round");
            let can_append = !self.to_append.is_empty() && self.handle.can_append();
            if !can_append
                && self.handle.try_sleep(order, || false)
                && !model.woken[self.id.index()].get()
            {
                return;
            }
        }
    }
}

/// Each core appends its rounds. A busy core does not help before its next turn, and an idle one
/// does, so both are tried.
fn explore(depth: usize, rounds_by_core: &'static [&'static [Round]]) {
    explore_with((false, false), depth, rounds_by_core);
    explore_with((true, false), depth, rounds_by_core);
}

fn explore_with(
    (helps, is_impatient): (bool, bool),
    depth: usize,
    rounds_by_core: &'static [&'static [Round]],
) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.max_branches = 10_000;
    builder.check(move || {
        let count = rounds_by_core.len();
        let model = Rc::new(Model {
            order: Order::new(count, depth),
            helps,
            is_impatient,
            shard_data: (0..count).map(|_| loom::cell::Cell::new(UnixMillis(0))).collect(),
            commit_data: loom::cell::Cell::new(UnixMillis(0)),
            last_posted: AtomicUsize::new(usize::MAX),
            clock: Cell::new(100),
            woken: vec![Cell::new(false); count],
            runs: vec![RefCell::default(); count],
            commits: RefCell::default(),
        });
        let start = |(id, rounds): (ShardId, &&[Round])| {
            let to_append = (10 * id.index()..)
                .zip(*rounds)
                .map(|(n, it)| (n, *it, Meeting::default()))
                .collect();
            let mut core = Core {
                id,
                handle: LogHandle::new(id, &model.order),
                to_append,
                collected: Vec::new(),
            };
            let model = Rc::clone(&model);
            loom::thread::spawn(move || {
                core.run_until_asleep(&model);
                core
            })
        };
        let threads: Vec<_> = ShardId::all(count).zip(rounds_by_core).map(start).collect();
        let mut cores: Vec<Core> = threads.into_iter().map(|one| one.join().unwrap()).collect();
        while let Some(woken) = model.woken.iter().position(Cell::get) {
            cores[woken].run_until_asleep(&model);
        }

        for core in &cores {
            assert!(core.to_append.is_empty() && core.handle.rounds_in_flight() == 0, "stranded");
        }
        let sequences: Vec<_> =
            model.runs.iter().chain([&model.commits]).map(RefCell::take).collect();
        for (one, other) in sequences.iter().flat_map(|a| sequences.iter().map(move |b| (a, b))) {
            let places: Vec<_> =
                one.iter().filter_map(|n| other.iter().position(|m| m == n)).collect();
            assert!(places.is_sorted_by(|a, b| a < b), "no one order: {sequences:?}");
        }
    });
}

/// The model must fail with the `complaint` of the check that is meant to catch the fault.
fn assert_caught(fault: Fault, model: fn(), complaint: &str) {
    INJECTED.set(Some(fault));
    let message = fault::complaint_of(model);
    assert!(message.as_ref().is_some_and(|it| it.contains(complaint)), "{fault:?}: {message:?}");
}

#[test]
fn racing_appends_get_one_order_and_one_time() {
    explore(2, const { &[&[apart(&[0, 1])], &[apart(&[0, 1])]] });
}

#[test]
fn a_sleeping_home_is_helped_or_notices() {
    explore(2, const { &[&[apart(&[1]), apart(&[1])], &[]] });
}

#[test]
fn a_released_shard_strands_no_step() {
    explore(2, const { &[&[apart(&[0])], &[apart(&[0])]] });
}

#[test]
fn lent_shards_are_handed_back() {
    explore(2, const { &[&[together(&[0, 1])], &[apart(&[1])]] });
}

#[test]
fn the_commit_point_is_handed_over() {
    explore(2, const { &[&[held(&[0])], &[held(&[1])]] });
}

#[test]
fn slots_and_descriptors_are_reused() {
    explore(1, const { &[&[apart(&[0]), apart(&[1])], &[apart(&[1])]] });
}

#[test]
fn a_round_that_is_lapped_is_still_run_and_committed() {
    explore(1, const { &[&[held(&[0])], &[apart(&[1]), apart(&[1])]] });
}

#[test]
fn a_meeting_that_is_called_off_frees_each_shard_once() {
    explore_with((false, true), 2, const { &[&[together(&[0, 1])], &[apart(&[0])]] });
}

#[test]
fn no_core_sleeps_through_the_release_of_its_replies() {
    loom::model(|| {
        let release = Rc::new(Release::default());
        let writer = loom::thread::spawn({
            let release = Rc::clone(&release);
            move || {
                release.advance(1, 1);
                release.take_sleepers()
            }
        });
        let is_released =
            release.has_reached_or_wakes(Awaited { offset: 1, ..Awaited::NOTHING }, ShardId(0));
        assert!(writer.join().unwrap().contains(ShardId(0)) || is_released, "stranded");
        assert_eq!(release.position(), 1);
    });
}

#[test]
fn each_broken_rule_of_slow_rounds_is_caught() {
    assert_caught(
        Fault::LappedRoundIsLost,
        a_round_that_is_lapped_is_still_run_and_committed,
        "answered before its commit",
    );
    assert_caught(
        Fault::RecallsTwice,
        a_meeting_that_is_called_off_frees_each_shard_once,
        "answered before it ran",
    );
    assert_caught(
        Fault::NoFileRecheck,
        no_core_sleeps_through_the_release_of_its_replies,
        "stranded",
    );
}

#[test]
fn each_missing_recheck_is_caught() {
    assert_caught(Fault::NoSleepRecheck, a_sleeping_home_is_helped_or_notices, "stranded");
    assert_caught(Fault::NoReleaseRecheck, a_released_shard_strands_no_step, "stranded");
    assert_caught(Fault::NoHandBackRecheck, lent_shards_are_handed_back, "stranded");
    assert_caught(Fault::NoCommitRecheck, the_commit_point_is_handed_over, "stranded");
    assert_caught(Fault::LenderRunsOn, lent_shards_are_handed_back, "Concurrent write accesses");
    assert_caught(Fault::TimeGoesBack, racing_appends_get_one_order_and_one_time, "time went back");
}

#[test]
fn an_early_answer_is_caught() {
    assert_caught(
        Fault::AcknowledgeEarly,
        || explore(2, const { &[&[apart(&[1])], &[]] }),
        "answered before it ran",
    );
}
