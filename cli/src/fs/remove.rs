//! Removing and restoring: `rm`, `rmdir`, `trash` and `expunge`.

use futures_util::TryStreamExt;
use jiff::tz::TimeZone;
use proto::master::Trashed;
use proto::namespace::{Change, Entry};
use proto::{IoContext, PathFault, blocking};

use super::args::Args;
use super::format;
use super::shell::{Done, Item, Shell, Stop};
use crate::output::note;

/// The setting for how many files `-safely` lets go without asking, and Hadoop's default. Zero is no limit.
const SAFE_LIMIT: &str = "hadoop.shell.safely.delete.limit.num.files";
const DEFAULT_SAFE_LIMIT: u64 = 100;

pub async fn rm(shell: &Shell<'_>, args: &Args) -> Done {
    let (recursive, missing_ok) = (args.has("-r") || args.has("-R"), args.has("-f"));
    let missing = |operand: &str| if missing_ok { Ok(()) } else { Err(PathFault::NotFound.at(operand)) };
    let remove = |item: &Item| {
        if item.status().is_dir() && !recursive {
            return Err(PathFault::IsDirectory.at(item.path()));
        }
        Ok(Some(Change::Remove {
            path: item.path().clone(),
            recursive,
            to_trash: !args.has("-skipTrash"),
            missing_ok,
        }))
    };
    // As `rm` does. It is most often a slip, such as an empty variable, and would remove a directory above.
    let (dotted, operands): (Vec<_>, Vec<_>) =
        args.operands.iter().cloned().partition(|operand| ends_in_dots(operand));
    for operand in dotted {
        shell.complain(format_args!(
            "`{operand}': Refusing to remove `.' or `..'; name the directory itself"
        ))?;
    }
    let mut items = Vec::new();
    for item in shell.expand_or(&operands, false, missing).await? {
        let is_final = args.has("-skipTrash") || item.origin.is_local();
        if !(args.has("-safely") && recursive && is_final) || is_confirmed(shell, &item).await? {
            items.push(item);
        }
    }
    Ok(shell.change_each(&items, remove, |item| shell.line(format_args!("Deleted {item}"))).await?)
}

fn ends_in_dots(operand: &str) -> bool {
    matches!(operand.trim_end_matches('/').rsplit('/').next(), Some("." | ".."))
}

/// Asks, as Hadoop's `-safely` does, if `item` holds many files.
async fn is_confirmed(shell: &Shell<'_>, item: &Item) -> Result<bool, Stop> {
    let parse =
        |text: &str| text.trim().parse().map_err(|_| format!("{SAFE_LIMIT} needs a number, not `{text}'"));
    let limit: u64 = shell.setting(SAFE_LIMIT).map_or(Ok(DEFAULT_SAFE_LIMIT), parse)?;
    let files = match item.origin.client() {
        Ok(client) => client.summarize(item.path()).await?.files,
        Err(_) => {
            item.tree(true)
                .try_fold(0, async |files, below| Ok(files + u64::from(!below.status().is_dir())))
                .await?
        }
    };
    if limit == 0 || files <= limit {
        return Ok(true);
    }
    note!("Proceed deleting {files} files? (Y or N)");
    let answer = blocking(|| std::io::stdin().lines().next()).await.transpose().context("standard input")?;
    let is_yes = answer.is_some_and(|answer| matches!(&*answer.trim().to_lowercase(), "y" | "yes"));
    if !is_yes {
        shell.complain(format_args!("`{item}': Delete aborted at user request"))?;
    }
    Ok(is_yes)
}

pub async fn rmdir(shell: &Shell<'_>, args: &Args) -> Done {
    let remove = async |item: &Item| {
        if !item.status().is_dir() {
            return Err(PathFault::NotDirectory.at(item.path()));
        }
        let path = item.path().clone();
        match item
            .origin
            .apply(Change::Remove { path, recursive: false, to_trash: false, missing_ok: false })
            .await
        {
            Err(error)
                if error.path_fault() == Some(PathFault::NotEmpty)
                    && args.has("--ignore-fail-on-non-empty") =>
            {
                Ok(())
            }
            removed => removed,
        }
    };
    Ok(shell.each(&shell.expand(&args.operands, false).await?, remove).await?)
}

/// Without `-immediate` there is nothing to do: the master drops old trash by itself.
pub async fn expunge(shell: &Shell<'_>, args: &Args) -> Done {
    let client = shell.client()?;
    if args.has("-immediate") {
        client.apply(Change::EmptyTrash).await?;
    }
    Ok(())
}

pub async fn trash(shell: &Shell<'_>, args: &Args) -> Done {
    let action = args.operands[0].as_str();
    for (flag, only_with) in [("-f", "restore"), ("--all", "empty"), ("--user", "empty")] {
        if args.has(flag) && action != only_with {
            return Err(Stop::Usage(format!("{flag} goes with `{only_with}'")));
        }
    }
    match (action, &args.operands[1..]) {
        ("list", []) => list_trash(shell, args).await,
        ("empty", []) => {
            let empty = match (args.value("--user").map(str::to_owned), args.has("--all")) {
                (None, false) => Change::EmptyTrash,
                (Some(_), true) => return Err(Stop::Usage("expected --user or --all, and not both".into())),
                (user, _) => Change::EmptyTrashOf { user },
            };
            Ok(shell.client()?.apply(empty).await?)
        }
        ("restore", operands @ [_, ..]) => {
            for operand in operands {
                let (origin, path) = shell.place(operand).await?;
                let restore =
                    if args.has("-f") { Change::RestoreOver { path } } else { Change::Restore { path } };
                shell.check(&origin, origin.apply(restore).await)?;
            }
            Ok(())
        }
        _ => Err(Stop::Usage("expected `list', `restore PATH...' or `empty'".into())),
    }
}

async fn list_trash(shell: &Shell<'_>, args: &Args) -> Done {
    let (trash, zone) = (shell.client()?.trash().await?, TimeZone::system());
    if args.has("--json") {
        shell.begin_array();
    }
    for Trashed { path, removed, status, .. } in trash {
        if args.has("--json") {
            let mut fields = format::json(&Entry { path, status, extents: Vec::new() });
            fields["removed"] = removed.into();
            shell.element(&fields)?;
        } else {
            let size = if status.is_dir() { "directory".to_owned() } else { status.length.to_string() };
            shell
                .line(format_args!("{} {size:>12} {path}", format::time(removed, &zone, "%Y-%m-%d %H:%M")))?;
        }
    }
    Ok(())
}
