//! The places of the largest or smallest elements of each row.
//!
//! NaN is larger than every number, as in PyTorch. Of equal elements, the one with the lower index comes first.

use std::cmp::Ordering;

use crate::base::dtype::Dtype;
use crate::base::values::Number;

/// Takes `input [rows, length]`, and gives the indices `[rows, k]`, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopK {
    pub k: usize,
    pub largest: bool,
}

/// One pass of a GPU's merge sort. It joins [`WAYS`](Self::WAYS) sorted runs at a time, and keeps the first `k` of each result.
///
/// The first pass takes the input, and the last gives the indices. Between them, a run is pairs of a [rank] and an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Merge {
    pub top: TopK,
    /// Of the input's rows.
    pub length: usize,
    /// How many of those elements each run that it takes was chosen from.
    pub span: usize,
}

impl TopK {
    /// The indices for one row, of any type.
    pub(crate) fn of_row(self, length: usize, element: impl Fn(usize) -> Number) -> Vec<usize> {
        let mut order: Vec<usize> = (0..length).collect();
        order.sort_by(|&a, &b| match self.largest {
            true => compare(element(b), element(a)),
            false => compare(element(a), element(b)),
        });
        order.truncate(self.k);
        order
    }
}

impl Merge {
    /// More ways need fewer dispatches, but an element searches each of the other runs.
    pub(crate) const WAYS: usize = 8;

    pub(crate) fn next(self) -> Self {
        Self { span: self.span.saturating_mul(Self::WAYS), ..self }
    }

    pub(crate) fn is_last(self) -> bool {
        self.next().span >= self.length
    }

    /// The most elements in a run that it takes.
    pub(crate) fn kept(self) -> usize {
        self.span.min(self.top.k)
    }

    /// The runs of one row that it takes, and the words of each.
    pub(crate) fn runs(self) -> [usize; 2] {
        let is_pairs = self.span > 1 && self.span < self.length;
        [self.length.div_ceil(self.span), self.kept() * if is_pairs { 2 } else { 1 }]
    }
}

/// A total order of numbers of one type.
pub(crate) fn compare(a: Number, b: Number) -> Ordering {
    match (a, b) {
        (Number::Integer(a), Number::Integer(b)) => a.cmp(&b),
        _ => a.real().partial_cmp(&b.real()).unwrap_or(a.real().is_nan().cmp(&b.real().is_nan())),
    }
}

/// An integer that orders the words of a computed type as [`compare`] does.
#[inline(always)]
pub(crate) fn rank(dtype: Dtype, word: u32) -> u32 {
    const SIGN: u32 = 1 << 31;
    match (dtype, word & !SIGN) {
        (Dtype::F32, size) if size > f32::INFINITY.to_bits() => u32::MAX,
        (Dtype::F32, size) if word >= SIGN => SIGN - size,
        _ => word ^ SIGN,
    }
}
