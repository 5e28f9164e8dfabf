//! Primaries and replicas: slotwise with itself, and with the peers.

mod going_back;
mod interruptions;
mod mock;
mod shortfalls;
mod streams;

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use self::mock::{full_sync, greet, replica_of_mock};
use crate::support::dataset::{Keys, fill};
use crate::support::{Backend, Client, Peer, Server, Setup, Value, poll};

const AT_ONCE: &[&str] = &["--repl-diskless-sync-delay", "0"];

struct Member {
    server: Server,
    client: Client,
}

impl Member {
    fn start(setup: Setup, flags: &[&str]) -> Self {
        let server = Server::start(setup, &[AT_ONCE, flags].concat());
        Self { client: server.connect(), server }
    }

    fn pair(flags: &[&str]) -> (Self, Self) {
        let (primary, mut replica) =
            (Self::start(Setup::shards(2), flags), Self::start(Setup::shards(3), flags));
        replica.follow(&primary);
        (primary, replica)
    }

    #[track_caller]
    fn run(&mut self, line: &str) -> Value {
        self.client.run(line)
    }

    /// The text of the error that a command is refused with.
    #[track_caller]
    fn refusal(&mut self, line: &str) -> String {
        let Value::Error(text) = self.run(line) else { panic!("{line} was not refused") };
        String::from_utf8_lossy(&text).into()
    }

    #[track_caller]
    fn follow(&mut self, primary: &Self) {
        assert_eq!(
            self.run(&format!("REPLICAOF 127.0.0.1 {}", primary.server.port())),
            Value::ok()
        );
        self.client.await_info("master_link_status", "up");
    }

    /// Full and partial syncs that it has served.
    fn syncs(&mut self) -> [String; 2] {
        ["sync_full", "sync_partial_ok"].map(|name| self.client.info(name))
    }

    #[track_caller]
    fn catch_up_with(&mut self, primary: &mut Self) {
        let point = |it: &mut Self| {
            ["master_replid", "master_repl_offset"].map(|name| it.client.info(name))
        };
        poll(|| (point(self) == point(primary)).then_some(())).expect("the replica catches up");
        assert_eq!(self.digest(), primary.digest());
    }

    /// Redis 7.0 spells scores in another way for its digest, so slotwise takes it from a snapshot.
    fn digest(&mut self) -> Value {
        if self.server.setup() != Setup::Peer(Peer::Redis70) {
            return self.run("DEBUG DIGEST");
        }
        poll(|| (self.run("SAVE") == Value::ok()).then_some(())).expect("it saves");
        let mut reader = Server::start(Setup::shards(1), &[]);
        fs::copy(self.server.dir().join("dump.rdb"), reader.dir().join("dump.rdb")).unwrap();
        reader.restart(Setup::shards(1), &[]);
        reader.connect().run("DEBUG DIGEST")
    }
}

/// A full sync, the stream, and a partial resync, with keys of every kind in each.
fn replicates(primary: (Setup, &[&str]), replica: (Setup, &[&str]), groups: &[Keys]) {
    let (mut primary, mut replica) =
        (Member::start(primary.0, primary.1), Member::start(replica.0, replica.1));
    fill(&mut primary.client, groups);
    replica.run("SET stale 1");
    replica.follow(&primary);
    replica.catch_up_with(&mut primary);
    for (db, breaks_link) in [("1", false), ("2", true)] {
        if breaks_link {
            assert_eq!(primary.run("CLIENT KILL TYPE replica").integer(), 1);
        }
        primary.client.call(&["SELECT", db]);
        fill(&mut primary.client, groups);
        primary.run(
            "EVAL \"redis.call('SPOP', 'set:large', 3) redis.call('INCRBYFLOAT', 'f', 0.1)\" 0",
        );
        assert_eq!(primary.run("WAIT 1 0").integer(), 1);
        replica.catch_up_with(&mut primary);
    }
    assert_eq!(primary.syncs(), ["1", "1"]);
}

