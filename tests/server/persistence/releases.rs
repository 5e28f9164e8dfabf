//! The files in `tests/data`, which released builds wrote.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{APPENDING, CONSUMER_TIMES, assert_holds, filled, names_in};
use crate::sentinel::process::{Kind, Sentinel, field};
use crate::support::dataset::{Keys, assert_same, describe};
use crate::support::{Server, Setup, Transcript, Value};

const VERSION_10: &str = r#"
    MGET string number long          => ["text", "-129", "a"*60]
    PEXPIRETIME number               => 4102444800123
    LRANGE list 0 -1                 => ["a", "1", ""]
    SMEMBERS integers                => unordered["-1", "300"]
    SMEMBERS set                     => unordered["a", "1"]
    ZRANGE zset 0 -1 WITHSCORES      => ["a", "-inf", "b", "0.1"]
    HGETALL hash                     => pairs{"a": "1", "b": "2"}
    XRANGE stream - +                => [["1-1", ["a", "1"]], ["2-1", ["b", "2"]]]
    XINFO STREAM stream              => pairs{"max-deleted-entry-id": "3-1", "entries-added": 3, "groups": 1, ...}
    BF.MEXISTS bloom a b             => [1, 0]
    FCALL one 0                      => 1
    SELECT 9                         => OK
    GET elsewhere                    => "9"
"#;

