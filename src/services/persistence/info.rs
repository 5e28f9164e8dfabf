//! `INFO persistence`.

use super::Purpose;
use super::status::{Attempts, Persistence};
use crate::engine::context::ServerCtx;
use crate::engine::keyspace::Survey;
use crate::protocol::Report;

pub fn report(ctx: &mut ServerCtx, survey: &Survey, out: &mut Report) {
    let (changes, now) = (survey.changes(), ctx.host.mono_millis());
    let (persistence, aof) = (ctx.service::<Persistence>(), ctx.server.journal.aof_report());
    let status = persistence.status();
    let word = |is_ok: bool| if is_ok { "ok" } else { "err" };
    let last_seconds = |of: Attempts| of.last.map_or(-1, |(_, took)| took.whole_seconds() as i64);
    let seconds_if = |is_meant: fn(Purpose) -> bool| {
        let running = status.running.filter(|(purpose, _)| is_meant(*purpose));
        running.map(|(_, since)| (now - since).whole_seconds() as i64)
    };
    let (saving, rewriting) =
        (seconds_if(Purpose::shows_as_save), seconds_if(|it| it == Purpose::Rewrite));
    let is_about_to_save = status.is_save_scheduled && rewriting.is_none();
    let is_loading_aside =
        seconds_if(|it| it == Purpose::Load).is_some() && !ctx.basis.mode.is_loading;

    out.field("loading", u8::from(ctx.basis.mode.is_loading));
    out.field("async_loading", u8::from(is_loading_aside));
    // What a snapshot holds apart from the data is what a fork would have had to copy.
    let feed = &persistence.feed;
    out.field("current_cow_peak", if status.running.is_some() { feed.peak_bytes() } else { 0 });
    out.field("current_cow_size", feed.held_bytes());
    out.zeros(&["current_cow_size_age"]);
    let (written, keys) = (feed.written_keys.get(), feed.keys.get());
    let percent = 100.0 * written as f64 / keys.max(1) as f64;
    out.field("current_fork_perc", format_args!("{percent:.2}"));
    out.field("current_save_keys_processed", written);
    out.field("current_save_keys_total", keys);
    out.field("rdb_changes_since_last_save", changes - status.saved_changes);
    out.field("rdb_bgsave_in_progress", u8::from(saving.is_some() || is_about_to_save));
    out.field("rdb_last_save_time", status.saved_at.0 / 1000);
    out.field("rdb_last_bgsave_status", word(!ctx.server.services.persistence.has_save_failed()));
    out.field("rdb_last_bgsave_time_sec", last_seconds(status.saves));
    out.field("rdb_current_bgsave_time_sec", saving.unwrap_or(-1));
    out.field("rdb_saves", status.saves.count);
    out.field("rdb_saves_consecutive_failures", status.saves.failures);
    out.field("rdb_last_cow_size", status.saves.peak_bytes);
    out.field("rdb_last_load_keys_expired", status.keys_expired);
    out.field("rdb_last_load_keys_loaded", status.keys_loaded);
    out.field("aof_enabled", u8::from(ctx.config.appendonly));
    out.field("aof_rewrite_in_progress", u8::from(rewriting.is_some()));
    out.field("aof_rewrite_scheduled", u8::from(status.is_rewrite_scheduled));
    out.field("aof_last_rewrite_time_sec", last_seconds(status.rewrites));
    out.field("aof_current_rewrite_time_sec", rewriting.unwrap_or(-1));
    out.field("aof_last_bgrewrite_status", word(status.rewrites.failures == 0));
    out.field("aof_rewrites", status.rewrites.count);
    out.field("aof_rewrites_consecutive_failures", status.rewrites.failures);
    out.field("aof_last_write_status", word(aof.fault.is_none()));
    out.field("aof_last_cow_size", status.rewrites.peak_bytes);
    out.zeros(&["module_fork_in_progress", "module_fork_last_cow_size"]);
    out.field("slotwise_snapshot_buffer_bytes", feed.held_bytes());
    if ctx.config.appendonly {
        out.field("aof_current_size", aof.size);
        out.field("aof_base_size", aof.base_size);
        out.field("aof_pending_rewrite", u8::from(status.is_rewrite_scheduled));
        out.field("aof_buffer_length", ctx.server.journal.unwritten_len());
        let (running, delays) = persistence.slow_syncs.figures(now);
        out.field("aof_pending_bio_fsync", running);
        out.field("aof_delayed_fsync", delays);
    }
    if ctx.basis.mode.is_loading || is_loading_aside {
        let progress = &persistence.loading;
        let (started, total, done) =
            (progress.started_at.get(), progress.total.get(), progress.done.get());
        let elapsed = (ctx.host.unix_millis().0 as u64).saturating_sub(started) as f64 / 1000.0;
        let left = elapsed * total.saturating_sub(done) as f64 / done.max(1) as f64;
        out.field("loading_start_time", started / 1000);
        out.field("loading_total_bytes", total);
        out.field("loading_loaded_bytes", done);
        out.field(
            "loading_loaded_perc",
            format_args!("{:.2}", 100.0 * done as f64 / total.max(1) as f64),
        );
        out.field("loading_eta_seconds", if done == 0 { 1 } else { left.ceil() as u64 });
    }
}
