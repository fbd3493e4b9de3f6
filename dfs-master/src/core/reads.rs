//! Reads that need replicas or grants besides the metadata. The shell makes sure first that they are current.

use std::hash::BuildHasher;

use proto::auth::{Claims, Scope};
use proto::chunk::{Extent, Located};
use proto::master::{Bulletin, Defaults, List, OpenRecords, Page, RecordHolder};
use proto::namespace::Entry;
use proto::units::Millis;
use proto::{Address, DfsPath, Error, FileId, Result};

use super::Core;
use crate::fs::Piece;

/// Files whose record holder is remembered. Forgetting one costs its writers a change of holder.
const MAX_RECORD_HOLDERS: usize = 100_000;
/// Extents after which a reply takes no more files, so that the lock is not held for long.
const ENOUGH_EXTENTS: usize = 2_000;

pub(super) fn awaiting_reports() -> Error {
    Error::Busy { reason: "the master is waiting to hear from its chunkservers".to_owned() }
}

impl Core {
    pub fn defaults(&self) -> Defaults {
        Defaults {
            chunk_size: self.config.chunk_size,
            replication: self.config.replication,
            trash_lifetime: self.config.trash_lifetime,
            names: self.config.names.clone(),
            masters: self.masters.clone(),
        }
    }

    pub fn masters(&self) -> &[Address] {
        &self.masters
    }

    pub fn bulletin(&self) -> Bulletin {
        Bulletin { masters: self.masters.clone(), users: self.fs.users.table().clone() }
    }

    pub fn open(&self, caller: &Claims, path: DfsPath, now: Millis) -> Result<Entry> {
        let status = self.fs.open(caller, &path)?;
        Ok(Entry { extents: self.extents(status.id, now)?, path, status })
    }

    /// Opens the first of `paths`, and as many more as one reply should hold.
    pub fn open_many(&self, caller: &Claims, paths: Vec<DfsPath>, now: Millis) -> Result<Vec<Result<Entry>>> {
        let (mut entries, mut extents) = (Vec::new(), 0);
        for path in paths {
            match self.open(caller, path, now) {
                Err(error) if error.is_transient() => return Err(error),
                entry => {
                    extents += entry.as_ref().map_or(0, |entry| entry.extents.len());
                    entries.push(entry);
                }
            }
            if extents >= ENOUGH_EXTENTS {
                break;
            }
        }
        Ok(entries)
    }

    pub fn list(&self, caller: &Claims, list: &List, now: Millis) -> Result<Page> {
        let mut page = self.fs.list(caller, list)?;
        for entry in page.entries.iter_mut().filter(|_| list.with_extents) {
            entry.extents = self.extents(entry.status.id, now)?;
        }
        Ok(page)
    }

    pub fn locate(&self, extents: &[Extent], now: Millis) -> Result<Vec<Option<Located>>> {
        let locate = |extent: &Extent| {
            self.secret.check_renewable(&extent.grant, extent.scope())?;
            let piece = Piece { chunk: extent.chunk, length: extent.length as u32 };
            self.fs.chunk(piece.chunk).map(|_| self.located(piece, now)).transpose()
        };
        extents.iter().map(locate).collect()
    }

    /// Each file has a chunkserver of its own choosing, so every leader names the same one, until a writer
    /// reports that it has failed.
    pub fn open_records(&mut self, caller: &Claims, open: &OpenRecords, now: Millis) -> Result<RecordHolder> {
        let file = self.fs.open_for_records(caller, &open.path)?;
        let moved = &mut self.leading.as_mut().ok_or(Error::NotLeader { leader: None })?.record_holders;
        let hasher = foldhash::quality::FixedState::default();
        let best = self.replicas.live_servers().max_by_key(|server| {
            let failed = open.failed.as_ref() == Some(&server.node);
            (!failed, moved.get(&file) == Some(&server.node), hasher.hash_one((file, &server.node)))
        });
        let holder = match best {
            Some(holder) => holder.clone(),
            None if self.replicas.is_settling() => return Err(awaiting_reports()),
            None => return Err(Error::TooFewServers { needed: 1, available: 0 }),
        };
        if open.failed.is_some() {
            if moved.len() >= MAX_RECORD_HOLDERS {
                moved.pop_first();
            }
            moved.insert(file, holder.node.clone());
        }
        Ok(RecordHolder {
            file,
            holder,
            grant: self.secret.grant(Scope::AppendRecords { file }, self.wall.at(now)),
        })
    }

    fn extents(&self, file: FileId, now: Millis) -> Result<Vec<Located>> {
        self.fs.pieces(file).map(|piece| self.located(piece, now)).collect()
    }

    fn located(&self, piece: Piece, now: Millis) -> Result<Located> {
        let replicas = self.replicas.locate(piece);
        if replicas.is_empty() && self.replicas.is_settling() {
            return Err(awaiting_reports());
        }
        let (chunk, length) = (piece.chunk, piece.length.into());
        let grant = self.secret.grant(Scope::Read { chunk, length }, self.wall.at(now));
        Ok(Located { extent: Extent { chunk, length, grant }, replicas })
    }
}
