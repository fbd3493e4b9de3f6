//! Planning and reading together, against plain models.

use std::fs;
use std::sync::Arc;

use bytes::Bytes;
use client::{LocalStorage, Storage};
use proptest::prelude::*;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::cutter::{Cutter, Window};
use super::framing::Framing;
use super::*;
use crate::codec::{Codec, Encoder, binary};
use crate::output::{OutputFormat, OutputOptions, RecordWriter};

/// The values of `data`, cut into splits and delivered in buffers of these sizes.
fn values(data: &[u8], format: &InputFormat, split: usize, buffer: usize) -> Vec<Vec<u8>> {
    let framing = Framing::of(format, None);
    let mut values = Vec::new();
    for start in (0..data.len()).step_by(split) {
        let end = Some(start + split).filter(|&end| end < data.len());
        let window =
            Window { after: (start > 0).then_some(start as u64), through: end.map(|end| end as u64) };
        let offset = window.first_needed(framing);
        let buffers: Vec<_> = data[offset as usize..].chunks(buffer).map(Bytes::copy_from_slice).collect();
        let mut cutter = Cutter::new(Box::new(buffers.into_iter()), offset, window);
        while let Some((_, run)) = cutter.next(framing).unwrap() {
            values.extend(Block::new("", format.clone(), run).records().map(|record| record.value.to_vec()));
        }
    }
    values
}

fn terminated(text: &str, terminator: &str) -> Vec<Vec<u8>> {
    text.split_terminator(terminator).map(Vec::from).collect()
}

#[test]
fn crlf_is_one_line_end_at_every_split_and_buffer_size() {
    for (split, buffer) in (1..=12).flat_map(|split| (1..=12).map(move |buffer| (split, buffer))) {
        assert_eq!(values(b"ab\r\ncd\r\nef\r\n", &InputFormat::Lines, split, buffer), [b"ab", b"cd", b"ef"]);
    }
}

proptest! {
    #[test]
    fn lines_are_read_once(text in "(a|\r|\n|b{70}){0,40}", split in 1..200_usize, buffer in 1..300_usize) {
        let model = terminated(&text.replace("\r\n", "\n").replace('\r', "\n"), "\n");
        prop_assert_eq!(values(text.as_bytes(), &InputFormat::Lines, split, buffer), model);
    }

    #[test]
    fn delimiters_that_overlap_themselves_are_found_once(
        text in "[ab]{0,60}", delimiter in "[ab]{1,4}", split in 1..20_usize, buffer in 1..20_usize,
    ) {
        let format = InputFormat::Delimited(delimiter.clone().into());
        prop_assert_eq!(values(text.as_bytes(), &format, split, buffer), terminated(&text, &delimiter));
    }

    #[test]
    fn fixed_records_are_read_once(length in 1..9_usize, count in 0..20_usize, split in 1..30_usize, buffer in 1..30_usize) {
        let data: Vec<u8> = (0..length * count).map(|byte| byte as u8).collect();
        let model: Vec<_> = data.chunks(length).collect();
        prop_assert_eq!(values(&data, &InputFormat::FixedLength(length), split, buffer), model);
    }

    #[test]
    fn slices_of_a_block_keep_records_and_offsets(text in "[a\r\n]{0,30}", from in 0..8_u64, count in 0..8_u64) {
        let block = Block::new("", InputFormat::Lines, text);
        let expected: Vec<_> = block.records().skip(from as usize).take(count as usize).collect();
        let slice = block.slice(from..from + count);
        prop_assert_eq!(slice.count(), expected.len() as u64);
        prop_assert_eq!(slice.records().collect::<Vec<_>>(), expected);
    }
}

/// Local files, and a planner and reader over them.
struct Files {
    dir: TempDir,
    runtime: Runtime,
    storage: Arc<dyn Storage>,
}

