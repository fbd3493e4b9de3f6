//! Telling one failure of a task from another. An exit status is not enough: Python's is 1 for every exception.

use std::collections::HashSet;

use proto::job::TaskId;

/// How a run failed.
pub struct Symptom {
    pub task: TaskId,
    pub message: String,
    /// The [`gist`] of each line of its log.
    log: Vec<String>,
}

impl Symptom {
    pub fn new(task: TaskId, message: String, log: &[u8]) -> Self {
        let log = String::from_utf8_lossy(log).lines().map(gist).filter(|line| !line.is_empty()).collect();
        Self { task, message, log }
    }

    /// Whether this run, on some of the records, failed as `whole` did on all of them.
    pub fn repeats(&self, whole: &Self) -> bool {
        gist(&self.message) == gist(&whole.message) && self.says_no_more_than(whole)
    }

    /// Fewer records may leave fewer remarks in the log, but a new one is the mark of another fault.
    pub fn says_no_more_than(&self, whole: &Self) -> bool {
        let known: HashSet<_> = whole.log.iter().collect();
        self.log.iter().all(|line| known.contains(line))
    }

    /// As [`repeats`](Self::repeats), and with the same last words.
    pub fn ends_as(&self, whole: &Self) -> bool {
        self.repeats(whole) && self.log.last() == whole.log.last()
    }
}

/// `line` without what differs between runs: directories, and words with digits, such as times, ids and line numbers.
fn gist(line: &str) -> String {
    let mut words = Vec::new();
    for word in line.split_whitespace() {
        let name = word.rsplit_once('/').map_or(word, |(_, name)| name);
        let is_exit_code = matches!(words.last(), Some(&("status" | "signal")));
        words.push(if name.contains(char::is_numeric) && !is_exit_code { "#" } else { name });
    }
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exit(status: u8, log: &str) -> Symptom {
        Symptom::new(TaskId::map(0), format!("the mapper exited with status {status}"), log.as_bytes())
    }

    #[test]
    fn a_failure_is_known_by_its_status_and_words() {
        let whole = exit(1, "saw fig\nsaw pear\n12:00:01 /a/map.js:7 line 90: bad date\nNode.js\n");
        let part = "saw pear\n12:00:02 ./map.js:7 line 1: bad date\nNode.js\n";
        assert!(exit(1, part).ends_as(&whole));
        assert!(!exit(2, part).repeats(&whole));
        assert!(!exit(1, &part.replace("bad date", "no header")).repeats(&whole));
        assert!(!exit(1, "").ends_as(&whole));
    }
}
