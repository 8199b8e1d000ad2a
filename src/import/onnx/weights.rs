//! The tensors stored in a model, or in files beside it.

use std::sync::Arc;

use prost::bytes::Bytes;

use super::external::Folder;
use super::proto;
use super::term::{Data, Doubles, Term, Type, shape};
use crate::base::array::Values;
use crate::base::error::Result;
use crate::base::memory;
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
        let bytes =
            if tensor.raw.is_empty() { listed(tensor, ty.stored)?.into() } else { tensor.raw.clone() };
        if bytes.len() as u64 != length {
            return Err(malformed(format!(
                "shape {shape:?} needs {length} bytes, but it has {}",
                bytes.len()
            )));
        }
        Box::new(move || Ok(bytes.clone()))
    };
    let source = Arc::new(source);
    let doubles: Doubles = {
        let source = source.clone();
        Arc::new(move || match ty {
            Type::DOUBLE => {
                memory::collect(source()?.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)))
            }
            _ => ty.stored.values(&source()?, false)?.try_doubles(),
        })
    };
    if count <= FEW || !ty.is_float() {
        return Ok(Term::known(shape, ty, doubles()?));
    }
    let floats = move || match ty.stored.values(&source()?, false)? {
        Values::Real(values) => Ok(values.into_owned()),
        other => Ok(other.try_floats()?.into_owned()),
    };
    let weight = store.constant(format!("stored {name}"), floats);
    Ok(Term { shape, ty, data: Data::Weight(weight, (ty == Type::DOUBLE).then_some(doubles)) })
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
