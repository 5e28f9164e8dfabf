//! Sentinel processes of any make.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::thread;

use tempfile::TempDir;

use crate::support::{Client, Peer, Port, Value, poll};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Slotwise,
    Stock(Peer),
}

/// The lines for a quick failover of `main`.
pub fn watch(port: u16, quorum: usize) -> String {
    format!(
        "sentinel monitor main 127.0.0.1 {port} {quorum}\n\
         sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 3000\n"
    )
}

/// Dropping it kills the process.
pub struct Sentinel {
    process: Child,
    port: Port,
    dir: TempDir,
    password: Option<&'static str>,
}

impl Sentinel {
    pub fn start(kind: Kind, lines: &str) -> Self {
        let (port, dir) = (Port::reserve(), TempDir::new().unwrap());
        let text = format!("bind 127.0.0.1\nport {}\n{lines}", port.number());
        fs::write(dir.path().join("sentinel.conf"), text).unwrap();
        let mut sentinel = Self { process: spawn(kind, &dir), port, dir, password: None };
        sentinel.wait_until_ready();
        sentinel
    }

    /// What [`Self::connect`] logs in with.
    pub fn with_password(mut self, password: &'static str) -> Self {
        self.password = Some(password);
        self.shorten_timers();
        self
    }

    /// Kills it, and starts another on the same file.
    pub fn restart_as(&mut self, kind: Kind) {
        self.kill();
        self.process = spawn(kind, &self.dir);
        self.wait_until_ready();
    }

    fn wait_until_ready(&mut self) {
        poll(|| {
            assert_eq!(self.process.try_wait().unwrap(), None, "the sentinel ended at start-up");
            Client::try_connect(self.port.number()).ok()
        })
        .expect("the sentinel listens");
        self.shorten_timers();
    }

    /// With the defaults, one stall of a busy machine would outlast the test.
    fn shorten_timers(&self) {
        // A stock sentinel waits out its ping period before it connects to a new primary. If that
        // is as long as `down-after-milliseconds`, it may fail the new one over too.
        let periods = "info-period 500 tilt-period 1000 publish-period 500 ping-period 250";
        self.connect().run(&format!("SENTINEL DEBUG {periods}"));
    }

    pub fn connect(&self) -> Client {
        let mut client = Client::try_connect(self.port.number()).unwrap();
        if let Some(password) = self.password {
            assert_eq!(client.call(&["AUTH", password]), Value::ok());
        }
        client
    }

    /// A field of `SENTINEL MASTER main`.
    pub fn field(&self, name: &str) -> String {
        field(&self.connect().run("SENTINEL MASTER main"), name)
    }

    #[track_caller]
    pub fn await_field(&self, name: &str, value: &str) {
        let found = poll(|| (self.field(name) == value).then_some(()));
        assert!(found.is_some(), "{name} is {}, not {value}", self.field(name));
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path().join("sentinel.conf")
    }

    pub fn file(&self) -> String {
        fs::read_to_string(self.path()).unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        poll(|| self.process.try_wait().unwrap()).expect("the sentinel ends")
    }

    fn kill(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).expect("the sentinel can be killed");
    }
}

pub fn field(description: &Value, name: &str) -> String {
    let pair = description.items().chunks(2).find(|pair| pair[0].text() == name);
    pair.expect("the field is there")[1].text().into()
}

fn spawn(kind: Kind, dir: &TempDir) -> Child {
    let program = match kind {
        Kind::Slotwise => env!("CARGO_BIN_EXE_slotwise").into(),
        Kind::Stock(peer) => peer.program(),
    };
    let log = || File::options().append(true).create(true).open(dir.path().join("log")).unwrap();
    let mut command = Command::new(program);
    command.args(["sentinel.conf", "--sentinel"]).current_dir(dir);
    command.stdout(log()).stderr(log()).spawn().expect("the sentinel's program runs")
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("--- log of the sentinel on {} ---\n{}", self.port.number(), self.log());
        }
    }
}
