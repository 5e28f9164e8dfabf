//! `slotwise check` and `slotwise inspect`.

use std::fs;
use std::path::Path;
use std::process::Command;

use slotwise::base::UnixMillis;
use slotwise::control::Config;
use slotwise::formats::rdb;
use slotwise::storage::types::Str;
use tempfile::TempDir;

use crate::support::{Client, Peer, Server, Setup};

/// Whether it succeeded, and all that it printed.
fn run(dir: &Path, line: &str) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_slotwise"));
    let output = command.current_dir(dir).args(line.split(' ')).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_says(dir: &TempDir, line: &str, succeeds: bool, text: &str) {
    let (succeeded, output) = run(dir.path(), line);
    assert!(succeeded == succeeds && output.contains(text), "{line}: {succeeded}, {output}");
}

/// Strings of the given sizes and times to live, saved at second 1000.
fn snapshot(keys: &[(&[u8], usize, Option<i64>)]) -> Vec<u8> {
    let options = rdb::Options { compression: false, ..Config::default().rdb_options() };
    let mut out = Vec::new();
    rdb::write_header(&mut out, rdb::Version::V10);
    rdb::write_aux(&mut out, "ctime", b"1000");
    for (name, size, ttl) in keys {
        let deadline = ttl.map(|ttl| UnixMillis(1_000_000 + ttl));
        rdb::write_entry(&mut out, &Str::entry(name, &vec![b'v'; *size], deadline), &options);
    }
    let checksum = rdb::Checksum::of(&out);
    rdb::write_end(&mut out, checksum, &options);
    out
}

fn directory(files: &[(&str, &[u8])]) -> TempDir {
    let dir = TempDir::new().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(dir.path().join(name), bytes).unwrap());
    dir
}

#[test]
fn check_names_what_is_wrong_with_a_snapshot_and_never_changes_it() {
    let good = snapshot(&[(b"a", 5, None), (b"b", 5, None)]);
    let mut changed = good.clone();
    changed[25] = b'w';
    let twice = snapshot(&[(b"a", 5, None), (b"a", 5, None)]);
    let dir = directory(&[
        ("good", &good),
        ("changed", &changed),
        ("short", &good[..25]),
        ("twice", &twice),
        ("notes", b"some text\n"),
    ]);
    assert_says(&dir, "check good", true, "good: ok, RDB version 10 with 2 keys\n");
    assert_says(&dir, "check changed --fix", false, "changed: at offset 37: the checksum");
    assert_says(
        &dir,
        "check short --fix",
        false,
        "at offset 19, key \"a\": the data ends too early",
    );
    assert_says(&dir, "check twice", false, "at offset 28, key \"a\": the key is there twice");
    assert_says(&dir, "check notes --fix", false, "neither an RDB file nor an AOF");
    assert_says(&dir, "check absent", false, "absent: No such file");
    assert_says(&dir, "check .", false, "no manifest");
    assert_eq!(fs::read(dir.path().join("changed")).unwrap(), changed);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 5);
}

#[test]
fn check_cuts_only_the_last_file_and_keeps_each_cut() {
    let set = Client::frame(&["SET", "k", "v"]);
    let tail = [&Client::frame(&["MULTI"])[..], &set, b"*1\r\n$4\r\nEX"].concat();
    let (base, torn) =
        ([snapshot(&[(b"a", 1, None)]), set.clone()].concat(), [&set[..], &tail].concat());
    let dir = directory(&[
        ("a.manifest", b"file base seq 1 type b\nfile last seq 1 type i\n"),
        ("base", &base),
    ]);
    let file = |name| dir.path().join(name);
    assert_says(&dir, "check .", false, "last: No such file");
    for copy in ["last.cut-1", "last.cut-2"] {
        fs::write(file("last"), &torn).unwrap();
        assert_says(
            &dir,
            "check a.manifest",
            false,
            "last: at offset 27: the last command or transaction",
        );
        assert_eq!(fs::read(file("last")).unwrap(), torn);
        assert_says(&dir, "check . --fix", true, copy);
        assert_eq!([file("last"), file(copy)].map(|it| fs::read(it).unwrap()), [&set[..], &tail]);
    }
    assert_says(&dir, "check .", true, "base: ok, RDB version 10 with 1 key and 1 command\n");

    fs::write(file("base"), [&base[..], b"junk\r\n", &set].concat()).unwrap();
    assert_says(&dir, "check . --fix", false, "later files build on this one");
    assert_says(&dir, "check --fix base", true, "moved the last 33 bytes to base.cut-1");
    assert_eq!(fs::read(file("base")).unwrap(), base);
}

/// The type of a module's value, and one of ReJSON's.
const JSON_VALUE: (u8, &[u8]) = (7, b"\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03\x05\x01x\0");

