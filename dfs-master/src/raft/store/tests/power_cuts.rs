use fastrand::Rng;
use openraft::storage::RaftLogStorage;

use super::simulated::{PAGE, SimulatedDisk};
use super::{DIR, Model, Record, entry, history, log_id, open, written};
use crate::raft::log::Log;
use crate::raft::{Failure, Vote, is_damage};

/// Writes `history` until the disk fails, and returns how many commits were acknowledged.
fn write_until_failure(disk: &SimulatedDisk, history: &[Vec<Record>]) -> usize {
    let Ok((_, mut writer)) = open(disk, DIR, false) else { return 0 };
    for (count, commit) in history.iter().enumerate() {
        if (count % 5 == 4 && writer.sync_checkpoint().is_err()) || writer.commit(commit).is_err() {
            return count;
        }
    }
    history.len()
}

/// Cuts the power, or only kills the process.
fn crash(disk: SimulatedDisk, random: &mut Rng) -> SimulatedDisk {
    disk.fail_after(None);
    if random.u8(..3) == 0 { disk } else { disk.after_power_cut(random) }
}

#[test]
fn a_power_cut_at_any_step_keeps_all_that_was_acknowledged() {
    for seed in 0..12 {
        let (history, random) = (history(seed, 25), &mut Rng::with_seed(seed));
        for step in 0.. {
            let disk = SimulatedDisk::default();
            disk.fail_after(Some(step));
            let acknowledged = write_until_failure(&disk, &history);
            if acknowledged == history.len() {
                assert!(step > 100);
                break;
            }
            // The recovery may be interrupted too.
            let disk = crash(disk, random);
            disk.fail_after(Some(random.usize(..8)));
            drop(open(&disk, DIR, acknowledged > 0));
            let disk = crash(disk, random);

            let case = format!("seed {seed}, step {step}");
            let (id, mut writer) = open(&disk, DIR, acknowledged > 0).expect(&case);
            let found = Model::read(writer.reader()).expect(&case);
            let after = |commits: usize| Model::after(history[..commits].iter().flatten());
            let kept = [acknowledged + 1, acknowledged].into_iter().find(|commits| found == after(*commits));
            let kept = kept.expect(&case);

            // What the master has once started with, it may have told others of.
            let (same_id, again) = open(&disk.after_power_cut(random), DIR, kept > 0).expect(&case);
            assert_eq!((same_id, Model::read(again.reader()).unwrap()), (id, found), "{case}");

            let end = history.len().min(kept + 2);
            history[kept..end].iter().try_for_each(|commit| writer.commit(commit)).expect(&case);
            let (_, last) = open(&disk.after_power_cut(random), DIR, true).expect(&case);
            assert_eq!(Model::read(last.reader()).unwrap(), after(end), "{case}");
        }
    }
}

#[test]
fn a_last_batch_that_lacks_any_one_page_is_dropped_if_it_was_not_acknowledged() {
    let acknowledged = history(0, 1);
    let (disk, _, mut writer) = written(&acknowledged);
    let before = disk.files();
    writer.commit(&[entry(1, 0, 6 * PAGE)]).unwrap();
    let (path, segment) = disk.files().into_iter().find(|(path, _)| path.extension().is_some()).unwrap();
    for start in (0..=6 * PAGE).step_by(PAGE) {
        let mut torn = segment.clone();
        torn[start..start + PAGE].copy_from_slice(&before[&path][start..start + PAGE]);
        if torn == segment {
            continue;
        }
        let mut files = before.clone();
        files.insert(path.clone(), torn);
        let (_, writer) = open(&SimulatedDisk::holding(&files), DIR, true).unwrap();
        assert_eq!(Model::read(writer.reader()).unwrap(), Model::after(&acknowledged[0]));
    }
}

#[test]
fn a_batch_takes_one_sync_and_grows_no_file() {
    let (disk, _, mut writer) = written(&history(0, 1));
    let lengths = || disk.files().values().map(Vec::len).collect::<Vec<_>>();
    let (syncs, before) = (disk.syncs(), lengths());
    writer.commit(&[entry(1, 0, 50), entry(1, 1, 50), entry(1, 2, 50)]).unwrap();
    assert_eq!((disk.syncs(), lengths()), (syncs + 1, before));
}

#[tokio::test]
async fn a_full_disk_stops_the_log_for_good_and_is_not_called_damage() {
    let ((disk, id, writer), failure) = (written(&history(0, 1)), Failure::default());
    let mut log = Log::start(writer, failure.clone()).unwrap();
    disk.fail_after(Some(0));
    assert!(log.save_vote(&Vote::new(2, id)).await.is_err());
    disk.fail_after(None);
    assert!(log.save_vote(&Vote::new(2, id)).await.is_err());
    let cause = failure.wait().await;
    assert!(cause.io_kind() == std::io::ErrorKind::StorageFull && !is_damage(&cause), "{cause}");
    assert!(cause.to_string().starts_with("/master/wal/0000000001.wal: "), "{cause}");
}

#[test]
fn a_purge_frees_the_segments_before_it() {
    let (disk, _, mut writer) = written(&history(0, 1));
    for index in 0..100 {
        writer.commit(&[entry(1, index, 100)]).unwrap();
    }
    let segments = || disk.files().keys().filter(|path| path.extension().is_some()).count();
    assert!(segments() > 15);
    writer.commit(&[Record::Purge(log_id(1, 98))]).unwrap();
    assert!(segments() <= 2);
}
