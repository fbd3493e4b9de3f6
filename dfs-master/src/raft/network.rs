//! Raft's messages between masters, on the cluster's one transport.
//!
//! Each names the member that it is for. So a master that took over a wiped one's address, or that belongs to
//! another group, never answers in its place.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use proto::rpc::{Body, Call, Routes, Transport};
use proto::{Address, Error, IoContext, Result, blocking, call, upload};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use super::recovery::Probe;
use super::{Group, LogId, Member, MemberId, Shared, Snapshot, SnapshotMeta, Types, Vote, snapshot};

/// Time to send and install the snapshot of a very large namespace over a slow link.
pub const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// Ample for a sync on a busy disk. Elections have their own timers, and do not wait for this.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(5);
/// Bytes of a snapshot read at a time.
const PIECE: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Append {
    to: MemberId,
    request: AppendEntriesRequest<Types>,
    /// The furthest entry that the follower has told this leader it holds.
    acknowledged: Option<LogId>,
}
call!(Append => Appended, "/raft/append", Server, MESSAGE_TIMEOUT);

/// An [`AppendResult`], which openraft does not serialise.
#[derive(Serialize, Deserialize)]
enum Appended {
    Matched(Option<LogId>),
    Conflict { log_id: LogId, hint: Option<Vec<LogId>> },
    HigherVote(Vote),
}

#[derive(Serialize, Deserialize)]
struct AskVote {
    to: MemberId,
    request: VoteRequest<Types>,
    /// Only asks whether the vote would be granted.
    trial: bool,
}
call!(AskVote => VoteResponse<Types>, "/raft/vote", Server, MESSAGE_TIMEOUT);

#[derive(Serialize, Deserialize)]
struct HandOver(MemberId, TransferLeaderRequest<Types>);
call!(HandOver => TransferLeaderResponse<Types>, "/raft/hand-over", Server, MESSAGE_TIMEOUT);

#[derive(Serialize, Deserialize)]
struct Install(MemberId, Vote, SnapshotMeta);
upload!(Install => SnapshotResponse<Types>, "/raft/install", Server);

#[derive(Clone)]
pub struct Network {
    transport: Transport,
    shared: Arc<Shared>,
    acknowledged: Arc<Mutex<Acknowledged>>,
}

/// What each follower has acknowledged under one leader's vote. openraft makes several [`Peer`]s for each.
#[derive(Default)]
struct Acknowledged {
    vote: Option<Vote>,
    by: BTreeMap<MemberId, Option<LogId>>,
}

pub struct Peer {
    id: MemberId,
    address: Option<Address>,
    network: Network,
}

impl Network {
    pub fn new(transport: Transport, shared: Arc<Shared>) -> Self {
        Self { transport, shared, acknowledged: Arc::default() }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: MemberId, member: &Member) -> Peer {
        Peer { id, address: self.shared.address_of(member), network: self.clone() }
    }
}

impl Peer {
    fn address(&self) -> Result<&Address, Unreachable<Types>> {
        self.address.as_ref().ok_or_else(|| Unreachable::new(&Error::invalid("master", "it has no address")))
    }

    async fn call<C: Call>(&self, call: C) -> Result<C::Reply, RPCError<Types>> {
        Ok(self
            .network
            .transport
            .call(self.address()?, &call)
            .await
            .map_err(|error| Unreachable::new(&error))?)
    }

