//! The context in which the engine runs a command, which administrative handlers get too.

use std::any::Any;

use super::conditions::Conditions;
use super::data::{Ctx, Outcome};
use super::jobs::Job;
use super::row::Handler;
use super::trial::Pending;
use super::{Row, ServerState};
use crate::base::sync::lock;
use crate::control::Config;
use crate::engine::basis::{Basis, Successors};
use crate::engine::error::{CmdError, CmdResult};
use crate::engine::host::Host;
use crate::engine::keyspace::{
    Caller, CommandTally, Count, KeyHint, Keyspace, PlannedKey, Prefetcher, Survey, Timed,
};
use crate::engine::session::Session;
use crate::protocol::resp::{Args, Replies};
use crate::protocol::spec::{Flag, Traits};

pub struct ServerCtx<'a> {
    pub db: Keyspace<'a>,
    pub reply: &'a mut Replies,
    pub config: &'a Config,
    pub basis: &'a Basis,
    pub caller: Caller,
    pub server: &'a ServerState,
    pub host: &'a dyn Host,
    /// The caller's connection, if the command runs on its router or its row carries it.
    pub session: Option<Session>,
    /// The running command is part of a transaction or a script.
    pub is_nested: bool,
    /// It was called by a script.
    pub is_in_script: bool,
    /// What `TIME` first gave the running script, for which time stands still.
    pub script_micros: Option<i64>,
    pub conditions: Conditions,
    /// Serves this core's connections for a moment, in the middle of a slow script. It
    /// returns false once the server is stopping.
    pub pump: &'a dyn Fn() -> bool,
    /// The running command is a visit, and may change the listeners although it has one shard.
    pub(in crate::engine) is_first_visitor: bool,
    /// What the running command's visit has gathered.
    pub(in crate::engine) gathered: Option<Box<Survey>>,
    /// On the stopwatch. See `exec::laps`.
    pub(super) lap_start: u64,
    row: Option<&'static Row>,
    /// Present while the running command is on trial.
    pub(super) pending: Option<Box<Pending>>,
    pub(super) successors: &'a Successors,
}

impl<'a> ServerCtx<'a> {
    #[inline]
    pub fn new(
        db: Keyspace<'a>,
        reply: &'a mut Replies,
        (basis, successors): (&'a Basis, &'a Successors),
        server: &'a ServerState,
        host: &'a dyn Host,
    ) -> Self {
        let (config, caller) = (&basis.config, Caller::default());
        Self {
            db,
            reply,
            config,
            basis,
            caller,
            server,
            host,
            session: None,
            is_nested: false,
            is_in_script: false,
            script_micros: None,
            conditions: Conditions::default(),
            pump: &|| true,
            is_first_visitor: false,
            gathered: None,
            lap_start: 0,
            row: None,
            pending: None,
            successors,
        }
    }

    #[inline]
    pub fn data(&mut self) -> Ctx<'_, 'a> {
        Ctx { db: &mut self.db, reply: self.reply, config: self.config }
    }

