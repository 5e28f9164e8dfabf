//! A sentinel on a real machine: one thread that turns sockets, clocks and child processes into
//! facts, and carries out the actions.

mod children;

use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, io};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{AccessFlags, access};
use socket2::Socket;

use self::children::Children;
use super::dry_disk::is_mounted_alone;
use super::error::{StartError, cannot};
use super::machine::{Handoff, Machine};
use super::metrics::{self, Publisher};
use super::network::{Handler, Network};
use super::peers::{describe, keep_alive};
use super::process::{self, Liveness, Mode};
use super::resolver::Resolver;
use super::{descriptors, supervisor};
use crate::base::{Clock, ShardId};
use crate::control::Config;
use crate::control::config::HugePages;
use crate::engine::host::{Host, Process};
use crate::sentinel::{Action, ConnectionId, Environment, SaveError, Saved, Sentinel};

/// A sentinel has the listeners and the doorbell of a server with one core.
const CORE: ShardId = ShardId(0);

impl Environment for Arc<Machine> {
    fn process(&self) -> Process {
        Host::process(self)
    }

    fn process_times(&self) -> (Duration, Duration) {
        Host::process_times(self)
    }

    fn unix_micros(&self) -> i64 {
        Clock::unix_micros(self)
    }

    fn is_executable(&self, path: &Path) -> bool {
        is_executable(path)
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        Host::read_file(self, path)
    }

    fn replace_file(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        Host::replace_file(self, path, contents)
    }
}

impl Handler for Sentinel {
    fn on_accepted(&mut self, socket: &Socket) -> Result<u64, &'static str> {
        // This fails if the client has already gone.
        let peer = describe(socket).or(Err(""))?;
        if !peer.over_unix_socket {
            keep_alive(socket, self.config());
        }
        self.on_accepted(peer).map(|connection| connection.0)
    }

    fn on_connected(&mut self, connection: u64, local: IpAddr) {
        self.on_connected(ConnectionId(connection), local);
    }

    fn on_certified(&mut self, connection: u64, name: &[u8]) {
        self.on_certified(ConnectionId(connection), name);
    }

    fn on_received(&mut self, connection: u64, bytes: &[u8]) {
        self.on_received(ConnectionId(connection), bytes);
    }

    fn on_input_ended(&mut self, connection: u64) -> io::Result<()> {
        self.on_input_ended(ConnectionId(connection));
        Ok(())
    }

    fn on_sent(&mut self, connection: u64, len: usize) {
        self.on_sent(ConnectionId(connection), len);
    }

    fn on_closed(&mut self, connection: u64) {
        self.on_closed(ConnectionId(connection));
    }
}

