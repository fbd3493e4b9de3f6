//! How a program finds its cluster.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use proto::auth::Token;
use proto::{Address, Error, Result, durable};
use serde::{Deserialize, Serialize};

const FILE_NAME: &str = "profile.toml";
const FORMAT_VERSION: u32 = 1;

/// Where a cluster is, and who we are to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub masters: Vec<Address>,
    pub token: Token,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    profile: Profile,
}

/// `DFS_HOME`, or else Quern's folder among the user's XDG data.
pub fn home_dir() -> Result<PathBuf> {
    let data = || {
        variable("XDG_DATA_HOME").map(PathBuf::from).or(env::home_dir().map(|home| home.join(".local/share")))
    };
    let home = variable("DFS_HOME").map(PathBuf::from).or_else(|| Some(data()?.join("quern")));
    home.ok_or_else(|| Error::invalid("environment", "there is no home folder; set DFS_HOME"))
}

impl Profile {
    /// The masters in `cluster` or `DFS_CLUSTER`, with `DFS_TOKEN`; else the profile saved in [`home_dir`].
    ///
    /// `DFS_TOKEN` alone acts as another user of the saved cluster. The saved token is never sent to masters
    /// that were named some other way.
    pub fn discover(cluster: Option<&str>) -> Result<Self> {
        let token = variable("DFS_TOKEN").map(|text| Token::new(&text));
        if let Some(cluster) = cluster.map(str::to_owned).or_else(|| variable("DFS_CLUSTER")) {
            let masters = cluster.split(',').map(|address| address.trim().parse()).collect::<Result<_>>()?;
            let token = token.ok_or(Error::BadToken(proto::auth::TokenFault::Missing))?;
            return Ok(Self { masters, token });
        }
        let saved = Self::load(&home_dir()?)?.ok_or(Error::NoCluster)?;
        Ok(Self { masters: saved.masters, token: token.unwrap_or(saved.token) })
    }

    /// The profile saved in `home`, if there is one.
    pub fn load(home: &Path) -> Result<Option<Self>> {
        let path = home.join(FILE_NAME);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(|error| Error::io(path.display(), error))?,
        };
        // The message alone: the whole error would quote the file, token and all.
        let stored: Stored =
            toml::from_str(&text).map_err(|error| Error::damaged(path.display(), error.message()))?;
        if stored.version != FORMAT_VERSION {
            return Err(Error::invalid(
                path.display(),
                format!("format {} is of another release", stored.version),
            ));
        }
        Ok(Some(stored.profile))
    }

    /// Saves the profile in `home`, for its owner's eyes only.
    pub fn save(&self, home: &Path) -> Result<()> {
        let stored = Stored { version: FORMAT_VERSION, profile: self.clone() };
        let text = toml::to_string(&stored).map_err(|error| Error::invalid("profile", error))?;
        durable::create_dir(home)?;
        durable::replace(&home.join(FILE_NAME), text.as_bytes())
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_saved_profile_is_private_and_reads_back() {
        let home = tempfile::tempdir().unwrap();
        assert_eq!(Profile::load(home.path()), Ok(None));
        let masters = vec!["m1:7000".parse().unwrap()];
        let profile = Profile { masters, token: Token::new("qn1_abc") };
        profile.save(home.path()).unwrap();
        assert_eq!(Profile::load(home.path()), Ok(Some(profile)));
        assert_eq!(home.path().join(FILE_NAME).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}
