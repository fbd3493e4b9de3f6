//! Any input, at any split size, memory budget and reducer count, gives what a plain model gives.

use std::collections::BTreeMap;

use mapreduce::output::{OutputOptions, RecordWriter};
use mapreduce::raw::{Collector, Combiner, MapInput, MapOutput, Program, Sorted, Task};
use mapreduce::testing::{Output, Test};
use mapreduce::{
    Context, Identity, InputFormat, Job, Mapper, Record, Reducer, Result, Values, hash_partition,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::BUDGET;

type Bytes = Vec<u8>;

/// Lines of a key, a tab and the line's number, and how to run a job on them.
#[derive(Debug)]
struct Case {
    keys: Vec<String>,
    splits: u64,
    budget: usize,
    reducers: u32,
}

/// Keys that tie, end and differ on both sides of every boundary between symbols and tags.
fn key() -> impl Strategy<Value = String> {
    let stem = prop::sample::select(&[0, 0, 1, 5, 6, 7, 13, 14, 15, 27, 34, 40, 200][..]);
    (stem, prop::collection::vec(prop::sample::select(&['\0', 'a', 'k', 'é'][..]), 0..5))
        .prop_map(|(stem, tail)| std::iter::repeat_n('k', stem).chain(tail).collect())
}

fn case() -> impl Strategy<Value = Case> {
    let keys = prop_oneof![prop::collection::vec(key(), 0..30), prop::collection::vec(key(), 0..600)];
    let budget = prop_oneof![0..600_usize, 600..20_000_usize, Just(1 << 20)];
    (keys, 1..20_u64, budget, 1..6_u32).prop_map(|(keys, splits, budget, reducers)| Case {
        keys,
        splits,
        budget,
        reducers,
    })
}

impl Case {
    fn test(&self) -> Test {
        let text: String =
            self.keys.iter().enumerate().map(|(number, key)| format!("{key}\t{number}\n")).collect();
        let split_size = text.len() as u64 / self.splits + 1;
        let test = Test::new().input("in", text).set(InputFormat::KEY, "key-value");
        test.split_size(split_size).set(BUDGET, self.budget).reducers(self.reducers)
    }

    /// Each key's line numbers, in order.
    fn groups(&self) -> BTreeMap<&str, Vec<String>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (number, key) in self.keys.iter().enumerate() {
            groups.entry(key.as_str()).or_default().push(number.to_string());
        }
        groups
    }

    /// Checks that each part holds, for each key that hashes to it, the key and its `summary`.
    fn check_hashed(&self, output: &Output, summary: impl Fn(&[String]) -> String) {
        let mut expected = vec![String::new(); self.reducers as usize];
        for (key, numbers) in self.groups() {
            expected[hash_partition(key, self.reducers) as usize] +=
                &format!("{key}\t{}\n", summary(&numbers));
        }
        assert_eq!(output.parts().map(String::from_utf8_lossy).collect::<Vec<_>>(), expected);
    }

    fn check_all(&self) {
        let test = self.test();
        let sorted = test.run(|_| Ok(Job::<Bytes, Bytes>::new(Identity).total_order())).unwrap();
        let lines = |(key, numbers): (&str, Vec<String>)| {
            numbers.iter().map(|n| format!("{key}\t{n}\n")).collect::<String>()
        };
        assert_eq!(sorted.text(), self.groups().into_iter().map(lines).collect::<String>());

        let firsts = test.run(|_| Ok(Job::new(Identity).reduce(FirstTwo))).unwrap();
        self.check_hashed(&firsts, |numbers| numbers[..numbers.len().min(2)].concat());

        // Joining is associative and not commutative, so it shows any change of order.
        let join = |all: &mut String, more: String| *all += &format!(",{more}");
        let joined = test.run(|_| Ok(Job::<Bytes, String>::new(Identity).combine(join))).unwrap();
        self.check_hashed(&joined, |numbers| numbers.join(","));

        let counted = test.run(|_| Ok(Job::new(Ones).combine(|total, count| *total += count))).unwrap();
        self.check_hashed(&counted, |numbers| numbers.len().to_string());
    }
}

struct Ones;

impl Mapper<Bytes, u64> for Ones {
    fn map(&mut self, record: Record, cx: &mut Context<Bytes, u64>) -> Result<()> {
        cx.emit(record.key, 1)
    }
}

