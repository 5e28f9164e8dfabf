//! `slotwise --sentinel`, as a process.

mod commands;
mod failovers;
pub mod process;

use std::fs;
use std::io::ErrorKind;
use std::net::Shutdown;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use self::process::{Kind, Sentinel, watch};
use crate::support::{Client, Port, Running, Server, Setup, Value, poll};

fn node(flags: &[&str]) -> Server {
    Server::start(Setup::shards(2), flags)
}

#[test]
fn sentinels_with_passwords_find_each_other_and_agree_that_the_primary_is_down() {
    let primary = node(&["--requirepass", "data"]);
    let lines = watch(primary.port(), 2)
        + "sentinel auth-pass main data\nsentinel sentinel-user peer\nsentinel sentinel-pass word\n\
           requirepass admin\nuser peer on >word &* +@all\n";
    let sentinels =
        [(); 2].map(|()| Sentinel::start(Kind::Slotwise, &lines).with_password("admin"));
    sentinels.iter().for_each(|it| it.await_field("num-other-sentinels", "1"));
    let mut events = sentinels[0].connect().resp3();
    events.run("SUBSCRIBE +odown");
    let port = primary.port();
    drop(primary);
    let message = format!("master main 127.0.0.1 {port} #quorum 2/2");
    assert_eq!(events.read(), Value::Push(["message", "+odown", &message].map(Value::bulk).into()));
}

#[test]
fn a_node_that_repeats_the_password_does_not_get_it_into_the_log() {
    let primary = node(&["--rename-command", "AUTH", "LOGIN"]);
    let lines = watch(primary.port(), 1) + "sentinel auth-pass main hunter2\n";
    let sentinel = Sentinel::start(Kind::Slotwise, &lines);
    let refusal = "refused AUTH: ERR unknown command";
    let log = poll(|| Some(sentinel.log()).filter(|log| log.contains(refusal))).unwrap();
    assert!(!log.contains("hunter2"), "{log}");
}

#[test]
fn a_node_that_refuses_the_password_shows_as_disconnected() {
    let primary = node(&["--requirepass", "data"]);
    let sentinel = Sentinel::start(Kind::Slotwise, &watch(primary.port(), 2));
    sentinel.await_field("flags", "s_down,master,disconnected");
    sentinel.connect().run("SENTINEL SET main auth-pass data");
    sentinel.await_field("flags", "master");
}

#[test]
fn host_names_are_resolved_and_announced_on_request() {
    let primary = node(&[]);
    let lines = "sentinel resolve-hostnames yes\nsentinel announce-ip localhost\n";
    let sentinels = [(); 2].map(|()| Sentinel::start(Kind::Slotwise, lines));
    for sentinel in &sentinels {
        let monitor = format!("SENTINEL MONITOR main localhost {} 2", primary.port());
        assert_eq!(sentinel.connect().run(&monitor), Value::ok());
    }
    let [sentinel, _] = &sentinels;
    sentinel.await_field("num-other-sentinels", "1");
    assert_eq!(sentinel.field("ip"), "127.0.0.1");
    sentinel.connect().run("SENTINEL CONFIG SET announce-hostnames yes");
    assert_eq!(sentinel.field("ip"), "localhost");
    assert!(sentinel.file().contains("sentinel known-sentinel main localhost "));
}

#[test]
fn the_notification_script_gets_the_event_and_no_blocked_signals() {
    let (primary, dir) = (node(&[]), tempfile::tempdir().unwrap());
    let [script, output] = ["notify", "events"].map(|name| dir.path().join(name));
    let text = "#!/bin/sh\necho \"$1|$2|$(grep SigBlk /proc/self/status)\" >> \"${0%/*}/events\"\n";
    // Through a child, since a thread that forks while the file is open here would keep it busy.
    let write = ["-c", "printf %s \"$1\" > \"$2\" && chmod +x \"$2\"", "sh", text];
    assert!(Command::new("sh").args(write).arg(&script).status().unwrap().success());
    let port = primary.port();
    let lines =
        format!("{}sentinel notification-script main {}\n", watch(port, 2), script.display());
    let _sentinel = Sentinel::start(Kind::Slotwise, &lines);
    drop(primary);
    let expected = format!("+sdown|master main 127.0.0.1 {port}|SigBlk:\t0000000000000000\n");
    poll(|| fs::read_to_string(&output).ok().filter(|it| it.contains(&expected))).unwrap();
}