/// Records of the given types, names and values, with no checksum.
fn records(keys: &[((u8, &[u8]), &str)]) -> Vec<u8> {
    let record = |((tag, value), name): &((u8, &[u8]), &str)| {
        [&[*tag, name.len() as u8], name.as_bytes(), value].concat()
    };
    [b"REDIS0014".to_vec(), keys.iter().flat_map(record).collect(), vec![0xff], vec![0; 8]].concat()
}

#[test]
fn both_tools_list_every_key_of_a_snapshot_that_would_not_load() {
    let (array, repeats) = ((28, &b"\x01\x01\0\0\x03\x01x"[..]), (2, &b"\x02\x01m\x01m"[..]));
    let foreign = [(JSON_VALUE, "a"), (array, "b"), ((0, b"\x01v"), "fine"), (JSON_VALUE, "c")];
    let damaged = records(&[(repeats, "d"), (JSON_VALUE, "e"), (repeats, "f")]);
    let library = [&b"REDIS0010\xf5\x0e#!js name=a\n//\xff"[..], &[0; 8]].concat();
    let dir = directory(&[
        ("foreign", &records(&foreign)),
        ("damaged", &damaged),
        ("short", &damaged[..damaged.len() - 10]),
        ("library", &library),
    ]);
    for (file, keys, is_sound) in
        [("foreign", "abc", true), ("damaged", "def", false), ("short", "def", false)]
    {
        for (tool, succeeds) in [("check", false), ("inspect --top 1", is_sound)] {
            for key in keys.chars() {
                assert_says(&dir, &format!("{tool} {file}"), succeeds, &format!("key \"{key}\": "));
            }
        }
    }
    assert_says(&dir, "check foreign", false, "with 4 keys; it would not load, for the 3 reasons");
    assert_says(&dir, "check library", false, "the function library #!js name=a: ERR Engine");
    assert_says(
        &dir,
        "inspect foreign --format csv",
        true,
        r#""unloadable","b",1,0,0,0,"an array is"#,
    );
    let report = run(dir.path(), "inspect foreign --format json").1;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!([0, 1, 2].map(|at| &report["unloadable"][at]["name"]), ["a", "b", "c"]);
}

/// A string `v`, to which a module has attached a number. With the flag 1 that may be ignored.
fn with_metadata(flags: u8, name: &[u8]) -> Vec<u8> {
    [&[243, 1, flags, 7, 7, 7, 2, 5, 0, 0], name, b"\x01v"].concat()
}

#[test]
fn check_lists_each_key_with_metadata_that_must_not_be_dropped() {
    let keys = [(0, b"\x01a"), (1, b"\x01b"), (6, b"\x01c")];
    let keys = keys.map(|(flags, name)| with_metadata(flags, name)).concat();
    let dir = directory(&[("file", &[b"REDIS0013", &keys[..], &[0xff], &[0; 8]].concat())]);
    for text in ["\"a\": a module's metadata", "\"c\": a module's", "3 keys;", "2 reasons"] {
        assert_says(&dir, "check file", false, text);
    }
}

#[test]
fn a_key_loads_without_metadata_that_may_be_ignored() {
    let file = [b"REDIS0013", &with_metadata(1, b"\x01a")[..], &[0xff], &[0; 8]].concat();
    for setup in Setup::all() {
        let server = Server::start_in(directory(&[("dump.rdb", &file)]), setup, &[]);
        let mut client = server.connect();
        for (key, flags) in [(b"b", 1), (b"c", 0)] {
            let mut payload = with_metadata(flags, b"");
            rdb::seal(&mut payload, rdb::Version::V13);
            client.call(&[&b"RESTORE"[..], key, b"0", &payload]);
        }
        assert_eq!(["a", "b"].map(|key| client.call(&["GET", key]).text() == "v"), [true; 2]);
        assert_eq!(client.run("EXISTS c").integer(), 0);
    }
}

#[test]
fn both_tools_list_each_key_of_an_aof_once_whichever_file_has_it() {
    let mut payload = [&[JSON_VALUE.0], JSON_VALUE.1].concat();
    rdb::seal(&mut payload, rdb::Version::V10);
    let lines = [
        "JSON.SET doc $ 1",
        "JSON.SET doc $ 2",
        "SELECT 3",
        "JSON.SET doc $ 3",
        "SET short",
        "WIPE",
        "SET fine 1",
    ];
    let frames = lines.map(|line| Client::frame(&Vec::from_iter(line.split(' '))));
    let last =
        [frames.concat(), Client::frame(&[&b"RESTORE"[..], b"moved", b"0", &payload])].concat();
    let dir = directory(&[
        ("a.manifest", b"file base seq 1 type b\nfile last seq 1 type i\n"),
        ("base", &records(&[(JSON_VALUE, "old")])),
        ("last", &last),
    ]);
    for (line, succeeds) in [("check .", false), ("inspect .", true)] {
        let (succeeded, output) = run(dir.path(), line);
        let faults = output.lines().filter_map(|line| line.split_once("at offset "));
        let faults = faults.map(|it| it.1.trim_start_matches(|c: char| c.is_ascii_digit()));
        let expected = [
            r#", key "old": a value of the module type 'ReJSON-RL' is not supported"#,
            r#", key "doc": the command "JSON.SET" is not supported"#,
            r#", key "doc" in database 3: the command "JSON.SET" is not supported"#,
            r#", key "short" in database 3: set has the wrong number of arguments"#,
            r#" in database 3: the command "WIPE" is not supported"#,
            r#", key "moved" in database 3: a value of the module type 'ReJSON-RL' is not supported"#,
        ];
        assert_eq!((succeeded, Vec::from_iter(faults)), (succeeds, expected.into()), "{line}");
    }
    assert_says(&dir, "inspect .", true, "8 commands of the AOF are in no figure");
    assert_says(&dir, "check last --rename-command flushall wipe", false, "for the 4 reasons");
}

