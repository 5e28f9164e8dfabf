//! When a snapshot or a rewrite starts without being asked for.

use super::rewrite::try_rewrite;
use super::save::try_background_save;
use super::status::{Attempts, Persistence};
use crate::engine::basis::Holds;
use crate::engine::keyspace::{Subjects, Survey};
use crate::engine::prelude::*;
use crate::services::scheduler::Every;

/// How soon a failed snapshot is tried again. A rewrite waits twice as long after each failure.
const RETRY_DELAY: Millis = Millis(5000);
const LONGEST_DELAY: Millis = Millis(3_600_000);
/// Counting the changes visits every shard, so it is not done more often.
const COUNTING_PERIOD: Millis = Millis(500);

pub fn start_what_is_due(job: Job, counting: &mut Every) {
    let (basis, now) = (job.basis(), job.host.mono_millis());
    let status = job.service::<Persistence>().status();
    if status.running.is_some()
        || status.is_data_void
        || basis.mode.is_loading
        || basis.mode.holds.intersects(Holds::ON_DATA)
    {
        return;
    }
    let doubled = RETRY_DELAY.0 << status.rewrites.failures.saturating_sub(1).min(16);
    let rewrites = status.is_rewrite_scheduled
        || has_rested(status.rewrites, Millis(doubled).min(LONGEST_DELAY), now)
            && needs_rewrite(job, &basis.config);
    let unsaved = (now - status.unsaved_since).whole_seconds();
    let points = basis.config.save.iter().filter(|point| unsaved >= point.seconds);
    let least_changes = match status.is_save_scheduled {
        true => Some(0),
        false => points.map(|point| point.changes).min().filter(|_| {
            has_rested(status.saves, RETRY_DELAY, now) && counting.is_due(COUNTING_PERIOD, now)
        }),
    };
    drop(status);
    if rewrites {
        try_rewrite(job);
    } else if let Some(least) = least_changes {
        job.survey(Subjects::TOTALS, Box::new(move |ctx, survey| save_if_due(ctx, &survey, least)));
    }
}

fn needs_rewrite(job: Job, config: &Config) -> bool {
    let aof = job.server.journal.aof_report();
    let growth = (aof.size.saturating_mul(100) / aof.base_size.max(1)).saturating_sub(100);
    let has_grown = config.auto_aof_rewrite_percentage > 0
        && aof.size > config.auto_aof_rewrite_min_size
        && growth >= config.auto_aof_rewrite_percentage.into();
    config.appendonly && (has_grown || !aof.is_sound())
}

fn is_save_due(ctx: &ServerCtx, changes: u64, least_changes: u64) -> bool {
    let status = ctx.service::<Persistence>().status();
    changes - status.saved_changes >= least_changes
        && !status.is_data_void
        && !ctx.basis.mode.is_loading
}

fn save_if_due(ctx: &ServerCtx, survey: &Survey, least_changes: u64) {
    if is_save_due(ctx, survey.changes(), least_changes) {
        ctx.job().ask(move |ctx| {
            // Another save may have come since the survey.
            let changes = ctx.changes();
            if is_save_due(ctx, changes, least_changes) {
                try_background_save(ctx);
            }
        });
    }
}

fn has_rested(attempts: Attempts, delay: Millis, now: MonoMillis) -> bool {
    attempts.failures == 0 || attempts.last.is_none_or(|(ended, _)| now - ended >= delay)
}
