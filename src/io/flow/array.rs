//! Flow as an array of floats, with its channels last or first. Other axes of length 1, such as a batch's, are ignored.

use half::f16;

use crate::base::error::Result;
use crate::io::source::malformed;
use crate::media::{FlowField, Size};

pub(super) struct Array {
    pub size: Size,
    /// From one row, column and channel to the next.
    strides: [usize; 3],
}

impl Array {
    /// `by_column` says that the first axis is the fastest.
    pub fn new(shape: &[u64], by_column: bool) -> Result<Self> {
        let batch = shape.iter().take(shape.len().saturating_sub(3)).take_while(|&&side| side == 1).count();
        let (size, is_last) = match shape[batch..] {
            // Channels last comes first, since that is how flow of two rows is written.
            [height, width, 2] => (Size::claimed(width, height)?, true),
            [2, height, width] => (Size::claimed(width, height)?, false),
            ref others => {
                let help = match others {
                    [_, _, _, 2] | [_, 2, _, _] => "this looks like a batch; save `flow[0]`",
                    _ => "save an array with x and y on its first or last axis",
                };
                let cause = "flow needs the shape [height, width, 2] or [2, height, width]";
                return Err(malformed(format!("{cause}, but the array has {shape:?}")).with_help(help));
            }
        };
        let Size { width, height } = size;
        let strides = match (is_last, by_column) {
            (true, false) => [2 * width, 2, 1],
            (true, true) => [1, height, width * height],
            (false, false) => [width, 1, width * height],
            (false, true) => [2, 2 * height, 1],
        };
        Ok(Self { size, strides })
    }

    /// `dtype` is as NumPy spells it, such as `<f4`.
    pub fn read(&self, dtype: &str, data: &[u8]) -> Result<FlowField> {
        match dtype {
            "<f2" => self.gather(data, |bytes| f16::from_le_bytes(bytes).to_f32()),
            ">f2" => self.gather(data, |bytes| f16::from_be_bytes(bytes).to_f32()),
            "<f4" => self.gather(data, f32::from_le_bytes),
            ">f4" => self.gather(data, f32::from_be_bytes),
            "<f8" => self.gather(data, |bytes| f64::from_le_bytes(bytes) as f32),
            ">f8" => self.gather(data, |bytes| f64::from_be_bytes(bytes) as f32),
            other => Err(malformed(format!(
                "flow needs float16, float32 or float64, but the dtype is {other:.16?}"
            ))
            .with_help("save `flow.astype(numpy.float32)`")),
        }
    }

    fn gather<const N: usize>(&self, data: &[u8], float: impl Fn([u8; N]) -> f32) -> Result<FlowField> {
        let (Size { width, height }, [row, column, axis]) = (self.size, self.strides);
        self.size.needs_exactly(self.size.pixels() * 2 * N, data.len())?;
        let values = data.as_chunks::<N>().0;
        let starts = (0..height).flat_map(|y| (0..width).map(move |x| y * row + x * column));
        FlowField::from_motions(self.size, starts.map(|at| [float(values[at]), float(values[at + axis])]))
    }
}
