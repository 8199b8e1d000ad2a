//! NumPy `.npy`: a float array of shape (height, width, 2).

use std::io::{self, Write};

use half::f16;

use super::write_floats;
use crate::base::error::Result;
use crate::io::npy::{Npy, write_header};
use crate::io::source::malformed;
use crate::media::FlowField;
use crate::media::size::Size;

pub(super) fn read(mut data: &[u8]) -> Result<FlowField> {
    let Npy { dtype, shape, by_column } = Npy::read(&mut data)?;
    let array = Array { data, size: size(&shape)?, by_column };
    match dtype.as_str() {
        "<f2" => array.read(|bytes| f16::from_le_bytes(bytes).to_f32()),
        ">f2" => array.read(|bytes| f16::from_be_bytes(bytes).to_f32()),
        "<f4" => array.read(f32::from_le_bytes),
        ">f4" => array.read(f32::from_be_bytes),
        "<f8" => array.read(|bytes| f64::from_le_bytes(bytes) as f32),
        ">f8" => array.read(|bytes| f64::from_be_bytes(bytes) as f32),
        other => {
            Err(malformed(format!("flow needs float16, float32 or float64, but the dtype is {other:.16?}"))
                .with_help("save `flow.astype(numpy.float32)`"))
        }
    }
}

struct Array<'a> {
    data: &'a [u8],
    size: Size,
    by_column: bool,
}

impl Array<'_> {
    fn read<const N: usize>(&self, float: impl Fn([u8; N]) -> f32) -> Result<FlowField> {
        let Size { width, height } = self.size;
        self.size.needs_exactly(self.size.pixels() * 2 * N, self.data.len())?;
        let values = self.data.as_chunks::<N>().0;
        let (row, column, axis) =
            if self.by_column { (1, height, width * height) } else { (2 * width, 2, 1) };
        let starts = (0..height).flat_map(|y| (0..width).map(move |x| y * row + x * column));
        FlowField::from_motions(self.size, starts.map(|at| [float(values[at]), float(values[at + axis])]))
    }
}

fn size(shape: &[u64]) -> Result<Size> {
    let help = match *shape {
        [height, width, 2] => return Size::claimed(width, height),
        [2, _, _] => "this looks channels-first; save `flow.transpose(1, 2, 0)`",
        [_, _, _, 2] => "this looks like a batch; save `flow[0]`",
        [_, 2, _, _] => "this looks like a channels-first batch; save `flow[0].transpose(1, 2, 0)`",
        _ => "save an array with x and y on its last axis",
    };
    Err(malformed(format!("flow needs the shape [height, width, 2], but the array has {shape:?}"))
        .with_help(help))
}

pub(super) fn write(flow: &FlowField, out: &mut impl Write) -> io::Result<()> {
    write_header("<f4", &[flow.height(), flow.width(), 2], out)?;
    write_floats(flow.as_slice().iter().copied(), out)
}
