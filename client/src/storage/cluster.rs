//! The cluster as a [`Storage`].

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future};
use proto::namespace::{Change, Content, Entry, Existing, Outcome, Properties};
use proto::{DfsPath, Error, LeaseId, Result};

use super::{ByteStream, Entries, FileSink, Listing, Storage, StoredFile};
use crate::Client;
use crate::data::FileWriter;

struct ClusterSink {
    client: Client,
    path: DfsPath,
    replication: Option<u8>,
    parents: bool,
    writer: FileWriter,
}

#[async_trait]
impl Storage for Client {
    async fn anchor<'a>(&self, text: &'a str) -> Result<(DfsPath, &'a str)> {
        let refuse = |reason: &str| Err(Error::invalid(format!("path `{text}'"), reason));
        match super::split_uri(text) {
            None if text.is_empty() => refuse("it is empty"),
            None => Ok((self.home()?, text)),
            Some(("hdfs", authority, path)) if authority.is_empty() || self.goes_by(authority).await? => {
                Ok((DfsPath::root(), path))
            }
            Some(("hdfs", authority, _)) => {
                refuse(&format!("this cluster does not go by the name {authority}; write hdfs:///PATH"))
            }
            Some(_) => refuse("it is not on the cluster"),
        }
    }

    fn uri(&self, path: &DfsPath) -> String {
        format!("hdfs://{path}")
    }

    async fn lookup(&self, path: &DfsPath, with_extents: bool) -> Result<Entry> {
        if with_extents {
            match self.entry(path).await {
                Err(error) if error.path_fault() == Some(proto::PathFault::IsDirectory) => {}
                found => return found,
            }
        }
        Ok(Entry { path: path.clone(), status: self.stat(path).await?, extents: Vec::new() })
    }

    fn list(&self, path: &DfsPath, listing: Listing) -> Entries {
        Client::list(self, path, listing)
    }

    fn list_prefixed(&self, dir: &DfsPath, prefix: &str, with_extents: bool) -> Entries {
        // A listing starts after a name, so it takes a shorter one to include the prefix itself.
        let shorter = &prefix[..prefix.floor_char_boundary(prefix.len().saturating_sub(1))];
        let after = dir.join(shorter).ok().filter(|after| after.parent().as_ref() == Some(dir));
        let prefix = prefix.to_owned();
        let is_not_past = move |entry: &Entry| {
            let name = entry.path.name();
            future::ok(name.starts_with(&prefix) || name < prefix.as_str())
        };
        self.list_after(dir, after, Listing { recursive: false, with_extents })
            .try_take_while(is_not_past)
            .boxed()
    }

    fn read(&self, file: &StoredFile, range: Range<u64>) -> ByteStream {
        let range = range.start..range.end.min(file.length);
        let part = file.slice(range.clone());
        let held = part.start..part.spans().last().map_or(part.start, |(span, _)| span.end);
        assert!(
            range.is_empty() || (held.start <= range.start && range.end <= held.end),
            "read outside a slice"
        );
        let within = range.start.saturating_sub(part.start)..range.end.saturating_sub(part.start);
        self.reader(part.extents).range(within).into_stream()
    }

    async fn create(&self, path: &DfsPath, replication: Option<u8>) -> Result<Box<dyn FileSink>> {
        Ok(self.sink(path, replication, true))
    }

    async fn create_in_existing_dir(
        &self,
        path: &DfsPath,
        replication: Option<u8>,
    ) -> Result<Box<dyn FileSink>> {
        Ok(self.sink(path, replication, false))
    }

    async fn batch(&self, fence: Option<LeaseId>, changes: Vec<Change>) -> Result<Vec<Outcome>> {
        Client::batch(self, fence, changes).await
    }
}

impl Client {
    fn sink(&self, path: &DfsPath, replication: Option<u8>, parents: bool) -> Box<dyn FileSink> {
        let writer = self.writer_for(path, replication);
        Box::new(ClusterSink { client: self.clone(), path: path.clone(), replication, parents, writer })
    }

    /// Whether `hdfs://AUTHORITY/` means this cluster: a configured name, with any port, or a master's address.
    async fn goes_by(&self, authority: &str) -> Result<bool> {
        let host = authority.rsplit_once(':').map_or(authority, |(host, _)| host);
        let named = |name: &String| name.eq_ignore_ascii_case(authority) || name.eq_ignore_ascii_case(host);
        let is_named = self.defaults().await?.names.iter().any(named);
        Ok(is_named || self.master().addresses().iter().any(|master| master.as_str() == authority))
    }
}

#[async_trait]
impl FileSink for ClusterSink {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.writer.write(bytes).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let Self { client, path, replication, parents, writer } = *self;
        let content = writer.finish().await?.into_iter().map(Content::Written).collect();
        let properties = Properties { replication, ..Properties::default() };
        client.apply(Change::Create { path, content, properties, existing: Existing::Replace, parents }).await
    }
}
