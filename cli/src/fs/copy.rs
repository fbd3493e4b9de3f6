//! Copying and moving: `put`, `get`, `cp`, `mv` and `snapshot`.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use client::transfer::{self, Options, Plan, Preserve, unless_interrupted};
use client::{LocalStorage, Storage};
use proto::namespace::{Change, Entry, Existing, Kind, Status};
use proto::{DfsPath, Error, IoContext, PathFault, Result};

use super::args::Args;
use super::progress::with_bar;
use super::shell::{Done, Item, Origin, Shell, Stop};
use crate::interrupts::interruption;

/// The last operand of a copy or move.
struct Target {
    origin: Origin,
    path: DfsPath,
    /// Sources go inside it, and do not take its name.
    is_dir: bool,
    exists: bool,
}

impl Target {
    /// `makes_parents` lets a missing target that ends in a slash stand for a new directory.
    async fn find(origin: Origin, operand: &str, sources: usize, makes_parents: bool) -> Result<Self, Stop> {
        let storage = origin.storage();
        let matches = match storage.expand(operand, false).await {
            // A name that is no valid pattern is still a name.
            Err(Error::Invalid { .. }) => Vec::new(),
            found => found?.entries,
        };
        let (path, kind) = match &matches[..] {
            [] => (storage.resolve(operand).await?, None),
            [entry] => (entry.path.clone(), Some(entry.status.kind)),
            _ => return Err(Stop::Refused(format!("`{operand}': Too many matches"))),
        };
        let written_as_dir = operand.ends_with('/') || operand.ends_with("/.") || origin.is_home(&path);
        let is_dir = match kind {
            Some(Kind::File) if sources > 1 => return Err(PathFault::NotDirectory.at(operand).into()),
            Some(kind) => kind == Kind::Directory,
            None if written_as_dir && makes_parents => true,
            None if written_as_dir || sources > 1 => return Err(PathFault::NotFound.at(operand).into()),
            None if makes_parents || storage.find(&path.join("..")?, false).await?.is_some() => false,
            None if origin.is_local() => return Err(PathFault::NotFound.at(operand).into()),
            None => return Err(Stop::Refused(origin.no_parent(&path))),
        };
        Ok(Self { origin, path, is_dir, exists: kind.is_some() })
    }

    /// Reports and leaves out the directories that would end up inside themselves.
    fn without_its_ancestors(&self, shell: &Shell<'_>, sources: Vec<Item>) -> Result<Vec<Item>> {
        let mut others = Vec::new();
        for source in sources {
            let place = self.place_of(&source)?;
            let could_hold_it =
                source.status().is_dir() && source.origin.is_local() == self.origin.is_local();
            match place.below(source.path()).filter(|_| could_hold_it) {
                None => others.push(source),
                Some(below) => {
                    let reason =
                        if below.is_empty() { "are identical" } else { "is a subdirectory of itself" };
                    shell.complain(format_args!("`{source}' to `{}': {reason}", self.origin.show(&place)))?;
                }
            }
        }
        Ok(others)
    }

    fn place_of(&self, source: &Item) -> Result<DfsPath> {
        if self.is_dir { self.path.join(source.path().name()) } else { Ok(self.path.clone()) }
    }
}

pub async fn put(shell: &Shell<'_>, args: &Args) -> Done {
    put_sources(shell, args).await.map(drop)
}

pub async fn move_from_local(shell: &Shell<'_>, args: &Args) -> Done {
    // A file that was copied onto itself would then be removed.
    let (_, destination) = args.sources_and_target();
    if shell.origin(destination).await?.is_local() {
        return Err(Stop::Refused(format!("`{destination}': Is not on the cluster; use mv")));
    }
    let (sources, copied) = put_sources(shell, args).await?;
    if !shell.has_failed() {
        let copied = copied.iter().map(|entry| (Path::new(entry.path.as_str()), &entry.status)).collect();
        for source in sources {
            remove_copied(shell, Path::new(source.path().as_str()), &copied)?;
        }
    }
    Ok(())
}

