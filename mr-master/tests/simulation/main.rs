//! The production scheduler against simulated workers, a simulated store and a simulated clock.
//!
//! `scenarios` stages one awkward situation at a time. `random` draws whole runs from seeds. Every run of
//! either kind is watched by the checkers in `world` and `store`.

#![allow(clippy::unwrap_used)]

mod random;
mod scenarios;
mod store;
mod worker;
mod workload;
mod world;
