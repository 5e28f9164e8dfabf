//! Loads that `redis-benchmark` cannot make. Each says how many operations it has done.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

const CLIENTS: usize = 50;
const SUBSCRIBERS: usize = 1000;

pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn connect(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn many(port: u16, count: usize) -> Vec<Self> {
        (0..count).map(|_| Self::connect(port)).collect()
    }

    /// `None` for a null.
    pub fn read_bulk(&mut self) -> Option<String> {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        let len: usize = line.strip_prefix('$').expect(&line).trim_end().parse().ok()?;
        let mut text = vec![0; len + 2];
        self.0.read_exact(&mut text).unwrap();
        text.truncate(len);
        Some(String::from_utf8(text).unwrap())
    }

    pub fn send<W: AsRef<str>>(&mut self, commands: impl IntoIterator<Item = Vec<W>>) {
        let mut frames = Vec::new();
        for words in commands {
            write!(frames, "*{}\r\n", words.len()).unwrap();
            for word in words.iter().map(W::as_ref) {
                write!(frames, "${}\r\n{word}\r\n", word.len()).unwrap();
            }
        }
        self.0.get_mut().write_all(&frames).unwrap();
    }

    /// No value in these loads has a line break, so lines are all there is to count.
    pub fn skip_lines(&mut self, count: usize) {
        let mut line = Vec::new();
        for _ in 0..count {
            line.clear();
            self.0.read_until(b'\n', &mut line).unwrap();
            assert!(line.first().is_some_and(|first| *first != b'-'), "{}", line.escape_ascii());
        }
    }
}

/// Each client keeps four operations on two random accounts in flight.
fn transfers(
    port: u16,
    lines_each: usize,
    operation: fn(String, String) -> Vec<Vec<String>>,
) -> usize {
    const DEPTH: usize = 4;
    const BATCHES: usize = 200;
    let (mut clients, mut rng) = (Client::many(port, CLIENTS), fastrand::Rng::with_seed(1));
    let mut account = || format!("account:{}", rng.u32(..100_000));
    for _ in 0..BATCHES {
        for client in &mut clients {
            client.send((0..DEPTH).flat_map(|_| operation(account(), account())));
        }
        clients.iter_mut().for_each(|client| client.skip_lines(DEPTH * lines_each));
    }
    BATCHES * CLIENTS * DEPTH
}

pub fn transactions(port: u16) -> usize {
    transfers(port, 6, |from, to| {
        let commands = [vec!["MULTI"], vec!["DECR", &from], vec!["INCR", &to], vec!["EXEC"]];
        commands.map(|words| words.into_iter().map(String::from).collect()).into()
    })
}

/// Its keys are not declared, so it holds every shard.
pub fn scripts(port: u16) -> usize {
    const SCRIPT: &str = "redis.call('DECR', ARGV[1]) return redis.call('INCR', ARGV[2])";
    transfers(port, 1, |from, to| vec![vec!["EVAL".into(), SCRIPT.into(), "0".into(), from, to]])
}

/// An operation is one message to one subscriber.
pub fn fan_out(port: u16) -> usize {
    const DEPTH: usize = 8;
    const BATCHES: usize = 25;
    let (mut subscribers, mut publisher) = (Client::many(port, SUBSCRIBERS), Client::many(port, 1));
    for subscriber in &mut subscribers {
        subscriber.send([vec!["SUBSCRIBE", "news"]]);
        subscriber.skip_lines(6);
    }
    let message = "m".repeat(100);
    for _ in 0..BATCHES {
        publisher[0].send((0..DEPTH).map(|_| vec!["PUBLISH", "news", &message]));
        publisher[0].skip_lines(DEPTH);
        subscribers.iter_mut().for_each(|subscriber| subscriber.skip_lines(7 * DEPTH));
    }
    BATCHES * DEPTH * SUBSCRIBERS
}
