//! Making and changing entries: `mkdir`, `touch`, `truncate`, `concat`, `setrep`, `chmod` and `chown`.

use futures_util::StreamExt;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use proto::namespace::{Change, Existing, Properties, Status};
use proto::units::{self, Millis};
use proto::{PathFault, Result};

use super::args::{Args, parse_replication};
use super::shell::{Done, GROUP, Item, Shell, Stop};
use super::{mode, replicas};

pub async fn mkdir(shell: &Shell<'_>, args: &Args) -> Done {
    for operand in &args.operands {
        let (origin, path) = shell.place(operand).await?;
        let make = async {
            match origin.storage().find(&path, false).await? {
                Some(entry) if !entry.status.is_dir() => Err(PathFault::NotDirectory.at(&path)),
                Some(_) if args.has("-p") => Ok(()),
                Some(_) => Err(PathFault::Exists.at(&path)),
                None => {
                    let (parent, properties) = (path.join("..")?, Properties::default());
                    let parents = args.has("-p") || origin.is_home(&parent);
                    match origin.apply(Change::MakeDir { path: path.clone(), properties, parents }).await {
                        Err(error) if error.is_not_found() => {
                            Err(PathFault::NotFound.at(origin.storage().uri(&parent)))
                        }
                        made => made,
                    }
                }
            }
        };
        shell.check(&origin, make.await)?;
    }
    Ok(())
}

pub async fn touchz(shell: &Shell<'_>, args: &Args) -> Done {
    let times = Properties { modified: Some(units::now()), ..Properties::default() };
    for operand in &args.operands {
        let mut items = present_or_created(shell, operand, Some(Properties::default())).await?;
        for item in items.extract_if(.., |item| item.status().length > 0) {
            shell.complain(format_args!("`{item}': Not a zero-length file"))?;
        }
        let touch = |item: &Item| {
            item.file().map(|file| Some(Change::Set { path: file.path, properties: times.clone() }))
        };
        shell.change_each(&items, touch, |_| Ok(())).await?;
    }
    Ok(())
}

pub async fn touch(shell: &Shell<'_>, args: &Args) -> Done {
    let time = args.value("-t").map_or(Ok(units::now()), parse_time)?;
    let both = args.has("-a") == args.has("-m");
    let (modified, accessed) =
        ((both || args.has("-m")).then_some(time), (both || args.has("-a")).then_some(time));
    let times = Properties { modified, accessed, ..Properties::default() };
    for operand in &args.operands {
        let items = present_or_created(shell, operand, (!args.has("-c")).then(|| times.clone())).await?;
        set_each(shell, &items, false, |_| Some(times.clone()), |_| Ok(())).await?;
    }
    Ok(())
}

fn parse_time(text: &str) -> Result<Millis, String> {
    let zoned =
        DateTime::strptime("%Y%m%d:%H%M%S", text).and_then(|time| time.to_zoned_datetime(TimeZone::system()));
    let millis = zoned.ok().and_then(|zoned| zoned.timestamp().as_millisecond().try_into().ok());
    millis.ok_or_else(|| format!("Unable to parse the specified timestamp {text}"))
}

/// What `operand` leads to. If that is nothing, makes it an empty file with the properties in `create`.
async fn present_or_created(
    shell: &Shell<'_>,
    operand: &str,
    create: Option<Properties>,
) -> Result<Vec<Item>, Stop> {
    let items = shell.matches(operand, false).await?;
    if let Some(properties) = create.filter(|_| items.is_empty()) {
        let (origin, path) = shell.place(operand).await?;
        let properties = Properties { replication: shell.replication()?, ..properties };
        let (parents, existing) = (origin.is_home(&path.join("..")?), Existing::Refuse);
        let empty = Change::Create { path: path.clone(), content: Vec::new(), properties, existing, parents };
        match origin.apply(empty).await {
            Err(error) if error.is_not_found() => shell.complain(origin.no_parent(&path))?,
            created => drop(shell.check(&origin, created)?),
        }
    }
    Ok(items)
}