/// Removes what was copied of a local tree, following no links. Reports the rest, and returns whether all is gone.
fn remove_copied(shell: &Shell<'_>, path: &Path, copied: &HashMap<&Path, &Status>) -> Result<bool> {
    let remove = || {
        let context = format!("`{}'", path.display());
        let metadata = match fs::symlink_metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
            found => found.context(&context)?,
        };
        if metadata.is_dir() {
            let mut is_empty = true;
            for child in fs::read_dir(path).context(&context)? {
                is_empty &= remove_copied(shell, &child.context(&context)?.path(), copied)?;
            }
            if is_empty { fs::remove_dir(path).context(&context).map(|()| true) } else { Ok(false) }
        } else if let Some(status) = copied.get(path) {
            if metadata.is_file() && has_changed(&metadata, status) {
                return shell
                    .complain(format_args!("{context}: Changed during the copy, so not removed"))
                    .map(|()| false);
            }
            fs::remove_file(path).context(&context).map(|()| true)
        } else {
            shell.complain(format_args!("{context}: Not copied, so not removed")).map(|_| false)
        }
    };
    remove().or_else(|error| shell.report(error).map(|()| false))
}

fn has_changed(now: &fs::Metadata, before: &Status) -> bool {
    let modified = (now.mtime() * 1000 + now.mtime_nsec() / 1_000_000).max(0).cast_unsigned();
    (now.ino(), now.len(), modified) != (before.id.0, before.length, before.modified)
}

/// Returns the operands, and everything that was copied.
async fn put_sources(shell: &Shell<'_>, args: &Args) -> Result<(Vec<Item>, Vec<Entry>), Stop> {
    let (operands, destination) = args.sources_and_target();
    let target = Target::find(shell.origin(destination).await?, destination, operands.len(), true).await?;
    let mut options = options(shell, args, &target).await?;
    if args.has("-l") {
        options.replication = Some(1);
    }
    if operands == ["-"] {
        let existing = match (target.is_dir, target.exists, args.has("-f")) {
            (true, ..) => return Err(PathFault::IsDirectory.at(destination).into()),
            (_, true, false) => return Err(PathFault::Exists.at(destination).into()),
            (.., true) => Existing::Replace,
            _ => Existing::Refuse,
        };
        let upload = transfer::upload_stream(
            client::read_stdin(),
            target.origin.client()?,
            target.path,
            existing,
            &options,
        );
        shell.check(&target.origin, with_bar(&options.meter, None, upload).await)?;
        return Ok(Default::default());
    }
    let sources = local_sources(shell, operands).await?;
    let copied = copy(shell, &sources, &target, args.has("-f"), &options).await?;
    Ok((sources, copied))
}

/// Local operands. The shell has expanded their globs already.
pub async fn local_sources(shell: &Shell<'_>, operands: &[String]) -> Result<Vec<Item>> {
    let mut sources = Vec::new();
    for operand in operands {
        let origin = Origin::local(operand).await?;
        let entry = async { LocalStorage.lookup(&LocalStorage.resolve(operand).await?, true).await };
        sources.extend(shell.check(&origin, entry.await)?.map(|entry| Item { origin, entry }));
    }
    Ok(sources)
}

pub async fn get(shell: &Shell<'_>, args: &Args) -> Done {
    let (operands, destination) = args.sources_and_target();
    let sources = shell.expand(operands, true).await?;
    let target = Target::find(Origin::local(destination).await?, destination, sources.len(), false).await?;
    Ok(copy(shell, &sources, &target, args.has("-f"), &options(shell, args, &target).await?)
        .await
        .map(drop)?)
}

pub async fn cp(shell: &Shell<'_>, args: &Args) -> Done {
    let (operands, destination) = args.sources_and_target();
    let sources = shell.expand(operands, true).await?;
    let target = Target::find(shell.origin(destination).await?, destination, sources.len(), false).await?;
    let options = options(shell, args, &target).await?;
    let is_plain =
        options.replication.is_none() && [Preserve::default(), Preserve::ALL].contains(&options.preserve);
    let mut piecemeal = Vec::new();
    for source in target.without_its_ancestors(shell, sources)? {
        if !is_plain || !source.status().is_dir() || source.origin.is_local() || target.origin.is_local() {
            piecemeal.push(source);
            continue;
        }
        // The master copies a whole tree in one step, unless it has to be merged into another.
        let (from, to, preserve) =
            (source.path().clone(), target.place_of(&source)?, options.preserve == Preserve::ALL);
        let whole = Change::Copy { from, to, existing: Existing::Refuse, preserve, read_only: false };
        match target.origin.apply(whole).await {
            Err(error) if error.path_fault() == Some(PathFault::Exists) => piecemeal.push(source),
            copied => drop(shell.check(&target.origin, copied)?),
        }
    }
    Ok(copy(shell, &piecemeal, &target, args.has("-f"), &options).await.map(drop)?)
}

