//! Reading replicas back in the background, so that damage is found while other copies are still sound.

use std::sync::Arc;
use std::time::Duration;

use proto::ChunkId;
use tokio::time::sleep;

use crate::node::Node;

/// The longest pause between steps, each of which checks its share of the replicas.
const STEP: Duration = Duration::from_secs(30);
/// The shortest, however small a period is asked for.
const SHORTEST_STEP: Duration = Duration::from_millis(100);

/// Goes round all replicas once in every `period`, at an even pace.
pub async fn run(node: Arc<Node>, period: Duration) {
    let period = period.max(SHORTEST_STEP);
    let step = (period / 10).clamp(SHORTEST_STEP, STEP);
    // Starting anywhere, a server that often restarts still gets to all of them.
    let mut after = node.store.nth_chunk(fastrand::usize(..=node.store.count()));
    let mut owed = 0.0;
    loop {
        sleep(step).await;
        owed += node.store.count() as f64 * step.div_duration_f64(period);
        let share = owed as usize;
        owed = owed.fract();
        if share > 0 {
            let chunks: Vec<_> =
                node.store.replicas_after(after, share).into_iter().map(|(chunk, _)| chunk).collect();
            after = chunks.get(share - 1).copied();
            owed += (share - chunks.len()) as f64;
            verify(&node, chunks).await;
        }
    }
}

/// The store marks what is damaged, and the next beat reports it.
pub async fn verify(node: &Arc<Node>, chunks: Vec<ChunkId>) {
    for chunk in chunks {
        let sound = node.on_disk(move |store| store.verify(chunk)).await;
        node.traffic.verified.inc_by(sound.unwrap_or(0));
    }
}
