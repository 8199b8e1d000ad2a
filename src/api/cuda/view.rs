//! An array in a card's memory, as another library describes it.

use crate::backend::gpu::cuda::Span;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::tensor::element_count;

/// An array of any type and strides.
#[derive(Clone)]
pub struct View {
    /// The type of its elements. A boolean takes a byte.
    pub dtype: Dtype,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The whole words from its lowest element to its highest.
    pub span: Span,
    /// Which element of the span is its first.
    pub start: usize,
    /// Each axis's length and step, in elements.
    pub axes: Vec<(usize, isize)>,
}

impl View {
    /// `address` is that of its first element. Without `strides`, it is row-major.
    ///
    /// # Safety
    ///
    /// The words that hold its elements must be fit for [`Span::new`].
    pub unsafe fn new(
        address: u64,
        dtype: Dtype,
        shape: Vec<usize>,
        strides: Option<Vec<isize>>,
    ) -> Result<Self> {
        let (size, count) = (dtype.bytes(), element_count(&shape).filter(|&count| count < 1 << 48));
        let flaw = || {
            Error::invalid(format!("an array of shape {shape:?} at {address:#x} is misaligned or too large"))
        };
        let is_empty = count.ok_or_else(flaw)? == 0;
        let axes: Vec<_> = match strides {
            Some(strides) if !is_empty => shape.iter().copied().zip(strides).collect(),
            _ => row_major(&shape).collect(),
        };
        let reach = |side: fn(i128, i128) -> i128| {
            let steps = axes.iter().map(|&(length, step)| side(0, (length as i128 - 1) * step as i128));
            u64::try_from(i128::from(address) + i128::from(size) * steps.sum::<i128>()).map_err(|_| flaw())
        };
        let (first, bytes) = match is_empty {
            true => (address, 0),
            false if !address.is_multiple_of(size) => return Err(flaw()),
            false => (reach(i128::min)? & !3, reach(i128::max)? + size - (reach(i128::min)? & !3)),
        };
        // SAFETY: the caller's. These are the words that hold its elements.
        let span = unsafe { Span::new(first, bytes.div_ceil(4) as usize) };
        Ok(Self { dtype, span, start: ((address - first) / size) as usize, axes, shape })
    }

    /// Its type in a graph, where a boolean would take a word.
    pub(crate) fn stored(&self) -> Dtype {
        if self.dtype == Dtype::Bool { Dtype::U8 } else { self.dtype }
    }

    /// Whether its span has its elements in order, from the start.
    pub(super) fn is_dense(&self) -> bool {
        self.start == 0
            && self.axes.iter().zip(row_major(&self.shape)).all(|(own, dense)| own.0 == 1 || *own == dense)
    }
}

fn row_major(shape: &[usize]) -> impl Iterator<Item = (usize, isize)> {
    let step =
        |axis: usize| shape[axis + 1..].iter().fold(1, |all: isize, &side| all.saturating_mul(side as isize));
    shape.iter().enumerate().map(move |(axis, &length)| (length, step(axis)))
}
