//! A replica that lacks data neither takes over nor answers as if it had it.

use std::io::Write;
use std::net::TcpListener;

use super::Member;
use super::mock::{ID, frames, full_sync, greet, replica_of_mock};
use crate::metrics::get;
use crate::sentinel::process::{Kind, Sentinel, field, watch};
use crate::support::{Peer, Port, Setup, Value, poll};

/// One key, whose value is of a module's type that no server has.
const FOREIGN: &[u8] =
    b"REDIS0010\x07\x01k\x81\x9e\x8f\xa6\xa1\xdb\xa5\x78\x01\x00\xff\0\0\0\0\0\0\0\0";

fn promote_as_sentinel(replica: &mut Member) -> Value {
    let replies = replica.client.pipeline(&[&["MULTI"][..], &["SLAVEOF", "NO", "ONE"], &["EXEC"]]);
    replies[2].items()[0].clone()
}

#[track_caller]
fn assert_unfit(replica: &mut Member, metrics: &Port, cause: &str) {
    replica.client.await_info("slotwise_lacks_data", cause);
    replica.client.await_info("loading", "0");
    assert_eq!(replica.client.info("slave_priority"), "0");
    assert_eq!(get(metrics, "/health"), (503, "a replica that lacks data\n".into()));
    let text = format!("This replica lacks data, since {cause}.");
    for read in ["GET own", "DBSIZE", "SCAN 0", "EVAL \"return redis.call('GET', 'own')\" 0"] {
        assert_eq!(replica.refusal(read), format!("MASTERDOWN {text}"), "{read}");
    }
    assert_eq!(replica.refusal(&format!("PSYNC {ID} 1 FAILOVER")), format!("MASTERDOWN {text}"));
    assert_eq!(replica.run("PING").text(), "PONG");
    assert_eq!(promote_as_sentinel(replica), Value::Error(format!("ERR {text}").into()));
    assert_eq!(replica.client.info("role"), "slave");
}

#[test]
fn a_snapshot_that_does_not_load_makes_a_replica_unfit_until_one_does() {
    for way in ["disabled", "flushdb", "swapdb"] {
        let metrics = Port::reserve();
        let flags = ["--repl-diskless-load", way, "--metrics-port", &metrics.number().to_string()];
        let (mut replica, snapshot, listener) = replica_of_mock(&flags);
        greet(&listener).0.write_all(&full_sync(FOREIGN)).unwrap();
        assert_unfit(&mut replica, &metrics, "its primary's snapshot does not load");
        let (mut socket, _) = greet(&listener);
        socket.write_all(&full_sync(&snapshot)).unwrap();
        replica.client.await_info("master_link_status", "up");
        assert_eq!(replica.client.info("slave_priority"), "100");
        assert_eq!((replica.run("GET own").text(), get(&metrics, "/health").0), ("1", 200));
    }
}

#[test]
fn a_halted_replica_stays_unfit_under_another_primary_and_only_an_operator_promotes_it() {
    const CAUSE: &str = "its primary sent a command that it cannot apply";
    let metrics = Port::reserve();
    let (mut replica, snapshot, listener) =
        replica_of_mock(&["--metrics-port", &metrics.number().to_string()]);
    let (mut socket, _) = greet(&listener);
    socket.write_all(&[full_sync(&snapshot), frames(&["INCR own"])].concat()).unwrap();
    replica.client.await_info("master_link_status", "up");
    let mut chained = Member::start(Setup::shards(1), &[]);
    chained.follow(&replica);
    socket.write_all(&frames(&["NOSUCH.SET k v"])).unwrap();
    assert_unfit(&mut replica, &metrics, CAUSE);
    chained.client.await_info("master_link_status", "down");
    assert_ne!(replica.client.info("master_replid"), ID);

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    replica.run(&format!("REPLICAOF 127.0.0.1 {}", silent.local_addr().unwrap().port()));
    assert_unfit(&mut replica, &metrics, CAUSE);
    assert_eq!(replica.run("REPLICAOF NO ONE"), Value::ok());
    assert_eq!((replica.run("GET own").text(), get(&metrics, "/health").0), ("2", 200));
}

