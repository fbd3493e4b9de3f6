//! The file browser's routes. File contents go through WebHDFS.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use proto::DfsPath;
use proto::auth::Token;
use proto::master::{List, Page};
use proto::units::{self, Millis};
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
}

pub(super) async fn entry(
    Caller(client): Caller,
    Query(Target { path, .. }): Query<Target>,
) -> Result<Json<Value>> {
    let status = client.stat(&path).await?;
    let extents = if status.is_dir() { Vec::new() } else { client.entry(&path).await?.extents };
    let chunks = extents.iter().scan(0, |offset, located| {
        let (id, length) = (located.extent.chunk.to_string(), located.extent.length);
        *offset += length;
        Some(json!({ "id": id, "offset": *offset - length, "length": length, "replicas": located.replicas }))
    });
    Ok(Json(json!({ "path": path, "status": status, "chunks": chunks.collect::<Value>() })))
}

pub(super) async fn list(
    Caller(client): Caller,
    Query(Target { path, after }): Query<Target>,
) -> Result<Json<Page>> {
    let page = List { path, recursive: false, with_extents: false, after, limit: PAGE };
    Ok(Json(client.master().call(&page).await?))
}

/// A browser saves a large file only from a link, and a link carries no header. So it gets a short-lived token.
pub(super) async fn ticket(State(gateway): State<Arc<Gateway>>, Caller(client): Caller) -> Json<Token> {
    let soon = units::now() + TICKET_LIFETIME;
    Json(gateway.host.secret.issue(&client.claims().until(soon)))
}
