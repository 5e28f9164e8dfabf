//! Sends a family's random commands to a primary, and checks that a replica of another make can
//! apply all that the primary passes on.

use super::Family;
use super::generator::Generator;
use super::keyspace::Inventory;
use crate::support::{Client, Peer, Server, Setup, Value, poll};

const BATCHES: usize = 100;
/// Redis 7 cannot store what these make, and logs an error for some trims with `ACKED`.
const BEYOND_REDIS_7: &[&str] = &["IDMP", "IDMPAUTO", "XIDMPRECORD", "XCFGSET", "XNACK", "ACKED"];

pub fn run(family: &Family) {
    let own = Setup::shards(2);
    for peer in [Peer::Redis70, Peer::Redis74, Peer::Redis, Peer::Valkey] {
        replicate(family, Setup::Peer(peer), own, &[]);
    }
    replicate(family, own, Setup::Peer(Peer::Redis74), BEYOND_REDIS_7);
}

/// Commands that have one of the `avoided` words are left out. So is `CONFIG`, which is not passed on.
fn replicate(family: &Family, from: Setup, to: Setup, avoided: &[&str]) {
    let primary = Server::start(from, &["--repl-diskless-sync-delay", "0"]);
    let replica = Server::start(to, &["--replicaof", "127.0.0.1", &primary.port().to_string()]);
    let (mut writer, mut source, mut copy) =
        (primary.connect(), primary.connect(), replica.connect());
    copy.await_info("master_link_status", "up");
    let is_avoided = |word: &Vec<u8>| {
        avoided.iter().chain(&["CONFIG"]).any(|it| word.eq_ignore_ascii_case(it.as_bytes()))
    };
    // Only a peer of today's is sent malformed commands, since older ones can crash on them.
    let dialect = if from == Setup::Peer(Peer::Redis) || !avoided.is_empty() {
        Peer::Redis
    } else {
        Peer::Valkey
    };
    let mut generator = Generator::new(family, dialect, 0);
    for batch in 1..=BATCHES {
        let commands = generator.batch().into_iter().map(|request| request.arguments);
        writer.pipeline(&Vec::from_iter(commands.filter(|words| !words.iter().any(is_avoided))));
        if batch % 10 == 0 {
            let way = format!("from {from} to {to}");
            await_stream(&mut source, &mut copy, &way);
            let inventory = Inventory::take(&mut source);
            // Redis 7.0 spells scores, and keeps a HyperLogLog's bytes, in other ways.
            let counts = |(read, value, _): &(&[Vec<u8>], Value, _)| {
                let is_sketch = matches!(value, Value::Bulk(it) if it.starts_with(b"HYLL"));
                from != Setup::Peer(Peer::Redis70) || read[0] != b"ZRANGE" && !is_sketch
            };
            assert_eq!(inventory.difference(&mut copy).filter(counts), None, "{way}");
        }
    }
}

fn await_stream(source: &mut Client, copy: &mut Client, way: &str) {
    source.run("PUBLISH any thing");
    source.run("WAIT 1 1");
    let has_caught_up = poll(|| {
        assert_eq!(copy.info("slotwise_link_halted_by"), "", "{way}");
        (copy.info("slave_repl_offset") == source.info("master_repl_offset")).then_some(())
    });
    has_caught_up.expect(way);
    assert_eq!(copy.info("unexpected_error_replies"), "0", "{way}");
}
