//! Named arrays in `.npy` and safetensors files.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use safetensors::tensor::TensorView;
use safetensors::{Dtype as Stored, SafeTensors};

use super::dtype::Dtype;
use super::npy::{Npy, write_header};
use super::source::{self, Content, damaged, malformed};
use super::target::{Target, unwritable};
use crate::array::{Array, Values};
use crate::error::{Error, Result};
use crate::op::general::offset;
use crate::tensor::element_count;

pub(crate) type Named = Vec<(String, Array<'static>)>;

pub(crate) fn read_npy(path: &Path) -> Result<Array<'static>> {
    source::parse(path, |content| match content {
        Content::Npy => Ok(|bytes| parse_npy(&bytes)),
        other => Err(malformed(format!("the file is {}, not a NumPy array", other.description()))),
    })
}

fn parse_npy(bytes: &[u8]) -> Result<Array<'static>> {
    let Npy { dtype: name, shape, by_column, data } = Npy::parse(bytes)?;
    let types = {
        use Dtype::*;
        [
            ("f2", F16),
            ("f4", F32),
            ("f8", F64),
            ("i1", I8),
            ("i2", I16),
            ("i4", I32),
            ("i8", I64),
            ("u1", U8),
            ("u2", U16),
            ("u4", U32),
            ("u8", U64),
            ("b1", U8),
        ]
    };
    let (_, dtype) = types.into_iter().find(|(code, _)| name.get(1..) == Some(code)).ok_or_else(|| {
        malformed(format!("the dtype {name:.16?} is not read")).with_help("save floats, integers or booleans")
    })?;
    let (shape, size) =
        (shape.into_iter().map(|side| side as usize).collect::<Vec<_>>(), dtype.bytes() as usize);
    if element_count(&shape).and_then(|count| count.checked_mul(size)) != Some(data.len()) {
        return Err(damaged(".npy", format!("{} bytes do not make shape {shape:?}", data.len())));
    }
    let is_bool = name.ends_with("b1");
    if !by_column && !name.starts_with('>') {
        return Array::new(shape, dtype.values(data, is_bool)?);
    }
    let steps = shape
        .iter()
        .scan(1, |step, &side| Some((side, std::mem::replace(step, side.saturating_mul(*step)) as isize)));
    let (axes, mut ordered) = (steps.collect::<Vec<_>>(), data.to_vec());
    for (index, element) in ordered.chunks_exact_mut(size).enumerate() {
        let from = if by_column { offset(&axes, index) as usize } else { index };
        element.copy_from_slice(&data[from * size..][..size]);
        if name.starts_with('>') {
            element.reverse();
        }
    }
    Array::new(shape, dtype.decode(&ordered, is_bool))
}

pub(crate) fn read_safetensors(path: &Path) -> Result<Named> {
    source::parse(path, |content| match content {
        Content::Foreign(_) => Ok(|bytes| parse_safetensors(&bytes)),
        other => Err(malformed(format!("the file is {}, not a safetensors file", other.description()))),
    })
}

fn parse_safetensors(bytes: &[u8]) -> Result<Named> {
    let array = |(name, view): (String, TensorView<'_>)| {
        let dtype = Dtype::of_safetensors(view.dtype());
        let dtype =
            dtype.ok_or_else(|| malformed(format!("{name:?} is {:?}, which is not read", view.dtype())))?;
        Ok((
            name,
            Array::new(view.shape().to_vec(), dtype.decode(view.data(), view.dtype() == Stored::BOOL))?,
        ))
    };
    SafeTensors::deserialize(bytes)
        .map_err(|error| damaged("safetensors", error))?
        .tensors()
        .into_iter()
        .map(array)
        .collect()
}

/// Its type in both formats, and its little-endian bytes.
fn encode(array: &Array<'_>) -> (&'static str, Stored, Vec<u8>) {
    match &array.values {
        Values::Real(values) => {
            ("<f4", Stored::F32, values.iter().flat_map(|value| value.to_le_bytes()).collect())
        }
        Values::Integer(values) => {
            ("<i8", Stored::I64, values.iter().flat_map(|value| value.to_le_bytes()).collect())
        }
        Values::Bool(values) => ("|b1", Stored::BOOL, values.iter().map(|&value| u8::from(value)).collect()),
    }
}

pub(crate) fn write_safetensors(target: &Target, arrays: &Named) -> Result<()> {
    let encoded: Vec<_> = arrays.iter().map(|(_, array)| encode(array)).collect();
    target.write(|out| {
        let views = arrays.iter().zip(&encoded).map(|((name, array), (_, dtype, bytes))| {
            TensorView::new(*dtype, array.shape.clone(), bytes).map(|view| (name, view))
        });
        let file = views
            .collect::<std::result::Result<Vec<_>, _>>()
            .and_then(|views| safetensors::serialize(views, None));
        out.write_all(&file.map_err(io::Error::other)?)
    })
}

/// All are written before any replaces a file.
pub(crate) fn write_npy(targets: &[Target], arrays: &Named) -> Result<()> {
    let stage = |(target, (_, array)): (&Target, &(String, Array<'_>))| {
        let (dtype, _, bytes) = encode(array);
        target.stage(|out| write_header(dtype, &array.shape, out).and_then(|()| out.write_all(&bytes)))
    };
    let staged = targets.iter().zip(arrays).map(stage).collect::<Result<Vec<_>>>()?;
    targets.iter().zip(staged).try_for_each(|(target, file)| target.commit(file))
}

/// Makes `folder`, and checks a file in it for each name. What a file's name cannot have becomes `_`.
pub(crate) fn npy_folder(folder: &Path, names: &[String], inputs: &[&Path]) -> Result<Vec<Target>> {
    fs::create_dir_all(folder).map_err(|error| unwritable(error).within(folder.display()))?;
    let mut targets: Vec<Target> = Vec::new();
    for name in names {
        let stem = name.replace(|letter: char| !letter.is_alphanumeric() && !"-.".contains(letter), "_");
        let file: PathBuf = folder.join(format!("{stem}.npy"));
        let hint = |error: Error| error.with_help("write a .safetensors file, or pick outputs with --output");
        targets.push(Target::check(&file, inputs, &targets).map_err(hint)?);
    }
    Ok(targets)
}
