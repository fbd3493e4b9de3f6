//! Looking at names: `ls`, `find`, `stat` and `test`.

use std::collections::HashMap;

use client::Listing;
use client::glob::{NamePattern, is_pattern};
use futures_util::stream::{self, LocalBoxStream};
use futures_util::{StreamExt, TryStreamExt};
use jiff::tz::TimeZone;
use proto::namespace::Status;
use proto::{PathFault, Result};

use super::args::Args;
use super::shell::{Done, GROUP, Item, Shell, Stop};
use super::{format, mode};

/// The widths of the owner, group and size columns.
type Widths = [usize; 3];

struct Lister<'a> {
    shell: &'a Shell<'a>,
    args: &'a Args,
    zone: TimeZone,
    /// They grow to fit each directory as it is reached, and never shrink.
    widths: Widths,
}

pub async fn ls(shell: &Shell<'_>, args: &Args) -> Done {
    if args.has("--json") {
        shell.begin_array();
    }
    let mut lister = Lister { shell, args, zone: TimeZone::system(), widths: [0, 0, 10] };
    let items = shell.expand(&args.operands_or("."), false).await?;
    Ok(shell.each(&items, async |item| lister.list(item).await).await?)
}

impl Lister<'_> {
    async fn list(&mut self, item: &Item) -> Result<()> {
        if !item.status().is_dir() || self.args.has("-d") {
            return self.print(std::slice::from_ref(item));
        }
        if self.args.has("-R") {
            let mut pages = below(item).chunks(GROUP);
            while let Some(page) = pages.next().await {
                let (items, refusals): (Vec<_>, Vec<_>) = page.into_iter().partition(Result::is_ok);
                self.print(&Vec::from_iter(items.into_iter().flatten()))?;
                refusals
                    .into_iter()
                    .try_for_each(|refusal| self.shell.check(&item.origin, refusal).map(drop))?;
            }
            return Ok(());
        }
        let mut children: Vec<Item> = item.list(Listing::CHILDREN).try_collect().await?;
        let (by_time, by_size, reverse) = (self.args.has("-t"), self.args.has("-S"), self.args.has("-r"));
        children.sort_by(|a, b| {
            let order = match (by_time, by_size) {
                (true, _) => self.time(b.status()).cmp(&self.time(a.status())),
                (_, true) => b.status().length.cmp(&a.status().length),
                _ => a.path().cmp(b.path()),
            };
            if reverse { order.reverse() } else { order }
        });
        if !children.is_empty() && !self.args.has("-C") && !self.args.has("--json") {
            self.shell.line(format_args!("Found {} items", children.len()))?;
        }
        self.print(&children)
    }

    fn time(&self, status: &Status) -> u64 {
        if self.args.has("-u") { status.accessed } else { status.modified }
    }

    fn print(&mut self, items: &[Item]) -> Result<()> {
        if self.args.has("--json") {
            return items.iter().try_for_each(|item| self.shell.element(&format::json(&item.entry)));
        }
        let mut directories = HashMap::new();
        for item in items {
            let Status { owner, group, length, .. } = item.status();
            let needed = [owner.chars().count(), group.chars().count(), length.to_string().len()];
            widen(directories.entry(item.path().parent()).or_default(), needed);
        }
        for item in items {
            widen(&mut self.widths, directories[&item.path().parent()]);
            let mut path = item.to_string();
            if self.args.has("-q") {
                path = path.replace(char::is_control, "?");
            }
            let details = if self.args.has("-C") { String::new() } else { self.details(item.status()) };
            self.shell.line(format_args!("{details}{path}"))?;
        }
        Ok(())
    }

    fn details(&self, status: &Status) -> String {
        let (kind, replication) =
            if status.is_dir() { ('d', "-".into()) } else { ('-', status.replication.to_string()) };
        let (Status { owner, group, .. }, [owners, groups, sizes]) = (status, self.widths);
        let (mode, size) = (mode::symbolic(status.mode), format::size(status.length, self.args.has("-h")));
        let time = format::time(self.time(status), &self.zone, "%Y-%m-%d %H:%M");
        format!("{kind}{mode} {replication:>3} {owner:owners$} {group:groups$} {size:>sizes$} {time} ")
    }
}

/// Everything below `top`, depth first. A directory that may not be read is an error, after which the rest follows.
///
/// The master walks the tree until it meets such a directory. From there on it is asked for one directory at a time.
fn below(top: &Item) -> LocalBoxStream<'_, Result<Item>> {
    if !top.status().is_dir() {
        return stream::empty().boxed_local();
    }
    let mut last = top.path().clone();
    let rest_after = move |found: Result<Item>| match found {
        Err(error) if error.path_fault() == Some(PathFault::PermissionDenied) => {
            let last = last.clone();
            let is_new = move |item: &Item| std::future::ready(item.path().names().gt(last.names()));
            one_by_one(top.clone()).try_filter(is_new).left_stream()
        }
        found => {
            found.iter().for_each(|item| last.clone_from(item.path()));
            stream::iter([found]).right_stream()
        }
    };
    top.list(Listing::TREE).flat_map(rest_after).boxed_local()
}

