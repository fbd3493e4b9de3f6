use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use proto::Error;

use super::simulated::{PAGE, SimulatedDisk};
use super::{DIR, Model, Record, history, open, written};
use crate::raft::store::{self, Disk, without_trailing_zeros};

type Files = BTreeMap<PathBuf, Vec<u8>>;

/// Every flipped byte, zeroed page, zeroed end and truncation of a file, and its removal.
fn each_damage(contents: &[u8], mut check: impl FnMut(String, Option<Vec<u8>>)) {
    // The checkpoint is mostly padding.
    let near_data = |at: &usize| !without_trailing_zeros(&contents[at.saturating_sub(PAGE)..=*at]).is_empty();
    for at in (0..contents.len()).filter(|at| near_data(at) || at % PAGE == 0) {
        let mut flipped = contents.to_vec();
        flipped[at] ^= 1 << (at % 8);
        check(format!("byte {at} flipped"), Some(flipped));
        if at % 16 == 0 {
            check(format!("cut at {at}"), Some(contents[..at].to_vec()));
            for end in [contents.len().min(at + PAGE), contents.len()] {
                let mut zeroed = contents.to_vec();
                zeroed[at..end].fill(0);
                check(format!("{at} to {end} zeroed"), Some(zeroed));
            }
        }
    }
    check("removed".to_owned(), None);
}

fn with(files: &Files, path: &Path, contents: Option<Vec<u8>>) -> Files {
    let mut files = files.clone();
    match contents {
        Some(contents) => files.insert(path.to_owned(), contents),
        None => files.remove(path),
    };
    files
}

/// The store must open whole, or name `path` and change nothing. Says whether it refused.
fn is_refused(files: &Files, path: &Path, expected: &Model, case: &str) -> bool {
    let disk = SimulatedDisk::holding(files);
    match open(&disk, DIR, true) {
        Ok((_, writer)) => {
            assert!(
                Model::read(writer.reader()).unwrap() == *expected,
                "{path:?}: {case}: changes were lost"
            );
            false
        }
        Err(error) => {
            assert!(
                matches!(&error, Error::Damaged { what, .. } if path == what),
                "{path:?}: {case}: {error}"
            );
            assert!(disk.files() == *files, "{path:?}: {case}: a damaged store was written to");
            true
        }
    }
}

#[test]
fn damage_to_any_byte_range_of_any_file_is_named_or_harmless() {
    for seed in 0..2 {
        let history = history(seed, 16);
        let (files, expected) = (written(&history).0.files(), Model::after(history.iter().flatten()));
        assert!(files.len() > 3);
        for (path, contents) in &files {
            let mut refusals = 0;
            each_damage(contents, |case, damaged| {
                refusals += usize::from(is_refused(&with(&files, path, damaged), path, &expected, &case));
            });
            assert!(refusals > 0, "{path:?}");
        }
    }
}

#[test]
fn an_older_copy_of_any_one_file_is_named_or_harmless() {
    let history = history(3, 40);
    let (disk, _, mut writer) = written(&[]);
    let mut copies = Vec::new();
    for commit in &history {
        copies.extend(disk.files());
        writer.commit(commit).unwrap();
    }
    let (files, expected) = (disk.files(), Model::after(history.iter().flatten()));
    for (path, old) in copies {
        let disk = SimulatedDisk::holding(&with(&files, &path, Some(old)));
        match open(&disk, DIR, true) {
            Ok((_, writer)) => assert!(Model::read(writer.reader()).unwrap() == expected, "{path:?}"),
            Err(error) => assert!(matches!(error, Error::Damaged { .. }), "{path:?}: {error}"),
        }
    }
}

