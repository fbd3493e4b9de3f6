//! Rebuilding the index from what the disks hold.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use proto::{ChunkId, Result};

use super::Store;
use super::chunk_file::{ChunkFile, parse_stem};
use super::index::Place;
use super::pack::Pack;
use super::volume::{Volume, is_shortage};

impl Store {
    /// Adds the replicas on one disk. A file that cannot be read is left where it is, and the rest are served.
    pub(super) fn recover(&self, volume: &Arc<Volume>) -> Result<()> {
        let Ok(names) = volume.checked(volume.disk.list()) else { return Ok(()) };
        let names = BTreeSet::from_iter(names);
        for name in &names {
            match self.recover_file(volume, name, &names) {
                Err(error) if is_shortage(&error) && error != proto::Error::DiskFull => return Err(error),
                Err(error) => tracing::warn!(name, %error, "cannot read a file of chunks"),
                Ok(()) => {}
            }
        }
        // A process that was killed may have left names that are visible but not yet durable.
        drop(volume.checked(volume.disk.sync_names()));
        Ok(())
    }

    fn recover_file(&self, volume: &Arc<Volume>, name: &str, names: &BTreeSet<String>) -> Result<()> {
        let Some((stem, extension)) = name.split_once('.') else { return Ok(()) };
        let own = parse_stem(stem);
        let Some(serial) = own.map(|(_, serial)| serial).or(stem.parse().ok()) else { return Ok(()) };
        self.next_serial.fetch_max(serial + 1, Relaxed);
        let has = |extension| names.contains(&format!("{stem}.{extension}"));
        let remove_leftover = || volume.checked(volume.disk.remove(name));

        match (extension, own) {
            ("data", Some((chunk, _))) if has("sums") => {
                self.adopt(chunk, Place::Own(ChunkFile::recover(volume.clone(), chunk, serial)?));
            }
            ("pack", None) => {
                let (pack, contents) = Pack::recover(volume.clone(), serial)?;
                self.packs.lock().push(pack.clone());
                contents
                    .into_iter()
                    .for_each(|(chunk, slot)| self.adopt(chunk, Place::Packed(pack.clone(), slot)));
            }
            ("data", Some(_)) => remove_leftover()?,
            ("sums", Some(_)) if !has("data") => remove_leftover()?,
            ("index", None) if !has("pack") => remove_leftover()?,
            _ => {}
        }
        Ok(())
    }

    /// A crash in the middle of a move leaves two copies. Their bytes agree, so the longer one serves for both.
    fn adopt(&self, chunk: ChunkId, found: Place) {
        let rank = |place: &Place| (place.length(), place.serial());
        let mut index = self.index.lock();
        let loser = match index.get(chunk) {
            Some(other) if rank(other) > rank(&found) => Some(found),
            _ => index.set(chunk, Some(found)),
        };
        let winner = index.get(chunk).cloned();
        drop(index);
        // A process that was killed may have left the winner's last record readable but not yet durable.
        if loser.is_some() && !matches!(winner, Some(Place::Own(file)) if file.sync_sums().is_err()) {
            self.discard(loser);
        }
    }
}
