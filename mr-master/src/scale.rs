//! A measurement: the real master, over real HTTP, with a thousand simulated workers and one huge job.
//!
//! The workers and the store are stand-ins that share the master's process, so its CPU time and memory
//! include theirs. Run it with `cargo test --release -p mr-master --lib -- --ignored --nocapture`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use proto::auth::Secret;
use proto::job::{AttemptId, JobCode, JobId, JobSpec, JobState, Output, Program, Split, SubmitJob, WatchJob};
use proto::rpc::Transport;
use proto::task::Success;
use proto::worker::{Event, Finished, Order, Orders, Poll, Register, Report, WorkerInfo};
use proto::{Address, ChunkId, Host, Result, Server};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::election::Seat;
use crate::history::History;
use crate::master::Master;
use crate::scheduler::Step;
use crate::store::{Recovered, Store, StoredJob, Ticket, Workspace};

const WORKERS: usize = 1000;
const RACKS: usize = 25;
const SLOTS: u32 = 16;
const MAPS: u32 = 200_000;
const REDUCES: u32 = 5000;
/// Short, so that the master is what limits the rate.
const TASK_MS: std::ops::Range<u64> = 200..600;
/// As many as every real task reports.
const COUNTERS: [&str; 4] = ["Input records", "Output records", "Bytes Read", "Bytes Written"];

/// Puts each split on one node of one rack and two of another, and takes a sync's time over each step.
struct SimulatedStore(Vec<Arc<Server>>);

#[async_trait]
impl Store for SimulatedStore {
    async fn create(&self, ticket: Arc<Ticket>, spec: Arc<JobSpec>) -> Result<StoredJob> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut replicas = || {
            let (first, second) = (random.usize(..WORKERS), random.usize(..WORKERS));
            let third = (second + RACKS * random.usize(1..WORKERS / RACKS)) % WORKERS;
            [first, second, third].map(|at| self.0[at].clone()).into()
        };
        let homes = spec.splits.iter().map(|_| replicas()).collect();
        Ok(StoredJob { ticket, spec, homes, generation: 0, parts: Vec::new() })
    }

    fn workspace(&self, _: JobId) -> Result<Workspace> {
        Workspace::at("/work".parse()?)
    }

    async fn apply(&self, _: &Ticket, _: &JobSpec, _: Step) -> Result<()> {
        tokio::time::sleep(Duration::from_millis(5)).await;
        Ok(())
    }

    async fn load(&self, _: JobId) -> Result<Option<(Ticket, JobSpec)>> {
        Ok(None)
    }

    async fn remove_files(&self, _: JobId) -> Result<()> {
        Ok(())
    }

    async fn forget(&self, _: JobId) -> Result<()> {
        Ok(())
    }
}

/// What the simulated workers share.
#[derive(Default)]
struct Fleet {
    registered: AtomicU32,
    maps_served: AtomicU32,
    maps_done: CancellationToken,
}

/// An attempt that has all its input.
struct Running {
    attempt: AttemptId,
    elapsed_ms: u64,
    ends: Instant,
}

impl Running {
    fn start(attempt: AttemptId) -> Self {
        let elapsed_ms = fastrand::u64(TASK_MS);
        Self { attempt, elapsed_ms, ends: Instant::now() + Duration::from_millis(elapsed_ms) }
    }

    fn finish(self) -> Event {
        let mut success = Success::default();
        for name in COUNTERS {
            success.counters.add("Map-Reduce Framework", name, 1 << 20);
        }
        let Self { attempt, elapsed_ms, .. } = self;
        Event::Finished(Box::new(Finished { attempt, outcome: Ok(success), elapsed_ms }))
    }
}

/// One timer serves all of a worker's slots, since whatever the stand-ins spend is lost to the master.
async fn next_endings(
    running: &mut Vec<Running>,
    started: &mut mpsc::UnboundedReceiver<Running>,
) -> Vec<Event> {
    loop {
        running.extend(std::iter::from_fn(|| started.try_recv().ok()));
        let now = Instant::now();
        match running.iter().map(|task| task.ends).min() {
            Some(next) if next <= now => {
                return running.extract_if(.., |task| task.ends <= now).map(Running::finish).collect();
            }
            Some(next) => running.extend(timeout_at(next, started.recv()).await.ok().flatten()),
            None => running.extend(started.recv().await),
        }
    }
}

