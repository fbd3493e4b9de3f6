//! Hadoop's `sort`-like key specifications, such as `-k2,2nr -k1.3,1.5`.
//!
//! The engine only sorts bytes. A comparator is therefore turned into a *sort key*: bytes whose
//! plain order is the comparator's order, and which are equal when it calls two keys equal.

use memchr::memmem;
use proto::{Error, Result};

/// Which parts of a key count, and how.
#[derive(Debug, Clone)]
pub(super) struct KeyFields {
    specs: Vec<Spec>,
    separator: memmem::Finder<'static>,
}

/// Fields and characters count from 1. An end of 0 is open.
#[derive(Debug, Clone, Copy)]
struct Spec {
    start: Position,
    end: Position,
    numeric: bool,
    reverse: bool,
}

#[derive(Debug, Clone, Copy)]
struct Position {
    field: usize,
    character: usize,
}

impl KeyFields {
    /// `None` if `options` is empty.
    pub fn parse(options: &str, separator: &[u8]) -> Result<Option<Self>> {
        let mut whole_key = Spec::WHOLE_KEY;
        let mut specs = Vec::new();
        let mut words = options.split_ascii_whitespace();
        while let Some(word) = words.next() {
            whole_key.numeric |= matches!(word, "-n" | "-nr");
            whole_key.reverse |= matches!(word, "-r" | "-nr");
            let text = if word == "-k" { words.next() } else { word.strip_prefix("-k") };
            if let Some(text) = text {
                let invalid =
                    || Error::invalid(format!("key spec -k{text}"), "expected -kF[.C][nr][,F[.C][nr]]");
                specs.push(Spec::parse(text).ok_or_else(invalid)?);
            }
        }
        for spec in specs.iter_mut().filter(|spec| !spec.numeric && !spec.reverse) {
            (spec.numeric, spec.reverse) = (whole_key.numeric, whole_key.reverse);
        }
        if specs.is_empty() {
            specs.push(whole_key);
        }
        Ok((!options.is_empty())
            .then(|| Self { specs, separator: memmem::Finder::new(separator).into_owned() }))
    }

    /// The parts of `key` that the specifications name and that it has.
    pub fn parts<'a>(&'a self, key: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.specs.iter().filter_map(|spec| self.part(spec, key))
    }

    /// Appends the sort key of `key`.
    pub fn push_sort_key(&self, key: &[u8], out: &mut Vec<u8>) {
        for spec in &self.specs {
            let start = out.len();
            match self.part(spec, key) {
                Some(part) if spec.numeric => push_number(part, out),
                Some(part) => push_text(part, out),
                None => out.push(0),
            }
            if spec.reverse {
                invert(&mut out[start..]);
            }
        }
    }

    fn part<'a>(&self, spec: &Spec, key: &'a [u8]) -> Option<&'a [u8]> {
        let start = self.field_start(key, spec.start.field)? + spec.start.character - 1;
        let end = match (self.field_start(key, spec.end.field), spec.end.character) {
            (None, _) => key.len(),
            (Some(field), 0) => self.separator.find(&key[field..]).map_or(key.len(), |length| field + length),
            (Some(field), characters) => key.len().min(field + characters),
        };
        (start < key.len()).then(|| &key[start..end.max(start)])
    }

    fn field_start(&self, key: &[u8], field: usize) -> Option<usize> {
        match field {
            0 => None,
            1 => Some(0),
            _ => Some(self.separator.find_iter(key).nth(field - 2)? + self.separator.needle().len()),
        }
    }
}

impl Spec {
    const WHOLE_KEY: Self = Self {
        start: Position { field: 1, character: 1 },
        end: Position { field: 0, character: 0 },
        numeric: false,
        reverse: false,
    };

