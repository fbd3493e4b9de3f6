//! What a local end needs and the others do not: care with symbolic links, and syncs of its disk.

use std::collections::HashSet;
use std::fs::File;
use std::iter::successors;
use std::path::Path;

use proto::namespace::Entry;
use proto::{DfsPath, Error, Result, blocking};

use super::{Difference, overlap};
use crate::if_present;
use crate::storage::local::AtPath;

/// Local listings follow symbolic links, but a sync must change nothing outside `target`. It may remove a link itself.
pub fn refuse_links(difference: &Difference) -> Result<()> {
    let removed: HashSet<_> = difference.in_the_way.iter().chain(&difference.surplus).collect();
    let written = difference.files.iter().map(|step| &step.target).chain(&difference.directories);
    let written = written.chain(difference.properties.iter().map(|(path, _)| path));
    let mut seen = HashSet::new();
    for changed in written.cloned().chain(removed.iter().filter_map(|path| path.parent())) {
        let is_news = |path: &DfsPath| {
            path.below(&difference.target).is_some_and(|name| !name.is_empty()) && seen.insert(path.clone())
        };
        let mut way = successors(Some(changed), DfsPath::parent).take_while(is_news);
        if let Some(link) = way.find(|path| !removed.contains(path) && is_link(path)) {
            let advice = "a sync would change what it leads to; remove it, or sync to that place by name";
            return Err(Error::invalid(format!("link `{link}'"), advice));
        }
    }
    Ok(())
}

/// A source that leads into the target through a link would be overwritten or deleted as it is copied.
pub fn refuse_links_into(target: &DfsPath, sources: &[Entry]) -> Result<()> {
    let Ok(inside) = Path::new(target.as_str()).canonicalize() else { return Ok(()) };
    let leads_inside = |link: &&DfsPath| {
        is_link(link) && Path::new(link.as_str()).canonicalize().is_ok_and(|real| real.starts_with(&inside))
    };
    let link = sources.iter().map(|entry| &entry.path).find(leads_inside);
    link.map_or(Ok(()), |link| Err(overlap::refusal(link, target)))
}

/// Listings leave out a link to nothing, as when a disk is not mounted. Its earlier copy may be the last one.
pub fn spare_copies_of_broken_links(source: &DfsPath, difference: &mut Difference) -> Result<()> {
    for copy in std::mem::take(&mut difference.surplus) {
        let original = source.join(copy.below(&difference.target).unwrap_or_default())?;
        if is_link(&original) {
            let reason = format!("it leads nowhere; mend it, or remove it to have `{copy}' deleted");
            difference.failures.push(Error::invalid(format!("link `{original}'"), reason));
        } else {
            difference.surplus.push(copy);
        }
    }
    Ok(())
}

/// Makes every name, mode and time durable on the file system that holds `path`, if a copy has put anything there.
pub async fn sync_file_system(path: DfsPath) -> Result<()> {
    blocking(move || match if_present(File::open(path.as_str()).at(&path))? {
        Some(file) => rustix::fs::syncfs(file).at(&path),
        None => Ok(()),
    })
    .await
}

fn is_link(path: &DfsPath) -> bool {
    Path::new(path.as_str()).is_symlink()
}
