//! The layout of a split, which a running job's specification holds as bytes.

#[path = "../../../tests/schema.rs"]
mod schema;

#[test]
fn a_split_keeps_its_layout() {
    schema::check::<mapreduce::input::Split>("job-split-v1");
}