    /// Reads or changes what this follower has acknowledged under `vote`.
    fn acknowledged<T>(&self, vote: Vote, access: impl FnOnce(&mut Option<LogId>) -> T) -> T {
        let mut all = self.network.acknowledged.lock();
        if all.vote != Some(vote) {
            *all = Acknowledged { vote: Some(vote), by: BTreeMap::new() };
        }
        access(all.by.entry(self.id).or_default())
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = std::fs::File;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let vote = request.vote;
        let acknowledged = self.acknowledged(vote, |known| *known);
        Ok(match self.call(Append { to: self.id, request, acknowledged }).await? {
            Appended::Matched(last) => {
                self.acknowledged(vote, |known| *known = last.max(*known));
                Ok(last)
            }
            Appended::Conflict { log_id, hint } => {
                self.acknowledged(vote, Option::take);
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(AskVote { to: self.id, request, trial: false }).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(AskVote { to: self.id, request, trial: true }).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(HandOver(self.id, request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let (head, body) = (Install(self.id, vote, snapshot.meta), stream(snapshot.snapshot));
        let address = self.address()?;
        let sent = tokio::time::timeout(SNAPSHOT_TIMEOUT, async {
            let sent = self.network.transport.upload(address, &head, body).await;
            // The follower found it damaged, or we could not read it to its end.
            if let Err(Error::Damaged { .. } | Error::Disconnected { .. }) = sent {
                let shared = self.network.shared.clone();
                blocking(move || shared.snapshots.verify()).await;
            }
            sent
        });
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = sent => Ok(sent.map_err(|late| Unreachable::new(&late))?.map_err(|error| Unreachable::new(&error))?),
        }
    }
}

pub fn stream(file: std::fs::File) -> Body {
    Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(file), PIECE))
}

pub fn routes<S: Into<Group> + Clone + Send + Sync + 'static>(routes: Routes<S>) -> Routes<S> {
    routes
        .call(|state: S, _, request| append(state.into(), request))
        .call(|state: S, _, request| vote(state.into(), request))
        .call(|state: S, _, request| hand_over(state.into(), request))
        .call(|state: S, _, request| super::members::join(state.into(), request))
        .call(|state: S, _, Probe| async move { Ok(state.into().answer_probe().await) })
        .upload(|state: S, _, head, body| install(state.into(), head, body))
}

impl Group {
    fn addressed(&self, to: MemberId) -> Result<&super::Raft> {
        let other = || Error::invalid("Raft message", "it is for another master, which had this address");
        Some(&self.raft).filter(|raft| *raft.node_id() == to).ok_or_else(other)
    }
}

fn stopped(cause: impl std::fmt::Display) -> Error {
    Error::Busy { reason: format!("the master has stopped: {cause}") }
}

async fn append(group: Group, Append { to, request, acknowledged }: Append) -> Result<Appended> {
    Ok(match group.addressed(to)?.append_entries(request).await.map_err(stopped)? {
        Ok(last) => Appended::Matched(last),
        Err(AppendError::Conflict { log_id, .. })
            if Some(log_id) <= acknowledged && group.must_reach.is_none() =>
        {
            let evidence = format!("it lacks entry {}, which it had acknowledged", log_id.index);
            return group.shared.failure.note(Err(group.rolled_back(&evidence)));
        }
        Err(AppendError::Conflict { log_id, hint }) => {
            Appended::Conflict { log_id, hint: hint.map(|hint| hint.log_ids) }
        }
        Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote),
    })
}

async fn vote(group: Group, AskVote { to, request, trial }: AskVote) -> Result<VoteResponse<Types>> {
    let raft = group.addressed(to)?;
    if request.last_log_id < group.must_reach {
        tracing::warn!(candidate = %request.vote, "refusing a vote, since another master has a longer log");
        return Err(Error::Busy {
            reason: "the candidate may lack entries that this master has lost".to_owned(),
        });
    }
    if trial { raft.pre_vote(request).await } else { raft.vote(request).await }.map_err(stopped)
}

async fn hand_over(group: Group, HandOver(to, request): HandOver) -> Result<TransferLeaderResponse<Types>> {
    group.addressed(to)?.handle_transfer_leader(request).await.map_err(stopped)
}

async fn install(
    group: Group,
    Install(to, vote, meta): Install,
    body: Body,
) -> Result<SnapshotResponse<Types>> {
    let (raft, dir) = (group.addressed(to)?, group.host.dir.display());
    let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(&group.host.dir).context(&dir)?);
    let mut pieces = body.into_data_stream();
    while let Some(piece) = pieces.try_next().await.map_err(|error| Error::invalid("snapshot", error))? {
        file.write_all(&piece).await.context(&dir)?;
    }
    file.flush().await.context(&dir)?;
    let file = file.into_std().await;
    // An error in installing it would stop this master for the leader's fault.
    let checked = blocking(move || snapshot::check(&file, "the leader's snapshot".as_ref()).map(|_| file));
    raft.install_full_snapshot(vote, Snapshot { meta, snapshot: checked.await? }).await.map_err(stopped)
}
