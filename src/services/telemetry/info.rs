//! `INFO`. Tools take the first match of a field's name, so the order of fields is Redis's.

use std::collections::BTreeMap;

use super::figures::command_totals;
use super::{Telemetry, load_info, memory_info};
use crate::engine::context::Traffic;
use crate::engine::host::Process;
use crate::engine::keyspace::{Access, DatabaseReport, Subjects, Survey, Topic};
use crate::engine::prelude::*;
use crate::protocol::spec::BuiltInModule;
use crate::protocol::{REDIS_VERSION, Report};
use crate::services::cluster::{BusCell, Migrations};
use crate::services::persistence::Persistence;
use crate::services::scripting::Scripts;
use crate::services::{lifecycle, persistence, replication, scripting};

struct Section {
    title: &'static str,
    by_default: bool,
    /// What it needs from the shards.
    subjects: Subjects,
    write: fn(&mut ServerCtx, &Survey, &mut Report),
}

/// It can take megabytes, so it is given only by name.
const HISTOGRAMS: &str = "Histograms";
const NOTHING: Subjects = Subjects::empty();

#[rustfmt::skip]
const SECTIONS: &[Section] = &[
    Section { title: "Server", by_default: true, subjects: NOTHING, write: |ctx, _, out| server(ctx, out) },
    Section { title: "Clients", by_default: true, subjects: Subjects::WAITERS, write: clients },
    Section { title: "Memory", by_default: true, subjects: Subjects::TOTALS, write: memory_info::section },
    Section { title: "Persistence", by_default: true, subjects: Subjects::TOTALS, write: persistence::info::report },
    Section { title: "Stats", by_default: true, subjects: Subjects::TOTALS, write: stats },
    Section { title: "Replication", by_default: true, subjects: NOTHING, write: |ctx, _, out| replication::info::report(ctx, out) },
    Section { title: "CPU", by_default: true, subjects: NOTHING, write: |ctx, _, out| cpu(ctx, out) },
    Section { title: "Hotkeys", by_default: true, subjects: NOTHING, write: |ctx, _, out| load_info::hot_keys(ctx, out) },
    Section { title: "Modules", by_default: true, subjects: NOTHING, write: |_, _, out| BuiltInModule::report_all(out) },
    Section { title: "Commandstats", by_default: false, subjects: Subjects::COMMANDS, write: command_stats },
    Section { title: "Errorstats", by_default: true, subjects: Subjects::TOTALS, write: error_stats },
    Section { title: "Latencystats", by_default: false, subjects: Subjects::COMMANDS, write: load_info::latency_stats },
    Section { title: "Cluster", by_default: true, subjects: NOTHING, write: |ctx, _, out| cluster(ctx, out) },
    Section { title: "Shards", by_default: false, subjects: Subjects::COMMANDS, write: load_info::shards },
    Section { title: "Scripts", by_default: false, subjects: NOTHING, write: |ctx, _, out| scripting::info::report(ctx, out) },
    Section { title: HISTOGRAMS, by_default: false, subjects: Subjects::COMMANDS, write: load_info::histograms },
    Section { title: "Keyspace", by_default: true, subjects: Subjects::TOTALS, write: keyspace },
];

/// Those that `INFO` gives for these words.
fn sections(names: Args) -> impl Iterator<Item = &'static Section> {
    let asks_for =
        move |name: &str| { names }.any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let all = asks_for("all") || asks_for("everything");
    let defaults = names.is_empty() || asks_for("default");
    SECTIONS.iter().filter(move |section| {
        all && section.title != HISTOGRAMS
            || defaults && section.by_default
            || asks_for(section.title)
    })
}

/// What the survey for [`info`] must ask for.
pub fn info_subjects(names: Args) -> Subjects {
    sections(names).map(|section| section.subjects).collect()
}

pub fn info(ctx: &mut ServerCtx, survey: &Survey, names: Args) -> Vec<u8> {
    let mut report = Report::default();
    for section in sections(names) {
        report.title(section.title);
        (section.write)(ctx, survey, &mut report);
    }
    report.0
}

/// The fields that a sentinel's `INFO` has too.
impl Process {
    pub fn report_identity(&self, mode: &str, out: &mut Report) {
        out.field("redis_version", REDIS_VERSION);
        out.field("redis_git_sha1", "00000000");
        out.field("redis_git_dirty", 0);
        out.field("redis_build_id", concat!("slotwise-", env!("CARGO_PKG_VERSION")));
        out.field("redis_mode", mode);
        out.field("os", &self.os);
        out.field("arch_bits", usize::BITS);
        out.field("multiplexing_api", self.io_backend);
        out.field("process_id", self.id);
        out.field("process_supervised", self.supervisor);
    }

    pub fn report_cpu(&self, out: &mut Report) {
        out.field("used_cpu_sys", format_args!("{:.6}", self.system_time.as_secs_f64()));
        out.field("used_cpu_user", format_args!("{:.6}", self.user_time.as_secs_f64()));
    }
}

