//! What a job's code can see and do.

use mapreduce::testing::Test;
use mapreduce::{
    Context, Data, Identity, InputFormat, Job, Mapper, OutputFormat, Record, Reducer, Result, Values,
};

use crate::BUDGET;

/// Turns `name number` into the key `(name, number)`.
struct Pairs;

impl Mapper<(String, i64), ()> for Pairs {
    fn map(&mut self, line: Record, cx: &mut Context<(String, i64), ()>) -> Result<()> {
        let (name, number) = line.text()?.split_once(' ').ok_or("no space")?;
        cx.emit((name, number.parse::<i64>()?), ())
    }
}

struct Listing;

impl Reducer<(String, i64), (), String, String> for Listing {
    fn reduce(
        &mut self,
        key: &(String, i64),
        values: &mut Values<(String, i64), ()>,
        cx: &mut Context<String, String>,
    ) -> Result<()> {
        let mut numbers = Vec::new();
        while let Some(((_, number), ())) = values.next_with_key()? {
            numbers.push(*number);
        }
        cx.emit(&key.0, format!("{numbers:?}"))
    }
}

const PAIRS: &str = "ab 10\na 300\nab -2\na 9\nab 9\nb 0\na -300\nab 9\n";

#[test]
fn a_secondary_sort_keeps_groups_whole_under_hash_and_ranges() {
    let expected = ["a\t[-300, 9, 300]", "ab\t[-2, 9, 9, 10]", "b\t[0]"];
    for reducers in 1..6 {
        let test = Test::new().input("in", PAIRS).split_size(10).set(BUDGET, 200).reducers(reducers);
        let ranged =
            test.run(|_| Ok(Job::new(Pairs).group_by_first().total_order().reduce(Listing))).unwrap();
        assert_eq!(ranged.text().lines().collect::<Vec<_>>(), expected);

        let hashed = test.run(|_| Ok(Job::new(Pairs).group_by_first().reduce(Listing))).unwrap().text();
        let mut lines: Vec<_> = hashed.lines().collect();
        lines.sort_unstable();
        assert_eq!(lines, expected);
    }
}

#[test]
fn a_partitioner_chooses_the_part_and_must_stay_in_range() {
    let test = Test::new().input("in", PAIRS);
    let job = |_: &_| Ok(Job::new(Pairs).partition(|(_, number), _| if *number < 0 { 2 } else { 0 }));
    assert_eq!(test.clone().reducers(3).run(job).unwrap().files["part-00002"], b"a\t-300\nab\t-2\n");
    let error = test.reducers(2).run(job).unwrap_err();
    assert_eq!(error.to_string(), "the partitioner chose partition 2, but the job has only 2");
}

#[test]
fn sampled_ranges_are_even_on_sorted_input() {
    let text: String = (0..40_000).map(|n| format!("https://example.org/{n:06}\n")).collect();
    let output =
        Test::new().input("in", text).reducers(4).run(|_| Ok(Job::<String, ()>::new(Identity).total_order()));
    for part in output.unwrap().parts() {
        assert!((9_000..11_000).contains(&(part.len() / 27)), "{} lines", part.len() / 27);
    }
}

struct Witness;

impl Mapper<String, u64> for Witness {
    fn setup(&mut self, cx: &mut Context<String, u64>) -> Result<()> {
        cx.emit(cx.settings().get("greeting").unwrap().to_owned(), 0)
    }

    fn map(&mut self, line: Record, cx: &mut Context<String, u64>) -> Result<()> {
        cx.count("lines", "seen", 1);
        match line.text()?.strip_prefix('>') {
            Some(name) => cx.emit_to(name, line.offset, ()),
            None => cx.emit(cx.file().rsplit('/').next().unwrap().to_owned(), cx.offset()),
        }
    }

    fn cleanup(&mut self, cx: &mut Context<String, u64>) -> Result<()> {
        cx.emit("bye", 0)
    }
}

