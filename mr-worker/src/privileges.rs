//! Whether this process may run others under uids of their own. In a container, being root is not enough.

use std::fs;
use std::ops::Range;

use rustix::thread::{CapabilitySet, capabilities};

/// To become a user, hand directories to them, clear those away, and kill their processes.
const NEEDED: CapabilitySet = CapabilitySet::SETUID
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::CHOWN)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::KILL);

/// Why tasks cannot run under `ids`, as uids and gids, if they cannot.
pub fn obstacle(ids: Range<u32>) -> Option<String> {
    if !rustix::process::geteuid().is_root() {
        return Some("it does not run as root".to_owned());
    }
    // A kernel without user namespaces has no such files.
    let lacks_ids = |file| fs::read_to_string(file).is_ok_and(|map| !covers(&map, &ids));
    if ["/proc/self/uid_map", "/proc/self/gid_map"].into_iter().any(lacks_ids) {
        return Some(format!("its user namespace does not have the ids {} to {}", ids.start, ids.end - 1));
    }
    let missing = NEEDED - capabilities(None).map_or(NEEDED, |sets| sets.effective);
    let names: Vec<_> = missing.iter_names().map(|(name, _)| format!("CAP_{name}")).collect();
    (!names.is_empty()).then(|| format!("it lacks {}", names.join(", ")))
}

/// Each line of `map` is a first id inside the namespace, the same outside, and a count. Lines never overlap.
fn covers(map: &str, ids: &Range<u32>) -> bool {
    let overlap = |line: &str| {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u64>().ok());
        let (first, count) = (numbers.next()??, numbers.nth(1)??);
        (first + count).min(ids.end.into()).checked_sub(first.max(ids.start.into()))
    };
    map.lines().filter_map(overlap).sum::<u64>() == ids.len() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_must_have_every_id() {
        for (map, expected) in [
            ("         0          0 4294967295\n", true),
            ("0 1000 1\n1 100000 65536\n", false),
            ("0 0 1\n70000 5 10\n70010 900 10\n", true),
            ("70000 5 19\n", false),
        ] {
            assert_eq!(covers(map, &(70_000..70_020)), expected, "{map}");
        }
    }
}