fn one_by_one(top: Item) -> LocalBoxStream<'static, Result<Item>> {
    let children = |dir: &Item| {
        let origin = dir.origin.clone();
        let entries = origin.storage().list(dir.path(), Listing::CHILDREN);
        entries.map_ok(move |entry| Item { origin: origin.clone(), entry })
    };
    let next = stream::unfold(vec![children(&top)], move |mut open| async move {
        loop {
            let Some(found) = open.last_mut()?.next().await else {
                open.pop();
                continue;
            };
            open.extend(found.iter().filter(|item| item.status().is_dir()).map(children));
            return Some((found, open));
        }
    });
    next.boxed_local()
}

fn widen(widths: &mut Widths, needed: Widths) {
    *widths = std::array::from_fn(|column| widths[column].max(needed[column]));
}

pub async fn find(shell: &Shell<'_>, args: &Args) -> Done {
    let exact: Vec<_> = args.values("-name").map(NamePattern::new).collect::<Result<_>>()?;
    let folded = args.values("-iname").map(|glob| NamePattern::new(&glob.to_lowercase()));
    let folded: Vec<_> = folded.collect::<Result<_>>()?;
    let wanted = |name: &str| {
        exact.iter().all(|glob| glob.matches(name))
            && folded.iter().all(|glob| glob.matches(&name.to_lowercase()))
    };
    let end = if args.has("-print0") { '\0' } else { '\n' };
    if args.has("--json") {
        shell.begin_array();
    }
    let search = async |top: &Item| {
        let mut tree = stream::iter([Ok(top.clone())]).chain(below(top));
        while let Some(found) = tree.next().await {
            let Some(item) = shell.check(&top.origin, found)? else { continue };
            match wanted(item.path().name()) {
                true if args.has("--json") => shell.element(&format::json(&item.entry))?,
                true => shell.write(format!("{item}{end}").as_bytes())?,
                false => {}
            }
        }
        Ok(())
    };
    Ok(shell.each(&shell.expand(&args.operands_or("."), false).await?, search).await?)
}

pub async fn stat(shell: &Shell<'_>, args: &Args) -> Done {
    let (layout, paths) = match &args.operands[..] {
        [layout, paths @ ..] if layout.contains('%') && !paths.is_empty() => (layout.as_str(), paths),
        paths => ("%y", paths),
    };
    let describe = async |item: &Item| {
        if args.has("--json") {
            return shell.line(format::json(&item.entry));
        }
        let (mut line, mut letters) = (String::new(), layout.chars());
        while let Some(letter) = letters.next() {
            match if letter == '%' { letters.next() } else { None } {
                Some(letter) => line += &field(item, letter).await?,
                None if letter == '%' => {}
                None => line.push(letter),
            }
        }
        shell.line(line)
    };
    Ok(shell.each(&shell.expand(paths, false).await?, describe).await?)
}

async fn field(item: &Item, letter: char) -> Result<String> {
    let status = item.status();
    let utc = |millis| format::time(millis, &TimeZone::UTC, "%Y-%m-%d %H:%M:%S");
    Ok(match letter {
        'a' => format!("{:o}", status.mode),
        'A' => mode::symbolic(status.mode),
        'b' => status.length.to_string(),
        'F' => if status.is_dir() { "directory" } else { "regular file" }.to_owned(),
        'g' => status.group.clone(),
        'n' => item.path().name().to_owned(),
        'o' | 'r' if status.is_dir() => "0".to_owned(),
        'o' => item.origin.client()?.defaults().await?.chunk_size.to_string(),
        'r' => status.replication.to_string(),
        'u' => status.owner.clone(),
        'x' => utc(status.accessed),
        'X' => status.accessed.to_string(),
        'y' => utc(status.modified),
        'Y' => status.modified.to_string(),
        other => other.to_string(),
    })
}

pub async fn test(shell: &Shell<'_>, args: &Args) -> Done {
    let flags: Vec<_> =
        ["-e", "-d", "-f", "-s", "-z", "-r", "-w"].into_iter().filter(|flag| args.has(flag)).collect();
    let flag = match flags[..] {
        [flag] => flag,
        [] => return Err(Stop::Usage("No test flag given".into())),
        _ => return Err(Stop::Usage("Only one test flag is allowed".into())),
    };
    let missing = |operand: &str| {
        shell.fail();
        if is_pattern(operand) { Err(PathFault::NotFound.at(operand)) } else { Ok(()) }
    };
    let judge = async |item: &Item| {
        let passed = match flag {
            "-e" => true,
            "-d" | "-f" => item.status().is_dir() == (flag == "-d"),
            "-s" | "-z" => (item.status().length == 0) == (flag == "-z"),
            _ => match item
                .origin
                .client()?
                .check_access(item.path(), if flag == "-r" { 0o4 } else { 0o2 })
                .await
            {
                Err(error) if error.path_fault().is_none() => return Err(error),
                allowed => allowed.is_ok(),
            },
        };
        if !passed {
            shell.fail();
        }
        Ok(())
    };
    Ok(shell.each(&shell.expand_or(&args.operands, false, missing).await?, judge).await?)
}
