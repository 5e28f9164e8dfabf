//! What the settings about memory mean.

use super::field::{Field, number};
use super::syntax::text;
use super::{Config, MaxmemoryPolicy};

/// A lower `maxmemory-clients` would close the connection that tries to raise it.
const LEAST_CLIENT_MEMORY: usize = 128 << 10;
/// With less, even short requests would each allocate their buffers.
const LEAST_SPARE_BYTES: usize = 32 << 10;

/// Which key of several an eviction policy gives up first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VictimOrder {
    Age,
    Frequency,
    Deadline,
    Random,
}

/// The value of `maxmemory-clients`. Zero is no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientMemory {
    Bytes(usize),
    PercentOfMaxmemory(usize),
}

impl MaxmemoryPolicy {
    /// `None` for `noeviction`.
    pub fn order(self) -> Option<VictimOrder> {
        Some(match self {
            Self::VolatileLru | Self::AllkeysLru => VictimOrder::Age,
            Self::VolatileLrm | Self::AllkeysLrm => VictimOrder::Age,
            Self::VolatileLfu | Self::AllkeysLfu => VictimOrder::Frequency,
            Self::VolatileRandom | Self::AllkeysRandom => VictimOrder::Random,
            Self::VolatileTtl => VictimOrder::Deadline,
            Self::NoEviction => return None,
        })
    }

    /// Whether it evicts only keys that have a deadline.
    pub fn is_volatile(self) -> bool {
        self.name().starts_with("volatile")
    }

    /// Whether keys carry a use count rather than a time of last use.
    pub fn is_lfu(self) -> bool {
        matches!(self, Self::VolatileLfu | Self::AllkeysLfu)
    }

    /// Whether keys carry the time of their last change, and reads leave no trace.
    pub fn is_lrm(self) -> bool {
        matches!(self, Self::VolatileLrm | Self::AllkeysLrm)
    }
}

impl Config {
    /// How many bytes of one kind each of the cores may keep for later use, where keys could be.
    pub fn most_spare_bytes(&self, cores: usize) -> usize {
        match self.maxmemory {
            0 => usize::MAX,
            limit => (limit / 16 / cores).max(LEAST_SPARE_BYTES),
        }
    }

    /// The bytes that all connections together may hold.
    #[inline]
    pub fn client_memory_limit(&self) -> Option<usize> {
        let bytes = match self.maxmemory_clients {
            ClientMemory::Bytes(bytes) => bytes,
            ClientMemory::PercentOfMaxmemory(percent) => {
                self.maxmemory.div_ceil(100).saturating_mul(percent)
            }
        };
        (bytes > 0).then(|| bytes.max(LEAST_CLIENT_MEMORY))
    }
}

impl Field for ClientMemory {
    fn show(&self) -> Vec<u8> {
        match self {
            Self::Bytes(bytes) => text(bytes),
            Self::PercentOfMaxmemory(percent) => format!("{percent}%").into(),
        }
    }

    fn changed_to(&self, value: &[u8]) -> Option<Self> {
        Some(match value.strip_suffix(b"%") {
            Some(percent) => Self::PercentOfMaxmemory(number(percent)?),
            None => Self::Bytes(number(value)?),
        })
    }
}
