//! Every file command: its name, its grammar (see [`super::args`]) and what it does.

use futures_util::future::LocalBoxFuture;

use super::args::Args;
use super::shell::{Done, Shell};
use super::{append, change, copy, list, read, remove, space, text};
use crate::output::note;

pub struct Command {
    pub name: &'static str,
    pub usage: &'static str,
    pub summary: &'static str,
    pub run: for<'a> fn(&'a Shell<'a>, &'a Args) -> LocalBoxFuture<'a, Done>,
}

macro_rules! commands {
    ($($name:literal $usage:tt $summary:literal => $run:path;)*) => {
        &[$(Command { name: $name, usage: $usage, summary: $summary, run: |shell, args| Box::pin($run(shell, args)) }),*]
    };
}

const PUT: &str = "[-f] [-p] [-l] [-d] [-t FILES] [-q N] LOCAL|-... [DST]";
const GET: &str = "[-f] [-p] [-crc] [-ignoreCrc] [-t FILES] [-q N] SRC... [LOCAL]";
const APPEND: &str = "[--records] [-n] LOCAL|-... PATH";
const LS: &str = "[-C] [-d] [-h] [-q] [-R] [-t] [-S] [-r] [-u] [--json] [PATH...]";
const DU: &str = "[-s] [-h] [-v] [-x] [--json] [PATH...]";
const RM: &str = "[-f] [-r] [-R] [-skipTrash] [-safely] PATH...";

const EVERYDAY: &[Command] = commands! {
    "put" PUT "Store local files, trees or the standard input" => copy::put;
    "get" GET "Copy files or trees to this machine" => copy::get;
    "getmerge" "[-nl] [-skip-empty-file] SRC... LOCAL" "Join a directory's files into one local file" => read::getmerge;
    "append" APPEND "Add to a file; with --records, line by line beside other writers" => append::append;
    "cat" "[-ignoreCrc] PATH..." "Print files" => read::cat;
    "text" "[-ignoreCrc] PATH..." "Print files, decompressed" => text::text;
    "head" "PATH" "Print a file's first kilobyte" => read::head;
    "tail" "[-f] [-s MILLISECONDS] PATH" "Print a file's last kilobyte; with -f, follow it" => read::tail;
    "ls" LS "List files and directories" => list::ls;
    "find" "[-name GLOB] [-iname GLOB] [-a] [-and] [-print] [-print0] [--json] [PATH...]" "Find files by name" => list::find;
    "stat" "[--json] [FORMAT] PATH..." "Print %n name, %b bytes, %F kind, %a mode, %u owner, %y time and more" => list::stat;
    "test" "[-e] [-d] [-f] [-s] [-z] [-r] [-w] PATH" "Exit with 0 if a path exists, is a directory, and so on" => list::test;
    "du" DU "Show the space that files take" => space::du;
    "df" "[-h] [--json] [PATH...]" "Show the cluster's capacity" => space::df;
    "count" "[-q] [-u] [-h] [-v] [-x] [--json] PATH..." "Count directories, files and bytes, and show quotas" => space::count;
    "locate" "[--json] PATH..." "Show which nodes hold a file's chunks" => space::locate;
    "checksum" "[-v] PATH..." "Print the checksum that HDFS gives the same bytes" => read::checksum;
    "mkdir" "[-p] PATH..." "Make directories" => change::mkdir;
    "touchz" "PATH..." "Make empty files" => change::touchz;
    "mv" "SRC... DST" "Rename files or trees, each in one step" => copy::mv;
    "cp" "[-f] [-p[topax]] [-d] [-t FILES] [-q N] SRC... DST" "Copy files or trees, sharing their data" => copy::cp;
    "snapshot" "SRC DST" "Make an instant, read-only copy of a file or tree" => copy::snapshot;
    "concat" "TARGET SRC..." "Move files onto the end of another, copying no data" => change::concat;
    "truncate" "[-w] LENGTH PATH..." "Shorten files" => change::truncate;
    "rm" RM "Move files or trees to the trash" => remove::rm;
    "trash" "[--json] [-f] [--all] [--user NAME] list|restore|empty [PATH...]"
        "List, restore or drop what was removed or replaced" => remove::trash;
    "setrep" "[-R] [-w] REPLICAS PATH..." "Set how many copies are kept; with -w, wait for them" => change::setrep;
    "chmod" "[-R] MODE PATH..." "Change permissions" => change::chmod;
    "chown" "[-R] OWNER:GROUP PATH..." "Change the owner, the group or both" => change::chown;
};

/// Kept out of the way in the overview.
const FOR_HADOOP: &[Command] = commands! {
    "appendToFile" APPEND "The same as append" => append::append;
    "chgrp" "[-R] GROUP PATH..." "Change the group" => change::chgrp;
    "copyFromLocal" PUT "The same as put" => copy::put;
    "copyToLocal" GET "The same as get" => copy::get;
    "dus" DU "The same as du -s" => dus;
    "expunge" "[-immediate]" "With -immediate, empty the trash" => remove::expunge;
    "lsr" LS "The same as ls -R" => lsr;
    "moveFromLocal" PUT "As put, then remove the local files" => copy::move_from_local;
    "rmdir" "[--ignore-fail-on-non-empty] DIR..." "Remove empty directories" => remove::rmdir;
    "rmr" RM "The same as rm -r" => rmr;
    "touch" "[-a] [-m] [-c] [-t yyyyMMdd:HHmmss] PATH..." "Set times, making files that are missing" => change::touch;
};

impl Command {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        EVERYDAY.iter().chain(FOR_HADOOP)
    }

    /// By its name, with or without Hadoop's dash.
    pub fn named(word: &str) -> Option<&'static Self> {
        Self::all().find(|command| command.name == word.strip_prefix('-').unwrap_or(word))
    }
}

/// The file commands, for `dfs --help`.
pub fn overview() -> String {
    let lines: String =
        EVERYDAY.iter().map(|command| format!("  {:10}{}\n", command.name, command.summary)).collect();
    let others: Vec<_> = FOR_HADOOP.iter().map(|command| command.name).collect();
    format!(
        "File commands (each also in Hadoop's spelling, as in `dfs -put`; see `dfs help COMMAND`):\n{lines}  Also: {}",
        others.join(", ")
    )
}

/// The file commands as clap's, for completions and man pages.
pub fn for_manuals() -> impl Iterator<Item = clap::Command> {
    Command::all().map(|Command { name, usage, summary, .. }| {
        clap::Command::new(name).about(summary).override_usage(format!("dfs {name} {usage}"))
    })
}

async fn dus(shell: &Shell<'_>, args: &Args) -> Done {
    note!("dus: DEPRECATED: Please use 'du -s' instead.");
    space::du(shell, &args.with("-s")).await
}

async fn lsr(shell: &Shell<'_>, args: &Args) -> Done {
    note!("lsr: DEPRECATED: Please use 'ls -R' instead.");
    list::ls(shell, &args.with("-R")).await
}

async fn rmr(shell: &Shell<'_>, args: &Args) -> Done {
    note!("rmr: DEPRECATED: Please use '-rm -r' instead.");
    remove::rm(shell, &args.with("-r")).await
}
