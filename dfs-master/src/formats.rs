//! The layouts of the snapshot and the log.

#[path = "../../tests/schema.rs"]
mod schema;

use openraft::type_config::alias::{EntryOf, LogIdOf, StoredMembershipOf, VoteOf};

use crate::fs::{FileSystem, Proposal, v2};
use crate::raft::Types;

#[test]
fn version_3_keeps_its_layout() {
    schema::check::<FileSystem>("snapshot-v3");
    schema::check::<Proposal>("log-proposal-v3");
}

#[test]
fn version_2_keeps_its_layout() {
    schema::check::<v2::Tables>("snapshot-v2");
    schema::check::<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)>("snapshot-head-v2");
    schema::check::<Proposal>("log-proposal-v2");
    schema::check::<EntryOf<Types>>("log-entry-v2");
    schema::check::<VoteOf<Types>>("log-vote-v2");
}
