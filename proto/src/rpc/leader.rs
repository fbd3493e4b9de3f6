//! Finding and following the leader of a group of masters.
//!
//! A call goes to whoever answered last. A refusal moves it to the leader that the refusal names, or to
//! the next address; silence asks the next address too, without giving up on the first. So a request
//! may arrive more than once, and everything sent this way must be safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::{Call, Transport, decode, encode};
use crate::{Address, Error, Result};

/// How long a call rides out elections and restarts before it fails.
const PATIENCE: Duration = Duration::from_secs(30);
/// Silence after which another master is asked as well. About one election.
const HEDGE_AFTER: Duration = Duration::from_millis(500);
/// The pause after a fruitless round starts here, so that a cluster that is just starting is not kept waiting.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// Short beside an election, so that writes resume promptly after one.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Calls whichever master leads. Clones share what they learn.
#[derive(Clone)]
pub struct Leader {
    transport: Transport,
    known: Arc<Mutex<Known>>,
    patience: Duration,
}

struct Known {
    /// The likeliest leader first.
    addresses: Vec<Address>,
    /// Until something has answered, closed ports mean that there is no cluster, and we say so at once.
    ever_answered: bool,
}

impl Leader {
    pub fn new(transport: Transport, addresses: Vec<Address>) -> Self {
        let known = Known { addresses, ever_answered: false };
        Self { transport, known: Arc::new(Mutex::new(known)), patience: PATIENCE }
    }

    /// The same group under another transport, to act for someone else.
    pub fn with_transport(&self, transport: Transport) -> Self {
        Self { transport, ..self.clone() }
    }

    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }

    /// Waits for masters that are down even on the first call: for callers that know the cluster exists.
    pub fn expecting_an_answer(self) -> Self {
        self.known.lock().ever_answered = true;
        self
    }

    pub fn transport(&self) -> &Transport {
        &self.transport
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.known.lock().addresses.clone()
    }

    /// Adds masters that have joined the group.
    pub fn learn(&self, members: impl IntoIterator<Item = Address>) {
        let known = &mut self.known.lock().addresses;
        for member in members {
            if !known.contains(&member) {
                known.push(member);
            }
        }
    }

    pub async fn call<C: Call>(&self, call: &C) -> Result<C::Reply> {
        decode(&self.exchange(C::ROUTE, C::TIMEOUT, encode(call).into()).await?)
    }

    async fn exchange(&self, route: &'static str, timeout: Duration, message: Bytes) -> Result<Bytes> {
        let give_up = Instant::now() + self.patience;
        let mut attempts = FuturesUnordered::new();
        let (mut waiting_on, mut refused) = (Vec::new(), Vec::new());
        let mut pause = FIRST_PAUSE;
        loop {
            let next = self.known.lock().likeliest(|to| !waiting_on.contains(to) && !refused.contains(to));
            let wait = match next {
                Some(to) => {
                    waiting_on.push(to.clone());
                    let message = message.clone();
                    attempts.push(async move {
                        (self.transport.exchange(&to, route, timeout, message).await, to)
                    });
                    HEDGE_AFTER
                }
                None if refused.is_empty() && waiting_on.is_empty() => {
                    return Err(Error::invalid("cluster", "it has no master addresses"));
                }
                None => {
                    refused.clear();
                    pause = LONGEST_PAUSE.min(pause * 2);
                    if waiting_on.is_empty() { pause } else { HEDGE_AFTER }
                }
            };
            let (outcome, from) = tokio::select! {
                biased;
                Some(attempt) = attempts.next() => attempt,
                () = sleep_until(Instant::now() + wait) => continue,
            };
            waiting_on.retain(|address| *address != from);

            let mut known = self.known.lock();
            let error = match outcome {
                Err(error) if error.is_transient() => error,
                answer => {
                    known.prefer(from);
                    return answer;
                }
            };
            known.ever_answered |= !matches!(error, Error::Unreachable { .. });
            refused.push(from);
            if let Error::NotLeader { leader: Some(leader) } = &error {
                known.prefer(leader.clone());
            }
            let all_asked = refused.len() + waiting_on.len() >= known.addresses.len();
            let nobody_there = !known.ever_answered && refused.len() >= known.addresses.len();
            let leader_may_answer =
                matches!(error, Error::NotLeader { leader: Some(_) }) && !waiting_on.is_empty();
            if nobody_there || (Instant::now() >= give_up && all_asked && !leader_may_answer) {
                return Err(advise(error));
            }
        }
    }
}

impl Known {
    fn likeliest(&self, free: impl Fn(&Address) -> bool) -> Option<Address> {
        self.addresses.iter().find(|address| free(address)).cloned()
    }

    fn prefer(&mut self, leader: Address) {
        self.ever_answered = true;
        if self.addresses.first() != Some(&leader) {
            self.addresses.retain(|address| *address != leader);
            self.addresses.insert(0, leader);
        }
    }
}

fn advise(mut error: Error) -> Error {
    if let Error::Unreachable { cause, .. } = &mut error {
        cause.push_str("; if the cluster is on this machine, `dfs up` starts it");
    }
    error
}
