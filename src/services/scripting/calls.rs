//! A script's run as the server sees it: what it may call, and what happens when it takes long.

use std::sync::Arc;

use super::busy::ScriptRun;
use super::reach::Footprint;
use super::state::{PerShard, Scripts};
use crate::base::Slot;
use crate::base::fault::{Fault, injected};
use crate::control::{Cause, Confinement, ScriptFacts, ScriptFlags, ShardUse};
use crate::engine::admission::Admission;
use crate::engine::journal::Reach;
use crate::engine::keyspace::{Caller, Count, KeyHint};
use crate::engine::prelude::*;
use crate::engine::session::Session;
use crate::protocol::spec::{Category, Flag};
use crate::services::scripting::interpreter::{
    CallOptions, ErrorText, Handle, Invocation, JsonSettings, KILLED, Purpose, Server, Traces, Vm,
};
use crate::storage::table::Position;

/// From then on, the core that runs a script also serves its connections, once a millisecond.
const SLOW: Millis = Millis(3);

/// A script that is ready to run.
pub(super) struct ScriptCall<'a> {
    /// The command that runs it.
    pub args: Args<'a>,
    pub purpose: Purpose,
    pub function: &'a Handle,
    pub invocation: Invocation<'a>,
    pub facts: ScriptFacts,
    pub shard_use: &'a ShardUse,
    /// Where its interpreter is kept.
    pub own: &'a PerShard,
}

/// Monitors see a script before the commands that it calls.
#[inline]
pub fn announce_script(ctx: &mut ServerCtx, args: Args) {
    if ctx.conditions.is_monitored {
        ctx.server.services.telemetry.tell_monitors(ctx, ctx.row(), args);
    }
}

/// `replies` is an empty buffer for the script's commands.
pub(super) fn run_script(
    ctx: &mut ServerCtx,
    vm: &mut Vm,
    replies: &mut Replies,
    call: &ScriptCall,
) -> CmdResult<Outcome> {
    admit_script(ctx, call)?;
    let is_checked =
        ctx.db.shard_map().count() > 1 && call.facts.confinement != Confinement::Proved;
    let mut footprint = is_checked.then(|| Footprint::new(ctx, call.invocation.keys));
    if call.facts.confinement == Confinement::Impossible
        && footprint.as_mut().is_some_and(|it| !it.reach_everywhere(ctx, Cause::LibraryState))
    {
        return Ok(Outcome::Done);
    }
    // What a script selects is its own, so it gets neither its caller's connection nor buffer.
    let (caller, session) = (ctx.caller, ctx.session.take());
    std::mem::swap(ctx.reply, replies);
    (ctx.is_in_script, ctx.script_micros) = (true, None);
    let slot = ctx.slot_of_script(call.invocation.keys);
    let (has_written, watch, busy, generator) = Default::default();
    let mut run = Run { ctx, call, slot, footprint, has_written, watch, busy, generator };
    let start = replies.position();
    let mut has_failed = vm.run(call.function, &call.invocation, &mut run, replies);
    run.leave(&vm.traces());
    let Run { busy, footprint, .. } = run;
    if let Some(busy) = &busy {
        ctx.service::<Scripts>().busy.leave(busy);
        // Another core may have killed it since it last looked. It has not written, and is not retried.
        if busy.is_killed() && (!has_failed || ctx.has_trial_failed()) {
            ctx.let_trial_stand();
            replies.truncate(start);
            replies.error(KILLED);
            ctx.count(Count::Error(KILLED.as_bytes().into()));
            has_failed = true;
        }
    }
    if !ctx.has_trial_failed() {
        call.shard_use.note_end(busy.is_none());
    }
    footprint.into_iter().for_each(|footprint| footprint.end(ctx, call.shard_use));
    ctx.reply.clear();
    std::mem::swap(ctx.reply, replies);
    (ctx.is_in_script, ctx.session) = (false, session);
    ctx.become_caller(caller);
    if has_failed {
        ctx.count(Count::Failure(ctx.row().number));
    }
    call.own.vm_bytes[call.purpose as usize].set(vm.used_bytes() as u64);
    Ok(Outcome::Done)
}

/// Whether the script came by one of the `_RO` commands.
fn is_read_only(ctx: &ServerCtx) -> bool {
    ctx.row().flags.has(Flag::ReadOnly)
}

