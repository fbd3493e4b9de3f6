//! Jobs as their submitters see them: what is submitted, what is reported, and the calls to mr-master.
//!
//! The submitter plans the job (see [`crate::task::Plan`]) and sends one [`JobSpec`]. mr-master pins the
//! input, reserves the output path and runs the tasks. It never looks inside a split.

mod calls;
mod counters;
mod ids;
mod report;
mod settings;
mod spec;

pub use calls::*;
pub use counters::Counters;
pub use ids::{AttemptId, JobId, ParseIdError, Phase, TaskId};
pub use report::*;
pub use settings::{Policy, Priority, Settings, keys};
pub use spec::*;
