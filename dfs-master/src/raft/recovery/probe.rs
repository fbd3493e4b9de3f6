//! Masters asking each other how far they have got. One that takes no part in Raft answers too.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::ReadPolicy;
use parking_lot::Mutex;
use proto::admin::{GetRole, Role};
use proto::rpc::Listener;
use proto::{Address, Error, Host, NodeName, Result, call};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::raft::{Group, LogId, Member, MemberId, Vote, store};

/// How long a leader tries to reach a majority before it answers a probe as any other member would.
const CONFIRM_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a report on the group waits for other masters. The settings may name machines that are long gone.
const OUTSIDER_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub struct Probe;
call!(Probe => Answer, "/raft/probe", Server, Duration::from_secs(2));

#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    pub node: NodeName,
    pub progress: Progress,
    /// The group, if this master leads it and a majority has just said so.
    pub leads: Option<BTreeMap<MemberId, Member>>,
}

/// How far a master has got, durably.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Progress {
    pub vote: Option<Vote>,
    pub last: Option<LogId>,
}

/// A master that is not taking part, as its routes see it.
#[derive(Clone)]
pub struct Waiting {
    answer: Answer,
    problem: Arc<Mutex<String>>,
}

impl Progress {
    pub fn of(log: &store::Reader) -> Self {
        Self { vote: log.vote(), last: log.last() }
    }

    pub fn furthest(self, other: Self) -> Self {
        Self {
            vote: if other.vote > self.vote { other.vote } else { self.vote },
            last: self.last.max(other.last),
        }
    }
}

/// What each other known master answers, if it does.
pub async fn probe_others(host: &Host) -> HashMap<Address, Option<Answer>> {
    let others = host.masters.addresses().into_iter().filter(|address| *address != host.server.address);
    let probe = async |address| {
        let answer = host.transport.call(&address, &Probe).await.ok();
        (address, answer)
    };
    let mut answers: HashMap<_, _> = join_all(others.map(probe)).await.into_iter().collect();
    // The settings may have this master under another address.
    answers.retain(|_, answer| answer.as_ref().is_none_or(|answer| answer.node != host.server.node));
    answers
}

impl Waiting {
    pub fn new(host: &Host, progress: Progress) -> Self {
        let problem = Arc::new(Mutex::new("it is asking the other masters how far they have got".to_owned()));
        Self { answer: Answer { node: host.server.node.clone(), progress, leads: None }, problem }
    }

    pub fn report(&self, problem: String) {
        let mut reported = self.problem.lock();
        if *reported != problem {
            tracing::warn!(problem, "this master is not taking part");
            *reported = problem;
        }
    }

    /// Answers probes and `dfs status`, and nothing else, until `wait` ends.
    pub async fn answer_during<T>(
        &self,
        host: &Host,
        listener: Listener,
        wait: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let routes = host
            .routes(self.clone())
            .call(|waiting: Self, _, Probe| async move { Ok(waiting.answer) })
            .call(|waiting: Self, _, GetRole| async move {
                Ok(Role { leader: false, joined: false, problem: Some(waiting.problem.lock().clone()) })
            })
            .refuse_others(Error::NotLeader { leader: None });
        let done = CancellationToken::new();
        let wait = async {
            let _done = done.clone().drop_guard();
            wait.await
        };
        Ok(tokio::try_join!(biased; wait, listener.serve(routes, &done))?.0)
    }
}

impl Group {
    /// The answers of the known masters that are running and are not members, in order of name.
    pub(in crate::raft) async fn outsiders(&self) -> Vec<Answer> {
        let members = || self.members().into_values().map(|(member, _)| member);
        let mut others = self.host.masters.addresses();
        others.retain(|address| !members().any(|member| self.address_of(&member).as_ref() == Some(address)));
        let probe = async |address: Address| {
            tokio::time::timeout(OUTSIDER_TIMEOUT, self.host.transport.call(&address, &Probe))
                .await
                .ok()?
                .ok()
        };
        let answers = join_all(others.into_iter().map(probe)).await.into_iter().flatten();
        let mut by_name: BTreeMap<_, _> = answers.map(|answer| (answer.node.to_string(), answer)).collect();
        // A member may be known by a second address, or have joined meanwhile.
        for member in members() {
            by_name.remove(&member.node);
        }
        by_name.into_values().collect()
    }

    pub(in crate::raft) async fn answer_probe(&self) -> Answer {
        // Not by the read lease, which may rest on the last answer of the very master that asks.
        let confirm = self.raft.ensure_linearizable(ReadPolicy::ReadIndex);
        let confirmed = self.raft.is_leader()
            && matches!(tokio::time::timeout(CONFIRM_TIMEOUT, confirm).await, Ok(Ok(_)));
        let members = || self.members().into_iter().map(|(id, (member, _))| (id, member)).collect();
        Answer {
            node: self.host.server.node.clone(),
            progress: Progress::of(self.log.stored()),
            leads: confirmed.then(members),
        }
    }
}
