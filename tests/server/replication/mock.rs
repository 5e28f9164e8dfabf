//! A primary that a test plays.

use std::fs;
use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};

use super::Member;
use crate::support::{Client, Scanner, Setup, Value};

pub const ID: &str = "0123456789012345678901234567890123456789";

/// Plays a primary up to the replica's `PSYNC`, which it returns.
pub fn greet(listener: &TcpListener) -> (TcpStream, Vec<String>) {
    let (mut socket, _) = listener.accept().unwrap();
    let mut requests = BufReader::new(socket.try_clone().unwrap());
    loop {
        let request = Value::read(&mut requests).unwrap();
        let words = Vec::from_iter(request.items().iter().map(|word| word.text().to_owned()));
        if words[0] == "PSYNC" {
            return (socket, words);
        }
        socket.write_all(b"+OK\r\n").unwrap();
    }
}

/// A replica that has saved one key, the snapshot that it saved, and where it looks for a primary.
pub fn replica_of_mock(flags: &[&str]) -> (Member, Vec<u8>, TcpListener) {
    let (mut replica, listener) =
        (Member::start(Setup::shards(2), flags), TcpListener::bind("127.0.0.1:0").unwrap());
    replica.client.pipeline(&[&["SET", "own", "1"][..], &["SAVE"]]);
    replica.run(&format!("REPLICAOF 127.0.0.1 {}", listener.local_addr().unwrap().port()));
    let snapshot = fs::read(replica.server.dir().join("dump.rdb")).unwrap();
    (replica, snapshot, listener)
}

pub fn full_sync(snapshot: &[u8]) -> Vec<u8> {
    [format!("\n+FULLRESYNC {ID} 0\r\n\n${}\r\n", snapshot.len()).as_bytes(), snapshot].concat()
}

/// The bytes of commands that are written as in a transcript.
pub fn frames(commands: &[&str]) -> Vec<u8> {
    commands.iter().flat_map(|line| Client::frame(&Scanner::new(line).arguments())).collect()
}
