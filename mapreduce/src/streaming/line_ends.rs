//! Scripts saved on Windows, with CRLF line ends or a byte order mark.
//!
//! Python, Perl, Ruby and most other interpreters read such files as they are. Shells, awk and sed take the
//! extra bytes for part of a word, often with no error, so they are given a converted copy.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
/// Bytes searched for the end of a script's first line.
const HEAD_BYTES: u64 = 4096;

const SHELLS: [&str; 7] = ["ash", "bash", "dash", "ksh", "mksh", "sh", "zsh"];
/// These take a script after `-f`.
const TEXT_TOOLS: [&str; 5] = ["awk", "gawk", "mawk", "nawk", "sed"];

/// The first line of a file, with its CR if it has one. Empty if the file cannot be read, since a program may be
/// executable without being readable.
pub(super) fn first_line(path: &Path) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    if let Ok(file) = File::open(path) {
        BufReader::new(file.take(HEAD_BYTES)).read_until(b'\n', &mut line)?;
    }
    Ok(line)
}

/// If the command line `words` gives such a script to one of these interpreters, makes it run a converted copy.
pub(super) fn convert_script(words: &mut Vec<OsString>, work_dir: &Path) -> io::Result<()> {
    let Some((index, can_source)) = script_operand(words) else { return Ok(()) };
    let script = work_dir.join(&words[index]);
    let line = if script.is_file() { first_line(&script)? } else { Vec::new() };
    if !line.ends_with(b"\r\n") && !line.starts_with(BYTE_ORDER_MARK) {
        return Ok(());
    }
    let text = to_unix(&fs::read(&script)?);
    // Such a script often does nothing when it is sourced.
    let looks_at_its_source = memchr::memmem::find(&text, b"BASH_SOURCE").is_some();
    let copy = format!("./.script.{}", &blake3::hash(&text).to_hex()[..16]);
    // An earlier combiner may have made it, and a mapper may still be reading it.
    if !work_dir.join(&copy).exists() {
        fs::write(work_dir.join(&copy), text)?;
    }
    if can_source && !looks_at_its_source {
        // `$0` stays the original, so that the script finds the files beside it.
        words.splice(index..index, ["-c".into(), format!(". {copy}").into()]);
    } else {
        words[index] = copy.into();
    }
    Ok(())
}

/// The position of the script in a command line, and whether `-c` may go before it.
fn script_operand(words: &[OsString]) -> Option<(usize, bool)> {
    let name = |index: usize| Path::new(words.get(index)?).file_name().and_then(OsStr::to_str);
    let interpreter = usize::from(name(0)? == "env");
    // In `#!/usr/bin/env -S awk -f`, all that follows `env` is one word.
    if let Some(command) = words.get(interpreter)?.to_str()?.strip_prefix("-S") {
        let program = command.split_whitespace().next()?.rsplit('/').next()?;
        let needs_conversion = SHELLS.contains(&program) || TEXT_TOOLS.contains(&program);
        return (needs_conversion && interpreter + 1 < words.len()).then_some((interpreter + 1, false));
    }
    let mut arguments = words.iter().map(|word| word.to_string_lossy()).enumerate().skip(interpreter + 1);
    if TEXT_TOOLS.contains(&name(interpreter)?) {
        let (flag, _) = arguments.find(|(_, word)| word.starts_with('-') && word.ends_with('f'))?;
        return (flag + 1 < words.len()).then_some((flag + 1, false));
    }
    if !SHELLS.contains(&name(interpreter)?) {
        return None;
    }
    loop {
        let (index, word) = arguments.next()?;
        match word.strip_prefix('-') {
            None => return Some((index, true)),
            Some(flags) if flags.starts_with('-') => {}
            Some(flags) if flags.contains(['c', 's']) => return None,
            Some(flags) if flags.ends_with('o') => _ = arguments.next(),
            Some(_) => {}
        }
    }
}

fn to_unix(text: &[u8]) -> Vec<u8> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    let lines = text.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    lines.collect::<Vec<_>>().join(&b'\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_found_among_an_interpreters_options() {
        for (line, expected) in [
            ("/bin/sh -ex m.sh a", Some((2, true))),
            ("/usr/bin/env bash -eo pipefail m.sh", Some((4, true))),
            ("awk -F, -f m.awk data", Some((3, false))),
            ("sed -nf m.sed", Some((2, false))),
            ("sh -ec m.sh", None),
            ("awk -f", None),
            ("python3 m.py", None),
            ("env", None),
        ] {
            let words: Vec<_> = line.split(' ').map(OsString::from).collect();
            assert_eq!(script_operand(&words), expected, "{line}");
        }
    }
}