/// What the stored snapshot of each version has, beyond what the one before has.
const ADDITIONS: [(u8, &str); 5] = [
    (10, VERSION_10),
    (11, r#"XPENDING stream group 2 + 9 => [["2-1", "bob", *, 70]]"#),
    (12, "HPEXPIRETIME hash FIELDS 2 a b => [4102444800123, -1]"),
    (
        13,
        r#"
        XADD tokens IDMP ann first * a 2 => "4102444800123-1"
        XINFO STREAM tokens              => pairs{"length": 2, "idmp-duration": 600, "idmp-maxsize": 5, ...}
        "#,
    ),
    (14, r#"XPENDING stream group - 1 9 => [["1-1", "", *, 1]]"#),
];

const USERS: &str = r#"
    ACL USERS                        => ["ann", "bob", "default"]
    ACL DRYRUN ann SET app:1 v       => OK
    ACL DRYRUN ann GET shared:1      => OK
    ACL DRYRUN ann SET shared:1 v    => ~"*no permissions*"
    ACL DRYRUN ann FLUSHALL          => ~"*no permissions*"
    ACL DRYRUN ann CLIENT ID         => OK
    ACL DRYRUN ann SELECT 1          => OK
    ACL DRYRUN ann SELECT 2          => ~"*no permissions*"
    ACL DRYRUN ann XADD logs:1 * a b => OK
    ACL GETUSER ann                  => pairs{"channels": "&news:*", ...}
    ACL GETUSER bob                  => pairs{"commands": "+@all -@dangerous", "keys": "~*", ...}
    AUTH bob any                     => -WRONGPASS ...
    AUTH ann first                   => OK
    AUTH ann second                  => OK
"#;

const SETTINGS: &str = r#"
    CONFIG GET maxmemory maxmemory-policy      => pairs{"maxmemory": "314572800", "maxmemory-policy": "allkeys-lfu"}
    CONFIG GET hash-max-listpack-entries       => [*, "64"]
    CONFIG GET client-output-buffer-limit      => [*, ~"*pubsub 1048576 2048 3"]
    CONFIG GET notify-keyspace-events          => [*, "gxE"]
    CONFIG GET shutdown-on-sigterm             => [*, "nosave now"]
    CONFIG GET rdb-save-incremental-fsync      => [*, "no"]
    CONFIG GET appendfsync                     => [*, "always"]
    CONFIG GET aof-disable-auto-gc             => [*, "yes"]
    CONFIG GET masterauth                      => [*, "a \"b\"\n"]
    CONFIG GET latency-tracking-info-percentiles => [*, "50 99.9"]
    CONFIG GET lazyfree-lazy-expire            => [*, "yes"]
    CONFIG GET save                            => [*, "900 1 60 10000"]
    LISTKEYS *                                 => []
"#;

fn releases() -> Vec<PathBuf> {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data");
    names_in(&data).iter().map(|release| data.join(release)).collect()
}

/// A directory with a copy of the append-only file that `from` has.
fn with_aof_of(from: &Path) -> TempDir {
    let dir = TempDir::new().unwrap();
    let [from, to] = [from, dir.path()].map(|parent| parent.join("appendonlydir"));
    fs::create_dir(&to).unwrap();
    names_in(&from).iter().for_each(|name| _ = fs::copy(from.join(name), to.join(name)).unwrap());
    dir
}

#[test]
fn keys_of_every_encoding_load() {
    let fresh = Server::start(Setup::shards(2), &[]);
    let (_, expected) = filled(&fresh, Keys::ALL);
    let times = [CONSUMER_TIMES, &["pending"]].concat();
    for release in releases() {
        let dir = with_aof_of(&release);
        fs::copy(release.join("dump.rdb"), dir.path().join("dump.rdb")).unwrap();
        let mut server = Server::start_in(dir, Setup::shards(2), &[]);
        assert_same(&describe(&mut server.connect()), &expected, &times);
        server.restart(Setup::shards(2), APPENDING);
        assert_holds(&server, &expected, &times);
    }
}

#[test]
fn a_snapshot_of_each_version_loads() {
    for release in releases() {
        for (index, (version, _)) in ADDITIONS.iter().enumerate() {
            let bytes = fs::read(release.join(format!("rdb/{version}.rdb"))).unwrap();
            assert!(bytes.starts_with(format!("REDIS00{version}").as_bytes()));
            let dir = TempDir::new().unwrap();
            fs::write(dir.path().join("dump.rdb"), bytes).unwrap();
            let server = Server::start_in(dir, Setup::shards(2), &[]);
            ADDITIONS[..=index].iter().for_each(|(_, text)| Transcript::new(text).run_on(&server));
        }
    }
}

#[test]
fn a_base_of_commands_loads() {
    for release in releases() {
        let dir = with_aof_of(&release.join("commands"));
        let server = Server::start_in(dir, Setup::shards(2), APPENDING);
        ADDITIONS.iter().for_each(|(_, text)| Transcript::new(text).run_on(&server));
    }
}

#[test]
fn a_rewritten_configuration_loads() {
    for release in releases() {
        let (dir, stored) = (TempDir::new().unwrap(), release.join("slotwise.conf"));
        // It comes last, or the flags of a test's server would replace its save points.
        let (file, text) = (dir.path().join("stored"), fs::read_to_string(stored).unwrap());
        fs::write(&file, text.replace("\nport 5\n", "\n")).unwrap();
        let server = Server::start(
            Setup::shards(2),
            &["--include", file.to_str().unwrap(), "--dir", dir.path().to_str().unwrap()],
        );
        Transcript::new(&format!("{SETTINGS}{USERS}")).run_on(&server);
    }
}

#[test]
fn an_acl_file_loads() {
    for release in releases() {
        let file = release.join("users.acl");
        let server = Server::start(Setup::shards(2), &["--aclfile", file.to_str().unwrap()]);
        Transcript::new(USERS).run_on(&server);
    }
}

#[test]
fn a_sentinel_resumes_from_its_file() {
    for release in releases() {
        let stored = fs::read_to_string(release.join("sentinel.conf")).unwrap();
        let sentinel = Sentinel::start(Kind::Slotwise, &stored.replace("\nport 4\n", "\n"));
        let mut client = sentinel.connect();
        assert_eq!(client.run("SENTINEL MYID").text(), "31a72d6423778969652a1778c18128e4da495793");
        for (name, value) in [
            ("port", "2"),
            ("quorum", "2"),
            ("config-epoch", "1"),
            ("down-after-milliseconds", "20000"),
            ("failover-timeout", "90000"),
            ("parallel-syncs", "3"),
        ] {
            assert_eq!(sentinel.field(name), value, "{name}");
        }
        assert_eq!(field(&client.run("SENTINEL REPLICAS main").items()[0], "port"), "1");
        let peer = field(&client.run("SENTINEL SENTINELS main").items()[0], "runid");
        assert_eq!(peer, "cc1de1e91806c6326f33fd2860f80bab0543bbfe");
        assert_eq!(client.run("AUTH ann first"), Value::ok());

        // What no command shows, such as its votes and passwords, must come back in a new file.
        fs::remove_file(sentinel.path()).unwrap();
        assert_eq!(client.run("SENTINEL FLUSHCONFIG"), Value::ok());
        let written = sentinel.file();
        for line in stored.lines().filter(|line| line.starts_with("sentinel ")) {
            assert!(written.lines().any(|other| other == line), "{line}");
        }
    }
}
