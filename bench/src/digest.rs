//! A fingerprint of lines that does not depend on their order, so that systems which partition differently compare equal.

use std::fmt;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead};

#[derive(Debug, PartialEq)]
pub struct Digest {
    lines: u64,
    sum: u64,
    /// Whether the lines came in unsigned byte order.
    pub sorted: bool,
}

impl Digest {
    pub fn of(mut input: impl BufRead) -> io::Result<Self> {
        let mut digest = Self { lines: 0, sum: 0, sorted: true };
        let (mut line, mut previous) = (Vec::new(), Vec::new());
        while input.read_until(b'\n', &mut line)? > 0 {
            line.pop_if(|last| *last == b'\n');
            let mut hasher = DefaultHasher::new();
            hasher.write(&line);
            digest.lines += 1;
            digest.sum = digest.sum.wrapping_add(hasher.finish());
            digest.sorted &= previous <= line;
            std::mem::swap(&mut line, &mut previous);
            line.clear();
        }
        Ok(digest)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} lines, {:016x}", self.lines, self.sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_is_noted_but_only_contents_count() {
        let of = |text: &str| Digest::of(text.as_bytes()).unwrap();
        assert_eq!(of("a\nb\n").to_string(), of("b\na\n").to_string());
        assert!(of("a\nb\n").sorted && !of("b\na\n").sorted);
        assert_ne!(of("a\na\nb\n").to_string(), of("a\nb\nb\n").to_string());
    }
}
