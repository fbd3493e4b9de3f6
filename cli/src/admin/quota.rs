//! `dfs admin quota`.

use client::{Client, Storage};
use proto::namespace::{Change, Quota};
use proto::{Error, Result, units};

/// `None` is no limit.
#[derive(Clone, Copy)]
pub struct Limit(Option<u64>);

pub fn parse_names(text: &str) -> Result<Limit> {
    parse(text, |text| text.parse().map_err(|error| Error::invalid(format!("number `{text}'"), error)))
}

pub fn parse_space(text: &str) -> Result<Limit> {
    parse(text, units::parse_size)
}

fn parse(text: &str, number: fn(&str) -> Result<u64>) -> Result<Limit> {
    (text != "none").then(|| number(text)).transpose().map(Limit)
}

pub async fn set(client: &Client, path: &str, names: Option<Limit>, space: Option<Limit>) -> Result<()> {
    let path = client.resolve(path).await?;
    let old = client.summarize(&path).await?.quota;
    let quota = Quota {
        names: names.map_or(old.names, |Limit(names)| names),
        bytes: space.map_or(old.bytes, |Limit(bytes)| bytes),
    };
    client.apply(Change::SetQuota { path, quota }).await
}
