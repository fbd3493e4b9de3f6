//! What the leader makes of a caller, before it reads or logs anything for them.

use proto::auth::{Claims, Rank, SERVER_USER, TokenFault};
use proto::master::Batch;
use proto::namespace::Change;
use proto::units::Millis;
use proto::{Error, Result, job};

use super::Core;
use crate::FileSystem;

pub(super) fn has_ended(fs: &FileSystem, job: &str) -> bool {
    let server = Claims::new(SERVER_USER, Rank::Server, 0);
    job::parts_dir(job).and_then(|parts| fs.stat(&server, &parts)).is_err()
}

impl Core {
    /// Refuses a token that is revoked, or whose job has ended. Says whether `caller` has the rights that the
    /// table gives: the server that admitted the request went by its copy of the table, which can be behind.
    pub fn has_current_rights(&self, caller: &Claims) -> Result<bool> {
        let current = self.fs.users.table().authorize(caller.clone())?;
        if caller.job.as_ref().is_some_and(|job| has_ended(&self.fs, job)) {
            return Err(Error::BadToken(TokenFault::JobEnded));
        }
        Ok(current == *caller)
    }

    /// Gives each user whom a batch acts as the rights that they have now, which for a job's commit may not be
    /// those of its submission. One who is revoked is refused when the batch is applied.
    pub fn update_rights(&self, batch: &mut Batch) {
        for change in &mut batch.changes {
            if let Change::ActAs(Some(claims)) = change
                && let Ok(current) = self.fs.users.table().authorize(claims.clone())
            {
                *claims = current;
            }
        }
    }

    /// How long this master has been the leader.
    pub fn time_leading(&self, now: Millis) -> Millis {
        self.leading.as_ref().map_or(0, |leading| now.saturating_sub(leading.began))
    }
}
