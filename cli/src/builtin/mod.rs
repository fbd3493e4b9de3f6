//! The jobs inside `dfs`. They use only the public API of `mapreduce`, as a user's own job does.

mod count;
mod grep;
mod index;
mod pattern;
pub mod plan;
mod sumlong;
mod wordcount;

use std::process::ExitCode;

use mapreduce::raw::Program;
use mapreduce::{Identity, Job, Result, Settings};

/// `dfs task NAME`: the process that plans a built-in job or runs its tasks.
pub fn serve(name: &str) -> ExitCode {
    mapreduce::raw::serve(|settings| program(name, settings))
}

fn program(name: &str, settings: &Settings) -> Result<Box<dyn Program>> {
    match name {
        "wordcount" => wordcount::job().build(settings),
        "sort" => Job::<Vec<u8>, ()>::new(Identity).total_order().build(settings),
        "grep" => grep::job(settings)?.build(settings),
        "count" => count::job(settings)?.build(settings),
        "sumlong" => sumlong::job().build(settings),
        "index" => index::job().build(settings),
        "stream" => Ok(mapreduce::streaming::program(settings)?),
        crate::sync::job::NAME => Ok(Box::new(crate::sync::job::Copier)),
        _ => {
            let known = "the built-in jobs are wordcount, sort, grep, count, sumlong and index";
            let reason = format!("{known}; for a program of your own, write ./{name}");
            Err(proto::Error::invalid(format!("job {name}"), reason).into())
        }
    }
}