impl Files {
    fn new(files: &[(&str, &[u8])]) -> Self {
        let dir = TempDir::new().unwrap();
        for (name, contents) in files {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        Self { dir, runtime: Runtime::new().unwrap(), storage: Arc::new(LocalStorage) }
    }

    fn plan(&self, pattern: &str, format: InputFormat, options: PlanOptions) -> proto::Result<Vec<Split>> {
        let input = Input { paths: vec![format!("{}/{pattern}", self.dir.path().display())], format };
        Ok(self.runtime.block_on(plan(self.storage.clone(), &[input], &options))?.splits)
    }

    fn text_of(&self, split: &Split) -> proto::Result<Vec<u8>> {
        let split = Split::decode(&split.encode()?.payload)?;
        let mut reader = SplitReader::open(self.storage.clone(), self.runtime.handle().clone(), split);
        let mut text = Vec::new();
        while let Some(block) = reader.next_block()? {
            text.extend(block.text(&mut Vec::new()));
        }
        Ok(text)
    }

    fn read(&self, pattern: &str, format: InputFormat, split_size: Option<u64>) -> proto::Result<Vec<u8>> {
        let splits =
            self.plan(pattern, format, PlanOptions { split_size, pack: true, ..Default::default() })?;
        Ok(splits.iter().map(|split| self.text_of(split)).collect::<proto::Result<Vec<_>>>()?.concat())
    }

    fn lines(&self, pattern: &str) -> proto::Result<Vec<u8>> {
        self.read(pattern, InputFormat::Lines, None)
    }
}

fn compress(codec: Codec, data: &[u8]) -> Vec<u8> {
    let mut encoder = Encoder::new(codec, Vec::new()).unwrap();
    encoder.compress(data).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_line_longer_than_many_splits_stays_whole() {
    let text = format!("a\n{}\nb\n", "x".repeat(5000));
    let files = Files::new(&[("in", text.as_bytes())]);
    assert_eq!(files.read("in", InputFormat::Lines, Some(1024)).unwrap(), text.as_bytes());
}

#[test]
fn a_record_past_the_limit_is_refused() {
    let buffers = vec![Bytes::from(vec![b'x'; 16 << 20]); MAX_RECORD_BYTES / (16 << 20) + 1];
    let error = Cutter::new(Box::new(buffers.into_iter()), 0, Window::ALL).next(Framing::Lines).unwrap_err();
    assert_eq!(error.to_string(), "a record is longer than 256 MiB");
}

#[test]
fn packed_files_keep_their_lines_apart() {
    let files = Files::new(&[("a", b"one"), ("b", b""), ("c", b"two\n")]);
    assert_eq!(
        files.plan("", InputFormat::Lines, PlanOptions { pack: true, ..Default::default() }).unwrap().len(),
        1
    );
    assert_eq!(files.lines("").unwrap(), b"one\ntwo\n");
}

#[test]
fn hidden_names_are_read_only_when_named() {
    let files = Files::new(&[("d/_logs/x", b"0"), ("d/.crc", b"1"), ("d/a [1]", b"2"), ("d/sub/b", b"3")]);
    assert_eq!(files.lines("d").unwrap(), b"2\n3\n");
    assert_eq!(files.lines("d/*").unwrap(), b"2\n3\n");
    assert_eq!(files.lines("d/_logs").unwrap(), b"0\n");
    assert_eq!(files.lines("*/.crc").unwrap(), b"1\n");
    assert_eq!(files.lines("d/a [1]").unwrap(), b"2\n");
    assert!(files.lines("d/none").unwrap_err().is_not_found());
    assert!(files.lines("d/_*").unwrap_err().to_string().contains("matches 0 files"));
}

#[test]
fn without_packing_the_splits_are_hadoops() {
    let files = Files::new(&[("a", b""), ("b", &[b'\n'; 105]), ("c", &[b'\n'; 195])]);
    let splits =
        files.plan("", InputFormat::Lines, PlanOptions { maps: Some(3), ..Default::default() }).unwrap();
    let ranges: Vec<_> = splits.iter().map(|split| split.pieces[0].range()).collect();
    assert_eq!(ranges, [0..105, 0..100, 100..195, 0..0]);
}

#[test]
fn joined_members_read_as_one_stream() {
    for codec in Codec::ALL {
        let members: Vec<_> =
            (0..500).map(|n| if n == 7 { "half".into() } else { format!("{n}\n") }).collect();
        let stored: Vec<_> = members.iter().flat_map(|member| compress(codec, member.as_bytes())).collect();
        let files = Files::new(&[(&format!("a{}", codec.extension().to_uppercase()), &stored)]);
        assert_eq!(
            files.read("", InputFormat::Lines, Some(100)).unwrap(),
            members.concat().as_bytes(),
            "{codec:?}"
        );
    }
}

#[test]
fn empty_compressed_files_hold_no_records() {
    let (three, nothing) = (compress(Codec::Gzip, b"1\n2\n3\n"), compress(Codec::Gzip, b""));
    let files = Files::new(&[("a.gz", &three), ("b.gz", b""), ("c.gz", &nothing)]);
    let splits = files.plan("", InputFormat::Lines, PlanOptions::default()).unwrap();
    assert_eq!(
        splits.iter().flat_map(|split| files.text_of(split).unwrap()).collect::<Vec<_>>(),
        b"1\n2\n3\n"
    );
}

#[test]
fn damaged_and_unknown_compression_is_refused_by_name() {
    for codec in Codec::ALL {
        let whole = compress(codec, "some words\n".repeat(50).as_bytes());
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 0x10;
        let name = format!("bad{}", codec.extension());
        for stored in [&whole[..whole.len() - 3], &flipped, b"plain text\n"] {
            let error = Files::new(&[(&name, stored)]).lines("").unwrap_err();
            assert!(error.to_string().contains(&name), "{error}");
        }
    }
    assert!(Files::new(&[("a.snappy", b"x")]).lines("").unwrap_err().to_string().contains("a.snappy"));
}

#[test]
fn marked_text_reads_as_its_plain_twin() {
    let units = || "\u{feff}fig\r\nfïg\r\n".encode_utf16();
    let little: Vec<_> = units().flat_map(u16::to_le_bytes).collect();
    let big: Vec<_> = units().flat_map(u16::to_be_bytes).collect();
    for stored in ["\u{feff}fig\nfïg".as_bytes(), &little, &big] {
        let files = Files::new(&[("plain", stored), ("packed.gz", &compress(Codec::Gzip, stored))]);
        for (name, format) in [
            ("plain", InputFormat::Lines),
            ("packed.gz", InputFormat::Lines),
            ("plain", InputFormat::NLines(1)),
        ] {
            assert_eq!(files.read(name, format, Some(2)).unwrap(), "fig\nfïg\n".as_bytes());
        }
    }
    assert_eq!(Files::new(&[("latin", b"n\xE9\n")]).lines("").unwrap(), b"n\xE9\n");
}

#[test]
fn n_lines_go_to_each_task() {
    let files = Files::new(&[("a", b"\nb\r\nc\nd\ne"), ("empty", b"")]);
    let tasks = |lines| {
        let splits =
            files.plan("", InputFormat::NLines(lines), PlanOptions { pack: true, ..Default::default() });
        splits
            .unwrap()
            .iter()
            .map(|split| String::from_utf8(files.text_of(split).unwrap()).unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(tasks(1), ["\n", "b\n", "c\n", "d\n", "e\n"]);
    assert_eq!(tasks(2), ["\nb\n", "c\nd\n", "e\n"]);
}

#[test]
fn keyed_formats_give_keys() {
    let files = Files::new(&[("a", b"k=v=w\nbare"), ("b", b"")]);
    assert_eq!(
        files.read("a", InputFormat::KeyValueLines { separator: b'=' }, None).unwrap(),
        b"k\tv=w\nbare\t\n"
    );
    let expected = format!("{0}/a\tk=v=w\nbare\n{0}/b\t\n", files.dir.path().display());
    assert_eq!(files.read("", InputFormat::WholeFile, Some(2)).unwrap(), expected.as_bytes());
    let error = files.read("a", InputFormat::FixedLength(4), None).unwrap_err().to_string();
    assert!(error.contains("/a from byte 8: it ends in the middle of a record"), "{error}");
}

#[test]
fn binary_files_split_anywhere_and_notice_damage() {
    let options = OutputOptions { format: OutputFormat::Binary, codec: None };
    let (mut writer, captured) = RecordWriter::in_memory(&options).unwrap();
    let mut expected = Vec::new();
    for n in 0..3000 {
        let (key, value) = (n.to_string(), [binary::FRAME_END, b"\n\0"].concat().repeat(n % 30));
        writer.write(key.as_bytes(), &value).unwrap();
        expected.extend([key.as_bytes(), b"\t", &value, b"\n"].concat());
    }
    writer.finish().unwrap();
    let stored = captured.take();
    let mut flipped = stored.clone();
    flipped[100_000] ^= 1;
    let files = Files::new(&[("good", &stored), ("flipped", &flipped), ("text", b"a\tb\n")]);
    assert!(files.read("good", InputFormat::Binary, Some(30_011)).unwrap() == expected);
    for name in ["flipped", "text"] {
        assert!(files.read(name, InputFormat::Binary, None).unwrap_err().to_string().contains(name));
    }
}

#[test]
fn a_sample_of_sorted_input_covers_its_range() {
    let text: String = (0..100_000).map(|n| format!("{n:05}\n")).collect();
    let files = Files::new(&[("a", text.as_bytes())]);
    for split_size in [100_000, 1_000_000] {
        let options = PlanOptions { split_size: Some(split_size), ..Default::default() };
        let splits = files.plan("", InputFormat::Lines, options).unwrap();
        let blocks = sample(&files.storage, files.runtime.handle(), &splits, 30_000).unwrap();
        let values: Vec<_> = blocks.iter().flat_map(Block::records).map(|record| record.value).collect();
        assert!((4000..6000).contains(&values.len()), "{}", values.len());
        assert!((&b"49000"[..]..&b"51000"[..]).contains(&values[values.len() / 2]));
    }
}

#[test]
fn cached_packs_outlast_a_new_file_and_notice_a_changed_one() {
    let files = Files::new(&[]);
    // Always with one modification time, as `cp -p`, `tar` and `rsync -t` can leave it.
    let write = |name: &str, contents: &str| {
        let path = files.dir.path().join(name);
        fs::write(&path, contents).unwrap();
        fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    };
    let settled_keys = |salt| {
        let options = PlanOptions {
            split_size: Some(40_000),
            pack: true,
            cache_salt: Some([salt; 32]),
            ..Default::default()
        };
        let splits = files.plan("", InputFormat::Lines, options).unwrap();
        splits.iter().map(|split| split.cache_key).collect::<Option<std::collections::HashSet<_>>>()
    };
    let keys = |salt| (0..10_000).find_map(|_| settled_keys(salt)).unwrap();
    (100..700).for_each(|name| write(&name.to_string(), "old\n"));
    let before = keys(0);
    assert!(before.len() > 30 && keys(1).is_disjoint(&before));
    write("000", "new\n");
    let after = keys(0);
    assert!(after.intersection(&before).count() > before.len() * 3 / 4);
    write("400", "odd\n");
    assert_eq!(keys(0).difference(&after).count(), 1);
}

#[test]
fn sequence_files_read_back_at_any_split_size() {
    let records = || (0..3000).map(|n| (n.to_string(), "v".repeat(n % 300)));
    let expected: String = records().map(|(key, value)| format!("{key}\t{value}\n")).collect();
    for codec in [None, Some(Codec::Deflate)] {
        let options = OutputOptions { format: OutputFormat::SequenceFile, codec };
        let (mut writer, captured) = RecordWriter::in_memory(&options).unwrap();
        records().for_each(|(key, value)| writer.write(key.as_bytes(), value.as_bytes()).unwrap());
        writer.finish().unwrap();
        let stored = captured.take();
        let files =
            Files::new(&[("good", &stored), ("short", &stored[..stored.len() - 1]), ("text", b"a\n")]);
        for split_size in [None, Some(stored.len() as u64 / 11)] {
            assert!(
                files.read("good", InputFormat::SequenceFile { hex_bytes: false }, split_size).unwrap()
                    == expected.as_bytes()
            );
        }
        for name in ["short", "text"] {
            assert!(
                files
                    .read(name, InputFormat::SequenceFile { hex_bytes: false }, None)
                    .unwrap_err()
                    .to_string()
                    .contains(name)
            );
        }
    }
}

#[test]
fn a_trial_run_reads_only_the_first_records() {
    let files = Files::new(&[("a", b"1\n2\n"), ("b", b"3\n4\n5\n"), ("c.gz", b"never opened")]);
    for pack in [false, true] {
        let splits =
            files.plan("", InputFormat::Lines, PlanOptions { sample: Some(3), pack, ..Default::default() });
        let mut texts: Vec<_> = splits.unwrap().iter().map(|split| files.text_of(split).unwrap()).collect();
        texts.sort();
        assert_eq!(texts.concat(), b"1\n2\n3\n");
    }
}
