//! The layouts of the records on a disk.

#[path = "../../../tests/schema.rs"]
mod schema;

use proto::heartbeat::Authority;

use super::chunk_file::Segment;
use super::pack::{Header, Note};

#[test]
fn stored_types_keep_their_layouts() {
    schema::check::<Authority>("disk-identity-v1");
    schema::check::<Segment>("disk-sums-v1");
    schema::check::<Header>("disk-pack-v1");
    schema::check::<Note>("disk-index-v1");
}
