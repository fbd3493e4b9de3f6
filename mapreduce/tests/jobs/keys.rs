//! Encoded keys sort as the keys do, and decode to themselves.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt::Debug;

use mapreduce::{Data, Encode, Serde};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

fn encode(data: &impl Encode) -> Vec<u8> {
    data.encoded(&mut Vec::new()).unwrap().to_vec()
}

fn check_by<T: Data + Debug>(a: T, b: T, order: impl Fn(&T, &T) -> Ordering) {
    assert_eq!(encode(&a).cmp(&encode(&b)), order(&a, &b), "{a:?} and {b:?}");
    assert_eq!(order(&T::from_bytes(&encode(&a)).unwrap(), &a), Ordering::Equal, "{a:?}");
}

fn check<T: Data + Debug + Ord>(a: T, b: T) {
    check_by(a, b, T::cmp);
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(prop::sample::select(&[0, 1, 2, 255][..]), 0..4)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Shape {
    Empty,
    Named(String),
    Pair(Option<bool>, i128),
    Listed { items: Vec<Vec<u8>>, table: BTreeMap<char, u8> },
}

fn shape() -> impl Strategy<Value = Serde<Shape>> {
    let table = btree_map(prop::char::range('a', 'c'), 0..2u8, 0..3);
    prop_oneof![
        Just(Shape::Empty),
        "[a\0é]{0,3}".prop_map(Shape::Named),
        any::<(Option<bool>, i128)>().prop_map(|(flag, number)| Shape::Pair(flag, number)),
        (vec(bytes(), 0..2), table).prop_map(|(items, table)| Shape::Listed { items, table }),
    ]
    .prop_map(Serde)
}

#[test]
fn integers_keep_their_order_where_their_length_changes() {
    let edges = (0..64).map(|bits| 1_i128 << bits).chain([120]).flat_map(|edge| [edge, -edge]);
    for number in edges.flat_map(|edge| edge - 2..edge + 2).chain([u64::MAX as i128 - 1]) {
        if let (Ok(a), Ok(b)) = (i64::try_from(number), i64::try_from(number + 1)) {
            check(a, b);
        }
        if let Ok(a) = u64::try_from(number) {
            check(a + 1, a);
        }
    }
}

#[test]
fn bytes_of_another_type_are_an_error() {
    assert!(u8::from_bytes(&encode(&300)).is_err());
    assert!(u64::from_bytes(&encode(&-1)).is_err());
    assert!(u64::from_bytes(&encode(&(1, 2))).is_err());
    assert!(String::from_bytes(b"\xE9").is_err());
    assert!(<(String, u8)>::from_bytes(b"fig").is_err());
}

#[test]
fn a_field_that_is_left_out_is_an_error() {
    #[derive(Serialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<u8>,
    }
    let error = Serde(Sparse { note: None }).encode(&mut Vec::new(), true).unwrap_err();
    assert!(error.to_string().contains("`note`"), "{error}");
}

proptest! {
    #[test]
    fn numbers(a: i64, b: i64, shift in 0..64, x: u64, y: u64) {
        check(a >> shift, b >> shift);
        check_by(f64::from_bits(x), f64::from_bits(y), f64::total_cmp);
        check_by(f32::from_bits(x as u32), f32::from_bits(y as u32), f32::total_cmp);
    }

    #[test]
    fn tuples(a in (bytes(), -1..1, bytes()), b in (bytes(), -1..1, bytes())) {
        check(((a.0.clone(), a.2.clone()), a.1), ((b.0.clone(), b.2.clone()), b.1));
        check(a, b);
    }

    #[test]
    fn serde_types(a in (shape(), 0..2), b in (shape(), 0..2)) {
        check(a, b);
    }
}
