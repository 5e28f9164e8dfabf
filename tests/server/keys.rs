use std::collections::BTreeSet;

use crate::support::{Client, Server, Setup, Transcript, Value, transcript};

#[test]
fn a_repeated_key_exists_twice_and_is_deleted_once() {
    transcript(
        r#"
        MSET a 1 b 2 c 3 d 4    => OK
        EXISTS a none b a       => 3
        TOUCH a none b a        => 3
        TYPE a                  => string
        DEL a none b a          => 2
        UNLINK c c              => 1
        TYPE a                  => none
        DBSIZE                  => 1
        "#,
    );
}

#[test]
fn rename_carries_the_value_and_its_deadline() {
    transcript(
        r#"
        RENAME a a                  => -ERR no such key
        SET a 1 EXAT 5000000000     => OK
        SET b 2 EXAT 6000000000     => OK
        SET c "long"*10000          => OK
        RENAME a a                  => OK
        RENAMENX a a                => 0
        RENAMENX a b                => 0
        RENAME a b                  => OK
        MGET a b                    => [nil, "1"]
        EXPIRETIME b                => 5000000000
        RENAME c b                  => OK
        EXPIRETIME b                => -1
        RENAMENX b a-longer-name    => 1
        GET a-longer-name           => "long"*10000
        DBSIZE                      => 1
        "#,
    );
}

#[test]
fn a_copy_is_independent_of_its_source() {
    transcript(
        r#"
        COPY a b                        => 0
        SET a "x"*20000 EXAT 5000000000 => OK
        COPY a a                        => -ERR source and destination objects are the same
        COPY a b DB 16                  => -ERR DB index is out of range
        COPY a b                        => 1
        SETRANGE b 0 y                  => 20000
        GETRANGE a 0 0                  => "x"
        COPY b a                        => 0
        COPY b a REPLACE                => 1
        COPY a a DB 3                   => 1
        SELECT 3                        => OK
        GETRANGE a 0 1                  => "yx"
        EXPIRETIME a                    => 5000000000
        "#,
    );
}

#[test]
fn move_never_overwrites() {
    transcript(
        r#"
        one: SELECT 1               => OK
        one: SET taken theirs       => OK
        MSETEX 2 k v taken ours EXAT 5000000000 => 1
        MOVE k 0                    => -ERR source and destination objects are the same
        MOVE k 4294967296           => -ERR value is out of range, value must between -2147483648 and 2147483647
        MOVE k 1                    => 1
        MOVE k 1                    => 0
        MOVE taken 1                => 0
        MGET k taken                => [nil, "ours"]
        one: MGET k taken           => ["v", "theirs"]
        one: EXPIRETIME k           => 5000000000
        "#,
    );
}

#[test]
fn databases_are_swapped_and_flushed_whole() {
    transcript(
        r#"
        one: SELECT 1           => OK
        one: SET z 0            => OK
        MSET a 1 b 2 c 3        => OK
        SWAPDB 0 1              => OK
        SWAPDB 1 1              => OK
        KEYS *                  => ["z"]
        one: MGET a b c z       => ["1", "2", "3", nil]
        SWAPDB x 0              => -ERR invalid first DB index
        SWAPDB 16 x             => -ERR invalid second DB index
        SWAPDB 0 16             => -ERR DB index is out of range
        FLUSHDB SYNC ASYNC      => -ERR syntax error
        FLUSHDB ASYNC           => OK
        DBSIZE                  => 0
        one: DBSIZE             => 3
        FLUSHALL                => OK
        one: DBSIZE             => 0
        "#,
    );
}

#[test]
fn keys_matches_a_glob() {
    transcript(
        r#"
        MSET user:1 a user:2 b user:10 c "" d   => OK
        KEYS *                                  => unordered["", "user:1", "user:2", "user:10"]
        KEYS user:?                             => unordered["user:1", "user:2"]
        KEYS *[^12]                             => ["user:10"]
        SET "a"*50000 v                         => OK
        KEYS a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*b    => []
        "#,
    );
}

