//! The rows that describe files and directories. There are millions, so every byte counts.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use proto::namespace::Quota;
use proto::units::Millis;
use proto::{ChunkId, Error, FileId, Result};
use serde::{Deserialize, Serialize};

use super::NOWHERE;
use super::pieces::{Piece, Pieces};

/// Pieces in one file: 64 TiB of whole chunks.
const MAX_PIECES: usize = 1 << 20;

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
    Many(Arc<Pieces>),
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub directories: i64,
    pub files: i64,
    pub bytes: i64,
    pub bytes_with_replicas: i64,
    /// Bytes, with replicas, that were cut off files and stay in their chunks.
    pub truncated: i64,
}

/// Stands for a user and a group.
pub type OwnerId = u32;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Owners {
    pairs: Vec<(String, String)>,
    ids: BTreeMap<String, BTreeMap<String, OwnerId>>,
}

impl Inode {
    pub fn new(body: Body, owner: OwnerId, mode: u16, now: Millis) -> Self {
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
        self.body.pieces()
    }

    pub fn length(&self) -> u64 {
        match &self.body {
            Body::Directory | Body::Empty => 0,
            Body::One { length, .. } => u64::from(*length),
            Body::Many(pieces) => pieces.bytes(),
        }
    }

    /// Of this entry alone, whose chunks hold `truncated` bytes beyond its pieces.
    pub fn usage(&self, truncated: u64) -> Usage {
        let (bytes, replicas) = (self.length() as i64, i64::from(self.replication));
        Usage {
            directories: self.is_dir().into(),
            files: (!self.is_dir()).into(),
            bytes,
            bytes_with_replicas: bytes * replicas,
            truncated: truncated as i64 * replicas,
        }
    }
}

impl Body {
    fn pieces(&self) -> impl DoubleEndedIterator<Item = Piece> {
        let (one, many) = match self {
            Self::Directory | Self::Empty => (None, None),
            &Self::One { chunk, length } => (Some(Piece { chunk, length }), None),
            Self::Many(pieces) => (None, Some(pieces.iter())),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    /// How many pieces it has.
    pub fn count(&self) -> usize {
        match self {
            Self::Directory | Self::Empty => 0,
            Self::One { .. } => 1,
            Self::Many(pieces) => pieces.count(),
        }
    }

    pub fn check_count(&self, file: impl Display) -> Result<()> {
        if self.count() > MAX_PIECES {
            return Err(Error::over_limit(format!("the number of chunks in {file}"), MAX_PIECES));
        }
        Ok(())
    }

    pub fn push(&mut self, piece: Piece) {
        match self {
            Self::Many(pieces) => Arc::make_mut(pieces).push(piece),
            _ => *self = self.pieces().chain([piece]).collect::<Vec<_>>().into(),
        }
    }

    pub fn pop(&mut self) -> Option<Piece> {
        match self {
            Self::Many(pieces) if pieces.count() > 2 => Arc::make_mut(pieces).pop(),
            _ => {
                let mut pieces: Vec<_> = self.pieces().collect();
                let last = pieces.pop()?;
                *self = pieces.into();
                Some(last)
            }
        }
    }
}

impl From<Vec<Piece>> for Body {
    fn from(pieces: Vec<Piece>) -> Self {
        match pieces[..] {
            [] => Self::Empty,
            [Piece { chunk, length }] => Self::One { chunk, length },
            _ => Self::Many(Arc::new(pieces.into())),
        }
    }
}

impl Usage {
    pub fn of_names(files: i64) -> Self {
        Self { files, ..Self::default() }
    }

    pub fn of_space(bytes_with_replicas: i64) -> Self {
        Self { bytes_with_replicas, ..Self::default() }
    }

    /// What a quota on space counts.
    pub fn space(&self) -> i64 {
        self.bytes_with_replicas + self.truncated
    }

    pub fn names(&self) -> i64 {
        self.directories + self.files
    }

    fn plus(self, times: i64, other: Self) -> Self {
        Self {
            directories: self.directories + times * other.directories,
            files: self.files + times * other.files,
            bytes: self.bytes + times * other.bytes,
            bytes_with_replicas: self.bytes_with_replicas + times * other.bytes_with_replicas,
            truncated: self.truncated + times * other.truncated,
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
