//! The file browser's routes.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use proto::auth::{Claims, Token};
use proto::master::{List, Page};
use proto::namespace::{Change, Content, Existing, Properties};
use proto::units::{self, Millis};
use proto::{DfsPath, Error, PathFault};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Caller, Result};
use crate::Gateway;

/// Entries that a page can show without being slow.
const PAGE: u32 = 500;
/// A ticket goes in a URL, and so into the browser's history. By then it must be worthless.
const TICKET_LIFETIME: Millis = 30_000;

#[derive(Deserialize)]
pub(super) struct Target {
    path: DfsPath,
    after: Option<DfsPath>,
    length: Option<u64>,
    #[serde(default)]
    ticket: String,
}

pub(super) async fn entry(Caller(client): Caller, Query(Target { path, .. }): Query<Target>) -> Result<Json<Value>> {
    let entry = client.entry(&path).await?;
    let chunks = entry.extents.iter().scan(0, |offset, located| {
        let (id, length) = (located.extent.chunk.to_string(), located.extent.length);
        *offset += length;
        Some(json!({ "id": id, "offset": *offset - length, "length": length, "replicas": located.replicas }))
    });
    Ok(Json(json!({ "path": path, "status": entry.status, "chunks": chunks.collect::<Value>() })))
}

pub(super) async fn list(Caller(client): Caller, Query(Target { path, after, .. }): Query<Target>) -> Result<Json<Page>> {
    let page = List { path, recursive: false, with_extents: false, after, limit: PAGE };
    Ok(Json(client.master().call(&page).await?))
}

/// A file's bytes, marked so that no browser takes them for a page.
pub(super) async fn read(Caller(client): Caller, Query(target): Query<Target>) -> Result<Response> {
    let entry = client.entry(&target.path).await?;
    if entry.status.is_dir() {
        return Err(PathFault::IsDirectory.at(target.path).into());
    }
    let length = entry.status.length.min(target.length.unwrap_or(u64::MAX));
    let headers = [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
    let bytes = Body::from_stream(client.reader(entry.extents).range(0..length).into_stream());
    Ok((headers, [(CONTENT_LENGTH, length)], bytes).into_response())
}

/// A browser saves a large file only from a link, and a link carries no header. So it gets a short-lived token.
pub(super) async fn ticket(State(gateway): State<Arc<Gateway>>, Caller(client): Caller) -> Json<Token> {
    let soon = units::now() + TICKET_LIFETIME;
    let expires = Some(client.claims().expires.map_or(soon, |expires| expires.min(soon)));
    Json(gateway.host.secret.issue(&Claims { expires, ..client.claims().clone() }))
}

pub(super) async fn download(State(gateway): State<Arc<Gateway>>, target: Query<Target>) -> Result<Response> {
    read(Caller(gateway.callers.client(&target.ticket)?), target).await
}

pub(super) async fn write(
    State(gateway): State<Arc<Gateway>>,
    Caller(client): Caller,
    Query(Target { path, .. }): Query<Target>,
    body: Body,
) -> Result<()> {
    let _place = gateway.admit_upload()?;
    let (mut pieces, mut writer) = (body.into_data_stream(), client.writer(None));
    while let Some(bytes) = pieces.try_next().await.map_err(|error| Error::invalid("upload", error))? {
        writer.write(bytes).await?;
    }
    let content = writer.finish().await?.into_iter().map(Content::Written).collect();
    let create = Change::Create { path, content, properties: Properties::default(), existing: Existing::Refuse, parents: false };
    Ok(client.apply(create).await?)
}
