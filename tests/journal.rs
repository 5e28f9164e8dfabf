//! What commands write to the journal: their outcome, in a form that replays at any later time.

use std::io;
use std::path::Path;
use std::time::Duration;

use slotwise::base::disk::Disk;
use slotwise::base::{Clock, Endpoint, MonoMillis, ShardId, ShardMap, UnixMillis};
use slotwise::control::config::ApplyError;
use slotwise::control::{Config, Control};
use slotwise::engine::basis::{Basis, Mode, Successors};
use slotwise::engine::context::ServerCtx;
use slotwise::engine::host::{Dialling, Host, PeerSocket, Process, Work};
use slotwise::engine::keyspace::{Effect, Effects, Keyspace, Shard};
use slotwise::protocol::resp::{OwnedArgs, Replies};
use slotwise::{commands, services};

const NOW: UnixMillis = UnixMillis(1_000_000);

/// A command on keys has its round's time, and needs only the clock from its host.
struct Unreachable;

impl Clock for Unreachable {
    fn unix_micros(&self) -> i64 {
        NOW.0 * 1000
    }

    fn mono_nanos(&self) -> u64 {
        unreachable!()
    }
}

impl Host for Unreachable {
    fn apply_config(&self, _: &Config, _: &mut Config) -> Result<(), ApplyError> {
        unreachable!()
    }

    fn read_file(&self, _: &Path) -> io::Result<Vec<u8>> {
        unreachable!()
    }

    fn replace_file(&self, _: &Path, _: &[u8]) -> io::Result<()> {
        unreachable!()
    }

    fn process(&self) -> Process {
        unreachable!()
    }

    fn disk(&self) -> &dyn Disk {
        unreachable!()
    }

    fn dial(&self, _: &Endpoint, _: Dialling, _: &Config) -> io::Result<Box<dyn PeerSocket>> {
        unreachable!()
    }

    fn spawn(&self, _: &'static str, _: Work) {
        unreachable!()
    }

    fn set_alarm(&self, _: MonoMillis) {
        unreachable!()
    }

    fn wake(&self, _: ShardId) {
        unreachable!()
    }

    fn abort(&self, _: &str) {
        unreachable!()
    }

    fn pause(&self, _: Duration) {
        unreachable!()
    }

    fn shut_down(&self) {
        unreachable!()
    }
}

/// The string `a` as a payload of version 14, with no checksum.
const NEWEST_STRING: &str = "\0\x01a\x0e\0\0\0\0\0\0\0\0\0";

/// The payload of version 10 that has `records`, as [`journals`] shows it.
fn oldest(records: &[u8]) -> String {
    let mut payload = records.to_vec();
    slotwise::formats::rdb::seal(&mut payload, slotwise::formats::rdb::Version::V10);
    String::from_utf8_lossy(&payload).into()
}

/// Runs each command in database 0 of one shard, and checks the records that it adds.
#[track_caller]
fn journals(steps: &[(&str, &[&str])]) {
    let basis =
        Basis::new(Control::new(Config { save: Vec::new(), ..Config::default() }), Mode::default());
    let server = services::assemble(
        commands::table(),
        basis.clone(),
        (1, 1),
        &mut fastrand::Rng::with_seed(0),
    )
    .unwrap()
    .state;
    let successors = Successors::default();
    let mut shard = Shard::new(ShardId::default(), 0);
    for (command, expected) in steps {
        let words: OwnedArgs = command.split(' ').collect();
        let mut effects = Effects { journal_on: true, ..Effects::default() };
        let (mut shards, mut reply) = ([&mut shard], Replies::default());
        let db = Keyspace::new(&mut shards, ShardMap::new(1), NOW, &basis.config, &mut effects);
        let mut ctx = ServerCtx::new(db, &mut reply, (&basis, &successors), &server, &Unreachable);
        ctx.call(server.names.resolve(words.args()).unwrap(), words.args()).unwrap();

        let records = effects.list.iter().map(|(_, effect)| {
            let Effect::Journal { db: 0, record, .. } = effect else {
                panic!("{command}: {effect:?}")
            };
            let frame = String::from_utf8_lossy(effects.journal.peek(record.clone()));
            frame.split("\r\n").skip(2).step_by(2).collect::<Vec<_>>().join(" ")
        });
        assert_eq!(records.collect::<Vec<_>>(), *expected, "{command}");
    }
}

