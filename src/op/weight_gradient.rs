//! The gradient of a convolution's weight.

use std::ops::Range;

use super::check;
use crate::base::error::{Error, Result};

/// Takes a convolution's input, already padded, and the gradient of its output. Pairs are `[height, width]`.
///
/// The rows of all images of that gradient are its *lines*. Each of `parts` runs of them gives a sum of its own, so that a small
/// weight has work for many threads. The result is `[parts, outputs, a group's channels * taps]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WeightGradient {
    pub(crate) kernel: [usize; 2],
    pub(crate) stride: [usize; 2],
    pub(crate) dilation: [usize; 2],
    pub(crate) groups: usize,
    pub(crate) parts: usize,
}

impl WeightGradient {
    pub(super) fn output_shape(&self, [input, given]: [&[usize]; 2]) -> Result<Vec<usize>> {
        let ([n, channels, height, width], [batch, outputs, rows, columns]) =
            (check::image("input", input)?, check::image("grad_output", given)?);
        check::parameter("groups", &[self.groups], 1)?;
        let most = check::window_output([height, width], self.kernel, self.stride, [0, 0], self.dilation)?;
        let is_grouped = channels.is_multiple_of(self.groups) && outputs.is_multiple_of(self.groups);
        let has_lines = self.parts > 0 && !self.lines(self.parts - 1, given).is_empty();
        if n != batch || rows > most[0] || columns > most[1] || !is_grouped || !has_lines {
            return Err(Error::invalid(format!("the shapes {input:?} and {given:?} do not fit {self:?}")));
        }
        Ok(vec![self.parts, outputs, channels / self.groups * self.kernel[0] * self.kernel[1]])
    }

    /// Those of one part. Only the last can have fewer.
    pub(crate) fn lines(&self, part: usize, given: &[usize]) -> Range<usize> {
        let all = given[0] * given[2];
        let each = all.div_ceil(self.parts);
        part * each..((part + 1) * each).min(all)
    }

    /// Where a column of the result reads in a group's planes, from a window's corner.
    pub(crate) fn offset(&self, column: usize, input: &[usize]) -> usize {
        let (row, x) = (column / self.kernel[1], column % self.kernel[1]);
        (row / self.kernel[0] * input[2] + row % self.kernel[0] * self.dilation[0]) * input[3]
            + x * self.dilation[1]
    }
}
