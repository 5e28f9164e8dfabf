//! What the log costs, with steps that do nothing, and what that means for many cores:
//! `cargo bench --bench log [-- NS_AT_PIPELINE_1 NS_AT_PIPELINE_16]`.
//!
//! The two figures are what a command costs on one core. `docs/performance.md` explains the model.
#![expect(clippy::disallowed_methods, reason = "a benchmark reads the clock")]

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use slotwise::base::{MonoMillis, ShardId, ShardSet};
use slotwise::engine::meeting::Meeting;
use slotwise::engine::order::{LogHandle, Order, RoundTime, StepOutcome, Turn, Work};
use slotwise::runtime::cpus;

const ROUNDS: usize = 500_000;

type Round = ();

struct Nothing;

impl Work<Round> for Nothing {
    type Deliveries = ();

    fn now(&self) -> RoundTime {
        RoundTime::default()
    }

    fn run_step(&self, _: ShardId, (): &Round, _: Turn) -> StepOutcome {
        StepOutcome::default()
    }

    fn meeting_of<'r>(&self, _: ShardSet, _: &'r Round) -> &'r Meeting {
        unreachable!("no step has a party")
    }

    fn party_to_call_off(&self, _: ShardId, _: &Round) -> Option<ShardSet> {
        None
    }

    fn assemble(&self, _: &Round) {}

    fn run_meeting(&self, _: ShardSet, _: &Round, _: Turn) -> bool {
        false
    }

    fn commit(&self, _: &Round, _: u64) {}

    fn post(&self, (): ()) {}

    fn wake(&self, _: ShardId) {}
}

/// In nanoseconds.
#[derive(Default)]
struct Costs {
    append: f64,
    skip: f64,
    step: f64,
    commit: f64,
    hand_over: f64,
    /// Moving one cache line from one core to another.
    line: f64,
}

/// The cache lines that move between cores, counted from the layouts of `Descriptor` and `Round`.
mod lines {
    /// The slot and the descriptor's first line.
    pub const SKIP: f64 = 2.0;
    /// Those, the descriptor's counters twice, the round's head (3), the step there and back (5), the
    /// start of its parts, replies and ends (3), the commit point, and the home's sleep flag.
    pub const STEP: f64 = 17.0;
    /// Its part, spans, caller and client, and its bytes there and back.
    pub const COMMAND: f64 = 6.0;
    /// The flag, the commit point, the slot and the descriptor (2), which one core at a time moves.
    pub const COMMIT: f64 = 5.0;
    /// How many of commands' lines are taken to be on their way at once, since they are prefetched.
    pub const OVERLAP: f64 = 4.0;
}

fn main() {
    let costs = Costs { hand_over: hand_over(), line: line_transfer(), ..on_one_core() };
    let Costs { append, skip, step, commit, hand_over, line } = costs;
    println!("| Append | Skip | Step | Commit | Hand-over and back | Moving a cache line |");
    println!("| --- | --- | --- | --- | --- | --- |");
    println!(
        "| {append:.0} | {skip:.0} | {step:.0} | {commit:.0} | {hand_over:.0} | {line:.0} |\n"
    );

    let given = std::env::args().skip(1).filter_map(|word| word.parse::<f64>().ok());
    println!(
        "| Commands in a round | Cores | Lines that a round moves | Million commands a second | Times one core | Load of the commit stage |"
    );
    println!("| --- | --- | --- | --- | --- | --- |");
    for (command, size) in given.zip([50.0, 512.0]) {
        [8.0, 32.0, 64.0, 128.0, 256.0]
            .into_iter()
            .for_each(|cores| project(&costs, command, size, cores));
    }
}

