//! Masters whose files are damaged, or are an older copy.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use proto::Error;
use proto::master::Stat;
use tests::{Cluster, Damage, Process, copy_dir, log_segments, wait_until};

use crate::masters::{block_on, overview};

fn three_masters() -> Cluster {
    let cluster = Cluster::start(&["--nodes", "1", "--masters", "3"]);
    cluster.put("/early", "early");
    await_status(&cluster, "All is well");
    cluster
}

#[track_caller]
fn await_status(cluster: &Cluster, words: &str) {
    wait_until(words, || cluster.ok(&["status"]).contains(words));
}

/// The leader, and then the followers.
fn masters(cluster: &Cluster) -> [Process; 3] {
    let leader = cluster.leader("dfs-master");
    let is_follower = |process: &Process| process.role == "dfs-master" && process.node != leader.node;
    let followers: Vec<_> = cluster.processes().into_iter().filter(is_follower).collect();
    [leader, followers[0].clone(), followers[1].clone()]
}

/// Starts one master, where `dfs up` would start them all. `dfs down` stops it.
fn start_only(cluster: &Cluster, master: &Process) -> Child {
    let node = master.dir.parent().unwrap().to_str().unwrap();
    cluster.command(&["serve", "--roles", "dfs-master", "--dir", node]).stderr(Stdio::null()).spawn().unwrap()
}

/// What every server on the same node has logged.
fn logs_of(server: &Process) -> String {
    let files = server.dir.with_file_name("logs").read_dir().unwrap();
    files.map(|file| String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).into_owned()).collect()
}

fn last_segment(master: &Process) -> PathBuf {
    log_segments(&master.dir).pop().unwrap()
}

/// Shows that `node` holds everything and votes, by making it one of only two.
fn check_can_replace_another(cluster: &Cluster, node: &str, contents: &[u8]) {
    await_status(cluster, "All is well");
    masters(cluster).iter().find(|master| master.node != node).unwrap().kill();
    cluster.ok(&["touchz", "/empty"]);
    assert_eq!(cluster.cat("/*"), contents);
}

#[test]
fn a_damaged_master_that_is_alone_stops_and_names_the_file_and_the_next_step() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/kept", "acknowledged");
    let master = cluster.process("dfs-master", "m1");
    master.kill();
    for (file, damage, place) in [
        (last_segment(&master), Damage::FlipBit, 0.5),
        (last_segment(&master), Damage::FlipBit, 1.0),
        (last_segment(&master), Damage::ZeroPage, 1.0),
        (last_segment(&master), Damage::Truncate, 0.9),
        (last_segment(&master), Damage::Delete, 0.0),
        (master.dir.join("wal/checkpoint"), Damage::Delete, 0.0),
        (master.dir.join("member"), Damage::FlipBit, 0.9),
        (master.dir.join("member"), Damage::Delete, 0.0),
        (master.dir.join("snapshot"), Damage::FlipBit, 0.5),
        (master.dir.join("snapshot"), Damage::Delete, 0.0),
    ] {
        let sound = fs::read(&file).unwrap();
        damage.inflict(&file, place);
        let damaged = fs::read(&file).ok();
        for said in [cluster.fails(&["up"]), cluster.ok(&["status"])] {
            assert!(said.contains(&format!("{} is damaged: ", file.display())), "{damage:?}: {said}");
            assert!(said.contains("dfs admin restore"), "{said}");
        }
        assert!(fs::read(&file).ok() == damaged);
        fs::write(&file, sound).unwrap();
    }
    cluster.up();
    assert_eq!(cluster.cat("/kept"), b"acknowledged");
}

#[test]
fn a_damaged_master_waits_for_a_leader_then_keeps_its_files_aside_and_rejoins() {
    let cluster = three_masters();
    // The founder must not found a second file system once its directory is empty.
    let [founder, second] = ["m1", "m2"].map(|node| cluster.process("dfs-master", node));
    second.kill();
    cluster.put("/late", " and late");
    founder.kill();
    let segment = last_segment(&founder);
    Damage::FlipBit.inflict(&segment, 1.0);
    let damaged = fs::read(&segment).unwrap();

    let mut restarted = start_only(&cluster, &founder);
    await_status(&cluster, &format!("{} is damaged", segment.display()));
    assert!(fs::read(&segment).unwrap() == damaged);

    cluster.up();
    check_can_replace_another(&cluster, "m1", b"early and late");
    assert!(
        fs::read(founder.dir.join("damaged/1/wal").join(segment.file_name().unwrap())).unwrap() == damaged
    );
    drop(cluster);
    restarted.wait().unwrap();
}

