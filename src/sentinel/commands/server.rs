//! `INFO` and `ROLE`.

use std::fmt::Display;

use super::{Call, Done, HARMLESS, Row, keyword};
use crate::protocol::REDIS_VERSION;
use crate::protocol::spec::Arity::{AtLeast, Exactly};
use crate::protocol::spec::Flag::*;
use crate::sentinel::Sentinel;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Row] = &[
    Row::new("info", AtLeast(1), HARMLESS, info).doc("[section ...]", "Reports on the sentinel and what it watches."),
    Row::new("role", Exactly(1), &[NoScript, Loading, Stale, Fast], role).doc("", "Says that this is a sentinel, and of what."),
];

type Section = fn(&Sentinel, &mut Report);

const SECTIONS: [(&str, Section); 5] = [
    ("Server", server),
    ("Clients", clients),
    ("Stats", stats),
    ("CPU", cpu),
    ("Sentinel", groups),
];

#[derive(Default)]
struct Report(String);

impl Report {
    fn field(&mut self, name: impl Display, value: impl Display) {
        self.0 += &format!("{name}:{value}").replace(['\r', '\n'], " ");
        self.0 += "\r\n";
    }
}

fn role(call: &mut Call, _: &[&[u8]]) -> Done {
    call.reply.array(2);
    call.reply.bulk("sentinel");
    call.bulks(Vec::from_iter(call.sentinel.groups.keys().map(ToString::to_string)))
}

fn info(call: &mut Call, args: &[&[u8]]) -> Done {
    let asked: Vec<_> = args.iter().map(|word| keyword(word)).collect();
    let asks_for = |name: &str| asked.iter().any(|word| word.eq_ignore_ascii_case(name));
    let all = asked.is_empty() || ["all", "everything", "default"].into_iter().any(asks_for);
    let sections =
        SECTIONS.iter().filter(|(title, _)| all || asks_for(title)).map(|(title, write)| {
            let mut report = Report(format!("# {title}\r\n"));
            write(call.sentinel, &mut report);
            report.0
        });
    call.reply.verbatim(Vec::from_iter(sections).join("\r\n"));
    Ok(())
}

fn server(sentinel: &Sentinel, out: &mut Report) {
    let (process, config) = (sentinel.environment.process(), &sentinel.local.config);
    let uptime = sentinel.local.since(sentinel.started).whole_seconds();
    out.field("redis_version", REDIS_VERSION);
    out.field("redis_git_sha1", "00000000");
    out.field("redis_git_dirty", 0);
    out.field("redis_build_id", concat!("slotwise-", env!("CARGO_PKG_VERSION")));
    out.field("redis_mode", "sentinel");
    out.field("os", &process.os);
    out.field("arch_bits", usize::BITS);
    out.field("multiplexing_api", process.io_backend);
    out.field("process_id", process.id);
    out.field("process_supervised", process.supervisor);
    out.field("run_id", &sentinel.run_id);
    out.field("tcp_port", config.main_port());
    out.field("server_time_usec", sentinel.environment.unix_micros());
    out.field("uptime_in_seconds", uptime);
    out.field("uptime_in_days", uptime / 86_400);
    out.field("executable", process.executable.display());
    out.field("config_file", config.file.clone().unwrap_or_default().display());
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
    out.field("total_error_replies", totals.errors);
    sentinel.incidents.totals().for_each(|(name, total)| out.field(name, total));
}

fn cpu(sentinel: &Sentinel, out: &mut Report) {
    let process = sentinel.environment.process();
    out.field("used_cpu_sys", format_args!("{:.6}", process.system_time.as_secs_f64()));
    out.field("used_cpu_user", format_args!("{:.6}", process.user_time.as_secs_f64()));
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
            format_args!("master{index}"),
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
