//! Hadoop Streaming's options, and the job that they describe.

use std::path::PathBuf;

use clap::Parser;
use client::jobs::{Attachment, Executable, Job};
use client::{LocalStorage, Storage, split_uri};
use mapreduce::input::InputFormat;
use mapreduce::output::OutputOptions;
use mapreduce::streaming::{current_name, keys, read_conf};
use proto::job::Settings;
use proto::{DfsPath, Error, Result};

use super::shipping::{Home, attachment, installed_version, with_shipped_paths, with_shipped_program};
use crate::connect::Cluster;
use crate::job::Common;
use crate::output::note;

/// Run any programs as a job, as Hadoop Streaming does. Hadoop's options take one dash or two.
#[derive(Parser)]
#[command(name = "dfs job stream", no_binary_name = true)]
pub struct Options {
    /// Files, directories or globs; repeatable
    #[arg(long, required = true, num_args = 1.., value_name = "PATH")]
    input: Vec<String>,
    /// A directory that does not exist yet, or - to print the result
    #[arg(long, value_name = "DIR", required_unless_present = "sample")]
    output: Option<String>,
    /// A command, which is run with no shell [default: identity]
    #[arg(long, value_name = "COMMAND")]
    mapper: Option<String>,
    /// A command that shrinks the sorted output of a map
    #[arg(long, value_name = "COMMAND")]
    combiner: Option<String>,
    /// A command, `aggregate`, or NONE for a map-only job [default: identity]
    #[arg(long, value_name = "COMMAND")]
    reducer: Option<String>,
    /// The number of reducers and of part files [default: 1]
    #[arg(long = "numReduceTasks", value_name = "N")]
    reducers: Option<u32>,
    /// The bytes of input for each map
    #[arg(long, value_name = "BYTES", value_parser = proto::units::parse_size)]
    split_size: Option<u64>,

    /// A setting, under its current or its old name; repeatable
    #[arg(short = 'D', alias = "jobconf", long = "define", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// An XML file of settings; repeatable
    #[arg(long, alias = "additionalconfspec", value_name = "FILE")]
    conf: Vec<PathBuf>,
    /// A variable for the commands' environment; repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    cmdenv: Vec<String>,

    /// Files or directories to put in each task's directory
    #[arg(long, value_delimiter = ',', value_name = "PATH[#NAME],…")]
    files: Vec<String>,
    /// Archives to unpack there
    #[arg(long, value_delimiter = ',', value_name = "PATH[#NAME],…")]
    archives: Vec<String>,
    /// Like -files; a command may then name the file by its local path
    #[arg(long, num_args = 1.., value_name = "PATH")]
    file: Vec<String>,
    #[arg(long = "cacheFile", value_delimiter = ',', hide = true)]
    cache_files: Vec<String>,
    #[arg(long = "cacheArchive", value_delimiter = ',', hide = true)]
    cache_archives: Vec<String>,

    /// lines, key-value, n-lines, fixed-length, whole-file, binary, sequence-file, or Hadoop's class for one
    #[arg(long, value_name = "FORMAT")]
    inputformat: Option<String>,
    /// StreamXmlRecordReader,begin=TEXT,end=TEXT
    #[arg(long, value_name = "READER")]
    inputreader: Option<String>,
    /// text, binary or sequence-file
    #[arg(long, value_name = "FORMAT")]
    outputformat: Option<String>,
    /// HashPartitioner or KeyFieldBasedPartitioner
    #[arg(long, value_name = "CLASS")]
    partitioner: Option<String>,
    /// text or keyonlytext
    #[arg(long, value_name = "ID")]
    io: Option<String>,
    /// Leave out empty part files
    #[arg(long = "lazyOutput")]
    lazy_output: bool,
    /// A command to run in the directory of a map that failed
    #[arg(long, value_name = "COMMAND")]
    mapdebug: Option<String>,
    /// The same for a reduce
    #[arg(long, value_name = "COMMAND")]
    reducedebug: Option<String>,

    /// The file system; `local` or file:/// is the same as --local
    #[arg(long, alias = "dfs", value_name = "URI")]
    fs: Option<String>,
    /// The same as --detach
    #[arg(long)]
    background: bool,
    /// Print the names of the job's settings, and the values that cannot be secrets
    #[arg(long, alias = "debug")]
    verbose: bool,
    /// These concern Java and YARN only, and cannot change a result.
    #[arg(long = "jt", aliases = ["libjars", "tokenCacheFile"], hide = true)]
    _ignored: Vec<String>,
    #[arg(long, hide = true)]
    pub cluster: Option<String>,

