//! Multiplying out a glob's braces, within limits.

use proto::{Error, Result};

use super::bad;

/// Patterns that one glob may stand for: every hour of ten years.
pub const MAX_ALTERNATIVES: usize = 100_000;
/// Bytes of patterns made on the way there, which bounds both time and memory.
const MAX_EXPANDED_BYTES: usize = 64 << 20;

/// The brace-free patterns that `pattern` stands for.
pub fn multiply_all(pattern: &str) -> Result<Vec<String>> {
    multiply(pattern, |_| true)
}

/// The patterns that `pattern` stands for in which no braces hold a slash, and which so split into names.
pub fn multiply_slashes(pattern: &str) -> Result<Vec<String>> {
    multiply(pattern, |group| group.contains('/'))
}

fn multiply(pattern: &str, is_wanted: fn(&str) -> bool) -> Result<Vec<String>> {
    // Each comes with the offset up to which it holds no group that is wanted.
    let (mut open, mut done) = (vec![(pattern.to_owned(), 0)], Vec::new());
    let mut expanded_bytes = 0;
    while let Some((glob, start)) = open.pop() {
        let marks = first_group(&glob[start..]).ok_or_else(|| bad(pattern, "a `{' is not closed"))?;
        let marks = Vec::from_iter(marks.into_iter().map(|mark| start + mark));
        let [first, .., last] = marks[..] else {
            done.push(glob);
            continue;
        };
        if !is_wanted(&glob[first..last]) {
            open.push((glob, last + 1));
            continue;
        }
        expanded_bytes += glob.len() + (marks.len() - 2) * (glob.len() - (last - first));
        if expanded_bytes > MAX_EXPANDED_BYTES {
            return Err(Error::over_limit(
                "the size in bytes of a pattern's alternatives",
                MAX_EXPANDED_BYTES,
            ));
        }
        let choices = marks.windows(2).rev().map(|ends| &glob[ends[0] + 1..ends[1]]);
        open.extend(choices.map(|choice| ([&glob[..first], choice, &glob[last + 1..]].concat(), first)));
        if open.len() + done.len() > MAX_ALTERNATIVES {
            return Err(too_many());
        }
    }
    Ok(done)
}

pub fn too_many() -> Error {
    Error::over_limit("the number of a pattern's alternatives", MAX_ALTERNATIVES)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_braces_that_hold_slashes_make_more_globs() {
        assert_eq!(multiply_slashes("/{x,y}{a/b,c}/{,x}").unwrap(), ["/{x,y}a/b/{,x}", "/{x,y}c/{,x}"]);
        assert_eq!(multiply_all("{a,b{1,2}}{,x}").unwrap(), ["a", "ax", "b1", "b1x", "b2", "b2x"]);
    }

    #[test]
    fn a_long_pattern_cannot_multiply_into_gigabytes() {
        assert!(multiply_all(&"{a,b}".repeat(17)).is_err());
        assert!(multiply_all(&("{a,b}".repeat(16) + &"x".repeat(100_000))).is_err());
        assert!(multiply_all(&format!("{{{}}}{}", ",".repeat(50_000), "x".repeat(50_000))).is_err());
    }
}
