//! Matching a regular expression against lines, a whole block of them at a time.
//!
//! The expression is rewritten so that it cannot match a line end, and so that its anchors mean those of a
//! line. One search then passes over all the lines that do not match, without finding where they end.

use mapreduce::{Result, Settings};
use memchr::{memchr, memrchr};
use proto::Error;
use regex_automata::meta::{Cache, Regex};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::{Anchored, Input, MatchKind, Span};
use regex_syntax::hir::{
    Capture, Class, ClassBytes, ClassBytesRange, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look,
    Repetition,
};

/// The setting that `--pattern` fills.
const PATTERN: &str = "quern.pattern";

pub struct Pattern {
    regex: Regex,
    cache: Cache,
    /// Finds the literals that every match starts with, if there are such.
    starts: Option<Prefilter>,
    capture: Captured,
}

/// How to find the first group within a match.
enum Captured {
    /// It lies this many bytes from the two ends, as does a group between literals or the whole match.
    Between(usize, usize),
    /// Only a slower search can tell.
    Anywhere,
}

impl Pattern {
    /// Patterns work on bytes, as `grep` does under `LC_ALL=C`; `(?u)` turns Unicode on.
    pub fn from_settings(settings: &Settings) -> Result<Pattern> {
        let text = settings.get(PATTERN).ok_or_else(|| Error::invalid("job", "it needs --pattern REGEX"))?;
        let refuse = |reason: String| Error::invalid(format!("pattern `{text}'"), reason);
        let parse = |unicode| {
            regex_syntax::ParserBuilder::new()
                .unicode(unicode)
                .utf8(false)
                .build()
                .parse(text)
                .map_err(Box::new)
        };
        // A class such as `[é]` or `\p{Greek}` has a meaning only in Unicode.
        let parsed = parse(false).or_else(|_| parse(true)).map_err(|error| match *error {
            regex_syntax::Error::Parse(error) => refuse(error.kind().to_string()),
            regex_syntax::Error::Translate(error) => refuse(error.kind().to_string()),
            error => refuse(error.to_string()),
        })?;
        let hir = within_line(parsed);
        let config = Regex::config().utf8_empty(false);
        let regex = Regex::builder()
            .configure(config)
            .build_from_hir(&hir)
            .map_err(|error| refuse(error.to_string()))?;
        let starts = Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &hir).filter(Prefilter::is_fast);
        Ok(Pattern { cache: regex.create_cache(), regex, starts, capture: Captured::of(&hir) })
    }

    /// Gives `each` the lines of `text` that match. Every line of `text` ends with LF.
    pub fn each_line(&mut self, mut text: &[u8], mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        while let Some((_, lines)) = text.split_last()
            && let Some(found) =
                self.regex.search_half_with(&mut self.cache, &Input::new(lines).earliest(true))
        {
            let start = memrchr(b'\n', &text[..found.offset()]).map_or(0, |end| end + 1);
            let end = line_end(text, found.offset());
            each(&text[start..end])?;
            text = &text[end + 1..];
        }
        Ok(())
    }

    /// Gives `each` the first group, or else all, of the first match in each line of `text`. A group that
    /// takes no part in the match is empty.
    pub fn each_capture(&mut self, mut text: &[u8], mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        while let Some((_, lines)) = text.split_last()
            && let Some(found) = self.find(lines)
        {
            each(match self.capture {
                Captured::Between(before, after) => &text[found.start + before..found.end - after],
                Captured::Anywhere => {
                    let mut slots = [None; 4];
                    let input = Input::new(lines).range(found.range()).anchored(Anchored::Yes);
                    self.regex.search_slots_with(&mut self.cache, &input, &mut slots);
                    slots[2].zip(slots[3]).map_or(&[], |(start, end)| &text[start.get()..end.get()])
                }
            })?;
            text = &text[line_end(text, found.end) + 1..];
        }
        Ok(())
    }

    /// The first match. One at the first place where it could start needs no search back for its start.
    fn find(&mut self, lines: &[u8]) -> Option<Span> {
        let mut input = Input::new(lines);
        if let Some(starts) = &self.starts {
            input.set_start(starts.find(lines, input.get_span())?.start);
            if let Some(end) =
                self.regex.search_half_with(&mut self.cache, &input.clone().anchored(Anchored::Yes))
            {
                return Some(Span { start: input.start(), end: end.offset() });
            }
        }
        self.regex.search_with(&mut self.cache, &input).map(|found| found.span())
    }
}

