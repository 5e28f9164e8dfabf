//! The program under the names of Redis's programs, and as launchers see it.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::support::{
    Authority, Client, Port, Running, Server, Setup, Value, cached, finish, named, poll,
};

#[test]
fn the_version_of_redis_is_where_launchers_look_for_it() {
    let version = Server::start(Setup::shards(1), &[]).connect().info("redis_version");
    for name in ["slotwise", "redis-server", "valkey-server", "redis-sentinel"] {
        let (code, line, _) = finish(named(name).arg("--version"), "");
        assert!(code == 0 && line.starts_with(&format!("Redis server v={version} sha=")), "{line}");
        assert!(line.contains(" slotwise") && line.contains(env!("CARGO_PKG_VERSION")), "{line}");
        assert!(name == "slotwise" || line.matches("v=").count() == 1, "{line}");
    }
    assert!(
        finish(named("redis-cli").arg("-v"), "").1.starts_with(&format!("redis-cli {version} "))
    );
}

#[test]
fn the_log_has_a_ready_line_for_each_kind_of_listener() {
    let (authority, tls_port) = (Authority::new("test"), Port::reserve());
    let mut flags = authority.flags("server");
    flags.extend(
        ["--unixsocket", "socket", "--tls-port", &tls_port.number().to_string()].map(String::from),
    );
    let server = Server::start(Setup::shards(1), &Vec::from_iter(flags.iter().map(String::as_str)));
    let log = poll(|| Some(server.log()).filter(|log| log.contains("connections tls"))).unwrap();
    let kinds = log.lines().filter_map(|line| line.split_once("* Ready to accept connections "));
    assert_eq!(Vec::from_iter(kinds.map(|(_, kind)| kind)), ["tcp", "unix", "tls"]);
    assert!(log.contains(&format!("* Running mode=standalone, port={}.\n", server.port())));
}

/// Starts `name` with a file, and with protected mode off by default, as in the image.
fn start(name: &str, dir: &Path, text: &str) -> (Running, Client) {
    let port = Port::reserve();
    // Under Redis's names, a subcommand's is free for a file.
    let lines = format!("bind 127.0.0.1\nport {}\nlogfile log\n{text}\n", port.number());
    fs::write(dir.join("check"), lines).unwrap();
    let mut command = named(name);
    command.arg("check").current_dir(dir).env("SLOTWISE_PROTECTED_MODE", "no");
    let running = Running(command.spawn().unwrap());
    let mut client = poll(|| Client::try_connect(port.number()).ok()).expect("it listens");
    client.run("PING");
    (running, client)
}

#[test]
fn a_sentinel_needs_only_its_name() {
    let (dir, primary) = (TempDir::new().unwrap(), Port::reserve());
    let monitor = format!("sentinel monitor main 127.0.0.1 {} 2", primary.number());
    for name in ["redis-sentinel", "valkey-sentinel"] {
        let (_running, mut client) = start(name, dir.path(), &monitor);
        assert_eq!(client.run("ROLE").items()[0], Value::bulk("sentinel"));
    }
    let log = fs::read_to_string(dir.path().join("log")).unwrap();
    for line in ["Running mode=sentinel", "* Sentinel ID is ", "# +monitor master main 127.0.0.1"] {
        assert!(log.contains(line), "{log}");
    }
}

#[test]
fn a_file_overrides_the_images_default_for_protected_mode() {
    for (text, mode) in [("shards 1", "no"), ("shards 1\nprotected-mode yes", "yes")] {
        let dir = TempDir::new().unwrap();
        let (_running, mut client) = start("redis-server", dir.path(), text);
        assert_eq!(client.run("CONFIG GET protected-mode").items()[1], Value::bulk(mode));
        let log = fs::read_to_string(dir.path().join("log")).unwrap();
        assert_eq!(log.contains("no password and no protected mode"), mode == "no");
    }
}

