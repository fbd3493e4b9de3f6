//! Which mr-master is active.
//!
//! The active one holds the lease on a DFS file. The lease's id is its epoch, and every change that it
//! makes is conditional on that lease, so a master that was paused can change nothing when it wakes.
//!
//! The others keep a call open to it. If its process is gone they take the lease at once, on condition that
//! it is still the lease they saw, so only one of them can. If it is merely silent they wait for the lease
//! to expire, since it may be they who are cut off.

use std::sync::Arc;
use std::time::Duration;

use client::{Client, Session};
use proto::auth::Claims;
use proto::job::{ADDRESS_ATTRIBUTE, JobHealth, LEASE_PATH};
use proto::namespace::{Change, FileRef, Outcome};
use proto::units::Millis;
use proto::{Address, DfsPath, Error, Host, LeaseId, PathFault, Result, call};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::history::History;
use crate::master::Master;
use crate::store::DfsStore;

const EPOCH_ATTRIBUTE: &str = "quern.epoch";

/// How long a silent master keeps its lease.
const LEASE_TTL: Duration = Duration::from_secs(6);
/// How often the active master looks whether it has been replaced.
const LEASE_CHECK: Duration = Duration::from_secs(2);
/// The pause between tries for a lease that is still held, or while the DFS is down.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How long a call to the active master is held open.
const STANDBY_WAIT: Duration = Duration::from_secs(1);
/// How long workers get to register with a new master before their work is done again. Those of a dead
/// master notice at once; those of a silent one only when their calls time out.
const HOLD_AFTER_DEATH: Millis = 1000;
const HOLD_AFTER_SILENCE: Millis = 3500;

/// From a standby. Succeeds after [`STANDBY_WAIT`] if the callee still holds the lease.
#[derive(Serialize, Deserialize)]
pub struct StandBy;
call!(StandBy => (), "/master/stand-by", Server, Duration::from_secs(3));

/// This process's part in the cluster, as its routes see it.
#[derive(Clone, Default)]
pub struct Seat(watch::Sender<Role>);

enum Role {
    /// With the error that ended its last term or campaign.
    Standby(Option<Error>),
    /// It holds the lease, and is reading the running jobs back.
    Recovering,
    Active(Arc<Master>),
}

impl Default for Role {
    fn default() -> Self {
        Self::Standby(None)
    }
}

impl Seat {
    pub fn fill(&self, master: Arc<Master>) {
        self.0.send_replace(Role::Active(master));
    }

    pub fn current(&self) -> Option<Arc<Master>> {
        match &*self.0.borrow() {
            Role::Active(master) => Some(master.clone()),
            Role::Standby(_) | Role::Recovering => None,
        }
    }

    /// Waits out a recovery, and refuses on a standby.
    pub async fn master(&self) -> Result<Arc<Master>> {
        _ = self.0.subscribe().wait_for(|role| !matches!(role, Role::Recovering)).await.map(drop);
        self.current().ok_or(Error::NotLeader { leader: None })
    }

    pub async fn health(&self, caller: &Claims) -> JobHealth {
        let inactive = |cause: String| JobHealth::Inactive { cause };
        let master = match &*self.0.borrow() {
            Role::Active(master) => master.clone(),
            Role::Recovering => return inactive("is reading its jobs back from the file system".to_owned()),
            Role::Standby(None) => {
                return inactive("is waiting for its lease from the file system".to_owned());
            }
            Role::Standby(Some(error)) => return inactive(format!("cannot use the file system: {error}")),
        };
        master.health(caller).await
    }

    pub async fn answer_standby(&self) -> Result<()> {
        let mut role = self.0.subscribe();
        match timeout(STANDBY_WAIT, role.wait_for(|role| matches!(role, Role::Standby(_)))).await {
            Ok(_) => Err(Error::NotLeader { leader: None }),
            Err(_still_active) => Ok(()),
        }
    }
}

struct Holder {
    address: Address,
    lease: LeaseId,
}

struct Term {
    session: Arc<Session>,
    lease: LeaseId,
    hold: Millis,
}

struct Candidate<'a> {
    host: &'a Host,
    seat: &'a Seat,
    client: Client,
    path: DfsPath,
    /// False from losing the lease until the new holder has answered. Otherwise two masters that cannot
    /// reach each other would take it in turns.
    may_steal: bool,
}

