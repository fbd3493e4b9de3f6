//! Counts the visits to each URL, and keeps all the URLs of a host in one part: a custom partitioner.
//! Lines that are not URLs go to the named output `rejected`.
//!
//! ```text
//! dfs job run target/release/examples/urls_by_host --input /visits --output /by-host --reducers 4
//! ```

use mapreduce::{Context, Job, Mapper, Record, Result, hash_partition};

fn host(url: &str) -> Option<&str> {
    let authority = url.split_once("://")?.1.split(['/', '?', '#']).next()?;
    authority.rsplit('@').next()?.split(':').next().filter(|host| !host.is_empty())
}

struct Urls;

impl Mapper<String, u64> for Urls {
    fn map(&mut self, line: Record, cx: &mut Context<String, u64>) -> Result<()> {
        match line.text() {
            Ok(url) if host(url).is_some() => cx.emit(url, 1),
            _ => {
                cx.count("urls", "rejected", 1);
                cx.emit_to("rejected", line.value, ())
            }
        }
    }
}

fn main() -> std::process::ExitCode {
    mapreduce::main(|_| {
        let by_host =
            |url: &String, parts| hash_partition(host(url).unwrap_or_default().to_lowercase(), parts);
        Ok(Job::new(Urls).combine(|total, count| *total += count).partition(by_host))
    })
}
