//! A sentinel, as a state machine without I/O: `docs/sentinel.md` describes the protocol.
//!
//! A turn is [`Sentinel::set_time`], any number of events through `on_*`, and then
//! [`Sentinel::poll`] until it gives nothing.
//!
//! Invariant: a vote counts, and leaves this process, only once the file that records it is on disk.

mod address;
mod clients;
mod commands;
mod contact;
mod election;
mod failover;
mod file;
mod gossip;
mod group;
mod link;
mod local;
mod metrics;
mod node;
mod placement;
mod report;
mod scripts;
mod settings;
#[cfg(test)]
mod simulator;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use self::clients::Clients;
use self::group::Group;
use self::local::{Importance, Local};
use crate::base::{Millis, MonoMillis};
use crate::control::Config;
use crate::control::acl::Users;
use crate::engine::host::Process;
use crate::engine::incidents::IncidentLog;
pub use file::{DIRECTIVES, PRESETS, SaveError, Saved};
pub use scripts::{Exit, ScriptId};

const TICK: Millis = Millis(100);
/// While a failover is near or under way, its timers are worth watching closely.
const URGENT_TICK: Millis = Millis(5);
const SAVE_RETRY: Millis = Millis(1000);

/// A connection in either direction. Numbers are never reused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId(pub u64);

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Put [`Sentinel::rewrite`] on disk, and call [`Sentinel::on_saved`] before polling again.
    Save,
    /// `host` is the name that `address` was found under.
    Connect {
        connection: ConnectionId,
        address: SocketAddr,
        host: String,
    },
    Send(ConnectionId, Vec<u8>),
    Close(ConnectionId),
    /// Answer with [`Sentinel::on_resolved`].
    Resolve(String),
    /// The program and its arguments. Answer with [`Sentinel::on_script_started`] if it starts,
    /// and in any case with [`Sentinel::on_script_ended`].
    RunScript(ScriptId, Vec<String>),
    KillScript(ScriptId),
    /// With this exit status.
    Exit(u8),
}

/// What commands ask of the operating system. Watching and failing over use none of it.
pub trait Environment {
    fn process(&self) -> Process;
    /// CPU time, outside the kernel and in it.
    fn process_times(&self) -> (Duration, Duration);
    fn unix_micros(&self) -> i64;
    fn is_executable(&self, path: &Path) -> bool;
    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>>;
    fn replace_file(&self, path: &Path, contents: &[u8]) -> io::Result<()>;
}

pub struct Sentinel {
    local: Local,
    groups: BTreeMap<Arc<str>, Group>,
    clients: Clients,
    users: Users,
    incidents: IncidentLog,
    environment: Box<dyn Environment>,
    /// Unlike the sentinel's ID, the run ID is new at each start.
    run_id: String,
    started: MonoMillis,
    next_tick: MonoMillis,
    /// Groups with news to act on before the next tick.
    to_advance: BTreeSet<Arc<str>>,
    /// Set while the file is behind because a save failed.
    save_retry: Option<MonoMillis>,
    /// Otherwise its file can never be replaced, and it votes from memory.
    keeps_state: bool,
}

