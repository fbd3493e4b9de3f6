//! What a NameNode says of files and directories: their status, listings, ACLs and blocks.

use proto::namespace::{Entry, Kind, Status};
use proto::{Address, DfsPath, FileId, Result};
use serde::Deserialize;

use super::server::Server;
use crate::storage::acl::{self, AclEntry};

/// A reply: an object with one field, named for what it holds.
#[derive(Deserialize)]
pub struct Reply<T> {
    #[serde(
        alias = "AclStatus",
        alias = "DirectoryListing",
        alias = "FileChecksum",
        alias = "FileStatus",
        alias = "FileStatuses",
        alias = "LocatedBlocks"
    )]
    pub content: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FileStatus {
    path_suffix: String,
    #[serde(default)]
    file_id: u64,
    r#type: String,
    length: u64,
    owner: String,
    group: String,
    permission: String,
    #[serde(default)]
    acl_bit: bool,
    access_time: u64,
    modification_time: u64,
    replication: u16,
}

type FileStatuses = Reply<Reply<Vec<FileStatus>>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DirectoryListing {
    partial_listing: FileStatuses,
    remaining_entries: u64,
}

#[derive(Deserialize)]
struct AclStatus {
    entries: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Construction {
    #[serde(default)]
    is_under_construction: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LocatedBlocks {
    located_blocks: Vec<LocatedBlock>,
}

#[derive(Deserialize)]
struct LocatedBlock {
    locations: Vec<DataNode>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DataNode {
    ip_addr: String,
    host_name: String,
    xfer_port: u16,
    info_port: u16,
    #[serde(default)]
    info_secure_port: u16,
}

/// An entry as the NameNode has it.
pub struct Described {
    pub entry: Entry,
    pub has_acl: bool,
}

pub async fn describe(server: &Server, path: &DfsPath) -> Result<Described> {
    let Reply { content } = server.get(path, "GETFILESTATUS").await?;
    described(server, path.clone(), content)
}

/// What is in `dir`, with an error in the place of each name that cannot be copied.
pub async fn children(server: &Server, dir: &DfsPath) -> Result<Vec<Result<Described>>> {
    let child = |status: FileStatus| {
        let name = &*status.path_suffix;
        // A name from another machine must not lead out of the tree that is being copied.
        if name.contains('/') || matches!(name, "." | "..") || (name.is_empty() && status.r#type != "FILE") {
            return Err(server.refusal(dir, format!("it lists the name `{name}'")));
        }
        described(server, dir.join(name)?, status)
    };
    let (mut children, mut after) = (Vec::new(), None::<String>);
    loop {
        let parameters = Vec::from_iter(after.clone().map(|name| ("startafter", name)));
        let Some(Reply { content }) = server.get_if_supported(dir, "LISTSTATUS_BATCH", &parameters).await?
        else {
            let whole: FileStatuses = server.get(dir, "LISTSTATUS").await?;
            return Ok(whole.content.content.into_iter().map(child).collect());
        };
        let DirectoryListing { partial_listing, remaining_entries } = content;
        let page = partial_listing.content.content;
        let last = page.last().map(|status| status.path_suffix.clone());
        children.extend(page.into_iter().map(child));
        if remaining_entries == 0 {
            return Ok(children);
        }
        if last <= after {
            return Err(server.refusal(dir, "its listing does not advance"));
        }
        after = last;
    }
}

fn described(server: &Server, path: DfsPath, status: FileStatus) -> Result<Described> {
    let kind = match status.r#type.as_str() {
        "FILE" => Kind::File,
        "DIRECTORY" => Kind::Directory,
        other => return Err(server.refusal(&path, format!("it is a {other}, which cannot be copied"))),
    };
    let mode = u16::from_str_radix(&status.permission, 8)
        .map_err(|_| server.refusal(&path, "its mode is not octal"))?;
    let has_acl = status.acl_bit;
    let status = Status {
        id: FileId(status.file_id),
        kind,
        length: status.length,
        replication: status.replication.try_into().unwrap_or(u8::MAX),
        children: 0,
        mode: mode & 0o1777,
        owner: status.owner,
        group: status.group,
        modified: status.modification_time,
        accessed: status.access_time,
    };
    Ok(Described { entry: Entry { path, status, extents: Vec::new() }, has_acl })
}

/// See [`acl::narrow`].
pub async fn mode_without_acl(server: &Server, Entry { path, status, .. }: &Entry) -> Result<u16> {
    let Reply::<AclStatus> { content } = server.get(path, "GETACLSTATUS").await?;
    let parse = |text: &String| {
        AclEntry::parse(text).ok_or_else(|| server.refusal(path, format!("its ACL has the entry `{text}'")))
    };
    Ok(acl::narrow(status.mode, content.entries.iter().map(parse).collect::<Result<Vec<_>>>()?))
}

/// Whether a writer has the file open, if the server can tell.
pub async fn is_open(server: &Server, path: &DfsPath) -> Result<Option<bool>> {
    let first_block = [("length", "1".to_owned())];
    let reply = server.get_if_supported(path, "GET_BLOCK_LOCATIONS", &first_block).await?;
    Ok(reply.map(|Reply::<Construction> { content }| content.is_under_construction))
}

/// The IP address and data port of the DataNode that serves HTTP at `node`, if it holds a block of `path`.
pub async fn data_address(server: &Server, path: &DfsPath, node: &Address) -> Option<String> {
    let Reply::<LocatedBlocks> { content } =
        server.get_if_supported(path, "GET_BLOCK_LOCATIONS", &[]).await.ok()??;
    let found = content.located_blocks.into_iter().flat_map(|block| block.locations).find(|found| {
        found.host_name == node.host() && [found.info_port, found.info_secure_port].contains(&node.port())
    });
    found.map(|found| format!("{}:{}", found.ip_addr, found.xfer_port))
}
