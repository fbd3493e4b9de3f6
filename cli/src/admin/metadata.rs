//! Backing the metadata up, and restoring it.

use std::io::Write;
use std::path::Path;

use proto::admin::Backup;
use proto::master::GetDefaults;
use proto::rpc::Leader;
use proto::{IoContext, Result, durable};

use crate::cluster::{DirArg, Role};
use crate::output::note;

pub async fn backup(master: &Leader, file: &Path) -> Result<()> {
    // Any call finds the leader, and puts its address first.
    master.call(&GetDefaults).await?;
    let mut pieces = master.transport().download(&master.addresses()[0], &Backup).await?;
    let runtime = tokio::runtime::Handle::current();
    tokio::task::block_in_place(|| {
        durable::replace_with(file, |draft| {
            while let Some(piece) = runtime.block_on(pieces.next())? {
                draft.write_all(&piece).context(file.display())?;
            }
            Ok(())
        })
    })
}

pub fn restore(file: &Path, dir: &DirArg) -> Result<()> {
    let dir = dir.existing()?.role_dir(Role::DfsMaster);
    dfs_master::restore(&dir, file)?;
    note!("Copied the backup to {}. Start or restart this master to finish.", dir.display());
    note!("Empty every other master's dfs-master folder before you start it, and it will join this one.");
    note!("Revocations and demotions made after the backup are undone, so repeat them.");
    Ok(())
}
