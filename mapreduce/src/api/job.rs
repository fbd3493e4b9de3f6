//! A job's parts, put together.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::process::ExitCode;
use std::rc::Rc;

use proto::job::Settings;

use super::context::Sink;
use super::data::decode_reusing;
use super::reducer::{Folding, GroupOf};
use crate::codec::Codec;
use crate::engine::fold::{FoldBatch, Folder};
use crate::input::InputFormat;
use crate::output::{OutputFormat, OutputOptions, RecordWriter};
use crate::raw::{self, MapInput, MapOutput, Partitioner, Partitioning, Program, Sorted, Task};
use crate::{Context, Data, Groups, Identity, Mapper, Reducer, Result, hash_partition};

/// The `main` of a job's binary: plans the job or runs its tasks, whichever Quern started it for.
///
/// `job` is called with the job's settings, once for the plan and once for each task. An error from it
/// refuses the job before anything has run.
pub fn main<K: Data, V: Data>(job: impl Fn(&Settings) -> Result<Job<K, V>>) -> ExitCode {
    raw::serve(|settings| job(settings)?.build(settings))
}

/// A MapReduce job whose mappers emit keys of type `K` and values of type `V`.
pub struct Job<K, V> {
    inputs: Vec<Input<K, V>>,
    fold: Option<Box<FoldBatch<V>>>,
    reducer: Option<Box<RunReducer<K, V>>>,
    reducers: Option<u32>,
    partitioning: Option<Box<dyn Fn() -> Partitioning>>,
    group_of: Option<GroupOf>,
    output_format: Option<OutputFormat>,
    codec: Option<Codec>,
}

struct Input<K, V> {
    mapper: Box<dyn Mapper<K, V>>,
    format: Option<InputFormat>,
}

/// A reducer, with the types of its output hidden.
type RunReducer<K, V> = dyn FnMut(&Task, &mut Groups<K, V>, &mut RecordWriter, &OutputOptions) -> Result<()>;

fn erase<K: Data, V: Data, A: Data, B: Data>(
    mut reducer: impl Reducer<K, V, A, B> + 'static,
) -> Box<RunReducer<K, V>> {
    Box::new(move |task, groups, part, options| {
        let mut cx = Context::new(task, None, Sink::Output(part), options);
        let result = reducer.run(groups, &mut cx);
        // Values that ended early are the cause of whatever the reducer made of that.
        groups.check().and(result)?;
        cx.finish()
    })
}

impl<K: Data, V: Data> Job<K, V> {
    /// A job that gives every input record to `mapper`, and writes what it emits, sorted within each part.
    pub fn new(mapper: impl Mapper<K, V> + 'static) -> Self {
        let (fold, reducer, reducers, partitioning, group_of, output_format, codec) = Default::default();
        Self { inputs: Vec::new(), fold, reducer, reducers, partitioning, group_of, output_format, codec }
            .and_input(mapper)
    }

    /// Adds a mapper for one more input, as for a join. The job then takes exactly one `--input` path,
    /// directory or glob for each mapper, in the same order.
    pub fn and_input(mut self, mapper: impl Mapper<K, V> + 'static) -> Self {
        self.inputs.push(Input { mapper: Box::new(mapper), format: None });
        self
    }

    /// Sets the format of the input that was added last. Otherwise it is as the settings say, or lines.
    pub fn input_format(mut self, format: InputFormat) -> Self {
        if let Some(input) = self.inputs.last_mut() {
            input.format = Some(format);
        }
        self
    }

    /// Has each map fold the values of a key into one before the shuffle. `fold` gets values in input
    /// order, but some may already be folds of others, so it must be associative.
    ///
    /// Unless the job is given a reducer, it also reduces by `fold`, to one record for each key or group.
    pub fn combine(mut self, fold: impl Fn(&mut V, V) + Clone + 'static) -> Self {
        self.reducer.get_or_insert_with(|| erase(Folding(fold.clone())));
        self.fold = Some(Box::new(move |table| table.fold_batch(&fold)));
        self
    }

    /// Sets the reducer.
    pub fn reduce<OutK: Data, OutV: Data>(
        mut self,
        reducer: impl Reducer<K, V, OutK, OutV> + 'static,
    ) -> Self {
        self.reducer = Some(erase(reducer));
        self
    }

    /// Sets the number of reducers for when the command line gives none.
    pub fn reducers(mut self, count: u32) -> Self {
        self.reducers = Some(count);
        self
    }

    /// Writes what the mappers emit straight to the output: unsorted, and one part for each map.
    pub fn map_only(self) -> Self {
        self.reducers(0)
    }

    /// Sends each key to the reducer that `choose` names. It is given the key and the number of reducers.
    pub fn partition(mut self, choose: impl Fn(&K, u32) -> u32 + 'static) -> Self {
        let choose = Rc::new(choose);
        self.partitioning = Some(Box::new(move || {
            Partitioning::Custom(Box::new(ByKey { choose: choose.clone(), key: RefCell::new(None) }))
        }));
        self
    }