#[test]
fn times_become_absolute() {
    journals(&[
        ("SET k v EX 5", &["SET k v PXAT 1005000"]),
        ("SETEX k 5 v", &["SET k v PXAT 1005000"]),
        ("PSETEX k 5 v", &["SET k v PXAT 1000005"]),
        ("EXPIRE k 5 GT", &["PEXPIREAT k 1005000 GT"]),
        ("GETEX k EXAT 2000", &["PEXPIREAT k 2000000"]),
        ("MSETEX 2 a 1 b 2 PX 5 NX", &["SET a 1 PXAT 1000005", "SET b 2 PXAT 1000005"]),
        ("INCREX n EX 5", &["SET n 1 PXAT 1005000"]),
    ]);
}

#[test]
fn a_restored_key_gets_an_absolute_deadline() {
    let [relative, past] = ["5 @ REPLACE", "5 @ REPLACE ABSTTL"]
        .map(|tail| format!("RESTORE k {}", tail.replace('@', NEWEST_STRING)));
    let absolute = format!("RESTORE k 1000005 {} REPLACE ABSTTL", oldest(b"\0\x01a"));
    journals(&[(&relative, &[&absolute]), (&past, &["DEL k"]), (&past, &[])]);
}

#[test]
fn what_redis_7_lacks_is_journalled_in_forms_that_it_has() {
    let counted = format!("RESTORE y 0 {} REPLACE", oldest(b"\x05\x01\x01a\0\0\0\0\0\0\xf0\x3f"));
    let [restore, restored] =
        [NEWEST_STRING, &oldest(b"\0\x01a")].map(|payload| format!("RESTORE r 0 {payload}"));
    journals(&[
        ("HINCRBYFLOAT h a 2.5", &["HSET h a 2.5"]),
        ("HSETEX h FNX KEEPTTL FIELDS 1 b 1", &["HSET h b 1"]),
        ("MSETEX 2 a 3 b 1 NX", &["MSET a 3 b 1"]),
        ("BITOP DIFF c a b", &["SET c \x02"]),
        ("BITOP XOR c a b", &["bitop XOR c a b"]),
        ("BITOP ONE c none", &["DEL c"]),
        ("ZADD z 7 a", &["zadd z 7 a"]),
        ("ZUNIONSTORE y 1 z AGGREGATE COUNT", &[&counted]),
        ("ZINTERSTORE y 1 none AGGREGATE COUNT", &["DEL y"]),
        ("ZINTERSTORE y 1 none AGGREGATE COUNT", &[]),
        (&restore, &[&restored]),
    ]);
}

