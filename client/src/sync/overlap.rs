//! Refusing a sync whose source lies in its target, or the reverse.
//!
//! Addresses cannot tell: one directory may be reached as `hdfs://`, through any number of gateways, or through
//! a link or a mount. Inode numbers can only raise a suspicion, since two file systems use the same ones. So a
//! suspicion is tested: a marker is written through the target, and looked for through the source.

use std::iter::successors;
use std::sync::Arc;

use proto::namespace::{Change, Entry, Properties};
use proto::{DfsPath, Error, FileId, PathFault, Result};

use super::Mirror;
use crate::Storage;
use crate::storage::draft_name;

/// A directory at each end, which may be one and the same.
#[derive(Debug)]
pub(super) struct Twins {
    in_source: DfsPath,
    in_target: Entry,
}

pub(super) fn refusal(source: &DfsPath, target: &DfsPath) -> Error {
    Error::invalid("sync", format!("`{source}' and `{target}' overlap"))
}

impl Mirror {
    /// Looks for the place of each end among the directories of the other.
    pub(super) async fn find_twins(
        &self,
        (source, sources): (&DfsPath, &[Entry]),
        (target, targets): (&DfsPath, &[Entry]),
    ) -> Result<Vec<Twins>> {
        let (source, target) =
            tokio::try_join!(place_of(self.from.storage(), source), place_of(self.to.storage(), target))?;
        let pairs = sources.iter().map(|entry| (entry, &target));
        let pairs = pairs.chain(targets.iter().map(|entry| (&source, entry)));
        let alike = pairs.filter(|(ours, theirs)| look_alike(ours, theirs));
        Ok(alike
            .map(|(ours, theirs)| Twins { in_source: ours.path.clone(), in_target: theirs.clone() })
            .collect())
    }

    pub(super) async fn refuse_if_one(&self, Twins { in_source, in_target }: &Twins) -> Result<()> {
        let (from, to) = (self.from.storage(), self.to.storage());
        let name = draft_name();
        let marker = in_target.path.join(&name)?;
        to.create(&marker, None).await?.finish().await?;
        let seen = from.find(&in_source.join(&name)?, false).await;
        let remove = Change::Remove { path: marker, recursive: false, to_trash: false, missing_ok: true };
        to.batch(None, vec![remove]).await?;
        // Not everyone who may write in a directory may put its time back.
        let properties = Properties { modified: Some(in_target.status.modified), ..Properties::default() };
        _ = to.batch(None, vec![Change::Set { path: in_target.path.clone(), properties }]).await;
        seen?.map_or(Ok(()), |_| Err(refusal(in_source, &in_target.path)))
    }
}

/// The directory at `path`, or else the nearest above it.
async fn place_of(storage: Arc<dyn Storage>, path: &DfsPath) -> Result<Entry> {
    for dir in successors(Some(path.clone()), DfsPath::parent) {
        if let Some(entry) = storage.find(&dir, false).await?.filter(|entry| entry.status.is_dir()) {
            return Ok(entry);
        }
    }
    Err(PathFault::NotFound.at(path))
}

fn look_alike(a: &Entry, b: &Entry) -> bool {
    let is_namesake = match (a.status.id, b.status.id) {
        // A WebHDFS server need not give numbers.
        (FileId(0), _) | (_, FileId(0)) => a.path.name() == b.path.name(),
        (a, b) => a == b,
    };
    is_namesake && a.status.is_dir() && b.status.is_dir() && a.status.mode == b.status.mode
}
