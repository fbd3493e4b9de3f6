//! Every stored byte counts against a quota. Files here have three replicas.

use proto::master::CheckOutput;
use proto::namespace::{OverQuota, Resource};

use super::*;

/// Bob's home, with room for 100 bytes of files.
fn rig() -> Rig {
    let mut rig = Rig::new();
    rig.ok(quota("/user/bob", None, Some(300)));
    rig
}

fn refusal<T: std::fmt::Debug>(outcome: Result<T>) -> OverQuota {
    match outcome {
        Err(Error::OverQuota(refusal)) => *refusal,
        other => panic!("{other:?}"),
    }
}

impl Rig {
    /// What the quota on `at` counts.
    fn used(&self, at: &str) -> u64 {
        totals::check_totals(&self.fs);
        let summary = self.fs.summarize(&claims("root"), &path(at)).unwrap();
        summary.bytes_with_replicas + summary.charged
    }

    fn pin(&mut self, job: &str, chunk: ChunkId, length: u64, output: &str) {
        let pin = Change::Create {
            path: path(&format!("{job}/pin")),
            content: vec![Content::Shared(Extent { chunk, length, grant: Default::default() })],
            properties: Properties { replication: Some(PIN), ..Properties::default() },
            existing: Existing::Refuse,
            parents: true,
        };
        self.batch("root", [pin, chmod(job, 0o777), charge(job, output)]).unwrap();
    }
}

#[test]
fn a_refusal_names_the_directory_the_limit_and_the_use() {
    let mut rig = rig();
    rig.write("bob", "/user/bob/a/f", 60).unwrap();
    assert_eq!(
        rig.write("bob", "/user/bob/a/g", 50).unwrap_err().to_string(),
        "`/user/bob': Quota exceeded: the limit is 300 bytes, counting replicas; 180 are in use, \
         and this needs 150 more"
    );
    rig.ok(quota("/user/bob/a", Some(3), None));
    let OverQuota { directory, resource, limit, used, needed, .. } =
        refusal(rig.batch("bob", [mkdir("/user/bob/a/b/c/d")]));
    assert_eq!((&*directory, resource, limit, used, needed), ("/user/bob/a", Resource::Names, 3, 2, 2));
}

#[test]
fn bytes_count_from_before_they_are_sent_until_their_chunk_is_freed() {
    let mut rig = rig();
    let (open, torn) = (rig.allocate("bob"), rig.allocate("bob"));
    rig.batch("bob", [reserve("/user/bob/open", open, 40), reserve("/user/bob/torn", torn, 50)]).unwrap();
    assert_eq!(refusal(rig.write("bob", "/user/bob/more", 11)).pending, 270);

    // The last 30 bytes were sent and never answered. They are on the replicas all the same.
    rig.batch("bob", [create("/user/bob/torn", vec![Content::Written(written(torn, 20))])]).unwrap();
    assert_eq!(rig.used("/user/bob"), 270);
    rig.batch("bob", [remove("/user/bob/torn", false)]).unwrap();
    assert_eq!(rig.used("/user/bob"), 120);
    rig.command(Command::EndSessions(vec![session("bob")])).unwrap();
    assert_eq!(rig.used("/user/bob"), 0);
}

#[test]
fn nobody_uses_up_a_quota_under_which_they_cannot_write() {
    let mut rig = rig();
    rig.ok(chmod("/user/bob", 0o755));
    let chunk = rig.allocate("ann");
    assert_eq!(rig.fault("ann", reserve("/user/bob/f", chunk, 10)), Some(PathFault::PermissionDenied));
    assert!(matches!(rig.batch("bob", [reserve("/user/bob/f", chunk, 10)]), Err(Error::Invalid { .. })));
    assert!(matches!(rig.batch("ann", [charge("/tmp", "/user/bob")]), Err(Error::Forbidden { .. })));
}

#[test]
fn a_writer_gives_up_only_its_own_trash_oldest_first_and_only_if_that_helps() {
    let mut rig = Rig::new();
    rig.batch("root", [mkdir("/team"), chmod("/team", 0o777), quota("/team", None, Some(300))]).unwrap();
    for (user, at) in [("ann", "/team/a"), ("bob", "/tmp/b"), ("bob", "/team/b1"), ("bob", "/team/b2")] {
        rig.write(user, at, 30).unwrap();
        rig.batch(user, [remove(at, true)]).unwrap();
    }
    assert_eq!(refusal(rig.write("bob", "/team/large", 71)).others_trash, 90);
    assert_eq!(rig.trash("bob"), ["/tmp/b", "/team/b1", "/team/b2"]);
    rig.write("bob", "/team/fits", 40).unwrap();
    assert_eq!(rig.trash("bob"), ["/tmp/b", "/team/b2"]);
    assert_eq!((rig.trash("ann").len(), rig.used("/team")), (1, 300));

    // What is restored was counted already.
    rig.batch("ann", [Change::Restore { path: path("/team/a") }]).unwrap();
    assert_eq!((rig.trash("bob").len(), rig.used("/team")), (2, 300));
}

