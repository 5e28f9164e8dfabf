//! Saves that are cancelled, interrupted, slow, or short of what they need.

use std::fs::{self, File};

use nix::sys::signal::Signal;

use super::{APPENDING, names_in, rewrite, signal, with_ballast};
use crate::support::{Server, Setup, Value, poll};

const SAVING: &[&str] = &["--save", "3600 1"];
/// A save that never gets past its first keys.
const STUCK: &[&str] = &["--save", "3600 1", "--rdb-key-save-delay", "2000000000"];

/// Sets a soft limit of the server's, and gives the one before.
#[expect(unsafe_code, reason = "nix sets only the limits of the calling process")]
fn set_limit(server: &Server, resource: libc::__rlimit_resource_t, soft: u64) -> u64 {
    let (pid, mut old) = (server.pid() as i32, libc::rlimit { rlim_cur: 0, rlim_max: 0 });
    // SAFETY: each pointer is null, or to a value that outlives the call.
    unsafe {
        assert_eq!(libc::prlimit(pid, resource, std::ptr::null(), &raw mut old), 0);
        let new = libc::rlimit { rlim_cur: soft, ..old };
        assert_eq!(libc::prlimit(pid, resource, &raw const new, std::ptr::null_mut()), 0);
    }
    old.rlim_cur
}

/// The length of the snapshot that is being written.
fn unfinished_len(server: &Server) -> Option<u64> {
    let name = names_in(server.dir()).into_iter().find(|name| name.starts_with("temp-"))?;
    Some(fs::metadata(server.dir().join(name)).ok()?.len())
}

#[test]
fn a_save_that_is_short_of_descriptors_fails_or_succeeds_alone() {
    let (server, mut client) = with_ballast(Setup::shards(2), 100, &[]);
    let open = names_in(format!("/proc/{}/fd", server.pid()).as_ref());
    let free = (0..).filter(|number: &u64| !open.contains(&number.to_string()));
    // A descriptor in the list may be about to close, so only a limit of zero surely leaves none.
    let saves = Vec::from_iter([0].into_iter().chain(free.take(6)).map(|limit| {
        let before = set_limit(&server, libc::RLIMIT_NOFILE, limit);
        let has_saved = client.run("SAVE") == Value::ok();
        set_limit(&server, libc::RLIMIT_NOFILE, before);
        assert_eq!(unfinished_len(&server), None);
        has_saved
    }));
    assert_eq!((saves[0], saves[6]), (false, true));
    let before = set_limit(&server, libc::RLIMIT_NOFILE, 0);
    for command in ["DEBUG LOADAOF", "DEBUG RELOAD NOSAVE"] {
        assert!(matches!(client.run(command), Value::Error(_)), "{command}");
    }
    set_limit(&server, libc::RLIMIT_NOFILE, before);
    assert_eq!(client.run("DEBUG RELOAD NOSAVE"), Value::ok());
    assert_eq!(client.run("DBSIZE").integer(), 100);
}

#[test]
fn a_rewrite_loses_no_write_after_one_that_failed_between_its_manifest_and_its_cut() {
    let (mut server, mut client) = with_ballast(Setup::shards(2), 10, APPENDING);
    let directory = server.dir().join("appendonlydir");
    let manifest = directory.join("appendonly.aof.manifest");
    let listed =
        fs::read_to_string(&manifest).unwrap() + "file appendonly.aof.7.incr.aof seq 7 type i\n";
    File::create(directory.join("appendonly.aof.7.incr.aof")).unwrap();
    fs::write(&manifest, listed).unwrap();

    client.run("CONFIG SET rdb-key-save-delay 2000000000");
    client.run("BGREWRITEAOF");
    let next = directory.join("appendonly.aof.8.incr.aof");
    let mut count = 0;
    poll(|| {
        count = client.run("INCR n").integer();
        fs::metadata(&next).is_ok_and(|file| file.len() > 0).then_some(())
    })
    .expect("the rewrite reaches its cut");
    server.restart(Setup::shards(2), APPENDING);
    assert_eq!(server.connect().run("GET n").text(), count.to_string());
}

