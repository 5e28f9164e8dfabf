//! The metrics that need figures from the shards.

use std::collections::BTreeMap;

use super::page::{Page, label, seconds};
use crate::base::Histogram;
use crate::engine::context::CommandTable;
use crate::engine::keyspace::{CommandTally, Subjects, Survey, Usage};
use crate::engine::prelude::*;
use crate::services::telemetry::figures::{
    ShardFigures, command_histograms, command_totals, shard_figures,
};
use crate::services::telemetry::info;

/// A metric, the field of `INFO` that it repeats, and its help. One that ends in `_total` is a counter.
#[rustfmt::skip]
const FROM_INFO: &[(&str, &str, &str)] = &[
    ("uptime_seconds", "uptime_in_seconds", "Time since the server started."),
    ("cpu_user_seconds_total", "used_cpu_user", "CPU time of the process in user mode."),
    ("cpu_system_seconds_total", "used_cpu_sys", "CPU time of the process in the kernel."),
    ("clients", "connected_clients", "Open connections, without replicas."),
    ("clients_blocked", "blocked_clients", "Connections that wait in a command."),
    ("clients_max", "maxclients", "The limit on connections."),
    ("connections_total", "total_connections_received", "Connections accepted."),
    ("connections_rejected_total", "rejected_connections", "Connections turned away."),
    ("clients_evicted_total", "evicted_clients", "Connections closed for maxmemory-clients."),
    ("commands_total", "total_commands_processed", "Commands run."),
    ("rounds_total", "slotwise_rounds", "Batches of commands that went through the log."),
    ("all_shard_transactions_total", "slotwise_all_shard_transactions", "Transactions that held every shard."),
    ("all_shard_scripts_total", "slotwise_all_shard_scripts", "Scripts that held every shard."),
    ("network_received_bytes_total", "total_net_input_bytes", "Bytes read from connections."),
    ("network_sent_bytes_total", "total_net_output_bytes", "Bytes written to connections."),
    ("memory_used_bytes", "used_memory", "Memory allocated."),
    ("memory_resident_bytes", "used_memory_rss", "Memory that the kernel has given the process."),
    ("memory_max_bytes", "maxmemory", "The limit on memory, or 0."),
    ("memory_limit_bytes", "slotwise_memory_limit", "The limit of the container's cgroup, or 0."),
    ("memory_clients_bytes", "mem_clients_normal", "Memory in the buffers of connections."),
    ("keyspace_hits_total", "keyspace_hits", "Reads that found their key."),
    ("keyspace_misses_total", "keyspace_misses", "Reads that did not."),
    ("keys_expired_total", "expired_keys", "Keys removed at their deadline."),
    ("keys_evicted_total", "evicted_keys", "Keys removed for maxmemory."),
    ("changes_since_save", "rdb_changes_since_last_save", "Writes that the last snapshot lacks."),
    ("save_in_progress", "rdb_bgsave_in_progress", "Whether a snapshot is being written."),
    ("last_save_ok", "rdb_last_bgsave_status", "Whether the last snapshot was written."),
    ("last_save_timestamp_seconds", "rdb_last_save_time", "When a snapshot was last written."),
    ("aof_enabled", "aof_enabled", "Whether the append-only file is on."),
    ("aof_rewrite_in_progress", "aof_rewrite_in_progress", "Whether it is being rewritten."),
    ("aof_last_write_ok", "aof_last_write_status", "Whether the last write to it succeeded."),
    ("aof_last_rewrite_ok", "aof_last_bgrewrite_status", "Whether its last rewrite succeeded."),
    ("aof_delayed_syncs_total", "aof_delayed_fsync", "Times that a sync of it was late."),
    ("aof_pending_syncs", "aof_pending_bio_fsync", "Syncs of it that the disk has not finished."),
    ("is_primary", "role", "Whether the server is a primary."),
    ("replicas", "connected_slaves", "Connected replicas."),
    ("replication_offset_bytes", "master_repl_offset", "The position in the replication stream."),
    ("primary_link_up", "master_link_status", "On a replica, whether it has its primary."),
    ("primary_sync_in_progress", "master_sync_in_progress", "On a replica, whether a whole copy is arriving."),
    ("full_syncs_total", "sync_full", "Whole copies sent to replicas."),
];

type ShardMetric = (&'static str, fn(&ShardFigures) -> f64, &'static str);

