//! WebHDFS's requests: the URL, the redirect to a data node, and Java's exceptions.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, LOCATION};
use hyper::{Method, Request, Response, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use proto::auth::Token;
use proto::rpc::{Body, broken, root_cause, within};
use proto::{Address, DfsPath, Error, PathFault, Result, tls};
use rustls::{ClientConfig, RootCertStore};
use serde::de::DeserializeOwned;

use crate::ByteStream;

/// Silence after which a server is given up on, as by Hadoop's own client.
const PATIENCE: Duration = Duration::from_secs(60);
/// Bytes in a JSON reply: HDFS's largest directory, of a million entries.
const MAX_REPLY: usize = 1 << 30;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// An operation and its parameters.
pub type Operation<'a> = (Method, &'static str, &'a [(&'static str, String)]);

pub struct Http {
    pool: Client<HttpsConnector<HttpConnector>, Body>,
    pub address: Address,
    pub is_secure: bool,
    /// The parameter that says who is calling.
    identity: (&'static str, String),
}

impl Http {
    pub fn new(address: Address, is_secure: bool, user: String, token: Option<&Token>) -> Result<Self> {
        let pinned = token.map(tls::pinned_by).transpose()?.flatten();
        if pinned.is_some() && !is_secure {
            return Err(Error::invalid(format!("address `{address}'"), "this token is for swebhdfs://"));
        }
        let mut connector = HttpConnector::new();
        connector.enforce_http(false);
        connector.set_nodelay(true);
        let trust = pinned.map_or_else(|| system_trust(is_secure), Ok)?;
        let pool = Client::builder(TokioExecutor::new()).build(HttpsConnector::from((connector, trust)));
        let identity = token.map_or(("user.name", user), |token| ("delegation", token.reveal().to_owned()));
        Ok(Self { pool, address, is_secure, identity })
    }

    pub fn user(&self) -> Option<&str> {
        (self.identity.0 == "user.name").then_some(&self.identity.1)
    }

    /// An operation whose reply says nothing, or only `{"boolean": …}`.
    pub async fn act(&self, path: &DfsPath, operation: Operation<'_>) -> Result<()> {
        let name = operation.1;
        let reply = self.whole(self.call(path, operation).await?).await?;
        match serde_json::from_slice::<serde_json::Value>(&reply).is_ok_and(|reply| reply["boolean"] == false)
        {
            true if name != "DELETE" => Err(self.refusal(path, format!("{name} answered false"))),
            _ => Ok(()),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &DfsPath, name: &'static str) -> Result<T> {
        let reply = self.whole(self.call(path, (Method::GET, name, &[])).await?).await?;
        serde_json::from_slice(&reply)
            .map_err(|error| self.refusal(path, format!("its reply is not WebHDFS's: {error}")))
    }

    pub async fn download(&self, path: &DfsPath, operation: Operation<'_>) -> Result<ByteStream> {
        let body = self.call(path, operation).await?.into_body().into_data_stream();
        let pieces = stream::try_unfold((body, self.address.clone()), |(mut body, address)| async move {
            let piece = patiently(&address, body.next())
                .await?
                .transpose()
                .map_err(|error| broken(&address, &error))?;
            Ok(piece.map(|piece| (piece, (body, address))))
        });
        Ok(pieces.boxed())
    }

    /// The first step of a write: where to send the bytes.
    pub async fn place(&self, path: &DfsPath, operation: Operation<'_>) -> Result<Uri> {
        let response = self.ask(path, &operation).await?;
        self.redirect(path, &response)?.ok_or_else(|| self.refusal(path, "it named no data node"))
    }

    /// Has no deadline, since only the caller knows whether `body` is making progress.
    pub async fn send(
        &self,
        path: &DfsPath,
        method: Method,
        uri: Uri,
        body: Body,
    ) -> Result<Response<Incoming>> {
        let address = uri.authority().and_then(|to| to.as_str().parse().ok()).unwrap_or(self.address.clone());
        let request =
            Request::builder().method(method).uri(uri).header(CONTENT_TYPE, "application/octet-stream");
        let request = request.body(body).expect("every part is already valid");
        let response = self.pool.request(request).await.map_err(|error| match error.is_connect() {
            true => Error::Unreachable { address, cause: root_cause(&error) },
            false => broken(&address, &error),
        })?;
        let status = response.status();
        if status.is_success() || status.is_redirection() {
            return Ok(response);
        }
        let reply: serde_json::Value =
            serde_json::from_slice(&self.whole(response).await?).unwrap_or_default();
        let field = |name: &str| reply["RemoteException"][name].as_str();
        let message = field("message").and_then(|message| message.lines().next());
        Err(match field("exception") {
            Some("FileNotFoundException") => PathFault::NotFound.at(path),
            Some("ParentNotDirectoryException") => PathFault::NotDirectory.at(path),
            _ => self.refusal(path, message.map_or(status.to_string(), str::to_owned)),
        })
    }

    async fn ask(
        &self,
        path: &DfsPath,
        (method, name, parameters): &Operation<'_>,
    ) -> Result<Response<Incoming>> {
        let (scheme, escape) =
            (if self.is_secure { "https" } else { "http" }, |text| utf8_percent_encode(text, ESCAPED));
        let mut url = format!("{scheme}://{}/webhdfs/v1{}?op={name}", self.address, escape(path.as_str()));
        for (key, value) in parameters.iter().chain([&self.identity]) {
            url += &format!("&{key}={}", escape(value));
        }
        let uri = url.parse().map_err(|error| Error::invalid(format!("path `{path}'"), error))?;
        patiently(&self.address, self.send(path, method.clone(), uri, Body::empty())).await?
    }

    async fn call(&self, path: &DfsPath, operation: Operation<'_>) -> Result<Response<Incoming>> {
        let response = self.ask(path, &operation).await?;
        let Some(uri) = self.redirect(path, &response)? else { return Ok(response) };
        let response = patiently(&self.address, self.send(path, operation.0, uri, Body::empty())).await??;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(self.refusal(path, "it redirected twice"))
        }
    }

    fn redirect(&self, path: &DfsPath, response: &Response<Incoming>) -> Result<Option<Uri>> {
        if !response.status().is_redirection() {
            return Ok(None);
        }
        let uri =
            response.headers().get(LOCATION).and_then(|location| Uri::try_from(location.as_bytes()).ok());
        let uri = uri.filter(|uri| uri.scheme_str() == Some("https") || !self.is_secure);
        uri.map(Some).ok_or_else(|| self.refusal(path, "its redirect is missing or leaves TLS"))
    }

    async fn whole(&self, response: Response<Incoming>) -> Result<Bytes> {
        let body = patiently(&self.address, Limited::new(response.into_body(), MAX_REPLY).collect()).await?;
        Ok(body.map_err(|error| broken(&self.address, &*error))?.to_bytes())
    }

    pub fn refusal(&self, path: &DfsPath, reason: impl ToString) -> Error {
        Error::Refused { address: self.address.clone(), path: path.to_string(), reason: reason.to_string() }
    }
}

pub async fn patiently<T>(address: &Address, step: impl Future<Output = T>) -> Result<T> {
    within(PATIENCE, address, step.map(Ok)).await
}

/// Trusts the system's authorities, or those in `SSL_CERT_FILE`.
fn system_trust(is_needed: bool) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    if is_needed {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    tls::trusting(roots)
}
