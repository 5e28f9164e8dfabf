//! The `CLUSTER` subcommands that describe nodes.

use std::collections::BTreeMap;

use crate::commands::prelude::*;
use crate::control::config::EndpointType;
use crate::protocol::Report;
use crate::protocol::resp::Fields;
use crate::services::cluster;
use crate::services::cluster::membership::packet::KINDS;
use crate::services::cluster::membership::{Cluster, Node, NodeId, NodeRef};

pub(super) fn own_id(ctx: &mut ServerCtx, id: fn(&Node) -> NodeId) -> CmdResult<Outcome> {
    ctx.reply.bulk(id(cluster::bus(ctx)?.lock().me()));
    Ok(Outcome::Done)
}

pub(super) fn count_failure_reports(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let cluster = cluster::bus(ctx)?.lock();
    ctx.reply.count(cluster.report_count(cluster.named(args.at(2))?));
    Ok(Outcome::Done)
}

pub(super) fn nodes(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let lines = cluster::bus(ctx)?.lock().describe(ctx.caller.uses_tls, |_| true);
    ctx.reply.verbatim(lines.join("\n") + "\n");
    Ok(Outcome::Done)
}

pub(super) fn replicas(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let cluster = cluster::bus(ctx)?.lock();
    let primary = cluster.named(args.at(2))?;
    if cluster.nodes()[primary].is_replica {
        return Err(CmdError::Text("ERR The specified node is not a master"));
    }
    let lines = cluster.describe(ctx.caller.uses_tls, |node| node.primary == Some(primary));
    ctx.reply.bulks(lines.iter());
    Ok(Outcome::Done)
}

pub(super) fn info(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let (mut cluster, mut out) = (cluster::bus(ctx)?.lock(), Report::default());
    let slots = |counts: fn(&Node) -> bool| -> usize {
        let counted = cluster.nodes().iter().filter(|(_, node)| counts(node));
        counted.map(|(_, node)| node.slot_count).sum()
    };
    // As commands find it, which is a moment behind the bus.
    let is_up = ctx.basis.topology.as_ref().is_some_and(|topology| topology.is_up);
    out.field("cluster_state", if is_up { "ok" } else { "fail" });
    out.field("cluster_slots_assigned", slots(|_| true));
    out.field("cluster_slots_ok", slots(|node| !node.is_suspected && !node.has_failed()));
    out.field("cluster_slots_pfail", slots(|node| node.is_suspected));
    out.field("cluster_slots_fail", slots(Node::has_failed));
    out.field("cluster_known_nodes", cluster.nodes().count());
    out.field("cluster_size", cluster.nodes().voters());
    out.field("cluster_current_epoch", cluster.current_epoch());
    out.field("cluster_my_epoch", cluster.epoch_of(cluster.my_ref()));
    let traffic = cluster.traffic();
    for (way, counts) in [("sent", traffic.sent), ("received", traffic.received)] {
        for (kind, count) in KINDS.iter().zip(counts).filter(|(_, count)| *count > 0) {
            out.field(format!("cluster_stats_messages_{kind}_{way}"), count);
        }
        out.field(format!("cluster_stats_messages_{way}"), counts.iter().sum::<u64>());
    }
    out.field("total_cluster_links_buffer_limit_exceeded", traffic.links_over_limit);
    ctx.reply.verbatim(out.0);
    Ok(Outcome::Done)
}

pub(super) fn links(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let (cluster, start, mut count) = (cluster::bus(ctx)?.lock(), ctx.reply.position(), 0);
    for (_, node) in cluster.nodes().iter() {
        for (direction, id) in [("to", node.outbound), ("from", node.inbound)] {
            let Some(link) = id.and_then(|id| cluster.link(id)) else { continue };
            ctx.reply.map(6);
            ctx.reply.field("direction").bulk(direction);
            ctx.reply.field("node").bulk(node.id);
            ctx.reply.field("create-time").integer(cluster.unix_time(link.created_at));
            ctx.reply.field("events").bulk(if link.unsent > 0 { "rw" } else { "r" });
            ctx.reply.field("send-buffer-allocated").count(link.unsent);
            ctx.reply.field("send-buffer-used").count(link.unsent);
            count += 1;
        }
    }
    ctx.reply.enclose(start, Aggregate::Array, count);
    Ok(Outcome::Done)
}

