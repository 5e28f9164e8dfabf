//! `INFO`. Tools take the first match of a field's name, so the order of fields is Redis's.

use std::collections::BTreeSet;

use super::Telemetry;
use super::figures::command_totals;
use crate::base::sync::Ordering;
use crate::engine::context::Traffic;
use crate::engine::host::Process;
use crate::engine::keyspace::{KeyTally, Topic};
use crate::engine::prelude::*;
use crate::protocol::{REDIS_VERSION, Report};
use crate::services::cluster::{BusCell, Migrations};
use crate::services::persistence::Persistence;
use crate::services::scripting::Scripts;
use crate::services::{lifecycle, persistence, replication};

struct Section {
    title: &'static str,
    by_default: bool,
    write: fn(&mut AllShards, &mut Report),
}

/// It can take megabytes, so it is given only by name.
const HISTOGRAMS: &str = "Histograms";

const SECTIONS: &[Section] = &[
    Section { title: "Server", by_default: true, write: server },
    Section { title: "Clients", by_default: true, write: clients },
    Section { title: "Memory", by_default: true, write: super::memory_info::section },
    Section { title: "Persistence", by_default: true, write: persistence::info::report },
    Section { title: "Stats", by_default: true, write: stats },
    Section { title: "Replication", by_default: true, write: replication::info::report },
    Section { title: "CPU", by_default: true, write: cpu },
    Section { title: "Hotkeys", by_default: true, write: super::load_info::hot_keys },
    Section { title: "Modules", by_default: true, write: |_, _| {} },
    Section { title: "Commandstats", by_default: false, write: command_stats },
    Section { title: "Errorstats", by_default: true, write: error_stats },
    Section { title: "Latencystats", by_default: false, write: super::load_info::latency_stats },
    Section { title: "Cluster", by_default: true, write: cluster },
    Section { title: "Shards", by_default: false, write: super::load_info::shards },
    Section { title: HISTOGRAMS, by_default: false, write: super::load_info::histograms },
    Section { title: "Keyspace", by_default: true, write: keyspace },
];

/// The sections that `INFO` gives for these words.
pub fn info(ctx: &mut AllShards, names: Args) -> Vec<u8> {
    let asks_for = |name: &str| { names }.any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let all = asks_for("all") || asks_for("everything");
    let defaults = names.is_empty() || asks_for("default");
    report(ctx, |section| {
        all && section.title != HISTOGRAMS
            || defaults && section.by_default
            || asks_for(section.title)
    })
}