#[test]
fn a_mapper_sees_its_settings_file_and_offset_and_writes_named_outputs() {
    let test = Test::new().input("one", "x\r\n>odd\ny").input("two", "z\n").set("greeting", "hi");
    let output = test.run(|_| Ok(Job::new(Witness).map_only())).unwrap();
    assert_eq!(output.text(), "hi\t0\none\t0\none\t8\ntwo\t0\nbye\t0\n");
    assert_eq!(output.named("odd"), "3\n");
    assert_eq!(output.counters.get("lines", "seen"), 4);

    let reduced = test.run(|_| Ok(Job::new(Witness))).unwrap();
    assert_eq!(reduced.files.keys().collect::<Vec<_>>(), ["odd/part-m-00000", "part-00000"]);
}

#[test]
fn an_output_name_cannot_leave_the_output_or_hide_in_it() {
    for name in ["", "..", "a/b", "_SUCCESS", "part-00000"] {
        let test = Test::new().input("in", format!(">{name}")).set("greeting", "hi");
        let error = test.run(|_| Ok(Job::new(Witness))).unwrap_err().to_string();
        assert!(error.starts_with("invalid output name"), "{error}");
    }
}

struct Negated;

impl Mapper<(String, i64), ()> for Negated {
    fn map(&mut self, record: Record, cx: &mut Context<(String, i64), ()>) -> Result<()> {
        let (name, number) = <(String, i64)>::from_bytes(record.key)?;
        cx.emit((name, -number), ())
    }
}

#[test]
fn binary_output_feeds_one_of_two_mappers() {
    let first =
        Test::new().input("in", "a\0b 7\n").run(|_| Ok(Job::new(Pairs).output_format(OutputFormat::Binary)));
    let binary = Test::new().input("binary", first.unwrap().files["part-00000"].clone());
    let job = |_: &_| Ok(Job::new(Negated).input_format(InputFormat::Binary).and_input(Pairs));
    assert_eq!(binary.clone().input("text", "a 1\n").run(job).unwrap().text(), "a\t1\na\0b\t-7\n");
    assert!(binary.run(job).unwrap_err().to_string().contains("2 mappers"));
}

#[test]
fn a_value_that_cannot_be_decoded_fails_the_job_though_the_iterator_only_ends() {
    struct Counting;
    impl Reducer<String, String, String, usize> for Counting {
        fn reduce(
            &mut self,
            key: &String,
            values: &mut Values<String, String>,
            cx: &mut Context<String, usize>,
        ) -> Result<()> {
            cx.emit(key, values.count())
        }
    }
    let test = Test::new().input("in", b"k\tfine\nk\t\xE9\n").set(InputFormat::KEY, "key-value");
    let error = test.run(|_| Ok(Job::new(Identity).reduce(Counting))).unwrap_err();
    assert!(error.to_string().contains("String"), "{error}");
}

#[test]
fn values_by_reference_keep_nothing_of_the_one_before_and_end_with_their_key() {
    struct Joining;
    impl Reducer<String, String, String, String> for Joining {
        fn reduce(
            &mut self,
            key: &String,
            values: &mut Values<String, String>,
            cx: &mut Context<String, String>,
        ) -> Result<()> {
            let mut joined = String::new();
            while let Some(value) = values.next_ref()? {
                joined.extend([value, ";"]);
            }
            cx.emit(key, joined)
        }
    }
    let test = Test::new().input("in", "a\tlonger\nb\tz\na\t\na\tx\n").set(InputFormat::KEY, "key-value");
    let output = test.run(|_| Ok(Job::new(Identity).reduce(Joining))).unwrap();
    assert_eq!(output.text(), "a\tlonger;;x;\nb\tz;\n");
}

#[test]
fn a_map_can_be_limited_to_some_records() {
    let text: String = (0..200_000).map(|n| format!("{n:07}\n")).collect();
    let test = Test::new().input("in", text).split_size(1 << 30);
    let only = |range: &str| {
        let limited = test.clone().set("quern.replay.records", range);
        limited.run(|_| Ok(Job::<String, ()>::new(Identity).map_only())).unwrap().text()
    };
    assert_eq!(only("0..0"), "");
    assert_eq!(only("131071..131073"), "0131071\n0131072\n");
    assert_eq!(only("199999..300000"), "0199999\n");
}
