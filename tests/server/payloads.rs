//! `DUMP`, `RESTORE` and digests, within slotwise and between it and its peers.

use slotwise::control::Config;
use slotwise::formats::{aof, rdb};

use crate::support::dataset::{FAR, Keys, assert_same, describe, fill};
use crate::support::{Client, Peer, Server, Setup, Value, transcript};

/// The string `a` in version 10, with its checksum.
const PAYLOAD: &str = r#""\x00\x01a\x0a\x00\xbf\xfe\xef\x9b\x8f\x36\x7d\xb4""#;

fn filled(setup: Setup, groups: &[Keys]) -> (Server, Client) {
    let server = Server::start(setup, &[]);
    let mut client = server.connect();
    fill(&mut client, groups);
    (server, client)
}

fn payloads(client: &mut Client) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut keys = client.run("KEYS *").items().to_vec();
    keys.sort();
    let dump =
        |key: &Value| (key.bytes().into(), client.call(&[b"DUMP", key.bytes()]).bytes().into());
    keys.iter().map(dump).collect()
}

fn copy_all(from: &mut Client, to: &mut Client) {
    for (key, payload) in payloads(from) {
        let deadline = from.call(&[b"PEXPIRETIME", &key[..]]).integer().max(0).to_string();
        let reply = to.call(&[b"RESTORE", &key[..], deadline.as_bytes(), &payload, b"ABSTTL"]);
        assert_eq!(reply, Value::ok(), "{}", key.escape_ascii());
    }
}

/// Builds the keys of `from` by the commands that a rewrite would have for them.
fn replay_all(from: &mut Client, to: &mut Client) {
    let config = Config::default();
    for (key, payload) in payloads(from) {
        let mut raw = rdb::Payload::open(&payload).unwrap().key(&key).unwrap();
        let deadline = from.call(&[b"PEXPIRETIME", &key[..]]).integer();
        raw.deadline = (deadline > 0).then_some(slotwise::base::UnixMillis(deadline));
        let (entry, mut script) = (rdb::decode(raw, &config.value_limits()), Vec::new());
        aof::write_entry_as_commands(&mut script, &entry.unwrap().unwrap(), &config.rdb_options());
        let mut commands = aof::Commands::new(&script[..], 0);
        while let Ok(unit) = commands.read() {
            to.send_raw(unit.bytes());
            let reply = to.read();
            assert!(!matches!(reply, Value::Error(_)), "{}: {reply:?}", key.escape_ascii());
        }
    }
}

#[test]
fn restore_checks_its_options_then_the_key_then_the_time_then_the_payload() {
    let text = r#"
        SET taken x                              => OK
        RESTORE taken -1 junk FREQ 256           => -ERR Invalid FREQ value, must be >= 0 and <= 255
        RESTORE taken -1 junk IDLETIME -1        => -ERR Invalid IDLETIME value, must be >= 0
        RESTORE taken -1 junk IDLETIME x         => -ERR value is not an integer or out of range
        RESTORE taken -1 junk IDLETIME 1 FREQ 1  => -ERR syntax error
        RESTORE taken -1 junk FREQ               => -ERR syntax error
        RESTORE taken -1 junk                    => -BUSYKEY Target key name already exists.
        RESTORE k -1 junk                        => -ERR Invalid TTL value, must be >= 0
        RESTORE k 0 junk                         => -ERR DUMP payload version or checksum are wrong
        RESTORE k 0 "\x00\x01a\x0a\x0012345678"  => -ERR DUMP payload version or checksum are wrong
        RESTORE k 0 "\x00\x01a\x0f\x00ZERO"      => -ERR DUMP payload version or checksum are wrong
        RESTORE taken 0 "\x00\x3fa\x0a\x00ZERO" REPLACE => -ERR Bad data format
        RESTORE k 0 "\x02\x00\x0a\x00ZERO"       => -ERR Bad data format
        GET taken                                => "x"
        DUMP k                                   => nil
        DEBUG SET-SKIP-CHECKSUM-VALIDATION 1     => OK
        RESTORE k 0 "\x00\x01a\x0a\x0012345678"  => OK
    "#;
    transcript(&text.replace("ZERO", &r"\x00".repeat(8)));
}

