//! A Streaming job's settings, checked. What would change the result and cannot be honoured is
//! refused here by name, before the job is submitted.

use std::num::NonZeroUsize;

use memchr::memmem::Finder;
use proto::job::Settings;
use proto::{Error, Result};

use super::command::split_words;
use super::key_fields::KeyFields;
use super::partition::HadoopHash;
use super::records::{Joiner, Splitter, XmlMarks};
use super::{environment, keys};
use crate::codec::stock_class;
use crate::input::InputFormat;
use crate::output::OutputOptions;
use crate::unsupported::{refuse, refuse_for_any_job};

/// What a mapper, combiner or reducer is.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Stage {
    Identity,
    Aggregate,
    Command(String),
}

pub(super) struct Config {
    pub mapper: Stage,
    pub combiner: Stage,
    pub reducer: Stage,
    pub reduces: u32,

    pub input: InputFormat,
    pub pack: bool,
    pub xml: Option<XmlMarks>,
    /// Records of this many bytes or more, terminator included, are dropped.
    pub line_limit: Option<usize>,
    pub output: OutputOptions,

    pub map_input: Joiner,
    pub map_output: Splitter,
    /// The combiner's too, here and below.
    pub reduce_input: Joiner,
    pub reduce_output: Splitter,

    pub hash: HadoopHash,
    /// `None` is plain byte order.
    pub order: Option<KeyFields>,
    pub exit_status_counts: bool,
}

impl Config {
    pub fn new(settings: &Settings) -> Result<Self> {
        refuse_for_any_job(settings)?;
        environment::check(settings)?;
        let no_reducer = settings.get(keys::REDUCER) == Some("NONE");
        let mapper = stage(settings, "mapper", keys::MAPPER)?;
        let reducer = stage(settings, "reducer", keys::REDUCER)?;
        let combiner = stage(settings, "combiner", keys::COMBINER)?;

        let xml = xml_marks(settings)?;
        let input = match &xml {
            Some(marks) => InputFormat::Delimited(marks.end.clone()),
            None => InputFormat::from_settings(settings)?,
        };
        let input_class = stock_class(settings.get(InputFormat::KEY).unwrap_or("lines"));
        let is_plain_text = xml.is_none() && matches!(input_class, "lines" | "TextInputFormat");
        let keys_are_offsets = mapper == Stage::Identity && !input.has_keys() && xml.is_none();

        let map_output = splitter(settings, "map")?;
        Ok(Self {
            reduces: if no_reducer { 0 } else { settings.parse(keys::REDUCES)?.unwrap_or(1) },
            pack: settings.flag("stream.input.pack")?.unwrap_or(input_class == "CombineTextInputFormat"),
            line_limit: settings
                .parse("mapreduce.input.linerecordreader.line.maxlength")?
                .filter(|_| input.is_text()),
            output: OutputOptions::from_settings(settings)?.or_text_for_sample(settings),
            map_input: match joiner(settings, "map")? {
                Joiner::Both(_) if settings.flag("stream.map.input.ignoreKey")?.unwrap_or(is_plain_text) => {
                    Joiner::Value
                }
                joiner => joiner,
            },
            reduce_input: match (joiner(settings, "reduce")?, &map_output) {
                // What Java prints for the value that a key-only mapper did not give.
                (Joiner::Both(separator), Splitter::KeyOnly) => {
                    Joiner::Both([&separator[..], b"(null)"].concat())
                }
                (joiner, _) => joiner,
            },
            map_output,
            reduce_output: splitter(settings, "reduce")?,
            hash: hash(settings, keys_are_offsets)?,
            order: order(settings, keys_are_offsets)?,
            exit_status_counts: settings.flag("stream.non.zero.exit.is.failure")?.unwrap_or(true),
            combiner: if reducer == Stage::Aggregate { Stage::Aggregate } else { combiner },
            mapper,
            reducer,
            input,
            xml,
        })
    }
}

fn stage(settings: &Settings, role: &str, key: &str) -> Result<Stage> {
    let Some(text) = settings.get(key) else { return Ok(Stage::Identity) };
    let refuse = |reason| Err(Error::invalid(format!("{role} `{text}'"), reason));
    match (role, stock_class(text)) {
        ("mapper", "IdentityMapper") | ("combiner" | "reducer", "IdentityReducer") => Ok(Stage::Identity),
        ("combiner", "ValueAggregatorCombiner") | ("reducer", "ValueAggregatorReducer") => {
            Ok(Stage::Aggregate)
        }
        ("reducer", name) if name.eq_ignore_ascii_case("aggregate") => Ok(Stage::Aggregate),
        _ if is_java_class(text) => refuse("Quern does not run this Java class; see docs/porting.md"),
        _ if split_words(text).is_empty() => refuse("it is empty"),
        _ => Ok(Stage::Command(text.into())),
    }
}

/// `com.example.Mapper`, unlike `mapper.py`, `Mapper.R` or `a.b.R`.
fn is_java_class(text: &str) -> bool {
    let is_identifier =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_$".contains(c));
    let Some((package, class)) = text.rsplit_once('.') else { return false };
    let is_class = class.starts_with(char::is_uppercase) && class.contains(char::is_lowercase);
    is_class && package.contains('.') && text.split('.').all(is_identifier)
}

