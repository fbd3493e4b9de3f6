//! Whole-cluster tests, on real processes. They are one program because linking is slow.
#![cfg(test)]

mod access;
mod builtins;
mod data;
mod hadoop;
mod job_recovery;
mod jobs;
mod lifecycle;
mod linearizability;
mod master_damage;
mod masters;
mod repair;
mod replacing;
mod rust_jobs;
mod sharing;
mod shell;
mod space;
mod streaming;
mod sync;
mod transfers;
mod umask;
mod upgrade;
mod users;
mod webhdfs;
