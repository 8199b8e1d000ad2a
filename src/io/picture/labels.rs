//! Label maps, whose numbers are not levels of light.

use std::io::Cursor;
use std::path::Path;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::memory;
use crate::io::source::{damaged, unreadable};
use crate::media::{Frame, Unit};

/// A picture whose three planes hold its labels: a PNG's palette indices or grey samples as they are stored, and otherwise
/// 8-bit grey levels.
pub(crate) fn read(path: &Path) -> Result<Frame> {
    // This checks the file and its size.
    let frame = Frame::open(path)?;
    let bytes = std::fs::read(path).map_err(|error| unreadable(error).within(path.display()))?;
    let reader = ::png::Decoder::new(Cursor::new(bytes)).read_info().ok();
    let Some(mut reader) = reader.filter(|reader| reader.info().color_type.samples() == 1) else {
        let (grey, others) = frame.planes().split_at(frame.size().pixels());
        let is_labels = !matches!(frame.unit(), Unit::Unknown { origin, step } if (origin, step) != (0.0, 1.0))
            && grey.iter().all(|level| level.fract() == 0.0)
            && others.chunks(grey.len()).all(|other| other == grey);
        let error = Error::file(
            ErrorKind::InvalidInput,
            path,
            "the input takes integers, but this picture is not 8-bit grey",
        );
        return is_labels
            .then_some(frame)
            .ok_or_else(|| error.with_help("store labels in a grey or palette PNG, or in a .npy file"));
    };
    let mut rows = memory::zeroed(reader.output_buffer_size().unwrap_or(0))?;
    let info = reader.next_frame(&mut rows).map_err(|error| damaged("PNG", error).within(path.display()))?;
    let (size, bits) =
        (crate::media::Size::new(info.width as usize, info.height as usize)?, info.bit_depth as usize);
    let label = |pixel: usize| {
        let (row, bit) = (&rows[pixel / size.width * info.line_size..], pixel % size.width * bits);
        match bits {
            16 => f32::from(u16::from_be_bytes([row[bit / 8], row[bit / 8 + 1]])),
            _ => f32::from((row[bit / 8] << (bit % 8)) >> (8 - bits)),
        }
    };
    Ok(Frame::from_planes(size, memory::collect((0..3 * size.pixels()).map(|at| label(at % size.pixels())))?))
}
