//! Sorting, combining and merging, on bytes.
//!
//! A map's records are appended to a [`buffer`], optionally after being folded in a hash table ([`fold`]).
//! A full buffer is ordered by [`radix`] and written as one sorted [`run`] per partition; the [`collector`]
//! joins these spills into the map's output. A reducer reads its runs through one [`merge`].
//!
//! Every step is stable, and runs are always merged in the order of the input that made them. So equal keys
//! reach a reducer in input order, whatever the memory budget or the order in which runs were fetched.

pub(crate) mod buffer;
pub(crate) mod collector;
pub(crate) mod fold;
pub(crate) mod memory;
pub(crate) mod merge;
pub(crate) mod partition;
mod radix;
mod record;
pub(crate) mod run;
mod symbol;
mod tag;
