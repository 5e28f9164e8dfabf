//! The `CLUSTER` subcommands that describe nodes.

use std::collections::BTreeMap;

use crate::commands::prelude::*;
use crate::control::config::EndpointType;
use crate::protocol::Report;
use crate::protocol::resp::{Aggregate, Replies};
use crate::services::cluster;
use crate::services::cluster::membership::packet::KINDS;
use crate::services::cluster::membership::{Cluster, Node, NodeId, NodeRef};

pub fn own_id(ctx: &mut ServerCtx, id: fn(&Node) -> NodeId) -> Result<Outcome, CmdError> {
    ctx.reply.bulk(id(cluster::bus(ctx)?.lock().me()));
    Ok(Outcome::Done)
}

pub fn count_failure_reports(ctx: &mut ServerCtx, args: Args) -> Result<Outcome, CmdError> {
    let cluster = cluster::bus(ctx)?.lock();
    ctx.reply.count(cluster.report_count(cluster.named(args.at(2))?));
    Ok(Outcome::Done)
}

pub fn nodes(ctx: &mut ServerCtx, _: Args) -> Result<Outcome, CmdError> {
    ctx.reply.verbatim(
        cluster::bus(ctx)?.lock().describe(ctx.caller.uses_tls, |_| true).join("\n") + "\n",
    );
    Ok(Outcome::Done)
}

pub fn replicas(ctx: &mut ServerCtx, args: Args) -> Result<Outcome, CmdError> {
    let cluster = cluster::bus(ctx)?.lock();
    let primary = cluster.named(args.at(2))?;
    if cluster.nodes()[primary].is_replica {
        return Err(CmdError::Text("ERR The specified node is not a master"));
    }
    let lines = cluster.describe(ctx.caller.uses_tls, |node| node.primary == Some(primary));
    ctx.reply.array(lines.len());
    lines.iter().for_each(|line| ctx.reply.bulk(line));
    Ok(Outcome::Done)
}

pub fn info(ctx: &mut ServerCtx, _: Args) -> Result<Outcome, CmdError> {
    let (mut cluster, mut out) = (cluster::bus(ctx)?.lock(), Report::default());
    let slots = |counts: fn(&Node) -> bool| -> usize {
        cluster
            .nodes()
            .iter()
            .filter(|(_, node)| counts(node))
            .map(|(_, node)| node.slot_count)
            .sum()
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
            out.field(format_args!("cluster_stats_messages_{kind}_{way}"), count);
        }
        out.field(format_args!("cluster_stats_messages_{way}"), counts.iter().sum::<u64>());
    }
    out.field("total_cluster_links_buffer_limit_exceeded", traffic.links_over_limit);
    ctx.reply.verbatim(out.0);
    Ok(Outcome::Done)
}

pub fn links(ctx: &mut ServerCtx, _: Args) -> Result<Outcome, CmdError> {
    let (cluster, start, mut count) = (cluster::bus(ctx)?.lock(), ctx.reply.position(), 0);
    for (_, node) in cluster.nodes().iter() {
        for (direction, id) in [("to", node.outbound), ("from", node.inbound)] {
            let Some(link) = id.and_then(|id| cluster.link(id)) else { continue };
            let mut fields = Fields::new(ctx.reply);
            fields.text("direction", direction);
            fields.text("node", node.id);
            fields.number("create-time", cluster.unix_time(link.created_at));
            fields.text("events", if link.unsent > 0 { "rw" } else { "r" });
            fields.number("send-buffer-allocated", link.unsent as i64);
            fields.number("send-buffer-used", link.unsent as i64);
            fields.end();
            count += 1;
        }
    }
    ctx.reply.enclose(start, Aggregate::Array, count);
    Ok(Outcome::Done)
}

pub fn slots(ctx: &mut ServerCtx, _: Args) -> Result<Outcome, CmdError> {
    let cluster = cluster::bus(ctx)?.lock();
    let (runs, kind) = (cluster.runs(), ctx.config.cluster_preferred_endpoint_type);
    let mut replicas = BTreeMap::<NodeRef, Vec<&Node>>::new();
    // One whose offset is zero has no data yet.
    for (_, node) in
        cluster.nodes().iter().filter(|(_, node)| !node.has_failed() && node.offset > 0)
    {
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
            ctx.reply.count(
                if ctx.caller.uses_tls { node.address.tls_port } else { node.address.port }.into(),
            );
            ctx.reply.bulk(node.id);
            let mut others = Fields::new(ctx.reply);
            if kind != EndpointType::Ip {
                others.text("ip", node.address.ip_text());
            }
            if kind != EndpointType::Hostname && !node.hostname.is_empty() {
                others.text("hostname", &node.hostname);
            }
            others.end();
        }
    }
    Ok(Outcome::Done)
}

pub fn shards(ctx: &mut ServerCtx, _: Args) -> Result<Outcome, CmdError> {
    let cluster = cluster::bus(ctx)?.lock();
    let mut shards = BTreeMap::<NodeId, (Vec<usize>, Vec<&Node>)>::new();
    for (_, node) in cluster.nodes().iter().filter(|(_, node)| node.handshake.is_none()) {
        shards.entry(node.shard).or_default().1.push(node);
    }
    for (range, owner) in cluster.runs() {
        shards
            .entry(cluster.nodes()[owner].shard)
            .or_default()
            .0
            .extend([range.start().index(), range.end().index()]);
    }
    ctx.reply.array(shards.len());
    for (ends, mut nodes) in shards.into_values() {
        nodes.sort_by_key(|node| (node.is_replica, node.has_failed()));
        ctx.reply.map(2);
        ctx.reply.bulk("slots");
        ctx.reply.array(ends.len());
        ends.into_iter().for_each(|end| ctx.reply.count(end));
        ctx.reply.bulk("nodes");
        ctx.reply.array(nodes.len());
        nodes.iter().for_each(|node| describe(&cluster, node, ctx.reply));
    }
    Ok(Outcome::Done)
}

fn describe(cluster: &Cluster, node: &Node, reply: &mut Replies) {
    let mut fields = Fields::new(reply);
    fields.text("id", node.id);
    for (name, port) in [("port", node.address.port), ("tls-port", node.address.tls_port)] {
        if port > 0 {
            fields.number(name, port.into());
        }
    }
    fields.text("ip", node.address.ip_text());
    fields.text("endpoint", cluster.endpoint_of(node).unwrap_or_default());
    if !node.hostname.is_empty() {
        fields.text("hostname", &node.hostname);
    }
    fields.text("role", if node.is_replica { "replica" } else { "master" });
    fields.number("replication-offset", node.offset as i64);
    let is_loading = node.is_replica && node.offset == 0;
    fields.text(
        "health",
        if node.has_failed() {
            "fail"
        } else if is_loading {
            "loading"
        } else {
            "online"
        },
    );
    fields.end();
}

/// A map whose length is known only at its end.
struct Fields<'a> {
    reply: &'a mut Replies,
    start: usize,
    count: usize,
}

impl<'a> Fields<'a> {
    fn new(reply: &'a mut Replies) -> Self {
        Self { start: reply.position(), reply, count: 0 }
    }

    fn text(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.name(name).bulk(value);
    }

    fn number(&mut self, name: &str, value: i64) {
        self.name(name).integer(value);
    }

    fn name(&mut self, name: &str) -> &mut Replies {
        self.count += 1;
        self.reply.bulk(name);
        self.reply
    }

    fn end(self) {
        self.reply.enclose(self.start, Aggregate::Map, self.count);
    }
}
