//! Whole deployments in one thread: real sentinels, modelled nodes, and a network, disks and
//! crashes that a seed controls.

mod model;
mod network;
mod referee;
mod scenarios;
mod world;

use std::env;

pub(super) use self::world::Nowhere;
use self::world::{Disk, World};
use crate::base::Millis;
use crate::base::fault::complaint_of;

const FAULTS: usize = 25;
/// Leaves time for a TILT, a lost election, and a failover after them.
const RECOVERY_SECONDS: usize = 120;

fn seeds() -> std::ops::Range<u64> {
    let setting = |name| env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    setting("SLOTWISE_SEED")
        .map_or(0..setting("SLOTWISE_SEEDS").unwrap_or(40), |seed| seed..seed + 1)
}

fn inject_fault(world: &mut World) {
    let rng = &mut world.rng;
    let (sentinels, machines) = (world.sentinels.len(), world.sentinels.len() + world.nodes.len());
    let (sentinel, machine) = (rng.usize(..sentinels), rng.usize(..machines));
    let span = Millis(*rng.choice(&[50, 700, 3000, 9000]).unwrap());
    match rng.u8(..16) {
        0..3 => {
            let side: Vec<_> = (0..machines).filter(|_| rng.bool()).collect();
            world.partition(&side, span);
        }
        3..6 => {
            let primary = world.primary_named_by(sentinel).unwrap_or(machine);
            if world.rng.bool() {
                world.crash(primary, span)
            } else {
                world.partition(&[primary], span)
            }
        }
        6..8 => world.crash(machine, span),
        8 => world.network.most_delay = *rng.choice(&[1, 20, 300]).unwrap(),
        9 => world.network.stall(sentinel, world.now + span),
        10..13 => {
            let disks = [Disk::Sound, Disk::Failing, Disk::CrashesBefore, Disk::CrashesAfter];
            world.sentinels[sentinel].disk = *rng.choice(&disks).unwrap();
        }
        _ => {
            // A candidate that is late for an election, and finds a voter that has just restarted.
            world.crash(sentinel, Millis(1));
            world.run_for(Millis(2));
            world.ask_for_old_vote(sentinel);
        }
    }
}

/// Gives the number of leaders, and panics at the first broken promise.
fn simulate(seed: u64, forgets_votes: bool) -> usize {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (sentinels, replicas) = (rng.usize(3..=5), rng.usize(1..=3));
    let mut world = World::new(seed, sentinels, replicas, rng.usize(1..=sentinels / 2 + 1));
    world.forgets_votes = forgets_votes;
    for _ in 0..FAULTS {
        inject_fault(&mut world);
        world.run_for(Millis(rng.u64(..2500)));
    }
    world.heal();
    let mut calm_seconds = 0;
    for _ in 0..RECOVERY_SECONDS {
        world.run_for(Millis(1000));
        world.referee.assert_no_fault();
        calm_seconds = if world.agreed_primary().is_some() { calm_seconds + 1 } else { 0 };
        if calm_seconds == 5 {
            return world.referee.leaders();
        }
    }
    panic!("no single primary once healed\n{}", world.describe())
}

#[test]
fn faults_never_give_two_leaders_and_the_deployment_recovers() {
    let run = |seed| {
        std::panic::catch_unwind(|| simulate(seed, false))
            .unwrap_or_else(|_| panic!("SLOTWISE_SEED={seed}"))
    };
    let leaders: usize = seeds().map(run).sum();
    assert!(seeds().count() < 10 || leaders >= seeds().count() / 2, "only {leaders} failovers");
}

#[test]
fn a_disk_that_forgets_votes_is_caught() {
    let is_caught = |seed| {
        complaint_of(move || _ = simulate(seed, true))
            .is_some_and(|fault| fault.contains("voted twice"))
    };
    assert!((0..40).any(is_caught));
}
