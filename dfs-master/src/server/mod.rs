//! The shell: HTTP, Raft and the clock around the core.

mod admin;
mod bulletins;
mod files;
mod users;

use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use proto::admin::Health;
use proto::auth::Claims;
use proto::rpc::Listener;
use proto::units::Millis;
use proto::{Error, Host, Result};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::bulletins::Subscribers;
use crate::raft::{self, Group, Shared};
use crate::replicas::Replicas;
use crate::{Config, Core};

/// How often the core is told the time when it has nothing else to do.
const TICK: Duration = Duration::from_millis(500);

/// What every handler gets.
#[derive(Clone)]
struct Master(Arc<Parts>);

struct Parts {
    host: Host,
    group: Group,
    shared: Arc<Shared>,
    /// Wakes requests that wait for the cluster to change.
    changed: Notify,
    subscribers: Subscribers,
    /// Slices of full reports queue for this, so that a thousand of them do not hold up every other request.
    reporting: tokio::sync::Mutex<()>,
    /// The last count of a large cluster's chunks, and when it was taken.
    health: Mutex<Option<(Health, Millis)>>,
}

/// Runs a master until its host shuts down, its files cannot be written, or they are damaged and it cannot heal.
pub async fn serve(host: Host, listener: Listener, mut config: Config) -> Result<()> {
    config.check()?;
    let mut recoveries = 0;
    loop {
        let mut running = pin!(run(host.clone(), listener.try_clone()?, config.clone()));
        let Some(ended) = host.shutdown.run_until_cancelled(&mut running).await else {
            // Callers must be refused, and not left queueing, while the last requests finish.
            drop(listener);
            return running.await.map(drop);
        };
        match ended.map_err(name_full_disk)? {
            Ended::ShutDown => return Ok(()),
            Ended::Damaged(damage) if recoveries >= raft::KEPT_DAMAGED => {
                return Err(raft::with_next_step(damage, "this keeps happening, so replace the disk"));
            }
            Ended::Damaged(damage) => {
                let set_aside = raft::set_aside_once_led(&host, listener.try_clone()?, damage);
                let Some(set_aside) = host.shutdown.run_until_cancelled(set_aside).await else {
                    return Ok(());
                };
                set_aside.map_err(name_full_disk)?;
                config.found = false;
                recoveries += 1;
            }
            Ended::Repaired => {}
        }
    }
}

enum Ended {
    ShutDown,
    Damaged(Error),
    /// The files were damaged, and are sound again.
    Repaired,
}

impl Ended {
    fn by(error: Error) -> Result<Self> {
        if raft::is_damage(&error) { Ok(Self::Damaged(error)) } else { Err(error) }
    }
}

fn name_full_disk(error: Error) -> Error {
    match error.io_kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            raft::with_next_step(error, "the disk is full, so free some of it and start this master again")
        }
        _ => error,
    }
}

/// Runs one member of the group, on the files that are there now.
async fn run(host: Host, listener: Listener, config: Config) -> Result<Ended> {
    let found = config.found;
    let shared = Shared::new(Core::new(config, host.secret.clone(), fastrand::u64(..)), &host.dir);
    let start = Group::start(host.clone(), listener.try_clone()?, shared.clone(), found);
    let group = match host.shutdown.run_until_cancelled(start).await {
        Some(Ok(group)) => group,
        Some(Err(error)) => return Ended::by(error),
        None => return Ok(Ended::ShutDown),
    };
    let parts = Parts {
        host: host.clone(),
        group: group.clone(),
        shared,
        changed: Notify::new(),
        subscribers: Subscribers::default(),
        reporting: tokio::sync::Mutex::new(()),
        health: Mutex::new(None),
    };
    let master = Master(Arc::new(parts));
    let routes = host.routes(master.clone()).call(bulletins::await_bulletin);
    let routes = raft::routes(admin::routes(users::routes(files::routes(routes))));

    let closing = CancellationToken::new();
    let lifetime = async {
        host.shutdown.run_until_cancelled(group.join()).await;
        host.shutdown.cancelled().await;
        group.hand_over().await;
        closing.cancel();
        std::future::pending().await
    };
    let result = tokio::select! {
        served = listener.serve(routes, &closing) => served,
        failure = group.follow_elections() => Err(failure),
        failure = group.watch_files() => Err(failure),
        never = master.do_chores() => never,
        never = lifetime => never,
    };
    if result.is_ok() {
        group.scrub_before_stopping().await;
    }
    let is_repaired = group.stop().await;
    match result {
        Ok(()) => Ok(Ended::ShutDown),
        Err(_) if is_repaired => Ok(Ended::Repaired),
        Err(error) => Ended::by(error),
    }
}

impl std::ops::Deref for Master {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl From<Master> for Group {
    fn from(master: Master) -> Self {
        master.group.clone()
    }
}

impl Master {
    async fn do_chores(&self) -> Result<()> {
        loop {
            let commands = self.shared.change(Core::tick);
            // The core asks again for whatever did not get through.
            let proposals = join_all(commands.into_iter().map(|command| self.group.propose(command)));
            if tokio::time::timeout(TICK, proposals)
                .await
                .is_ok_and(|replies| replies.iter().any(Result::is_err))
            {
                tokio::time::sleep(TICK).await;
            }
            self.group.compact().await;
            self.changed.notify_waiters();
            let _ = tokio::time::timeout(TICK, self.shared.work.notified()).await;
            tokio::task::yield_now().await;
        }
    }

    fn check_leading(&self, core: &Core, caller: &Claims) -> Result<()> {
        if core.leading_term().is_none() {
            return Err(self.group.not_leader());
        }
        if core.has_current_rights(caller)? {
            return Ok(());
        }
        self.host.heed(&core.bulletin());
        Err(Error::Busy { reason: format!("the rights of {} have just changed", caller.user) })
    }

    /// Reads the core once it is known to be current.
    async fn read<T>(&self, caller: &Claims, read: impl FnOnce(&Core, Millis) -> Result<T>) -> Result<T> {
        self.group.confirm().await?;
        // Grants are dated by the wall clock, which may have stepped since the core last changed.
        if self.shared.core.read().wall_offset() != self.shared.clock.wall_offset() {
            self.shared.change(|_, _| ());
        }
        self.note_token(caller).await;
        let core = self.shared.core.read();
        self.check_leading(&core, caller)?;
        read(&core, self.shared.clock.now())
    }

    /// Changes what the leader keeps in memory.
    fn direct<T>(&self, caller: &Claims, direct: impl FnOnce(&mut Core, Millis) -> Result<T>) -> Result<T> {
        self.shared.change(|core, now| self.check_leading(core, caller).and_then(|()| direct(core, now)))
    }

    /// Sets the leader some background work.
    fn order(&self, caller: &Claims, order: impl FnOnce(&mut Replicas)) -> Result<()> {
        self.direct(caller, |core, _| {
            order(&mut core.replicas);
            self.shared.work.notify_one();
            Ok(())
        })
    }

    /// Waits up to `patience` for a condition, looking again at each `change`, and says whether it holds.
    async fn wait(
        &self,
        caller: &Claims,
        change: &Notify,
        patience: Duration,
        holds: impl Fn(&Core) -> bool,
    ) -> Result<bool> {
        let deadline = tokio::time::Instant::now() + patience;
        loop {
            let changed = change.notified();
            if self.read(caller, |core, _| Ok(holds(core))).await? {
                return Ok(true);
            }
            let woken =
                self.host.shutdown.run_until_cancelled(tokio::time::timeout_at(deadline, changed)).await;
            if !matches!(woken, Some(Ok(()))) {
                return Ok(false);
            }
        }
    }
}
