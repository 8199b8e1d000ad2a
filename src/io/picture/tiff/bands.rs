//! Unpacks a TIFF's strips or tiles into one plane of unscaled samples for each band.

use std::ops::Range;

use bytemuck::Zeroable;
use tiff::decoder::{ChunkType, DecodingResult, Limits};
use tiff::tags::Tag;

use super::{Decoder, tag, tags, undecodable};
use crate::base::error::Result;
use crate::base::memory;
use crate::io::picture::DEFLATE_RATIO;
use crate::io::picture::jpeg::{self, Jpeg};
use crate::io::source::{damaged, rare_form, truncated};
use crate::media::size::Size;

const JPEG: u16 = 7;
/// CMYK, alpha and a few spare. More bands than this are measurements, not a picture.
const MAX_SAMPLES: usize = 8;

/// How the samples are stored. A chunk is a strip or a tile.
pub(super) struct Layout {
    pub size: Size,
    pub samples: usize,
    pub bits: usize,
    pub float: bool,
    compression: u16,
    pub planar: bool,
    pub chunk: Size,
    ranges: Vec<Range<usize>>,
}

impl Layout {
    /// Reads the layout, and checks that the file can hold what it describes.
    pub fn read(decoder: &mut Decoder) -> Result<Self> {
        let (width, height) = decoder.dimensions().map_err(undecodable)?;
        let size = Size::claimed(width, height)?;
        let chunk = match (decoder.get_chunk_type(), decoder.chunk_dimensions()) {
            (ChunkType::Strip, (_, rows)) => Size::claimed(width, rows.min(height))?,
            (ChunkType::Tile, (columns, rows)) => Size::claimed(columns, rows)?,
        };
        let bits = tag(decoder, Tag::BitsPerSample)?.unwrap_or(1).into();
        let float = match (tag(decoder, Tag::SampleFormat)?.unwrap_or(1), bits) {
            (1, 1 | 2 | 4 | 8 | 16) => false,
            (3, 16 | 32 | 64) => true,
            (2, _) => return Err(rare_form(format!("TIFF with signed {bits}-bit samples"))),
            _ => return Err(rare_form(format!("TIFF with this kind of {bits}-bit samples"))),
        };
        let samples = tag(decoder, Tag::SamplesPerPixel)?.unwrap_or(1).into();
        if samples > MAX_SAMPLES {
            return Err(rare_form(format!("TIFF with {samples} bands")));
        }
        let compression = tag(decoder, Tag::Compression)?.unwrap_or(1);
        let planar = tag(decoder, Tag::PlanarConfiguration)? == Some(2);
        let ranges = chunk_ranges(decoder)?;
        let layout = Self { size, samples, bits, float, compression, planar, chunk, ranges };

        let stored = layout.ranges.iter().map(Range::len).fold(0, usize::saturating_add);
        size.needs_bytes(layout.fewest_bytes()?, stored.min(decoder.inner().get_ref().len()))?;
        Ok(layout)
    }

    /// The size of the data at the best ratio that its compression can reach.
    fn fewest_bytes(&self) -> Result<usize> {
        let raw = (self.size.pixels() / 8).saturating_mul(self.samples * self.bits);
        Ok(match self.compression {
            1 => raw,
            // Group 4 fax spends a bit on a row that repeats.
            4 if self.bits * self.samples == 1 => self.size.height / 8,
            // An LZW code of 12 bits stands for fewer than 4096 bytes.
            5 => raw / (4096 * 8 / 12),
            JPEG if self.bits == 8 => self.size.pixels() / jpeg::PIXELS_PER_BYTE,
            8 | 32946 => raw / DEFLATE_RATIO,
            // PackBits turns a run of 128 bytes into two.
            32773 => raw / 64,
            2 | 3 => return Err(rare_form("TIFF with Group 3 fax compression")),
            6 => return Err(rare_form("TIFF with old-style JPEG compression")),
            50000 => return Err(rare_form("TIFF with Zstandard compression")),
            other => return Err(rare_form(format!("TIFF with compression {other} at {} bits", self.bits))),
        })
    }

    pub fn is_jpeg(&self) -> bool {
        self.compression == JPEG
    }

