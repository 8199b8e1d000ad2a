//! The tensors stored in a model, or in files beside it.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};

use prost::bytes::Bytes;

use super::proto;
use super::term::{Data, Term, Type, shape};
use crate::array::Values;
use crate::error::{Error, Result};
use crate::graph::constant::Store;
use crate::io::dtype::Dtype;
use crate::io::source::{malformed, unreadable};

/// Floats up to this many are read at once, since folding is likely to need them.
const FEW: usize = 64;

type Source = Box<dyn Fn() -> Result<Bytes> + Send + Sync>;

/// Checks a tensor's length and place. `name` tells it from all others in `store`.
pub(super) fn read(tensor: &proto::Tensor, name: &str, folder: &Path, store: &Store) -> Result<Term> {
    let (ty, shape) = (Type::of(tensor.data_type.into())?, shape(&tensor.dims)?);
    let count: usize = shape.iter().product();
    let length = count as u64 * ty.stored.bytes();
    let source: Source = if tensor.is_external {
        external(tensor, folder, length)?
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

/// `folder` is the model's, with all links followed.
fn external(tensor: &proto::Tensor, folder: &Path, length: u64) -> Result<Source> {
    let entry = |key| tensor.external.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
    let number = |key, default| {
        entry(key).map_or(Ok(default), |text| {
            text.parse().map_err(|_| malformed(format!("its {key} is {text:.40?}")))
        })
    };
    let (location, offset) = (Path::new(entry("location").unwrap_or_default()), number("offset", 0_u64)?);
    let outside = || {
        malformed(format!("its data, {location:?}, is outside the model's folder"))
            .with_help("put the data beside the model as a real file, or save the model again")
    };
    if !location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(outside());
    }
    let within =
        |error| unreadable(error).within(location.display()).with_help("the model needs this file beside it");
    let path = folder.join(location).canonicalize().map_err(within)?;
    if !path.starts_with(folder) {
        return Err(outside());
    }
    let metadata = path.metadata().map_err(within)?;
    if !metadata.is_file()
        || number("length", length)? != length
        || offset.saturating_add(length) > metadata.len()
    {
        return Err(malformed(format!("{location:?} does not have its {length} bytes at {offset}"))
            .with_help("the file is truncated or belongs to another model; copy it again"));
    }
    Ok(Box::new(move || {
        let mut bytes = vec![0; length as usize];
        let read = File::open(&path).and_then(|mut file| {
            file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes))
        });
        read.map(|()| bytes.into()).map_err(|error| Error::within(unreadable(error), path.display()))
    }))
}
