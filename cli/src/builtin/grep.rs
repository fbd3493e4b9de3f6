//! `grep`: the lines that match a pattern.

use mapreduce::{Context, Job, Mapper, Result, Settings};

use super::pattern::Pattern;

pub fn job(settings: &Settings) -> Result<Job<Vec<u8>, ()>> {
    Ok(Job::new(Grep(Pattern::from_settings(settings)?)).map_only())
}

struct Grep(Pattern);

impl Mapper<Vec<u8>, ()> for Grep {
    fn run(&mut self, cx: &mut Context<Vec<u8>, ()>) -> Result<()> {
        let mut scratch = Vec::new();
        while let Some(block) = cx.next_block()? {
            self.0.each_line(block.text(&mut scratch), |line| cx.emit(line, ()))?;
        }
        Ok(())
    }
}
