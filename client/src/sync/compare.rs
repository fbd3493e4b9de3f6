//! Finding what a sync has to do.

use std::collections::{HashMap, HashSet};

use futures_util::{TryStreamExt, future};
use proto::namespace::{Entry, Properties};
use proto::{DfsPath, Error, PathFault, Result};

use super::overlap::{self, Twins};
use super::{End, Mirror, local, source, verify};
use crate::Listing;
use crate::storage::DRAFT_PREFIX;
use crate::transfer::{Step, run_all};

/// How a target differs from its source. All paths are the target's, and parents come first.
#[derive(Debug)]
pub struct Difference {
    pub target: DfsPath,
    /// Removed first: files where directories belong and the reverse, and drafts left by a sync that was killed.
    pub in_the_way: Vec<DfsPath>,
    pub directories: Vec<DfsPath>,
    pub files: Vec<Step>,
    /// Not in the source. Empty unless the sync deletes, and all of the source could be listed.
    pub surplus: Vec<DfsPath>,
    /// To be set on directories and on unchanged files.
    pub properties: Vec<(DfsPath, Properties)>,
    /// How many files need no copying.
    pub unchanged: u64,
    /// Entries of the source that cannot be copied, and whose earlier copies are kept.
    pub failures: Vec<Error>,
    /// To be set on directories that hide something, before anything is put in them.
    pub(super) closures: Vec<(DfsPath, Properties)>,
    pub(super) twins: Vec<Twins>,
}

impl Difference {
    fn new(target: &DfsPath, twins: Vec<Twins>) -> Self {
        let (in_the_way, directories, files, surplus, properties, failures, closures) = Default::default();
        let target = target.clone();
        Self {
            target,
            in_the_way,
            directories,
            files,
            surplus,
            properties,
            unchanged: 0,
            failures,
            closures,
            twins,
        }
    }
}

impl Mirror {
    /// What it takes for `target` to hold what `source` holds. A single file goes into a directory at `target`.
    pub async fn compare(&self, source: &DfsPath, target: &DfsPath) -> Result<Difference> {
        let (from, to) = (self.from.storage(), self.to.storage());
        let top = from.lookup(source, true).await?;
        let into_dir =
            !top.status.is_dir() && to.find(target, false).await?.is_some_and(|entry| entry.status.is_dir());
        let target = &if into_dir { target.join(source.name())? } else { target.clone() };
        let overlap = source.below(target).is_some() || target.below(source).is_some();
        if overlap && from.uri(source) == to.uri(source) {
            return Err(overlap::refusal(source, target));
        }
        let ((sources, unlisted), targets) =
            future::try_join(source::tree(&self.from, top), target_tree(&self.to, target)).await?;
        if matches!((&self.from, &self.to), (End::Local, End::Local)) {
            local::refuse_links_into(target, &sources)?;
        }

        let mut unmatched: HashMap<&DfsPath, &Entry> =
            targets.iter().map(|entry| (&entry.path, entry)).collect();
        let twins = self.find_twins((source, &sources), (target, &targets)).await?;
        let (mut difference, mut alike, mut directories) =
            (Difference::new(target, twins), Vec::new(), Vec::new());
        for entry in sources {
            let name = entry.path.below(source).unwrap_or_default();
            if name.split('/').any(|name| name.starts_with(DRAFT_PREFIX)) {
                continue;
            }
            let (path, is_dir) = (target.join(name)?, entry.status.is_dir());
            let mut there = unmatched.remove(&path);
            if there.take_if(|there| there.status.is_dir() != is_dir).is_some() {
                if !self.delete {
                    return Err(
                        if is_dir { PathFault::NotDirectory } else { PathFault::IsDirectory }.at(path)
                    );
                }
                difference.in_the_way.push(path.clone());
            }
            match there {
                _ if is_dir => directories.push((entry, path, there)),
                Some(there) if there.status.length == entry.status.length => alike.push((entry, there)),
                _ => difference.files.push(Step { source: entry, target: path, exists: there.is_some() }),
            }
        }

        let verdicts = self.judge(&alike).await?;
        for ((entry, there), is_same) in alike.into_iter().zip(verdicts) {
            if is_same {
                difference.unchanged += 1;
                difference
                    .properties
                    .extend(self.corrections(&entry, there).map(|set| (there.path.clone(), set)));
            } else {
                difference.files.push(Step { source: entry, target: there.path.clone(), exists: true });
            }
        }
        self.note_leftovers(
            targets.iter().filter(|entry| unmatched.contains_key(&entry.path)),
            &mut difference,
        );
        if matches!(self.from, End::Local) {
            local::spare_copies_of_broken_links(source, &mut difference)?;
        }
        if !unlisted.is_empty() {
            difference.surplus.clear();
            difference.failures.extend(unlisted);
        }
        self.note_directories(directories, &mut difference);
        if matches!(self.to, End::Local) {
            local::refuse_links(&difference)?;
        }
        Ok(difference)
    }