#[test]
fn a_full_cluster_takes_the_writers_trash_and_only_an_administrator_takes_others() {
    let mut rig = Rig::new();
    for (user, at) in [("ann", "/tmp/a"), ("bob", "/tmp/b1"), ("bob", "/tmp/b2")] {
        rig.write(user, at, 30).unwrap();
        rig.batch(user, [remove(at, true)]).unwrap();
    }
    rig.command(Command::ShrinkTrash { user: "bob".into(), bytes: 90 }).unwrap();
    assert_eq!([rig.trash("ann"), rig.trash("bob")], [["/tmp/a"], ["/tmp/b2"]]);
    let empty = || Change::EmptyTrashOf { user: Some("ann".into()) };
    assert!(matches!(rig.batch("bob", [empty()]), Err(Error::Forbidden { .. })));
    rig.ok(empty());
    assert_eq!((rig.trash("ann").len(), rig.trash("bob").len()), (0, 1));
}

#[test]
fn bytes_that_were_truncated_away_follow_the_file_and_its_copies() {
    let mut rig = rig();
    rig.write("bob", "/user/bob/f", 45).unwrap();
    let truncate = |at, length| Change::Truncate { path: path(at), length };
    let concat = Change::Concat { target: path("/user/bob/all"), sources: vec![path("/user/bob/f")] };
    rig.batch("bob", [truncate("/user/bob/f", 1), create("/user/bob/all", Vec::new()), concat]).unwrap();
    rig.batch("bob", [copy("/user/bob/all", "/user/bob/copy", false), remove("/user/bob/all", false)])
        .unwrap();
    assert_eq!(refusal(rig.write("bob", "/user/bob/g", 56)).truncated, 132);
    rig.batch("bob", [truncate("/user/bob/copy", 0)]).unwrap();
    assert_eq!(rig.used("/user/bob"), 0);
}

#[test]
fn a_chunk_that_another_file_shares_does_not_grow_under_a_quota() {
    let mut rig = rig();
    let chunk = rig.write("root", "/user/bob/log", 1).unwrap();
    let (lease, _) = rig.acquire("/user/bob/log");
    let grow = || Change::Reserve { destination: Destination::Lease(lease), chunk, length: 20 };
    rig.pin("/job", chunk, 1, "/tmp/out");
    rig.ok(grow());
    rig.ok(copy("/user/bob/log", "/user/bob/copy", false));
    assert_eq!(rig.batch("root", [grow()]), Err(Error::ChunkSealed(chunk)));
}

#[test]
fn a_jobs_staged_output_counts_against_the_quota_of_its_output() {
    let mut rig = rig();
    rig.batch("root", [mkdir("/job"), chmod("/job", 0o777), charge("/job", "/user/bob/day/out")]).unwrap();
    rig.write("bob", "/job/out/part", 100).unwrap();
    assert_eq!(refusal(rig.write("bob", "/job/out/more", 1)).directory, "/user/bob");
    let check = CheckOutput { path: path("/user/bob/other"), replace: false, names: 1 };
    assert_eq!(refusal(rig.fs.check_output(&claims("bob"), &check)).pending, 300);

    // The bytes are no more for being published, so even a quota that has been lowered lets them.
    rig.ok(quota("/user/bob", None, Some(200)));
    rig.batch("bob", [rename("/job/out", "/user/bob/out", Existing::Refuse)]).unwrap();
    rig.ok(remove("/job", false));
    assert_eq!(rig.used("/user/bob"), 300);
}

#[test]
fn a_pin_counts_once_it_alone_holds_the_bytes_and_goes_if_it_is_expendable() {
    let mut rig = rig();
    let chunk = rig.write("ann", "/tmp/input", 80).unwrap();
    rig.pin("/job", chunk, 80, "/user/bob/out");
    assert_eq!(rig.used("/user/bob"), 0);
    rig.batch("ann", [remove("/tmp/input", false)]).unwrap();
    assert_eq!(refusal(rig.write("bob", "/user/bob/f", 21)).pinned, 240);

    // The job itself goes on.
    rig.write("bob", "/job/staged", 100).unwrap();
    rig.batch("bob", [remove("/job/staged", false)]).unwrap();

    // Neither way out of the job's directory is free.
    let denied = Some(PathFault::PermissionDenied);
    assert_eq!(rig.fault("bob", rename("/job/pin", "/user/bob/kept", Existing::Refuse)), denied);
    rig.batch("bob", [copy("/job", "/tmp/copy", false)]).unwrap();
    assert_eq!((rig.used("/tmp"), rig.used("/user/bob")), (240, 0));
    rig.batch("bob", [remove("/tmp/copy", false)]).unwrap();

    rig.ok(expendable("/job/pin", "bob"));
    refusal(rig.write("root", "/user/bob/f", 21));
    rig.write("bob", "/user/bob/removed", 10).unwrap();
    rig.batch("bob", [remove("/user/bob/removed", true)]).unwrap();
    rig.write("bob", "/user/bob/f", 21).unwrap();
    assert_eq!((rig.used("/user/bob"), rig.fs.chunk(chunk).is_some()), (93, false));
    assert_eq!(rig.trash("bob"), ["/user/bob/removed"]);
}
