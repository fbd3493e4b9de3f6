//! Paths in the distributed file system.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, PathFault, Result};

/// An absolute, normal path: no empty, `.` or `..` names, and no trailing slash.
///
/// A name is any UTF-8 without `/` or NUL. Paths are checked again when they are deserialised, so a
/// server can trust one that it has received.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct DfsPath(String);

impl DfsPath {
    /// Bytes in one name, as on HDFS and on local file systems.
    pub const MAX_NAME: usize = 255;
    /// Bytes in a whole path, as on HDFS.
    pub const MAX_LENGTH: usize = 8000;

    pub fn root() -> Self {
        Self("/".to_owned())
    }

    pub fn home_of(user: &str) -> Result<Self> {
        format!("/user/{user}").parse()
    }

    /// Resolves `path` against this one, as a shell would against its working directory.
    pub fn join(&self, path: &str) -> Result<Self> {
        let base = if path.starts_with('/') || self.is_root() { "" } else { self.as_str() };
        let mut joined = String::with_capacity(base.len() + path.len() + 1);
        joined.push_str(base);
        for name in path.split('/') {
            match name {
                "" | "." => {}
                ".." => joined.truncate(joined.rfind('/').unwrap_or(0)),
                _ if name.len() > Self::MAX_NAME => return Err(PathFault::NameTooLong.at(path)),
                _ if name.contains('\0') => return Err(PathFault::NulInName.at(path.escape_debug())),
                _ => joined.extend(["/", name]),
            }
        }
        match joined.len() {
            0 => Ok(Self::root()),
            1..=Self::MAX_LENGTH => Ok(Self(joined)),
            _ => Err(PathFault::PathTooLong.at(path)),
        }
    }

    pub fn is_root(&self) -> bool {
        self.0.len() == 1
    }

    /// The last name; empty for the root.
    pub fn name(&self) -> &str {
        self.names().next_back().unwrap_or_default()
    }

    pub fn parent(&self) -> Option<Self> {
        let slash = self.0.rfind('/').filter(|_| !self.is_root())?;
        Some(Self(self.0[..slash.max(1)].to_owned()))
    }

    /// The names from the root down.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = &str> + Clone {
        self.0[1..].split_terminator('/')
    }

    /// This path relative to `ancestor`: empty if they are equal, `None` if it lies elsewhere.
    pub fn below(&self, ancestor: &Self) -> Option<&str> {
        let rest = self.0.strip_prefix(&ancestor.0)?;
        if rest.is_empty() || ancestor.is_root() { Some(rest) } else { rest.strip_prefix('/') }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for DfsPath {
    type Err = Error;

    fn from_str(path: &str) -> Result<Self> {
        if !path.starts_with('/') {
            return Err(PathFault::NotAbsolute.at(path));
        }
        Self::root().join(path)
    }
}

impl TryFrom<String> for DfsPath {
    type Error = Error;

    fn try_from(path: String) -> Result<Self> {
        path.parse()
    }
}

impl AsRef<str> for DfsPath {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for DfsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn path(text: &str) -> DfsPath {
        text.parse().unwrap()
    }

    #[test]
    fn normalises_as_a_shell_does() {
        assert_eq!(path("//a/./b/../c/").as_str(), "/a/c");
        assert_eq!(path("/../..").as_str(), "/");
        assert_eq!(
            path("/user/ann").join("../bob/run-08:15 .log").unwrap().as_str(),
            "/user/bob/run-08:15 .log"
        );
        assert_eq!(path("/user/ann").join("/tmp").unwrap().as_str(), "/tmp");
    }

    #[test]
    fn refuses_what_cannot_be_a_path() {
        let fault = |text: &str| text.parse::<DfsPath>().unwrap_err().path_fault();
        assert_eq!(fault("a/b"), Some(PathFault::NotAbsolute));
        assert_eq!(fault("/a\0"), Some(PathFault::NulInName));
        assert_eq!(fault(&format!("/{}", "n".repeat(256))), Some(PathFault::NameTooLong));
        assert_eq!(fault(&"/n".repeat(4001)), Some(PathFault::PathTooLong));
    }

    #[test]
    fn a_sibling_with_a_longer_name_is_not_below() {
        assert_eq!(path("/ab").below(&path("/a")), None);
        assert_eq!(path("/a/b").below(&path("/a")), Some("b"));
        assert_eq!(path("/a/b").below(&DfsPath::root()), Some("a/b"));
    }

    proptest! {
        #[test]
        fn parent_and_name_rebuild_the_path(text in "/[a./é ]{0,12}") {
            let parsed = path(&text);
            let rebuilt = parsed.parent().map_or_else(DfsPath::root, |up| up.join(parsed.name()).unwrap());
            prop_assert_eq!(rebuilt, parsed);
        }
    }
}
