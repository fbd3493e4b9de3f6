//! Planning inside the submitting program, when the job is linked into it. That spares a process.

use proto::job::Settings;
use proto::task::{Plan, PlanRequest, StorageAccess};

use super::{blame, connect};
use crate::Result;
use crate::raw::Program;

/// Plans the job that `build` makes. It blocks on the current runtime, so call it from `spawn_blocking`.
pub fn plan(
    storage: &StorageAccess,
    build: impl Fn(&Settings) -> Result<Box<dyn Program>>,
    request: PlanRequest,
) -> proto::Result<Plan> {
    connect(storage, None, None)
        .and_then(|(files, _)| super::plan::plan(&files, &build, request))
        .map_err(blame::refusal)
}