#[test]
fn references_to_entries_are_journalled_as_acknowledgements() {
    let add = |id| (format!("XADD s {id}-0 f v"), format!("XADD s {id}-0 f v"));
    let claim = |id| {
        let record =
            format!("XCLAIM s g c 0 {id}-0 TIME 1000000 RETRYCOUNT 2 FORCE JUSTID LASTID 9-0");
        (format!("XCLAIM s g c 0 {id} FORCE"), record)
    };
    let group = ("XGROUP CREATE s g 9".into(), "xgroup CREATE s g 9".into());
    let before = Vec::from_iter((1..=8).map(add).chain([group]).chain([1, 2, 3, 5].map(claim)));
    let records = Vec::from_iter(before.iter().map(|(_, record)| [&**record]));
    let mut steps = Vec::from_iter(before.iter().zip(&records).map(|(it, own)| (&*it.0, &own[..])));
    steps.extend::<[(&str, &[&str]); _]>([
        ("XADD s MINID 2 DELREF 9 f v", &["XADD s 9-0 f v", "XTRIM s MAXLEN = 8", "XACK s g 1-0"]),
        ("XACKDEL s g IDS 2 2 8", &["XACK s g 2-0", "XDEL s 2-0"]),
        ("XDELEX s DELREF IDS 2 3 9", &["XACK s g 3-0", "XDEL s 3-0 9-0"]),
        ("XDELEX s ACKED IDS 1 5", &[]),
        (
            "XTRIM s MINID 7 ACKED",
            &["XTRIM s MAXLEN = 4", "XTRIM s MAXLEN = 3 ACKED", "XDEL s 6-0"],
        ),
    ]);
    journals(&steps);
}

#[test]
fn a_deadline_that_is_due_becomes_a_deletion() {
    journals(&[
        ("MSET a 1 b 1 c 1 d 1", &["mset a 1 b 1 c 1 d 1"]),
        ("EXPIRE a 0", &["DEL a"]),
        ("SET b 2 PXAT 1", &["DEL b"]),
        ("GETEX c PXAT 1", &["DEL c"]),
        ("INCREX d PXAT 1", &["DEL d"]),
        ("SET b 2 PXAT 1", &[]),
        ("MSETEX 1 e 1 PXAT 1", &["SET e 1 PXAT 1"]),
        ("INCR e", &["DEL e", "incr e"]),
    ]);
}

#[test]
fn conditions_and_sums_become_their_outcome() {
    journals(&[
        ("SET k 1 NX GET", &["SET k 1"]),
        ("SET k 2 IFEQ 1 KEEPTTL", &["SET k 2 KEEPTTL"]),
        ("GETSET k 3", &["SET k 3"]),
        ("INCRBYFLOAT k 0.5", &["SET k 3.5 KEEPTTL"]),
        ("INCREX k BYFLOAT 9 UBOUND 4 SATURATE", &["SET k 4 KEEPTTL"]),
        ("DELEX k IFEQ 4", &["DEL k"]),
        ("SET k v EX 1", &["SET k v PXAT 1001000"]),
        ("GETEX k PERSIST", &["PERSIST k"]),
        ("GETDEL k", &["DEL k"]),
    ]);
}

#[test]
fn a_write_that_does_nothing_is_left_out_unless_it_is_a_flush() {
    journals(&[
        ("SETNX k 1", &["setnx k 1"]),
        ("SETNX k 2", &[]),
        ("SET k 2 NX", &[]),
        ("MSETNX j 1 k 2", &[]),
        ("INCREX k UBOUND 1", &[]),
        ("GETEX k PERSIST", &[]),
        ("EXPIRE k 5 XX", &[]),
        ("RENAME k k", &[]),
        ("DEL j", &[]),
        ("FLUSHDB", &["flushdb"]),
        ("FLUSHALL ASYNC", &["flushall ASYNC"]),
    ]);
}

#[test]
fn a_write_to_another_database_is_journalled_in_the_callers() {
    journals(&[
        ("SET k v", &["set k v"]),
        ("COPY k k DB 1", &["copy k k DB 1"]),
        ("MOVE k 2", &["move k 2"]),
    ]);
}

#[test]
fn sorted_sets_journal_what_was_popped_and_where_places_are() {
    journals(&[
        ("ZADD z 1 a 2 b 3 c 4 d", &["zadd z 1 a 2 b 3 c 4 d"]),
        ("ZADD z GT 0 a", &[]),
        ("ZPOPMIN z 0", &[]),
        ("BZPOPMAX none z 0", &["ZPOPMAX z"]),
        ("ZMPOP 2 none z MIN", &["ZPOPMIN z 1"]),
        ("BZMPOP 0 1 z MAX COUNT 9", &["ZPOPMAX z 2"]),
        ("ZUNIONSTORE z 1 none", &[]),
        ("GEOADD g CH 13.361389 38.115556 a", &["zadd g CH 3479099956230698 a"]),
        ("GEOADD g NX 0 0 a", &[]),
        ("GEORADIUS g 0 0 1 m", &[]),
    ]);
}

