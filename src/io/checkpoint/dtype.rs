//! The types of stored elements, and their conversion to `f32`.

use half::{bf16, f16};

use crate::error::Error;
use crate::io::source::malformed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dtype {
    F16,
    Bf16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    /// Also booleans.
    U8,
    U16,
    U32,
    U64,
}

impl Dtype {
    pub fn bytes(self) -> u64 {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::F16 | Self::Bf16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    /// Converts the little-endian elements of `bytes` at `indices` into `out`.
    pub fn gather(self, bytes: &[u8], indices: impl Iterator<Item = usize>, out: &mut [f32]) {
        let pairs = out.iter_mut().zip(indices);
        match self {
            Self::F16 => convert(bytes, pairs, |element| f16::from_le_bytes(element).to_f32()),
            Self::Bf16 => convert(bytes, pairs, |element| bf16::from_le_bytes(element).to_f32()),
            Self::F32 => convert(bytes, pairs, f32::from_le_bytes),
            Self::F64 => convert(bytes, pairs, |element| f64::from_le_bytes(element) as f32),
            Self::I8 => convert(bytes, pairs, |element| i8::from_le_bytes(element).into()),
            Self::I16 => convert(bytes, pairs, |element| i16::from_le_bytes(element).into()),
            Self::I32 => convert(bytes, pairs, |element| i32::from_le_bytes(element) as f32),
            Self::I64 => convert(bytes, pairs, |element| i64::from_le_bytes(element) as f32),
            Self::U8 => convert(bytes, pairs, |[element]| element.into()),
            Self::U16 => convert(bytes, pairs, |element| u16::from_le_bytes(element).into()),
            Self::U32 => convert(bytes, pairs, |element| u32::from_le_bytes(element) as f32),
            Self::U64 => convert(bytes, pairs, |element| u64::from_le_bytes(element) as f32),
        }
    }
}

fn convert<'a, const N: usize>(
    bytes: &[u8],
    pairs: impl Iterator<Item = (&'a mut f32, usize)>,
    value: impl Fn([u8; N]) -> f32,
) {
    let elements = bytes.as_chunks::<N>().0;
    pairs.for_each(|(out, index)| *out = value(elements[index]));
}

/// A complex, quantised, sparse or 8-bit floating-point tensor.
pub(super) fn unsupported(kind: &str) -> Error {
    malformed(format!("{:?} is not supported", super::shortened(kind)))
        .with_help("save the weights as dense float32, float16 or bfloat16 tensors")
}
