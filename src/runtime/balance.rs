//! Which core a new connection goes to, and which connections a busy core gives away. Figures go
//! in, and choices come out.

use std::cmp::Reverse;

use crate::base::{Millis, MonoMillis};
use crate::engine::keyspace::Recipient;
use crate::engine::router::Activity;

/// How often a core works out how busy it is.
pub(super) const SAMPLE_PERIOD: Millis = Millis(50);
/// For how many samples in a row a core must be busier than another before anything moves.
pub(super) const PATIENCE: u64 = 5;
/// In percent of a core, as all loads are. Below it requests seldom wait for each other, so a move
/// would gain nothing.
const WORTH_SHARING: u32 = 33;
/// A move must leave both cores this far below where the busier one was.
const LEAST_GAIN: u32 = 10;
/// How long a connection stays after its first move. Each further move doubles that, up to 64 times.
const FIRST_STAY: Millis = Millis(1000);
const MOST_DOUBLINGS: u32 = 6;
const MOST_AT_ONCE: usize = 256;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Load {
    pub connections: u32,
    pub busy: u32,
}

impl Load {
    /// A busy core's connections count for more, but never double: `busy` is a moment old, and a
    /// burst must not all go to the core that happened to be idle.
    fn with_one_more(self) -> u64 {
        u64::from(self.connections + 1) * u64::from(4 + self.busy.min(99) / 25)
    }
}

/// The core for a connection that `own` has accepted, and the load that it was chosen for. Handing
/// a connection over costs a wake-up, so `own` keeps it unless another is a tenth better.
pub(super) fn core_for_new(
    (own, own_load): (usize, Load),
    loads: impl Iterator<Item = Load>,
    is_stuck: impl Fn(usize) -> bool,
) -> (usize, Load) {
    let own_cost = own_load.with_one_more();
    let (mut best, mut to_beat) = ((own, own_load), own_cost - own_cost / 10);
    for (core, load) in loads.enumerate() {
        if load.with_one_more() < to_beat && !is_stuck(core) {
            (best, to_beat) = ((core, load), load.with_one_more());
        }
    }
    best
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Wait,
    /// Start counting what each connection does.
    Count,
    /// Call [`choose`] with what they have done since.
    Choose,
}

/// Tells a lasting difference between a core and the idlest other one from a passing one.
#[derive(Default)]
pub(super) struct Imbalance {
    samples: u64,
}

impl Imbalance {
    pub fn on_sample(&mut self, busy: u32, idlest: Option<u32>) -> Verdict {
        let is_uneven =
            busy >= WORTH_SHARING && idlest.is_some_and(|idlest| busy > idlest + LEAST_GAIN);
        self.samples = if is_uneven { self.samples % PATIENCE + 1 } else { 0 };
        match self.samples {
            1 => Verdict::Count,
            PATIENCE => Verdict::Choose,
            _ => Verdict::Wait,
        }
    }
}

/// The connections that a core should give to one that is `other_busy`. Each is taken to cause a
/// share of `busy` in proportion to its work, so a lone busy connection never moves.
pub(super) fn choose(
    mut active: Vec<Activity>,
    (busy, other_busy): (u32, u32),
    now: MonoMillis,
) -> Vec<Recipient> {
    let per_work = f64::from(busy) / active.iter().map(|one| one.work).sum::<u64>() as f64;
    let mut gap = f64::from(busy) - f64::from(other_busy);
    active.retain(|one| !one.must_stay && has_stayed(one, now));
    active.sort_by_key(|one| Reverse(one.work));
    let gains = |one: &Activity| {
        let share = one.work as f64 * per_work;
        let gains = share + f64::from(LEAST_GAIN) <= gap;
        gap -= if gains { 2.0 * share } else { 0.0 };
        gains
    };
    active.into_iter().filter(gains).map(|one| one.client).take(MOST_AT_ONCE).collect()
}

