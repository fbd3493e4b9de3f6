//! How much memory this process may use.

use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// The least of the machine's memory and the limits that this process runs under.
pub fn available() -> u64 {
    let machine = rustix::system::sysinfo();
    let rlimits = [Resource::As, Resource::Data].into_iter().filter_map(|limit| getrlimit(limit).current);
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let cgroups = cgroup_limit(Path::new("/sys/fs/cgroup"), &groups);
    rlimits.chain(cgroups).fold(machine.totalram * u64::from(machine.mem_unit), u64::min)
}

/// `groups` has a line of `ID:CONTROLLERS:PATH` for each hierarchy. Any group above ours may hold the lowest limit.
fn cgroup_limit(mounts: &Path, groups: &str) -> Option<u64> {
    let limit_in = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, file) = match controllers {
            "" => (mounts.to_owned(), "memory.max"),
            "memory" => (mounts.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group| std::fs::read_to_string(mount.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit_in).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        let mounts = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pod/memory.max", "1000\n"),
            ("pod/quern/memory.max", "max\n"),
            ("memory/old/memory.limit_in_bytes", "700\n"),
        ] {
            let file = mounts.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, limit).unwrap();
        }
        assert_eq!(cgroup_limit(mounts.path(), "0::/pod/quern\n"), Some(1000));
        assert_eq!(cgroup_limit(mounts.path(), "5:cpu:/pod\n4:memory:/old\n0::/\n"), Some(700));
        assert_eq!(cgroup_limit(mounts.path(), "0::/other\n"), None);
    }
}
