//! Who takes over, and with what, when a primary stalls or fails in the middle of moving slots.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Node, form};
use crate::support::{Backend, Peer, Setup, Value, poll};

const OWN: Setup = Setup::Slotwise { shards: 2, backend: Backend::Auto };

/// Two primaries, and a slotwise replica of each. The first has 20 keys in slot 3300.
fn pairs(peer: Peer) -> [Node; 4] {
    let mut nodes = form([Setup::Peer(peer), Setup::Peer(peer), OWN, OWN], 2);
    let [source, target, first, second] = &mut nodes;
    (0..20).for_each(|n| source.ok(&format!("SET {{b}}{n} {}", "x".repeat(50_000))));
    first.replicate(&source.id);
    second.replicate(&target.id);
    nodes
}

fn migrate(peer: Peer, source: &mut Node, target: &mut Node) {
    let reply = match peer {
        Peer::Valkey => {
            source.run(&format!("CLUSTER MIGRATESLOTS SLOTSRANGE 3200 3400 NODE {}", target.id))
        }
        _ => target.run("CLUSTER MIGRATION IMPORT 3200 3400"),
    };
    assert!(!matches!(reply, Value::Error(_)), "{reply:?}");
}

#[test]
fn a_primary_that_answers_no_client_is_failed_over() {
    let [mut old, mut second, mut third, mut new] = form([OWN; 4], 3);
    new.replicate(&old.id);
    for node in [&mut second, &mut third] {
        node.await_text("CLUSTER NODES", |text| text.contains("slave"));
    }
    old.send(&["DEBUG", "SLEEP", "100"]);
    new.await_info("role", "master");
}

fn terminate(node: &mut Node, options: &str) {
    assert_eq!(node.call(&["CONFIG", "SET", "shutdown-on-sigterm", options]), Value::ok());
    kill(Pid::from_raw(node.server.pid() as i32), Signal::SIGTERM).unwrap();
}

fn hands_over_among(others: Setup) {
    let mut nodes = form([OWN, others, others, others], 3);
    let [old, .., new] = &mut nodes;
    new.replicate(&old.id);
    for node in &mut nodes {
        node.await_text("CLUSTER NODES", |text| text.contains("slave"));
        // No timeout can bring the failover about.
        node.ok("CONFIG SET cluster-node-timeout 3600000");
    }
    let [old, .., new] = &mut nodes;
    old.ok("SET b last");
    terminate(old, "failover");
    assert!(old.server.wait_for_exit().success());
    new.await_info("role", "master");
    new.play("GET b ~> \"last\"");
}

#[test]
fn a_primary_can_hand_over_as_it_is_terminated() {
    hands_over_among(OWN);
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn the_peers_take_part_in_such_a_handover() {
    [Peer::Redis, Peer::Valkey].map(Setup::Peer).into_iter().for_each(hands_over_among);
}

#[test]
fn a_safe_termination_spares_a_node_with_slots() {
    let [mut primary, mut empty] = form([OWN; 2], 1);
    terminate(&mut primary, "safe");
    poll(|| primary.server.log().contains("a safe shutdown is refused").then_some(())).unwrap();
    primary.ok("SET b 1");
    for (node, options) in [(&mut empty, "safe"), (&mut primary, "safe force failover")] {
        terminate(node, options);
        assert!(node.server.wait_for_exit().success());
    }
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn replicas_follow_an_atomic_migration() {
    for peer in [Peer::Redis, Peer::Valkey] {
        let [mut source, mut target, first, second] = pairs(peer);
        migrate(peer, &mut source, &mut target);
        first.play("DBSIZE ~> 0");
        second.play("DBSIZE ~> 20");
    }
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn a_replica_that_takes_over_drops_the_keys_of_an_unfinished_import() {
    for peer in [Peer::Redis, Peer::Valkey] {
        let [mut source, mut target, mut late, mut early] = pairs(peer);
        target.ok("SET a kept");
        source.ok("CONFIG SET rdb-key-save-delay 1000000");
        migrate(peer, &mut source, &mut target);
        let has_copies = |node: &mut Node| node.run("CLUSTER COUNTKEYSINSLOT 3300").integer() > 0;
        poll(|| has_copies(&mut early).then_some(())).expect("the first keys arrive");
        // This one learns of the import from its snapshot.
        late.replicate(&target.id);
        assert!(has_copies(&mut late));
        target.server.kill();
        // So that neither hears of the other's takeover.
        late.ok(&format!("CLUSTER FORGET {}", early.id));
        early.ok(&format!("CLUSTER FORGET {}", late.id));
        source.server.kill();
        for replica in [&mut early, &mut late] {
            replica.ok("CLUSTER FAILOVER TAKEOVER");
            replica.play(r#"KEYS * ~> ["a"]"#);
        }
    }
}

#[test]
#[ignore = "needs Valkey"]
fn a_replica_that_takes_over_goes_on_with_its_primary_s_move() {
    let valkey = Setup::Peer(Peer::Valkey);
    let [mut source, target, mut replica] = form([valkey, valkey, OWN], 2);
    replica.replicate(&source.id);
    source.await_text("CLUSTER NODES", |text| text.contains("slave"));
    source.run("PUBLISH any thing");
    assert_eq!(source.run("WAIT 1 0").integer(), 1);
    for slot in [3300, 7365] {
        source.ok(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", target.id));
    }
    source.ok("CLUSTER SETSLOT 7365 STABLE");
    source.server.kill();
    replica.ok("CLUSTER FAILOVER TAKEOVER");
    replica.play(&format!("GET b ~> -ASK 3300 {}\nGET c => nil", target.address()));
}

#[test]
#[ignore = "needs Redis"]
fn a_halted_replica_does_not_stand_and_can_be_told_to_sync_again() {
    let redis = Setup::Peer(Peer::Redis);
    let [mut old, mut second, _third, mut halted, mut sound] =
        form([redis, redis, redis, OWN, redis], 3);
    halted.replicate(&old.id);
    sound.replicate(&old.id);
    let halt = |old: &mut Node, halted: &mut Node, second: &mut Node| {
        // It has the flag during a full sync too.
        second.await_text("CLUSTER NODES", |text| {
            text.matches("slave").count() == 2 && !text.contains("nofailover")
        });
        old.ok("DEBUG REPLICATE NOSUCH.SET k v");
        halted.await_info("slotwise_lacks_data", "its primary sent a command that it cannot apply");
        second.await_text("CLUSTER NODES", |text| text.contains("slave,nofailover"));
    };
    halt(&mut old, &mut halted, &mut second);
    halted.play(
        "
        CLUSTER FAILOVER         => -ERR This replica lacks data, ...
        CLUSTER FAILOVER FORCE   => -ERR This replica lacks data, ...
        ",
    );
    halted.replicate(&old.id);

    halt(&mut old, &mut halted, &mut second);
    old.ok("SET b later");
    sound.play("DBSIZE ~> 1");
    sound.ok("CONFIG SET cluster-replica-no-failover yes");
    old.server.kill();
    halted.await_state("fail");
    // A stock replica waits longer than slotwise would before it stands.
    sound.ok("CONFIG SET cluster-replica-no-failover no");
    sound.await_info("role", "master");
    halted.play("READONLY => OK\nGET b ~> \"later\"");
    assert!(!halted.server.log().contains("Starting a failover election"));
}
