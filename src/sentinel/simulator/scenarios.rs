//! One behaviour at a time, on simulated time. Sentinels are machines 0 to 2, the primary is 3,
//! and its replicas follow.

use super::world::{Disk, World};
use crate::base::Millis;
use crate::sentinel::address::Address;
use crate::sentinel::node::Node;
use crate::sentinel::report::Role;
use crate::sentinel::{Action, ConnectionId, Exit};

const FOR_EVER: Millis = Millis(u64::MAX);

fn deployment(replicas: usize) -> World {
    World::new(1, 3, replicas, 2)
}

fn listen(world: &mut World) -> [ConnectionId; 3] {
    [0, 1, 2].map(|machine| world.open_console(machine, "PSUBSCRIBE *").unwrap())
}

/// The names of the events that each sentinel has published since the last call.
fn events(world: &mut World, consoles: [ConnectionId; 3]) -> [Vec<String>; 3] {
    [0, 1, 2].map(|machine| {
        let messages = world.read_console(machine, consoles[machine]).into_iter();
        messages.filter(|words| words[0] == "pmessage").map(|words| words[2].clone()).collect()
    })
}

fn count(events: &[Vec<String>], name: &str) -> usize {
    events.iter().flatten().filter(|event| *event == name).count()
}

fn tell_all(world: &mut World, command: &str) {
    (0..3).for_each(|machine| assert_eq!(world.ask(machine, command).unwrap(), "OK"));
}

fn named(world: &World) -> [usize; 3] {
    [0, 1, 2].map(|machine| world.primary_named_by(machine).unwrap())
}

#[test]
fn a_crash_is_followed_by_one_election_as_soon_as_the_primary_is_overdue() {
    let mut world = deployment(2);
    let consoles = listen(&mut world);
    world.crash(3, FOR_EVER);
    world.run_for(Millis(990));
    assert_eq!(count(&events(&mut world, consoles), "+sdown"), 0);
    world.run_for(Millis(300));
    let events = events(&mut world, consoles);
    assert_eq!((count(&events, "+try-failover"), count(&events, "+switch-master")), (1, 3));
    let leader = events.iter().find(|it| it.contains(&"+elected-leader".into())).unwrap();
    let story: Vec<_> = leader.iter().filter(|it| !it.ends_with("role-change")).cloned().collect();
    assert_eq!(
        story.join(" "),
        "+sdown +odown +new-epoch +try-failover +vote-for-leader +elected-leader \
         +failover-state-select-slave +selected-slave +failover-state-send-slaveof-noone \
         +failover-state-wait-promotion +promoted-slave +failover-state-reconf-slaves \
         +slave-reconf-sent +slave-reconf-inprog +slave-reconf-done +failover-end +switch-master \
         +slave +slave +sdown"
    );
}

#[test]
fn the_replica_is_chosen_by_priority_then_offset_then_run_id() {
    let cases = [
        ([(0, 9, 1), (20, 9, 2), (10, 1, 3)], 6),
        ([(10, 1, 1), (10, 2, 2), (20, 9, 3)], 5),
        ([(10, 5, 3), (10, 5, 1), (10, 5, 2)], 5),
        ([(0, 1, 1), (0, 2, 2), (0, 3, 3)], 3),
    ];
    for (replicas, expected) in cases {
        let mut world = deployment(3);
        // Only now, so that the choice must rest on fresh reports.
        for (node, values) in world.nodes.values_mut().skip(1).zip(replicas) {
            (node.priority, node.offset, node.run_id) = values;
        }
        world.crash(3, FOR_EVER);
        world.run_for(Millis(3000));
        assert_eq!(named(&world), [expected; 3], "{replicas:?}");
    }
}

#[test]
fn a_replica_that_was_long_out_of_touch_is_passed_over() {
    let mut world = deployment(2);
    world.nodes.get_mut(&4).unwrap().priority = 1;
    world.network.cut(3, 4, world.now + FOR_EVER);
    world.run_for(Millis(12_000));
    world.crash(3, FOR_EVER);
    world.run_for(Millis(3000));
    assert_eq!(named(&world), [5; 3]);
}

#[test]
fn a_second_entry_for_the_new_primary_is_never_made_its_replica() {
    let mut world = deployment(1);
    for machine in 0..3 {
        world.turn(machine, |sentinel| {
            // The modelled network goes by the host alone.
            let alias = Address::new("10.0.0.4", 7000).unwrap();
            let group = sentinel.groups.get_mut("main").unwrap();
            group.replicas.push(Node::new(alias, Role::Replica, sentinel.local.now));
        });
    }
    world.crash(3, FOR_EVER);
    for _ in 0..30 {
        world.run_for(Millis(1000));
        assert_ne!(world.nodes[&4].source, Some(4));
    }
    assert_eq!(world.nodes[&4].source, None);
}

