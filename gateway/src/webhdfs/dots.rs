//! Paths that hold `.` or `..`. HDFS does not resolve these: they are names that nothing has, and nothing can be given.

use proto::{DfsPath, PathFault};

use super::exception::Class;
use super::{Call, Result, boolean};

pub(super) fn has_dots(path: &str) -> bool {
    path.split('/').any(|name| matches!(name, "." | ".."))
}

/// One of CONCAT's sources.
pub(super) fn source(path: &str) -> Result<DfsPath> {
    if has_dots(path) { Err(PathFault::NotFound.at(path).into()) } else { Ok(path.parse()?) }
}

/// RENAME's destination, the one path in which HDFS does resolve dots, though not above the root.
pub(super) fn destination(path: &str) -> Result<DfsPath> {
    let step = |depth: usize, name| match name {
        "" | "." => Some(depth),
        ".." => depth.checked_sub(1),
        _ => Some(depth + 1),
    };
    path.split('/').try_fold(0, step).ok_or_else(|| invalid(path))?;
    Ok(path.parse()?)
}

impl Call<'_> {
    /// What HDFS answers to `operation` on a `path` with dots, or `None` if the operation takes no notice of its path.
    pub(super) fn answer_for_dots(&self, path: &str, operation: (&str, &str)) -> Option<Result> {
        let has_options = matches!(self.params.text("renameoptions"), Ok(Some(_)));
        Some(match operation {
            ("GET", "OPEN" | "GETFILECHECKSUM") | ("PUT", "CREATE" | "MKDIRS") | ("POST", "APPEND") => {
                Err(invalid(path))
            }
            ("DELETE", "DELETE") | ("PUT", "SETREPLICATION") => boolean(false),
            ("PUT", "RENAME") if !has_options => boolean(false),
            ("GET", "GETHOMEDIRECTORY" | "GETTRASHROOT" | "GETSERVERDEFAULTS" | "GETSTATUS") => return None,
            ("GET", "GETDELEGATIONTOKEN" | "GETTOKENFILE") | ("PUT", "RENEWDELEGATIONTOKEN") => return None,
            _ => Err(PathFault::NotFound.at(path).into()),
        })
    }
}

fn invalid(path: &str) -> super::Exception {
    Class::InvalidPath.with(format_args!("Invalid path name {path}"))
}
