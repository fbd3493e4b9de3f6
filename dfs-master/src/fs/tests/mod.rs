mod cost;
mod replacing;
mod space;
mod totals;

use std::time::Duration;

use proto::admin::User;
use proto::auth::{Claims, Rank};
use proto::chunk::{Extent, Written};
use proto::master::{Batch, List};
use proto::namespace::{Change, Content, Destination, Existing, FileRef, PIN, Properties, Quota};
use proto::{DfsPath, Error, PathFault, rpc};

use super::*;

const RULES: Rules = Rules { chunk_size: 100, replication: 3 };

/// A file system, and a session for each of an administrator, `ann` and `bob`.
struct Rig {
    fs: FileSystem,
    index: u64,
    freed: Vec<ChunkId>,
}

fn path(text: &str) -> DfsPath {
    text.parse().unwrap()
}

fn claims(user: &str) -> Claims {
    Claims::new(user, if user == "root" { Rank::Server } else { Rank::User }, 0)
}

fn session(user: &str) -> SessionId {
    SessionId(user.as_bytes()[0].into())
}

fn written(chunk: ChunkId, length: u64) -> Written {
    Written { chunk, length, replicas: vec!["n1".into()] }
}

fn mkdir(at: &str) -> Change {
    Change::MakeDir { path: path(at), properties: Properties::default(), parents: true }
}

fn create(at: &str, content: Vec<Content>) -> Change {
    let properties = Properties::default();
    Change::Create { path: path(at), content, properties, existing: Existing::Replace, parents: true }
}

fn remove(at: &str, to_trash: bool) -> Change {
    Change::Remove { path: path(at), recursive: true, to_trash, missing_ok: false }
}

fn rename(from: &str, to: &str, existing: Existing) -> Change {
    Change::Rename { from: path(from), to: path(to), existing }
}

fn copy(from: &str, to: &str, read_only: bool) -> Change {
    Change::Copy { from: path(from), to: path(to), existing: Existing::Refuse, preserve: false, read_only }
}

fn chmod(at: &str, mode: u16) -> Change {
    Change::Set { path: path(at), properties: Properties { mode: Some(mode), ..Properties::default() } }
}

fn setrep(at: &str, replication: u8) -> Change {
    Change::Set {
        path: path(at),
        properties: Properties { replication: Some(replication), ..Properties::default() },
    }
}

fn extend(lease: LeaseId, offset: u64, written: Written) -> Change {
    Change::Extend { lease, offset, written, producers: Vec::new() }
}

fn reserve(at: &str, chunk: ChunkId, length: u32) -> Change {
    Change::Reserve { destination: Destination::Path(path(at)), chunk, length }
}

fn quota(at: &str, names: Option<u64>, bytes: Option<u64>) -> Change {
    Change::SetQuota { path: path(at), quota: Quota { names, bytes } }
}

fn charge(at: &str, to: &str) -> Change {
    Change::Charge { path: path(at), to: path(to) }
}

fn expendable(at: &str, user: &str) -> Change {
    Change::MarkExpendable { path: path(at), user: user.to_owned() }
}

fn as_user(user: &str) -> Change {
    Change::ActAs(Some(claims(user)))
}

impl Rig {
    fn new() -> Self {
        let mut rig = Self { fs: FileSystem::new(ClusterId(1), 0), index: 0, freed: Vec::new() };
        rig.command(Command::Lead { reign: 7 }).unwrap();
        for user in ["root", "ann", "bob"] {
            rig.command(Command::OpenSession { id: session(user), user: user.into(), ttl: Duration::MAX })
                .unwrap();
        }
        for name in ["ann", "bob"] {
            let user = User { name: name.into(), groups: Vec::new(), admin: false, since: 0, revoked: false };
            rig.command(Command::AddUser(user)).unwrap();
        }
        rig
    }

    fn command(&mut self, command: Command) -> Result<Vec<Done>> {
        self.index += 1;
        let proposal = Proposal { now: self.index, operator: None, command };
        let (reply, events) = self.fs.apply(Position { term: 1, index: self.index }, proposal);
        self.freed.extend(
            events.iter().filter_map(|event| if let Event::Freed(id) = event { Some(id) } else { None }),
        );
        reply
    }