#[test]
fn a_master_on_an_older_copy_does_not_help_to_elect_one_that_lags() {
    let cluster = three_masters();
    let ([leader, rolled_back, lagging], copy) = (masters(&cluster), cluster.dir().join("copy"));
    rolled_back.kill();
    copy_dir(&rolled_back.dir, &copy);
    cluster.up();
    cluster.ok(&["touchz", "/empty"]);
    await_status(&cluster, "All is well");
    let [leader, rolled_back, lagging] =
        [leader, rolled_back, lagging].map(|master| cluster.process("dfs-master", &master.node));
    lagging.kill();
    cluster.put("/late", " and late");
    leader.kill();
    rolled_back.kill();
    copy_dir(&copy, &rolled_back.dir);

    let restarted = [&rolled_back, &lagging].map(|master| start_only(&cluster, master));
    await_status(&cluster, &format!("waits to hear from {};", leader.address));
    assert!(cluster.ok(&["status"]).contains("No dfs-master leads"));

    // The only one that has the file comes back. It can be asked, but cannot reach the others to campaign.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let settings_file = leader.dir.with_file_name("quern.toml");
    let mut settings = fs::read_to_string(&settings_file).unwrap();
    for other in [&rolled_back, &lagging] {
        settings = settings.replace(&other.address, &silent.local_addr().unwrap().to_string());
    }
    fs::write(settings_file, settings).unwrap();
    let mut cut_off = start_only(&cluster, &leader);
    wait_until("a vote to be refused", || logs_of(&rolled_back).contains("refusing a vote"));
    cut_off.kill().and_then(|()| cut_off.wait()).unwrap();

    cluster.up();
    check_can_replace_another(&cluster, &rolled_back.node, b"early and late");
    drop(cluster);
    for mut master in restarted {
        master.wait().unwrap();
    }
}

#[test]
fn a_follower_heals_from_a_rolled_back_volume_and_from_a_copy_of_its_former_self() {
    let cluster = three_masters();
    let ([_, follower, _], copy) = (masters(&cluster), cluster.dir().join("copy"));
    follower.kill();
    copy_dir(&follower.dir, &copy);
    cluster.up();
    cluster.put("/late", " and late");
    await_status(&cluster, "All is well");

    // The files keep their inodes, as they do when a volume is rolled back.
    cluster.process("dfs-master", &follower.node).kill();
    cluster.shell(&format!("cp copy/wal/* '{}/wal'", follower.dir.display())).ok();
    cluster.up();
    await_status(&cluster, "All is well");
    assert!(follower.dir.join("damaged/1").exists());

    cluster.process("dfs-master", &follower.node).kill();
    copy_dir(&copy, &follower.dir);
    cluster.up();
    check_can_replace_another(&cluster, &follower.node, b"early and late");
}

#[test]
fn copies_of_all_the_masters_start_and_an_operator_can_vouch_for_those_that_are_left() {
    let cluster = three_masters();
    let move_all = || {
        let all = masters(&cluster);
        all.iter().for_each(Process::kill);
        for master in &all {
            copy_dir(&master.dir, &cluster.dir().join("copy"));
            copy_dir(&cluster.dir().join("copy"), &master.dir);
        }
        all
    };
    move_all();
    cluster.up();
    await_status(&cluster, "All is well");

    let restarted = move_all().into_iter().skip(1).map(|master| {
        fs::write(master.dir.join("trust"), "").unwrap();
        start_only(&cluster, &master)
    });
    let restarted: Vec<_> = restarted.collect();
    cluster.leader("dfs-master");
    assert_eq!(cluster.cat("/early"), b"early");
    drop(cluster);
    for mut master in restarted {
        master.wait().unwrap();
    }
}

#[test]
fn a_leader_repairs_from_memory_what_was_damaged_while_it_ran_and_passes_none_of_it_on() {
    for file in ["snapshot", "wal/0000000001.wal"] {
        let cluster = Cluster::start(&["--nodes", "1"]);
        cluster.put("/early", "early");
        // After a restart no entry is in memory, so new members are sent what is on the disk.
        let leader = cluster.process("dfs-master", "m1");
        leader.kill();
        cluster.up();
        Damage::FlipBit.inflict(&leader.dir.join(file), 0.3);
        cluster.ok(&["up", "--masters", "3"]);
        cluster.process("dfs-master", "m1").kill();
        assert_eq!(cluster.cat("/early"), b"early");
        cluster.up();
        await_status(&cluster, "All is well");
        assert!(!leader.dir.join("damaged").exists());
    }
}

