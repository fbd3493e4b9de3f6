//! Jobs written on the public API, run through the real planner and engine.
#![cfg(test)]

mod api;
mod formats;
mod keys;
mod model;

/// The setting for a memory budget in bytes.
const BUDGET: &str = "quern.task.sort.bytes";
