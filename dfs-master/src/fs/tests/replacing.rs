//! Replacing can be undone, and keeps protections.

use proto::master::CheckOutput;

use super::*;

fn chown(at: &str, owner: &str, group: &str) -> Change {
    let (owner, group) = (Some(owner.to_owned()), Some(group.to_owned()));
    Change::Set { path: path(at), properties: Properties { owner, group, ..Properties::default() } }
}

impl Rig {
    fn access(&self, at: &str) -> String {
        let status = self.fs.stat(&claims("root"), &path(at)).unwrap();
        format!("{:o} {}:{}", status.mode, status.owner, status.group)
    }
}

#[test]
fn what_is_replaced_goes_to_the_trash_and_can_be_swapped_back() {
    let mut rig = Rig::new();
    rig.write("ann", "/tmp/f", 1).unwrap();
    rig.write("ann", "/tmp/f", 2).unwrap();
    assert_eq!(rig.fault("ann", Change::Restore { path: path("/tmp/f") }), Some(PathFault::Exists));
    for length in [1, 2] {
        rig.batch("ann", [Change::RestoreOver { path: path("/tmp/f") }]).unwrap();
        assert_eq!((rig.length("/tmp/f"), rig.trash("ann").len()), (length, 1));
    }
    assert_eq!(rig.freed, []);
}

#[test]
fn a_new_file_is_never_more_open_than_the_one_that_it_replaces() {
    let with_mode = |mode| Change::Create {
        path: path("/tmp/f"),
        content: Vec::new(),
        properties: Properties { mode: Some(mode), ..Properties::default() },
        existing: Existing::Replace,
        parents: false,
    };
    let other = || create("/tmp/other", Vec::new());
    let copy_over = |preserve| {
        let (from, to) = (path("/tmp/other"), path("/tmp/f"));
        Change::Copy { from, to, existing: Existing::Replace, preserve, read_only: false }
    };
    for (changes, expected) in [
        (vec![create("/tmp/f", Vec::new())], "660 ann:team"),
        (vec![Change::Umask(Some(0o077)), create("/tmp/f", Vec::new())], "600 ann:team"),
        (vec![with_mode(0o644)], "640 ann:team"),
        (vec![with_mode(0o400)], "400 ann:team"),
        (vec![other(), copy_over(false)], "660 ann:team"),
        (vec![other(), copy_over(true)], "600 ann:supergroup"),
        (vec![other(), rename("/tmp/other", "/tmp/f", Existing::Replace)], "600 ann:supergroup"),
    ] {
        let mut rig = Rig::new();
        rig.batch(
            "root",
            [create("/tmp/f", Vec::new()), chown("/tmp/f", "ann", "team"), chmod("/tmp/f", 0o660)],
        )
        .unwrap();
        rig.batch("ann", changes.clone()).unwrap();
        assert_eq!(rig.access("/tmp/f"), expected, "{changes:?}");
    }
}

#[test]
fn a_new_tree_takes_the_old_ones_group_mode_and_quota() {
    let mut rig = Rig::new();
    rig.write("ann", "/tmp/out/part", 40).unwrap();
    let protect = [chown("/tmp/out", "ann", "team"), chmod("/tmp/out", 0o751), chmod("/tmp/out/part", 0o600)];
    rig.batch("root", protect).unwrap();
    rig.ok(quota("/tmp/out", Some(2), Some(300)));
    let publish = || [rename("/tmp/new", "/tmp/out", Existing::ReplaceTree)];
    for _ in 0..3 {
        rig.write("ann", "/tmp/new/part", 40).unwrap();
        rig.batch("ann", publish()).unwrap();
        assert_eq!(
            [rig.access("/tmp/out"), rig.access("/tmp/out/part")],
            ["751 ann:team", "600 ann:supergroup"]
        );
        // The quota has room for one old output beside the new.
        assert_eq!(rig.trash("ann").len(), 1);
    }
    rig.batch("ann", [mkdir("/tmp/new/a/b")]).unwrap();
    assert_eq!(rig.batch("ann", publish()).unwrap_err().path_fault(), Some(PathFault::QuotaExceeded));
}

#[test]
fn a_replace_never_makes_room_by_giving_up_what_it_replaces() {
    let mut rig = Rig::new();
    for (at, length) in [("/user/ann/f", 60), ("/tmp/other", 61)] {
        rig.write("ann", at, length).unwrap();
    }
    rig.ok(quota("/user/ann", None, Some(300)));
    let (from, to) = (path("/tmp/other"), path("/user/ann/f"));
    let copy = Change::Copy { from, to, existing: Existing::Replace, preserve: false, read_only: false };
    assert_eq!(rig.fault("ann", copy), Some(PathFault::QuotaExceeded));
    assert_eq!(rig.length("/user/ann/f"), 60);
}

