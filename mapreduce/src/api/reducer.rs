//! The second half of a job.

use super::data::decode_reusing;
use crate::raw::Sorted;
use crate::{Context, Data, Error, Identity, Result};

/// Turns each key `K` and its values `V` into output keys `OutK` and values `OutV`. Each reduce task has
/// its own reducer, which gets its keys in ascending order.
pub trait Reducer<K: Data, V: Data, OutK: Data = K, OutV: Data = V> {
    /// Called before the first key.
    fn setup(&mut self, _cx: &mut Context<OutK, OutV>) -> Result<()> {
        Ok(())
    }

    /// Called for each key or, with [`group_by_first`](crate::Job::group_by_first), for the first key of
    /// each group. By default it passes every record on.
    #[inline]
    fn reduce(&mut self, _key: &K, values: &mut Values<K, V>, cx: &mut Context<OutK, OutV>) -> Result<()> {
        while let Some((key, value)) = values.next_encoded()? {
            cx.pass_on::<K, V>(key, value)?;
        }
        Ok(())
    }

    /// Called after the last key.
    fn cleanup(&mut self, _cx: &mut Context<OutK, OutV>) -> Result<()> {
        Ok(())
    }

    /// The whole task.
    fn run(&mut self, groups: &mut Groups<K, V>, cx: &mut Context<OutK, OutV>) -> Result<()> {
        self.setup(cx)?;
        while let Some((key, values)) = groups.next_group()? {
            cx.progress();
            self.reduce(key, values, cx)?;
        }
        self.cleanup(cx)
    }
}

impl<K: Data, V: Data> Reducer<K, V> for Identity {
    /// Needs no groups, and so copies no keys.
    fn run(&mut self, groups: &mut Groups<K, V>, cx: &mut Context<K, V>) -> Result<()> {
        let input = &mut *groups.values.input;
        while let Some((key, value)) = input.peek() {
            cx.pass_on::<K, V>(key, value)?;
            input.advance()?;
        }
        Ok(())
    }
}

/// The reducer of a job that has a combiner and no other: it folds each key's values into one.
pub(super) struct Folding<F>(pub F);

impl<K: Data, V: Data, F: Fn(&mut V, V)> Reducer<K, V> for Folding<F> {
    #[inline]
    fn reduce(&mut self, key: &K, values: &mut Values<K, V>, cx: &mut Context<K, V>) -> Result<()> {
        let Some(mut total) = values.next() else { return Ok(()) };
        values.for_each(|value| self.0(&mut total, value));
        cx.emit(key, &total)
    }
}

/// Gives the part of an encoded key that its group shares.
pub(super) type GroupOf = fn(&[u8]) -> &[u8];

/// A reduce task's input, a key at a time.
pub struct Groups<'a, 'b, K, V> {
    key: Option<K>,
    values: Values<'a, 'b, K, V>,
}

/// The values of one key, in the order of the input that they came from. They are read as they are asked
/// for, so there may be more than fit in memory. Those that the reducer leaves are skipped.
///
/// If they cannot be read, the iterator ends and the task fails.
pub struct Values<'a, 'b, K, V> {
    input: &'a mut Sorted<'b>,
    /// `None` if a group is one key.
    group_of: Option<GroupOf>,
    group: Vec<u8>,
    state: State,
    key: Option<K>,
    value: Option<V>,
    error: Option<Error>,
}

/// How the input's current record stands to the group.
#[derive(Clone, Copy, PartialEq)]
enum State {
    First,
    Given,
    PastTheEnd,
}

impl<'a, 'b, K: Data, V: Data> Groups<'a, 'b, K, V> {
    pub(super) fn new(input: &'a mut Sorted<'b>, group_of: Option<GroupOf>) -> Self {
        let (group, state) = (Vec::new(), State::PastTheEnd);
        Self {
            key: None,
            values: Values { input, group_of, group, state, key: None, value: None, error: None },
        }
    }

    /// The next key and its values, or `None` after the last.
    #[inline]
    pub fn next_group(&mut self) -> Result<Option<(&K, &mut Values<'a, 'b, K, V>)>> {
        self.check()?;
        let values = &mut self.values;
        while values.step()? {}
        let Some((key, _)) = values.input.peek() else { return Ok(None) };
        if let Some(group_of) = values.group_of {
            group_of(key).clone_into(&mut values.group);
        }
        let key = decode_reusing(&mut self.key, key)?;
        values.state = State::First;
        Ok(Some((key, values)))
    }

    /// Fails if any values were cut short.
    #[inline]
    pub(super) fn check(&mut self) -> Result<()> {
        self.values.error.take().map_or(Ok(()), Err)
    }
}

impl<K: Data, V: Data> Values<'_, '_, K, V> {
    /// Moves to the group's next record, if it has one.
    #[inline(always)]
    fn step(&mut self) -> Result<bool> {
        let is_within = match std::mem::replace(&mut self.state, State::PastTheEnd) {
            State::First => true,
            State::PastTheEnd => false,
            State::Given => {
                self.input.advance()?;
                let shares_group = |(key, _): (&[u8], _)| key.starts_with(&self.group);
                self.input.repeats_key()
                    || self.group_of.is_some() && self.input.peek().is_some_and(shares_group)
            }
        };
        if is_within {
            self.state = State::Given;
        }
        Ok(is_within)
    }

    #[inline(always)]
    fn next_encoded(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        Ok(if self.step()? { self.input.peek() } else { None })
    }

    /// The next value, in memory that is used again for the one after. For text and bytes, this spares the
    /// allocation that [`Iterator::next`] makes.
    #[inline]
    pub fn next_ref(&mut self) -> Result<Option<&V>> {
        let record = if self.step()? { self.input.peek() } else { None };
        Ok(record.map(|(_, value)| decode_reusing(&mut self.value, value)).transpose()?)
    }

    /// The next value with its own whole key, which changes within a [group](crate::Job::group_by_first).
    #[inline]
    pub fn next_with_key(&mut self) -> Result<Option<(&K, &V)>> {
        let record = if self.step()? { self.input.peek() } else { None };
        let Some((key, value)) = record else { return Ok(None) };
        Ok(Some((decode_reusing(&mut self.key, key)?, decode_reusing(&mut self.value, value)?)))
    }
}

impl<K: Data, V: Data> Iterator for Values<'_, '_, K, V> {
    type Item = V;

    #[inline(always)]
    fn next(&mut self) -> Option<V> {
        let next = self
            .next_encoded()
            .and_then(|record| Ok(record.map(|(_, value)| V::from_bytes(value)).transpose()?));
        next.unwrap_or_else(|error| {
            self.error = Some(error);
            None
        })
    }
}
