//! The RDB format, with encodings and kinds of damage that no current server writes.

use std::io::{BufRead, BufReader};

use slotwise::base::UnixMillis;
use slotwise::formats::aof::{Commands, write_entry_as_commands};
use slotwise::formats::rdb::*;
use slotwise::storage::table::Entry;
use slotwise::storage::types::stream::Retention;
use slotwise::storage::types::{End, List, ListLimit, PackedLimits, SetLimits, Str, Value};

const RETENTION: Retention = Retention { seconds: 100, tokens: 100 };
const OPTIONS: Options = Options { compression: true, checksum: true, retention: RETENTION };

/// Under which collections of up to `entries` are small.
fn limits(entries: usize) -> Limits {
    let packed = PackedLimits { entries, string_len: 64 };
    Limits {
        hash: packed,
        set: SetLimits { integers: entries, packed },
        sorted_set: packed,
        list: ListLimit::uncompressed(entries as i32),
        retention: RETENTION,
    }
}

fn load(file: impl BufRead, limits: &Limits) -> Result<Vec<Entry>, Error> {
    let (mut reader, mut batch) = (Reader::new(file)?, Batch::default());
    while reader.read(&mut batch)? != Event::End {}
    batch.iter().filter_map(|key| decode(key, limits).transpose()).collect()
}

/// The commands that build the key `k` of a file, or why it cannot be loaded.
fn outcome(header: &str, tag: u8, value: &[u8], limits: &Limits) -> String {
    let file = [header.as_bytes(), &[tag, 1, b'k'], value, b"\xff", &[0; 8]].concat();
    let (mut script, mut lines) = (Vec::new(), Vec::new());
    match load(&file[..], limits) {
        Ok(entries) => {
            entries.iter().for_each(|it| write_entry_as_commands(&mut script, it, &OPTIONS))
        }
        Err(error) => return error.to_string(),
    }
    let mut commands = Commands::new(&script[..], 0);
    while let Ok(unit) = commands.read() {
        lines.push(Vec::from_iter(unit.commands().flatten()).join(&b' '));
    }
    String::from_utf8(lines.join(&b';')).unwrap()
}

fn string(bytes: &[u8]) -> Vec<u8> {
    [&[0x80], &(bytes.len() as u32).to_be_bytes()[..], bytes].concat()
}

fn framed_listpack(count: usize, body: &[u8]) -> Vec<u8> {
    let (size, count) = ((7 + body.len() as u32).to_le_bytes(), (count as u16).to_le_bytes());
    string(&[&size[..], &count, body, b"\xff"].concat())
}

fn listpack(words: &str) -> Vec<u8> {
    let element = |word: &str| match word.parse::<i64>() {
        Ok(number) => [&[0xf4], &number.to_le_bytes()[..], &[9]].concat(),
        Err(_) => [&[0x80 | word.len() as u8], word.as_bytes(), &[1 + word.len() as u8]].concat(),
    };
    let elements = Vec::from_iter(words.split(' ').map(element));
    framed_listpack(elements.len(), &elements.concat())
}

fn ziplist(elements: &[&[u8]]) -> Vec<u8> {
    let (mut body, mut previous) = (Vec::new(), 0);
    for element in elements {
        body.push(previous as u8);
        body.extend_from_slice(element);
        previous = 1 + element.len();
    }
    let [size, last] = [11 + body.len(), 10 + body.len() - previous].map(|it| it as u8);
    string(&[&[size, 0, 0, 0, last, 0, 0, 0, elements.len() as u8, 0], &body[..], b"\xff"].concat())
}

/// A stream in its first encoding, with one node from 5-0, and `state` after it.
fn stream(node: &str, state: &[&[u8]]) -> Vec<u8> {
    [&[1, 16], &id(5)[..], &listpack(node), &state.concat()].concat()
}

fn id(ms: u8) -> [u8; 16] {
    (u128::from(ms) << 64).to_be_bytes()
}

/// The entries 5-0 and 7-0, and the deleted 6-0.
const NODE: &str = "2 1 1 f 0 2 0 0 a 4 3 1 0 b 4 0 2 0 1 g c 6";
const TIME: &[u8] = &[9, 0, 0, 0, 0, 0, 0, 0];