#[test]
fn a_mistyped_subcommand_is_named_beside_a_valid_form() {
    for (word, advice) in [
        ("bnech", "did you mean slotwise bench?"),
        ("DOCTOR", "did you mean slotwise doctor?"),
        ("help", "did you mean slotwise --help?"),
        ("serve", "write slotwise FILE, or slotwise bench|check|"),
    ] {
        let (code, _, message) = finish(named("slotwise").args([word, "--port", "1"]), "");
        let expected = format!("slotwise: {word:?} is neither a subcommand nor a file; {advice}");
        assert!(code == 1 && message.starts_with(&expected), "{message}");
    }
}

const WHOLE: &str =
    "#TS:100\r\n*2\r\n$4\r\nINCR\r\n$1\r\na\r\n#TS:200\r\n*2\r\n$4\r\nINCR\r\n$1\r\nb\r\n";

/// A command line, its input, its exit code, a phrase that it prints, and the length of `last.aof`.
#[rustfmt::skip]
const CHECKS: &[(&str, &str, i32, &str, usize)] = &[
    ("redis-check-rdb dump.rdb", "", 0, "\\o/ RDB looks OK! \\o/", 64),
    ("redis-check-rdb short.rdb", "", 1, "--- RDB ERROR DETECTED ---", 64),
    ("redis-check-rdb last.aof", "", 1, "Wrong signature trying to load DB from file", 64),
    ("redis-check-rdb missing", "", 1, "[offset 0] Checking RDB file missing", 64),
    ("redis-check-aof", "", 1, "redis-check-aof [--fix|", 64),
    ("redis-check-aof missing", "", 1, "Cannot open file missing: No such file", 64),
    ("redis-check-aof dump.rdb", "", 0, "AOF dump.rdb is valid", 64),
    ("redis-check-aof last.aof", "", 1, "AOF last.aof is not valid. Use the --fix option", 64),
    ("redis-check-aof --fix all.manifest", "", 1, "Continue? [y/N]: Aborting...", 64),
    ("redis-check-aof --fix early.manifest", "y\n", 1, "because it is not the last file", 64),
    ("redis-check-aof --fix all.manifest", "y\n", 0, "Successfully truncated AOF last.aof", 60),
    ("redis-check-aof all.manifest", "", 0, "All AOF files and manifest are valid", 60),
    ("redis-check-aof last.aof", "", 0, "AOF analyzed: filename=last.aof, size=60, ok_up_to=60,", 60),
    ("redis-check-aof --truncate-to-timestamp 99 last.aof", "", 1, "has nothing before timestamp 99", 60),
    ("redis-check-aof --truncate-to-timestamp 200 last.aof", "", 0, "Truncate nothing in AOF", 60),
    ("redis-check-aof --truncate-to-timestamp 199 all.manifest", "", 0, "AOF last.aof to timestamp 199", 30),
];

fn checks_files(program: impl Fn(&str) -> std::process::Command) {
    let server = Server::start(Setup::shards(1), &[]);
    _ = ["SET a 1", "SAVE"].map(|command| server.connect().run(command));
    let path = |name| server.dir().join(name);
    let manifest =
        |first, second| format!("file {first} seq 1 type b\nfile {second} seq 1 type i\n");
    fs::write(path("short.rdb"), &fs::read(path("dump.rdb")).unwrap()[..30]).unwrap();
    fs::write(path("last.aof"), format!("{WHOLE}*2\r\n")).unwrap();
    fs::write(path("whole.aof"), WHOLE).unwrap();
    fs::write(path("all.manifest"), manifest("dump.rdb", "last.aof")).unwrap();
    fs::write(path("early.manifest"), manifest("last.aof", "whole.aof")).unwrap();
    for &(line, input, code, phrase, len) in CHECKS {
        let mut words = line.split(' ');
        let mut command = program(words.next().unwrap());
        let (actual, output, _) = finish(command.args(words).current_dir(server.dir()), input);
        assert!(actual == code && output.contains(phrase), "{line} gave {actual}: {output}");
        assert_eq!(fs::read(path("last.aof")).unwrap().len(), len, "{line}");
    }
}

#[test]
fn the_check_programs_verify_and_repair() {
    checks_files(named);
}

#[test]
#[ignore = "needs a real Redis"]
fn the_check_programs_of_redis_give_the_same_verdicts() {
    checks_files(|name| std::process::Command::new(cached(&format!("redis/bin/{name}"))));
}
