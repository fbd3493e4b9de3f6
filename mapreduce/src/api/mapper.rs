//! The first half of a job.

use crate::input::Record;
use crate::{Context, Data, Result};

/// Turns input records into keys of type `K` and values of type `V`. Each map task has its own mapper.
pub trait Mapper<K: Data, V: Data> {
    /// Called before the first record.
    fn setup(&mut self, _cx: &mut Context<K, V>) -> Result<()> {
        Ok(())
    }

    /// Called for each record. By default it passes the record on: a key and value as they are, and a line
    /// as a key with an empty value.
    #[inline]
    fn map(&mut self, record: Record, cx: &mut Context<K, V>) -> Result<()> {
        if cx.input_has_keys() {
            cx.pass_on::<K, V>(record.key, record.value)
        } else {
            cx.pass_on::<K, V>(record.value, &[])
        }
    }

    /// Called after the last record.
    fn cleanup(&mut self, _cx: &mut Context<K, V>) -> Result<()> {
        Ok(())
    }

    /// The whole task. Override it to work on a [block](Context::next_block) of records at a time, or to
    /// stop early.
    fn run(&mut self, cx: &mut Context<K, V>) -> Result<()> {
        self.setup(cx)?;
        while let Some(block) = cx.next_block()? {
            for record in block.records() {
                cx.offset = record.offset;
                cx.progress();
                self.map(record, cx)?;
            }
        }
        self.cleanup(cx)
    }
}

/// The mapper and the reducer that change nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity;

impl<K: Data, V: Data> Mapper<K, V> for Identity {}

impl<'a> Record<'a> {
    /// The record's value as text, or an error if it is not UTF-8.
    pub fn text(&self) -> Result<&'a str> {
        let offset = self.offset;
        Ok(str::from_utf8(self.value).map_err(|_| format!("the record at byte {offset} is not UTF-8"))?)
    }
}
