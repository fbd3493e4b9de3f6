//! Operations that change the namespace. Several answer `false`, and no error, where HDFS does.

use client::{Listing, if_present};
use futures_util::TryStreamExt;
use proto::namespace::{Change, Existing, Properties};
use proto::{DfsPath, PathFault};

use super::exception::Class;
use super::{Call, Result, boolean, dots, empty, params};

const DEFAULT_MODE: u16 = 0o755;

impl Call<'_> {
    pub(super) async fn make_dirs(&self) -> Result {
        let mode = Some(self.params.permission()?.unwrap_or(DEFAULT_MODE));
        let properties = Properties { mode, ..Properties::default() };
        let made =
            self.client.apply(Change::MakeDir { path: self.path.clone(), properties, parents: true }).await;
        if made.is_err() && self.client.stat(&self.path).await.is_ok_and(|status| !status.is_dir()) {
            return Err(Class::FileAlreadyExists.with(format_args!("Path is not a directory: {}", self.path)));
        }
        boolean(made.map(|()| true)?)
    }

    pub(super) async fn rename(&self) -> Result {
        let destination = dots::destination(&self.params.required::<String>("destination")?)?;
        if self.params.text("renameoptions")?.is_none() {
            return boolean(self.move_like_mv(destination).await?);
        }
        let overwrite = self.params.lists("renameoptions", "overwrite")?;
        let existing = if overwrite { Existing::Replace } else { Existing::Refuse };
        self.client.rename(&self.path, &destination, existing).await?;
        // HDFS sends no body here, but HdfsCLI reads one.
        boolean(true)
    }

    async fn move_like_mv(&self, mut destination: DfsPath) -> Result<bool> {
        if if_present(self.client.stat(&destination).await)?.is_some_and(|status| status.is_dir()) {
            destination = destination.join(self.path.name())?;
        }
        if destination == self.path {
            return Ok(!self.path.is_root() && if_present(self.client.stat(&self.path).await)?.is_some());
        }
        use PathFault::{Exists, IntoItself, IsRoot, NotFound};
        match self.client.rename(&self.path, &destination, Existing::Refuse).await {
            Err(error) if matches!(error.path_fault(), Some(NotFound | Exists | IntoItself | IsRoot)) => {
                Ok(false)
            }
            renamed => Ok(renamed.map(|()| true)?),
        }
    }

    pub(super) async fn delete(&self) -> Result {
        let recursive = self.params.flag("recursive")?.unwrap_or(false);
        if self.path.is_root() {
            if !recursive && self.client.list(&self.path, Listing::CHILDREN).try_next().await?.is_some() {
                return Err(PathFault::NotEmpty.at(&self.path).into());
            }
            return boolean(false);
        }
        let to_trash = self.params.flag("skiptrash")? == Some(false);
        let remove = Change::Remove { path: self.path.clone(), recursive, to_trash, missing_ok: false };
        boolean(if_present(self.client.apply(remove).await)?.is_some())
    }

    pub(super) async fn set_replication(&self) -> Result {
        let replication = self.replication()?.or(Some(self.client.defaults().await?.replication));
        let is_file = if_present(self.client.stat(&self.path).await)?.is_some_and(|status| !status.is_dir());
        if is_file {
            self.set(Properties { replication, ..Properties::default() }).await?;
        }
        boolean(is_file)
    }

    pub(super) async fn set_permission(&self) -> Result {
        let mode = Some(self.params.permission()?.unwrap_or(DEFAULT_MODE));
        self.set(Properties { mode, ..Properties::default() }).await
    }

    pub(super) async fn set_owner(&self) -> Result {
        let (owner, group) = (self.params.text("owner")?, self.params.text("group")?);
        if owner.is_none() && group.is_none() {
            return Err(Class::IllegalArgument.with("Both owner and group are empty."));
        }
        self.set(Properties { owner, group, ..Properties::default() }).await
    }

    pub(super) async fn set_times(&self) -> Result {
        let time = |name| match self.params.get::<i64>(name)? {
            None | Some(-1) => Ok(None),
            Some(time) => u64::try_from(time).map(Some).map_err(|_| params::invalid(name, "it is below -1")),
        };
        let (modified, accessed) = (time("modificationtime")?, time("accesstime")?);
        self.set(Properties { modified, accessed, ..Properties::default() }).await
    }

    async fn set(&self, properties: Properties) -> Result {
        self.client.set(&self.path, properties).await?;
        empty()
    }

    pub(super) async fn concat(&self) -> Result {
        let sources =
            self.params.required::<String>("sources")?.split(',').map(dots::source).collect::<Result<_>>()?;
        self.client.apply(Change::Concat { target: self.path.clone(), sources }).await?;
        empty()
    }

    pub(super) async fn truncate(&self) -> Result {
        let length = self.params.required("newlength")?;
        self.client.apply(Change::Truncate { path: self.path.clone(), length }).await?;
        boolean(true)
    }

    pub(super) fn replication(&self) -> Result<Option<u8>> {
        Ok(self.params.get::<std::num::NonZeroU8>("replication")?.map(u8::from))
    }
}
