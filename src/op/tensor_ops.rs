//! The operators on tensors of any rank and type, to which most of an imported network comes down.

use super::function::{Function, greatest, least};
use super::top_k::{Merge, TopK};
use super::{check, pointwise};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::tensor::element_count;

/// The most axes of a [`Strided`] walk.
pub(crate) const AXES: usize = 6;

/// Where integers can have a [fault](super::function::Fault), a second output says which elements do.
///
/// An index counts from the end if it is negative. Kernels clamp what is out of range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TensorOp {
    /// `(input)`, of any shape. The output has one axis.
    Strided(Strided),
    /// `(data [O, A, I], indices [O, J, I] or [1, J, 1])`: picks along the middle axis.
    Gather,
    /// `(data [O, A, I], indices [O, J, I], updates [O, J, I])`: along the middle axis, each update in turn replaces an
    /// element, or is combined with it.
    Scatter(Option<Reduction>),
    /// `(input [O, A, I])`: each run of this length along the middle axis. The last may be shorter.
    Reduce(Reduction, usize),
    /// `(input [O, A])`: indices.
    TopK(TopK),
    /// One of the dispatches of a [`TopK`]. Only a GPU's planner inserts it.
    Merge(Merge),
    /// `(a [B or 1, M, K], b [B or 1, K, N])`, of floats.
    MatMul,
    /// `(a, [b], [c])`: a [pointwise](pointwise) function that takes or gives integers or booleans.
    Typed(Function),
    /// `(input)`: to this type, either from or to the one that it is [computed](Dtype::computed) in.
    Convert(Dtype),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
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
}

impl Reduction {
    pub(crate) fn function(self) -> Function {
        match self {
            Self::Sum => Function::Add,
            Self::Product => Function::Multiply,
            Self::Max => Function::Max,
            Self::Min => Function::Min,
        }
    }

    pub(crate) fn neutral(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Product => 1.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        }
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

    /// Takes a word and its fault so far one element further.
    #[inline(always)]
    pub(crate) fn of_words(self, dtype: Dtype, [all, earlier]: [u32; 2], next: u32) -> [u32; 2] {
        let [word, fault] = self.function().of_words(dtype, [all, next, 0]);
        [word, fault.max(earlier)]
    }
}

/// The place in `0..length` that an index means.
#[inline(always)]
pub(crate) fn place(index: i64, length: usize) -> usize {
    (if index < 0 { index + length as i64 } else { index }).clamp(0, length as i64 - 1) as usize
}

impl Strided {
    /// `None` if there are too many axes.
    pub(crate) fn new(start: usize, walk: &[(usize, isize)]) -> Option<Self> {
        let mut axes = [(1, 0); AXES];
        axes[AXES.checked_sub(walk.len())?..].copy_from_slice(walk);
        Some(Self { start, axes })
    }