fn server(ctx: &ServerCtx, out: &mut Report) {
    let process = ctx.host.process();
    let uptime = ctx.host.mono_millis().0 / 1000;
    process.report_identity(ctx.config.mode(), out);
    out.field("run_id", &ctx.server.run_id);
    out.field("tcp_port", ctx.config.main_port());
    out.field("server_time_usec", ctx.host.unix_micros());
    out.field("uptime_in_seconds", uptime);
    out.field("uptime_in_days", uptime / 86_400);
    out.field("hz", ctx.config.hz);
    out.field("configured_hz", ctx.config.hz);
    out.field("lru_clock", Access::new(ctx.host.unix_millis(), ctx.config).clock());
    out.field("executable", process.executable.display());
    out.field("config_file", ctx.config.file.clone().unwrap_or_default().display());
    out.field("io_threads_active", 0);
    if let Some(left) = lifecycle::time_to_shutdown(ctx) {
        out.field("shutdown_in_milliseconds", left.0);
    }
    out.field("slotwise_version", env!("CARGO_PKG_VERSION"));
    out.field("slotwise_shards", ctx.db.shard_map().count());
}

fn clients(ctx: &mut ServerCtx, survey: &Survey, out: &mut Report) {
    let (infos, listeners) = (ctx.server.clients.all(), ctx.listeners());
    let replicas = ctx.server.journal.lock().history.replicas.len();
    out.field("connected_clients", infos.len().saturating_sub(replicas));
    out.field(
        "cluster_connections",
        ctx.service::<BusCell>().get().map_or(0, |bus| bus.connection_count()),
    );
    out.field("maxclients", ctx.config.maxclients);
    let largest_input = infos.iter().map(|info| info.input_len.get()).max();
    let largest_output = infos.iter().map(|info| info.output_len.get()).max();
    out.field("client_recent_max_input_buffer", largest_input.unwrap_or(0));
    out.field("client_recent_max_output_buffer", largest_output.unwrap_or(0));
    let watching = infos.iter().filter(|info| lock(&info.session).watching.is_some());
    let postponed: u64 =
        ctx.server.routers.iter().map(|it| it.postponed.get() + it.awaiting.get()).sum();
    out.field("blocked_clients", survey.waiters().count() as u64 + postponed);
    out.field("tracking_clients", listeners.trackers.count());
    out.field("pubsub_clients", listeners.subscriptions.client_count());
    out.field("watching_clients", watching.count());
    let timed = survey.waiters().filter(|waiter| waiter.timeout.is_some());
    out.field("clients_in_timeout_table", timed.count());
    out.field("total_watched_keys", survey.sum(|it| it.watched_keys));
    out.field("total_blocking_keys", survey.sum(|it| it.awaited_keys.0));
    out.field("total_blocking_keys_on_nokey", survey.sum(|it| it.awaited_keys.1));
}

