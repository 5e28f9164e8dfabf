//! What the log costs a round, with steps that do nothing: `cargo bench --bench log`.
#![expect(clippy::disallowed_methods, reason = "a benchmark reads the clock")]

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use slotwise::base::{ShardId, ShardSet, UnixMillis};
use slotwise::order::{Order, Seat, Step, Work};

const ROUNDS: usize = 500_000;

/// A round is the party that meets in it, if any.
type Round = Option<ShardSet>;

struct Nothing;

impl Work<Round> for Nothing {
    type Mail = ();

    fn now(&self) -> UnixMillis {
        UnixMillis(0)
    }

    fn run_step(&self, _: ShardId, party: &Round, _: UnixMillis) -> Step {
        Step { holds_replies: false, party: *party }
    }

    fn run_meeting(&self, _: ShardSet, _: &Round, _: UnixMillis) -> bool {
        false
    }

    fn commit(&self, _: &Round) {}

    fn post(&self, (): ()) {}

    fn wake(&self, _: ShardId) {}
}

fn main() {
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    println!("ns from append to collection, for each core that appends");
    for (shards, appenders) in [(1, 1), (2, 1), (8, 1), (64, 1), (cpus, cpus)] {
        let [apart, meeting] = [false, true].map(|meets| nanos_per_round(shards, appenders, meets));
        println!(
            "{shards:3} shards, {appenders:3} appending: {apart:7.0} apart, {meeting:7.0} with a meeting"
        );
    }
}

/// Every round needs every shard. Shards without a running home core are helped.
fn nanos_per_round(shards: usize, appenders: usize, meets: bool) -> f64 {
    let (order, running) = (Order::new(shards, 64), AtomicUsize::new(appenders));
    let all: ShardSet = ShardId::all(shards).collect();
    let append = |core| {
        let (mut seat, mut round) = (Seat::new(core, &order), Box::new(meets.then_some(all)));
        for _ in 0..ROUNDS {
            while !seat.can_append(&order) {
                seat.duties().run(&order, &Nothing, usize::MAX);
            }
            seat.append(&order, round, all, &Nothing);
            round = loop {
                seat.duties().run(&order, &Nothing, usize::MAX);
                seat.favours().run(&order, &Nothing, usize::MAX);
                if let Some(round) = seat.collect(&order) {
                    break round;
                }
            };
        }
        running.fetch_sub(1, Ordering::Relaxed);
        while running.load(Ordering::Relaxed) > 0 {
            seat.duties().run(&order, &Nothing, usize::MAX);
        }
    };
    let started = Instant::now();
    thread::scope(|scope| {
        ShardId::all(appenders).for_each(|core| _ = scope.spawn(move || append(core)))
    });
    started.elapsed().as_nanos() as f64 / ROUNDS as f64
}