#[test]
fn jobs_go_on_without_room_for_another_thread() {
    let (mut server, mut client) = with_ballast(Setup::shards(2), 100, SAVING);
    // A thread that is still starting would find no room for its signal stack.
    let tasks = format!("/proc/{}/task", server.pid());
    let state = |task: &String| fs::read_to_string(format!("{tasks}/{task}/stat")).ok();
    poll(|| {
        let states = String::from_iter(names_in(tasks.as_ref()).iter().filter_map(state));
        let is_asleep = |name: &&str| states.contains(&format!("({name}) S "));
        ["aof-syncer", "keeper", "pacer"].iter().all(is_asleep).then_some(())
    })
    .expect("the lasting jobs have their threads");
    let sizes = fs::read_to_string(format!("/proc/{}/statm", server.pid())).unwrap();
    let pages: u64 = sizes.split(' ').next().unwrap().parse().unwrap();
    set_limit(&server, libc::RLIMIT_AS, pages * 4096 / 2);
    assert_eq!(client.run("SAVE"), Value::ok());
    rewrite(&mut client);
    assert_eq!(
        [client.run("DEBUG LOADAOF"), client.run("DEBUG RELOAD")],
        [Value::ok(), Value::ok()]
    );
    client.run("SET last write");
    signal(&server, Signal::SIGTERM);
    assert!(server.wait_for_exit().success());
    server.restart(Setup::shards(2), &[]);
    assert_eq!(server.connect().run("DBSIZE").integer(), 101);
}

#[test]
fn a_cancelled_save_leaves_nothing_in_the_next() {
    let (server, mut client) = with_ballast(Setup::shards(2), 0, SAVING);
    for round in 0..30 {
        let fill = format!("DEBUG POPULATE 150 round{round} 30000");
        client.run(&fill);
        client.run("BGSAVE");
        // It is cancelled before, during or after its first direct writes.
        let has_got_far = || unfinished_len(&server).is_some_and(|len| len >= (round % 3) << 20);
        poll(|| (has_got_far() || client.info("rdb_bgsave_in_progress") == "0").then_some(()));
        assert_eq!(client.run("FLUSHALL"), Value::ok());
        client.run(&fill.replace("round", "other"));
        let digest = client.run("DEBUG DIGEST");
        poll(|| (client.run("SAVE") == Value::ok()).then_some(())).unwrap();
        assert_eq!(client.run("DEBUG RELOAD NOSAVE"), Value::ok());
        assert_eq!(client.run("DEBUG DIGEST"), digest);
        assert_eq!(names_in(server.dir()), ["dump.rdb"]);
        client.run("FLUSHALL");
    }
}

#[test]
fn writes_go_on_behind_a_stuck_disk_and_evict_nothing() {
    for (keys, len) in [(1500, 30_000), (400, 100_000)] {
        let (_server, mut client) = with_ballast(Setup::shards(2), 0, STUCK);
        client.run(&format!("DEBUG POPULATE {keys} key {len}"));
        let limit = client.figure("used_memory") + (8 << 20);
        client.run(&format!("CONFIG SET maxmemory-policy allkeys-lru maxmemory {limit}"));
        client.run("BGSAVE");
        let value = "x".repeat(len);
        for key in 0..keys {
            assert_eq!(client.call(&["SET", &format!("key:{key}"), &value]), Value::ok());
        }
        assert_eq!(client.info("rdb_bgsave_in_progress"), "1");
        let buffered = client.figure("slotwise_snapshot_buffer_bytes");
        assert!((keys * len * 4 / 5..keys * len * 5 / 4).contains(&buffered), "{buffered}");
        assert_eq!(client.figure("evicted_keys"), 0);
        client.run("FLUSHALL");
        client.await_info("slotwise_snapshot_buffer_bytes", "0");
    }
}

