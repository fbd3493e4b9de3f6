//! `dfs why`: which job made an output, and whether its inputs have changed since.

use std::process::ExitCode;

use client::{Client, Storage};
use indicatif::BinaryBytes;
use mapreduce::streaming::keys;
use proto::job::{ContentHash, InputStamp, Provenance};
use proto::{DfsPath, Error, Result, rpc};
use serde::Serialize;
use serde_json::json;

use super::inspect::local_time;
use crate::connect::Cluster;
use crate::output::{self, one_line, say};

#[derive(clap::Args)]
pub struct Args {
    /// A job's output directory, or a file in it
    path: String,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Input {
    pattern: String,
    files: u64,
    bytes: u64,
    /// `None` if the input cannot be looked at.
    changed: Option<bool>,
    /// In words.
    now: String,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<ExitCode> {
    let client = cluster.client()?;
    let (output, origin) = provenance(&client, client.resolve(&args.path).await?).await?;
    let mut inputs = Vec::new();
    for then in &origin.inputs {
        inputs.push(compare(&client, then).await?);
    }
    let any = |verdict| inputs.iter().any(|input| input.changed == verdict);
    let is_all_known = !any(None) && origin.omitted == 0;
    let changed = if any(Some(true)) { Some(true) } else { is_all_known.then_some(false) };
    let files = origin.files.iter().map(|(name, hash)| (name, hex(hash)));

    if args.json {
        output::json(&json!({
            "output": output, "job": origin.job, "name": origin.name, "user": origin.user,
            "submitted_ms": origin.submitted_ms, "program": origin.program,
            "program_hash": origin.program_hash.as_ref().map(hex), "version": origin.version,
            "files": files.collect::<std::collections::BTreeMap<_, _>>(), "settings": origin.settings,
            "inputs": inputs, "omitted": origin.omitted, "changed": changed,
        }))?;
        return Ok(ExitCode::SUCCESS);
    }
    say!("{output} was made by {} ({})", origin.job, one_line(&origin.name))?;
    say!("  when     {}, by {}", local_time(origin.submitted_ms), origin.user)?;
    match &origin.program_hash {
        Some(hash) => {
            say!("  program  {} (BLAKE3 {:.12}), on Quern {}", origin.program, hex(hash), origin.version)?
        }
        None => say!("  program  {}, built into Quern {}", origin.program, origin.version)?,
    }
    for (name, hash) in files {
        say!("  file     {name} (BLAKE3 {hash:.12})")?;
    }
    for (key, value) in &origin.settings.0 {
        match key.as_str() {
            keys::MAPPER => say!("  mapper   {}", one_line(value)),
            keys::COMBINER => say!("  combiner {}", one_line(value)),
            keys::REDUCER => say!("  reducer  {}", one_line(value)),
            keys::URI_PREFIX => Ok(()),
            _ => say!("  setting  {key}={}", one_line(value)),
        }?;
    }
    for Input { pattern, files, bytes, now, .. } in &inputs {
        say!("  input    {pattern} ({}): {now}", size(*files, *bytes))?;
    }
    match (changed, origin.omitted) {
        (Some(true), _) => say!("Its input has changed since."),
        (Some(false), _) => say!("Its input has not changed since."),
        (None, 0) => say!("Whether its input has changed since is not known."),
        (None, omitted) => {
            say!(
                "Whether its input has changed since is not known: {omitted} inputs and settings were not recorded."
            )
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

/// The nearest directory at or above `path` that a job made.
async fn provenance(client: &Client, path: DfsPath) -> Result<(DfsPath, Provenance)> {
    for directory in std::iter::successors(Some(path.clone()), DfsPath::parent) {
        if let Some(record) = client.attributes(&directory).await?.get(Provenance::ATTRIBUTE) {
            return Ok((directory, rpc::decode(record)?));
        }
    }
    Err(Error::invalid(format!("path `{path}'"), "it is not the output of a job"))
}

async fn compare(client: &Client, then: &InputStamp) -> Result<Input> {
    let (changed, now) = match mapreduce::input::stamp(client, &then.pattern).await {
        Ok(now) if now.fingerprint == then.fingerprint => (Some(false), "unchanged".to_owned()),
        Ok(now) => (Some(true), format!("changed, now {}", size(now.files, now.bytes))),
        Err(error) if error.is_not_found() || matches!(error, Error::NoMatch { .. }) => {
            (Some(true), "gone".to_owned())
        }
        Err(error) if error.is_transient() => return Err(error),
        Err(error) => (None, format!("unknown: {error}")),
    };
    Ok(Input { pattern: then.pattern.clone(), files: then.files, bytes: then.bytes, changed, now })
}

fn size(files: u64, bytes: u64) -> String {
    format!("{files} file{}, {}", if files == 1 { "" } else { "s" }, BinaryBytes(bytes))
}

fn hex(hash: &ContentHash) -> String {
    blake3::Hash::from(*hash).to_hex().to_string()
}
