//! Writing a file through WebHDFS. HDFS shows a broken upload as a short file, so it gets a hidden name first.

use std::convert::Infallible;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::channel::Sender;
use http_body_util::{BodyExt, Channel};
use hyper::{Method, Uri};
use proto::rpc::Body;
use proto::{Address, DfsPath, PathFault, Result};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::WebHdfs;
use super::datanodes::fails_only;
use super::http::{Failure, Http, refusal, unless_silent};
use super::server::Parameters;
use crate::storage::draft_name;
use crate::{FileSink, Storage};

/// Pieces that wait for the connection.
const BACKLOG: usize = 2;

pub struct Upload {
    hdfs: WebHdfs,
    draft: DfsPath,
    target: DfsPath,
    body: Sender<Bytes, Infallible>,
    request: Request,
}

/// The request that carries the bytes.
struct Request {
    node: Address,
    task: AbortOnDropHandle<Result<(), Failure>>,
}

impl Upload {
    pub async fn start(hdfs: WebHdfs, target: DfsPath, parameters: Parameters<'_>) -> Result<Self> {
        let draft = draft_beside(&target)?;
        // Unless it is asked to, HDFS does not sync a block when it closes it.
        let parameters = [parameters, &[("createflag", "create,sync_block".to_owned())]].concat();
        let direct = |_| Err(hdfs.server.refusal(&target, "it named no data node"));
        let contact = |node, uri| Request::connect(hdfs.server.http.clone(), node, uri);
        let (body, request) =
            hdfs.on_datanode(&draft, (Method::PUT, "CREATE", &parameters), direct, contact).await?;
        Ok(Self { hdfs, draft, target, body, request })
    }
}

impl Request {
    /// Returns once the connection asks for bytes, so that none are lost to a DataNode that cannot be reached.
    async fn connect(
        http: Http,
        node: Address,
        uri: Uri,
    ) -> Result<(Sender<Bytes, Infallible>, Self), Failure> {
        let ((body, channel), (tell, connected)) = (Channel::new(BACKLOG), oneshot::channel());
        let pieces = stream::once(async move {
            _ = tell.send(());
            channel.into_data_stream()
        });
        let to = node.clone();
        let sending = async move {
            http.send(&to, Method::PUT, uri, Body::from_stream(pieces.flatten())).await.map(drop)
        };
        let mut request = Self { node, task: AbortOnDropHandle::new(tokio::spawn(sending)) };
        if unless_silent(&request.node, connected).await?.is_err() {
            request.outcome().await?;
            return Err(proto::Error::Disconnected { address: request.node, cause: EARLY.to_owned() }.into());
        }
        Ok((body, request))
    }

    async fn outcome(&mut self) -> Result<(), Failure> {
        unless_silent(&self.node, &mut self.task)
            .await?
            .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    async fn finish(&mut self, target: &DfsPath) -> Result<()> {
        self.outcome().await.map_err(|failure| fails_only(&self.node, target, failure.at(target)))
    }
}

const EARLY: &str = "it answered before it had all the bytes";

#[async_trait]
impl FileSink for Upload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let sent = unless_silent(&self.request.node, self.body.send_data(bytes)).await;
        if sent.map_err(|error| fails_only(&self.request.node, &self.target, error))?.is_ok() {
            return Ok(());
        }
        self.request.finish(&self.target).await?;
        Err(refusal(&self.request.node, &self.target, EARLY))
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let Self { hdfs, draft, target, body, mut request } = *self;
        drop(body);
        request.finish(&target).await?;
        hdfs.replace(&draft, &target).await
    }
}

impl WebHdfs {
    async fn replace(&self, draft: &DfsPath, target: &DfsPath) -> Result<()> {
        if self.rename(draft, target).await? {
            return Ok(());
        }
        // HttpFS ignores `renameoptions`. The old file stands aside until the new one has its name.
        if self.lookup(target, false).await?.status.is_dir() {
            return Err(PathFault::IsDirectory.at(target));
        }
        let aside = draft_beside(target)?;
        if self.rename(target, &aside).await? {
            if self.rename(draft, target).await? {
                return self.remove(&aside, false, false).await;
            }
            self.rename(&aside, target).await?;
        }
        Err(self.server.refusal(target, "RENAME answered false"))
    }

    async fn rename(&self, from: &DfsPath, to: &DfsPath) -> Result<bool> {
        let parameters = [("destination", to.to_string()), ("renameoptions", "OVERWRITE".to_owned())];
        self.server.attempt(from, (Method::PUT, "RENAME", &parameters)).await
    }
}

fn draft_beside(target: &DfsPath) -> Result<DfsPath> {
    target.join("..")?.join(&draft_name())
}
