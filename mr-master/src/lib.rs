//! Quern's job scheduler.
//!
//! | Module | Job |
//! |---|---|
//! | [`scheduler`] | every decision, as a state machine that a simulation can drive |
//! | `master` | feeds it calls and time, and carries out its effects |
//! | `store` | a job's durable state: in the DFS, or in a hidden directory under `--local` |
//! | `election` | which mr-master is active |
//! | `history` | ended jobs, in sled |
//! | `routes` | the calls of clients and workers |

mod election;
#[cfg(test)]
mod formats;
pub mod history;
mod master;
mod metrics;
mod routes;
#[cfg(test)]
mod scale;
pub mod scheduler;
pub mod store;

use std::sync::Arc;

use proto::rpc::Listener;
use proto::{Host, Result};

use self::election::Seat;
use self::history::History;
use self::master::Master;
use self::store::{LocalStore, Recovered};

#[derive(Clone, Debug)]
pub struct Config {
    /// Ended jobs to remember.
    pub history: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { history: 10_000 }
    }
}

/// Runs an mr-master, active or standing by, until the host shuts down.
pub async fn serve(host: Host, listener: Listener, config: Config) -> Result<()> {
    let history = History::open(&host.dir, config.history)?;
    let seat = Seat::default();
    metrics::register(seat.clone());
    let serving = listener.serve(routes::all(&host, seat.clone()), &host.shutdown);
    tokio::try_join!(serving, election::stand(&host, &seat, &history)).map(drop)
}

/// Runs the same scheduler over this machine's files, for `--local`. Its jobs do not outlive it.
pub async fn serve_local(host: Host, listener: Listener) -> Result<()> {
    let history = History::in_memory();
    let store = Arc::new(LocalStore::new(&host.dir)?);
    let master = Master::start(&host, 1, store, history, Recovered::default(), 0)?;
    let seat = Seat::default();
    seat.fill(master.clone());
    let (served, ()) = tokio::join!(listener.serve(routes::all(&host, seat), &host.shutdown), master.run());
    served
}
