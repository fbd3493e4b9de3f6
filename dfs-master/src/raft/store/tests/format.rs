use std::path::Path;
use std::sync::Arc;

use super::simulated::SimulatedDisk;
use super::{DIR, ME, Model, log_id, open};
use crate::raft::store::wal::{Files, Wal};
use crate::raft::store::{Record, WAL_DIR, member, without_trailing_zeros};
use crate::raft::{Encoded, Entry, Vote};

/// Each file's name and length, and then its bytes by offset. Zeros at the end of a line are left out.
const VERSION_2: &str = include_str!("version-2.txt");

fn records() -> Vec<Record> {
    let entry = |index| {
        let payload = openraft::EntryPayload::Normal(Encoded(vec![index as u8; 330].into()));
        Record::Entry(Entry { log_id: log_id(3, index), payload })
    };
    let vote = Record::Vote(Vote::new_committed(3, ME));
    vec![vote, Record::Purge(log_id(2, 6)), entry(7), entry(8), entry(9), Record::Truncate(9)]
}

/// If this fails, what earlier releases wrote no longer opens. That takes a new version and a migration.
#[test]
fn version_2_keeps_its_bytes() {
    let (disk, dir) = (SimulatedDisk::default(), Path::new(DIR));
    Wal::create(&Files { disk: Arc::new(disk.clone()), dir: dir.join(WAL_DIR), id: ME, segment_bytes: 0 })
        .unwrap();
    member::write(&disk, dir, ME).unwrap();
    let (_, mut writer) = open(&disk, DIR, false).unwrap();
    for commit in records().chunks(2) {
        writer.commit(commit).unwrap();
    }
    let mut written = String::new();
    for (path, contents) in disk.files() {
        written += &format!("{} {}\n", path.display(), contents.len());
        for (line, bytes) in contents.chunks(32).enumerate() {
            let digits: String =
                without_trailing_zeros(bytes).iter().map(|byte| format!("{byte:02x}")).collect();
            if !digits.is_empty() {
                written += &format!("{:6} {digits}\n", line * 32);
            }
        }
    }
    assert!(written == VERSION_2, "\n{written}");
    assert_eq!(Model::read(open(&disk, DIR, true).unwrap().1.reader()).unwrap(), Model::after(&records()));
}
