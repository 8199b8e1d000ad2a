//! A convolution's constant weight, reordered on the host into what the kernels read.

use std::ops::Range;

use super::winograd_line::{Line, POINTS};
use crate::base::tensor::nchw;

/// A weight as `[group][point][tile][depth][result in tile]`, in the terms of [`Gemm`](super::conv::Gemm).
/// Depth and tiles are filled up with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    pub(crate) groups: usize,
    pub(crate) tile: usize,
    /// The stride of a transposed convolution.
    pub(crate) phases: Option<[usize; 2]>,
    pub(crate) order: Order,
}

/// What a [`Packing`]'s points and depth are. Channels are filled up to a `multiple`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Order {
    /// One point, with depth by channel and then tap.
    Plain,
    /// A point for each tap, with depth by channel.
    Taps { multiple: usize },
    /// [Winograd's](super::winograd) points, with depth by remainder and then channel.
    Points { lines: [Line; 2], multiple: usize },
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

    /// See [`Layout::storage`](super::layout::Layout::storage).
    pub(super) fn storage(&self, shape: &[usize]) -> [usize; 4] {
        let [results, channels, h, w] = self.sizes(shape);
        let (points, depth) = match self.order {
            Order::Plain => (1, channels * h * w),
            Order::Taps { multiple } => (h * w, channels.next_multiple_of(multiple)),
            Order::Points { lines: [y, x], multiple } => (
                y.points() * x.points(),
                y.remainders() * x.remainders() * channels.next_multiple_of(multiple),
            ),
        };
        [
            1,
            self.groups * points * results.div_ceil(self.tile),
            depth.div_ceil(Self::STEP),
            Self::STEP * self.tile,
        ]
    }

    /// Where a group's weight has channel 0 of each tap and each result of a tile, and how far on the next
    /// channel is. What is only filling lies beyond any weight.
    fn places(&self, shape: &[usize], tile: usize) -> (Vec<usize>, usize) {
        let ([_, second, height, width], [results, channels, rows, columns]) =
            (nchw(shape), self.sizes(shape));
        let place = |index: usize| {
            let (tap, result) = (index / self.tile, tile * self.tile + index % self.tile);
            let Some([down, across]) = self.phases else {
                return (result < results).then_some(result * channels * rows * columns + tap);
            };
            // The last tap reads the nearest pixel, which the phase's first weight multiplies.
            let (output, phase) = (result / (down * across), result % (down * across));
            let y = phase / across + (rows - 1 - tap / columns) * down;
            let x = phase % across + (columns - 1 - tap % columns) * across;
            (result < results && y < height && x < width).then_some((output * height + y) * width + x)
        };
        let places = (0..rows * columns * self.tile).map(|index| place(index).unwrap_or(usize::MAX));
        (places.collect(), height * width * if self.phases.is_some() { second } else { 1 })
    }

    /// `packed` holds zeros.
    pub(crate) fn pack(&self, shape: &[usize], weight: &[f32], packed: &mut [f32]) {
        let ([results, channels, ..], [.., steps, step_words]) = (self.sizes(shape), self.storage(shape));
        let (tiles, tile_words) = (results.div_ceil(self.tile), steps * step_words);
        let packed = packed.chunks_exact_mut(packed.len() / self.groups);
        for (weight, packed) in weight.chunks_exact(weight.len() / self.groups).zip(packed) {
            for tile in 0..tiles {
                let (places, pitch) = self.places(shape, tile);
                let gather = |channel: usize, taps: &mut [f32]| {
                    let weight = &weight[channel * pitch..];
                    taps.iter_mut()
                        .zip(&places)
                        .for_each(|(tap, &at)| *tap = weight.get(at).copied().unwrap_or(0.0));
                };
                let packed = &mut packed[tile * tile_words..];
                match self.order {
                    Order::Plain => (0..channels)
                        .for_each(|channel| gather(channel, &mut packed[channel * places.len()..])),
                    Order::Taps { .. } => {
                        self.spread(0..channels, gather, places.len(), packed, tiles * tile_words)
                    }
                    Order::Points { lines, multiple } => {
                        let pitches = [tiles * tile_words, channels.next_multiple_of(multiple) * self.tile];
                        self.transform(lines, channels, gather, packed, pitches);
                    }
                }
            }
        }
    }

    /// Writes each tap of some channels, whose kernels have `words` each, to a row of its own.
    fn spread(
        &self,
        channels: Range<usize>,
        gather: impl Fn(usize, &mut [f32]),
        words: usize,
        rows: &mut [f32],
        pitch: usize,
    ) {
        let mut kernel = vec![0.0; words];
        for (index, channel) in channels.enumerate() {
            gather(channel, &mut kernel);
            for (tap, values) in kernel.chunks_exact(self.tile).enumerate() {
                rows[tap * pitch + index * self.tile..][..self.tile].copy_from_slice(values);
            }
        }
    }

    /// Evaluates one tile's kernels at every point. `pitches` are those of points and remainders in `packed`.
    fn transform(
        &self,
        [y, x]: [Line; 2],
        channels: usize,
        gather: impl Fn(usize, &mut [f32]),
        packed: &mut [f32],
        pitches: [usize; 2],
    ) {
        /// Channels taken together, so that loops are long and each point's stream is written in whole lines.
        const RUN: usize = 16;
        let (tile, row) = (self.tile, RUN * self.tile);
        let (mut taps, mut half) = (vec![0.0; y.kernel * x.kernel * row], vec![0.0; POINTS * row]);
        for first in (0..channels).step_by(RUN) {
            let count = RUN.min(channels - first);
            self.spread(first..first + count, &gather, y.kernel * x.kernel * tile, &mut taps, row);
            for remainder in 0..y.remainders() * x.remainders() {
                let (down, across) = (remainder / x.remainders(), remainder % x.remainders());
                for point_y in 0..y.points() {
                    for (column, half) in half.chunks_exact_mut(row).take(x.taps(across)).enumerate() {
                        let at = |tap: usize| (tap * y.stride + down) * x.kernel + column * x.stride + across;
                        blend(
                            half,
                            (0..y.taps(down)).map(|tap| (y.factor(point_y, tap), &taps[at(tap) * row..])),
                        );
                    }
                    for point_x in 0..x.points() {
                        let at = (point_y * x.points() + point_x) * pitches[0]
                            + remainder * pitches[1]
                            + first * tile;
                        let terms =
                            (0..x.taps(across)).map(|tap| (x.factor(point_x, tap), &half[tap * row..]));
                        blend(&mut packed[at..][..count * tile], terms);
                    }
                }
            }
        }
    }
}

/// Sets `sums` to a weighted sum of rows.
fn blend<'a>(sums: &mut [f32], terms: impl Iterator<Item = (f32, &'a [f32])>) {
    sums.fill(0.0);
    for (factor, row) in terms.filter(|(factor, _)| *factor != 0.0) {
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += factor * value);
    }
}
