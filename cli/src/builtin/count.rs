//! `count`: each text that a pattern captures, with the number of lines in which it is the first to match.

use mapreduce::{Context, Job, Mapper, Result, Settings};

use super::pattern::Pattern;

pub fn job(settings: &Settings) -> Result<Job<Vec<u8>, u64>> {
    Ok(Job::new(Captures(Pattern::from_settings(settings)?)).combine(|total, count| *total += count))
}

struct Captures(Pattern);

impl Mapper<Vec<u8>, u64> for Captures {
    fn run(&mut self, cx: &mut Context<Vec<u8>, u64>) -> Result<()> {
        let mut scratch = Vec::new();
        while let Some(block) = cx.next_block()? {
            self.0.each_capture(block.text(&mut scratch), |text| cx.emit(text, 1))?;
        }
        Ok(())
    }
}
