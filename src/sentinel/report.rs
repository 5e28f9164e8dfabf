//! What a node says of itself in `INFO`.

use super::address::Address;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Primary,
    Replica,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Primary => "master",
            Self::Replica => "slave",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Report {
    pub run_id: String,
    pub role: Role,
    pub replicas: Vec<Address>,
    /// The primary that the node follows.
    pub source: Option<Address>,
    pub is_linked: bool,
    /// Negative if the node has never been linked.
    pub unlinked_millis: i64,
    pub priority: u32,
    pub offset: u64,
    pub is_announced: bool,
}

impl Report {
    pub fn assumed(role: Role) -> Self {
        Self {
            run_id: String::new(),
            role,
            replicas: Vec::new(),
            source: None,
            is_linked: false,
            unlinked_millis: 0,
            priority: 100,
            offset: 0,
            is_announced: true,
        }
    }

    /// The next report, unless `info` names no role. A primary gives no priority or offset, so
    /// those stay as they were.
    pub fn after(&self, info: &str) -> Option<Self> {
        let Self { priority, offset, is_announced, .. } = *self;
        let mut next = Self { priority, offset, is_announced, ..Self::assumed(self.role) };
        let (mut role, mut host, mut port) = (None, "", "");
        for (name, value) in info.lines().filter_map(|line| line.split_once(':')) {
            match name {
                "run_id" => next.run_id = value.chars().take(40).collect(),
                "role" => {
                    role = [Role::Primary, Role::Replica].into_iter().find(|r| r.name() == value)
                }
                "master_host" => host = value,
                "master_port" => port = value,
                "master_link_status" => next.is_linked = value == "up",
                "master_link_down_since_seconds" => {
                    next.unlinked_millis = value.parse().unwrap_or(0i64).saturating_mul(1000);
                }
                "slave_priority" => next.priority = value.parse().unwrap_or(priority),
                "slave_repl_offset" => next.offset = value.parse().unwrap_or(offset),
                "replica_announced" => next.is_announced = value != "0",
                _ if name.strip_prefix("slave").is_some_and(|n| n.parse::<u32>().is_ok()) => {
                    next.replicas.extend(listed_replica(value));
                }
                _ => {}
            }
        }
        Some(Self { role: role?, source: Address::parse(host, port), ..next })
    }
}

fn listed_replica(fields: &str) -> Option<Address> {
    let field = |prefix| fields.split(',').find_map(|field| field.strip_prefix(prefix));
    Address::parse(field("ip=")?, field("port=")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_promoted_replica_keeps_its_priority_and_loses_its_source() {
        let info = "# Replication\r\nrole:slave\r\nmaster_host:::1\r\nmaster_port:7\r\n\
                    master_link_status:up\r\nslave_priority:5\r\nslave_repl_offset:9\r\n";
        let replica = Report::assumed(Role::Primary).after(info).unwrap();
        assert_eq!((&replica.source, replica.is_linked), (&Address::new("::1", 7), true));
        let info = "role:master\r\nslave0:ip=10.0.0.1,port=8,lag=0\r\nslave1:ip=a b,port=8\r\n\
                    slave2:ip=10.0.0.2,port=0\r\nslave_read_only:1\r\n";
        let replicas = Vec::from_iter(Address::new("10.0.0.1", 8));
        let expected =
            Report { replicas, priority: 5, offset: 9, ..Report::assumed(Role::Primary) };
        assert_eq!(replica.after(info), Some(expected));
        assert_eq!(replica.after("# Server\r\n"), None);
    }
}
