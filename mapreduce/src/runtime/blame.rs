//! Whose fault an error is. This is the one place that decides, and so what is retried and what is charged.

use std::io;

use proto::task::{Blame, Failure};

use crate::Error;
use crate::engine::partition::BadPartition;
use crate::engine::run::RunError;
use crate::input::InputError;

/// An error whose blame is already known.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub(super) struct Blamed(pub Failure);

pub(super) fn failure(error: Error) -> Failure {
    match error.downcast::<Blamed>() {
        Ok(blamed) => blamed.0,
        Err(error) => Failure::new(blame(&*error), error.to_string()),
    }
}

fn blame(error: &(dyn std::error::Error + 'static)) -> Blame {
    if let Some(error) = error.downcast_ref::<io::Error>() {
        return match (error.get_ref(), error.kind()) {
            (Some(inner), _) if inner.is::<proto::Error>() => blame(inner),
            (_, io::ErrorKind::StorageFull | io::ErrorKind::ReadOnlyFilesystem) => Blame::Node,
            _ => Blame::Task,
        };
    }
    match (error.downcast_ref(), error.downcast_ref(), error.downcast_ref()) {
        (Some(InputError::Storage(error)), ..) | (_, Some(error), _) => storage_blame(error),
        (Some(InputError::Malformed { .. }), ..) => Blame::Job,
        (.., Some(RunError { map: Some(_), .. })) => Blame::Cluster,
        (.., Some(RunError { map: None, .. })) => Blame::Node,
        _ if error.is::<BadPartition>() => Blame::Job,
        _ => Blame::Task,
    }
}

fn storage_blame(error: &proto::Error) -> Blame {
    use proto::Error::{ClusterFull, Forbidden, Invalid, Io, MetadataFull, OverLimit, OverQuota, Path};
    match error {
        Invalid { .. } | OverLimit { .. } | Forbidden { .. } | ClusterFull | MetadataFull { .. } => {
            Blame::Job
        }
        // Another attempt may find the room that a failed one or a backup has given back.
        Path { .. } | Io { .. } | OverQuota(_) => Blame::Task,
        _ => Blame::Cluster,
    }
}

/// Why a job cannot be planned.
pub(super) fn refusal(error: Error) -> proto::Error {
    error.downcast().map_or_else(|error| proto::Error::invalid("job", error), |error| *error)
}
