//! The handle that everything else in this library hangs from.

use std::sync::Arc;
use std::time::Duration;

use proto::auth::{Claims, Token};
use proto::master::{Defaults, GetDefaults};
use proto::namespace::{Change, Content, Outcome};
use proto::rpc::{Leader, Transport};
use proto::users::{Identity, WhoAmI};
use proto::{Address, ChunkId, DfsPath, Host, LeaseId, NodeName, Result};
use tokio::sync::{Mutex, OnceCell};

use crate::lanes::Lanes;
use crate::lookup::{EntryOf, StatOf};
use crate::{Profile, Session, data};

/// Rides out an election or a restart, and frees a dead writer's file well within a minute.
const SESSION_TTL: Duration = Duration::from_secs(30);

/// One user's connection to a cluster. Clones are cheap, and share one session and one pool of connections.
///
/// Making one sends nothing, and reading opens no session.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    master: Leader,
    claims: Claims,
    node: Option<NodeName>,
    rack: Option<String>,
    ttl: Duration,
    umask: Option<u16>,
    defaults: Arc<OnceCell<Defaults>>,
    session: Mutex<Option<Arc<Session>>>,
    stats: Arc<Lanes<StatOf>>,
    entries: Arc<Lanes<EntryOf>>,
    data: data::Shared,
}

impl Inner {
    fn new(master: Leader, claims: Claims) -> Self {
        let (stats, entries) = (Lanes::new(master.clone()), Lanes::new(master.clone()));
        let (node, rack, umask, defaults, session, data) = Default::default();
        Self { master, claims, node, rack, ttl: SESSION_TTL, umask, defaults, session, stats, entries, data }
    }
}

impl Client {
    pub fn new(masters: Vec<Address>, token: &Token) -> Result<Self> {
        Self::from_profile(&Profile { masters, token: token.clone() })
    }

    /// Finds the cluster as the `dfs` command does: see [`Profile::discover`].
    pub fn discover(cluster: Option<&str>) -> Result<Self> {
        Self::from_profile(&Profile::discover(cluster)?)
    }

    pub fn from_profile(profile: &Profile) -> Result<Self> {
        Self::from_leader(Leader::new(Transport::new(&profile.token)?, profile.masters.clone()))
    }

    /// A server's own client, which acts with a server's rank and prefers that server's machine.
    pub fn from_host(host: &Host) -> Result<Self> {
        Ok(Self::from_leader(host.master().expecting_an_answer())?
            .on_node(host.server.node.clone())
            .in_rack(host.server.rack.clone()))
    }

    pub fn from_leader(master: Leader) -> Result<Self> {
        let claims = master.transport().token().claims()?;
        Ok(Self(Arc::new(Inner::new(master, claims))))
    }

    /// A client for another user, on the same connections, with a session of its own.
    pub fn with_token(&self, token: &Token) -> Result<Self> {
        let master = self.master().with_transport(self.transport().with_token(token)?);
        Ok(Self(Arc::new(self.fork_as(master, token.claims()?))))
    }

    /// A client with a session of its own, which the master ends after `ttl` of silence.
    pub fn with_session_ttl(&self, ttl: Duration) -> Self {
        Self(Arc::new(Inner { ttl, ..self.fork() }))
    }

    /// A client with a session of its own, whose new files and directories lack the bits of `umask` unless they are
    /// given a mode. The default is 0o022.
    pub fn with_umask(&self, umask: u16) -> Self {
        Self(Arc::new(Inner { umask: Some(umask), ..self.fork() }))
    }

    /// A client with a session of its own, which reads and writes on `node` where it can.
    pub fn on_node(&self, node: NodeName) -> Self {
        Self(Arc::new(Inner { node: Some(node), ..self.fork() }))
    }

    /// A client with a session of its own, which takes any replica on this machine for a local one.
    pub fn on_no_node(&self) -> Self {
        Self(Arc::new(Inner { node: None, ..self.fork() }))
    }

    /// A client with a session of its own, which reads from `rack` before any other.
    pub fn in_rack(&self, rack: String) -> Self {
        Self(Arc::new(Inner { rack: Some(rack), ..self.fork() }))
    }

    fn fork(&self) -> Inner {
        self.fork_as(self.master().clone(), self.claims().clone())
    }