#[test]
fn bits_and_sketches_are_journalled_when_a_byte_changes() {
    journals(&[
        ("SETBIT b 0 0", &["setbit b 0 0"]),
        ("SETBIT b 1 0", &[]),
        ("BITFIELD b SET u8 0 0", &[]),
        ("BITFIELD b OVERFLOW FAIL SET u1 9 2", &["bitfield b OVERFLOW FAIL SET u1 9 2"]),
        ("PFADD h a", &["pfadd h a"]),
        ("PFADD h a", &[]),
        ("PFCOUNT h", &["pfcount h"]),
        ("PFCOUNT h", &[]),
    ]);
}

#[test]
fn hashes_and_sets_are_journalled_by_their_outcome() {
    journals(&[
        (
            "HSETEX h EX 5 FIELDS 2 a 1 b 2",
            &["HSET h a 1 b 2", "HPEXPIREAT h 1005000 FIELDS 2 a b"],
        ),
        ("HEXPIRE h 9 GT FIELDS 2 a z", &["HPEXPIREAT h 1009000 FIELDS 1 a"]),
        ("HEXPIRE h 9 NX FIELDS 1 a", &[]),
        ("HGETEX h PERSIST FIELDS 1 a", &["HPERSIST h FIELDS 1 a"]),
        ("HINCRBYFLOAT h b 0.5", &["HSET h b 2.5", "HPEXPIREAT h 1005000 FIELDS 1 b"]),
        ("HEXPIRE h 0 FIELDS 2 a z", &["HDEL h a"]),
        ("HGETDEL h FIELDS 1 b", &["HDEL h b"]),
        ("SADD s x", &["sadd s x"]),
        ("SPOP s", &["SREM s x"]),
        ("SADD s x y", &["sadd s x y"]),
        ("SPOP s 2", &["DEL s"]),
    ]);
}

#[test]
fn a_throttle_is_journalled_as_the_time_that_it_stores() {
    journals(&[
        ("CL.THROTTLE t 0 1 2", &["SET t 1002000000000 PXAT 1002000"]),
        ("CL.THROTTLE t 0 1 2", &[]),
    ]);
}

#[test]
fn list_pops_name_the_key_that_they_served() {
    journals(&[
        ("RPUSH l a b c d", &["rpush l a b c d"]),
        ("LTRIM l 0 -1", &[]),
        ("BLPOP none l 0", &["LPOP l"]),
        ("BLMOVE l m LEFT LEFT 0", &["LMOVE l m LEFT LEFT"]),
        ("LMPOP 2 none l RIGHT COUNT 9", &["RPOP l 2"]),
    ]);
}

#[test]
fn streams_journal_the_ids_and_times_that_they_chose() {
    let claim = "XCLAIM s g c 0 1000000-1 TIME 1000000 RETRYCOUNT 1 FORCE JUSTID LASTID 0-0";
    journals(&[
        ("XADD s MAXLEN ~ 0 * f v", &["XADD s MAXLEN = 0 1000000-0 f v"]),
        ("XADD s IDMP p i * f v", &["XADD s 1000000-1 f v", "XIDMPRECORD s p i 1000000-1"]),
        ("XGROUP CREATE s g 0", &["xgroup CREATE s g 0"]),
        ("XREADGROUP GROUP g c STREAMS s >", &[claim, "XGROUP SETID s g 1000000-1 ENTRIESREAD 2"]),
        ("XREADGROUP GROUP g d STREAMS s >", &["XGROUP CREATECONSUMER s g d"]),
    ]);
}
