//! Giving shards their heaps, in the kind of page that `huge-pages` asks for and the kernel has.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use nix::sys::sysinfo::sysinfo;

use crate::base::{ShardId, threads};
use crate::control::Config;
use crate::control::config::HugePages;
use crate::storage::heap::{self, Backing};

pub const TRANSPARENT_SWITCH: &str = "/sys/kernel/mm/transparent_hugepage/enabled";
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// The sampler sleeps at least this many times as long as a sample took.
const REST_FACTOR: u32 = 200;

static HUGE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Returns the kind of page that is in effect. Must come before any core starts.
pub(super) fn open_heaps(config: &Config, shards: usize) -> HugePages {
    let mut mode = available(config.huge_pages);
    if mode != HugePages::Off
        && let Err(error) = start_pager()
    {
        log::warn!("Using small pages, since no thread can be started to make huge ones: {error}");
        mode = HugePages::Off;
    }
    let backing = match mode {
        HugePages::Off => Backing::SmallPages,
        HugePages::Transparent => Backing::Transparent,
        HugePages::Reserved => Backing::Reserved,
    };
    heap::allow_transparent_pages(mode != HugePages::Off);
    let system_bytes = sysinfo().map_or(0, |system| system.ram_total() as usize);
    if let Err(error) = heap::open(shards, system_bytes, backing) {
        log::warn!(
            "Shards have no heaps of their own, so memory is neither compacted nor in huge pages: \
             addresses cannot be reserved ({error}); lift ulimit -v, and set vm.overcommit_memory \
             to 0 or 1"
        );
        return HugePages::Off;
    }
    if mode != HugePages::Off
        && let Err(error) = thread::Builder::new().name("page-sampler".into()).spawn(sample)
    {
        log::warn!("INFO will not count huge pages: {error}");
    }
    mode
}

/// It is not pinned, since it inherits the CPUs of the main thread.
fn start_pager() -> io::Result<()> {
    threads::builder("pager", threads::PLAIN_STACK_BYTES)?.spawn(heap::make_huge_pages).map(drop)
}

fn available(wanted: HugePages) -> HugePages {
    let is_on = || fs::read_to_string(TRANSPARENT_SWITCH).is_ok_and(|all| !all.contains("[never]"));
    match wanted {
        HugePages::Reserved if !heap::has_reserved_page() => {
            log::warn!(
                "No huge pages are reserved, so trying transparent ones; set vm.nr_hugepages, and \
                 allow them in the cgroup"
            );
            available(HugePages::Transparent)
        }
        HugePages::Transparent if !is_on() => {
            log::info!(
                "Using small pages, since the kernel gives no transparent huge ones; write madvise \
                 to {TRANSPARENT_SWITCH}"
            );
            HugePages::Off
        }
        _ => wanted,
    }
}

/// Binds a shard's heap to the NUMA node of the calling thread, which must be pinned.
pub(super) fn bind_heap(shard: ShardId) {
    if let Err(error) = heap::settle_here(shard) {
        log::debug!("Shard {}'s heap follows the process's NUMA policy: {error}", shard.index());
    }
}

/// How much of the process the kernel had in huge pages at the last sample.
pub(super) fn huge_bytes() -> usize {
    HUGE_BYTES.load(Relaxed)
}

/// The kernel walks every page table for this figure, which is too slow to do inside `INFO`.
fn sample() {
    let mut has_warned = false;
    loop {
        let started = Instant::now();
        let report = fs::read_to_string("/proc/self/smaps_rollup").unwrap_or_default();
        let kilobytes = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["AnonHugePages:" | "Private_Hugetlb:", count, "kB"] => count.parse::<usize>().ok(),
            _ => None,
        };
        HUGE_BYTES.store(1024 * report.lines().filter_map(kilobytes).sum::<usize>(), Relaxed);
        if heap::has_pool_run_out() && !std::mem::replace(&mut has_warned, true) {
            log::warn!(
                "The reserved huge pages have run out, so using others; raise vm.nr_hugepages, \
                 or the cgroup's hugetlb limit"
            );
        }
        thread::sleep(SAMPLE_INTERVAL.max(started.elapsed() * REST_FACTOR));
    }
}
