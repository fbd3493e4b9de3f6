//! Named totals, in groups.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A job's counters are the sum of those of its winning attempts, one attempt per task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Counters(pub BTreeMap<String, BTreeMap<String, i64>>);

impl Counters {
    /// Distinct counters in one job. Hadoop stops at 120; more than this is a key used as a name.
    pub const MAX: usize = 1000;
    /// The group and name that count the scripts whose idle children were killed while they held its output open.
    pub const ABANDONED_PROCESSES: (&str, &str) = ("Streaming", "Scripts that left a process behind");

    pub fn add(&mut self, group: &str, name: &str, amount: i64) {
        match self.0.get_mut(group).and_then(|names| names.get_mut(name)) {
            Some(total) => *total = total.wrapping_add(amount),
            None => _ = self.0.entry(group.into()).or_default().insert(name.into(), amount),
        }
    }

    pub fn get(&self, group: &str, name: &str) -> i64 {
        self.0.get(group).and_then(|names| names.get(name)).copied().unwrap_or(0)
    }

    pub fn merge(&mut self, other: &Self) {
        for (group, name, amount) in other.iter() {
            self.add(group, name, amount);
        }
    }

    /// Every `(group, name, total)`, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, i64)> {
        self.0.iter().flat_map(|(group, names)| {
            names.iter().map(move |(name, &total)| (group.as_str(), name.as_str(), total))
        })
    }
}
