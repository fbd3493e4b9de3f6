//! Hostile input for parsers. Each crate with a parser includes this file in its unit tests.
//!
//! Runs are short and repeatable. For a long one: `PROPTEST_CASES=20000 cargo test --workspace fuzz`,
//! with `PROPTEST_RNG_SEED` for other inputs.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

/// Pieces that parsers trip on: syntax, wide characters, and numbers at the ends of their types.
const AWKWARD: &str =
    "\0 \n \t é 𝄞 \\ ' \" % %ff + - . , = & / { } [ ] * 0 7 4294967295 99999999999999999999";

pub fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

/// One of the `valid` inputs with a few stretches replaced and perhaps cut short, or else noise.
pub fn bytes(valid: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let awkward: Vec<Vec<u8>> = AWKWARD.split(' ').chain([" ", ""]).map(Vec::from).collect();
    let piece = prop_oneof![select(awkward), vec(any::<u8>(), 1..3), vec(Just(0xFF), 1..10)];
    let edits = vec((any::<Index>(), 0..3_usize, piece), 0..4);
    let cut = proptest::option::weighted(0.2, any::<Index>());
    let mutated = (select(valid), edits, cut).prop_map(|(mut input, edits, cut)| {
        for (place, removed, piece) in edits {
            let start = place.index(input.len() + 1);
            input.splice(start..input.len().min(start + removed), piece);
        }
        input.truncate(cut.map_or(input.len(), |cut| cut.index(input.len() + 1)));
        input
    });
    prop_oneof![9 => mutated, 1 => vec(any::<u8>(), 0..64)]
}

pub fn text(valid: &[&str]) -> impl Strategy<Value = String> + use<> {
    let valid = valid.iter().copied().map(Vec::from).collect();
    bytes(valid).prop_map(|input| String::from_utf8_lossy(&input).into())
}
