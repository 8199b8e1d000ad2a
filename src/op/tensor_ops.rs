//! The few tensor operators that most of ONNX comes down to. Their operands have four axes, like all others.

use super::check;
use super::formula::{greatest, least};
use crate::base::error::{Error, Result};
use crate::base::tensor::element_count;

/// The most axes of a [`Strided`] walk.
pub(crate) const AXES: usize = 6;

/// An index is a whole number that counts from the end if it is negative. Kernels clamp what is out of range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TensorOp {
    /// `(input [1, 1, H, W])`
    Strided(Strided),
    /// `(input, rows [1, 1, Ho, 2 * taps], columns [1, 1, Wo, 2 * taps])`: resizing, pooling and padding. A tap is an
    /// index and a weight. An output is the weighted sum, or the maximum, over all pairs of its row's and its column's
    /// taps. Those of weight 0 do not count, and with none left it is `fill`.
    Taps { max: bool, fill: f32 },
    /// `(data [1, O, A, I], indices [1, O, J, I] or [1, 1, J, 1])`: picks along the third axis.
    Gather,
    /// `(data [1, O, A, I], indices [1, O, J, I], updates [1, O, J, I])`: along the third axis, each update in turn
    /// replaces an element, or is combined with it.
    Scatter(Option<Reduction>),
    /// `(input [1, O, A, I])`: along the third axis.
    Reduce(Reduction),
    /// `(a [B or 1, 1, M, K], b [B or 1, 1, K, N])`
    MatMul,
}

/// `tensor_ops.wgsl` has them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Product,
    Max,
    Min,
}

/// A copy that transposes, slices or repeats: the outputs, in order, are the points of a walk through the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    pub start: usize,
    /// The length and the step of each axis, slowest first. Those not needed are in front, with length 1.
    pub axes: [(usize, isize); AXES],
    /// The output's height and width.
    pub size: [usize; 2],
}

impl Reduction {
    pub(crate) fn neutral(self) -> f64 {
        [0.0, 1.0, f64::NEG_INFINITY, f64::INFINITY][self as usize]
    }

    #[inline(always)]
    pub(crate) fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Sum => a + b,
            Self::Product => a * b,
            Self::Max => greatest(a, b),
            Self::Min => least(a, b),
        }
    }
}

/// The place in `0..length` that an index means.
#[inline(always)]
pub(crate) fn place(index: f32, length: usize) -> usize {
    ((if index < 0.0 { index + length as f32 } else { index }) as usize).min(length - 1)
}

impl Strided {
    /// Bounds on the elements that the outputs from `first` to `last` read.
    pub(crate) fn reach(&self, first: usize, last: usize) -> [isize; 2] {
        let (mut bounds, mut below) = ([self.start as isize; 2], self.size[0] * self.size[1]);
        let mut have_parted = false;
        for (length, step) in self.axes {
            below /= length;
            let ends =
                if have_parted { [0, length - 1] } else { [first, last].map(|index| index / below % length) };
            have_parted |= ends[0] != ends[1];
            let [a, b] = ends.map(|end| end as isize * step);
            bounds = [bounds[0] + a.min(b), bounds[1] + a.max(b)];
        }
        bounds
    }
}

impl TensorOp {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Strided(_) => "strided",
            Self::Taps { .. } => "taps",
            Self::Gather => "gather",
            Self::Scatter(_) => "scatter",
            Self::Reduce(_) => "reduce",
            Self::MatMul => "matmul",
        }
    }

    pub(super) fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        let shapes =
            inputs.iter().map(|shape| check::image("an operand", shape)).collect::<Result<Vec<_>>>()?;
        let shape = match (self, &shapes[..]) {
            (Self::Strided(walk), &[[1, 1, h, w]]) => {
                let (count, [height, width]) =
                    (element_count(&walk.axes.map(|(length, _)| length)), walk.size);
                let is_inside = |count: usize| matches!(walk.reach(0, count - 1), [first, last] if first >= 0 && last < (h * w) as isize);
                count
                    .filter(|&count| {
                        count > 0 && Some(count) == height.checked_mul(width) && is_inside(count)
                    })
                    .map(|_| [1, 1, height, width])
            }
            (Self::Taps { .. }, &[[n, c, ..], [1, 1, height, down], [1, 1, width, across]]) => {
                (down % 2 == 0 && across % 2 == 0).then_some([n, c, height, width])
            }
            (Self::Gather, &[[1, outer, _, inner], indices @ [1, _, picks, _]]) => {
                Some([1, outer, picks, inner])
                    .filter(|&shape| indices == shape || indices == [1, 1, picks, 1])
            }
            (Self::Scatter(_), &[data @ [1, outer, _, inner], indices, updates]) => {
                (indices == updates && indices == [1, outer, indices[2], inner]).then_some(data)
            }
            (Self::Reduce(_), &[[1, outer, _, inner]]) => Some([1, outer, 1, inner]),
            (Self::MatMul, &[[a, 1, rows, depth], [b, 1, same, columns]]) => {
                (depth == same && (a == b || a.min(b) == 1)).then_some([a.max(b), 1, rows, columns])
            }
            _ => None,
        };
        shape
            .map(Vec::from)
            .ok_or_else(|| Error::invalid(format!("the shapes {inputs:?} do not fit together")))
    }

    pub(super) fn flops_per_output(&self, inputs: &[&[usize]]) -> usize {
        match self {
            Self::Strided(_) | Self::Gather | Self::Scatter(_) => 0,
            Self::Taps { .. } => inputs[1][3] * inputs[2][3] / 2,
            Self::Reduce(_) => inputs[0][2],
            Self::MatMul => 2 * inputs[0][3],
        }
    }
}