#[test]
fn a_minority_agrees_that_the_primary_is_down_but_cannot_replace_it() {
    let mut world = World::new(1, 3, 1, 1);
    let consoles = listen(&mut world);
    world.partition(&[0, 4], Millis(20_000));
    world.run_for(Millis(19_000));
    let events = events(&mut world, consoles);
    assert_eq!((count(&events, "+odown"), count(&events, "+elected-leader")), (1, 0));
    assert!(world.ask(0, "SENTINEL CKQUORUM main").unwrap().starts_with("NOQUORUM 1 usable"));
    assert_eq!((named(&world), world.nodes[&4].source), ([3; 3], Some(3)));
}

#[test]
fn the_returning_primary_and_a_strayed_replica_are_put_back() {
    let mut world = deployment(2);
    world.crash(3, Millis(3000));
    world.run_for(Millis(10_000));
    assert_eq!(world.nodes[&3].source, None, "there is time for a newer configuration to arrive");
    world.run_for(Millis(4000));
    let primary = world.agreed_primary().unwrap();
    world.nodes.get_mut(&3).unwrap().source = Some(if primary == 4 { 5 } else { 4 });
    world.run_for(Millis(16_000));
    assert_eq!(world.agreed_primary(), Some(primary));
}

#[test]
fn replicas_are_moved_a_few_at_a_time_until_the_timeout() {
    let mut world = deployment(4);
    tell_all(&mut world, "SENTINEL SET main parallel-syncs 2");
    world.nodes.values_mut().for_each(|node| node.syncs_slowly = true);
    let unmoved =
        |world: &World| world.nodes.values().filter(|node| node.source == Some(3)).count();
    world.crash(3, FOR_EVER);
    world.run_for(Millis(4500));
    assert_eq!(unmoved(&world), 1);
    world.run_for(Millis(1000));
    assert_eq!(unmoved(&world), 0);
}

#[test]
fn a_forced_failover_needs_no_votes_and_demotes_the_live_primary() {
    let mut world = deployment(1);
    assert_eq!(world.ask(0, "SENTINEL FAILOVER main").unwrap(), "OK");
    assert_eq!(
        world.ask(0, "SENTINEL FAILOVER main").unwrap(),
        "INPROG Failover already in progress"
    );
    world.run_for(Millis(200));
    assert_eq!(world.agreed_primary(), Some(4));
}

#[test]
fn another_sentinel_finishes_for_a_leader_that_crashed() {
    for point in ["crash-after-election", "crash-after-promotion"] {
        let mut world = deployment(2);
        let id = |at: &usize| world.sentinels[*at].sentinel.as_ref().unwrap().local.id.clone();
        let first = (0..3).min_by_key(id).unwrap();
        world.ask(first, &format!("SENTINEL SIMULATE-FAILURE {point}"));
        world.crash(3, FOR_EVER);
        world.run_for(Millis(2000));
        assert_eq!(world.primary_named_by(first), None, "{point}");
        world.crash(first, Millis(10_000));
        world.crash(3, Millis(10_000));
        world.run_for(Millis(40_000));
        assert!(world.agreed_primary().is_some_and(|primary| primary != 3), "{point}");
    }
}

#[test]
fn a_split_vote_is_repeated_without_waiting_for_the_failover_timeout() {
    let mut world = World::new(1, 3, 1, 1);
    tell_all(&mut world, "SENTINEL SET main failover-timeout 180000");
    // Between two hellos, which would spread the first candidate's epoch.
    world.run_for(Millis(300));
    let consoles = listen(&mut world);
    world.crash(3, FOR_EVER);
    world.run_for(Millis(900));
    // Each stands before it hears from the others.
    for (one, other) in [(0, 1), (0, 2), (1, 2)] {
        world.network.cut(one, other, world.now + Millis(500));
    }
    world.run_for(Millis(2000));
    assert_eq!(count(&events(&mut world, consoles), "-failover-abort-not-elected"), 3);
    assert_eq!(named(&world), [4; 3]);
}

#[test]
fn a_stalled_sentinel_watches_but_does_not_act_for_the_tilt_period() {
    let mut world = World::new(1, 3, 1, 3);
    let consoles = listen(&mut world);
    world.network.stall(0, world.now + Millis(2500));
    world.crash(3, FOR_EVER);
    world.run_for(Millis(32_000));
    assert_eq!(events(&mut world, consoles)[0], ["+tilt"]);
    assert_eq!(named(&world), [3; 3]);
    world.run_for(Millis(2500));
    assert_eq!(events(&mut world, consoles)[0][0], "-tilt");
    assert_eq!(named(&world), [4; 3]);
}