#[test]
fn nested_quotas_stay_and_an_old_tree_that_is_restored_elsewhere_has_its_own() {
    let mut rig = Rig::new();
    rig.write("ann", "/tmp/out/day/part", 60).unwrap();
    rig.write("ann", "/tmp/new/day/part", 60).unwrap();
    rig.ok(quota("/tmp/out/day", None, Some(300)));
    rig.batch("ann", [rename("/tmp/new", "/tmp/out", Existing::ReplaceTree)]).unwrap();
    rig.batch(
        "ann",
        [rename("/tmp/out", "/tmp/bad", Existing::Refuse), Change::Restore { path: path("/tmp/out") }],
    )
    .unwrap();
    for (from, to) in [("/tmp/bad/day/part", "/tmp/out/day/more"), ("/tmp/out/day/part", "/tmp/bad/day/more")]
    {
        assert_eq!(rig.fault("ann", rename(from, to, Existing::Refuse)), Some(PathFault::QuotaExceeded));
    }
}

#[test]
fn a_tree_that_is_swapped_back_is_as_it_was_below_its_top() {
    let mut rig = Rig::new();
    let old = [create("/tmp/d/f", Vec::new()), copy("/tmp/d/f", "/tmp/d/kept", true), remove("/tmp/d", true)];
    let new = [create("/tmp/d/g", Vec::new()), chmod("/tmp/d/g", 0o600), chmod("/tmp/d", 0o750)];
    rig.batch("ann", [old, new].concat()).unwrap();
    rig.batch("ann", [Change::RestoreOver { path: path("/tmp/d") }]).unwrap();
    let modes = ["/tmp/d", "/tmp/d/f", "/tmp/d/kept"].map(|at| rig.access(at)[..3].to_owned());
    assert_eq!(modes, ["750", "644", "644"]);
}

#[test]
fn a_snapshot_is_never_replaced_nor_a_tree_that_holds_one() {
    let mut rig = Rig::new();
    rig.write("ann", "/tmp/d/f", 1).unwrap();
    let snapshots = [("/tmp/d/f", "/tmp/file"), ("/tmp/d", "/tmp/tree"), ("/tmp/d", "/tmp/out/kept")];
    rig.batch("ann", snapshots.map(|(from, to)| copy(from, to, true))).unwrap();
    assert_eq!(rig.fault("ann", create("/tmp/file", Vec::new())), Some(PathFault::ReadOnly));
    for (target, named) in [("/tmp/tree", "/tmp/tree"), ("/tmp/out", "/tmp/out/kept")] {
        let refusal = PathFault::ReadOnly.at(named);
        assert_eq!(rig.batch("ann", [rename("/tmp/d", target, Existing::ReplaceTree)]), Err(refusal.clone()));
        let check = CheckOutput { path: path(target), replace: true, names: 1 };
        assert_eq!(rig.fs.check_output(&claims("ann"), &check), Err(refusal));
    }
}

#[test]
fn missing_parents_get_the_modes_that_hdfs_gives_them() {
    let mut rig = Rig::new();
    let dir = |at, mode| {
        let properties = Properties { mode: Some(mode), ..Properties::default() };
        Change::MakeDir { path: path(at), properties, parents: true }
    };
    rig.batch("ann", [dir("/tmp/a/b", 0o500), dir("/tmp/team", 0o770), create("/tmp/c/f", Vec::new())])
        .unwrap();
    rig.batch("ann", [Change::Umask(Some(0)), create("/tmp/team/d/f", Vec::new())]).unwrap();
    rig.batch("ann", [Change::Umask(Some(0o077)), mkdir("/tmp/e/g"), create("/tmp/h/f", Vec::new())])
        .unwrap();
    rig.batch("ann", [create("/tmp/i/f", Vec::new()), remove("/tmp/i/f", true), remove("/tmp/i", false)])
        .unwrap();
    rig.batch("ann", [Change::Restore { path: path("/tmp/i/f") }]).unwrap();
    let modes =
        ["a", "a/b", "c", "team/d", "e", "e/g", "h", "h/f", "i"].map(|at| rig.access(&format!("/tmp/{at}")));
    let expected = ["700", "500", "755", "770", "700", "700", "700", "600", "700"];
    assert_eq!(modes.each_ref().map(|access| &access[..3]), expected);
    assert_eq!(rig.access("/user"), "755 quern:supergroup");
}
