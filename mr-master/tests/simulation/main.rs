//! The production scheduler and job store, on a production dfs-master core, with simulated workers and a simulated clock.
//!
//! `scenarios` stages one awkward situation at a time. `random` draws whole runs from seeds. Every run of
//! either kind is watched by the checkers in `world` and `store`.

#![allow(clippy::unwrap_used)]

mod dfs;
mod random;
mod scenarios;
mod store;
mod worker;
mod workload;
mod world;
