//! What the host sees of the process: its title, its OOM score, its log and its crashes.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::support::{Client, PATIENCE, Port, Server, Setup, Value, poll};

/// Redis if that is asked for, and otherwise one slotwise.
fn start(flags: &[&str]) -> Server {
    Server::start(Setup::all()[0], flags)
}

fn own(flags: &[&str]) -> Server {
    Server::start(Setup::shards(2), flags)
}

fn proc_file(server: &Server, name: &str) -> String {
    let text = fs::read_to_string(format!("/proc/{}/{name}", server.pid())).unwrap();
    text.replace('\0', " ").trim().into()
}

#[track_caller]
fn await_log(server: &Server, text: &str) {
    poll(|| server.log().contains(text).then_some(())).expect(text);
}

#[test]
fn the_title_has_the_address_in_place_of_the_arguments() {
    let server = start(&["--masterauth", "secret"]);
    let mut client = server.connect();
    // Redis pads a short one with spaces and a dot.
    let title = || proc_file(&server, "cmdline").trim_end_matches([' ', '.']).to_owned();
    let program =
        title().strip_suffix(&format!(" 127.0.0.1:{}", server.port())).unwrap().to_owned();
    assert!(program.ends_with("/slotwise") || program.ends_with("/redis-server"), "{program}");

    let moved = Port::reserve();
    client.run(&format!("CONFIG SET port {}", moved.number()));
    assert_eq!(title(), format!("{program} 127.0.0.1:{}", moved.number()));
    let mut set = |template: &str| client.call(&["CONFIG", "SET", "proc-title-template", template]);
    set("{{x} {tls-port} {config-file}{unixsocket}{server-mode} {port}");
    assert_eq!(title(), format!("{{x}} 0 - {}", moved.number()));
    for malformed in ["{nothing}", "{port", "", "{title}"] {
        let reply = format!("{:?}", set(malformed));
        assert!(reply.contains("template format is invalid or contains unknown"), "{reply}");
    }
}

#[test]
fn a_title_may_be_longer_than_the_arguments() {
    let long = "x".repeat(400);
    let server = own(&["--proc-title-template", "{port}"]);
    for template in [&long, "short"] {
        server.connect().call(&["CONFIG", "SET", "proc-title-template", template]);
        assert_eq!(proc_file(&server, "cmdline"), template);
    }
}

#[test]
fn without_a_title_the_arguments_show_but_no_password() {
    let user = ["--user", "ann", "on", ">secret"];
    let server = own(&[&user[..], &["--masterauth", "secret", "--set-proc-title", "no"]].concat());
    let title = proc_file(&server, "cmdline");
    assert!(title.ends_with("local --user * * * --masterauth * --set-proc-title no"), "{title}");
}

#[test]
fn the_oom_score_follows_the_role() {
    let original: i32 =
        fs::read_to_string("/proc/self/oom_score_adj").unwrap().trim().parse().unwrap();
    let (server, nobody) =
        (start(&["--oom-score-adj", "yes", "--oom-score-adj-values", "1 2 3"]), Port::reserve());
    let mut client = server.connect();
    for (command, score) in [
        ("PING", original + 1),
        (&format!("REPLICAOF 127.0.0.1 {}", nobody.number()), original + 2),
        ("CONFIG SET oom-score-adj absolute oom-score-adj-values \"1000 2000 2000\"", 1000),
        ("CONFIG SET oom-score-adj relative oom-score-adj-values \"5 6 7\"", original + 6),
        ("REPLICAOF NO ONE", original + 5),
        ("CONFIG SET oom-score-adj no dir /no/such", original + 5),
        ("CONFIG SET oom-score-adj no", original),
    ] {
        client.run(command);
        assert_eq!(proc_file(&server, "oom_score_adj"), score.min(1000).to_string(), "{command}");
    }
    assert!(server.log().contains(&format!("{}:S ", server.pid())), "a replica's lines say so");
}

