//! The layouts of a job's records and of the history.

#[path = "../../tests/schema.rs"]
mod schema;

use crate::history::{Detail, Summary};
use crate::scheduler::Part;
use crate::store::Ticket;

#[test]
fn stored_types_keep_their_layouts() {
    schema::check::<Ticket>("job-ticket-v1");
    schema::check::<Part>("job-part-v1");
    schema::check::<Summary>("history-summary-v1");
    schema::check::<Detail>("history-detail-v1");
}
