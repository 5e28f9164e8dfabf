use crate::support::{Peer, Server, Setup, Transcript, Value, transcript};

#[test]
fn getkeys_finds_keys_among_other_arguments() {
    transcript(
        r#"
        COMMAND GETKEYS MSET a 1 b 2            => ["a", "b"]
        COMMAND GETKEYS MSETEX 2 a 1 b 2 NX     => ["a", "b"]
        COMMAND GETKEYS object encoding k       => ["k"]
        COMMAND GETKEYS nonsense k              => -ERR Invalid command specified
        COMMAND GETKEYS PING                    => -ERR The command has no key arguments
        COMMAND GETKEYS GET a b                 => -ERR Invalid number of arguments specified for command
        COMMAND GETKEYS MSETEX 2 a 1            => -ERR Invalid arguments specified for command
        "#,
    );
}

#[test]
fn key_flags_follow_the_options() {
    transcript(
        r#"
        COMMAND GETKEYSANDFLAGS COPY a b        => [["a", [RO, access]], ["b", [OW, update]]]
        COMMAND GETKEYSANDFLAGS SET k v         => [["k", [OW, update]]]
        COMMAND GETKEYSANDFLAGS SET k v GET     => [["k", [RW, access, update]]]
        COMMAND GETKEYSANDFLAGS SET k v IFEQ w  => [["k", [RW, update]]]
        COMMAND GETKEYSANDFLAGS DELEX k         => [["k", [RM, delete]]]
        COMMAND GETKEYSANDFLAGS DELEX k IFNE w  => [["k", [RW, delete]]]
        "#,
    );
}

#[test]
fn commands_are_found_by_name_pattern_and_category() {
    transcript(
        r#"
        COMMAND INFO nonsense OBJECT|help get|x     => [nil, ["object|help", 2, [loading, stale], ...], nil]
        COMMAND INFO rename                         => [["rename", 3, [write], 1, 2, 1, ...]]
        COMMAND LIST FILTERBY PATTERN MSET*         => unordered["mset", "msetex", "msetnx"]
        COMMAND LIST FILTERBY PATTERN object|?r*    => ["object|freq"]
        COMMAND LIST FILTERBY ACLCAT String         => unordered["get", "lcs", ...]
        COMMAND LIST FILTERBY ACLCAT nonsense       => []
        COMMAND LIST FILTERBY MODULE nonsense       => []
        COMMAND LIST FILTERBY                       => -ERR syntax error
        COMMAND HELP                                => [~"COMMAND *", ...]
        "#,
    );
}

#[test]
fn docs_describe_arguments() {
    transcript(
        r#"
        COMMAND DOCS nonsense   => []
        HELLO 3                 => *
        COMMAND DOCS strlen     => {"strlen": {"summary": *, "since": "2.2.0", "group": "string", ...}}
        COMMAND DOCS del        => {"del": {"arguments": [{"type": "key", "key_spec_index": 0, "flags": set[multiple], ...}], ...}}
        COMMAND DOCS copy       => {"copy": {"arguments": [*, {"key_spec_index": 1, ...}, {"token": "DB", "type": "integer", ...}, {"type": "pure-token", ...}], ...}}
        COMMAND DOCS object     => {"object": {"subcommands": {"object|freq": *, ...}, ...}}
        "#,
    );
}

#[test]
fn a_removed_command_is_not_described() {
    Transcript::new(
        r#"
        COMMAND INFO flushall                   => [nil]
        COMMAND LIST FILTERBY PATTERN flush*    => ["flushdb"]
        "#,
    )
    .flags(&["--rename-command", "flushall", ""])
    .run();
}

#[test]
fn every_command_is_counted_and_documented() {
    let server = Server::start(Setup::shards(1), &[]);
    let mut client = server.connect();
    let count = client.run("COMMAND COUNT").integer() as usize;
    assert_eq!(client.run("COMMAND").items().len(), count);
    assert_eq!(client.run("COMMAND DOCS").items().len(), 2 * count);
    for name in client.run("COMMAND LIST").items() {
        let docs = client.call(&[b"COMMAND", &b"DOCS"[..], name.bytes()]);
        let [label, summary, ..] = docs.items()[1].items() else { panic!("{name:?}: {docs:?}") };
        assert!(label.text() == "summary" && summary.text().ends_with('.'), "{name:?}: {docs:?}");
    }
}

/// A reply to `COMMAND INFO name` without subcommands, which have their own turn, or prose.
fn comparable(reply: Value) -> Value {
    match reply {
        Value::Array(mut items) => {
            items.truncate(9);
            Value::Array(items.into_iter().map(comparable).collect())
        }
        Value::Set(items) => Value::Set(items.into_iter().map(comparable).collect()),
        Value::Map(mut pairs) => {
            pairs.retain(|(name, _)| name.text() != "notes");
            Value::Map(pairs)
        }
        other => other,
    }
}

#[test]
#[ignore = "needs Redis"]
fn every_row_is_the_same_as_in_redis() {
    let servers = [Setup::shards(1), Setup::Peer(Peer::Redis)].map(|it| Server::start(it, &[]));
    let mut clients = servers.each_ref().map(|server| server.connect().resp3());
    let mut differences = Vec::new();
    for name in clients[0].run("COMMAND LIST").items() {
        // The peer lacks these modules.
        if name.text().starts_with("bf.") || name.text() == "cl.throttle" {
            continue;
        }
        let question = [b"COMMAND", &b"INFO"[..], name.bytes()];
        let [ours, theirs] = clients.each_mut().map(|client| comparable(client.call(&question)));
        if ours != theirs {
            differences.push(format!("slotwise: {ours:?}\n   Redis: {theirs:?}"));
        }
    }
    assert!(differences.is_empty(), "\n{}", differences.join("\n"));
}

#[test]
fn lolwut_ends_with_the_version_and_no_module_can_be_loaded() {
    Transcript::new(
        r#"
        LOLWUT                  => ~"*Redis ver. 8.8.0\n"
        LOLWUT VERSION 5 9999999 -1 => ~"*Redis ver. 8.8.0\n"
        LOLWUT VERSION x        => -ERR value is not an integer or out of range
        MODULE LOAD /absent.so  => -ERR Error loading the extension...
        MODULE UNLOAD absent    => -ERR Error unloading module: no such module with that name
        "#,
    )
    .flags(&["--enable-module-command", "local"])
    .run();
    Transcript::new("MODULE LOAD a.so => -ERR MODULE command not allowed...").slotwise_only().run();
}
