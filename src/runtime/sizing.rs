//! How much memory the settings need, against how much there is. `docs/containers.md` has the
//! measurements behind the rule.

use std::{fmt, fs};

use nix::sys::sysinfo::sysinfo;

use super::cgroup;
use crate::control::Config;
use crate::control::config::{DisklessLoad, HugePages};

const MIB: usize = 1 << 20;
/// Beside the data: the program, and the buffers of clients and of a snapshot.
const FIXED_BYTES: usize = 20 * MIB;
const BYTES_FOR_A_SHARD: usize = 3 * MIB;
/// Pages that are not full add up to a tenth of the data before a shard compacts them.
const WASTE_DIVISOR: usize = 10;

/// The most memory that the process can have.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    pub bytes: usize,
    /// Otherwise it is all that the host has.
    pub is_of_cgroup: bool,
}

/// Settings that cannot fit.
#[derive(Debug, PartialEq, Eq)]
pub struct Shortage {
    pub problem: String,
    pub fix: String,
}

impl Capacity {
    pub fn current() -> Self {
        let host = sysinfo().map_or(usize::MAX, |system| system.ram_total() as usize);
        let limit = cgroup::memory_limit().filter(|limit| *limit < host);
        Self { bytes: limit.unwrap_or(host), is_of_cgroup: limit.is_some() }
    }

    /// How much data a process could load now, beside the others that are running.
    pub(super) fn room_for_data(self, config: &Config) -> usize {
        let figures = fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let available = figures.lines().find_map(|line| line.strip_prefix("MemAvailable:"));
        let kibibytes = available.and_then(|it| it.trim_end_matches("kB").trim().parse().ok());
        let taken = if self.is_of_cgroup { cgroup::anonymous_bytes() } else { 0 };
        let free = self.bytes.saturating_sub(taken);
        most_data(kibibytes.map_or(free, |count: usize| free.min(count << 10)), config)
    }

    pub fn shortage(self, config: &Config) -> Option<Shortage> {
        let copies = match config.repl_diskless_load {
            // Reserved pages do not count against the limit.
            _ if config.huge_pages == HugePages::Reserved => 0,
            DisklessLoad::SwapDb => 2,
            _ => 1,
        };
        let data = config.maxmemory.saturating_mul(copies);
        let needed = data.saturating_add(data / WASTE_DIVISOR).saturating_add(overhead(config));
        if needed <= self.bytes {
            return None;
        }
        let (needed, shards) = (needed.div_ceil(MIB), config.shards.unwrap_or(1));
        let wanted = config.maxmemory.div_ceil(MIB);
        let problem =
            format!("maxmemory {wanted}mb and shards {shards} need {needed} MiB, but {self}");
        let fix = match most_data(self.bytes, config) / copies.max(1) / MIB {
            0 => "Give it more memory, or set fewer shards.".into(),
            most => format!("Give it more memory, or set maxmemory to {most}mb at most."),
        };
        Some(Shortage { problem, fix })
    }

    pub(super) fn log(self, config: &Config) {
        match self.shortage(config) {
            Some(Shortage { problem, fix }) => {
                log::warn!("The kernel may end this process as it fills: {problem}. {fix}");
            }
            None if !self.is_of_cgroup => {}
            None if config.maxmemory == 0 => log::warn!("There is no maxmemory, but {self}"),
            None => log::info!("maxmemory fits: {self}"),
        }
    }
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject =
            if self.is_of_cgroup { "the cgroup's memory limit is" } else { "the host has" };
        write!(f, "{subject} {} MiB", self.bytes / MIB)
    }
}

fn overhead(config: &Config) -> usize {
    FIXED_BYTES + BYTES_FOR_A_SHARD * usize::from(config.shards.unwrap_or(1))
}

fn most_data(bytes: usize, config: &Config) -> usize {
    bytes.saturating_sub(overhead(config)) / (WASTE_DIVISOR + 1) * WASTE_DIVISOR
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTAINER: Capacity = Capacity { bytes: 512 * MIB, is_of_cgroup: true };

    fn with(mebibytes: usize, shards: u16) -> Config {
        Config { maxmemory: mebibytes * MIB, shards: Some(shards), ..Config::default() }
    }

    #[test]
    fn the_advice_is_the_largest_maxmemory_that_fits() {
        let Shortage { problem, fix } = CONTAINER.shortage(&with(512, 4)).unwrap();
        let expected =
            "maxmemory 512mb and shards 4 need 596 MiB, but the cgroup's memory limit is 512 MiB";
        assert_eq!(problem, expected);
        assert!(fix.ends_with("maxmemory to 436mb at most."), "{fix}");
        assert_eq!(CONTAINER.shortage(&with(436, 4)), None);
        assert!(CONTAINER.shortage(&with(437, 4)).is_some());
    }

    #[test]
    fn shards_and_a_second_copy_count_too() {
        assert!(CONTAINER.shortage(&with(0, 200)).unwrap().fix.ends_with("fewer shards."));
        let swaps = Config { repl_diskless_load: DisklessLoad::SwapDb, ..with(300, 4) };
        assert!(CONTAINER.shortage(&swaps).unwrap().fix.contains("218mb"));
        assert!(CONTAINER.shortage(&Config { maxmemory: usize::MAX, ..swaps }).is_some());
    }
}