pub async fn truncate(shell: &Shell<'_>, args: &Args) -> Done {
    let text = &args.operands[0];
    let length: u64 = text.parse().map_err(|_| format!("Illegal length {text}"))?;
    let items = shell.expand(&args.operands[1..], false).await?;
    if let Some(short) =
        items.iter().map(Item::status).find(|status| !status.is_dir() && status.length < length)
    {
        let sizes = format!("Current size: {}, truncate size: {length}.", short.length);
        return Err(Stop::Usage(format!("Cannot truncate to a larger file size. {sizes}")));
    }
    let cut = |item: &Item| Ok(Some(Change::Truncate { path: item.file()?.path, length }));
    Ok(shell
        .change_each(&items, cut, |item| shell.line(format_args!("Truncated {item} to length: {length}")))
        .await?)
}

pub async fn concat(shell: &Shell<'_>, args: &Args) -> Done {
    let (origin, target) = shell.place(&args.operands[0]).await?;
    let sources = shell.expand(&args.operands[1..], false).await?;
    if !shell.has_failed() {
        let sources = sources
            .iter()
            .map(|item| item.origin.client().map(|_| item.path().clone()))
            .collect::<Result<_>>()?;
        shell.check(&origin, origin.apply(Change::Concat { target, sources }).await)?;
    }
    Ok(())
}

pub async fn setrep(shell: &Shell<'_>, args: &Args) -> Done {
    let replicas = parse_replication(&args.operands[0])?;
    let items = shell.expand(&args.operands[1..], false).await?;
    let set = |status: &Status| {
        (!status.is_dir()).then(|| Properties { replication: Some(replicas), ..Properties::default() })
    };
    set_each(shell, &items, true, set, |item| shell.line(format_args!("Replication {replicas} set: {item}")))
        .await?;
    if args.has("-w") && !shell.has_failed() {
        shell.each(&items, async |item| replicas::wait_for(shell, item, replicas).await).await?;
    }
    Ok(())
}

pub async fn chmod(shell: &Shell<'_>, args: &Args) -> Done {
    let spec = &args.operands[0];
    mode::changed(spec, 0, false)
        .ok_or_else(|| format!("mode '{spec}' does not match the expected pattern."))?;
    let set = |status: &Status| {
        let mode = mode::changed(spec, status.mode, status.is_dir()).filter(|mode| *mode != status.mode)?;
        Some(Properties { mode: Some(mode), ..Properties::default() })
    };
    Ok(set_each(shell, &shell.expand(&args.operands[1..], false).await?, args.has("-R"), set, |_| Ok(()))
        .await?)
}

pub async fn chown(shell: &Shell<'_>, args: &Args) -> Done {
    let (owner, group) = args.operands[0].split_once(':').unwrap_or((&args.operands[0], ""));
    give(shell, args, owner, group).await
}

pub async fn chgrp(shell: &Shell<'_>, args: &Args) -> Done {
    give(shell, args, "", &args.operands[0]).await
}

/// An empty `owner` or `group` is left as it is.
async fn give(shell: &Shell<'_>, args: &Args, owner: &str, group: &str) -> Done {
    let is_name = |name: &str| name.chars().all(|char| char.is_alphanumeric() || "-_./@".contains(char));
    if !is_name(owner) || !is_name(group) || (owner.is_empty() && group.is_empty()) {
        return Err(Stop::Usage(format!(
            "'{}' does not match expected pattern for [owner][:group].",
            args.operands[0]
        )));
    }
    let set = |status: &Status| {
        let new = |name: &str, old: &str| (!name.is_empty() && name != old).then(|| name.to_owned());
        let properties = Properties {
            owner: new(owner, &status.owner),
            group: new(group, &status.group),
            ..Properties::default()
        };
        (properties != Properties::default()).then_some(properties)
    };
    Ok(set_each(shell, &shell.expand(&args.operands[1..], false).await?, args.has("-R"), set, |_| Ok(()))
        .await?)
}

/// Sets the properties that `decide` gives, if any, on each item and, if `recursive`, on all below it.
async fn set_each(
    shell: &Shell<'_>,
    items: &[Item],
    recursive: bool,
    decide: impl Fn(&Status) -> Option<Properties>,
    made: impl Fn(&Item) -> Result<()>,
) -> Result<()> {
    let set = |item: &Item| {
        Ok(decide(item.status()).map(|properties| Change::Set { path: item.path().clone(), properties }))
    };
    let mut pages = futures_util::stream::iter(items).flat_map(|item| item.tree(recursive)).chunks(GROUP);
    while let Some(page) = pages.next().await {
        let mut found = Vec::new();
        for item in page {
            item.map(|item| found.push(item)).or_else(|error| shell.report(error))?;
        }
        shell.change_each(&found, set, &made).await?;
    }
    Ok(())
}