async fn run_worker(
    server: Arc<Server>,
    transport: Transport,
    master: Address,
    fleet: Arc<Fleet>,
) -> Result<()> {
    let Server { node, rack, address } = (*server).clone();
    let worker =
        WorkerInfo { node, rack, address, incarnation: fastrand::u64(..), slots: SLOTS, admins_only: false };
    let (jobs, running, finished, cached) = Default::default();
    let session =
        transport.call(&master, &Register { worker, epoch: 0, jobs, running, finished, cached }).await?;
    fleet.registered.fetch_add(1, Ordering::Relaxed);
    let (start, mut started) = mpsc::unbounded_channel();
    let received = AtomicU64::new(0);
    let obey = |orders: Orders| {
        for order in orders.unseen(&received) {
            match order {
                Order::Launch(map) if map.split.is_some() => _ = start.send(Running::start(map.attempt)),
                Order::Launch(reduce) => {
                    let (maps_done, start) = (fleet.maps_done.clone().cancelled_owned(), start.clone());
                    tokio::spawn(maps_done.map(move |()| _ = start.send(Running::start(reduce.attempt))));
                }
                Order::Serve(_) if fleet.maps_served.fetch_add(1, Ordering::Relaxed) + 1 == MAPS => {
                    fleet.maps_done.cancel();
                }
                _ => {}
            }
        }
    };
    let poll = async {
        loop {
            obey(
                transport
                    .call(&master, &Poll { session, received: received.load(Ordering::Relaxed) })
                    .await?,
            );
        }
    };
    let report = async {
        let mut running = Vec::new();
        loop {
            let events = next_endings(&mut running, &mut started).await;
            let received = received.load(Ordering::Relaxed);
            obey(transport.call(&master, &Report { session, received, events }).await?);
        }
    };
    tokio::select! { ended = poll => ended, ended = report => ended }
}

fn huge_job() -> JobSpec {
    let split = |index: u32| Split {
        payload: vec![0; 250].into(),
        label: format!("/logs/2027/01/{index:08}.log:0+67108864"),
        bytes: 64 << 20,
        chunks: vec![(ChunkId(index.into()), 64 << 20)],
        cache_key: None,
    };
    let (settings, shared, files, name, pinned, inputs) = Default::default();
    let code =
        JobCode { program: Program::Builtin("simulated".into()), settings, reduces: REDUCES, shared, files };
    JobSpec { name, code, splits: (0..MAPS).map(split).collect(), pinned, inputs, output: Output::Scratch }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a measurement, for a release build on a quiet machine"]
async fn a_thousand_workers() -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let (host, listener) = Host::on_loopback("master", Default::default(), Secret::generate()?, Vec::new())?;
    let address = &host.server.address;
    let server = |at| Server {
        node: format!("n{at}").into(),
        rack: format!("r{}", at % RACKS),
        address: address.clone(),
    };
    let servers: Vec<_> = (0..WORKERS).map(server).map(Arc::new).collect();

    let store = Arc::new(SimulatedStore(servers.clone()));
    let master = Master::start(&host, 1, store, History::in_memory(), Recovered::default(), 0)?;
    let (seat, shutdown) = (Seat::default(), host.shutdown.clone());
    seat.fill(master.clone());
    let routes = crate::routes::all(&host, seat);
    tokio::spawn(async move { tokio::join!(listener.serve(routes, &shutdown), master.run()) });

    let fleet = Arc::new(Fleet::default());
    let mut workers = tokio::task::JoinSet::new();
    for (server, started) in servers.into_iter().zip(1..) {
        workers.spawn(run_worker(
            server,
            Transport::new(host.transport.token())?,
            address.clone(),
            fleet.clone(),
        ));
        while fleet.registered.load(Ordering::Relaxed) + 20 < started {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    let submitted = Instant::now();
    let job = host.transport.call(address, &SubmitJob { request: 1, spec: huge_job() }).await?;
    let admitted = Instant::now();
    let report = loop {
        if let Some(ended) = workers.try_join_next() {
            ended.unwrap()?;
        }
        let report = host.transport.call(address, &WatchJob { job, wait_ms: 200 }).await?;
        if report.state.has_ended() {
            break report;
        }
    };
    let seconds = admitted.elapsed().as_secs_f64();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    println!("simulated: {WORKERS} workers of {SLOTS} slots, {MAPS} maps, {REDUCES} reduces");
    println!("submission: {:.2} s; run: {seconds:.2} s", (admitted - submitted).as_secs_f64());
    println!("placements a second: {:.0}", f64::from(report.attempts.total) / seconds);
    println!("node-local: {:.2}%", 100.0 * f64::from(report.maps.node_local) / f64::from(MAPS));
    println!("backups: {}", report.attempts.backup);
    println!("peak memory:{}", status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap());
    assert_eq!((report.state, report.maps.done, report.reduces.done), (JobState::Succeeded, MAPS, REDUCES));
    Ok(())
}
