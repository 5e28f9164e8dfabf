//! Readiness and liveness.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::metrics::{await_value, get, replica_of, scrape, start, start_sentinel, try_get, value};
use crate::sentinel::process::watch;
use crate::support::{Port, Setup, Value, poll};

#[track_caller]
fn await_health(port: &Port, status: u16, text: &str) {
    let expected = (status, format!("{text}\n"));
    let outcome = poll(|| try_get(port, "/health").ok().filter(|it| *it == expected));
    assert!(outcome.is_some(), "{:?} is not {expected:?}", try_get(port, "/health"));
    assert_eq!(get(port, "/health/live"), (200, "alive\n".into()));
}

#[track_caller]
fn await_ready(port: &Port) {
    await_health(port, 200, "ready");
}

/// It must be alive all the same.
#[track_caller]
fn await_not_ready(port: &Port, cause: &str) {
    await_health(port, 503, cause);
}

/// One thread of a process stands still until this is dropped, as in a call that a disk holds.
struct Frozen(libc::pid_t);

#[expect(unsafe_code, reason = "only a tracer can stop a single thread")]
impl Frozen {
    fn thread_named(pid: u32, name: &str) -> Self {
        let find = || {
            let mut threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
            let name_of = |it: &fs::DirEntry| fs::read_to_string(it.path().join("comm"));
            threads.find(|it| name_of(it).is_ok_and(|it| it.trim_end() == name))
        };
        Self::thread(poll(find).unwrap().file_name().to_str().unwrap().parse().unwrap())
    }

    fn thread(id: libc::pid_t) -> Self {
        // SAFETY: none of these calls is given any memory.
        unsafe {
            assert_eq!(libc::ptrace(libc::PTRACE_SEIZE, id, 0usize, 0usize), 0);
            assert_eq!(libc::ptrace(libc::PTRACE_INTERRUPT, id, 0usize, 0usize), 0);
            assert_eq!(libc::waitpid(id, std::ptr::null_mut(), libc::__WALL), id);
        }
        Self(id)
    }
}

#[expect(unsafe_code, reason = "as above")]
impl Drop for Frozen {
    fn drop(&mut self) {
        // SAFETY: the call is given no memory.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, self.0, 0usize, 0usize) };
    }
}