fn has_stayed(connection: &Activity, now: MonoMillis) -> bool {
    let stay = |doublings: u32| Millis(FIRST_STAY.0 << doublings.min(MOST_DOUBLINGS));
    connection.moves.checked_sub(1).is_none_or(|it| now >= connection.moved_at + stay(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each load is its connections and how busy it is. Core 0 has accepted.
    fn placed(loads: &[(u32, u32)], stuck: &[usize]) -> usize {
        let loads = loads.iter().map(|&(connections, busy)| Load { connections, busy });
        core_for_new((0, loads.clone().next().unwrap()), loads, |core| stuck.contains(&core)).0
    }

    fn activity(id: usize, work: u64) -> Activity {
        let client = Recipient { id: id as u64, ..Recipient::default() };
        Activity { client, work, ..Activity::default() }
    }

    fn chosen(works: &[u64], loads: (u32, u32)) -> Vec<u64> {
        let active = works.iter().enumerate().map(|(id, work)| activity(id, *work)).collect();
        choose(active, loads, MonoMillis(0)).iter().map(|client| client.id).collect()
    }

    #[test]
    fn a_new_connection_goes_to_the_least_loaded_core_that_is_not_stuck() {
        assert_eq!(placed(&[(2, 0), (1, 0), (0, 0)], &[]), 2);
        assert_eq!(placed(&[(2, 0), (1, 0), (0, 0)], &[2]), 1);
        assert_eq!(placed(&[(2, 0), (1, 0), (0, 0)], &[1, 2]), 0);
        assert_eq!(placed(&[(1, 90), (1, 90), (1, 0)], &[]), 2);
        // That core's connections have just closed.
        assert_eq!(placed(&[(1, 0), (0, 100)], &[]), 1);
    }

    #[test]
    fn the_core_that_accepted_keeps_a_connection_unless_another_is_clearly_better() {
        assert_eq!(placed(&[(0, 5), (0, 0)], &[]), 0);
        assert_eq!(placed(&[(100, 0), (95, 0)], &[]), 0);
        assert_eq!(placed(&[(100, 0), (80, 0)], &[]), 1);
    }

    #[test]
    fn only_a_lasting_difference_on_a_busy_core_counts() {
        use Verdict::{Choose, Count, Wait};
        let verdicts = |samples: &[(u32, u32)]| {
            let mut imbalance = Imbalance::default();
            Vec::from_iter(samples.iter().map(|it| imbalance.on_sample(it.0, Some(it.1))))
        };
        assert_eq!(verdicts(&[(90, 0); 6]), [Count, Wait, Wait, Wait, Choose, Count]);
        assert_eq!(verdicts(&[(90, 0), (90, 0), (90, 85), (90, 0)]), [Count, Wait, Wait, Count]);
        assert_eq!(verdicts(&[(30, 0); 9]), [Wait; 9]);
        assert_eq!(Imbalance::default().on_sample(100, None), Wait);
    }

    #[test]
    fn connections_move_only_if_that_lowers_the_busier_load() {
        assert_eq!(chosen(&[500], (100, 0)), [0_u64; 0]);
        assert_eq!(chosen(&[500, 501], (100, 0)), [1]);
        assert_eq!(chosen(&[500, 500], (100, 50)), [0_u64; 0]);
        assert_eq!(chosen(&[950, 50], (100, 0)), [1]);
        assert_eq!(chosen(&[10; 50], (100, 0)).len(), 23);
        assert_eq!(chosen(&[10; 5000], (100, 0)).len(), MOST_AT_ONCE);
        assert_eq!(chosen(&[], (100, 0)), [0_u64; 0]);
    }

    #[test]
    fn a_connection_stays_longer_after_each_move() {
        let moves_at = |moves, now| {
            let fixed = Activity { must_stay: true, ..activity(0, 10) };
            let moved = Activity { moves, moved_at: MonoMillis(500), ..activity(1, 10) };
            choose(vec![fixed, moved], (100, 0), MonoMillis(now)) == [moved.client]
        };
        for (moves, stay) in [(1, 1000), (2, 2000), (4, 8000), (7, 64_000), (u32::MAX, 64_000)] {
            assert!(!moves_at(moves, 499 + stay) && moves_at(moves, 500 + stay), "{moves}");
        }
    }

    /// Connections that each could keep most of a core busy, or a whole one, start anywhere.
    #[test]
    fn as_many_busy_connections_as_cores_come_to_rest_on_one_each() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (count, demand) = (rng.usize(2..=32), rng.u32(25..=100));
            let crowded = rng.usize(1..=count);
            let mut cores = vec![Vec::new(); count];
            (0..count).for_each(|id| cores[rng.usize(..crowded)].push(activity(id, 100)));
            let busy = |core: &Vec<Activity>| (core.len() as u32 * demand).min(100);
            let mut last_move = 0;
            for now in (0..60_000).step_by(250) {
                for from in 0..count {
                    let to = (0..count).min_by_key(|core| busy(&cores[*core])).unwrap();
                    let loads = (busy(&cores[from]), busy(&cores[to]));
                    for client in choose(cores[from].clone(), loads, MonoMillis(now)) {
                        let at = cores[from].iter().position(|it| it.client == client).unwrap();
                        let one = cores[from].remove(at);
                        let (moves, moved_at) = (one.moves + 1, MonoMillis(now));
                        cores[to].push(Activity { moves, moved_at, ..one });
                        last_move = now;
                    }
                }
            }
            assert!(cores.iter().all(|core| core.len() == 1) && last_move < 20_000, "seed {seed}");
        }
    }
}
