//! The sections of `INFO` that count what has happened since the last reset.

use super::Telemetry;
use super::figures::{command_totals, totals};
use super::slowlog::Totals;
use crate::engine::context::{ServerState, Traffic};
use crate::engine::keyspace::{Survey, Topic};
use crate::engine::prelude::*;
use crate::protocol::Report;
use crate::services::cluster::Migrations;
use crate::services::persistence::Persistence;
use crate::services::scripting::Scripts;

fn millis(micros: u64) -> String {
    format!("{:.2}", micros as f64 / 1000.0)
}

fn quotient(part: f64, whole: u64) -> String {
    format!("{:.2}", part / whole.max(1) as f64)
}

pub(super) fn stats(ctx: &mut ServerCtx, survey: &Survey, out: &mut Report) {
    let (server, commands) = (ctx.server, totals(ctx.server, survey));
    let listeners = ctx.listeners();
    traffic(server, survey, out);
    removals(ctx, survey, out);
    out.field("keyspace_hits", survey.sum(|it| it.key_tally.hits));
    out.field("keyspace_misses", survey.sum(|it| it.key_tally.misses));
    let topics = ["pubsub_channels", "pubsub_patterns", "pubsubshard_channels"];
    for (name, topic) in topics.into_iter().zip(Topic::ALL) {
        out.field(name, listeners.subscriptions.names(topic).len());
    }
    out.zeros(&["latest_fork_usec", "total_forks"]);
    out.field("migrate_cached_sockets", server.service::<Migrations>().count());
    out.field(
        "slave_expires_tracked_keys",
        survey.databases().map(|it| it.own_deadlines).sum::<usize>(),
    );
    compaction(survey, out);
    out.field("tracking_total_keys", survey.sum(|it| it.tracked_keys));
    out.field("tracking_total_items", survey.sum(|it| it.tracked_items));
    out.field("tracking_total_prefixes", listeners.trackers.prefix_count());
    out.field("unexpected_error_replies", server.service::<Persistence>().failures.count());
    out.field("total_error_replies", commands.error_replies);
    out.field("dump_payload_sanitizations", survey.sum(|it| it.key_tally.checked_payloads));
    sockets(server, survey, out);
    turns(server, commands.busy_nanos, out);
    let by_command = lock(&server.service::<Telemetry>().slow_log).totals.clone();
    let slow = by_command.into_values().fold(Totals::default(), Totals::and);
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

fn traffic(server: &ServerState, survey: &Survey, out: &mut Report) {
    let local_calls: u64 = server.routers.iter().map(|it| lock(&it.commands).calls()).sum();
    let kilobytes = |traffic| quotient(server.rate(traffic) as f64, 1024);
    out.field("total_connections_received", server.total(Traffic::Connections));
    out.field("total_commands_processed", survey.sum(|it| it.calls) + local_calls);
    out.field("instantaneous_ops_per_sec", server.rate(Traffic::Commands));
    out.field("total_net_input_bytes", server.total(Traffic::BytesIn));
    out.field("total_net_output_bytes", server.total(Traffic::BytesOut));
    out.field("total_net_repl_input_bytes", server.total(Traffic::BytesFromPrimary));
    out.field("total_net_repl_output_bytes", server.total(Traffic::BytesToReplicas));
    out.field("instantaneous_input_kbps", kilobytes(Traffic::BytesIn));
    out.field("instantaneous_output_kbps", kilobytes(Traffic::BytesOut));
    out.field("instantaneous_input_repl_kbps", kilobytes(Traffic::BytesFromPrimary));
    out.field("instantaneous_output_repl_kbps", kilobytes(Traffic::BytesToReplicas));
    out.field("rejected_connections", server.total(Traffic::RejectedConnections));
    out.field("slotwise_moved_connections", server.total(Traffic::MovedConnections));
    let syncs = server.journal.lock().history.counts;
    out.field("sync_full", syncs.full);
    out.field("sync_partial_ok", syncs.partial);
    out.field("sync_partial_err", syncs.refused_partial);
}

fn removals(ctx: &ServerCtx, survey: &Survey, out: &mut Report) {
    let server = ctx.server;
    out.field("expired_subkeys", survey.sum(|it| it.key_tally.expired_fields));
    out.field("expired_subkeys_active", survey.sum(|it| it.key_tally.expired_fields_actively));
    out.field("expired_keys", survey.sum(|it| it.key_tally.expired));
    out.field("expired_keys_active", survey.sum(|it| it.key_tally.expired_actively));
    let volatile = survey.databases().map(|it| it.volatile_keys as u64).sum();
    out.field("expired_stale_perc", quotient(100.0 * survey.sum(|it| it.stale_keys), volatile));
    out.field("expired_time_cap_reached_count", survey.sum(|it| it.key_tally.capped_expiry_steps));
    out.field(
        "expire_cycle_cpu_milliseconds",
        survey.sum(|it| it.key_tally.expiry_nanos) / 1_000_000,
    );
    out.field("evicted_keys", survey.sum(|it| it.key_tally.evicted));
    out.field("evicted_clients", server.total(Traffic::EvictedClients));
    out.field("evicted_scripts", server.service::<Scripts>().figures().evicted);
    let (total, current) = server.memory.time_over_limit(ctx.basis, ctx.host);
    out.field("total_eviction_exceeded_time", total.0);
    out.field("current_eviction_exceeded_time", current.0);
}

fn compaction(survey: &Survey, out: &mut Report) {
    out.field("active_defrag_hits", survey.sum(|it| it.key_tally.blocks.moved));
    out.field("active_defrag_misses", survey.sum(|it| it.key_tally.blocks.left));
    out.field("active_defrag_key_hits", survey.sum(|it| it.key_tally.keys.moved));
    out.field("active_defrag_key_misses", survey.sum(|it| it.key_tally.keys.left));
    let current = || survey.0.iter().map(|it| it.compacting_for.0);
    let earlier = survey.sum(|it| it.key_tally.compaction_millis);
    out.field("total_active_defrag_time", earlier + current().sum::<u64>());
    out.field("current_active_defrag_time", current().max().unwrap_or(0));
}

/// The first core stands for Redis's main thread, and the others for its I/O threads.
fn sockets(server: &ServerState, survey: &Survey, out: &mut Report) {
    let on_others = |traffic| server.routers[1..].iter().map(|it| it.total(traffic)).sum::<u64>();
    out.field("total_reads_processed", server.total(Traffic::Reads));
    out.field("total_writes_processed", server.total(Traffic::Writes));
    out.field("io_threaded_reads_processed", on_others(Traffic::Reads));
    out.field("io_threaded_writes_processed", on_others(Traffic::Writes));
    out.field("io_threaded_total_prefetch_batches", survey.sum(|it| it.key_tally.prefetched_steps));
    out.field("io_threaded_total_prefetch_entries", survey.sum(|it| it.key_tally.prefetched_parts));
    out.field(
        "client_query_buffer_limit_disconnections",
        server.total(Traffic::InputLimitClosures),
    );
    out.field(
        "client_output_buffer_limit_disconnections",
        server.total(Traffic::OutputLimitClosures),
    );
    out.field("reply_buffer_shrinks", server.total(Traffic::FreedBuffers));
    out.field("reply_buffer_expands", server.total(Traffic::NewBuffers));
}

/// A turn of any core is a cycle of the event loop.
fn turns(server: &ServerState, command_nanos: u64, out: &mut Report) {
    let turns_a_second = server.rate(Traffic::Turns);
    out.field("eventloop_cycles", server.total(Traffic::Turns));
    out.field("eventloop_duration_sum", server.total(Traffic::TurnNanos) / 1000);
    out.field("eventloop_duration_cmd_sum", command_nanos / 1000);
    out.field("instantaneous_eventloop_cycles_per_sec", turns_a_second);
    let nanos_each = server.rate(Traffic::TurnNanos) / turns_a_second.max(1);
    out.field("instantaneous_eventloop_duration_usec", nanos_each / 1000);
    out.field("eventloop_cycles_with_clients_processing", server.total(Traffic::RoundsWithClients));
    out.field("total_client_processing_events", server.total(Traffic::Shares));
    let (commands, pipelines) = (server.total(Traffic::Commands), server.total(Traffic::Pipelines));
    out.field("avg_pipeline_length_sum", commands);
    out.field("avg_pipeline_length_cnt", pipelines);
    out.field("avg_pipeline_length", quotient(commands as f64, pipelines));
}

pub(super) fn threads(ctx: &ServerCtx, out: &mut Report) {
    let clients = super::figures::clients_by_core(ctx.server);
    for (index, (router, clients)) in ctx.server.routers.iter().zip(clients).enumerate() {
        let [reads, writes] = [Traffic::Reads, Traffic::Writes].map(|it| router.total(it));
        out.field(
            format!("io_thread_{index}"),
            format_args!("clients={clients},reads={reads},writes={writes}"),
        );
    }
}

pub(super) fn debug(ctx: &ServerCtx, out: &mut Report) {
    let routers = || ctx.server.routers.iter();
    // A job writes the file, and no core waits for it.
    out.zeros(&["eventloop_duration_aof_sum"]);
    out.field("eventloop_duration_cron_sum", ctx.server.total(Traffic::TickNanos) / 1000);
    let longest = routers().map(|it| it.longest_turn_nanos.get()).max();
    out.field("eventloop_duration_max", longest.unwrap_or(0) / 1000);
    out.field(
        "eventloop_cmd_per_cycle_max",
        routers().map(|it| it.largest_round.get()).max().unwrap_or(0),
    );
}

pub(super) fn commands(ctx: &mut ServerCtx, survey: &Survey, out: &mut Report) {
    let mut tally = command_totals(ctx.server, survey);
    let slow = lock(&ctx.service::<Telemetry>().slow_log).totals.clone();
    for row in ctx.server.commands.all() {
        let usage = tally.usage(row.number);
        if usage.calls + usage.rejected == 0 {
            continue;
        }
        let (calls, micros) = (usage.calls, usage.nanos / 1000);
        let each = quotient(usage.nanos as f64 / 1000.0, calls);
        let slow = slow.get(&row.number).map(|Totals { count, micros, worst_micros }| {
            let [sum, max] = [*micros, *worst_micros].map(millis);
            format!(",slowlog_count={count},slowlog_time_ms_sum={sum},slowlog_time_ms_max={max}")
        });
        out.field(
            format!("cmdstat_{}", row.full_name),
            format_args!(
                "calls={calls},usec={micros},usec_per_call={each},rejected_calls={},\
                 failed_calls={}{}",
                usage.rejected,
                usage.failed,
                slow.unwrap_or_default()
            ),
        );
    }
}

pub(super) fn errors(ctx: &mut ServerCtx, survey: &Survey, out: &mut Report) {
    for (code, count) in totals(ctx.server, survey).errors() {
        let code = String::from_utf8_lossy(code).replace([':', '#'], "_");
        out.field(format!("errorstat_{code}"), format_args!("count={count}"));
    }
}
