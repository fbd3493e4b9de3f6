//! A job's input paths, from what the user typed to what its planner is given.

use std::fs::File;
use std::io::Read;

use proto::{DfsPath, Error, PathFault, Result};

use crate::Storage;
use crate::glob::is_pattern;

/// As [`Storage::resolve`], but a pattern may be longer than any path, and only `text` can be a pattern:
/// the name of the directory that it starts from is taken literally.
pub async fn absolute_pattern(storage: &dyn Storage, text: &str) -> Result<String> {
    let (base, rest) = storage.anchor(text).await?;
    let is_relative = !rest.starts_with('/');
    match storage.join(&base, rest) {
        Ok(path) if !is_relative || !is_pattern(base.as_str()) => Ok(path.to_string()),
        Ok(path) if storage.find(&path, false).await?.is_some() => Ok(path.to_string()),
        _ if is_pattern(rest) && is_relative => Ok(format!("{}/{rest}", escape(base.as_str()))),
        _ if is_pattern(rest) => Ok(rest.to_owned()),
        missing => Err(PathFault::NotFound.at(missing?)),
    }
}

fn escape(name: &str) -> String {
    let mut escaped = String::new();
    for letter in name.chars() {
        if is_pattern(letter.encode_utf8(&mut [0; 4])) {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}

/// Splits are planned from lengths, so a local pipe, device or `/proc` file would pass for empty.
pub fn refuse_stream(path: &str) -> Result<()> {
    let has_bytes = || File::open(path).and_then(|mut file| file.read_exact(&mut [0])).is_ok();
    let is_stream = match std::fs::metadata(path) {
        Ok(found) if found.is_file() => found.len() == 0 && has_bytes(),
        Ok(found) => !found.is_dir() && path != "/dev/null",
        Err(_left_to_the_planner) => false,
    };
    if is_stream {
        return Err(Error::invalid(
            format!("input {path}"),
            "it is not a regular file; save it to one first",
        ));
    }
    Ok(())
}

/// A job may replace the very directory that it reads. One further up is a slip that would destroy the input.
pub async fn refuse_below(
    storage: &dyn Storage,
    is_local: bool,
    input: &str,
    overwritten: &DfsPath,
) -> Result<()> {
    let is_all_of_it = |(dir, glob)| dir == overwritten.as_str() && ["*", "part*", "part-*"].contains(&glob);
    if input.rsplit_once('/').is_some_and(is_all_of_it) {
        return Ok(());
    }
    // A local path may lead into the output through a link, or lie in it and be a link to somewhere else.
    let spellings = |path: &DfsPath| {
        let real = is_local.then(|| std::fs::canonicalize(path.as_str()).ok()?.to_str()?.parse().ok());
        [Some(path.clone()), real.flatten()].into_iter().flatten()
    };
    let doomed: Vec<_> = spellings(overwritten).collect();
    let is_doomed =
        |path: DfsPath| doomed.iter().any(|dir| path.below(dir).is_some_and(|rest| !rest.is_empty()));
    match storage
        .expand(input, false)
        .await?
        .entries
        .iter()
        .find(|entry| spellings(&entry.path).any(is_doomed))
    {
        Some(lost) => Err(Error::invalid(
            format!("output {overwritten}"),
            format!("overwriting it would delete the input {}", lost.path),
        )),
        None => Ok(()),
    }
}