#[test]
fn restore_sets_the_deadline_and_the_usage() {
    let text = format!(
        r#"
        RESTORE k 50000 {PAYLOAD} IDLETIME 1000      => OK
        OBJECT IDLETIME k                            => 1000..=1030
        PTTL k                                       => 20000..=50000
        RESTORE k {FAR} {PAYLOAD} absttl replace     => OK
        PEXPIRETIME k                                => {FAR}
        CONFIG SET maxmemory-policy allkeys-lfu lfu-decay-time 0 => OK
        RESTORE k 0 {PAYLOAD} REPLACE FREQ 100       => OK
        OBJECT FREQ k                                => 100
        TTL k                                        => -1
        GET k                                        => "a"
        RESTORE k 1 {PAYLOAD} ABSTTL REPLACE         => OK
        DBSIZE                                       => 0
        "#
    );
    transcript(&text);
}

#[test]
fn digests_are_those_of_redis() {
    transcript(
        r#"
        DEBUG DIGEST                    => +"0000000000000000000000000000000000000000"
        SET s v EX 1000                 => OK
        RPUSH l a 1                     => 2
        ZADD z 1e8 a 0.5 b              => 2
        SELECT 3                        => OK
        SADD s a b                      => 2
        HSET h f v                      => 1
        XADD x 1-2 f v                  => "1-2"
        DEBUG DIGEST                    => +"7696de6dff42dae4e2573d806544be415a5928a6"
        DEBUG DIGEST-VALUE h none       => [+"90c76e9e9f4c62d642a34fc97c7dad503b51f906", +"0000000000000000000000000000000000000000"]
        DEBUG OBJECT h                  => ~"* serializedlength:14 *"
        "#,
    );
}

#[test]
fn debug_gives_a_sample_of_each_kind_of_reply() {
    let text = r#"
        DEBUG PROTOCOL map      => [0, 0, 1, 1, 2, 0]
        DEBUG PROTOCOL attrib   => "Some real reply following the attribute"
        DEBUG PROTOCOL push     => -ERR RESP2 is not supported by this command
        DEBUG ERROR "MINE text" => -MINE text
        HELLO 3                 => *
        DEBUG PROTOCOL bignum   => big"1234567999999999999999999999999999999"
        DEBUG PROTOCOL push     => "Some real reply following the push reply"
                                => push["server-cpu-usage", 42]
    "#;
    transcript(text);
}

#[test]
fn every_type_comes_back_from_its_payload_in_the_lowest_version() {
    let (_source, mut source) = filled(Setup::shards(2), Keys::ALL);
    let (_copy, mut copy) = filled(Setup::shards(7), &[]);
    copy_all(&mut source, &mut copy);
    assert_same(&describe(&mut copy), &describe(&mut source), &[]);
    assert_eq!(copy.run("XADD new:producers IDMP ann first * a 2").text(), format!("{FAR}-1"));
    for (key, payload) in payloads(&mut source) {
        let version = match &key[..] {
            b"stream:gaps" => 11,
            b"timed:small" | b"timed:large" => 12,
            b"new:producers" => 13,
            b"new:unowned" => 14,
            _ => 10,
        };
        assert_eq!(payload[payload.len() - 10], version, "{}", key.escape_ascii());
    }
}

#[test]
fn every_type_comes_back_from_its_commands() {
    let (_source, mut source) = filled(Setup::shards(2), Keys::ALL);
    let (_copy, mut copy) = filled(Setup::shards(1), &[]);
    replay_all(&mut source, &mut copy);
    assert_same(&describe(&mut copy), &describe(&mut source), &["seen-time", "active-time"]);
}

