//! The cluster bus on a real machine: one thread with the links and the node's file.

use std::collections::BTreeMap;
use std::fs::{self, TryLockError};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use nix::sys::eventfd::{EfdFlags, EventFd};
use socket2::{SockAddr, Socket};

use super::dry_disk::{may_replace, may_write};
use super::error::{Cause, ClusterSaveError, StartError, cannot};
use super::machine::Machine;
use super::network::{Handler, Network};
use super::predecessor::Predecessor;
use super::resolver::Resolver;
use super::tls::Peers;
use crate::base::{Clock, Millis, MonoMillis};
use crate::control::Config;
use crate::engine::context::Job;
use crate::engine::core::Server;
use crate::engine::host::Host;
use crate::services::cluster::membership::{Action, Cluster, LinkId, NodeHost, Settings};
use crate::services::cluster::{Bus, BusCell};

/// A core that is less late with its tick is only busy.
const SHORTEST_STALL: Millis = Millis(250);

/// Reads the node's file, and keeps other processes from using it.
#[expect(clippy::disallowed_types, reason = "a lock needs a file")]
pub(super) fn load(
    config: &Config,
    rng: fastrand::Rng,
    machine: &Arc<Machine>,
) -> Result<Cluster, StartError> {
    let lock = fs::File::create(lock_path(config)).map_err(unusable(config))?;
    take(&lock, config)?;
    std::mem::forget(lock);
    let cluster = read(config, rng, machine.mono_millis())?;
    log::info!("This is cluster node {}", cluster.me().id);
    Ok(cluster)
}

/// Fails where [`load`] and [`start`] would, and changes no file.
#[expect(clippy::disallowed_types, reason = "a lock needs a file")]
pub(super) fn rehearse(config: &Config, old: &Predecessor) -> Result<Cluster, StartError> {
    may_write(&lock_path(config)).map_err(unusable(config))?;
    if let Ok(lock) = fs::File::open(lock_path(config))
        && !old.holds(&lock_path(config))
    {
        take(&lock, config)?;
    }
    let path = &config.cluster_config_file;
    may_replace(path).map_err(|error| ClusterSaveError(path.clone(), error))?;
    read(config, fastrand::Rng::new(), MonoMillis(0))
}

/// The file itself is replaced at each change, and a lock would not go along.
fn lock_path(config: &Config) -> PathBuf {
    config.cluster_config_file.with_added_extension("lock")
}

#[expect(clippy::disallowed_types, reason = "a lock needs a file")]
fn take(lock: &fs::File, config: &Config) -> Result<(), StartError> {
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            StartError::ClusterFileLocked(config.cluster_config_file.clone())
        }
        TryLockError::Error(error) => unusable(config)(error),
    })
}

fn read(config: &Config, rng: fastrand::Rng, now: MonoMillis) -> Result<Cluster, StartError> {
    let text = match fs::read_to_string(&config.cluster_config_file) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        text => text.map_err(unusable(config))?,
    };
    Cluster::load(&text, Settings::of(config), rng, now).map_err(unusable(config))
}

fn unusable<E: Into<Cause>>(config: &Config) -> impl Fn(E) -> StartError {
    |error| StartError::ClusterFile(config.cluster_config_file.clone(), error.into())
}

/// Returns once the file has been written, so that a node whose ID is known keeps it.
pub(super) fn start(
    cluster: Cluster,
    server: Arc<Server>,
    machine: Arc<Machine>,
) -> Result<(), StartError> {
    let failure = cannot::<io::Error>("start the cluster bus");
    let doorbell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
    let doorbell = doorbell.map_err(|error| failure(error.into()))?;
    let mut network = Network::new(Arc::clone(&machine)).map_err(failure)?;
    network.wake_on(&doorbell).map_err(failure)?;
    let doorbell = Arc::new(doorbell);
    let ring = move || _ = doorbell.write(1);
    let bus = Arc::new(Bus::new(cluster, ring.clone()));
    server.state.service::<BusCell>().get_or_init(|| Arc::clone(&bus));
    let mut links = Links {
        bus,
        server,
        machine,
        has_failed_to_save: false,
        stalled_since: None,
        held: Vec::new(),
        resolver: Resolver::new(ring),
        unresolved: BTreeMap::new(),
    };
    links.turn(&mut network).1?;
    let run = move || {
        while !links.machine.is_stopping() {
            let (timeout, _) = links.turn(&mut network);
            let ready = network.wait(timeout);
            links.bus.lock().set_time(links.machine.mono_millis(), links.machine.unix_millis());
            network.report(ready, &mut links);
        }
    };
    thread::Builder::new().name("cluster-bus".into()).spawn(run).map(drop).map_err(failure)
}

struct Links {
    bus: Arc<Bus>,
    server: Arc<Server>,
    machine: Arc<Machine>,
    has_failed_to_save: bool,
    /// While a core is stuck, packets wait for it, as they do in Redis, whose bus shares the thread
    /// of its clients. Other nodes then fail this one over if that lasts for the node timeout.
    stalled_since: Option<MonoMillis>,
    held: Vec<(u64, Bytes)>,
    resolver: Resolver,
    /// The names that are being looked up, each with the links that wait for it and their ports.
    unresolved: BTreeMap<String, Vec<(u64, u16)>>,
}

