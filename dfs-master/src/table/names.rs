//! The entries of every directory, in name order.

use std::ops::Deref;
use std::sync::Arc;

use proto::FileId;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{IdMap, Table};

/// Needs no allocation of its own up to 23 bytes.
///
/// It is read back as a `String`, since a bare `SmolStr` asks to borrow from input that is kept whole.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Name(SmolStr);

impl<S: AsRef<str>> From<S> for Name {
    fn from(name: S) -> Self {
        Self(SmolStr::new(name))
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// Entries in one page: 8 KiB to move on an insertion, and a few thousand pages for a million entries.
const PAGE: usize = 256;

/// Sorted, and never empty.
type Page = Arc<Vec<(Name, FileId)>>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Names(IdMap<Vec<Page>>);

/// The page that holds `name` or would take it, and its place there.
fn find(pages: &[Page], name: &str) -> (usize, Result<usize, usize>) {
    let page = pages.partition_point(|page| *page[0].0 <= *name).saturating_sub(1);
    (page, pages.get(page).map_or(Err(0), |page| page.binary_search_by(|(other, _)| str::cmp(other, name))))
}

impl Names {
    pub fn get(&self, dir: FileId, name: &str) -> Option<FileId> {
        let pages = self.0.get(dir.0)?;
        let (page, at) = find(pages, name);
        at.ok().map(|at| pages[page][at].1)
    }

    /// The entries of `dir` whose names sort after `name`.
    pub fn after<'a>(
        &'a self,
        dir: FileId,
        name: &str,
    ) -> impl Iterator<Item = &'a (Name, FileId)> + use<'a> {
        let pages = self.0.get(dir.0).map_or(&[][..], Vec::as_slice);
        let (page, at) = find(pages, name);
        pages[page..].iter().flat_map(|page| page.iter()).skip(at.map_or_else(|gap| gap, |found| found + 1))
    }

    pub fn of(&self, dir: FileId) -> impl Iterator<Item = &(Name, FileId)> {
        self.after(dir, "")
    }

    pub fn last(&self, dir: FileId) -> Option<&(Name, FileId)> {
        self.0.get(dir.0)?.last()?.last()
    }

    fn insert(&mut self, dir: FileId, name: Name, id: FileId) -> Option<FileId> {
        let pages = self.0.get_or_insert(dir.0, || Vec::with_capacity(1));
        let (page, at) = find(pages, &name);
        let Some(entries) = pages.get_mut(page).map(Arc::make_mut) else {
            pages.push(Arc::new(vec![(name, id)]));
            return None;
        };
        match at {
            Ok(at) => return Some(std::mem::replace(&mut entries[at].1, id)),
            Err(at) if entries.len() == entries.capacity() => {
                entries.reserve_exact(1 + entries.len() / 16);
                entries.insert(at, (name, id));
            }
            Err(at) => entries.insert(at, (name, id)),
        }
        if entries.len() > PAGE {
            let upper = entries.split_off(PAGE / 2);
            entries.shrink_to_fit();
            pages.insert(page + 1, Arc::new(upper));
        }
        None
    }

    fn remove(&mut self, dir: FileId, name: &str) -> Option<FileId> {
        let pages = self.0.get_mut(dir.0)?;
        let (page, at) = find(pages, name);
        let entries = Arc::make_mut(&mut pages[page]);
        let (_, id) = entries.remove(at.ok()?);
        if entries.is_empty() {
            pages.remove(page);
        } else if entries.capacity() > 4 * entries.len() {
            entries.shrink_to_fit();
        }
        if pages.is_empty() {
            self.0.remove(dir.0);
        }
        Some(id)
    }
}

impl Table for Names {
    type Key = (FileId, Name);
    type Value = FileId;

    fn exchange(&mut self, (dir, name): (FileId, Name), id: Option<FileId>) -> Option<FileId> {
        match id {
            Some(id) => self.insert(dir, name, id),
            None => self.remove(dir, &name),
        }
    }
}
