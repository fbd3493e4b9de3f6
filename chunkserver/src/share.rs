//! Handing a reader on this machine a read-only descriptor of a chunk's file.
//!
//! The reader learns the socket's name, which is random, and the sums over the authenticated transport, so no other
//! process can pose as this server. On the socket it shows its grant, like any reader.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use proto::auth::Claims;
use proto::chunk::{Extent, LocalReplica, OpenLocal};
use proto::{IoContext, Result, rpc};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::node::Node;
use crate::read::admit;

const SOCKET: &str = "the socket for local reads";
/// Bytes of an encoded extent, with room to spare.
const MAX_REQUEST: u64 = 128;
/// Handovers at once. A reader that is turned away uses the network.
const MAX_CALLERS: usize = 256;
/// How long a caller may take, and the pause when descriptors have run out.
const TIMEOUT: Duration = Duration::from_secs(2);

pub fn socket_name() -> String {
    format!("quern-{:032x}", fastrand::u128(..))
}

pub fn bind(name: &str) -> Result<UnixListener> {
    UnixListener::bind(format!("\0{name}")).context(SOCKET)
}

pub async fn describe(
    node: Arc<Node>,
    _: Claims,
    OpenLocal(extent): OpenLocal,
) -> Result<Option<LocalReplica>> {
    admit(&node, &extent)?;
    let sums = node.on_disk(move |store| store.shared_sums(extent.chunk, extent.length)).await?;
    Ok(sums.map(|sums| LocalReplica { socket: node.socket_name.clone(), sums }))
}

pub async fn serve(node: Arc<Node>, socket: UnixListener) {
    let room = Arc::new(Semaphore::new(MAX_CALLERS));
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            sleep(TIMEOUT).await;
            continue;
        };
        let (node, Ok(place)) = (node.clone(), room.clone().try_acquire_owned()) else { continue };
        tokio::spawn(async move {
            if let Ok(Err(error)) = timeout(TIMEOUT, hand_over(&node, stream)).await {
                tracing::debug!(%error, "no descriptor for a local reader");
            }
            drop(place);
        });
    }
}

async fn hand_over(node: &Arc<Node>, mut stream: UnixStream) -> Result<()> {
    let mut request = Vec::new();
    (&mut stream).take(MAX_REQUEST).read_to_end(&mut request).await.context(SOCKET)?;
    let extent: Extent = rpc::decode(&request)?;
    admit(node, &extent)?;
    let file = node.on_disk(move |store| store.share(extent.chunk, extent.length)).await?;

    let descriptors = [file.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(&stream, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).context(SOCKET).map(drop)
}
