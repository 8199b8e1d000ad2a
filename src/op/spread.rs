//! The passes in which a GPU adds each output's gradient to the pixels that it was sampled from.
//!
//! Atomic sums of floats are an optional feature, and their order changes from run to run. So each corner of each sample
//! becomes an *entry*: a pixel, a place in the output and a weight, in three rows of words. The entries are sorted by pixel,
//! and each pixel then adds up its own.

use super::samples::Samples;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub(crate) samples: Samples,
    pub(crate) pass: Pass,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pass {
    /// Takes the inputs of the gradient's node.
    Entries,
    /// `(entries)`, which are sorted in runs of this length.
    Merge(usize),
    /// `(entries, given)`: the sum of each block whose entries all have one pixel. That keeps the last pass's loops short,
    /// even if every sample falls on the same pixel.
    Blocks,
    /// `(entries, given, blocks)`
    Pixels,
}

impl Spread {
    /// The runs that one merge joins.
    pub(crate) const WAYS: usize = 8;
    /// The entries in a block.
    pub(crate) const BLOCK: usize = 256;

    /// Those of one group.
    pub(crate) fn entries(&self) -> usize {
        4 * self.samples.of_a_unit() * self.samples.units
    }

    pub(crate) fn output_shape(&self) -> [usize; 4] {
        let Samples { groups, channels, image, .. } = self.samples;
        match self.pass {
            Pass::Entries | Pass::Merge(_) => [groups, 1, 3, self.entries()],
            Pass::Blocks => [groups, channels, 1, self.entries().div_ceil(Self::BLOCK)],
            Pass::Pixels => image,
        }
    }

    /// A step of a search counts as a dozen operations.
    pub(super) fn flops_per_output(&self) -> f64 {
        match self.pass {
            Pass::Entries => 10.0,
            Pass::Merge(run) => 4.0 * Self::WAYS as f64 * f64::from(run.ilog2() + 1),
            Pass::Blocks => 2.0 * Self::BLOCK as f64,
            Pass::Pixels => 120.0 + 12.0 * self.entries() as f64 / self.samples.pixels as f64,
        }
    }
}
