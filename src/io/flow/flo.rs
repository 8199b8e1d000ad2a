//! Middlebury `.flo`: `PIEH`, width and height as `i32`, then x, y as `f32`, all little-endian.

use std::io::{self, Write};

use super::write_floats;
use crate::base::error::Result;
use crate::io::source::{damaged, field};
use crate::media::field::{FlowField, UNKNOWN};
use crate::media::size::Size;

const HEADER_BYTES: usize = 12;

pub(super) fn read(bytes: &[u8]) -> Result<FlowField> {
    let (width, height) = (i32::from_le_bytes(field(bytes, 4)?), i32::from_le_bytes(field(bytes, 8)?));
    if width < 0 || height < 0 {
        return Err(damaged(".flo", format!("the header's size of {width}x{height} is negative")));
    }
    let size = Size::claimed(width.unsigned_abs(), height.unsigned_abs())?;
    let data = &bytes[HEADER_BYTES..];
    size.needs_exactly(size.pixels() * 8, data.len())?;
    let pairs = data.as_chunks::<4>().0.as_chunks::<2>().0;
    FlowField::from_motions(size, pairs.iter().map(|pair| pair.map(f32::from_le_bytes)))
}

pub(super) fn write(flow: &FlowField, out: &mut impl Write) -> io::Result<()> {
    out.write_all(b"PIEH")?;
    out.write_all(&(flow.width() as i32).to_le_bytes())?;
    out.write_all(&(flow.height() as i32).to_le_bytes())?;
    // Many readers only test for a large value, which NaN is not.
    let marked = |&[x, y]: &[f32; 2]| if x.is_finite() && y.is_finite() { [x, y] } else { UNKNOWN };
    write_floats(flow.motions().iter().flat_map(marked), out)
}
