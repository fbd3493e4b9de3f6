//! Nothing that is admitted can take a master's memory, or hold it for long.

use super::*;

#[test]
fn undo_records_grow_with_the_rows_changed_and_not_with_their_depth() {
    let mut rig = Rig::new();
    let deep = "/q".repeat(3990);
    let creates = (0..100).map(|n| create(&format!("{deep}/{n}"), Vec::new()));
    let caller = claims("root");
    let actor = changes::Actor { caller: &caller, session: None, umask: None, rules: RULES, now: 0 };
    for change in [mkdir(&deep)].into_iter().chain(creates) {
        rig.fs.change(&actor, &change).unwrap();
    }
    assert!(rig.fs.directories.undo_records() <= 2 * 3990 + 1);
    totals::check_totals(&rig.fs);
}

#[test]
fn a_row_that_changes_for_each_piece_of_a_file_is_saved_once() {
    let mut rig = Rig::new();
    let chunk = rig.put("/f", 1);
    rig.ok(create("/f", vec![Content::Shared(Extent { chunk, length: 1, grant: Default::default() }); 1000]));
    let caller = claims("root");
    let actor = changes::Actor { caller: &caller, session: None, umask: None, rules: RULES, now: 0 };
    rig.fs.change(&actor, &setrep("/f", 2)).unwrap();
    assert!(rig.fs.demands.undo_records() + rig.fs.chunks.undo_records() <= 3);
}

#[test]
fn a_batch_cannot_walk_one_tree_over_and_over() {
    let mut rig = Rig::new();
    rig.batch("ann", (0..5000).map(|n| create(&format!("/tmp/d/{n}"), Vec::new())).collect::<Vec<_>>())
        .unwrap();
    let there_and_back = [remove("/tmp/d", true), Change::Restore { path: path("/tmp/d") }];
    let repeated = |times: usize| there_and_back.iter().cycle().take(2 * times).cloned().collect::<Vec<_>>();
    rig.batch("ann", repeated(10)).unwrap();
    assert!(matches!(rig.batch("ann", repeated(5000)), Err(Error::Invalid { .. })));
    assert_eq!(rig.fs.file_count(), 5000);
}

#[test]
fn the_metadata_stops_growing_at_its_limit_and_can_still_shrink() {
    let big_value = |n: u32| {
        let value = Some(vec![0; 60_000].into());
        vec![Change::SetAttribute { path: path("/tmp/d"), name: n.to_string(), value }]
    };
    let double_tree = |n: u32| {
        vec![
            copy("/tmp/d", "/tmp/next", false),
            rename("/tmp/next", &format!("/tmp/d/{n}"), Existing::Refuse),
        ]
    };
    let double_file = |_| {
        let concat = Change::Concat { target: path("/tmp/d/f"), sources: vec![path("/tmp/next")] };
        vec![copy("/tmp/d/f", "/tmp/next", false), concat]
    };
    let hoard = |_| vec![Change::Allocate { count: 1000, replication: 1, near: None, avoid: Vec::new() }];
    for grow in [&big_value as &dyn Fn(u32) -> Vec<Change>, &double_tree, &double_file, &hoard] {
        let mut rig = Rig::new();
        rig.command(Command::BeginTerm { reign: 9, version: VERSION, max_footprint: 500_000 }).unwrap();
        rig.write("ann", "/tmp/d/f", 1).unwrap();
        let refusal = (0..30).find_map(|n| rig.batch("ann", grow(n)).err());
        assert_eq!(refusal, Some(Error::MetadataFull { limit: 500_000 }));
        assert!(rig.fs.measure_footprint() <= 500_000);

        rig.command(Command::BeginTerm { reign: 10, version: VERSION, max_footprint: 1 }).unwrap();
        rig.batch("ann", [chmod("/tmp/d", 0o700), remove("/tmp/d", true), Change::EmptyTrash]).unwrap();
    }
}

#[test]
fn garbage_goes_in_steps_however_many_pieces_its_files_have() {
    let mut rig = Rig::new();
    let chunk = rig.put("/f", 1);
    let content = vec![Content::Shared(Extent { chunk, length: 1, grant: Default::default() }); 2000];
    rig.batch("root", (0..3).map(|n| create(&format!("/d/{n}"), content.clone())).collect::<Vec<_>>())
        .unwrap();
    rig.ok(remove("/d", false));
    assert_eq!(rig.fs.chunks[chunk.0].references, 1 + 2 * 2000);
}
