//! The files that `-files`, `-archives` and their older forms put in each task's directory.

use std::fs::File;
use std::path::{Component, Path};

use client::jobs::{Attachment, Origin};
use client::split_uri;
use proto::job::Archive;

/// Programs whose first operand is a script, without any version in their names.
const INTERPRETERS: [&str; 14] = [
    "awk", "bash", "dash", "gawk", "lua", "mawk", "node", "perl", "php", "pypy", "python", "Rscript", "ruby",
    "sh",
];

const WORD_ENDS: [char; 3] = [' ', '\'', '"'];

/// Where a path without a scheme is looked for.
#[derive(Clone, Copy, PartialEq)]
pub enum Home {
    ThisMachine,
    Cluster,
}

/// One entry of a list such as `dict.txt,hdfs:///lib/env.tgz#env`.
pub fn attachment(entry: &str, home: Home, unpack: bool) -> Attachment {
    let (location, link) = match entry.rsplit_once('#') {
        Some(named) if !Path::new(entry).exists() => named,
        _ => (entry, ""),
    };
    let name = location.trim_end_matches('/').rsplit('/').next().unwrap_or(location);
    Attachment {
        link: if link.is_empty() { name } else { link }.into(),
        archive: archive_kind(&name.to_ascii_lowercase()).filter(|_| unpack),
        source: match split_uri(location) {
            Some(("file", _, path)) => Origin::Local(path.into()),
            None if home == Home::ThisMachine => Origin::Local(location.into()),
            _ => Origin::Stored(location.into()),
        },
    }
}

fn archive_kind(name: &str) -> Option<Archive> {
    match name.rsplit_once('.')? {
        (_, "zip" | "jar") => Some(Archive::Zip),
        (_, "tar") => Some(Archive::Tar),
        (_, "tgz") => Some(Archive::TarGz),
        (stem, "gz") if stem.ends_with(".tar") => Some(Archive::TarGz),
        _ => None,
    }
}

/// `command`, with its first word turned into the name under which `-file` ships that file.
pub fn with_shipped_program(command: &str, files: &[String]) -> String {
    let (program, arguments) = command.split_at(command.find(' ').unwrap_or(command.len()));
    let real_path = |path: &str| std::fs::canonicalize(path).ok();
    let shipped =
        real_path(program).and_then(|real| files.iter().find(|file| real_path(file).as_ref() == Some(&real)));
    shipped.map_or(command.into(), |file| attachment(file, Home::ThisMachine, false).link + arguments)
}

/// `command`, with each relative path that leads to one of the `shipped` files, or into one of those
/// directories, turned into the path that a task has for it.
pub fn with_shipped_paths(command: &str, shipped: &[Attachment]) -> String {
    let mut rewritten = String::new();
    for piece in command.split_inclusive(WORD_ENDS) {
        let word = piece.trim_end_matches(WORD_ENDS);
        rewritten += path_in_task(word, shipped).as_deref().unwrap_or(word);
        rewritten += &piece[word.len()..];
    }
    rewritten
}

fn path_in_task(word: &str, shipped: &[Attachment]) -> Option<String> {
    let path = Some(Path::new(word)).filter(|path| path.is_relative() && word.contains('/'))?;
    let first = path.components().find(|component| *component != Component::CurDir)?;
    // Such a path already means something in the task's directory.
    if shipped.iter().any(|file| first.as_os_str() == file.link.as_str()) {
        return None;
    }
    let real = path.canonicalize().ok()?;
    shipped.iter().filter(|file| file.archive.is_none()).find_map(|file| {
        let Origin::Local(source) = &file.source else { return None };
        let inside = real.strip_prefix(source.canonicalize().ok()?).ok()?;
        Some(format!("./{}/{}", file.link, inside.to_str()?).trim_end_matches('/').to_owned())
    })
}

/// A hash of the program and script that `command` names by absolute path, if this machine has either.
/// They are not shipped, so nothing else would tell `--incremental` that they have been edited.
pub fn installed_version(command: &str) -> Option<blake3::Hash> {
    let mut words = command.split(WORD_ENDS).filter(|word| !word.is_empty() && !word.starts_with('-'));
    let program = words.next()?;
    let name =
        program.rsplit('/').next()?.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
    let script = words.next().filter(|_| INTERPRETERS.contains(&name));
    let mut hasher = blake3::Hasher::new();
    for path in [program].into_iter().chain(script).map(Path::new) {
        if path.is_absolute() && path.is_file() {
            let _may_be_executable_only =
                File::open(path).and_then(|file| hasher.update_reader(file).map(drop));
        }
    }
    (hasher.count() > 0).then(|| hasher.finalize())
}
