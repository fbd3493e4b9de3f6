//! What a copy will do, by Hadoop's rules: directories merge, and a file replaces a file only on request.

use std::collections::HashMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use proto::namespace::{Entry, Kind};
use proto::{DfsPath, Error, PathFault, Result};

use crate::{Listing, Storage};

/// Targets looked up at once.
const LOOKUPS: usize = 64;

/// One file or directory to copy.
#[derive(Clone, Debug)]
pub struct Step {
    pub source: Entry,
    pub target: DfsPath,
    /// Something of the same kind is at `target` already.
    pub exists: bool,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// A directory comes before what is in it.
    pub steps: Vec<Step>,
    /// Why each source that is left out cannot be copied.
    pub refused: Vec<Error>,
}

impl Plan {
    /// Plans to copy each entry, looked up with its extents, to the path that it is paired with.
    pub async fn new(
        from: &dyn Storage,
        to: &dyn Storage,
        pairs: Vec<(Entry, DfsPath)>,
        overwrite: bool,
    ) -> Result<Self> {
        let surveys = pairs.into_iter().map(|(source, target)| survey(from, to, source, target));
        let mut surveys = stream::iter(surveys).buffered(LOOKUPS);
        let mut plan = Self::default();
        let mut planned = HashMap::new();
        while let Some((wanted, present)) = surveys.try_next().await? {
            let mut blocked: Option<DfsPath> = None;
            for (source, target) in wanted {
                if blocked.as_ref().is_some_and(|dir| target.below(dir).is_some()) {
                    continue;
                }
                // Two sources may have the same name.
                let earlier: Option<usize> = planned.get(&target).copied();
                let there = earlier
                    .map(|index| plan.steps[index].source.status.kind)
                    .or(present.get(&target).copied());
                match (conflict(source.status.kind, there, overwrite), earlier) {
                    (Some(fault), _) => plan.refused.push(fault.at(blocked.insert(target))),
                    (None, Some(index)) => plan.steps[index].source = source,
                    (None, None) => {
                        planned.insert(target.clone(), plan.steps.len());
                        plan.steps.push(Step { source, target, exists: there.is_some() });
                    }
                }
            }
        }
        Ok(plan)
    }

    pub fn bytes(&self) -> u64 {
        self.steps.iter().map(|step| step.source.status.length).sum()
    }
}

fn conflict(source: Kind, target: Option<Kind>, overwrite: bool) -> Option<PathFault> {
    match (source, target?) {
        (Kind::Directory, Kind::Directory) => None,
        (Kind::Directory, Kind::File) => Some(PathFault::NotDirectory),
        (Kind::File, Kind::Directory) => Some(PathFault::IsDirectory),
        (Kind::File, Kind::File) => (!overwrite).then_some(PathFault::Exists),
    }
}

/// Everything in `source` with where it would go, and what is in those places now.
async fn survey(
    from: &dyn Storage,
    to: &dyn Storage,
    source: Entry,
    target: DfsPath,
) -> Result<(Vec<(Entry, DfsPath)>, HashMap<DfsPath, Kind>)> {
    let there = to.find(&target, false).await?.map(|entry| entry.status.kind);
    let mut present: HashMap<_, _> = there.map(|kind| (target.clone(), kind)).into_iter().collect();
    let (top, is_dir) = (source.path.clone(), source.status.is_dir());
    let mut wanted = vec![(source, target.clone())];
    if is_dir {
        let mut tree = from.list(&top, Listing::TREE.with_extents());
        while let Some(entry) = tree.try_next().await? {
            let place = target.join(entry.path.below(&top).unwrap_or_default())?;
            wanted.push((entry, place));
        }
    }
    // Only directories on both sides are listed: the target may hold far more than the source.
    for (_, place) in wanted.iter().filter(|(entry, _)| entry.status.is_dir()) {
        if present.get(place) == Some(&Kind::Directory) {
            let children = to.list(place, Listing::CHILDREN).map_ok(|entry| (entry.path, entry.status.kind));
            present.extend(children.try_collect::<Vec<_>>().await?);
        }
    }
    Ok((wanted, present))
}