/// Runs until `SHUTDOWN`, SIGTERM or SIGINT, and gives the exit status.
pub fn serve(config: Config, saved: Saved) -> Result<u8, StartError> {
    let failure = cannot::<io::Error>("start the sentinel");
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
    let signals = signals.thread_block().and_then(|()| SignalFd::with_flags(&signals, flags));
    let signals = signals.map_err(|error| failure(error.into()))?;
    process::start(&config, Mode::Sentinel)?;
    let seed = getrandom::u64().map_err(StartError::Randomness)?;

    let mut sized = Config { shards: Some(1), cluster_enabled: false, ..config.clone() };
    descriptors::fit_to_limit(&mut sized)?;
    // A sentinel starts no jobs.
    let machine = Machine::new(&sized, "epoll", HugePages::Off, mpsc::channel().0);
    let machine = Arc::new(machine?);
    machine.start_accepting();
    let listeners = machine.handoffs(CORE).into_iter().filter_map(|handoff| match handoff {
        Handoff::Listener(listener) => Some(listener),
        _ => None,
    });
    let mut network = Network::new(Arc::clone(&machine)).map_err(failure)?;
    network
        .listen_on(listeners.collect())
        .and_then(|()| network.wake_on(&signals))
        .and_then(|()| network.wake_on(machine.doorbell(CORE)))
        .map_err(failure)?;

    check_scripts(&saved).inspect_err(|_| machine.stop())?;
    let config = Config { maxclients: sized.maxclients, ..config };
    let environment = Box::new(Arc::clone(&machine));
    let mut sentinel = Sentinel::new(config, saved, environment, seed, machine.mono_millis());
    // The first action is a save.
    assert_eq!(sentinel.poll(), Some(Action::Save), "a sentinel begins by saving its ID");
    let outcome = save(&sentinel, &machine);
    match outcome {
        // Redis goes on too. Writing in place would give one ID to all that share the file.
        Err(SaveError(ref path, _)) if is_mounted_alone(path) => {
            log::warn!("{}", StartError::SentinelMount(path.clone()));
            sentinel.do_without_file();
        }
        Err(error) => {
            machine.stop();
            return Err(error.into());
        }
        Ok(()) => {}
    }
    sentinel.on_saved(outcome);

    let publisher = metrics::start_for_sentinel(sentinel.config(), &machine);
    let publisher = publisher.inspect_err(|_| machine.stop())?;
    supervisor::write_pidfile(sentinel.config());
    super::listeners::log_listening(sentinel.config(), "sentinel", &machine.addresses());
    super::listeners::log_ready(sentinel.config());
    supervisor::report_listening();
    supervisor::report_ready();
    let status = run(&mut sentinel, &mut network, &machine, &signals, &publisher);
    supervisor::report_stopping();
    machine.stop();
    sentinel.config().pidfile.as_ref().inspect(|pidfile| _ = fs::remove_file(pidfile));
    log::warn!("Sentinel is now ready to exit, bye bye...");
    Ok(status)
}

pub(super) fn check_scripts(saved: &Saved) -> Result<(), StartError> {
    let unusable = saved.scripts().find(|path| !is_executable(Path::new(path)));
    unusable.map_or(Ok(()), |path| Err(StartError::SentinelScript(path.clone())))
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

fn run(
    sentinel: &mut Sentinel,
    network: &mut Network,
    machine: &Arc<Machine>,
    signals: &SignalFd,
    publisher: &Publisher,
) -> u8 {
    let waker = Arc::clone(machine);
    let (mut children, resolver) = (Children::default(), Resolver::new(move || waker.wake(CORE)));
    let mut liveness = Liveness::of_this_thread();
    loop {
        while let Some(action) = sentinel.poll() {
            match action {
                Action::Save => sentinel.on_saved(save(sentinel, machine)),
                Action::Connect { connection, address, host } => {
                    let Config { bind_source_addr, tls, .. } = sentinel.config();
                    let stream = network.dial(address, &host, bind_source_addr, tls.replication);
                    network.add(connection.0, stream, sentinel);
                }
                Action::Send(connection, bytes) => network.send(connection.0, &bytes, sentinel),
                Action::Close(connection) => network.close(connection.0),
                Action::Resolve(host) => resolver.look_up(host),
                Action::RunScript(script, command) => children.start(script, &command, sentinel),
                Action::KillScript(script) => children.kill(script),
                Action::Exit(status) => return status,
            }
        }
        publisher.end_turn(sentinel);
        liveness.fall_asleep();
        let ready =
            network.wait(Duration::from_millis((sentinel.deadline() - machine.mono_millis()).0));
        liveness.begin_turn();
        sentinel.set_time(machine.mono_millis());
        network.report(ready, sentinel);
        resolver.answers().for_each(|(host, ip)| sentinel.on_resolved(&host, ip));
        children.report(sentinel);
        if let Ok(Some(signal)) = signals.read_signal()
            && let Ok(signal @ (Signal::SIGTERM | Signal::SIGINT)) =
                Signal::try_from(signal.ssi_signo as i32)
        {
            log::warn!("Received {signal}, shutting down...");
            return 0;
        }
    }
}

fn save(sentinel: &Sentinel, machine: &Arc<Machine>) -> Result<(), SaveError> {
    let path = sentinel.config().file.as_ref().expect("a sentinel starts only with a file");
    let old = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        old => old,
    };
    old.and_then(|old| Host::replace_file(machine, path, &sentinel.rewrite(&old)))
        .map_err(|error| SaveError(path.clone(), error))
}
