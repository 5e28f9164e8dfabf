//! The count of changes that save points are compared with.

use super::APPENDING;
use crate::support::{Client, Server, Setup, Value};

/// Commands, each after the number of changes that Redis counts for it.
const WRITES: &str = "
    6  HSET h a 1 b 2 c 3 d 4 e 5 f 6
    3  HSETEX h EX 100 FIELDS 3 a 1 b 2 z 3
    3  HSETEX h FIELDS 3 a 1 b 2 z 3
    3  HSETEX h PXAT 1 FIELDS 3 a 1 b 2 y 3
    2  HEXPIRE h 100 FIELDS 3 c d q
    1  HPERSIST h FIELDS 3 c d q
    2  HGETEX h EX 100 FIELDS 3 c d q
    2  HGETEX h PERSIST FIELDS 3 c d e
    2  HGETEX h PXAT 1 FIELDS 3 c d q
    2  HGETDEL h FIELDS 3 e f q
    2  HSET h a 1 b 2
    2  HEXPIRE h 0 FIELDS 2 a b
    5  RPUSH l a b c d e
    2  RPUSH l a a
    0  LTRIM l 0 -1
    2  LTRIM l 1 -2
    1  LMOVE l m LEFT LEFT
    1  LMOVE l l LEFT LEFT
    4  SORT l ALPHA STORE o
    8  SORT l ALPHA GET # GET # STORE o
    6  SADD s a b c d e f
    2  SPOP s 2
    1  SADD s moved
    2  SMOVE s t moved
    1  SUNIONSTORE u s t
    4  SPOP s 20
    3  ZADD z 1 a 2 b 3 c
    1  ZRANGESTORE y z 0 -1
    1  ZUNIONSTORE y 1 z
    3  GEOADD g 1 1 a 1 1 b 1 1 c
    3  GEOSEARCHSTORE gg g FROMLONLAT 1 1 BYRADIUS 10 km
    4  PFADD p a b c
    1  PFADD p2
    1  PFCOUNT p
    1  PFMERGE p3 p p2
    3  BITFIELD bf SET u8 0 1 SET u8 8 1 SET u8 8 1
    3  BITFIELD bf SET u8 0 1 SET u8 800 0 SET u8 8 1
    0  BITFIELD bf OVERFLOW FAIL SET u8 0 1000 SET u8 8000 1000
    1  SET k v EX 100
    1  SET k v PXAT 1
    0  SET k2 v PXAT 1
    3  MSETEX 3 a 1 b 2 c 3 EX 100
    3  MSETEX 3 a 1 b 2 c 3 PXAT 1
    3  MSET a 1 b 2 c 3
    3  MSETNX a1 1 b1 2 c1 3
    1  INCREX n EX 100
    1  INCREX n PERSIST
    1  INCREX n PXAT 1
    0  INCREX n PXAT 1
    1  RENAME a aa
    1  XADD x 1-1 a b
    1  XADD x 1-2 a b
    1  XADD x 1-3 a b
    1  XADD x MAXLEN 1 1-4 a b
    1  XADD x 1-5 a b
    1  XADD x 1-6 a b
    1  XADD x 1-7 a b
    1  XADD x 1-8 a b
    1  XADD x 1-9 a b
    1  XGROUP CREATE x g 0
    1  XGROUP CREATE x2 g 0 MKSTREAM
    2  XREADGROUP GROUP g c COUNT 3 STREAMS x >
    1  XREADGROUP GROUP g c COUNT 1 NOACK STREAMS x >
    0  XREADGROUP GROUP g c STREAMS x 0
    1  XREADGROUP GROUP g d STREAMS x 0
    1  XREADGROUP GROUP g c COUNT 3 CLAIM 0 STREAMS x >
    1  XREADGROUP GROUP g c CLAIM 0 STREAMS x >
    3  XCLAIM x g e 0 1-4 1-5
    2  XCLAIM x g e 0 1-4 1-5 LASTID 5-5
    1  XCLAIM x g e 0 7-4 LASTID 6-5
    1  XCLAIM x g e2 0 7-4
    6  XAUTOCLAIM x g f 0 -
    1  XAUTOCLAIM x g f2 99999 -
    2  XNACK x g FAIL IDS 2 1-4 1-5
    2  XACKDEL x g IDS 2 1-4 1-5
    2  XDELEX x DELREF IDS 2 1-6 1-8
    2  XTRIM x MAXLEN 0
    0  XDELEX x DELREF IDS 1 1-7
    1  XCFGSET x IDMP-DURATION 50
    0  XCFGSET x IDMP-DURATION 50
    1  XADD x IDMP p i * a b
    1  XADD x IDMP p i * a b
    1  XADD x 9999999999999-1 a b
    1  XIDMPRECORD x p j 9999999999999-1
    0  XIDMPRECORD x p j 9999999999999-1
    1  XGROUP DELCONSUMER x g f
    0  XGROUP DELCONSUMER x g nobody
    0  DEBUG POPULATE 10
    1  FUNCTION FLUSH
    1  SWAPDB 0 0
    32 FLUSHDB
    0  FLUSHDB
    1  SET a b
    1  FLUSHALL
    0  FLUSHALL
";

fn changes(client: &mut Client) -> usize {
    client.figure("rdb_changes_since_last_save")
}

#[track_caller]
fn assert_counts(setup: Setup, writes: &str) {
    let server = Server::start(setup, &[]);
    let mut client = server.connect();
    for (count, command) in writes.lines().filter_map(|line| line.trim().split_once(' ')) {
        let (before, reply) = (changes(&mut client), client.run(command));
        assert!(!matches!(reply, Value::Error(_)), "{command} gave {reply:?}");
        assert_eq!((changes(&mut client) - before).to_string(), count, "{command} on {setup}");
    }
}

#[test]
fn each_write_counts_as_many_changes_as_in_redis() {
    Setup::all().into_iter().for_each(|setup| assert_counts(setup, WRITES));
}

#[test]
fn a_write_to_a_bloom_filter_is_one_change() {
    let writes = "
        1  BF.RESERVE f 0.01 100
        1  BF.MADD g a b c
        1  BF.ADD g a
    ";
    assert_counts(Setup::shards(2), writes);
}

#[test]
fn loading_does_not_count_as_saving() {
    for setup in Setup::all().into_iter().take(2) {
        let mut server = Server::start(setup, APPENDING);
        let mut client = server.connect();
        for command in ["SADD s 1 2 3", "SAVE", "SET k v", "DEBUG RELOAD NOSAVE"] {
            client.run(command);
        }
        assert_eq!(changes(&mut client), 1);
        server.restart(setup, APPENDING);
        let mut client = server.connect();
        assert_eq!(changes(&mut client), 4);
        client.run("DEBUG LOADAOF");
        assert_eq!(changes(&mut client), 0);
    }
}