#[test]
fn after_a_power_cut_a_later_batch_or_a_synced_checkpoint_still_proves_damage() {
    let history: Vec<_> =
        history(0, 1).into_iter().chain((0..3).map(|at| vec![super::entry(1, at, 80)])).collect();
    let (disk, _, mut writer) = written(&history);
    let expected = Model::after(history.iter().flatten());
    let flip_within = |bytes_from_end: usize, seed| {
        let mut files = disk.after_power_cut(&mut fastrand::Rng::with_seed(seed)).files();
        let (path, segment) = files.iter_mut().find(|(path, _)| path.extension().is_some()).unwrap();
        let at = without_trailing_zeros(segment).len() - bytes_from_end;
        segment[at] ^= 1;
        let path = path.clone();
        assert!(is_refused(&files, &path, &expected, &format!("seed {seed}")));
    };
    (0..20).for_each(|seed| flip_within(150, seed));
    writer.sync_checkpoint().unwrap();
    (0..20).for_each(|seed| flip_within(10, seed));
}

#[test]
fn damage_while_the_master_runs_is_found_when_entries_are_read_back() {
    let history = history(1, 16);
    let (disk, _, writer) = written(&history);
    let (expected, mut refusals) = (Model::after(history.iter().flatten()), 0);
    for (path, contents) in disk.files().into_iter().filter(|(path, _)| path.extension().is_some()) {
        each_damage(&contents, |case, damaged| {
            damaged.map_or_else(|| disk.remove(&path), |damaged| disk.replace(&path, &damaged)).unwrap();
            match Model::read(writer.reader()) {
                Ok(found) => assert!(found == expected, "{path:?}: {case}"),
                Err(Error::Damaged { what, .. }) if path == what => refusals += 1,
                Err(error) => panic!("{path:?}: {case}: {error}"),
            }
        });
        disk.replace(&path, &contents).unwrap();
    }
    assert!(refusals > 100);
}

#[test]
fn a_scrub_finds_just_the_damage_that_would_stop_the_next_start() {
    let history = history(1, 8);
    let ((disk, _, writer), expected) = (written(&history), Model::after(history.iter().flatten()));
    let files = disk.files();
    for (path, contents) in &files {
        each_damage(contents, |case, damaged| {
            let stops = is_refused(&with(&files, path, damaged.clone()), path, &expected, &case);
            damaged.map_or_else(|| disk.remove(path), |damaged| disk.replace(path, &damaged)).unwrap();
            assert_eq!(store::verify(DIR.as_ref(), writer.reader()).is_err(), stops, "{path:?}: {case}");
        });
        disk.replace(path, contents).unwrap();
    }
}

#[test]
fn a_scrub_finds_a_log_that_was_rolled_back_whole() {
    let (disk, _, mut writer) = written(&history(1, 8));
    let older = disk.files();
    writer.commit(&history(1, 1)[0]).unwrap();
    older.iter().for_each(|(path, contents)| disk.replace(path, contents).unwrap());
    assert!(matches!(store::verify(DIR.as_ref(), writer.reader()), Err(Error::Damaged { .. })));
}

#[test]
fn a_rewrite_needs_none_of_the_old_files_and_keeps_the_vote_and_the_last_entries() {
    let mut history = history(0, 1);
    history.extend((0..30).map(|index| vec![super::entry(1, index, 80)]));
    let ((disk, id, writer), purged) = (written(&history), super::log_id(1, 27));
    let kept = writer.reader().entries(28..u64::MAX, usize::MAX).unwrap();
    disk.files().keys().for_each(|path| disk.replace(path, b"damaged").unwrap());
    store::rewrite(DIR.as_ref(), writer, purged, kept).unwrap();
    history.push(vec![Record::Purge(purged)]);
    let (same_id, reopened) =
        open(&disk.after_power_cut(&mut fastrand::Rng::with_seed(0)), DIR, true).unwrap();
    assert_eq!(
        (same_id, Model::read(reopened.reader()).unwrap()),
        (id, Model::after(history.iter().flatten()))
    );
}

#[test]
fn a_missing_or_older_snapshot_is_damage() {
    let mut history = history(0, 1);
    history.push(vec![Record::Purge(super::log_id(1, 5))]);
    let disk = written(&history).0;
    let older = crate::raft::SnapshotMeta { last_log_id: Some(super::log_id(1, 4)), ..super::snapshot() };
    for snapshot in [None, Some(&older)] {
        let opened = store::open_on(std::sync::Arc::new(disk.clone()), DIR.as_ref(), 0, snapshot);
        assert!(matches!(opened, Err(Error::Damaged { what, .. }) if what == "/master/snapshot"));
    }
}
