//! A job's settings: one map of strings, from `-D`, that reaches every task.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroU8;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Counters;
use crate::{Error, Result};

/// The settings that the scheduler and the workers act on. Where Hadoop has a name, it is its current one.
pub mod keys {
    pub const PRIORITY: &str = "mapreduce.job.priority";
    pub const MAP_ATTEMPTS: &str = "mapreduce.map.maxattempts";
    pub const REDUCE_ATTEMPTS: &str = "mapreduce.reduce.maxattempts";
    pub const MAP_BACKUPS: &str = "mapreduce.map.speculative";
    pub const REDUCE_BACKUPS: &str = "mapreduce.reduce.speculative";
    /// Milliseconds without progress; 0 is off.
    pub const TIMEOUT: &str = "mapreduce.task.timeout";
    pub const MAP_MEMORY_MB: &str = "mapreduce.map.memory.mb";
    pub const REDUCE_MEMORY_MB: &str = "mapreduce.reduce.memory.mb";
    pub const SCRATCH_MB: &str = "quern.task.scratch.mb";
    pub const SKIP_BAD_RECORDS: &str = "quern.skip.bad.records";
    /// Tries the job on this many records.
    pub const SAMPLE: &str = "quern.sample.records";
    pub const MARK_SUCCESS: &str = "mapreduce.fileoutputcommitter.marksuccessfuljobs";
    pub const COUNTERS: &str = "mapreduce.job.counters.max";
    pub const REPLICATION: &str = "dfs.replication";
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Settings(pub BTreeMap<String, String>);

impl Settings {
    /// Whether a task that has no records writes no part.
    pub const LAZY_OUTPUT: &str = "mapreduce.output.lazyoutputformat";
    /// Stands for a value that its reader may not see.
    pub const HIDDEN: &str = "(hidden)";

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn set(&mut self, key: impl Into<String>, value: impl ToString) {
        self.0.insert(key.into(), value.to_string());
    }

    /// The setting as a `T`, or an error that names it.
    pub fn parse<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            text.trim().parse().map_err(|cause| Error::invalid(format!("setting {key}={text}"), cause))
        };
        self.get(key).map(parse).transpose()
    }

    /// Of the output's files and directories; `None` is the default.
    pub fn umask(&self) -> Result<Option<u16>> {
        self.get(crate::umask::KEY).map(crate::umask::parse).transpose()
    }

    /// The setting as `true` or `false`, in any case.
    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        let parse = |text: &str| {
            let refuse = |_| Error::invalid(format!("setting {key}={text}"), "expected true or false");
            text.trim().to_ascii_lowercase().parse().map_err(refuse)
        };
        self.get(key).map(parse).transpose()
    }
}

/// Each step up doubles a job's share of the slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    VeryLow,
    Low,
    #[default]
    Normal,
    High,
    VeryHigh,
}

impl FromStr for Priority {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        match text.to_ascii_lowercase().replace('-', "_").as_str() {
            "very_low" => Ok(Self::VeryLow),
            "low" => Ok(Self::Low),
            "normal" | "default" => Ok(Self::Normal),
            "high" => Ok(Self::High),
            "very_high" => Ok(Self::VeryHigh),
            _ => Err("expected very_low, low, normal, high or very_high"),
        }
    }
}

/// The [`keys`], checked and with their defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub priority: Priority,
    pub map_attempts: u32,
    pub reduce_attempts: u32,
    pub map_backups: bool,
    pub reduce_backups: bool,
    /// How long an attempt may go without progress.
    pub timeout: Option<Duration>,
    /// Bytes for one attempt's processes. `None` leaves the limit to the worker, here and below.
    pub map_memory: Option<u64>,
    pub reduce_memory: Option<u64>,
    /// Bytes of local disk for one attempt.
    pub scratch: Option<u64>,
    /// Records that the whole job may skip.
    pub skip_bad_records: u64,
    /// Distinct counters that the job may have.
    pub counters: usize,
    /// Whether the output gets a `_SUCCESS` file.
    pub mark_success: bool,
    /// Of the output files; `None` is the cluster's default.
    pub replication: Option<u8>,
}

impl Policy {
    pub fn from_settings(settings: &Settings) -> Result<Self> {
        let attempts = |key| Ok::<_, Error>(settings.parse::<NonZeroU8>(key)?.map_or(4, |n| n.get().into()));
        // Hadoop spells "no opinion" as -1.
        let bytes = |key| {
            let mebibytes = settings.parse::<i32>(key)?.filter(|&n| n > 0);
            Ok::<_, Error>(mebibytes.map(|n| (n as u64) << 20))
        };
        let timeout = settings.parse(keys::TIMEOUT)?.unwrap_or(600_000);
        Ok(Self {
            priority: settings.parse(keys::PRIORITY)?.unwrap_or_default(),
            map_attempts: attempts(keys::MAP_ATTEMPTS)?,
            reduce_attempts: attempts(keys::REDUCE_ATTEMPTS)?,
            map_backups: settings.flag(keys::MAP_BACKUPS)?.unwrap_or(true),
            reduce_backups: settings.flag(keys::REDUCE_BACKUPS)?.unwrap_or(true),
            timeout: (timeout > 0).then(|| Duration::from_millis(timeout)),
            map_memory: bytes(keys::MAP_MEMORY_MB)?,
            reduce_memory: bytes(keys::REDUCE_MEMORY_MB)?,
            scratch: bytes(keys::SCRATCH_MB)?,
            skip_bad_records: settings.parse(keys::SKIP_BAD_RECORDS)?.unwrap_or(0),
            counters: settings.parse(keys::COUNTERS)?.unwrap_or(Counters::MAX).min(Counters::MAX),
            mark_success: settings.flag(keys::MARK_SUCCESS)?.unwrap_or(true),
            replication: settings.parse::<NonZeroU8>(keys::REPLICATION)?.map(NonZeroU8::get),
        })
    }
}
