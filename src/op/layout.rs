//! How a value's elements are ordered in memory.

use std::ops::Range;

use super::packing::Packing;
use crate::base::tensor::nchw;

/// The order of a value in memory. A graph's inputs and outputs are always row-major.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    /// Last axis fastest.
    RowMajor,
    /// An image as `[batch][block][height][width][lane]`, so that one load fetches a block's channels.
    Channels(Blocks),
    /// A weight `[outputs, channels, height, width]` as `[group][tile][step][lane][output in tile]`, in
    /// the order that a GEMM reads it. Outputs past the end of a group hold zero.
    Filter(Filter),
    /// The weight of a [`Conv`](super::conv::Conv).
    Packed(Packing),
}

/// Channels cut into segments, and each segment into blocks of `lanes`. Spare lanes hold zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blocks {
    pub(crate) segment: usize,
    pub(crate) lanes: usize,
}

impl Blocks {
    pub(crate) fn per_segment(&self) -> usize {
        self.segment.div_ceil(self.lanes)
    }

    pub(crate) fn count(&self, channels: usize) -> usize {
        channels / self.segment * self.per_segment()
    }

    /// The channels in a block.
    pub(crate) fn channels(&self, block: usize) -> Range<usize> {
        let segment = block / self.per_segment() * self.segment;
        let first = segment + block % self.per_segment() * self.lanes;
        first..(first + self.lanes).min(segment + self.segment)
    }
}

/// A convolution's depth is walked in steps, ordered by segment, then tap, then block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Filter {
    pub(crate) blocks: Blocks,
    pub(crate) groups: usize,
    /// Outputs in a tile.
    pub(crate) tile: usize,
}

impl Filter {
    /// The tap and the channel block, within its group, that a step covers.
    pub(crate) fn step(&self, step: usize, taps: usize) -> (usize, usize) {
        let blocks = self.blocks.per_segment();
        (step / blocks % taps, step / (blocks * taps) * blocks + step % blocks)
    }

    /// The inverse of [`Filter::step`].
    pub(crate) fn step_of(&self, tap: usize, block: usize, taps: usize) -> usize {
        let blocks = self.blocks.per_segment();
        (block / blocks * taps + tap) * blocks + block % blocks
    }

    /// Writes a weight of this shape over zeros.
    pub(crate) fn pack(&self, shape: &[usize], values: &[f32], zeros: &mut [f32]) {
        let [outputs, channels, height, width] = nchw(shape);
        let (taps, blocks) = (height * width, self.blocks.count(channels));
        for (index, step) in zeros.chunks_exact_mut(self.blocks.lanes * self.tile).enumerate() {
            let (tile, (tap, block)) = (index / (blocks * taps), self.step(index % (blocks * taps), taps));
            for (c, row) in self.blocks.channels(block).zip(step.chunks_exact_mut(self.tile)) {
                for (o, slot) in self.outputs(tile, outputs / self.groups).zip(row) {
                    *slot = values[(o * channels + c) * taps + tap];
                }
            }
        }
    }

    /// The output channels of a tile, when each group has `group_outputs`.
    pub(crate) fn outputs(&self, tile: usize, group_outputs: usize) -> Range<usize> {
        Blocks { segment: group_outputs, lanes: self.tile }.channels(tile)
    }
}

impl Layout {
    /// A value's storage as `[batch, planes, rows, row length]`.
    pub(crate) fn storage(&self, shape: &[usize]) -> [usize; 4] {
        match (self, shape) {
            (Self::RowMajor, [n, planes @ .., h, w]) => [*n, planes.iter().product(), *h, *w],
            (Self::RowMajor, _) => [1, 1, 1, shape.iter().product()],
            (Self::Channels(blocks), _) => {
                let [n, c, h, w] = nchw(shape);
                [n, blocks.count(c), h, w * blocks.lanes]
            }
            (Self::Packed(packing), _) => packing.storage(shape),
            (Self::Filter(Filter { blocks, groups, tile }), _) => {
                let [outputs, c, h, w] = nchw(shape);
                [1, groups * (outputs / groups).div_ceil(*tile), blocks.count(c) * h * w, blocks.lanes * tile]
            }
        }
    }
}
