//! What the log costs, with steps that do nothing, and what that means for many cores:
//! `cargo bench --bench log [-- LOAD ...]`.
//!
//! `cargo bench --bench shards` measures the loads and prints them as arguments, in the form that
//! `model.rs` describes. `docs/performance.md` explains the model.
#![expect(clippy::disallowed_methods, reason = "a benchmark reads the clock")]

mod lines;
mod model;

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use slotwise::base::{ShardId, ShardSet};
use slotwise::engine::meeting::Meeting;
use slotwise::engine::order::{LogHandle, Order, RoundTime, StepOutcome, Turn, Work};
use slotwise::runtime::cpus;

use self::model::Load;

const ROUNDS: usize = 500_000;
const CORES: [usize; 4] = [8, 32, 64, 256];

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

fn main() -> ExitCode {
    let mut loads = Vec::new();
    for word in std::env::args().skip(1).filter(|word| word != "--bench") {
        let Some(load) = Load::parse(&word) else {
            eprintln!("{word} is not {}; cargo bench --bench shards prints these", Load::FORM);
            return ExitCode::FAILURE;
        };
        loads.push(load);
    }
    let costs = Costs { hand_over: hand_over(), line: line_transfer(), ..on_one_core() };
    let Costs { append, skip, step, commit, hand_over, line } = costs;
    println!("| Append | Skip | Step | Commit | Hand-over and back | Moving a cache line |");
    println!("| --- | --- | --- | --- | --- | --- |");
    println!(
        "| {append:.0} | {skip:.0} | {step:.0} | {commit:.0} | {hand_over:.0} | {line:.0} |\n"
    );

    if !loads.is_empty() {
        print_projections(&loads, &costs);
    }
    ExitCode::SUCCESS
}

fn print_projections(loads: &[Load], costs: &Costs) {
    let [.., most] = CORES;
    let columns = CORES.map(|cores| format!("{cores} cores")).join(" | ");
    println!("**This is a model.** It projects times one core.\n");
    println!(
        "| Load | ns on one core | Requests in a round | {columns} | Load of the commit stage at {most} |"
    );
    println!("|{}", " --- |".repeat(4 + CORES.len()));
    for load @ Load { name, nanos, per_round, .. } in loads {
        let projections = CORES.map(|cores| load.project(costs, cores));
        let cells = projections.map(|it| format!("{:.1}", it.times_one_core)).join(" | ");
        let [.., widest] = projections;
        let commit = 100.0 * widest.commit_load;
        println!("| {name} | {nanos} | {per_round} | {cells} | {commit:.0}% |");
    }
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
                Default::default(),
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
        own.append(&order, (Box::new(()), ShardSet::of(ShardId(1))), Default::default(), &Nothing);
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
            cpus::confine(&[last]).unwrap();
            while !is_over.load(Ordering::Relaxed) {
                answer();
            }
        });
        let timer = scope.spawn(|| {
            cpus::confine(&[first]).unwrap();
            let started = Instant::now();
            (0..ROUNDS).for_each(|_| exchange());
            is_over.store(true, Ordering::Relaxed);
            started.elapsed().as_nanos() as f64 / ROUNDS as f64
        });
        timer.join().unwrap()
    })
}
