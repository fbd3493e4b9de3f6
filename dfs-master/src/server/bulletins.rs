//! Sending the table of users to every server, and knowing when they have it.
//!
//! Each server holds a call open, which is answered when the bulletin changes. It then calls again, and so
//! acknowledges what it got.

use std::collections::HashMap;
use std::time::Duration;

use proto::auth::Claims;
use proto::master::{AwaitBulletin, Bulletin};
use proto::units::Millis;
use proto::{Error, Result};
use tokio::sync::watch;

use super::Master;
use crate::Core;

/// How long a change waits for a server that has hung.
const ACKNOWLEDGE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long servers take to find a new leader: a few of their pauses between tries.
const SUBSCRIBE_TIME: Millis = 300;

/// The revision of the table that each server has, if it has one from this leader.
#[derive(Default)]
pub struct Subscribers(watch::Sender<HashMap<u64, Option<u64>>>);

/// Forgets its server if the call fails or is dropped, which is how a closed connection shows.
struct OpenCall<'a> {
    subscribers: &'a Subscribers,
    subscriber: Option<u64>,
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        if let Some(subscriber) = self.subscriber {
            self.subscribers.0.send_modify(|all| _ = all.remove(&subscriber));
        }
    }
}

pub async fn await_bulletin(master: Master, caller: Claims, call: AwaitBulletin) -> Result<Option<Bulletin>> {
    let AwaitBulletin { subscriber, revision, masters } = call;
    master.subscribers.0.send_modify(|all| _ = all.insert(subscriber, revision));
    let mut open = OpenCall { subscribers: &master.subscribers, subscriber: Some(subscriber) };

    let has_news =
        |core: &Core| revision != Some(core.fs.users.table().revision) || core.masters() != masters;
    master.wait(&caller, &master.shared.news, AwaitBulletin::WAIT, has_news).await?;
    if master.host.shutdown.is_cancelled() {
        return Err(Error::NotLeader { leader: None });
    }
    let news = master.read(&caller, |core, _| Ok(has_news(core).then(|| core.bulletin()))).await?;
    open.subscriber = None;
    Ok(news)
}

impl Master {
    /// Returns once every server that is listening goes by the table as it is now.
    pub(super) async fn publish_users(&self) {
        // Under the lock, so that of two changes at once the older table cannot be the last to be applied.
        let (published, time_leading) = self.shared.change(|core, now| {
            self.host.heed(&core.bulletin());
            (core.fs.users.table().revision, core.time_leading(now))
        });
        tokio::time::sleep(Duration::from_millis(SUBSCRIBE_TIME.saturating_sub(time_leading))).await;

        let is_current = |revision: &Option<u64>| *revision >= Some(published);
        let mut subscribers = self.subscribers.0.subscribe();
        let acknowledged = subscribers.wait_for(|all| all.values().all(is_current));
        if tokio::time::timeout(ACKNOWLEDGE_TIMEOUT, acknowledged).await.is_err() {
            tracing::warn!(
                "a server has not acknowledged a change to the users; it learns of it when it is back"
            );
            self.subscribers.0.send_modify(|all| all.retain(|_, revision| is_current(revision)));
        }
    }
}
