//! What nodes do together: messages, failovers and restarts.

use std::fs;

use super::{Node, form};
use crate::support::{Client, Peer, Setup, Value, poll};

const OWN: Setup = Setup::Slotwise { shards: 2, backend: crate::support::Backend::Auto };
const REDIS: Setup = Setup::Peer(Peer::Redis);

/// The fourth is the first's replica, and they change places three times.
fn changes_places(setups: [Setup; 4]) {
    let [mut old, mut second, mut third, mut new] = form(setups, 3);
    new.replicate(&old.id);
    for node in [&mut old, &mut second, &mut third] {
        node.await_text("CLUSTER NODES", |text| text.contains("slave"));
    }
    old.ok("SET b 0");
    assert_eq!(old.run("WAIT 1 0"), Value::Integer(1));
    new.play(
        &r#"
        GET b      => -MOVED 3300 OLD
        MULTI      => OK
        SPUBLISH b news => QUEUED
        EXEC       => [0]
        READONLY   => OK
        GET b      => "0"
        SET b 1    => -MOVED 3300 OLD
        READWRITE  => OK
        GET b      => -MOVED 3300 OLD
        "#
        .replace("OLD", &old.address()),
    );

    for (node, kind) in [(&second, "subscribe"), (&new, "ssubscribe")] {
        let mut subscriber = node.server.connect();
        subscriber.call(&[kind, "b"]);
        old.call(&[&kind.replace("subscribe", "publish"), "b", "news"]);
        assert_eq!(subscriber.read().items()[2].text(), "news");
    }

    new.ok("CLUSTER FAILOVER");
    let mut acknowledged = 0;
    poll(|| match old.run("INCR b") {
        Value::Integer(count) => (acknowledged = count, None).1,
        refusal => Some(refusal),
    })
    .expect("the primary yields");
    new.await_info("role", "master");
    assert_eq!(new.run("GET b"), Value::bulk(acknowledged.to_string()));
    old.await_info("master_link_status", "up");
    for node in [&mut second, &mut third] {
        node.await_text("CLUSTER NODES", |text| text.contains(&format!("slave {}", new.id)));
    }

    new.server.kill();
    old.await_info("role", "master");
    old.await_state("ok");
    assert_eq!(old.run("INCR b"), Value::Integer(acknowledged + 1));
    new.restart();
    assert_eq!(new.run("CLUSTER MYID").text(), new.id);
    new.await_info("master_link_status", "up");

    new.ok("CLUSTER FAILOVER TAKEOVER");
    old.await_info("role", "slave");
    old.await_info("master_link_status", "up");
    old.ok("CLUSTER RESET");
    assert_eq!((old.info("role"), old.run("DBSIZE")), ("master".into(), Value::Integer(0)));
}

#[test]
fn a_primary_and_its_replica_change_places() {
    changes_places([OWN; 4]);
}

#[test]
#[ignore = "needs Redis"]
fn places_change_with_redis_in_either_role() {
    changes_places([OWN, REDIS, OWN, REDIS]);
    changes_places([REDIS, OWN, REDIS, OWN]);
}

#[test]
#[ignore = "needs Valkey"]
fn places_change_with_valkey() {
    changes_places([OWN, Setup::Peer(Peer::Valkey), OWN, Setup::Peer(Peer::Valkey)]);
}

#[test]
#[ignore = "needs Redis"]
fn redis_and_slotwise_start_from_each_other_s_file() {
    let [mut node, _other] = form([REDIS, OWN], 2);
    for setup in [OWN, REDIS] {
        node.ok("CLUSTER SAVECONFIG");
        node.server.restart(setup, &super::flags(&node.bus.number().to_string()));
        node.client = node.server.connect();
        assert_eq!(node.run("CLUSTER MYID").text(), node.id);
        node.await_state("ok");
    }
}

#[test]
fn a_node_that_is_cut_off_refuses_commands_and_releases_its_waiters() {
    let [mut first, mut second] = form([OWN; 2], 2);
    let mut waiter = first.server.connect();
    waiter.send(&["BLPOP", "b", "0"]);
    first.await_info("blocked_clients", "1");
    second.server.kill();
    let down = Value::Error(b"CLUSTERDOWN The cluster is down".into());
    assert_eq!((waiter.read(), first.run("SET b 1")), (down.clone(), down));
}

#[test]
fn the_keys_of_a_slot_that_another_node_wins_are_deleted() {
    let [mut first, mut second] = form([OWN; 2], 2);
    first.pipeline(&Vec::from_iter(
        (0..2000).map(|n| ["SET".into(), format!("{{b}}{n}"), "1".into()]),
    ));
    first.ok("SET f 1");
    second.ok(&format!("CLUSTER SETSLOT 3300 IMPORTING {}", first.id));
    second.ok(&format!("CLUSTER SETSLOT 3300 NODE {}", second.id));
    first.play("DBSIZE ~> 1");
}

#[test]
fn a_replica_takes_over_only_once_it_has_the_data() {
    let [mut old, mut new] = form([OWN; 2], 1);
    old.ok("SET b 1");
    old.ok("CONFIG SET repl-diskless-sync-delay 1");
    new.ok(&format!("CLUSTER REPLICATE {}", old.id));
    new.ok("CLUSTER FAILOVER");
    new.play("DBSIZE ~> 1");
}

