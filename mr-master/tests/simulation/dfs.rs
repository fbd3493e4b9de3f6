//! A production dfs-master core, which the production job store reaches through the production client.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use client::Client;
use dfs_master::{Command, Config, Core, Done, FileSystem, Position, Proposal};
use futures_util::FutureExt;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use mr_master::store::DfsStore;
use parking_lot::Mutex;
use proto::auth::{Claims, Secret};
use proto::master::{
    Batch, CheckOutput, CloseSession, GetAttributes, GetDefaults, GetManyAttributes, List, OpenSession, Stat,
};
use proto::namespace::{Change, FileRef, Outcome};
use proto::rpc::{Leader, Routes, Transport};
use proto::{ClusterId, DfsPath, Error, Host, LeaseId, Result, Server};
use tokio::runtime::Runtime;

const SECRET: Secret = Secret::from_bytes([1; 32]);
const LEASE: &str = "/lease";

pub struct Dfs {
    /// A server's, with a session of its own.
    pub client: Client,
    master: Master,
    runtime: Runtime,
}

/// What befalls every batch.
#[derive(Clone, Copy, PartialEq)]
pub enum Outage {
    RequestsLost,
    RepliesLost,
}

type Master = Arc<Mutex<State>>;

struct State {
    core: Core,
    index: u64,
    outage: Option<Outage>,
}

impl State {
    fn commit(&mut self, command: Command) -> Result<Vec<Done>> {
        self.index += 1;
        self.core.apply(
            Position { term: 1, index: self.index },
            Proposal { now: 0, operator: None, command },
            0,
        )
    }

    fn batch(&mut self, caller: Claims, batch: Batch) -> Result<Vec<Outcome>> {
        let lost = || Error::Busy { reason: "no answer".to_owned() };
        if self.outage == Some(Outage::RequestsLost) {
            return Err(lost());
        }
        let (command, allocations) = self.core.admit(caller, batch, 0)?;
        let outcomes = self.commit(command).and_then(|done| self.core.complete(done, &allocations, 0));
        if self.outage.is_some() { Err(lost()) } else { outcomes }
    }
}

impl Dfs {
    pub fn new() -> Self {
        let mut state = State { core: Core::new(Config::default(), SECRET, 1), index: 0, outage: None };
        state.core.replace(Position::default(), FileSystem::new(ClusterId(1), 0), Vec::new(), 0);
        let claim = state.core.claim();
        state.commit(claim).unwrap();
        state.core.lead(1, 0);
        let master = Arc::new(Mutex::new(state));

        let server = Server { node: "m1".into(), rack: "r1".into(), address: "localhost:1".parse().unwrap() };
        let host = Host::new(server, "unused".into(), SECRET, Vec::new()).unwrap();
        let service =
            TowerToHyperService::new(Router::from(routes(host.routes(master.clone()))).with_state(()));
        let network = move |_, request| service.call(request).map(|response| Ok(response.unwrap())).boxed();
        let transport = Transport::over(Arc::new(network), host.transport.token()).unwrap();
        let leader = Leader::new(transport, vec![host.server.address]).with_patience(Duration::ZERO);

        // Nothing sleeps, so this clock never moves and no session expires.
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let dfs = Self { client: Client::from_leader(leader).unwrap(), master, runtime };
        dfs.wait(dfs.client.create_if_missing(&LEASE.parse().unwrap(), None)).unwrap();
        dfs
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    pub fn set_outage(&self, outage: Option<Outage>) {
        self.master.lock().outage = outage;
    }

    /// The store of a new mr-master, which takes the lease from the last.
    pub fn elect(&self) -> (DfsStore, LeaseId) {
        let client = self.client.with_session_ttl(Duration::from_secs(6));
        let acquire = Change::Acquire { file: FileRef::Path(LEASE.parse().unwrap()), steal: true };
        let Ok(Outcome::Leased(lease)) = self.wait(client.change(acquire)) else { panic!("no lease") };
        let store = self.store_of(client, lease.id);
        self.apply(store.prepare().into());
        (store, lease.id)
    }

    pub fn store_of(&self, client: Client, lease: LeaseId) -> DfsStore {
        let session = self.wait(client.session()).unwrap();
        DfsStore::new(client, SECRET, session, lease).unwrap()
    }

    pub fn apply(&self, changes: Vec<Change>) {
        self.wait(self.client.batch(None, changes)).unwrap();
    }

    /// Reads the metadata, with no request.
    pub fn inspect<T>(&self, read: impl FnOnce(&FileSystem, &Claims) -> T) -> T {
        read(self.master.lock().core.fs(), self.client.claims())
    }

    pub fn children(&self, dir: &DfsPath) -> Vec<DfsPath> {
        let list =
            List { path: dir.clone(), recursive: false, with_extents: false, after: None, limit: 5000 };
        let page = self.inspect(|fs, caller| fs.list(caller, &list)).unwrap();
        page.entries.into_iter().map(|entry| entry.path).collect()
    }
}

fn routes(routes: Routes<Master>) -> Routes<Master> {
    routes
        .call(async |master: Master, caller, batch: Batch| master.lock().batch(caller, batch))
        .call(async |master: Master, _, GetDefaults| Ok(master.lock().core.defaults()))
        .call(async |master: Master, caller, OpenSession { ttl }| {
            let mut master = master.lock();
            let (session, command) = master.core.open_session(&caller, ttl)?;
            master.commit(command).map(|_| (session, master.core.defaults()))
        })
        .call(async |master: Master, _, CloseSession(session)| {
            master.lock().commit(Command::EndSessions(vec![session])).map(drop)
        })
        .call(async |master: Master, caller, Stat(paths)| {
            Ok(paths.iter().map(|path| master.lock().core.fs().stat(&caller, path)).collect())
        })
        .call(async |master: Master, caller, output: CheckOutput| {
            master.lock().core.fs().check_output(&caller, &output)
        })
        .call(async |master: Master, caller, list: List| master.lock().core.list(&caller, &list, 0))
        .call(async |master: Master, caller, GetAttributes(path)| {
            master.lock().core.fs().attributes(&caller, &path)
        })
        .call(async |master: Master, caller, GetManyAttributes(paths)| {
            Ok(paths.iter().map(|path| master.lock().core.fs().attributes(&caller, path).ok()).collect())
        })
}
