//! Which CPUs each thread runs on.

use std::sync::OnceLock;

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::{Pid, SysconfVar, sysconf};

use super::{StartError, cgroup, seccomp};
use crate::base::ShardId;
use crate::control::Config;
use crate::control::config::{CpuLists, PinCores, cpu_list};

const THIS_THREAD: Pid = Pid::from_raw(0);

static LISTS: OnceLock<CpuLists> = OnceLock::new();

/// What the host lets the process use.
#[derive(Debug, Clone)]
pub struct Allowance {
    pub cpus: Vec<usize>,
    /// Whether these are all that the host has, so that no cpuset sets the process apart.
    pub is_whole_host: bool,
    /// In CPUs.
    pub quota: Option<f64>,
    pub may_pin: bool,
}

/// Why the kernel is left to place the cores.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unpinned {
    #[error("pin-cores is no")]
    ByChoice,
    #[error("a CPU quota without a cpuset of its size means that these CPUs are shared")]
    Shared,
    #[error("a filter on system calls forbids sched_setaffinity")]
    Forbidden,
}

/// Where the cores run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placement {
    pub shards: usize,
    /// The CPUs that cores may run on.
    pub cpus: Vec<usize>,
    /// Whether `cpus` is the directive's list, and not all that are allowed.
    pub are_listed: bool,
    pub unpinned: Option<Unpinned>,
}

impl Allowance {
    /// Of the calling thread.
    pub fn current(config: &Config) -> Result<Self, StartError> {
        let cpus = allowed().or(Err(StartError::Affinity))?;
        let online = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten();
        Ok(Self {
            is_whole_host: online == Some(cpus.len() as i64),
            cpus,
            quota: cgroup::cpu_quota(),
            // The trial shows in the kernel's audit log, so `no` spares it.
            may_pin: config.pin_cores != PinCores::No && *seccomp::SURVIVES_AFFINITY,
        })
    }

    /// How many threads can be busy without being throttled.
    pub fn usable(&self) -> usize {
        self.quota.map_or(self.cpus.len(), |quota| (quota as usize).min(self.cpus.len())).max(1)
    }

    fn is_shared(&self) -> bool {
        self.quota.is_some_and(|quota| self.is_whole_host || quota < self.cpus.len() as f64)
    }
}

impl Placement {
    pub fn new(config: &Config, allowance: &Allowance) -> Result<Self, StartError> {
        let allowed = &allowance.cpus;
        if let Some(&cpu) = config.cpus.iter().find(|cpu| !allowed.contains(cpu)) {
            return Err(StartError::ForbiddenCpu { cpu, allowed: allowed.clone() });
        }
        let (cpus, by_default) = match config.cpus.len() {
            0 => (allowed, allowance.usable()),
            count => (&config.cpus, count),
        };
        let are_listed = !config.cpus.is_empty();
        let of_server = cpu_list(&config.cpu_lists.server).unwrap_or_default();
        let are_chosen = are_listed || allowed.iter().all(|cpu| of_server.contains(cpu));
        let unpinned = match config.pin_cores {
            PinCores::No => Some(Unpinned::ByChoice),
            PinCores::Yes if !allowance.may_pin => return Err(StartError::PinningForbidden),
            PinCores::Auto if !allowance.may_pin => Some(Unpinned::Forbidden),
            PinCores::Auto if allowance.is_shared() && !are_chosen => Some(Unpinned::Shared),
            PinCores::Auto | PinCores::Yes => None,
        };
        let shards = config.shards.map_or(by_default.min(ShardId::LIMIT), usize::from);
        Ok(Self { shards, cpus: cpus.clone(), are_listed, unpinned })
    }

    /// The CPU of each core, if each keeps to one. Cores beyond the CPUs share them in turn.
    pub fn fixed_cpus(&self) -> Option<Vec<usize>> {
        let are_fixed = self.unpinned.is_none() || self.cpus.len() == 1;
        are_fixed.then(|| self.cpus.iter().copied().cycle().take(self.shards).collect())
    }

    pub(super) fn log(&self) {
        match self.unpinned {
            None | Some(Unpinned::ByChoice) => {}
            Some(reason) if !self.are_listed => log::info!("Cores are not pinned: {reason}"),
            Some(reason) => log::warn!("cpus has no effect, and cores are not pinned: {reason}"),
        }
    }

    /// Moves the calling thread to where `core` runs, and gives whether that pins it.
    pub(super) fn enter(&self, core: ShardId) -> bool {
        let cpus = match self.unpinned {
            None => &[self.cpus[core.index() % self.cpus.len()]][..],
            Some(Unpinned::ByChoice) if self.are_listed => &self.cpus,
            Some(_) => return false,
        };
        let outcome = confine(cpus);
        if let Err(error) = outcome {
            log::warn!("Cannot keep a core to CPUs {cpus:?}, so it runs on any: {error}");
        }
        outcome.is_ok() && self.unpinned.is_none()
    }
}

