//! The tensors stored in a model, or in files beside it.

use prost::bytes::Bytes;

use super::external::Folder;
use super::proto;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::values::Values;
use crate::graph::builder::Term;
use crate::graph::builder::term::shape;
use crate::io::source::malformed;

/// Values up to this many are read at once, since folding is likely to need them.
const READ_AT_ONCE: usize = 64;

type Source = Box<dyn Fn() -> Result<Bytes> + Send + Sync>;

/// Checks a tensor's length and place. `name` tells it from all others of the model.
pub(super) fn read(tensor: &proto::Tensor, name: &str, folder: &mut Folder) -> Result<Term> {
    let (dtype, shape) = (proto::dtype(tensor.data_type.into())?, shape(&tensor.dims)?);
    let count: usize = shape.iter().product();
    let length = count as u64 * dtype.bytes();
    let source: Source = if tensor.is_external {
        let extent = folder.extent(tensor, length)?;
        Box::new(move || extent.read().map(Bytes::from))
    } else {
        let bytes = if tensor.raw.is_empty() { listed(tensor, dtype)?.into() } else { tensor.raw.clone() };
        if bytes.len() as u64 != length {
            return Err(malformed(format!(
                "shape {shape:?} needs {length} bytes, but it has {}",
                bytes.len()
            )));
        }
        Box::new(move || Ok(bytes.clone()))
    };
    let load = move || {
        let bytes = source()?;
        let words = || bytes.as_chunks().0.iter().copied();
        match dtype {
            Dtype::F64 => Ok(Values::Double(memory::collect(words().map(f64::from_le_bytes))?.into())),
            Dtype::U64 if words().any(|word| i64::from_le_bytes(word) < 0) => {
                Err(Error::unsupported("an integer from 2^63 up is not supported"))
            }
            _ => dtype.values(&bytes),
        }
    };
    Ok(if count <= READ_AT_ONCE {
        Term::known(&shape, dtype, load()?)
    } else {
        Term::stored(&shape, dtype, &format!("stored {name}"), load)
    })
}

/// Values that are in one of the typed lists, as raw bytes.
fn listed(tensor: &proto::Tensor, dtype: Dtype) -> Result<Vec<u8>> {
    fn pack<T: Copy, const N: usize>(
        list: &[T],
        dtype: Dtype,
        bytes_of: fn(T) -> [u8; N],
    ) -> Result<Vec<u8>> {
        let size = dtype.bytes() as usize;
        let mut bytes = memory::with_capacity(list.len() * size)?;
        list.iter().for_each(|&value| bytes.extend_from_slice(&bytes_of(value)[..size]));
        Ok(bytes)
    }
    match dtype {
        Dtype::F32 => pack(&tensor.floats, dtype, f32::to_le_bytes),
        Dtype::F64 => pack(&tensor.doubles, dtype, f64::to_le_bytes),
        Dtype::I64 => pack(&tensor.int64s, dtype, i64::to_le_bytes),
        Dtype::U32 | Dtype::U64 => pack(&tensor.uint64s, dtype, u64::to_le_bytes),
        _ => pack(&tensor.int32s, dtype, i32::to_le_bytes),
    }
}