    fn numbered(
        &mut self,
        user: &str,
        sequence: u64,
        oldest_pending: u64,
        changes: Vec<Change>,
    ) -> Result<Vec<Done>> {
        let batch = Batch { session: session(user), sequence, oldest_pending, fence: None, changes };
        self.command(Command::Batch(Box::new(Admitted {
            caller: claims(user),
            batch,
            rules: RULES,
            refusal: None,
        })))
    }

    fn batch(&mut self, user: &str, changes: impl Into<Vec<Change>>) -> Result<Vec<Done>> {
        self.numbered(user, self.index, self.index, changes.into())
    }

    fn ok(&mut self, change: Change) -> Done {
        self.batch("root", [change]).unwrap().remove(0)
    }

    fn fault(&mut self, user: &str, change: Change) -> Option<PathFault> {
        self.batch(user, [change]).err().map(|error| error.path_fault().unwrap())
    }

    fn allocate(&mut self, user: &str) -> ChunkId {
        match self
            .batch(user, [Change::Allocate { count: 1, replication: 3, near: None, avoid: Vec::new() }])
            .unwrap()[0]
        {
            Done::Allocated { first } => first,
            _ => unreachable!(),
        }
    }

    fn put(&mut self, at: &str, length: u64) -> ChunkId {
        self.write("root", at, length as u32).unwrap()
    }

    /// As a client writes a file.
    fn write(&mut self, user: &str, at: &str, length: u32) -> Result<ChunkId> {
        let chunk = self.allocate(user);
        self.batch(user, [reserve(at, chunk, length)])?;
        self.batch(user, [create(at, vec![Content::Written(written(chunk, length.into()))])]).map(|_| chunk)
    }

    fn trash(&self, user: &str) -> Vec<String> {
        self.fs.list_trash(&claims(user), 0).iter().map(|item| item.path.to_string()).collect()
    }

    /// The lease, and the chunk that it reopened.
    fn acquire(&mut self, at: &str) -> (LeaseId, Option<ChunkId>) {
        match self.ok(Change::Acquire { file: FileRef::Path(path(at)), steal: true }) {
            Done::Leased { lease, tail } => (lease.id, tail.map(|(piece, _)| piece.chunk)),
            _ => unreachable!(),
        }
    }

    fn length(&self, at: &str) -> u64 {
        self.fs.stat(&claims("root"), &path(at)).unwrap().length
    }

    fn list(&self, at: &str, recursive: bool, limit: u32) -> Vec<String> {
        let (mut list, mut all) =
            (List { path: path(at), recursive, with_extents: false, after: None, limit }, Vec::new());
        loop {
            let page = self.fs.list(&claims("root"), &list).unwrap();
            all.extend(page.entries.iter().map(|entry| entry.path.to_string()));
            list.after = page.entries.last().map(|entry| entry.path.clone());
            if !page.more {
                return all;
            }
        }
    }
}

#[test]
fn a_batch_that_is_sent_again_gets_its_first_reply() {
    let mut rig = Rig::new();
    rig.put("/a", 1);
    let (first, mv) = (rig.index, || vec![rename("/a", "/b", Existing::Refuse)]);
    assert_eq!(rig.numbered("root", first, first, mv()), Ok(vec![Done::Changed]));
    assert!(rig.numbered("root", first + 1, first, mv()).unwrap_err().is_not_found());
    rig.numbered("root", first + 2, first, vec![rename("/b", "/a", Existing::Refuse)]).unwrap();
    assert_eq!(rig.numbered("root", first, first, mv()), Ok(vec![Done::Changed]));
    assert!(rig.numbered("root", first + 1, first, mv()).unwrap_err().is_not_found());

    rig.ok(mkdir("/later"));
    assert!(matches!(rig.numbered("root", first, first, mv()), Err(Error::Invalid { .. })));
    rig.command(Command::EndSessions(vec![session("root")])).unwrap();
    assert_eq!(rig.batch("root", mv()), Err(Error::SessionExpired));
    assert_eq!(rig.length("/a"), 1);
}

#[test]
fn a_chunk_is_reopened_only_by_its_own_file_after_a_clean_release() {
    let mut rig = Rig::new();
    let chunk = rig.put("/log", 10);
    rig.ok(copy("/log", "/copy", false));
    assert_eq!(rig.acquire("/copy").1, None);

    let (lease, tail) = rig.acquire("/log");
    assert_eq!(tail, Some(chunk));
    assert_eq!(rig.batch("root", [extend(lease, 9, written(chunk, 20))]), Err(Error::LeaseLost));
    rig.batch("root", [extend(lease, 10, written(chunk, 20)), Change::Release { lease, clean: true }])
        .unwrap();
    assert_eq!((rig.length("/log"), rig.length("/copy")), (20, 10));

    let (zombie, tail) = rig.acquire("/log");
    assert_eq!(tail, Some(chunk));
    assert_eq!(rig.acquire("/log").1, None);
    assert_eq!(rig.batch("root", [extend(zombie, 20, written(chunk, 30))]), Err(Error::LeaseLost));
}

