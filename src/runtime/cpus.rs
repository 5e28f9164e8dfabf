//! Which CPU each core runs on.

use std::thread;

use core_affinity::CoreId;

use crate::base::ShardId;
use crate::control::Config;

/// The CPU of each shard's core. Shards beyond the number of CPUs share them in turn.
pub fn assign(config: &Config) -> Result<Vec<usize>, String> {
    let allowed = core_affinity::get_core_ids().filter(|allowed| !allowed.is_empty());
    let allowed = allowed.ok_or("cannot read the CPU affinity of this process")?;
    let allowed: Vec<usize> = allowed.iter().map(|cpu| cpu.id).collect();
    if let Some(cpu) = config.cpus.iter().find(|cpu| !allowed.contains(cpu)) {
        return Err(format!(
            "cpus names CPU {cpu}, which is not allowed here; choose from {allowed:?}"
        ));
    }
    let (cpus, by_default) = match config.cpus.as_slice() {
        // This also heeds the cgroup's quota, past which more threads would only be throttled.
        [] => (allowed.as_slice(), thread::available_parallelism().map_or(1, usize::from)),
        chosen => (chosen, chosen.len()),
    };
    let shards = config.shards.map_or(by_default.min(ShardId::LIMIT), usize::from);
    Ok(cpus.iter().copied().cycle().take(shards).collect())
}

pub(super) fn pin(cpu: usize) {
    if !core_affinity::set_for_current(CoreId { id: cpu }) {
        log::warn!("Cannot pin a core to CPU {cpu}; it runs unpinned");
    }
}