/// Keeps this thread and all that it starts to `server-cpulist`. As in Redis, a list that cannot be
/// honoured does not stop the server.
pub fn follow_lists(config: &Config) {
    follow("server-cpulist", &LISTS.get_or_init(|| config.cpu_lists.clone()).server);
}

/// Moves the thread of a job to where Redis would do that work.
pub(super) fn enter_job(name: &str) {
    let Some(lists) = LISTS.get() else { return };
    match name {
        "aof-syncer" => follow("bio-cpulist", &lists.bio),
        "rewrite" => follow("aof-rewrite-cpulist", &lists.aof_rewrite),
        "save" | "transfer" => follow("bgsave-cpulist", &lists.bgsave),
        _ => {}
    }
}

fn follow(directive: &str, list: &[u8]) {
    if list.is_empty() {
        return;
    }
    match cpu_list(list).map(|cpus| confine(&cpus)) {
        Some(Ok(())) => {}
        Some(Err(Errno::EINVAL)) => log::warn!("{directive} has no effect: no such CPU is allowed"),
        Some(Err(_)) => log::warn!("{directive} has no effect: {}", Unpinned::Forbidden),
        None => log::warn!("{directive} has no effect: it is not a list such as 0-3,8 or 0-7:2"),
    }
}

/// The CPUs that the calling thread may run on.
pub fn allowed() -> nix::Result<Vec<usize>> {
    let set = sched_getaffinity(THIS_THREAD)?;
    Ok((0..CpuSet::count()).filter(|cpu| set.is_set(*cpu) == Ok(true)).collect())
}

/// Keeps the calling thread on those of `cpus` that its cpuset has.
pub fn confine(cpus: &[usize]) -> nix::Result<()> {
    if !*seccomp::SURVIVES_AFFINITY {
        return Err(Errno::EPERM);
    }
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|cpu| set.set(*cpu))?;
    sched_setaffinity(THIS_THREAD, &set)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(cpus: usize, quota: Option<f64>) -> Allowance {
        Allowance { cpus: Vec::from_iter(0..cpus), is_whole_host: true, quota, may_pin: true }
    }

    fn placed(config: &Config, allowance: &Allowance) -> (usize, Option<Unpinned>) {
        Placement::new(config, allowance).map(|it| (it.shards, it.unpinned)).unwrap()
    }

    #[test]
    fn by_default_cores_are_pinned_unless_a_quota_shows_that_the_cpus_are_shared() {
        let cpuset = |cpus, quota| Allowance { is_whole_host: false, ..host(cpus, quota) };
        for (allowance, expected) in [
            (host(8, None), (8, None)),
            (cpuset(4, None), (4, None)),
            (cpuset(4, Some(4.0)), (4, None)),
            (cpuset(60, Some(4.0)), (4, Some(Unpinned::Shared))),
            (host(8, Some(2.5)), (2, Some(Unpinned::Shared))),
            (host(8, Some(0.25)), (1, Some(Unpinned::Shared))),
            (host(8, Some(16.0)), (8, Some(Unpinned::Shared))),
            (Allowance { may_pin: false, ..host(8, None) }, (8, Some(Unpinned::Forbidden))),
        ] {
            assert_eq!(placed(&Config::default(), &allowance), expected, "{allowance:?}");
        }
    }

    #[test]
    fn settings_overrule_a_quota_but_not_a_filter() {
        let (shared, with) =
            (host(8, Some(2.0)), |pin_cores| Config { pin_cores, ..Config::default() });
        assert_eq!(placed(&with(PinCores::Yes), &shared), (2, None));
        assert_eq!(placed(&Config { cpus: vec![5], ..Config::default() }, &shared), (1, None));
        assert_eq!(placed(&with(PinCores::No), &host(8, None)), (8, Some(Unpinned::ByChoice)));
        let filtered = Allowance { may_pin: false, ..shared };
        assert!(Placement::new(&with(PinCores::Yes), &filtered).is_err());
    }

    #[test]
    fn unpinned_cores_are_known_to_share_a_cpu_only_if_there_is_just_one() {
        let fixed = |cpus: &[usize], unpinned| {
            Placement { shards: 3, cpus: cpus.into(), are_listed: false, unpinned }.fixed_cpus()
        };
        assert_eq!(fixed(&[4, 6], None), Some(vec![4, 6, 4]));
        assert_eq!(fixed(&[4, 6], Some(Unpinned::Shared)), None);
        assert_eq!(fixed(&[4], Some(Unpinned::Forbidden)), Some(vec![4; 3]));
    }
}
