//! `INFO`. Tools take the first match of a field's name, so the order of fields is Redis's.

use std::sync::Arc;
use std::time::Duration;

use super::{keyspace_info, load_info, memory_info, stats_info};
use crate::engine::host::Process;
use crate::engine::keyspace::{Access, Subjects, Survey};
use crate::engine::prelude::*;
use crate::engine::session::ClientInfo;
use crate::protocol::BuiltInModule;
use crate::protocol::{REDIS_VERSION, Report};
use crate::services::cluster::BusCell;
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
/// As in Redis, so is this.
const DEBUG: &str = "Debug";
/// A connection is active for this long after a command.
const ACTIVE: Millis = Millis(512);
const USUAL_LEN: usize = 8192;
const NOTHING: Subjects = Subjects::empty();

#[rustfmt::skip]
const SECTIONS: &[Section] = &[
    Section { title: "Server", by_default: true, subjects: NOTHING, write: |ctx, _, out| server(ctx, out) },
    Section { title: "Clients", by_default: true, subjects: Subjects::WAITERS, write: clients },
    Section { title: "Memory", by_default: true, subjects: Subjects::TOTALS, write: memory_info::section },
    Section { title: "Persistence", by_default: true, subjects: Subjects::TOTALS, write: persistence::info::report },
    Section { title: "Threads", by_default: true, subjects: NOTHING, write: |ctx, _, out| stats_info::threads(ctx, out) },
    Section { title: "Stats", by_default: true, subjects: Subjects::TOTALS, write: stats_info::stats },
    Section { title: "Replication", by_default: true, subjects: NOTHING, write: |ctx, _, out| replication::info::report(ctx, out) },
    Section { title: "CPU", by_default: true, subjects: NOTHING, write: |ctx, _, out| cpu(ctx, out) },
    Section { title: "Hotkeys", by_default: true, subjects: NOTHING, write: |ctx, _, out| load_info::hot_keys(ctx, out) },
    Section { title: "Modules", by_default: true, subjects: NOTHING, write: |_, _, out| BuiltInModule::report_all(out) },
    Section { title: "Commandstats", by_default: false, subjects: Subjects::COMMANDS, write: stats_info::commands },
    Section { title: "Errorstats", by_default: true, subjects: Subjects::TOTALS, write: stats_info::errors },
    Section { title: "Latencystats", by_default: false, subjects: Subjects::COMMANDS, write: load_info::latency_stats },
    Section { title: "Cluster", by_default: true, subjects: NOTHING, write: |ctx, _, out| cluster(ctx, out) },
    Section { title: "Shards", by_default: false, subjects: Subjects::COMMANDS, write: load_info::shards },
    Section { title: "Scripts", by_default: false, subjects: NOTHING, write: |ctx, _, out| scripting::info::report(ctx, out) },
    Section { title: HISTOGRAMS, by_default: false, subjects: Subjects::COMMANDS, write: load_info::histograms },
    Section { title: "Keyspace", by_default: true, subjects: Subjects::TOTALS, write: keyspace_info::keyspace },
    Section { title: "Keysizes", by_default: true, subjects: Subjects::SIZES, write: keyspace_info::key_sizes },
    Section { title: DEBUG, by_default: false, subjects: NOTHING, write: |ctx, _, out| stats_info::debug(ctx, out) },
];

/// Those that `INFO` gives for these words.
fn sections(names: Args) -> impl Iterator<Item = &'static Section> {
    let asks_for =
        move |name: &str| { names }.any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let all = asks_for("all") || asks_for("everything");
    let defaults = names.is_empty() || asks_for("default");
    SECTIONS.iter().filter(move |section| {
        all && ![HISTOGRAMS, DEBUG].contains(&section.title)
            || defaults && section.by_default
            || asks_for(section.title)
    })
}

/// What the survey for [`info`] must ask for.
pub fn info_subjects(names: Args) -> Subjects {
    sections(names).map(|section| section.subjects).collect()
}

