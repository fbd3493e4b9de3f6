//! All that a mapper or reducer can do besides reading its arguments.

use std::marker::PhantomData;
use std::path::PathBuf;

use proto::job::Settings;

use crate::engine::fold::Folder;
use crate::input::Block;
use crate::output::{OutputFormat, OutputOptions, RecordWriter};
use crate::raw::{Collector, MapInput, Task};
use crate::{Data, Emit, Encode, Result};

/// Named outputs in one task. Each is an open file, with its buffers.
const MAX_NAMED_OUTPUTS: usize = 100;

/// A mapper's or reducer's link to its task. It emits keys of type `K` and values of type `V`.
pub struct Context<'a, K, V> {
    task: &'a Task,
    sink: Sink<'a, V>,
    scratch: Scratch,
    options: &'a OutputOptions,
    named: Vec<(String, RecordWriter)>,
    input: Option<&'a mut MapInput>,
    block: Option<Block>,
    pub(super) offset: u64,
    key_type: PhantomData<K>,
}

#[expect(
    clippy::large_enum_variant,
    reason = "one for each task, and a box would add a load for each record"
)]
pub(super) enum Sink<'a, V> {
    Fold(Folder<'a, V>),
    Shuffle(&'a mut Collector),
    Output(&'a mut RecordWriter),
}

/// Room to encode one record.
#[derive(Default)]
struct Scratch {
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Scratch {
    #[inline(always)]
    fn write<K: Encode, V: Encode>(
        &mut self,
        to: &mut RecordWriter,
        options: &OutputOptions,
        key: K,
        value: V,
    ) -> Result<()> {
        Ok(match options.format {
            OutputFormat::Binary => to.write(key.encoded(&mut self.key)?, value.encoded(&mut self.value)?),
            _ if V::IS_ABSENT => to.write_line(key.to_text(&mut self.key)?),
            _ if K::IS_ABSENT => to.write_line(value.to_text(&mut self.value)?),
            _ => to.write(key.to_text(&mut self.key)?, value.to_text(&mut self.value)?),
        }?)
    }
}

impl<'a, K: Data, V: Data> Context<'a, K, V> {
    pub(super) fn new(
        task: &'a Task,
        input: Option<&'a mut MapInput>,
        sink: Sink<'a, V>,
        options: &'a OutputOptions,
    ) -> Self {
        let (scratch, named) = Default::default();
        Self { task, sink, scratch, options, named, input, block: None, offset: 0, key_type: PhantomData }
    }

    pub(super) fn finish(self) -> Result<()> {
        if let Sink::Fold(folder) = self.sink {
            folder.finish()?;
        }
        self.named.into_iter().try_for_each(|(_, part)| self.task.finish_part(part))
    }

    /// Sends a record to the reducers or, from a reducer or a map-only job, to the output.
    #[inline(always)]
    pub fn emit(&mut self, key: impl Emit<K>, value: impl Emit<V>) -> Result<()> {
        let scratch = &mut self.scratch;
        match &mut self.sink {
            Sink::Fold(folder) => folder.emit(key.encoded(&mut scratch.key)?, value.into_data()),
            Sink::Shuffle(out) => {
                out.emit(key.encoded(&mut scratch.key)?, value.encoded(&mut scratch.value)?)
            }
            Sink::Output(part) => {
                self.task.progress();
                scratch.write(part, self.options, key, value)
            }
        }
    }

    /// Emits a record that is already encoded as an `A` and a `B`, which a mapper's must be `K` and `V`.
    #[inline(always)]
    pub(super) fn pass_on<A: Data, B: Data>(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let (scratch, options) = (&mut self.scratch, self.options);
        match &mut self.sink {
            Sink::Fold(folder) => folder.emit(key, V::from_bytes(value)?),
            Sink::Shuffle(out) => out.emit(key, value),
            Sink::Output(part) if matches!(options.format, OutputFormat::Binary) => {
                Ok(part.write(key, value)?)
            }
            Sink::Output(part) => match (A::IS_PLAIN && !A::IS_ABSENT, B::IS_PLAIN) {
                (true, true) if B::IS_ABSENT => scratch.write(part, options, key, ()),
                (true, true) => scratch.write(part, options, key, value),
                (true, false) => scratch.write(part, options, key, B::from_bytes(value)?),
                (false, _) => scratch.write(part, options, A::from_bytes(key)?, B::from_bytes(value)?),
            },
        }
    }

    /// Writes a record to the directory `name` within the job's output, in the job's output format.
    /// A name is made of letters, digits, `-`, `_` and `=`, and starts with a letter or a digit.
    pub fn emit_to(&mut self, name: &str, key: impl Encode, value: impl Encode) -> Result<()> {
        let index = match self.named.iter().position(|(known, _)| known == name) {
            Some(index) => index,
            None => self.open_named(name)?,
        };
        self.scratch.write(&mut self.named[index].1, self.options, key, value)
    }

    #[cold]
    fn open_named(&mut self, name: &str) -> Result<usize> {
        let is_plain = name.starts_with(char::is_alphanumeric)
            && name.chars().all(|c| c.is_alphanumeric() || "-_=".contains(c));
        if !is_plain || name.starts_with("part-") {
            let reason = "expected letters, digits, -, _ and =, and not a part's name";
            return Err(proto::Error::invalid(format!("output name {name:?}"), reason).into());
        }
        if self.named.len() == MAX_NAMED_OUTPUTS {
            return Err(proto::Error::over_limit("the number of named outputs", MAX_NAMED_OUTPUTS).into());
        }
        self.named.push((name.to_owned(), self.task.create_part(Some(name), self.options)?));
        Ok(self.named.len() - 1)
    }

    /// The map's next block of whole records, for a mapper that overrides [`run`](crate::Mapper::run).
    /// `None` after the last, and in a reducer.
    pub fn next_block(&mut self) -> Result<Option<Block>> {
        let Some(input) = &mut self.input else { return Ok(None) };
        // The old block's buffer can then be used for the new one.
        self.block = None;
        self.block = input.next_block()?;
        self.offset = self.block.as_ref().map_or(0, Block::offset);
        Ok(self.block.clone())
    }

    /// The path of the file that the current record or block comes from. Empty where there is none.
    pub fn file(&self) -> &str {
        self.block.as_ref().map_or("", Block::path)
    }

    /// Where in [`Context::file`] the current record or block starts, after any decompression.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub(super) fn input_has_keys(&self) -> bool {
        self.block.as_ref().is_some_and(|block| block.format().has_keys())
    }

    /// Adds to a counter. A job's totals count each task once, however often it was attempted.
    pub fn count(&self, group: &str, name: &str, amount: i64) {
        self.task.count(group, name, amount);
    }

    /// Sets the line shown beside the task while it runs.
    pub fn set_status(&self, status: &str) {
        self.task.set_status(status);
    }

    /// Restarts the task's timeout, for code that works long without reading or emitting.
    #[inline(always)]
    pub fn progress(&self) {
        self.task.progress();
    }

    /// The job's settings, as given with `-D`.
    pub fn settings(&self) -> &Settings {
        self.task.settings()
    }

    /// Where this task finds the file or directory that was shipped under `name`.
    pub fn shipped(&self, name: &str) -> PathBuf {
        self.task.work_dir().join(name)
    }

    /// The running attempt: its id, and its way to the cluster's files.
    pub fn task(&self) -> &Task {
        self.task
    }
}
