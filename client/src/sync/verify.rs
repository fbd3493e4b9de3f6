//! Whether two files hold the same bytes.

use futures_util::{TryStreamExt, future};
use proto::Result;
use proto::namespace::Entry;

use super::End;
use crate::{ByteStream, checksum};

type File<'a> = (&'a End, &'a Entry);

pub async fn same_contents(a: File<'_>, b: File<'_>) -> Result<bool> {
    if a.1.status.length != b.1.status.length {
        return Ok(false);
    }
    let chunks = |(_, entry): File<'_>| {
        Vec::from_iter(entry.extents.iter().map(|at| (at.extent.chunk, at.extent.length)))
    };
    let share_chunks = !a.1.extents.is_empty() && chunks(a) == chunks(b);
    if a.1.status.length == 0 || share_chunks || checksums_agree(a, b).await? {
        return Ok(true);
    }
    let (a, b) = future::try_join(digest(read(a)), digest(read(b))).await?;
    Ok(a == b)
}

/// Spares a WebHDFS server from sending a file. Sums that disagree prove nothing: they depend on block sizes.
async fn checksums_agree(a: File<'_>, b: File<'_>) -> Result<bool> {
    let (server, remote, other) = match (a.0, b.0) {
        (End::WebHdfs(server), _) => (server, a.1, b),
        (_, End::WebHdfs(server)) => (server, b.1, a),
        _ => return Ok(false),
    };
    let Ok(Some(sum)) = server.checksum(&remote.path).await else { return Ok(false) };
    Ok(match other.0 {
        End::WebHdfs(server) => server.checksum(&other.1.path).await == Ok(Some(sum)),
        _ => checksum::of(read(other), sum.block_size()).await? == sum,
    })
}

fn read((end, entry): File<'_>) -> ByteStream {
    end.storage().read_all(entry.clone().into())
}

async fn digest(mut bytes: ByteStream) -> Result<blake3::Hash> {
    let mut hasher = blake3::Hasher::new();
    while let Some(piece) = bytes.try_next().await? {
        hasher.update(&piece);
    }
    Ok(hasher.finalize())
}