#[test]
fn a_replica_gets_everything_by_each_way_of_transfer() {
    let epoll = Setup::Slotwise { shards: 1, backend: Backend::Epoll };
    replicates((Setup::shards(2), &[]), (Setup::shards(7), &[]), Keys::ALL);
    replicates((epoll, &["--repl-diskless-sync", "no"]), (epoll, &[]), Keys::ALL);
    replicates((Setup::shards(7), &[]), (epoll, &["--repl-diskless-load", "swapdb"]), Keys::ALL);
}

#[test]
#[ignore = "needs Redis"]
fn replication_works_both_ways_with_redis() {
    let (own, redis) = (Setup::shards(2), Setup::Peer(Peer::Redis));
    let groups = &[Keys::Common, Keys::FieldDeadlines, Keys::NewStreams];
    for flags in [&[][..], &["--repl-diskless-sync", "no"]] {
        replicates((own, flags), (redis, &[]), groups);
        replicates((redis, flags), (own, &[]), groups);
    }
}

#[test]
#[ignore = "needs Valkey"]
fn replication_works_both_ways_with_valkey() {
    let (own, valkey) = (Setup::shards(2), Setup::Peer(Peer::Valkey));
    replicates((own, &[]), (valkey, &[]), &[Keys::Common]);
    replicates((valkey, &[]), (own, &[]), &[Keys::Common]);
    // Valkey's digest leaves the deadlines of fields out.
    let (mut primary, mut replica) = (Member::start(valkey, &[]), Member::start(own, &[]));
    fill(&mut primary.client, &[Keys::FieldDeadlines]);
    replica.follow(&primary);
    let question = "HPEXPIRETIME timed:small FIELDS 3 a b c";
    assert_eq!(replica.run(question), primary.run(question));
}

/// `FAILOVER`, there and back.
fn changes_places(old: Setup) {
    let (mut old, mut new) = (Member::start(old, &[]), Member::start(Setup::shards(2), &[]));
    fill(&mut old.client, &[Keys::Common]);
    new.follow(&old);
    for step in ["1", "2"] {
        new.catch_up_with(&mut old);
        let failover = format!("FAILOVER TO 127.0.0.1 {} TIMEOUT 30000", new.server.port());
        poll(|| (old.run(&failover) == Value::ok()).then_some(())).expect("the replica is online");
        new.client.await_info("role", "master");
        old.client.await_info("master_failover_state", "no-failover");
        assert!(old.refusal("SET k v").starts_with("READONLY"));
        new.client.call(&["SET", "step", step]);
        old.catch_up_with(&mut new);
        std::mem::swap(&mut old, &mut new);
    }
    assert_eq!([old.syncs(), new.syncs()], [["1", "1"], ["0", "1"]]);
}

