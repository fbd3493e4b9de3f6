//! Divides a job's input into splits.
//!
//! A split is a chunk, so that a task can run where its bytes are. A file that must be read from
//! its start is one split whatever its size, and small files are packed together. Without packing,
//! the splits and their order are the ones that Hadoop makes: a Streaming mapper can tell.

use std::cmp::Reverse;
use std::num::NonZeroU64;
use std::sync::Arc;

use client::{Storage, StoredFile};
use futures_util::{StreamExt, TryStreamExt, stream};
use proto::chunk::Extent;
use proto::job::{ContentHash, InputStamp, MAX_MAPS, keys};
use proto::task::PlanRequest;
use proto::units::{KIB, MIB};
use proto::{Error, IoContext, Result};
use tokio::runtime::Handle;

use super::cutter::Window;
use super::{InputFormat, Piece, Split, SplitReader, discover, identity, sample, source};
use crate::codec::Codec;
use crate::codec::sequence::Header;

/// The size of a pack of small files, and of a local file's splits: the usual chunk.
const FULL_SPLIT: u64 = 64 * MIB;
/// Below this many bytes, a second task takes longer to start than it saves.
const LEAST_WORTH_A_TASK: u64 = MIB;
/// The mean size of a pack when map output is cached. One changed file makes its pack run again.
const CACHED_PACK: u64 = 8 * MIB;
/// The smallest chunk size that a cluster can have. Shorter extents are merged.
const SMALLEST_CHUNK: u64 = 64 * KIB;
/// What opening a file costs, in bytes that could have been read meanwhile.
const FILE_COST: u64 = 8 * KIB;
/// How many times longer a compressed byte takes than a plain one.
const COMPRESSED_COST: u64 = 4;
/// Bytes in which a SequenceFile's header must end: one checksum block.
const HEADER_BYTES: u64 = 64 * KIB;
/// Paths that are expanded, or files that are looked into, at once.
const REQUESTS_AT_ONCE: usize = 32;

/// Files that one mapper reads in one format.
#[derive(Debug, Clone)]
pub struct Input {
    /// Files, directories and globs.
    pub paths: Vec<String>,
    /// How they divide into records.
    pub format: InputFormat,
}

/// What decides the size of splits.
#[derive(Debug, Clone, Default)]
pub struct PlanOptions {
    /// Exactly this many bytes, in place of every other rule.
    pub split_size: Option<u64>,
    /// The number of maps to aim for.
    pub maps: Option<u64>,
    /// The fewest bytes in a split of a large file.
    pub min_size: u64,
    /// Task slots in the cluster.
    pub slots: u64,
    /// Whether small files may share a task.
    pub pack: bool,
    /// Keeps only the input's first records, this many.
    pub sample: Option<u64>,
    /// Asks for cache keys, and goes into each.
    pub cache_salt: Option<ContentHash>,
}

impl PlanOptions {
    /// The options that a job's flags and settings ask for.
    pub fn new(request: &PlanRequest, pack: bool) -> Result<Self> {
        let number =
            |key| Ok::<_, Error>(request.settings.parse(key)?.and_then(NonZeroU64::new).map(u64::from));
        if request.split_size == Some(0) {
            return Err(Error::invalid("split size", "it must be at least 1 byte"));
        }
        // Hadoop's formats that do not pack ignore the largest size, and aim for two maps.
        let max_size = number("mapreduce.input.fileinputformat.split.maxsize")?.filter(|_| pack);
        Ok(Self {
            split_size: request.split_size.or(max_size),
            maps: number("mapreduce.job.maps")?.or((!pack).then_some(2)),
            min_size: number("mapreduce.input.fileinputformat.split.minsize")?.unwrap_or(0),
            slots: request.slots.into(),
            pack,
            sample: number(keys::SAMPLE)?,
            cache_salt: request.cache_salt,
        })
    }
}

/// A job's input, divided.
#[derive(Debug, Default)]
pub struct Planned {
    /// One for each map, in the order of their numbers.
    pub splits: Vec<Split>,
    /// Every extent of every file.
    pub pinned: Vec<Extent>,
    /// One for each path or glob.
    pub inputs: Vec<InputStamp>,
}

