//! RAFT's lookup, for a tile of 4 x 4 pixels at a time.
//!
//! Where the flow is smooth, the tile's windows nearly coincide. The dot products are then one small matrix product with
//! the box around the windows, which reads each feature once for all the pixels. Elsewhere each pixel goes alone.

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, has_32_registers, run_of};
use super::vector::{LINE, MAX_LANES, load, prefetch, splat, store, transpose};
use crate::base::tensor::nchw;
use crate::op::layout::{Blocks, Layout};
use crate::op::raft::{Level, Lookup};

const SIDE: usize = 4;
const PIXELS: usize = SIDE * SIDE;
/// A task's columns.
const STRIP: usize = 64;
/// The largest box, in windows. Beyond it, the pixels are faster alone.
const LARGEST_BOX: usize = 4;
const MOST_SUMS: usize = 10;

/// A value for each pixel of a tile.
type Values = [f32; PIXELS];

/// The dot products that are summed side by side: as many as the registers hold.
const fn sums(lanes: usize) -> usize {
    match lanes {
        16 => MOST_SUMS,
        4 if !has_32_registers(lanes) => 3,
        _ => 6,
    }
}

#[inline(always)]
fn vector<S: Simd>(simd: S, values: &Values) -> f32x16<S> {
    f32x16::from_slice(simd, values)
}

/// Both feature maps in blocks of one vector.
pub(super) fn layouts(channels: usize, machine: Machine) -> Vec<(usize, Layout)> {
    let layout = Layout::Channels(Blocks { segment: channels, lanes: machine.lanes });
    vec![(0, layout), (1, layout)]
}

struct Windows {
    op: Lookup,
    first: [usize; 4],
    levels: Vec<Level>,
    /// Images, bands of tiles, and strips.
    grid: [usize; 3],
}

pub(super) fn step(op: Lookup, inputs: &[&[usize]], machine: Machine) -> Step {
    let first @ [batch, _, height, width] = nchw(inputs[0]);
    let grid = [batch, height.div_ceil(SIDE), width.div_ceil(STRIP)];
    machine.step(Windows { op, first, levels: op.levels_of(inputs[0], inputs[1]), grid })
}

/// Where a tile's windows lie along one axis of a level.
struct Axis {
    starts: [isize; PIXELS],
    /// NaN unless the position is finite.
    fractions: Values,
    /// The least start, and the distance to the greatest.
    least: isize,
    spread: usize,
}

// SAFETY: each task writes all channels in one band and strip of one image; those cover the output.
unsafe impl Kernel for Windows {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        (self.first[1].next_multiple_of(MAX_LANES) + LARGEST_BOX * self.window().pow(2)) * PIXELS
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([batch, channels, height, width], lanes, side) = (self.first, S::f32s::LEN, self.op.side());
        let [n, band, strip] = task.position(self.grid);
        let (rows, strip) = (run_of(band, SIDE, height), run_of(strip, STRIP, width));
        let [first, second, flow] = [0, 1, 2].map(|input| {
            let words = task.inputs[input].len() / batch;
            &task.inputs[input][n * words..][..words]
        });
        let (own, dots) = task.scratch.as_chunks_mut().0.split_at_mut(channels.next_multiple_of(lanes));
        let (length, scale, output) = (height * width, (channels as f32).sqrt().recip(), task.outputs[0]);

