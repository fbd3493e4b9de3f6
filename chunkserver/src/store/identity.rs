//! Whose chunks these are, and how far the master's history is known to go.
//!
//! Every disk carries this, so that it outlives any one of them and a disk from another cluster is noticed.

use proto::heartbeat::Authority;
use proto::{Error, Result};

use super::volume::Volume;
use super::{Store, record};

const NAME: &str = "identity";
/// The version of every file on a chunkserver's disk.
const FORMAT: u32 = 1;

/// What a disk has recorded. A disk of another format is an error; one whose record is lost takes the others'.
pub fn read(volume: &Volume) -> Result<Option<Authority>> {
    let stored = volume.disk.read(NAME).unwrap_or_default();
    let mut rest = &stored[..];
    match record::take::<u32>(&mut rest) {
        Some(FORMAT) | None => Ok(record::take(&mut rest)),
        Some(format) => Err(Error::invalid(
            format_args!("disk {}", volume.disk.label()),
            format_args!("it has format {format} and this release reads format {FORMAT}"),
        )),
    }
}

/// The furthest that any of the disks has got.
pub fn newest(known: Option<Authority>, volume: &Volume) -> Result<Option<Authority>> {
    let recorded = read(volume)?;
    if known.zip(recorded).is_some_and(|(known, recorded)| known.cluster != recorded.cluster) {
        let disk = format!("disk {}", volume.disk.label());
        return Err(Error::invalid(disk, "it belongs to another cluster than the disks before it"));
    }
    Ok(known.into_iter().chain(recorded).max_by_key(|seen| (seen.restores, seen.term, seen.index)))
}

fn check(seen: &Authority, master: &Authority) -> Result<()> {
    let reason = if master.cluster != seen.cluster {
        format!(
            "it leads cluster {} and these chunks belong to cluster {}; \
             restore the master's directory, or a backup with `dfs admin restore`",
            master.cluster, seen.cluster
        )
    } else if master.restores < seen.restores
        || (master.restores == seen.restores && (master.term < seen.term || master.index < seen.index))
    {
        format!(
            "it is at term {}, entry {}, behind term {}, entry {}, which this server has seen; \
             restore its newest state, or declare an older one with `dfs admin restore`",
            master.term, master.index, seen.term, seen.index
        )
    } else {
        return Ok(());
    };
    Err(Error::invalid("master", reason))
}

impl Store {
    /// The furthest master that this store has obeyed.
    pub fn authority(&self) -> Option<Authority> {
        *self.authority.lock()
    }

    /// Refuses a master of another cluster, or one behind what has been seen. Call it before acting on orders.
    pub fn obey(&self, master: Authority) -> Result<()> {
        let _one_at_a_time = self.obeying.lock();
        match self.authority() {
            Some(seen) if seen == master => return Ok(()),
            Some(seen) => check(&seen, &master)?,
            None => {}
        }
        let stored = [record::encode(&FORMAT), record::encode(&master)].concat();
        let mut recorded = Err(Error::DiskFull);
        for volume in self.working_volumes() {
            recorded = volume.checked(volume.disk.replace(NAME, &stored)).or(recorded);
        }
        // Disks that are full to the last byte must still take the orders that empty them.
        if self.authority().is_none() {
            recorded?;
        }
        *self.authority.lock() = Some(master);
        Ok(())
    }
}
