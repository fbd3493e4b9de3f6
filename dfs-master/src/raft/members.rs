//! Who is in the group.
//!
//! A master with an empty directory asks the leader to let it in. It catches up as a learner, and then becomes
//! a voter in the place of any former member with its node name. That one path starts a group of three, grows
//! a group, and replaces a master whose disk was lost.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::SerdeInstantOf;
use openraft::{ChangeMembers, Instant, RaftMetrics};
use proto::{Error, NodeName, Result, admin, call};
use serde::{Deserialize, Serialize};

use super::recovery::Answer;
use super::{ELECTION_TIMEOUT, Group, Member, MemberId, Types};

/// How long the leader waits for a new member to catch up before it has it ask again.
const CATCH_UP: Duration = Duration::from_secs(20);
/// The pause after a request to join has failed.
const JOIN_PAUSE: Duration = Duration::from_secs(1);
/// How long a leader that is stopping waits for its successor.
const HAND_OVER: Duration = Duration::from_millis(300);
/// A member that has not answered the leader for this long is shown as unreachable.
const UNREACHABLE_AFTER: Duration = Duration::from_millis(2 * ELECTION_TIMEOUT.1);
/// A member lags if it takes longer than this to answer and to store what has been committed.
const LAGS_AFTER: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct Join {
    id: MemberId,
    member: Member,
    /// Its own log says that it votes already, so only its address is new.
    is_voter: bool,
}
call!(Join => (), "/raft/join", Server);

pub async fn join(group: Group, request: Join) -> Result<()> {
    // A change of members must not stop halfway because the caller has hung up.
    let admitted = tokio::spawn(async move { group.admit(request).await }).await;
    admitted.map_err(|error| Error::Busy { reason: error.to_string() })?
}

impl Group {
    pub(super) fn me(&self) -> Member {
        Member::of(&self.host.server)
    }

    pub(super) fn is_at_my_address(&self, member: &Member) -> bool {
        self.address_of(member).as_ref() == Some(&self.host.server.address)
    }

    pub(super) fn members(&self) -> BTreeMap<MemberId, (Member, bool)> {
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let votes = |id| membership.voter_ids().any(|voter| voter == id);
        membership.nodes().map(|(id, member)| (*id, (member.clone(), votes(*id)))).collect()
    }

    pub(super) fn has_joined(&self) -> bool {
        self.members().get(self.raft.node_id()).is_some_and(|(_, votes)| *votes)
    }

    /// Whether this master has founded a group or been let into one. Either leaves a vote in its log.
    pub fn has_group(&self) -> bool {
        self.log.stored().vote().is_some()
    }

    /// Voters, not counting those of a change that is still under way.
    pub fn settled_voters(&self) -> usize {
        let membership = self.raft.server_metrics().borrow_watched().committed_membership_config.clone();
        membership.membership().get_joint_config().iter().map(BTreeSet::len).min().unwrap_or(0)
    }

    /// Returns once this master votes, and is known by its present address.
    pub async fn join(&self) {
        let (id, me) = (*self.raft.node_id(), self.me());
        let known = |(member, votes): &(Member, bool)| *votes && self.is_at_my_address(member);
        let leader = self.host.master().expecting_an_answer();
        leader.learn(self.members().values().filter_map(|(member, _)| self.address_of(member)));
        leader.learn([self.host.server.address.clone()]);
        while !self.members().get(&id).is_some_and(known) {
            let request = Join { id, member: me.clone(), is_voter: self.has_joined() };
            let Err(error) = leader.call(&request).await else { return };
            tracing::warn!(
                %error,
                "no leader has let this master in; if it was the only master and has lost its directory, \
                 bring that back or run `dfs admin restore FILE --dir DIR`"
            );
            tokio::time::sleep(JOIN_PAUSE).await;
        }
    }

