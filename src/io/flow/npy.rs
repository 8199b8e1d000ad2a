//! NumPy `.npy`: a float array of shape (height, width, 2), after a header that is a Python dict.

use std::io::{self, Write};

use half::f16;

use super::write_floats;
use crate::error::{Error, Result};
use crate::io::FlowField;
use crate::io::size::Size;
use crate::io::source::{damaged, field, malformed, truncated};

/// The signature and version 1.0.
const START: &[u8] = b"\x93NUMPY\x01\x00";
/// NumPy pads the header so that the data is aligned to this.
const ALIGNMENT: usize = 64;

pub(super) fn read(bytes: &[u8]) -> Result<FlowField> {
    let (header, data) = split(bytes)?;
    let size = size(header)?;
    let by_column = match value(header, "fortran_order")? {
        text if text.starts_with("True") => true,
        text if text.starts_with("False") => false,
        _ => return Err(bad_header("fortran_order")),
    };
    let array = Array { data, size, by_column };
    match value(header, "descr")?.split(['\'', '"']).nth(1).unwrap_or_default() {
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
        Ok(FlowField::from_motions(self.size, starts.map(|at| [float(values[at]), float(values[at + axis])])))
    }
}

/// The header's text, and the data.
fn split(bytes: &[u8]) -> Result<(&str, &[u8])> {
    let (length, start) = match field(bytes, 6)? {
        [1] => (usize::from(u16::from_le_bytes(field(bytes, 8)?)), 10),
        [2 | 3] => (u32::from_le_bytes(field(bytes, 8)?) as usize, 12),
        [version] => return Err(damaged(".npy", format!("there is no version {version}"))),
    };
    let parts = bytes[start..].split_at_checked(length);
    let (header, data) = parts.ok_or_else(|| truncated("it ends before its header does"))?;
    Ok((str::from_utf8(header).map_err(|_| bad_header("text"))?, data))
}

/// The header from the value of `key` onwards.
fn value<'a>(header: &'a str, key: &str) -> Result<&'a str> {
    let found = header.split_once(key).and_then(|(_, rest)| rest.split_once(':'));
    found.map(|(_, value)| value.trim_start()).ok_or_else(|| bad_header(key))
}

fn size(header: &str) -> Result<Size> {
    let tuple = value(header, "shape")?.strip_prefix('(').and_then(|rest| rest.split_once(')'));
    let sides = tuple.ok_or_else(|| bad_header("shape"))?.0.split(',').map(str::trim);
    // Python 2 wrote long integers with an L.
    let sides = sides.filter(|side| !side.is_empty()).map(|side| side.trim_end_matches('L').parse());
    let shape: Vec<u64> = sides.collect::<std::result::Result<_, _>>().map_err(|_| bad_header("shape"))?;
    let help = match shape[..] {
        [height, width, 2] => return Size::claimed(width, height),
        [2, _, _] => "this looks channels-first; save `flow.transpose(1, 2, 0)`",
        [_, _, _, 2] => "this looks like a batch; save `flow[0]`",
        [_, 2, _, _] => "this looks like a channels-first batch; save `flow[0].transpose(1, 2, 0)`",
        _ => "save an array with x and y on its last axis",
    };
    Err(malformed(format!("flow needs the shape [height, width, 2], but the array has {shape:?}"))
        .with_help(help))
}

fn bad_header(part: &str) -> Error {
    damaged(".npy", format!("its header has no valid {part}"))
}

pub(super) fn write(flow: &FlowField, out: &mut impl Write) -> io::Result<()> {
    let (width, height) = (flow.width(), flow.height());
    let dict = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({height}, {width}, 2), }}");
    let prefix = START.len() + size_of::<u16>();
    let length = (prefix + dict.len() + 1).next_multiple_of(ALIGNMENT) - prefix;
    out.write_all(START)?;
    out.write_all(&(length as u16).to_le_bytes())?;
    writeln!(out, "{dict:padded$}", padded = length - 1)?;
    write_floats(flow.as_slice().iter().copied(), out)
}
