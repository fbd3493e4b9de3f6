//! Random batches, after each of which every running total and index is counted afresh.

use std::collections::BTreeSet;

use super::super::charges::Account;
use super::*;

fn check_tree(fs: &FileSystem) {
    let mut references = BTreeMap::new();
    for (id, inode) in fs.inodes.iter() {
        for piece in inode.pieces() {
            let (count, highest) = references.entry(piece.chunk).or_insert((0, 0));
            (*count, *highest) = (*count + 1, inode.replication.max(*highest));
        }
        let children: Vec<_> = fs.names.of(FileId(id)).map(|(_, child)| *child).collect();
        assert!(children.iter().all(|child| fs.inodes[child.0].parent.0 == id));
        let own = inode.usage(fs.truncated(FileId(id)));
        assert_eq!(children.iter().fold(own, |sum, child| sum + fs.usage(*child)), fs.usage(FileId(id)));
        assert_eq!(fs.status(FileId(id)).children, children.len() as u64);
    }
    assert_eq!(fs.chunks_from(ChunkId(0)).count(), references.len());
    for (id, (count, highest)) in references {
        assert_eq!(fs.chunks[id.0].references, count);
        assert!(highest == PIN || fs.chunks[id.0].replication == highest);
    }
}

fn check_accounts(fs: &FileSystem) {
    let mut accounts = BTreeMap::<u64, Account>::new();
    for (_, reservation) in fs.reservations.iter() {
        for id in &reservation.charge.accounts {
            accounts.entry(id.0).or_default().pending += reservation.charge.bytes;
        }
    }
    for (dir, limits) in fs.charged_to.iter() {
        for limit in limits {
            accounts.entry(limit.account.0).or_default().pending += fs.usage(FileId(dir)).space();
        }
    }
    for (key, charge) in fs.trash_charges.iter() {
        let item = &fs.trash[key];
        for id in &charge.accounts {
            let trash = &mut accounts.entry(id.0).or_default().trash;
            *trash.entry(item.user.clone()).or_default() += fs.usage(item.top).space();
        }
    }
    let ordinary = fs.inodes.iter().filter(|(_, inode)| inode.replication != PIN);
    let in_files: BTreeSet<_> =
        ordinary.flat_map(|(_, inode)| inode.pieces()).map(|piece| piece.chunk).collect();
    let pinned = fs.pins.iter().flat_map(|(pin, accounts)| {
        let chunks =
            fs.inodes[pin].pieces().map(|piece| piece.chunk).filter(|chunk| !in_files.contains(chunk));
        chunks.flat_map(|chunk| accounts.iter().map(move |account| (chunk, *account)))
    });
    for (chunk, account) in pinned.collect::<BTreeSet<_>>() {
        let chunk = fs.chunks[chunk.0];
        accounts.entry(account.0).or_default().pinned +=
            i64::from(chunk.length) * i64::from(chunk.replication);
    }
    accounts.retain(|_, account| *account != Account::default());
    assert_eq!(
        fs.accounts.iter().map(|(id, account)| (id, account.clone())).collect::<BTreeMap<_, _>>(),
        accounts
    );
}

pub fn check_totals(fs: &FileSystem) {
    check_tree(fs);
    check_accounts(fs);
    assert_eq!(*fs.by_session, fs.index_sessions());
    assert_eq!(*fs.trash_index, fs.index_trash());
    assert_eq!(fs.footprint, fs.measure_footprint());
}

/// All that a failed batch must leave as it was. It may use up ids, and its session keeps its reply.
fn undoable(fs: &FileSystem) -> Vec<u8> {
    let FileSystem { sessions, owners, history, .. } = FileSystem::default();
    let (last_file, last_lease, last_trashed) = (0, 0, 0);
    let mut fs = FileSystem { sessions, owners, history, last_file, last_lease, last_trashed, ..fs.clone() };
    let names = fs.replace_names(Default::default());
    let names: Vec<_> = fs.inodes.iter().map(|(id, _)| names.of(FileId(id)).collect::<Vec<_>>()).collect();
    rpc::encode(&(names, &fs))
}

