//! `slotwise doctor`, held against what start-up really does.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Port, Server, Setup};

/// Runs a line of shell, in which `$0` is slotwise and `$1` has flags for a free port on loopback.
fn run(dir: &Path, line: &str) -> (bool, String) {
    let port = Port::reserve();
    let flags = format!("--bind 127.0.0.1 --port {} --shards 1", port.number());
    let words = ["-c", line, env!("CARGO_BIN_EXE_slotwise"), &flags];
    let output = Command::new("sh").args(words).current_dir(dir).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = glob::glob(&format!("{}/**/*", dir.display())).unwrap().map(Result::unwrap);
    paths.map(|path| (path.clone(), fs::read(path).unwrap_or_default())).collect()
}

/// The report for `arguments`, which must leave `dir` as it was.
fn examine(dir: &Path, arguments: &str) -> (bool, String) {
    let before = contents(dir);
    let outcome = run(dir, &format!("\"$0\" doctor {arguments}"));
    assert_eq!(contents(dir), before, "{arguments}");
    outcome
}

#[test]
fn the_host_is_held_against_the_given_settings() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("main.conf"), "maxclients 100\n").unwrap();
    let (_, report) = run(dir.path(), "ulimit -n 500 && \"$0\" doctor main.conf $1");
    assert!(report.contains("ok  open files     the limit is 500"), "{report}");
    let (succeeded, report) = run(dir.path(), "ulimit -n 500 && \"$0\" doctor $1 --maxclients 900");
    assert!(!succeeded && report.contains("FIX open files"), "{report}");
    assert!(report.contains("Raise it to 9"), "{report}");
    let (_, report) = examine(dir.path(), "$1 --maxmemory 1024000gb");
    assert!(report.contains("FIX memory") && report.contains("set maxmemory to "), "{report}");
}

#[test]
fn whatever_stops_start_up_is_found_in_the_same_words() {
    let server = Server::start(Setup::shards(1), &[]);
    let mut client = server.connect();
    client.pipeline(&[&["SELECT", "5"][..], &["SET", "a", "b"], &["SAVE"]]);
    let dir = server.dir();
    fs::rename(dir.join("dump.rdb"), dir.join("five.rdb")).unwrap();
    for (name, text) in [
        ("bad", "neither users nor nodes nor keys\n"),
        ("torn.aof", "*3\r\n$3\r\nSET\r\n"),
        ("foreign.aof", "*2\r\n$8\r\nJSON.DEL\r\n$1\r\nk\r\n"),
        ("script.conf", "sentinel monitor a 127.0.0.1 1 1\nsentinel notification-script a /gone\n"),
        ("quorum.conf", "sentinel monitor a 127.0.0.1 1 0\n"),
    ] {
        fs::write(dir.join(name), text).unwrap();
    }
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (taken, free) = (taken.local_addr().unwrap().port(), Port::reserve());
    let (free, aof) = (free.number(), "$1 --appendonly yes --appendfilename");
    let cluster = format!("$1 --cluster-enabled yes --cluster-port {free}");
    for arguments in [
        "$1 --dir gone",
        "$1 --logfile gone/log",
        "$1 --logfile .",
        "$1 --aclfile gone",
        "$1 --aclfile bad",
        "$1 --user a on +got",
        "$1 --rename-command got get",
        "$1 --port 0",
        "$1 --unixsocket bad",
        "$1 --unixsocket gone/socket",
        "$1 --unixsocket socket --unixsocketgroup no-such-group",
        "$1 --dbfilename bad",
        "$1 --dbfilename five.rdb --databases 5",
        "$1 --appendonly yes --appenddirname bad",
        "script.conf --sentinel $1",
        "quorum.conf --sentinel $1",
        &format!("$1 --port {taken}"),
        &format!("$1 --port {free} --metrics-port {free}"),
        &format!("$1 --tls-port {free}"),
        &format!("$1 --tls-port {free} --tls-cert-file bad --tls-key-file bad"),
        &format!("{aof} torn.aof --aof-load-truncated no"),
        &format!("{aof} foreign.aof"),
        &format!("{cluster} --cluster-config-file bad"),
        &format!("{cluster} --cluster-config-file gone/nodes.conf"),
        &format!("{cluster} --dbfilename five.rdb"),
    ] {
        let (is_well, report) = examine(dir, arguments);
        let (_, refusal) = run(dir, &format!("timeout 30 \"$0\" {arguments} > /dev/null"));
        let refusal = refusal.strip_prefix("slotwise: ").expect(arguments);
        // The system words a few errors differently from the doctor.
        let start = refusal.split(": ").next().unwrap();
        assert!(!is_well && report.contains(start), "{arguments}: {refusal}{report}");
    }
}

#[test]
fn what_start_up_would_make_or_mend_is_left_alone() {
    let mut server = Server::start(Setup::shards(2), &["--appendonly", "yes"]);
    server.connect().pipeline(&[&["MSET", "a", "1", "b", "2"][..], &["SAVE"], &["SET", "c", "3"]]);
    server.kill();
    let increment = server.dir().join("appendonlydir/appendonly.aof.1.incr.aof");
    fs::write(&increment, [fs::read(&increment).unwrap(), "*3\r\n".into()].concat()).unwrap();
    let bus = Port::reserve();
    for (arguments, keys) in [
        ("--logfile log --pidfile pid --unixsocket socket", 2),
        ("--appendonly yes", 3),
        ("--appendonly yes --appenddirname new", 2),
        (&format!("--cluster-enabled yes --cluster-port {}", bus.number()), 2),
    ] {
        let (_, report) = examine(server.dir(), &format!("$1 {arguments}"));
        let (_, of_start_up) = report.split_once("ok  directory").expect(&report);
        let is_well = !of_start_up.contains("FIX");
        assert!(is_well && of_start_up.contains(&format!("with {keys} keys")), "{report}");
    }
}

#[test]
fn what_the_running_server_of_the_same_directory_holds_is_no_fault() {
    let [bus, metrics] = [(); 2].map(|()| Port::reserve());
    let flags = format!(
        "--cluster-enabled yes --cluster-port {} --metrics-port {} --unixsocket socket",
        bus.number(),
        metrics.number()
    );
    let server = Server::start(Setup::shards(1), &Vec::from_iter(flags.split(' ')));
    let own = format!("$1 --port {} {flags}", server.port());
    let (_, report) = examine(server.dir(), &own);
    let (_, of_start_up) = report.split_once("ok  directory").expect(&report);
    let is_named = of_start_up.contains(&format!("once process {},", server.pid()));
    assert!(is_named && !of_start_up.contains("FIX"), "{report}");

    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let taken = format!("--metrics-port {}", taken.local_addr().unwrap().port());
    fs::create_dir(server.dir().join("other")).unwrap();
    for change in [&taken, "--dir other"] {
        let (_, report) = examine(server.dir(), &format!("{own} {change}"));
        assert!(report.contains("FIX listeners"), "{change}: {report}");
    }
}
