//! What attempts print, within bounds.
//!
//! The start of a log goes to disk as it comes, so that it can be followed. Past that only the end is kept,
//! in memory, and is added when the attempt ends. An attempt that prints nothing costs no file.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use proto::auth::Claims;
use proto::job::{AttemptId, JobId};
use proto::units::{GIB, MIB};
use proto::worker::{LogPiece, POLL_WAIT, ReadLog};
use proto::{IoContext, Result, blocking};
use tokio::net::unix::pipe;
use tokio::sync::watch;

use crate::disk;

/// Bytes kept of a log's start, and again of its end.
const KEPT: usize = MIB as usize;
/// Bytes of logs on one worker. Past this, the oldest jobs' logs go.
const TOTAL_LIMIT: u64 = GIB;
/// Bytes of a log that travel with a failure: a screenful.
const EXCERPT: usize = 4096;
/// Bytes taken from the pipe at a time: all that it holds.
const PIPE_SIZE: usize = 64 << 10;
/// In each job's directory; names the user who may read it.
const OWNER_FILE: &str = "owner";

pub struct Logs {
    root: PathBuf,
    /// Bytes on disk for each job.
    sizes: Mutex<BTreeMap<JobId, u64>>,
    /// For each running attempt, its owner and the bytes on disk so far.
    live: Mutex<HashMap<AttemptId, (String, watch::Receiver<u64>)>>,
}

/// The log of a running attempt. Dropping it completes the log.
pub struct Log {
    logs: Arc<Logs>,
    attempt: AttemptId,
    owner: String,
    file: Option<File>,
    stored: watch::Sender<u64>,
    printed: u64,
    end: VecDeque<u8>,
}

impl Logs {
    pub fn open(root: PathBuf) -> Result<Arc<Self>> {
        fs::create_dir_all(&root).and_then(|()| disk::set_mode(&root, 0o700)).context(root.display())?;
        let jobs = fs::read_dir(&root).context(root.display())?.flatten();
        let sizes = jobs
            .filter_map(|job| Some((job.file_name().to_str()?.parse().ok()?, disk::tree_size(&job.path()))));
        Ok(Arc::new(Self { sizes: Mutex::new(sizes.collect()), root, live: Mutex::default() }))
    }

    pub fn begin(self: &Arc<Self>, attempt: AttemptId, owner: &str) -> Log {
        let (stored, follow) = watch::channel(0);
        let owner = owner.to_owned();
        self.live.lock().insert(attempt, (owner.clone(), follow));
        Log { logs: self.clone(), attempt, owner, file: None, stored, printed: 0, end: VecDeque::new() }
    }

    pub async fn read(
        &self,
        caller: &Claims,
        ReadLog { attempt, offset, wait }: ReadLog,
    ) -> Result<LogPiece> {
        let (owner, mut live) = self.live.lock().get(&attempt).cloned().unzip();
        let Some(owner) = owner.or_else(|| fs::read_to_string(self.dir(attempt.job).join(OWNER_FILE)).ok())
        else {
            return Ok(LogPiece { bytes: Default::default(), next_offset: offset, complete: true });
        };
        if caller.user != owner && !caller.is_admin() {
            return Err(caller.forbid(format_args!("read the logs of {}", attempt.job)));
        }
        if let Some(stored) = live.as_mut().filter(|_| wait) {
            let _whatever_came =
                tokio::time::timeout(POLL_WAIT, stored.wait_for(|&length| length > offset)).await;
        }
        let complete = live.is_none_or(|stored| stored.has_changed().is_err());
        let path = self.path(attempt);
        let bytes =
            blocking(move || read_from(&path, offset)).await.context(format_args!("the log of {attempt}"))?;
        Ok(LogPiece { next_offset: offset + bytes.len() as u64, bytes: bytes.into(), complete })
    }

    fn dir(&self, job: JobId) -> PathBuf {
        self.root.join(job.to_string())
    }

    fn path(&self, attempt: AttemptId) -> PathBuf {
        self.dir(attempt.job).join(attempt.to_string())
    }

    fn create(&self, attempt: AttemptId, owner: &str) -> io::Result<File> {
        let dir = self.dir(attempt.job);
        let _one_at_a_time = self.sizes.lock();
        if !dir.exists() {
            fs::create_dir(&dir)?;
            fs::write(dir.join(OWNER_FILE), owner)?;
        }
        File::create(self.path(attempt))
    }

    fn charge(&self, job: JobId, bytes: u64) {
        let mut sizes = self.sizes.lock();
        *sizes.entry(job).or_default() += bytes;
        let mut total: u64 = sizes.values().sum();
        while total > TOTAL_LIMIT
            && let Some((oldest, bytes)) = sizes.pop_first()
        {
            total -= bytes;
            disk::remove(&self.dir(oldest));
        }
    }
}

fn read_from(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        opened => {
            let mut file = opened?;
            file.seek(io::SeekFrom::Start(offset))?;
            file.read_to_end(&mut bytes)?;
        }
    }
    Ok(bytes)
}

