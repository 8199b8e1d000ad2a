//! Spring's `.flo5`: an HDF5 file whose dataset `flow` is an array of floats, with NaN where the motion is unknown.

use hdf5_reader::{ByteOrder, Datatype, Hdf5File, OpenOptions};

use super::array::Array;
use crate::base::error::Result;
use crate::base::memory;
use crate::io::picture::DEFLATE_RATIO;
use crate::io::source::{damaged, malformed};
use crate::media::FlowField;

pub(super) fn read(bytes: Vec<u8>) -> Result<FlowField> {
    let (undecodable, present) = (|error| damaged("HDF5", error), bytes.len());
    let options = OpenOptions::default().with_chunk_cache_bytes(0);
    let file = Hdf5File::from_vec_with_options(bytes, options).map_err(undecodable)?;
    let dataset = file.dataset("flow").map_err(|error| {
        malformed(format!("this HDF5 file has no dataset \"flow\" that can be read: {error}"))
            .with_help("give one of Spring's .flo5 files, or save the flow as .npy")
    })?;
    let &Datatype::FloatingPoint { size: width, byte_order } = dataset.dtype() else {
        return Err(
            malformed("the HDF5 dataset \"flow\" does not hold floats").with_help("save it as float32")
        );
    };
    let array = Array::new(dataset.shape(), false)?;
    let needed = array.size.pixels() * 2 * usize::from(width);
    array.size.needs_bytes(needed / (2 * DEFLATE_RATIO), present)?;
    memory::probe(2 * needed)?;
    let data = dataset.read_raw_bytes().map_err(undecodable)?;
    array.read(&format!("{}f{width}", if byte_order == ByteOrder::BigEndian { '>' } else { '<' }), &data)
}
