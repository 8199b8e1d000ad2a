//! Named arrays in `.npy` and safetensors files. They are read and written in blocks, so none is in memory twice.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use safetensors::Dtype as Stored;
use safetensors::tensor::{Metadata, TensorInfo};

use super::npy::{Npy, write_header};
use super::source::{self, Content, damaged, field, malformed, read_part, unreadable};
use crate::base::array::Array;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::tensor::element_count;
use crate::base::tensor::offset;
use crate::base::values::Values;

pub(crate) type Named = Vec<(String, Array<'static>)>;

/// The elements in a block.
const BLOCK: usize = 1 << 13;
/// Enough to tell either format.
const HEAD: usize = 12;

/// What is left of a file.
type Rest<'a> = io::Take<&'a mut dyn Read>;

/// Parses a regular file whose start `is_ours`. Any other, such as a pipe, is for [`source::parse`].
fn stream<T>(
    path: &Path,
    is_ours: fn([u8; HEAD]) -> bool,
    parse: fn(&mut Rest<'_>) -> Result<T>,
) -> Option<Result<T>> {
    let (mut file, mut head) = (path.is_file().then(|| File::open(path))?.ok()?, [0; HEAD]);
    let length = file.read_exact(&mut head).and_then(|()| file.metadata()).ok()?.len();
    let whole: &mut dyn Read = &mut head.chain(file);
    is_ours(head).then(|| parse(&mut whole.take(length)).map_err(|error| error.within(path.display())))
}

fn from_bytes<T>(mut bytes: &[u8], parse: fn(&mut Rest<'_>) -> Result<T>) -> Result<T> {
    let length = bytes.len() as u64;
    parse(&mut (&mut bytes as &mut dyn Read).take(length))
}

/// Reads `count` elements, each to its `place`.
fn elements(
    file: &mut Rest<'_>,
    dtype: Dtype,
    count: usize,
    is_big_endian: bool,
    place: impl Fn(usize) -> usize,
) -> Result<Values<'static>> {
    let size = dtype.bytes() as usize;
    let (mut values, mut block) = (dtype.zeros(count)?, vec![0; BLOCK.min(count) * size]);
    for first in (0..count).step_by(BLOCK) {
        let block = &mut block[..BLOCK.min(count - first) * size];
        file.read_exact(block).map_err(unreadable)?;
        if is_big_endian {
            block.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        dtype.scatter(block, (first..).map(&place), &mut values);
    }
    Ok(values)
}

pub(crate) fn read_npy(path: &Path) -> Result<Array<'static>> {
    stream(path, |head| head.starts_with(b"\x93NUMPY"), parse_npy).unwrap_or_else(|| {
        source::parse(path, |content| match content {
            Content::Npy => Ok(|bytes| from_bytes(&bytes, parse_npy)),
            other => Err(malformed(format!("the file is {}, not a NumPy array", other.description()))),
        })
    })
}

fn parse_npy(file: &mut Rest<'_>) -> Result<Array<'static>> {
    let Npy { dtype: name, shape, by_column } = Npy::read(file)?;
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
            ("b1", Bool),
        ]
    };
    let (_, dtype) = types.into_iter().find(|(code, _)| name.get(1..) == Some(code)).ok_or_else(|| {
        malformed(format!("the dtype {name:.16?} is not read")).with_help("save floats, integers or booleans")
    })?;
    let (shape, size) =
        (shape.into_iter().map(|side| side as usize).collect::<Vec<_>>(), dtype.bytes() as usize);
    let bytes = file.limit();
    let count = element_count(&shape).filter(|&count| (count as u64).checked_mul(size as u64) == Some(bytes));
    let count = count.ok_or_else(|| damaged(".npy", format!("{bytes} bytes do not make shape {shape:?}")))?;
    let is_big_endian = name.starts_with('>');
    if !by_column {
        return Array::new(shape, elements(file, dtype, count, is_big_endian, |index| index)?);
    }
    // The axes as the file runs through them, each with its step in the array.
    let steps = (shape.iter().rev())
        .scan(1, |step, &side| Some((side, std::mem::replace(step, side.saturating_mul(*step)) as isize)));
    let axes: Vec<_> = steps.collect();
    Array::new(shape, elements(file, dtype, count, is_big_endian, |index| offset(&axes, index) as usize)?)
}

pub(crate) fn read_safetensors(path: &Path) -> Result<Named> {
    stream(path, |head| matches!(head, [_, _, _, _, 0, 0, 0, 0, b'{', ..]), parse_safetensors).unwrap_or_else(
        || {
            source::parse(path, |content| match content {
                Content::Foreign(_) => Ok(|bytes| from_bytes(&bytes, parse_safetensors)),
                other => {
                    Err(malformed(format!("the file is {}, not a safetensors file", other.description())))
                }
            })
        },
    )
}

fn parse_safetensors(file: &mut Rest<'_>) -> Result<Named> {
    let length = read_part(file, 8).and_then(|length| field(&length, 0)).map(u64::from_le_bytes);
    let length = length.ok().filter(|&length| length <= file.limit());
    let header = read_part(file, length.ok_or_else(|| damaged("safetensors", "it has no whole header"))?)?;
    // This checks that the tensors follow each other without gaps, and that each has the bytes of its shape.
    let header: Metadata = serde_json::from_slice(&header).map_err(|error| damaged("safetensors", error))?;
    if header.data_len() as u64 != file.limit() {
        let cause = format!("its tensors take {} bytes, but it has {}", header.data_len(), file.limit());
        return Err(damaged("safetensors", cause));
    }
    let mut tensors: Vec<_> = header.tensors().into_iter().collect();
    tensors.sort_by_key(|(_, info)| info.data_offsets);
    let array = |(name, info): (String, &TensorInfo)| {
        let dtype = Dtype::of_safetensors(info.dtype);
        let dtype =
            dtype.ok_or_else(|| malformed(format!("{name:?} is {:?}, which is not read", info.dtype)))?;
        let count = (info.data_offsets.1 - info.data_offsets.0) / dtype.bytes() as usize;
        let values = elements(file, dtype, count, false, |index| index)?;
        Ok((name, Array::new(info.shape.clone(), values)?))
    };
    tensors.into_iter().map(array).collect()
}

/// Its type in both formats, and its bytes.
fn describe(array: &Array<'_>) -> (&'static str, Stored, usize) {
    match &array.values {
        Values::Real(values) => ("<f4", Stored::F32, size_of_val(&**values)),
        Values::Double(values) => ("<f8", Stored::F64, size_of_val(&**values)),
        Values::Integer(values) => ("<i8", Stored::I64, size_of_val(&**values)),
        Values::Bool(values) => ("|b1", Stored::BOOL, values.len()),
    }
}

fn write_values(array: &Array<'_>, out: &mut impl Write) -> io::Result<()> {
    fn blocks<T: Copy, const N: usize>(
        values: &[T],
        bytes: impl Fn(T) -> [u8; N],
        out: &mut impl Write,
    ) -> io::Result<()> {
        let encode = |block: &[T]| block.iter().map(|&value| bytes(value)).collect::<Vec<_>>();
        values.chunks(BLOCK).try_for_each(|block| out.write_all(encode(block).as_flattened()))
    }
    match &array.values {
        Values::Real(values) => blocks(values, f32::to_le_bytes, out),
        Values::Double(values) => blocks(values, f64::to_le_bytes, out),
        Values::Integer(values) => blocks(values, i64::to_le_bytes, out),
        Values::Bool(values) => blocks(values, |value| [u8::from(value)], out),
    }
}

pub(crate) fn write_safetensors(arrays: &[(String, Array<'_>)], out: &mut impl Write) -> io::Result<()> {
    // The widest type comes first and the header is padded, so that every tensor is aligned.
    let mut arrays: Vec<_> = arrays.iter().collect();
    arrays.sort_by_key(|(name, array)| (std::cmp::Reverse(describe(array).1), name));
    let infos = arrays.iter().scan(0, |end, (name, array)| {
        let ((_, dtype, bytes), start) = (describe(array), *end);
        *end += bytes;
        Some((name.clone(), TensorInfo { dtype, shape: array.shape.clone(), data_offsets: (start, *end) }))
    });
    let mut header = serde_json::to_vec(&Metadata::new(None, infos.collect()).map_err(io::Error::other)?)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    arrays.iter().try_for_each(|(_, array)| write_values(array, out))
}

pub(crate) fn write_npy(array: &Array<'_>, out: &mut impl Write) -> io::Result<()> {
    write_header(describe(array).0, &array.shape, out).and_then(|()| write_values(array, out))
}
