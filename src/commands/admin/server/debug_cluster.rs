//! The subcommands of `DEBUG` with which tests upset the cluster bus.

use crate::commands::prelude::*;
use crate::services::cluster;
use crate::services::cluster::membership::NodeId;

/// `DEBUG DROP-CLUSTER-PACKET-FILTER type`
pub(super) fn drop_packets(ctx: &ServerCtx, kind: &[u8]) -> CmdResult {
    cluster::bus(ctx)?.lock().ignored_kind = u16::try_from(parse_int(kind)?).ok();
    Ok(())
}

/// `DEBUG CLUSTERLINK KILL <TO | FROM | ALL> node-id`
pub(super) fn kill_links(ctx: &ServerCtx, direction: &[u8], id: &[u8]) -> CmdResult {
    let bus = cluster::bus(ctx)?;
    let (to, from) = match &*keyword(direction) {
        b"TO" => (true, false),
        b"FROM" => (false, true),
        b"ALL" => (true, true),
        _ => return Err(CmdError::joined(&[b"ERR Unknown direction ", direction])),
    };
    let mut state = bus.lock();
    let key = NodeId::parse(id).and_then(|id| state.nodes().find(id));
    let node = &state.nodes()[key.ok_or_else(|| CmdError::joined(&[b"ERR Unknown node ", id]))?];
    let links = [node.outbound.filter(|_| to), node.inbound.filter(|_| from)];
    links.into_iter().flatten().for_each(|link| state.close(link));
    bus.wake();
    Ok(())
}
