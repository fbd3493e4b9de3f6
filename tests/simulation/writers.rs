//! Clients that replace, copy and remove files, and producers that append records to one shared file.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use proto::chunk::{Writable, Written};
use proto::master::Batch;
use proto::namespace::{Change, Content, Existing, FileRef, Lease, Outcome, Producer, Properties};
use proto::{DfsPath, Error, Result, SessionId};

use crate::chunkservers::place_of;
use crate::masters::{self, CHUNK_SIZE, MASTERS};
use crate::world::{Machine, Sabotage, Sim, server_rights};

pub const CLIENTS: usize = 4;
pub const RECORDS: &str = "/records";
/// Short enough that a partition can outlast it.
const SESSION_TTL: Duration = Duration::from_secs(4);

/// What a writer has been told.
#[derive(Default)]
pub struct Account {
    /// Its files, each with all that it may hold: more than one thing after a change with an unknown outcome.
    pub files: Vec<(DfsPath, Vec<Option<Vec<u8>>>)>,
    /// Its records, and whether each was acknowledged.
    pub records: Vec<(String, bool)>,
}

/// An account for each writer that has ended.
pub type Accounts = Rc<RefCell<Vec<Account>>>;

struct Session {
    sim: Sim,
    me: Machine,
    id: SessionId,
    sequence: Cell<u64>,
}

pub fn start(sim: &Sim) -> Accounts {
    let accounts = Accounts::default();
    for client in 0..CLIENTS {
        let (sim, accounts) = (sim.clone(), accounts.clone());
        sim.clone().spawn(async move {
            let account =
                if client % 2 == 0 { keep_files(&sim, client).await } else { produce(&sim, client).await };
            accounts.borrow_mut().push(account);
        });
    }
    accounts
}

/// Sends a request to one master after another until one gives a final answer.
async fn ask<T>(
    sim: &Sim,
    me: Machine,
    handler: impl AsyncFn(&Sim, usize) -> Result<T> + Clone + 'static,
) -> Result<T> {
    loop {
        let master = if sim.mishap(6) { sim.pick(0..MASTERS) } else { sim.world().group.leader };
        let handler = handler.clone();
        match sim.call(me, Machine::Master(master), async move |sim: &Sim| handler(sim, master).await).await {
            Err(error) if error.is_transient() => sim.idle(50..300).await,
            answer => return answer,
        }
    }
}

fn create(path: &DfsPath, content: Vec<Content>, existing: Existing) -> Change {
    Change::Create {
        path: path.clone(),
        content,
        properties: Properties::default(),
        existing,
        parents: false,
    }
}

impl Session {
    async fn open(sim: &Sim, client: usize) -> Self {
        let me = Machine::Client(client);
        let open = async |sim: &Sim, master| {
            let admit = |core: &mut dfs_master::Core, _| {
                core.open_session(&server_rights(), SESSION_TTL).map(|(id, command)| (command, id))
            };
            masters::propose(sim, master, admit).await
        };
        Self { sim: sim.clone(), me, id: ask(sim, me, open).await.unwrap().1, sequence: Cell::new(0) }
    }

    async fn change(&self, change: Change) -> Result<Outcome> {
        let sequence = self.sequence.replace(self.sequence.get() + 1);
        let batch = Batch {
            session: self.id,
            sequence,
            oldest_pending: sequence,
            fence: None,
            changes: vec![change],
        };
        let send = async move |sim: &Sim, master| masters::batch(sim, master, batch.clone()).await;
        Ok(ask(&self.sim, self.me, send).await?.remove(0))
    }

    async fn write_new(&self, bytes: &[u8]) -> Result<Written> {
        let mut avoid = Vec::new();
        loop {
            let allocate = Change::Allocate { count: 1, replication: 3, near: None, avoid: avoid.clone() };
            let Outcome::Allocated(chunks) = self.change(allocate).await? else { unreachable!() };
            match self.write(&chunks[0], bytes).await {
                Ok(written) => return Ok(written),
                Err(failed) => avoid.push(failed),
            }
        }
    }

    /// Fails with the replica that did not take the bytes.
    async fn write(&self, target: &Writable, bytes: &[u8]) -> Result<Written, proto::NodeName> {
        let &Writable { chunk, version, offset, .. } = target;
        let before = {
            let mut world = self.sim.world();
            let sent = world.sent.entry(chunk).or_default();
            sent.extend(bytes);
            sent.len() - bytes.len()
        };
        assert!(before as u64 == offset, "each offset is written once: chunk {chunk} at {offset}");
        for server in &target.chain {
            let (at, bytes) = (place_of(server), bytes.to_vec());
            let write = async move |sim: &Sim| {
                sim.world().chunkservers[at].store()?.write(chunk, version, offset, &bytes)
            };
            self.sim.call(self.me, Machine::Chunkserver(at), write).await.map_err(|_| server.node.clone())?;
        }
        Ok(target.written(offset + bytes.len() as u64))
    }