impl Links {
    /// Gives how long to sleep, and whether the file is up to date.
    fn turn(&mut self, network: &mut Network) -> (Duration, Result<(), ClusterSaveError>) {
        let (server, machine) = (Arc::clone(&self.server), Arc::clone(&self.machine));
        let job = Job { server: &server.state, host: &machine };
        if let Some(listeners) = machine.new_bus_listeners() {
            _ = network
                .listen_on(listeners)
                .inspect_err(|error| log::error!("Cannot listen on the cluster bus: {error}"));
        }
        self.dial_resolved(network);
        let now = machine.mono_millis();
        let stall = server.state.stalled_since(now).filter(|since| now - *since > SHORTEST_STALL);
        // Short stalls of one core after another must not add up to a silence.
        if std::mem::replace(&mut self.stalled_since, stall) != stall {
            for (link, bytes) in std::mem::take(&mut self.held) {
                network.send(link, &bytes, self);
            }
        }
        let (mut turn, mut saved) = (self.bus.turn(job), Ok(()));
        for action in std::mem::take(&mut turn.actions) {
            match action {
                Action::Save(text) => saved = self.save(&text, &job.basis().config),
                Action::Connect(link, NodeHost::Ip(ip), port) => {
                    self.dial(link.0, (ip, port).into(), &ip.to_string(), network);
                }
                Action::Connect(link, NodeHost::Name(name), port) => {
                    if !self.unresolved.contains_key(&*name) {
                        self.resolver.look_up(name.to_string());
                    }
                    self.unresolved.entry(name.to_string()).or_default().push((link.0, port));
                }
                // A node that cannot remember what it says keeps silent, and so is failed over.
                Action::Send(link, bytes) if saved.is_err() => self.on_sent(link.0, bytes.len()),
                Action::Send(link, bytes) if stall.is_some() => self.held.push((link.0, bytes)),
                Action::Send(link, bytes) => network.send(link.0, &bytes, self),
                Action::Close(link) => {
                    self.held.retain(|(other, _)| *other != link.0);
                    for waiting in self.unresolved.values_mut() {
                        waiting.retain(|(other, _)| *other != link.0);
                    }
                    network.close(link.0);
                }
                Action::Deliver(message) => self.bus.deliver(message, job),
            }
        }
        let timeout = Duration::from_millis((turn.deadline - machine.mono_millis()).0);
        turn.end(&saved, job);
        (timeout, saved)
    }

    fn dial_resolved(&mut self, network: &mut Network) {
        for (name, ip) in Vec::from_iter(self.resolver.answers()) {
            for (link, port) in self.unresolved.remove(&name).unwrap_or_default() {
                match ip {
                    Some(ip) => self.dial(link, (ip, port).into(), &name, network),
                    None => self.on_closed(link),
                }
            }
        }
    }

    fn dial(&mut self, link: u64, address: SocketAddr, host: &str, network: &mut Network) {
        let basis = Job { server: &self.server.state, host: &self.machine }.basis();
        let Config { bind_source_addr, tls, .. } = &basis.config;
        let stream = network.dial(address, host, bind_source_addr, tls.cluster);
        network.add(link, stream, self);
    }

    fn save(&mut self, text: &str, config: &Config) -> Result<(), ClusterSaveError> {
        let path = config.dir.join(&config.cluster_config_file);
        let saved = self.machine.replace_file(&path, text.as_bytes());
        let saved = saved.map_err(|error| ClusterSaveError(path, error));
        if let Err(failure) = &saved {
            self.bus.lock().request_save();
            if !self.has_failed_to_save {
                log::error!("The cluster bus is silent for now: {failure}");
            }
        }
        self.has_failed_to_save = saved.is_err();
        saved
    }
}

impl Handler for Links {
    const PEERS: Peers = Peers::ClusterNodes;

    fn on_accepted(&mut self, socket: &Socket) -> Result<u64, &'static str> {
        let ip = |address: SockAddr| Some(address.as_socket()?.ip().to_canonical());
        let ends = [socket.local_addr(), socket.peer_addr()].map(|end| end.ok().and_then(ip));
        let [Some(local), Some(remote)] = ends else { return Err("") };
        self.bus.lock().on_accepted(local, remote).map(|link| link.0).ok_or("")
    }

    fn on_connected(&mut self, link: u64, local: std::net::IpAddr) {
        self.bus.lock().on_connected(LinkId(link), local);
    }

    fn on_received(&mut self, link: u64, bytes: &[u8]) {
        self.bus.lock().on_received(LinkId(link), bytes);
    }

    fn on_input_ended(&mut self, _: u64) -> io::Result<()> {
        Err(ErrorKind::UnexpectedEof.into())
    }

    fn on_sent(&mut self, link: u64, len: usize) {
        self.bus.lock().on_sent(LinkId(link), len);
    }

    fn on_closed(&mut self, link: u64) {
        self.held.retain(|(other, _)| *other != link);
        self.bus.lock().on_closed(LinkId(link));
    }
}
