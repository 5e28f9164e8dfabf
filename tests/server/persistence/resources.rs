//! Whatever a server does again and again must leave no descriptor, thread or mapping behind.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};

use super::{APPENDING, names_in, rewrite, with_ballast};
use crate::support::{Authority, Backend, Client, Port, Server, Setup, Value, poll};
use crate::tls;

const WARM_UP: usize = 10;
const REPEATS: usize = 200;
/// The allocator and the cache of thread stacks keep a few, however often they are used.
const SPARE_MAPPINGS: usize = 30;
/// Just enough for a snapshot to be written directly.
const KEYS: usize = 36;

#[derive(Debug, Clone, Copy)]
struct Holdings {
    descriptors: usize,
    threads: usize,
    mappings: usize,
}

impl Holdings {
    fn of(server: &Server) -> Self {
        let process = format!("/proc/{}", server.pid());
        let read = |name: &str| fs::read_to_string(format!("{process}/{name}")).unwrap_or_default();
        let list = |name: &str| names_in(format!("{process}/{name}").as_ref());
        // The kernel starts and ends io_uring's workers as it likes.
        let is_own = |task: &&String| !read(&format!("task/{task}/comm")).starts_with("iou-");
        Self {
            descriptors: list("fd").len(),
            threads: list("task").iter().filter(is_own).count(),
            mappings: read("maps").lines().count(),
        }
    }

    fn are_within(self, earlier: Self) -> bool {
        self.descriptors <= earlier.descriptors
            && self.threads <= earlier.threads
            && self.mappings <= earlier.mappings + SPARE_MAPPINGS
    }
}

#[track_caller]
fn assert_flat(servers: &[&Server], mut act: impl FnMut(usize)) {
    (0..WARM_UP).for_each(&mut act);
    // A job's thread, or a closed connection, lasts a moment longer than its reply.
    let settled = |server| {
        let mut last = Holdings::of(server);
        poll(|| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            let before = std::mem::replace(&mut last, Holdings::of(server));
            (before.are_within(last) && last.are_within(before)).then_some(last)
        })
    };
    let before = Vec::from_iter(servers.iter().map(|server| settled(server).unwrap()));
    (WARM_UP..WARM_UP + REPEATS).for_each(act);
    for (server, before) in servers.iter().zip(before) {
        let is_flat = poll(|| Holdings::of(server).are_within(before).then_some(())).is_some();
        assert!(is_flat, "{before:?} became {:?}", Holdings::of(server));
    }
}

#[track_caller]
fn succeed(client: &mut Client, command: &str) {
    let reply = client.run(command);
    assert!(!matches!(reply, Value::Error(_)), "{command} gave {reply:?}");
}

#[test]
fn saves_and_reloads_leave_nothing_behind() {
    let (server, mut client) = with_ballast(Setup::shards(2), KEYS, &[]);
    succeed(&mut client, super::LIBRARY);
    assert_flat(&[&server], |_| {
        succeed(&mut client, "BGSAVE");
        // It waits for the background save, and then saves too.
        succeed(&mut client, "DEBUG RELOAD");
        succeed(&mut client, "FCALL one 0");
    });
    assert_eq!(names_in(server.dir()), ["dump.rdb"]);
}

#[test]
fn rewrites_leave_nothing_behind() {
    let (server, mut client) = with_ballast(Setup::shards(2), KEYS, APPENDING);
    assert_flat(&[&server], |round| {
        if round % 2 == 0 {
            return rewrite(&mut client);
        }
        // The first rewrite is cancelled, and the second turns the file on.
        for command in ["BGREWRITEAOF", "CONFIG SET appendonly no", "CONFIG SET appendonly yes"] {
            succeed(&mut client, command);
        }
        // Without a new write it would not wait for that rewrite.
        succeed(&mut client, "INCR rounds");
        succeed(&mut client, "WAITAOF 1 0 0");
        succeed(&mut client, "DEBUG LOADAOF");
        assert_eq!(client.run("GET rounds").text(), round.div_ceil(2).to_string());
    });
    assert_eq!(names_in(&server.dir().join("appendonlydir")).len(), 3);
}

#[test]
fn full_syncs_leave_nothing_behind() {
    let (primary, mut client) =
        with_ballast(Setup::shards(2), 1, &["--repl-diskless-sync-delay", "0"]);
    let replica = Server::start(Setup::shards(2), &[]);
    let mut follower = replica.connect();
    assert_flat(&[&primary, &replica], |round| {
        let (sync, load) = [("yes", "disabled"), ("no", "swapdb")][round % 2];
        succeed(&mut client, &format!("CONFIG SET repl-diskless-sync {sync}"));
        succeed(&mut follower, &format!("CONFIG SET repl-diskless-load {load}"));
        succeed(&mut follower, &format!("REPLICAOF 127.0.0.1 {}", primary.port()));
        follower.await_info("master_link_status", "up");
        succeed(&mut follower, "REPLICAOF NO ONE");
    });
    assert!(client.figure("sync_full") >= WARM_UP + REPEATS);
}

#[test]
fn connections_and_tls_reloads_leave_nothing_behind() {
    for backend in [Backend::Auto, Backend::Epoll] {
        let (authority, ports) = (Authority::new("authority"), [Port::reserve(), Port::reserve()]);
        let (flags, identities) =
            (authority.flags("server"), ["a", "b"].map(|it| authority.issue(it)));
        let flags = Vec::from_iter(flags.iter().map(String::as_str));
        let server = Server::start(Setup::Slotwise { shards: 2, backend }, &flags);
        let (mut client, as_client) =
            (server.connect(), tls::client(&authority, Some(&identities[0])));
        assert_flat(&[&server], |round| {
            let (identity, port) = (&identities[round % 2], ports[round % 2].number());
            let files =
                format!("tls-cert-file {} tls-key-file {}", identity.certificate, identity.key);
            succeed(&mut client, &format!("CONFIG SET {files} tls-port {port}"));
            drop(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap());
            assert_eq!(tls::Secure::connect(port, &as_client).run("PING").text(), "PONG");
            for last_words in ["PING", "SUBSCRIBE news", "BLPOP list 0", "MULTI", "MONITOR", "QUIT"]
            {
                let mut visitor = server.connect();
                succeed(&mut visitor, "PING");
                visitor.send(&Vec::from_iter(last_words.split(' ')));
            }
        });
    }
}
