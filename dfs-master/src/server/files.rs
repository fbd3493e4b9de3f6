//! The calls of clients and other servers.

use proto::auth::Claims;
use proto::heartbeat::{Heartbeat, HeartbeatReply};
use proto::job::Provenance;
use proto::master::{
    Batch, CheckAccess, CheckOutput, CloseSession, GetAttributes, GetDefaults, GetManyAttributes, GetSpace,
    KeepAlive, List, ListTrash, Locate, MAX_LOOKUPS, Open, OpenRecords, OpenSession, ReportDamage, Stat,
    Summarize,
};
use proto::namespace::{Attributes, Outcome};
use proto::rpc::Routes;
use proto::units::Millis;
use proto::{DfsPath, Error, Result};

use super::Master;
use crate::Core;
use crate::fs::Command;

/// Extents that are located under one hold of the lock.
const LOCATE_STEP: usize = 2_000;
/// Paths in one request for attributes.
const MAX_PATHS: usize = 100_000;

pub fn routes(routes: Routes<Master>) -> Routes<Master> {
    routes
        .call(batch)
        .call(heartbeat)
        .call(many_attributes)
        .call(|master: Master, caller, Stat(paths)| async move {
            limit_paths(&paths, MAX_LOOKUPS)?;
            master
                .read_files(&caller, |core, _| {
                    Ok(paths.iter().map(|path| core.fs.stat(&caller, path)).collect())
                })
                .await
        })
        .call(|master: Master, caller, Open(paths)| async move {
            limit_paths(&paths, MAX_LOOKUPS)?;
            master.read_files(&caller, |core, now| core.open_many(&caller, paths, now)).await
        })
        .call(|master: Master, caller, list: List| async move {
            master.read_files(&caller, |core, now| core.list(&caller, &list, now)).await
        })
        .call(|master: Master, caller, Locate(extents)| async move {
            let mut located = Vec::with_capacity(extents.len());
            for step in extents.chunks(LOCATE_STEP) {
                located.extend(master.read_files(&caller, |core, now| core.locate(step, now)).await?);
                tokio::task::yield_now().await;
            }
            Ok(located)
        })
        .call(|master: Master, caller, Summarize(path)| async move {
            master.read_files(&caller, |core, _| core.fs.summarize(&caller, &path)).await
        })
        .call(|master: Master, caller, GetAttributes(path)| async move {
            let attributes = master.read_files(&caller, |core, _| core.fs.attributes(&caller, &path)).await?;
            Ok(Provenance::redact(attributes, &caller))
        })
        .call(|master: Master, caller, CheckAccess { path, bits }| async move {
            master.read_files(&caller, |core, _| core.fs.check_access(&caller, &path, bits)).await
        })
        .call(|master: Master, caller, output: CheckOutput| async move {
            master.read_files(&caller, |core, _| core.fs.check_output(&caller, &output)).await
        })
        .call(|master: Master, caller, ListTrash { first }| async move {
            master.read_files(&caller, |core, _| Ok(core.fs.list_trash(&caller, first))).await
        })
        .call(|master: Master, caller, GetSpace| async move {
            master.read(&caller, |core, _| Ok(core.replicas.space())).await
        })
        .call(|master: Master, caller, GetDefaults| async move {
            master.read(&caller, |core, _| Ok(core.defaults())).await
        })
        .call(|master: Master, caller, open: OpenRecords| async move {
            master.group.confirm().await?;
            master.direct(&caller, |core, now| {
                core.check_fresh(now)?;
                core.open_records(&caller, &open, now)
            })
        })
        .call(|master: Master, caller, ReportDamage { chunk, node }| async move {
            master.order(&caller, |replicas| replicas.suspect(chunk, &node))
        })
        .call(|master: Master, caller, OpenSession { ttl }| async move {
            let (session, command) = master.direct(&caller, |core, _| core.open_session(&caller, ttl))?;
            master.note_token(&caller).await;
            master.group.propose(command).await?;
            Ok((session, master.shared.core.read().defaults()))
        })
        .call(|master: Master, caller, KeepAlive(session)| async move {
            master.group.confirm().await?;
            master.direct(&caller, |core, now| core.keep_alive(&caller, session, now))
        })
        .call(|master: Master, caller, CloseSession(session)| async move {
            match master.read(&caller, |core, _| core.fs.check_session(&caller, session)).await {
                Ok(()) => master.group.propose(Command::EndSessions(vec![session])).await.map(drop),
                Err(Error::SessionExpired) => Ok(()),
                Err(error) => Err(error),
            }
        })
}

impl Master {
    /// As [`Master::read`], but refuses while the metadata may be outdated. Operators' calls go on, to put that right.
    async fn read_files<T>(
        &self,
        caller: &Claims,
        read: impl FnOnce(&Core, Millis) -> Result<T>,
    ) -> Result<T> {
        self.read(caller, |core, now| core.check_fresh(now).and_then(|()| read(core, now))).await
    }
}

async fn heartbeat(master: Master, _: Claims, beat: Heartbeat) -> Result<HeartbeatReply> {
    let _turn = if beat.slice.is_some() { Some(master.reporting.lock().await) } else { None };
    let reply = master.shared.change(|core, now| core.heartbeat(&beat, now));
    if !beat.finished.is_empty() {
        master.shared.work.notify_one();
    }
    reply
}

async fn many_attributes(
    master: Master,
    caller: Claims,
    GetManyAttributes(paths): GetManyAttributes,
) -> Result<Vec<Option<Attributes>>> {
    limit_paths(&paths, MAX_PATHS)?;
    let of = |core: &Core, path| match core.fs.attributes(&caller, path) {
        Err(error) if error.is_not_found() => Ok(None),
        found => found.map(Some),
    };
    let all: Vec<_> =
        master.read_files(&caller, |core, _| paths.iter().map(|path| of(core, path)).collect()).await?;
    Ok(all.into_iter().map(|found| Some(Provenance::redact(found?, &caller))).collect())
}

fn limit_paths(paths: &[DfsPath], most: usize) -> Result<()> {
    if paths.len() > most { Err(Error::over_limit("the number of paths in a request", most)) } else { Ok(()) }
}

async fn batch(master: Master, caller: Claims, mut batch: Batch) -> Result<Vec<Outcome>> {
    let (command, allocations) = master.shared.change(|core, now| {
        master.check_leading(core, &caller)?;
        core.check_fresh(now)?;
        core.update_rights(&mut batch);
        core.admit(caller, batch, now)
    })?;
    let done = master.group.propose(command).await?;
    master.shared.change(|core, now| core.complete(done, &allocations, now))
}
