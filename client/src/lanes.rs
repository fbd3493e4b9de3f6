//! Coalescing small errands to one server into shared requests.
//!
//! An errand leaves at once if none is under way, so a lone caller waits for nobody. Under load, whatever has queued up
//! while the lanes were busy leaves together. Callers hold the queued bytes, and so bound the queue.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use proto::Result;
use proto::chunk::MAX_SEGMENT;
use proto::frame::cut_short;
use tokio::sync::oneshot;

/// Requests in flight to one server: one can travel while another syncs.
const LANES: usize = 2;
/// Waiting errands that justify another lane. Fewer are better off sharing the next request and its sync.
const WORTH_A_LANE: usize = 32;

pub trait Errand: Sized + Send + 'static {
    /// The way to the server.
    type Route: Clone + Send + Sync;
    type Reply: Send;

    /// Errands in one request.
    const MOST: usize;
    /// Whether errands that queued up behind a failed request fail with it, as they should where another server
    /// can be tried.
    const SHARES_FAILURE: bool = true;

    /// The file bytes that it moves.
    fn bytes(&self) -> u64 {
        0
    }

    /// Answers each errand, in order.
    fn send(
        route: &Self::Route,
        errands: Vec<Self>,
    ) -> impl Future<Output = Result<Vec<Result<Self::Reply>>>> + Send;
}

pub struct Lanes<E: Errand> {
    route: E::Route,
    queue: Mutex<Queue<E>>,
}

struct Queue<E: Errand> {
    waiting: VecDeque<Waiting<E>>,
    busy_lanes: usize,
}

type Waiting<E> = (E, oneshot::Sender<Result<<E as Errand>::Reply>>);

impl<E: Errand> Lanes<E> {
    pub fn new(route: E::Route) -> Arc<Self> {
        Arc::new(Self { route, queue: Mutex::new(Queue { waiting: VecDeque::new(), busy_lanes: 0 }) })
    }

    pub async fn run(self: &Arc<Self>, errand: E) -> Result<E::Reply> {
        let (reply, answer) = oneshot::channel();
        if self.enqueue((errand, reply)) {
            tokio::spawn(Lane(Some(self.clone())).drive());
        }
        answer.await.map_err(|_| cut_short())?
    }

    /// Returns whether the caller should start a lane.
    fn enqueue(&self, waiting: Waiting<E>) -> bool {
        let mut queue = self.queue.lock();
        queue.waiting.push_back(waiting);
        let has_free_lane = queue.busy_lanes < LANES && queue.waiting.len() > queue.busy_lanes * WORTH_A_LANE;
        queue.busy_lanes += usize::from(has_free_lane);
        has_free_lane
    }

    /// Takes one request's worth, or gives the lane up if nothing is waiting.
    fn dequeue(&self) -> Option<Vec<Waiting<E>>> {
        let mut queue = self.queue.lock();
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while taken.len() < E::MOST
            && let Some(next) =
                queue.waiting.pop_front_if(|(errand, _)| bytes + errand.bytes() <= MAX_SEGMENT)
        {
            if !next.1.is_closed() {
                bytes += next.0.bytes();
                taken.push(next);
            }
        }
        queue.busy_lanes -= usize::from(taken.is_empty());
        Some(taken).filter(|taken| !taken.is_empty())
    }

    async fn empty(&self) {
        let mut failure = None;
        while let Some(taken) = self.dequeue() {
            let (errands, replies): (Vec<_>, Vec<_>) = taken.into_iter().unzip();
            let outcome = match failure.take().filter(|_| E::SHARES_FAILURE) {
                Some(error) => Err(error),
                None => {
                    E::send(&self.route, errands).await.inspect_err(|error| failure = Some(error.clone()))
                }
            };
            match outcome {
                Ok(answers) => {
                    replies.into_iter().zip(answers).for_each(|(to, answer)| drop(to.send(answer)))
                }
                Err(error) => replies.into_iter().for_each(|to| drop(to.send(Err(error.clone())))),
            }
        }
    }
}

/// A busy lane, until its queue is empty.
struct Lane<E: Errand>(Option<Arc<Lanes<E>>>);

impl<E: Errand> Lane<E> {
    async fn drive(mut self) {
        if let Some(lanes) = &self.0 {
            lanes.empty().await;
        }
        self.0 = None;
    }
}

impl<E: Errand> Drop for Lane<E> {
    /// A client may outlive the runtime that ran its lane. What waits then fails, and later errands start afresh.
    fn drop(&mut self) {
        if let Some(lanes) = &self.0 {
            let mut queue = lanes.queue.lock();
            queue.busy_lanes -= 1;
            queue.waiting.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use tokio::runtime::{Builder, Runtime};

    use super::*;

    /// Is answered with the number of errands that shared its request.
    struct Count;

    impl Errand for Count {
        type Route = ();
        type Reply = usize;

        const MOST: usize = 3;

        async fn send((): &(), errands: Vec<Self>) -> Result<Vec<Result<usize>>> {
            Ok(vec![Ok(errands.len()); errands.len()])
        }
    }

    fn runtime() -> Runtime {
        Builder::new_current_thread().build().unwrap()
    }

    #[test]
    fn errands_that_wait_together_leave_together() {
        let lanes = Lanes::new(());
        let shared = runtime().block_on(join_all((0..4).map(|_| lanes.run(Count))));
        assert_eq!(shared, [Ok(3), Ok(3), Ok(3), Ok(1)]);
    }

    #[test]
    fn a_lane_is_free_again_once_its_runtime_has_gone() {
        let lanes = Lanes::new(());
        assert!(runtime().block_on(async { lanes.run(Count).now_or_never() }).is_none());
        assert_eq!(runtime().block_on(lanes.run(Count)), Ok(1));
    }
}
