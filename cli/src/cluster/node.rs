//! A machine's folder: its settings, the cluster's keys, and a folder of state for each role.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use proto::auth::Secret;
use proto::{Error, IoContext, Result, durable, rpc};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::local::LocalCluster;
use super::roles::Role;
use super::settings::Settings;

/// Starts the key file, and names its format.
const KEYS_MAGIC: &[u8] = b"quern keys 1\n";
/// In the folder of the one master that may create the file system. Wiping that folder takes the right away.
const FOUNDER_MARK: &str = "founder";

#[derive(clap::Args)]
pub struct DirArg {
    /// This machine's settings, keys and data [default: /var/lib/quern for root, else DFS_HOME/node]
    #[arg(long, env = "DFS_DIR")]
    dir: Option<PathBuf>,
}

impl DirArg {
    pub fn is_default(&self) -> bool {
        self.dir.is_none()
    }

    pub fn resolve(&self) -> Result<NodeDir> {
        let dir = match &self.dir {
            Some(dir) => dir.clone(),
            None if rustix::process::geteuid().is_root() => "/var/lib/quern".into(),
            None => client::home_dir()?.join("node"),
        };
        Ok(NodeDir(std::path::absolute(&dir).context(dir.display())?))
    }

    /// Fails unless the folder is a machine's already.
    pub fn existing(&self) -> Result<NodeDir> {
        let node = self.resolve()?;
        if !node.settings_file().exists() && node.secret()?.is_none() {
            let local = LocalCluster::open()?.node("m1");
            let example = if local.settings_file().exists() {
                format!(", such as `--dir {}` for the cluster of `dfs up`", local.0.display())
            } else {
                String::new()
            };
            let reason = format!("it holds no machine's settings or keys; name one with --dir{example}");
            return Err(Error::invalid(format!("folder {}", node.0.display()), reason));
        }
        Ok(node)
    }
}

#[derive(Clone)]
pub struct NodeDir(pub PathBuf);

impl NodeDir {
    pub fn role_dir(&self, role: Role) -> PathBuf {
        self.0.join(role.to_string())
    }

    pub fn settings_file(&self) -> PathBuf {
        self.0.join("quern.toml")
    }

    pub fn settings(&self) -> Result<Settings> {
        Ok(load_toml(&self.settings_file())?.unwrap_or_default())
    }

    pub fn save_settings(&self, settings: &Settings) -> Result<()> {
        durable::create_dir(&self.0)?;
        save_toml(&self.settings_file(), settings)
    }

    pub fn secret(&self) -> Result<Option<Secret>> {
        let path = self.0.join("keys");
        let parse = |stored: Vec<u8>| {
            let secret = stored.strip_prefix(KEYS_MAGIC).and_then(|keys| rpc::decode(keys).ok());
            secret.ok_or_else(|| Error::damaged(path.display(), "it is not a key file of this release"))
        };
        read_if_present(&path)?.map(parse).transpose()
    }

    pub fn save_secret(&self, secret: &Secret) -> Result<()> {
        durable::create_dir(&self.0)?;
        if let Some(authority) = secret.authority() {
            // Tasks run as other users and must get to the worker's folder. All else here is closed to them.
            fs::set_permissions(&self.0, Permissions::from_mode(0o711)).context(self.0.display())?;
            let certificate = self.0.join("ca.pem");
            durable::replace(&certificate, authority.certificate_pem().as_bytes())?;
            fs::set_permissions(&certificate, Permissions::from_mode(0o644))
                .context(certificate.display())?;
        }
        durable::replace(&self.0.join("keys"), &[KEYS_MAGIC, &rpc::encode(secret)].concat())
    }

    pub fn mark_as_founder(&self) -> Result<()> {
        durable::create_dir(&self.role_dir(Role::DfsMaster))?;
        durable::replace(&self.role_dir(Role::DfsMaster).join(FOUNDER_MARK), b"")
    }

    pub fn is_founder(&self) -> bool {
        self.role_dir(Role::DfsMaster).join(FOUNDER_MARK).exists()
    }
}

pub fn load_toml<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parse = |text: Vec<u8>| {
        toml::from_slice(&text).map_err(|error| {
            let before = &text[..error.span().map_or(0, |span| span.start)];
            let line = before.split(|&byte| byte == b'\n').count();
            Error::invalid(format!("{}, line {line}", path.display()), error.message())
        })
    };
    read_if_present(path)?.map(parse).transpose()
}

pub fn save_toml(path: &Path, value: &impl Serialize) -> Result<()> {
    let text = toml::to_string(value).map_err(|error| Error::invalid(path.display(), error))?;
    durable::replace(path, text.as_bytes())
}

fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        contents => contents.map(Some).context(path.display()),
    }
}
