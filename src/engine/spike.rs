//! What the latency monitor times.

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spike {
    Command,
    FastCommand,
    ExpireCycle,
    EvictionCycle,
    SnapshotStep,
    AofWrite,
    AofFsyncAlways,
    ShardWait,
}

impl Spike {
    pub fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::FastCommand => "fast-command",
            Self::ExpireCycle => "expire-cycle",
            Self::EvictionCycle => "eviction-cycle",
            Self::SnapshotStep => "snapshot-step",
            Self::AofWrite => "aof-write",
            Self::AofFsyncAlways => "aof-fsync-always",
            Self::ShardWait => "shard-wait",
        }
    }
}