pub fn info(ctx: &mut ServerCtx, survey: &Survey, names: Args) -> Vec<u8> {
    let mut report = Report(Vec::with_capacity(USUAL_LEN));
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
        out.field("os", self.os);
        out.field("arch_bits", usize::BITS);
        out.field("monotonic_clock", "POSIX clock_gettime");
        out.field("multiplexing_api", self.io_backend);
        out.field("atomicvar_api", "rust-std");
        // What Redis says when another compiler has built it.
        out.field("gcc_version", "0.0.0");
        out.field("process_id", self.id);
        out.field("process_supervised", self.supervisor);
    }
}

pub fn report_cpu((user, system): (Duration, Duration), out: &mut Report) {
    report_seconds("used_cpu_sys", system, out);
    report_seconds("used_cpu_user", user, out);
}

fn report_seconds(name: &str, time: Duration, out: &mut Report) {
    out.field(name, format_args!("{}.{:06}", time.as_secs(), time.subsec_micros()));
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
    out.field("executable", process.executable);
    out.field("config_file", ctx.config.file.clone().unwrap_or_default().display());
    out.field("io_threads_active", u8::from(ctx.server.routers.len() > 1));
    if let Some(left) = lifecycle::time_to_shutdown(ctx) {
        out.field("shutdown_in_milliseconds", left.0);
    }
    report_listeners(ctx.config, out);
    out.field("slotwise_version", env!("CARGO_PKG_VERSION"));
    out.field("slotwise_shards", ctx.db.shard_map().count());
}

/// Redis numbers the three kinds, whether or not they are in use.
pub fn report_listeners(config: &Config, out: &mut Report) {
    let binds: String = config.bind.iter().map(|address| format!(",bind={address}")).collect();
    let on_port = |name, port| (port != 0).then(|| format!("name={name}{binds},port={port}"));
    let unix = config.unixsocket.as_ref().map(|path| format!("name=unix,bind={}", path.display()));
    let all = [on_port("tcp", config.port), unix, on_port("tls", config.tls_port)];
    for (index, listener) in all.iter().enumerate() {
        listener.iter().for_each(|it| out.field(format!("listener{index}"), it));
    }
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
    let routers = || ctx.server.routers.iter();
    let largest_input = infos
        .iter()
        .map(|info| info.input_len.get())
        .chain(routers().map(|it| it.recent_input.get()))
        .max();
    let largest_output = infos
        .iter()
        .map(|info| info.output_len.get() + info.lag.get())
        .chain(routers().map(|it| it.recent_output.get()))
        .max();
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
    let deadline = |info: &Arc<ClientInfo>| lock(&info.session).awaited.as_ref()?.deadline();
    out.field(
        "clients_in_timeout_table",
        timed.count() + infos.iter().filter_map(deadline).count(),
    );
    let now = ctx.host.mono_millis();
    let is_active = |info: &&Arc<ClientInfo>| {
        info.recipient == ctx.caller.recipient || now - MonoMillis(info.active_at.get()) < ACTIVE
    };
    out.field("active_clients", infos.iter().filter(is_active).count());
    out.field("total_watched_keys", survey.sum(|it| it.watched_keys));
    out.field("total_blocking_keys", survey.sum(|it| it.awaited_keys.0));
    out.field("total_blocking_keys_on_nokey", survey.sum(|it| it.awaited_keys.1));
}

fn cpu(ctx: &ServerCtx, out: &mut Report) {
    report_cpu(ctx.host.process_times(), out);
    out.field("used_cpu_sys_children", "0.000000");
    out.field("used_cpu_user_children", "0.000000");
    let first = &ctx.server.routers[0];
    let (system, all) = (first.system_nanos.get(), first.cpu_nanos.get());
    let [system, user] = [system, all.saturating_sub(system)].map(Duration::from_nanos);
    report_seconds("used_cpu_sys_main_thread", system, out);
    report_seconds("used_cpu_user_main_thread", user, out);
}

fn cluster(ctx: &ServerCtx, out: &mut Report) {
    out.field("cluster_enabled", u8::from(ctx.config.cluster_enabled));
}
