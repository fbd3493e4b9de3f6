//! Operations that carry a file's bytes, in two steps.
//!
//! The first is answered with a redirect to the same request plus `data=true`, on a gateway near the data. The
//! second carries the bytes. The redirect holds no state, and clients may reuse it or change its offset.

use std::ops::Range;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use axum::response::{IntoResponse, Redirect};
use client::data::FileWriter;
use client::{ByteStream, StoredFile, checksum, if_present};
use proto::PathFault;
use proto::chunk::Located;
use proto::namespace::{Change, Content, Existing, Properties};
use serde_json::json;

use super::exception::Class;
use super::locations::overlapping;
use super::upload::Upload;
use super::{Call, PREFIX, Result, empty, reply};

const DEFAULT_FILE_MODE: u16 = 0o644;

impl Call<'_> {
    pub(super) async fn open(&self) -> Result {
        let (file, wanted) = (self.stored_file().await?, self.range()?);
        if self.is_first_step()? {
            if wanted.start >= file.length.max(1) {
                let (offset, length, path) = (wanted.start, file.length, &self.path);
                return Err(Class::Io.with(format_args!(
                    "Offset={offset} out of the range [0, {length}); OPEN, path={path}"
                )));
            }
            return self.redirect(overlapping(&file, wanted).next().map(|(_, located)| located)).await;
        }
        let range = wanted.start.min(file.length)..wanted.end.min(file.length);
        let headers = [
            (CONTENT_TYPE, "application/octet-stream".to_owned()),
            (CONTENT_LENGTH, (range.end - range.start).to_string()),
        ];
        Ok((headers, Body::from_stream(self.bytes_of(file, range))).into_response())
    }

    /// Reads the whole file, since HDFS's checksum is not the one that is stored.
    pub(super) async fn checksum(&self) -> Result {
        let file = self.stored_file().await?;
        if self.is_first_step()? {
            return self.redirect(file.extents.first()).await;
        }
        let sum = checksum::of(self.bytes_of(file, 0..u64::MAX), checksum::DEFAULT_BLOCK).await?;
        // HDFS sends its whole buffer, which is four bytes longer than the checksum.
        let (algorithm, length, bytes) = (sum.algorithm(), sum.to_bytes().len(), sum.to_hex() + "00000000");
        reply(json!({ "FileChecksum": { "algorithm": algorithm, "bytes": bytes, "length": length } }))
    }

    /// The caller's grants open the bytes. Its token may expire before the last of them, as a dashboard's ticket does.
    fn bytes_of(&self, file: StoredFile, range: Range<u64>) -> ByteStream {
        self.gateway.own.reader(file.extents).range(range).into_stream()
    }

    pub(super) async fn create(&self, upload: &mut Upload) -> Result {
        let overwrite =
            self.params.flag("overwrite")? == Some(true) || self.params.lists("createflag", "overwrite")?;
        let parents = self.params.flag("createparent")?.unwrap_or(true);
        let mode = Some(self.params.permission()?.unwrap_or(DEFAULT_FILE_MODE));
        let replication = self.replication()?;
        if self.is_first_step()? {
            return self.redirect(None).await;
        }
        // The master decides in the end. Looking now spares the caller an upload that cannot succeed.
        if let Some(status) = if_present(self.client.stat(&self.path).await)? {
            if status.is_dir() {
                return Err(Class::FileAlreadyExists
                    .with(format_args!("{} already exists as a directory", self.path)));
            } else if self.params.lists("createflag", "append")? {
                self.receive(upload, self.client.append(&self.path).await?).await?;
                return self.created();
            } else if !overwrite {
                return Err(Class::FileAlreadyExists.with(format_args!("{} already exists", self.path)));
            }
        }
        let create = Change::Create {
            path: self.path.clone(),
            content: self.receive(upload, self.client.writer_for(&self.path, replication)).await?,
            properties: Properties { mode, replication, ..Properties::default() },
            existing: if overwrite { Existing::Replace } else { Existing::Refuse },
            parents,
        };
        // On HDFS, missing parents take the mode of the directory above them, with no umask.
        self.client.batch(None, vec![Change::Umask(Some(0)), create]).await?;
        self.created()
    }

    fn created(&self) -> Result {
        let path = self.head.uri.path().strip_prefix(PREFIX).unwrap_or_default();
        Ok((StatusCode::CREATED, [(LOCATION, format!("webhdfs://{}{path}", self.authority()?))])
            .into_response())
    }

    pub(super) async fn append(&self, upload: &mut Upload) -> Result {
        if self.is_first_step()? {
            return self.redirect(self.stored_file().await?.extents.last()).await;
        }
        self.receive(upload, self.client.append(&self.path).await?).await?;
        empty()
    }

    async fn receive(&self, upload: &mut Upload, mut writer: FileWriter) -> Result<Vec<Content>> {
        let _place = self.gateway.uploads.admit(&self.client.claims().user)?;
        while let Some(bytes) = upload.next().await? {
            writer.write(bytes).await?;
        }
        Ok(writer.finish().await?.into_iter().map(Content::Written).collect())
    }

    pub(super) async fn stored_file(&self) -> Result<StoredFile> {
        match if_present(self.client.entry(&self.path).await)? {
            None => Err(Class::FileNotFound.with(format_args!("File {} not found.", self.path))),
            Some(entry) if entry.status.is_dir() => Err(PathFault::IsDirectory.at(&self.path).into()),
            Some(entry) => Ok(entry.into()),
        }
    }

    pub(super) fn range(&self) -> Result<Range<u64>> {
        let offset: u64 = self.params.get("offset")?.unwrap_or(0);
        Ok(offset..offset.saturating_add(self.params.get("length")?.unwrap_or(u64::MAX)))
    }

    fn is_first_step(&self) -> Result<bool> {
        Ok(self.params.flag("data")? != Some(true))
    }

    /// Sends the caller to a gateway on one of `chunk`'s machines, or on any machine if there is no chunk.
    async fn redirect(&self, chunk: Option<&Located>) -> Result {
        let (host, named) = (&self.gateway.host, self.authority()?);
        // One who came through a tunnel or a proxy may reach no other address, and one who sent the token in
        // a header would not pass it on to another host.
        let can_travel = named == host.server.address.as_str() && self.params.text("delegation")?.is_some();
        let nodes: Vec<_> =
            chunk.iter().flat_map(|chunk| &chunk.replicas).map(|server| server.node.clone()).collect();
        let peer = if can_travel { self.gateway.peers.choose(&nodes).await } else { None };
        let authority = peer.as_ref().map_or(named.as_str(), |peer| peer.as_str());
        let scheme = if host.secret.uses_tls() { "https" } else { "http" };
        let query = self.params.without(&["data", "noredirect"]);
        let location = format!("{scheme}://{authority}{}?{query}&data=true", self.head.uri.path());
        if self.params.flag("noredirect")? == Some(true) {
            return reply(json!({ "Location": location }));
        }
        Ok(Redirect::temporary(&location).into_response())
    }
}
