//! Reading a replica's file directly, through a descriptor from the chunkserver on this machine.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Shutdown, UdpSocket};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use proto::chunk::{Extent, OpenLocal};
use proto::frame::{BLOCK, Frame, Sums};
use proto::{Buffer, IoContext, Result, Server, blocking, rpc};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::Client;

/// How long a chunkserver that has just answered may take to hand a descriptor over.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);
/// Bytes read at a time, so that they are summed and used before they leave the second-level cache.
const PIECE: usize = 256 << 10;

pub struct LocalFile {
    file: File,
    sums: Sums,
    pub server: Arc<Server>,
}

/// Whether each IP address that has been asked about is one of this machine's.
static OWN_ADDRESSES: Mutex<BTreeMap<IpAddr, bool>> = Mutex::new(BTreeMap::new());

/// A client on a node reads only that node's files, even where several nodes share a machine.
pub fn is_here(client: &Client, server: &Server) -> bool {
    let is_ours = |ip| *OWN_ADDRESSES.lock().entry(ip).or_insert_with(|| UdpSocket::bind((ip, 0)).is_ok());
    match client.node() {
        Some(node) => *node == server.node,
        None => server.address.is_loopback() || server.address.host().parse().is_ok_and(is_ours),
    }
}

impl LocalFile {
    /// `None` if the replica has to be read over the network after all.
    pub async fn open(client: &Client, server: &Arc<Server>, extent: Extent) -> Result<Option<Arc<Self>>> {
        let Some(replica) = client.transport().call(&server.address, &OpenLocal(extent)).await? else {
            return Ok(None);
        };
        let file = blocking(move || receive(&replica.socket, &extent)).await;
        Ok(file.ok().map(|file| Arc::new(Self { file, sums: replica.sums, server: server.clone() })))
    }

    /// Reads the start of `range` straight into `buffer`, if it is whole blocks, in memory and sound.
    pub fn read_into(&self, range: &Range<u64>, buffer: &mut [u8]) -> Option<usize> {
        let mut blocks = self.sums.blocks_for(range, buffer.len().min(PIECE));
        if blocks.end > range.end {
            blocks.end = range.end / BLOCK * BLOCK;
        }
        if blocks.start != range.start || blocks.is_empty() {
            return None;
        }
        let buffer = &mut buffer[..(blocks.end - blocks.start) as usize];
        (self.read_cached(buffer, blocks.start) && self.sums.check(blocks.start, buffer).is_ok())
            .then_some(buffer.len())
    }

    /// The start of `range`, about `wanted` bytes of it.
    pub async fn read(self: &Arc<Self>, range: &Range<u64>, wanted: usize) -> Result<Frame> {
        let blocks = self.sums.blocks_for(range, wanted.clamp(BLOCK as usize, PIECE));
        let length = (blocks.end - blocks.start) as usize;
        let mut buffer = Buffer::at_least(length);
        if !self.read_cached(&mut buffer[..length], blocks.start) {
            let local = self.clone();
            let read = move || local.file.read_exact_at(&mut buffer[..length], blocks.start).map(|()| buffer);
            buffer = blocking(read).await.context("a local read")?;
        }
        Frame::cut(&self.sums, blocks.start, buffer.freeze(length), range)
    }

    fn read_cached(&self, buffer: &mut [u8], offset: u64) -> bool {
        proto::read_cached(&self.file, buffer, offset) == buffer.len()
    }
}

fn receive(socket: &str, extent: &Extent) -> io::Result<File> {
    let mut stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(socket)?)?;
    stream.set_read_timeout(Some(HANDOVER_TIMEOUT))?;
    stream.write_all(&rpc::encode(extent))?;
    stream.shutdown(Shutdown::Write)?;

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    descriptor.map(File::from).ok_or_else(|| io::ErrorKind::NotFound.into())
}
