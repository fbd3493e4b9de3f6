//! Finding what a glob matches, in time that follows the size of the tree and not the number of alternatives.
//!
//! The search takes one name at a time, and goes on only from directories that exist. Alternatives that start with
//! the same names share those steps. A step looks its names up if they are few, and otherwise lists each directory
//! once, from the letters that a match must start with.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures_util::{StreamExt, TryStreamExt, future, stream};
use proto::namespace::Entry;
use proto::{DfsPath, Error, PathFault, Result};

use super::braces::{self, MAX_ALTERNATIVES};
use super::{NamePattern, SPECIAL, is_pattern};
use crate::{Storage, if_present};

/// Requests in flight at once.
const LOOKUPS: usize = 32;
/// Lookups, in one step and in each of its directories, past which listing the directories costs less.
const MAX_STEP_LOOKUPS: usize = 10_000;
const MAX_DIRECTORY_LOOKUPS: usize = 8;
/// Different wildcard names in one step. Each is tried on every entry.
const MAX_WILDCARDS: usize = 1000;
/// Times that alternatives may lead to one directory.
const MAX_VISITS: usize = 100;

/// The names of a glob that are still to be matched.
type Names<'a> = &'a [&'a str];

/// The globs that are to be matched from each of some directories.
struct Step<'a> {
    dirs: BTreeSet<DfsPath>,
    globs: Vec<Names<'a>>,
}

/// The next names of a step's globs, each with the index of its branch.
#[derive(Default)]
struct Selector {
    literals: HashMap<String, Vec<usize>>,
    wildcards: Vec<(NamePattern, usize)>,
    /// What every match starts with.
    prefix: Option<String>,
    alternatives: usize,
}

struct Search<'a, S: ?Sized> {
    storage: &'a S,
    with_extents: bool,
    steps: Vec<Step<'a>>,
    visits: HashMap<DfsPath, usize>,
    found: BTreeMap<DfsPath, Entry>,
}

/// What `pattern` matches below `base`, sorted by path.
pub(crate) async fn find<S: Storage + ?Sized>(
    storage: &S,
    base: &DfsPath,
    pattern: &str,
    with_extents: bool,
) -> Result<Vec<Entry>> {
    let globs = braces::multiply_slashes(pattern)?;
    // An absolute glob starts with the name `/`.
    let globs: Vec<Vec<&str>> = Vec::from_iter(globs.iter().map(|glob| {
        let root = glob.starts_with('/').then_some("/");
        root.into_iter().chain(glob.split('/').filter(|name| !name.is_empty())).collect()
    }));
    let (visits, found) = (HashMap::new(), BTreeMap::new());
    let mut search = Search { storage, with_extents, steps: Vec::new(), visits, found };
    search.go_on([base.clone()].into(), globs.iter().map(Vec::as_slice).collect())?;
    while let Some(step) = search.steps.pop() {
        search.take(step).await?;
    }
    Ok(search.found.into_values().collect())
}

impl<'a, S: Storage + ?Sized> Search<'a, S> {
    fn go_on(&mut self, dirs: BTreeSet<DfsPath>, mut globs: Vec<Names<'a>>) -> Result<()> {
        globs.retain(|names| !names.is_empty());
        if dirs.is_empty() || globs.is_empty() {
            return Ok(());
        }
        for dir in &dirs {
            let visits = self.visits.entry(dir.clone()).or_default();
            *visits += 1;
            if *visits > MAX_VISITS {
                let what = format!("the number of a pattern's alternatives that lead to `{dir}'");
                return Err(Error::over_limit(what, MAX_VISITS));
            }
        }
        self.steps.push(Step { dirs, globs });
        Ok(())
    }

