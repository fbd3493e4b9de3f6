//! Where a [`RecordWriter`]'s bytes go.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use client::{FileSink, Storage};
use proto::DfsPath;
use tokio::runtime::Handle;

use super::{OutputOptions, RecordWriter};

/// Takes a file's bytes in large pieces.
pub trait Sink: Send {
    /// Appends `bytes`.
    fn write(&mut self, bytes: Bytes) -> io::Result<()>;

    /// Makes all of them durable.
    fn finish(self: Box<Self>) -> io::Result<()>;
}

/// Starts a file of records in a directory that exists: an attempt that outlives its job must not make the
/// staging directory again. The writer blocks, so use it outside the runtime's own threads.
pub fn create(
    storage: &Arc<dyn Storage>,
    runtime: &Handle,
    path: &DfsPath,
    replication: Option<u8>,
    options: &OutputOptions,
) -> io::Result<RecordWriter> {
    let file = runtime.block_on(storage.create_in_existing_dir(path, replication))?;
    RecordWriter::new(Box::new(Stored { file, runtime: runtime.clone() }), options)
}

struct Stored {
    file: Box<dyn FileSink>,
    runtime: Handle,
}

impl Sink for Stored {
    fn write(&mut self, bytes: Bytes) -> io::Result<()> {
        Ok(self.runtime.block_on(self.file.write(bytes))?)
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        Ok(self.runtime.block_on(self.file.finish())?)
    }
}

/// The bytes of a writer made by [`RecordWriter::in_memory`].
#[derive(Clone, Default)]
pub struct Captured(Arc<Mutex<Vec<u8>>>);

impl Captured {
    /// Takes what has been written.
    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Sink for Captured {
    fn write(&mut self, bytes: Bytes) -> io::Result<()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend_from_slice(&bytes);
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        Ok(())
    }
}
