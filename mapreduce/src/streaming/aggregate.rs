//! `-reducer aggregate`: mappers print `Function:id\tvalue`, and the function folds the values.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use memchr::{memchr, memrchr};

use crate::codec::java_decimal;

/// The values of one key, folded so far.
pub(super) enum Aggregate {
    Long(i64, fn(i64, i64) -> i64),
    DoubleSum(f64),
    /// The best text, and how a better one compares with it.
    Text(Option<Vec<u8>>, std::cmp::Ordering),
    Unique(BTreeSet<Vec<u8>>),
    Histogram(BTreeMap<Vec<u8>, i64>),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum AggregateError {
    #[error("the aggregate reducer needs keys like LongValueSum:id, and got {0:?}")]
    Function(String),
    #[error("the aggregate reducer needs a number, and got {0:?}")]
    Number(String),
}

impl Aggregate {
    /// The empty aggregate that `key` names, and the id after the name.
    pub fn for_key(key: &[u8]) -> Result<(Self, &[u8]), AggregateError> {
        let unknown = || AggregateError::Function(excerpt(key));
        let colon = memchr(b':', key).ok_or_else(unknown)?;
        let is = |name: &str| key[..colon].eq_ignore_ascii_case(name.as_bytes());
        let aggregate = match () {
            () if is("LongValueSum") => Self::Long(0, i64::wrapping_add),
            () if is("LongValueMax") => Self::Long(i64::MIN, i64::max),
            () if is("LongValueMin") => Self::Long(i64::MAX, i64::min),
            () if is("DoubleValueSum") => Self::DoubleSum(0.0),
            () if is("StringValueMax") => Self::Text(None, std::cmp::Ordering::Greater),
            () if is("StringValueMin") => Self::Text(None, std::cmp::Ordering::Less),
            () if is("UniqValueCount") => Self::Unique(BTreeSet::new()),
            () if is("ValueHistogram") => Self::Histogram(BTreeMap::new()),
            () => return Err(unknown()),
        };
        Ok((aggregate, &key[colon + 1..]))
    }

    pub fn add(&mut self, value: &[u8]) -> Result<(), AggregateError> {
        match self {
            Self::Long(total, fold) => *total = fold(*total, number(value)?),
            Self::DoubleSum(sum) => *sum += number::<f64>(value.trim_ascii())?,
            Self::Text(best, better) => {
                // Java orders strings by their UTF-16 units.
                let beats =
                    |best: &Vec<u8>| text(value).encode_utf16().cmp(text(best).encode_utf16()) == *better;
                if best.as_ref().is_none_or(beats) {
                    *best = Some(value.to_vec());
                }
            }
            Self::Unique(items) if items.contains(value) => {}
            Self::Unique(items) => _ = items.insert(value.to_vec()),
            Self::Histogram(counts) => {
                let (item, count) = match memrchr(b'\t', value) {
                    Some(tab) => (&value[..tab], number(&value[tab + 1..])?),
                    None => (value, 1),
                };
                let total = counts.entry(item.to_vec()).or_default();
                *total = total.wrapping_add(count);
            }
        }
        Ok(())
    }

    /// Fewer values that fold to the same result, for the combiner.
    pub fn into_values(self) -> Vec<Vec<u8>> {
        match self {
            Self::Unique(items) => items.into_iter().collect(),
            Self::Histogram(counts) => {
                counts.into_iter().map(|(item, count)| [item, format!("\t{count}").into()].concat()).collect()
            }
            _ => vec![self.into_result()],
        }
    }

    pub fn into_result(self) -> Vec<u8> {
        match self {
            Self::Long(total, _) => total.to_string().into(),
            Self::DoubleSum(sum) => java_decimal(sum).into(),
            Self::Text(best, _) => best.unwrap_or_default(),
            Self::Unique(items) => items.len().to_string().into(),
            Self::Histogram(counts) => histogram(counts.into_values().collect()).into(),
        }
    }
}

/// The number of items, then the least, median, greatest, mean and deviation of their counts.
fn histogram(mut counts: Vec<i64>) -> String {
    counts.sort_unstable();
    let (Some(least), Some(greatest)) = (counts.first(), counts.last()) else { return "0".into() };
    let items = counts.len();
    let mean = counts.iter().copied().fold(0, i64::wrapping_add) as f64 / items as f64;
    let variance = counts.iter().map(|&count| (count as f64 - mean).powi(2)).sum::<f64>() / items as f64;
    let (median, mean, deviation) = (counts[items / 2], java_decimal(mean), java_decimal(variance.sqrt()));
    format!("{items}\t{least}\t{median}\t{greatest}\t{mean}\t{deviation}")
}

fn number<T: FromStr>(value: &[u8]) -> Result<T, AggregateError> {
    text(value).parse().map_err(|_| AggregateError::Number(excerpt(value)))
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

fn excerpt(bytes: &[u8]) -> String {
    text(&bytes[..bytes.len().min(100)]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fold<V: AsRef<[u8]>>(function: &str, values: &[V]) -> Aggregate {
        let (mut aggregate, _) = Aggregate::for_key(format!("{function}:id").as_bytes()).unwrap();
        values.iter().for_each(|value| aggregate.add(value.as_ref()).unwrap());
        aggregate
    }

    #[test]
    fn each_function_gives_one_result_with_or_without_combining() {
        for (function, values, result) in [
            ("LongValueSum", &["1", "+2", "-7"][..], "-4"),
            ("longvaluemax", &["-3", "-2"], "-2"),
            ("LongValueMin", &["3", "2"], "2"),
            ("DoubleValueSum", &["1.5", " 1.5"], "3.0"),
            ("DoubleValueSum", &["1e10"], "1.0E10"),
            ("DoubleValueSum", &["-0.00012"], "-1.2E-4"),
            ("StringValueMax", &["b", "ab"], "b"),
            ("StringValueMin", &["b", "ab"], "ab"),
            ("UniqValueCount", &["x", "y", "x"], "2"),
            ("ValueHistogram", &["x", "y\t2", "y"], "2\t1\t3\t3\t2.0\t1.0"),
        ] {
            assert_eq!(text(&fold(function, values).into_result()), result, "{function}");
            let combined = fold(function, values).into_values();
            assert_eq!(text(&fold(function, &combined).into_result()), result, "{function}, combined");
        }
    }

    #[test]
    fn bad_keys_and_numbers_are_named() {
        for key in ["Sum:id", "LongValueSum"] {
            assert!(Aggregate::for_key(key.as_bytes()).err().unwrap().to_string().contains(key));
        }
        assert!(fold("LongValueSum", &["1"]).add(b"1.5").unwrap_err().to_string().contains("1.5"));
    }
}
