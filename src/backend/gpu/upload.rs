//! What one run copies to the device. Frames of 8 bits are floats on the host, but go as bytes, which are a quarter as many.

use super::recording::{Inputs, Slice};
use crate::backend::reuse::Frames;
use crate::backend::{Input, Run};
use crate::base::error::Result;
use crate::base::memory;

pub(super) struct Upload<'a> {
    slices: &'a [Slice],
    given: &'a [Input<'a>],
    /// Of all inputs, or of none.
    bytes: Vec<Vec<u32>>,
    /// Where the run starts.
    pub first_step: usize,
    pub frames: Frames,
}

impl<'a> Upload<'a> {
    pub fn new(places: &'a Inputs, run: &Run<'a>) -> Result<Self> {
        let pack = |input: &Input<'_>| match *input {
            Input::Host(words) if !places.bytes.is_empty() => as_bytes(words),
            _ => Ok(None),
        };
        let (given, frames) = (run.inputs, Frames::default());
        let mut upload = match given.iter().map(pack).collect::<Result<Option<_>>>()? {
            Some(bytes) => Self { slices: &places.bytes, given, bytes, first_step: 0, frames },
            None => {
                Self { slices: &places.words, given, bytes: Vec::new(), first_step: places.widening, frames }
            }
        };
        if !places.reused.is_empty() && run.timed.is_none() {
            let on_host = |(input, _)| if let Input::Host(words) = input { Some(words) } else { None };
            upload.frames = Frames::of(&upload.inputs().filter_map(on_host).collect::<Vec<_>>());
        }
        Ok(upload)
    }

    pub fn is_bytes(&self) -> bool {
        !self.bytes.is_empty()
    }

    /// Each input, and where it goes.
    pub fn inputs(&self) -> impl Iterator<Item = (Input<'_>, &Slice)> {
        let input =
            |(index, &given)| self.bytes.get(index).map_or(given, |bytes: &Vec<u32>| Input::Host(bytes));
        self.given.iter().enumerate().map(input).zip(self.slices)
    }
}

/// Four to a word, if each of the floats is exactly a byte.
fn as_bytes(floats: &[u32]) -> Result<Option<Vec<u32>>> {
    /// A sum with this has a small whole number in its lowest bits.
    const SHIFT: f32 = 8_388_608.0;
    /// Between two looks at whether to go on.
    const RUN: usize = 4096;
    let mut words: Vec<u32> = memory::zeroed(floats.len().div_ceil(4))?;
    for (bytes, floats) in
        bytemuck::cast_slice_mut::<_, u8>(&mut words).chunks_mut(RUN).zip(floats.chunks(RUN))
    {
        let mut differences = 0;
        for (byte, &bits) in bytes.iter_mut().zip(floats) {
            let level = (f32::from_bits(bits) + SHIFT).to_bits() & 255;
            differences |= (level.cast_signed() as f32).to_bits() ^ bits;
            *byte = level as u8;
        }
        if differences != 0 {
            return Ok(None);
        }
    }
    Ok(Some(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exact_bytes_are_packed() {
        let pack = |floats: &[f32]| as_bytes(bytemuck::cast_slice(floats)).unwrap();
        assert_eq!(pack(&[0.0, 1.0, 128.0, 255.0, 7.0]), Some(vec![0xff80_0100, 7]));
        for other in [0.5, 254.999, 256.0, -1.0, -0.0, 1e-40, 3e9, f32::INFINITY, f32::NAN] {
            assert_eq!(pack(&[vec![3.0; 5000], vec![other]].concat()), None, "{other}");
        }
    }
}
