//! Streaming's mapper, combiner and reducer on the engine.

use std::io::Write;
use std::rc::Rc;

use proto::job::Settings;

use super::aggregate::Aggregate;
use super::config::{Config, Stage};
use super::partition::HadoopHash;
use super::piped::{Piped, Role};
use super::records::{Destination, Joiner, original};
use crate::Result;
use crate::input::{Block, InputFormat};
use crate::output::{OutputOptions, RecordWriter};
use crate::raw::{
    Collector, Combiner, MapInput, MapOutput, Partitioner, Partitioning, Program, Sorted, Task,
};

/// Bytes of lines put together for a reducer before they are written to it.
const BATCH_BYTES: usize = 256 << 10;

/// The Streaming job that `settings` describe, or the reason that it cannot be run.
pub fn program(settings: &Settings) -> proto::Result<Box<dyn Program>> {
    Ok(Box::new(Streaming(Rc::new(Config::new(settings)?))))
}

/// What the mapper of that job reads on its standard input for `block`.
pub fn mapper_input(settings: &Settings, block: &Block) -> Result<Vec<u8>> {
    Ok(Config::new(settings)?.mapper_text(block, &mut Vec::new())?.to_vec())
}

#[derive(Clone)]
struct Streaming(Rc<Config>);

impl Program for Streaming {
    fn input_format(&self, _: usize) -> InputFormat {
        self.0.input.clone()
    }

    fn output(&self) -> OutputOptions {
        self.0.output.clone()
    }

    /// [`Config::new`] has checked them.
    fn check_settings(&self, _: &Settings) -> proto::Result<()> {
        Ok(())
    }

    fn pack(&self) -> bool {
        self.0.pack
    }

    fn reducers(&self) -> Option<u32> {
        Some(self.0.reduces)
    }

    fn partitioning(&self) -> Partitioning {
        Partitioning::Custom(Box::new(ByHash { hash: self.0.hash.clone(), ordered: self.0.order.is_some() }))
    }

    fn combiner(&self) -> Option<Box<dyn Combiner>> {
        (self.0.combiner != Stage::Identity).then(|| Box::new(self.clone()) as _)
    }

    fn map(&mut self, task: &Task, input: &mut MapInput, out: MapOutput<'_>) -> Result<()> {
        let config = &*self.0;
        let mut out = match out {
            MapOutput::Shuffle(collector) => Destination::shuffle(collector, config.order.as_ref()),
            MapOutput::Final(writer) => Destination::file(writer, &config.map_output),
        };
        let Stage::Command(command) = &config.mapper else {
            while let Some(block) = input.next_block()? {
                config.for_each_record(&block, |key, value| out.emit(key, value))?;
            }
            return Ok(());
        };
        let mut mapper = Piped::start(config, task, Role::Mapper, command, Some(input.split()), out)?;
        let mut scratch = Vec::new();
        while let Some(block) = input.next_block()? {
            if !mapper.send(config.mapper_text(&block, &mut scratch)?)? {
                break;
            }
        }
        mapper.finish()
    }

    fn reduce(&mut self, task: &Task, input: &mut Sorted<'_>, out: &mut RecordWriter) -> Result<()> {
        let config = &*self.0;
        let out = match config.reducer {
            // Hadoop starts a reducer that has no input, and ignores what it prints.
            _ if input.peek().is_none() => Destination::Nowhere,
            Stage::Identity => Destination::file(out, &config.map_output),
            Stage::Aggregate => Destination::File(out),
            Stage::Command(_) => Destination::file(out, &config.reduce_output),
        };
        config.fold(task, Role::Reducer, input, out)
    }
}

impl Combiner for Streaming {
    fn combine(&mut self, task: &Task, input: &mut Sorted<'_>, out: &mut Collector) -> Result<()> {
        if input.peek().is_none() {
            return Ok(());
        }
        self.0.fold(task, Role::Combiner, input, Destination::shuffle(out, self.0.order.as_ref()))
    }
}

struct ByHash {
    hash: HadoopHash,
    ordered: bool,
}

impl Partitioner for ByHash {
    #[inline]
    fn partition(&self, key: &[u8], value: &[u8], partitions: u32) -> u32 {
        if partitions == 1 {
            return 0;
        }
        self.hash.partition(original((key, value), self.ordered).0, partitions)
    }
}

impl Config {
    /// Gives `each` the keys and values that Hadoop's input format would make of `block`.
    fn for_each_record(&self, block: &Block, mut each: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        if let Some(marks) = &self.xml {
            return marks.records(block).try_for_each(|record| each(record, &[]));
        }
        let limit = self.line_limit.unwrap_or(usize::MAX);
        let mut offset = Vec::new();
        for record in block.records().filter(|record| record.key.len() + record.value.len() + 1 < limit) {
            if self.input.has_keys() {
                each(record.key, record.value)?;
            } else {
                offset.clear();
                write!(offset, "{}", record.offset)?;
                each(&offset, record.value)?;
            }
        }
        Ok(())
    }

    /// What the mapper reads for `block`. Usually that is the block itself.
    fn mapper_text<'a>(&self, block: &'a Block, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let is_unfiltered = self.xml.is_none() && self.line_limit.is_none();
        if is_unfiltered && matches!(self.map_input, Joiner::Value) && !self.input.has_keys() {
            return Ok(block.text(scratch));
        }
        scratch.clear();
        self.for_each_record(block, |key, value| {
            self.map_input.push_line(key, value, scratch);
            Ok(())
        })?;
        Ok(scratch)
    }

    /// Runs the combiner or the reducer over sorted records.
    fn fold(&self, task: &Task, role: Role, input: &mut Sorted<'_>, mut out: Destination<'_>) -> Result<()> {
        match if role == Role::Combiner { &self.combiner } else { &self.reducer } {
            Stage::Identity => {
                while let Some((key, value)) = self.peek(input) {
                    out.emit(key, value)?;
                    input.advance()?;
                }
                Ok(())
            }
            Stage::Aggregate => self.aggregate(role, input, out),
            Stage::Command(command) => {
                let mut reducer = Piped::start(self, task, role, command, None, out)?;
                let mut batch = Vec::new();
                loop {
                    while let Some((key, value)) = self.peek(input).filter(|_| batch.len() < BATCH_BYTES) {
                        self.reduce_input.push_line(key, value, &mut batch);
                        input.advance()?;
                    }
                    if batch.is_empty() || !reducer.send(&batch)? {
                        return reducer.finish();
                    }
                    batch.clear();
                }
            }
        }
    }

    fn aggregate(&self, role: Role, input: &mut Sorted<'_>, mut out: Destination<'_>) -> Result<()> {
        let mut key = Vec::new();
        while let Some((first_key, _)) = self.peek(input) {
            first_key.clone_into(&mut key);
            let (mut aggregate, id) = Aggregate::for_key(&key)?;
            while let Some((_, value)) = self.peek(input).filter(|(next_key, _)| *next_key == key) {
                aggregate.add(value)?;
                input.advance()?;
            }
            match role {
                Role::Combiner => {
                    aggregate.into_values().iter().try_for_each(|value| out.emit(&key, value))?
                }
                _ => out.emit(id, &aggregate.into_result())?,
            }
        }
        Ok(())
    }

    #[inline]
    fn peek<'a>(&self, input: &'a Sorted<'_>) -> Option<(&'a [u8], &'a [u8])> {
        input.peek().map(|record| original(record, self.order.is_some()))
    }
}
