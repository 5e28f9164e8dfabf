//! `LATENCY`.

use crate::base::Histogram;
use crate::commands::prelude::*;
use crate::engine::context::ServerHandler;
use crate::protocol::spec::Arity;
use crate::services::telemetry;
use crate::services::telemetry::{Telemetry, spike_reports};

const TIPS: &[&str] =
    &["nondeterministic_output", "request_policy:all_nodes", "response_policy:special"];

const fn report(name: &'static str, arity: Arity, handler: ServerHandler) -> Command {
    Command::server(name, arity, ADMIN, handler).alone().tips(TIPS)
}

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[Command::container("latency", &[
    report("doctor", Exactly(2), doctor).surveys(|_| Subjects::COMMANDS)
        .doc("2.8.13", "", "Explains the latency spikes that were seen."),
    report("graph", Exactly(3), graph)
        .doc("2.8.13", "event", "Draws an event's spikes in text."),
    report("histogram", AtLeast(2), histogram).surveys(|_| Subjects::COMMANDS)
        .doc("7.0.0", "[command [command ...]]", "Gives cumulative histograms of those commands, or of all."),
    report("history", Exactly(3), history)
        .doc("2.8.13", "event", "Gives the time and length of an event's recent spikes."),
    report("latest", Exactly(2), latest)
        .doc("2.8.13", "", "Gives each event's last spike, and its worst."),
    Command::server("reset", AtLeast(2), ADMIN, reset).alone()
        .tips(&["request_policy:all_nodes", "response_policy:agg_sum"])
        .doc("2.8.13", "[event [event ...]]", "Forgets the spikes of those events, or of all."),
    Command::help("2.8.13"),
]).doc("2.8.13", "", "Looks at how long things take.")];

/// `LATENCY HISTOGRAM [command ...]`
fn histogram(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let all = telemetry::command_histograms(ctx.server, &ctx.survey(args)?);
    let find = |name| ctx.server.names.find_full(name);
    let histogram_of = |row: &Row| all.iter().find(|(own, _)| own.number == row.number);
    let wanted: Vec<_> = match args.len() {
        2 => all.iter().collect(),
        _ => {
            let rows = args.slice(2..).filter_map(find).flat_map(Row::with_subcommands);
            rows.filter_map(histogram_of).collect()
        }
    };
    ctx.reply.map(wanted.len());
    for (row, histogram) in wanted {
        ctx.reply.bulk(&*row.full_name);
        write_cumulative(ctx.reply, histogram);
    }
    Ok(Outcome::Done)
}

/// In powers of two from 1024 ns, without those that add nothing.
fn write_cumulative(reply: &mut Replies, histogram: &Histogram) {
    let (mut steps, mut total) = (Vec::<(u64, u64)>::new(), 0);
    for (top, count) in histogram.buckets() {
        let bound = 2 << top.clamp(512, 1 << 61).ilog2();
        total += count;
        steps.pop_if(|(last, _)| *last == bound);
        steps.push((bound, total));
    }
    reply.map(2);
    reply.field("calls").count(total as usize);
    reply.field("histogram_usec").map(steps.len());
    for (bound, total) in steps {
        reply.count(micros_label(bound) as usize);
        reply.count(total as usize);
    }
}

/// Redis names a step by the top of the bucket that starts there, in a histogram with two digits.
fn micros_label(bound: u64) -> u64 {
    (bound + bound / 128 - 1) / 1000
}

/// `LATENCY LATEST`
fn latest(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let all = lock(&ctx.service::<Telemetry>().spikes.0);
    ctx.reply.array(all.len());
    for (spike, series) in all.iter() {
        let last = series.samples.back().expect("a series has a sample");
        ctx.reply.array(4);
        ctx.reply.bulk(spike.name());
        ctx.reply.integer(last.unix_seconds);
        ctx.reply.count(last.millis as usize);
        ctx.reply.count(series.worst_millis as usize);
    }
    Ok(Outcome::Done)
}

/// `LATENCY HISTORY event`
fn history(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let all = lock(&ctx.service::<Telemetry>().spikes.0);
    let series = all.iter().find(|(spike, _)| spike.name().as_bytes() == args.at(2));
    let samples = series.map(|(_, series)| series.samples.iter()).unwrap_or_default();
    ctx.reply.array(samples.len());
    for sample in samples {
        ctx.reply.array(2);
        ctx.reply.integer(sample.unix_seconds);
        ctx.reply.count(sample.millis as usize);
    }
    Ok(Outcome::Done)
}

/// `LATENCY GRAPH event`
fn graph(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let (all, name) = (lock(&ctx.service::<Telemetry>().spikes.0), args.at(2));
    let (spike, series) = all
        .iter()
        .find(|(spike, _)| spike.name().as_bytes() == name)
        .ok_or_else(|| CmdError::joined(&[b"ERR No samples available for event '", name, b"'"]))?;
    let text = spike_reports::graph(*spike, series, ctx.host.unix_micros() / 1_000_000);
    ctx.reply.verbatim(text);
    Ok(Outcome::Done)
}

/// `LATENCY DOCTOR`
fn doctor(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let shards = telemetry::shard_figures(ctx.server, &ctx.survey(args)?);
    let now = ctx.host.unix_micros() / 1_000_000;
    let spikes = &ctx.service::<Telemetry>().spikes.0;
    let text = spike_reports::doctor(&lock(spikes), &shards, ctx.config, now);
    ctx.reply.verbatim(text);
    Ok(Outcome::Done)
}

/// `LATENCY RESET [event ...]`
fn reset(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let all = &mut *lock(&ctx.service::<Telemetry>().spikes.0);
    let is_named = |name: &str| args.slice(2..).any(|word| word == name.as_bytes());
    let forgotten = all.extract_if(.., |spike, _| args.len() == 2 || is_named(spike.name()));
    ctx.reply.count(forgotten.count());
    Ok(Outcome::Done)
}

#[cfg(test)]
mod tests {
    #[test]
    fn steps_have_the_names_that_redis_gives_them() {
        let labels = [10, 12, 17, 25, 26].map(|power| super::micros_label(1 << power));
        assert_eq!(labels, [1, 4, 132, 33_816, 67_633]);
    }
}
