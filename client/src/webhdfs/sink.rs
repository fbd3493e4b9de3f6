//! Writing a file through WebHDFS. HDFS shows a broken upload as a short file, so it gets a hidden name first.

use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::Channel;
use http_body_util::channel::Sender;
use hyper::Method;
use proto::rpc::Body;
use proto::{DfsPath, Result};
use tokio_util::task::AbortOnDropHandle;

use super::http::{Http, patiently};
use crate::FileSink;
use crate::storage::draft_name;

/// Pieces that wait for the connection.
const BACKLOG: usize = 2;

pub struct Upload {
    http: Arc<Http>,
    draft: DfsPath,
    target: DfsPath,
    body: Sender<Bytes, Infallible>,
    request: AbortOnDropHandle<Result<()>>,
}

impl Upload {
    pub async fn start(
        http: Arc<Http>,
        target: DfsPath,
        parameters: &[(&'static str, String)],
    ) -> Result<Self> {
        let draft = target.join("..")?.join(&draft_name())?;
        let uri = http.place(&draft, (Method::PUT, "CREATE", parameters)).await?;
        let (body, channel) = Channel::new(BACKLOG);
        let (sender, path) = (http.clone(), target.clone());
        let request = async move { sender.send(&path, Method::PUT, uri, Body::new(channel)).await.map(drop) };
        Ok(Self { http, draft, target, body, request: AbortOnDropHandle::new(tokio::spawn(request)) })
    }
}

async fn outcome(http: &Http, target: &DfsPath, request: &mut AbortOnDropHandle<Result<()>>) -> Result<()> {
    patiently(&http.address, request).await?.unwrap_or_else(|error| Err(http.refusal(target, error)))
}

#[async_trait]
impl FileSink for Upload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        if patiently(&self.http.address, self.body.send_data(bytes)).await?.is_ok() {
            return Ok(());
        }
        outcome(&self.http, &self.target, &mut self.request).await?;
        Err(self.http.refusal(&self.target, "it answered before it had all the bytes"))
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let Self { http, draft, target, body, mut request } = *self;
        drop(body);
        outcome(&http, &target, &mut request).await?;
        let parameters = [("destination", target.to_string()), ("renameoptions", "OVERWRITE".to_owned())];
        http.act(&draft, (Method::PUT, "RENAME", &parameters)).await
    }
}
