//! The rows that describe files and directories. There are millions, so every byte counts.

use std::collections::BTreeMap;
use std::sync::Arc;

use proto::namespace::Quota;
use proto::units::Millis;
use proto::{ChunkId, FileId};
use serde::{Deserialize, Serialize};

use super::NOWHERE;

#[derive(Clone, Serialize, Deserialize)]
pub struct Inode {
    pub parent: FileId,
    pub modified: Millis,
    pub accessed: Millis,
    pub body: Body,
    pub owner: OwnerId,
    pub mode: u16,
    pub replication: u8,
    pub state: State,
}

const _: () = assert!(size_of::<Inode>() == 48);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Plain,
    /// This very file wrote its last chunk and closed it cleanly, so it may go on in that chunk.
    Reopenable,
    /// Part of a snapshot.
    ReadOnly,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Body {
    Directory,
    Empty,
    /// Most files have one chunk, and need no allocation for it.
    One {
        chunk: ChunkId,
        length: u32,
    },
    Many(Arc<Vec<Piece>>),
}

/// The first `length` bytes of a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub chunk: ChunkId,
    pub length: u32,
}

/// What only a directory has.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Directory {
    /// No fewer than the levels below it. It never falls.
    pub height: u16,
    pub children: u64,
    /// Of everything below it.
    pub usage: Usage,
    pub quota: Quota,
}

/// Totals over a tree, or a change in them.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    pub directories: i64,
    pub files: i64,
    pub bytes: i64,
    pub bytes_with_replicas: i64,
}

/// Stands for a user and a group.
pub type OwnerId = u32;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Owners {
    pairs: Vec<(String, String)>,
    ids: BTreeMap<String, BTreeMap<String, OwnerId>>,
}

impl Inode {
    pub fn new(body: Body, owner: OwnerId, now: Millis) -> Self {
        let mode = if matches!(body, Body::Directory) { 0o755 } else { 0o644 };
        Self {
            parent: NOWHERE,
            modified: now,
            accessed: now,
            body,
            owner,
            mode,
            replication: 0,
            state: State::Plain,
        }
    }

    pub fn is_dir(&self) -> bool {
        matches!(self.body, Body::Directory)
    }

    pub fn pieces(&self) -> impl DoubleEndedIterator<Item = Piece> {
        let (one, many) = match &self.body {
            Body::Directory | Body::Empty => (None, &[][..]),
            &Body::One { chunk, length } => (Some(Piece { chunk, length }), &[][..]),
            Body::Many(pieces) => (None, pieces.as_slice()),
        };
        one.into_iter().chain(many.iter().copied())
    }

    pub fn length(&self) -> u64 {
        self.pieces().map(|piece| u64::from(piece.length)).sum()
    }

    /// Of this entry alone.
    pub fn usage(&self) -> Usage {
        let bytes = self.length() as i64;
        Usage {
            directories: self.is_dir().into(),
            files: (!self.is_dir()).into(),
            bytes,
            bytes_with_replicas: bytes * i64::from(self.replication),
        }
    }
}

impl From<Vec<Piece>> for Body {
    fn from(mut pieces: Vec<Piece>) -> Self {
        match pieces[..] {
            [] => Self::Empty,
            [Piece { chunk, length }] => Self::One { chunk, length },
            _ => {
                pieces.shrink_to_fit();
                Self::Many(Arc::new(pieces))
            }
        }
    }
}

impl Usage {
    pub fn names(&self) -> i64 {
        self.directories + self.files
    }

    fn plus(self, times: i64, other: Self) -> Self {
        Self {
            directories: self.directories + times * other.directories,
            files: self.files + times * other.files,
            bytes: self.bytes + times * other.bytes,
            bytes_with_replicas: self.bytes_with_replicas + times * other.bytes_with_replicas,
        }
    }
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.plus(1, other)
    }
}

impl std::ops::Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.plus(-1, other)
    }
}

impl Owners {
    pub fn intern(&mut self, user: &str, group: &str) -> OwnerId {
        if let Some(id) = self.ids.get(user).and_then(|groups| groups.get(group)) {
            return *id;
        }
        let id = self.pairs.len() as OwnerId;
        self.pairs.push((user.to_owned(), group.to_owned()));
        self.ids.entry(user.to_owned()).or_default().insert(group.to_owned(), id);
        id
    }

    /// The id for `user` with the group of `other`.
    pub fn with_group_of(&mut self, user: &str, other: OwnerId) -> OwnerId {
        if self.user(other) == user {
            return other;
        }
        let group = self.group(other).to_owned();
        self.intern(user, &group)
    }

    pub fn user(&self, id: OwnerId) -> &str {
        &self.pairs[id as usize].0
    }

    pub fn group(&self, id: OwnerId) -> &str {
        &self.pairs[id as usize].1
    }
}
