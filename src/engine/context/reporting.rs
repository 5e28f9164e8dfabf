//! What follows a command besides its reply: `MONITOR`'s line, the slow log, and tracked reads.

use super::Row;
use super::jobs::Job;
use super::row::Route;
use super::server::ServerCtx;
use crate::control::Config;
use crate::engine::spike::Spike;
use crate::protocol::resp::{Args, OwnedArgs};
use crate::protocol::spec::{Flag, KeyFlag};

impl ServerCtx<'_> {
    /// `nanos` is how long it took, if it was timed.
    pub fn report(&mut self, row: &Row, args: Args, nanos: Option<u64>) {
        if self.conditions.is_monitored
            && !row.flags.has(Flag::SkipMonitor)
            && !row.flags.has(Flag::Admin)
        {
            self.server.services.telemetry.tell_monitors(self, row, args);
        }
        self.report_end(row, args, nanos);
    }

    /// For a command that blocked, which monitors have already seen.
    pub(super) fn report_end(&mut self, row: &Row, args: Args, nanos: Option<u64>) {
        let threshold = u64::try_from(self.config.slowlog_log_slower_than).ok();
        if let Some(micros) = nanos.map(|nanos| nanos / 1000)
            && threshold.is_some_and(|threshold| micros >= threshold)
            && !row.flags.has(Flag::SkipSlowlog)
            && self.db.effects.rank.begins_command()
        {
            self.log_as_slow(row, args, micros);
        }
        if let Some(nanos) = nanos {
            let spike = if row.flags.has(Flag::Fast) { Spike::FastCommand } else { Spike::Command };
            self.job().note_spike(spike, nanos, self.config);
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
    fn log_as_slow(&mut self, row: &Row, args: Args, micros: u64) {
        if self.pending.is_none() {
            return self.server.services.telemetry.log_as_slow(self, row, args, micros);
        }
        let (row, args) = (self.server.commands.row(row.number), OwnedArgs::from(args));
        self.do_once(move |ctx| ctx.log_as_slow(row, args.args(), micros));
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
