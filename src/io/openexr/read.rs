//! Channels as planes that fill the display window.

use std::collections::HashSet;
use std::io::Cursor;

use exr::block::UncompressedBlock;
use exr::block::reader::Reader;
use exr::compression::Compression;
use exr::meta::MetaData;
use exr::meta::attribute::SampleType;
use exr::meta::header::Header;
use half::f16;

use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::io::source::{damaged, malformed};
use crate::media::Size;

/// A block's entry in the table of offsets, and its own header.
const BLOCK_BYTES: usize = 16;

/// A part's index, and a channel's index in that.
pub(in crate::io) type Channel = (usize, usize);

/// A file whose headers have been read.
pub(in crate::io) struct Image<'a> {
    bytes: &'a [u8],
    pub(super) meta: MetaData,
    /// That of the display window.
    pub size: Size,
}

impl<'a> Image<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        let meta = reader(bytes)?.into_meta_data();
        let Some(first) = meta.headers.iter().find(|header| !header.deep) else {
            return Err(unsupported("deep data", "flatten the image"));
        };
        let window = first.shared_attributes.display_window.size;
        Ok(Self { bytes, size: Size::claimed(window.0 as u64, window.1 as u64)?, meta })
    }

    /// Those of all parts but the deep ones.
    pub fn channels(&self) -> impl Iterator<Item = Channel> {
        let parts = self.meta.headers.iter().enumerate().filter(|(_, header)| !header.deep);
        parts.flat_map(|(part, header)| (0..header.channels.list.len()).map(move |index| (part, index)))
    }

    /// As the file spells it.
    pub fn name(&self, (part, index): Channel) -> String {
        self.meta.headers[part].channels.list[index].name.to_string()
    }

    /// Whether its numbers name objects, so that none may be rounded or blended. Cryptomatte and Blender's index
    /// passes keep such in floats.
    pub fn holds_ids(&self, channel @ (part, index): Channel) -> bool {
        let header = &self.meta.headers[part];
        let part = header.own_attributes.layer_name.as_ref().map(ToString::to_string).unwrap_or_default();
        let name = format!("{part}.{}", self.name(channel)).to_lowercase();
        let names_ids = |word: &str| {
            word.contains("crypto")
                || ["id", "indexob", "indexma", "object index", "material index", "objectid", "materialid"]
                    .contains(&word)
        };
        header.channels.list[index].sample_type == SampleType::U32 || name.split('.').any(names_ids)
    }

    /// One plane after another, with 0 outside the data window. `integer` turns a 32-bit integer into a sample.
    pub fn planes(&self, channels: &[Channel], integer: fn(u32) -> f32) -> Result<Vec<f32>> {
        let parts: HashSet<_> = channels.iter().map(|&(part, _)| part).collect();
        parts.iter().try_for_each(|&part| self.check(&self.meta.headers[part]))?;
        let mut planes = memory::zeroed(channels.len().saturating_mul(self.size.pixels()))?;
        let mut missing = HashSet::new();
        let blocks = reader(self.bytes)?.filter_chunks(false, |_, _, block| {
            parts.contains(&block.layer) && (block.level.0, block.level.1) == (0, 0) && missing.insert(block)
        });
        for chunk in blocks.map_err(undecodable)? {
            let chunk = chunk.map_err(undecodable)?;
            if parts.contains(&chunk.layer_index) {
                let block =
                    UncompressedBlock::decompress_chunk(chunk, &self.meta, false).map_err(undecodable)?;
                if missing.remove(&block.index) {
                    self.place(&block, channels, integer, &mut planes);
                }
            }
        }
        if !missing.is_empty() {
            return Err(damaged("OpenEXR", "some of its pixels were never written"));
        }
        Ok(planes)
    }

    fn check(&self, header: &Header) -> Result<()> {
        if matches!(header.compression, Compression::HTJ2K32 | Compression::HTJ2K256) {
            return Err(unsupported("HTJ2K compression", "save it with ZIP, PIZ or DWAA"));
        }
        let stored = Size::claimed(header.layer_size.0 as u64, header.layer_size.1 as u64)?;
        stored.needs_bytes(header.chunk_count.saturating_mul(BLOCK_BYTES), self.bytes.len())?;
        // The decoders hold a few copies of one block.
        let block = header.max_block_pixel_size();
        let pixels = block.0.min(stored.width) * block.1.min(stored.height);
        memory::probe(pixels.saturating_mul(4 * header.channels.bytes_per_pixel))
    }

    fn place(
        &self,
        block: &UncompressedBlock,
        channels: &[Channel],
        integer: fn(u32) -> f32,
        planes: &mut [f32],
    ) {
        let (part, Size { width, height }) = (block.index.layer, self.size);
        let header = &self.meta.headers[part];
        let (data, display) =
            (header.own_attributes.layer_position, header.shared_attributes.display_window.position);
        for line in block.lines(&header.channels) {
            let left = line.location.position.0 as i64 + i64::from(data.0) - i64::from(display.0);
            let y = line.location.position.1 as i64 + i64::from(data.1) - i64::from(display.1);
            if !(0..height as i64).contains(&y) || left >= width as i64 {
                continue;
            }
            let wanted = channels.iter().zip(planes.chunks_mut(self.size.pixels()));
            for (_, plane) in wanted.filter(|(channel, _)| **channel == (part, line.location.channel)) {
                let row = plane[y as usize * width..][..width][left.max(0) as usize..].iter_mut();
                let cropped = (-left).max(0) as usize;
                let (halves, words) = (line.value.as_chunks().0.iter(), line.value.as_chunks().0.iter());
                match header.channels.list[line.location.channel].sample_type {
                    SampleType::F16 => row
                        .zip(halves.skip(cropped))
                        .for_each(|(to, &from)| *to = f16::from_ne_bytes(from).to_f32()),
                    SampleType::F32 => {
                        row.zip(words.skip(cropped)).for_each(|(to, &from)| *to = f32::from_ne_bytes(from))
                    }
                    SampleType::U32 => row
                        .zip(words.skip(cropped))
                        .for_each(|(to, &from)| *to = integer(u32::from_ne_bytes(from))),
                }
            }
        }
    }
}

fn reader(bytes: &[u8]) -> Result<Reader<Cursor<&[u8]>>> {
    Reader::read_from_buffered(Cursor::new(bytes), false).map_err(undecodable)
}

fn unsupported(form: &str, help: &str) -> Error {
    malformed(format!("OpenEXR with {form} is not supported")).with_help(help)
}

fn undecodable(error: exr::error::Error) -> Error {
    match error {
        exr::error::Error::NotSupported(form) if form.contains("subsampling") => {
            unsupported("subsampled channels, such as luminance and chroma,", "save it as RGB")
        }
        exr::error::Error::NotSupported(form) => {
            unsupported(&format!("this feature ({form})"), "save it as flat RGB, with ZIP, PIZ or DWAA")
        }
        other => damaged("OpenEXR", other),
    }
}
