//! Reads a little of an input: from many places to estimate how its keys are spread, or from its
//! start to try a job.

use std::collections::HashMap;
use std::sync::Arc;

use client::Storage;
use tokio::runtime::Handle;

use super::cutter::Window;
use super::plan::is_stored_plain;
use super::{Block, InputError, InputFormat, Piece, Split, SplitReader};

/// Places that are read. Sorted input needs many, since each shows only one spot of the key range.
const PROBES: u64 = 256;
/// Threads that read them, to overlap their round trips.
const READERS: usize = 8;

/// About `max_bytes` of records, from evenly spaced places in `splits`. The same input gives the
/// same sample. It blocks, like a [`SplitReader`].
pub fn sample(
    storage: &Arc<dyn Storage>,
    runtime: &Handle,
    splits: &[Split],
    max_bytes: u64,
) -> Result<Vec<Block>, InputError> {
    let probes = place_probes(splits, max_bytes, |piece, format| {
        !piece.sequential
            || runtime.block_on(is_stored_plain(&**storage, &piece.file, format)).unwrap_or(false)
    });
    let read = |probes: &[(Split, u64)]| {
        let mut blocks = Vec::new();
        for (split, bytes) in probes {
            read_head(
                SplitReader::open(storage.clone(), runtime.clone(), split.clone()),
                *bytes,
                &mut blocks,
            )?;
        }
        Ok(blocks)
    };
    std::thread::scope(|scope| {
        let shares = probes.chunks(probes.len().div_ceil(READERS).max(1));
        let readers: Vec<_> = shares.map(|share| scope.spawn(|| read(share))).collect();
        let joined = readers
            .into_iter()
            .map(|reader| reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Ok(joined.collect::<Result<Vec<_>, InputError>>()?.concat())
    })
}

/// The splits that hold the first `records` records of each of the job's inputs, and no more.
pub(super) fn first_records(
    storage: &Arc<dyn Storage>,
    runtime: &Handle,
    splits: Vec<Split>,
    records: u64,
) -> Result<Vec<Split>, InputError> {
    let mut wanted = HashMap::new();
    let mut kept = Vec::new();
    for mut split in splits {
        let wanted = wanted.entry(split.input).or_insert(records);
        if *wanted == 0 {
            continue;
        }
        split.limit = Some(*wanted);
        let mut reader = SplitReader::open(storage.clone(), runtime.clone(), split.clone());
        while let Some(block) = reader.next_block()? {
            *wanted -= block.count();
        }
        kept.push(split);
    }
    Ok(kept)
}

/// Small splits to read, and how many bytes of records to keep from each.
fn place_probes(
    splits: &[Split],
    max_bytes: u64,
    can_seek: impl Fn(&Piece, &InputFormat) -> bool,
) -> Vec<(Split, u64)> {
    let total: u64 = splits.iter().map(Split::stored_bytes).sum();
    let pieces = splits.iter().flat_map(|split| split.pieces.iter().map(move |piece| (split, piece)));
    let alone = |split: &Split, piece| Split::new(split.input, &split.format, vec![piece]);
    if total <= max_bytes && pieces.clone().count() as u64 <= PROBES {
        return pieces.map(|(split, piece)| (alone(split, piece.clone()), max_bytes)).collect();
    }
    let (stride, probe_bytes) = (total.div_ceil(PROBES).max(1), max_bytes.div_ceil(PROBES).max(1));
    let mut probes = Vec::new();
    // The distance from the start of the current piece to the next probe.
    let mut next = stride / 2;
    for (split, piece) in pieces {
        let range = piece.range();
        let offsets = (range.start + next..range.end).step_by(stride as usize);
        let hits = offsets.clone().count() as u64;
        next = next + hits * stride - piece.stored_bytes();
        if (hits > 1 || !piece.sequential) && can_seek(piece, &split.format) {
            for after in offsets {
                let window = Window { after: Some(after), through: Some(range.end.min(after + probe_bytes)) };
                probes
                    .push((alone(split, Piece { window, sequential: false, ..piece.clone() }), probe_bytes));
            }
        } else if hits > 0 {
            probes.push((alone(split, piece.clone()), hits * probe_bytes));
        }
    }
    probes
}

fn read_head(mut reader: SplitReader, mut bytes: u64, blocks: &mut Vec<Block>) -> Result<(), InputError> {
    while bytes > 0 {
        let Some(block) = reader.next_block()? else { break };
        let wanted = block.records().take_while(|record| record.offset - block.offset() < bytes).count();
        bytes = bytes.saturating_sub(block.bytes().len() as u64);
        let head = block.slice(0..wanted as u64);
        // A copy lets go of the large buffer that the records came in.
        blocks.push(Block { data: head.data.to_vec().into(), ..head });
    }
    Ok(())
}
