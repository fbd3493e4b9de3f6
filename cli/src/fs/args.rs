//! Hadoop's command lines, read leniently: flags may be bundled, and may come anywhere before `--`.
//!
//! A command's usage line is its grammar: `[-f]` is a flag, `[-t N]` takes a value, and every other word is
//! an operand, optional if in brackets and repeatable if it ends in dots.

use std::collections::BTreeMap;
use std::str::FromStr;

/// The one flag whose value is attached to it, as in `-ptop`.
const PRESERVE_FLAG: &str = "-p[topax]";

/// The options that every command takes.
#[derive(Debug, Default)]
pub struct Generic {
    pub cluster: Option<String>,
    /// Configuration files, in order. `settings` win over them.
    files: Vec<String>,
    settings: BTreeMap<String, String>,
}

#[derive(Debug, Default)]
pub struct Args {
    flags: Vec<(&'static str, String)>,
    pub operands: Vec<String>,
}

#[derive(Default)]
struct Grammar {
    /// Each flag, and whether it takes a value.
    flags: Vec<(&'static str, bool)>,
    least: usize,
    most: usize,
}

impl Generic {
    /// Takes the generic options out of `words`.
    pub fn extract(words: Vec<String>) -> Result<(Self, Vec<String>), String> {
        let (mut generic, mut rest) = (Self::default(), Vec::new());
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            let mut value = || words.next().ok_or_else(|| format!("{word} needs a value"));
            match word.as_str() {
                "--" => rest.extend([word].into_iter().chain(words.by_ref())),
                "--cluster" => generic.cluster = Some(value()?),
                "-conf" => generic.files.push(value()?),
                "-fs" => generic.define(&format!("fs.defaultFS={}", value()?)),
                "-D" => generic.define(&value()?),
                _ if word.starts_with("-D") => generic.define(&word[2..]),
                _ => match word.strip_prefix("--cluster=") {
                    Some(addresses) => generic.cluster = Some(addresses.to_owned()),
                    None => rest.push(word),
                },
            }
        }
        Ok((generic, rest))
    }

    pub fn into_settings(self) -> proto::Result<BTreeMap<String, String>> {
        Ok(mapreduce::streaming::read_conf(&self.files)?.into_iter().chain(self.settings).collect())
    }

    fn define(&mut self, setting: &str) {
        self.settings.extend(setting.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())));
    }
}

impl Grammar {
    fn of(usage: &'static str) -> Self {
        let mut grammar = Self::default();
        let mut words = usage.split_whitespace();
        while let Some(word) = words.next() {
            match word.strip_prefix('[').filter(|flag| flag.starts_with('-')) {
                Some(flag) => grammar.flags.push(match flag.strip_suffix(']') {
                    Some(flag) => (flag, false),
                    None => (flag, words.next().is_some()),
                }),
                None => {
                    grammar.least += usize::from(!word.starts_with('['));
                    grammar.most =
                        if word.contains("...") { usize::MAX } else { grammar.most.saturating_add(1) };
                }
            }
        }
        grammar
    }

    fn flag(&self, word: &str) -> Option<(&'static str, bool)> {
        let name =
            if word == "-p" && self.flags.contains(&(PRESERVE_FLAG, false)) { PRESERVE_FLAG } else { word };
        let (flag, valued) = self.flags.iter().find(|(flag, _)| *flag == name)?;
        Some((if *flag == PRESERVE_FLAG { "-p" } else { flag }, *valued))
    }

    /// The letters of `-ptop`.
    fn preserved<'a>(&self, word: &'a str) -> Option<&'a str> {
        let letters = word.strip_prefix("-p").filter(|_| self.flags.contains(&(PRESERVE_FLAG, false)))?;
        letters.chars().all(|letter| "topax".contains(letter)).then_some(letters)
    }
}

impl Args {
    pub fn parse(usage: &'static str, words: &[String]) -> Result<Self, String> {
        let (grammar, mut args) = (Grammar::of(usage), Self::default());
        let mut words = words.iter();
        while let Some(word) = words.next() {
            if word == "--" {
                args.operands.extend(words.by_ref().cloned());
            } else if word == "-" || !word.starts_with('-') {
                args.operands.push(word.clone());
            } else if let Some(letters) = grammar.preserved(word) {
                args.flags.push(("-p", letters.to_owned()));
            } else {
                let bundle = || word[1..].chars().map(|letter| grammar.flag(&format!("-{letter}"))).collect();
                let flags: Option<Vec<_>> = grammar.flag(word).map(|flag| vec![flag]).or_else(bundle);
                for (flag, valued) in flags.ok_or_else(|| format!("Illegal option {word}"))? {
                    let value = if valued { words.next().cloned() } else { Some(String::new()) };
                    args.flags.push((flag, value.ok_or_else(|| format!("{flag} needs a value"))?));
                }
            }
        }
        match (args.operands.len(), grammar.least, grammar.most) {
            (got, least, _) if got < least => {
                Err(format!("Not enough arguments: expected {least} but got {got}"))
            }
            (got, _, most) if got > most => Err(format!("Too many arguments: expected {most} but got {got}")),
            _ => Ok(args),
        }
    }

