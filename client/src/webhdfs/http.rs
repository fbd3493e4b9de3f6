//! One HTTP exchange with a NameNode or a DataNode, and the Java exceptions that they answer with.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use hyper::header::CONTENT_TYPE;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use proto::rpc::{Body, broken, root_cause, within};
use proto::{Address, DfsPath, Error, PathFault, Result};
use rustls::ClientConfig;

use crate::ByteStream;

/// Silence after which a server is given up on, as by Hadoop's own client.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
/// A machine that is switched off refuses nothing, so only a timeout finds it.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Bytes in a JSON reply: a directory of a million entries, from a server too old to list it in pages.
const MAX_REPLY: usize = 1 << 30;

#[derive(Clone)]
pub struct Http(Client<HttpsConnector<HttpConnector>, Body>);

/// Why a request failed.
pub enum Failure {
    Remote(Box<Exception>),
    Other(Error),
}

/// What a server threw.
pub struct Exception {
    address: Address,
    status: StatusCode,
    class: String,
    message: String,
}

impl Http {
    pub fn new(trust: ClientConfig) -> Self {
        let mut connector = HttpConnector::new();
        connector.enforce_http(false);
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        Self(Client::builder(TokioExecutor::new()).build(HttpsConnector::from((connector, trust))))
    }

    /// A request with no body.
    pub async fn ask(&self, address: &Address, method: Method, uri: Uri) -> Result<Response<Body>, Failure> {
        unless_silent(address, self.send(address, method, uri, Body::empty())).await?
    }

    /// Has no deadline, since only the caller knows whether `body` is making progress.
    pub async fn send(
        &self,
        address: &Address,
        method: Method,
        uri: Uri,
        body: Body,
    ) -> Result<Response<Body>, Failure> {
        let request =
            Request::builder().method(method).uri(uri).header(CONTENT_TYPE, "application/octet-stream");
        let request = request.body(body).expect("every part is already valid");
        let response = self.0.request(request).await.map_err(|error| match error.is_connect() {
            true => Error::Unreachable { address: address.clone(), cause: root_cause(&error) },
            false => broken(address, &error),
        })?;
        let (status, response) = (response.status(), response.map(Body::new));
        if status.is_success() || status.is_redirection() {
            return Ok(response);
        }
        let reply = whole(address, response.into_body()).await?;
        Err(Failure::Remote(Box::new(Exception::parse(address.clone(), status, &reply))))
    }
}

impl Exception {
    fn parse(address: Address, status: StatusCode, reply: &[u8]) -> Self {
        let reply: serde_json::Value = serde_json::from_slice(reply).unwrap_or_default();
        let field = |name: &str| reply["RemoteException"][name].as_str();
        let message = field("message").and_then(|message| message.lines().next());
        let message = message.map_or(status.to_string(), str::to_owned);
        Self { address, status, class: field("exception").unwrap_or_default().to_owned(), message }
    }

    /// A standby cannot check a token, and says so inside the exception for a bad one.
    pub fn is_from_standby(&self) -> bool {
        matches!(&*self.class, "StandbyException" | "ObserverRetryOnActiveException")
            || (self.is_about_token() && self.message.contains("StandbyException"))
    }

    /// The server is starting or overloaded, or a proxy cannot reach it.
    pub fn is_retriable(&self) -> bool {
        matches!(&*self.class, "RetriableException" | "RetryStartFileException")
            || (self.is_about_token() && self.message.contains("RetriableException"))
            || matches!(self.status.as_u16(), 429 | 502..=504)
    }

    pub fn is_about_token(&self) -> bool {
        matches!(&*self.class, "InvalidToken" | "SecurityException" | "AuthenticationException")
            || self.status == StatusCode::UNAUTHORIZED
    }

    /// The server does not know the operation.
    pub fn is_unsupported(&self) -> bool {
        self.status == StatusCode::BAD_REQUEST
    }

    pub fn message(&self) -> &str {
        &self.message
    }
}

impl Failure {
    /// As the error of an operation on `path`.
    pub fn at(self, path: &DfsPath) -> Error {
        let Exception { address, class, message, .. } = match self {
            Self::Remote(exception) => *exception,
            Self::Other(error) => return error,
        };
        match &*class {
            "FileNotFoundException" => PathFault::NotFound.at(path),
            "ParentNotDirectoryException" => PathFault::NotDirectory.at(path),
            _ => refusal(&address, path, message),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

pub fn refusal(address: &Address, path: &DfsPath, reason: impl ToString) -> Error {
    Error::Refused { address: address.clone(), path: path.to_string(), reason: reason.to_string() }
}

/// A body as it arrives. It may take any time, so long as it keeps coming.
pub fn pieces(address: Address, body: Body) -> ByteStream {
    let pieces = stream::try_unfold((body.into_data_stream(), address), |(mut body, address)| async move {
        let piece =
            unless_silent(&address, body.try_next()).await?.map_err(|error| broken(&address, &error))?;
        Ok(piece.map(|piece| (piece, (body, address))))
    });
    pieces.boxed()
}

pub async fn whole(address: &Address, body: Body) -> Result<Bytes> {
    let (mut pieces, mut reply) = (pieces(address.clone(), body), BytesMut::new());
    while let Some(piece) = pieces.try_next().await? {
        if reply.len() + piece.len() > MAX_REPLY {
            return Err(Error::over_limit(format_args!("the size in bytes of {address}'s reply"), MAX_REPLY));
        }
        reply.extend_from_slice(&piece);
    }
    Ok(reply.freeze())
}

pub async fn unless_silent<T>(address: &Address, step: impl Future<Output = T>) -> Result<T> {
    within(SILENCE_LIMIT, address, step.map(Ok)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn thrown(class: &str, message: &str) -> Exception {
        let reply = serde_json::json!({ "RemoteException": { "exception": class, "message": message } });
        Exception::parse("nn:9870".parse().unwrap(), StatusCode::FORBIDDEN, reply.to_string().as_bytes())
    }

    #[test]
    fn a_standby_is_known_when_it_cannot_check_a_token() {
        let lead = "Failed to obtain user group information: SecretManager$InvalidToken";
        assert!(thrown("SecurityException", &format!("{lead}: StandbyException")).is_from_standby());
        let expired = thrown("SecurityException", &format!("{lead}: token is expired"));
        assert!(expired.is_about_token() && !expired.is_from_standby() && !expired.is_retriable());
        assert!(!thrown("FileNotFoundException", "File /StandbyException not found.").is_from_standby());
    }
}