#[test]
fn whatever_a_damaged_payload_restores_is_safe_to_use() {
    const USES: &[&str] = &[
        "DUMP k",
        "DEBUG DIGEST-VALUE k",
        "LINSERT k BEFORE a b",
        "LREM k 0 127",
        "RPOP k 100",
        "SADD k x",
        "SPOP k 2",
        "ZINCRBY k 1 b",
        "ZPOPMIN k 3",
        "HPTTL k FIELDS 2 a b",
        "HGETALL k",
        "XINFO STREAM k FULL",
        "XADD k IDMP ann first * a 1",
        "XREADGROUP GROUP early ann STREAMS k 0",
        "XREADGROUP GROUP early ann STREAMS k >",
        "XAUTOCLAIM k early bob 0 0",
        "XAUTOCLAIM k group bob 0 0",
        "XPENDING k early - + 10",
        "XINFO CONSUMERS k early",
        "XINFO GROUPS k",
        "XDEL k 2-0",
        "XTRIM k MAXLEN 1",
        "BF.MADD k x y",
        "BF.INFO k",
    ];
    let (_server, mut client) = filled(Setup::shards(1), Keys::ALL);
    let (mut rng, mut restored) = (fastrand::Rng::with_seed(1), 0);
    for (_, payload) in payloads(&mut client).iter().filter(|(_, payload)| payload.len() < 1000) {
        for _ in 0..150 {
            let (mut damaged, len) = (payload.clone(), payload.len());
            damaged[rng.usize(..len - 10)] =
                *rng.choice(&[0, 1, 0x7f, 0xff, rng.clone().u8(..)]).unwrap();
            damaged[len - 8..].fill(0);
            let reply = client.call(&[b"RESTORE", &b"k"[..], b"0", &damaged, b"REPLACE"]);
            if reply == Value::ok() {
                restored += 1;
                client
                    .pipeline(&Vec::from_iter(USES.iter().map(|it| Vec::from_iter(it.split(' ')))));
            } else {
                assert_eq!(reply, Value::Error(b"ERR Bad data format".into()));
            }
        }
    }
    assert!(restored > 500, "only {restored} payloads were accepted");
}

#[test]
#[ignore = "needs real Redis"]
fn payloads_and_commands_move_to_and_from_redis() {
    let (groups, redis) = (&Keys::ALL[..3], Setup::Peer(Peer::Redis));
    for (from, to) in [(Setup::shards(2), redis), (redis, Setup::shards(2))] {
        let ((_source, mut source), (_copy, mut copy)) = (filled(from, groups), filled(to, &[]));
        copy_all(&mut source, &mut copy);
        assert_same(&describe(&mut copy), &describe(&mut source), &["radix-tree-nodes"]);
        copy.run("FLUSHALL");
        replay_all(&mut source, &mut copy);
        let ignored = ["radix-tree-nodes", "seen-time", "active-time"];
        assert_same(&describe(&mut copy), &describe(&mut source), &ignored);
    }
}

#[test]
#[ignore = "needs real Valkey"]
fn payloads_move_to_and_from_valkey() {
    let (_source, mut source) = filled(Setup::shards(2), &[Keys::Common]);
    let (_valkey, mut valkey) = filled(Setup::Peer(Peer::Valkey), &[]);
    let (_copy, mut copy) = filled(Setup::shards(1), &[]);
    copy_all(&mut source, &mut valkey);
    assert_eq!(valkey.run("DEBUG DIGEST"), source.run("DEBUG DIGEST"));
    // Valkey's own digests leave out the deadlines of fields.
    fill(&mut source, &[Keys::FieldDeadlines]);
    fill(&mut valkey, &[Keys::FieldDeadlines]);
    copy_all(&mut valkey, &mut copy);
    assert_same(&describe(&mut copy), &describe(&mut source), &[]);

    valkey.run("FLUSHALL");
    copy.run("FLUSHALL");
    fill(&mut valkey, &[Keys::Common]);
    copy_all(&mut valkey, &mut copy);
    assert_eq!(copy.run("DEBUG DIGEST"), valkey.run("DEBUG DIGEST"));
}
