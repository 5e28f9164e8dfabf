//! What follows a command besides its reply: `MONITOR`'s line, the slow log, and tracked reads.

use super::row::Route;
use super::{Ctx, Row};
use crate::base::words;
use crate::protocol::resp::Args;
use crate::protocol::spec::{Flag, KeyFlag};
use crate::services::telemetry::Spike;

impl Ctx<'_> {
    /// `nanos` is how long it took, if it was timed.
    pub fn report(&mut self, row: &Row, args: Args, nanos: Option<u64>) {
        if self.conditions.is_monitored
            && !row.flags.has(Flag::SkipMonitor)
            && !row.flags.has(Flag::Admin)
        {
            self.tell_monitors(row, args);
        }
        self.report_end(row, args, nanos);
    }

    /// For a command that blocked, which monitors have already seen.
    pub fn report_end(&mut self, row: &Row, args: Args, nanos: Option<u64>) {
        let threshold = u64::try_from(self.config.slowlog_log_slower_than).ok();
        if let Some(micros) = nanos.map(|nanos| nanos / 1000)
            && threshold.is_some_and(|threshold| micros >= threshold)
            && !row.flags.has(Flag::SkipSlowlog)
            && self.db.effects.rank.part == 0
        {
            self.log_as_slow(without_secrets(row, args), micros);
        }
        if let Some(nanos) = nanos {
            let spike = if row.flags.has(Flag::Fast) { Spike::FastCommand } else { Spike::Command };
            self.server.spikes.note(spike, nanos, self.config, self.host);
        }
        // A script's keys are tracked as it reads them.
        if self.caller.tracks_reads
            && row.flags.has(Flag::ReadOnly)
            && !matches!(row.route, Route::Script(_))
        {
            self.track_keys(row, args);
        }
    }

    /// A command that runs others calls this itself, first, and is flagged `SkipMonitor`.
    pub fn tell_monitors(&mut self, row: &Row, args: Args) {
        let Some(card) = self.server.clients.get(self.caller.recipient.id) else { return };
        let source = match (self.is_in_script, card.peer.address.strip_suffix(":0")) {
            (true, _) => "lua".into(),
            (_, Some(path)) if card.peer.over_unix_socket => format!("unix:{path}"),
            _ => card.peer.address.clone(),
        };
        let now = self.host.unix_micros();
        let (seconds, micros) = (now / 1_000_000, now % 1_000_000);
        let db = self.session.as_ref().map_or(self.caller, |session| session.caller).db;
        let mut line = format!("+{seconds}.{micros:06} [{db} {source}]").into_bytes();
        for word in without_secrets(row, args) {
            line.push(b' ');
            line.extend(words::quote(word).bytes());
        }
        line.extend(b"\r\n");
        let monitors = self.server.listeners.read().monitors.clone();
        self.db.effects.broadcast(monitors, line.into());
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

fn without_secrets<'a>(row: &Row, args: Args<'a>) -> impl ExactSizeIterator<Item = &'a [u8]> {
    let is_secret = move |index| row.secrets.is_some_and(|is_secret| is_secret(args, index));
    args.enumerate().map(move |(index, word)| if is_secret(index) { b"(redacted)" } else { word })
}
