//! The program among service managers, shells and hosts.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::{Client, PATIENCE, Port, Value};

const PROGRAM: &str = env!("CARGO_BIN_EXE_slotwise");

/// Runs a line of shell, in which `$0` is slotwise. Gives whether it succeeded, and what it printed.
fn run(dir: &TempDir, line: &str) -> (bool, String) {
    let output = Command::new("sh").args(["-c", line, PROGRAM]).current_dir(dir).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn systemd_hears_when_the_server_is_ready_and_when_it_stops() {
    let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
    let systemd = UnixDatagram::bind(dir.path().join("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let next = || {
        let mut message = [0; 200];
        systemd.recv(&mut message).map(|len| String::from_utf8_lossy(&message[..len]).into_owned())
    };
    let flags =
        format!("--bind 127.0.0.1 --port {} --supervised auto --daemonize yes", port.number());
    let mut command = Command::new(PROGRAM);
    command.args(flags.split(' ')).args(["--shards", "1"]).current_dir(&dir).stdout(Stdio::null());
    let mut server = command.env("NOTIFY_SOCKET", dir.path().join("notify")).spawn().unwrap();

    let started = [next(), next()];
    let mut client = Client::try_connect(port.number()).unwrap();
    let seen =
        (client.run("DBSIZE"), client.info("process_supervised"), client.figure("process_id"));
    client.send(&["SHUTDOWN"]);
    assert!(server.wait().unwrap().success());
    assert_eq!(seen, (Value::Integer(0), "systemd".into(), server.id() as usize));
    let expected = ["STATUS=Loading\n", "STATUS=Ready to accept connections\nREADY=1\n"];
    assert_eq!(started.map(Result::unwrap), expected);
    assert_eq!(next().unwrap(), "STOPPING=1\n");
}

#[test]
fn a_daemon_that_cannot_start_tells_the_terminal() {
    let (dir, free) = (TempDir::new().unwrap(), Port::reserve());
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    fs::write(dir.path().join("dump.rdb"), "not a snapshot").unwrap();
    for (port, cause) in [
        (taken.local_addr().unwrap().port(), "Address already in use"),
        (free.number(), "dump.rdb"),
    ] {
        let line = format!("\"$0\" --daemonize yes --shards 1 --bind 127.0.0.1 --port {port}");
        let (succeeded, output) = run(&dir, &line);
        assert!(!succeeded && output.contains(cause) && output.lines().count() == 1, "{output}");
    }
}

#[test]
fn completions_know_subcommands_and_directives() {
    let dir = TempDir::new().unwrap();
    for shell in ["bash", "zsh", "fish"] {
        let (succeeded, script) = run(&dir, &format!("\"$0\" completions {shell}"));
        let has_all =
            ["doctor", "tls-port", "allkeys-lfu"].iter().all(|word| script.contains(word));
        assert!(succeeded && has_all, "{shell}");
    }
}
