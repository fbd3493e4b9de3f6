//! A request's body.

use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::http::HeaderMap;
use axum::http::header::EXPECT;
use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::time::timeout;

use super::Result;
use super::exception::Class;

/// Hadoop's client holds one request open for as long as its caller holds the stream, so this is long.
const SILENCE_LIMIT: Duration = Duration::from_secs(60 * 60);
/// How long an unwanted body is read for, before the answer is sent regardless.
const DISCARD_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Upload {
    pieces: BodyDataStream,
    /// The caller sends nothing until it is told to go on, which the first read does.
    held_back: bool,
}

impl Upload {
    pub fn new(headers: &HeaderMap, body: Body) -> Self {
        Self { pieces: body.into_data_stream(), held_back: headers.contains_key(EXPECT) }
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        self.held_back = false;
        timeout(SILENCE_LIMIT, self.pieces.try_next())
            .await
            .map_err(|_| Class::Io.with(format_args!("No data came for {} s", SILENCE_LIMIT.as_secs())))?
            .map_err(|error| Class::Io.with(format_args!("The upload broke off: {error}")))
    }

    /// Most clients read the answer only once they have sent everything. Closing on them would turn a
    /// redirect or a clear refusal into a broken pipe.
    pub async fn discard(mut self) {
        if !self.held_back {
            let _ = timeout(DISCARD_LIMIT, async { while let Ok(Some(_)) = self.pieces.try_next().await {} })
                .await;
        }
    }
}
