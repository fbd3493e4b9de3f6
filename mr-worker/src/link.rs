//! The link to mr-master.
//!
//! A session is one open poll for orders beside one report at a time. Any failure ends it, and the next
//! begins by registering all that the worker holds, so nothing that a lost message carried stays lost.
//! The worker never goes back to an older epoch, so a master that wakes from a pause gets no obedience.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use client::jobs::Locator;
use proto::worker::{Event, Orders, Poll, Register, Report, Session};
use proto::{Address, Error, Result};
use tokio::time::{Instant, sleep, timeout};

use crate::worker::Worker;

/// The pause after a failed session starts here, so that a cluster that is just starting is not kept waiting.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// Short, so that jobs resume promptly under a new master.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// Between reports that carry only progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

pub async fn maintain(worker: &Arc<Worker>, master: &Locator) -> Infallible {
    let mut link = Link { worker, epoch: 0 };
    let mut pause = FIRST_PAUSE;
    let mut last_error = None;
    loop {
        let began = Instant::now();
        let Err(error) = link.session(master).await;
        if began.elapsed() > LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        if last_error.as_ref() != Some(&error) {
            if error.is_transient() || matches!(error, Error::WorkerSessionEnded | Error::NoScheduler { .. })
            {
                tracing::info!(%error, "no session with mr-master; trying again");
            } else {
                tracing::error!(%error, "the masters refuse this worker; trying again");
            }
        }
        last_error = Some(error);
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

struct Link<'a> {
    worker: &'a Arc<Worker>,
    /// The highest that any master has shown.
    epoch: u64,
}

impl Link<'_> {
    async fn session(&mut self, master: &Locator) -> Result<Infallible> {
        let address = master.locate().await?;
        let session = self.worker.host.transport.call(&address, &self.registration()).await?;
        if session.epoch < self.epoch {
            return Err(Error::NotLeader { leader: None });
        }
        self.epoch = session.epoch;
        tracing::info!(%address, epoch = session.epoch, "registered with mr-master");
        if let fault @ Some(_) = self.worker.health.fault() {
            self.worker.ledger.announce(Event::Fault(fault));
        }
        let received = AtomicU64::new(0);
        tokio::select! {
            ended = self.poll(&address, session, &received) => ended,
            ended = self.report(&address, session, &received) => ended,
        }
    }

    fn registration(&self) -> Register {
        let (running, finished) = self.worker.ledger.restate();
        let (worker, jobs, cached) =
            (self.worker.info.clone(), self.worker.job_ids(), self.worker.kept.keys());
        Register { worker, epoch: self.epoch, jobs, running, finished, cached }
    }

    fn obey(&self, orders: Orders, received: &AtomicU64) {
        orders.unseen(received).for_each(|order| self.worker.carry_out(order));
    }

    async fn poll(&self, master: &Address, session: Session, received: &AtomicU64) -> Result<Infallible> {
        loop {
            let poll = Poll { session, received: received.load(Ordering::Relaxed) };
            self.obey(self.worker.host.transport.call(master, &poll).await?, received);
        }
    }

    async fn report(&self, master: &Address, session: Session, received: &AtomicU64) -> Result<Infallible> {
        let ledger = &self.worker.ledger;
        loop {
            ledger.until_news().await;
            let _or_else_progress_alone = timeout(PROGRESS_INTERVAL, ledger.until_urgent_news()).await;
            let report =
                Report { session, received: received.load(Ordering::Relaxed), events: ledger.take_news() };
            let orders = self.worker.host.transport.call(master, &report).await?;
            for event in report.events {
                if let Event::Finished(finished) = event {
                    ledger.acknowledge(finished.attempt);
                }
            }
            self.obey(orders, received);
        }
    }
}