#[test]
fn a_vote_is_withheld_until_it_is_saved_and_outlasts_a_restart_and_a_reset() {
    let mut world = deployment(1);
    let [first, second] = ["a", "b"].map(|letter| letter.repeat(40));
    let ask = |world: &mut World, id| {
        world.ask(0, &format!("SENTINEL is-master-down-by-addr 10.0.0.3 6379 7 {id}")).unwrap()
    };
    world.sentinels[0].disk = Disk::Failing;
    assert_eq!(ask(&mut world, &first), "0 * 0");
    assert!(world.ask(0, "SENTINEL FLUSHCONFIG").unwrap().starts_with("ERR Failed to save"));
    world.sentinels[0].disk = Disk::Sound;
    assert_eq!(ask(&mut world, &second), format!("0 {first} 7"));
    world.crash(0, Millis(10));
    world.run_for(Millis(20));
    assert_eq!(ask(&mut world, &second), "0 * 7");
    assert_eq!(world.ask(0, "SENTINEL RESET m*").unwrap(), "1");
    assert_eq!(ask(&mut world, &second), "0 * 7");
}

#[test]
fn the_changes_of_one_turn_share_one_save() {
    let mut world = deployment(1);
    world.turn(0, |sentinel| {
        for number in 0..10 {
            let client = sentinel.on_accepted(Default::default()).unwrap();
            let request = format!("SENTINEL SET main parallel-syncs {}\r\n", number + 1);
            sentinel.on_received(client, request.as_bytes());
        }
        assert_eq!(sentinel.poll(), Some(Action::Save));
        sentinel.on_saved(Ok(()));
        let rest = Vec::from_iter(std::iter::from_fn(|| sentinel.poll()));
        let is_ok =
            |action: &&Action| matches!(action, Action::Send(_, bytes) if bytes == b"+OK\r\n");
        assert_eq!((rest.iter().filter(is_ok).count(), rest.contains(&Action::Save)), (10, false));
    });
}

#[test]
fn a_sentinel_that_lost_its_file_replaces_its_old_entry() {
    let mut world = deployment(1);
    world.sentinels[0].file = "sentinel monitor main 10.0.0.3 6379 2".into();
    world.crash(0, Millis(10));
    world.run_for(Millis(3000));
    let id = world.ask(0, "SENTINEL MYID").unwrap();
    assert!(world.sentinels[1].file.contains(&format!("known-sentinel main 10.0.0.0 26379 {id}")));
    assert_eq!(world.sentinels[1].file.matches("known-sentinel").count(), 2);
}

#[test]
fn every_sentinel_runs_the_reconfiguration_script_once() {
    let mut world = deployment(1);
    tell_all(&mut world, "SENTINEL SET main client-reconfig-script /move");
    world.crash(3, FOR_EVER);
    world.run_for(Millis(2000));
    let scripts = world.sentinels.iter().flat_map(|host| &host.scripts);
    let mut commands: Vec<_> = scripts.map(|(_, command)| command.join(" ")).collect();
    commands.sort();
    let expected = |role| format!("/move main {role} start 10.0.0.3 6379 10.0.0.4 6379");
    assert_eq!(commands, ["leader", "observer", "observer"].map(expected));
}

#[test]
fn a_script_is_retried_ever_later_killed_when_overdue_and_dropped_on_a_final_status() {
    let mut world = deployment(1);
    world.ask(0, "SENTINEL DEBUG script-retry-delay 1000 script-max-runtime 5000");
    world.ask(0, "SENTINEL SET main notification-script /tell");
    world.run_for(Millis(200));
    let (script, command) = world.sentinels[0].scripts[0].clone();
    assert_eq!(command, ["/tell", "+set", "master main 10.0.0.3 6379 notification-script /tell"]);
    for (runs, exit, delay) in [(1, Exit::Status(1), 1000), (2, Exit::Signal(9), 2000)] {
        world.turn(0, |sentinel| sentinel.on_script_ended(script, exit));
        world.run_for(Millis(delay - 10));
        assert_eq!(world.sentinels[0].scripts.len(), runs);
        world.run_for(Millis(200));
        assert_eq!(world.sentinels[0].scripts.len(), runs + 1);
    }
    world.run_for(Millis(6000));
    assert_eq!(world.sentinels[0].killed_scripts, [script]);
    assert!(world.ask(0, "SENTINEL PENDING-SCRIPTS").unwrap().ends_with("retry-num 3"));
    world.turn(0, |sentinel| sentinel.on_script_ended(script, Exit::Status(2)));
    assert_eq!(world.ask(0, "SENTINEL PENDING-SCRIPTS").unwrap(), "");
}

#[test]
fn protected_mode_admits_only_local_clients_until_there_is_a_password() {
    let mut world = deployment(1);
    let console = world.open_console(0, "PING").unwrap();
    world.turn(0, |sentinel| {
        sentinel.local.config.protected_mode = true;
        assert!(sentinel.on_accepted(Default::default()).unwrap_err().starts_with("-DENIED"));
        sentinel.on_received(console, b"ACL SETUSER default >secret\r\n");
    });
    assert_eq!(world.ask(0, "PING").unwrap(), "NOAUTH Authentication required.");
}