/// Whether one end of a pipe carries keys alone.
fn is_key_only(settings: &Settings, key: &str) -> Result<bool> {
    match settings.get(key).unwrap_or_default().to_ascii_lowercase().as_str() {
        "rawbytes" | "typedbytes" => Err(refuse(key, settings, "only text and keyonlytext are supported")),
        id => Ok(id == "keyonlytext"),
    }
}

/// Hadoop drops an empty setting on its way to the tasks.
fn separator<'a>(settings: &'a Settings, key: &str) -> &'a [u8] {
    settings.get(key).filter(|text| !text.is_empty()).unwrap_or("\t").as_bytes()
}

fn joiner(settings: &Settings, phase: &str) -> Result<Joiner> {
    if is_key_only(settings, &format!("stream.{phase}.input"))? {
        return Ok(Joiner::Key);
    }
    Ok(Joiner::Both(separator(settings, &format!("stream.{phase}.input.field.separator")).into()))
}

fn splitter(settings: &Settings, phase: &str) -> Result<Splitter> {
    if is_key_only(settings, &format!("stream.{phase}.output"))? {
        return Ok(Splitter::KeyOnly);
    }
    let fields =
        settings.parse(&format!("stream.num.{phase}.output.key.fields"))?.map_or(1, NonZeroUsize::get);
    Ok(match separator(settings, &format!("stream.{phase}.output.field.separator")) {
        &[byte] if fields == 1 => Splitter::FirstByte(byte),
        separator => Splitter::Nth(Box::new(Finder::new(separator).into_owned()), fields),
    })
}

fn key_fields(settings: &Settings, options: Option<&str>) -> Result<Option<KeyFields>> {
    KeyFields::parse(
        options.unwrap_or_default(),
        separator(settings, "mapreduce.map.output.key.field.separator"),
    )
}

fn hash(settings: &Settings, keys_are_offsets: bool) -> Result<HadoopHash> {
    let class = settings.get(keys::PARTITIONER).unwrap_or("HashPartitioner");
    match stock_class(class) {
        "HashPartitioner" if keys_are_offsets => Ok(HadoopHash::Offset),
        "HashPartitioner" => Ok(HadoopHash::Text),
        "KeyFieldBasedPartitioner" => {
            let leading = settings.parse::<u32>("num.key.fields.for.partition")?;
            let leading =
                leading.map(|count| if count == 0 { String::new() } else { format!("-k1,{count}") });
            let options = leading.as_deref().or(settings.get("mapreduce.partition.keypartitioner.options"));
            Ok(HadoopHash::Fields(key_fields(settings, options)?.map(Box::new)))
        }
        _ => Err(Error::invalid(
            format!("partitioner {class}"),
            "Quern has HashPartitioner and KeyFieldBasedPartitioner",
        )),
    }
}

fn order(settings: &Settings, keys_are_offsets: bool) -> Result<Option<KeyFields>> {
    let key = "mapreduce.job.output.key.comparator.class";
    match settings.get(key).map(stock_class) {
        None if keys_are_offsets => key_fields(settings, Some("-n")),
        None | Some("Text$Comparator") => Ok(None),
        Some("KeyFieldBasedComparator") => {
            key_fields(settings, settings.get("mapreduce.partition.keycomparator.options"))
        }
        Some(_) => Err(refuse(key, settings, "the only comparator is KeyFieldBasedComparator")),
    }
}

fn xml_marks(settings: &Settings) -> Result<Option<XmlMarks>> {
    let option =
        |name| settings.get(&format!("{}{name}", keys::READER_PREFIX)).filter(|text| !text.is_empty());
    let Some(class) = option("class") else { return Ok(None) };
    let refuse = |reason| Err(Error::invalid(format!("input reader {class}"), reason));
    match (stock_class(class), option("begin"), option("end")) {
        _ if option("slowmatch") == Some("true") => refuse("slowmatch is not supported"),
        ("StreamXmlRecordReader", Some(begin), Some(end)) if begin.contains(end) => {
            refuse("begin must not contain end")
        }
        ("StreamXmlRecordReader", Some(begin), Some(end)) => {
            Ok(Some(XmlMarks { begin: begin.into(), end: end.into() }))
        }
        _ => refuse("the only reader is StreamXmlRecordReader,begin=TEXT,end=TEXT"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(key: &str, value: &str) -> Result<Config> {
        Config::new(&Settings([(key.into(), value.into())].into()))
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (key, value) in [
            (keys::MAPPER, "com.example.Tokenizer"),
            (keys::REDUCER, "org.apache.hadoop.mapred.lib.LongSumReducer"),
            (keys::PARTITIONER, "com.example.HashPartitioner"),
            (InputFormat::KEY, "org.apache.avro.mapred.AvroAsTextInputFormat"),
            (OutputOptions::FORMAT_KEY, "org.apache.hadoop.mapred.MapFileOutputFormat"),
            ("mapreduce.job.output.group.comparator.class", "com.example.ByUser"),
            ("mapreduce.map.failures.maxpercent", "5"),
            ("mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs", "true"),
            ("stream.map.output", "typedbytes"),
            ("stream.num.map.output.key.fields", "two"),
        ] {
            let error = config(key, value).err().expect(key).to_string();
            assert!(error.contains(value), "{error}");
        }
    }

    #[test]
    fn scripts_with_dots_are_not_taken_for_classes() {
        for script in ["map.py", "Map.R", "step.one.R", "step.one.py", "java com.example.Main"] {
            assert_eq!(config(keys::MAPPER, script).unwrap().mapper, Stage::Command(script.into()));
        }
    }
}
