//! Writers of whole files and of records.

use std::collections::{BTreeSet, VecDeque};

use tests::seeded_bytes;

use crate::Trial;

/// Files that stay for a while, so that they are read again after later faults.
const FILES_KEPT: usize = 40;
const APPENDERS: usize = 3;
const APPENDS_PER_LOG: usize = 10;
const RECORDS_PER_APPEND: usize = 300;

pub fn put_files(trial: &Trial) {
    let contents = |n: u64| seeded_bytes(trial.seed + n, fastrand::Rng::with_seed(n).usize(..600_000));
    let check =
        |n: u64| assert!(trial.read(&["cat", &format!("/files/{n}")]) == contents(n), "/files/{n} is wrong");
    let mut kept = VecDeque::new();
    for n in (0..).take_while(|_| trial.goes_on()) {
        let path = format!("/files/{n}");
        if trial.succeeded("put", &trial.cluster.feed(&["put", "-", &path], contents(n)))
            || trial.exists(&path)
        {
            check(n);
            kept.push_back(n);
        }
        if kept.len() > FILES_KEPT
            && let Some(old) = kept.pop_front()
        {
            check(old);
            trial.remove(&format!("/files/{old}"));
        }
    }
    kept.into_iter().for_each(check);
}

pub fn append_records(trial: &Trial) {
    for log in (0..).take_while(|_| trial.goes_on()) {
        let path = format!("/logs/{log}");
        if !trial.succeeded("touchz", &trial.cluster.run(&["touchz", &path])) {
            continue;
        }
        let appends: Vec<(Vec<String>, bool)> = std::thread::scope(|scope| {
            let path = &path;
            let appender = |writer| scope.spawn(move || append(trial, path, writer));
            let appenders: Vec<_> = (0..APPENDERS).map(appender).collect();
            appenders.into_iter().flat_map(|appender| appender.join().unwrap()).collect()
        });

        let stored = String::from_utf8(trial.read(&["cat", &path])).unwrap();
        let mut found = BTreeSet::new();
        for record in stored.split_inclusive('\n') {
            assert!(found.insert(record), "{path} holds {record:?} twice");
        }
        for (records, acknowledged) in &appends {
            for record in records {
                assert!(found.remove(record.as_str()) || !acknowledged, "{path} has lost {record:?}");
            }
        }
        assert!(found.is_empty(), "{path} holds records that nobody wrote: {found:?}");
        trial.remove(&path);
    }
}

/// Each append's records, and whether it was acknowledged.
fn append(trial: &Trial, path: &str, writer: usize) -> Vec<(Vec<String>, bool)> {
    let one = |n| {
        let records: Vec<_> =
            (0..RECORDS_PER_APPEND).map(|r| format!("{writer} {n} {r} {:r$}\n", "")).collect();
        let run = trial.cluster.feed(&["append", "--records", "-", path], records.concat());
        (records, trial.succeeded("append", &run))
    };
    (0..APPENDS_PER_LOG).take_while(|_| trial.goes_on()).map(one).collect()
}
