//! The parsers on their own. Here each gets seeded mutations of good input, as from a fuzzer.

mod replies;
mod snapshots;
mod targets;

use std::panic;

use fastrand::Rng;
use slotwise::formats::rdb::{self, Batch, Event, Reader};
use slotwise::services::cluster::membership::{Action, Message, ServerStatus};

const SNAPSHOT: &[u8] = include_bytes!("../data/0.1.0/dump.rdb");
const COMMANDS: &[u8] =
    b"#TS:1\r\n*1\r\n$5\r\nMULTI\r\n*2\r\n$4\r\nINCR\r\n$10\r\nkey:\r\n0001\r\n\
                          *1\r\n$4\r\nEXEC\r\n*2\r\n$3\r\nDEL\r\n$0\r\n\r\n";
const TELLING_BYTES: &[u8] = b"\0\x01\x3f\x40\x7f\x80\x81\xc3\xfe\xff\r\n \"'\\-09*$#/";

fn mutate(input: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = input.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..bytes.len());
        let run = at..bytes.len().min(at + rng.usize(1..9));
        match rng.u8(..7) {
            0 => bytes[at] = rng.u8(..),
            1 => bytes[at] = bytes[at].wrapping_add(1),
            2 => bytes[at] = bytes[at].wrapping_sub(1),
            3 if run.len() < bytes.len() => drop(bytes.drain(run)),
            4 => drop(bytes.splice(at..at, bytes[run].to_vec())),
            _ => bytes[at] = TELLING_BYTES[rng.usize(..TELLING_BYTES.len())],
        }
    }
    bytes
}

fn withstands(target: fn(&[u8]), input: &[u8], rounds: usize) {
    target(input);
    let mut rng = Rng::with_seed(1);
    for _ in 0..rounds {
        let bytes = mutate(input, &mut rng);
        assert!(panic::catch_unwind(|| target(&bytes)).is_ok(), "on {}", bytes.escape_ascii());
    }
}

#[test]
fn requests() {
    withstands(targets::resp, &[COMMANDS, b"SET 'a b' \"\\x00\"\n\r\n"].concat(), 5000);
}

#[test]
fn snapshots_and_payloads() {
    let (mut reader, mut batch) = (Reader::new(SNAPSHOT).unwrap(), Batch::default());
    while reader.read(&mut batch).unwrap() != Event::End {}
    let config = slotwise::control::Config::default();
    // Compression would hide the structure from the mutations.
    let options = rdb::Options { compression: false, ..config.rdb_options() };
    let mut file = Vec::new();
    rdb::write_header(&mut file, rdb::Version::V14);
    for key in batch.iter() {
        let entry = rdb::decode(key, &config.value_limits()).unwrap().unwrap();
        let payload = rdb::dump(&entry, &options);
        if payload.len() < 1000 {
            withstands(targets::restore, &payload, 1000);
            rdb::write_entry(&mut file, &entry, &config.rdb_options());
        }
    }
    withstands(targets::rdb, &file, 500);
}

#[test]
fn append_only_files() {
    withstands(targets::aof, COMMANDS, 5000);
    let manifest = b"file a.rdb seq 1 type b\nfile \"a \\x01\" seq 2 type i startoffset 0\n";
    withstands(targets::manifest, manifest, 5000);
}

#[test]
fn configuration() {
    let file = b"# note\r\nport 7000\nbind 127.0.0.1 -::1\nmaxmemory 1gb\nrequirepass \"a\\tb\"\n\
                 notify-keyspace-events KEA\nclient-output-buffer-limit pubsub 1mb 2k 3\n";
    withstands(targets::config, file, 500);
}

#[test]
fn cluster_bus() {
    let (mut peer, mut sent) = (targets::cluster_node(true), Vec::new());
    peer.advance(ServerStatus::default());
    while let Some(action) = peer.poll() {
        match action {
            Action::Connect(link, ..) => {
                peer.on_connected(link, std::net::Ipv4Addr::LOCALHOST.into());
                peer.publish(Message { is_sharded: false, channel: "c".into(), text: "t".into() });
            }
            Action::Send(_, bytes) => sent.extend(bytes),
            _ => {}
        }
    }
    assert!(sent.starts_with(b"RCmb"));
    withstands(targets::bus, &sent, 300);
}

#[test]
fn acl_files() {
    let file = b"# note\r\nuser a on >pw %R~k* &c +@read -get +select|0 (+set \"~b\") (~[a-c]?)\n";
    withstands(targets::acl, file, 2000);
}