fn report(ctx: &mut AllShards, wants: impl Fn(&Section) -> bool) -> Vec<u8> {
    let mut report = Report::default();
    for section in SECTIONS.iter().filter(|section| wants(section)) {
        report.title(section.title);
        (section.write)(ctx, &mut report);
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

fn server(ctx: &mut AllShards, out: &mut Report) {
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
    out.field("lru_clock", ctx.db.access().clock());
    out.field("executable", process.executable.display());
    out.field("config_file", ctx.config.file.clone().unwrap_or_default().display());
    out.field("io_threads_active", 0);
    if let Some(left) = lifecycle::time_to_shutdown(ctx) {
        out.field("shutdown_in_milliseconds", left.0);
    }
    out.field("slotwise_version", env!("CARGO_PKG_VERSION"));
    out.field("slotwise_shards", ctx.db.shard_map().count());
}

fn clients(ctx: &mut AllShards, out: &mut Report) {
    let ctx: &mut ServerCtx = ctx;
    let infos = ctx.server.clients.all();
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
    let watched_keys: usize = ctx.db.shards().iter().map(|s| s.observers.watches.key_count()).sum();
    let watching = infos.iter().filter(|info| lock(&info.session).watching.is_some());
    let waiters = ctx.db.shards().iter().map(|shard| &shard.observers.waiters);
    let blocked = waiters.clone().flat_map(|waiters| waiters.by_client.values());
    let key_counts: Vec<_> = waiters.map(|waiters| waiters.key_counts()).collect();
    let postponed: u64 =
        ctx.server.routers.iter().map(|it| it.postponed.get() + it.awaiting.get()).sum();
    out.field("blocked_clients", blocked.clone().count() as u64 + postponed);
    out.field("tracking_clients", ctx.server.listeners.read().trackers.iter().len());
    out.field("pubsub_clients", ctx.server.listeners.read().subscriptions.client_count());
    out.field("watching_clients", watching.count());
    out.field("clients_in_timeout_table", blocked.filter(|one| one.timeout.is_some()).count());
    out.field("total_watched_keys", watched_keys);
    out.field("total_blocking_keys", key_counts.iter().map(|count| count.0).sum::<usize>());
    out.field("total_blocking_keys_on_nokey", key_counts.iter().map(|c| c.1).sum::<usize>());
}

fn stats(ctx: &mut AllShards, out: &mut Report) {
    let (server, commands) = (ctx.server, command_totals(ctx));
    let kilobytes = |traffic| format!("{:.2}", server.rate(traffic) as f64 / 1024.0);
    out.field("total_connections_received", server.total(Traffic::Connections));
    out.field("total_commands_processed", commands.calls());
    out.field("instantaneous_ops_per_sec", server.rate(Traffic::Commands));
    out.field("total_net_input_bytes", server.total(Traffic::BytesIn));
    out.field("total_net_output_bytes", server.total(Traffic::BytesOut));
    out.field("instantaneous_input_kbps", kilobytes(Traffic::BytesIn));
    out.field("instantaneous_output_kbps", kilobytes(Traffic::BytesOut));
    out.field("rejected_connections", server.total(Traffic::RejectedConnections));
    let syncs = server.journal.lock().history.counts;
    out.field("sync_full", syncs.full);
    out.field("sync_partial_ok", syncs.partial);
    out.field("sync_partial_err", syncs.refused_partial);
    out.field("expired_subkeys", key_total(ctx, |tally| tally.expired_fields));
    out.field("expired_subkeys_active", key_total(ctx, |tally| tally.expired_fields_actively));
    out.field("expired_keys", key_total(ctx, |tally| tally.expired));
    out.field("expired_keys_active", key_total(ctx, |tally| tally.expired_actively));
    out.field("evicted_keys", key_total(ctx, |tally| tally.evicted));
    out.field("evicted_clients", server.total(Traffic::EvictedClients));
    out.field("evicted_scripts", server.service::<Scripts>().figures().evicted);
    out.field("keyspace_hits", key_total(ctx, |tally| tally.hits));
    out.field("keyspace_misses", key_total(ctx, |tally| tally.misses));
    let topics = ["pubsub_channels", "pubsub_patterns", "pubsubshard_channels"];
    for (name, topic) in topics.into_iter().zip(Topic::ALL) {
        out.field(name, server.listeners.read().subscriptions.names(topic).len());
    }
    out.zeros(&["latest_fork_usec", "total_forks"]);
    out.field("migrate_cached_sockets", server.service::<Migrations>().count());
    let trackers = &server.listeners.read().trackers;
    let items = ctx.db.shards().iter().map(|shard| shard.observers.tracked.item_count());
    let prefixes: BTreeSet<_> = trackers.iter().flat_map(|tracker| &tracker.prefixes).collect();
    out.field("tracking_total_keys", trackers.key_count.load(Ordering::Relaxed));
    out.field("tracking_total_items", items.sum::<usize>());
    out.field("tracking_total_prefixes", prefixes.len());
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
    let slow = lock(&server.service::<Telemetry>().slow_log).totals;
    let millis = |micros| format!("{:.2}", micros as f64 / 1000.0);
    out.field("slowlog_commands_count", slow.count);
    out.field("slowlog_commands_time_ms_max", millis(slow.worst_micros));
    out.field("slowlog_commands_time_ms_sum", millis(slow.micros));
    lock(&server.incidents).totals().for_each(|(name, total)| out.field(name, total));
    out.field("slotwise_rounds", server.total(Traffic::Rounds));
    out.field(
        "slotwise_all_shard_transactions",
        key_total(ctx, |tally| tally.transactions_on_all_shards),
    );
    out.field("slotwise_all_shard_scripts", key_total(ctx, |tally| tally.scripts_on_all_shards));
}

fn cpu(ctx: &mut AllShards, out: &mut Report) {
    ctx.host.process().report_cpu(out);
    out.field("used_cpu_sys_children", "0.000000");
    out.field("used_cpu_user_children", "0.000000");
}

fn command_stats(ctx: &mut AllShards, out: &mut Report) {
    let mut tally = command_totals(ctx);
    for row in ctx.server.commands.all() {
        let usage = tally.usage(row.number);
        if usage.calls + usage.rejected == 0 {
            continue;
        }
        let (calls, micros) = (usage.calls, usage.nanos() / 1000);
        let each = usage.nanos() as f64 / 1000.0 / calls.max(1) as f64;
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

fn error_stats(ctx: &mut AllShards, out: &mut Report) {
    for (code, count) in command_totals(ctx).errors() {
        let code = String::from_utf8_lossy(code).replace([':', '#'], "_");
        out.field(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

fn cluster(ctx: &mut AllShards, out: &mut Report) {
    out.field("cluster_enabled", u8::from(ctx.config.cluster_enabled));
}

fn keyspace(ctx: &mut AllShards, out: &mut Report) {
    let now = ctx.db.now();
    for db in ctx.databases_with_keys() {
        let (mut keys, mut volatile, mut time_to_live, mut hashes) = (0, 0, 0, 0);
        for database in ctx.db.shards().iter_mut().map(|shard| &*shard.database(db)) {
            let table = &database.keys;
            let average = table.average_deadline().map_or(0, |at| at.0.saturating_sub(now.0));
            keys += table.len();
            hashes += database.timed_hashes.count();
            volatile += table.volatile_len();
            time_to_live += average.max(0) as u128 * table.volatile_len() as u128;
        }
        if keys > 0 {
            let average = time_to_live / volatile.max(1) as u128;
            out.field(
                format_args!("db{db}"),
                format_args!("keys={keys},expires={volatile},avg_ttl={average},subexpiry={hashes}"),
            );
        }
    }
}

fn key_total(ctx: &mut AllShards, figure: fn(&KeyTally) -> u64) -> u64 {
    ctx.db.shards().iter().map(|shard| figure(&shard.key_tally)).sum()
}
