//! How a value's elements are ordered in memory.

use std::ops::Range;

use crate::tensor::nchw;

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
    /// A constant weight of a [`Conv`](super::conv::Conv), packed on the host.
    Packed(Packing),
}

/// A weight as `[group][tile][depth][result in tile]`, in the terms of [`Gemm`](super::conv::Gemm). Depth runs
/// by channel and then tap. It and the tiles are filled up with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    pub(crate) groups: usize,
    pub(crate) tile: usize,
    /// The stride of a transposed convolution.
    pub(crate) phases: Option<[usize; 2]>,
}

impl Packing {
    /// Depth is a multiple of this.
    pub(crate) const STEP: usize = 4;

    /// A group's results and channels, and the height and width of the kernel that is computed with.
    fn sizes(&self, shape: &[usize]) -> [usize; 4] {
        let [first, second, h, w] = nchw(shape);
        match self.phases {
            None => [first / self.groups, second, h, w],
            Some([down, across]) => {
                [second * down * across, first / self.groups, h.div_ceil(down), w.div_ceil(across)]
            }
        }
    }

    pub(crate) fn pack(&self, shape: &[usize], weight: &[f32]) -> Vec<f32> {
        let ([_, _, height, width], [results, channels, rows, columns]) = (nchw(shape), self.sizes(shape));
        let (taps, tiles) = (rows * columns, results.div_ceil(self.tile));
        let tile_words = (channels * taps).next_multiple_of(Self::STEP) * self.tile;
        let mut packed = vec![0.0; self.groups * tiles * tile_words];
        for (group, weight) in weight.chunks_exact(weight.len() / self.groups).enumerate() {
            for result in 0..results {
                let tile = &mut packed[(group * tiles + result / self.tile) * tile_words..][..tile_words];
                let slots = tile[result % self.tile..].iter_mut().step_by(self.tile);
                let Some([down, across]) = self.phases else {
                    slots
                        .zip(&weight[result * channels * taps..][..channels * taps])
                        .for_each(|(slot, &value)| *slot = value);
                    continue;
                };
                // The last tap reads the nearest pixel, which the phase's first weight multiplies.
                let (output, phase) = (result / (down * across), result % (down * across));
                let place = |tap: usize| {
                    let y = phase / across + (rows - 1 - tap / columns) * down;
                    let x = phase % across + (columns - 1 - tap % columns) * across;
                    (y < height && x < width).then_some((output * height + y) * width + x)
                };
                let places: Vec<Option<usize>> = (0..taps).map(place).collect();
                let values = weight
                    .chunks_exact(weight.len() / channels)
                    .flat_map(|channel| places.iter().map(|place| place.map_or(0.0, |at| channel[at])));
                slots.zip(values).for_each(|(slot, value)| *slot = value);
            }
        }
        packed
    }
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
            (Self::Packed(packing), _) => {
                let [results, channels, h, w] = packing.sizes(shape);
                let steps = (channels * h * w).div_ceil(Packing::STEP);
                [1, packing.groups * results.div_ceil(packing.tile), steps, Packing::STEP * packing.tile]
            }
            (Self::Filter(Filter { blocks, groups, tile }), _) => {
                let [outputs, c, h, w] = nchw(shape);
                [1, groups * (outputs / groups).div_ceil(*tile), blocks.count(c) * h * w, blocks.lanes * tile]
            }
        }
    }
}