    async fn take(&mut self, Step { dirs, globs }: Step<'a>) -> Result<()> {
        let mut by_name: BTreeMap<&str, Vec<Names<'a>>> = BTreeMap::new();
        for (name, rest) in globs.into_iter().filter_map(<[_]>::split_first) {
            by_name.entry(name).or_default().push(rest);
        }
        let is_only = by_name.len() == 1;
        let (mut selector, mut branches) = (Selector::default(), Vec::new());
        for (name, rests) in by_name {
            let is_last = rests.iter().any(|rest| rest.is_empty());
            if matches!(name, "/" | "." | "..") || (is_only && !is_pattern(name)) {
                let joined =
                    dirs.iter().filter_map(|dir| if_present(self.storage.join(dir, name)).transpose());
                let paths: BTreeSet<_> = joined.collect::<Result<_>>()?;
                if is_last {
                    let entries = self.look_up(Vec::from_iter(paths.clone()), self.with_extents).await?;
                    self.found.extend(entries.into_iter().map(|entry| (entry.path.clone(), entry)));
                }
                self.go_on(paths, rests)?;
            } else {
                selector.add(name, branches.len())?;
                branches.push((is_last, Step { dirs: BTreeSet::new(), globs: rests }));
            }
        }

        let with_extents = self.with_extents && branches.iter().any(|(is_last, _)| *is_last);
        for entry in self.select(dirs, &selector, with_extents).await? {
            for index in selector.branches(entry.path.name()) {
                let (is_last, next) = &mut branches[index];
                if entry.status.is_dir() && next.globs.iter().any(|rest| !rest.is_empty()) {
                    next.dirs.insert(entry.path.clone());
                }
                if *is_last && !self.found.contains_key(&entry.path) {
                    self.found.insert(entry.path.clone(), entry.clone());
                }
            }
        }
        branches.into_iter().try_for_each(|(_, next)| self.go_on(next.dirs, next.globs))
    }

    /// The entries of `dirs` that `selector` matches.
    async fn select(
        &self,
        dirs: BTreeSet<DfsPath>,
        selector: &Selector,
        with_extents: bool,
    ) -> Result<Vec<Entry>> {
        let names = selector.literals.len();
        let are_few = names <= MAX_DIRECTORY_LOOKUPS || names * dirs.len() <= MAX_STEP_LOOKUPS;
        if selector.wildcards.is_empty() && are_few {
            let paths = dirs.iter().flat_map(|dir| selector.literals.keys().map(|name| dir.join(name)));
            return self.look_up(paths.collect::<Result<_>>()?, with_extents).await;
        }
        let listings = dirs.into_iter().map(|dir| self.children(dir, selector, with_extents));
        stream::iter(listings).buffer_unordered(LOOKUPS).try_concat().await
    }

    /// Those of `paths` that exist.
    async fn look_up(&self, paths: Vec<DfsPath>, with_extents: bool) -> Result<Vec<Entry>> {
        let lookups =
            paths.into_iter().map(|path| async move { self.storage.find(&path, with_extents).await });
        stream::iter(lookups).buffer_unordered(LOOKUPS).try_filter_map(future::ok).try_collect().await
    }

    async fn children(&self, dir: DfsPath, selector: &Selector, with_extents: bool) -> Result<Vec<Entry>> {
        let wanted = |entry: &Entry| {
            future::ready(entry.path != dir && selector.branches(entry.path.name()).next().is_some())
        };
        let prefix = selector.prefix.as_deref().unwrap_or_default();
        let list = |with_extents| self.storage.list_prefixed(&dir, prefix, with_extents).try_filter(wanted);
        match list(with_extents).try_collect().await {
            // Extents are listed only to one who may read every file, but only those that match should count.
            Err(error) if with_extents && error.path_fault() == Some(PathFault::PermissionDenied) => {
                self.look_up(list(false).map_ok(|entry| entry.path).try_collect().await?, true).await
            }
            listed => Ok(if_present(listed)?.unwrap_or_default()),
        }
    }
}

