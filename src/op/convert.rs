//! Between the type that a value is stored in and the one that it is computed in.

use half::{bf16, f16};

use super::function::Fault;
use crate::base::dtype::Dtype;

/// Converts `count` elements into whole words. Floats are rounded to the nearest, and integers are known to fit a narrower type.
/// A wider one that does not fit an `i32` gives 0 and a fault.
pub(crate) fn convert(
    [from, to]: [Dtype; 2],
    input: &[u32],
    count: usize,
    output: &mut [u32],
    faults: &mut [u32],
) {
    let [from_bits, to_bits] = [from, to].map(|dtype| 8 * dtype.device_bytes());
    output.fill(0);
    faults.fill(0);
    for index in 0..count {
        let (at, spare) = (index * from_bits, 64 - from_bits);
        let high = if from_bits == 64 { u64::from(input[at / 32 + 1]) << 32 } else { 0 };
        let bits = (u64::from(input[at / 32] >> (at % 32)) | high) << spare;
        let is_signed = from.range().is_some_and(|[least, _]| least < 0);
        let number =
            if is_signed { i128::from(bits.cast_signed() >> spare) } else { i128::from(bits >> spare) };
        let result: i64 = match (from, to) {
            (Dtype::F16, _) => f16::from_bits(number as u16).to_f32().to_bits().into(),
            (Dtype::Bf16, _) => (number as i64) << 16,
            (_, Dtype::F16 | Dtype::Bf16) if f32::from_bits(number as u32).is_nan() => 0x7fff,
            (_, Dtype::F16) => f16::from_f32(f32::from_bits(number as u32)).to_bits().into(),
            (_, Dtype::Bf16) => bf16::from_f32(f32::from_bits(number as u32)).to_bits().into(),
            _ => i32::try_from(number).map(i64::from).unwrap_or_else(|_| {
                faults[index * to_bits / 32] = Fault::Overflow as u32;
                0
            }),
        };
        let (at, bits) = (index * to_bits, result.cast_unsigned() & (u64::MAX >> (64 - to_bits)));
        output[at / 32] |= (bits as u32) << (at % 32);
        if to_bits == 64 {
            output[at / 32 + 1] = (bits >> 32) as u32;
        }
    }
}