pub(super) fn slots(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let cluster = cluster::bus(ctx)?.lock();
    let (runs, kind) = (Vec::from_iter(cluster.runs()), ctx.config.cluster_preferred_endpoint_type);
    let mut replicas = BTreeMap::<NodeRef, Vec<&Node>>::new();
    // One whose offset is zero has no data yet.
    let is_ready = |node: &Node| !node.has_failed() && node.offset > 0;
    for (_, node) in cluster.nodes().iter().filter(|(_, node)| is_ready(node)) {
        node.primary.inspect(|primary| replicas.entry(*primary).or_default().push(node));
    }
    ctx.reply.array(runs.len());
    for (range, owner) in runs {
        let replicas = replicas.get(&owner).map_or(&[][..], Vec::as_slice);
        ctx.reply.array(3 + replicas.len());
        ctx.reply.count(range.start().index());
        ctx.reply.count(range.end().index());
        for node in [&cluster.nodes()[owner]].iter().chain(replicas) {
            ctx.reply.array(4);
            ctx.reply.bulk_or_null(cluster.endpoint_of(node));
            let port = if ctx.caller.uses_tls { node.address.tls_port } else { node.address.port };
            ctx.reply.count(port.into());
            ctx.reply.bulk(node.id);
            ctx.reply.fields(|others| {
                if kind != EndpointType::Ip {
                    others.field("ip").bulk(node.address.ip_text());
                }
                if kind != EndpointType::Hostname && !node.hostname.is_empty() {
                    others.field("hostname").bulk(&node.hostname);
                }
            });
        }
    }
    Ok(Outcome::Done)
}

pub fn shards(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let cluster = cluster::bus(ctx)?.lock();
    let mut shards = BTreeMap::<NodeId, (Vec<usize>, Vec<&Node>)>::new();
    for (_, node) in cluster.nodes().iter().filter(|(_, node)| node.handshake.is_none()) {
        shards.entry(node.shard).or_default().1.push(node);
    }
    for (range, owner) in cluster.runs() {
        let (ends, _) = shards.entry(cluster.nodes()[owner].shard).or_default();
        ends.extend([range.start().index(), range.end().index()]);
    }
    ctx.reply.array(shards.len());
    for (ends, mut nodes) in shards.into_values() {
        nodes.sort_by_key(|node| (node.is_replica, node.has_failed()));
        ctx.reply.map(2);
        ctx.reply.field("slots").array(ends.len());
        ends.into_iter().for_each(|end| ctx.reply.count(end));
        ctx.reply.field("nodes").array(nodes.len());
        nodes.iter().for_each(|node| ctx.reply.fields(|map| describe(&cluster, node, map)));
    }
    Ok(Outcome::Done)
}

fn describe(cluster: &Cluster, node: &Node, map: &mut Fields) {
    map.field("id").bulk(node.id);
    for (name, port) in [("port", node.address.port), ("tls-port", node.address.tls_port)] {
        if port > 0 {
            map.field(name).integer(port.into());
        }
    }
    map.field("ip").bulk(node.address.ip_text());
    map.field("endpoint").bulk(cluster.endpoint_of(node).unwrap_or_default());
    if !node.hostname.is_empty() {
        map.field("hostname").bulk(&node.hostname);
    }
    map.field("role").bulk(if node.is_replica { "replica" } else { "master" });
    map.field("replication-offset").integer(node.offset as i64);
    let state = if node.is_replica && node.offset == 0 { "loading" } else { "online" };
    map.field("health").bulk(if node.has_failed() { "fail" } else { state });
}
