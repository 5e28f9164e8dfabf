//! The command line, configuration files and `CONFIG`.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::{Client, Peer, Port, Server, Setup, Transcript, Value, poll, transcript};

const FAILED: &str = "-ERR CONFIG SET failed (possibly related to argument";

/// slotwise with exactly these arguments, which `Server` would add to.
fn slotwise(dir: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_slotwise"));
    command.current_dir(dir).args(arguments).stdin(Stdio::null());
    command
}

/// A process that is killed when this is dropped.
struct Running(Child);

impl Running {
    fn start(mut command: Command) -> Self {
        Self(command.stdout(Stdio::null()).spawn().unwrap())
    }

    fn connect(&mut self, port: &Port) -> Client {
        poll(|| {
            assert_eq!(self.0.try_wait().unwrap(), None, "the server ended at start-up");
            Client::try_connect(port.number()).ok()
        })
        .expect("the server listens")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// The lines that make a server listen on `port` and nowhere else.
fn listening_on(port: &Port) -> String {
    format!("bind 127.0.0.1\nport {}\n", port.number())
}

fn is_error(reply: &Value, about: &str) -> bool {
    matches!(reply, Value::Error(text) if String::from_utf8_lossy(text).contains(about))
}

fn parameter(client: &mut Client, name: &str) -> String {
    client.call(&["CONFIG", "GET", name]).items()[1].text().into()
}

fn all_parameters(client: &mut Client) -> BTreeMap<String, String> {
    let reply = client.run("CONFIG GET *");
    reply.items().chunks(2).map(|pair| (pair[0].text().into(), pair[1].text().into())).collect()
}

#[test]
fn get_takes_names_aliases_and_patterns() {
    transcript(
        r#"
        CONFIG GET databases                  => ["databases", "16"]
        CONFIG GET HZ h? nothing              => ["HZ", "10"]
        CONFIG GET list-max-* timeout         => pairs{"list-max-listpack-size": "-2", "list-max-ziplist-size": "-2", "timeout": "0"}
        CONFIG GET rename-command key-load-*  => []
        CONFIG GET key-load-delay             => ["key-load-delay", "0"]
        CONFIG GET                            => -ERR wrong number of arguments for 'config|get' command
        HELLO 3                               => *
        CONFIG GET save                       => {"save": ""}
        "#,
    );
}

#[test]
fn set_changes_everything_or_nothing() {
    transcript(&format!(
        r#"
        CONFIG SET timeout 500 hash-max-ziplist-value 1kb => OK
        b: CONFIG GET hash-max-listpack-value => ["hash-max-listpack-value", "1024"]
        CONFIG SET timeout 600 HZ fast        => {FAILED} 'hz') - argument couldn't be parsed into an integer
        CONFIG SET timeout 600 TIMEOUT 700    => {FAILED} 'TIMEOUT') - duplicate parameter
        CONFIG SET timeout x Databases 16     => {FAILED} 'Databases') - can't set immutable config
        CONFIG SET timeout 600 dir /          => {FAILED} 'dir') - can't set protected config
        CONFIG SET timeout 600 nothing 1      => -ERR Unknown option or number of arguments for CONFIG SET - 'nothing'
        CONFIG SET timeout 600 hz             => -ERR syntax error
        CONFIG SET timeout -1                 => {FAILED} 'timeout') - argument must be between 0 and 2147483647 inclusive
        CONFIG GET timeout                    => ["timeout", "500"]
        CONFIG REWRITE                        => -ERR The server is running without a config file
        "#
    ));
}

#[test]
fn a_password_applies_from_the_moment_it_is_set() {
    transcript(
        r#"
        CONFIG SET requirepass "open sesame"  => OK
        PING                                  => PONG
        b: PING                               => -NOAUTH Authentication required.
        b: AUTH "open sesame"                 => OK
        b: CONFIG SET requirepass ""          => OK
        c: PING                               => PONG
        "#,
    );
}

#[test]
fn resetstat_clears_the_counters() {
    transcript(
        r#"
        GET missing       => nil
        INFO stats        => ~"*keyspace_misses:1\r\n*"
        CONFIG RESETSTAT  => OK
        INFO stats        => ~"*keyspace_misses:0\r\n*"
        "#,
    );
}