#[test]
#[ignore = "needs a mount namespace, for a /dev/log of its own"]
fn the_system_log_gets_each_line_with_its_priority() {
    let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
    let system_log = UnixDatagram::bind(dir.path().join("log")).unwrap();
    system_log.set_read_timeout(Some(PATIENCE)).unwrap();
    let flags = "--bind 127.0.0.1 --shards 1 --syslog-enabled yes --syslog-ident cache \
        --syslog-facility local3";
    let mut server = Command::new("unshare")
        .args(["--map-root-user", "--mount", "sh", "-c", r#"mount --bind . /dev && exec "$@""#])
        .args(["sh", env!("CARGO_BIN_EXE_slotwise"), "--port", &port.number().to_string()])
        .args(flags.split(' '))
        .current_dir(&dir)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let line_with = |text: &str| loop {
        let mut line = [0; 1024];
        let len = system_log.recv(&mut line).ok()?;
        let line = String::from_utf8_lossy(&line[..len]).into_owned();
        if line.contains(&format!(" cache[{}]: {text}", server.id())) {
            break line.get(..5).map(String::from);
        }
    };
    let notice = line_with("Ready to accept connections");
    _ = Client::try_connect(port.number()).map(|mut client| client.send(&["SHUTDOWN", "NOSAVE"]));
    let warning = line_with("User requested shutdown");
    server.kill().and_then(|()| server.wait()).unwrap();
    // Eight times the facility, and the severity.
    assert_eq!([notice, warning], ["<157>", "<156>"].map(|it| Some(it.into())));
}

#[test]
fn user_data_is_in_the_log_only_while_it_is_not_hidden() {
    let command = |words: &[&str]| Client::frame(words);
    let cases = [
        ("dump.rdb", b"REDIS0010\xfe\x00\x02\x06secret\x05".to_vec(), "at offset 11"),
        ("appendonly.aof", command(&["NOSUCH", "secret"]), "at offset 0"),
        ("appendonly.aof", command(&["XCLAIM", "secret", "g", "c", "0", "1"]), "Going on after"),
        ("users.acl", b"user secret\nuser secret\n".to_vec(), "Duplicate user"),
    ];
    for ((name, bytes, cause), hides) in cases.iter().flat_map(|it| [(it, "no"), (it, "yes")]) {
        let mut server = own(&[]);
        fs::write(server.dir().join(name), bytes).unwrap();
        let appends = if name.ends_with(".aof") { "yes" } else { "no" };
        let acl_file = if name.ends_with(".acl") { name } else { "" };
        let flags =
            ["--hide-user-data-from-log", hides, "--appendonly", appends, "--aclfile", acl_file];
        server.relaunch(Setup::shards(2), &flags);
        await_log(&server, cause);
        assert_eq!(server.log().contains("secret"), hides == "no", "{cause}");
    }
}

#[test]
fn what_a_primary_says_is_hidden_too() {
    let primary =
        own(&["--user", "secret", "on", ">word", "+ping", "--repl-diskless-sync-delay", "0"]);
    for hides in ["no", "yes"] {
        let replica = own(&["--masteruser", "secret", "--masterauth", "word"]);
        let mut client = replica.connect();
        client.run(&format!("CONFIG SET hide-user-data-from-log {hides}"));
        client.run(&format!("REPLICAOF 127.0.0.1 {}", primary.port()));
        await_log(&replica, "answered PSYNC");
        assert_eq!(replica.log().contains("secret"), hides == "no");

        let replica = own(&["--hide-user-data-from-log", hides, "--databases", "1"]);
        let (mut reader, mut writer) = (replica.connect(), primary.connect());
        reader.run(&format!("REPLICAOF 127.0.0.1 {}", primary.port()));
        reader.await_info("master_link_status", "up");
        _ = ["SELECT 1", "SET a 1", "FLUSHALL"].map(|command| writer.run(command));
        await_log(&replica, "Replication has stopped");
        assert_eq!(replica.log().contains("out of range"), hides == "no");
    }
}

/// The servers that this test binary starts from now on leave no core dump.
fn forbid_core_dumps() {
    setrlimit(Resource::RLIMIT_CORE, 0, 0).unwrap();
}

/// A signal for the whole process may be taken by any thread, even one that has no stack yet.
#[expect(unsafe_code, reason = "nix has no tgkill")]
fn signal_main_thread(server: &Server, signal: Signal) {
    let pid = libc::c_long::from(server.pid());
    // SAFETY: the call takes only numbers.
    assert_eq!(unsafe { libc::syscall(libc::SYS_tgkill, pid, pid, signal as libc::c_long) }, 0);
}

#[test]
fn a_fatal_signal_is_logged_with_a_stack_and_still_ends_the_process() {
    forbid_core_dumps();
    for (signal, logs) in
        [(Signal::SIGSEGV, "yes"), (Signal::SIGABRT, "yes"), (Signal::SIGBUS, "no")]
    {
        let mut server = own(&["--crash-log-enabled", logs, "--logfile", "log"]);
        signal_main_thread(&server, signal);
        assert_eq!(server.wait_for_exit().signal(), Some(signal as i32));
        let log = fs::read_to_string(server.dir().join("log")).unwrap();
        let parts =
            [&format!("crashed by signal: {} ({signal})", signal as i32), "src/runtime/mod.rs:"];
        assert_eq!(parts.map(|part| log.contains(part)), [logs == "yes"; 2], "{log}");
    }
}

#[test]
fn a_panic_is_logged_without_the_values_that_it_names_if_those_are_hidden() {
    forbid_core_dumps();
    for (both, code) in [("no", None), ("yes", Some(1))] {
        let flags = ["--hide-user-data-from-log", both, "--use-exit-on-panic", both];
        let mut server = own(&[&flags[..], &["--logfile", "log"]].concat());
        server.connect().send(&["DEBUG", "PANIC"]);
        assert_eq!(server.wait_for_exit().code(), code);
        let log = fs::read_to_string(server.dir().join("log")).unwrap();
        assert!(
            log.contains("panicked at src/") && log.contains("src/runtime/event_loop.rs:"),
            "{log}"
        );
        assert_eq!((log + &server.log()).contains("DEBUG PANIC called"), both == "no");
    }
}

#[test]
fn the_watchdog_logs_where_a_long_turn_is_spent() {
    let server = own(&["--hz", "100"]);
    let mut client = server.connect();
    client.run("DEBUG SLEEP 0.1");
    assert!(!server.log().contains("WATCHDOG"));
    assert_eq!(client.run("CONFIG SET watchdog-period 20"), Value::ok());
    poll(|| {
        assert_eq!(client.run("DEBUG SLEEP 0.1"), Value::ok());
        server.log().split_once("WATCHDOG TIMER EXPIRED: core-")?.1.find("server/debug.rs:")
    })
    .expect("the stack has the command");
}

#[test]
fn a_core_dump_has_the_data_and_not_the_reserved_addresses() {
    let server = own(&[]);
    let dumped_and_omitted = || {
        let (mut size, mut resident, mut dumped, mut omitted) = (0, 0, 0, 0);
        for line in proc_file(&server, "smaps").lines() {
            match Vec::from_iter(line.split_whitespace())[..] {
                ["Size:", count, _] => size = count.parse().unwrap(),
                ["Anonymous:", count, _] => resident = count.parse().unwrap(),
                ["VmFlags:", ref flags @ ..] if flags.contains(&"dd") => omitted += resident,
                ["VmFlags:", ..] if resident > 0 => dumped += size,
                _ => {}
            }
        }
        [dumped, omitted].map(|kilobytes: u64| kilobytes >> 10)
    };
    for (prefix, size) in [("small", 4000), ("large", 100_000)] {
        server.connect().run(&format!("DEBUG POPULATE {} {prefix} {size}", 40_000_000 / size));
    }
    let [dumped, omitted] = dumped_and_omitted();
    assert!((80..2048).contains(&dumped) && omitted == 0, "{dumped} MB in, {omitted} MB out");
}