#[test]
fn both_pages_answer_behind_a_busy_script() {
    let (server, port) = start(&["--busy-reply-threshold", "10"]);
    let mut runner = server.connect();
    runner.run("SET a 1");
    scrape(&port);
    runner.send(&["EVAL", "while true do end", "0"]);
    await_not_ready(&port, "busy with a script");
    let page = get(&port, "/metrics").1;
    let series = ["slotwise_ready", "slotwise_script_busy", r#"slotwise_db_keys{db="0"}"#];
    assert_eq!(series.map(|series| value(&page, series)), [0.0, 1.0, 1.0]);
    assert!(value(&page, "slotwise_sample_age_seconds") >= 0.5);
    server.connect().run("SCRIPT KILL");
    runner.read();
    assert_eq!(get(&port, "/health").0, 200);
}

#[test]
fn a_server_that_answers_no_client_is_not_ready() {
    let (server, port) = start(&[]);
    let mut sleeper = server.connect();
    sleeper.send(&["DEBUG", "SLEEP", "100"]);
    await_not_ready(&port, "stalled");
}

#[test]
fn both_pages_answer_during_a_load() {
    // Reading a named pipe lasts until its writer is done.
    let (mut server, port) = start(&[]);
    server.connect().pipeline(&[&["SET", "a", "1"][..], &["SAVE"]]);
    let path = server.dir().join("dump.rdb");
    let snapshot = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    server.relaunch(Setup::shards(2), &["--metrics-port", &port.number().to_string()]);
    await_not_ready(&port, "loading");
    assert_eq!(value(&get(&port, "/metrics").1, "slotwise_loading"), 1.0);
    fs::write(&path, snapshot).unwrap();
    await_ready(&port);
    assert_eq!(server.connect().run("DBSIZE").integer(), 1);
}

#[test]
fn a_server_whose_replies_wait_for_the_disk_is_not_ready() {
    let (server, port) = start(&["--appendonly", "yes"]);
    await_ready(&port);
    let frozen = Frozen::thread_named(server.pid(), "aof-writer");
    let mut writer = server.connect();
    writer.send(&["SET", "a", "1"]);
    await_not_ready(&port, "waiting for the disk");
    assert!(value(&get(&port, "/metrics").1, "slotwise_aof_stall_seconds") > 5.0);
    drop(frozen);
    assert_eq!(writer.read(), Value::ok());
    assert_eq!(get(&port, "/health").0, 200);
}

#[test]
fn a_server_whose_writes_wait_for_a_snapshot_that_does_not_move_is_not_ready() {
    // As commands, these sets take several times their memory, and so outgrow the snapshot's queue.
    let (server, port) =
        start(&["--aof-use-rdb-preamble", "no", "--rdb-key-save-delay", "1000000000"]);
    let mut client = server.connect();
    let members = Vec::from_iter((10_000..10_500).map(|number| format!("-{number}")));
    client.run(&format!("SADD model {}", members.join(" ")));
    let keys = Vec::from_iter((0..8000).map(|key| key.to_string()));
    client.pipeline(&Vec::from_iter(keys.iter().map(|key| ["COPY", "model", key])));
    client.run("BGREWRITEAOF");
    poll(|| (client.figure("current_cow_size") > 0).then_some(())).expect("the snapshot begins");
    client.send(&Vec::from_iter(["DEL"].into_iter().chain(keys.iter().map(String::as_str))));
    await_not_ready(&port, "waiting for the disk");
}

#[test]
fn a_failover_that_waits_for_its_replica_shows_as_paused_writes() {
    let (primary, port) = start(&["--repl-diskless-sync-delay", "0"]);
    let (replica, _port) = replica_of(&primary);
    let mut client = primary.connect();
    client.run("SET a 1");
    assert_eq!(client.run("WAIT 1 0").integer(), 1);
    let pid = Pid::from_raw(replica.pid() as i32);
    kill(pid, Signal::SIGSTOP).and_then(|()| waitpid(pid, Some(WaitPidFlag::WUNTRACED))).unwrap();
    client.run("SET a 2");
    assert_eq!(client.run("FAILOVER"), Value::ok());
    await_value(&port, "slotwise_writes_paused", |paused| paused == 1.0);
    client.run("FAILOVER ABORT");
    await_value(&port, "slotwise_writes_paused", |paused| paused == 0.0);
}

#[test]
fn a_replica_is_ready_from_its_first_sync_on_whatever_its_files_had() {
    let (mut primary, _port) = start(&["--repl-diskless-sync-delay", "0"]);
    primary.connect().run("SET a 1");
    let (mut replica, port) = replica_of(&primary);
    await_ready(&port);
    replica.connect().run("SAVE");
    primary.kill();
    replica.connect().await_info("master_link_status", "down");
    await_ready(&port);

    let [source, metrics] = [primary.port(), port.number()].map(|it| it.to_string());
    replica.restart(
        Setup::shards(2),
        &["--replicaof", "127.0.0.1", &source, "--metrics-port", &metrics],
    );
    assert_eq!(replica.connect().run("GET a").text(), "1");
    await_not_ready(&port, "a replica that has not synced since it started");
    primary.restart(Setup::shards(2), &["--repl-diskless-sync-delay", "0"]);
    await_ready(&port);
}

#[test]
fn a_node_is_ready_only_while_its_cluster_is_up() {
    let bus = Port::reserve();
    let (server, port) =
        start(&["--cluster-enabled", "yes", "--cluster-port", &bus.number().to_string()]);
    await_not_ready(&port, "the cluster is down");
    server.connect().run("CLUSTER ADDSLOTSRANGE 0 16383");
    await_ready(&port);
    let (page, series) = (scrape(&port), ["up", "slots{state=\"ok\"}", "nodes{state=\"ok\"}"]);
    assert_eq!(
        series.map(|it| value(&page, &format!("slotwise_cluster_{it}"))),
        [1.0, 16384.0, 1.0]
    );
    server.connect().run("CLUSTER DELSLOTS 7");
    await_not_ready(&port, "the cluster is down");
}

#[test]
fn a_server_that_turns_clients_away_or_holds_them_all_is_not_ready() {
    let (server, port) = start(&["--maxclients", "2"]);
    let (mut first, second) = (server.connect(), server.connect());
    await_not_ready(&port, "at maxclients");
    drop(second);
    await_ready(&port);
    first.run("CONFIG SET min-replicas-to-write 1");
    assert_eq!(value(&scrape(&port), "slotwise_writes_refused"), 1.0);
    assert_eq!(value(&scrape(&port), "slotwise_writes_paused"), 0.0);
    first.run("CLIENT PAUSE 100000 WRITE");
    assert_eq!(value(&scrape(&port), "slotwise_writes_paused"), 1.0);
    assert_eq!(get(&port, "/health").0, 200);
    first.run("CLIENT PAUSE 100000 ALL");
    await_not_ready(&port, "paused");
}

#[test]
fn a_sentinel_reports_on_its_primary_and_on_itself() {
    let (mut primary, _port) = start(&[]);
    let (sentinel, port) = start_sentinel(&watch(primary.port(), 2));
    await_ready(&port);
    let series = |name| format!("slotwise_sentinel_{name}{{primary=\"main\"}}");
    let page = scrape(&port);
    assert_eq!(
        ["sentinels_usable", "sentinels_needed"].map(|it| value(&page, &series(it))),
        [1.0, 2.0]
    );
    assert!(page.contains(&format!("address=\"127.0.0.1:{}\"}} 1", primary.port())), "{page}");
    await_value(&port, &series("primary_down"), |down| down == 0.0);
    primary.kill();
    await_value(&port, &series("primary_down"), |down| down == 1.0);

    let frozen = Frozen::thread(sentinel.pid() as i32);
    await_not_ready(&port, "stalled");
    drop(frozen);
    await_ready(&port);
    fs::remove_file(sentinel.path()).and_then(|()| fs::create_dir(sentinel.path())).unwrap();
    sentinel.connect().run("SENTINEL FLUSHCONFIG");
    await_not_ready(&port, "cannot write to the disk");
}
