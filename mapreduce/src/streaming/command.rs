//! Turns a `-mapper`, `-combiner` or `-reducer` string into a process, as Hadoop does: with no shell.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use proto::{Error, IoContext, Result};
use rustix::fs::Access;

use super::line_ends::{self, BYTE_ORDER_MARK};

/// Splits at spaces. Quotes group, and each quote also ends a word. Nothing else is special.
pub fn split_words(command: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut quote = None;
    let mut start = 0;
    for (index, character) in command.char_indices() {
        match (quote, character) {
            (None, ' ') => {}
            (None, '\'' | '"') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            _ => continue,
        }
        words.push(&command[start..index]);
        start = index + 1;
    }
    words.push(&command[start..]);
    words.retain(|word| !word.is_empty());
    words
}

/// The process that runs `command` in `work_dir`. `role` names it in errors.
///
/// The usual reasons for which a script cannot start are found here, because the system reports
/// all of them as "No such file or directory".
pub(super) fn prepare(
    role: &str,
    command: &str,
    work_dir: &Path,
    environment: &BTreeMap<String, String>,
) -> Result<Command> {
    let refuse = |reason: String| Error::invalid(format!("{role} `{command}'"), reason);
    let search_path = environment.get("PATH").map(OsString::from).or_else(|| std::env::var_os("PATH"));
    let find = |name: &str| find_program(name, work_dir, search_path.clone().unwrap_or_default());

    let words = split_words(command);
    let (name, arguments) = words.split_first().ok_or_else(|| refuse("it is empty".into()))?;
    let program = find(name).ok_or_else(|| {
        refuse(format!("{name} is not in the task's directory or on its PATH; ship it with -files"))
    })?;

    let line = line_ends::first_line(&program).context(program.display())?;
    let mut words: Vec<OsString> = Vec::new();
    // Naming the interpreter ourselves also runs a script that is not marked executable.
    if let Some(line) = interpreter_line(&line) {
        let (interpreter, argument) = line.split_once([' ', '\t']).unwrap_or((&line, ""));
        let argument = Some(argument.trim()).filter(|argument| !argument.is_empty());
        let through_env = argument.filter(|word| interpreter.ends_with("/env") && !word.starts_with('-'));
        if let Some(missing) = [interpreter].into_iter().chain(through_env).find(|name| find(name).is_none())
        {
            return Err(refuse(format!("its interpreter {missing} is not installed on this node")));
        }
        words.extend([interpreter].into_iter().chain(argument).map(OsString::from));
    }
    words.push(program.into());
    words.extend(arguments.iter().map(OsString::from));
    line_ends::convert_script(&mut words, work_dir).context(format_args!("the script of `{command}'"))?;

    let mut process = Command::new(&words[0]);
    process.args(&words[1..]).current_dir(work_dir).envs(environment);
    Ok(process)
}

/// What runs a file that starts with `line`. `None` for a binary.
fn interpreter_line(line: &[u8]) -> Option<String> {
    if line.is_empty() || line.contains(&0) || line.starts_with(b"\x7FELF") {
        return None;
    }
    Some(match line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).strip_prefix(b"#!") {
        Some(rest) => String::from_utf8_lossy(rest).trim().into(),
        None => "/bin/sh".into(),
    })
}

/// Looks in the working directory first, as Hadoop does, and then along the search path.
fn find_program(name: &str, work_dir: &Path, search_path: OsString) -> Option<PathBuf> {
    let here = work_dir.join(name);
    if here.is_file() || name.contains('/') {
        return here.is_file().then_some(here);
    }
    std::env::split_paths(&search_path)
        .map(|directory| work_dir.join(directory).join(name))
        .find(|path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn words_split_as_in_hadoop() {
        assert_eq!(split_words(r#"a"b c"d"#), ["a", "b c", "d"]);
        assert_eq!(split_words(r#"sh  -c 'cut -d"," | wc' '' "#), ["sh", "-c", r#"cut -d"," | wc"#]);
        assert_eq!(split_words("tr\ta \\n $HOME"), ["tr\ta", "\\n", "$HOME"]);
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzz_commands(command in fuzz::text(&[r#"sh -c 'cut -d"," | wc' "a b""#, "#!/usr/bin/env python3\n"])) {
            _ = interpreter_line(command.as_bytes());
            let plain = |text: &str| text.replace([' ', '\'', '"'], "");
            prop_assert_eq!(plain(&split_words(&command).concat()), plain(&command));
            let word = command.replace('\'', "") + "x";
            let quoted = format!("'{word}'");
            prop_assert_eq!(split_words(&quoted), [&word]);
        }
    }
}
