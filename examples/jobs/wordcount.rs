//! Counts words.
//!
//! ```text
//! dfs job run target/release/examples/wordcount --input /books --output /counts
//! ```

use mapreduce::{Context, Job, Mapper, Record, Result};

struct Words;

impl Mapper<Vec<u8>, u64> for Words {
    fn map(&mut self, line: Record, cx: &mut Context<Vec<u8>, u64>) -> Result<()> {
        mapreduce::words(line.value).try_for_each(|word| cx.emit(word, 1))
    }
}

fn main() -> std::process::ExitCode {
    mapreduce::main(|_| Ok(Job::new(Words).combine(|total, count| *total += count)))
}