    #[inline]
    pub fn service<T: Any>(&self) -> &'a T {
        self.server.service()
    }

    pub fn job(&self) -> Job<'a> {
        Job { server: self.server, host: self.host }
    }

    #[inline]
    pub fn become_caller(&mut self, caller: Caller) {
        self.caller = caller;
        self.reply.switch_to(caller.protocol);
        self.db.act_for(&caller);
    }

    /// Runs a handler, and turns its failure into the reply. Returns the error's text.
    #[inline(always)]
    pub fn call(&mut self, row: &'static Row, args: Args) -> Result<Outcome, Box<[u8]>> {
        let start = self.reply.position();
        self.db.is_writing = row.flags.has(Flag::Write);
        let result = match row.handler {
            Handler::Data(handler) => handler(&mut self.data(), args),
            _ => self.call_with_server(row, args.spare()),
        };
        if self.db.effects.journal_on {
            self.follow_journal(row, args.spare());
        }
        result.map_err(|error| self.fail(start, row, error))
    }

    #[inline(never)]
    fn call_with_server(&mut self, row: &'static Row, args: Args) -> CmdResult<Outcome> {
        let outer = self.row.replace(row);
        let result = match row.handler {
            Handler::Data(handler) => handler(&mut self.data(), args),
            Handler::Server(handler) => handler(self, args),
            Handler::AllShards(handler) => self.all_shards().and_then(|ctx| handler(ctx, args)),
        };
        self.row = outer;
        result
    }

    /// Runs a command of a transaction or a script, whose arity has been checked. It never blocks.
    pub fn call_nested(
        &mut self,
        row: &'static Row,
        args: Args,
        planned: Option<PlannedKey>,
    ) -> Result<(), Box<[u8]>> {
        self.db.begin(planned);
        let (started, start) = (self.host.stopwatch(), self.reply.position());
        let outcome = self.call_without_waiting(row, args);
        let nanos = self.host.nanos_since(started);
        self.report(row, args, Some(nanos));
        if self.conditions.weighs_keys {
            self.server.services.telemetry.weigh_keys(self, row, args, nanos, start);
        }
        // The enclosing command is not journalled itself.
        self.db.begin(None);
        if let Some(session) = &self.session
            && session.caller != self.caller
        {
            self.become_caller(session.caller);
        }
        self.count(Count::Call(row.number, self.timed(nanos)));
        if let Err(text) = &outcome {
            self.count(Count::Failure(row.number));
            self.count(Count::Error(text.clone()));
        }
        outcome
    }

    /// As [`Self::call`], for a command of a transaction or a script.
    #[inline]
    pub fn call_without_waiting(&mut self, row: &'static Row, args: Args) -> Result<(), Box<[u8]>> {
        let was_nested = std::mem::replace(&mut self.is_nested, true);
        let outcome = self.call(row, args);
        self.is_nested = was_nested;
        match outcome? {
            Outcome::Done => {}
            Outcome::Blocked(_) if row.is(Traits::NULL_IF_EMPTY) => self.reply.null(),
            Outcome::Blocked(_) => self.reply.null_array(),
        }
        Ok(())
    }

    /// Runs a transaction's commands for the command `exec`. `open` gives each one's row and words.
    pub fn run_transaction<'c, C: AsRef<KeyHint>>(
        &mut self,
        exec: &Row,
        (commands, needs_all_shards): (&'c [C], bool),
        open: impl Fn(&'c C) -> (&'static Row, Args<'c>),
    ) {
        if self.pending.is_some() {
            self.db.begin_trial();
        }
        if needs_all_shards && self.db.shard_map().count() > 1 {
            self.db.shards()[0].key_tally.transactions_on_all_shards += 1;
        }
        self.reply.array(commands.len());
        let mut prefetcher = Prefetcher::start(&self.db, commands);
        for (index, command) in commands.iter().enumerate() {
            let (guess, (row, args)) = (prefetcher.advance_to(&self.db, index), open(command));
            if self.has_trial_failed() {
                return;
            } else if !self
                .restrictions()
                .is_some_and(|user| self.refuses_queued(exec, row, args, user))
            {
                // A read that finds its key by the guess would pass the trial by.
                let planned =
                    command.as_ref().planned(args, guess).filter(|_| !self.db.is_on_trial());
                _ = self.call_nested(row, args, planned);
            }
        }
    }

    /// A shard's tally, or the router's if the command has no shard.
    #[inline]
    pub(super) fn with_tally<T>(&mut self, count: impl FnOnce(&mut CommandTally) -> T) -> T {
        match self.db.shards().first_mut() {
            Some(shard) => count(&mut shard.command_tally),
            None => {
                count(&mut lock(&self.server.routers[self.caller.recipient.core.index()].commands))
            }
        }
    }

    #[inline]
    pub fn timed(&self, nanos: u64) -> Timed {
        Timed { nanos, is_tracked: self.config.latency_tracking }
    }

    /// The time since the last lap belongs to no command.
    #[inline]
    pub(in crate::engine) fn restart_lap(&mut self) {
        self.lap_start = self.host.stopwatch();
    }

    /// Ends a lap of a step, and says how long it took.
    #[inline]
    pub(in crate::engine) fn lap(&mut self) -> u64 {
        let now = self.host.stopwatch();
        let nanos = now.saturating_sub(std::mem::replace(&mut self.lap_start, now));
        self.db.shards()[0].command_tally.busy_nanos += nanos;
        nanos
    }

    #[cold]
    pub fn fail(&mut self, start: usize, row: &Row, error: CmdError) -> Box<[u8]> {
        let text: Box<[u8]> = error.text(&row.full_name).into();
        self.reply.truncate(start);
        self.reply.error(&text);
        // The append-only file has no connection, and so no id. A script may expect an error.
        if self.caller.is_trusted && self.caller.recipient.id != 0 && !self.is_in_script {
            self.server.services.replication.on_primary_failed(self.job(), self.basis, row, &text);
        }
        text
    }

    /// The command whose handler is running.
    pub fn row(&self) -> &'static Row {
        self.row.expect("only a handler asks for its row")
    }

    pub fn session(&mut self) -> CmdResult<&mut Session> {
        self.session.as_mut().ok_or(CmdError::Text("ERR This command is not allowed here"))
    }

    /// Ends a handler with the reply `OK`.
    #[inline]
    pub fn ok(&mut self) -> CmdResult<Outcome> {
        self.reply.ok();
        Ok(Outcome::Done)
    }

    /// The reply to a `HELP` subcommand, from the rows of its siblings.
    pub fn help(&mut self) -> CmdResult<Outcome> {
        self.row().write_help(self.server.commands.rows, self.reply);
        Ok(Outcome::Done)
    }
}