#[test]
fn a_primary_that_loses_its_last_slot_stays_one_if_it_may_not_migrate() {
    let [mut first, mut second] = form([OWN; 2], 1);
    second.ok("CONFIG SET cluster-allow-replica-migration no");
    let move_slot = |from: &mut Node, to: &mut Node| {
        to.ok(&format!("CLUSTER SETSLOT 0 IMPORTING {}", from.id));
        to.ok(&format!("CLUSTER SETSLOT 0 NODE {}", to.id));
        from.play(&format!(r#"GET "" ~> -MOVED 0 {}"#, to.address()));
    };
    move_slot(&mut first, &mut second);
    move_slot(&mut second, &mut first);
    assert_eq!(second.info("role"), "master");
}

#[test]
fn a_bad_packet_closes_its_link_and_nothing_else() {
    let [mut first, _second] = form([OWN; 2], 2);
    for bytes in [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        b"RCmb\xff\xff\xff\xff\0\x01\0\0\0\0",
        b"RCmb\0\0\0\x08\0\0\0\0",
    ] {
        let mut stranger = Client::try_connect(first.bus.number()).unwrap();
        stranger.send_raw(bytes);
        assert_ne!(stranger.try_read().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    }
    first.ok("SET b 1");
    first.await_text("CLUSTER NODES", |text| text.matches(" connected").count() == 2);
}

#[test]
fn announced_names_reach_the_clients_of_other_nodes() {
    let [first, mut second] = form([OWN; 2], 2);
    second.ok("CONFIG SET cluster-announce-hostname two.example cluster-announce-port 1234");
    first.play(
        r#"
        CLUSTER SLOTS  ~> [*, [8192, 16383, ["127.0.0.1", 1234, *, ["hostname", "two.example"]]]]
        CONFIG SET cluster-preferred-endpoint-type hostname => OK
        GET a          => -MOVED 15495 two.example:1234
        CONFIG SET cluster-preferred-endpoint-type unknown-endpoint => OK
        GET a          => -MOVED 15495 :1234
        "#,
    );
}

#[test]
fn the_file_of_this_release_opens_and_a_damaged_one_stops_start_up() {
    let mut node = Node::start(OWN);
    let (path, text) =
        (node.server.dir().join("nodes.conf"), include_str!("../../data/0.1.0/nodes.conf"));
    node.server.kill();
    fs::write(&path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    node.restart();
    node.play(
        r#"
        CLUSTER MYID   => "1111111111111111111111111111111111111111"
        CLUSTER INFO   => ~"*slots_assigned:16384*known_nodes:3*current_epoch:7*my_epoch:5*"
        CLUSTER NODES  => ~"* 0-99 200 [200->-2222222222222222222222222222222222222222]*two.example*"
        "#,
    );
    node.server.kill();
    fs::write(&path, text.replace("0-99", "0-99999")).unwrap();
    node.server.relaunch(OWN, &super::flags(&node.bus.number().to_string()));
    assert!(!node.server.wait_for_exit().success());
    assert!(node.server.log().contains("nodes.conf: line 1: a slot is out of range"));
}

/// A primary that announces a name, a replica that knows it by that name, and a third node.
fn a_name_stands_for_an_address(setups: [Setup; 3]) {
    let [mut named, mut other, mut replica] = form(setups, 2);
    named.ok("CONFIG SET cluster-announce-ip localhost");
    let address = format!("localhost:{}", named.server.port());
    other.await_text("CLUSTER NODES", |text| text.contains(&address));
    replica.await_text("CLUSTER NODES", |text| text.contains(&address));
    other.play(&format!("GET b => -MOVED 3300 {address}"));
    replica.replicate(&named.id);
    assert_eq!(replica.info("master_host"), "localhost");

    other.restart();
    other.await_text("CLUSTER NODES", |text| {
        text.lines().any(|line| line.contains(&address) && line.contains(" connected"))
    });
    other.await_state("ok");
}

#[test]
fn a_node_may_announce_a_name() {
    a_name_stands_for_an_address([OWN; 3]);
}

#[test]
#[ignore = "needs Redis"]
fn announced_names_pass_between_slotwise_and_redis() {
    let redis = Setup::Peer(Peer::Redis);
    a_name_stands_for_an_address([OWN, redis, redis]);
    a_name_stands_for_an_address([redis, OWN, OWN]);
}

#[test]
fn a_link_that_is_closed_is_dialled_again() {
    let [mut node, other] = form([OWN, OWN], 2);
    let mut subscriber = other.server.connect();
    subscriber.run("SUBSCRIBE news");
    let before = node.run("CLUSTER LINKS");
    node.ok(&format!("DEBUG CLUSTERLINK KILL ALL {}", other.id));
    let is_new = |links: Value| links.items().len() == 2 && links != before;
    poll(|| is_new(node.run("CLUSTER LINKS")).then_some(())).expect("both are made again");
    node.run("PUBLISH news again");
    assert_eq!(subscriber.read().items()[2].text(), "again");
}

#[test]
fn nodes_that_cannot_hear_each_other_stop_serving_until_they_can() {
    let mut nodes = form([OWN, OWN], 2);
    nodes.iter_mut().for_each(|node| node.ok("CONFIG SET cluster-node-timeout 1"));
    // Type 0 is a ping, so no pong follows either.
    nodes.iter_mut().for_each(|node| node.ok("DEBUG DROP-CLUSTER-PACKET-FILTER 0"));
    nodes[0].await_state("fail");
    nodes.iter_mut().for_each(|node| node.ok("DEBUG DROP-CLUSTER-PACKET-FILTER -1"));
    nodes[0].await_state("ok");
}
