//! Hadoop's globs: `*`, `?`, `[a-z]`, `[^a]` or `[!a]`, `{a,b/c}`, and `\` to escape.
//!
//! Wildcards match names that start with a dot too. Nothing but `.` and `..` themselves matches those two.

mod braces;
mod search;

use proto::{Error, Result};
use regex::Regex;

pub(crate) use self::search::find;

const SPECIAL: [char; 5] = ['*', '?', '[', '{', '\\'];

/// Whether `text` holds anything that a glob treats specially.
pub fn is_pattern(text: &str) -> bool {
    text.contains(SPECIAL)
}

/// A glob for a single name.
pub struct NamePattern(Regex);

impl NamePattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let regex = Regex::new(&format!("(?s)^{}$", translate(pattern)?));
        regex.map(Self).map_err(|error| match error {
            regex::Error::CompiledTooBig(_) => bad(pattern, "it has too many alternatives"),
            _ => bad(pattern, "it has a bad character range, or braces nested too deeply"),
        })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

/// A glob as a regular expression of about the same length.
fn translate(glob: &str) -> Result<String> {
    let literal = |char: char| regex::escape(char.encode_utf8(&mut [0; 4]));
    let (mut regex, mut in_class, mut depth) = (String::new(), false, 0);
    let mut chars = glob.chars().peekable();
    while let Some(char) = chars.next() {
        match (char, in_class) {
            ('\\', _) => regex += &literal(chars.next().ok_or_else(|| bad(glob, "it ends in a backslash"))?),
            ('*', false) => regex += ".*",
            ('?', false) => regex += ".",
            ('[', false) => {
                regex += if chars.next_if(|next| matches!(next, '^' | '!')).is_some() { "[^" } else { "[" };
                in_class = true;
            }
            ('{', false) => {
                regex += "(?:";
                depth += 1;
            }
            (',', false) if depth > 0 => regex.push('|'),
            ('}', false) if depth > 0 => {
                regex.push(')');
                depth -= 1;
            }
            (']' | '-', true) => {
                regex.push(char);
                in_class = char == '-';
            }
            _ => regex += &literal(char),
        }
    }
    match (in_class, depth) {
        (true, _) => Err(bad(glob, "a `[' is not closed")),
        (_, 1..) => Err(bad(glob, "a `{' is not closed")),
        _ => Ok(regex),
    }
}

fn bad(pattern: &str, reason: &str) -> Error {
    Error::invalid(format!("pattern `{pattern}'"), reason)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn names_match_as_on_hadoop() {
        let cases = [
            ("part-*", "part-00000", "apart-1"),
            ("*e", ".hidden\nline", "e."),
            ("caf?", "café", "caf"),
            ("[a-c]x", "bx", "dx"),
            ("[!a-c]x", "dx", "bx"),
            ("[^a]", "b", "a"),
            ("{a,b{1,2}}.txt", "b2.txt", "b.txt"),
            (r"a\*", "a*", "ab"),
            ("c+d.(1)", "c+d.(1)", "ccd.1"),
            ("[{,]}", ",}", "}"),
            ("a,b|c", "a,b|c", "c"),
            (&"{a,b}".repeat(40), &"ab".repeat(20), "ab"),
        ];
        for (pattern, hit, miss) in cases {
            let compiled = NamePattern::new(pattern).unwrap();
            assert!(compiled.matches(hit), "{pattern} should match {hit}");
            assert!(!compiled.matches(miss), "{pattern} should not match {miss}");
        }
    }

    #[test]
    fn bad_patterns_are_refused() {
        for pattern in ["{a,b", "[a", "a\\", "[z-a]"] {
            assert!(NamePattern::new(pattern).is_err(), "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzz_globs(text in fuzz::text(&["part-*", "{a,b{1,2}}.t?t", r"[!a-c]\*[{,]"])) {
            _ = NamePattern::new(&text).map(|pattern| pattern.matches(&text));
            let escaped: String = text.chars().flat_map(|char| ['\\', char]).collect();
            let literal = NamePattern::new(&escaped).unwrap();
            prop_assert!(literal.matches(&text) && !literal.matches(&(text.clone() + "x")));
        }
    }
}
