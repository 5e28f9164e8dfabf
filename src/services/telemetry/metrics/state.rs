//! The metrics that need no shard, and so are always current.

use std::collections::BTreeMap;

use super::health::Health;
use super::page::{Page, label};
use crate::base::Millis;
use crate::engine::context::{Conditions, WriteRefusal};
use crate::engine::prelude::*;
use crate::services::cluster::BusCell;
use crate::services::replication::Link;

pub fn write_state(job: Job, health: &Health, page: &mut Page) {
    let basis = job.basis();
    let conditions = Conditions::now(&basis, job.server, job.host);
    let refuses_writes = conditions.is_out_of_memory
        || conditions.write_refusal.is_some_and(|it| it != WriteRefusal::ReadOnly);
    // Not `conditions.pause`, which is also set while a snapshot only paces writes.
    let is_paused = basis.mode.pause.is_some_and(|it| job.host.mono_millis() < it.until)
        || !basis.mode.holds.is_empty();
    for (name, truth, help) in [
        ("loading", conditions.is_loading, "Whether the data is being loaded."),
        ("script_busy", conditions.is_busy, "Whether a script is past busy-reply-threshold."),
        ("writes_refused", refuses_writes, "Whether writes lack memory, a disk or replicas."),
        ("writes_paused", is_paused, "Whether writes wait for a pause, a failover or a shutdown."),
    ] {
        page.single(name, help, Some(u8::from(truth)));
    }
    page.single("save_points", "How many save points are set.", Some(basis.config.save.len()));
    let stall = basis.config.appendonly.then(|| seconds(health.file_stall()));
    page.single("aof_stall_seconds", "How long replies have waited for one write to it.", stall);
    let silence = job.service::<Link>().silence(job.host.mono_millis());
    let help = "On a replica, the time since its primary was last heard.";
    page.single("primary_silence_seconds", help, silence.map(seconds));
    write_replicas(job, page);
    write_cluster(job, basis.topology.as_ref().is_some_and(|it| it.is_up), page);
}

fn seconds(span: Millis) -> f64 {
    span.0 as f64 / 1000.0
}

fn write_replicas(job: Job, page: &mut Page) {
    struct Figures {
        is_online: bool,
        lag_bytes: Option<u64>,
        silence: Option<Millis>,
    }

    // By label, since one that has reconnected is listed twice until its old connection times out.
    let mut replicas = BTreeMap::new();
    let (buffers, now) = (job.server.journal.lock(), job.host.mono_millis());
    let offset = buffers.history.offset();
    for replica in &buffers.history.replicas {
        let introduction = &replica.introduction;
        if introduction.wants_only_snapshot || introduction.is_old {
            continue;
        }
        let is_online = replica.is_online();
        let has_reported = replica.acknowledged > 0 || offset == 0;
        let lag_bytes =
            (is_online && has_reported).then(|| offset.saturating_sub(replica.acknowledged));
        let silence = is_online.then(|| now - replica.acknowledged_at);
        replicas.insert(
            label("replica", &introduction.endpoint),
            Figures { is_online, lag_bytes, silence },
        );
    }
    drop(buffers);
    let mut family = |name, figure: fn(&Figures) -> Option<f64>, help| {
        let series = replicas.iter().filter_map(|(label, it)| Some((label.clone(), figure(it)?)));
        page.family(name, help, series);
    };
    family("replica_online", |it| Some(it.is_online.into()), "Whether it is past its full sync.");
    family(
        "replica_lag_bytes",
        |it| Some(it.lag_bytes? as f64),
        "Stream that it has not confirmed.",
    );
    family("replica_lag_seconds", |it| it.silence.map(seconds), "Time since it last confirmed.");
}

fn write_cluster(job: Job, is_up: bool, page: &mut Page) {
    const STATES: [&str; 3] = ["ok", "pfail", "fail"];
    let Some(bus) = job.service::<BusCell>().get() else { return };
    let (cluster, mut nodes, mut slots) = (bus.lock(), [0; 3], [0; 3]);
    for (_, node) in cluster.nodes().iter() {
        let state = if node.has_failed() { 2 } else { usize::from(node.is_suspected) };
        nodes[state] += 1;
        slots[state] += node.slot_count;
    }
    let (own, epoch) = (cluster.me().slot_count, cluster.current_epoch());
    drop(cluster);
    let by_state = |counts| STATES.map(|state| label("state", state)).into_iter().zip(counts);
    page.single("cluster_up", "Whether cluster_state is ok.", Some(u8::from(is_up)));
    page.family("cluster_nodes", "Known nodes, by how this one sees them.", by_state(nodes));
    page.family("cluster_slots", "Assigned slots, by the state of their node.", by_state(slots));
    page.single("cluster_own_slots", "Slots that this node owns.", Some(own));
    page.single("cluster_epoch", "The current epoch, which each election raises.", Some(epoch));
}