async fn options(shell: &Shell<'_>, args: &Args, target: &Target) -> Result<Options, Stop> {
    let keeps =
        |letter| args.value("-p").is_some_and(|letters| letters.is_empty() || letters.contains(letter));
    let owner = match target.origin.client() {
        Ok(client) if keeps('o') => client.identity().await?.claims.is_admin(),
        _ => keeps('o'),
    };
    // As on Hadoop, keeping the ACL includes the mode.
    let preserve = Preserve { times: keeps('t'), mode: keeps('p') || keeps('a'), owner };
    let defaults = Options {
        replication: shell.replication()?,
        preserve,
        cancel: interruption()?,
        ..Options::default()
    };
    Ok(Options { parallel: args.number("-t")?.unwrap_or(defaults.parallel), ..defaults })
}

/// Returns everything that was copied, as it was before the copy.
async fn copy(
    shell: &Shell<'_>,
    sources: &[Item],
    target: &Target,
    overwrite: bool,
    options: &Options,
) -> Result<Vec<Entry>> {
    let mut copied = Vec::new();
    for sources in sources.chunk_by(|a, b| a.origin.is_local() == b.origin.is_local()) {
        let (origin, to) = (&sources[0].origin, target.origin.storage());
        let pairs = sources.iter().map(|source| Ok((source.entry.clone(), target.place_of(source)?)));
        let (pairs, from) = (pairs.collect::<Result<_>>()?, origin.storage());
        let plan = unless_interrupted(&options.cancel, Plan::new(&*from, &*to, pairs, overwrite)).await?;
        let total = plan.bytes();
        plan.refused.into_iter().try_for_each(|error| shell.report(target.origin.reword(error)))?;
        copied.extend(plan.steps.iter().map(|step| Entry {
            path: step.source.path.clone(),
            status: step.source.status.clone(),
            extents: Vec::new(),
        }));
        let work = async {
            match target.origin.client() {
                Err(_) => transfer::download(from, plan.steps, options).await,
                Ok(client) if origin.is_local() => transfer::upload(from, client, plan.steps, options).await,
                Ok(client) => transfer::copy_within(client, plan.steps, options).await,
            }
        };
        with_bar(&options.meter, Some(total), work).await?;
    }
    Ok(copied)
}

pub async fn mv(shell: &Shell<'_>, args: &Args) -> Done {
    let (operands, destination) = args.sources_and_target();
    let sources = shell.expand(operands, false).await?;
    let target = Target::find(shell.origin(destination).await?, destination, sources.len(), false).await?;
    let rename = |source: &Item| {
        if source.origin.is_local() != target.origin.is_local() {
            return Err(Error::invalid(format!("move of `{source}'"), "Does not match target filesystem"));
        }
        Ok(Some(Change::Rename {
            from: source.path().clone(),
            to: target.place_of(source)?,
            existing: Existing::Refuse,
        }))
    };
    Ok(shell.change_each(&target.without_its_ancestors(shell, sources)?, rename, |_| Ok(())).await?)
}

pub async fn snapshot(shell: &Shell<'_>, args: &Args) -> Done {
    let ((origin, from), (target, to)) =
        (shell.place(&args.operands[0]).await?, shell.place(&args.operands[1]).await?);
    let client = origin.client().and(target.client())?;
    let parent = Change::MakeDir { path: to.join("..")?, properties: Default::default(), parents: true };
    let copy = Change::Copy { from, to, existing: Existing::Refuse, preserve: true, read_only: true };
    Ok(shell.check(&origin, client.batch(None, vec![parent, copy]).await).map(drop)?)
}
