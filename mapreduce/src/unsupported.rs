//! Hadoop's settings that would change a result, a right or a limit, and that Quern does not honour.
//!
//! A job that sets one is refused by name. Hadoop's own default for a setting is accepted, so that a cluster's
//! whole configuration can be given with `-conf`.

use proto::job::Settings;
use proto::{Error, Result};

/// The values with which a setting has an effect.
#[derive(Clone, Copy)]
enum When {
    NotBlank,
    True,
    Positive,
    /// Hadoop spells "no limit" as -1.
    NotNegative,
}

/// Settings, when they are refused, and why.
type Rule = (&'static [&'static str], When, &'static str);

const FOR_ANY_JOB: &[Rule] = &[
    (
        &[
            "mapred.combiner.class",
            "mapred.map.runner.class",
            "mapred.mapper.class",
            "mapred.output.committer.class",
            "mapred.reducer.class",
            "mapreduce.input.pathFilter.class",
            "mapreduce.job.combine.class",
            "mapreduce.job.combiner.group.comparator.class",
            "mapreduce.job.map.class",
            "mapreduce.job.output.group.comparator.class",
            "mapreduce.job.reduce.class",
            "stream.io.identifier.resolver.class",
        ],
        When::NotBlank,
        "Quern does not run Java classes; see docs/porting.md",
    ),
    (
        &[
            "aggregate.max.num.unique.values",
            "mapreduce.job.end-notification.url",
            "mapreduce.job.node-label-expression",
        ],
        When::NotBlank,
        "it is not supported",
    ),
    (
        &[
            "mapreduce.map.failures.maxpercent",
            "mapreduce.map.skip.maxrecords",
            "mapreduce.reduce.failures.maxpercent",
            "mapreduce.reduce.skip.maxgroups",
        ],
        When::Positive,
        "it is not supported; use --skip-bad-records N",
    ),
    (&["mapreduce.input.fileinputformat.inputdir"], When::NotBlank, "name each input with the option for it"),
    (&["tmpfiles", "tmparchives"], When::NotBlank, "ship files with the options for them"),
    (
        &["mapreduce.job.credentials.json"],
        When::NotBlank,
        "a task has only its submitter's rights in this cluster",
    ),
    (&["mapreduce.job.encrypted-intermediate-data"], When::True, "workers do not encrypt their disks"),
    (
        &[
            "mapreduce.map.resource.memory",
            "mapreduce.map.resource.memory-mb",
            "mapreduce.reduce.resource.memory",
            "mapreduce.reduce.resource.memory-mb",
        ],
        When::NotBlank,
        "use mapreduce.map.memory.mb or mapreduce.reduce.memory.mb",
    ),
    (
        &["mapreduce.job.local-fs.single-disk-limit.bytes", "mapreduce.task.local-fs.write-limit.bytes"],
        When::NotNegative,
        "use quern.task.scratch.mb",
    ),
    (&["mapreduce.job.max.map"], When::NotNegative, "this limit is not supported"),
    (
        &[
            "mapreduce.job.cache.limit.max-resources",
            "mapreduce.job.cache.limit.max-resources-mb",
            "mapreduce.job.cache.limit.max-single-resource-mb",
        ],
        When::Positive,
        "the only limit on shipped files is a worker's --file-cache",
    ),
];

/// Hadoop ignores these unless `mapreduce.cluster.acls.enabled` is true.
const JOB_ACLS: Rule = (
    &["mapreduce.job.acl-modify-job", "mapreduce.job.acl-view-job"],
    When::NotBlank,
    "a job is open only to its owner and to administrators",
);

const STREAMING_ONLY: Rule = (
    &[
        "mapred.child.env",
        "mapreduce.input.linerecordreader.line.maxlength",
        "mapreduce.job.cache.archives",
        "mapreduce.job.cache.files",
        "mapreduce.job.output.key.comparator.class",
        "mapreduce.job.partitioner.class",
        "mapreduce.map.env",
        "mapreduce.reduce.env",
    ],
    When::NotBlank,
    "only a Streaming job honours it",
);

pub(crate) fn refuse_for_any_job(settings: &Settings) -> Result<()> {
    let key = "mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs";
    let is_recursive = settings.flag("mapreduce.input.fileinputformat.input.dir.recursive")? == Some(true);
    if settings.flag(key)? == Some(true) && !is_recursive {
        return Err(refuse(key, settings, "subdirectories are always read; choose the files with a glob"));
    }
    if settings.flag("mapreduce.cluster.acls.enabled")? == Some(true) {
        apply(&JOB_ACLS, settings)?;
    }
    FOR_ANY_JOB.iter().try_for_each(|rule| apply(rule, settings))
}

pub(crate) fn refuse_outside_streaming(settings: &Settings) -> Result<()> {
    let is_variable =
        |key: &&String| key.starts_with("mapreduce.map.env.") || key.starts_with("mapreduce.reduce.env.");
    match settings.0.keys().find(is_variable) {
        Some(key) => Err(refuse(key, settings, STREAMING_ONLY.2)),
        None => apply(&STREAMING_ONLY, settings),
    }
}

/// The value is left out where it may hold a secret.
pub(crate) fn refuse(key: &str, settings: &Settings, reason: &str) -> Error {
    let value = settings.get(key).filter(|_| !key.contains(".env") && !key.ends_with(".url"));
    Error::invalid(format!("setting {key}={}", value.unwrap_or("…")), reason)
}

fn apply(&(keys, when, reason): &Rule, settings: &Settings) -> Result<()> {
    for key in keys.iter().filter(|key| settings.get(key).is_some_and(|value| !value.trim().is_empty())) {
        let has_effect = match when {
            When::NotBlank => true,
            When::True => settings.flag(key)? == Some(true),
            When::Positive => settings.parse::<i64>(key)? > Some(0),
            When::NotNegative => settings.parse::<i64>(key)? >= Some(0),
        };
        if has_effect {
            return Err(refuse(key, settings, reason));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hadoops_default_is_accepted_and_a_value_with_an_effect_is_not() {
        for (key, default, other) in [
            ("mapreduce.job.node-label-expression", " ", "gpu"),
            ("mapreduce.job.encrypted-intermediate-data", "false", "TRUE"),
            ("mapreduce.job.cache.limit.max-resources", "0", "1"),
            ("mapreduce.job.max.map", "-1", "0"),
        ] {
            let check = |value: &str| refuse_for_any_job(&Settings([(key.into(), value.into())].into()));
            assert_eq!(check(default), Ok(()));
            assert!(check(other).unwrap_err().to_string().contains(key));
        }
    }

    #[test]
    fn a_job_acl_is_refused_only_where_hadoop_would_check_it() {
        let mut settings = Settings::default();
        settings.set("mapreduce.job.acl-view-job", "*");
        assert_eq!(refuse_for_any_job(&settings), Ok(()));
        settings.set("mapreduce.cluster.acls.enabled", true);
        assert!(refuse_for_any_job(&settings).is_err());
    }
}