/// The checks on a script as a whole. Only one with flags has promised anything.
fn admit_script(ctx: &ServerCtx, call: &ScriptCall) -> CmdResult {
    let Some(flags) = call.facts.flags.filter(|_| !ctx.caller.is_trusted) else {
        return if ctx.conditions.is_stale {
            Err(ctx.server.services.replication.stale_refusal())
        } else {
            Ok(())
        };
    };
    Err(if ctx.config.cluster_enabled && flags.contains(ScriptFlags::NO_CLUSTER) {
        CmdError::Text("ERR Can not run script on cluster, 'no-cluster' flag is set.")
    } else if is_read_only(ctx) && !flags.contains(ScriptFlags::NO_WRITES) {
        CmdError::Text("ERR Can not execute a script with write flag using *_ro command.")
    } else if ctx.conditions.is_stale && !flags.contains(ScriptFlags::ALLOW_STALE) {
        CmdError::Text(
            "MASTERDOWN Link with MASTER is down, replica-serve-stale-data is set to 'no' and \
             'allow-stale' flag is not set on the script.",
        )
    } else if ctx.conditions.is_out_of_memory && flags.may_grow() && !ctx.is_nested {
        CmdError::OutOfMemory
    } else if ctx.conditions.is_out_of_memory && flags.may_grow() {
        CmdError::Text(
            "OOM allow-oom flag is not set on the script, can not run it when used memory > \
             'maxmemory'",
        )
    } else {
        return Ok(());
    })
}

struct Run<'r, 'a> {
    ctx: &'r mut ServerCtx<'a>,
    call: &'r ScriptCall<'r>,
    /// In cluster mode, that of its keys so far.
    slot: Option<Slot>,
    footprint: Option<Footprint>,
    has_written: bool,
    /// When it was first asked whether to stop, which spares short scripts the clock, and when it
    /// last served connections.
    watch: Option<(MonoMillis, MonoMillis)>,
    busy: Option<Arc<ScriptRun>>,
    /// The state of `math.random` that it took over from earlier scripts.
    generator: Option<u64>,
}

impl Run<'_, '_> {
    /// Admission, and then the checks that depend on what the script has done so far.
    #[inline]
    fn admit(&mut self, row: &'static Row, args: Args, key: KeyHint) -> CmdResult {
        let flags = self.call.facts.flags;
        let is_read_only = is_read_only(self.ctx)
            || flags.is_some_and(|flags| flags.contains(ScriptFlags::NO_WRITES));
        // A script that has begun to write, or was admitted by its flags, must be able to finish.
        Admission::of_script(self.ctx, is_read_only, self.has_written || flags.is_some())
            .check(row, args)?;
        if self
            .footprint
            .as_mut()
            .is_some_and(|footprint| !footprint.allows(self.ctx, row, args, key))
        {
            return Err(CmdError::NotHeld);
        }
        let is_write = row.flags.has(Flag::Write);
        let crosses_slots =
            flags.is_none_or(|flags| flags.contains(ScriptFlags::ALLOW_CROSS_SLOT_KEYS));
        if self.ctx.config.cluster_enabled {
            self.ctx.route_call(row, args, crosses_slots, &mut self.slot)?;
        }
        if is_write && self.busy.as_ref().is_some_and(|busy| !busy.begin_writing()) {
            return Err(CmdError::Text(KILLED));
        }
        self.has_written |= is_write;
        Ok(())
    }

    /// Whether it is to be undone, and so need not go on.
    #[inline]
    fn has_outgrown_trial(&mut self) -> bool {
        // A busy script that began again could not be killed until it was busy once more.
        if self.ctx.is_trial_too_large() && !(self.busy.is_some() && self.ctx.shrink_trial()) {
            self.reach_everywhere(Cause::TooMuchToUndo);
        }
        self.ctx.has_trial_failed()
    }

    /// Whether the script holds every shard. If not, its trial has failed.
    #[cold]
    fn reach_everywhere(&mut self, cause: Cause) -> bool {
        let is_only_shard = self.ctx.db.shard_map().count() == 1;
        let new = || Footprint::new(self.ctx, self.call.invocation.keys);
        is_only_shard || self.footprint.get_or_insert_with(new).reach_everywhere(self.ctx, cause)
    }

    /// Whether later scripts may see `traces`. If not, its trial has failed.
    #[inline]
    fn may_leave(&mut self, traces: &Traces) -> bool {
        if traces.has_changed_library && !injected(Fault::LibraryStatePerShard) {
            self.reach_everywhere(Cause::LibraryState)
        } else if traces.json.is_some_and(|json| json != self.json_settings()) {
            injected(Fault::SettingsChangeOutOfOrder) || self.reach_everywhere(Cause::JsonSetting)
        } else {
            true
        }
    }

    /// Hands on to later scripts what this one has left, unless it is to be undone.
    #[inline]
    fn leave(&mut self, traces: &Traces) {
        let scripts = self.ctx.service::<Scripts>();
        if self.may_leave(traces)
            && let Some(json) = traces.json.filter(|json| *json != self.json_settings())
        {
            scripts.json[self.call.purpose as usize].set(json);
        }
        if let Some(generator) = traces.generator {
            let handover = scripts.generator.hand_on(self.generator, generator);
            self.ctx.if_undone(|ctx| ctx.service::<Scripts>().generator.take_back(handover));
        }
    }

