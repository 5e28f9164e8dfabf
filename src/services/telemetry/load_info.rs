//! The sections of `INFO` about time and load.

use super::Telemetry;
use super::figures::{ShardFigures, command_histograms, shard_figures};
use crate::base::Histogram;
use crate::engine::context::ServerCtx;
use crate::engine::keyspace::Survey;
use crate::protocol::Report;

fn micros(nanos: u64) -> String {
    format!("{:.3}", nanos as f64 / 1000.0)
}

pub(super) fn latency_stats(ctx: &mut ServerCtx, survey: &Survey, out: &mut Report) {
    let percentiles = &ctx.config.latency_tracking_info_percentiles;
    if !ctx.config.latency_tracking {
        return;
    }
    for (row, histogram) in command_histograms(ctx.server, survey) {
        let figure = |name: &String| {
            let percent = name.parse().expect("the directive takes only numbers");
            format!("p{name}={}", micros(histogram.percentile(percent)))
        };
        let figures: Vec<_> = percentiles.iter().map(figure).collect();
        out.field(format!("latency_percentiles_usec_{}", row.full_name), figures.join(","));
    }
}

pub fn shards(ctx: &mut ServerCtx, survey: &Survey, out: &mut Report) {
    for (index, shard) in shard_figures(ctx.server, survey).into_iter().enumerate() {
        let ShardFigures { keys, commands, clients, memory_bytes, .. } = shard;
        let [usec, cpu, wait] =
            [shard.command_nanos, shard.cpu_nanos, shard.wait_nanos].map(|nanos| nanos / 1000);
        let [p50, p99, max] = [50.0, 99.0, 100.0].map(|at| micros(shard.waits.percentile(at)));
        out.field(
            format!("shard{index}"),
            format_args!(
                "keys={keys},commands={commands},clients={clients},usec={usec},\
                 core_cpu_usec={cpu},memory={memory_bytes},wait_usec={wait},wait_p50_usec={p50},\
                 wait_p99_usec={p99},wait_max_usec={max}"
            ),
        );
    }
}

/// Every bucket, for `slotwise latency`.
pub(super) fn histograms(ctx: &mut ServerCtx, survey: &Survey, out: &mut Report) {
    let mut write = |name: String, histogram: &Histogram| {
        let buckets: Vec<_> = histogram.buckets().map(|(top, n)| format!("{top}={n}")).collect();
        out.field(name, buckets.join(","));
    };
    for (row, histogram) in command_histograms(ctx.server, survey) {
        write(format!("command_{}", row.full_name), &histogram);
    }
    for shard in &survey.0 {
        let (tally, mut running) = (&shard.command_tally, Histogram::default());
        tally.usages().iter().for_each(|usage| usage.add_histogram_to(&mut running));
        write(format!("running_shard{}", shard.id.index()), &running);
        write(format!("waiting_shard{}", shard.id.index()), &tally.waits());
    }
}

pub fn hot_keys(ctx: &ServerCtx, out: &mut Report) {
    if let Some(is_active) = ctx.service::<Telemetry>().hot_keys.status(ctx.host) {
        out.field("hotkeys-tracking-active", u8::from(is_active));
    }
}
