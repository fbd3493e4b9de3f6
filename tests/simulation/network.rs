//! Carries the production transport's requests to the production routes, or fails to.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::response::Response;
use futures_util::{FutureExt, StreamExt, stream};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use proto::chunk::{AppendRecords, ReadChunk, WriteChunk, WriteSmall};
use proto::frame::cut_short;
use proto::heartbeat::Heartbeat;
use proto::master::Batch;
use proto::rpc::{Body, Leader, Request as _, Transport};
use proto::{Address, Error, Host, Result, Server};
use tokio_util::sync::CancellationToken;

use crate::masters::MASTERS;
use crate::world::{Bug, SECRET, Sim};

/// The longest that a request may be on its way, in milliseconds.
pub const MAX_DELAY: usize = 3000;

/// In each run, one of these has far more than its share of trouble.
const ROUTES: [&str; 6] = [
    AppendRecords::ROUTE,
    WriteChunk::ROUTE,
    WriteSmall::ROUTE,
    ReadChunk::ROUTE,
    Batch::ROUTE,
    Heartbeat::ROUTE,
];
const TROUBLED_RARITY: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Machine {
    Master(usize),
    Chunkserver(usize),
    Client(usize),
}

/// One run of a program. Its tasks may outlive it, but they reach nobody.
#[derive(Clone)]
pub struct Process {
    machine: Machine,
    killed: CancellationToken,
}

pub struct Network {
    /// These reach each other, and nobody else.
    pub cut_off: Vec<Machine>,
    /// Each kind of trouble befalls one message in this many.
    rarity: usize,
    troubled_route: &'static str,
    /// By port.
    listeners: BTreeMap<u16, (Process, Router)>,
}

impl Machine {
    pub fn address(self) -> Address {
        let port = match self {
            Self::Master(at) => 100 + at,
            Self::Chunkserver(at) => 200 + at,
            Self::Client(at) => 300 + at,
        };
        format!("localhost:{port}").parse().unwrap()
    }
}

impl Process {
    pub fn new(machine: Machine) -> Self {
        Self { machine, killed: CancellationToken::new() }
    }

    pub fn kill(&self) {
        self.killed.cancel();
    }

    /// A server's place in the cluster, with a transport that sends from this process.
    pub fn host(&self, sim: &Sim, node: String, rack: String) -> Host {
        let server = Server { node: node.into(), rack, address: self.machine.address() };
        let host = Host::new(server, "unused".into(), SECRET, Vec::new()).unwrap();
        let (sim, from) = (sim.clone(), self.clone());
        let network = move |to, request| exchange(sim.clone(), from.clone(), to, request).boxed();
        let transport = Transport::over(Arc::new(network), host.transport.token()).unwrap();
        let masters = (0..MASTERS).map(|at| Machine::Master(at).address()).collect();
        Host { masters: Leader::new(transport.clone(), masters), transport, ..host }
    }
}

impl Network {
    pub fn new(random: &mut fastrand::Rng, bug: Option<Bug>) -> Self {
        let rarity = random.usize(30..300);
        // Any run may need the fence, but these need it soonest.
        let troubled_route =
            if bug == Some(Bug::NoFence) { AppendRecords::ROUTE } else { random.choice(ROUTES).unwrap() };
        Self { cut_off: Vec::new(), rarity, troubled_route, listeners: BTreeMap::new() }
    }

    pub fn close(&mut self) {
        self.listeners.clear();
    }

    fn rarity(&self, route: &str) -> usize {
        if route == self.troubled_route { TROUBLED_RARITY } else { self.rarity }
    }

    pub fn listen(&mut self, process: &Process, routes: Router) {
        self.listeners.insert(process.machine.address().port(), (process.clone(), routes.with_state(())));
    }

    fn connects(&self, one: Machine, other: Machine) -> bool {
        self.cut_off.contains(&one) == self.cut_off.contains(&other)
    }
}

/// A request and its response. Either may be slow, lost or cut short, and a request may arrive after its sender has
/// given it up.
async fn exchange(sim: Sim, from: Process, to: Address, request: Request) -> Result<Response> {
    if from.killed.is_cancelled() {
        std::future::pending::<()>().await;
    }
    sim.world().model.note_write(&to, &request);
    let listener = sim.world().network.listeners.get(&to.port()).cloned();
    let Some((server, routes)) = listener.filter(|(server, _)| !server.killed.is_cancelled()) else {
        sim.idle(1..10).await;
        return Err(Error::Unreachable { address: to, cause: "connection refused".to_owned() });
    };
    let rarity = sim.world().network.rarity(request.uri().path());
    // A request is cut short by a broken connection, so its sender hears no answer.
    let is_cut = sim.mishap(rarity);
    let request = if is_cut { request.map(|body| cut(&sim, body)) } else { request };
    let handle =
        server.killed.clone().run_until_cancelled_owned(TowerToHyperService::new(routes).call(request));

    if sim.mishap(rarity) {
        let sim = sim.clone();
        tokio::spawn(async move {
            sim.idle(0..if sim.one_in(2) { 500 } else { MAX_DELAY }).await;
            handle.await
        });
    } else if travel(&sim, rarity, from.machine, server.machine).await
        && let Some(Ok(response)) = handle.await
        && !is_cut
        && travel(&sim, rarity, server.machine, from.machine).await
    {
        return Ok(if sim.mishap(rarity) { response.map(|body| cut(&sim, body)) } else { response });
    }
    let is_partitioned = !sim.world().network.connects(from.machine, server.machine);
    sim.idle(if is_partitioned { 1000..6000 } else { 0..400 }).await;
    Err(Error::Disconnected { address: to, cause: "connection reset".to_owned() })
}

/// Carries one message, and says whether it arrived.
async fn travel(sim: &Sim, rarity: usize, from: Machine, to: Machine) -> bool {
    sim.idle(if sim.mishap(rarity) { 0..1000 } else { 1..10 }).await;
    !sim.mishap(rarity) && sim.world().network.connects(from, to)
}

fn cut(sim: &Sim, body: Body) -> Body {
    let start = body.into_data_stream().take(sim.pick(0..3));
    Body::from_stream(start.chain(stream::iter([Err(axum::Error::new(cut_short()))])))
}