#[rustfmt::skip]
const BY_SHARD: &[ShardMetric] = &[
    ("shard_keys", |it| it.keys as f64, "Keys in the shard."),
    ("shard_memory_bytes", |it| it.memory_bytes as f64, "Memory allocated for the shard's data."),
    ("shard_commands_total", |it| it.commands as f64, "Commands that the shard has run."),
    ("shard_busy_seconds_total", |it| seconds(it.command_nanos), "Time that those took."),
    ("shard_clients", |it| it.clients as f64, "Connections on the shard's home core."),
    ("shard_core_cpu_seconds_total", |it| seconds(it.cpu_nanos), "CPU time of that core."),
];

type CommandMetric = (&'static str, fn(&Usage) -> u64, &'static str);

const BY_COMMAND: &[CommandMetric] = &[
    ("command_calls_total", |it| it.calls, "Calls that ran."),
    ("command_failures_total", |it| it.failed, "Calls that ran and replied with an error."),
    ("command_rejections_total", |it| it.rejected, "Calls that were refused."),
];

/// Figures of one moment. The shards only copy them, and they are formatted elsewhere.
pub struct Sample {
    commands: &'static CommandTable,
    info: Vec<u8>,
    shards: Vec<ShardFigures>,
    totals: CommandTally,
    histograms: Vec<(&'static Row, Histogram)>,
}

impl Sample {
    /// Has `receive` called with a new one.
    pub fn request(job: Job, receive: impl FnOnce(Self) + Send + 'static) {
        let subjects = info::info_subjects(Args::new(&[], &[])) | Subjects::COMMANDS;
        job.survey(subjects, Box::new(|ctx, survey| receive(Self::take(ctx, &survey))));
    }

    fn take(ctx: &mut ServerCtx, survey: &Survey) -> Self {
        Self {
            commands: ctx.server.commands,
            info: info::info(ctx, survey, Args::new(&[], &[])),
            shards: shard_figures(ctx.server, survey),
            totals: command_totals(ctx.server, survey),
            histograms: command_histograms(ctx.server, survey),
        }
    }

    pub fn text(&self) -> String {
        let mut page = Page::default();
        self.write_info(&mut page);
        let shards = || self.shards.iter().enumerate().map(|(at, it)| (label("shard", at), it));
        for (name, figure, help) in BY_SHARD {
            page.family(name, help, shards().map(|(label, shard)| (label, figure(shard))));
        }
        let waits = shards().map(|(label, shard)| (label, &shard.waits, shard.wait_nanos));
        page.histograms("shard_wait_seconds", "Time that commands queued for the shard.", waits);

        let usage = |row: &Row| self.totals.usages().get(row.number);
        let used = self.commands.all().filter_map(|row| Some((row, usage(row)?)));
        let used: Vec<_> = used.filter(|(_, usage)| usage.calls + usage.rejected > 0).collect();
        let label_of = |row: &Row| label("command", &row.full_name);
        for (name, figure, help) in BY_COMMAND {
            page.family(name, help, used.iter().map(|(row, it)| (label_of(row), figure(it))));
        }
        let durations = self.histograms.iter().map(|(row, histogram)| {
            (label_of(row), histogram, usage(row).map_or(0, |it| it.nanos))
        });
        page.histograms("command_duration_seconds", "Time that calls took to run.", durations);
        // Escaping keeps different codes apart, and a script can make a code of any bytes.
        let errors = self.totals.errors().map(|(code, n)| (label("code", code.escape_ascii()), n));
        page.family("errors_total", "Error replies, by their first word.", errors);
        page.into_text()
    }

    fn write_info(&self, page: &mut Page) {
        let info = String::from_utf8_lossy(&self.info);
        let fields: BTreeMap<_, _> = info.lines().filter_map(|line| line.split_once(':')).collect();
        for (name, field, help) in FROM_INFO {
            let value = fields.get(field).map(|value| match *value {
                "ok" | "up" | "master" => "1",
                "err" | "down" | "slave" => "0",
                number => number,
            });
            page.single(name, help, value);
        }
        for (name, field, help) in [
            ("db_keys", "keys=", "Keys in the database."),
            ("db_keys_expiring", "expires=", "Those with a deadline."),
        ] {
            let databases = fields.iter().filter_map(|(name, figures)| {
                let value = figures.split(',').find_map(|figure| figure.strip_prefix(field))?;
                Some((label("db", name.strip_prefix("db")?), value))
            });
            page.family(name, help, databases);
        }
    }
}
