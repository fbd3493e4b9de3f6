//! A client's session with the master.
//!
//! The session owns the client's leases and its chunks that no file has taken yet. It numbers the client's
//! batches, so that one which is sent again across a failover is applied once. A background task keeps it
//! alive; when the client dies the master ends it after its TTL and frees what it held.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use proto::master::{Batch, CloseSession, Defaults, KeepAlive, OpenSession, check_batch_size};
use proto::namespace::{Change, Outcome};
use proto::rpc::Leader;
use proto::{Error, LeaseId, Result, SessionId};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Keep-alives per TTL, so that two may be lost.
const BEATS_PER_TTL: u32 = 3;
/// How long closing may hold up a program's exit. Past it, expiry does the same work later.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// An open session. Dropping the last handle closes it in the background.
pub struct Session {
    id: SessionId,
    master: Leader,
    sequences: Mutex<Sequences>,
    ended: CancellationToken,
    _close_on_drop: DropGuard,
}

#[derive(Default)]
struct Sequences {
    next: u64,
    pending: BTreeSet<u64>,
}

/// A batch's number, pending until its caller has an answer or stops waiting for one.
struct Pending<'a> {
    sequences: &'a Mutex<Sequences>,
    sequence: u64,
}

impl Session {
    pub(crate) async fn open(master: Leader, ttl: Duration) -> Result<(Arc<Self>, Defaults)> {
        let (id, defaults) = master.call(&OpenSession { ttl }).await?;
        let (ended, dropped) = (CancellationToken::new(), CancellationToken::new());
        tokio::spawn(keep_alive(master.clone(), id, ttl, ended.clone(), dropped.clone()));
        let session =
            Self { id, master, sequences: Mutex::default(), ended, _close_on_drop: dropped.drop_guard() };
        Ok((Arc::new(session), defaults))
    }

    pub fn id(&self) -> SessionId {
        self.id
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// Resolves once the session is known to be closed or expired, and its leases with it.
    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// Applies all of `changes` or none, exactly once, and only while `fence` is a current lease.
    pub async fn batch(&self, fence: Option<LeaseId>, changes: Vec<Change>) -> Result<Vec<Outcome>> {
        check_batch_size(&changes)?;
        let (pending, oldest_pending) = Pending::begin(&self.sequences);
        let batch = Batch { session: self.id, sequence: pending.sequence, oldest_pending, fence, changes };
        let outcomes = self.master.call(&batch).await;
        if outcomes == Err(Error::SessionExpired) {
            self.ended.cancel();
        }
        outcomes
    }

    pub(crate) async fn close(&self) {
        if !self.has_ended() {
            self.ended.cancel();
            close(&self.master, self.id).await;
        }
    }
}

impl<'a> Pending<'a> {
    /// Takes the next number, and returns the lowest that is still pending with it.
    fn begin(sequences: &'a Mutex<Sequences>) -> (Self, u64) {
        let mut numbers = sequences.lock();
        let sequence = numbers.next;
        numbers.next += 1;
        numbers.pending.insert(sequence);
        (Self { sequences, sequence }, numbers.pending.first().copied().unwrap_or(sequence))
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.sequences.lock().pending.remove(&self.sequence);
    }
}

async fn keep_alive(
    master: Leader,
    id: SessionId,
    ttl: Duration,
    ended: CancellationToken,
    dropped: CancellationToken,
) {
    let until_expired = async {
        loop {
            tokio::time::sleep(ttl / BEATS_PER_TTL).await;
            match master.call(&KeepAlive(id)).await {
                Err(Error::SessionExpired | Error::BadToken(_)) => break,
                Err(error) => tracing::debug!(%error, "a keep-alive failed"),
                Ok(()) => {}
            }
        }
    };
    tokio::select! {
        biased;
        () = ended.cancelled() => {}
        () = dropped.cancelled() => close(&master, id).await,
        () = until_expired => {}
    }
    ended.cancel();
}

async fn close(master: &Leader, id: SessionId) {
    if !matches!(tokio::time::timeout(CLOSE_TIMEOUT, master.call(&CloseSession(id))).await, Ok(Ok(()))) {
        tracing::debug!(%id, "the session could not be closed, and is left to expire");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_may_be_forgotten_only_once_every_earlier_batch_is_settled() {
        let sequences = Mutex::default();
        let (first, _) = Pending::begin(&sequences);
        drop(Pending::begin(&sequences));
        let (third, oldest) = Pending::begin(&sequences);
        assert_eq!((third.sequence, oldest), (2, 0));
        drop(first);
        assert_eq!(Pending::begin(&sequences).1, 2);
    }
}