    async fn put(&self, path: &DfsPath, bytes: &[u8]) -> Result<Outcome> {
        let mut content = Vec::new();
        for piece in bytes.chunks(CHUNK_SIZE as usize) {
            content.push(Content::Written(self.write_new(piece).await?));
        }
        self.change(create(path, content, Existing::Replace)).await
    }

    async fn take_lease(&self) -> Result<Box<Lease>> {
        match self.change(Change::Acquire { file: FileRef::Path(RECORDS.parse()?), steal: true }).await? {
            Outcome::Leased(lease) => Ok(lease),
            _ => unreachable!(),
        }
    }

    /// What the chunkserver that orders records does with one. It may stall while another takes over.
    async fn hold_record(&self, producer: Producer, number: u64, record: &str) -> Result<()> {
        let lease = self.take_lease().await?;
        if lease.producers.iter().any(|(other, count)| *other == producer && *count > number) {
            return Ok(());
        }
        let in_tail = match &lease.tail {
            Some(tail) => self.write(tail, record.as_bytes()).await.ok(),
            None => None,
        };
        let written = match in_tail {
            Some(written) => written,
            None => self.write_new(record.as_bytes()).await?,
        };
        if self.sim.mishap(6) {
            self.sim.idle(0..2500).await;
        }
        let commit = |lease: &Lease| Change::Extend {
            lease: lease.id,
            offset: lease.status.length,
            written: written.clone(),
            producers: vec![(producer, number + 1)],
        };
        let mut committed = self.change(commit(&lease)).await;
        if committed == Err(Error::LeaseLost) && self.sim.world().sabotage == Some(Sabotage::NoFence) {
            committed = self.change(commit(&*self.take_lease().await?)).await;
        }
        committed?;
        drop(self.change(Change::Release { lease: lease.id, clean: true }).await);
        Ok(())
    }
}

async fn keep_files(sim: &Sim, client: usize) -> Account {
    let mut files: Vec<(DfsPath, _)> =
        (0..3).map(|n| (format!("/{client}-{n}").parse().unwrap(), vec![None])).collect();
    let mut session = Session::open(sim, client).await;
    while sim.is_stormy() {
        let at = sim.pick(0..files.len());
        let (path, (other, others)) = (files[at].0.clone(), files[(at + 1) % files.len()].clone());
        let (reply, after) = match sim.pick(0..8) {
            0 => {
                let remove =
                    Change::Remove { path, recursive: false, to_trash: sim.mishap(2), missing_ok: true };
                (session.change(remove).await, vec![None])
            }
            1 => {
                let copy = Change::Copy {
                    from: other,
                    to: path,
                    existing: Existing::Replace,
                    preserve: false,
                    read_only: false,
                };
                (session.change(copy).await, others)
            }
            2 => {
                let properties =
                    Properties { replication: Some(sim.pick(2..5) as u8), ..Properties::default() };
                (session.change(Change::Set { path, properties }).await, files[at].1.clone())
            }
            _ => {
                let mut bytes = vec![0; sim.pick(0..2 * CHUNK_SIZE as usize)];
                sim.world().random.fill(&mut bytes);
                (session.put(&path, &bytes).await, vec![Some(bytes)])
            }
        };
        match reply {
            Ok(_) => files[at].1 = after,
            Err(Error::SessionExpired) => {
                files[at].1.extend(after);
                session = Session::open(sim, client).await;
            }
            Err(_) => {}
        }
        sim.idle(0..1500).await;
    }
    Account { files, ..Account::default() }
}

/// Sends each record to one new holder after another until one acknowledges it, or its own session ends.
async fn produce(sim: &Sim, client: usize) -> Account {
    let mut records = Vec::new();
    while sim.is_stormy() {
        let session = Session::open(sim, client).await;
        let producer = Producer { session: session.id, stream: 0 };
        let keep_alive = create(&RECORDS.parse().unwrap(), Vec::new(), Existing::Refuse);
        for number in (0..).take_while(|_| sim.is_stormy()) {
            let (record, acknowledged) = (format!("{client}-{}\n", records.len()), Rc::new(Cell::new(false)));
            while !acknowledged.get()
                && session.change(keep_alive.clone()).await != Err(Error::SessionExpired)
            {
                sim.spawn(attempt(sim.clone(), producer, number, record.clone(), acknowledged.clone()));
                sim.idle(300..1500).await;
            }
            records.push((record, acknowledged.get()));
            if !acknowledged.get() {
                break;
            }
        }
    }
    Account { records, ..Account::default() }
}

async fn attempt(sim: Sim, producer: Producer, number: u64, record: String, acknowledged: Rc<Cell<bool>>) {
    let holder = Session::open(&sim, sim.pick(0..CLIENTS)).await;
    let held = holder.hold_record(producer, number, &record).await;
    let reply_lost = sim.mishap(8);
    if held.is_ok() && !reply_lost {
        acknowledged.set(true);
    }
}