#[test]
fn a_writer_goes_on_in_a_new_chunk_after_repair_seals_its_open_one() {
    let mut rig = Rig::new();
    let chunk = rig.put("/log", 10);
    let (lease, _) = rig.acquire("/log");
    rig.command(Command::Seal(vec![chunk])).unwrap();
    assert_eq!(rig.batch("root", [extend(lease, 10, written(chunk, 20))]), Err(Error::ChunkSealed(chunk)));
    let next = rig.allocate("root");
    rig.ok(extend(lease, 10, written(next, 10)));
    assert_eq!(rig.length("/log"), 20);
    rig.ok(remove("/log", true));
    assert_eq!(rig.batch("root", [extend(lease, 20, written(next, 20))]), Err(Error::LeaseLost));
}

#[test]
fn a_snapshot_is_read_only_and_keeps_its_chunks() {
    let mut rig = Rig::new();
    let chunk = rig.put("/d/f", 10);
    rig.ok(copy("/d", "/d/old", true));
    assert_eq!(rig.list("/d", true, 9), ["/d/f", "/d/old", "/d/old/f"]);
    let truncate = Change::Truncate { path: path("/d/old/f"), length: 0 };
    for change in [mkdir("/d/old/x"), remove("/d/old/f", false), chmod("/d/old/f", 0o777), truncate] {
        assert_eq!(rig.fault("root", change), Some(PathFault::ReadOnly));
    }
    rig.ok(remove("/d/f", false));
    assert_eq!(rig.freed, []);
    rig.ok(remove("/d/old", false));
    assert_eq!(rig.freed, [chunk]);
}

#[test]
fn a_shared_chunk_has_the_highest_replication_of_the_files_that_remain() {
    let mut rig = Rig::new();
    let chunk = rig.put("/f", 10);
    let share = |at: &str, replication| Change::Create {
        path: path(at),
        content: vec![Content::Shared(Extent { chunk, length: 10, grant: Default::default() })],
        properties: Properties { replication, ..Properties::default() },
        existing: Existing::Refuse,
        parents: false,
    };
    assert!(rig.batch("bob", [share("/tmp/free", Some(PIN))]).is_err());
    for (user, change, replication) in [
        ("bob", share("/tmp/greedy", Some(64)), 64),
        ("bob", remove("/tmp/greedy", false), 3),
        ("root", copy("/f", "/snapshot", true), 3),
        ("root", setrep("/f", 1), 3),
        ("root", remove("/snapshot", false), 1),
        ("root", share("/pin", Some(PIN)), 1),
        ("root", share("/copy", None), 3),
        ("root", Change::Concat { target: path("/f"), sources: vec![path("/copy")] }, 1),
        ("root", setrep("/f", 2), 2),
        ("root", remove("/f", false), 2),
    ] {
        rig.batch(user, [change.clone()]).unwrap();
        assert_eq!(rig.fs.chunk(chunk).unwrap().replication, replication, "after {change:?}");
    }
    rig.ok(remove("/pin", false));
    assert_eq!(rig.freed, [chunk]);
}

#[test]
fn trash_comes_back_until_it_expires() {
    let mut rig = Rig::new();
    let (old, new) = ([rig.put("/d/f", 1), rig.allocate("ann")], 2);
    rig.ok(remove("/d/f", true));
    rig.put("/d/f", new);
    rig.batch("root", [remove("/d/f", true), remove("/d", false)]).unwrap();
    assert_eq!(rig.fault("ann", Change::Restore { path: path("/d/f") }), Some(PathFault::NotFound));
    rig.ok(Change::Restore { path: path("/d/f") });
    assert_eq!(rig.length("/d/f"), new);
    rig.command(Command::Sweep { trash_before: rig.index }).unwrap();
    rig.command(Command::EndSessions(vec![session("ann")])).unwrap();
    assert_eq!(rig.freed, old);
}

