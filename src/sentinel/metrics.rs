//! What `metrics-port` says of a sentinel. Metric names are a public promise.

use super::Sentinel;
use super::group::Group;
use crate::services::telemetry::metrics::{Page, label};

type GroupMetric = (&'static str, fn(&Group) -> u64, &'static str);

#[rustfmt::skip]
const BY_GROUP: &[GroupMetric] = &[
    ("sentinel_primary_down", |it| it.primary.contact.is_down().into(), "Whether this sentinel finds the primary down."),
    ("sentinel_primary_agreed_down", |it| it.agreed_down_since.is_some().into(), "Whether a quorum does."),
    ("sentinel_failover_in_progress", |it| it.failover.is_some().into(), "Whether this sentinel runs a failover."),
    ("sentinel_config_epoch", |it| it.config_epoch as u64, "The epoch of the last failover."),
    ("sentinel_replicas", |it| it.replicas.len() as u64, "Known replicas."),
    ("sentinel_replicas_usable", usable_replicas, "Those that answer, and whose priority is not 0."),
    ("sentinel_sentinels", |it| 1 + it.peers.len() as u64, "Known sentinels, with this one."),
    ("sentinel_sentinels_usable", usable_sentinels, "Those that answer."),
    ("sentinel_sentinels_needed", |it| (it.settings.quorum as usize).max(it.majority()) as u64, "How many a failover needs."),
];

fn usable_replicas(group: &Group) -> u64 {
    let answering =
        group.replicas.iter().filter(|it| !it.contact.is_down() && !it.is_disconnected());
    answering.filter(|it| it.report.priority > 0).count() as u64
}

fn usable_sentinels(group: &Group) -> u64 {
    1 + group.peers.iter().filter(|peer| !peer.contact.is_down()).count() as u64
}

impl Sentinel {
    /// Why it is not ready. Tilt is no cause: it still names primaries, and one pause of a host
    /// would take all of its sentinels from their clients.
    pub fn trouble(&self) -> Option<&'static str> {
        let is_full = self.clients.all.len() >= self.local.config.maxclients as usize;
        let cannot_vote = self.save_retry.map(|_| "cannot write to the disk");
        cannot_vote.or(is_full.then_some("at maxclients"))
    }

    pub fn metrics(&self) -> String {
        let (mut page, local, totals) = (Page::default(), &self.local, &self.clients.totals);
        let uptime = local.since(self.started).whole_seconds();
        for (name, value, help) in [
            ("uptime_seconds", uptime, "Time since the sentinel started."),
            ("clients", self.clients.all.len() as u64, "Open connections."),
            ("clients_max", local.config.maxclients as u64, "The limit on connections."),
            ("connections_total", totals.connections, "Connections accepted."),
            ("connections_rejected_total", totals.rejected_connections, "Connections turned away."),
            ("commands_total", totals.commands, "Commands run."),
            ("sentinel_tilt", local.is_tilted().into(), "Whether it distrusts its timers."),
        ] {
            page.single(name, help, Some(value));
        }
        let groups = || self.groups.values().map(|group| (label("primary", &group.name), group));
        for (name, figure, help) in BY_GROUP {
            page.family(name, help, groups().map(|(label, group)| (label, figure(group))));
        }
        let addresses = groups().map(|(name, group)| {
            let primary = group.announced_primary();
            let address = format!("{}:{}", primary.shown(&local.options), primary.port);
            (format!("{name},{}", label("address", address)), 1)
        });
        page.family("sentinel_primary_info", "Where clients are sent, in its labels.", addresses);
        page.into_text()
    }
}
