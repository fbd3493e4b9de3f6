//! What every server is started with.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::auth::{Claims, Rank, SERVER_USER, Secret, Token};
use crate::master::Bulletin;
use crate::rpc::{Leader, Listener, Routes, Transport};
use crate::units;
use crate::users::{UserTable, WhoAmI};
use crate::{Address, IoContext, NodeName, Result};

/// A server, as others know it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Server {
    pub node: NodeName,
    pub rack: String,
    pub address: Address,
}

/// Asks any server for the cluster's keys, which is how a new machine joins.
#[derive(Debug, Serialize, Deserialize)]
pub struct Join;
crate::call!(Join => Secret, "/join", Server);

/// One server's place in its cluster. Each role exposes `serve(Host, Listener, Config)`.
#[derive(Clone)]
pub struct Host {
    pub server: Server,
    /// Holds all of this server's state. It exists, and no other process is using it.
    pub dir: PathBuf,
    pub secret: Secret,
    /// Calls other servers with a server's rank.
    pub transport: Transport,
    /// Shared by every clone, so that what one learns of the dfs-masters, all know.
    pub masters: Leader,
    /// As in the last [`Bulletin`].
    pub users: Arc<RwLock<UserTable>>,
    /// Cancelled when the server should finish what it is doing and return.
    pub shutdown: CancellationToken,
}

impl Host {
    pub fn new(server: Server, dir: PathBuf, secret: Secret, masters: Vec<Address>) -> Result<Self> {
        let transport = Transport::new(&secret.issue(&Claims::new(SERVER_USER, Rank::Server, units::now())))?;
        let masters = Leader::new(transport.clone(), masters);
        let (users, shutdown) = Default::default();
        Ok(Self { server, dir, secret, transport, masters, users, shutdown })
    }

    /// A host on a free loopback port, for servers that run inside another program.
    pub fn on_loopback(
        node: &str,
        dir: PathBuf,
        secret: Secret,
        masters: Vec<Address>,
    ) -> Result<(Self, Listener)> {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").context("a loopback port")?;
        let address = socket.local_addr().context("a loopback port")?.into();
        let server = Server { node: node.into(), rack: "r1".to_owned(), address };
        Ok((Self::new(server, dir, secret, masters)?, Listener::new(socket)))
    }

    /// The routes that every server has, to which a role adds its own.
    pub fn routes<S: Clone + Send + Sync + 'static>(&self, state: S) -> Routes<S> {
        Routes::new(self.clone(), state)
    }

    /// Who holds `token` and what rights they have, if it is genuine and has not expired or been revoked.
    pub fn authenticate(&self, token: &str) -> Result<Claims> {
        let claims = self.secret.verify(token, units::now())?;
        self.users.read().authorize(claims)
    }

    /// Refuses a task's token if its job has ended, which only the masters know.
    pub(crate) async fn check_job(&self, token: &str) -> Result<()> {
        let transport = self.transport.with_token(&Token::new(token))?;
        self.masters.with_transport(transport).call(&WhoAmI).await.map(drop)
    }

    /// Applies what the masters sent. All clones see it.
    pub fn heed(&self, bulletin: &Bulletin) {
        self.masters.learn(bulletin.masters.iter().cloned());
        self.users.write().clone_from(&bulletin.users);
    }

    /// The leading dfs-master, whichever that is.
    pub fn master(&self) -> Leader {
        self.masters.clone()
    }
}