/// Leaves most values unread.
struct FirstTwo;

impl Reducer<Bytes, String> for FirstTwo {
    fn reduce(
        &mut self,
        key: &Bytes,
        values: &mut Values<Bytes, String>,
        cx: &mut Context<Bytes, String>,
    ) -> Result<()> {
        cx.emit(key, values.take(2).collect::<String>())
    }
}

/// Counts keys without regard to a mark that the mapper adds and its combiner takes off.
struct Unmarking;

const MARK: u8 = b'!';

impl Program for Unmarking {
    fn input_format(&self, _: usize) -> InputFormat {
        InputFormat::KeyValueLines { separator: b'\t' }
    }

    fn output(&self) -> OutputOptions {
        OutputOptions::default()
    }

    fn combiner(&self) -> Option<Box<dyn Combiner>> {
        Some(Box::new(Unmarking))
    }

    fn map(&mut self, _: &Task, input: &mut MapInput, out: MapOutput<'_>) -> Result<()> {
        let MapOutput::Shuffle(out) = out else { unreachable!("the job has reducers") };
        while let Some(block) = input.next_block()? {
            block.records().try_for_each(|record| out.emit(&[record.key, &[MARK]].concat(), b""))?;
        }
        Ok(())
    }

    fn reduce(&mut self, _: &Task, input: &mut Sorted<'_>, out: &mut RecordWriter) -> Result<()> {
        while let Some(key) = input.peek().map(|(key, _)| key.to_vec()) {
            let mut count = 0;
            while count == 0 || input.repeats_key() {
                count += 1;
                input.advance()?;
            }
            out.write(&key, count.to_string().as_bytes())?;
        }
        Ok(())
    }
}

impl Combiner for Unmarking {
    fn combine(&mut self, _: &Task, input: &mut Sorted<'_>, out: &mut Collector) -> Result<()> {
        while let Some((key, value)) = input.peek() {
            out.emit(key.strip_suffix(&[MARK]).unwrap(), value)?;
            input.advance()?;
        }
        Ok(())
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(32) })]

    #[test]
    fn sorting_grouping_and_folding_equal_the_model(case in case()) {
        case.check_all();
    }

    #[test]
    fn a_combiner_may_change_keys(mut case in case()) {
        // A record larger than the buffer would pass the combiner by.
        case.budget += 1000;
        let output = case.test().run_program(&|_| Ok(Box::new(Unmarking))).unwrap();
        case.check_hashed(&output, |numbers| numbers.len().to_string());
    }
}

#[test]
fn distinct_keys_overflow_the_table_and_runs_span_many_blocks() {
    let key = |n: u64| format!("{}{}", "shared/".repeat(n as usize % 4), n * 7919 % 20_011);
    for budget in [128 << 10, 64 << 20] {
        Case { keys: (0..25_000).map(key).collect(), splits: 2, budget, reducers: 2 }.check_all();
    }
}

#[test]
fn one_hot_key_and_keys_larger_than_memory() {
    let mut keys = vec!["hot".to_owned(); 20_000];
    for (place, last) in [(0, 'b'), (7000, 'a'), (19_999, 'b')] {
        keys[place] = format!("{}{last}", "h".repeat(100_000));
    }
    Case { keys, splits: 3, budget: 32 << 10, reducers: 2 }.check_all();
}

#[test]
fn a_table_that_folds_nothing_is_bypassed_and_then_tried_again() {
    // Enough distinct keys to fail the first review and outlast most of the bypass; then one key over and over.
    let keys = (0..150_000).map(|n| if n < 70_000 { n.to_string() } else { "hot".to_owned() }).collect();
    let case = Case { keys, splits: 1, budget: 64 << 20, reducers: 1 };
    let join = |all: &mut Bytes, more: Bytes| all.extend(more);
    let output = case.test().run(|_| Ok(Job::<Bytes, Bytes>::new(Identity).combine(join))).unwrap();
    case.check_hashed(&output, |numbers| numbers.concat());
    let shuffled = output.counters.get("Map-Reduce Framework", "Map output records");
    assert!((71_000..80_000).contains(&shuffled), "{shuffled}");
}
