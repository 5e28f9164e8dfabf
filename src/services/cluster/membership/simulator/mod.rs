//! Whole clusters under seeded partitions, delays, crashes and restarts. Nodes exchange real packets
//! and restart from their real files.
//!
//! `SLOTWISE_SEED` repeats one seed, `SLOTWISE_SEEDS` sets how many are tried, and `SLOTWISE_NODES`
//! sets the size of the large cluster.

mod world;

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use self::world::World;
use super::{Cluster, FailoverMode, NodeId};
use crate::base::fault::{Fault, INJECTED, complaint_of};
use crate::base::{Millis, MonoMillis, Slot};

const TIMEOUT: Millis = Millis(1000);
const PATIENCE: Millis = Millis(120_000);

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}

impl World {
    /// Every node knows every other, and the hosts past the primaries are their replicas in turn.
    fn formed(seed: u64, hosts: usize, primaries: usize, timeout: Millis) -> (Self, Millis) {
        let mut world = Self::new(seed, hosts, primaries, timeout);
        let knows_all = |it: &Cluster| {
            it.nodes.iter().filter(|(_, node)| node.handshake.is_none()).count() == hosts
        };
        world
            .run_until(PATIENCE, |world| world.running().all(|(_, it)| knows_all(it)))
            .expect("all meet");
        for index in primaries..hosts {
            let primary = world.cluster(index % primaries).me().id;
            world.cluster(index).replicate(primary.as_ref(), false).unwrap();
        }
        world.run_until(PATIENCE, |world| world.has_converged()).expect("the cluster forms");
        let took = world.now - MonoMillis(0);
        (world, took)
    }

    /// All that run are up, and see each of them in the role and with the slots that it has itself.
    fn has_converged(&self) -> bool {
        let role = |cluster: &Cluster, id: NodeId| {
            let node = &cluster.nodes[cluster.nodes.find(id)?];
            let primary = node.primary.map(|key| cluster.nodes[key].id);
            Some((primary, node.slot_count, node.is_in_doubt()))
        };
        let own = Vec::from_iter(self.running().map(|(_, it)| (it.me().id, role(it, it.me().id))));
        let is_served =
            self.running().map(|(_, it)| it.me().slot_count).sum::<usize>() == Slot::COUNT;
        let agrees = |it: &Cluster| own.iter().all(|(id, own)| role(it, *id) == *own);
        is_served && self.running().all(|(_, it)| it.is_up() && agrees(it))
    }
}

fn disturbed(seed: u64) {
    const HOSTS: usize = 9;
    let (mut world, _) = World::formed(seed, HOSTS, 3, TIMEOUT);
    // By epoch and first slot. Shards keep their slots together here.
    let mut owners = BTreeMap::new();
    for _ in 0..10 {
        let index = world.rng.usize(..HOSTS);
        world.congestion = world.rng.u8(..200);
        match world.rng.u8(..8) {
            0 | 1 => world.crash(index),
            2 | 3 => (0..HOSTS).for_each(|index| world.start(index)),
            4 => (0..HOSTS).for_each(|index| world.hosts[index].side = world.rng.u8(..2)),
            5 => world.hosts.iter_mut().for_each(|host| host.side = 0),
            _ => {
                let mode =
                    if world.rng.bool() { FailoverMode::Agreed } else { FailoverMode::Forced };
                // Siblings at once, so that they bid in one epoch.
                let siblings = world.hosts.iter_mut().skip(index % 3).step_by(3);
                siblings.flat_map(|host| &mut host.cluster).for_each(|it| _ = it.fail_over(mode));
            }
        }
        for _ in 0..world.rng.usize(..200) {
            world.step();
            for (_, cluster) in world.running().filter(|(_, it)| it.me().has_vote()) {
                let mut starts = [0, 8000, 16_000].into_iter().filter_map(Slot::new);
                let slot = starts.find(|slot| cluster.owner(*slot) == Some(cluster.myself));
                let owner = owners.entry((cluster.me().epoch, slot)).or_insert(cluster.me().id);
                assert_eq!(*owner, cluster.me().id, "a slot has had two owners in one epoch");
            }
        }
    }
    world.congestion = 0;
    (0..HOSTS).for_each(|index| (world.start(index), world.hosts[index].side = 0).1);
    if world.run_until(PATIENCE, |world| world.has_converged()).is_none() {
        world.running().for_each(|(_, cluster)| println!("{}", cluster.file_text()));
        panic!("the cluster never converges");
    }
}

