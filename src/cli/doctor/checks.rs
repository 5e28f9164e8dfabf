//! What the facts mean for a server with given settings.

use std::collections::BTreeSet;

use nix::sys::resource::RLIM_INFINITY;

use super::facts::Facts;
use crate::control::Config;
use crate::control::config::{HugePages, IoBackend};
use crate::runtime::cpus::Unpinned;
use crate::runtime::{self, TRANSPARENT_SWITCH};

/// The first kernel with all that the rings use.
const URING_KERNEL: [u32; 2] = [6, 1];
/// A ring's queues and its list of buffers, rounded up. Some kernels count them as locked.
const RING_KIB: u64 = 128;
const HUGE_PAGE: usize = 2 << 20;

pub(super) struct Finding {
    pub state: String,
    pub fix: Option<String>,
}

type Check = fn(&Facts, &Config) -> Finding;

pub(super) const ALL: &[(&str, Check)] = &[
    ("kernel", kernel),
    ("io_uring", uring),
    ("CPUs", cpus),
    ("memory", memory),
    ("huge pages", huge_pages),
    ("addresses", addresses),
    ("NUMA", numa),
    ("open files", open_files),
    ("locked memory", locked_memory),
    ("backlog", backlog),
];

/// A sentinel has one thread, on epoll, and no data.
pub(super) const OF_SENTINEL: &[(&str, Check)] =
    &[("open files", open_files), ("backlog", backlog)];

fn fine(state: impl Into<String>) -> Finding {
    Finding { state: state.into(), fix: None }
}

fn problem(state: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { state: state.into(), fix: Some(fix.into()) }
}

fn kernel(facts: &Facts, config: &Config) -> Finding {
    let numbers = facts.kernel.split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
    // Distributions bring io_uring to older kernels, so what counts is whether it works.
    if numbers.lt(URING_KERNEL) && facts.uring.is_err() && config.io_backend != IoBackend::Epoll {
        let state = format!("Linux {} is too old for slotwise's use of io_uring", facts.kernel);
        return problem(state, "Upgrade to Linux 6.1 or later.");
    }
    fine(format!("Linux {}", facts.kernel))
}

fn uring(facts: &Facts, config: &Config) -> Finding {
    let error = match &facts.uring {
        _ if config.io_backend == IoBackend::Epoll => return fine("not used: io-backend is epoll"),
        Ok(()) => return fine("available"),
        Err(error) => error,
    };
    let fix = match (error.raw_os_error(), facts.uring_disabled) {
        (Some(libc::EPERM), Some(1..)) => "Run sysctl -w kernel.io_uring_disabled=0.",
        (Some(libc::EINVAL), _) => "Upgrade to Linux 6.1 or later.",
        (Some(libc::ENOMEM), _) => "Raise the limit on locked memory.",
        _ => "Allow its system calls: in a container, use the profile tuning/seccomp.json.",
    };
    let outcome = match config.io_backend {
        IoBackend::Uring => "the server will not start",
        _ => "the server will use epoll, which is slower",
    };
    problem(format!("refused ({error}), so {outcome}"), fix)
}

fn cpus(facts: &Facts, config: &Config) -> Finding {
    let Facts { allowance, placement, .. } = facts;
    let (shards, cpus, usable) = (placement.shards, placement.cpus.len(), allowance.usable());
    if shards > cpus {
        let state = format!("{shards} shards would take turns on {cpus} of them");
        problem(state, format!("Set shards to {}, or allow more CPUs.", cpus.min(usable)))
    } else if shards > usable {
        let state = format!("{shards} shards would be throttled by a CPU quota of {usable}");
        problem(state, format!("Set shards to {usable}, or raise the quota."))
    } else if let Some(reason) = placement.unpinned {
        let state = format!("shards is {shards}, and none is pinned: {reason}");
        let fix = "Allow sched_setaffinity, or remove cpus and server-cpulist.";
        let are_chosen = placement.are_listed || !config.cpu_lists.server.is_empty();
        Finding { state, fix: (reason == Unpinned::Forbidden && are_chosen).then(|| fix.into()) }
    } else {
        fine(format!("shards on {shards} of the {} allowed", allowance.cpus.len()))
    }
}