    /// The first `bands` bands, as `[bands][height][width]`. `store` gives a sample its type.
    pub fn unpack<T: Zeroable>(
        &self,
        mut decoder: Decoder,
        bands: usize,
        store: impl Fn(f64) -> T,
    ) -> Result<Vec<T>> {
        let mut tables = Vec::new();
        if self.is_jpeg() {
            tables = tags(&mut decoder, Tag::JPEGTables)?;
            // Without their end marker, the tables and a chunk read as one JPEG.
            tables.truncate(tables.len().saturating_sub(2));
        } else if tag(&mut decoder, Tag::FillOrder)? == Some(2) {
            // The directory is not read again, so it may be reversed with the data.
            decoder.inner().get_mut().iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        }
        // The default limits refuse an 8K frame in one strip, and `read` has checked the sizes.
        let mut decoder = decoder.with_limits(Limits::unlimited());

        let Size { width, height } = self.size;
        let across = width.div_ceil(self.chunk.width);
        let per_plane = across * height.div_ceil(self.chunk.height);
        let (interleaved, stored_planes) = if self.planar { (1, bands) } else { (self.samples, 1) };
        let mut planes = memory::zeroed(bands * self.size.pixels())?;
        // The decoder allocates each chunk, and a row or a copy of it for some predictors and compressions.
        memory::probe(2 * self.chunk.pixels() * interleaved * self.bits.div_ceil(8))?;
        for index in 0..per_plane * stored_planes {
            let (first_band, place) = (index / per_plane, index % per_plane);
            let (left, top) = (place % across * self.chunk.width, place / across * self.chunk.height);
            let (columns, rows) = (self.chunk.width.min(width - left), self.chunk.height.min(height - top));
            // The stride is in samples.
            let (data, stride) = if self.is_jpeg() {
                let bytes = [&tables[..], &decoder.inner().get_ref()[self.ranges[index].clone()]].concat();
                jpeg_chunk(&bytes, [columns, rows, interleaved])?
            } else {
                let stride = (self.chunk.width * interleaved * self.bits).next_multiple_of(8) / self.bits;
                (decoder.read_chunk(index as u32).map_err(undecodable)?, stride)
            };
            for (band, y) in (0..interleaved.min(bands)).flat_map(|band| (0..rows).map(move |y| (band, y))) {
                let row = &mut planes[((first_band + band) * height + top + y) * width + left..][..columns];
                for (x, target) in row.iter_mut().enumerate() {
                    *target = store(sample(&data, y * stride + x * interleaved + band, self.bits));
                }
            }
        }
        Ok(planes)
    }
}

/// The samples, in the colour space that the directory names, and their stride. The crate would pad damage with grey.
fn jpeg_chunk(bytes: &[u8], [columns, rows, bands]: [usize; 3]) -> Result<(DecodingResult, usize)> {
    let jpeg = Jpeg::scan(bytes)?;
    let samples = jpeg.decode(|stored| stored)?;
    if jpeg.size.width < columns || jpeg.size.height < rows || samples.len() != jpeg.size.pixels() * bands {
        return Err(damaged("TIFF", "a JPEG inside it does not match the directory"));
    }
    Ok((DecodingResult::U8(samples), jpeg.size.width * bands))
}

#[inline]
fn sample(data: &DecodingResult, at: usize, bits: usize) -> f64 {
    match data {
        DecodingResult::U8(data) => ((data[at * bits / 8] << (at * bits % 8)) >> (8 - bits)).into(),
        DecodingResult::U16(data) => data[at].into(),
        DecodingResult::F16(data) => data[at].into(),
        DecodingResult::F32(data) => data[at].into(),
        DecodingResult::F64(data) => data[at],
        _ => unreachable!("`Layout::read` refuses other sample types"),
    }
}

/// Where each chunk lies in the file.
fn chunk_ranges(decoder: &mut Decoder) -> Result<Vec<Range<usize>>> {
    let (offsets, lengths) = match decoder.get_chunk_type() {
        ChunkType::Strip => (Tag::StripOffsets, Tag::StripByteCounts),
        ChunkType::Tile => (Tag::TileOffsets, Tag::TileByteCounts),
    };
    let file_bytes = decoder.inner().get_ref().len();
    let range = |(start, length): (usize, usize)| match start.checked_add(length) {
        _ if length == 0 => Err(rare_form("TIFF with empty strips or tiles")),
        Some(end) if end <= file_bytes => Ok(start..end),
        _ => Err(truncated("the TIFF's pixel data runs past its end")),
    };
    tags(decoder, offsets)?.into_iter().zip(tags(decoder, lengths)?).map(range).collect()
}