    #[command(flatten)]
    common: Common,
}

impl Options {
    pub fn parse_words(words: Vec<String>) -> Result<Self, clap::Error> {
        let is_long =
            |name: &str| name.len() > 1 && name.starts_with(|first: char| first.is_ascii_lowercase());
        Self::try_parse_from(words.into_iter().map(|word| match word.strip_prefix('-') {
            Some("help" | "info") => "--help".into(),
            Some(name) if is_long(name) => format!("-{word}"),
            _ => word,
        }))
    }

    pub async fn into_job(mut self, cluster: &Cluster) -> Result<(Job, Common)> {
        let mut settings = self.settings()?;
        let file_system =
            self.fs.as_deref().or(settings.get("fs.defaultFS")).or(settings.get("fs.default.name"));
        let is_local =
            |uri: &str| uri == "local" || split_uri(uri).is_some_and(|(scheme, ..)| scheme == "file");
        self.common.local |= file_system.is_some_and(is_local);
        self.common.detach |= self.background;
        // Refused here, a bad setting costs no connection and no upload.
        mapreduce::streaming::program(&settings)?;

        let storage: Box<dyn Storage> =
            if self.common.local { Box::new(LocalStorage) } else { Box::new(cluster.client()?) };
        if let Some(uri) = file_system.filter(|_| !self.common.local) {
            storage.resolve(uri).await?;
        }
        let mut inputs = Vec::new();
        for word in &self.input {
            let is_list = word.contains(',') && !exists(&*storage, word).await;
            inputs.extend(if is_list { split_list(word) } else { vec![word.clone()] });
        }
        let root = storage.uri(&DfsPath::root());
        settings.set(keys::URI_PREFIX, root.strip_suffix('/').unwrap_or(&root));
        for key in [keys::MAPPER, keys::COMBINER].into_iter().filter(|_| self.common.incremental) {
            if let Some(version) = settings.get(key).and_then(installed_version) {
                settings.set(format!("{key}.version"), version);
            }
        }
        if self.verbose {
            settings.0.iter().for_each(|(key, value)| note!("{key}={}", loggable(key, value)));
        }

        let mut job =
            Job::new(Executable::Builtin("stream".into()), inputs, self.output.as_deref().unwrap_or("-"));
        job.name = settings.get("mapreduce.job.name").unwrap_or("streamjob").into();
        job.files = self.attachments(&settings);
        job.split_size = self.split_size;
        job.settings = settings;
        Ok((job, self.common))
    }

    /// From the weakest source to the strongest: `-conf`, `-D`, then the other options.
    fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        for (key, value) in read_conf(&self.conf)? {
            settings.set(current_name(&key), value);
        }
        for text in &self.settings {
            match text.split_once('=') {
                Some((key, value)) => settings.set(current_name(key.trim()), value),
                None => note!("dfs: -D {text} is ignored, as it has no `='"),
            }
        }
        expand_references(&mut settings);

        let shipped = self.attachments(&settings);
        for (key, command) in [
            (keys::MAPPER, &self.mapper),
            (keys::COMBINER, &self.combiner),
            (keys::REDUCER, &self.reducer),
            (keys::MAP_DEBUG, &self.mapdebug),
            (keys::REDUCE_DEBUG, &self.reducedebug),
        ] {
            if let Some(command) = command {
                settings.set(key, with_shipped_paths(&with_shipped_program(command, &self.file), &shipped));
            }
        }
        let plain = [
            (keys::REDUCES, &self.reducers.map(|count| count.to_string())),
            (keys::LAZY_OUTPUT, &self.lazy_output.then(|| true.to_string())),
            (keys::PARTITIONER, &self.partitioner),
            (InputFormat::KEY, &self.inputformat),
            (OutputOptions::FORMAT_KEY, &self.outputformat),
        ];
        for (key, value) in plain.into_iter().chain(keys::IO.map(|key| (key, &self.io))) {
            value.iter().for_each(|value| settings.set(key, value));
        }
        for text in &self.cmdenv {
            let assignment = text.split_once('=').filter(|(name, _)| !name.is_empty());
            let (name, value) =
                assignment.ok_or_else(|| Error::invalid(format!("-cmdenv {text}"), "expected NAME=VALUE"))?;
            settings.set(format!("{}{name}", keys::ENVIRONMENT_PREFIX), value);
        }
        for option in self.inputreader.iter().flat_map(|reader| reader.split(',')) {
            let (name, value) = option.split_once('=').unwrap_or(("class", option));
            settings.set(format!("{}{name}", keys::READER_PREFIX), value);
        }
        Ok(settings)
    }

    fn attachments(&self, settings: &Settings) -> Vec<Attachment> {
        let listed = |key| settings.get(key).map_or(Vec::new(), split_list);
        let cache = if self.common.local { Home::ThisMachine } else { Home::Cluster };
        let mut attachments = Vec::new();
        for (entries, home, unpack) in [
            (&self.files, Home::ThisMachine, false),
            (&self.file, Home::ThisMachine, false),
            (&self.archives, Home::ThisMachine, true),
            (&self.cache_files, cache, false),
            (&self.cache_archives, cache, true),
            (&listed("mapreduce.job.cache.files"), cache, false),
            (&listed("mapreduce.job.cache.archives"), cache, true),
        ] {
            for attachment in entries.iter().map(|entry| attachment(entry, home, unpack)) {
                // One script is often named twice, as the mapper's file and as the reducer's.
                if !attachments.contains(&attachment) {
                    attachments.push(attachment);
                }
            }
        }
        attachments
    }
}