#[test]
fn both_tools_go_on_to_the_files_after_a_damaged_one() {
    let last = [Client::frame(&["SELECT", "20"]), Client::frame(&["JSON.DEL", "doc"])].concat();
    let dir = directory(&[
        ("a.manifest", b"file base seq 1 type b\nfile last seq 1 type i\n"),
        ("base", b"REDIS0010\0"),
        ("last", &last),
    ]);
    assert_says(&dir, "inspect .", false, "key \"doc\" in database 20");
    assert_says(&dir, "check .", false, "2 commands, which needs databases set above 20");
}

#[test]
#[ignore = "needs Redis"]
fn check_gets_past_the_arrays_of_redis() {
    // Otherwise Redis puts off writing while a sync runs.
    let flags = ["--appendonly", "yes", "--appendfsync", "always"];
    let redis = Server::start(Setup::Peer(Peer::Redis), &flags);
    let mut client = redis.connect();
    for line in [
        "ARSET sparse 100000 7 2.5 ab a-string-that-is-not-short",
        "ARINSERT log x y",
        "SET a 1",
        "SAVE",
    ] {
        client.run(line);
    }
    for (file, total) in [("dump.rdb", "with 3 keys;"), ("appendonlydir", "4 commands;")] {
        let (succeeded, output) = run(redis.dir(), &format!("check {file}"));
        let parts = ["key \"sparse\"", "key \"log\"", total, "2 reasons"];
        assert!(!succeeded && parts.iter().all(|part| output.contains(part)), "{output}");
    }
}

#[test]
fn inspect_ranks_keys_and_sums_them_up() {
    let keys = snapshot(&[
        (b"user:1", 3000, Some(5000)),
        (b"user:2", 10, Some(-1)),
        (b"page:1", 9000, Some(7_200_000)),
        (b"cart:1", 20, None),
        (b"plain", 30, None),
    ]);
    let dir = directory(&[("dump.rdb", &keys), ("short.rdb", &keys[..100])]);
    let (_, text) = run(dir.path(), "inspect dump.rdb --format JSON --top 2");
    let report: serde_json::Value = serde_json::from_str(&text).unwrap();
    let list = |section: &str, figure: &str| {
        let rows = report[section].as_array().unwrap().iter();
        Vec::from_iter(rows.map(|row| format!("{} {}", row["name"].as_str().unwrap(), row[figure])))
    };
    assert_eq!(list("biggest_keys", "length"), ["page:1 9000", "user:1 3000"]);
    assert_eq!(list("biggest_keys", "ttl_ms"), ["page:1 7200000", "user:1 5000"]);
    assert_eq!(list("by_type", "stored_bytes"), ["string 12067"]);
    assert_eq!(
        list("by_prefix", "keys"),
        ["page: 1", "user: 2", "(other prefixes) 1", "(no prefix) 1"]
    );
    assert_eq!(
        list("by_ttl", "keys"),
        ["expired 1", "under a minute 1", "under a day 1", "none 2"]
    );
    assert!((12_060..16_000).contains(&report["total"]["memory_bytes"].as_u64().unwrap()));
    assert_says(&dir, "inspect dump.rdb", true, "7200 s   0  string      page:1\n");
    assert_says(&dir, "inspect short.rdb", false, "short.rdb: at offset 19, key \"user:1\"");
}

#[test]
fn inspect_keeps_names_as_text() {
    let dir = directory(&[("d", &snapshot(&[(b"=SUM(1);\"x\":\n\x1b\xff", 1, None)]))]);
    assert_says(&dir, "inspect d", true, r#" =SUM(1);"x":\x0a\x1b\xff"#);
    assert_says(&dir, "inspect d --format csv", true, r#""key","'=SUM(1);""x"":\x0a\x1b\xff",1,"#);
    assert_says(&dir, "inspect d --format csv", true, r#""prefix","'=SUM(1);""x"":",1,"#);
}

#[test]
fn subcommands_have_help_and_refuse_unknown_flags() {
    let dir = directory(&[]);
    assert_says(&dir, "--help", true, "inspect");
    assert_says(&dir, "check --help", true, "Usage: slotwise check [OPTIONS] <FILE>");
    assert_says(&dir, "inspect d --top 0", false, "--top");
}
