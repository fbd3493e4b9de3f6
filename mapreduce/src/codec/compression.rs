//! The compression formats of job input and output.

use std::io::{self, BufRead, Read, Write};

use flate2::bufread::ZlibDecoder;
use serde::{Deserialize, Serialize};

/// A compression format. Input files choose theirs by extension.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    /// `.gz`
    Gzip,
    /// `.zst`
    Zstd,
    /// `.bz2`
    Bzip2,
    /// `.deflate`: a zlib stream, which Hadoop calls `DefaultCodec`.
    Deflate,
}

impl Codec {
    pub(crate) const ALL: [Self; 4] = [Self::Gzip, Self::Zstd, Self::Bzip2, Self::Deflate];

    /// The extension of this codec's files, with its dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
            Self::Bzip2 => ".bz2",
            Self::Deflate => ".deflate",
        }
    }

    /// The codec with this name, or with this Hadoop class.
    pub fn named(name: &str) -> proto::Result<Self> {
        let short = super::stock_class(name);
        let is_named =
            |codec: &Self| format!("{codec:?}").eq_ignore_ascii_case(short) || codec.hadoop_class() == short;
        let found =
            Self::ALL.into_iter().find(is_named).or((short == "DeflateCodec").then_some(Self::Deflate));
        found.ok_or_else(|| {
            proto::Error::invalid(format!("codec {name}"), "Quern has gzip, zstd, bzip2 and deflate")
        })
    }

    pub(super) fn hadoop_class(self) -> &'static str {
        match self {
            Self::Gzip => "GzipCodec",
            Self::Zstd => "ZStandardCodec",
            Self::Bzip2 => "BZip2Codec",
            Self::Deflate => "DefaultCodec",
        }
    }

    /// The codec that a file's extension names, in any letter case.
    pub fn of_file(name: &str) -> Option<Self> {
        let extension = &name[name.rfind('.')?..];
        Self::ALL.into_iter().find(|codec| codec.extension().eq_ignore_ascii_case(extension))
    }

    /// Decompresses `stored`, which may be several streams joined end to end, or none.
    pub fn decoder<'a>(self, mut stored: impl BufRead + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
        if stored.fill_buf()?.is_empty() {
            return Ok(Box::new(io::empty()));
        }
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(stored)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(stored)?),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(stored)),
            Self::Deflate => Box::new(MultiZlibDecoder(Some(ZlibDecoder::new(stored)))),
        })
    }
}

/// Reads joined zlib streams, as `getmerge` makes them from a job's parts.
struct MultiZlibDecoder<R>(Option<ZlibDecoder<R>>);

impl<R: BufRead> Read for MultiZlibDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(stream) = &mut self.0 {
            let count = stream.read(buffer)?;
            if count > 0 || buffer.is_empty() || stream.get_mut().fill_buf()?.is_empty() {
                return Ok(count);
            }
            self.0 = self.0.take().map(|ended| ZlibDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}

/// Compresses into `W` at each format's usual level.
pub(crate) enum Encoder<W: Write> {
    Gzip(flate2::write::GzEncoder<W>),
    Zstd(zstd::Encoder<'static, W>),
    Bzip2(bzip2::write::BzEncoder<W>),
    Deflate(flate2::write::ZlibEncoder<W>),
}

impl<W: Write> Encoder<W> {
    pub fn new(codec: Codec, output: W) -> io::Result<Self> {
        Ok(match codec {
            Codec::Gzip => Self::Gzip(flate2::write::GzEncoder::new(output, Default::default())),
            Codec::Bzip2 => Self::Bzip2(bzip2::write::BzEncoder::new(output, bzip2::Compression::best())),
            Codec::Deflate => Self::Deflate(flate2::write::ZlibEncoder::new(output, Default::default())),
            Codec::Zstd => {
                let mut encoder = zstd::Encoder::new(output, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
        })
    }

    /// Compresses `data`, and lends the output so that the caller can drain it.
    pub fn compress(&mut self, data: &[u8]) -> io::Result<&mut W> {
        match self {
            Self::Gzip(encoder) => encoder.write_all(data).map(|()| encoder.get_mut()),
            Self::Zstd(encoder) => encoder.write_all(data).map(|()| encoder.get_mut()),
            Self::Bzip2(encoder) => encoder.write_all(data).map(|()| encoder.get_mut()),
            Self::Deflate(encoder) => encoder.write_all(data).map(|()| encoder.get_mut()),
        }
    }

    pub fn finish(self) -> io::Result<W> {
        match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
            Self::Bzip2(encoder) => encoder.finish(),
            Self::Deflate(encoder) => encoder.finish(),
        }
    }
}