/// What `-verbose` prints ends up in logs, so it shows only the numbers and flags of settings that Quern defines.
fn loggable<'a>(key: &str, value: &'a str) -> &'a str {
    use proto::job::keys as job;
    const PLAIN: [&str; 16] = [
        proto::umask::KEY,
        "mapreduce.job.maps",
        keys::REDUCES,
        keys::LAZY_OUTPUT,
        job::MAP_ATTEMPTS,
        job::REDUCE_ATTEMPTS,
        job::MAP_BACKUPS,
        job::REDUCE_BACKUPS,
        job::TIMEOUT,
        job::MAP_MEMORY_MB,
        job::REDUCE_MEMORY_MB,
        job::SCRATCH_MB,
        job::SKIP_BAD_RECORDS,
        job::SAMPLE,
        job::MARK_SUCCESS,
        job::REPLICATION,
    ];
    if PLAIN.contains(&key) { value } else { Settings::HIDDEN }
}

async fn exists(storage: &dyn Storage, path: &str) -> bool {
    storage.expand(path, false).await.is_ok_and(|found| found.literal && !found.entries.is_empty())
}

/// Splits at the commas that are outside a glob's braces.
fn split_list(list: &str) -> Vec<String> {
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth == 0
    };
    list.split(is_separator).filter(|path| !path.is_empty()).map(String::from).collect()
}

/// Replaces `${key}` by that setting and `${env.NAME}` by that variable, where they exist.
fn expand_references(settings: &mut Settings) {
    /// Replacements in one value, as in Hadoop. It ends a setting that refers to itself.
    const MOST: usize = 20;
    let known = settings.clone();
    let look_up = |name: &str| match name.strip_prefix("env.") {
        Some(reference) => environment_value(reference),
        None => known.get(&current_name(name)).map(String::from),
    };
    for value in settings.0.values_mut() {
        for _ in 0..MOST {
            let reference = value.match_indices("${").find_map(|(start, _)| {
                let end = start + value[start..].find('}')?;
                Some((start..=end, look_up(&value[start + 2..end])?))
            });
            let Some((range, replacement)) = reference else { break };
            value.replace_range(range, &replacement);
        }
    }
}

/// `NAME`, `NAME-default` or `NAME:-default`, as in a shell.
fn environment_value(reference: &str) -> Option<String> {
    let Some((name, default)) = reference.split_once('-') else { return std::env::var(reference).ok() };
    let value = match name.strip_suffix(':') {
        Some(name) => std::env::var(name).ok().filter(|value| !value.is_empty()),
        None => std::env::var(name).ok(),
    };
    Some(value.unwrap_or_else(|| default.into()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzz_streaming_options(
            line in fuzz::text(&[
                "-input a,{b,c} -output o -mapper ./m.py -file m.py -files x#y,z -numReduceTasks 2",
                "-input a -output o -D a=${b}${a} -Db=${a} -cmdenv A=b -inputreader R,begin=<,end=>",
                "-input a -output o -mapper cat -D mapreduce.partition.keycomparator.options=-k2,2nr",
            ]),
        ) {
            if let Ok(options) = Options::parse_words(line.split(' ').map(String::from).collect())
                // The others would only fill the test's output with warnings.
                && options.settings.iter().all(|setting| setting.contains('='))
                && let Ok(settings) = options.settings()
            {
                _ = (options.attachments(&settings), mapreduce::streaming::program(&settings));
                for list in &options.input {
                    prop_assert_eq!(split_list(list).concat().replace(',', ""), list.replace(',', ""));
                }
            }
        }
    }
}