fn line_end(text: &[u8], from: usize) -> usize {
    memchr(b'\n', &text[from..]).map_or(text.len() - 1, |end| from + end)
}

impl Captured {
    fn of(hir: &Hir) -> Captured {
        if hir.properties().explicit_captures_len() == 0 {
            return Captured::Between(0, 0);
        }
        let parts = if let HirKind::Concat(parts) = hir.kind() { parts } else { std::slice::from_ref(hir) };
        let is_first_group = |part: &Hir| matches!(part.kind(), HirKind::Capture(Capture { index: 1, .. }));
        let fixed_length = |parts: &[Hir]| {
            let lengths =
                parts.iter().map(|part| (part.properties().minimum_len(), part.properties().maximum_len()));
            lengths.map(|(least, most)| least.filter(|_| least == most)).sum::<Option<usize>>()
        };
        let margins = |group: usize| fixed_length(&parts[..group]).zip(fixed_length(&parts[group + 1..]));
        let margins = parts.iter().position(is_first_group).and_then(margins);
        margins.map_or(Captured::Anywhere, |(before, after)| Captured::Between(before, after))
    }
}

/// What matches in many lines exactly where `hir` matches in each line alone.
fn within_line(hir: Hir) -> Hir {
    let within = |sub: Box<Hir>| Box::new(within_line(*sub));
    match hir.into_kind() {
        HirKind::Empty => Hir::empty(),
        HirKind::Literal(literal) if literal.0.contains(&b'\n') => Hir::fail(),
        HirKind::Literal(literal) => Hir::literal(literal.0),
        HirKind::Class(Class::Bytes(mut class)) => {
            class.difference(&ClassBytes::new([ClassBytesRange::new(b'\n', b'\n')]));
            Hir::class(Class::Bytes(class))
        }
        HirKind::Class(Class::Unicode(mut class)) => {
            class.difference(&ClassUnicode::new([ClassUnicodeRange::new('\n', '\n')]));
            Hir::class(Class::Unicode(class))
        }
        HirKind::Look(Look::Start) => Hir::look(Look::StartLF),
        HirKind::Look(Look::End) => Hir::look(Look::EndLF),
        HirKind::Look(look) => Hir::look(look),
        HirKind::Repetition(repeat) => Hir::repetition(Repetition { sub: within(repeat.sub), ..repeat }),
        HirKind::Capture(group) => Hir::capture(Capture { sub: within(group.sub), ..group }),
        HirKind::Concat(parts) => Hir::concat(parts.into_iter().map(within_line).collect()),
        HirKind::Alternation(choices) => Hir::alternation(choices.into_iter().map(within_line).collect()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PATTERNS: &[&str] = &[
        "",
        "^",
        "$",
        "^$",
        "a",
        "^a.*b$",
        r"\Aa",
        r"b\z",
        r"a\sb",
        r"a\nb",
        "a[^b]*",
        "(?s)a.+",
        r"\bab\b",
        "(a)|b",
        "(a)?b",
        "a(b*) ",
        "a+(b)",
        "a([^ ]*)b",
        "((a)b)",
        "a(.*?)b",
        "^(a*)",
        "(a|ab)(b*)$",
        "(a)+",
    ];

    proptest! {
        #[test]
        fn a_block_matches_as_its_lines_do_alone(
            pattern in prop::sample::select(PATTERNS),
            lines in prop::collection::vec("[ab ]{0,5}", 0..8),
        ) {
            let model = Regex::new(pattern).unwrap();
            let group = usize::from(model.captures_len() > 1);
            let (mut matching, mut captured) = (Vec::new(), Vec::new());
            for line in &lines {
                if let Some(groups) = model.captures_iter(line).next() {
                    matching.push(line.as_bytes());
                    captured.push(groups.get_group(group).map_or("", |span| &line[span.range()]).as_bytes());
                }
            }

            let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
            let mut pattern = Pattern::from_settings(&Settings([(PATTERN.into(), pattern.into())].into())).unwrap();
            let mut found = Vec::new();
            let mut keep = |text: &[u8]| {
                found.push(text.to_vec());
                Ok(())
            };
            pattern.each_line(text.as_bytes(), &mut keep).unwrap();
            pattern.each_capture(text.as_bytes(), &mut keep).unwrap();
            prop_assert_eq!(found, [matching, captured].concat());
        }
    }
}
