//! A whole server on one thread.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use fastrand::Rng;
use slotwise::base::{Clock, ShardId};
use slotwise::commands;
use slotwise::control::config::Access;
use slotwise::control::{Config, Control};
use slotwise::engine::basis::{Basis, Mode};
use slotwise::engine::context::Job;
use slotwise::engine::core::{Core, Server};
use slotwise::engine::router::Action;
use slotwise::engine::session::Peer;
use slotwise::protocol::resp::client::write_command;
use slotwise::services::{self, lifecycle};

use super::CONNECTIONS;
use super::machine::Machine;
use super::support::Value;

const START_MILLIS: u64 = 1_700_000_000_000;
/// A job may need a few polls before the cores hear from it again.
const QUIET_PASSES: usize = 3;
const PASS_LIMIT: usize = 100_000;

/// What an inventory asks about each key, beyond the digest of its value.
const QUESTIONS: &[(&str, &str)] = &[
    ("PEXPIRETIME", ""),
    ("HPEXPIRETIME", "FIELDS 3 f g h"),
    ("XINFO GROUPS", ""),
    ("XPENDING", "g"),
    ("BF.SCANDUMP", "1"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Snapshot,
    Journal,
}

pub struct InProcess {
    server: Arc<Server>,
    machine: Machine,
    cores: Vec<Core<Machine>>,
    jobs: Vec<Pin<Box<dyn Future<Output = ()>>>>,
    /// Each connection's present token, unless the server has hung up.
    tokens: [Option<usize>; CONNECTIONS],
    next_token: usize,
    output: [Vec<u8>; CONNECTIONS],
}

impl InProcess {
    pub fn empty(shards: usize) -> Self {
        let machine = Machine::default();
        machine.uptime_millis.set(START_MILLIS);
        Self::start(shards, machine, Source::Journal)
    }

    /// A server of another shard count that has loaded this one's files, and has its time.
    pub fn copy(&self, source: Source) -> Self {
        let mut copy = Self::start(self.cores.len() - 1, self.machine.with_copy_of_disk(), source);
        copy.pass(self.machine.uptime_millis.get());
        copy
    }

    fn start(shards: usize, machine: Machine, source: Source) -> Self {
        let mut config = Config {
            dir: "/".into(),
            save: Vec::new(),
            appendonly: source == Source::Journal,
            enable_debug_command: Access::Yes,
            proto_max_bulk_len: 1 << 20,
            ..Config::default()
        };
        if source == Source::Snapshot {
            // As in Redis, a score of -0 loses its sign in a small sorted set.
            config.zset_max_listpack_entries = 0;
        }
        // When an idle shard gets round to an expired key depends on the number of shards.
        let basis = Basis::new(
            Control::new(Config { skips_active_expiry: true, ..config }),
            Mode { is_loading: true, ..Mode::default() },
        );
        let server = Arc::new(
            services::assemble(commands::table(), basis, (shards, 4), &mut Rng::with_seed(0))
                .unwrap(),
        );
        let cores = ShardId::all(shards).map(|id| Core::new(id, server.clone(), machine.clone()));
        let (cores, (jobs, tokens, next_token, output)) = (cores.collect(), Default::default());
        let mut this = Self { server, machine, cores, jobs, tokens, next_token, output };
        let job = Job { server: &this.server.state, host: &this.machine };
        job.start("start-up", async |job| lifecycle::start_up(job).await.expect("the files load"));
        this.settle();
        assert!(!this.server.state.basis.current().mode.is_loading, "loading is stuck");
        (0..CONNECTIONS).for_each(|connection| this.reconnect(connection));
        this
    }

    pub fn reconnect(&mut self, connection: usize) {
        let core = connection % self.cores.len();
        if let Some(token) = self.tokens[connection].take() {
            self.cores[core].router.on_input_ended(token);
            self.settle();
        }
        let (token, now) = (self.next_token, self.machine.mono_millis());
        let peer = Peer { is_local: true, ..Peer::default() };
        let accepted = self.cores[core].router.on_accepted(token, peer, now);
        (self.tokens[connection], self.next_token) = (accepted.is_ok().then_some(token), token + 1);
    }

    pub fn send(&mut self, connection: usize, bytes: &[u8]) {
        let core = connection % self.cores.len();
        if let Some(token) = self.tokens[connection] {
            self.cores[core].router.on_received(token, bytes);
            self.settle();
        }
    }

    pub fn take_output(&mut self, connection: usize) -> Vec<u8> {
        std::mem::take(&mut self.output[connection])
    }

    pub fn pass(&mut self, millis: u64) {
        self.machine.uptime_millis.update(|uptime| uptime + millis);
        self.settle();
    }

    pub fn save(&mut self) {
        assert_eq!(self.call("SAVE", None, ""), Value::ok());
    }

    /// Replies that are the same from any two servers with the same data.
    pub fn inventory(&mut self) -> Vec<(String, Value)> {
        let ask = |question: &str| (question.to_owned(), self.call(question, None, ""));
        let mut replies = Vec::from(["DEBUG DIGEST", "FUNCTION DUMP"].map(ask));
        for db in 0..3 {
            self.call(&format!("SELECT {db}"), None, "");
            let mut keys = self.call("KEYS *", None, "").items().to_vec();
            keys.sort();
            for (key, (name, rest)) in
                keys.iter().flat_map(|key| QUESTIONS.iter().map(move |it| (key, it)))
            {
                let reply = self.call(name, Some(key.bytes()), rest);
                if !matches!(reply, Value::Error(_)) {
                    replies.push((format!("{name} {key:?} in {db}"), reply));
                }
            }
        }
        replies
    }

    fn call(&mut self, name: &str, key: Option<&[u8]>, rest: &str) -> Value {
        let [name, rest] = [name, rest].map(|text| text.split_whitespace().map(str::as_bytes));
        let mut request = Vec::new();
        write_command(&mut request, &Vec::from_iter(name.chain(key).chain(rest)));
        self.take_output(0);
        self.send(0, &request);
        Value::read(&mut &self.take_output(0)[..]).expect("the server replies")
    }

    /// Runs cores and jobs in turn, until all of them wait for input or for the clock.
    fn settle(&mut self) {
        let mut quiet = 0;
        for _ in 0..PASS_LIMIT {
            if quiet == QUIET_PASSES || self.machine.has_stopped.get() {
                return;
            }
            self.poll_jobs();
            let busy = (0..self.cores.len()).filter(|&core| self.turn(core)).count();
            quiet = if busy > 0 { 0 } else { quiet + 1 };
        }
        panic!("the server never comes to rest");
    }

    fn poll_jobs(&mut self) {
        self.jobs.extend(self.machine.spawned.take().into_iter().map(|work| {
            let host = self.machine.clone();
            Box::pin(async move { work(&host).await }) as _
        }));
        let mut context = Context::from_waker(Waker::noop());
        self.jobs.retain_mut(|job| job.as_mut().poll(&mut context).is_pending());
    }

    /// Whether the core had anything to do.
    fn turn(&mut self, index: usize) -> bool {
        let core = &mut self.cores[index];
        let is_idle = core.try_sleep();
        if is_idle {
            core.rise();
        }
        core.turn(&mut |_| true);
        let owner = |tokens: &[_], token| tokens.iter().position(|one| *one == Some(token));
        while let Some(action) = core.router.next_action() {
            if let Action::Send { token, chunk, .. } = action {
                if let Some(connection) = owner(&self.tokens, token) {
                    self.output[connection].extend(chunk.pieces_from(0).flatten());
                }
                core.router.on_sent(token, chunk);
            } else if let Action::Close(token) = action {
                owner(&self.tokens, token)
                    .into_iter()
                    .for_each(|closed| self.tokens[closed] = None);
            }
        }
        !is_idle
    }
}
