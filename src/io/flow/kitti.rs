//! KITTI flow: a 16-bit RGB PNG with `x = (R - 32768) / 64`, y likewise in G, known where `B > 0`.

use std::collections::BTreeSet;
use std::io::{self, Write};

use image::{DynamicImage, ExtendedColorType};

use super::READABLE;
use crate::base::error::{Error, Result};
use crate::io::picture::png;
use crate::io::source::malformed;
use crate::media::field::{FlowField, UNKNOWN, is_known};
use crate::media::size::Size;

const ZERO: f64 = 32768.0;
const STEPS_PER_PIXEL: f64 = 64.0;
/// Blue is a flag: 0, and whatever the writer takes for true. A photograph has far more values.
const MAX_FLAG_VALUES: usize = 16;

pub(super) fn read(bytes: &[u8]) -> Result<FlowField> {
    let ((width, height), channels, samples) = match png::decode(bytes)?.0 {
        DynamicImage::ImageRgb16(picture) => (picture.dimensions(), 3, picture.into_raw()),
        DynamicImage::ImageRgba16(picture) => (picture.dimensions(), 4, picture.into_raw()),
        DynamicImage::ImageLuma16(_) | DynamicImage::ImageLumaA16(_) => {
            return Err(not_flow("a grey PNG, perhaps of disparity or depth"));
        }
        _ => return Err(not_flow("an 8-bit PNG picture, and motion cannot be recovered from colours")),
    };
    let size = Size::claimed(width, height)?;
    let pixels = samples.chunks_exact(channels).map(|pixel| [pixel[0], pixel[1], pixel[2]]);
    let mut flags = BTreeSet::new();
    if pixels.clone().any(|[_, _, flag]| flags.insert(flag) && flags.len() > MAX_FLAG_VALUES) {
        return Err(not_flow("a 16-bit PNG picture whose blue channel is not KITTI's mask of known pixels"));
    }
    let decode = |code: u16| ((f64::from(code) - ZERO) / STEPS_PER_PIXEL) as f32;
    let motions = pixels.map(|[x, y, known]| if known > 0 { [x, y].map(decode) } else { UNKNOWN });
    FlowField::from_motions(size, motions)
}

fn not_flow(what: &str) -> Error {
    malformed(format!("expected a flow field, but the file is {what}")).with_help(READABLE)
}

fn encode(motion: f32) -> f64 {
    (f64::from(motion) * STEPS_PER_PIXEL + ZERO).round()
}

/// Refuses what would be clipped. Marking it unknown instead would hide it from any evaluation.
pub(super) fn check_range(flow: &FlowField) -> Result<()> {
    let fits = |motion: f32| (0.0..=f64::from(u16::MAX)).contains(&encode(motion));
    match flow.motions().iter().position(|&[x, y]| is_known([x, y]) && !(fits(x) && fits(y))) {
        None => Ok(()),
        Some(index) => {
            let (column, row, [x, y]) = (index % flow.width(), index / flow.width(), flow.motions()[index]);
            Err(Error::invalid(format!(
                "pixel ({column}, {row}) moves by ({x}, {y}), beyond the KITTI format's range of -512 to 511.98"
            ))
            .with_help("write .flo, .pfm or .npy, which hold any motion"))
        }
    }
}

pub(super) fn write(flow: &FlowField, out: &mut impl Write) -> io::Result<()> {
    let pixel =
        |&[x, y]: &[f32; 2]| if is_known([x, y]) { [encode(x) as u16, encode(y) as u16, 1] } else { [0; 3] };
    let pixels: Vec<[u16; 3]> = flow.motions().iter().map(pixel).collect();
    png::write(flow.size(), bytemuck::cast_slice(&pixels), ExtendedColorType::Rgb16, out)
}
