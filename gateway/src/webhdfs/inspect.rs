//! Operations that describe paths and the file system.

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use client::{Listing, if_present};
use futures_util::{StreamExt, TryStreamExt, stream};
use proto::master::List;
use proto::namespace::{Entry, Status, Summary};
use proto::{DfsPath, PathFault};
use serde::Serialize;
use serde_json::{Value, json};

use super::exception::{Class, Exception};
use super::{Call, Result, empty, params, reply};

/// Entries in a page of `LISTSTATUS_BATCH`, as on HDFS, and in each piece of a streamed `LISTSTATUS`.
const PAGE: usize = 1000;
const STICKY: u16 = 0o1000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct FileStatus<'a> {
    access_time: u64,
    block_size: u64,
    children_num: u64,
    file_id: u64,
    group: &'a str,
    length: u64,
    modification_time: u64,
    owner: &'a str,
    path_suffix: &'a str,
    permission: String,
    replication: u8,
    storage_policy: u8,
    r#type: &'static str,
}

impl<'a> FileStatus<'a> {
    fn new(status: &'a Status, path_suffix: &'a str, chunk_size: u64) -> Self {
        let (r#type, block_size, replication) =
            if status.is_dir() { ("DIRECTORY", 0, 0) } else { ("FILE", chunk_size, status.replication) };
        Self {
            access_time: status.accessed,
            block_size,
            children_num: status.children,
            file_id: status.id.0,
            group: &status.group,
            length: status.length,
            modification_time: status.modified,
            owner: &status.owner,
            path_suffix,
            permission: format!("{:o}", status.mode),
            replication,
            storage_policy: 0,
            r#type,
        }
    }

    /// A file lists as itself, with an empty suffix.
    fn listed(entry: &'a Entry, within: &DfsPath, chunk_size: u64) -> Self {
        Self::new(&entry.status, entry.path.below(within).unwrap_or_default(), chunk_size)
    }
}

impl Call<'_> {
    pub(super) async fn status(&self) -> Result<Status> {
        if_present(self.client.stat(&self.path).await)?
            .ok_or_else(|| PathFault::NotFound.at(&self.path).into())
    }

    pub(super) async fn file_status(&self) -> Result {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Answer<'a> {
            file_status: FileStatus<'a>,
        }
        let status = self.status().await?;
        reply(Answer { file_status: FileStatus::new(&status, "", self.client.defaults().await?.chunk_size) })
    }

    /// Streams the answer, so that a directory of any size is listed in constant memory.
    pub(super) async fn list(&self) -> Result {
        let mut entries = self.client.list(&self.path, Listing::CHILDREN);
        let first = if_present(entries.try_next().await)?.ok_or_else(|| self.nothing_to_list())?;
        let (path, chunk_size) = (self.path.clone(), self.client.defaults().await?.chunk_size);
        let rest = if first.is_some() { entries } else { stream::empty().boxed() };
        let items = stream::iter(first.map(Ok)).chain(rest).enumerate().ready_chunks(PAGE).map(move |page| {
            let mut text = Vec::new();
            for (number, entry) in page {
                text.extend((number > 0).then_some(b','));
                serde_json::to_writer(&mut text, &FileStatus::listed(&entry?, &path, chunk_size))?;
            }
            Ok::<_, std::io::Error>(text)
        });
        let literal = |text: &str| stream::iter([Ok(Vec::from(text))]);
        let body = literal(r#"{"FileStatuses":{"FileStatus":["#).chain(items).chain(literal("]}}"));
        Ok(([(CONTENT_TYPE, "application/json")], Body::from_stream(body)).into_response())
    }

    pub(super) async fn list_batch(&self) -> Result {
        let after = self.params.text("startafter")?.map(|name| self.path.join(&name)).transpose()?;
        let list = List {
            path: self.path.clone(),
            recursive: false,
            with_extents: false,
            after,
            limit: PAGE as u32,
        };
        let page =
            if_present(self.client.master().call(&list).await)?.ok_or_else(|| self.nothing_to_list())?;
        let chunk_size = self.client.defaults().await?.chunk_size;
        let statuses: Vec<_> =
            page.entries.iter().map(|entry| FileStatus::listed(entry, &self.path, chunk_size)).collect();
        reply(json!({ "DirectoryListing": {
            "partialListing": { "FileStatuses": { "FileStatus": statuses } },
            // Clients only compare this with zero.
            "remainingEntries": u8::from(page.more),
        }}))
    }

    fn nothing_to_list(&self) -> Exception {
        Class::FileNotFound.with(format_args!("File {} does not exist.", self.path))
    }

    pub(super) async fn content_summary(&self) -> Result {
        let summary = self.client.summarize(&self.path).await?;
        let mut fields = quota_fields(&summary);
        fields["directoryCount"] = summary.directories.into();
        fields["fileCount"] = summary.files.into();
        fields["length"] = summary.bytes.into();
        reply(json!({ "ContentSummary": fields }))
    }

    pub(super) async fn quota_usage(&self) -> Result {
        let summary = self.client.summarize(&self.path).await?;
        let mut fields = quota_fields(&summary);
        fields["fileAndDirectoryCount"] = (summary.directories + summary.files).into();
        reply(json!({ "QuotaUsage": fields }))
    }

    pub(super) async fn acl_status(&self) -> Result {
        let Status { owner, group, mode, .. } = self.status().await?;
        reply(json!({ "AclStatus": {
            "owner": owner, "group": group, "permission": format!("{mode:o}"), "stickyBit": mode & STICKY != 0, "entries": [],
        }}))
    }

    pub(super) async fn check_access(&self) -> Result {
        let action: String = self.params.required("fsaction")?;
        let &[read @ (b'r' | b'-'), write @ (b'w' | b'-'), search @ (b'x' | b'-')] = action.as_bytes() else {
            return Err(params::invalid("fsaction", "expected a form such as rw-"));
        };
        let bits = [read, write, search].iter().fold(0, |bits, letter| bits << 1 | u8::from(*letter != b'-'));
        self.client.check_access(&self.path, bits).await?;
        empty()
    }

    /// What has no counterpart here is given HDFS's default. A trash interval of zero keeps Hadoop's shell
    /// from moving files to a `.Trash` directory that nothing would empty.
    pub(super) async fn server_defaults(&self) -> Result {
        let defaults = self.client.defaults().await?;
        reply(json!({ "FsServerDefaults": {
            "blockSize": defaults.chunk_size, "replication": defaults.replication, "trashInterval": 0,
            "bytesPerChecksum": 512, "checksumType": 2, "writePacketSize": 65536, "fileBufferSize": 4096,
            "encryptDataTransfer": false, "keyProviderUri": "", "defaultStoragePolicyId": 0,
        }}))
    }

    pub(super) async fn space(&self) -> Result {
        let space = self.client.space().await?;
        reply(
            json!({ "FsStatus": { "capacity": space.capacity, "used": space.used, "remaining": space.available } }),
        )
    }
}

fn quota_fields(summary: &Summary) -> Value {
    let limit = |quota: Option<u64>| quota.map_or(json!(-1), Value::from);
    json!({
        "quota": limit(summary.quota.names),
        "spaceQuota": limit(summary.quota.bytes),
        "spaceConsumed": summary.bytes_with_replicas,
        "typeQuota": {},
    })
}
