//! Concurrent changes and reads across failovers have some order that agrees with real time.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use client::Client;
use proto::namespace::{Change, Existing, Properties};
use proto::{DfsPath, PathFault};
use tests::{Cluster, wait_until};

use crate::masters::block_on;

const NAMES: usize = 3;
const CLIENTS: u64 = 4;

/// Each file is known by its modification time.
type Files = [Option<u64>; NAMES];
type Answer = Result<Option<u64>, PathFault>;

#[derive(Clone, Copy, Debug)]
enum Operation {
    Create(usize, u64),
    Rename(usize, usize),
    Remove(usize),
    Stat(usize),
}

#[derive(Debug)]
struct Event {
    operation: Operation,
    answer: Answer,
    began: Instant,
    ended: Instant,
}

impl Operation {
    fn on_model(self, files: &mut Files) -> Answer {
        match self {
            Self::Create(name, _) if files[name].is_some() => return Err(PathFault::Exists),
            Self::Create(name, stamp) => files[name] = Some(stamp),
            Self::Rename(from, to) => files[to] = Some(files[from].take().ok_or(PathFault::NotFound)?),
            Self::Remove(name) => _ = files[name].take().ok_or(PathFault::NotFound)?,
            Self::Stat(name) => return files[name].map(Some).ok_or(PathFault::NotFound),
        }
        Ok(None)
    }

    async fn on_cluster(self, client: &Client) -> Answer {
        let path = |name: usize| DfsPath::root().join(&name.to_string()).unwrap();
        let fault = |error: proto::Error| error.path_fault().unwrap_or_else(|| panic!("{self:?}: {error}"));
        let change = match self {
            Self::Stat(name) => {
                return client.stat(&path(name)).await.map(|file| Some(file.modified)).map_err(fault);
            }
            Self::Create(name, stamp) => Change::Create {
                path: path(name),
                content: Vec::new(),
                properties: Properties { modified: Some(stamp), ..Properties::default() },
                existing: Existing::Refuse,
                parents: false,
            },
            Self::Rename(from, to) => {
                Change::Rename { from: path(from), to: path(to), existing: Existing::Replace }
            }
            Self::Remove(name) => {
                Change::Remove { path: path(name), recursive: false, to_trash: false, missing_ok: false }
            }
        };
        client.apply(change).await.map(|()| None).map_err(fault)
    }
}

/// Searches the orders that keep each client's own, and never put an event before one that had ended.
fn is_linearizable(histories: &[Vec<Event>]) -> bool {
    let mut open = vec![(vec![0; histories.len()], Files::default())];
    let mut seen = HashSet::new();
    while let Some((places, files)) = open.pop() {
        let next = || {
            histories
                .iter()
                .zip(&places)
                .enumerate()
                .filter_map(|(client, (all, at))| Some((client, all.get(*at)?)))
        };
        let Some(first_end) = next().map(|(_, event)| event.ended).min() else { return true };
        for (client, event) in next().filter(|(_, event)| event.began <= first_end) {
            let (mut places, mut files) = (places.clone(), files);
            places[client] += 1;
            if event.operation.on_model(&mut files) == event.answer && seen.insert((places.clone(), files)) {
                open.push((places, files));
            }
        }
    }
    false
}

#[test]
fn the_checker_refuses_a_stale_read_and_accepts_a_concurrent_one() {
    let start = Instant::now();
    let event = |operation, answer, began, ended| {
        vec![Event {
            operation,
            answer,
            began: start + Duration::from_secs(began),
            ended: start + Duration::from_secs(ended),
        }]
    };
    let read_at = |at| {
        [
            event(Operation::Create(0, 7), Ok(None), 0, 2),
            event(Operation::Stat(0), Err(PathFault::NotFound), at, 4),
        ]
    };
    assert!(is_linearizable(&read_at(1)));
    assert!(!is_linearizable(&read_at(3)));
}

#[test]
fn histories_are_linearizable_while_leaders_are_killed_and_stalled() {
    /// Stops the clients even if the test fails.
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let cluster = Cluster::start(&["--nodes", "1", "--masters", "3"]);
    let (done, stopped) = (AtomicUsize::new(0), AtomicBool::new(false));
    let work = async |seed: u64| {
        let (client, mut random, mut history) =
            (cluster.client(), fastrand::Rng::with_seed(seed), Vec::new());
        while !stopped.load(Ordering::Relaxed) {
            let name = random.usize(..NAMES);
            let operation = match random.u8(..6) {
                0 | 1 => Operation::Create(name, history.len() as u64 * CLIENTS + seed),
                2 => Operation::Rename(name, (name + 1) % NAMES),
                3 => Operation::Remove(name),
                _ => Operation::Stat(name),
            };
            let began = Instant::now();
            let answer = operation.on_cluster(&client).await;
            history.push(Event { operation, answer, began, ended: Instant::now() });
            done.fetch_add(1, Ordering::Relaxed);
        }
        history
    };
    let let_them_work = || {
        let goal = done.load(Ordering::Relaxed) + 100;
        wait_until("clients to get on", || done.load(Ordering::Relaxed) >= goal);
    };
    let histories: Vec<_> = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|seed| scope.spawn(move || block_on(work(seed)))).collect();
        let stop = Stop(&stopped);
        let_them_work();
        cluster.leader("dfs-master").kill();
        let_them_work();
        cluster.up();
        let stalled = cluster.leader("dfs-master");
        stalled.pause();
        let_them_work();
        stalled.resume();
        let_them_work();
        drop(stop);
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    });
    assert!(is_linearizable(&histories), "{histories:#?}");
}
