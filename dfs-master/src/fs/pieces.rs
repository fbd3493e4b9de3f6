//! The list of chunks that a large file is made of.
//!
//! It is kept in shared pages, so an append costs about the same however long the file is, though the list from before
//! the append is kept until its batch has succeeded.

use std::sync::Arc;

use proto::ChunkId;
use serde::ser::SerializeSeq;
use serde::{Deserialize, Serialize, Serializer};

/// Pieces in a page: the square root of the most that a file may have.
const PAGE: usize = 1024;

/// The first `length` bytes of a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub chunk: ChunkId,
    pub length: u32,
}

/// Stored as a plain sequence.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Vec<Piece>")]
pub struct Pieces {
    full_pages: Vec<Arc<[Piece]>>,
    last_page: Vec<Piece>,
    bytes: u64,
}

impl Pieces {
    pub fn count(&self) -> usize {
        self.full_pages.len() * PAGE + self.last_page.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Piece> {
        self.full_pages.iter().flat_map(|page| page.iter()).chain(&self.last_page).copied()
    }

    pub fn push(&mut self, piece: Piece) {
        if self.last_page.len() == PAGE {
            self.full_pages.push(std::mem::take(&mut self.last_page).into());
        }
        // Most files never grow again, so no room is kept spare.
        self.last_page.reserve_exact(1);
        self.last_page.push(piece);
        self.bytes += u64::from(piece.length);
    }

    pub fn pop(&mut self) -> Option<Piece> {
        if self.last_page.is_empty() {
            self.last_page = self.full_pages.pop()?.to_vec();
        }
        self.last_page.pop().inspect(|piece| self.bytes -= u64::from(piece.length))
    }
}

impl From<Vec<Piece>> for Pieces {
    fn from(pieces: Vec<Piece>) -> Self {
        let pages = pieces.chunks_exact(PAGE);
        Self {
            last_page: pages.remainder().to_vec(),
            full_pages: pages.map(Arc::from).collect(),
            bytes: pieces.iter().map(|piece| u64::from(piece.length)).sum(),
        }
    }
}

impl Serialize for Pieces {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut sequence = serializer.serialize_seq(Some(self.count()))?;
        self.iter().try_for_each(|piece| sequence.serialize_element(&piece))?;
        sequence.end()
    }
}

#[cfg(test)]
mod tests {
    use proto::rpc::encode;

    use super::*;

    #[test]
    fn it_behaves_and_is_stored_as_a_vector_across_pages() {
        let mut random = fastrand::Rng::with_seed(1);
        let piece = |n| Piece { chunk: ChunkId(n), length: n as u32 + 1 };
        let mut model: Vec<_> = (0..2 * PAGE as u64).map(piece).collect();
        let mut pieces = Pieces::from(model.clone());
        for _ in 0..40 {
            let grow = random.bool();
            for n in 0..random.u64(..2 * PAGE as u64) {
                if grow {
                    model.push(piece(n));
                    pieces.push(piece(n));
                } else {
                    assert_eq!(pieces.pop(), model.pop());
                }
            }
            assert_eq!(encode(&pieces), encode(&model));
            assert_eq!(pieces.bytes(), model.iter().map(|piece| u64::from(piece.length)).sum::<u64>());
        }
    }
}
