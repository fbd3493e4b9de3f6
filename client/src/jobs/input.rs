//! A job's input paths, from what the user typed to what its planner is given.

use std::fs::File;
use std::io::Read;

use proto::{Error, PathFault, Result};

use crate::Storage;
use crate::glob::is_pattern;

/// As [`Storage::resolve`], but a pattern may be longer than any path, and only `text` can be a pattern:
/// the name of the directory that it starts from is taken literally.
pub async fn absolute_pattern(storage: &dyn Storage, text: &str) -> Result<String> {
    let (base, rest) = storage.anchor(text).await?;
    let is_relative = !rest.starts_with('/');
    match base.join(rest) {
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
pub fn refuse_below(inputs: &[String], overwritten: &str) -> Result<()> {
    let is_lost = |input: &&String| {
        let name = input.strip_prefix(overwritten).and_then(|rest| rest.strip_prefix('/'));
        name.is_some_and(|name| name != "*" && !name.starts_with("part"))
    };
    inputs.iter().find(is_lost).map_or(Ok(()), |input| {
        Err(Error::invalid(
            format!("output {overwritten}"),
            format!("overwriting it would delete the input {input}"),
        ))
    })
}