#[test]
fn old_encodings_load() {
    let integers: &[&[u8]] =
        &[b"\xf1", b"\xfd", b"\xfe\xff", b"\xc0\0\x80", b"\xf0\0\0\x80", b"\xd0\0\0\0\x01"];
    let pair = ziplist(&[b"\x01a", b"\x031.5"]);
    let group: &[&[u8]] =
        &[b"\x02\x07\0\x01\x01g\x05\0\x01", &id(5), TIME, b"\x03\x01\x01c", TIME, b"\x01", &id(5)];
    let cases: &[(u8, &[u8], &str)] = &[
        (0, b"\xc1\xff\xfe", "SET k -257"),
        (1, b"\x02\x01a\xc0\x07", "RPUSH k a 7"),
        (1, b"\0", ""),
        (3, b"\x03\x01a\xfe\x01b\xff\x01c\x032.5", "ZADD k -inf b 2.5 c inf a"),
        (9, &string(b"\x01\x01f\x01\x02v??\xff"), "HMSET k f v"),
        (10, &ziplist(integers), "RPUSH k 0 12 -1 -32768 -8388608 16777216"),
        (12, &pair, "ZADD k 1.5 a"),
        (13, &pair, "HMSET k a 1.5"),
        (14, &[&[3], &pair[..], &ziplist(&[]), &pair].concat(), "RPUSH k a 1.5 a 1.5"),
        (16, &string(b"\x0c\0\0\0\xff\xff\x81f\x02\x07\x01\xff"), "HMSET k f 7"),
        (22, b"\x02\x09\x01f\x01v\0\x01g\x01w", "HMSET k f v g w;HPEXPIREAT k 9 FIELDS 1 f"),
        (23, &listpack("f v 9 g w 0"), "HMSET k f v g w;HPEXPIREAT k 9 FIELDS 1 f"),
        (
            15,
            &stream(NODE, group),
            "XADD k 5-0 f a;XADD k 7-0 g c;XSETID k 7-0 ENTRIESADDED 2 MAXDELETEDID 0-0;\
             XGROUP CREATE k g 5-0 ENTRIESREAD 1;XCLAIM k g c 0 5-0 TIME 9 RETRYCOUNT 3 JUSTID FORCE",
        ),
    ];
    for (tag, value, expected) in cases {
        assert_eq!(outcome("REDIS0012", *tag, value, &limits(128)), *expected, "type {tag}");
    }
    let valkey = outcome("VALKEY080", 22, &[b"\x01\x01f\x01v", TIME].concat(), &limits(128));
    assert_eq!(valkey, "HMSET k f v;HPEXPIREAT k 9 FIELDS 1 f");
}

#[test]
fn an_element_of_16383_bytes_loads_with_either_of_its_back_lengths() {
    for back in [&b"\x7f\xff"[..], b"\0\xff\xff"] {
        let text = "x".repeat(16_378);
        let set = framed_listpack(1, &[b"\xf0\xfa\x3f\0\0", text.as_bytes(), back].concat());
        assert_eq!(outcome("REDIS0012", 20, &set, &limits(128)), format!("SADD k {text}"));
    }
}

#[test]
fn damage_is_refused_with_its_place_and_cause() {
    let pending: &[u8] = &[b"\x02\x07\0\x01\x01g\x05\0\x01", &id(5)[..], TIME, b"\x03"].concat();
    let many = Vec::from_iter((0..40).map(|number| format!("m{}", number % 39))).join(" ");
    let cases: &[(u8, &[u8], &str)] = &[
        (0, b"\x81\x7f\xff\xff\xff\xff\xff\xff\xff", "ends too early"),
        (0, b"\xc3\x02\x80\xff\xff\xff\xff\0a", "compressed string is damaged"),
        (2, b"\x02\xc0\x01\x011", "member twice"),
        (20, &listpack(&many), "member twice"),
        (11, &string(b"\x02\0\0\0\x02\0\0\0\x02\0\x01\0"), "out of order"),
        (11, &string(b"\x02\0\0\0\xff\xff\xff\xff\x02\0"), "does not match its header"),
        (4, b"\x02\x01f\x01v\x01f\x01w", "field twice"),
        (16, &listpack("f v g"), "lacks its value"),
        (16, &string(b"\x0c\0\0\0\x02\0\x89f\x02\x07\x01\xff"), "runs past the end"),
        (23, &listpack("f v 281474976710656"), "out of range"),
        (17, &listpack("a 1 b 2 a 3"), "member twice"),
        (17, &listpack("a nan"), "not a number"),
        (5, b"\x01\x01a\0\0\0\0\0\0\xf8\x7f", "not a number"),
        (18, b"\x01\x03\x01a", "unknown kind of node"),
        (15, &stream("2 0 1 f 0 2 1 0 a 4 2 0 0 b 4", &[b"\x02\x07\0\0"]), "out of order"),
        (15, &stream("2 0 1 f 0 2 0 0 a 4", &[b"\x02\x07\0\0"]), "wrong count"),
        (15, &stream(NODE, &[b"\x03\x07\0\0"]), "wrong length"),
        (15, &stream(NODE, &[b"\x02\x06\0\0"]), "beyond its last ID"),
        (15, &stream(NODE, &[pending, b"\0"]), "has no owner"),
        (15, &stream(NODE, &[pending, b"\x01\x01c", TIME, b"\x01", &id(7)]), "not pending"),
        (15, &stream(NODE, &[pending, b"\x01\x01c", TIME, b"\x02", &id(5), &id(5)]), "two owners"),
        (7, b"\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03\x05\x01x\0", "'ReJSON-RL' is not supported"),
        (7, b"\x81\x30\x16\xe5\xa2\x89\xbe\xf8\x05\0", "filter in encoding 5 is not supported"),
        (7, b"\x81\x30\x16\xe5\xa2\x89\xbe\xf8\x04\0", "filter has a field of the wrong kind"),
        (28, b"\x01\0\x05\x03\x01x", "an array is not supported"),
    ];
    for ((tag, value, cause), entries) in cases.iter().flat_map(|case| [(case, 0), (case, 128)]) {
        let outcome = outcome("REDIS0014", *tag, value, &limits(entries));
        let is_named = outcome.starts_with("at offset 9, key \"k\": ") && outcome.contains(cause);
        assert!(is_named, "type {tag} should give {cause:?}: {outcome}");
    }
    assert_eq!(
        outcome("REDIS0015", 0, b"\0", &limits(0)),
        "at offset 0: RDB version 15 is not supported"
    );
}

