//! A convolution's weight, reordered into what the kernels read: once for a constant, and by a node of the graph otherwise.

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
    /// One point, with depth by tap and then channel.
    Pixels,
    /// One point, with depth by quad of channels, then tap, then channel.
    Quads,
    /// A point for each tap, with depth by channel.
    Taps { multiple: usize },
    /// [Winograd's](super::winograd) points, with depth by remainder and then channel.
    Points { lines: [Line; 2], multiple: usize },
}

/// A linear layer's weight `[1, inputs, outputs]` is that of a transposed convolution with one tap.
fn sides(shape: &[usize]) -> [usize; 4] {
    if let [1, inputs, outputs] = *shape { [inputs, outputs, 1, 1] } else { nchw(shape) }
}

impl Packing {
    /// Depth is a multiple of this.
    pub(crate) const STEP: usize = 4;

    /// A group's results and channels, and the height and width of the kernel that is computed with.
    pub(crate) fn sizes(&self, shape: &[usize]) -> [usize; 4] {
        let [first, second, h, w] = sides(shape);
        match self.phases {
            None => [first / self.groups, second, h, w],
            Some([down, across]) => {
                [second * down * across, first / self.groups, h.div_ceil(down), w.div_ceil(across)]
            }
        }
    }

    /// See [`Layout::storage`](super::layout::Layout::storage).
    pub(crate) fn storage(&self, shape: &[usize]) -> [usize; 4] {
        let [results, channels, h, w] = self.sizes(shape);
        let (points, depth) = match self.order {
            Order::Plain | Order::Pixels => (1, channels * h * w),
            Order::Quads => (1, channels.next_multiple_of(Self::STEP) * h * w),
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

    /// Each tile of a weight of this shape, by group.
    pub(crate) fn tiles(self, shape: &[usize]) -> Vec<Tile> {
        let ([first, second, height, width], [results, channels, rows, columns]) =
            (sides(shape), self.sizes(shape));
        let place = |result: usize, tap: usize| {
            let Some([down, across]) = self.phases else {
                return (result < results).then_some(result * channels * rows * columns + tap);
            };
            // The last tap reads the nearest pixel, which the phase's first weight multiplies.
            let (output, phase) = (result / (down * across), result % (down * across));
            let y = phase / across + (rows - 1 - tap / columns) * down;
            let x = phase % across + (columns - 1 - tap % columns) * across;
            (result < results && y < height && x < width).then_some((output * height + y) * width + x)
        };
        let ([_, planes, steps, step_words], tiles) = (self.storage(shape), results.div_ceil(self.tile));
        let (points, words) = (planes / self.groups / tiles, steps * step_words);
        let tile = |index: usize| {
            let (group, tile) = (index / tiles, index % tiles);
            let place = |index: usize| {
                place(tile * self.tile + index % self.tile, index / self.tile).unwrap_or(usize::MAX)
            };
            Tile {
                packing: self,
                source: group * (first / self.groups * second * height * width),
                places: (0..rows * columns * self.tile).map(place).collect(),
                channels,
                channel_pitch: height * width * if self.phases.is_some() { second } else { 1 },
                start: (group * points * tiles + tile) * words,
                points,
                words,
                pitch: tiles * words,
            }
        };
        (0..self.groups * tiles).map(tile).collect()
    }

    /// `packed` holds zeros.
    pub(crate) fn pack(self, shape: &[usize], weight: &[f32], packed: &mut [f32]) {
        let tiles = self.tiles(shape);
        let mut scratch = vec![0.0; tiles[0].scratch()];
        tiles.iter().for_each(|tile| tile.pack(weight, &mut packed[tile.start..], tile.pitch, &mut scratch));
    }
}

/// The weights of one tile of results, at all points.
pub(crate) struct Tile {
    packing: Packing,
    /// Where the group starts in the weight.
    source: usize,
    /// From there, channel 0 of each tap and each result. What is only filling lies beyond any weight.
    places: Vec<usize>,
    channels: usize,
    channel_pitch: usize,
    /// Where its first point is in the packed weight.
    pub start: usize,
    pub points: usize,
    /// Of one point, and from one point to the next.
    pub words: usize,
    pub pitch: usize,
}

impl Tile {
    /// Channels that are transformed together, so that loops are long and each point's stream is written in whole lines.
    const RUN: usize = 16;

    pub fn scratch(&self) -> usize {
        Self::RUN * (self.places.len() + POINTS * self.packing.tile)
    }

    /// Writes its points `pitch` apart, over zeros.
    pub fn pack(&self, weight: &[f32], packed: &mut [f32], pitch: usize, scratch: &mut [f32]) {
        let weight = &weight[self.source..];
        match self.packing.order {
            Order::Plain => {
                self.spread(weight, 0..self.channels, packed, [self.places.len(), self.packing.tile])
            }
            Order::Pixels => {
                let tile = self.packing.tile;
                self.spread(weight, 0..self.channels, packed, [tile, self.channels * tile])
            }
            Order::Quads => {
                let (tile, step) = (self.packing.tile, Packing::STEP);
                for first in (0..self.channels).step_by(step) {
                    let rows = &mut packed[first * self.places.len()..];
                    self.spread(weight, first..self.channels.min(first + step), rows, [tile, step * tile]);
                }
            }
            Order::Taps { .. } => self.spread(weight, 0..self.channels, packed, [self.packing.tile, pitch]),
            Order::Points { lines, multiple } => {
                let pitches = [pitch, self.channels.next_multiple_of(multiple) * self.packing.tile];
                self.transform(lines, weight, packed, pitches, scratch);
            }
        }
    }

    /// Writes the results of each tap of some channels. `pitches` are those of channels and taps in `rows`.
    fn spread(&self, weight: &[f32], channels: Range<usize>, rows: &mut [f32], pitches: [usize; 2]) {
        for (index, channel) in channels.enumerate() {
            let weight = &weight[channel * self.channel_pitch..];
            for (tap, places) in self.places.chunks_exact(self.packing.tile).enumerate() {
                let row = rows[index * pitches[0] + tap * pitches[1]..].iter_mut();
                row.zip(places).for_each(|(slot, &at)| *slot = weight.get(at).copied().unwrap_or(0.0));
            }
        }
    }

    /// Evaluates its kernels at every point. `pitches` are those of points and remainders in `packed`.
    fn transform(
        &self,
        [y, x]: [Line; 2],
        weight: &[f32],
        packed: &mut [f32],
        pitches: [usize; 2],
        scratch: &mut [f32],
    ) {
        let (tile, row) = (self.packing.tile, Self::RUN * self.packing.tile);
        let (taps, half) = scratch[..self.scratch()].split_at_mut(y.kernel * x.kernel * row);
        for first in (0..self.channels).step_by(Self::RUN) {
            let count = Self::RUN.min(self.channels - first);
            self.spread(weight, first..first + count, taps, [tile, row]);
            for remainder in 0..y.remainders() * x.remainders() {
                let (down, across) = (remainder / x.remainders(), remainder % x.remainders());
                for point_y in 0..y.points() {
                    for (column, half) in half.chunks_exact_mut(row).take(x.taps(across)).enumerate() {
                        let at = |tap: usize| (tap * y.stride + down) * x.kernel + column * x.stride + across;
                        blend(
                            &mut half[..count * tile],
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
