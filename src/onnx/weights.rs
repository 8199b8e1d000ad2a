//! The tensors stored in a model, or in files beside it.

use prost::bytes::Bytes;

use super::external::Folder;
use super::proto;
use super::term::{Data, Term, Type, shape};
use crate::array::Values;
use crate::error::Result;
use crate::graph::constant::Store;
use crate::io::dtype::Dtype;
use crate::io::source::malformed;

/// Floats up to this many are read at once, since folding is likely to need them.
const FEW: usize = 64;

type Source = Box<dyn Fn() -> Result<Bytes> + Send + Sync>;

/// Checks a tensor's length and place. `name` tells it from all others in `store`.
pub(super) fn read(tensor: &proto::Tensor, name: &str, folder: &mut Folder, store: &Store) -> Result<Term> {
    let (ty, shape) = (Type::of(tensor.data_type.into())?, shape(&tensor.dims)?);
    let count: usize = shape.iter().product();
    let length = count as u64 * ty.stored.bytes();
    let source: Source = if tensor.is_external {
        let extent = folder.extent(tensor, length)?;
        Box::new(move || extent.read().map(Bytes::from))
    } else {
        let bytes = if tensor.raw.is_empty() { listed(tensor, ty.stored).into() } else { tensor.raw.clone() };
        if bytes.len() as u64 != length {
            return Err(malformed(format!(
                "shape {shape:?} needs {length} bytes, but it has {}",
                bytes.len()
            )));
        }
        Box::new(move || Ok(bytes.clone()))
    };
    let load = move || Ok(ty.stored.decode(&source()?, false));
    if count <= FEW || !ty.is_float() {
        return Ok(Term::known(shape, ty, load()?.doubles()));
    }
    let floats = move || match load()? {
        Values::Real(values) => Ok(values.into_owned()),
        other => Ok(other.floats().into_owned()),
    };
    Ok(Term { shape, ty, data: Data::Weight(store.constant(format!("stored {name}"), floats)) })
}

/// Values that are in one of the typed lists, as raw bytes.
fn listed(tensor: &proto::Tensor, dtype: Dtype) -> Vec<u8> {
    let size = dtype.bytes() as usize;
    match dtype {
        Dtype::F32 => tensor.floats.iter().flat_map(|value| value.to_le_bytes()).collect(),
        Dtype::F64 => tensor.doubles.iter().flat_map(|value| value.to_le_bytes()).collect(),
        Dtype::I64 => tensor.int64s.iter().flat_map(|value| value.to_le_bytes()).collect(),
        Dtype::U32 | Dtype::U64 => {
            tensor.uint64s.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect()
        }
        _ => tensor.int32s.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect(),
    }
}
