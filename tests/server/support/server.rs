//! Server processes: slotwise, or a peer to compare it with.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fmt, thread};

use socket2::{Domain, Socket, Type};
use tempfile::{NamedTempFile, TempDir};

use super::{Client, Value, poll};

/// One shard, the fewest that can disagree, and a count that spreads any few keys.
pub const SHARD_COUNTS: [usize; 3] = [1, 2, 7];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    /// io_uring, unless the host refuses it.
    Auto,
    Epoll,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Redis,
    Redis70,
    Redis74,
    Valkey,
}

impl Peer {
    pub fn program(self) -> PathBuf {
        cached(match self {
            Self::Redis => "redis/bin/redis-server",
            Self::Redis70 => "redis-7.0/bin/redis-server",
            Self::Redis74 => "redis-7.4/bin/redis-server",
            Self::Valkey => "valkey/bin/valkey-server",
        })
    }
}

/// A program under `$SLOTWISE_CACHE`. Its absence fails the test.
pub fn cached(program: &str) -> PathBuf {
    let cache = env::var_os("SLOTWISE_CACHE").map_or_else(
        || env::home_dir().expect("there is a home directory").join(".cache/slotwise"),
        PathBuf::from,
    );
    let program = cache.join(program);
    assert!(program.exists(), "{} is missing; .ci/run installs it", program.display());
    program
}

/// Which server to start, and how.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Setup {
    Slotwise { shards: usize, backend: Backend },
    Peer(Peer),
}

impl Setup {
    pub fn shards(shards: usize) -> Self {
        Self::Slotwise { shards, backend: Backend::Auto }
    }

    /// slotwise at every shard count, on both back ends.
    pub fn slotwise() -> Vec<Self> {
        let on = |backend| SHARD_COUNTS.map(|shards| Self::Slotwise { shards, backend });
        [on(Backend::Auto), on(Backend::Epoll)].concat()
    }

    /// For a test of behaviour that Redis shares: as `slotwise`, or real Redis alone under
    /// `SLOTWISE_TEST_SERVER=redis`, which shows that the test expects what Redis does.
    pub fn all() -> Vec<Self> {
        match env::var_os("SLOTWISE_TEST_SERVER") {
            None => Self::slotwise(),
            Some(name) if name == "redis" => vec![Self::Peer(Peer::Redis)],
            Some(name) => panic!("SLOTWISE_TEST_SERVER is {name:?}; it can only be redis"),
        }
    }

    fn command(self) -> Command {
        match self {
            Self::Slotwise { shards, backend } => {
                let mut command = Command::new(env!("CARGO_BIN_EXE_slotwise"));
                command.args(["--shards", &shards.to_string(), "--io-backend", backend.name()]);
                command
            }
            Self::Peer(peer) => Command::new(peer.program()),
        }
    }
}

impl Backend {
    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Epoll => "epoll",
        }
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Slotwise { shards, backend } => {
                write!(f, "slotwise --shards {shards} --io-backend {}", backend.name())
            }
            Self::Peer(peer) => write!(f, "{peer:?}"),
        }
    }
}

/// A loopback port that is set aside until this is dropped.
///
/// The kernel hands a bound port to no one else who asks for a free one. Since this socket never
/// listens, a server that sets `SO_REUSEADDR` can still bind the port by number.
pub struct Port(Socket);

impl Port {
    pub fn reserve() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        Self(socket)
    }

    pub fn number(&self) -> u16 {
        self.0.local_addr().unwrap().as_socket().unwrap().port()
    }
}

/// A running server with a directory of its own. Dropping it kills the process.
pub struct Server {
    setup: Setup,
    process: Child,
    port: Port,
    dir: TempDir,
    log: NamedTempFile,
}

impl Server {
    /// Returns once the server accepts connections. `flags` come last, so they win.
    pub fn start(setup: Setup, flags: &[&str]) -> Self {
        Self::start_in(TempDir::new().unwrap(), setup, flags)
    }

    /// As [`Self::start`], with whatever files `dir` has.
    pub fn start_in(dir: TempDir, setup: Setup, flags: &[&str]) -> Self {
        let (port, log) = (Port::reserve(), NamedTempFile::new().unwrap());
        let process = launch(setup, &port, (dir.path(), log.path()), flags);
        let mut server = Self { setup, process, port, dir, log };
        server.wait_until_ready();
        server
    }

    /// Kills the process if it is running, and starts another on the same port and files.
    pub fn restart(&mut self, setup: Setup, flags: &[&str]) {
        self.relaunch(setup, flags);
        self.wait_until_ready();
        let is_loaded =
            |reply| !matches!(reply, Value::Error(text) if text.starts_with(b"LOADING"));
        poll(|| is_loaded(self.connect().run("DBSIZE")).then_some(())).expect("the data loads");
    }

    /// As [`Self::restart`], for a server that may refuse to start.
    pub fn relaunch(&mut self, setup: Setup, flags: &[&str]) {
        self.kill();
        // The kernel closes a killed process's rings, and so its listeners, a moment later.
        poll(|| Client::try_connect(self.port()).err()).expect("the port is given up");
        self.process = launch(setup, &self.port, (self.dir.path(), self.log.path()), flags);
        self.setup = setup;
    }

    pub fn kill(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).expect("the server can be killed");
    }

    fn wait_until_ready(&mut self) {
        let mut probe = poll(|| {
            assert_eq!(self.process.try_wait().unwrap(), None, "the server ended at start-up");
            Client::try_connect(self.port()).ok()
        })
        .expect("the server listens");
        // Waiting for the server to hang up keeps the probe out of the test's count of clients.
        probe.send(&["QUIT"]);
        probe.read();
        probe.socket().shutdown(std::net::Shutdown::Write).ok();
        probe.try_read().expect_err("the server closes the connection");
    }

    #[track_caller]
    pub fn connect(&self) -> Client {
        Client::try_connect(self.port()).expect("the server accepts a connection")
    }

    pub fn setup(&self) -> Setup {
        self.setup
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// All that the server has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        poll(|| self.process.try_wait().unwrap()).expect("the server ends")
    }
}

fn launch(setup: Setup, port: &Port, (dir, log): (&Path, &Path), flags: &[&str]) -> Child {
    let output = || File::options().append(true).open(log).unwrap();
    // A configuration file must come before every flag.
    let (file, flags) = flags.split_at(flags.iter().take_while(|it| it.ends_with(".conf")).count());
    let template = setup.command();
    Command::new(template.get_program())
        .args(file)
        .args(template.get_args())
        .args(["--bind", "127.0.0.1", "--port", &port.number().to_string(), "--dir"])
        .arg(dir)
        .args(["--save", "", "--enable-debug-command", "local"])
        .args(flags)
        .stdin(Stdio::null())
        .stdout(output())
        .stderr(output())
        .spawn()
        .expect("the server's program runs")
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("--- log of {} ---\n{}", self.setup, self.log());
        }
    }
}