#[test]
fn scan_checks_its_arguments() {
    transcript(
        r#"
        SET k v                         => OK
        SCAN -1                         => -ERR invalid cursor
        SCAN 18446744073709551616       => -ERR invalid cursor
        SCAN 18446744073709551615       => ["0", *]
        SCAN 0 COUNT 0                  => -ERR syntax error
        SCAN 0 COUNT x                  => -ERR value is not an integer or out of range
        SCAN 0 MATCH                    => -ERR syntax error
        SCAN 0 NOVALUES                 => -ERR NOVALUES option can only be used in HSCAN
        SCAN 0                          => ["0", ["k"]]
        SCAN 0 TYPE STRING MATCH ?      => ["0", ["k"]]
        SCAN 0 TYPE unheard-of          => ["0", []]
        SCAN 0 COUNT 9223372036854775807 => ["0", ["k"]]
        "#,
    );
}

fn names(prefix: &str, count: usize) -> BTreeSet<String> {
    (0..count).map(|n| format!("{prefix}:{n}")).collect()
}

fn store(client: &mut Client, keys: &BTreeSet<String>) {
    let pairs = keys.iter().flat_map(|key| [key, "v"]);
    let command: Vec<_> = ["MSET"].into_iter().chain(pairs).collect();
    assert_eq!(client.call(&command), Value::ok());
}

#[test]
fn scan_finds_every_lasting_key_while_others_come_and_go() {
    for setup in Setup::all() {
        let server = Server::start(setup, &[]);
        let mut client = server.connect();
        let (lasting, passing) = (names("lasting", 500), names("passing", 3000));
        store(&mut client, &lasting);

        let (mut cursor, mut seen) = (0u64, BTreeSet::new());
        for call in 0.. {
            let reply = client.run(&format!("SCAN {cursor} COUNT 20 MATCH lasting:*"));
            let keys = reply.items()[1].items();
            assert!(keys.len() < 200, "COUNT bounds a reply on {setup}");
            seen.extend(keys.iter().map(|key| key.text().to_owned()));
            cursor = reply.items()[0].text().parse().unwrap();
            assert!(cursor < 1 << 53, "a double holds the cursor on {setup}");
            match call {
                _ if cursor == 0 => break,
                3 => store(&mut client, &passing),
                30 => {
                    let command: Vec<_> =
                        ["DEL"].into_iter().chain(passing.iter().map(|k| &**k)).collect();
                    assert_eq!(client.call(&command), Value::Integer(3000));
                }
                _ => {}
            }
        }
        assert_eq!(seen, lasting, "on {setup}");
    }
}

#[test]
fn randomkey_reaches_every_key() {
    for setup in Setup::all() {
        let server = Server::start(setup, &[]);
        let mut client = server.connect();
        let keys = names("key", 10);
        store(&mut client, &keys);
        let replies = client.pipeline(&[["RANDOMKEY"]; 1000]);
        let drawn: BTreeSet<_> = replies.iter().map(|key| key.text().to_owned()).collect();
        assert_eq!(drawn, keys, "on {setup}");
    }
}

#[test]
fn object_reports_what_the_eviction_policy_tracks() {
    transcript(
        r#"
        OBJECT FREQ k       => nil
        SET k v             => OK
        OBJECT REFCOUNT k   => 1
        OBJECT IDLETIME k   => 0..=60
        OBJECT FREQ k       => -ERR An LFU maxmemory policy is not selected, access frequency not tracked. ...
        OBJECT SIZE k       => -ERR unknown subcommand 'SIZE'. Try OBJECT HELP.
        OBJECT HELP         => [~"OBJECT *", ...]
        "#,
    );
    Transcript::new(
        r#"
        SET k v             => OK
        OBJECT FREQ k       => 4..=5
        OBJECT IDLETIME k   => -ERR An LFU maxmemory policy is selected, idle time not tracked. ...
        "#,
    )
    .flags(&["--maxmemory-policy", "allkeys-lfu"])
    .run();
}

#[test]
fn a_pattern_that_would_be_slow_to_match_is_refused() {
    let slow = format!("*{}*", "?".repeat(129));
    let text = format!(
        r#"
        KEYS "{slow}"           => -ERR pattern is too complex...
        SCAN 0 MATCH "{slow}"   => -ERR pattern is too complex...
        "#
    );
    crate::support::Transcript::new(&text).slotwise_only().run();
}