/// Every core is saturated, and hands in rounds of `size` commands on keys that are spread evenly.
fn project(costs: &Costs, command: f64, size: f64, cores: f64) {
    let remote = 1.0 - 1.0 / cores;
    let steps = cores * (1.0 - remote.powf(size));
    let of_log = (steps * lines::STEP + (cores - steps) * lines::SKIP) * remote + lines::COMMIT;
    let of_commands = size * lines::COMMAND * remote;
    let work = size * command
        + costs.append
        + steps * costs.step
        + (cores - steps) * costs.skip
        + costs.commit;
    let round = work + (of_log + of_commands / lines::OVERLAP) * costs.line;
    let serial = costs.commit + lines::COMMIT * costs.line;
    let rounds_per_nano = (cores / round).min(1.0 / serial);
    let (rate, load) = (rounds_per_nano * size, 100.0 * rounds_per_nano * serial);
    println!(
        "| {size} | {cores} | {:.0} | {:.1} | {:.1} | {load:.0}% |",
        of_log + of_commands,
        rate * 1000.0,
        rate * command
    );
}

/// Batches of rounds for shard 0, behind one for shard 1 that holds the commit point back.
fn on_one_core() -> Costs {
    const BATCH: usize = 60;
    let (order, mut costs) = (Order::new(3, 64), Costs::default());
    let mut handles = [0, 1, 2].map(|core| LogHandle::new(ShardId(core), &order));
    let timed = |total: &mut f64, act: &mut dyn FnMut()| {
        let started = Instant::now();
        act();
        *total += started.elapsed().as_nanos() as f64 / ROUNDS as f64;
    };
    let mut spare = Vec::from_iter((0..=BATCH).map(|_| Box::new(())));
    for _ in 0..ROUNDS / BATCH {
        let mut append = |shard| {
            handles[0].append(
                &order,
                (spare.pop().unwrap(), ShardSet::of(ShardId(shard))),
                MonoMillis(0),
                &Nothing,
            )
        };
        append(1);
        timed(&mut costs.append, &mut || (0..BATCH).for_each(|_| append(0)));
        for (total, core) in [(&mut costs.skip, 2), (&mut costs.step, 0), (&mut costs.commit, 1)] {
            timed(total, &mut || {
                _ = handles[core].own_work(&order).run(&order, &Nothing, usize::MAX)
            });
        }
        spare.extend(std::iter::from_fn(|| handles[0].collect(&order)));
    }
    costs
}

/// From appending a round for a shard that another core runs, until it can be collected.
fn hand_over() -> f64 {
    let order = Order::new(2, 64);
    let [mut own, mut other] = [0, 1].map(|core| LogHandle::new(ShardId(core), &order));
    let exchange = || {
        own.append(&order, (Box::new(()), ShardSet::of(ShardId(1))), MonoMillis(0), &Nothing);
        while own.collect(&order).is_none() {}
    };
    on_two_cores(exchange, || _ = other.own_work(&order).run(&order, &Nothing, usize::MAX))
}

fn line_transfer() -> f64 {
    let has_ball = AtomicBool::new(false);
    let serve = || {
        has_ball.store(true, Ordering::Release);
        while has_ball.load(Ordering::Acquire) {
            std::hint::spin_loop();
        }
    };
    let give_back = || {
        if has_ball.load(Ordering::Acquire) {
            has_ball.store(false, Ordering::Release);
        }
    };
    on_two_cores(serve, give_back) / 2.0
}

/// The time of `exchange`, while the last CPU calls `answer` over and over.
fn on_two_cores(mut exchange: impl FnMut() + Send, mut answer: impl FnMut() + Send) -> f64 {
    let cpus = cpus::allowed().expect("the affinity can be read");
    let [first, .., last] = cpus[..] else { panic!("this needs two CPUs") };
    let is_over = Box::new(AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            cpus::pin(last).unwrap();
            while !is_over.load(Ordering::Relaxed) {
                answer();
            }
        });
        let timer = scope.spawn(|| {
            cpus::pin(first).unwrap();
            let started = Instant::now();
            (0..ROUNDS).for_each(|_| exchange());
            is_over.store(true, Ordering::Relaxed);
            started.elapsed().as_nanos() as f64 / ROUNDS as f64
        });
        timer.join().unwrap()
    })
}