#[test]
fn no_slot_has_two_owners_in_an_epoch_and_the_cluster_converges() {
    let seeds = number_from("SLOTWISE_SEED")
        .map_or(0..number_from("SLOTWISE_SEEDS").unwrap_or(8), |it| it..it + 1);
    for seed in seeds {
        assert!(catch_unwind(|| disturbed(seed)).is_ok(), "repeat with SLOTWISE_SEED={seed}");
    }
}

#[test]
fn voting_twice_is_caught() {
    INJECTED.set(Some(Fault::VotesTwice));
    let mut complaints = (0..100).filter_map(|seed| complaint_of(|| disturbed(seed)));
    assert!(complaints.any(|it| it.contains("a slot has had two owners in one epoch")));
}

#[test]
fn a_minority_stops_within_the_node_timeout_and_before_it_is_replaced() {
    for seed in 0..6 {
        let (mut world, _) = World::formed(seed, 6, 3, TIMEOUT);
        (0..world.rng.usize(..100)).for_each(|_| world.step());
        let cut_at = world.now;
        world.hosts[0].side = 1;
        while world.cluster(0).is_up() {
            assert!(world.now - cut_at <= TIMEOUT && world.cluster(3).me().is_replica);
            world.step();
        }
        world
            .run_until(PATIENCE, |world| world.cluster(3).me().has_vote())
            .expect("it is replaced");
        world.hosts[0].side = 0;
        while !world.has_converged() {
            let old = world.cluster(0);
            assert!(old.me().is_replica || !old.is_up(), "it has taken writes again");
            world.step();
        }
    }
}

#[test]
fn a_spare_replica_moves_to_a_primary_that_has_lost_its_own() {
    let (mut world, _) = World::formed(1, 7, 3, TIMEOUT);
    world.crash(4);
    let is_covered = |world: &mut World| {
        let cluster = world.cluster(1);
        let mut replicas = cluster.nodes.replicas_of(cluster.myself);
        replicas.any(|node| !node.has_failed() && node.pinged_at.is_none())
    };
    world.run_until(Millis(3000), |_| false);
    assert!(!is_covered(&mut world));
    world.run_until(PATIENCE, is_covered).expect("a replica comes");
}

/// It prints the figures of `docs/cluster.md`.
#[test]
fn a_large_cluster_forms_and_replaces_a_primary() {
    let (hosts, timeout) = (number_from("SLOTWISE_NODES").unwrap_or(100) as usize, Millis(15_000));
    let (mut world, formed) = World::formed(0, hosts, hosts / 2, timeout);
    let sent = |world: &World| world.hosts.iter().map(|host| host.bytes_sent).sum::<u64>();
    world.run_until(timeout, |_| false);
    let (before, started) = (sent(&world), world.now);
    world.run_until(timeout, |_| false);
    let rate = (sent(&world) - before) * 1000 / (world.now - started).0 / hosts as u64;
    world.crash(0);
    let replaced = world.run_until(PATIENCE, |world| {
        world.cluster(hosts / 2).me().has_vote() && world.has_converged()
    });
    let replaced = replaced.expect("the primary is replaced");
    println!(
        "{hosts} nodes: formed in {formed:?}, {rate} bytes a second each, failover known to all in {replaced:?}"
    );
    assert!(replaced < Millis(timeout.0 + 3000));
}
