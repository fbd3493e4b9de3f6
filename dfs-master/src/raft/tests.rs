use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use proto::auth::Secret;
use tempfile::TempDir;

use super::log::Log;
use super::{Machine, Shared, Types, store};
use crate::audit::Audit;
use crate::{Config, Core};

struct Fresh;

impl StoreBuilder<Types, Log, Machine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let shared = Shared::new(Core::new(Config::default(), Secret::from_bytes([0; 32]), 0), dir.path());
        let (_, writer) = store::open(dir.path(), None).unwrap();
        let log = Log::start(writer, shared.failure.clone()).unwrap();
        let audit = Audit::open(&dir.path().join("audit")).unwrap();
        Ok((dir, log, Machine::new(shared, 0, audit, None)))
    }
}

#[tokio::test]
async fn storage_passes_the_suite_of_openraft() {
    Suite::test_all(Fresh).await.unwrap();
}