/// Lists the files of `inputs` and divides them into splits.
pub async fn plan(storage: Arc<dyn Storage>, inputs: &[Input], options: &PlanOptions) -> Result<Planned> {
    let mut planned = Planned::default();
    let mut listed = Vec::new();
    for input in inputs {
        if let Some(fault) = input.format.fault() {
            return Err(Error::invalid("input format", fault));
        }
        let listings: Vec<_> = input.paths.iter().map(|path| discover::files(&*storage, path)).collect();
        let found: Vec<_> = stream::iter(listings).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        planned
            .inputs
            .extend(input.paths.iter().zip(&found).map(|(path, files)| discover::stamp_of(path, files)));
        listed.push(found.into_iter().flatten().collect::<Vec<_>>());
    }
    let all_files = || listed.iter().flatten();
    planned.pinned = all_files().flat_map(|file| &file.extents).map(|located| located.extent).collect();
    let sizer = Sizer {
        options,
        total_bytes: all_files().map(|file| file.length).sum(),
        total_cost: all_files().map(cost).sum(),
    };

    for (index, (input, files)) in inputs.iter().zip(listed).enumerate() {
        let cuts: Vec<_> = files.into_iter().map(|file| cut(&storage, file, &input.format, &sizer)).collect();
        let pieces = stream::iter(cuts).buffered(REQUESTS_AT_ONCE).try_concat().await?;
        let groups = if options.pack && !matches!(input.format, InputFormat::NLines(_)) {
            pack(pieces, sizer.pack_size(), options.cache_salt.is_some())
        } else {
            pieces.into_iter().map(|piece| vec![piece]).collect()
        };
        planned.splits.extend(groups.into_iter().map(|pieces| Split::new(index, &input.format, pieces)));
    }
    if let Some(records) = options.sample {
        let (storage, runtime, splits) = (storage.clone(), Handle::current(), planned.splits);
        let first =
            tokio::task::spawn_blocking(move || sample::first_records(&storage, &runtime, splits, records));
        planned.splits = first.await.context("sampling the input")??;
    }
    check_count(planned.splits.len())?;
    if !options.pack {
        planned.splits.sort_by_key(|split| Reverse(split.stored_bytes()));
    }
    if let Some(salt) = options.cache_salt {
        planned.splits = identity::assign_cache_keys(&storage, planned.splits, salt).await?;
    }
    Ok(planned)
}

fn check_count(splits: usize) -> Result<()> {
    if splits > MAX_MAPS {
        return Err(Error::over_limit("the number of maps", format!("{MAX_MAPS}; ask for larger splits")));
    }
    Ok(())
}

fn cost(file: &StoredFile) -> u64 {
    FILE_COST + file.length * if Codec::of_file(file.path.name()).is_some() { COMPRESSED_COST } else { 1 }
}

struct Sizer<'a> {
    options: &'a PlanOptions,
    total_bytes: u64,
    total_cost: u64,
}

impl Sizer<'_> {
    fn pack_size(&self) -> u64 {
        if self.options.cache_salt.is_some() {
            return self.options.split_size.unwrap_or(CACHED_PACK);
        }
        let for_maps = self.options.maps.map(|maps| self.total_cost.div_ceil(maps));
        let for_slots =
            self.total_cost.div_ceil(self.options.slots.max(1)).clamp(LEAST_WORTH_A_TASK, FULL_SPLIT);
        self.options.split_size.or(for_maps).unwrap_or(for_slots.max(self.options.min_size))
    }

    /// The offsets at which `file` is divided, in order.
    fn boundaries(&self, file: &StoredFile) -> Result<Vec<u64>> {
        let PlanOptions { split_size, maps, min_size, pack, .. } = *self.options;
        let longest_extent = file.extents.iter().map(|located| located.extent.length).max();
        let chunk = longest_extent.map_or(FULL_SPLIT, |length| length.max(SMALLEST_CHUNK));
        let size = match maps {
            Some(maps) if pack => self.total_bytes.div_ceil(maps),
            Some(maps) => chunk.min(self.total_bytes / maps),
            None if longest_extent.is_none() => self.pack_size(),
            None => chunk,
        };
        // A huge job joins chunks to stay within the limit on maps.
        let size =
            split_size.unwrap_or(size.max(min_size).max(self.total_bytes / (MAX_MAPS as u64 / 2))).max(1);
        check_count((file.length / size) as usize)?;

        let mut boundaries: Vec<u64> = Vec::new();
        if longest_extent.is_some() && size == chunk {
            for (span, _) in file.spans().skip(1) {
                if span.end - boundaries.last().unwrap_or(&0) > size {
                    boundaries.push(span.start);
                }
            }
        } else {
            boundaries.extend((size..file.length).step_by(size as usize));
        }
        // Hadoop lets a file's last split be a tenth longer.
        if !pack && split_size.is_none() {
            boundaries.pop_if(|last| (file.length - *last) * 10 <= size);
        }
        Ok(boundaries)
    }
}

