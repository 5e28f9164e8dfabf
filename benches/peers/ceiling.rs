//! What the kernel alone costs: `cargo bench --bench peers -- ceiling`.
//!
//! The ceiling is a server that parses and stores nothing, and gives each request the same reply.

use std::env;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use slab::Slab;

use super::extremes::bench;
use super::{Server, TURNS, median};

/// With this flag, the benchmark is that server.
pub const FLAG: &str = "--constant-reply";
const LOAD: &str = "--keys 1000000 --value-size 32 --read-ratio 1";

/// `start` gives slotwise and the peers.
pub fn run(start: impl Fn() -> [Server; 3], pin_server: impl Fn(), pin_client: impl Fn()) {
    let [own, redis, valkey] = start();
    pin_server();
    let servers = [Server::start(env::current_exe().unwrap(), &[FLAG]), own, redis, valkey];
    pin_client();
    for server in &servers[1..] {
        _ = bench(server.port, &format!("{LOAD} --fill --seconds 0.1"));
    }
    println!("| Pipeline | Constant reply | slotwise | Redis | Valkey | slotwise's share of it |");
    println!("| --- | --- | --- | --- | --- | --- |");
    for depth in [1, 16, 64] {
        let load = format!("{LOAD} --pipeline {depth} --seconds 0.3");
        let rate = |server: &Server| server.rate(|port| bench(port, &load)("requests") as usize);
        let turns: [_; TURNS] = std::array::from_fn(|_| servers.each_ref().map(rate));
        let rates =
            [0, 1, 2, 3].map(|at| format!("{:.0}", median(turns.map(|it| it[at])) / 1000.0));
        let share = median(turns.map(|turn| turn[1] / turn[0]));
        println!("| {depth} | {} | {share:.2} |", rates.join(" | "));
    }
}

pub fn serve() -> ! {
    const LISTENER: u64 = u64::MAX;
    let port = env::args().skip_while(|word| word != "--port").nth(1).unwrap();
    let listener = TcpListener::bind(format!("127.0.0.1:{port}")).unwrap();
    let epoll = Epoll::new(EpollCreateFlags::empty()).unwrap();
    epoll.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER)).unwrap();
    let (mut streams, mut owed) = (Slab::<TcpStream>::new(), Vec::new());
    let (mut events, mut input) = ([EpollEvent::empty(); 256], [0; 1 << 14]);
    let reply = format!("$32\r\n{}\r\n", "v".repeat(32));
    let replies = reply.repeat(input.len());
    loop {
        let ready = epoll.wait(&mut events, EpollTimeout::NONE).unwrap();
        for token in events[..ready].iter().map(EpollEvent::data) {
            if token == LISTENER {
                let stream = listener.accept().unwrap().0;
                stream.set_nodelay(true).unwrap();
                let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLET;
                epoll.add(&stream, EpollEvent::new(flags, streams.vacant_key() as u64)).unwrap();
                streams.insert(stream);
            } else if let Ok(len @ 1..) = streams[token as usize].read(&mut input) {
                owed.push((token as usize, memchr::memchr_iter(b'*', &input[..len]).count()));
            } else {
                streams.remove(token as usize);
            }
        }
        for (token, requests) in owed.drain(..) {
            _ = streams[token].write_all(&replies.as_bytes()[..requests * reply.len()]);
        }
    }
}