        for left in strip.step_by(SIDE) {
            // Past the image's edge, the last pixel is taken again.
            let points: [[usize; 2]; PIXELS] = std::array::from_fn(|index| {
                [(left + index % SIDE).min(width - 1), (rows.start + index / SIDE).min(rows.end - 1)]
            });
            let pixels = points.map(|[x, y]| (y * width + x) * lanes);
            for (own, plane) in own.chunks_exact_mut(lanes).zip(first.chunks_exact(length * lanes)) {
                for start in (0..PIXELS).step_by(lanes) {
                    let mut vectors = [splat(simd, 0.0); MAX_LANES];
                    for (lane, vector) in vectors.iter_mut().take(lanes).enumerate() {
                        prefetch(plane.as_ptr(), pixels[start + lane] + SIDE * lanes);
                        *vector = load(simd, plane, pixels[start + lane]);
                    }
                    for (own, vector) in own.iter_mut().zip(transpose(simd, vectors)) {
                        store::<S>(vector, own, start);
                    }
                }
            }
            for (depth, &level) in self.levels.iter().enumerate() {
                let axes @ [x, y] = &[0, 1].map(|axis| self.axis(&points, axis, flow, level));
                let (window, mut pitch) = (self.window(), self.window() + x.spread);
                if (window + y.spread).saturating_mul(pitch) <= LARGEST_BOX * window * window {
                    self.correlate_together(simd, &own[..channels], (second, level), axes, dots);
                } else {
                    self.correlate_alone(simd, (first, &pixels), (second, level), axes, dots);
                    pitch = window;
                }
                let [across, down] = [vector(simd, &x.fractions), vector(simd, &y.fractions)];
                for j in 0..side {
                    let (upper, lower) = (&dots[j * pitch..][..window], &dots[(j + 1) * pitch..][..window]);
                    let mut before = mix(vector(simd, &upper[0]), vector(simd, &lower[0]), down);
                    for i in 0..side {
                        let column = mix(vector(simd, &upper[i + 1]), vector(simd, &lower[i + 1]), down);
                        let values = mix(before, column, across) * scale;
                        let plane = ((n * self.levels.len() + depth) * side + i) * side + j;
                        let start = plane * length + rows.start * width + left;
                        for (row, values) in values.as_slice().as_chunks::<SIDE>().0.iter().enumerate() {
                            if row == left / SIDE % SIDE {
                                output.prefetch_line(start + row * width + LINE);
                            }
                            match width - left {
                                _ if row >= rows.len() => {}
                                SIDE.. => output.write(start + row * width, values),
                                room => output.write(start + row * width, &values[..room]),
                            }
                        }
                        before = column;
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn mix<S: Simd>(from: f32x16<S>, to: f32x16<S>, fraction: f32x16<S>) -> f32x16<S> {
    from + (to - from) * fraction
}

impl Windows {
    /// The side of the square that a window interpolates.
    fn window(&self) -> usize {
        self.op.side() + 1
    }

    /// The words of one block of the pyramid's channels.
    fn plane_words(&self, lanes: usize) -> usize {
        self.levels[self.levels.len() - 1].end() * lanes
    }

    #[inline(always)]
    fn axis(&self, points: &[[usize; 2]; PIXELS], axis: usize, flow: &[f32], level: Level) -> Axis {
        let ([.., height, width], shrink) = (self.first, (level.block as f32).recip());
        let (mut starts, mut fractions) = ([0; PIXELS], [0.0; PIXELS]);
        let (mut least, mut greatest) = (isize::MAX, isize::MIN);
        for (index, point) in points.iter().enumerate() {
            let origin = if self.op.relative { point[axis] as f32 } else { 0.0 };
            let position = (flow[(axis * height + point[1]) * width + point[0]] + origin) * shrink;
            starts[index] = position.floor().clamp(-1e8, 1e8) as isize - self.op.radius as isize;
            fractions[index] = position - position.floor();
            (least, greatest) = (least.min(starts[index]), greatest.max(starts[index]));
        }
        Axis { starts, fractions, least, spread: greatest.abs_diff(least) }
    }

    /// Fills `dots` with each pixel's window, with zeros outside the level. `pixels` are places in a block of `first`.
    #[inline(always)]
    fn correlate_alone<S: Simd>(
        &self,
        simd: S,
        (first, pixels): (&[f32], &[usize; PIXELS]),
        (second, level): (&[f32], Level),
        [x, y]: &[Axis; 2],
        dots: &mut [Values],
    ) {
        let (lanes, window, count) = (S::f32s::LEN, self.window(), sums(S::f32s::LEN));
        let blocks = (first.chunks_exact(self.first[2] * self.first[3] * lanes))
            .zip(second.chunks_exact(self.plane_words(lanes)));
        dots[..window * window].fill([0.0; PIXELS]);
        for (index, &pixel) in pixels.iter().enumerate() {
            let mut walk = Walk::new(level, [y.starts[index], x.starts[index]], [window; 2]);
            while let Some([sources, places]) = walk.take(lanes) {
                let mut sums = [splat(simd, 0.0); MOST_SUMS];
                for (own, plane) in blocks.clone() {
                    let own = load(simd, own, pixel);
                    for (sum, at) in sums.iter_mut().zip(sources).take(count) {
                        // SAFETY: a walk stays within its level, and `plane` has a vector for each pixel of all levels.
                        *sum =
                            load(simd, unsafe { plane.get_unchecked(at..at + lanes) }, 0).mul_add(own, *sum);
                    }
                }
                for tap in 0..count {
                    dots[places[tap]][index] = sums[tap].reduce_sum();
                }
            }
        }
    }

    /// The same, from the tile's channels. The rows of `dots` are then as far apart as the box is wide.
    #[inline(always)]
    fn correlate_together<S: Simd>(
        &self,
        simd: S,
        own: &[Values],
        (second, level): (&[f32], Level),
        [x, y]: &[Axis; 2],
        dots: &mut [Values],
    ) {
        let (lanes, window, count) = (S::f32s::LEN, self.window(), sums(S::f32s::LEN));
        let size @ [rows, pitch] = [window + y.spread, window + x.spread];
        dots[..rows * pitch].fill([0.0; PIXELS]);
        let mut walk = Walk::new(level, [y.least, x.least], size);
        while let Some([sources, places]) = walk.take(lanes) {
            let mut sums = [f32x16::splat(simd, 0.0); MOST_SUMS];
            // Blocks of a length that the compiler cannot know: it would unroll them, and spill.
            for (own, plane) in own.chunks(lanes).zip(second.chunks_exact(self.plane_words(lanes))) {
                for tap in (0..count).step_by(LINE / lanes) {
                    prefetch(plane.as_ptr(), sources[tap] + count * lanes);
                }
                for (channel, own) in own.iter().enumerate() {
                    let own = vector(simd, own);
                    for tap in 0..count {
                        // SAFETY: as in `correlate_alone`, and a block has no more channels than a vector has lanes.
                        let other = unsafe { *plane.get_unchecked(sources[tap] + channel) };
                        sums[tap] = own.mul_add(f32x16::splat(simd, other), sums[tap]);
                    }
                }
            }
            for tap in 0..count {
                sums[tap].store_slice(&mut dots[places[tap]]);
            }
        }
        y.align(simd, dots, [window, pitch], pitch, pitch);
        x.align(simd, dots, [window, window], pitch, 1);
    }
}

impl Axis {
    /// Moves each pixel's window to the box's start along this axis, on which `dots` are `step` apart. It selects, since
    /// a weight of zero would let in another window's NaN.
    #[inline(always)]
    fn align<S: Simd>(
        &self,
        simd: S,
        dots: &mut [Values],
        [rows, columns]: [usize; 2],
        pitch: usize,
        step: usize,
    ) {
        let distances = vector(simd, &self.starts.map(|start| (start - self.least) as f32));
        for row in 0..if self.spread > 0 { rows } else { 0 } {
            for at in row * pitch..row * pitch + columns {
                let (mut own, mut left) = (vector(simd, &dots[at]), distances);
                for distance in 1..self.spread + 1 {
                    left -= 1.0;
                    own = left.simd_eq(0.0).select(vector(simd, &dots[at + distance * step]), own);
                }
                own.store_slice(&mut dots[at]);
            }
        }
    }
}

/// Goes through the part of a box that lies within a level.
struct Walk {
    level: Level,
    corner: [isize; 2],
    pitch: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    x: usize,
}

impl Walk {
    #[inline(always)]
    fn new(level: Level, corner: [isize; 2], size: [usize; 2]) -> Self {
        let [rows, columns] = [0, 1].map(|axis| {
            let end = (corner[axis] + size[axis] as isize).max(0) as usize;
            corner[axis].max(0) as usize..end.min(level.size[axis])
        });
        Self { level, corner, pitch: size[1], x: columns.start, rows, columns }
    }

    /// Where the next pixels' vectors are in a plane of the pyramid, and in the box. The last is repeated to fill up.
    #[inline(always)]
    fn take(&mut self, lanes: usize) -> Option<[[usize; MOST_SUMS]; 2]> {
        if self.rows.is_empty() || self.columns.is_empty() {
            return None;
        }
        let ([top, left], [mut sources, mut places]) = (self.corner, [[0; MOST_SUMS]; 2]);
        for index in 0..sums(lanes) {
            let (y, x) = match self.rows.is_empty() {
                true => (self.rows.end - 1, self.columns.end - 1),
                false => (self.rows.start, self.x),
            };
            sources[index] = (self.level.start + y * self.level.size[1] + x) * lanes;
            places[index] = (y as isize - top) as usize * self.pitch + (x as isize - left) as usize;
            self.x += 1;
            if self.x == self.columns.end {
                (self.rows.start, self.x) = (self.rows.start + 1, self.columns.start);
            }
        }
        Some([sources, places])
    }
}