async fn cut(
    storage: &Arc<dyn Storage>,
    file: StoredFile,
    format: &InputFormat,
    sizer: &Sizer<'_>,
) -> Result<Vec<Piece>> {
    if *format == InputFormat::WholeFile {
        return Ok(vec![Piece::whole(file)]);
    }
    discover::refuse_unreadable(&file)?;
    let windows = match *format {
        InputFormat::NLines(lines) => line_windows(storage.clone(), file.clone(), lines).await?,
        _ if file.length == 0 && sizer.options.pack => Vec::new(),
        _ if Codec::of_file(file.path.name()).is_some() => vec![Window::ALL],
        _ => windows_between(sizer.boundaries(&file)?),
    };
    if windows.is_empty() {
        return Ok(Vec::new());
    }
    let mut whole = Piece::whole(file);
    if let InputFormat::SequenceFile { hex_bytes } = *format
        && whole.file.length > 0
    {
        let header = Header::parse(&head(&**storage, &whole.file, HEADER_BYTES).await?, hex_bytes);
        whole.header =
            Some(Box::new(header.map_err(|cause| Error::invalid(format!("input {}", whole.path()), cause))?));
    }
    if windows.len() > 1 && is_stored_plain(&**storage, &whole.file, format).await? {
        return Ok(whole.parts(windows, format));
    }
    Ok(match format {
        InputFormat::NLines(_) => {
            windows.into_iter().map(|window| Piece { window, ..whole.clone() }).collect()
        }
        _ => vec![whole],
    })
}

fn windows_between(boundaries: Vec<u64>) -> Vec<Window> {
    let inner = || boundaries.iter().copied().map(Some);
    let starts = [None].into_iter().chain(inner());
    starts.zip(inner().chain([None])).map(|(after, through)| Window { after, through }).collect()
}

/// Whether a task can start reading in the middle of the file.
pub(super) async fn is_stored_plain(
    storage: &dyn Storage,
    file: &StoredFile,
    format: &InputFormat,
) -> Result<bool> {
    if Codec::of_file(file.path.name()).is_some() || *format == InputFormat::WholeFile {
        return Ok(false);
    }
    Ok(!format.is_text() || !source::is_utf16(&head(storage, file, 2).await?))
}

async fn head(storage: &dyn Storage, file: &StoredFile, bytes: u64) -> Result<Vec<u8>> {
    Ok(storage.read(file, 0..bytes).try_collect::<Vec<_>>().await?.concat())
}

/// Reads the file to give each run of `lines` lines a window.
async fn line_windows(storage: Arc<dyn Storage>, file: StoredFile, lines: u64) -> Result<Vec<Window>> {
    let split = Split::new(0, &InputFormat::Lines, vec![Piece::whole(file)]);
    let mut reader = SplitReader::open(storage, Handle::current(), split);
    let read = tokio::task::spawn_blocking(move || {
        let (mut seen, mut boundaries) = (0, Vec::new());
        while let Some(block) = reader.next_block()? {
            for record in block.records() {
                if seen > 0 && seen % lines == 0 {
                    boundaries.push(record.offset - 1);
                }
                seen += 1;
            }
            check_count(boundaries.len())?;
        }
        Ok(if seen == 0 { Vec::new() } else { windows_between(boundaries) })
    });
    read.await.context("counting the input's lines")?
}

/// Groups neighbouring whole files until each group costs `size`.
///
/// With `stable`, a group instead ends after a file that the hash of its path picks, so that
/// adding or removing a file leaves all but one or two groups as they were.
fn pack(pieces: Vec<Piece>, size: u64, stable: bool) -> Vec<Vec<Piece>> {
    let mut groups: Vec<Vec<Piece>> = Vec::new();
    let mut room = 0;
    for piece in pieces {
        let cost = if piece.sequential { cost(&piece.file) } else { u64::MAX };
        let is_picked = stable && path_hash(&piece) % size < cost;
        match groups.last_mut() {
            Some(group) if room > 0 && cost < size => group.push(piece),
            _ => {
                groups.push(vec![piece]);
                room = if stable { size.saturating_mul(4) } else { size };
            }
        }
        room = if is_picked { 0 } else { room.saturating_sub(cost) };
    }
    groups
}

fn path_hash(piece: &Piece) -> u64 {
    let mut head = [0; 8];
    blake3::Hasher::new().update(piece.path().as_bytes()).finalize_xof().fill(&mut head);
    u64::from_le_bytes(head)
}
