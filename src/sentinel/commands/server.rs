//! Commands about the sentinel itself.

use std::collections::BTreeSet;

use super::{Call, Commands, Done, HARMLESS};
use crate::commands::prelude::*;
use crate::protocol::Report;
use crate::sentinel::{Action, Sentinel};
use crate::services::telemetry::{report_cpu, report_listeners};

#[rustfmt::skip]
pub(super) const COMMANDS: Commands = &[
    Command::sentinel("shutdown", AtLeast(1), &[Admin, NoScript, Loading, Stale, NoMulti, AllowBusy], shutdown)
        .usage("[NOSAVE | SAVE] [NOW] [FORCE] [ABORT]", "Stops the sentinel."),
    Command::sentinel("info", AtLeast(1), HARMLESS, info).categories(&[Category::Dangerous]).usage("[section ...]", "Reports on the sentinel and what it watches."),
    Command::sentinel("role", Exactly(1), &[NoScript, Loading, Stale, Fast], role).categories(&[Category::Admin, Category::Dangerous])
        .usage("", "Says that this is a sentinel, and of what."),
];

type Section = fn(&Sentinel, &mut Report);

const SECTIONS: [(&str, Section); 5] = [
    ("Server", server),
    ("Clients", clients),
    ("Stats", stats),
    ("CPU", |sentinel, out| report_cpu(sentinel.environment.process_times(), out)),
    ("Sentinel", groups),
];

fn shutdown(call: &mut Call, args: &[&[u8]]) -> Done {
    if matches!(args, [option] if is_one_of(option, &["abort"])) {
        return Err(CmdError::Text("ERR No shutdown in progress."));
    } else if !args.iter().all(|option| is_one_of(option, &["nosave", "save", "now", "force"])) {
        return Err(CmdError::Syntax);
    }
    log::warn!("User requested shutdown...");
    call.client.is_closing = true;
    call.sentinel.local.act(Action::Exit(0));
    Ok(())
}

fn role(call: &mut Call, _: &[&[u8]]) -> Done {
    call.reply.array(2);
    call.reply.bulk("sentinel");
    call.reply.bulks(call.sentinel.groups.keys().map(|name| name.as_bytes()));
    Ok(())
}

fn info(call: &mut Call, args: &[&[u8]]) -> Done {
    let asks_for = |names: &[&str]| args.iter().any(|word| is_one_of(word, names));
    let all = args.is_empty() || asks_for(&["all", "everything", "default"]);
    let mut report = Report::default();
    for (title, write) in SECTIONS.iter().filter(|(title, _)| all || asks_for(&[title])) {
        report.title(title);
        write(call.sentinel, &mut report);
    }
    call.reply.verbatim(report.0);
    Ok(())
}

fn server(sentinel: &Sentinel, out: &mut Report) {
    let (process, config) = (sentinel.environment.process(), &sentinel.local.config);
    let uptime = sentinel.local.since(sentinel.started).whole_seconds();
    process.report_identity("sentinel", out);
    out.field("run_id", &sentinel.run_id);
    out.field("tcp_port", config.main_port());
    out.field("server_time_usec", sentinel.environment.unix_micros());
    out.field("uptime_in_seconds", uptime);
    out.field("uptime_in_days", uptime / 86_400);
    out.field("executable", process.executable);
    out.field("config_file", config.file.clone().unwrap_or_default().display());
    report_listeners(config, out);
    out.field("slotwise_version", env!("CARGO_PKG_VERSION"));
}

fn clients(sentinel: &Sentinel, out: &mut Report) {
    let others = sentinel.clients.all.values();
    out.field("connected_clients", others.len() + 1);
    out.field("maxclients", sentinel.local.config.maxclients);
    out.field("blocked_clients", others.clone().filter(|client| client.wait.is_some()).count());
    out.field("pubsub_clients", others.filter(|client| client.subscriptions() > 0).count());
}

fn stats(sentinel: &Sentinel, out: &mut Report) {
    let totals = &sentinel.clients.totals;
    out.field("total_connections_received", totals.connections);
    out.field("total_commands_processed", totals.commands);
    out.field("total_net_input_bytes", totals.input_bytes);
    out.field("total_net_output_bytes", totals.output_bytes);
    out.field("rejected_connections", totals.rejected_connections);
    let clients = || sentinel.clients.all.values();
    let channels: BTreeSet<_> = clients().flat_map(|client| client.channels.keys()).collect();
    let patterns: BTreeSet<_> = clients().flat_map(|client| client.patterns.keys()).collect();
    out.field("pubsub_channels", channels.len());
    out.field("pubsub_patterns", patterns.len());
    out.field("total_error_replies", totals.errors);
    out.field("total_reads_processed", totals.reads);
    out.field("total_writes_processed", totals.writes);
    out.field("client_query_buffer_limit_disconnections", totals.input_limit_closures);
    out.field("client_output_buffer_limit_disconnections", totals.output_limit_closures);
    sentinel.incidents.totals().for_each(|(name, total)| out.field(name, total));
}

fn groups(Sentinel { local, groups, .. }: &Sentinel, out: &mut Report) {
    let tilted_for = local.tilt_since.map_or(-1, |since| local.since(since).whole_seconds() as i64);
    let crashes =
        u8::from(local.crashes.after_election) | u8::from(local.crashes.after_promotion) << 1;
    out.field("sentinel_masters", groups.len());
    out.field("sentinel_tilt", u8::from(local.is_tilted()));
    out.field("sentinel_tilt_since_seconds", tilted_for);
    out.field("sentinel_total_tilt", local.tilts);
    out.field("sentinel_running_scripts", local.scripts.running());
    out.field("sentinel_scripts_queue_length", local.scripts.jobs.len());
    out.field("sentinel_simulate_failure_flags", crashes);
    for (index, group) in groups.values().enumerate() {
        let status = match (group.agreed_down_since, group.primary.contact.down_since) {
            (Some(_), _) => "odown",
            (_, Some(_)) => "sdown",
            _ => "ok",
        };
        let address = group.primary.address();
        out.field(
            format!("master{index}"),
            format_args!(
                "name={},status={status},address={}:{},slaves={},sentinels={}",
                group.name,
                address.shown(&local.options),
                address.port,
                group.replicas.len(),
                group.peers.len() + 1
            ),
        );
    }
}