fn memory(facts: &Facts, config: &Config) -> Finding {
    match facts.memory.shortage(config) {
        Some(shortage) => problem(shortage.problem, shortage.fix),
        None if config.maxmemory == 0 => {
            fine(format!("{}, and there is no maxmemory", facts.memory))
        }
        None => fine(format!("{}, which holds maxmemory", facts.memory)),
    }
}

fn huge_pages(facts: &Facts, config: &Config) -> Finding {
    let (free, wanted) = (facts.free_huge_pages.unwrap_or(0), config.maxmemory.div_ceil(HUGE_PAGE));
    match (config.huge_pages, facts.transparent_pages.as_deref()) {
        (HugePages::Off, _) => fine("not used: huge-pages is off"),
        (HugePages::Reserved, _) if free >= wanted.max(1) => {
            fine(format!("{free} reserved are free"))
        }
        (HugePages::Reserved, _) => problem(
            format!("{free} reserved are free, so keys will be in other pages"),
            match wanted {
                0 => "Raise vm.nr_hugepages by 512 for each GiB of keys.".into(),
                _ => format!("Raise vm.nr_hugepages by {} to cover maxmemory.", wanted - free),
            },
        ),
        (_, Some(mode @ ("madvise" | "always"))) => fine(format!("transparent, in mode {mode}")),
        (_, Some(_)) => problem(
            "transparent ones are switched off, so look-ups miss the TLB more",
            format!("Write madvise to {TRANSPARENT_SWITCH}."),
        ),
        (_, None) => problem(
            "the kernel shows no transparent ones, so look-ups miss the TLB more",
            "Mount /sys, or set vm.nr_hugepages and huge-pages reserved.",
        ),
    }
}

fn addresses(facts: &Facts, _: &Config) -> Finding {
    const LOSS: &str = "so shards may get no heaps: no compaction and no huge pages";
    if facts.overcommit == Some(2) {
        problem(format!("overcommit is off, {LOSS}"), "Run sysctl -w vm.overcommit_memory=0.")
    } else if facts.address_limit != RLIM_INFINITY {
        problem(format!("limited, {LOSS}"), "Lift ulimit -v (LimitAS=), and use maxmemory.")
    } else {
        fine("can be reserved freely")
    }
}

fn numa(facts: &Facts, _: &Config) -> Finding {
    let nodes = BTreeSet::from_iter(&facts.shard_nodes).len();
    match (nodes, facts.numa_balancing) {
        (..=1, _) => fine("all shards are on one node"),
        _ if facts.placement.unpinned.is_some() => fine(format!("shards move among {nodes} nodes")),
        (_, Some(1..)) => problem(
            format!("shards are on {nodes} nodes, and the kernel moves pages between them"),
            "Set cpus to those of one node, or run sysctl -w kernel.numa_balancing=0.",
        ),
        _ => fine(format!("shards are on {nodes} nodes, each with its heap on its own")),
    }
}

fn open_files(facts: &Facts, config: &Config) -> Finding {
    let (limit, needed) = (facts.file_limit, runtime::needed_descriptors(config));
    let state =
        format!("the limit is {limit}, and maxclients {} needs {needed}", config.maxclients);
    let fix = format!("Raise it to {needed} (ulimit -n, LimitNOFILE=, --ulimit nofile=).");
    Finding { state, fix: (limit < needed).then_some(fix) }
}

fn locked_memory(facts: &Facts, config: &Config) -> Finding {
    if facts.locked_limit == RLIM_INFINITY {
        return fine("unlimited");
    } else if config.io_backend == IoBackend::Epoll {
        return fine("not used: io-backend is epoll");
    }
    // One ring more than there are cores, since start-up tries one out first.
    let needed = RING_KIB * (facts.placement.shards as u64 + 1);
    let limit = facts.locked_limit >> 10;
    let state = format!("the limit is {limit} KiB, and the rings may need {needed}");
    let fix = format!(
        "Raise it to {needed} KiB for each server of this user (ulimit -l, LimitMEMLOCK=, --ulimit \
         memlock=)."
    );
    Finding { state, fix: (limit < needed).then_some(fix) }
}