#[test]
fn set_refuses_what_it_cannot_honour() {
    let text = format!(
        r#"
        CONFIG SET shards 3                => {FAILED} 'shards') - can't set immutable config
        "#
    );
    Transcript::new(&text).slotwise_only().run();
}

#[test]
fn setting_every_parameter_back_is_harmless() {
    let server = Server::start(Setup::shards(2), &["--enable-protected-configs", "local"]);
    let mut client = server.connect();
    let before = all_parameters(&mut client);
    for (name, value) in &before {
        let reply = client.call(&["CONFIG", "SET", name, value]);
        assert!(reply == Value::ok() || is_error(&reply, "immutable config"), "{reply:?}");
    }
    assert_eq!(all_parameters(&mut server.connect()), before);
}

#[test]
fn the_port_moves_unless_the_new_one_is_taken() {
    for setup in Setup::all() {
        let server = Server::start(setup, &[]);
        let mut client = server.connect();
        // Closing a listener resets the connections that it has not handed over yet.
        assert_eq!(parameter(&mut client, "port"), server.port().to_string());
        let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let text = format!(
            r#"CONFIG SET hz 7 port {}  => {FAILED} 'port') - Unable to listen on this port...
               b: CONFIG GET hz         => ["hz", "10"]"#,
            taken.local_addr().unwrap().port()
        );
        Transcript::new(&text).run_on(&server);

        let free = Port::reserve();
        assert_eq!(client.run(&format!("CONFIG SET port {}", free.number())), Value::ok());
        let mut moved = Client::try_connect(free.number()).unwrap();
        assert_eq!(parameter(&mut moved, "port"), free.number().to_string());
    }
}

