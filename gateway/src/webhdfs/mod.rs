//! Hadoop's WebHDFS protocol: `/webhdfs/v1/<path>?op=…`.
//!
//! Statuses, exception classes and the messages that clients look for are those of HDFS. It differs in three
//! ways: every request needs a token, a write is synced before it is answered, and a new file appears only
//! once it is whole.

mod change;
mod dots;
mod exception;
mod inspect;
mod locations;
mod params;
mod token;
mod transfer;
mod upload;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, USER_AGENT, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use client::Client;
use percent_encoding::percent_decode_str;
use proto::DfsPath;
use serde_json::json;

use self::exception::{Class, Exception};
use self::params::Params;
use self::upload::Upload;
use crate::Gateway;

const PREFIX: &str = "/webhdfs/v1";

type Result<T = Response> = std::result::Result<T, Exception>;

/// One request, from a caller whose token has been checked.
struct Call<'a> {
    gateway: &'a Gateway,
    head: &'a Parts,
    client: Client,
    path: DfsPath,
    /// The path as it was sent, if it has a `.` or `..`. No operation is then made on `path`.
    dotted: Option<String>,
    params: Params<'a>,
}

pub(crate) fn router() -> Router<Arc<Gateway>> {
    ["", "/", "/{*path}"]
        .iter()
        .fold(Router::new(), |router, rest| router.route(&format!("{PREFIX}{rest}"), any(handle)))
}

async fn handle(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let mut upload = Upload::new(&head.headers, body);
    let answer = async { Call::admit(&gateway, &head)?.perform(&mut upload).await };
    let mut response = answer.await.into_response();
    upload.discard().await;
    // A stored file opened in a browser must never run as a page of this origin.
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    if is_json_for_java(&head.headers, response.headers()) {
        response.headers_mut().remove(CONTENT_TYPE);
    }
    response
}

/// Hadoop 3.5's shaded client, which Spark bundles, lacks the class with which it parses a JSON answer's
/// content type, and crashes on one. Hadoop's client accepts JSON that states no type.
fn is_json_for_java(request: &HeaderMap, response: &HeaderMap) -> bool {
    request.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"Java/"))
        && response.get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json")
}

impl<'a> Call<'a> {
    fn admit(gateway: &'a Gateway, head: &'a Parts) -> Result<Self> {
        let params = Params::parse(head.uri.query().unwrap_or_default());
        let client = gateway.callers.client(&token::presented(&params, &head.headers)?)?;
        if let Some(other) = params.text("doas")?.filter(|name| *name != client.claims().user) {
            return Err(client.claims().forbid(format_args!("act as {other}; use that user's token")).into());
        }
        let path = percent_decode_str(head.uri.path().strip_prefix(PREFIX).unwrap_or_default())
            .decode_utf8()
            .map_err(|_| Class::IllegalArgument.with("The path is not UTF-8"))?;
        let dotted = dots::has_dots(&path).then(|| path.to_string());
        Ok(Self { gateway, head, client, path: DfsPath::root().join(&path)?, dotted, params })
    }

    async fn perform(&self, upload: &mut Upload) -> Result {
        let op = self.params.required::<String>("op")?.to_ascii_uppercase();
        let operation = (self.head.method.as_str(), op.as_str());
        if let Some(answer) = self.dotted.as_ref().and_then(|path| self.answer_for_dots(path, operation)) {
            return answer;
        }
        match operation {
            ("GET", "OPEN") => self.open().await,
            ("PUT", "CREATE") => self.create(upload).await,
            ("POST", "APPEND") => self.append(upload).await,
            ("GET", "GETFILECHECKSUM") => self.checksum().await,

            ("GET", "GETFILESTATUS") => self.file_status().await,
            ("GET", "LISTSTATUS") => self.list().await,
            ("GET", "LISTSTATUS_BATCH") => self.list_batch().await,
            ("GET", "GETCONTENTSUMMARY") => self.content_summary().await,
            ("GET", "GETQUOTAUSAGE") => self.quota_usage().await,
            ("GET", "GETACLSTATUS") => self.acl_status().await,
            ("GET", "CHECKACCESS") => self.check_access().await,
            ("GET", "GETHOMEDIRECTORY") => reply(json!({ "Path": self.client.home()? })),
            ("GET", "GETTRASHROOT") => reply(json!({ "Path": self.client.home()?.join(".Trash")? })),
            ("GET", "GETSERVERDEFAULTS") => self.server_defaults().await,
            ("GET", "GETSTATUS") => self.space().await,
            ("GET", "GETFILEBLOCKLOCATIONS") => self.block_locations().await,
            ("GET", "GET_BLOCK_LOCATIONS") => self.located_blocks().await,

            ("PUT", "MKDIRS") => self.make_dirs().await,
            ("PUT", "RENAME") => self.rename().await,
            ("PUT", "SETREPLICATION") => self.set_replication().await,
            ("PUT", "SETPERMISSION") => self.set_permission().await,
            ("PUT", "SETOWNER") => self.set_owner().await,
            ("PUT", "SETTIMES") => self.set_times().await,
            ("POST", "CONCAT") => self.concat().await,
            ("POST", "TRUNCATE") => self.truncate().await,
            ("DELETE", "DELETE") => self.delete().await,

            ("GET", "GETDELEGATIONTOKEN") => self.delegation_token(),
            ("PUT", "RENEWDELEGATIONTOKEN") => self.token_expiry(),
            ("GET", "GETTOKENFILE") => self.token_file().await,

            (method, op) => Err(params::invalid("op", format_args!("Quern has no {method} operation {op}"))),
        }
    }

    /// This gateway as the caller named it, which may be a forwarded port or a load balancer.
    fn authority(&self) -> Result<Authority> {
        let own = self.gateway.host.server.address.as_str();
        let named = self.head.headers.get(HOST).map_or(own.as_bytes(), HeaderValue::as_bytes);
        Authority::try_from(named)
            .map_err(|error| Class::IllegalArgument.with(format_args!("Invalid Host: {error}")))
    }
}

fn reply(body: impl serde::Serialize) -> Result {
    Ok(Json(body).into_response())
}

fn boolean(value: bool) -> Result {
    reply(json!({ "boolean": value }))
}

fn empty() -> Result {
    Ok(StatusCode::OK.into_response())
}