    fn parse(text: &str) -> Option<Self> {
        let position = |text: &str, character| {
            let numbers = text.trim_end_matches(['n', 'r']);
            let (field, character) = numbers.split_once('.').unwrap_or((numbers, character));
            let number = |text: &str| text.parse::<u32>().ok().map(|number| number as usize);
            Some(Position { field: number(field)?, character: number(character)? })
        };
        let (start, end) = text.split_once(',').unwrap_or((text, "0"));
        Some(Self {
            start: position(start, "1").filter(|start| start.field > 0 && start.character > 0)?,
            end: position(end, "0")?,
            numeric: text.contains('n'),
            reverse: text.contains('r'),
        })
    }
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

/// Ends with two zeros, which escaping keeps out of the text, so that a prefix sorts first.
fn push_text(text: &[u8], out: &mut Vec<u8>) {
    out.push(1);
    for &byte in text {
        out.push(byte);
        if byte == 0 {
            out.push(0xFF);
        }
    }
    out.extend([0, 0]);
}

/// The sign, the count of whole digits, then the digits, for a number of any length.
fn push_number(text: &[u8], out: &mut Vec<u8>) {
    let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let significant = &unsigned[unsigned.iter().take_while(|&&byte| byte == b'0').count()..];
    let (whole, rest) = significant.split_at(digits(significant));
    let decimals = rest.strip_prefix(b".").map(|decimals| &decimals[..digits(decimals)]);
    let mut fraction = decimals.unwrap_or_default();
    while let [head @ .., b'0'] = fraction {
        fraction = head;
    }
    let signed = unsigned.len() < text.len();
    let negative = signed && !(whole.is_empty() && fraction.is_empty());

    // Hadoop tells integers of one value apart by the byte after them, or else by their first.
    let usual_first = if negative { b'-' } else { *whole.first().unwrap_or(&b'0') };
    let tiebreak =
        if decimals.is_some() || signed && !negative { None } else { rest.first().or(text.first()) };

    out.push(if negative { 1 } else { 2 });
    let start = out.len();
    match u8::try_from(whole.len()) {
        Ok(count) if count < u8::MAX => out.push(count),
        _ => out.extend([u8::MAX].into_iter().chain((whole.len() as u32).to_be_bytes())),
    }
    out.extend_from_slice(whole);
    out.extend_from_slice(fraction);
    out.extend([0, *tiebreak.unwrap_or(&usual_first)]);
    if negative {
        invert(&mut out[start..]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    fn sort_key(options: &str, key: &str) -> Vec<u8> {
        let mut out = Vec::new();
        KeyFields::parse(options, b":").unwrap().unwrap().push_sort_key(key.as_bytes(), &mut out);
        out
    }

    #[track_caller]
    fn assert_ascending(options: &str, keys: &[&str]) {
        for pair in keys.windows(2) {
            assert!(sort_key(options, pair[0]) < sort_key(options, pair[1]), "{options}: {pair:?}");
        }
    }

    #[test]
    fn the_first_unequal_spec_decides() {
        assert_ascending("-k2,2nr -k1,1", &["b:10", "a:9", "b:9", "a:-1"]);
        assert_ascending("-k 1.2,1.3 -k2", &["zab:9", "aac:1:2", "bac:1:3"]);
        assert_ascending("-r -k1,1 -k2,2n", &["b:2", "b:10", "ab:1", "a:1"]);
        assert_eq!(sort_key("-k2,2", "a:x"), sort_key("-k2,2", "b:x"));
    }

    #[test]
    fn a_missing_field_sorts_first() {
        assert_ascending("-k2,2n", &["b", "a:-5"]);
        assert_ascending("-k2,2r", &["a:z", "a:a", "a"]);
    }

    #[test]
    fn numbers_have_any_length_and_a_fraction() {
        let huge = "9".repeat(300);
        assert_ascending("-n", &["-10", "-9.5", "-9", "-.1", "0", "0.05", "0.5", "2", "10", &huge]);
        assert_eq!(sort_key("-n", "1.50"), sort_key("-n", "1.5"));
        assert_eq!(sort_key("-n", "-0.0"), sort_key("-n", "0"));
        assert_eq!(sort_key("-n", "3.0"), sort_key("-n", "3"));
    }

    #[test]
    fn malformed_specs_are_refused() {
        for options in ["-k0", "-kx", "-k1,2,3", "-k1.0", "-k1g"] {
            assert!(KeyFields::parse(options, b"\t").is_err(), "{options}");
        }
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzz_key_specs(
            options in fuzz::text(&["-k2,2nr -k1.3,1.5", "-nr -k 3.2", "-k2.9,1.1n"]),
            key in fuzz::bytes(vec![b"abcdef:-012.50:x".into()]),
            separator in ":{0,2}",
        ) {
            if let Ok(Some(fields)) = KeyFields::parse(&options, separator.as_bytes()) {
                let mut out = Vec::new();
                fields.push_sort_key(&key, &mut out);
                prop_assert!(out.len() <= fields.specs.len() * (2 * key.len() + 8));
                prop_assert!(fields.parts(&key).all(|part| memmem::find(&key, part).is_some()));
            }
        }

        #[test]
        fn sort_keys_order_like_the_fields(a: (i32, u8), b: (i32, u8), x in "[\0a\u{ff}]{1,3}", y in "[\0a\u{ff}]{1,3}") {
            let key = |text, (whole, cents): (i32, u8)| format!("{text}:{whole}.{:02}", cents % 100);
            let value = |key: &str| key.split_once(':').unwrap().1.parse::<f64>().unwrap();
            let (left, right) = (key(&x, a), key(&y, b));
            let expected = y.cmp(&x).then(value(&left).total_cmp(&value(&right)));
            prop_assert_eq!(sort_key("-k1,1r -k2n", &left).cmp(&sort_key("-k1,1r -k2n", &right)), expected);
        }
    }
}