#[test]
fn a_second_interrupt_ends_a_shutdown_that_is_saving() {
    for first in [Signal::SIGINT, Signal::SIGTERM] {
        let (mut server, _) = with_ballast(Setup::shards(2), 10, STUCK);
        signal(&server, first);
        let unfinished = server.dir().join(format!("temp-{}.rdb", server.pid()));
        poll(|| unfinished.exists().then_some(())).unwrap();
        signal(&server, Signal::SIGINT);
        assert_eq!(server.wait_for_exit().code(), Some(1));
        assert!(names_in(server.dir()).is_empty());
    }
}

#[test]
fn a_shutdown_leaves_the_file_of_another_server_with_its_process_id_alone() {
    let (mut server, _) = with_ballast(Setup::shards(2), 10, SAVING);
    let other = server.dir().join(format!("temp-{}.rdb", server.pid()));
    fs::write(&other, "unfinished").unwrap();
    signal(&server, Signal::SIGTERM);
    assert!(server.wait_for_exit().success());
    assert_eq!(fs::read(other).unwrap(), b"unfinished");
    server.restart(Setup::shards(2), &[]);
    assert_eq!(server.connect().run("DBSIZE").integer(), 10);
}

#[test]
fn a_rewrite_replaces_the_base_that_a_crash_left_unfinished() {
    let (mut server, mut client) = with_ballast(Setup::shards(2), 10, APPENDING);
    client.run("CONFIG SET rdb-key-save-delay 2000000000");
    client.run("BGREWRITEAOF");
    let base = server.dir().join("appendonlydir/appendonly.aof.2.base.rdb");
    poll(|| base.exists().then_some(())).expect("the rewrite begins its base");
    server.restart(Setup::shards(2), APPENDING);
    let mut client = server.connect();
    let digest = client.run("DEBUG DIGEST");
    rewrite(&mut client);
    assert_eq!([client.run("DEBUG LOADAOF"), client.run("DEBUG DIGEST")], [Value::ok(), digest]);
}

#[test]
fn an_interrupt_after_a_failed_shutdown_tries_to_save_again() {
    let (mut server, mut client) = with_ballast(Setup::shards(2), 10, SAVING);
    let obstacle = server.dir().join("dump.rdb");
    fs::create_dir(&obstacle).unwrap();
    signal(&server, Signal::SIGINT);
    poll(|| server.log().contains("Errors trying to shut down").then_some(())).unwrap();
    // Writes wait until the shutdown has been called off.
    client.run("SET last write");
    fs::remove_dir(&obstacle).unwrap();
    signal(&server, Signal::SIGINT);
    assert!(server.wait_for_exit().success() && obstacle.is_file());
}

#[test]
fn a_shutdown_that_waits_for_a_replica_shows_in_info_and_yields_to_an_interrupt() {
    let flags = &["--shutdown-timeout", "600", "--repl-diskless-sync-delay", "0"];
    let (mut server, mut client) = with_ballast(Setup::shards(2), 0, flags);
    let port = server.port().to_string();
    let replica = Server::start(Setup::shards(1), &["--replicaof", "127.0.0.1", &port]);
    client.run("SET k 1");
    assert_eq!(client.run("WAIT 1 0").integer(), 1);
    signal(&replica, Signal::SIGSTOP);
    let state = || fs::read_to_string(format!("/proc/{}/stat", replica.pid())).unwrap();
    poll(|| state().contains(") T ").then_some(())).unwrap();
    client.run("INCR k");
    assert_eq!(client.info("shutdown_in_milliseconds"), "");
    signal(&server, Signal::SIGTERM);
    let left: u64 = poll(|| client.info("shutdown_in_milliseconds").parse().ok()).unwrap();
    assert!((500_000..=600_000).contains(&left));
    signal(&server, Signal::SIGINT);
    assert_eq!(server.wait_for_exit().code(), Some(1));
}
