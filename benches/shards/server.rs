//! This program run again as `slotwise`, so that the server has the `sinh` that sleeps.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use slotwise::protocol::resp::client::request;
use tempfile::TempDir;

/// With this variable set, the program is `slotwise`.
pub const ROLE: &str = "BENCH_AS_SLOTWISE";

pub type Connection = BufReader<TcpStream>;

pub struct Server {
    process: Child,
    pub port: u16,
    pub dir: TempDir,
}

pub fn slotwise() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env(ROLE, "1").stdout(Stdio::null());
    command
}

/// Without its line end. An error reply ends the benchmark.
pub fn read_line(connection: &mut Connection) -> String {
    let mut line = String::new();
    connection.read_line(&mut line).expect("the server answers in time");
    assert!(line.ends_with("\r\n") && !line.starts_with('-'), "the server said {line:?}");
    line.truncate(line.len() - 2);
    line
}

impl Server {
    pub fn start(shards: usize, has_journal: bool) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (dir, journal) = (TempDir::new().unwrap(), if has_journal { "yes" } else { "no" });
        let flags = format!(
            "--bind 127.0.0.1 --port {port} --shards {shards} --appendonly {journal} \
             --auto-aof-rewrite-percentage 0"
        );
        let mut command = slotwise();
        command.args(flags.split(' ')).args(["--save", ""]).current_dir(&dir);
        let mut server = Self { process: command.spawn().unwrap(), port, dir };
        while TcpStream::connect(("127.0.0.1", port)).is_err() || server.figure("loading") > 0.0 {
            assert_eq!(server.process.try_wait().unwrap(), None, "the server ended at start-up");
            thread::sleep(Duration::from_millis(10));
        }
        server
    }

    pub fn connect(&self) -> Connection {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        BufReader::new(stream)
    }

    /// For a command that gives a string or a number.
    pub fn call(&self, words: &[&str]) -> String {
        let mut connection = self.connect();
        connection.get_mut().write_all(&request(words)).unwrap();
        let line = read_line(&mut connection);
        let Some(len) = line.strip_prefix('$') else { return line[1..].into() };
        let mut text = String::new();
        connection.take(len.parse().unwrap()).read_to_string(&mut text).unwrap();
        text
    }

    /// A field of `INFO`.
    pub fn figure(&self, name: &str) -> f64 {
        let info = self.call(&["INFO"]);
        let value = info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("INFO has no {name}")).parse().unwrap()
    }

    pub fn cpu_time(&self) -> Duration {
        clock_getcpuclockid(Pid::from_raw(self.process.id() as i32)).unwrap().now().unwrap().into()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
