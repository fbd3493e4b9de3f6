//! The calls of clients, workers and standbys. All but the last two go to the active master.

use proto::Host;
use proto::job::{
    GetJobHealth, KillJob, ListAttempts, ListJobs, ListWorkers, ProfileJob, ReleaseJob, ReplayTask,
    RetireWorker, SubmitJob, WatchJob,
};
use proto::rpc::Routes;
use proto::worker::{Poll, Register, Report};

use crate::election::{Seat, StandBy};

pub fn all(host: &Host, seat: Seat) -> Routes<Seat> {
    host.routes(seat)
        .with_job_check()
        .call(async |seat: Seat, caller, call: SubmitJob| seat.master().await?.submit(caller, call).await)
        .call(async |seat: Seat, caller, KillJob { job }| seat.master().await?.kill(&caller, job).await)
        .call(async |seat: Seat, caller, ReleaseJob { job }| seat.master().await?.release(&caller, job).await)
        .call(async |seat: Seat, caller, call: WatchJob| seat.master().await?.watch(&caller, call).await)
        .call(async |seat: Seat, caller, call: ListJobs| Ok(seat.master().await?.list(&caller, &call)))
        .call(async |seat: Seat, caller, call: ListAttempts| seat.master().await?.attempts(&caller, &call))
        .call(async |seat: Seat, caller, ProfileJob { job }| seat.master().await?.profile(&caller, job))
        .call(async |seat: Seat, caller, call: ReplayTask| seat.master().await?.replay(&caller, call).await)
        .call(async |seat: Seat, _, ListWorkers| Ok(seat.master().await?.census().0))
        .call(async |seat: Seat, _, RetireWorker(node)| Ok(seat.master().await?.retire(&node)))
        .call(async |seat: Seat, _, call: Register| seat.master().await?.register(call))
        .call(async |seat: Seat, _, call: Poll| seat.master().await?.poll(call).await)
        .call(async |seat: Seat, _, call: Report| seat.master().await?.report(call))
        .call(async |seat: Seat, caller, GetJobHealth| Ok(seat.health(&caller).await))
        .call(async |seat: Seat, _, StandBy| seat.answer_standby().await)
}
