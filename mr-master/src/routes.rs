//! The calls of clients, workers and standbys. All but the last go to the active master.

use std::sync::Arc;

use proto::auth::Claims;
use proto::job::{
    KillJob, ListAttempts, ListJobs, ListWorkers, ProfileJob, ReleaseJob, ReplayTask, SubmitJob, WatchJob,
};
use proto::rpc::Routes;
use proto::worker::{Poll, Register, Report};
use proto::{Host, Result};

use crate::election::{Seat, StandBy};
use crate::master::Master;

#[derive(Clone)]
pub struct Door {
    host: Arc<Host>,
    seat: Seat,
}

impl Door {
    /// The active master, for a caller who has not been revoked.
    async fn admit(&self, caller: &Claims) -> Result<Arc<Master>> {
        let master = self.seat.master().await?;
        self.host.check_not_revoked(caller).await?;
        Ok(master)
    }
}

pub fn all(host: &Host, seat: Seat) -> Routes<Door> {
    host.routes(Door { host: Arc::new(host.clone()), seat })
        .call(async |door: Door, caller, call: SubmitJob| {
            door.admit(&caller).await?.submit(caller, call).await
        })
        .call(async |door: Door, caller, call: KillJob| {
            door.admit(&caller).await?.kill(&caller, call.job).await
        })
        .call(async |door: Door, caller, call: ReleaseJob| {
            door.admit(&caller).await?.release(&caller, call.job).await
        })
        .call(async |door: Door, caller, call: ListJobs| Ok(door.admit(&caller).await?.list(&caller, &call)))
        .call(async |door: Door, caller, call: ListAttempts| {
            door.admit(&caller).await?.attempts(&caller, &call)
        })
        .call(async |door: Door, caller, call: ProfileJob| {
            door.admit(&caller).await?.profile(&caller, call.job)
        })
        .call(async |door: Door, caller, call: ReplayTask| {
            door.admit(&caller).await?.replay(&caller, call).await
        })
        // Progress and health must show while the dfs-masters are down.
        .call(async |door: Door, caller, call: WatchJob| door.seat.master().await?.watch(&caller, call).await)
        .call(async |door: Door, _, _: ListWorkers| Ok(door.seat.master().await?.census().0))
        .call(async |door: Door, _, call: Register| door.seat.master().await?.register(call))
        .call(async |door: Door, _, call: Poll| door.seat.master().await?.poll(call).await)
        .call(async |door: Door, _, call: Report| door.seat.master().await?.report(call))
        .call(async |door: Door, _, _: StandBy| door.seat.answer_standby().await)
}
