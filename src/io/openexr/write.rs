//! Planes as a file of scan lines with ZIP compression, which loses nothing and which every program reads.

use std::io::{self, Seek, Write};
use std::path::Path;

use exr::block::writer::ChunksWriter;
use exr::block::{self, UncompressedBlock};
use exr::compression::Compression;
use exr::meta::attribute::{ChannelDescription, LineOrder, SampleType, Text};
use exr::meta::header::Header;
use exr::meta::{BlockDescription, MetaData};
use half::f16;

use super::read::Image;
use crate::media::Size;

/// How a new file stores its numbers.
#[derive(Clone, Copy)]
pub(in crate::io) enum Sample {
    Half,
    Float,
}

/// Where a display window starts, and the shape of its pixels. A compositor lines files up by these.
#[derive(Clone, Copy, Debug)]
pub(in crate::io) struct Window {
    origin: (i32, i32),
    pixel_aspect: f32,
}

impl Window {
    /// `None` unless it is an OpenEXR file. A pipe is left for its one reader.
    pub fn of(path: &Path) -> Option<Self> {
        let meta = path.is_file().then(|| MetaData::read_from_file(path, false))?.ok()?;
        let shared = &meta.headers.first()?.shared_attributes;
        Some(Self { origin: shared.display_window.position.into(), pixel_aspect: shared.pixel_aspect })
    }
}

/// All of a file but its samples.
#[derive(Clone)]
pub(in crate::io) struct Layout(Vec<Header>);

impl Layout {
    /// One part. The format needs the names in ASCII order.
    pub fn new(size: Size, names: &[&str], sample: Sample) -> Self {
        assert!(names.is_sorted());
        let sample = if let Sample::Half = sample { SampleType::F16 } else { SampleType::F32 };
        let channels = names.iter().map(|&name| ChannelDescription::new(name, sample, false));
        let mut header = Header::new(Text::from(""), (size.width, size.height), channels.collect());
        header.own_attributes.layer_name = None;
        Self(vec![zipped(header)])
    }

    /// Moves a new file to its frames' window, if they have one.
    pub fn within(mut self, window: Option<Window>) -> Self {
        if let (Some(Window { origin, pixel_aspect }), [header]) = (window, &mut self.0[..]) {
            header.shared_attributes.display_window.position = origin.into();
            header.own_attributes.layer_position = origin.into();
            header.shared_attributes.pixel_aspect = pixel_aspect;
        }
        self
    }

    /// The parts, [channels](Image::channels) and attributes of another file, with data all over its display window.
    pub fn like(image: &Image<'_>) -> Self {
        let filled = |header: &Header| {
            let mut header = header.clone();
            header.layer_size = (image.size.width, image.size.height).into();
            header.shared_attributes.display_window.size = header.layer_size;
            header.own_attributes.layer_position = header.shared_attributes.display_window.position;
            header.own_attributes.preview = None;
            zipped(header)
        };
        Self(image.meta.headers.iter().filter(|header| !header.deep).map(filled).collect())
    }

    /// `sample` takes a channel's place among all, and a pixel's index. An integer is given as a float's bits.
    pub fn write(&self, sample: impl Fn(usize, usize) -> f32, out: impl Write + Seek) -> io::Result<()> {
        let written = block::write(out, self.0.clone().into(), false, |meta, writer| {
            let mut compressor = writer.sequential_blocks_compressor(&meta);
            for (order, index) in block::enumerate_ordered_header_block_indices(&meta.headers) {
                let header = &meta.headers[index.layer];
                let first: usize =
                    meta.headers[..index.layer].iter().map(|part| part.channels.list.len()).sum();
                let block = UncompressedBlock::from_lines(&header.channels, index, |line| {
                    let (channel, start) =
                        (line.location.channel, line.location.position.1 * header.layer_size.0);
                    let samples = (start..).map(|pixel| sample(first + channel, pixel));
                    if header.channels.list[channel].sample_type == SampleType::F16 {
                        let halves = line.value.as_chunks_mut().0.iter_mut();
                        halves.zip(samples).for_each(|(to, from)| *to = f16::from_f32(from).to_ne_bytes());
                    } else {
                        let words = line.value.as_chunks_mut().0.iter_mut();
                        words.zip(samples).for_each(|(to, from)| *to = from.to_ne_bytes());
                    }
                });
                compressor.compress_block(order, block)?;
            }
            Ok(())
        });
        written.map_err(|error| match error {
            exr::error::Error::Io(error) => error,
            other => io::Error::other(other),
        })
    }
}

fn zipped(header: Header) -> Header {
    header.with_encoding(Compression::ZIP16, BlockDescription::ScanLines, LineOrder::Increasing)
}