/// Stands for election, and serves each term that it wins, until the host shuts down.
pub async fn stand(host: &Host, seat: &Seat, history: &History) -> Result<()> {
    let client = Client::from_host(host)?.with_session_ttl(LEASE_TTL);
    let mut candidate = Candidate { host, seat, client, path: LEASE_PATH.parse()?, may_steal: true };
    let terms = async {
        loop {
            let error = candidate.serve_one_term(history).await.err();
            if let Some(error) = &error {
                tracing::warn!(%error, "not the active mr-master");
            }
            seat.0.send_replace(Role::Standby(error));
            candidate.client.close().await;
            sleep(RETRY_PAUSE).await;
        }
    };
    host.shutdown.run_until_cancelled(terms).await;
    seat.0.send_replace(Role::Standby(None));
    Ok(())
}

impl Candidate<'_> {
    async fn serve_one_term(&mut self, history: &History) -> Result<()> {
        let Term { session, lease, hold } = self.campaign().await?;
        self.may_steal = false;
        self.seat.0.send_replace(Role::Recovering);
        let store =
            Arc::new(DfsStore::new(self.client.clone(), self.host.secret.clone(), session.clone(), lease)?);
        let set = |name: &str, value: String| Change::SetAttribute {
            path: self.path.clone(),
            name: name.to_owned(),
            value: Some(value.into()),
        };
        let address = set(ADDRESS_ATTRIBUTE, self.host.server.address.to_string());
        let changes = [[address, set(EPOCH_ATTRIBUTE, lease.to_string())], store.prepare()].concat();
        session.batch(Some(lease), changes).await?;

        let recovered = store.recover(history).await?;
        tracing::info!(epoch = %lease, jobs = recovered.running.len(), "now the active mr-master");
        let hold = if recovered.running.is_empty() { 0 } else { hold };
        let master = Master::start(self.host, lease.0, store, history.clone(), recovered, hold)?;
        self.seat.fill(master.clone());
        tokio::select! {
            () = master.run() => Ok(()),
            () = session.ended() => Err(Error::SessionExpired),
            () = self.replaced(lease) => Err(Error::LeaseLost),
        }
    }

    async fn campaign(&mut self) -> Result<Term> {
        loop {
            let holder = self.holder().await?;
            let gone = match &holder {
                None => false,
                Some(holder) if holder.address == self.host.server.address => true,
                Some(holder) => match self.host.transport.call(&holder.address, &StandBy).await {
                    Ok(()) => {
                        self.may_steal = true;
                        continue;
                    }
                    Err(Error::TimedOut { .. } | Error::Disconnected { .. }) => false,
                    Err(_) => self.may_steal,
                },
            };
            let session = self.client.session().await?;
            let hold = if gone { HOLD_AFTER_DEATH } else { HOLD_AFTER_SILENCE };
            for replacing in [holder.filter(|_| gone).map(|holder| holder.lease), None] {
                if let Some(lease) = self.acquire(&session, replacing).await? {
                    return Ok(Term { session, lease, hold });
                }
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Takes the lease if it is free, or if it is still `replacing`.
    async fn acquire(&self, session: &Session, replacing: Option<LeaseId>) -> Result<Option<LeaseId>> {
        let acquire = Change::Acquire { file: FileRef::Path(self.path.clone()), steal: replacing.is_some() };
        match session.batch(replacing, vec![acquire]).await.map(|mut outcomes| outcomes.pop()) {
            Ok(Some(Outcome::Leased(lease))) => Ok(Some(lease.id)),
            Ok(_) => Err(Error::invalid("reply", "it holds no lease")),
            Err(Error::LeaseLost | Error::Path { fault: PathFault::Leased, .. }) => Ok(None),
            Err(error) if error.is_not_found() => {
                self.client.create_if_missing(&self.path, None).await.map(|()| None)
            }
            Err(error) => Err(error),
        }
    }

    async fn holder(&self) -> Result<Option<Holder>> {
        let attributes = client::if_present(self.client.attributes(&self.path).await)?.unwrap_or_default();
        let text = |name| str::from_utf8(attributes.get(name)?).ok();
        let parse = || {
            let lease = LeaseId(text(EPOCH_ATTRIBUTE)?.parse().ok()?);
            Some(Holder { address: text(ADDRESS_ATTRIBUTE)?.parse().ok()?, lease })
        };
        Ok(parse())
    }

    async fn replaced(&self, ours: LeaseId) {
        loop {
            sleep(LEASE_CHECK).await;
            if self.holder().await.is_ok_and(|holder| holder.is_none_or(|holder| holder.lease != ours)) {
                return;
            }
        }
    }
}
