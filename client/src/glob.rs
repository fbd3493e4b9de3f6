//! Hadoop's globs: `*`, `?`, `[a-z]`, `[^a]` or `[!a]`, `{a,b/c}`, and `\` to escape.
//!
//! A pattern is matched one name at a time, so only directories on the way are listed, and only from the letters
//! that a name must start with. Braces that hold slashes are multiplied out first. Wildcards match names that start
//! with a dot too.

use futures_util::{StreamExt, TryStreamExt, future, stream};
use proto::namespace::Entry;
use proto::{DfsPath, Error, PathFault, Result};
use regex::Regex;

use crate::{Storage, if_present};

/// Patterns that one set of braces may stand for: every hour of ten years.
const MAX_ALTERNATIVES: usize = 100_000;
/// Bytes of patterns made on the way there, which bounds both time and memory.
const MAX_EXPANDED_BYTES: usize = 64 << 20;
/// Lookups in flight at once.
const LOOKUPS: usize = 32;

const SPECIAL: [char; 5] = ['*', '?', '[', '{', '\\'];

/// Whether `text` holds anything that a glob treats specially.
pub fn is_pattern(text: &str) -> bool {
    text.contains(SPECIAL)
}

/// A glob for a single name.
pub struct NamePattern(Regex);

impl NamePattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let alternatives = multiply_out(pattern)?;
        let alternatives: Vec<_> = alternatives.iter().map(|glob| translate(glob)).collect::<Result<_>>()?;
        let regex = Regex::new(&format!("(?s)^(?:{})$", alternatives.join("|")));
        regex.map(Self).map_err(|error| match error {
            regex::Error::CompiledTooBig(_) => bad(pattern, "it has too many alternatives"),
            _ => bad(pattern, "it has a bad character range"),
        })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

/// What `pattern` matches below `base`, sorted by path.
pub(crate) async fn find<S: Storage + ?Sized>(
    storage: &S,
    base: &DfsPath,
    pattern: &str,
    with_extents: bool,
) -> Result<Vec<Entry>> {
    let mut globs = multiply_out(pattern)?;
    if pattern.split('/').all(|name| multiply_out(name).is_ok()) {
        globs = vec![pattern.to_owned()];
    }
    let searches = globs.into_iter().map(|glob| descend(storage, base, glob, with_extents));
    let mut found: Vec<Entry> = stream::iter(searches).buffer_unordered(LOOKUPS).try_concat().await?;
    found.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    found.dedup_by(|a, b| a.path == b.path);
    Ok(found)
}

async fn descend<S: Storage + ?Sized>(
    storage: &S,
    base: &DfsPath,
    glob: String,
    with_extents: bool,
) -> Result<Vec<Entry>> {
    let mut paths = vec![if glob.starts_with('/') { DfsPath::root() } else { base.clone() }];
    let names: Vec<&str> = glob.split('/').filter(|name| !name.is_empty()).collect();
    for (depth, name) in names.iter().enumerate() {
        let choices = multiply_out(name)?;
        if !choices.iter().any(|choice| is_pattern(choice)) {
            let joined = paths.iter().flat_map(|path| choices.iter().map(|choice| path.join(choice)));
            paths = joined.collect::<Result<_>>()?;
            continue;
        }
        let (pattern, last) = (NamePattern::new(name)?, depth + 1 == names.len());
        let prefix = &name[..name.find(SPECIAL).unwrap_or(0)];
        let listings =
            paths.into_iter().map(|dir| children(storage, dir, prefix, &pattern, with_extents && last));
        let matched: Vec<Entry> = stream::iter(listings).buffer_unordered(LOOKUPS).try_concat().await?;
        if last {
            return Ok(matched);
        }
        paths = matched.into_iter().filter(|entry| entry.status.is_dir()).map(|entry| entry.path).collect();
    }
    look_up(storage, paths, with_extents).await
}

/// Those of `paths` that exist.
async fn look_up<S: Storage + ?Sized>(
    storage: &S,
    paths: Vec<DfsPath>,
    with_extents: bool,
) -> Result<Vec<Entry>> {
    let lookups = paths.into_iter().map(|path| async move { storage.find(&path, with_extents).await });
    stream::iter(lookups).buffer_unordered(LOOKUPS).try_filter_map(future::ok).try_collect().await
}

