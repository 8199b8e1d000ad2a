//! Flow file formats: content chooses the one to read, and the name's ending the one to write.

mod array;
pub(super) mod exr;
mod flo;
mod flo5;
mod kitti;
mod npy;
mod pfm;

use std::io::{self, Seek, Write};
use std::path::Path;

use image::ExtendedColorType;

use super::picture::png;
use super::source::{Content, Parser, malformed};
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::media::{Direction, FlowField};

const READABLE: &str = "flow is read from .flo, KITTI 16-bit PNG, .pfm, .npy, .exr and .flo5 files";

/// Which motion vectors to take from an OpenEXR file. Other formats hold one field, and do not say which way it leads.
#[derive(Clone, Debug, Default)]
pub struct Vectors {
    /// With none, they are the forward ones.
    pub direction: Option<Direction>,
    /// The names of x and y, each after a minus sign if it runs left or up.
    pub channels: Option<[String; 2]>,
}

/// A field, with its direction where that is known.
type Directed = (FlowField, Option<Direction>);

pub(super) fn parser(content: Content, wanted: &Vectors) -> Result<impl FnOnce(Vec<u8>) -> Result<Directed>> {
    let plain: Option<Parser<FlowField>> = match content {
        Content::Flo => Some(|bytes| flo::read(&bytes)),
        Content::Png => Some(|bytes| kitti::read(&bytes)),
        Content::Pfm => Some(|bytes| pfm::read(&bytes)),
        Content::Npy => Some(|bytes| npy::read(&bytes)),
        Content::Hdf5 => Some(flo5::read),
        Content::Exr => None,
        other => {
            let cause = format!("expected a flow field, but the file is {}", other.description());
            return Err(malformed(cause).with_help(READABLE));
        }
    };
    if plain.is_some() && wanted.channels.is_some() {
        let cause = format!("only OpenEXR has named channels, but the file is {}", content.description());
        return Err(Error::invalid(cause).with_help("leave out --channels"));
    }
    Ok(move |bytes: Vec<u8>| match plain {
        Some(read) => Ok((read(bytes)?, wanted.direction)),
        None => exr::read(&bytes, wanted).map(|(flow, direction)| (flow, Some(direction))),
    })
}

/// A format that flow is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Middlebury's.
    Flo,
    /// A 16-bit PNG.
    Kitti,
    /// A PNG picture.
    Wheel,
    /// FlyingThings3D's.
    Pfm,
    /// NumPy's.
    Npy,
    /// Nuke's and Blender's.
    Exr,
}

impl Format {
    /// The first match wins, so `.kitti.png` precedes `.png`.
    const ENDINGS: [(&str, Self); 6] = [
        (".flo", Self::Flo),
        (".kitti.png", Self::Kitti),
        (".png", Self::Wheel),
        (".pfm", Self::Pfm),
        (".npy", Self::Npy),
        (".exr", Self::Exr),
    ];

    pub(crate) fn of(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy().to_ascii_lowercase();
        let found = Self::ENDINGS.into_iter().find(|(ending, _)| name.ends_with(ending));
        found.map(|(_, format)| format).ok_or_else(|| {
            Error::invalid("unknown ending: it names no flow format")
                .with_help("end the name in .flo, .png (a colour picture), .kitti.png, .pfm, .npy or .exr")
        })
    }

    /// The format whose ending is `name`, with or without the dot.
    pub fn named(name: &str) -> Result<Self> {
        let name = name.trim_start_matches('.').to_ascii_lowercase();
        let found = Self::ENDINGS
            .into_iter()
            .find(|(ending, _)| name == ending[1..] || (name == "kitti" && *ending == ".kitti.png"));
        found
            .map(|(_, format)| format)
            .ok_or_else(|| Error::invalid("give flo, kitti.png, pfm, npy, exr, or png for pictures"))
    }

    pub(crate) fn ending(self) -> &'static str {
        Self::ENDINGS.into_iter().find(|&(_, format)| format == self).map_or("", |(ending, _)| ending)
    }

    /// Fails if this format cannot hold the field, or there is no memory to encode it. Call it before [`Self::write`].
    pub(super) fn check(self, flow: &FlowField) -> Result<()> {
        // The PNG encoder holds what it has compressed in a growing vector, and copies 16-bit samples first.
        let pixels = flow.size().pixels();
        match self {
            Self::Kitti => kitti::check_range(flow).and_then(|()| memory::probe(4 * 6 * pixels)),
            Self::Wheel => memory::probe(3 * 3 * pixels),
            _ => Ok(()),
        }
    }

    pub(super) fn write(
        self,
        flow: &FlowField,
        max_flow: Option<f64>,
        out: &mut (impl Write + Seek),
    ) -> io::Result<()> {
        match self {
            Self::Flo => flo::write(flow, out),
            Self::Kitti => kitti::write(flow, out),
            Self::Wheel => png::write(
                flow.size(),
                &crate::media::wheel::paint(flow.motions(), max_flow),
                ExtendedColorType::Rgb8,
                out,
            ),
            Self::Pfm => pfm::write(flow, out),
            Self::Npy => npy::write(flow, out),
            Self::Exr => exr::write([Some(flow), None], None, out),
        }
    }
}

/// Writes little-endian floats; `out` is buffered.
fn write_floats(values: impl IntoIterator<Item = f32>, out: &mut impl Write) -> io::Result<()> {
    values.into_iter().try_for_each(|value| out.write_all(&value.to_le_bytes()))
}
