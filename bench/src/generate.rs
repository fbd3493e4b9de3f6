//! Seeded inputs: the same kind and size give the same bytes on every machine.

use std::io::{self, Write};

use fastrand::Rng;

const SEED: u64 = 0x5155_4552_4e00;
const VOCABULARY: usize = 1_000_000;
const ZIPF_EXPONENT: f64 = 1.05;
const WORDS_PER_LINE: std::ops::RangeInclusive<usize> = 5..=20;
/// What the grep row looks for, and its rank: about one line in a thousand holds it.
const NEEDLE: (&str, usize) = ("quern", 1000);
/// Bytes of log for each user who may appear in it: two million users in a gigabyte.
const LOG_BYTES_PER_USER: u64 = 500;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    /// Text whose words follow Zipf's law.
    Words,
    /// Lines of 100 bytes that start with a random key of 10.
    Tera,
    /// Web-log lines that each hold `&xnbc=<user>|| HTTP`.
    Log,
    /// Lines that differ only after their first 80 bytes.
    Prefixed,
    /// Distinct words, one a line, already in order.
    Ascending,
    /// One line, over and over.
    Equal,
    /// Random words, one a line, of which nine in ten are the same.
    Hot,
    /// Random words, one a line, all different.
    Distinct,
    /// Lines of a megabyte.
    Huge,
}

/// Writes whole lines until at least `bytes` are out.
pub fn generate(kind: Kind, bytes: u64, out: &mut impl Write) -> io::Result<()> {
    let mut rng = Rng::with_seed(SEED);
    let mut vocabulary = None;
    let (mut line, mut written) = (Vec::new(), 0);
    while written < bytes {
        line.clear();
        match kind {
            Kind::Words => {
                vocabulary.get_or_insert_with(|| Vocabulary::new(&mut rng)).sentence(&mut rng, &mut line)
            }
            Kind::Tera => tera_line(&mut rng, &mut line),
            Kind::Log => log_line(&mut rng, bytes / LOG_BYTES_PER_USER + 1, &mut line)?,
            Kind::Prefixed => write!(line, "{:/>80}{:016x}", "shared", rng.u64(..))?,
            Kind::Ascending => write!(line, "{written:048}")?,
            Kind::Equal => write!(line, "{:-<48}", "same")?,
            Kind::Hot if rng.u8(..10) > 0 => line.extend(b"the-hottest-key"),
            Kind::Hot | Kind::Distinct => write!(line, "{:016x}", rng.u64(..))?,
            Kind::Huge => line.extend((0..1_000_000).map(|_| rng.u8(b'a'..=b'z'))),
        }
        line.push(b'\n');
        out.write_all(&line)?;
        written += line.len() as u64;
    }
    out.flush()
}

struct Vocabulary {
    words: Vec<String>,
}

impl Vocabulary {
    /// As in real text, the most frequent words are the shortest.
    fn new(rng: &mut Rng) -> Self {
        let mut words: Vec<String> = (1..=VOCABULARY)
            .map(|rank| {
                let shortest = 2 + rank.ilog10() as usize;
                (0..rng.usize(shortest..shortest + 4)).map(|_| rng.lowercase()).collect()
            })
            .collect();
        words[NEEDLE.1] = NEEDLE.0.to_owned();
        Self { words }
    }

    fn sentence(&self, rng: &mut Rng, line: &mut Vec<u8>) {
        // Inverts the continuous form of Zipf's distribution.
        let power = 1.0 - ZIPF_EXPONENT;
        let span = ((VOCABULARY + 1) as f64).powf(power) - 1.0;
        for _ in 0..rng.usize(WORDS_PER_LINE) {
            let rank = (1.0 + rng.f64() * span).powf(1.0 / power) as usize;
            line.extend_from_slice(self.words[rank.clamp(1, VOCABULARY) - 1].as_bytes());
            line.push(b' ');
        }
        line.pop();
    }
}

fn tera_line(rng: &mut Rng, line: &mut Vec<u8>) {
    line.extend((0..10).map(|_| rng.u8(b'!'..=b'~')));
    line.extend((0..89).map(|_| rng.u8(b'A'..=b'Z')));
}

fn log_line(rng: &mut Rng, users: u64, line: &mut Vec<u8>) -> io::Result<()> {
    const AGENTS: [&str; 3] = [
        "Mozilla/5.0 (X11; Linux x86_64)",
        "Mozilla/5.0 (Windows NT 10.0; Win64)",
        "Mozilla/5.0 (iPhone; iOS 17)",
    ];
    let user = Rng::with_seed(rng.u64(..users)).u64(..);
    let [a, b, c, ..] = rng.u64(..).to_le_bytes();
    let (hour, minute, second) = (rng.u8(..24), rng.u8(..60), rng.u8(..60));
    let (page, campaign, size) = (rng.u32(..100_000), rng.u32(..1000), rng.u32(..50_000));
    let agent = AGENTS[rng.usize(..AGENTS.len())];
    write!(
        line,
        "10.{a}.{b}.{c} - - [14/Mar/2024:{hour:02}:{minute:02}:{second:02} +0000] \
         \"GET /track/pixel.gif?page={page}&campaign={campaign}&xnbc={user:016x}|| HTTP/1.1\" 200 {size} \"-\" \"{agent}\""
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inputs_repeat_and_end_on_the_first_whole_line_past_the_size() {
        let make = |kind| {
            let mut out = Vec::new();
            generate(kind, 950, &mut out).unwrap();
            out
        };
        assert_eq!(make(Kind::Tera).len(), 1000);
        assert_eq!(make(Kind::Log), make(Kind::Log));
    }
}
