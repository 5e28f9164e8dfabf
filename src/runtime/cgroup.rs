//! The limits that the process's control groups set, in version 1 or 2.
//!
//! A group is bound by the limits of all those above it, so the least one counts.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Version 1 has no word for "none", and shows nearly 2^63 instead.
const UNLIMITED: usize = 1 << 62;

static MEMORY: LazyLock<Memory> = LazyLock::new(|| Memory::of(own_groups("memory")));

/// In bytes. It is read anew each time, since a container can be resized while it runs.
pub fn memory_limit() -> Option<usize> {
    MEMORY.limit()
}

/// What the processes of this group have that the kernel cannot drop, as it does its page cache.
pub(super) fn anonymous_bytes() -> usize {
    MEMORY.statistic("anon").or_else(|| MEMORY.statistic("total_rss")).unwrap_or(0)
}

/// In CPUs.
pub(super) fn cpu_quota() -> Option<f64> {
    least_quota(&own_groups("cpu"))
}

struct Memory {
    groups: Vec<PathBuf>,
    /// The limit of a group above those that a container sees. Only version 1 tells of one, in a
    /// file that is too slow to read for each `INFO`.
    hidden: Option<usize>,
}

impl Memory {
    fn of(groups: Vec<PathBuf>) -> Self {
        let visible = Self { groups, hidden: None };
        let least = visible.limit().unwrap_or(UNLIMITED);
        let hidden = visible.statistic("hierarchical_memory_limit").filter(|bytes| *bytes < least);
        Self { hidden, ..visible }
    }

    fn statistic(&self, name: &str) -> Option<usize> {
        let all = read(self.groups.first()?, "memory.stat");
        all.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    fn limit(&self) -> Option<usize> {
        let of_group = |group: &PathBuf| {
            let files = ["memory.max", "memory.limit_in_bytes"];
            files.into_iter().find_map(|file| read(group, file).trim().parse().ok())
        };
        let limits = self.groups.iter().filter_map(of_group).chain(self.hidden);
        limits.filter(|bytes| *bytes < UNLIMITED).min()
    }
}

fn least_quota(groups: &[PathBuf]) -> Option<f64> {
    let of_group = |group: &PathBuf| {
        let files = ["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"];
        let text = files.map(|file| read(group, file)).join(" ");
        // No quota is `max` or -1.
        let mut micros = text.split_whitespace().map(|word| word.parse::<u64>().ok());
        Some(micros.next()?? as f64 / micros.next()?? as f64)
    };
    groups.iter().filter_map(of_group).min_by(f64::total_cmp)
}

fn read(directory: &Path, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(directory.join(file)).unwrap_or_default()).into()
}

fn own_groups(controller: &str) -> Vec<PathBuf> {
    let [memberships, mounts] = ["cgroup", "mountinfo"].map(|it| read(Path::new("/proc/self"), it));
    groups(controller, &memberships, &mounts).unwrap_or_default()
}

/// The directory of the process's group, and then those above it as far as they are mounted.
fn groups(controller: &str, memberships: &str, mounts: &str) -> Option<Vec<PathBuf>> {
    let lists = |names: &str, wanted: &str| names.split(',').any(|name| name == wanted);
    let path_under = |wanted| {
        let mut lines = memberships.lines().filter_map(|it| it.split_once(':')?.1.split_once(':'));
        lines.find(|(names, _)| lists(names, wanted)).map(|(_, path)| Path::new(path))
    };
    // A controller that version 1 has is absent from version 2, whose line names none.
    let (own, is_version_1) = match path_under(controller) {
        Some(path) => (path, true),
        None => (path_under("")?, false),
    };
    // Of two mounts in one place, the later one is seen.
    mounts.lines().rev().find_map(|line| {
        let fields = Vec::from_iter(line.split(' '));
        let [_, _, _, root, place, .., kind, _, options] = fields[..] else { return None };
        let has_controller = match is_version_1 {
            true => kind == "cgroup" && lists(options, controller),
            false => kind == "cgroup2",
        };
        // The kernel escapes a backslash, which systemd puts in the names of groups.
        let below =
            own.strip_prefix(root.replace(r"\134", r"\")).ok().filter(|_| has_controller)?;
        Some(below.ancestors().map(|group| Path::new(place).join(group)).collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_found_on_hosts_and_in_containers() {
        let unified = "30 24 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";
        let split = "31 24 0:27 /docker/a\\134x2db /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n\
                     32 24 0:28 /docker/a\\134x2db /cg/memory ro master:9 - cgroup cgroup rw,memory";
        let in_docker =
            "4:memory:/docker/a\\x2db/c\n3:cpuset:/\n2:cpu,cpuacct:/docker/a\\x2db\n0::/";
        for (controller, memberships, mounts, expected) in [
            ("memory", "0::/a/b:c", unified, &["/cg/a/b:c", "/cg/a", "/cg"][..]),
            ("cpu", "0::/", unified, &["/cg"]),
            ("memory", in_docker, split, &["/cg/memory/c", "/cg/memory"]),
            ("cpu", in_docker, &format!("{split}\n{unified}"), &["/cg/cpu"]),
            ("memory", "4:memory:/elsewhere", split, &[]),
            ("memory", "", "", &[]),
        ] {
            let found = groups(controller, memberships, mounts).unwrap_or_default();
            assert_eq!(found, Vec::from_iter(expected.iter().map(Path::new)), "{memberships}");
        }
    }

    /// The limits of a group whose files are `own`, below one whose files are `above`.
    fn limits(own: &[(&str, &str)], above: &[(&str, &str)]) -> (Option<usize>, Option<f64>) {
        let directories = [own, above].map(|files| {
            let directory = tempfile::tempdir().unwrap();
            for (name, text) in files {
                fs::write(directory.path().join(name), format!("{text}\n")).unwrap();
            }
            directory
        });
        let groups = Vec::from_iter(directories.iter().map(|it| it.path().to_owned()));
        (Memory::of(groups.clone()).limit(), least_quota(&groups))
    }

    #[test]
    fn the_least_limit_of_version_2_counts() {
        let free = [("memory.max", "max"), ("cpu.max", "max 100000")];
        let small = [("memory.max", "4096"), ("cpu.max", "50000 100000")];
        let large = [("memory.max", "8192"), ("cpu.max", "200000 100000")];
        assert_eq!(limits(&free, &[]), (None, None));
        assert_eq!(limits(&free, &large), (Some(8192), Some(2.0)));
        assert_eq!(limits(&large, &small), (Some(4096), Some(0.5)));
        assert_eq!(limits(&small, &large), (Some(4096), Some(0.5)));
    }

    #[test]
    fn version_1_also_tells_of_a_memory_limit_that_is_out_of_sight() {
        let period = ("cpu.cfs_period_us", "100000");
        let none = ("memory.limit_in_bytes", "9223372036854771712");
        let free = [none, ("cpu.cfs_quota_us", "-1"), period];
        let bound = [("memory.limit_in_bytes", "8192"), ("cpu.cfs_quota_us", "150000"), period];
        assert_eq!(limits(&free, &free), (None, None));
        assert_eq!(limits(&free, &bound), (Some(8192), Some(1.5)));
        let stat = ("memory.stat", "cache 0\nhierarchical_memory_limit 4096");
        assert_eq!(limits(&[none, stat], &[]), (Some(4096), None));
    }
}
