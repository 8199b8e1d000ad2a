//! The header of NumPy's `.npy` files, which is a Python dict.

use std::io::{self, Write};
use std::ops::Range;

use super::source::{damaged, field, truncated};
use crate::base::error::{Error, Result};

/// The signature and version 1.0.
const START: &[u8] = b"\x93NUMPY\x01\x00";
/// NumPy pads the header so that the data is aligned to this.
const ALIGNMENT: usize = 64;

pub(super) struct Npy<'a> {
    /// As `<f4`.
    pub dtype: &'a str,
    pub shape: Vec<u64>,
    /// Whether the first axis is the fastest.
    pub by_column: bool,
    pub data: &'a [u8],
}

impl<'a> Npy<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = header_bytes(bytes)?;
        let parts = bytes[header.start..].split_at_checked(header.len());
        let (header, data) = parts.ok_or_else(|| truncated("it ends before its header does"))?;
        let header = str::from_utf8(header).map_err(|_| bad_header("text"))?;

        let tuple = value(header, "shape")?.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        let sides = tuple.ok_or_else(|| bad_header("shape"))?.0.split(',').map(str::trim);
        // Python 2 wrote long integers with an L.
        let sides = sides.filter(|side| !side.is_empty()).map(|side| side.trim_end_matches('L').parse());
        let shape = sides.collect::<std::result::Result<_, _>>().map_err(|_| bad_header("shape"))?;
        let by_column = match value(header, "fortran_order")? {
            text if text.starts_with("True") => true,
            text if text.starts_with("False") => false,
            _ => return Err(bad_header("fortran_order")),
        };
        Ok(Self {
            dtype: value(header, "descr")?.split(['\'', '"']).nth(1).unwrap_or_default(),
            shape,
            by_column,
            data,
        })
    }
}

/// Where the header's text is, as a file's first 12 bytes tell.
pub(super) fn header_bytes(bytes: &[u8]) -> Result<Range<usize>> {
    let (length, start) = match field(bytes, 6)? {
        [1] => (usize::from(u16::from_le_bytes(field(bytes, 8)?)), 10),
        [2 | 3] => (u32::from_le_bytes(field(bytes, 8)?) as usize, 12),
        [version] => return Err(damaged(".npy", format!("there is no version {version}"))),
    };
    Ok(start..length.saturating_add(start))
}

/// The header from the value of `key` onwards.
fn value<'a>(header: &'a str, key: &str) -> Result<&'a str> {
    let found = header.split_once(key).and_then(|(_, rest)| rest.split_once(':'));
    found.map(|(_, value)| value.trim_start()).ok_or_else(|| bad_header(key))
}

fn bad_header(part: &str) -> Error {
    damaged(".npy", format!("its header has no valid {part}"))
}

pub(super) fn write_header(dtype: &str, shape: &[usize], out: &mut impl Write) -> io::Result<()> {
    let sides = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ")
        + if shape.len() == 1 { "," } else { "" };
    let dict = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({sides}), }}");
    let prefix = START.len() + size_of::<u16>();
    let length = (prefix + dict.len() + 1).next_multiple_of(ALIGNMENT) - prefix;
    out.write_all(START)?;
    out.write_all(&(length as u16).to_le_bytes())?;
    writeln!(out, "{dict:padded$}", padded = length - 1)
}