impl Sentinel {
    pub fn new(
        config: Config,
        saved: Saved,
        environment: Box<dyn Environment>,
        seed: u64,
        now: MonoMillis,
    ) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let [run_id, new_id] = [(); 2].map(|()| (0..40).map(|_| rng.digit(16)).collect());
        let Saved { id, epoch, options, groups, users } = saved;
        let id = id.unwrap_or(new_id);
        log::info!("Sentinel ID is {id}");
        let mut local = Local { config, id, epoch, options, rng, now, ..Local::default() };
        // The ID may be new.
        local.must_save = true;
        let groups = groups.into_iter().map(|(name, saved)| {
            let group = Group::new(name.into(), saved, &mut local);
            (Arc::clone(&group.name), group)
        });
        Self {
            groups: groups.collect(),
            clients: Clients::new(&local.config),
            local,
            users,
            incidents: IncidentLog::default(),
            environment,
            run_id,
            started: now,
            next_tick: now,
            to_advance: BTreeSet::new(),
            save_retry: None,
            keeps_state: true,
        }
    }

    pub fn config(&self) -> &Config {
        &self.local.config
    }

    /// Begins a turn.
    pub fn set_time(&mut self, now: MonoMillis) {
        let local = &mut self.local;
        let stalled = now - local.now > local.timings.tilt_trigger;
        let is_over = |since: &mut MonoMillis| now - *since >= local.timings.tilt_period;
        local.now = now;
        if stalled {
            // Every timer has run out through no fault of the nodes.
            local.tilt_since = Some(now);
            local.tilts += 1;
            local.announce(Importance::Warning, "+tilt", "#tilt mode entered".into());
        } else if local.tilt_since.take_if(is_over).is_some() {
            local.announce(Importance::Warning, "-tilt", "#tilt mode exited".into());
        }
        self.clients.begin_turn();
    }

    /// When the next turn is due if nothing happens.
    pub fn deadline(&self) -> MonoMillis {
        if self.clients.has_postponed() { self.local.now } else { self.next_tick }
    }

    /// An outgoing connection is established, from `local_ip`.
    pub fn on_connected(&mut self, connection: ConnectionId, local_ip: IpAddr) {
        self.with_owner(connection, |group, local| group.on_connected(connection, local_ip, local));
    }

    pub fn on_received(&mut self, connection: ConnectionId, bytes: &[u8]) {
        self.clients.on_received(connection, bytes, &mut self.local);
        self.with_owner(connection, |group, local| group.on_received(connection, bytes, local));
    }

    /// The other end will send no more. A client still gets the replies to what it has sent.
    pub fn on_input_ended(&mut self, connection: ConnectionId) {
        self.clients.on_input_ended(connection);
        self.with_owner(connection, |group, local| group.on_closed(connection, local));
    }

    /// The socket has taken this many more bytes.
    pub fn on_sent(&mut self, connection: ConnectionId, bytes: usize) {
        self.clients.on_sent(connection, bytes);
    }

    /// The connection ended or could not be made.
    pub fn on_closed(&mut self, connection: ConnectionId) {
        self.clients.close(connection, &mut self.local);
        self.with_owner(connection, |group, local| group.on_closed(connection, local));
    }

    pub fn on_saved(&mut self, outcome: Result<(), SaveError>) {
        let must_retry = outcome.is_err() && self.keeps_state;
        match &outcome {
            Ok(()) => log::info!("Sentinel new configuration saved on disk"),
            Err(_) if !must_retry || self.save_retry.is_some() => {}
            Err(cause) => log::warn!("This sentinel will not vote until it can save: {cause}"),
        }
        if !must_retry {
            for group in self.groups.values_mut().filter(|group| !group.vote.is_durable) {
                group.vote.is_durable = true;
                self.to_advance.insert(Arc::clone(&group.name));
            }
        }
        self.save_retry = must_retry.then_some(self.local.now + SAVE_RETRY);
        self.clients.on_saved(outcome.is_ok());
    }

    pub fn do_without_file(&mut self) {
        self.keeps_state = false;
    }

    pub fn on_resolved(&mut self, host: &str, ip: Option<IpAddr>) {
        if self.local.names.learn(host, ip, self.local.now) {
            for group in self.groups.values_mut() {
                group.on_resolved(host, ip, &mut self.local);
            }
        }
        let mut waiting = std::mem::take(&mut self.local.unresolved_hellos);
        self.local.hellos.append(&mut waiting);
        self.clients.on_resolved();
    }

    pub fn on_script_started(&mut self, script: ScriptId, pid: u32) {
        self.local.on_script_started(script, pid);
    }

    pub fn on_script_ended(&mut self, script: ScriptId, exit: Exit) {
        self.local.on_script_ended(script, exit);
    }

    pub fn poll(&mut self) -> Option<Action> {
        // All the work first, so that one save covers it.
        while self.work() {}
        // Ahead of other actions, so that nobody hears of a state that a restart would forget.
        if std::mem::take(&mut self.local.must_save) {
            return Some(Action::Save);
        }
        self.local.actions.pop_front()
    }

    /// Does one piece of work, if there is any.
    fn work(&mut self) -> bool {
        if let Some(hello) = self.local.hellos.pop() {
            self.on_hello(hello);
        } else if let Some((channel, message)) = self.local.events.pop_front() {
            self.clients.publish(channel, &message);
        } else if let Some(name) = self.to_advance.pop_first() {
            if let Some(group) = self.groups.get_mut(&name) {
                group.advance(&mut self.local);
                if group.is_urgent(&self.local) {
                    self.next_tick = self.next_tick.min(self.local.now + URGENT_TICK);
                }
            }
        } else if self.local.now >= self.next_tick {
            self.tick();
        } else {
            return self.clients.flush_one(&mut self.local) || self.serve_one();
        }
        true
    }

    fn tick(&mut self) {
        let local = &mut self.local;
        self.next_tick = local.now + TICK;
        self.to_advance.extend(self.groups.keys().cloned());
        local.must_save |= self.save_retry.is_some_and(|at| local.now >= at);
        local.run_scripts();
        self.clients.tick(local);
    }

    fn with_owner(&mut self, link: ConnectionId, act: impl FnOnce(&mut Group, &mut Local)) {
        if let Some(group) = self.local.owners.get(&link).and_then(|it| self.groups.get_mut(it)) {
            act(group, &mut self.local);
            self.to_advance.insert(Arc::clone(&group.name));
        }
    }
}
