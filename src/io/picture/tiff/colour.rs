//! Turns a TIFF's bands into RGB.

use tiff::decoder::ifd::Value;
use tiff::tags::Tag;

use super::bands::Layout;
use super::{Decoder, tag, tags};
use crate::base::error::Result;
use crate::base::memory;
use crate::io::picture::level;
use crate::io::source::{damaged, rare_form};
use crate::media::frame::finite;
use crate::media::{Frame, Size, Unit};

const INK_SET: Tag = Tag::Unknown(332);
const LUMA_WEIGHTS: Tag = Tag::Unknown(529);
const REFERENCE_LEVELS: Tag = Tag::Unknown(532);

/// What the bands mean.
pub(super) struct Model {
    space: Space,
    /// An alpha band follows the colours.
    has_alpha: bool,
    /// They are multiplied by it.
    premultiplied: bool,
}

enum Space {
    WhiteIsZero,
    BlackIsZero,
    Rgb,
    /// All reds, then all greens, then all blues.
    Palette(Vec<f32>),
    Cmyk,
    YCbCr,
}

impl Model {
    pub fn read(decoder: &mut Decoder, layout: &Layout) -> Result<Self> {
        let space = match tag(decoder, Tag::PhotometricInterpretation)?.unwrap_or(1) {
            0 => Space::WhiteIsZero,
            1 => Space::BlackIsZero,
            2 => Space::Rgb,
            3 => Space::Palette(palette(decoder, layout)?),
            5 if tag(decoder, INK_SET)?.unwrap_or(1) == 1 => Space::Cmyk,
            6 if is_plain_ycbcr(decoder, layout)? => Space::YCbCr,
            6 => return Err(rare_form("TIFF with subsampled or video-range YCbCr")),
            8..=10 => return Err(rare_form("TIFF in Lab colour")),
            other => return Err(rare_form(format!("TIFF with colour model {other}"))),
        };
        let extras: Vec<u16> = tags(decoder, Tag::ExtraSamples)?;
        // Some writers store RGB as grey with two unnamed extras, and so do multispectral cameras.
        if matches!(space, Space::BlackIsZero) && layout.samples > 2 {
            return Err(rare_form(format!("grey TIFF with {} bands", layout.samples)));
        }
        let premultiplied = extras.first() == Some(&1) && matches!(space, Space::BlackIsZero | Space::Rgb);
        let mut model = Self { space, has_alpha: premultiplied, premultiplied };
        // OpenCV does not say what its fourth band is.
        model.has_alpha |= matches!(extras.first(), None | Some(2)) && layout.samples > model.colours();
        if layout.samples < model.bands() {
            return Err(damaged("TIFF", "it has too few bands for its colour model"));
        }
        Ok(model)
    }

    /// How many of the file's bands are needed.
    pub fn bands(&self) -> usize {
        self.colours() + usize::from(self.has_alpha)
    }

    pub fn is_grey(&self) -> bool {
        matches!(self.space, Space::WhiteIsZero | Space::BlackIsZero)
    }

    /// From 0 to 1, out of planes of unscaled samples.
    pub fn alpha<T: Copy + Into<f64>>(&self, planes: &[T], layout: &Layout) -> Result<Option<Vec<f32>>> {
        let band = planes[self.colours() * layout.size.pixels()..].iter().map(|&sample| sample.into() as f32);
        let opaque = match band.clone().fold(0.0, f32::max) {
            _ if !layout.float => f32::from(u16::MAX >> (16 - layout.bits)),
            ..=2.0 => 1.0,
            ..=320.0 => 255.0,
            _ => 65535.0,
        };
        self.has_alpha.then(|| memory::collect(band.map(|sample| sample.max(0.0) / opaque))).transpose()
    }

    pub fn colours(&self) -> usize {
        match self.space {
            Space::WhiteIsZero | Space::BlackIsZero | Space::Palette(_) => 1,
            Space::Rgb | Space::YCbCr => 3,
            Space::Cmyk => 4,
        }
    }

    /// Whether the bands are the picture as they stand.
    pub fn is_plain(&self) -> bool {
        matches!(self.space, Space::BlackIsZero | Space::Rgb) && !self.premultiplied
    }