#[test]
fn failover_changes_places_without_a_full_sync() {
    changes_places(Setup::shards(3));
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn moving_from_a_peer_and_back_needs_one_full_sync() {
    [Peer::Redis, Peer::Valkey].map(Setup::Peer).into_iter().for_each(changes_places);
}

#[test]
fn a_chain_passes_the_stream_on_unchanged() {
    let (mut top, mut middle) = Member::pair(&[]);
    top.client.pipeline(&[&["SELECT", "5"][..], &["SET", "early", "1"], &["WAIT", "1", "0"]]);
    // The stream has selected 5, and will not say so again.
    let mut end = Member::start(Setup::shards(2), &[]);
    end.follow(&middle);
    top.run("SET late 1");
    end.catch_up_with(&mut top);
    end.follow(&top);
    assert_eq!([top.syncs(), middle.syncs()], [["1", "1"], ["1", "0"]]);
}

#[test]
fn either_side_resumes_after_a_clean_restart() {
    let (mut primary, mut replica) = Member::pair(&[]);
    primary.client.pipeline(&[&["SELECT", "5"][..], &["SET", "a", "1"], &["WAIT", "1", "0"]]);
    replica.client.send(&["SHUTDOWN", "SAVE"]);
    replica.server.wait_for_exit();
    primary.run("SET b 2");
    replica.server.restart(
        Setup::shards(1),
        &["--replicaof", "127.0.0.1", &primary.server.port().to_string()],
    );
    replica.client = replica.server.connect();
    replica.catch_up_with(&mut primary);
    assert_eq!(primary.syncs(), ["1", "1"]);

    primary.client.send(&["SHUTDOWN", "SAVE"]);
    primary.server.wait_for_exit();
    primary.server.restart(Setup::shards(3), &[]);
    primary.client = primary.server.connect();
    primary.run("SET c 3");
    replica.catch_up_with(&mut primary);
    assert_eq!(primary.syncs(), ["0", "1"]);
}

#[test]
fn a_replica_hides_what_has_expired_and_leaves_deleting_to_its_primary() {
    let (mut primary, mut replica) = Member::pair(&[]);
    for command in
        ["DEBUG SET-ACTIVE-EXPIRE 0", "SET k v PX 50", "HSETEX h PX 50 FIELDS 1 f v", "WAIT 1 0"]
    {
        primary.run(command);
    }
    poll(|| (replica.run("HEXISTS h f").integer() == 0).then_some(())).expect("the field expires");
    assert_eq!([replica.run("EXISTS k").integer(), replica.run("DBSIZE").integer()], [0, 2]);
    primary.run("DEBUG SET-ACTIVE-EXPIRE 1");
    poll(|| (replica.run("DBSIZE").integer() == 0).then_some(())).expect("the deletions arrive");
}

#[test]
fn a_replica_gets_past_a_long_command_that_needs_a_round_to_itself() {
    let (mut primary, mut replica) = Member::pair(&[]);
    let padding = "x".repeat(200_000);
    let library =
        format!("#!lua name=l\n--{padding}\nredis.register_function('f', function() end)");
    primary.run(&format!("FUNCTION LOAD {library:?}"));
    primary.run("SET after 1");
    poll(|| (replica.run("EXISTS after").integer() == 1).then_some(())).expect("the write arrives");
    assert_eq!(replica.run("FUNCTION LIST").items().len(), 1);
}

#[test]
fn each_side_refuses_what_its_settings_say() {
    let (mut primary, mut replica) =
        Member::pair(&["--replica-serve-stale-data", "no", "--min-replicas-to-write", "1"]);
    poll(|| (primary.run("SET k v") == Value::ok()).then_some(())).expect("the replica counts");
    for write in ["SET k w", "EVAL \"return redis.call('DEL', 'k')\" 0", "FLUSHALL"] {
        assert!(replica.refusal(write).starts_with("READONLY"), "{write}");
    }
    replica.run("REPLICAOF 127.0.0.1 0");
    assert!(replica.refusal("GET k").starts_with("MASTERDOWN"));
    primary.client.await_info("min_slaves_good_slaves", "0");
    assert!(primary.refusal("SET k w").starts_with("NOREPLICAS"));
}

#[test]
fn a_password_is_given_and_messages_are_passed_on() {
    let (mut primary, mut replica) = (
        Member::start(Setup::shards(2), &[]),
        Member::start(Setup::shards(2), &["--masterauth", "secret"]),
    );
    primary.run("CONFIG SET requirepass secret");
    replica.follow(&primary);
    replica.run("SUBSCRIBE news");
    primary.run("PUBLISH news hello");
    assert_eq!(replica.client.read().items()[2].text(), "hello");
}

#[test]
fn waitaof_counts_replicas_that_have_synced() {
    let (mut primary, mut replica) =
        Member::pair(&["--appendonly", "yes", "--appendfsync", "always"]);
    primary.run("SET k v");
    assert_eq!(
        Vec::from_iter(primary.run("WAITAOF 1 1 0").items().iter().map(Value::integer)),
        [1, 1]
    );
    replica.server.restart(Setup::shards(2), &["--appendonly", "yes"]);
    assert_eq!(replica.server.connect().run("GET k").text(), "v");
}

#[test]
fn becoming_a_replica_ends_every_wait() {
    let mut member = Member::start(Setup::shards(2), &[]);
    let mut waiting = [member.server.connect(), member.server.connect()];
    waiting[0].send(&["BLPOP", "a", "b", "0"]);
    waiting[1].send(&["WAIT", "1", "0"]);
    member.client.await_info("blocked_clients", "2");
    member.run("REPLICAOF 127.0.0.1 0");
    for client in &mut waiting {
        assert!(matches!(client.read(), Value::Error(text) if text.starts_with(b"UNBLOCKED")));
    }
}

#[test]
fn a_replica_that_does_not_read_is_dropped_and_holds_no_one_up() {
    let limit = ["--client-output-buffer-limit", "replica 4mb 0 0", "--rdbcompression", "no"];
    let mut primary = Member::start(Setup::shards(2), &limit);
    primary.run("DEBUG POPULATE 400 key 50000");
    let mut stuck = primary.server.connect();
    assert_eq!(stuck.run("REPLCONF capa eof"), Value::ok());
    stuck.send(&["PSYNC", "?", "-1"]);
    // Newlines keep the link alive until the snapshot begins.
    while stuck.read_raw(1) == b"\n" {}
    assert_eq!(stuck.read_raw(10), b"FULLRESYNC");
    for n in 0..400 {
        assert_eq!(
            primary.client.call(&["SET", &format!("key:{n}"), &"x".repeat(50_000)]),
            Value::ok()
        );
    }
    primary.client.await_info("connected_slaves", "0");
    primary.client.await_info("rdb_bgsave_in_progress", "0");
}

#[test]
fn a_bad_transfer_is_tried_again_and_leaves_the_files_alone() {
    let (mut replica, snapshot, listener) = replica_of_mock(&[]);
    let (mut flipped, whole) = (snapshot.clone(), full_sync(&snapshot));
    flipped[20] ^= 1;
    for broken in [&whole[..whole.len() - 5], &full_sync(&flipped)] {
        greet(&listener).0.write_all(broken).unwrap();
    }
    let (mut socket, _) = greet(&listener);
    assert_eq!(replica.run("GET own").text(), "1");
    // Without a checksum, the damage shows only as it loads.
    socket.write_all(&full_sync(b"REDIS0011\x63\x01k\xff\0\0\0\0\0\0\0\0")).unwrap();
    drop(socket);
    let _next = greet(&listener);
    replica.client.send(&["SHUTDOWN", "SAVE"]);
    replica.server.wait_for_exit();
    assert!(fs::read(replica.server.dir().join("dump.rdb")).unwrap() == snapshot);
    for cause in ["closed the connection", "checksum does not match", "does not load: at offset 9"]
    {
        assert!(replica.server.log().contains(cause), "{cause}");
    }
}

#[test]
fn a_failover_that_is_refused_applies_the_writes_that_it_held() {
    let (mut primary, mut replica) = Member::pair(&[]);
    replica.run("ACL SETUSER default -psync");
    replica.run("CLIENT PAUSE 60000 WRITE");
    primary.run("SET before 1");
    let failover = format!("FAILOVER TO 127.0.0.1 {}", replica.server.port());
    poll(|| (primary.run(&failover) == Value::ok()).then_some(())).expect("the replica is online");
    let mut writer = primary.server.connect();
    writer.send(&["SET", "held", "1"]);
    primary.client.await_info("blocked_clients", "1");
    replica.run("CLIENT UNPAUSE");
    assert_eq!((writer.read(), primary.client.info("role")), (Value::ok(), "master".into()));
}

#[test]
#[ignore = "needs the right to look into another process"]
#[expect(unsafe_code, reason = "only a copy of the socket shows its options")]
fn a_replica_s_socket_gathers_packets_on_request() {
    for (disables, has_nodelay) in [("no", true), ("yes", false)] {
        let (mut primary, _replica) = Member::pair(&["--repl-disable-tcp-nodelay", disables]);
        let listing = primary.run("CLIENT LIST TYPE replica");
        let descriptor = listing.text().split(' ').find_map(|field| field.strip_prefix("fd="));
        let own = |result: i64| {
            assert!(result >= 0, "{}", std::io::Error::last_os_error());
            // SAFETY: the call has just opened it.
            unsafe { OwnedFd::from_raw_fd(result as i32) }
        };
        let descriptor: i32 = descriptor.unwrap().parse().unwrap();
        // SAFETY: neither call takes a pointer.
        let socket = unsafe {
            let process = own(libc::syscall(libc::SYS_pidfd_open, primary.server.pid(), 0));
            own(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor, 0))
        };
        assert_eq!(TcpStream::from(socket).nodelay().unwrap(), has_nodelay);
    }
}
