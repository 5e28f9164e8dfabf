//! Which CPU each core runs on.

use std::thread;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use super::StartError;
use crate::base::ShardId;
use crate::control::Config;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// The CPUs that the calling thread may run on.
pub fn allowed() -> nix::Result<Vec<usize>> {
    let set = sched_getaffinity(THIS_THREAD)?;
    Ok((0..CpuSet::count()).filter(|cpu| set.is_set(*cpu) == Ok(true)).collect())
}

/// Keeps the calling thread on `cpu`.
pub fn pin(cpu: usize) -> nix::Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu)?;
    sched_setaffinity(THIS_THREAD, &set)
}

/// The CPU of each shard's core. Shards beyond the number of CPUs share them in turn.
pub fn assign(config: &Config) -> Result<Vec<usize>, StartError> {
    let allowed = allowed().or(Err(StartError::Affinity))?;
    if let Some(&cpu) = config.cpus.iter().find(|cpu| !allowed.contains(cpu)) {
        return Err(StartError::ForbiddenCpu { cpu, allowed });
    }
    let (cpus, by_default) = match config.cpus.as_slice() {
        // This also heeds the cgroup's quota, past which more threads would only be throttled.
        [] => (allowed.as_slice(), thread::available_parallelism().map_or(1, usize::from)),
        chosen => (chosen, chosen.len()),
    };
    let shards = config.shards.map_or(by_default.min(ShardId::LIMIT), usize::from);
    Ok(cpus.iter().copied().cycle().take(shards).collect())
}