/// Ann's changes below `/t`, and a job's for her.
fn random_changes(rig: &mut Rig, random: &mut fastrand::Rng) -> Vec<Change> {
    let mut pick =
        || (0..random.usize(1..4)).fold("/t".to_owned(), |at, _| format!("{at}/{}", random.u8(..3)));
    let (a, b) = (pick(), pick());
    let existing = [Existing::Refuse, Existing::Replace, Existing::ReplaceTree][random.usize(..3)];
    let some_entry = random.choice(rig.list("/t", true, 1000)).unwrap_or(a.clone());
    let change = match random.u8(..18) {
        0..=4 => {
            let (chunk, length) = (rig.allocate("root"), random.u32(..100));
            let sent = length + random.u32(..2) * 7;
            let content = vec![Content::Written(written(chunk, length.into()))];
            return vec![as_user("ann"), reserve(&a, chunk, sent), create(&a, content)];
        }
        5 => mkdir(&a),
        6 | 7 => remove(&some_entry, random.bool()),
        8 => rename(&a, &b, existing),
        9 => copy(&a, &b, random.u8(..4) == 0),
        10 => Change::Concat { target: path(&some_entry), sources: vec![path(&b)] },
        11 => Change::Truncate { path: path(&some_entry), length: random.u64(..50) },
        12 if random.bool() => Change::RestoreOver { path: path(&a) },
        12 => Change::Restore { path: path(&a) },
        13 => setrep(&some_entry, random.u8(1..5)),
        14 => Change::Acquire { file: FileRef::Path(path(&a)), steal: false },
        15 => return vec![Change::ActAs(None), quota(&some_entry, None, Some(random.u64(200..900)))],
        _ => {
            let job = format!("/jobs/{}", random.u8(..3));
            let (pin, staged) = (format!("{job}/pin"), format!("{job}/staged"));
            let mut changes = vec![
                Change::ActAs(None),
                Change::Remove { path: path(&job), recursive: true, to_trash: false, missing_ok: true },
            ];
            changes.extend([
                mkdir(&job),
                copy(&some_entry, &pin, false),
                setrep(&pin, PIN),
                charge(&job, &b),
            ]);
            changes.push(if random.bool() {
                expendable(&job, "ann")
            } else {
                copy(&some_entry, &staged, false)
            });
            return changes;
        }
    };
    vec![as_user("ann"), change]
}

#[test]
fn random_batches_apply_whole_or_not_at_all_and_leak_nothing() {
    let (mut refusals, mut saw) = (0, [false; 4]);
    for seed in 0..30 {
        let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(seed));
        rig.batch("root", [mkdir("/jobs"), mkdir("/t"), chmod("/t", 0o777), quota("/t", None, Some(1500))])
            .unwrap();
        let empty = rig.fs.clone();
        for _ in 0..200 {
            let changes: Vec<_> =
                (0..random.usize(1..3)).flat_map(|_| random_changes(&mut rig, &mut random)).collect();
            let before = undoable(&rig.fs);
            if let Err(error) = rig.batch("root", changes) {
                refusals += usize::from(matches!(error, Error::OverQuota(_)));
                assert!(undoable(&rig.fs) == before, "seed {seed}: {error}");
            }
            check_totals(&rig.fs);
            for (_, account) in rig.fs.accounts.iter() {
                let truncated = rig.fs.usage(ROOT).truncated;
                let now = [account.pending > 0, account.pinned > 0, !account.trash.is_empty(), truncated > 0];
                saw = std::array::from_fn(|kind| saw[kind] || now[kind]);
            }
        }
        rig.fs = rpc::decode(&rpc::encode(&rig.fs)).unwrap();
        let clear = [remove("/t", false), remove("/jobs", false), Change::EmptyTrashOf { user: None }];
        rig.batch("root", clear.into_iter().chain([mkdir("/t"), mkdir("/jobs")]).collect::<Vec<_>>())
            .unwrap();
        rig.command(Command::EndSessions(vec![session("root")])).unwrap();
        let fs = &rig.fs;
        assert_eq!((fs.footprint, fs.usage(ROOT)), (empty.footprint, empty.usage(ROOT)));
        assert!(fs.chunks.is_empty() && fs.demands.is_empty() && fs.by_session.is_empty());
        assert!(
            fs.accounts.is_empty() && fs.pinned.is_empty() && fs.pins.is_empty() && fs.truncated.is_empty()
        );
        assert!(fs.inherited_accounts.is_empty() && fs.charged_to.is_empty() && fs.reservations.is_empty());
        assert!(fs.expendable.is_empty() && fs.expendable_by_account.is_empty() && fs.trash_index.is_empty());
    }
    assert!(
        refusals > 30 && saw == [true; 4],
        "the batches must reach every kind of charge: {refusals} {saw:?}"
    );
}