    /// Bounds on the elements that the outputs from `first` to `last` read.
    pub(crate) fn reach(&self, first: usize, last: usize) -> [isize; 2] {
        let mut below: usize = self.axes.iter().map(|(length, _)| length).product();
        let (mut bounds, mut have_parted) = ([self.start as isize; 2], false);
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
            Self::Gather => "gather",
            Self::Scatter(_) => "scatter",
            Self::Reduce(..) => "reduce",
            Self::TopK(_) => "top_k",
            Self::Merge(_) => "top_k_merge",
            Self::MatMul => "matmul",
            Self::Typed(_) => "typed_pointwise",
            Self::Convert(_) => "convert",
        }
    }

    pub(super) fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        check::not_empty(inputs)?;
        let shape = match (*self, inputs) {
            (Self::Typed(function), _) => return pointwise::output_shape(function, inputs),
            (Self::Convert(_), [input]) => Some(input.to_vec()),
            (Self::Strided(walk), [input]) => {
                let length = input.iter().product::<usize>() as isize;
                let is_inside = |count: usize| matches!(walk.reach(0, count - 1), [first, last] if first >= 0 && last < length);
                let count = element_count(&walk.axes.map(|(length, _)| length));
                count.filter(|&count| count > 0 && is_inside(count)).map(|count| vec![count])
            }
            (Self::Gather, &[&[outer, _, inner], indices @ &[_, picks, _]]) => {
                Some(vec![outer, picks, inner]).filter(|shape| indices == shape || indices == [1, picks, 1])
            }
            (Self::Scatter(_), &[data @ &[outer, _, inner], indices @ &[_, picks, _], updates]) => {
                (indices == updates && indices == [outer, picks, inner]).then(|| data.to_vec())
            }
            (Self::Reduce(_, run @ 1..), &[&[outer, length, inner]]) => {
                Some(vec![outer, length.div_ceil(run), inner])
            }
            (Self::TopK(TopK { k, .. }), &[&[rows, length]]) => {
                (1..=length).contains(&k).then(|| vec![rows, k])
            }
            (Self::Merge(pass), &[&[rows, ..]]) => Some([&[rows][..], &pass.next().runs()].concat()),
            (Self::MatMul, &[&[a, rows, depth], &[b, same, columns]]) => {
                (depth == same && (a == b || a.min(b) == 1)).then(|| vec![a.max(b), rows, columns])
            }
            _ => None,
        };
        shape.ok_or_else(|| Error::invalid(format!("the shapes {inputs:?} do not fit together")))
    }

    /// The result's type, and whether it can have faults. `None` if it does not take these types.
    pub(super) fn output_dtype(&self, inputs: &[Dtype]) -> Option<(Dtype, bool)> {
        use Dtype::{Bool, F32, F64, I32};
        let same = |function: Function, dtype: Dtype| match dtype {
            Bool if function.can_fail() => None,
            _ => Some((dtype, dtype == I32 && function.can_fail())),
        };
        match (*self, inputs) {
            (Self::Convert(to), &[from]) => {
                let pairs = from != to && (from == to.computed() || to == from.computed());
                (pairs && from != F64 && to != F64).then_some((to, to == I32 && from.bytes() >= 4))
            }
            _ if inputs.iter().any(|dtype| dtype.computed() != *dtype) => None,
            (Self::Strided(_), &[data]) | (Self::Gather, &[data, I32]) => Some((data, false)),
            (Self::Scatter(reduction), &[data, I32, updates]) if data == updates => {
                same(reduction.map_or(Function::Identity, Reduction::function), data)
            }
            (Self::Reduce(reduction, _), &[data]) => same(reduction.function(), data),
            (Self::TopK(_) | Self::Merge(_), [_]) => Some((I32, false)),
            (Self::MatMul, [F32, F32]) => Some((F32, false)),
            (Self::Typed(Function::Select), &[Bool, yes, no]) if yes == no => Some((yes, false)),
            (Self::Typed(Function::Select), _) => None,
            (Self::Typed(Function::Cast(to)), &[from]) => {
                (to == to.computed() && to != from).then_some((to, [from, to] == [F32, I32]))
            }
            (Self::Typed(function), &[first, ..]) if inputs.iter().all(|&other| other == first) => {
                match first {
                    _ if function.compares() => Some((Bool, false)),
                    I32 | Bool if function.takes_integers() => same(function, first),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    pub(super) fn flops_per_output(&self, inputs: &[&[usize]]) -> usize {
        match *self {
            Self::Strided(_) | Self::Gather | Self::Scatter(_) => 0,
            Self::Typed(_) | Self::Convert(_) => 8,
            Self::Reduce(_, run) => run,
            Self::TopK(TopK { k, .. }) => 4 * inputs[0][1] / k,
            Self::Merge(pass) => {
                let taken = Merge::WAYS * pass.kept() / pass.next().kept();
                4 * taken * Merge::WAYS * (pass.kept().ilog2() as usize + 1)
            }
            Self::MatMul => 2 * inputs[0][2],
        }
    }
}
