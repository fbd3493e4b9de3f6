//! The layouts of keys and tokens, and of the messages that others store.

#[path = "../../tests/schema.rs"]
mod schema;

use serde::Deserialize;

use crate::auth::{Claims, Grant, Secret};
use crate::job::{JobReport, JobSpec, Provenance};
use crate::task::{Segment, Success};

#[test]
fn stored_types_keep_their_layouts() {
    schema::check::<Secret>("keys-v1");
    schema::check::<Claims>("token-v1");
    schema::check::<Grant>("grant-v1");
    schema::check::<JobSpec>("job-spec-v1");
    schema::check::<JobReport>("job-ending-v1");
    schema::check::<Provenance>("provenance-v1");
    schema::check::<(Success, Vec<Segment>)>("kept-map-v1");
}

#[test]
fn only_a_variant_at_the_end_leaves_a_layout_as_it_was() {
    macro_rules! layout {
        ($($variants:tt)*) => {{
            #[derive(Deserialize)]
            #[expect(dead_code, reason = "only its layout matters")]
            enum Inner { $($variants)* }
            schema::trace::<Vec<Result<(), Option<Inner>>>>()
        }};
    }
    let old = layout!(A, B { x: u32, y: u32 }, C(Box<Inner>));
    assert!(old.is_subset(&layout!(A, B { x: u32, y: u32 }, C(Box<Inner>), D(String))));
    for changed in [
        layout!(A, D, B { x: u32, y: u32 }, C(Box<Inner>)),
        layout!(A, B { x: u32, y: u32 }),
        layout!(A(u8), B { x: u32, y: u32 }, C(Box<Inner>)),
        layout!(A, B { y: u32, x: u32 }, C(Box<Inner>)),
        layout!(A, B { x: u32, y: i32 }, C(Box<Inner>)),
        layout!(A, B { x: u32, y: u32, z: u32 }, C(Box<Inner>)),
        layout!(A, B { x: u32, y: u32 }, C(Vec<Inner>)),
    ] {
        assert!(!old.is_subset(&changed), "{changed:#?}");
    }
}
