//! The directives that the bus follows.

use super::node::{Address, Node, NodeHost};
use super::{Cluster, TICK};
use crate::base::Millis;
use crate::control::Config;
use crate::control::config::EndpointType;

/// The bus's port is this far above the clients', unless it is set.
pub(super) const BUS_PORT_OFFSET: u16 = 10_000;
/// Pings go out once a tick, so with less a node would take healthy ones for lost.
const SHORTEST_TIMEOUT: Millis = Millis(3 * TICK.0);

#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub node_timeout: Millis,
    pub ping_interval: Millis,
    /// How long a forgotten node is not taken back.
    pub ban: Millis,
    pub manual_failover_time: Millis,
    /// What other nodes are told. Without an IP address they use the one that they see.
    pub address: Address,
    pub hostname: String,
    pub name: String,
    pub endpoint_type: EndpointType,
    /// The bus uses TLS, and the first port in a packet is that for TLS.
    pub prefers_tls: bool,
    pub replicates_with_tls: bool,
    pub needs_full_coverage: bool,
    /// How old a replica's data may be for a failover, if there is a limit.
    pub oldest_data: Option<Millis>,
    pub no_failover: bool,
    pub migrates: bool,
    pub migration_barrier: usize,
    pub send_limit: usize,
    /// The longest channel name or message.
    pub word_limit: usize,
}

impl Settings {
    pub fn of(config: &Config) -> Self {
        let or = |first: u16, second| if first > 0 { first } else { second };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let node_timeout = Millis(config.cluster_node_timeout).max(SHORTEST_TIMEOUT);
        let validity = node_timeout.0.saturating_mul(config.cluster_replica_validity_factor.into());
        let between_pings = Millis::from_seconds(config.repl_ping_replica_period.into());
        let ping_interval = Some(config.cluster_ping_interval).filter(|it| *it > 0);
        Self {
            node_timeout,
            ping_interval: Millis(ping_interval.unwrap_or(node_timeout.0 / 2)),
            ban: Millis::from_seconds(config.cluster_blacklist_ttl.min(u32::MAX.into())),
            manual_failover_time: Millis(config.cluster_manual_failover_timeout),
            address: Address {
                ip: NodeHost::parse(&text(&config.cluster_announce_ip)),
                port: or(config.cluster_announce_port, config.port),
                tls_port: or(config.cluster_announce_tls_port, config.tls_port),
                bus_port: or(config.cluster_announce_bus_port, Self::bus_port(config).unwrap_or(0)),
            },
            hostname: text(&config.cluster_announce_hostname),
            name: text(&config.cluster_announce_human_nodename),
            endpoint_type: config.cluster_preferred_endpoint_type,
            prefers_tls: config.tls.cluster,
            replicates_with_tls: config.tls.replication,
            needs_full_coverage: config.cluster_require_full_coverage,
            oldest_data: (validity > 0).then(|| Millis(validity.saturating_add(between_pings.0))),
            no_failover: config.cluster_replica_no_failover,
            migrates: config.cluster_allow_replica_migration,
            migration_barrier: config.cluster_migration_barrier,
            send_limit: config.cluster_link_sendbuf_limit,
            word_limit: config.proto_max_bulk_len,
        }
    }

    /// The port to listen on, unless `port` is too high to have one.
    pub fn bus_port(config: &Config) -> Option<u16> {
        let chosen = Some(config.cluster_port).filter(|port| *port > 0);
        chosen.or(config.port_for(config.tls.cluster).checked_add(BUS_PORT_OFFSET))
    }

    /// So many node timeouts.
    pub(super) fn timeouts(&self, count: u64) -> Millis {
        Millis(self.node_timeout.0.saturating_mul(count))
    }
}

impl Cluster {
    pub fn configure(&mut self, settings: Settings) {
        let me = &mut self.nodes[self.myself];
        let shown = |me: &Node| (me.address, me.hostname.clone(), me.name.clone(), me.no_failover);
        let before = shown(me);
        let learnt = me.address.ip.filter(|_| self.settings.address.ip.is_none());
        me.address = Address { ip: settings.address.ip.or(learnt), ..settings.address };
        (me.hostname, me.name) = (settings.hostname.clone(), settings.name.clone());
        me.no_failover = settings.no_failover || self.status.has_loss;
        if before != shown(me) || settings != self.settings {
            self.settings = settings;
            self.changed();
        }
    }
}
