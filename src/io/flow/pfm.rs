//! PFM as FlyingThings3D uses it: three `f32` a pixel (x, y, unused), in rows from the bottom.

use std::io::{self, Write};

use super::write_floats;
use crate::base::error::Result;
use crate::io::netpbm::Words;
use crate::io::source::{damaged, malformed};
use crate::media::FlowField;

pub(super) fn read(bytes: &[u8]) -> Result<FlowField> {
    if bytes.starts_with(b"Pf") {
        return Err(malformed("this PFM has one channel, but flow needs three (x, y and an unused one)")
            .with_help("this looks like disparity or depth; give the optical flow file"));
    }
    let (mut words, size) = Words::after_size(bytes)?;
    // Only the sign of the scale is used, as in the data set's own reader.
    let float = match words.number::<f32>("scale")? {
        scale if scale < 0.0 => f32::from_le_bytes,
        scale if scale > 0.0 => f32::from_be_bytes,
        _ => return Err(damaged("PFM", "its scale gives no byte order")),
    };
    let data = words.binary(size.pixels() * 12);
    size.needs_exactly(size.pixels() * 12, data.len())?;
    let rows = data.as_chunks::<4>().0.as_chunks::<3>().0.chunks_exact(size.width);
    FlowField::from_motions(size, rows.rev().flatten().map(|&[x, y, _]| [float(x), float(y)]))
}

pub(super) fn write(flow: &FlowField, out: &mut impl Write) -> io::Result<()> {
    write!(out, "PF\n{} {}\n-1.0\n", flow.width(), flow.height())?;
    let rows = flow.motions().chunks_exact(flow.width());
    write_floats(rows.rev().flatten().flat_map(|&[x, y]| [x, y, 0.0]), out)
}