impl Log {
    /// Records what comes through `output`, for as long as it is awaited.
    pub async fn follow(&mut self, output: &mut pipe::Receiver) -> std::convert::Infallible {
        let mut piece = Vec::with_capacity(PIPE_SIZE);
        while let Ok(1..) = tokio::io::AsyncReadExt::read_buf(output, &mut piece).await {
            self.append(&piece);
            piece.clear();
        }
        std::future::pending().await
    }

    /// Records what is in the pipe now, which the runtime may not have noticed yet.
    pub fn drain(&mut self, output: &pipe::Receiver) {
        let mut piece = Vec::with_capacity(PIPE_SIZE);
        if rustix::io::read(output, rustix::buffer::spare_capacity(&mut piece)).is_ok() {
            self.append(&piece);
        }
    }

    /// The last whole lines.
    pub fn excerpt(&self) -> String {
        let last: Vec<u8> = self.end.range(self.end.len().saturating_sub(EXCERPT)..).copied().collect();
        let text = String::from_utf8_lossy(&last);
        let text = text.trim_end();
        let cut = text.split_once('\n').filter(|_| self.printed > EXCERPT as u64);
        cut.map_or(text, |(_, whole_lines)| whole_lines).to_owned()
    }

    fn append(&mut self, bytes: &[u8]) {
        let room = (KEPT as u64).saturating_sub(self.printed) as usize;
        self.store(&bytes[..room.min(bytes.len())]);
        self.printed += bytes.len() as u64;
        self.end.extend(bytes);
        self.end.drain(..self.end.len().saturating_sub(KEPT));
    }

    /// A log that cannot be written does not fail its task.
    fn store(&mut self, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let file = self.file.take().map_or_else(|| self.logs.create(self.attempt, &self.owner), Ok);
        match file.and_then(|file| self.file.insert(file).write_all(bytes)) {
            Ok(()) => self.stored.send_modify(|length| *length += bytes.len() as u64),
            Err(error) => tracing::warn!(attempt = %self.attempt, %error, "cannot write a task's log"),
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let unstored = self.printed.saturating_sub(KEPT as u64);
        if unstored > KEPT as u64 {
            self.store(format!("\n[{} bytes left out]\n", unstored - KEPT as u64).as_bytes());
        }
        let end = Vec::from(std::mem::take(&mut self.end));
        self.store(&end[end.len().saturating_sub(unstored as usize)..]);
        if let Some(file) = self.file.as_ref().and_then(|file| file.metadata().ok()) {
            self.logs.charge(self.attempt.job, disk::space_taken(&file));
        }
        self.logs.live.lock().remove(&self.attempt);
    }
}

#[cfg(test)]
mod tests {
    use proto::auth::Rank;
    use proto::job::TaskId;

    use super::*;

    const ATTEMPT: AttemptId = AttemptId {
        job: JobId { seconds: 1, serial: 1 },
        task: TaskId { phase: proto::job::Phase::Map, index: 0 },
        number: 0,
    };

    async fn read_as(logs: &Logs, user: &str) -> Result<LogPiece> {
        logs.read(&Claims::new(user, Rank::User, 0), ReadLog { attempt: ATTEMPT, offset: 0, wait: false })
            .await
    }

    #[tokio::test]
    async fn a_long_log_keeps_its_start_and_its_end() {
        for (length, left_out) in [(10, 0), (KEPT + 10, 0), (2 * KEPT, 0), (5 * KEPT, 3 * KEPT)] {
            let dir = tempfile::tempdir().unwrap();
            let logs = Logs::open(dir.path().to_owned()).unwrap();
            let printed: Vec<u8> = (0..length).map(|n| (n % 251) as u8).collect();
            let mut log = logs.begin(ATTEMPT, "ann");
            printed.chunks(50_000).for_each(|piece| log.append(piece));
            assert!(!read_as(&logs, "ann").await.unwrap().complete);
            drop(log);

            let note = format!("\n[{left_out} bytes left out]\n");
            let expected = match left_out {
                0 => printed,
                _ => [&printed[..KEPT], note.as_bytes(), &printed[KEPT + left_out..]].concat(),
            };
            let piece = read_as(&logs, "ann").await.unwrap();
            assert!(piece.complete && piece.bytes == expected, "{length} bytes");
        }
    }

    #[tokio::test]
    async fn only_the_owner_reads_a_log_even_after_a_restart() {
        let dir = tempfile::tempdir().unwrap();
        Logs::open(dir.path().to_owned()).unwrap().begin(ATTEMPT, "ann").append(b"private");
        let logs = Logs::open(dir.path().to_owned()).unwrap();
        assert_eq!(read_as(&logs, "ann").await.unwrap().bytes, "private");
        assert!(matches!(read_as(&logs, "bob").await, Err(proto::Error::Forbidden { .. })));
    }

    #[tokio::test]
    async fn the_oldest_jobs_logs_go_first() {
        let dir = tempfile::tempdir().unwrap();
        let logs = Logs::open(dir.path().to_owned()).unwrap();
        logs.begin(ATTEMPT, "ann").append(b"old");
        logs.charge(JobId { seconds: 2, serial: 1 }, TOTAL_LIMIT);
        assert_eq!(read_as(&logs, "ann").await.unwrap().bytes, "");
    }
}
