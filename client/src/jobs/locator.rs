//! Finding the active mr-master, and following it from one process to the next.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use proto::job::{ADDRESS_ATTRIBUTE, LEASE_PATH};
use proto::rpc::{Call, Transport};
use proto::{Address, Error, Result};
use tokio::time::{Instant, sleep};

use crate::{Client, if_present};

/// The pause after a failed call starts here, so that a cluster that is just starting is not kept waiting.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// Short beside a takeover.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Where mr-master's address comes from.
#[derive(Clone)]
pub enum Locator {
    /// The active one publishes it in the file system.
    Cluster(Client),
    /// Under `--local` there is only ever one.
    Fixed(Address),
}

impl Locator {
    /// The last address published. Its master may have died since.
    pub async fn locate(&self) -> Result<Address> {
        let client = match self {
            Self::Cluster(client) => client,
            Self::Fixed(address) => return Ok(address.clone()),
        };
        let attributes = if_present(client.attributes(&LEASE_PATH.parse()?).await)?.unwrap_or_default();
        match attributes.get(ADDRESS_ATTRIBUTE) {
            Some(address) => String::from_utf8_lossy(address).parse(),
            None => Err(Error::NoScheduler { cause: "none has started".to_owned() }),
        }
    }

    pub(super) fn cluster(&self) -> Option<&Client> {
        match self {
            Self::Cluster(client) => Some(client),
            Self::Fixed(_) => None,
        }
    }
}

/// Calls whichever mr-master is active. Clones share what they learn.
#[derive(Clone)]
pub(super) struct Caller {
    locator: Locator,
    transport: Transport,
    last_to_answer: Arc<Mutex<Option<Address>>>,
}

impl Caller {
    pub fn new(locator: Locator, transport: Transport) -> Self {
        Self { locator, transport, last_to_answer: Arc::default() }
    }

    pub fn locator(&self) -> &Locator {
        &self.locator
    }

    pub fn transport(&self) -> &Transport {
        &self.transport
    }

    pub fn has_answered(&self) -> bool {
        self.last_to_answer.lock().is_some()
    }

    /// Tries again, for as long as `patience`, after every failure that a takeover could cause.
    pub async fn call<C: Call>(&self, call: &C, patience: Duration) -> Result<C::Reply> {
        let give_up = Instant::now() + patience;
        let mut known = self.last_to_answer.lock().clone();
        let mut pause = FIRST_PAUSE;
        loop {
            let located = match known.take() {
                Some(address) => Ok(address),
                None => self.locator.locate().await,
            };
            let cause = match located {
                Ok(address) => match self.transport.call(&address, call).await {
                    Err(error) if error.is_transient() => error.to_string(),
                    answer => {
                        *self.last_to_answer.lock() = Some(address);
                        return answer;
                    }
                },
                Err(Error::NoScheduler { cause }) => cause,
                // The call to dfs-master has had its own patience, and only a cluster once seen gets more.
                Err(error) if error.is_transient() && self.has_answered() => error.to_string(),
                Err(error) => return Err(error),
            };
            if Instant::now() >= give_up {
                return Err(Error::NoScheduler { cause });
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}
