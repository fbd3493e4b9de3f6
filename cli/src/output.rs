//! Printing results. A closed pipe is an error that ends the command, never a panic.

use std::fmt;
use std::io::{self, Write};
use std::process::ExitCode;

use proto::{IoContext, Result};
use serde::Serialize;

/// What errors call the standard output, and how `main` knows that a broken pipe is that one.
pub const STDOUT: &str = "standard output";

/// As `println!`, but returns a `Result`.
macro_rules! say {
    ($($words:tt)*) => {
        $crate::output::line(format_args!($($words)*))
    };
}
pub(crate) use say;

/// As `eprintln!`, for progress, notes and errors. If nobody is listening, the command goes on.
macro_rules! note {
    ($($words:tt)*) => {{
        use std::io::Write as _;
        _ = std::io::stderr().write_all(format!("{}\n", format_args!($($words)*)).as_bytes());
    }};
}
pub(crate) use note;

/// Prints help as clap lays it out, and a mistake in the arguments as one line.
pub fn usage(outcome: &clap::Error) -> ExitCode {
    let text = outcome.to_string();
    match text.strip_prefix("error: ") {
        Some(mistake) => {
            let cause = mistake
                .lines()
                .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
            note!(
                "dfs: {} (see --help)",
                cause.map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
            );
        }
        None => _ = outcome.print(),
    }
    ExitCode::from(outcome.exit_code() as u8)
}

pub fn line(words: fmt::Arguments<'_>) -> Result<()> {
    writeln!(io::stdout(), "{words}").context(STDOUT)
}

/// Prints one line of JSON.
pub fn json(value: &impl Serialize) -> Result<()> {
    say!("{}", serde_json::to_string(value).context(STDOUT)?)
}

/// Prints rows under a header, each column as wide as its widest cell.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        say!("{}", cells.join("  ").trim_end())
    })
}

/// A user's text, unable to start a line or steer a terminal. Quotes stay, so that a command reads as it was typed.
pub fn one_line(text: &str) -> String {
    let show =
        |letter: char| if letter.is_control() { letter.escape_debug().to_string() } else { letter.into() };
    text.chars().map(show).collect()
}

/// `text` as one word of a shell command.
pub fn shell_word(text: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "%+,-./:=@_".contains(letter);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