    /// The same command line with one more flag.
    pub fn with(&self, flag: &'static str) -> Self {
        Self { flags: [&self.flags[..], &[(flag, String::new())]].concat(), operands: self.operands.clone() }
    }

    pub fn has(&self, flag: &str) -> bool {
        self.value(flag).is_some()
    }

    pub fn values<'a>(&'a self, flag: &str) -> impl Iterator<Item = &'a str> {
        self.flags.iter().filter(move |(name, _)| *name == flag).map(|(_, value)| value.as_str())
    }

    pub fn value(&self, flag: &str) -> Option<&str> {
        self.values(flag).last()
    }

    pub fn number<T: FromStr>(&self, flag: &str) -> Result<Option<T>, String> {
        let parse = |value: &str| value.parse().map_err(|_| format!("{flag} needs a number, not `{value}'"));
        self.value(flag).map(parse).transpose()
    }

    /// The operands, or `default` if there are none.
    pub fn operands_or(&self, default: &str) -> Vec<String> {
        if self.operands.is_empty() { vec![default.to_owned()] } else { self.operands.clone() }
    }

    /// The sources and the target of a copy. With one operand, the target is the current directory.
    pub fn sources_and_target(&self) -> (&[String], &str) {
        match &self.operands[..] {
            [sources @ .., target] if !sources.is_empty() => (sources, target),
            sources => (sources, "."),
        }
    }
}

pub fn parse_replication(text: &str) -> Result<u8, String> {
    text.parse()
        .ok()
        .filter(|replicas| *replicas > 0)
        .ok_or_else(|| format!("replication must be >= 1, not `{text}'"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    const USAGE: &str = "[-f] [-r] [-p[topax]] [-skipTrash] [-t N] SRC [DST]";

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn flags_bundle_and_come_anywhere_before_a_double_dash() {
        let args = Args::parse(USAGE, &words("a -rf -t 8 -skipTrash -- -b")).unwrap();
        assert!(args.has("-r") && args.has("-f") && args.has("-skipTrash") && !args.has("-p"));
        assert_eq!((args.number("-t"), args.operands), (Ok(Some(8)), words("a -b")));
    }

    #[test]
    fn letters_after_p_say_what_to_preserve() {
        assert_eq!(Args::parse(USAGE, &words("-pto a")).unwrap().value("-p"), Some("to"));
        assert_eq!(Args::parse(USAGE, &words("-pf a")).unwrap().value("-p"), Some(""));
    }

    #[test]
    fn mistakes_are_named() {
        let mistake = |line| Args::parse(USAGE, &words(line)).unwrap_err();
        assert_eq!(mistake("-rx a"), "Illegal option -rx");
        assert_eq!(mistake("-f"), "Not enough arguments: expected 1 but got 0");
        assert_eq!(mistake("a - c"), "Too many arguments: expected 2 but got 3");
        assert_eq!(mistake("a -t"), "-t needs a value");
    }

    #[test]
    fn generic_options_come_out_from_anywhere() {
        let (generic, rest) = Generic::extract(words("-D a=b=c -put x -Dd=1 --cluster m:1 -- -Dy")).unwrap();
        assert_eq!(rest, words("-put x -- -Dy"));
        assert_eq!((&*generic.settings["a"], &*generic.settings["d"]), ("b=c", "1"));
        assert_eq!(generic.cluster.as_deref(), Some("m:1"));
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzz_arguments(line in fuzz::text(&["a -rf -t 8 -pto -- -b", "-D a=b -Dc=1 --cluster=m:1 -fs x a b"])) {
            let line = words(&line);
            if let Ok(args) = Generic::extract(line.clone()).and_then(|(_, rest)| Args::parse(USAGE, &rest)) {
                prop_assert!(matches!(args.operands.len(), 1 | 2));
                prop_assert!(args.operands.iter().all(|operand| line.contains(operand)));
            }
            let quoted = [words("--"), line.clone()].concat();
            prop_assert_eq!(Args::parse("[-f] PATH...", &Generic::extract(quoted).unwrap().1).unwrap().operands, line);
        }
    }
}