fn file(version: Version) -> Vec<u8> {
    let mut out = Vec::new();
    write_header(&mut out, version);
    write_aux(&mut out, "ctime", b"5");
    write_function(&mut out, &[b'f'; 50], &OPTIONS);
    write_select(&mut out, 3);
    write_resize(&mut out, 2, 1);
    let timed = Str::entry(b"12", b"v", Some(UnixMillis(9)));
    write_entry_with(&mut out, &timed, Some(Usage::IdleSeconds(70)), &OPTIONS, |_| {});
    write_entry(&mut out, &Str::entry(&[b'k'; 40], b"", None), &OPTIONS);
    let checksum = Checksum::of(&out);
    write_end(&mut out, checksum, &OPTIONS);
    out
}

#[test]
fn records_come_back_however_the_input_is_cut_and_what_follows_is_left() {
    let bytes = [&file(Version::V10)[..], b"rest"].concat();
    for capacity in 1..=bytes.len() {
        let mut reader = Reader::new(BufReader::with_capacity(capacity, &bytes[..])).unwrap();
        let mut batch = Batch::default();
        let events = std::iter::repeat_with(|| reader.read(&mut batch).unwrap());
        let events = events.take_while(|it| *it != Event::End).filter(|it| *it != Event::Keys);
        assert!(events.eq([
            Event::Aux { name: b"ctime".into(), value: b"5".into() },
            Event::Function(vec![b'f'; 50]),
            Event::Select(3),
            Event::Resize { keys: 2, deadlines: 1 },
        ]));
        let mut copy = Batch::default();
        batch.iter().for_each(|key| copy.push(key));
        assert!(copy.iter().map(|key| (key.db, key.name, key.deadline, key.usage)).eq([
            (3, &b"12"[..], Some(UnixMillis(9)), Some(Usage::IdleSeconds(70))),
            (3, &[b'k'; 40], None, None),
        ]));
        assert_eq!(reader.offset() as usize, bytes.len() - 4);
        assert_eq!(std::io::read_to_string(reader.into_inner()).unwrap(), "rest");
    }
}

#[test]
fn no_cut_and_no_changed_byte_goes_unnoticed() {
    let bytes = file(Version::V10);
    for at in 0..bytes.len() {
        let error = load(&bytes[..at], &limits(0)).unwrap_err();
        assert!(matches!(error.cause, Cause::Truncated), "cut to {at}: {error}");
        let mut changed = bytes.clone();
        changed[at] ^= 0x10;
        assert!(load(&changed[..], &limits(0)).is_err(), "byte {at}");
    }
}

#[test]
fn the_checksum_is_that_of_redis_and_can_follow_a_new_header() {
    let mut checksum = Checksum::of(b"1234");
    checksum.update(b"56789");
    assert_eq!(checksum, Checksum(0xe9c6_d914_c4b8_d9ca));
    let (old, new) = (file(Version::V10), file(Version::V12));
    let amend = |trailer| amend_version(trailer, old.len() as u64, Version::V10, Version::V12);
    assert_eq!(amend(*old.last_chunk().unwrap()), *new.last_chunk().unwrap());
    assert_eq!(amend([0; 8]), [0; 8]);
}

#[test]
fn a_large_value_can_be_taken_away_in_pieces() {
    let (mut entry, mut rng) = (List::empty(b"k"), fastrand::Rng::with_seed(1));
    let elements = Vec::from_iter((0..100_000).map(|_| rng.u64(..).to_le_bytes()));
    List::view_mut(&mut entry).push(
        End::Tail,
        elements.iter().map(|it| &it[..]),
        ListLimit::uncompressed(-2),
    );
    let (mut whole, mut rest, mut pieces) = (Vec::new(), Vec::new(), Vec::new());
    write_entry(&mut whole, &entry, &OPTIONS);
    write_entry_with(&mut rest, &entry, None, &OPTIONS, |bytes| pieces.push(std::mem::take(bytes)));
    assert!(pieces.len() == 3 && pieces.iter().all(|piece| piece.len() < 300_000));
    assert_eq!([pieces.concat(), rest].concat(), whole);
    assert_eq!(serialized_len(&entry, &OPTIONS), whole.len() - 3);
}