/// What matches in `dir`. Every match starts with `prefix`.
async fn children<S: Storage + ?Sized>(
    storage: &S,
    dir: DfsPath,
    prefix: &str,
    pattern: &NamePattern,
    with_extents: bool,
) -> Result<Vec<Entry>> {
    let wanted = |entry: &Entry| future::ready(entry.path != dir && pattern.matches(entry.path.name()));
    let list = |with_extents| storage.list_prefixed(&dir, prefix, with_extents).try_filter(wanted);
    match list(with_extents).try_collect().await {
        // Extents are listed only to one who may read every file, but only those that match should count.
        Err(error) if with_extents && error.path_fault() == Some(PathFault::PermissionDenied) => {
            look_up(storage, list(false).map_ok(|entry| entry.path).try_collect().await?, true).await
        }
        listed => Ok(if_present(listed)?.unwrap_or_default()),
    }
}

/// The brace-free patterns that `pattern` stands for.
fn multiply_out(pattern: &str) -> Result<Vec<String>> {
    let (mut open, mut plain) = (vec![pattern.to_owned()], Vec::new());
    let mut expanded_bytes = 0;
    while let Some(glob) = open.pop() {
        let marks = first_group(&glob).ok_or_else(|| bad(pattern, "a `{' is not closed"))?;
        let [first, .., last] = marks[..] else {
            plain.push(glob);
            continue;
        };
        expanded_bytes += glob.len() + (marks.len() - 2) * (glob.len() - (last - first));
        if expanded_bytes > MAX_EXPANDED_BYTES {
            return Err(Error::over_limit(
                "the size in bytes of a pattern's alternatives",
                MAX_EXPANDED_BYTES,
            ));
        }
        let choices = marks.windows(2).rev().map(|ends| &glob[ends[0] + 1..ends[1]]);
        open.extend(choices.map(|choice| [&glob[..first], choice, &glob[last + 1..]].concat()));
        if open.len() + plain.len() > MAX_ALTERNATIVES {
            return Err(Error::over_limit("the number of a pattern's alternatives", MAX_ALTERNATIVES));
        }
    }
    Ok(plain)
}

/// The offsets of the first group's `{`, its own commas and its `}`. `None` if it is not closed.
fn first_group(glob: &str) -> Option<Vec<usize>> {
    let (mut marks, mut depth, mut in_class) = (Vec::new(), 0, false);
    let mut chars = glob.char_indices();
    while let Some((at, char)) = chars.next() {
        match (char, depth) {
            ('\\', _) => drop(chars.next()),
            ('[' | ']', _) => in_class = char == '[',
            _ if in_class => {}
            ('{', 0) => (marks, depth) = (vec![at], 1),
            ('{', _) => depth += 1,
            (',', 1) => marks.push(at),
            ('}', 1) => return Some([marks, vec![at]].concat()),
            ('}', 2..) => depth -= 1,
            _ => {}
        }
    }
    (depth == 0).then_some(marks)
}

/// A brace-free glob as a regular expression.
fn translate(glob: &str) -> Result<String> {
    let literal = |char: char| regex::escape(char.encode_utf8(&mut [0; 4]));
    let (mut regex, mut in_class) = (String::new(), false);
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
            (']' | '-', true) => {
                regex.push(char);
                in_class = char == '-';
            }
            _ => regex += &literal(char),
        }
    }
    if in_class { Err(bad(glob, "a `[' is not closed")) } else { Ok(regex) }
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
        ];
        for (pattern, hit, miss) in cases {
            let compiled = NamePattern::new(pattern).unwrap();
            assert!(compiled.matches(hit), "{pattern} should match {hit}");
            assert!(!compiled.matches(miss), "{pattern} should not match {miss}");
        }
    }

    #[test]
    fn braces_may_hold_slashes() {
        assert_eq!(multiply_out("/{a/b,c}/{,x}").unwrap(), ["/a/b/", "/a/b/x", "/c/", "/c/x"]);
    }

    #[test]
    fn bad_patterns_are_refused() {
        for pattern in ["{a,b", "[a", "a\\", "[z-a]", &"{a,b}".repeat(17)] {
            assert!(NamePattern::new(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn a_long_pattern_cannot_multiply_into_gigabytes() {
        assert!(multiply_out(&("{a,b}".repeat(16) + &"x".repeat(100_000))).is_err());
        assert!(multiply_out(&format!("{{{}}}{}", ",".repeat(50_000), "x".repeat(50_000))).is_err());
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
