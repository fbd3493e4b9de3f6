//! Planning a built-in job inside the command that submits it.

use proto::task::{Plan, PlanRequest, StorageAccess};

pub fn plan(name: &str, storage: &StorageAccess, request: PlanRequest) -> proto::Result<Plan> {
    mapreduce::raw::plan(storage, |settings| super::program(name, settings), request)
}