#[test]
fn the_scrubber_rewrites_whichever_file_is_damaged_while_a_master_runs() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.configure("m1", r#"scrub-every = "50ms""#);
    let master = cluster.process("dfs-master", "m1");
    for (round, (name, damage)) in [
        (None, Damage::FlipBit),
        (None, Damage::Delete),
        (Some("wal/checkpoint"), Damage::Delete),
        (Some("member"), Damage::FlipBit),
        (Some("snapshot"), Damage::FlipBit),
        (Some("snapshot"), Damage::Delete),
    ]
    .into_iter()
    .enumerate()
    {
        cluster.put(&format!("/{round}"), round.to_string());
        let file = name.map_or_else(|| last_segment(&master), |name| master.dir.join(name));
        // The old file stays open, so that no new one gets its inode number.
        let old = fs::File::open(&file).unwrap();
        damage.inflict(&file, 0.5);
        wait_until("a new file", || {
            let new = if name.is_some() {
                file.clone()
            } else {
                log_segments(&master.dir).pop().unwrap_or_default()
            };
            new.metadata().is_ok_and(|new| new.ino() != old.metadata().unwrap().ino())
        });
    }
    master.kill();
    cluster.up();
    assert_eq!(cluster.cat("/*"), b"012345");
}

#[test]
fn a_copy_does_not_take_a_damaged_master_for_one_that_has_nothing_later() {
    let cluster = three_masters();
    let ([leader, rolled_back, lagging], copy) = (masters(&cluster), cluster.dir().join("copy"));
    lagging.kill();
    rolled_back.pause();
    copy_dir(&rolled_back.dir, &copy);
    rolled_back.resume();
    cluster.put("/late", " and late");
    leader.kill();
    rolled_back.kill();
    copy_dir(&copy, &rolled_back.dir);
    let (snapshot, sound) = (leader.dir.join("snapshot"), cluster.dir().join("sound"));
    fs::copy(&snapshot, &sound).unwrap();
    Damage::FlipBit.inflict(&snapshot, 0.5);

    let mut damaged = start_only(&cluster, &leader);
    await_status(&cluster, "snapshot is damaged");
    let restarted = [&rolled_back, &lagging].map(|master| start_only(&cluster, master));
    await_status(&cluster, &format!("waits to hear from {};", leader.address));

    damaged.kill().and_then(|()| damaged.wait()).unwrap();
    fs::copy(&sound, &snapshot).unwrap();
    cluster.up();
    assert_eq!(cluster.cat("/*"), b"early and late");
    drop(cluster);
    for mut master in restarted {
        master.wait().unwrap();
    }
}

#[test]
fn a_lone_master_on_an_older_copy_serves_nothing_before_or_after_a_chunkserver_exposes_it() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let (master, copy) = (cluster.process("dfs-master", "m1"), cluster.dir().join("copy"));
    cluster.put("/early", "early");
    master.kill();
    copy_dir(&master.dir, &copy);
    cluster.up();
    cluster.ok(&["mv", "/early", "/late"]);
    // A chunkserver that has made two full reports has obeyed this master.
    cluster.ok(&["fsck", "--verify"]);
    let (master, chunkserver) = (cluster.process("dfs-master", "m1"), cluster.process("chunkserver", "n1"));
    chunkserver.pause();
    master.kill();
    copy_dir(&copy, &master.dir);

    let (address, stat) = (master.address.parse().unwrap(), Stat(vec!["/early".parse().unwrap()]));
    let stat = || block_on(async { cluster.client().transport().call(&address, &stat).await });
    let start_and_be_refused = || {
        let restarted = start_only(&cluster, &master);
        await_status(&cluster, "serves no files until chunkservers");
        assert!(matches!(stat(), Err(Error::Busy { .. })));
        restarted
    };
    let mut restarted = start_and_be_refused();
    restarted.kill().and_then(|()| restarted.wait()).unwrap();
    let mut restarted = start_and_be_refused();

    chunkserver.resume();
    await_status(&cluster, "accept-metadata");
    assert!(matches!(stat(), Err(Error::OutdatedMaster)));
    cluster.ok(&["admin", "accept-metadata"]);
    assert_eq!(cluster.cat("/early"), b"early");
    drop(cluster);
    restarted.wait().unwrap();
}