#[test]
fn changes_outlast_a_kill_and_the_file_keeps_its_mode_and_link() {
    let primary = node(&[]);
    let mut sentinel = Sentinel::start(Kind::Slotwise, &watch(primary.port(), 2));
    let real = sentinel.path().with_extension("real");
    poll(|| sentinel.file().contains("myid").then_some(())).unwrap();
    fs::rename(sentinel.path(), &real).and_then(|()| symlink(&real, sentinel.path())).unwrap();
    fs::set_permissions(&real, PermissionsExt::from_mode(0o640)).unwrap();
    let mut client = sentinel.connect();
    let id = client.run("SENTINEL MYID");
    assert_eq!(client.run("SENTINEL SET main quorum 5"), Value::ok());
    sentinel.restart_as(Kind::Slotwise);
    assert_eq!((sentinel.connect().run("SENTINEL MYID"), &*sentinel.field("quorum")), (id, "5"));
    assert!(sentinel.path().is_symlink());
    assert_eq!(fs::metadata(real).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_client_that_has_finished_writing_still_gets_every_reply() {
    let sentinel = Sentinel::start(Kind::Slotwise, "");
    let mut client = sentinel.connect();
    client.send_raw(&b"SENTINEL FLUSHCONFIG\r\n".repeat(5));
    client.socket().shutdown(Shutdown::Write).unwrap();
    (0..5).for_each(|_| assert_eq!(client.read(), Value::ok()));
    assert_eq!(client.try_read().unwrap_err().kind(), ErrorKind::UnexpectedEof);
}

#[test]
fn shutdown_and_sigterm_end_it_cleanly() {
    let mut sentinel = Sentinel::start(Kind::Slotwise, "");
    sentinel.connect().send(&["SHUTDOWN", "NOSAVE"]);
    assert!(sentinel.wait_for_exit().success());
    sentinel.restart_as(Kind::Slotwise);
    kill(Pid::from_raw(sentinel.pid() as i32), Signal::SIGTERM).unwrap();
    assert!(sentinel.wait_for_exit().success());
}

#[test]
fn limits_and_renamed_commands_hold() {
    let sentinel = Sentinel::start(Kind::Slotwise, "maxclients 2\nrename-command SHUTDOWN \"\"\n");
    let is_error = |reply: Value, start: &str| matches!(reply, Value::Error(it) if it.starts_with(start.as_bytes()));
    let admitted = || {
        let mut client = sentinel.connect();
        client.try_send_raw(b"PING\r\n").ok()?;
        (client.try_read().ok()? == Value::Status(b"PONG".into())).then_some(client)
    };
    let [mut first, mut second] = [(); 2].map(|()| poll(admitted).unwrap());
    assert!(is_error(sentinel.connect().read(), "ERR max number of clients"));
    assert!(is_error(first.run("SHUTDOWN"), "ERR unknown command"));
    let channels = ["SUBSCRIBE".into()].into_iter().chain((0..1025).map(|n| n.to_string()));
    assert!(is_error(first.call(&Vec::from_iter(channels)), "ERR a connection to a sentinel may"));
    second.send_raw(b"*1\r\n$65537\r\n");
    assert!(is_error(second.read(), "ERR Protocol error: invalid bulk length"));
    second.try_read().unwrap_err();
    // Far more output than is buffered for one client.
    let replies = first.pipeline(&vec![["COMMAND"]; 2000]);
    assert!(replies.iter().all(|reply| *reply == replies[0]));
}

#[test]
fn a_start_that_cannot_work_says_why() {
    let dir = tempfile::tempdir().unwrap();
    let (file, socket) = (dir.path().join("s.conf"), dir.path().join("s.sock"));
    let lines = watch(1, 1) + "sentinel notification-script main /no/such\n";
    fs::write(&file, format!("port 0\nunixsocket {}\n{lines}", socket.display())).unwrap();
    let file = file.to_str().unwrap();
    let cases: [(&[&str], _); _] = [
        (&["--sentinel"], "write slotwise FILE --sentinel"),
        (&[file], "this is a sentinel's file"),
        (&[file, "--sentinel"], "the script /no/such is missing or not executable"),
    ];
    for (arguments, cause) in cases {
        let output = Command::new(env!("CARGO_BIN_EXE_slotwise")).args(arguments).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{message}");
    }
}

#[test]
fn users_may_be_kept_in_an_acl_file() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("users.acl");
    let users = "user default on nopass -@all +ping\nuser keeper on >word &* resetdbs +@all -client|unblock\n";
    fs::write(&file, users).unwrap();
    let mut sentinel = Sentinel::start(Kind::Slotwise, &format!("aclfile {}\n", file.display()));
    let mut client = sentinel.connect();
    assert!(
        matches!(client.run("SENTINEL MASTERS"), Value::Error(text) if text.starts_with(b"NOPERM"))
    );
    for line in
        ["AUTH keeper word", "ACL SETUSER kept on", "ACL SAVE", "ACL SETUSER lost on", "ACL LOAD"]
    {
        assert_eq!(client.run(line), Value::ok(), "{line}");
    }
    let expected = Value::Array(["default", "keeper", "kept"].map(Value::bulk).into());
    assert_eq!(client.run("ACL USERS"), expected);
    assert!(!sentinel.file().contains("user "), "{}", sentinel.file());
    sentinel.restart_as(Kind::Slotwise);
    assert_eq!(
        sentinel.connect().pipeline(&[&["AUTH", "keeper", "word"][..], &["ACL", "USERS"]])[1],
        expected
    );
}

#[test]
#[ignore = "needs unshare and mount"]
fn a_file_that_is_mounted_by_itself_stays_as_it_is_and_failovers_go_on() {
    let primary = node(&["--repl-diskless-sync-delay", "0"]);
    let replica = node(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
    replica.connect().await_info("master_link_status", "up");
    let (port, dir) = (Port::reserve(), tempfile::tempdir().unwrap());
    let text = format!(
        "bind 127.0.0.1\nport {}\nlogfile log\n{}",
        port.number(),
        watch(primary.port(), 1)
    );
    fs::write(dir.path().join("file"), &text).unwrap();
    let script = "mount --bind file file && exec \"$0\" file --sentinel";
    let mut command = Command::new("unshare");
    command.args(["-rm", "sh", "-c", script, env!("CARGO_BIN_EXE_slotwise")]).current_dir(&dir);
    let _sentinel = Running(command.spawn().unwrap());
    let mut client = poll(|| Client::try_connect(port.number()).ok()).unwrap();
    let has_replica =
        |reply: Value| reply.items().iter().any(|it| it.items().contains(&Value::bulk("ok")));
    poll(|| has_replica(client.run("SENTINEL REPLICAS main")).then_some(())).unwrap();
    drop(primary);
    let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
    poll(|| read("log").contains("+switch-master").then_some(())).unwrap();
    assert!(read("log").contains("is mounted by itself"));
    assert_eq!(read("file"), text);
}
