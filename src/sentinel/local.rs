//! What all of a sentinel's groups share: its identity, the time, and the way out for actions.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::address::Names;
use super::gossip::Hello;
use super::scripts::Scripts;
use super::settings::{Options, Timings};
use super::{Action, ConnectionId};
use crate::base::{Millis, MonoMillis};
use crate::control::Config;

/// Numbers elections, and the configurations that their winners make.
pub(super) type Epoch = i64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Importance {
    /// Only logged.
    Debug,
    Notice,
    /// Also given to the notification script.
    Warning,
}

/// Where `SENTINEL SIMULATE-FAILURE` makes the process exit.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Crashes {
    pub after_election: bool,
    pub after_promotion: bool,
}

/// The default has no ID and an unseeded `rng`, so a sentinel brings its own.
#[derive(Default)]
pub(super) struct Local {
    pub config: Config,
    pub id: String,
    pub epoch: Epoch,
    /// The last epoch that this sentinel began itself, and when.
    pub own_epoch: Option<(Epoch, MonoMillis)>,
    pub options: Options,
    pub timings: Timings,
    pub crashes: Crashes,
    pub now: MonoMillis,
    pub rng: fastrand::Rng,
    pub tilt_since: Option<MonoMillis>,
    pub tilts: u64,
    pub names: Names,
    pub scripts: Scripts,
    pub must_save: bool,
    pub actions: VecDeque<Action>,
    /// Channels and messages for subscribers.
    pub events: VecDeque<(&'static str, String)>,
    pub hellos: Vec<Hello>,
    /// Hellos that wait for a name to be looked up.
    pub unresolved_hellos: Vec<Hello>,
    /// The group of each outgoing connection.
    pub owners: BTreeMap<ConnectionId, Arc<str>>,
    /// How many connection IDs have been given out.
    pub connections: u64,
}

impl Local {
    pub fn new_connection(&mut self) -> ConnectionId {
        self.connections += 1;
        ConnectionId(self.connections)
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub fn since(&self, then: MonoMillis) -> Millis {
        self.now - then
    }

    /// Whether `period` has passed since `last`, or there was no last time.
    pub fn is_due(&self, last: Option<MonoMillis>, period: Millis) -> bool {
        last.is_none_or(|last| self.since(last) >= period)
    }

    pub fn is_tilted(&self) -> bool {
        self.tilt_since.is_some()
    }

    /// Logs an event, and publishes it on the channel of its name.
    pub fn announce(&mut self, importance: Importance, event: &'static str, message: String) {
        match importance {
            Importance::Debug => return log::trace!("{event} {message}"),
            Importance::Notice => log::info!("{event} {message}"),
            Importance::Warning => log::warn!("{event} {message}"),
        }
        self.events.push_back((event, message));
    }
}
