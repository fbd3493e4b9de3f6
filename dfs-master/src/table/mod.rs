//! The tables that hold the metadata.
//!
//! The large ones are made of shared pages, so a clone costs next to nothing and a change copies only the
//! page that it touches. That is how a snapshot is written, or a tree walked, while requests go on.

mod id_map;
mod names;

use std::collections::BTreeMap;
use std::ops::Deref;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

pub use self::id_map::IdMap;
pub use self::names::Names;

/// A map whose every change is one exchange, which a second exchange undoes.
pub trait Table {
    type Key: Clone;
    type Value: Clone;

    fn exchange(&mut self, key: Self::Key, value: Option<Self::Value>) -> Option<Self::Value>;

    /// The key as a number, in a table whose rows a batch may change many times.
    fn id(_: &Self::Key) -> Option<u64> {
        None
    }
}

impl<K: Ord + Clone, V: Clone> Table for BTreeMap<K, V> {
    type Key = K;
    type Value = V;

    fn exchange(&mut self, key: K, value: Option<V>) -> Option<V> {
        match value {
            Some(value) => self.insert(key, value),
            None => self.remove(&key),
        }
    }
}

/// A table that remembers its changes until they are kept or undone. It reads as the table itself.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Undoable<T: Table> {
    table: T,
    #[serde(skip, default = "Vec::new")]
    before: Vec<(T::Key, Option<T::Value>)>,
    /// Rows whose old value is in `before`. Later changes to them need no record.
    #[serde(skip)]
    saved: HashSet<u64>,
}

/// Undo records whose room is kept between batches.
const KEPT_RECORDS: usize = 1024;

impl<T: Table> Undoable<T> {
    pub fn insert(&mut self, key: T::Key, value: T::Value) {
        let old = self.table.exchange(key.clone(), Some(value));
        // A new row is not noted as saved. There may be millions, and few of them change again.
        if T::id(&key).is_none_or(|id| !self.saved.contains(&id)) {
            self.before.push((key, old));
        }
    }

    pub fn remove(&mut self, key: T::Key) -> Option<T::Value> {
        let old = self.table.exchange(key.clone(), None)?;
        if T::id(&key).is_none_or(|id| self.saved.insert(id)) {
            self.before.push((key, Some(old.clone())));
        }
        Some(old)
    }

    /// Cannot be undone.
    pub fn replace(&mut self, table: T) -> T {
        std::mem::replace(&mut self.table, table)
    }

    #[cfg(test)]
    pub fn undo_records(&self) -> usize {
        self.before.len()
    }

    /// Keeps, or else undoes, the changes since the last call.
    pub fn settle(&mut self, keep: bool) {
        if self.before.is_empty() {
            return;
        }
        while !keep && let Some((key, old)) = self.before.pop() {
            self.table.exchange(key, old);
        }
        self.before.clear();
        self.before.shrink_to(KEPT_RECORDS);
        self.saved.clear();
        self.saved.shrink_to(KEPT_RECORDS);
    }
}

impl<V: Clone> Undoable<IdMap<V>> {
    /// Changes a row that must exist.
    pub fn update<R>(&mut self, id: u64, change: impl FnOnce(&mut V) -> R) -> R {
        let row = self.table.get_mut(id).expect("the row exists");
        if self.saved.insert(id) {
            self.before.push((id, Some(row.clone())));
        }
        change(row)
    }
}

impl<T: Table + Default> Default for Undoable<T> {
    fn default() -> Self {
        T::default().into()
    }
}

impl<T: Table> From<T> for Undoable<T> {
    fn from(table: T) -> Self {
        Self { table, before: Vec::new(), saved: HashSet::default() }
    }
}

impl<T: Table> Deref for Undoable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.table
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proto::FileId;

    use super::names::Name;
    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]

        #[test]
        fn paged_tables_match_a_plain_map_and_clones_stay_as_they_were(
            steps in prop::collection::vec((0..900_u64, prop::option::weighted(0.7, 0..9_u64)), 0..2500),
            from in 0..900_u64,
        ) {
            let (mut model, mut ids, mut names) = (BTreeMap::new(), IdMap::default(), Names::default());
            let name = |key: u64| Name::from(format!("{key:05}"));
            let mut frozen = (model.clone(), ids.clone(), names.clone());
            for (step, &(key, value)) in steps.iter().enumerate() {
                let old = model.exchange(key * 13, value);
                prop_assert_eq!(ids.exchange(key * 13, value), old);
                prop_assert_eq!(names.exchange((FileId(1), name(key * 13)), value.map(FileId)), old.map(FileId));
                if step == steps.len() / 2 {
                    frozen = (model.clone(), ids.clone(), names.clone());
                }
            }
            for (model, ids, names) in [(model, ids, names), frozen] {
                let rest: Vec<_> = model.range(from * 13 + 1..).map(|(key, value)| (*key, *value)).collect();
                prop_assert_eq!(&ids.from(from * 13 + 1).map(|(key, value)| (key, *value)).collect::<Vec<_>>(), &rest);
                let listed = names.after(FileId(1), &name(from * 13)).map(|(name, id)| (name.parse().unwrap(), id.0));
                prop_assert_eq!(listed.collect::<Vec<(u64, u64)>>(), rest);
                prop_assert_eq!(ids.is_empty(), model.is_empty());
            }
        }
    }
}