    /// Gives each reducer a range of keys, so that the parts are in order as a whole. To choose the ranges,
    /// the mappers are first run on a sample of the input, on the machine that submits the job.
    pub fn total_order(mut self) -> Self {
        self.partitioning = Some(Box::new(|| Partitioning::Ranges));
        self
    }

    /// Sets the output's format. Otherwise it is as the settings say, or tab-separated text.
    pub fn output_format(mut self, format: OutputFormat) -> Self {
        self.output_format = Some(format);
        self
    }

    /// Compresses the output.
    pub fn compress(mut self, codec: Codec) -> Self {
        self.codec = Some(codec);
        self
    }

    /// The job as the engine runs it. With [`raw::serve`], this lets one binary hold jobs of several types.
    pub fn build(mut self, settings: &Settings) -> Result<Box<dyn Program>> {
        let mut output = OutputOptions::from_settings(settings)?;
        output.format = self.output_format.take().unwrap_or(output.format);
        output.codec = self.codec.or(output.codec);
        let output = output.or_text_for_sample(settings);
        Ok(Box::new(Built { job: self, format: InputFormat::from_settings(settings)?, output }))
    }
}

impl<G: Data, S: Data, V: Data> Job<(G, S), V> {
    /// A secondary sort: the reducer is called once for all keys with the same first part, and gets their
    /// values in the order of the second. A job's own [partitioner](Job::partition) must keep them together.
    pub fn group_by_first(mut self) -> Self {
        self.group_of = Some(first_part::<G>);
        self.partitioning
            .get_or_insert(Box::new(|| Partitioning::Custom(Box::new(ByFirst::<G>(PhantomData)))));
        self
    }
}

#[inline]
fn first_part<G: Data>(key: &[u8]) -> &[u8] {
    let mut rest = key;
    // A key that does not decode fails the reducer, which can say why.
    G::skip(&mut rest).map_or(key, |()| &key[..key.len() - rest.len()])
}

struct ByFirst<G>(PhantomData<G>);

impl<G: Data> Partitioner for ByFirst<G> {
    #[inline]
    fn partition(&self, key: &[u8], _: &[u8], partitions: u32) -> u32 {
        hash_partition(first_part::<G>(key), partitions)
    }
}

struct ByKey<K, F> {
    choose: Rc<F>,
    key: RefCell<Option<K>>,
}

impl<K: Data, F: Fn(&K, u32) -> u32> Partitioner for ByKey<K, F> {
    #[inline]
    fn partition(&self, key: &[u8], _: &[u8], partitions: u32) -> u32 {
        decode_reusing(&mut self.key.borrow_mut(), key).map_or(0, |key| (self.choose)(key, partitions))
    }
}

/// A job with its settings applied.
struct Built<K, V> {
    job: Job<K, V>,
    format: InputFormat,
    output: OutputOptions,
}

impl<K: Data, V: Data> Program for Built<K, V> {
    fn input_format(&self, input: usize) -> InputFormat {
        self.job.inputs[input].format.as_ref().unwrap_or(&self.format).clone()
    }

    fn output(&self) -> OutputOptions {
        self.output.clone()
    }

    fn inputs(&self) -> Option<usize> {
        Some(self.job.inputs.len()).filter(|count| *count > 1)
    }

    fn reducers(&self) -> Option<u32> {
        self.job.reducers
    }

    fn partitioning(&self) -> Partitioning {
        self.job.partitioning.as_ref().map_or(Partitioning::Hash, |make| make())
    }

    fn group<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        self.job.group_of.map_or(key, |group_of| group_of(key))
    }

    fn describe(&self, key: &[u8]) -> String {
        let mut text = Vec::new();
        let decoded = K::from_bytes(key).and_then(|key| key.write_text(&mut text));
        String::from_utf8_lossy(if decoded.is_ok() { &text } else { key }).into_owned()
    }

    fn reserved_memory(&self, budget: usize) -> usize {
        if self.job.fold.is_some() { budget / 2 } else { 0 }
    }

    fn map(&mut self, task: &Task, input: &mut MapInput, out: MapOutput<'_>) -> Result<()> {
        let sink = match (out, &self.job.fold) {
            (MapOutput::Final(part), _) => Sink::Output(part),
            (MapOutput::Shuffle(out), None) => Sink::Shuffle(out),
            (MapOutput::Shuffle(out), Some(fold)) => {
                Sink::Fold(Folder::new(self.reserved_memory(task.budget()), &**fold, out))
            }
        };
        let mapper = &mut self.job.inputs[input.split().input].mapper;
        let mut cx = Context::new(task, Some(input), sink, &self.output);
        mapper.run(&mut cx)?;
        cx.finish()
    }

    fn reduce(&mut self, task: &Task, input: &mut Sorted<'_>, out: &mut RecordWriter) -> Result<()> {
        let reducer = self.job.reducer.get_or_insert_with(|| erase(Identity));
        reducer(task, &mut Groups::new(input, self.job.group_of), out, &self.output)
    }
}
