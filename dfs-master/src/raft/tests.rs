use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use proto::auth::Secret;
use tempfile::TempDir;

use super::log::Log;
use super::{Machine, Shared, Types};
use crate::audit::Audit;
use crate::{Config, Core};

struct Fresh;

impl StoreBuilder<Types, Log, Machine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let shared = Shared::new(Core::new(Config::default(), Secret::from_bytes([0; 32]), 0), dir.path());
        let log = Log::open(&dir.path().join("log")).unwrap();
        let audit = Audit::open(&dir.path().join("audit")).unwrap();
        Ok((dir, log, Machine::load(shared, 0, audit).unwrap()))
    }
}

#[tokio::test]
async fn storage_passes_the_suite_of_openraft() {
    Suite::test_all(Fresh).await.unwrap();
}
