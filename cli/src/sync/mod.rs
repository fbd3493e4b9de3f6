//! `dfs sync`: makes one tree the same as another.

pub mod job;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use client::sync::{Difference, End, Mirror};
use client::transfer::{Meter, Options, Preserve, unless_interrupted};
use client::{TokenCommand, WebHdfs, split_uri};
use proto::auth::Token;
use proto::units::parse_size;
use proto::{Error, Result, umask};
use serde::{Deserialize, Serialize};

use crate::connect::Cluster;
use crate::fs::progress::{show_warnings, with_bar};
use crate::interrupts::interruption;
use crate::output::{self, note, say};

#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub struct Args {
    /// A local path, hdfs:///PATH on this cluster, or [s]webhdfs://[USER@]HOST:PORT[,HOST:PORT]/PATH
    source: String,
    /// In any of the same forms; it ends up holding what SOURCE holds
    target: String,
    /// Remove what SOURCE does not have
    #[arg(long)]
    delete: bool,
    /// List what would be done, and change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Find changed files by their contents, not by length and time
    #[arg(long)]
    checksum: bool,
    /// Do not check each copy against its source
    #[arg(long)]
    no_verify: bool,
    /// Leave owners and groups as TARGET sets them
    #[arg(long)]
    no_owner: bool,
    /// Copy at most this many bytes a second, such as 50M
    #[arg(long, value_name = "BYTES", value_parser = parse_size)]
    rate: Option<u64>,
    /// Large files in flight at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    parallel: u8,
    /// Between clusters: have this cluster's workers do the copying
    #[arg(long)]
    job: bool,
    /// A delegation token, or another Quern's token, for a WebHDFS source
    #[arg(long, value_name = "TOKEN", env = "DFS_SOURCE_TOKEN", hide_env_values = true)]
    source_token: Option<String>,
    /// The same for a WebHDFS target
    #[arg(long, value_name = "TOKEN", env = "DFS_TARGET_TOKEN", hide_env_values = true)]
    target_token: Option<String>,
    /// A shell command that prints the source's token; it is run again whenever that has expired
    #[arg(long, value_name = "COMMAND", env = "DFS_SOURCE_TOKEN_COMMAND", hide_env_values = true)]
    #[serde(skip)]
    source_token_command: Option<String>,
    /// The same for the target's token
    #[arg(long, value_name = "COMMAND", env = "DFS_TARGET_TOKEN_COMMAND", hide_env_values = true)]
    #[serde(skip)]
    target_token_command: Option<String>,
    /// The umask of directories made above TARGET; what is copied keeps its own mode
    #[arg(short = 'D', value_name = "fs.permissions.umask-mode=MODE", value_parser = parse_umask_setting)]
    umask: Option<String>,
    /// A Hadoop configuration file to take that umask from; repeatable
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    conf: Vec<PathBuf>,
    /// Print the totals as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Totals {
    copied: usize,
    bytes: u64,
    unchanged: u64,
    deleted: usize,
}