#[test]
fn a_large_tree_is_removed_at_once_and_taken_apart_in_steps() {
    let mut rig = Rig::new();
    let names: Vec<_> = (0..2500).map(|n| format!("/big/{:04}", n * 7 % 2500)).collect();
    rig.batch("root", names.iter().map(|name| create(name, Vec::new())).collect::<Vec<_>>()).unwrap();
    let listed = rig.list("/big", false, 700);
    assert!(listed.len() == names.len() && listed.is_sorted());
    rig.ok(remove("/big", false));
    assert_eq!((rig.fs.file_count(), rig.fs.has_garbage()), (0, true));
    (0..2).for_each(|_| drop(rig.command(Command::Sweep { trash_before: 0 })));
    assert!(!rig.fs.has_garbage());
}

#[test]
fn quotas_count_names_and_replicated_bytes() {
    let mut rig = Rig::new();
    rig.put("/q/sub/a", 10);
    rig.put("/outside", 1);
    rig.ok(Change::SetQuota { path: path("/q"), quota: Quota { names: Some(4), bytes: Some(32) } });
    let over = Some(PathFault::QuotaExceeded);
    assert_eq!(rig.fault("root", rename("/outside", "/q/b", Existing::Refuse)), over);
    assert_eq!(rig.fault("root", mkdir("/q/x/y")), over);
    let (lease, tail) = rig.acquire("/q/sub/a");
    let refusal = rig.batch("root", [extend(lease, 10, written(tail.unwrap(), 11))]);
    assert_eq!(refusal.unwrap_err().path_fault(), over);
    // Moving within a directory that is over its quota adds nothing to it.
    rig.ok(Change::SetQuota { path: path("/q"), quota: Quota { names: Some(1), bytes: Some(1) } });
    rig.ok(rename("/q/sub/a", "/q/a", Existing::Refuse));
}

#[test]
fn owner_group_and_mode_bind_ordinary_users() {
    let mut rig = Rig::new();
    let denied = Some(PathFault::PermissionDenied);
    rig.batch("ann", [create("/user/ann/f", Vec::new()), create("/tmp/d/f", Vec::new())]).unwrap();
    assert_eq!(rig.fs.stat(&claims("bob"), &path("/user/ann/f")).unwrap_err().path_fault(), denied);
    let give_away = Properties { owner: Some("bob".into()), ..Properties::default() };
    assert_eq!(rig.fault("ann", Change::Set { path: path("/tmp/d"), properties: give_away }), denied);
    let append = Change::Acquire { file: FileRef::Path(path("/tmp/d/f")), steal: false };
    for change in [mkdir("/top"), mkdir("/tmp/d/x"), remove("/tmp/d", true), chmod("/tmp/d", 0o777), append] {
        assert_eq!(rig.fault("bob", change), denied);
    }

    rig.batch("bob", [mkdir("/tmp/open"), chmod("/tmp/open", 0o777)]).unwrap();
    rig.batch("ann", [create("/tmp/open/hers/f", Vec::new()), chmod("/tmp/d/f", 0o600)]).unwrap();
    assert_eq!(rig.fault("bob", remove("/tmp/open", false)), denied);
    assert_eq!(rig.fault("bob", copy("/tmp/d", "/user/bob/d", false)), denied);
    let as_ann = || Change::ActAs(Some(claims("ann")));
    assert!(matches!(rig.batch("bob", [as_ann()]), Err(Error::Forbidden { .. })));
    assert_eq!(rig.batch("root", [as_ann(), mkdir("/top")]).unwrap_err().path_fault(), denied);

    let chunk = rig.allocate("ann");
    assert!(rig.batch("bob", [create("/tmp/taken", vec![Content::Written(written(chunk, 1))])]).is_err());
}