fn backlog(facts: &Facts, config: &Config) -> Finding {
    let wanted = config.tcp_backlog;
    match facts.somaxconn {
        Some(most) if most < wanted => problem(
            format!("the kernel cuts tcp-backlog {wanted} down to {most}"),
            format!("Run sysctl -w net.core.somaxconn={wanted}."),
        ),
        Some(most) => fine(format!("tcp-backlog {wanted} is within the kernel's {most}")),
        None => fine("the kernel does not show its limit"),
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;
    use crate::runtime::cpus::{Allowance, Placement};
    use crate::runtime::sizing::Capacity;

    fn under_quota(quota: Option<f64>) -> Allowance {
        Allowance { cpus: vec![0, 1, 2, 3], is_whole_host: true, quota, may_pin: true }
    }

    fn shards(shards: usize) -> Placement {
        Placement { shards, cpus: vec![0, 1, 2, 3], are_listed: true, unpinned: None }
    }

    fn healthy() -> Facts {
        Facts {
            kernel: "6.12.0-1-amd64".into(),
            uring: Ok(()),
            uring_disabled: Some(0),
            allowance: under_quota(None),
            placement: shards(4),
            shard_nodes: vec!["node0".into(); 4],
            numa_balancing: Some(1),
            transparent_pages: Some("madvise".into()),
            free_huge_pages: Some(0),
            memory: Capacity { bytes: 4 << 30, is_of_cgroup: false },
            overcommit: Some(0),
            address_limit: RLIM_INFINITY,
            file_limit: 65_536,
            locked_limit: 8 << 20,
            somaxconn: Some(4096),
        }
    }

    fn fixes(facts: &Facts, config: &Config) -> Vec<String> {
        ALL.iter().filter_map(|(_, check)| check(facts, config).fix).collect()
    }

    #[test]
    fn each_fault_gets_its_own_fix() {
        let refused = |code| Err(io::Error::from_raw_os_error(code));
        assert_eq!(fixes(&healthy(), &Config::default()), [""; 0]);
        for (facts, fix) in [
            (Facts { kernel: "5.15.0".into(), uring: refused(libc::EINVAL), ..healthy() }, "6.1"),
            (Facts { uring: refused(libc::ENOSYS), ..healthy() }, "seccomp.json"),
            (
                Facts { uring: refused(libc::EPERM), uring_disabled: Some(2), ..healthy() },
                "abled=0",
            ),
            (Facts { placement: shards(5), ..healthy() }, "shards to 4, or allow"),
            (Facts { allowance: under_quota(Some(3.0)), ..healthy() }, "shards to 3, or raise"),
            (
                Facts {
                    placement: Placement { unpinned: Some(Unpinned::Forbidden), ..shards(4) },
                    ..healthy()
                },
                "sched_setaffinity",
            ),
            (Facts { transparent_pages: Some("never".into()), ..healthy() }, "Write madvise"),
            (
                Facts { memory: Capacity { bytes: 1 << 20, is_of_cgroup: true }, ..healthy() },
                "more memory",
            ),
            (Facts { overcommit: Some(2), ..healthy() }, "overcommit_memory"),
            (Facts { address_limit: 1 << 34, ..healthy() }, "ulimit -v"),
            (Facts { shard_nodes: vec!["node0".into(), "node1".into()], ..healthy() }, "numa_bal"),
            (Facts { file_limit: 1024, ..healthy() }, "ulimit -n"),
            (Facts { locked_limit: 64 << 10, ..healthy() }, "to 640 KiB"),
            (Facts { somaxconn: Some(128), ..healthy() }, "somaxconn=511"),
        ] {
            let found = fixes(&facts, &Config::default());
            let all_match = found.iter().all(|it| it.contains(fix));
            assert!(!found.is_empty() && all_match, "{fix}: {found:?}");
        }
    }

    #[test]
    fn reserved_pages_must_cover_maxmemory() {
        let config =
            Config { huge_pages: HugePages::Reserved, maxmemory: 1 << 30, ..Config::default() };
        let with = |free| fixes(&Facts { free_huge_pages: Some(free), ..healthy() }, &config);
        assert_eq!(with(500), ["Raise vm.nr_hugepages by 12 to cover maxmemory."]);
        assert_eq!(with(512), [""; 0]);
    }
}
