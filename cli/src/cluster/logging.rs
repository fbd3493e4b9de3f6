//! A server's log: JSON lines, to the standard error or to files that rotate.

use proto::{Error, Result, durable};
use tracing::Level;
use tracing_appender::rolling::{RollingFileAppender, Rotation};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

use super::settings::Settings;

/// Daily files to keep.
const KEPT_FILES: usize = 14;
/// Libraries that say too much at the usual level, and the most that each may say.
const TALKATIVE: [(&str, Level); 4] = [
    ("openraft", Level::ERROR),
    ("fjall", Level::WARN),
    ("lsm_tree", Level::WARN),
    ("hyper_util", Level::WARN),
];

pub fn start(settings: &Settings) -> Result<()> {
    let level = settings.log_level.as_deref().unwrap_or("info");
    let level: LevelFilter =
        level.parse().map_err(|error| Error::invalid(format!("log level `{level}'"), error))?;
    let mut filter = Targets::new().with_default(level);
    if level < LevelFilter::TRACE {
        filter = filter.with_targets(TALKATIVE);
    }
    let writer = match &settings.log_dir {
        Some(dir) => {
            durable::create_dir(dir)?;
            let roles: Vec<_> = settings.roles().iter().map(ToString::to_string).collect();
            let files = RollingFileAppender::builder()
                .rotation(Rotation::DAILY)
                .max_log_files(KEPT_FILES)
                .filename_prefix(roles.join("+"))
                .filename_suffix("log")
                .build(dir);
            BoxMakeWriter::new(files.map_err(|error| Error::invalid(dir.display(), error))?)
        }
        None => BoxMakeWriter::new(std::io::stderr),
    };
    let lines = tracing_subscriber::fmt::layer().json().flatten_event(true).with_current_span(false);
    // This also takes in what libraries say through the `log` crate.
    tracing_subscriber::registry().with(lines.with_writer(writer)).with(filter).init();
    Ok(())
}
