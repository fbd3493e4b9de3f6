//! Where a file's chunks are, in both of Hadoop's shapes, so that Spark and others can place tasks by them.

use std::ops::Range;
use std::sync::Arc;

use client::StoredFile;
use proto::Server;
use proto::chunk::Located;
use serde_json::{Value, json};

use super::{Call, Result, reply};

impl Call<'_> {
    pub(super) async fn block_locations(&self) -> Result {
        let (file, wanted) = (self.stored_file().await?, self.range()?);
        let blocks: Vec<_> = overlapping(&file, wanted).map(block_location).collect();
        reply(json!({ "BlockLocations": { "BlockLocation": blocks } }))
    }

    /// The older shape, and the only one that Hadoop's client knows before 3.4.
    pub(super) async fn located_blocks(&self) -> Result {
        let (file, wanted) = (self.stored_file().await?, self.range()?);
        reply(json!({ "LocatedBlocks": {
            "fileLength": file.length,
            "isUnderConstruction": false,
            "isLastBlockComplete": true,
            "lastLocatedBlock": file.spans().last().map(located_block),
            "locatedBlocks": overlapping(&file, wanted).map(located_block).collect::<Vec<_>>(),
        }}))
    }
}

pub(super) fn overlapping(
    file: &StoredFile,
    wanted: Range<u64>,
) -> impl Iterator<Item = (Range<u64>, &Located)> {
    file.spans().filter(move |(span, _)| span.start < wanted.end && wanted.start < span.end)
}

fn block_location((span, located): (Range<u64>, &Located)) -> Value {
    let each =
        |describe: fn(&Arc<Server>) -> String| located.replicas.iter().map(describe).collect::<Vec<_>>();
    json!({
        "offset": span.start,
        "length": located.extent.length,
        "corrupt": located.replicas.is_empty(),
        "hosts": each(|server| server.address.host().to_owned()),
        "names": each(|server| server.address.to_string()),
        "topologyPaths": each(|server| format!("/{}/{}", server.rack, server.address)),
        "storageTypes": each(|_| "DISK".to_owned()),
        "cachedHosts": [],
    })
}

fn located_block((span, located): (Range<u64>, &Located)) -> Value {
    let location = |server: &Arc<Server>| {
        let (host, port) = (server.address.host(), server.address.port());
        json!({
            "ipAddr": host, "hostName": host, "xferPort": port, "infoPort": port, "ipcPort": port,
            "storageID": server.node, "networkLocation": format!("/{}", server.rack),
        })
    };
    json!({
        "block": {
            "blockPoolId": "quern",
            "blockId": located.extent.chunk.0.cast_signed(),
            "numBytes": located.extent.length,
            "generationStamp": 0,
        },
        "blockToken": { "urlString": "AAAAAA" },
        "startOffset": span.start,
        "isCorrupt": located.replicas.is_empty(),
        "locations": located.replicas.iter().map(location).collect::<Vec<_>>(),
        "cachedLocations": [],
    })
}
