//! Loads over TLS 1.3, with the cipher that `redis-benchmark` prefers.

#[path = "../../tests/server/support/authority.rs"]
mod authority;

use std::net::TcpListener;

use self::authority::Authority;
use super::{GET, SET, Server, benchmark_with, compare, installed};

/// A name, `redis-benchmark`'s options, a command, its pipeline depth and the requests in a turn.
/// Later rows read what earlier ones wrote. Of an option that is given twice, the last counts.
const ROWS: &[(&str, &str, &str, usize, usize)] = &[
    ("`SET`", "", SET, 16, 320_000),
    ("`GET`", "", GET, 16, 320_000),
    ("`SET`", "", SET, 1, 40_000),
    ("`GET`", "", GET, 1, 40_000),
    ("`SET` of 64 KB", "-r 100 -d 65536", "-t set", 1, 4_000),
    ("`GET` of 64 KB", "-r 100 -d 65536", "-t get", 1, 4_000),
    ("Mutual handshake with P-256, and `GET`", "-k 0", GET, 1, 500),
];

pub fn run(pin_server: impl Fn(), pin_client: impl Fn()) {
    let authority = Authority::new("root");
    let (files, client) = (authority.flags("server"), authority.issue("client"));
    let programs =
        [crate::own_program(), installed("redis", "server"), installed("valkey", "server")];
    pin_server();
    let servers = programs.map(|program| {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let number = port.to_string();
        let flags = files.iter().map(String::as_str).chain(["--tls-port", &number]);
        let mut server = Server::start(program, &Vec::from_iter(flags));
        server.port = port;
        server
    });
    pin_client();

    let (root, certificate, key) = (&authority.own.certificate, client.certificate, client.key);
    let tls = format!("--tls --cacert {root} --cert {certificate} --key {key}");
    println!("| Operation | Pipeline | slotwise | Redis | Valkey | Ratio to the better |");
    println!("| --- | --- | --- | --- | --- | --- |");
    for &(name, options, command, depth, requests) in ROWS {
        let options = format!("{tls} {options}");
        compare(&servers, name, depth, |port| {
            benchmark_with(&options, port, command, depth, requests)
        });
    }
}
