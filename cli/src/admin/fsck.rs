//! `dfs fsck`: whether every chunk has its copies, and which files suffer if not.

use std::process::ExitCode;

use proto::Result;
use proto::admin::{Ailment, AwaitVerify, Checkup, Fsck, Health, MAX_NAMED_FILES, StartVerify};
use serde_json::json;

use crate::connect::Cluster;
use crate::output::{self, note, say};

#[derive(clap::Args)]
pub struct Args {
    /// First have every replica read back and checked against its sums
    #[arg(long)]
    verify: bool,
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<ExitCode> {
    let client = cluster.client()?;
    let master = client.master();
    if args.verify {
        master.call(&StartVerify).await?;
        while !master.call(&AwaitVerify).await? {}
    }
    let Checkup { health, files } = master.call(&Fsck { verified: args.verify }).await?;
    let (healthy, Health { chunks, under_replicated, missing, corrupt }) = (health.is_healthy(), health);
    if args.json {
        let files = files.iter().map(|(path, ailment)| json!({"path": path, "problem": ailment}));
        output::json(&json!({
            "healthy": healthy, "chunks": chunks, "under_replicated": under_replicated, "missing": missing,
            "corrupt": corrupt, "files": files.collect::<Vec<_>>(),
        }))?;
    } else {
        files.iter().try_for_each(|(path, ailment)| say!("{path}: {}", describe(*ailment)))?;
        if files.len() == MAX_NAMED_FILES {
            note!("Only the {MAX_NAMED_FILES} worst files are named.");
        }
        let verdict = if healthy { "Healthy" } else { "Not healthy" };
        say!(
            "{verdict}: {chunks} chunks, {under_replicated} under-replicated, {missing} missing, {corrupt} corrupt."
        )?;
    }
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(ailment: Ailment) -> &'static str {
    match ailment {
        Ailment::Missing => "a chunk has no good copy on a live chunkserver",
        Ailment::Corrupt => "a copy of a chunk failed its checksums",
        Ailment::UnderReplicated => "a chunk has too few copies",
    }
}
