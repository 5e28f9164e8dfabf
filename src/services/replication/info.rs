//! `ROLE` and `INFO replication`.

use std::sync::Arc;

use super::failover::Failover;
use super::link::{Link, Stage, State};
use crate::base::Endpoint;
use crate::base::sync::lock;
use crate::engine::context::ServerCtx;
use crate::engine::session::{ClientInfo, Role};
use crate::protocol::Report;

pub fn report(ctx: &ServerCtx, out: &mut Report) {
    let (link, now, config) =
        (ctx.service::<Link>().state().clone(), ctx.host.mono_millis(), ctx.config);
    let is_primary = |info: &Arc<ClientInfo>| matches!(lock(&info.session).role, Role::Primary(_));
    let uplink = config
        .replicaof
        .as_ref()
        .and_then(|_| ctx.server.clients.all().into_iter().rfind(is_primary));
    let history = &ctx.server.journal.lock().history;
    out.field("role", if config.replicaof.is_some() { "slave" } else { "master" });
    if let Some(primary) = &config.replicaof {
        report_link(ctx, primary, (&link, uplink.as_deref()), history.offset(), out);
    }
    out.field("connected_slaves", history.replicas.len());
    if config.min_replicas_to_write > 0 && config.min_replicas_max_lag > 0 {
        out.field("min_slaves_good_slaves", ctx.server.journal.good_replicas());
    }
    for (index, replica) in history.replicas.iter().enumerate() {
        let (Endpoint { host, port }, state) = (&replica.introduction.endpoint, replica.state());
        let lag =
            if replica.is_online() { (now - replica.acknowledged_at).whole_seconds() } else { 0 };
        let (offset, core) = (replica.acknowledged, replica.core.index());
        let line = format!(
            "ip={host},port={port},state={state},offset={offset},lag={lag},io-thread={core}"
        );
        out.field(format!("slave{index}"), line);
    }
    out.field(
        "master_failover_state",
        match Failover::of(ctx.basis) {
            None => "no-failover",
            Some(Failover::AwaitsSync) => "waiting-for-sync",
            Some(Failover::HandsOver) => "failover-in-progress",
        },
    );
    let (previous, backlog) = (history.previous(), history.backlog());
    out.field("master_replid", history.id());
    out.field("master_replid2", previous.map_or("0".repeat(40), |(id, _)| id.clone()));
    out.field("master_repl_offset", history.offset());
    out.field("second_repl_offset", previous.map_or(-1, |(_, end)| *end as i64 + 1));
    out.field("repl_backlog_active", u8::from(backlog.is_some()));
    out.field("repl_backlog_size", config.repl_backlog_size);
    out.field("repl_backlog_first_byte_offset", backlog.as_ref().map_or(0, |kept| kept.start + 1));
    out.field("repl_backlog_histlen", backlog.map_or(0, |kept| kept.end - kept.start));
}

fn report_link(
    ctx: &ServerCtx,
    primary: &Endpoint,
    (link, uplink): (&State, Option<&ClientInfo>),
    offset: u64,
    out: &mut Report,
) {
    let seconds_since = |time| (ctx.host.mono_millis() - time).whole_seconds() as i64;
    let is_up = link.stage == Stage::Streaming;
    out.field("master_host", &primary.host);
    out.field("master_port", primary.port);
    out.field("master_link_status", if is_up { "up" } else { "down" });
    out.field("master_last_io_seconds_ago", if is_up { seconds_since(link.heard_at) } else { -1 });
    out.field("master_sync_in_progress", u8::from(matches!(link.stage, Stage::Transfer { .. })));
    out.field("slave_read_repl_offset", offset + uplink.map_or(0, |info| info.input_len.get()));
    out.field("slave_repl_offset", offset);
    // The stream that follows a snapshot waits on the primary.
    out.zeros(&["replica_full_sync_buffer_size", "replica_full_sync_buffer_peak"]);
    out.field("master_current_sync_attempts", link.current_attempts);
    out.field("master_total_sync_attempts", link.total_attempts);
    if let Stage::Transfer { total, read } = link.stage {
        let share = total.map_or(0.0, |total| read as f64 / total.max(1) as f64);
        out.field("master_sync_total_bytes", total.unwrap_or(0));
        out.field("master_sync_read_bytes", read);
        out.field("master_sync_left_bytes", total.unwrap_or(0) as i64 - read as i64);
        out.field("master_sync_perc", format_args!("{:.2}", 100.0 * share));
        out.field("master_sync_last_io_seconds_ago", seconds_since(link.heard_at));
    }
    if is_up {
        out.field("master_link_up_since_seconds", seconds_since(link.up_since));
    } else {
        out.field("master_link_down_since_seconds", link.down_since.map_or(-1, seconds_since));
    }
    uplink.inspect(|info| out.field("master_client_io_thread", info.recipient.core.index()));
    let down_for = link.down_since.filter(|_| !is_up).map_or(0, seconds_since);
    out.field("total_disconnect_time_sec", link.downtime.whole_seconds() as i64 + down_for);
    link.halted_by.iter().for_each(|cause| out.field("slotwise_link_halted_by", cause));
    link.shortfall.iter().for_each(|lack| out.field("slotwise_lacks_data", lack.cause()));
    out.field("slave_priority", link.shortfall.map_or(ctx.config.replica_priority, |_| 0));
    out.field("slave_read_only", u8::from(ctx.config.replica_read_only));
    out.field("replica_announced", u8::from(ctx.config.replica_announced));
}