#[test]
fn dir_must_exist_and_is_shown_in_full() {
    for setup in Setup::all() {
        let server = Server::start(setup, &["--enable-protected-configs", "local"]);
        let inner = server.dir().canonicalize().unwrap().join("inner");
        fs::create_dir(&inner).unwrap();
        let text = format!(
            "CONFIG SET dir missing  => {FAILED} 'dir') - No such file or directory...
             CONFIG SET dir inner    => OK
             CONFIG GET dir          => [\"dir\", {inner:?}]"
        );
        Transcript::new(&text).run_on(&server);
    }
}

#[test]
fn the_log_follows_loglevel_and_warns_once() {
    let server = Server::start(Setup::shards(1), &["--io-threads", "4"]);
    let text = "CONFIG SET jemalloc-bg-thread no => OK
                CONFIG SET jemalloc-bg-thread no => OK
                CONFIG SET loglevel warning  => OK
                CONFIG SET activerehashing no  => OK";
    Transcript::new(text).run_on(&server);
    let log = server.log();
    assert_eq!(log.matches("jemalloc-bg-thread").count(), 1);
    assert_eq!(log.matches(" * Accepted, but without effect in slotwise: io-threads\n").count(), 1);
    assert!(!log.contains("activerehashing"));
}

#[test]
fn flags_override_standard_input_which_overrides_files() {
    let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
    let main = listening_on(&port) + "hz 1\ninclude none/*.conf\ninclude *.part\n";
    for (name, text) in [
        ("main.conf", main.as_str()),
        ("1.part", "hz 2\ntimeout 200"),
        ("2.part", "hz 3\ntimeout 300\nmaxclients 30"),
        (".2.part", "an editor's leftovers"),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let mut command = slotwise(dir.path(), &["main.conf", "--maxclients", "50", "-"]);
    command.stdin(Stdio::piped());
    let mut server = Running::start(command);
    server.0.stdin.take().unwrap().write_all(b"timeout 400\nmaxclients 40").unwrap();

    let mut client = server.connect(&port);
    let values = ["hz", "timeout", "maxclients"].map(|name| parameter(&mut client, name));
    assert_eq!(values, ["3", "400", "50"]);
}

#[test]
fn a_rewritten_file_starts_the_same_server() {
    let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
    let file = dir.path().join("main.conf");
    let kept = format!("# Ours\n{}rename-command TIME \"\"\n", listening_on(&port));
    fs::write(&file, format!("{kept}dir data\ntimeout 100\n")).unwrap();
    fs::create_dir(dir.path().join("data")).unwrap();

    let mut first = Running::start(slotwise(dir.path(), &["main.conf", "--databases", "4"]));
    let mut client = first.connect(&port);
    assert_eq!(client.run(r#"CONFIG SET timeout 200 masterauth "a\nport 1""#), Value::ok());
    assert_eq!(client.run("CONFIG REWRITE"), Value::ok());
    let before = all_parameters(&mut client);
    client.send(&["SHUTDOWN"]);
    assert!(first.0.wait().unwrap().success());

    let text = fs::read_to_string(&file).unwrap();
    assert!(text.starts_with(&kept) && !text.contains("shards"), "{text}");
    let mut second = Running::start(slotwise(dir.path(), &["main.conf"]));
    let mut client = second.connect(&port);
    assert_eq!(all_parameters(&mut client), before);
    assert!(is_error(&client.run("TIME"), "unknown command"));
}

#[test]
fn every_default_loads_back_as_it_is_written() {
    let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
    let text = format!("{}enable-debug-command yes\n", listening_on(&port));
    fs::write(dir.path().join("main.conf"), text).unwrap();
    let [first, second] = [(); 2].map(|()| {
        let mut server = Running::start(slotwise(dir.path(), &["main.conf"]));
        let mut client = server.connect(&port);
        assert_eq!(client.run("DEBUG CONFIG-REWRITE-FORCE-ALL"), Value::ok());
        let parameters = all_parameters(&mut client);
        client.send(&["SHUTDOWN"]);
        assert!(server.0.wait().unwrap().success());
        parameters
    });
    assert_eq!(first, second);
    assert!(fs::read_to_string(dir.path().join("main.conf")).unwrap().contains("\nhz 10\n"));
}

#[test]
fn a_daemon_leaves_its_parent_and_logs_to_its_file() {
    /// Stops a server that is no child of the test.
    struct Daemon(Client);
    impl Drop for Daemon {
        fn drop(&mut self) {
            self.0.try_send_raw(b"SHUTDOWN\r\n").and_then(|()| self.0.try_read()).ok();
        }
    }

    let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
    let text = listening_on(&port) + "shards 1\ndaemonize yes\nlogfile log\npidfile pid\n";
    fs::write(dir.path().join("main.conf"), text).unwrap();
    let parent = slotwise(dir.path(), &["main.conf"]).output().unwrap();
    let mut daemon = Daemon(poll(|| Client::try_connect(port.number()).ok()).unwrap());
    assert!(parent.status.success() && parent.stdout.is_empty());

    let info = daemon.0.run("INFO server");
    let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
    let pid = read("pid").trim().to_owned();
    assert!(info.text().contains(&format!("process_id:{pid}\r\n")));
    assert!(read("log").starts_with(&format!("{pid}:M ")));
}

#[test]
fn a_failed_start_is_one_line_with_the_cause() {
    let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
    fs::write(dir.path().join("typo.conf"), "\nprot 1\n").unwrap();
    let cases: &[(&[&str], &str)] = &[
        (
            &["typo.conf"],
            r#"typo.conf, line 2: unknown directive "prot"; the nearest name is port"#,
        ),
        (&["gone\n.conf"], r"cannot read gone\n.conf: No such file or directory"),
        (&["/dev/zero"], "cannot read /dev/zero: it is larger than 16 MiB"),
        (&["--shards", "0"], "command line: shards: argument must be 'auto' or between 1 and 256"),
        (&["--loadmodule", "a.so"], "command line: loadmodule: slotwise cannot load \"a.so\""),
        (&["--dir", "gone"], "cannot enter gone: No such file or directory"),
        (&["--logfile", "gone/log"], "cannot write to gone/log: No such file or directory"),
    ];
    for (arguments, cause) in cases {
        let mut command = slotwise(dir.path(), arguments);
        command.args(["--bind", "127.0.0.1", "--port", &port.number().to_string()]);
        command.stderr(Stdio::piped());
        let mut server = Running::start(command);
        let status = poll(|| server.0.try_wait().unwrap()).expect("the server refuses to start");
        let message = std::io::read_to_string(server.0.stderr.take().unwrap()).unwrap();
        assert!(message.starts_with(&format!("slotwise: {cause}")), "{message}");
        assert_eq!((status.code(), message.lines().count()), (Some(1), 1), "{message}");
    }
}

#[test]
fn help_and_version_print_and_end() {
    let version = concat!("slotwise v=", env!("CARGO_PKG_VERSION"), "\n");
    for (flag, text) in [("--help", "--io-backend <auto|uring|epoll>"), ("--version", version)] {
        let output = slotwise(Path::new("/"), &[flag]).output().unwrap();
        assert!(
            output.status.success() && String::from_utf8(output.stdout).unwrap().contains(text)
        );
    }
}

#[test]
#[ignore = "needs a real Redis"]
fn every_parameter_of_redis_has_its_default_and_its_errors() {
    let servers =
        [Setup::Peer(Peer::Redis), Setup::shards(2)].map(|setup| Server::start(setup, &[]));
    let [mut redis, mut ours] = servers.each_ref().map(Server::connect);
    for (name, default) in all_parameters(&mut redis) {
        if ["port", "bind", "dir"].contains(&name.as_str()) {
            continue;
        }
        assert_eq!(parameter(&mut ours, &name), default, "{name}");
        // Free text has no bounds to compare, and Redis would act on it.
        let is_text = default.is_empty() || name == "proc-title-template";
        let bad_values = if is_text { &[][..] } else { &["?", "-3000000000", "1.5"] };
        for value in bad_values.iter().chain([&default.as_str()]) {
            let command = ["CONFIG", "SET", &name, value];
            assert_eq!(ours.call(&command), redis.call(&command), "{command:?}");
        }
    }
}

#[test]
#[ignore = "needs localedef"]
fn text_is_ordered_by_the_locale() {
    let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
    let ascii = String::from_iter((0..128).map(|code| format!("<U{code:04X}> \\x{code:02x}\n")));
    let map = format!("<code_set_name> ANSI_X3.4-1968\nCHARMAP\n{ascii}END CHARMAP\n");
    let order = "LC_COLLATE\norder_start forward\n<U0061>\n<U0041>\n<U0062>\n<U0042>\nUNDEFINED\n\
        order_end\nEND LC_COLLATE\n";
    fs::write(dir.path().join("map"), map).and(fs::write(dir.path().join("order"), order)).unwrap();
    // It complains of the categories that are missing.
    let arguments = ["--force", "--charmap", "./map", "--inputfile", "./order", "./mixed"];
    Command::new("localedef").args(arguments).current_dir(&dir).output().unwrap();

    let number = port.number().to_string();
    let mut command = slotwise(dir.path(), &["--bind", "127.0.0.1", "--port", &number]);
    command.env_clear().env("LOCPATH", dir.path()).env("LC_COLLATE", "mixed");
    let mut server = Running::start(command);
    let mut client = server.connect(&port);
    client.run("RPUSH letters B b A a");
    client.run("MSET w:B a w:b A w:A b w:a B");
    let mut letters =
        |command| String::from_iter(client.run(command).items().iter().map(Value::text));
    assert_eq!(letters("SORT letters ALPHA"), "aAbB");
    assert_eq!(letters("SORT letters ALPHA BY w:* DESC"), "aAbB");
    assert_eq!(letters("EVAL \"table.sort(ARGV) return ARGV\" 0 B b A a"), "aAbB");
    let stored = "redis.call('SORT', 'letters', 'ALPHA', 'STORE', 'to') \
        return redis.call('LRANGE', 'to', 0, -1)";
    assert_eq!(letters(&format!("EVAL \"{stored}\" 0")), "ABab");
    assert!(is_error(&client.run("CONFIG SET locale-collate nowhere"), "Invalid locale name"));
    assert_eq!(client.run("CONFIG SET locale-collate C"), Value::ok());
    assert_eq!(client.run("SORT letters ALPHA").items()[1].text(), "B");
}
