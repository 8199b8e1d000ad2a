//! The layers of transformers, each in one kernel. `graph::fusion` finds them in a graph, and flow networks ask for them.
//!
//! Their sizes follow from their parameters and from the inputs that have a shape here. Any other operand, and the output, may
//! have any shape with the right number of elements.

use super::check;
use super::function::Function;
use crate::base::error::{Error, Result};

/// The longest row of a [`Fused::LayerNorm`] or a [`Fused::Softmax`]. A longer one is better shared among threads.
pub(crate) const LONGEST_ROW: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fused {
    /// `(input [B, M, K], weight [1, K, N], bias, [residual])`
    Linear(Epilogue),
    /// `(input, [scale, shift])`: rows of this length, with this added to their variances.
    LayerNorm(usize, f32),
    /// `(input)`: rows of this length.
    Softmax(usize, Undefined),
    /// `(queries, keys, values, [mask], [mask])`
    Attention(Attention),
}

/// What becomes of a sum as it is stored: `residual(input + activation(sum + bias))`, as in a convolution.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epilogue {
    pub activation: Function,
    pub residual: Option<Function>,
}

/// What softmax gives for a row that has NaN or positive infinity, or only negative infinities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undefined {
    Nan,
    /// Zeros for the last kind, as PyTorch's attention gives.
    ZeroIfMasked,
    /// Zeros for all, as its exports to ONNX give.
    Zero,
}

/// `softmax(scale * queries @ keys^T + masks) @ values`. Each operand is read or written where it lies, so the transposes around
/// it need no copies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    /// Such as images, windows and heads.
    pub(crate) batch: [u32; 3],
    pub(crate) queries: u32,
    pub(crate) keys: u32,
    /// The channels of a query and a key, and of a value.
    pub(crate) depth: u32,
    pub(crate) value_depth: u32,
    pub(crate) scale: f32,
    pub(crate) undefined: Undefined,
    /// Whether the last mask replaces the scores where it is not zero, as `masked_fill` does, rather than being added.
    pub(crate) fills: bool,
    /// The rows of the first three are tokens, and their columns channels. A mask's are queries and keys.
    pub(crate) inputs: [Steps; 5],
    /// Its channels are neighbours.
    pub(crate) output: Steps,
}

/// Where a batch of matrices lies in a tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Steps {
    pub start: u32,
    pub batch: [u32; 3],
    pub row: u32,
    pub column: u32,
}

impl Epilogue {
    pub(crate) const NONE: Self = Self { activation: Function::Identity, residual: None };
}

impl Attention {
    pub(crate) fn matrices(&self) -> usize {
        self.batch.iter().map(|&side| side as usize).product()
    }

    /// Where one matrix of the batch starts.
    #[inline(always)]
    pub(crate) fn start(&self, steps: Steps, matrix: usize) -> usize {
        let [_, middle, last] = self.batch.map(|side| side as usize);
        let place = [matrix / last / middle, matrix / last % middle, matrix % last];
        steps.start as usize
            + place.iter().zip(steps.batch).map(|(at, step)| at * step as usize).sum::<usize>()
    }

    /// The rows and the columns of an input.
    pub(crate) fn sides(&self, input: usize) -> [usize; 2] {
        let Self { queries, keys, depth, value_depth, .. } = *self;
        [[queries, depth], [keys, depth], [keys, value_depth], [queries, keys]][input.min(3)]
            .map(|side| side as usize)
    }

    fn output_shape(&self, inputs: &[&[usize]]) -> Option<Vec<usize>> {
        let (matrices, [queries, depth]) = (self.matrices(), [self.queries, self.value_depth]);
        let fits = |(index, shape): (usize, &&[usize])| {
            let (steps, [rows, columns]) = (self.inputs[index], self.sides(index));
            let last = || (rows - 1) * steps.row as usize + (columns - 1) * steps.column as usize;
            matrices * rows * columns > 0 && self.start(steps, matrices - 1) + last() < shape.iter().product()
        };
        // The output's steps must be those of some order of its axes.
        let Steps { start, batch, row, column } = self.output;
        let mut axes: Vec<_> =
            batch.into_iter().zip(self.batch).chain([(row, queries), (column, depth)]).collect();
        axes.retain(|&(_, length)| length > 1);
        axes.sort_unstable();
        let count = axes.iter().try_fold(1, |count, &(step, length)| {
            (step as usize == count).then(|| count * length as usize)
        })?;
        let is_valid = (3..=5).contains(&inputs.len()) && inputs.iter().enumerate().all(fits);
        (is_valid && start == 0 && (column == 1 || depth == 1)).then(|| vec![count])
    }
}

impl Fused {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Linear(_) => "linear",
            Self::LayerNorm(..) => "layer_norm",
            Self::Softmax(..) => "softmax",
            Self::Attention(_) => "attention",
        }
    }

    pub(super) fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        check::not_empty(inputs)?;
        let counts: Vec<usize> = inputs.iter().map(|shape| shape.iter().product()).collect();
        let rows = |length: usize| {
            ((1..=LONGEST_ROW).contains(&length) && counts[0].is_multiple_of(length))
                .then(|| inputs[0].to_vec())
        };
        let shape = match (self, inputs) {
            (
                Self::Linear(Epilogue { activation, residual }),
                &[&[batch, rows, depth], &[1, same, columns], ..],
            ) => {
                residual.iter().chain([activation]).copied().try_for_each(check::activation)?;
                let others = [Some(columns), residual.map(|_| batch * rows * columns)].into_iter().flatten();
                (depth == same && others.eq(counts[2..].iter().copied())).then(|| vec![batch, rows, columns])
            }
            (&Self::LayerNorm(length, _), [_]) | (&Self::Softmax(length, _), [_]) => rows(length),
            (&Self::LayerNorm(length, _), [_, _, _]) if counts[1..] == [length; 2] => rows(length),
            (Self::Attention(op), _) => op.output_shape(inputs),
            _ => None,
        };
        shape.ok_or_else(|| Error::invalid(format!("the shapes {inputs:?} do not fit together")))
    }

    pub(super) fn flops_per_output(&self, inputs: &[&[usize]]) -> f64 {
        match self {
            Self::Linear(_) => 2.0 * inputs[0][2] as f64,
            Self::LayerNorm(..) | Self::Softmax(..) => 8.0,
            Self::Attention(op) => {
                2.0 * f64::from(op.keys) * (1.0 + f64::from(op.depth) / f64::from(op.value_depth))
            }
        }
    }
}