    async fn admit(&self, Join { id, member, is_voter }: Join) -> Result<()> {
        if !self.raft.is_leader() {
            return Err(self.not_leader());
        }
        if id != *self.raft.node_id() && member.node == self.me().node {
            return Err(Error::invalid(
                format!("node name `{}'", member.node),
                "the leading master has it too",
            ));
        }
        // Raft cannot reconcile the logs of two groups, such as those from before and after a restore.
        if is_voter && !self.members().contains_key(&id) {
            let reason = "its log is from another group, or from before it was removed; empty its folder";
            return Err(Error::invalid(format!("master `{}'", member.node), reason));
        }
        {
            let _changing = self.changing_members.lock().await;
            if self.members().get(&id).is_none_or(|(known, _)| *known != member) {
                self.change(ChangeMembers::SetNodes([(id, member.clone())].into())).await?;
            }
        }
        let goal = self.raft.metrics().borrow_watched().last_applied;
        let caught_up = |metrics: &RaftMetrics<Types>| {
            metrics
                .replication
                .as_ref()
                .is_none_or(|progress| progress.get(&id).is_some_and(|reached| *reached >= goal))
        };
        let waited = self.raft.wait(Some(CATCH_UP)).metrics(caught_up, "a new member catches up").await;
        waited.map_err(|_| Error::Busy { reason: "the new master is still catching up".to_owned() })?;
        self.replace_members(&member.node, Some(id)).await
    }

    pub async fn remove(&self, node: &str) -> Result<()> {
        let masters = self.describe();
        if !masters.iter().any(|master| &*master.node == node) {
            return Err(Error::invalid(format!("master `{node}'"), "the group has none of that name"));
        }
        let staying: Vec<_> = masters.iter().filter(|master| master.voter && &*master.node != node).collect();
        if staying.iter().filter(|master| master.reachable).count() * 2 <= staying.len() {
            return Err(Error::invalid(
                format!("removal of master `{node}'"),
                "no live majority would be left",
            ));
        }
        let (group, node) = (self.clone(), node.to_owned());
        let removed = tokio::spawn(async move { group.replace_members(&node, None).await }).await;
        removed.map_err(|error| Error::Busy { reason: error.to_string() })?
    }

    /// Makes `successor` the only member named `node`, and a voter.
    async fn replace_members(&self, node: &str, successor: Option<MemberId>) -> Result<()> {
        let _changing = self.changing_members.lock().await;
        let others = self.members().into_iter().filter(|(_, (member, votes))| *votes && member.node != node);
        self.change(ChangeMembers::ReplaceAllVoters(others.map(|(id, _)| id).chain(successor).collect()))
            .await?;
        let learners =
            self.members().into_iter().filter(|(_, (member, votes))| !votes && member.node == node);
        let learners: BTreeSet<_> = learners.map(|(id, _)| id).collect();
        if learners.is_empty() { Ok(()) } else { self.change(ChangeMembers::RemoveNodes(learners)).await }
    }

    async fn change(&self, change: ChangeMembers<MemberId, Member>) -> Result<()> {
        match self.raft.change_membership(change, false).await {
            Ok(_) => Ok(()),
            Err(error) if error.forward_to_leader().is_some() => Err(self.not_leader()),
            Err(error) => Err(Error::Busy { reason: error.to_string() }),
        }
    }

    /// The members, as the leader sees them.
    fn describe(&self) -> Vec<admin::Master> {
        let answers = self.raft.metrics().borrow_watched().heartbeat.clone().unwrap_or_default();
        let describe = |(id, (member, voter)): (MemberId, (Member, bool))| {
            let leader = id == *self.raft.node_id();
            let answered =
                answers.get(&id).copied().flatten().is_some_and(|at| at.elapsed() < UNREACHABLE_AFTER);
            let address = self.address_of(&member)?;
            Some(admin::Master {
                node: member.node.into(),
                address,
                voter,
                leader,
                reachable: leader || answered,
            })
        };
        let mut masters: Vec<_> = self.members().into_iter().filter_map(describe).collect();
        masters.sort_by(|a, b| a.node.cmp(&b.node));
        masters
    }

