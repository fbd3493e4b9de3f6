//! Opening the metadata of format version 2.
//!
//! The log that follows such a snapshot was written under version 2's rules, and each entry must succeed or fail as
//! it did then. So the state keeps its version until a leader of this release begins a term, and rules that are newer
//! ask [`FileSystem::follows_v2_rules`]. They add no state before then, so masters whose snapshots were taken at
//! different entries reach the same state.

use std::collections::BTreeMap;
use std::sync::Arc;

use proto::admin::{Mode, User};
use proto::namespace::{Attributes, Producer, Quota};
use proto::{FileId, LeaseId, NodeName, Server, SessionId};
use serde::Deserialize;

use super::chunks::Demand;
use super::inode::{Directory, Inode, Owners, Usage};
use super::leases::Lease;
use super::sessions::Session;
use super::trash::Trashed;
use super::{Chunk, FileSystem, History};
use crate::table::{IdMap, Names};

pub const VERSION: u8 = 2;

#[derive(Deserialize)]
pub struct Tables {
    inodes: IdMap<Inode>,
    directories: IdMap<DirectoryV2>,
    /// Empty: a snapshot stores the names after the other tables.
    #[serde(rename = "names")]
    _names: Names,
    attributes: IdMap<Arc<Attributes>>,
    chunks: IdMap<Chunk>,
    demands: IdMap<Demand>,
    unpublished: IdMap<SessionId>,
    scratch: IdMap<(SessionId, String)>,
    leases: BTreeMap<LeaseId, Lease>,
    leased: IdMap<LeaseId>,
    producers: BTreeMap<(FileId, Producer), u64>,
    trash: IdMap<Trashed>,
    garbage: IdMap<()>,
    sessions: BTreeMap<SessionId, Arc<Session>>,
    owners: Owners,
    last_file: u64,
    last_lease: u64,
    last_trashed: u64,
    history: History,
    chunkservers: BTreeMap<NodeName, (Server, Mode)>,
    users: BTreeMap<String, User>,
}

#[derive(Clone, Deserialize)]
struct DirectoryV2 {
    height: u16,
    children: u64,
    usage: UsageV2,
    quota: Quota,
}

#[derive(Clone, Copy, Deserialize)]
struct UsageV2 {
    directories: i64,
    files: i64,
    bytes: i64,
    bytes_with_replicas: i64,
}

impl Tables {
    pub fn migrate(self, names: Names) -> FileSystem {
        let mut fs = FileSystem {
            version: VERSION,
            inodes: self.inodes.into(),
            directories: self.directories.map(DirectoryV2::migrate).into(),
            names: names.into(),
            attributes: self.attributes.into(),
            chunks: self.chunks.into(),
            demands: self.demands.into(),
            unpublished: self.unpublished.into(),
            scratch: self.scratch.into(),
            leases: self.leases.into(),
            leased: self.leased.into(),
            producers: self.producers.into(),
            trash: self.trash.into(),
            garbage: self.garbage.into(),
            sessions: self.sessions,
            owners: self.owners,
            last_file: self.last_file,
            last_lease: self.last_lease,
            last_trashed: self.last_trashed,
            history: self.history,
            chunkservers: self.chunkservers,
            users: self.users.into(),
            ..FileSystem::default()
        };
        fs.by_session = fs.index_sessions().into();
        fs.trash_index = fs.index_trash().into();
        fs.footprint = fs.measure_footprint();
        fs
    }
}

impl DirectoryV2 {
    fn migrate(&self) -> Directory {
        let &Self { height, children, usage, quota } = self;
        let UsageV2 { directories, files, bytes, bytes_with_replicas } = usage;
        let usage = Usage { directories, files, bytes, bytes_with_replicas, truncated: 0 };
        Directory { height, children, usage, quota }
    }
}

impl FileSystem {
    pub(super) fn follows_v2_rules(&self) -> bool {
        self.version == VERSION
    }
}