#[test]
fn a_founder_that_loses_its_metadata_but_not_its_directory_rejoins() {
    let cluster = three_masters();
    let founder = cluster.process("dfs-master", "m1");
    founder.kill();
    cluster.shell(&format!("cd '{}' && rm -r member snapshot wal", founder.dir.display())).ok();
    cluster.up();
    check_can_replace_another(&cluster, "m1", b"early");
}

#[test]
fn a_master_that_kept_its_folder_through_a_restore_is_named_until_it_is_emptied() {
    let cluster = three_masters();
    cluster.ok(&["admin", "backup", "backup"]);
    cluster.ok(&["rm", "/early"]);
    let all = ["m1", "m2", "m3"].map(|node| cluster.process("dfs-master", node));
    cluster.ok(&["down"]);
    for master in &all[..2] {
        Damage::FlipBit.inflict(&master.dir.join("member"), 0.9);
    }
    let mut damaged = start_only(&cluster, &all[0]);
    await_status(&cluster, "empty every master's dfs-master folder");
    damaged.kill().and_then(|()| damaged.wait()).unwrap();

    cluster.shell("rm -r .home/local/m[12]/dfs-master; dfs admin restore backup --dir .home/local/m1").ok();
    let restarted = all.each_ref().map(|master| start_only(&cluster, master));
    let named = "master m3 is running but is not a member of the leader's group";
    await_status(&cluster, named);

    // Under a new address it asks to be let in.
    cluster.process("dfs-master", "m3").kill();
    let serve = ["serve", "--roles", "dfs-master", "--dir", ".home/local/m3", "--advertise", "localhost"];
    let mut moved = cluster.command(&serve).stderr(Stdio::null()).spawn().unwrap();
    wait_until("a refusal", || logs_of(&all[2]).contains("its log is from another group"));
    await_status(&cluster, named);
    moved.kill().and_then(|()| moved.wait()).unwrap();

    fs::remove_dir_all(&all[2].dir).unwrap();
    cluster.up();
    check_can_replace_another(&cluster, "m3", b"early");
    drop(cluster);
    for mut master in restarted {
        master.wait().unwrap();
    }
}

#[test]
fn a_lone_master_without_its_folder_asks_for_a_restore_which_only_a_machines_folder_takes() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/kept", "backed up");
    cluster.ok(&["admin", "backup", "backup"]);
    let dir = cluster.process("dfs-master", "m1").dir;
    let node = dir.parent().unwrap().to_str().unwrap();
    cluster.ok(&["down"]);
    fs::remove_dir_all(&dir).unwrap();
    for said in [cluster.fails(&["up"]), cluster.ok(&["status"])] {
        assert!(said.contains(&format!("`dfs admin restore FILE --dir {node}`")), "{said}");
        assert!(!said.contains("than half"), "{said}");
    }
    cluster.ok(&["down"]);

    let refusal = cluster.fails(&["admin", "restore", "backup", "--dir", "elsewhere"]);
    assert!(refusal.contains(&format!("--dir {node}")), "{refusal}");
    assert!(!cluster.dir().join("elsewhere").exists());
    let said = cluster.shell(&format!("dfs admin restore backup --dir '{node}' 2>&1")).ok();
    assert!(said.contains(dir.to_str().unwrap()) && said.contains("Revocations and demotions"), "{said}");
    cluster.up();
    assert_eq!(cluster.cat("/kept"), b"backed up");
}

#[test]
fn a_master_that_stops_cleanly_rewrites_what_was_deleted_while_it_ran() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    for name in ["wal", "snapshot", "member"] {
        cluster.shell(&format!("rm -r .home/local/m1/dfs-master/{name}")).ok();
        cluster.put(&format!("/{name}"), name);
        cluster.ok(&["down"]);
        cluster.up();
    }
    assert_eq!(cluster.cat("/*"), b"membersnapshotwal");
}

#[test]
fn what_libraries_say_through_the_log_crate_reaches_the_log() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.configure("m1", r#"log-level = "debug""#);
    let server = cluster.process("mr-master", "m1");
    wait_until("a line from sled", || logs_of(&server).contains(r#""log.target":"sled"#));
}

#[test]
fn the_status_names_a_master_from_the_moment_that_it_stalls() {
    let cluster = three_masters();
    let [_, follower, _] = masters(&cluster);
    follower.pause();
    let problems = overview(&cluster).problems;
    follower.resume();
    assert!(
        problems.iter().any(|problem| problem.starts_with(&format!("master {} ", follower.node))),
        "{problems:?}"
    );
    await_status(&cluster, "All is well");
}
