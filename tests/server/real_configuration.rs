//! Configuration as people have written it for Redis and Valkey.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::unistd::{Group, getegid};
use tempfile::TempDir;

use crate::support::{Peer, Server, Setup, Transcript, Value, transcript};

/// A server whose `main.conf` has `text`.
fn start_with(text: &str) -> Server {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("main.conf");
    fs::write(&file, text).unwrap();
    Server::start_in(dir, Setup::shards(2), &[file.to_str().unwrap()])
}

fn rewritten(server: &Server) -> String {
    assert_eq!(server.connect().run("CONFIG REWRITE"), Value::ok());
    fs::read_to_string(server.dir().join("main.conf")).unwrap()
}

#[test]
fn valkeys_names_work_everywhere_but_in_patterns() {
    let server = start_with(
        "primaryauth old\ndual-channel-replication-enabled yes\nrepl-diskless-load flush-before-load\n\
         slowlog-log-slower-than 0\ntls-auto-reload-interval 60\n",
    );
    Transcript::new(
        r#"
        CONFIG GET masterauth           => ["masterauth", "old"]
        CONFIG GET primary* dual*       => []
        CONFIG GET repl-diskless-load   => ["repl-diskless-load", "flushdb"]
        CONFIG SET primaryauth hunter2 commandlog-slow-execution-max-len 77 => OK
        CONFIG GET primaryauth          => ["primaryauth", "hunter2"]
        CONFIG GET slowlog-max-len      => ["slowlog-max-len", "77"]
        CONFIG SET import-mode yes      => -ERR CONFIG SET failed (possibly related to argument 'import-mode') - slotwise does not have...
        "#,
    )
    .run_on(&server);
    let slow_log = format!("{:?}", server.connect().run("SLOWLOG GET -1"));
    assert!(slow_log.contains("primaryauth") && !slow_log.contains("hunter2"), "{slow_log}");
    let start = "masterauth \"hunter2\"\ndual-channel-replication-enabled yes\n";
    assert!(rewritten(&server).starts_with(start));
    assert!(server.log().contains("# tls-auto-reload-interval has no effect in slotwise"));
}

#[test]
fn the_unix_socket_gets_its_group() {
    // Only root can give a file to a group that it is not in.
    let other = Group::from_name("daemon").unwrap().filter(|_| getegid().as_raw() == 0);
    let group = other.or_else(|| Group::from_gid(getegid()).unwrap()).unwrap();
    let server = start_with(&format!("unixsocket socket\nunixsocketgroup {}\n", group.name));
    assert_eq!(fs::metadata(server.dir().join("socket")).unwrap().gid(), group.gid.as_raw());
}

#[test]
fn rules_about_absent_commands_are_kept() {
    let rules =
        "+@all -vadd -@json -cluster|migration +json.get (~a resetchannels -@all +ft.search)";
    let server = start_with(&format!("rename-command VSIM ''\nuser app on nopass {rules}\n"));
    assert!(format!("{:?}", server.connect().run("ACL LIST")).contains(rules));
    assert!(rewritten(&server).contains(rules));
    transcript(
        r#"
        ACL SETUSER app +@all -ARSET -vadd -cluster|syncslots => OK
        ACL SETUSER app -vaddd          => -ERR Error in ACL SETUSER modifier '-vaddd': Unknown command or category name in ACL
        ACL SETUSER app -cluster|migrat => -ERR Error in ACL SETUSER modifier '-cluster|migrat': Unknown command or category name in ACL
        ACL SETUSER app -@jsn           => -ERR Error in ACL SETUSER modifier '-@jsn': Unknown command or category name in ACL
        "#,
    );
}

#[test]
fn built_in_modules_are_announced() {
    let server =
        start_with("loadmodule /gone/redisbloom.so INITIAL_SIZE 7\nenable-module-command yes\n");
    let modules = r#"[["name", "bf", "ver", 80800, "path", "", "args", []], ["name", "redis-cell", "ver", 1, "path", "", "args", []]]"#;
    Transcript::new(&format!(
        r#"
        MODULE LIST                     => {modules}
        HELLO 2                         => [*, *, *, *, *, *, *, *, *, *, *, *, "modules", {modules}]
        INFO modules                    => ~"*module:name=bf,ver=80800,*module:name=redis-cell,ver=1,*"
        COMMAND LIST FILTERBY MODULE redis-cell => ["cl.throttle"]
        COMMAND DOCS bf.card            => ["bf.card", ["summary", *, "since", *, "group", "module", "module", "bf", "arguments", *]]
        COMMAND INFO bf.add             => [["bf.add", 3, [+"write", +"denyoom", +"module"], 1, 1, 1, [+"@write", +"@bloom"], [], *, []]]
        COMMAND INFO bf.exists          => [["bf.exists", 3, [+"readonly", +"module", +"fast"], 1, 1, 1, [+"@read", +"@bloom"], [], *, []]]
        COMMAND INFO bf.card            => [["bf.card", 2, [+"readonly", +"module", +"fast"], 1, 1, 1, [+"@read", +"@fast", +"@bloom"], [], *, []]]
        BF.ADD seen a                   => 1
        BF.INFO seen CAPACITY           => [7]
        MODULE LOAD /gone/redisbloom.so => OK
        MODULE LOAD /gone/rejson.so     => -ERR Error loading the extension...
        MODULE UNLOAD bf                => -ERR Error unloading module: the module can't be unloaded
        "#
    ))
    .run_on(&server);
    assert_eq!(server.connect().run("COMMAND LIST FILTERBY MODULE bf").items().len(), 11);
    assert!(rewritten(&server).starts_with("loadmodule /gone/redisbloom.so INITIAL_SIZE 7\n"));
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn every_setting_and_command_of_the_peers_can_be_named() {
    for peer in [Peer::Redis70, Peer::Redis, Peer::Valkey] {
        let peer = Server::start(Setup::Peer(peer), &[]);
        let settings = peer.connect().run("CONFIG GET *");
        let line = |[name, value]: &[Value; 2]| format!("{} {:?}\n", name.text(), value.text());
        let mut text: String = settings.items().as_chunks().0.iter().map(line).collect();
        let commands = peer.connect().run("COMMAND LIST");
        text += "user app +@all";
        text.extend(commands.items().iter().map(|name| format!(" -{}", name.text())));
        assert_eq!(start_with(&text).connect().run("ACL USERS").items().len(), 2);
    }
}
