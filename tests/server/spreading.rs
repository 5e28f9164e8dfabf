//! Which core serves a connection: the least loaded at first, and another once that pays.

use std::collections::{BTreeSet, VecDeque};
use std::io::{BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::support::{Backend, Client, Server, Setup, Value, poll};

pub const CORES: usize = 3;

fn each_server(flags: &[&str], test: impl Fn(&Server)) {
    for backend in [Backend::Auto, Backend::Epoll] {
        test(&Server::start(Setup::Slotwise { shards: CORES, backend }, flags));
    }
}

fn field(description: &str, name: &str) -> usize {
    description.split_whitespace().find_map(|it| it.strip_prefix(name)).unwrap().parse().unwrap()
}

fn call(stream: &mut BufReader<impl Read + Write>, command: &str) -> Value {
    stream.get_mut().write_all(format!("{command}\r\n").as_bytes()).unwrap();
    Value::read(stream).unwrap()
}

fn core_of(stream: &mut BufReader<impl Read + Write>) -> usize {
    field(call(stream, "CLIENT INFO").text(), "io-thread=")
}

/// Opens a pool, and keeps busy as many of it as there are cores, all from one core, until each
/// has its own. Every reply on the way is checked.
pub fn assert_busy_connections_spread<S: Read + Write + Send>(
    server: &Server,
    connect: impl Fn() -> S,
) {
    let mut cores: [Vec<_>; CORES] = Default::default();
    for mut stream in (0..4 * CORES).map(|_| BufReader::new(connect())) {
        cores[core_of(&mut stream)].push(stream);
    }
    let busy = &mut cores.iter_mut().max_by_key(|streams| streams.len()).unwrap()[..CORES];
    let id = |stream| format!(" {}", call(stream, "CLIENT ID").integer());
    let ids = String::from_iter(busy.iter_mut().map(id));
    let is_over = &AtomicBool::new(false);
    let work = |key: usize, stream: &mut BufReader<S>| {
        let (mut rng, mut count) = (fastrand::Rng::with_seed(key as u64), 0);
        let (mut owed, mut unsent) = (VecDeque::new(), Vec::new());
        // Requests are always under way, and the last one is cut anywhere.
        while !is_over.load(Relaxed) {
            // It runs on the connection's core, which it keeps busier than the test.
            unsent.extend(Client::frame(&["EVAL", "for i = 1, 300000 do end return 1", "0"]));
            owed.push_back(Value::Integer(1));
            for _ in 0..100 {
                let len = if rng.u16(..400) == 0 { 40_000 } else { rng.usize(..30) };
                let word = format!("{count}{}", "x".repeat(len));
                unsent.extend(Client::frame(&["INCR", &key.to_string()]));
                unsent.extend(Client::frame(&["ECHO", &word]));
                count += 1;
                owed.extend([Value::Integer(count), Value::bulk(word)]);
            }
            let sent = unsent.drain(..unsent.len() - rng.usize(..20));
            stream.get_mut().write_all(sent.as_slice()).unwrap();
            for reply in owed.drain(..owed.len().saturating_sub(100)) {
                assert!(Value::read(stream).unwrap() == reply, "a reply is out of place");
            }
        }
        stream.get_mut().write_all(&unsent).unwrap();
        assert!(owed.into_iter().all(|reply| Value::read(stream).unwrap() == reply));
    };
    thread::scope(|scope| {
        for (key, stream) in busy.iter_mut().enumerate() {
            scope.spawn(move || work(key, stream));
        }
        let mut admin = server.connect();
        let spread = poll(|| {
            let list = admin.run(&format!("CLIENT LIST ID{ids}"));
            let cores = BTreeSet::from_iter(list.text().lines().map(|it| field(it, "io-thread=")));
            (cores.len() == CORES).then_some(())
        });
        is_over.store(true, Relaxed);
        spread.expect("busy connections move");
    });
}

#[test]
fn new_connections_take_a_core_each_and_rising_ids() {
    each_server(&["--unixsocket", "sock"], |server| {
        // A core that the host has kept off its CPU counts as stuck, and is passed over.
        let has_one_each = || {
            let mut tcp = [(); CORES - 1].map(|()| server.connect());
            let mut found = Vec::from_iter(tcp.iter_mut().map(|it| it.run("CLIENT INFO")));
            let mut unix = BufReader::new(UnixStream::connect(server.dir().join("sock")).unwrap());
            found.push(call(&mut unix, "CLIENT INFO"));
            let cores = BTreeSet::from_iter(found.iter().map(|it| field(it.text(), "io-thread=")));
            cores.len() == CORES && found.is_sorted_by_key(|it| field(it.text(), "id="))
        };
        poll(|| (0..10).all(|_| is_emptied(server) && has_one_each()).then_some(())).unwrap();
    });
}

/// Waits until earlier connections have closed.
fn is_emptied(server: &Server) -> bool {
    let mut client = server.connect();
    client.await_info("connected_clients", "1");
    client.run("QUIT");
    client.try_read().is_err()
}

#[test]
fn new_connections_are_served_while_a_core_is_stuck() {
    each_server(&["--busy-reply-threshold", "600000"], |server| {
        let mut stuck = server.connect();
        stuck.send(&["EVAL", "while true do end", "1", "k"]);
        let is_answered = |_| {
            let mut client = server.connect();
            client.send(&["PING"]);
            client.socket().set_read_timeout(Some(Duration::from_secs(2))).unwrap();
            client.try_read().is_ok().then_some(client)
        };
        // Until the script has run for a moment, its core may still be given a connection.
        poll(|| (0..40).map(is_answered).collect::<Option<Vec<_>>>()).expect("all are answered");
    });
}

#[test]
fn busy_connections_move_with_every_byte_in_its_place() {
    each_server(&[], |server| {
        assert_busy_connections_spread(server, || server.connect().socket().try_clone().unwrap());
    });
}
