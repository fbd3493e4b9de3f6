//! Ids of jobs, tasks and attempts. They print as Hadoop's do, since Streaming scripts parse them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// `job_<seconds>_<four digits>`. Ids sort by time of submission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId {
    /// Seconds since the Unix epoch.
    pub seconds: u64,
    pub serial: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Map,
    Reduce,
}

/// A task within its job: `m_000003` or `r_000000`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId {
    pub phase: Phase,
    /// The split of a map, or the partition of a reduce.
    pub index: u32,
}

/// One run of a task: `attempt_<seconds>_<serial>_m_000003_<number>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub job: JobId,
    pub task: TaskId,
    /// Counts from 0, and never repeats within a task: a master that takes the job over starts higher.
    pub number: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not an id like {example}")]
pub struct ParseIdError {
    text: String,
    example: &'static str,
}

impl TaskId {
    pub fn map(index: u32) -> Self {
        Self { phase: Phase::Map, index }
    }

    pub fn reduce(index: u32) -> Self {
        Self { phase: Phase::Reduce, index }
    }
}

impl AttemptId {
    /// The task's full name, `task_<seconds>_<serial>_m_000003`.
    pub fn task_name(&self) -> String {
        format!("task_{}_{:04}_{}", self.job.seconds, self.job.serial, self.task)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "job_{}_{:04}", self.seconds, self.serial)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Map => "map",
            Self::Reduce => "reduce",
        })
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let letter = if self.phase == Phase::Map { 'm' } else { 'r' };
        write!(f, "{letter}_{:06}", self.index)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "attempt_{}_{:04}_{}_{}", self.job.seconds, self.job.serial, self.task, self.number)
    }
}

impl FromStr for JobId {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        let parse = || {
            let (seconds, serial) = text.strip_prefix("job_")?.split_once('_')?;
            Some(Self { seconds: seconds.parse().ok()?, serial: serial.parse().ok()? })
        };
        parse().ok_or_else(|| ParseIdError { text: text.into(), example: "job_1767340800_0001" })
    }
}

/// Takes `m_000003`, `m3`, or a full task or attempt id.
impl FromStr for TaskId {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        let parse = || {
            let named = text.starts_with("task_") || text.starts_with("attempt_");
            let short = if named { text.splitn(4, '_').last()? } else { text };
            let (phase, rest) = match short.split_at_checked(1)? {
                ("m", rest) => (Phase::Map, rest),
                ("r", rest) => (Phase::Reduce, rest),
                _ => return None,
            };
            Some(Self { phase, index: rest.trim_start_matches('_').split('_').next()?.parse().ok()? })
        };
        parse().ok_or_else(|| ParseIdError { text: text.into(), example: "m_000003 or r_000000" })
    }
}

/// Text in JSON, two numbers on the wire.
impl Serialize for JobId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            (self.seconds, self.serial).serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for JobId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
        } else {
            let (seconds, serial) = Deserialize::deserialize(deserializer)?;
            Ok(Self { seconds, serial })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_print_as_hadoops_and_parse_back() {
        let job = JobId { seconds: 1767340800, serial: 1 };
        let attempt = AttemptId { job, task: TaskId::reduce(3), number: 2 };
        assert_eq!(attempt.to_string(), "attempt_1767340800_0001_r_000003_2");
        assert_eq!("job_1767340800_0001".parse::<JobId>().unwrap(), job);
        for text in ["r3", "r_000003", &attempt.task_name(), &attempt.to_string()] {
            assert_eq!(text.parse::<TaskId>().unwrap(), attempt.task, "{text}");
        }
        for text in ["", "é", "x_1", "m_", "task_1"] {
            assert!(text.parse::<TaskId>().is_err(), "{text}");
        }
    }
}
