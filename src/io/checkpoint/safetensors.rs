//! safetensors: a length, a JSON header, then dense tensors back to back.

use safetensors::tensor::{Metadata, TensorInfo};

use super::data::Data;
use super::extent::Extent;
use super::unsupported;
use super::view::View;
use super::{Contents, Notes, Set, shortened};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::io::source::{damaged, field};

/// Room for over 100,000 tensors. Parsed, a header can take twenty times its length.
const MAX_HEADER_BYTES: u64 = 16 << 20;

pub(super) fn tensors(file: &Data, length: u64) -> Result<Contents> {
    let claimed = u64::from_le_bytes(field(&Extent::plain(0, 8).read(file, 0..8)?, 0)?);
    if claimed > MAX_HEADER_BYTES {
        return Err(damaged("safetensors", format!("its header claims {claimed} bytes")));
    }
    let header: Vec<u8> = Extent::plain(8, claimed).inside(length)?.read(file, 0..claimed)?;
    // This checks that the tensors tile the data, and that each has the bytes that its shape needs.
    let header: Metadata = serde_json::from_slice(&header)
        .map_err(|error| damaged("safetensors", shortened(&error.to_string())))?;
    let data = Extent::plain(8 + claimed, header.data_len() as u64).inside(length)?;
    let tensors = header.tensors().into_iter().map(|(key, info)| (key, view(info, data.start))).collect();
    Ok(Contents { sets: vec![Set { place: String::new(), usual: false, tensors }], notes: Notes::default() })
}

fn view(info: &TensorInfo, data_start: u64) -> Result<View> {
    let dtype = Dtype::of_safetensors(info.dtype).ok_or_else(|| unsupported(&format!("{:?}", info.dtype)))?;
    let (start, end) = info.data_offsets;
    View::dense(Extent::plain(data_start + start as u64, (end - start) as u64), dtype, info.shape.clone())
}
