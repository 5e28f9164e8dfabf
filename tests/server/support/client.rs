//! A blocking connection to a server.

use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use super::{PATIENCE, Scanner, Value, poll};

/// Speaks RESP2 until told otherwise. Methods without `try_` fail the test on an I/O error.
pub struct Client {
    stream: BufReader<TcpStream>,
}

impl Client {
    pub fn try_connect(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream: BufReader::new(stream) })
    }

    /// Switches to RESP3.
    #[track_caller]
    pub fn resp3(mut self) -> Self {
        let reply = self.run("HELLO 3");
        assert!(matches!(reply, Value::Map(_)), "HELLO 3 gave {reply:?}");
        self
    }

    /// Sends a command written as in a transcript, and returns its reply.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> Value {
        self.call(&Scanner::new(line).arguments())
    }

    #[track_caller]
    pub fn call(&mut self, command: &[impl AsRef<[u8]>]) -> Value {
        self.send(command);
        self.read()
    }

    /// A number in `INFO`.
    #[track_caller]
    pub fn figure(&mut self, name: &str) -> usize {
        self.figures([name])[0]
    }

    /// Several figures of one moment.
    #[track_caller]
    pub fn figures<const N: usize>(&mut self, names: [&str; N]) -> [usize; N] {
        let info = self.run("INFO");
        names.map(|name| {
            let line =
                info.text().lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
            line.expect(name).parse().expect(name)
        })
    }

    /// A field of `INFO`, or nothing if it has none of that name.
    #[track_caller]
    pub fn info(&mut self, name: &str) -> String {
        let report = self.run("INFO everything");
        let mut fields = report.text().lines().filter_map(|line| line.split_once(':'));
        fields.find(|field| field.0 == name).map(|field| field.1.into()).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_info(&mut self, name: &str, value: &str) {
        if poll(|| (self.info(name) == value).then_some(())).is_none() {
            panic!("{name} is {:?}, not {value:?}", self.info(name));
        }
    }

    /// Sends every command in one write before it reads any reply.
    #[track_caller]
    pub fn pipeline<A: AsRef<[u8]>>(&mut self, commands: &[impl AsRef<[A]>]) -> Vec<Value> {
        let frames: Vec<_> = commands.iter().map(|command| Self::frame(command.as_ref())).collect();
        self.send_raw(&frames.concat());
        commands.iter().map(|_| self.read()).collect()
    }

    #[track_caller]
    pub fn send(&mut self, command: &[impl AsRef<[u8]>]) {
        self.send_raw(&Self::frame(command));
    }

    #[track_caller]
    pub fn send_raw(&mut self, bytes: &[u8]) {
        self.try_send_raw(bytes).expect("the server takes the request");
    }

    pub fn try_send_raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes)
    }

    #[track_caller]
    pub fn read(&mut self) -> Value {
        self.try_read().expect("the server replies")
    }

    pub fn try_read(&mut self) -> io::Result<Value> {
        Value::read(&mut self.stream)
    }

    #[track_caller]
    pub fn read_raw(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes).expect("the server sends that many bytes");
        bytes
    }

    /// The socket, for tests of half-closed connections and the like.
    pub fn socket(&self) -> &TcpStream {
        self.stream.get_ref()
    }

    /// The bytes of a request.
    pub fn frame(command: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let mut frame = format!("*{}\r\n", command.len()).into_bytes();
        for argument in command.iter().map(AsRef::as_ref) {
            frame.extend_from_slice(format!("${}\r\n", argument.len()).as_bytes());
            frame.extend_from_slice(argument);
            frame.extend_from_slice(b"\r\n");
        }
        frame
    }
}
