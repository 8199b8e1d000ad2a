//! The header of NumPy's `.npy` files.
//!
//! `npyz` believes a header's length and its numbers, and takes exponential time over nested brackets. So those are
//! checked first.

use std::io::{self, Read, Write};

use npyz::{DType, NpyHeader, Order, WriteOptions, WriterBuilder};

use super::source::{damaged, field, malformed, read_part, without_panic};
use crate::base::error::Result;

/// All that version 1 can hold. Only records need more.
const MAX_HEADER_BYTES: u32 = 0xffff;

pub(super) struct Npy {
    /// As `<f4`.
    pub dtype: String,
    pub shape: Vec<u64>,
    /// Whether the first axis is the fastest.
    pub by_column: bool,
}

impl Npy {
    /// Leaves `file` at the first element.
    pub fn read(file: &mut dyn Read) -> Result<Self> {
        let mut start = read_part(file, 8)?;
        start.extend(read_part(file, if start[6] == 1 { 2 } else { 4 })?);
        let length = u32::from_le_bytes(field(&[&start[8..], &[0; 2]].concat(), 0)?);
        if length > MAX_HEADER_BYTES {
            return Err(damaged(".npy", format!("its header claims {length} bytes")));
        }
        // Python 2 wrote long integers with an L.
        let text = String::from_utf8_lossy(&read_part(file, length.into())?).replace('L', " ");
        if text.matches(['{', '(', '[']).count() > 2 {
            return Err(malformed("the array has records, or its header is damaged")
                .with_help("save one field of floats, integers or booleans"));
        }
        let numbers = text.split(|letter: char| !letter.is_ascii_digit()).flat_map(str::parse::<f64>);
        if numbers.map(|number| number.max(1.0)).product::<f64>() > i64::MAX as f64 {
            return Err(damaged(".npy", "its header's shape is too large for any file"));
        }
        let header = without_panic(|| {
            let header = NpyHeader::from_reader(start.chain(text.as_bytes()));
            // The lines after the first quote the whole header.
            header.map_err(|error| {
                damaged(".npy", format!("{:.99}", error.to_string().lines().next().unwrap_or("")))
            })
        })?;
        Ok(Self {
            dtype: header.dtype().descr().replace('\'', ""),
            shape: header.shape().into(),
            by_column: header.order() == Order::Fortran,
        })
    }
}

pub(super) fn write_header(dtype: &str, shape: &[usize], out: &mut dyn Write) -> io::Result<()> {
    let dtype = DType::Plain(dtype.parse().map_err(io::Error::other)?);
    let shape: Vec<_> = shape.iter().map(|&side| side as u64).collect();
    WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(out).write_header_only().map(drop)
}