    /// Whether each pair of files, whose lengths agree, is the same.
    async fn judge(&self, pairs: &[(Entry, &Entry)]) -> Result<Vec<bool>> {
        if !self.by_contents {
            return Ok(pairs
                .iter()
                .map(|(ours, theirs)| ours.status.modified == theirs.status.modified)
                .collect());
        }
        let comparisons = pairs.iter().map(|(ours, theirs)| {
            let (from, to, ours, theirs) =
                (self.from.clone(), self.to.clone(), ours.clone(), (*theirs).clone());
            (ours.status.length, async move { verify::same_contents((&from, &ours), (&to, &theirs)).await })
        });
        run_all(&self.options, comparisons).await
    }

    /// The properties to set on `copy`, if any of them is not as on `source`.
    fn corrections(&self, source: &Entry, copy: &Entry) -> Option<Properties> {
        let (wanted, has) = (self.properties(&source.status), &copy.status);
        let agrees = wanted.mode.is_none_or(|mode| mode == has.mode)
            && wanted.owner.as_ref().is_none_or(|owner| *owner == has.owner)
            && wanted.group.as_ref().is_none_or(|group| *group == has.group)
            && wanted.modified == Some(has.modified);
        (!agrees).then_some(wanted)
    }

    /// What to set on the copy of a directory so that it is no more open than `source`. Its owner keeps every right.
    fn closure(&self, source: &Entry, copy: Option<&Entry>) -> Option<Properties> {
        let Properties { mode, group, .. } = self.properties(&source.status);
        let open_to_others = copy.map_or(0o055, |copy| copy.status.mode & 0o055);
        let mode = mode.filter(|mode| open_to_others & !mode != 0)?;
        Some(Properties { mode: Some(mode | 0o700), group, ..Properties::default() })
    }

    fn note_leftovers<'a>(&self, leftovers: impl Iterator<Item = &'a Entry>, difference: &mut Difference) {
        let replaced: HashSet<DfsPath> = difference.in_the_way.iter().cloned().collect();
        let mut removed: Option<DfsPath> = None;
        for Entry { path, status, .. } in leftovers {
            if let Some(parent) = path.parent().filter(|parent| replaced.contains(parent)) {
                removed = Some(parent);
            }
            if removed.as_ref().is_some_and(|top| path.below(top).is_some()) {
                continue;
            }
            if path.name().starts_with(DRAFT_PREFIX) && !status.is_dir() {
                difference.in_the_way.push(path.clone());
            } else if self.delete {
                difference.surplus.push(removed.insert(path.clone()).clone());
            }
        }
    }

    fn note_directories(
        &self,
        directories: Vec<(Entry, DfsPath, Option<&Entry>)>,
        difference: &mut Difference,
    ) {
        let missing = directories.iter().filter(|(.., there)| there.is_none());
        difference.directories = missing.map(|(_, path, _)| path.clone()).collect();
        let closures =
            directories.iter().map(|(entry, path, there)| Some((path.clone(), self.closure(entry, *there)?)));
        difference.closures = closures.flatten().collect();
        // A change inside a directory moves its time.
        let changed =
            [&difference.in_the_way, &difference.directories, &difference.surplus].into_iter().flatten();
        let disturbed: HashSet<_> = changed
            .chain(difference.files.iter().map(|step| &step.target))
            .filter_map(DfsPath::parent)
            .collect();
        let directories = directories.into_iter().filter_map(|(entry, path, there)| match there {
            Some(there) if !disturbed.contains(&path) => Some((path, self.corrections(&entry, there)?)),
            _ => Some((path, self.properties(&entry.status))),
        });
        difference.properties.splice(..0, directories);
    }
}

/// `top` and all below it, depth first.
async fn target_tree(end: &End, top: &DfsPath) -> Result<Vec<Entry>> {
    let listing = Listing { recursive: true, with_extents: end.has_extents() };
    let mut entries = Vec::from_iter(end.storage().find(top, listing.with_extents).await?);
    if let Some(dir) = entries.first().filter(|top| top.status.is_dir()) {
        let below: Vec<_> = end.storage().list(&dir.path, listing).try_collect().await?;
        entries.extend(below);
    }
    Ok(entries)
}
