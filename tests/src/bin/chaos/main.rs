//! Kills, pauses and restarts the processes of a throwaway cluster, and damages its masters' files, while jobs and
//! writers run on it. It checks every result.
//!
//! An operation may fail, provided that it says so and leaves nothing half done. A wrong result ends the run.
#![allow(clippy::unwrap_used)]

mod faults;
mod jobs;
mod masters;
mod writers;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::Parser;
use tests::{Cluster, Run, wait_until};

/// Runs jobs and writers on a throwaway cluster under random faults, and checks every result.
///
/// Build `dfs` first, in the same profile.
#[derive(Parser)]
struct Args {
    /// How long faults are injected for.
    #[arg(long, default_value_t = 30)]
    seconds: u64,
    /// Fixes the faults and the data, though not their timing.
    #[arg(long)]
    seed: Option<u64>,
}

/// What the threads of a run share.
struct Trial {
    cluster: Cluster,
    seed: u64,
    deadline: Instant,
    spoiled: AtomicBool,
    tally: Mutex<BTreeMap<String, u64>>,
}

impl Trial {
    fn goes_on(&self) -> bool {
        Instant::now() < self.deadline && !self.spoiled.load(Ordering::Relaxed)
    }

    fn count(&self, what: String) {
        *self.tally.lock().unwrap().entry(what).or_default() += 1;
    }

    /// Counts an operation, and says whether it succeeded.
    fn succeeded(&self, operation: &str, run: &Run) -> bool {
        let succeeded = run.code == Some(0);
        if !succeeded {
            eprintln!("{operation} failed: {}", run.stderr.trim_end());
        }
        self.count(format!("{}: {operation}", if succeeded { "done" } else { "failed cleanly" }));
        succeeded
    }

    /// The output of a command that only reads, and is repeated until the cluster can answer it.
    fn read(&self, args: &[&str]) -> Vec<u8> {
        tests::wait_for(&format!("dfs {}", args.join(" ")), || {
            let run = self.cluster.run(args);
            self.succeeded("read", &run).then_some(run.stdout)
        })
    }

    fn exists(&self, path: &str) -> bool {
        let (dir, _) = path.rsplit_once('/').unwrap();
        String::from_utf8(self.read(&["ls", "-C", dir])).unwrap().lines().any(|listed| listed == path)
    }

    fn remove(&self, path: &str) {
        self.succeeded("rm", &self.cluster.run(&["rm", "-r", "-f", "-skipTrash", path]));
    }
}

/// Stops the other threads when its own one panics.
struct Watch<'a>(&'a Trial);

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.0.spoiled.fetch_or(std::thread::panicking(), Ordering::Relaxed);
    }
}

fn main() {
    let args = Args::parse();
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..1 << 32));
    println!("seed {seed}, {} s", args.seconds);
    let flags = "--masters 3 --nodes 5 --racks 2 --slots 2 --chunk-size 128K --repair-after 3s";
    let cluster = Cluster::start(&flags.split(' ').collect::<Vec<_>>());
    cluster.ok(&["mkdir", "/files", "/logs", "/out"]);
    let input = jobs::store_input(&cluster, seed);
    let deadline = Instant::now() + Duration::from_secs(args.seconds);
    let trial = Trial { cluster, seed, deadline, spoiled: AtomicBool::new(false), tally: Mutex::default() };

    let actors: [&(dyn Fn() + Sync); 5] = [
        &|| faults::inject(&trial),
        &|| writers::put_files(&trial),
        &|| writers::append_records(&trial),
        &|| jobs::run(&trial, &input, 0),
        &|| jobs::run(&trial, &input, 1),
    ];
    std::thread::scope(|scope| {
        for actor in actors {
            let watch = Watch(&trial);
            scope.spawn(move || (actor(), drop(watch)));
        }
    });

    wait_until("the file system to heal", || trial.cluster.run(&["fsck", "--verify"]).code == Some(0));
    wait_until("jobs to clear up", || !trial.cluster.ok(&["ls", "-R", "/.quern/jobs"]).contains("/staging"));
    let tally = trial.tally.lock().unwrap();
    tally.iter().for_each(|(what, count)| println!("{count:>8}  {what}"));
    let total =
        |kind| tally.iter().filter(|(what, _)| what.starts_with(kind)).map(|(_, count)| count).sum::<u64>();
    assert!(total("done: job") > 0 && total("done: put") > 0, "nothing got done");
    println!(
        "{} faults injected, {} operations failed cleanly, no wrong result",
        total("fault"),
        total("failed")
    );
}
