//! Looking up and changing files and directories.

use futures_util::{StreamExt, TryStreamExt, stream};
use proto::chunk::{Extent, Located};
use proto::master::{
    CheckAccess, GetAttributes, GetSpace, List, ListTrash, Locate, MAX_PAGE, Space, Summarize, Trashed,
};
use proto::namespace::{Attributes, Change, Entry, Existing, Properties, Status, Summary};
use proto::{DfsPath, Error, PathFault, Result};

use crate::lookup::{EntryOf, StatOf};
use crate::{Client, Entries, Listing, if_present};

impl Client {
    pub async fn stat(&self, path: &DfsPath) -> Result<Status> {
        self.stats().run(StatOf(path.clone())).await
    }

    /// A file with its extents and where they are.
    pub async fn entry(&self, path: &DfsPath) -> Result<Entry> {
        self.entries().run(EntryOf(path.clone())).await
    }

    /// A directory in name order, or its tree depth first, fetched a page at a time. A file lists as itself.
    pub fn list(&self, path: &DfsPath, listing: Listing) -> Entries {
        self.list_after(path, None, listing)
    }

    pub(crate) fn list_after(&self, path: &DfsPath, after: Option<DfsPath>, listing: Listing) -> Entries {
        let (client, path) = (self.clone(), path.clone());
        let Listing { recursive, with_extents } = listing;
        let first = List { path, recursive, with_extents, after, limit: MAX_PAGE };
        let pages = stream::try_unfold((client, Some(first)), |(client, request)| async move {
            let Some(request) = request else { return Ok::<_, Error>(None) };
            let page = client.master().call(&request).await?;
            let last = page.entries.last().filter(|_| page.more);
            let next = last.map(|last| List { after: Some(last.path.clone()), ..request });
            Ok(Some((stream::iter(page.entries).map(Ok), (client, next))))
        });
        pages.try_flatten().boxed()
    }

    /// Where extents are now, with fresh grants. `None` for one whose chunk was freed.
    pub async fn locate(&self, extents: Vec<Extent>) -> Result<Vec<Option<Located>>> {
        self.master().call(&Locate(extents)).await
    }

    pub async fn summarize(&self, path: &DfsPath) -> Result<Summary> {
        self.master().call(&Summarize(path.clone())).await
    }

    pub async fn attributes(&self, path: &DfsPath) -> Result<Attributes> {
        self.master().call(&GetAttributes(path.clone())).await
    }

    /// Succeeds if the caller has these `rwx` bits on `path`.
    pub async fn check_access(&self, path: &DfsPath, bits: u8) -> Result<()> {
        self.master().call(&CheckAccess { path: path.clone(), bits }).await
    }

    pub async fn space(&self) -> Result<Space> {
        self.master().call(&GetSpace).await
    }

    /// What the caller has removed and can still restore, oldest first.
    pub async fn trash(&self) -> Result<Vec<Trashed>> {
        let mut items: Vec<Trashed> = Vec::new();
        loop {
            let first = items.last().map_or(0, |last| last.number + 1);
            let page = self.master().call(&ListTrash { first }).await?;
            let is_last = page.len() < MAX_PAGE as usize;
            items.extend(page);
            if is_last {
                return Ok(items);
            }
        }
    }

    /// Makes a directory and its missing parents.
    pub async fn make_dirs(&self, path: &DfsPath) -> Result<()> {
        self.apply(Change::MakeDir { path: path.clone(), properties: Properties::default(), parents: true })
            .await
    }

    /// Makes a directory that only its owner may enter, and that goes when the session ends.
    pub async fn make_private_scratch_dir(&self, path: &DfsPath) -> Result<()> {
        let properties = Properties { mode: Some(0o700), ..Properties::default() };
        let close = Change::Set { path: path.clone(), properties };
        self.batch(None, vec![Change::MakeScratchDir { path: path.clone() }, close]).await.map(drop)
    }

    /// Makes an empty file and its missing parents, unless something is at `path` already.
    pub async fn create_if_missing(&self, path: &DfsPath, replication: Option<u8>) -> Result<()> {
        if if_present(self.stat(path).await)?.is_some() {
            return Ok(());
        }
        let (path, properties) = (path.clone(), Properties { replication, ..Properties::default() });
        let create = Change::Create {
            path,
            content: Vec::new(),
            properties,
            existing: Existing::Refuse,
            parents: true,
        };
        match self.apply(create).await {
            // Another client got there first.
            Err(error) if error.path_fault() == Some(PathFault::Exists) => Ok(()),
            created => created,
        }
    }

    /// Atomic, for files and trees. `to` is the new name itself, never a directory to move into.
    pub async fn rename(&self, from: &DfsPath, to: &DfsPath, existing: Existing) -> Result<()> {
        self.apply(Change::Rename { from: from.clone(), to: to.clone(), existing }).await
    }

    /// Removes a file or tree for good. It is no error if there is none.
    pub async fn remove_all(&self, path: &DfsPath) -> Result<()> {
        self.apply(Change::Remove { path: path.clone(), recursive: true, to_trash: false, missing_ok: true })
            .await
    }

    /// Makes a read-only copy of a file or tree as it is at one instant, and copies no data.
    pub async fn snapshot(&self, from: &DfsPath, to: &DfsPath) -> Result<()> {
        let (from, to) = (from.clone(), to.clone());
        self.apply(Change::Copy { from, to, existing: Existing::Refuse, preserve: true, read_only: true })
            .await
    }

    pub async fn set(&self, path: &DfsPath, properties: Properties) -> Result<()> {
        self.apply(Change::Set { path: path.clone(), properties }).await
    }

    /// Applies one change that has no outcome to speak of.
    pub async fn apply(&self, change: Change) -> Result<()> {
        self.change(change).await.map(drop)
    }
}
