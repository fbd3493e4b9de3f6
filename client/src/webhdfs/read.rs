//! Reading a file's bytes and its checksum, both of which come from DataNodes.

use std::ops::Range;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use hyper::Method;
use hyper::body::Body as _;
use proto::rpc::Body;
use proto::{Address, DfsPath, FileId, Result};
use serde::Deserialize;

use super::datanodes::fails_only;
use super::server::{Answer, Parameters};
use super::status::{self, Reply};
use super::{WebHdfs, http};
use crate::checksum::FileChecksum;
use crate::{ByteStream, StoredFile};

/// Answers in a row that may end without bringing a byte.
const MAX_FRUITLESS: usize = 3;

#[derive(Deserialize)]
struct Checksum {
    bytes: String,
}

/// A read that goes on where it stopped if its answer breaks off.
struct Download {
    hdfs: WebHdfs,
    path: DfsPath,
    id: FileId,
    left: Range<u64>,
    answer: Option<(Address, ByteStream)>,
}

impl WebHdfs {
    /// The server's own checksum of a file.
    pub async fn checksum(&self, path: &DfsPath) -> Result<Option<FileChecksum>> {
        let at = |failure: http::Failure| failure.at(path);
        let server = &self.server;
        let body = match server.ask(path, &(Method::GET, "GETFILECHECKSUM", &[])).await.map_err(at)? {
            Answer::Body(body) => body,
            // The NameNode ignores `excludedatanodes` for this operation.
            Answer::Redirect(node, _) if self.excluded.contains(&node) => return Ok(None),
            Answer::Redirect(node, uri) => {
                server.http.ask(&node, Method::GET, uri).await.map_err(at)?.into_body()
            }
        };
        let Reply::<Checksum> { content } =
            server.parse(path, &http::whole(server.address(), body).await?)?;
        Ok(FileChecksum::from_hex(&content.bytes))
    }

    /// How much of a file can be read. While it is open, that may be up to a block more than the NameNode has `listed`.
    pub(super) async fn visible_length(&self, path: &DfsPath, listed: u64) -> Result<u64> {
        // The NameNode refuses an offset at or past its own length.
        let offset = listed.saturating_sub(1);
        let (node, body) = self.open(path, &[("offset", offset.to_string())]).await?;
        if let Some(stated) = body.size_hint().exact() {
            return Ok(offset.saturating_add(stated));
        }
        let pieces = http::pieces(node.clone(), body);
        let counted = pieces.try_fold(offset, |length, piece| future::ok(length + piece.len() as u64)).await;
        counted.map_err(|error| fails_only(&node, path, error))
    }

    pub(super) fn download(&self, file: &StoredFile, range: Range<u64>) -> ByteStream {
        let left = range.start..range.end.min(file.length);
        if left.is_empty() {
            return stream::empty().boxed();
        }
        let download =
            Download { hdfs: self.clone(), path: file.path.clone(), id: file.id, left, answer: None };
        let pieces = stream::try_unfold(download, |mut download| async move {
            Ok(download.next().await?.map(|piece| (piece, download)))
        });
        pieces.boxed()
    }

    async fn open(&self, path: &DfsPath, parameters: Parameters<'_>) -> Result<(Address, Body)> {
        let direct = |body| Ok((self.server.address().clone(), body));
        let contact = |node, uri| async move {
            let response = self.server.http.ask(&node, Method::GET, uri).await?;
            if response.status().is_redirection() {
                return Err(http::refusal(&node, path, "it redirected twice").into());
            }
            Ok((node, response.into_body()))
        };
        self.on_datanode(path, (Method::GET, "OPEN", parameters), direct, contact).await
    }
}

impl Download {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        let mut fruitless = 0;
        while !self.left.is_empty() {
            let Range { start, end } = self.left;
            let (node, pieces) = match &mut self.answer {
                Some(answer) => answer,
                None => {
                    let parameters = [("offset", start.to_string()), ("length", (end - start).to_string())];
                    let (node, body) = self.hdfs.open(&self.path, &parameters).await?;
                    self.answer.insert((node.clone(), http::pieces(node, body)))
                }
            };
            let failure = match pieces.try_next().await {
                Ok(Some(piece)) if piece.len() as u64 > end - start => {
                    return Err(http::refusal(node, &self.path, "it sent more than was asked for"));
                }
                Ok(Some(piece)) => {
                    self.left.start += piece.len() as u64;
                    return Ok(Some(piece));
                }
                Ok(None) => http::refusal(node, &self.path, format!("it sent {start} of {end} bytes")),
                Err(error) => fails_only(node, &self.path, error),
            };
            (self.answer, fruitless) = (None, fruitless + 1);
            if fruitless > MAX_FRUITLESS {
                return Err(failure);
            }
        }
        // Reading to the end leaves the connection fit for another request.
        if let Some((_, mut pieces)) = self.answer.take() {
            pieces.next().await;
        }
        // Reads go by name, so these may have been the first bytes of a newer, longer file.
        if status::describe(&self.hdfs.server, &self.path).await?.entry.status.id != self.id {
            return Err(self.hdfs.server.refusal(&self.path, "it was replaced while it was being copied"));
        }
        Ok(None)
    }
}