    /// From planes of unscaled samples.
    pub fn to_frame(&self, mut planes: Vec<f32>, layout: &Layout) -> Result<Frame> {
        let (size, pixels) = (layout.size, layout.size.pixels());
        planes.truncate((self.colours() + usize::from(self.premultiplied)) * pixels);
        if let Space::Palette(table) = &self.space {
            let level = |at: usize| table[at / pixels * (table.len() / 3) + planes[at % pixels] as usize];
            return Ok(Frame::from_planes(size, memory::collect((0..3 * pixels).map(level))?));
        }
        // Floats of light keep their unit. All else is scaled to levels.
        let keeps_unit = layout.float && matches!(self.space, Space::BlackIsZero | Space::Rgb);
        let integer_white = u16::MAX >> (16 - layout.bits.min(16));
        if !keeps_unit {
            let white = if layout.float { white_of(&planes, size)? } else { integer_white.into() };
            if white != 255.0 {
                planes.iter_mut().for_each(|sample| *sample = *sample * 255.0 / white);
            }
        }
        let (colours, last) = planes.split_at_mut(self.colours().min(3) * pixels);
        if self.premultiplied {
            let opaque = if keeps_unit { white_of(last, size)? } else { 255.0 };
            for (sample, &alpha) in colours.iter_mut().zip(last.iter().cycle()) {
                *sample = match alpha > 0.0 {
                    true if keeps_unit => *sample * (opaque / alpha),
                    true => (*sample * opaque / alpha).min(opaque),
                    false => 0.0,
                };
            }
        }
        match self.space {
            Space::WhiteIsZero => colours.iter_mut().for_each(|sample| *sample = 255.0 - *sample),
            Space::Cmyk => {
                for (ink, black) in colours.iter_mut().zip(last.iter().cycle()) {
                    *ink = (255.0 - *ink) * (255.0 - black) / 255.0;
                }
            }
            Space::YCbCr => ycbcr_to_rgb(colours, pixels),
            _ => {}
        }
        let planes = three(planes, self.colours(), pixels)?;
        if layout.float {
            return Frame::of_float_planes(size, planes);
        }
        Ok(Frame::in_unit(size, planes, Unit::of_integers(integer_white)))
    }
}

/// The float sample that means full ink or full opacity in these planes.
fn white_of(planes: &[f32], size: Size) -> Result<f32> {
    // Of four inks, each has a share.
    let every = (0..3 * size.pixels())
        .map(|at| planes[(at as u64 * planes.len() as u64 / (3 * size.pixels()) as u64) as usize]);
    finite(planes.iter().map(|&sample| sample.into()))?;
    Frame::of_float_planes(size, memory::collect(every)?)?.white()
}

fn palette(decoder: &mut Decoder, layout: &Layout) -> Result<Vec<f32>> {
    let table: Vec<u16> = tags(decoder, Tag::ColorMap)?;
    if layout.float || table.len() != 3 << layout.bits {
        return Err(damaged("TIFF", "its palette does not match its bit depth"));
    }
    // Entries should be 257 times an 8-bit level, but some writers use 1 and Pillow uses 256.
    let white = if table.iter().all(|&entry| entry < 256) {
        255
    } else if table.iter().all(|&entry| entry % 256 == 0) {
        255 * 256
    } else {
        u16::MAX
    };
    Ok(table.into_iter().map(|entry| level(entry, white)).collect())
}

/// Whether this is JPEG's YCbCr, with one sample of each band for every pixel once unpacked.
fn is_plain_ycbcr(decoder: &mut Decoder, layout: &Layout) -> Result<bool> {
    let whole =
        (layout.is_jpeg() && !layout.planar) || tags::<u16>(decoder, Tag::ChromaSubsampling)? == [1, 1];
    Ok(whole
        && layout.bits == 8
        && is_absent_or(decoder, LUMA_WEIGHTS, &[0.299, 0.587, 0.114])
        && is_absent_or(decoder, REFERENCE_LEVELS, &[0.0, 255.0, 128.0, 255.0, 128.0, 255.0]))
}

fn is_absent_or(decoder: &mut Decoder, name: Tag, usual: &[f64]) -> bool {
    let Ok(Some(Value::List(values))) = decoder.find_tag(name) else { return true };
    values.iter().zip(usual).all(|(value, usual)| match *value {
        Value::Rational(over, under) => (f64::from(over) / f64::from(under) - usual).abs() < 0.005,
        _ => false,
    })
}

fn ycbcr_to_rgb(planes: &mut [f32], pixels: usize) {
    for at in 0..pixels {
        let (y, cb, cr) = (planes[at], planes[pixels + at] - 128.0, planes[2 * pixels + at] - 128.0);
        let rgb = [y + 1.402 * cr, y - 0.344_136 * cb - 0.714_136 * cr, y + 1.772 * cb];
        for (band, level) in rgb.into_iter().enumerate() {
            planes[band * pixels + at] = level.clamp(0.0, 255.0);
        }
    }
}

/// The first three planes, or the first one three times.
fn three(mut planes: Vec<f32>, colours: usize, pixels: usize) -> Result<Vec<f32>> {
    if colours == 1 {
        return memory::collect((0..3 * pixels).map(|at| planes[at % pixels]));
    }
    planes.truncate(3 * pixels);
    planes.shrink_to_fit();
    Ok(planes)
}