pub async fn run(mut args: Args, cluster: &Cluster) -> Result<ExitCode> {
    if split_uri(&args.source).is_none() && split_uri(&args.target).is_none() {
        let advice = "both are local; write hdfs:///PATH for the cluster, or file:///PATH if that is meant";
        return Err(Error::invalid("paths", advice));
    }
    show_warnings();
    let in_files = crate::hadoop::umask::in_files(&args.conf)?;
    cluster.honour_umask(args.umask.as_deref().or(in_files.as_deref()))?;
    args.fetch_tokens().await?;
    let mirror = args.mirror(|| cluster.client())?.within_rights().await?;
    let mirror = Mirror { options: Options { cancel: interruption()?, ..mirror.options }, ..mirror };
    let source = mirror.from.storage().resolve(&args.source).await?;
    let target = mirror.to.storage().resolve(&args.target).await?;
    let compare = || unless_interrupted(&mirror.options.cancel, mirror.compare(&source, &target));
    let mut difference = compare().await?;
    let totals = Totals {
        copied: difference.files.len(),
        bytes: difference.files.iter().map(|step| step.source.status.length).sum(),
        unchanged: difference.unchanged,
        deleted: difference.surplus.len(),
    };

    if !args.dry_run {
        mirror.prepare(&difference).await?;
        if args.job && totals.copied > 0 {
            let code = job::run(&args, &mirror, difference.files, cluster).await?;
            if code != ExitCode::SUCCESS {
                return Ok(code);
            }
            difference = compare().await?;
            mirror.prepare(&difference).await?;
        }
        let files = std::mem::take(&mut difference.files);
        difference
            .failures
            .extend(with_bar(&mirror.options.meter, Some(totals.bytes), mirror.copy(files)).await?);
        match mirror.finish(&difference).await {
            // It may only follow from an earlier failure, which must not go unnamed.
            Err(error) if !difference.failures.is_empty() => difference.failures.push(error),
            finished => finished?,
        }
    } else if !args.json {
        list(&difference)?;
    }

    if !difference.failures.is_empty() {
        difference.failures.iter().for_each(|failure| note!("sync: {failure}"));
        note!(
            "sync: {} failed, so nothing surplus is deleted; run it again to retry",
            difference.failures.len()
        );
        return Ok(ExitCode::FAILURE);
    }
    if args.json {
        output::json(&totals)?;
    } else {
        let Totals { copied, bytes, unchanged, deleted } = totals;
        let (lead, bytes) = (if args.dry_run { "would be: " } else { "" }, indicatif::HumanBytes(bytes));
        note!("{lead}{copied} copied ({bytes}), {unchanged} unchanged, {deleted} deleted");
    }
    Ok(ExitCode::SUCCESS)
}

fn parse_umask_setting(setting: &str) -> Result<String, String> {
    match setting.split_once('=') {
        Some((umask::KEY, mode)) => Ok(mode.to_owned()),
        _ => Err(format!("the only setting that sync takes is {}", umask::KEY)),
    }
}

impl Args {
    /// Runs the token commands of the WebHDFS ends that have no token yet.
    async fn fetch_tokens(&mut self) -> Result<()> {
        for (url, token, command) in [
            (&self.source, &mut self.source_token, &self.source_token_command),
            (&self.target, &mut self.target_token, &self.target_token_command),
        ] {
            if let Some(command) = command.clone().filter(|_| token.is_none() && WebHdfs::serves(url)) {
                *token = Some(TokenCommand(command).run().await?.reveal().to_owned());
            }
        }
        Ok(())
    }

    fn mirror(&self, client: impl Fn() -> Result<client::Client>) -> Result<Mirror> {
        let end = |text: &str, token: &Option<String>, command: &Option<String>| match split_uri(text) {
            None | Some(("file", ..)) if self.job => {
                Err(Error::invalid("--job", "workers cannot reach local files"))
            }
            None | Some(("file", ..)) => Ok(End::Local),
            Some(("hdfs", ..)) => client().map(End::Cluster),
            Some(_) => {
                let (token, command) = (token.as_deref().map(Token::new), command.clone().map(TokenCommand));
                WebHdfs::with_token_command(text, token.as_ref(), command).map(End::WebHdfs)
            }
        };
        let options = Options {
            parallel: self.parallel.into(),
            preserve: Preserve { owner: !self.no_owner, ..Preserve::ALL },
            meter: Arc::new(self.rate.map_or_else(Meter::default, Meter::limited)),
            ..Options::default()
        };
        let from = end(&self.source, &self.source_token, &self.source_token_command)?;
        let to = end(&self.target, &self.target_token, &self.target_token_command)?;
        Ok(Mirror {
            from,
            to,
            delete: self.delete,
            by_contents: self.checksum,
            verify: !self.no_verify,
            options,
        })
    }
}

fn list(difference: &Difference) -> Result<()> {
    difference.in_the_way.iter().chain(&difference.surplus).try_for_each(|path| say!("delete {path}"))?;
    difference.directories.iter().try_for_each(|path| say!("mkdir {path}"))?;
    difference.files.iter().try_for_each(|step| say!("copy {}", step.target))?;
    difference.properties.iter().try_for_each(|(path, _)| say!("set {path}"))
}
