//! Connections that each send a batch of requests, and the next once it is answered.

use std::io::{Read, Write};
use std::net::TcpStream;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use slotwise::protocol::resp::client::write_command;
use slotwise::protocol::resp::{Item, take_string};

/// Commands with a line each, and words with a space between them.
pub type Request = String;

pub struct Clients {
    epoll: Epoll,
    connections: Vec<Connection>,
}

struct Connection {
    stream: TcpStream,
    /// The next is last. Each has its number of commands.
    batches: Vec<(Vec<u8>, usize)>,
    input: Vec<u8>,
    /// Replies, and items of arrays.
    awaited: usize,
}

impl Clients {
    pub fn connect(port: u16, count: usize) -> Self {
        let epoll = Epoll::new(EpollCreateFlags::empty()).unwrap();
        let connect = |index| {
            let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
            stream.set_nodelay(true).unwrap();
            epoll.add(&stream, EpollEvent::new(EpollFlags::EPOLLIN, index as u64)).unwrap();
            Connection { stream, batches: Vec::new(), input: Vec::new(), awaited: 0 }
        };
        Self { connections: (0..count).map(connect).collect(), epoll }
    }

    /// Has each connection send `count` batches, and says how many requests those had. All are made
    /// first, so that the client keeps up.
    pub fn run(&mut self, count: usize, mut batch: impl FnMut(usize) -> Vec<Request>) -> usize {
        let mut requests = 0;
        for (index, connection) in self.connections.iter_mut().enumerate() {
            let batches = (0..count).map(|_| batch(index)).inspect(|it| requests += it.len());
            connection.batches = batches.map(encode).filter(|(_, count)| *count > 0).collect();
            connection.batches.reverse();
        }
        let mut busy = self.connections.iter_mut().filter_map(Connection::send).count();
        let (mut events, mut buffer) = ([EpollEvent::empty(); 256], vec![0; 1 << 16]);
        while busy > 0 {
            let ready = self.epoll.wait(&mut events, EpollTimeout::NONE).unwrap();
            for event in &events[..ready] {
                let connection = &mut self.connections[event.data() as usize];
                connection.receive(&mut buffer);
                busy -= usize::from(connection.awaited == 0 && connection.send().is_none());
            }
        }
        requests
    }
}

fn encode(batch: Vec<Request>) -> (Vec<u8>, usize) {
    let (mut bytes, commands) = (Vec::new(), batch.iter().flat_map(|request| request.lines()));
    let write =
        |line: &str| write_command(&mut bytes, &Vec::from_iter(line.split(' ').map(str::as_bytes)));
    let count = commands.map(write).count();
    (bytes, count)
}

impl Connection {
    fn send(&mut self) -> Option<()> {
        let (bytes, commands) = self.batches.pop()?;
        self.awaited = commands;
        self.stream.write_all(&bytes).map(Some).unwrap()
    }

    fn receive(&mut self, buffer: &mut [u8]) {
        let len = self.stream.read(buffer).unwrap();
        assert!(len > 0, "the server has closed a connection");
        self.input.extend_from_slice(&buffer[..len]);
        let mut rest = &self.input[..];
        while let Some(items) = take_item(&mut rest) {
            self.awaited = self.awaited + items - 1;
        }
        self.input.drain(..self.input.len() - rest.len());
    }
}

/// Takes an item if all of it has arrived, and says how many more belong to it.
fn take_item(input: &mut &[u8]) -> Option<usize> {
    let mut rest = *input;
    let items = match Item::take(&mut rest)? {
        Item::Error(text) => panic!("{}", text.escape_ascii()),
        Item::Array(len) => len,
        Item::Bulk(len) => take_string(&mut rest, len).map(|_| 0)?,
        _ => 0,
    };
    *input = rest;
    Some(items)
}
