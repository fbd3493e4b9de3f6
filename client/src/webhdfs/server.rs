//! Asking whichever of a cluster's NameNodes is active, and waiting while none is.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use hyper::header::LOCATION;
use hyper::{Method, Response, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use proto::rpc::Body;
use proto::{Address, DfsPath, Error, Result};
use serde::de::DeserializeOwned;

use super::http::{self, Failure, Http};
use super::token::Identity;
use crate::data::Retry;

/// How long a request waits for a failover or a restart, about as long as Hadoop's own client does.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(180);
/// The same before any request has succeeded, when a wrong address is the likelier cause.
const FIRST_TIMEOUT: Duration = Duration::from_secs(30);
/// New tokens that one request asks for. One may lapse while the request waits for a failover.
const MAX_NEW_TOKENS: usize = 2;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub type Parameters<'a> = &'a [(&'static str, String)];
pub type Operation<'a> = (Method, &'static str, Parameters<'a>);

/// The NameNodes of one HDFS, or any number of HttpFS servers or Quern gateways.
pub struct Server {
    pub http: Http,
    /// Never empty.
    pub addresses: Vec<Address>,
    pub is_secure: bool,
    pub identity: Identity,
    /// The index of the address to ask first.
    active: AtomicUsize,
    has_served: AtomicBool,
    has_warned: AtomicBool,
}

pub enum Answer {
    /// The DataNode to ask instead, and what to ask it.
    Redirect(Address, Uri),
    Body(Body),
}

impl Server {
    pub fn new(http: Http, addresses: Vec<Address>, is_secure: bool, identity: Identity) -> Self {
        let (active, has_served, has_warned) = (0.into(), false.into(), false.into());
        Self { http, addresses, is_secure, identity, active, has_served, has_warned }
    }

    pub fn address(&self) -> &Address {
        &self.addresses[self.active.load(Relaxed)]
    }

    /// An operation whose reply says nothing, or only `{"boolean": …}`. Returns whether it was done.
    pub async fn attempt(&self, path: &DfsPath, operation: Operation<'_>) -> Result<bool> {
        let reply = self.reply(path, &operation).await.map_err(|failure| failure.at(path))?;
        Ok(!serde_json::from_slice::<serde_json::Value>(&reply).is_ok_and(|reply| reply["boolean"] == false))
    }

    /// As [`attempt`](Self::attempt), for an operation that must be done.
    pub async fn act(&self, path: &DfsPath, operation: Operation<'_>) -> Result<()> {
        let name = operation.1;
        match self.attempt(path, operation).await? {
            true => Ok(()),
            false => Err(self.refusal(path, format!("{name} answered false"))),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &DfsPath, name: &'static str) -> Result<T> {
        let reply = self.reply(path, &(Method::GET, name, &[])).await.map_err(|failure| failure.at(path))?;
        self.parse(path, &reply)
    }

    /// As [`get`](Self::get), with `None` from a server that is too old for the operation.
    pub async fn get_if_supported<T: DeserializeOwned>(
        &self,
        path: &DfsPath,
        name: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Option<T>> {
        match self.reply(path, &(Method::GET, name, parameters)).await {
            Err(Failure::Remote(exception)) if exception.is_unsupported() => Ok(None),
            reply => self.parse(path, &reply.map_err(|failure| failure.at(path))?).map(Some),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self, path: &DfsPath, reply: &[u8]) -> Result<T> {
        serde_json::from_slice(reply)
            .map_err(|error| self.refusal(path, format!("its reply is not WebHDFS's: {error}")))
    }

    async fn reply(&self, path: &DfsPath, operation: &Operation<'_>) -> Result<bytes::Bytes, Failure> {
        match self.ask(path, operation).await? {
            Answer::Body(body) => Ok(http::whole(self.address(), body).await?),
            Answer::Redirect(to, _) => Err(self.refusal(path, format!("it redirects to {to}")).into()),
        }
    }

    /// Repeats the request until some server takes it, so the operation may be done twice.
    pub async fn ask(&self, path: &DfsPath, operation: &Operation<'_>) -> Result<Answer, Failure> {
        let (mut retry, mut new_tokens, mut is_any_up) = (Retry::default(), 0, false);
        let (mut index, mut causes) = (self.active.load(Relaxed), Vec::new());
        loop {
            let (address, identity) = (&self.addresses[index], self.identity.parameter().await);
            let cause = match self.ask_one(address, &identity, path, operation).await {
                Err(Failure::Other(error)) if error.is_transient() => error.to_string(),
                Err(Failure::Remote(exception)) if exception.is_from_standby() => {
                    is_any_up = true;
                    format!(
                        "{address} is a standby; name every NameNode, as in webhdfs://nn1:9870,nn2:9870/PATH"
                    )
                }
                Err(Failure::Remote(exception)) if exception.is_retriable() => {
                    is_any_up = true;
                    format!("{address} says: {}", exception.message())
                }
                Err(Failure::Remote(exception)) if exception.is_about_token() => {
                    new_tokens += 1;
                    if new_tokens <= MAX_NEW_TOKENS && self.identity.replace(&identity.1).await? {
                        continue;
                    }
                    let advice = "give a new token, or a command that prints one; see `dfs sync --help`";
                    let reason = format!("{}; {advice}", exception.message());
                    return Err(Error::invalid(format!("credentials for {address}"), reason).into());
                }
                answer => {
                    self.active.store(index, Relaxed);
                    self.has_served.store(true, Relaxed);
                    self.has_warned.store(false, Relaxed);
                    return answer;
                }
            };
            causes.push(cause);
            index = (index + 1) % self.addresses.len();
            if causes.len() == self.addresses.len() {
                self.wait(&mut retry, is_any_up, std::mem::take(&mut causes).join("; ")).await?;
            }
        }
    }

    /// Backs off after every address has failed, or gives up.
    async fn wait(&self, retry: &mut Retry, is_any_up: bool, causes: String) -> Result<()> {
        let has_served = self.has_served.load(Relaxed);
        if has_served || is_any_up {
            if retry.has_begun() && !self.has_warned.swap(true, Relaxed) {
                tracing::warn!("waiting: {causes}");
            }
            if retry.again(if has_served { FAILOVER_TIMEOUT } else { FIRST_TIMEOUT }).await {
                return Ok(());
            }
        }
        Err(Error::Io { what: "no WebHDFS server is serving".to_owned(), cause: causes, os_code: None })
    }

    async fn ask_one(
        &self,
        address: &Address,
        identity: &(&'static str, String),
        path: &DfsPath,
        (method, name, parameters): &Operation<'_>,
    ) -> Result<Answer, Failure> {
        let (scheme, escape) =
            (if self.is_secure { "https" } else { "http" }, |text| utf8_percent_encode(text, ESCAPED));
        let mut url = format!("{scheme}://{address}/webhdfs/v1{}?op={name}", escape(path.as_str()));
        for (key, value) in parameters.iter().chain([identity]) {
            url += &format!("&{key}={}", escape(value));
        }
        let uri = url.parse().map_err(|error| Error::invalid(format!("path `{path}'"), error))?;
        let response = self.http.ask(address, method.clone(), uri).await?;
        if response.status().is_redirection() {
            let redirect = self.redirect(&response);
            return redirect
                .ok_or_else(|| self.refusal(path, "its redirect is missing or leaves TLS").into());
        }
        // Any reply but a file's bytes is read here, so that one that breaks off is asked for again.
        let body = response.into_body();
        Ok(Answer::Body(if *name == "OPEN" { body } else { http::whole(address, body).await?.into() }))
    }

    fn redirect(&self, response: &Response<Body>) -> Option<Answer> {
        let uri = Uri::try_from(response.headers().get(LOCATION)?.as_bytes()).ok()?;
        let is_secure = uri.scheme_str() == Some("https");
        let port = uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let address = format!("{}:{port}", uri.host()?).parse().ok()?;
        (is_secure || !self.is_secure).then_some(Answer::Redirect(address, uri))
    }

    pub fn refusal(&self, path: &DfsPath, reason: impl ToString) -> Error {
        http::refusal(self.address(), path, reason)
    }
}
