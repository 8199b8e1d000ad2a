//! Decodes the elements that files hold.

use half::{bf16, f16};

use crate::base::dtype::Dtype;
#[cfg(feature = "onnx")]
use crate::base::error::Result;
#[cfg(feature = "onnx")]
use crate::base::memory;
#[cfg(feature = "onnx")]
use crate::base::values::Values;

impl Dtype {
    /// `None` for a type that is not read.
    pub fn of_safetensors(stored: safetensors::Dtype) -> Option<Self> {
        use safetensors::Dtype as Stored;
        Some(match stored {
            Stored::F16 => Self::F16,
            Stored::BF16 => Self::Bf16,
            Stored::F32 => Self::F32,
            Stored::F64 => Self::F64,
            Stored::I8 => Self::I8,
            Stored::I16 => Self::I16,
            Stored::I32 => Self::I32,
            Stored::I64 => Self::I64,
            Stored::BOOL => Self::Bool,
            Stored::U8 => Self::U8,
            Stored::U16 => Self::U16,
            Stored::U32 => Self::U32,
            Stored::U64 => Self::U64,
            _ => return None,
        })
    }

    /// All the little-endian elements of `bytes`.
    #[cfg(feature = "onnx")]
    pub(crate) fn values(self, bytes: &[u8]) -> Result<Values<'static>> {
        let count = bytes.len() / self.bytes() as usize;
        let mut values = self.zeros(count)?;
        self.scatter(bytes, 0.., &mut values);
        Ok(values)
    }

    /// Room for `count` elements of this type.
    #[cfg(feature = "onnx")]
    pub(crate) fn zeros(self, count: usize) -> Result<Values<'static>> {
        Ok(match self {
            Self::F16 | Self::Bf16 | Self::F32 | Self::F64 => Values::Real(memory::zeroed(count)?.into()),
            Self::Bool => Values::Bool(memory::zeroed(count)?.into()),
            _ => Values::Integer(memory::zeroed(count)?.into()),
        })
    }

    /// Converts all the little-endian elements of `bytes` into `places` of what [`Self::zeros`] gave.
    #[cfg(feature = "onnx")]
    pub(crate) fn scatter(self, bytes: &[u8], mut places: impl Iterator<Item = usize>, out: &mut Values<'_>) {
        const BLOCK: usize = 1024;
        let size = self.bytes() as usize;
        let (is_signed, spare) =
            (matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64), 64 - 8 * size);
        let integers = bytes.chunks_exact(size).map(|element| {
            let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            if is_signed {
                (bits << spare).cast_signed() >> spare
            } else {
                i64::try_from(bits).unwrap_or(i64::MAX)
            }
        });
        match out {
            Values::Real(out) => {
                let (out, mut floats) = (out.to_mut(), [0.0; BLOCK]);
                for block in bytes.chunks(BLOCK * size) {
                    let floats = &mut floats[..block.len() / size];
                    self.gather(block, 0.., floats);
                    floats.iter().zip(&mut places).for_each(|(&value, place)| out[place] = value);
                }
            }
            Values::Double(_) => unreachable!("`zeros` gives none"),
            Values::Integer(out) => {
                let out = out.to_mut();
                integers.zip(places).for_each(|(value, place)| out[place] = value);
            }
            Values::Bool(out) => {
                let out = out.to_mut();
                integers.zip(places).for_each(|(value, place)| out[place] = value != 0);
            }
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
            Self::U8 | Self::Bool => convert(bytes, pairs, |[element]| element.into()),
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
