//! A server of one shard that runs one command at a time, at the time it is told.

use std::rc::Rc;
use std::sync::Arc;

use super::stand_in::StandIn;
use crate::base::sync::lock;
use crate::base::{MonoMillis, ShardId, ShardSet, UnixMillis};
use crate::control::{Config, Control};
use crate::engine::basis::{Basis, Mode};
use crate::engine::core::{Core, Server};
use crate::engine::plan::Backlog;
use crate::engine::router::Action;
use crate::engine::session::Peer;
use crate::formats::rdb;
use crate::storage::table::{Entry, Kind};
use crate::storage::types::stream::{Id, Stream};
use crate::storage::types::{Str, Value};
use crate::{commands, services};

/// Every stored key, expired or not: its database, name, deadline and value.
pub(super) type State = Vec<(usize, Vec<u8>, Option<UnixMillis>, Vec<u8>)>;

pub(super) struct Solo {
    pub server: Arc<Server>,
    pub core: Core<Rc<StandIn>>,
    machine: Rc<StandIn>,
    /// All that each connection has been sent.
    pub output: Vec<Vec<u8>>,
}

impl Solo {
    pub(super) fn new(connections: usize) -> Self {
        let mut config = Config { save: Vec::new(), maxmemory: 1, ..Config::default() };
        config.skips_active_expiry = true;
        let basis = Basis::new(Control::new(config), Mode::default());
        let server = Arc::new(
            services::assemble(commands::table(), basis, (1, 1), &mut fastrand::Rng::with_seed(0))
                .unwrap(),
        );
        let machine = Rc::<StandIn>::default();
        let mut core = Core::new(ShardId(0), Arc::clone(&server), Rc::clone(&machine));
        for token in 0..connections {
            let peer = Peer { is_local: true, ..Peer::default() };
            core.router.on_accepted(token, peer, MonoMillis(0)).unwrap();
        }
        Self { server, core, machine, output: vec![Vec::new(); connections] }
    }

    pub(super) fn set_time(&self, now: UnixMillis) {
        // After a reading from far ahead, any time counts as a step of the clock.
        self.machine.wall_time.set(UnixMillis(now.0 + 1_000_000_000));
        self.server.wall_clock.read(&self.machine);
        self.machine.wall_time.set(now);
    }

    /// Puts it just before or after the end of its last pause.
    pub(super) fn set_paused(&self, is_paused: bool) {
        let pause = self.server.state.basis.current().mode.pause;
        pause.inspect(|pause| self.machine.uptime_millis.set(pause.until.0 - u64::from(is_paused)));
    }

    /// For its next call.
    pub(super) fn back_up(&mut self) {
        self.core.router.backlog =
            Some(Backlog { shards: ShardSet::default(), awaits_commit: true });
    }

    pub(super) fn set_full(&self, is_full: bool) {
        self.machine.fullness.set(u8::from(is_full).into());
    }

    pub(super) fn basis_version(&self) -> u64 {
        self.server.state.basis.current().version
    }

    /// Gives the reply, with any pushes that the command causes for its own connection.
    pub(super) fn call(&mut self, caller: usize, request: &[u8]) -> &[u8] {
        let start = self.output[caller].len();
        self.core.router.on_received(caller, request);
        loop {
            self.core.turn(&mut |_| true);
            while let Some(Action::Send { token, chunk, .. }) = self.core.router.next_action() {
                self.output[token].extend(chunk.pieces_from(0).flatten());
                self.core.router.on_sent(token, chunk);
            }
            if !self.core.router.has_holds() {
                return &self.output[caller][start..];
            }
        }
    }

    pub(super) fn state(&self) -> State {
        state_of(&self.server)
    }
}

pub(super) fn state_of(server: &Server) -> State {
    let mut state = State::new();
    for cell in &server.shards {
        for (db, database) in lock(&cell.shard).databases_in_use() {
            database.keys.iter().for_each(|entry| {
                state.push((db, entry.key().into(), entry.deadline(), contents(entry)));
            });
        }
    }
    state.sort();
    state
}

fn contents(entry: &Entry) -> Vec<u8> {
    match entry.kind() {
        Kind::String => Str::view(entry).bytes().into(),
        // Its dump also has the times at which consumers were seen, which no replica is told.
        Kind::Stream => {
            let stream = Stream::view(entry);
            let messages = stream.log().iter_from(Id::MIN).map(|message| message.id);
            let groups = stream.groups().iter().map(|(name, group)| {
                let pending = group.pending().iter().map(|(id, it)| (id, &it.owner, it.deliveries));
                (name, group.last_id, Vec::from_iter(pending))
            });
            format!("{:?}", (Vec::from_iter(messages), Vec::from_iter(groups))).into()
        }
        _ => rdb::dump(entry, &Config::default().rdb_options()),
    }
}

#[test]
fn protected_mode_admits_only_local_clients_while_the_default_user_has_no_password() {
    let mut solo = Solo::new(1);
    for (rule, is_admitted) in [("on", false), (">secret", true), ("nopass", false)] {
        assert_eq!(solo.call(0, format!("ACL SETUSER default {rule}\r\n").as_bytes()), b"+OK\r\n");
        let outcome = solo.core.router.on_accepted(1, Peer::default(), MonoMillis(0));
        assert_eq!(outcome.is_ok(), is_admitted, "{rule}");
    }
}