#[test]
fn a_halted_replica_stays_unfit_over_a_restart() {
    let metrics = Port::reserve();
    let (mut replica, snapshot, listener) = replica_of_mock(&[]);
    let (mut socket, _) = greet(&listener);
    socket.write_all(&[full_sync(&snapshot), frames(&["NOSUCH.SET k v"])].concat()).unwrap();
    let note = replica.server.dir().join("dump.rdb.lacking");
    poll(|| note.exists().then_some(())).unwrap();

    let (primary, port) =
        (listener.local_addr().unwrap().port().to_string(), metrics.number().to_string());
    replica.server.restart(
        Setup::shards(1),
        &["--replicaof", "127.0.0.1", &primary, "--metrics-port", &port],
    );
    replica.client = replica.server.connect();
    assert_unfit(&mut replica, &metrics, "its primary sent a command that it cannot apply");
    let (mut socket, _) = greet(&listener);
    socket.write_all(&full_sync(&snapshot)).unwrap();
    replica.client.await_info("slave_priority", "100");
    poll(|| (!note.exists()).then_some(())).unwrap();
}

#[test]
fn a_link_that_is_killed_counts_as_down_from_then_on() {
    let (mut replica, snapshot, listener) = replica_of_mock(&[]);
    let (mut socket, _) = greet(&listener);
    socket.write_all(&[full_sync(&snapshot), frames(&["INCR own"])].concat()).unwrap();
    poll(|| (replica.run("GET own") == Value::bulk("2")).then_some(())).unwrap();
    for line in ["MULTI", "CLIENT KILL TYPE master", "DEBUG SLEEP 2", "EXEC"] {
        replica.run(line);
    }
    replica.client.await_info("master_link_status", "down");
    assert!(replica.client.figure("master_link_down_since_seconds") >= 2);
}

#[test]
fn a_few_keys_of_its_own_do_not_make_a_new_replica_fit() {
    let (mut replica, _, _listener) = replica_of_mock(&[]);
    assert_eq!(replica.client.info("slave_priority"), "0");
    assert_eq!(replica.run("GET own").text(), "1");
}

#[test]
fn an_empty_replica_is_unfit_until_its_first_sync() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let mut replica = Member::start(Setup::shards(2), &["--replicaof", "127.0.0.1", &port]);
    let (mut socket, _) = greet(&listener);
    assert_eq!(replica.client.info("slave_priority"), "0");
    assert_eq!(replica.run("DBSIZE").integer(), 0);
    replica.run("CLIENT SETNAME sentinel-0123abcd-cmd");
    let refusal = b"ERR This replica lacks data, since it has not had its first sync.";
    assert_eq!(promote_as_sentinel(&mut replica), Value::Error(refusal.into()));
    socket.write_all(&full_sync(b"REDIS0010\xff\0\0\0\0\0\0\0\0")).unwrap();
    replica.client.await_info("slave_priority", "100");
    assert_eq!(promote_as_sentinel(&mut replica), Value::ok());
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn no_sentinel_promotes_a_halted_replica() {
    for kind in [Kind::Slotwise, Kind::Stock(Peer::Redis), Kind::Stock(Peer::Valkey)] {
        let mut primary = Member::start(Setup::Peer(Peer::Redis), &[]);
        let mut replica = Member::start(Setup::shards(2), &[]);
        replica.follow(&primary);
        let sentinel = Sentinel::start(kind, &watch(primary.server.port(), 1));
        let await_priority = |wanted: &str| {
            let has_it = |it: &Value| {
                field(it, "slave-priority") == wanted && field(it, "master-host") != "?"
            };
            let replicas = || sentinel.connect().run("SENTINEL REPLICAS main");
            poll(|| replicas().items().iter().any(has_it).then_some(())).expect(wanted);
        };
        await_priority("100");
        primary.run("DEBUG REPLICATE NOSUCH.SET k v");
        replica.client.await_info("slave_priority", "0");
        // The sentinel most likely still goes by the report from before.
        if sentinel.connect().run("SENTINEL FAILOVER main") == Value::ok() {
            let has_ended = || {
                replica.server.log().contains("Refusing to become a primary")
                    || sentinel.log().contains("-failover-abort-no-good-slave")
            };
            poll(|| has_ended().then_some(())).expect("the failover comes to nothing");
        }
        await_priority("0");
        assert_eq!(replica.server.connect().info("role"), "slave");
    }
}