    #[cold]
    fn refuse(&mut self, row: Option<&Row>, error: &CmdError) -> ErrorText {
        let text = error.text("");
        self.ctx.log_if_denied(self.ctx.row(), error);
        if let Some(row) = row {
            self.ctx.count(Count::Rejection(row.number));
        }
        self.count_error(&text);
        text.into()
    }

    fn become_busy(&mut self, started: MonoMillis) -> Arc<ScriptRun> {
        let ScriptCall { purpose, invocation, args, .. } = self.call;
        let run = Arc::new(ScriptRun::new(*purpose, invocation.name, *args, started));
        if self.has_written {
            run.begin_writing();
        }
        // First, so that whoever reads the line can kill the script.
        self.ctx.service::<Scripts>().busy.enter(&run);
        log::warn!(
            "Slow script detected: still in execution after {} milliseconds. You can try killing \
             the script using the {} KILL command. Script name is: {}.",
            self.ctx.config.busy_reply_threshold,
            run.command_name(),
            invocation.name.escape_ascii()
        );
        run
    }
}

impl Server for Run<'_, '_> {
    fn call(&mut self, args: Args, options: CallOptions) -> Result<&Replies, ErrorText> {
        if self.has_outgrown_trial() {
            return Err(CmdError::NotHeld.text("").into());
        }
        let Ok(row) = self.ctx.server.names.resolve(args) else {
            let error = CmdError::Text("ERR Unknown Redis command called from script");
            return Err(self.refuse(None, &error));
        };
        let key = KeyHint::new(args, row.first_key(args), 0, self.ctx.db.shard_map());
        self.admit(row, args, key).map_err(|error| self.refuse(Some(row), &error))?;
        let ctx = &mut *self.ctx;
        ctx.reply.clear();
        ctx.reply.switch_to(options.protocol);
        if row.categories.has(Category::Connection) {
            let caller = Caller { protocol: options.protocol, ..ctx.caller };
            ctx.session = Some(Session { caller, ..Session::default() });
        }
        ctx.db.effects.reach.set(Reach::AOF, !options.skips_aof);
        ctx.db.effects.reach.set(Reach::REPLICAS, !options.skips_replicas);
        let outcome = ctx.call_nested(row, args, key.planned(args, Position::nowhere()));
        ctx.db.effects.reach = Reach::all();
        ctx.session = None;
        outcome.map(|()| &*ctx.reply)
    }

    fn permits(&mut self, args: Args) -> Result<bool, ErrorText> {
        let refusal = match self.ctx.server.names.resolve(args) {
            Ok(row) if row.arity.allows(args.len()) => {
                let permits = |user| self.ctx.server.commands.permits(row, args, user);
                return Ok(self.ctx.restrictions().is_none_or(permits));
            }
            Ok(_) => "ERR Wrong number of args for redis.acl_check_cmd()",
            Err(_) => "ERR Invalid command passed to redis.acl_check_cmd()",
        };
        Err(refusal.as_bytes().into())
    }

    fn count_error(&mut self, text: &[u8]) {
        self.ctx.count(Count::Error(text.into()));
    }

    fn log(&mut self, level: log::Level, line: String) {
        self.ctx.do_once(move |_| log::log!(level, "{line}"));
    }

    fn should_stop(&mut self, so_far: &Traces) -> bool {
        if self.has_outgrown_trial() {
            return true;
        }
        let (now, threshold) = (self.ctx.host.mono_millis(), self.ctx.config.busy_reply_threshold);
        let (started, pumped) = *self.watch.get_or_insert((now, now));
        let is_busy = threshold > 0 && now - started >= Millis(threshold);
        if !is_busy && now - started < SLOW || now == pumped {
            return false;
        }
        // A trial that was killed and then retried would have to be killed again.
        if is_busy && !self.may_leave(so_far) {
            return true;
        }
        // Early, so that beginning again hardly delays `BUSY`.
        let may_be_busy_soon = threshold > 0 && now - started >= Millis(threshold / 10);
        if may_be_busy_soon
            && self.ctx.is_nested
            && self.ctx.db.is_on_trial()
            && !self.reach_everywhere(Cause::SlowInTransaction)
        {
            return true;
        }
        self.watch = Some((started, now));
        if is_busy && self.busy.is_none() {
            self.busy = Some(self.become_busy(started));
        }
        if (self.ctx.pump)() {
            return self.busy.as_ref().is_some_and(|busy| busy.is_killed());
        }
        // The server is stopping, and half a script must not reach the journal.
        self.ctx.server.journal.end();
        true
    }

    fn json_settings(&self) -> JsonSettings {
        self.ctx.service::<Scripts>().json[self.call.purpose as usize].get()
    }

    fn take_generator(&mut self) -> Option<u64> {
        self.generator = self.ctx.service::<Scripts>().generator.take();
        self.generator
    }

    fn mono_nanos(&self) -> u64 {
        self.ctx.host.mono_nanos()
    }
}