    /// The members that answer, but do not catch up with the present in good time.
    async fn lagging(&self) -> BTreeSet<NodeName> {
        let (asked, goal) = (Types::now(), self.raft.metrics().borrow_watched().last_applied);
        let late = |metrics: &RaftMetrics<Types>| {
            let answers = metrics.heartbeat.iter().flatten().filter(|(id, _)| **id != metrics.id);
            let is_late = |id, answered: &SerdeInstantOf<Types>| {
                let stored = metrics.replication.as_ref().and_then(|stored| *stored.get(id)?);
                answered.elapsed() < UNREACHABLE_AFTER && (**answered < asked || stored < goal)
            };
            let late = answers.filter(|(id, answered)| answered.is_some_and(|at| is_late(*id, &at)));
            let members = late.filter_map(|(id, _)| metrics.membership_config.get_node(id));
            members.map(|member| member.node.as_str().into()).collect::<BTreeSet<NodeName>>()
        };
        let _ = self.raft.trigger().heartbeat().await;
        match self.raft.wait(Some(LAGS_AFTER)).metrics(|now| late(now).is_empty(), "members keep up").await {
            Ok(_) => BTreeSet::new(),
            Err(_) => late(&self.raft.metrics().borrow_watched()),
        }
    }

    /// The members, and what is wrong with any of them or with a master that runs outside the group.
    pub async fn check_members(&self) -> (Vec<admin::Master>, Vec<String>) {
        let (lagging, outsiders) = tokio::join!(self.lagging(), self.outsiders());
        let masters = self.describe();
        let problems =
            masters.chunk_by(|a, b| a.node == b.node).filter_map(|same| problem_of(same, &lagging));
        let problems = problems.chain(outsiders.into_iter().map(problem_of_outsider)).collect();
        (masters, problems)
    }

    /// Lets another lead before this master stops, which spares clients an election.
    pub async fn hand_over(&self) {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let answers = metrics.heartbeat.unwrap_or_default();
        let others = metrics.membership_config.voter_ids().filter(|id| *id != metrics.id);
        let heard = others.filter_map(|id| Some((answers.get(&id).copied()??.elapsed(), id)));
        let successor = heard.min().filter(|(silence, _)| *silence < super::READ_LEASE);
        if let Some((_, successor)) = successor
            && self.raft.trigger().transfer_leader(successor).await.is_ok()
        {
            let _ =
                self.raft.wait(Some(HAND_OVER)).metrics(|now| !now.state.is_leader(), "another leads").await;
        }
    }
}

/// A node has two members while a new one is taking the place of its former self.
fn problem_of(members: &[admin::Master], lagging: &BTreeSet<NodeName>) -> Option<String> {
    let node = &members.first()?.node;
    if members.iter().any(|member| member.reachable && !member.voter) {
        Some(format!("master {node} is copying the metadata from the leader, and votes once it has it all"))
    } else if members.iter().any(|member| !member.reachable) {
        Some(format!("master {node} does not answer; start it, or run `dfs admin remove-master {node}`"))
    } else {
        lagging
            .contains(node)
            .then(|| format!("master {node} lags behind the leader; if that lasts, read its log"))
    }
}

/// One with a log belongs to a group from before a restore, or was removed. One without asks to be let in.
fn problem_of_outsider(Answer { node, progress, .. }: Answer) -> String {
    if progress.last.is_some() {
        format!(
            "master {node} is running but is not a member of the leader's group; \
             to have it join, stop it, empty its dfs-master folder by moving the files aside, and start it"
        )
    } else {
        format!("master {node} is running but has not joined the group yet; if that lasts, read its log")
    }
}

impl Member {
    pub(super) fn of(server: &proto::Server) -> Self {
        Self { node: server.node.to_string(), address: server.address.to_string() }
    }
}
