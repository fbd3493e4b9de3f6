//! `sumlong`: the sum of the numbers under each key, from lines of a key, a tab and a number.

use mapreduce::{Context, Job, Mapper, Record, Reducer, Result, Values};

/// A 128-bit sum, as its high and low halves, so that the order of adding cannot decide whether it overflows.
type Sum = (i64, u64);

pub fn job() -> Job<Vec<u8>, Sum> {
    Job::new(Numbers).combine(|total, sum| *total = split(join(*total) + join(sum))).reduce(Totals)
}

fn split(sum: i128) -> Sum {
    ((sum >> 64) as i64, sum as u64)
}

fn join((high, low): Sum) -> i128 {
    i128::from(high) << 64 | i128::from(low)
}

struct Numbers;

impl Mapper<Vec<u8>, Sum> for Numbers {
    #[inline]
    fn map(&mut self, line: Record, cx: &mut Context<Vec<u8>, Sum>) -> Result<()> {
        let trimmed = line.value.trim_ascii_end();
        if trimmed.is_empty() {
            return Ok(());
        }
        let parsed = memchr::memrchr(b'\t', trimmed).and_then(|tab| {
            let number: i64 = str::from_utf8(trimmed[tab..].trim_ascii_start()).ok()?.parse().ok()?;
            Some((&trimmed[..tab], number))
        });
        let Some((key, number)) = parsed else {
            let (file, offset) = (cx.file(), line.offset);
            return Err(format!(
                "the line at byte {offset} of {file} is not a key, a tab and a 64-bit integer"
            )
            .into());
        };
        cx.emit(key, split(number.into()))
    }
}

struct Totals;

impl Reducer<Vec<u8>, Sum, Vec<u8>, String> for Totals {
    fn reduce(
        &mut self,
        key: &Vec<u8>,
        sums: &mut Values<Vec<u8>, Sum>,
        cx: &mut Context<Vec<u8>, String>,
    ) -> Result<()> {
        cx.emit(key, sums.map(join).sum::<i128>().to_string())
    }
}