fn stats(ctx: &mut ServerCtx, survey: &Survey, out: &mut Report) {
    let (server, commands) = (ctx.server, command_totals(ctx.server, survey));
    let listeners = ctx.listeners();
    let local_calls: u64 = server.routers.iter().map(|it| lock(&it.commands).calls()).sum();
    let kilobytes = |traffic| format!("{:.2}", server.rate(traffic) as f64 / 1024.0);
    out.field("total_connections_received", server.total(Traffic::Connections));
    out.field("total_commands_processed", survey.sum(|it| it.calls) + local_calls);
    out.field("instantaneous_ops_per_sec", server.rate(Traffic::Commands));
    out.field("total_net_input_bytes", server.total(Traffic::BytesIn));
    out.field("total_net_output_bytes", server.total(Traffic::BytesOut));
    out.field("instantaneous_input_kbps", kilobytes(Traffic::BytesIn));
    out.field("instantaneous_output_kbps", kilobytes(Traffic::BytesOut));
    out.field("rejected_connections", server.total(Traffic::RejectedConnections));
    out.field("slotwise_moved_connections", server.total(Traffic::MovedConnections));
    let syncs = server.journal.lock().history.counts;
    out.field("sync_full", syncs.full);
    out.field("sync_partial_ok", syncs.partial);
    out.field("sync_partial_err", syncs.refused_partial);
    out.field("expired_subkeys", survey.sum(|it| it.key_tally.expired_fields));
    out.field("expired_subkeys_active", survey.sum(|it| it.key_tally.expired_fields_actively));
    out.field("expired_keys", survey.sum(|it| it.key_tally.expired));
    out.field("expired_keys_active", survey.sum(|it| it.key_tally.expired_actively));
    out.field("evicted_keys", survey.sum(|it| it.key_tally.evicted));
    out.field("evicted_clients", server.total(Traffic::EvictedClients));
    out.field("evicted_scripts", server.service::<Scripts>().figures().evicted);
    out.field("keyspace_hits", survey.sum(|it| it.key_tally.hits));
    out.field("keyspace_misses", survey.sum(|it| it.key_tally.misses));
    let topics = ["pubsub_channels", "pubsub_patterns", "pubsubshard_channels"];
    for (name, topic) in topics.into_iter().zip(Topic::ALL) {
        out.field(name, listeners.subscriptions.names(topic).len());
    }
    out.zeros(&["latest_fork_usec", "total_forks"]);
    out.field("migrate_cached_sockets", server.service::<Migrations>().count());
    out.field("tracking_total_keys", survey.sum(|it| it.tracked_keys));
    out.field("tracking_total_items", survey.sum(|it| it.tracked_items));
    out.field("tracking_total_prefixes", listeners.trackers.prefix_count());
    out.field("unexpected_error_replies", server.service::<Persistence>().failures.count());
    out.field("total_error_replies", commands.error_replies);
    out.field("total_reads_processed", server.total(Traffic::Reads));
    out.field("total_writes_processed", server.total(Traffic::Writes));
    out.zeros(&["io_threaded_reads_processed", "io_threaded_writes_processed"]);
    out.field(
        "client_query_buffer_limit_disconnections",
        server.total(Traffic::InputLimitClosures),
    );
    out.field(
        "client_output_buffer_limit_disconnections",
        server.total(Traffic::OutputLimitClosures),
    );
    let slow = lock(&server.service::<Telemetry>().slow_log).totals.clone();
    let slow =
        slow.into_values().fold(super::slowlog::Totals::default(), super::slowlog::Totals::and);
    let millis = |micros| format!("{:.2}", micros as f64 / 1000.0);
    out.field("slowlog_commands_count", slow.count);
    out.field("slowlog_commands_time_ms_max", millis(slow.worst_micros));
    out.field("slowlog_commands_time_ms_sum", millis(slow.micros));
    lock(&server.incidents).totals().for_each(|(name, total)| out.field(name, total));
    out.field("slotwise_rounds", server.total(Traffic::Rounds));
    out.field(
        "slotwise_all_shard_transactions",
        survey.sum(|it| it.key_tally.transactions_on_all_shards),
    );
    out.field("slotwise_all_shard_scripts", survey.sum(|it| it.key_tally.scripts_on_all_shards));
}

fn cpu(ctx: &ServerCtx, out: &mut Report) {
    ctx.host.process().report_cpu(out);
    out.field("used_cpu_sys_children", "0.000000");
    out.field("used_cpu_user_children", "0.000000");
}

fn command_stats(ctx: &mut ServerCtx, survey: &Survey, out: &mut Report) {
    let mut tally = command_totals(ctx.server, survey);
    for row in ctx.server.commands.all() {
        let usage = tally.usage(row.number);
        if usage.calls + usage.rejected == 0 {
            continue;
        }
        let (calls, micros) = (usage.calls, usage.nanos / 1000);
        let each = usage.nanos as f64 / 1000.0 / calls.max(1) as f64;
        out.field(
            format_args!("cmdstat_{}", row.full_name),
            format_args!(
                "calls={calls},usec={micros},usec_per_call={each:.2},rejected_calls={},\
                 failed_calls={}",
                usage.rejected, usage.failed
            ),
        );
    }
}

fn error_stats(ctx: &mut ServerCtx, survey: &Survey, out: &mut Report) {
    for (code, count) in command_totals(ctx.server, survey).errors() {
        let code = String::from_utf8_lossy(code).replace([':', '#'], "_");
        out.field(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

fn cluster(ctx: &ServerCtx, out: &mut Report) {
    out.field("cluster_enabled", u8::from(ctx.config.cluster_enabled));
}

fn keyspace(ctx: &mut ServerCtx, survey: &Survey, out: &mut Report) {
    let (now, mut databases) = (ctx.db.now(), BTreeMap::<_, Vec<_>>::new());
    for part in survey.databases().filter(|part| part.keys > 0) {
        databases.entry(part.number).or_default().push(part);
    }
    for (db, parts) in databases {
        let total = |of: fn(&DatabaseReport) -> usize| parts.iter().map(|it| of(it)).sum::<usize>();
        let (keys, volatile, hashes) =
            (total(|it| it.keys), total(|it| it.volatile_keys), total(|it| it.timed_hashes));
        let time_to_live = |part: &&DatabaseReport| {
            let average = part.average_deadline.map_or(0, |at| at.0.saturating_sub(now.0));
            average.max(0) as u128 * part.volatile_keys as u128
        };
        let average = parts.iter().map(time_to_live).sum::<u128>() / volatile.max(1) as u128;
        out.field(
            format_args!("db{db}"),
            format_args!("keys={keys},expires={volatile},avg_ttl={average},subexpiry={hashes}"),
        );
    }
}