#[test]
fn a_user_who_loses_the_right_to_write_a_file_stops_appending_to_it() {
    let mut rig = Rig::new();
    let regroup = |rig: &mut Rig, groups: &[&str]| {
        let groups = Some(groups.iter().map(|group| (*group).to_owned()).collect());
        rig.command(Command::Users(UserChange::Set { name: "bob".into(), groups, admin: None })).unwrap();
    };
    regroup(&mut rig, &["supergroup"]);
    rig.write("ann", "/tmp/team", 1).unwrap();
    rig.write("bob", "/tmp/own", 1).unwrap();
    rig.ok(chmod("/tmp/team", 0o660));
    let bob = Claims { groups: vec!["supergroup".into()], ..claims("bob") };
    let changes =
        ["/tmp/team", "/tmp/own"].map(|at| Change::Acquire { file: FileRef::Path(path(at)), steal: false });
    let batch = Batch {
        session: session("bob"),
        sequence: 99,
        oldest_pending: 99,
        fence: None,
        changes: changes.into(),
    };
    rig.command(Command::Batch(Box::new(Admitted { caller: bob, batch, rules: RULES, refusal: None })))
        .unwrap();
    regroup(&mut rig, &["other"]);
    let leased: Vec<_> = rig.fs.leases.values().map(|lease| rig.fs.path_of(lease.file)).collect();
    assert_eq!(leased, ["/tmp/own"]);

    regroup(&mut rig, &["supergroup"]);
    let ((lease, tail), producer) =
        (rig.acquire("/tmp/team"), Producer { session: session("bob"), stream: 0 });
    let chunk = tail.unwrap_or_else(|| rig.allocate("root"));
    let records = |offset, length| {
        [Change::Extend {
            lease,
            offset,
            written: written(chunk, length),
            producers: vec![(producer, length)],
        }]
    };
    rig.batch("root", records(1, 5)).unwrap();
    regroup(&mut rig, &[]);
    assert_eq!(rig.batch("root", records(rig.length("/tmp/team"), 9)), Err(Error::SessionExpired));
}

#[test]
fn only_ids_that_were_handed_out_count_as_freed() {
    let mut rig = Rig::new();
    let chunk = rig.put("/f", 1);
    let backup = rig.fs.clone();
    let later = rig.put("/g", 1);
    let seen = rig.fs.history.authority(Position { term: 1, index: rig.index });
    rig.ok(remove("/f", false));
    assert!(rig.fs.is_freed(chunk) && rig.fs.history.covers(&seen, rig.index));

    // The old state, led anew until its log is longer than the lost one.
    (rig.fs, rig.index) = (backup, rig.index - 3);
    rig.command(Command::Lead { reign: 8 }).unwrap();
    (0..5).for_each(|_| _ = rig.allocate("root"));
    rig.command(Command::Outdated(seen)).unwrap();
    assert!(rig.fs.history.is_outdated() && !rig.fs.is_freed(later));
    rig.command(Command::AcceptMetadata).unwrap();
    assert!(!rig.fs.history.is_outdated() && rig.fs.history.covers(&seen, rig.index));
}

#[test]
fn a_batch_cannot_double_a_tree_over_and_over() {
    let mut rig = Rig::new();
    rig.ok(mkdir("/d"));
    let doubling: Vec<_> = (0..64).map(|n| copy("/d", &format!("/d/{n}"), true)).collect();
    assert!(matches!(rig.batch("root", doubling), Err(Error::OverLimit { .. })));
    assert_eq!(rig.fs.stat(&claims("root"), &path("/d")).unwrap().children, 0);
}

#[test]
fn no_move_or_copy_makes_a_path_too_long() {
    let mut rig = Rig::new();
    let below = format!("/{}", "x".repeat(199)).repeat(39);
    rig.ok(mkdir(&format!("/a{below}")));
    rig.ok(copy("/a", "/b", false));
    let (fits, too_long) = (format!("/{}", "y".repeat(199)), format!("/{}", "y".repeat(200)));
    for change in [rename("/b", &too_long, Existing::Refuse), copy("/a", &too_long, false)] {
        assert_eq!(rig.fault("root", change), Some(PathFault::PathTooLong));
    }
    rig.ok(rename("/b", &fits, Existing::Refuse));
    rig.fs.visit_all(&claims("root"), |_, _| {}).unwrap();
}

#[test]
fn a_scratch_directory_ends_with_its_session_unless_it_was_renamed() {
    let mut rig = Rig::new();
    for at in ["/s/left", "/s/renamed", "/s/removed"] {
        rig.ok(Change::MakeScratchDir { path: path(at) });
    }
    let chunk = rig.put("/s/left/f", 1);
    rig.ok(rename("/s/renamed", "/s/kept", Existing::Refuse));
    rig.ok(remove("/s/removed", true));
    rig.command(Command::EndSessions(vec![session("ann")])).unwrap();
    assert!(rig.freed.is_empty());
    rig.command(Command::EndSessions(vec![session("root")])).unwrap();
    assert_eq!(rig.freed, [chunk]);
    assert_eq!(rig.fs.stat(&claims("root"), &path("/s")).unwrap().children, 1);
    rig.fs.stat(&claims("root"), &path("/s/kept")).unwrap();
}
