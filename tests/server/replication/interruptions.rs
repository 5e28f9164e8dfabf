//! Links that are cut, and servers that stop, at awkward moments.

use std::io::Write;

use super::Member;
use super::mock::{full_sync, greet, replica_of_mock};
use crate::support::{Setup, Value, poll};

#[test]
fn a_primary_that_restarts_tells_its_replica_what_has_expired_meanwhile() {
    let (mut primary, mut replica) = Member::pair(&["--repl-ping-replica-period", "3600"]);
    for line in
        ["DEBUG SET-ACTIVE-EXPIRE 0", "SELECT 3", "SET stays v", "SET gone v PX 1", "WAIT 1 0"]
    {
        primary.run(line);
    }
    let offset = primary.client.info("master_repl_offset");
    poll(|| primary.client.info("slave0").contains(&format!("offset={offset},")).then_some(()))
        .unwrap();
    primary.client.send(&["SHUTDOWN", "SAVE"]);
    primary.server.wait_for_exit();
    assert_eq!(replica.client.info("master_repl_offset"), offset, "it had nothing to acknowledge");

    primary.server.restart(Setup::shards(3), &[]);
    primary.client = primary.server.connect();
    assert_eq!(primary.client.figure("rdb_last_load_keys_expired"), 1);
    replica.catch_up_with(&mut primary);
    assert!(replica.client.info("db3").starts_with("keys=1,"));
    assert_eq!(primary.syncs(), ["0", "1"]);
}

#[test]
fn a_link_that_is_killed_closes_although_its_core_is_busy() {
    let (mut primary, mut replica) = Member::pair(&[]);
    replica.client.send_raw(b"MULTI\r\nCLIENT KILL TYPE master\r\nDEBUG SLEEP 1000\r\nEXEC\r\n");
    primary.client.await_info("connected_slaves", "0");
}

#[test]
fn a_link_is_up_only_while_it_is_a_client() {
    let (_primary, mut replica) = Member::pair(&[]);
    for _ in 0..3 {
        let lines = ["MULTI", "CLIENT KILL TYPE master", "INFO replication", "EXEC"];
        let replies = replica.client.pipeline(&lines.map(|line| Vec::from_iter(line.split(' '))));
        let results = replies[3].items();
        assert_eq!(results[0].integer(), 1);
        assert!(results[1].text().contains("master_link_status:down"));
        replica.client.await_info("master_link_status", "up");
    }
}

#[test]
fn a_snapshot_that_no_replica_waits_for_is_given_up() {
    let flags = ["--repl-diskless-sync", "no", "--rdb-key-save-delay", "2000000000"];
    let [mut primary, mut replica] =
        [1, 2].map(|shards| Member::start(Setup::shards(shards), &flags));
    primary.run("SET k v");
    replica.run(&format!("REPLICAOF 127.0.0.1 {}", primary.server.port()));
    primary.client.await_info("rdb_bgsave_in_progress", "1");
    replica.run("REPLICAOF NO ONE");
    primary.client.await_info("rdb_bgsave_in_progress", "0");
    assert_eq!(primary.client.info("rdb_last_bgsave_status"), "ok");
}

#[test]
fn a_replica_says_that_it_is_loading_for_as_long_as_it_is() {
    let mut primary = Member::start(Setup::shards(2), &[]);
    let mut replica = Member::start(Setup::shards(2), &["--key-load-delay", "100000"]);
    primary.run("DEBUG POPULATE 1000");
    replica.run(&format!("REPLICAOF 127.0.0.1 {}", primary.server.port()));
    replica.client.await_info("loading", "1");
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert!(replica.refusal("GET key:1").starts_with("LOADING"));
    assert!(replica.refusal("CONFIG SET repl-diskless-load swapdb").starts_with("LOADING"));
    assert_eq!(replica.run("CONFIG SET key-load-delay 0"), Value::ok());
    replica.client.await_info("master_link_status", "up");
    replica.catch_up_with(&mut primary);
}

#[test]
fn a_replica_that_has_diverged_goes_on_and_counts_it() {
    let (mut primary, mut replica) = Member::pair(&[]);
    for line in ["SET text x", "DEBUG REPLICATE INCR text", "SET later v"] {
        assert_eq!(primary.run(line), Value::ok());
    }
    replica.catch_up_with(&mut primary);
    assert_eq!(replica.client.figure("unexpected_error_replies"), 1);
}

#[test]
fn a_link_that_is_closed_while_it_has_input_leaves_no_event_behind() {
    let (mut replica, snapshot, listener) = replica_of_mock(&["--io-backend", "epoll"]);
    for _ in 0..20 {
        let (mut socket, _) = greet(&listener);
        socket.write_all(&[&full_sync(&snapshot)[..], b"*x\r\n"].concat()).unwrap();
        while socket.write_all(&[b'x'; 1024]).is_ok() {}
        replica.run("REPLICAOF NO ONE");
        replica.run(&format!("REPLICAOF 127.0.0.1 {}", listener.local_addr().unwrap().port()));
    }
    assert_eq!(replica.run("ECHO alive"), Value::bulk("alive"));
}
