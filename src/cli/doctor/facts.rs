//! What the host says about itself. A setting that it does not show is `None`.

#![expect(clippy::disallowed_methods, reason = "the kernel's settings are files")]

use std::str::FromStr;
use std::{fs, io};

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::utsname::uname;

use crate::cli::Failure;
use crate::control::Config;
use crate::runtime;
use crate::runtime::cpus::{Allowance, Placement};
use crate::runtime::sizing::Capacity;

const HUGE_POOL: &str = "/sys/kernel/mm/hugepages/hugepages-2048kB";

pub(super) struct Facts {
    pub kernel: String,
    pub uring: io::Result<()>,
    pub uring_disabled: Option<u8>,
    pub allowance: Allowance,
    pub placement: Placement,
    /// The NUMA node of each CPU that a shard may run on.
    pub shard_nodes: Vec<String>,
    pub numa_balancing: Option<u8>,
    pub transparent_pages: Option<String>,
    pub free_huge_pages: Option<usize>,
    pub memory: Capacity,
    pub overcommit: Option<u8>,
    pub address_limit: u64,
    /// The hard limit, since the server raises the soft one itself.
    pub file_limit: u64,
    pub locked_limit: u64,
    pub somaxconn: Option<u32>,
}

impl Facts {
    pub fn gather(config: &Config) -> Result<Self, Failure> {
        runtime::cpus::follow_lists(config);
        let allowance = Allowance::current(config)?;
        let placement = Placement::new(config, &allowance)?;
        let shard_cpus = placement.fixed_cpus().unwrap_or_else(|| placement.cpus.clone());
        let node_of = |cpu| {
            let mut paths = glob::glob(&format!("/sys/devices/system/cpu/cpu{cpu}/node*")).ok()?;
            Some(paths.next()?.ok()?.file_name()?.to_string_lossy().into_owned())
        };
        let modes: Option<String> = read(runtime::TRANSPARENT_SWITCH);
        Ok(Self {
            kernel: uname()?.release().to_string_lossy().into(),
            uring: runtime::probe_uring(),
            uring_disabled: read("/proc/sys/kernel/io_uring_disabled"),
            shard_nodes: shard_cpus.iter().filter_map(node_of).collect(),
            allowance,
            placement,
            numa_balancing: read("/proc/sys/kernel/numa_balancing"),
            transparent_pages: modes.and_then(|all| Some(all.split(['[', ']']).nth(1)?.into())),
            free_huge_pages: read(&format!("{HUGE_POOL}/free_hugepages")),
            memory: Capacity::current(),
            overcommit: read("/proc/sys/vm/overcommit_memory"),
            address_limit: getrlimit(Resource::RLIMIT_AS)?.0,
            file_limit: getrlimit(Resource::RLIMIT_NOFILE)?.1,
            locked_limit: getrlimit(Resource::RLIMIT_MEMLOCK)?.0,
            somaxconn: read("/proc/sys/net/core/somaxconn"),
        })
    }
}

fn read<T: FromStr>(path: &str) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}
