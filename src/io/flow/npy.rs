//! NumPy `.npy`. It is written with the shape (height, width, 2).

use std::io::{self, Write};

use super::array::Array;
use super::write_floats;
use crate::base::error::Result;
use crate::io::npy::{Npy, write_header};
use crate::media::FlowField;

pub(super) fn read(mut data: &[u8]) -> Result<FlowField> {
    let Npy { dtype, shape, by_column } = Npy::read(&mut data)?;
    Array::new(&shape, by_column)?.read(&dtype, data)
}

pub(super) fn write(flow: &FlowField, out: &mut impl Write) -> io::Result<()> {
    write_header("<f4", &[flow.height(), flow.width(), 2], out)?;
    write_floats(flow.as_slice().iter().copied(), out)
}
