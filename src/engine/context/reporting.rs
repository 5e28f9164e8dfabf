//! What follows a command besides its reply: `MONITOR`'s line, the slow log, and tracked reads.

use super::Row;
use super::jobs::Job;
use super::row::Route;
use super::server::ServerCtx;
use crate::control::Config;
use crate::engine::session::{Awaited, AwaitingCall, Session};
use crate::engine::spike::Spike;
use crate::protocol::resp::{Args, OwnedArgs};
use crate::protocol::spec::{Flag, KeyFlag};

/// A command that has run.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub row: &'a Row,
    pub args: Args<'a>,
    pub client: u64,
}

impl Config {
    /// Whether a call of this length is for the slow log or the latency monitor.
    #[inline]
    pub fn is_slow(&self, nanos: u64) -> bool {
        // A threshold that is off comes out as the largest.
        nanos >= (self.slowlog_log_slower_than as u64).saturating_mul(1000)
            || nanos / 1_000_000 > self.latency_monitor_threshold.wrapping_sub(1)
    }
}

impl ServerCtx<'_> {
    /// `nanos` is how long it took, unless it is a piece of a command or has begun to wait.
    pub fn report(&mut self, row: &Row, args: Args, nanos: Option<u64>) {
        if self.conditions.is_monitored
            && !row.flags.has(Flag::SkipMonitor)
            && !row.flags.has(Flag::Admin)
        {
            self.server.services.telemetry.tell_monitors(self, row, args);
        }
        self.report_end(row, args, nanos);
    }

    /// If the reply of the command that has just run must wait, leaves counting it to its router.
    #[inline]
    pub(in crate::engine) fn leaves_count(&mut self, row: &Row, args: Args, nanos: u64) -> bool {
        let Some(Session { awaited: Some(awaited), awaiting_call, .. }) = &mut self.session else {
            return false;
        };
        let works_since = matches!(awaited, Awaited::Job(_)).then(|| self.host.stopwatch());
        let call = AwaitingCall { row: row.number, words: args.into(), nanos, works_since };
        *awaiting_call = Some(call.into());
        true
    }

    /// For a command that blocked, which monitors have already seen.
    pub(super) fn report_end(&mut self, row: &Row, args: Args, nanos: Option<u64>) {
        if let Some(nanos) = nanos.filter(|nanos| self.config.is_slow(*nanos)) {
            self.report_slow(Call { row, args, client: self.caller.recipient.id }, nanos);
        }
        // A script's keys are tracked as it reads them.
        if self.caller.tracks_reads
            && row.flags.has(Flag::ReadOnly)
            && !matches!(row.route, Route::Script(_))
        {
            self.track_keys(row, args);
        }
    }

    #[cold]
    pub(in crate::engine) fn report_slow(&mut self, call: Call, nanos: u64) {
        if self.pending.is_none() {
            return self.job().report_slow(call, nanos, self.session.as_ref(), self.config);
        }
        let (row, args) = (self.server.commands.row(call.row.number), OwnedArgs::from(call.args));
        let client = call.client;
        self.do_once(move |ctx| ctx.report_slow(Call { row, args: args.args(), client }, nanos));
    }

    fn track_keys(&mut self, row: &Row, args: Args) {
        let (client, limit) = (self.caller.recipient.id, self.config.tracking_table_max_keys);
        _ = row.find_keys(args, |index, flags| {
            if !flags.has(KeyFlag::NotKey) {
                self.db.track(args.at(index), client, limit);
            }
        });
    }
}

impl Job<'_> {
    /// `session` is its connection's, if that may be newer than the one in the register of clients.
    #[cold]
    pub fn report_slow(self, call: Call, nanos: u64, session: Option<&Session>, config: &Config) {
        let (flags, micros) = (call.row.flags, nanos / 1000);
        if u64::try_from(config.slowlog_log_slower_than).is_ok_and(|threshold| micros >= threshold)
            && !flags.has(Flag::SkipSlowlog)
        {
            self.server.services.telemetry.log_as_slow(self, (call, micros), session, config);
        }
        let spike = if flags.has(Flag::Fast) { Spike::FastCommand } else { Spike::Command };
        self.note_spike(spike, nanos, config);
    }

    #[inline]
    pub fn note_spike(self, spike: Spike, nanos: u64, config: &Config) {
        let (threshold, millis) = (config.latency_monitor_threshold, nanos / 1_000_000);
        if threshold > 0 && millis >= threshold {
            self.server.services.telemetry.note_spike(spike, millis, self.host);
        }
    }

    /// It reads the clock only if the latency monitor is on.
    #[inline]
    pub fn time<T>(self, spike: Spike, config: &Config, work: impl FnOnce() -> T) -> T {
        let started = (config.latency_monitor_threshold > 0).then(|| self.host.mono_nanos());
        let outcome = work();
        started.inspect(|started| self.note_spike(spike, self.host.mono_nanos() - started, config));
        outcome
    }
}
