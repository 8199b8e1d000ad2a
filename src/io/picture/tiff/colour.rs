//! Turns a TIFF's bands into RGB.

use tiff::decoder::ifd::Value;
use tiff::tags::Tag;

use super::bands::Layout;
use super::{Decoder, tag, tags};
use crate::error::Result;
use crate::io::picture::level;
use crate::io::source::{damaged, malformed, rare_form};

const INK_SET: Tag = Tag::Unknown(332);
const LUMA_WEIGHTS: Tag = Tag::Unknown(529);
const REFERENCE_LEVELS: Tag = Tag::Unknown(532);

/// What the bands mean.
pub(super) struct Model {
    space: Space,
    /// The colours are multiplied by an alpha band that follows them.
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
    pub fn read(decoder: &mut Decoder, photometric: u64, layout: &Layout) -> Result<Self> {
        let space = match photometric {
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
        let model = Self { space, premultiplied };
        if layout.samples < model.bands() {
            return Err(damaged("TIFF", "it has too few bands for its colour model"));
        }
        Ok(model)
    }

    /// How many of the file's bands are needed.
    pub fn bands(&self) -> usize {
        let colours = match self.space {
            Space::WhiteIsZero | Space::BlackIsZero | Space::Palette(_) => 1,
            Space::Rgb | Space::YCbCr => 3,
            Space::Cmyk => 4,
        };
        colours + usize::from(self.premultiplied)
    }

    /// Planar RGB in 0..=255, from planes of unscaled samples.
    pub fn to_rgb(&self, mut planes: Vec<f32>, layout: &Layout) -> Result<Vec<f32>> {
        let pixels = layout.size.pixels();
        if let Space::Palette(table) = &self.space {
            let channels = table.chunks_exact(table.len() / 3);
            return Ok(channels.flat_map(|levels| planes.iter().map(|&at| levels[at as usize])).collect());
        }
        let white = if layout.float { float_white(&planes)? } else { ((1 << layout.bits) - 1) as f32 };
        if white != 255.0 || layout.float {
            planes.iter_mut().for_each(|sample| *sample = (*sample * 255.0 / white).clamp(0.0, 255.0));
        }
        if self.premultiplied {
            let alpha = planes.split_off(planes.len() - pixels);
            for (sample, &alpha) in planes.iter_mut().zip(alpha.iter().cycle()) {
                *sample = if alpha > 0.0 { (*sample * 255.0 / alpha).min(255.0) } else { 0.0 };
            }
        }
        match self.space {
            Space::WhiteIsZero => planes.iter_mut().for_each(|sample| *sample = 255.0 - *sample),
            Space::Cmyk => {
                let black = planes.split_off(3 * pixels);
                for (ink, black) in planes.iter_mut().zip(black.iter().cycle()) {
                    *ink = (255.0 - *ink) * (255.0 - black) / 255.0;
                }
            }
            Space::YCbCr => ycbcr_to_rgb(&mut planes, pixels),
            _ => {}
        }
        planes.shrink_to_fit();
        Ok(if planes.len() == pixels { planes.repeat(3) } else { planes })
    }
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
    let upsampled = layout.is_jpeg() && tag(decoder, Tag::PlanarConfiguration)? != Some(2);
    let whole = upsampled || tags::<u16>(decoder, Tag::ChromaSubsampling)? == [1, 1];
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

/// Float samples declare no range: most run to 1 and some to 255, with overshoot from resampling.
/// The gap between the two cases keeps similar frames from being scaled differently.
fn float_white(samples: &[f32]) -> Result<f32> {
    let help = "scale the samples to run from 0 to 1, or convert the picture to 16-bit PNG";
    if !samples.iter().all(|sample| sample.is_finite()) {
        return Err(malformed("the TIFF has NaN or infinite samples").with_help(help));
    }
    let (low, high) = samples.iter().fold((f32::MAX, f32::MIN), |(low, high), &v| (low.min(v), high.max(v)));
    match (low, high) {
        (-0.25.., ..=2.0) => Ok(1.0),
        (-64.0.., 16.0..=320.0) => Ok(255.0),
        _ => {
            let cause = format!("the TIFF's float samples run from {low} to {high}, not 0 to 1 or 0 to 255");
            Err(malformed(cause).with_help(help))
        }
    }
}
