//! Deciding which waiting batches make up the next segment.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use proto::namespace::Producer;
use proto::{Error, Result};
use tokio::sync::oneshot;

/// How many records of each producer a file holds.
pub type Counts = BTreeMap<Producer, u64>;

pub struct Batch {
    pub producer: Producer,
    pub records: Range<u64>,
    pub parts: Vec<Bytes>,
    pub length: u64,
    pub reply: oneshot::Sender<Result<()>>,
}

impl Batch {
    pub fn answer(self, outcome: Result<()>) {
        drop(self.reply.send(outcome));
    }
}

#[derive(Default)]
pub struct Group {
    pub parts: Vec<Bytes>,
    pub length: u64,
    /// The counts that change.
    pub counts: Counts,
    /// The answer for each batch from the front of the queue, to be given once the group is committed.
    pub answers: Vec<Result<()>>,
}

/// Takes batches in order until one does not fit in `room` bytes.
pub fn next_group(waiting: &VecDeque<Batch>, committed: &Counts, room: u64) -> Group {
    let mut group = Group::default();
    for batch in waiting {
        let held = *group.counts.get(&batch.producer).or(committed.get(&batch.producer)).unwrap_or(&0);
        let answer = if batch.records.end <= held {
            Ok(())
        } else if batch.records.start != held {
            // The master forgets a producer's count only when its session ends.
            Err(Error::SessionExpired)
        } else if group.length + batch.length > room {
            break;
        } else {
            group.parts.extend_from_slice(&batch.parts);
            group.length += batch.length;
            group.counts.insert(batch.producer, batch.records.end);
            Ok(())
        };
        group.answers.push(answer);
    }
    group
}

#[cfg(test)]
mod tests {
    use proto::SessionId;

    use super::*;

    const ANN: Producer = Producer { session: SessionId(1), stream: 0 };
    const BOB: Producer = Producer { session: SessionId(2), stream: 0 };

    fn batch(producer: Producer, records: Range<u64>, text: &'static str) -> Batch {
        Batch {
            producer,
            records,
            parts: vec![text.into()],
            length: text.len() as u64,
            reply: oneshot::channel().0,
        }
    }

    #[test]
    fn a_repeat_is_answered_and_not_written_whether_its_first_copy_is_committed_or_waiting() {
        let waiting =
            [batch(ANN, 0..2, "old"), batch(BOB, 0..1, "b"), batch(BOB, 0..1, "b"), batch(ANN, 2..3, "a")];
        let group = next_group(&waiting.into(), &[(ANN, 2)].into(), 100);
        assert_eq!(group.parts.concat(), b"ba");
        assert_eq!(group.counts, [(ANN, 3), (BOB, 1)].into());
        assert_eq!(group.answers, vec![Ok(()); 4]);
    }

    #[test]
    fn a_batch_that_does_not_fit_waits_whole() {
        let group = next_group(&[batch(ANN, 0..1, "abc"), batch(BOB, 0..1, "def")].into(), &Counts::new(), 5);
        assert_eq!((group.parts.concat(), group.answers.len()), (b"abc".to_vec(), 1));
    }

    #[test]
    fn a_batch_after_a_gap_is_refused() {
        let group = next_group(&[batch(ANN, 5..6, "a")].into(), &Counts::new(), 5);
        assert_eq!((group.length, group.answers), (0, vec![Err(Error::SessionExpired)]));
    }
}