    fn fork_as(&self, master: Leader, claims: Claims) -> Inner {
        let Inner { node, rack, ttl, umask, defaults, .. } = &*self.0;
        let (node, rack, defaults) = (node.clone(), rack.clone(), defaults.clone());
        Inner { node, rack, ttl: *ttl, umask: *umask, defaults, ..Inner::new(master, claims) }
    }

    /// The leading dfs-master, for calls that have no method here.
    pub fn master(&self) -> &Leader {
        &self.0.master
    }

    pub fn transport(&self) -> &Transport {
        self.0.master.transport()
    }

    /// What the token says of its holder. Its rights may be out of date: see [`identity`](Self::identity).
    pub fn claims(&self) -> &Claims {
        &self.0.claims
    }

    /// Who the master takes this client for, with the rights that they have now.
    pub async fn identity(&self) -> Result<Identity> {
        self.master().call(&WhoAmI).await
    }

    /// The machine that this client runs on, if that is one of the cluster's.
    pub fn node(&self) -> Option<&NodeName> {
        self.0.node.as_ref()
    }

    pub fn rack(&self) -> Option<&String> {
        self.0.rack.as_ref()
    }

    pub(crate) fn data(&self) -> &data::Shared {
        &self.0.data
    }

    pub(crate) fn stats(&self) -> &Arc<Lanes<StatOf>> {
        &self.0.stats
    }

    pub(crate) fn entries(&self) -> &Arc<Lanes<EntryOf>> {
        &self.0.entries
    }

    /// Where relative paths start.
    pub fn home(&self) -> Result<DfsPath> {
        DfsPath::home_of(&self.claims().user)
    }

    /// The cluster's settings, asked for once.
    pub async fn defaults(&self) -> Result<&Defaults> {
        let ask =
            || async { self.master().call(&GetDefaults).await.inspect(|defaults| self.learn(defaults)) };
        self.0.defaults.get_or_try_init(ask).await
    }

    fn learn(&self, defaults: &Defaults) {
        self.master().learn(defaults.masters.iter().cloned());
    }

    /// The current session. One is opened at first use, and again after the last has ended.
    pub async fn session(&self) -> Result<Arc<Session>> {
        let mut current = self.0.session.lock().await;
        if let Some(session) = current.as_ref().filter(|session| !session.has_ended()) {
            return Ok(session.clone());
        }
        let (session, defaults) = Session::open(self.master().clone(), self.0.ttl).await?;
        self.learn(&defaults);
        self.0.defaults.get_or_init(|| async { defaults }).await;
        Ok(current.insert(session).clone())
    }

    /// Applies all of `changes` or none, exactly once, and only while `fence` is a current lease.
    /// They are durable when this returns. If they are refused, the chunks written for their new files are freed.
    pub async fn batch(&self, fence: Option<LeaseId>, changes: Vec<Change>) -> Result<Vec<Outcome>> {
        let (session, chunks) = (self.session().await?, written_chunks(&changes));
        let umask = self.0.umask.map(|umask| Change::Umask(Some(umask)));
        let added = usize::from(umask.is_some());
        let outcomes = session.batch(fence, umask.into_iter().chain(changes).collect()).await;
        Ok(outcomes.inspect_err(|_| self.abandon(chunks))?.into_iter().skip(added).collect())
    }

    /// Frees, in the background, those of `chunks` that no file has taken. The session may last for months.
    pub(crate) fn abandon(&self, chunks: Vec<ChunkId>) {
        if chunks.is_empty() {
            return;
        }
        let client = self.clone();
        tokio::spawn(async move {
            let session = client.0.session.lock().await.clone();
            if let Some(session) = session {
                drop(session.batch(None, vec![Change::Abandon { chunks }]).await);
            }
        });
    }

    /// A batch of one.
    pub async fn change(&self, change: Change) -> Result<Outcome> {
        Ok(self.batch(None, vec![change]).await?.pop().unwrap_or(Outcome::Done))
    }

    /// Ends the session now, which frees its leases and unpublished chunks. Call it before the program exits.
    pub async fn close(&self) {
        let session = self.0.session.lock().await.take();
        if let Some(session) = session {
            session.close().await;
        }
    }
}

fn written_chunks(changes: &[Change]) -> Vec<ChunkId> {
    let parts = changes.iter().flat_map(|change| match change {
        Change::Create { content, .. } => &content[..],
        _ => &[],
    });
    parts
        .filter_map(|part| if let Content::Written(written) = part { Some(written.chunk) } else { None })
        .collect()
}