impl Selector {
    fn add(&mut self, name: &str, branch: usize) -> Result<()> {
        let start = &name[..name.find(SPECIAL).unwrap_or(name.len())];
        let prefix = self.prefix.get_or_insert_with(|| start.to_owned());
        while !start.starts_with(prefix.as_str()) {
            prefix.pop();
        }

        if name.contains(['*', '?', '[', '\\']) {
            if self.wildcards.len() == MAX_WILDCARDS {
                return Err(Error::over_limit(
                    "the number of a pattern's wildcard alternatives",
                    MAX_WILDCARDS,
                ));
            }
            self.wildcards.push((NamePattern::new(name)?, branch));
            return Ok(());
        }
        let choices = braces::multiply_all(name)?;
        self.alternatives += choices.len();
        if self.alternatives > MAX_ALTERNATIVES {
            return Err(braces::too_many());
        }
        // No entry has these names. Joined to a directory, they would stand for it or its parent.
        for choice in choices.into_iter().filter(|choice| !matches!(choice.as_str(), "" | "." | "..")) {
            let branches = self.literals.entry(choice).or_default();
            if branches.last() != Some(&branch) {
                branches.push(branch);
            }
        }
        Ok(())
    }

    fn branches<'a>(&'a self, name: &'a str) -> impl Iterator<Item = usize> + 'a {
        let matching = self.wildcards.iter().filter(|(pattern, _)| pattern.matches(name));
        self.literals.get(name).into_iter().flatten().chain(matching.map(|(_, branch)| branch)).copied()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::LocalStorage;

    /// What `pattern` matches among 300 directories, of which `d7` holds the files `a`, `abab…` and `sub/x`.
    async fn matches(pattern: &str) -> Result<Vec<String>> {
        let dir = tempfile::tempdir().unwrap();
        for index in 0..300 {
            fs::create_dir(dir.path().join(format!("d{index}"))).unwrap();
        }
        fs::create_dir(dir.path().join("d7/sub")).unwrap();
        for name in ["a", "sub/x", &"ab".repeat(8)] {
            fs::write(dir.path().join("d7").join(name), "").unwrap();
        }
        let base: DfsPath = dir.path().to_str().unwrap().parse().unwrap();
        let found = find(&LocalStorage, &base, pattern, true).await?;
        Ok(found.iter().map(|entry| entry.path.below(&base).unwrap().to_owned()).collect())
    }

    #[tokio::test]
    async fn alternatives_do_not_multiply_with_the_tree() {
        let (letters, long) = ("{a,b}".repeat(16), format!("d7/{}", "ab".repeat(8)));
        assert_eq!(matches(&format!("*/{letters}")).await.unwrap(), [&*long]);
        assert_eq!(matches(&format!("*/*{letters}")).await.unwrap(), [&*long]);
        assert!(matches(&format!("{letters}/{letters}/{letters}")).await.unwrap().is_empty());
        assert!(matches(&format!("*/{}", "{a/a,b/b}".repeat(14))).await.unwrap().is_empty());
        assert_eq!(matches("*/../*/../*/../*/../*/a").await.unwrap(), ["d7/a"]);
    }

    #[tokio::test]
    async fn what_cannot_be_quick_is_refused() {
        for count in [MAX_VISITS + 1, MAX_WILDCARDS + 1] {
            let alternatives = Vec::from_iter((0..count).map(|index| format!("{{*,{index}}}/a")));
            let refusal = matches(&format!("{{{}}}", alternatives.join(","))).await.unwrap_err();
            assert!(matches!(refusal, Error::OverLimit { .. }), "{refusal}");
        }
    }

    #[tokio::test]
    async fn braces_may_hold_slashes_and_never_stand_for_the_directory() {
        assert_eq!(matches("{d7/a,d?/sub/x,d7/[a],d8,none/a}").await.unwrap(), ["d7/a", "d7/sub/x", "d8"]);
        assert_eq!(matches("d7/{,.,..,a}").await.unwrap(), ["d7/a"]);
    }
}
