//! Gathers a map's records into its output file, within a fixed amount of memory.

use std::fs::File;
use std::time::Instant;

use proto::task::Segment;

use super::buffer::SortBuffer;
use super::merge::Sorted;
use super::partition::Router;
use super::run::{Place, Run, RunWriter};
use crate::Result;
use crate::raw::{Combiner, Task};

/// Takes the records that a map sends to the reducers.
pub struct Collector {
    task: Task,
    buffer: SortBuffer,
    overflow: Overflow,
    records: u64,
}

/// What becomes of a full buffer.
enum Overflow {
    Spill(Spills),
    Combine(Box<dyn Combiner>, Box<Collector>),
}

#[derive(Default)]
struct Spills {
    writer: Option<RunWriter>,
    /// The partition and place of each run that is not empty, oldest first.
    runs: Vec<(usize, Segment)>,
}

impl Spills {
    fn write(
        &mut self,
        task: &Task,
        partition: usize,
        fill: impl FnOnce(&mut RunWriter) -> std::io::Result<()>,
    ) -> Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(RunWriter::new(task.scratch_file()?)),
        };
        fill(writer)?;
        let run = writer.end_run()?;
        task.stats().spilled_bytes += run.length;
        self.runs.extend((run.length > 0).then_some((partition, run)));
        Ok(())
    }
}

impl Collector {
    /// Holds records in at most `memory` bytes.
    pub(crate) fn new(
        task: &Task,
        memory: usize,
        router: Router,
        combiner: Option<Box<dyn Combiner>>,
    ) -> Self {
        let size = Self::buffer_size(memory, combiner.is_some());
        let overflow = match combiner {
            None => Overflow::Spill(Spills::default()),
            Some(combiner) => {
                Overflow::Combine(combiner, Box::new(Self::new(task, memory - size, router.clone(), None)))
            }
        };
        Self { task: task.clone(), buffer: SortBuffer::new(size, router), overflow, records: 0 }
    }

    /// The size of the first buffer. A combiner's output gets the rest of `memory`.
    pub(crate) fn buffer_size(memory: usize, combining: bool) -> usize {
        SortBuffer::slab_size(if combining { memory / 4 * 3 } else { memory })
    }

    /// Adds a record. When the buffer is full, this sorts it and combines or spills it.
    #[inline(always)]
    pub fn emit(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if self.buffer.push(key, value) { Ok(()) } else { self.emit_after_making_room(key, value) }
    }

    #[cold]
    fn emit_after_making_room(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.task.progress();
        self.buffer.make_room(key, value)?;
        if self.buffer.push(key, value) {
            return Ok(());
        }
        if self.buffer.len() > 0 {
            let started = Instant::now();
            self.empty_buffer()?;
            self.task.stats().sort_us += started.elapsed().as_micros() as u64;
            return self.emit_after_making_room(key, value);
        }
        // The record is larger than the whole buffer, and so a run by itself.
        self.records += 1;
        match &mut self.overflow {
            Overflow::Combine(_, combined) => combined.emit(key, value),
            Overflow::Spill(spills) => {
                spills.write(&self.task, self.buffer.router().route(key, value)?, |run| run.push(key, value))
            }
        }
    }

    fn empty_buffer(&mut self) -> Result<()> {
        self.records += self.buffer.len() as u64;
        let sorted = self.buffer.drain()?;
        match &mut self.overflow {
            Overflow::Combine(combiner, combined) => {
                let mut input = Sorted::new(vec![Run { place: Place::Buffer(sorted.all()), map: None }])?;
                combiner.combine(&self.task, &mut input, combined)
            }
            Overflow::Spill(spills) => {
                self.task.stats().spills += 1;
                sorted.partitions().enumerate().try_for_each(|(partition, records)| {
                    spills.write(&self.task, partition, |run| run.push_all(records))
                })
            }
        }
    }

    /// Writes one run for each partition to `file`. Returns where they are, and how many records they hold.
    pub(crate) fn finish(mut self, file: File) -> Result<(Vec<Segment>, u64)> {
        if matches!(self.overflow, Overflow::Combine(..)) && self.buffer.len() > 0 {
            self.empty_buffer()?;
        }
        let mut spills = match self.overflow {
            Overflow::Combine(_, combined) => return combined.finish(file),
            Overflow::Spill(spills) => spills,
        };
        if let Some(writer) = &mut spills.writer {
            writer.flush()?;
        }
        spills.runs.sort_by_key(|(partition, _)| *partition);
        let mut spilled = spills.runs.into_iter().peekable();

        let records = self.records + self.buffer.len() as u64;
        let mut output = RunWriter::new(file);
        let mut segments = Vec::new();
        for (partition, last) in self.buffer.drain()?.partitions().enumerate() {
            let earlier = std::iter::from_fn(|| spilled.next_if(|(of, _)| *of == partition));
            let mut runs: Vec<Run> =
                earlier.filter_map(|(_, run)| Some(spills.writer.as_ref()?.run(run))).collect();
            segments.push(if runs.is_empty() {
                output.push_all(last)?;
                output.end_run()?
            } else {
                runs.push(Run { place: Place::Buffer(last), map: None });
                Sorted::of_task(&self.task, runs)?.write_run(&mut output)?
            });
        }
        output.flush()?;
        Ok((segments, records))
    }
}
