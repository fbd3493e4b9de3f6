//! The names of Hadoop's settings. Most have two, and scripts use both.

/// The settings that Streaming's command-line options set.
pub mod keys {
    /// `-mapper`
    pub const MAPPER: &str = "stream.map.streamprocessor";
    /// `-combiner`
    pub const COMBINER: &str = "stream.combine.streamprocessor";
    /// `-reducer`
    pub const REDUCER: &str = "stream.reduce.streamprocessor";
    /// `-numReduceTasks`
    pub const REDUCES: &str = "mapreduce.job.reduces";
    /// `-partitioner`
    pub const PARTITIONER: &str = "mapreduce.job.partitioner.class";
    /// `-inputreader`: followed by `class`, and by each of the reader's own options.
    pub const READER_PREFIX: &str = "stream.recordreader.";
    /// `-cmdenv`: followed by the variable's name.
    pub const ENVIRONMENT_PREFIX: &str = "stream.addenvironment.";
    /// `-lazyOutput`
    pub const LAZY_OUTPUT: &str = "mapreduce.output.lazyoutputformat";
    /// `-mapdebug`
    pub const MAP_DEBUG: &str = "mapreduce.map.debug.script";
    /// `-reducedebug`
    pub const REDUCE_DEBUG: &str = "mapreduce.reduce.debug.script";
    /// `-io` sets all four.
    pub const IO: [&str; 4] =
        ["stream.map.input", "stream.map.output", "stream.reduce.input", "stream.reduce.output"];
    /// What goes before a path to make the URI that a script sees.
    pub const URI_PREFIX: &str = "stream.uri.prefix";
}

/// Each current name without its `mapreduce.`, and an old name for it.
const ALIASES: &[(&str, &str)] = &[
    ("input.fileinputformat.input.dir.recursive", "mapred.input.dir.recursive"),
    ("input.fileinputformat.inputdir", "mapred.input.dir"),
    ("input.fileinputformat.split.maxsize", "mapred.max.split.size"),
    ("input.fileinputformat.split.minsize", "mapred.min.split.size"),
    ("input.keyvaluelinerecordreader.key.value.separator", "key.value.separator.in.input.line"),
    ("input.lineinputformat.linespermap", "mapred.line.input.format.linespermap"),
    ("input.linerecordreader.line.maxlength", "mapred.linerecordreader.maxlength"),
    ("input.pathFilter.class", "mapred.input.pathFilter.class"),
    ("job.cache.archives", "mapred.cache.archives"),
    ("job.cache.files", "mapred.cache.files"),
    ("job.combine.class", "mapreduce.combine.class"),
    ("job.counters.max", "mapreduce.job.counters.limit"),
    ("job.end-notification.url", "job.end.notification.url"),
    ("job.id", "mapred.job.id"),
    ("job.inputformat.class", "mapred.input.format.class"),
    ("job.map.class", "mapreduce.map.class"),
    ("job.maps", "mapred.map.tasks"),
    ("job.name", "mapred.job.name"),
    ("job.output.group.comparator.class", "mapred.output.value.groupfn.class"),
    ("job.output.key.comparator.class", "mapred.output.key.comparator.class"),
    ("job.outputformat.class", "mapred.output.format.class"),
    ("job.partitioner.class", "mapred.partitioner.class"),
    ("job.priority", "mapred.job.priority"),
    ("job.queuename", "mapred.job.queue.name"),
    ("job.reduce.class", "mapreduce.reduce.class"),
    ("job.reduces", "mapred.reduce.tasks"),
    ("job.user.name", "user.name"),
    ("map.debug.script", "mapred.map.task.debug.script"),
    ("map.env", "mapred.map.child.env"),
    ("map.failures.maxpercent", "mapred.max.map.failures.percent"),
    ("map.input.file", "map.input.file"),
    ("map.input.length", "map.input.length"),
    ("map.input.start", "map.input.start"),
    ("map.maxattempts", "mapred.map.max.attempts"),
    ("map.memory.mb", "mapred.job.map.memory.mb"),
    ("map.output.compress", "mapred.compress.map.output"),
    ("map.output.compress.codec", "mapred.map.output.compression.codec"),
    ("map.output.key.field.separator", "map.output.key.field.separator"),
    ("map.skip.maxrecords", "mapred.skip.map.max.skip.records"),
    ("map.speculative", "mapred.map.tasks.speculative.execution"),
    ("output.fileoutputformat.compress", "mapred.output.compress"),
    ("output.fileoutputformat.compress.codec", "mapred.output.compression.codec"),
    ("output.fileoutputformat.outputdir", "mapred.output.dir"),
    ("output.textoutputformat.separator", "mapred.textoutputformat.separator"),
    ("partition.keycomparator.options", "mapred.text.key.comparator.options"),
    ("partition.keypartitioner.options", "mapred.text.key.partitioner.options"),
    ("reduce.debug.script", "mapred.reduce.task.debug.script"),
    ("reduce.env", "mapred.reduce.child.env"),
    ("reduce.failures.maxpercent", "mapred.max.reduce.failures.percent"),
    ("reduce.maxattempts", "mapred.reduce.max.attempts"),
    ("reduce.memory.mb", "mapred.job.reduce.memory.mb"),
    ("reduce.skip.maxgroups", "mapred.skip.reduce.max.skip.groups"),
    ("reduce.speculative", "mapred.reduce.tasks.speculative.execution"),
    ("task.attempt.id", "mapred.task.id"),
    ("task.id", "mapred.tip.id"),
    ("task.io.sort.mb", "io.sort.mb"),
    ("task.ismap", "mapred.task.is.map"),
    ("task.output.dir", "mapred.work.output.dir"),
    ("task.partition", "mapred.task.partition"),
    ("task.timeout", "mapred.task.timeout"),
];

/// The name under which a job's settings hold `key`.
pub fn current_name(key: &str) -> String {
    let alias = ALIASES.iter().find(|(_, old)| *old == key);
    alias.map_or_else(|| key.into(), |(current, _)| format!("mapreduce.{current}"))
}

pub(super) fn old_name(key: &str) -> Option<&'static str> {
    let key = key.strip_prefix("mapreduce.")?;
    ALIASES.iter().find(|(current, _)| *current == key).map(|(_, old)| *old)
}
