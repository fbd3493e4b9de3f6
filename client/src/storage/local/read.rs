//! Reading local files and pipes on blocking threads.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use proto::units::MIB;
use proto::{Buffer, DfsPath, Error, blocking, read_cached};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use super::AtPath;
use crate::{ByteStream, StoredFile};

/// Bytes in one read: large enough to hide the hop to a blocking thread, small enough to stay in cache.
const READ_SIZE: u64 = MIB;
/// Bytes up to which the hop to a blocking thread costs more than the read.
const SMALL_FILE: u64 = 64 << 10;
/// Bytes that a pipe holds.
const PIPE_READ_SIZE: u64 = 64 << 10;

pub fn range(file: &StoredFile, range: Range<u64>) -> ByteStream {
    let start = (file.path.clone(), None, range.start..range.end.min(file.length));
    let pieces = stream::try_unfold(start, |(path, open, left): (DfsPath, Option<File>, Range<u64>)| {
        blocking(move || {
            if left.is_empty() {
                return Ok(None);
            }
            let file = open.map_or_else(|| File::open(path.as_str()), Ok).at(&path)?;
            let wanted = READ_SIZE.min(left.end - left.start) as usize;
            let mut buffer = Buffer::at_least(wanted);
            let read = file.read_at(&mut buffer[..wanted], left.start).at(&path)?;
            if read == 0 {
                return Err(Error::damaged(&path, "it shrank while it was being read"));
            }
            let left = left.start + read as u64..left.end;
            Ok(Some((buffer.freeze(read), (path, Some(file), left))))
        })
    });
    pieces.into_stream().boxed()
}

/// All of a file, even if that is a pipe.
pub fn whole(StoredFile { path, length, .. }: StoredFile) -> ByteStream {
    let read = async move {
        match small_from_memory(&path, length) {
            Some(bytes) => stream::iter([Ok(bytes)]).left_stream(),
            None => to_end(path.to_string(), length, move || File::open(path.as_str())).right_stream(),
        }
    };
    read.flatten_stream().boxed()
}

/// A small file that still has its `length`, if neither opening nor reading it has to wait.
fn small_from_memory(path: &DfsPath, length: u64) -> Option<Bytes> {
    if !(1..=SMALL_FILE).contains(&length) {
        return None;
    }
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let file = File::from(openat2(CWD, path.as_str(), flags, Mode::empty(), ResolveFlags::CACHED).ok()?);
    let mut bytes = vec![0; length as usize];
    let is_whole = read_cached(&file, &mut bytes, 0) == bytes.len() && file.metadata().ok()?.len() == length;
    is_whole.then(|| bytes.into())
}

/// The standard input, piece by piece as it arrives.
pub fn read_stdin() -> ByteStream {
    to_end("standard input".to_owned(), 0, || io::stdin().as_fd().try_clone_to_owned().map(File::from))
}

/// Reads until there is no more, whatever length was `expected`: pipes and `/proc` files claim none.
fn to_end(name: String, expected: u64, open: impl Fn() -> io::Result<File> + Send + 'static) -> ByteStream {
    let pieces = stream::try_unfold(Some((name, open, None, 0)), move |state| async move {
        let Some((name, open, file, done)) = state else { return Ok(None) };
        blocking(move || {
            let file: File = Option::map_or_else(file, &open, Ok).at(&name)?;
            // One byte more than is expected tells the end of a file without a second read.
            let wanted = if done < expected { READ_SIZE.min(expected - done + 1) } else { PIPE_READ_SIZE };
            let mut buffer = Buffer::at_least(wanted as usize);
            let read = rustix::io::retry_on_intr(|| rustix::io::read(&file, &mut *buffer)).at(&name)?;
            let done = done + read as u64;
            let more = done != expected || read == buffer.len();
            Ok((read > 0).then(|| (buffer.freeze(read), more.then_some((name, open, Some(file), done)))))
        })
        .await
    });
    pieces.boxed()
}
