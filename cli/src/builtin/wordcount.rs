//! `wordcount`: each word, with the number of times that it occurs.

use mapreduce::{Context, Job, Mapper, Result, words};

pub fn job() -> Job<Vec<u8>, u64> {
    Job::new(Words).combine(|total, count| *total += count)
}

struct Words;

impl Mapper<Vec<u8>, u64> for Words {
    fn run(&mut self, cx: &mut Context<Vec<u8>, u64>) -> Result<()> {
        let mut scratch = Vec::new();
        while let Some(block) = cx.next_block()? {
            for word in words(block.text(&mut scratch)) {
                cx.emit(word, 1)?;
            }
        }
        Ok(())
    }
}
