//! The two warps: they differ only in how a pixel's stencil is found.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, part_of, run_of};
use super::stencil::{Bilinear, Extent, Separable, Stencil};
use super::vector::{Cursor, bound, load_or_zero, prefetch, splat};
use super::window::{Windowed, has_windows};
use crate::base::tensor::nchw;
use crate::op::grid_sample::{GridSample, Interpolation, Padding};
use crate::op::resample::Resample2d;

/// Vectors whose stencils are kept while the channels are swept.
const VECTORS: usize = 32;
/// A task's pixels.
const RUN: usize = 4096;
/// Positions are limited to this, which is far outside any image and still safe to compute with.
const HUGE: f32 = 1e9;
/// With fewer channels, finding a window takes longer than it saves.
const WINDOWED_CHANNELS: usize = 8;

#[derive(Clone, Copy)]
enum Rule {
    Resample(Resample2d),
    Grid(GridSample),
}

impl Rule {
    /// Whether a position that is not finite gives NaN. The other rules' originals make a pixel of it first.
    fn spoils(self) -> bool {
        match self {
            Self::Resample(op) => op.bilinear,
            Self::Grid(op) => {
                matches!(
                    (op.mode, op.padding_mode),
                    (Interpolation::Bicubic, _) | (Interpolation::Bilinear, Padding::Zeros)
                )
            }
        }
    }
}

struct Warp {
    rule: Rule,
    extent: Extent,
    input_pixels: usize,
    channels: usize,
    pixels: usize,
    width: usize,
    /// Images, parts of the channels, and runs of pixels.
    grid: [usize; 3],
}

pub(super) fn resample2d(op: Resample2d, input: &[usize], output: &[usize], machine: Machine) -> Step {
    // The border is the flow's, even where the input is larger.
    let extent = Extent { height: output[2], width: output[3], pitch: input[3] };
    step(Rule::Resample(op), extent, input, output, machine)
}

pub(super) fn grid_sample(op: GridSample, input: &[usize], output: &[usize], machine: Machine) -> Step {
    step(
        Rule::Grid(op),
        Extent { height: input[2], width: input[3], pitch: input[3] },
        input,
        output,
        machine,
    )
}

fn step(rule: Rule, extent: Extent, input: &[usize], output: &[usize], machine: Machine) -> Step {
    let [batch, channels, height, width] = nchw(output);
    let (pixels, input_pixels) = (height * width, input[2] * input[3]);
    let runs = pixels.div_ceil(RUN);
    let grid = [batch, machine.parts(batch * runs, channels / 8), runs];
    machine.step(Warp { rule, extent, input_pixels, channels, pixels, width, grid })
}

// SAFETY: each task writes one run of pixels in one part of one image's channels; those cover the output.
unsafe impl Kernel for Warp {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let extent = self.extent;
        let (width, height) = (extent.width as f32, extent.height as f32);
        let one = splat(simd, 1.0);
        let is_windowed = has_windows(simd) && self.channels >= WINDOWED_CHANNELS;
        match self.rule {
            Rule::Resample(Resample2d { bilinear: true }) if is_windowed => {
                self.sweep(
                    simd,
                    &task,
                    #[inline(always)]
                    |position| Windowed::new(simd, position, extent),
                );
            }
            Rule::Resample(Resample2d { bilinear: true }) => {
                self.sweep(
                    simd,
                    &task,
                    #[inline(always)]
                    |position| Bilinear::new(simd, position, extent),
                );
            }
            Rule::Resample(_) => self.sweep(
                simd,
                &task,
                #[inline(always)]
                |[x, y]| {
                    Separable::new(simd, [[(round_up(simd, x), one)], [(round_up(simd, y), one)]], extent)
                },
            ),
            Rule::Grid(op) => match op.mode {
                Interpolation::Bilinear => self.sweep(
                    simd,
                    &task,
                    #[inline(always)]
                    |[x, y]| Bilinear::new(simd, [pad(simd, op, x, width), pad(simd, op, y, height)], extent),
                ),
                Interpolation::Nearest => self.sweep(
                    simd,
                    &task,
                    #[inline(always)]
                    |[x, y]| {
                        let (x, y) = (
                            pad(simd, op, x, width).round_ties_even(),
                            pad(simd, op, y, height).round_ties_even(),
                        );
                        Separable::new(simd, [[(x, one)], [(y, one)]], extent)
                    },
                ),
                Interpolation::Bicubic => self.sweep(
                    simd,
                    &task,
                    #[inline(always)]
                    |[x, y]| {
                        Separable::new(simd, [cubic(simd, op, x, width), cubic(simd, op, y, height)], extent)
                    },
                ),
            },
        }
    }
}

impl Warp {
    #[inline(always)]
    fn sweep<S: Simd, T: Stencil<S>>(&self, simd: S, task: &Task<'_>, stencil: impl Fn([S::f32s; 2]) -> T) {
        let lanes = S::f32s::LEN;
        let [n, part, run] = task.position(self.grid);
        let pixels = run_of(run, RUN, self.pixels);
        let motion = &task.inputs[1][n * 2 * self.pixels..];
        let mut cursor = Cursor::new(pixels.start, self.width);
        // If the motion is smooth, a later sweep of the same channel will read this much further on.
        let ahead = ((VECTORS * lanes).div_ceil(self.width) + 2) * self.extent.pitch;
        let spoils = self.rule.spoils();
        let mut stencils = [T::empty(simd); VECTORS];
        for first in pixels.clone().step_by(VECTORS * lanes) {
            let stencils = &mut stencils[..(pixels.end - first).div_ceil(lanes).min(VECTORS)];
            for (index, slot) in stencils.iter_mut().enumerate() {
                let given @ [x, y] = self.given(simd, motion, first + index * lanes);
                *slot = stencil(self.position(simd, given, &mut cursor));
                if spoils {
                    *slot = slot.scaled(x * 0.0 + y * 0.0 + 1.0);
                }
            }
            for c in part_of(part, self.grid[1], self.channels) {
                let plane = n * self.channels + c;
                let source = &task.inputs[0][plane * self.input_pixels..];
                for (index, stencil) in stencils.iter().enumerate() {
                    prefetch(source.as_ptr(), stencil.anchor() + ahead);
                    let (at, values) = (first + index * lanes, stencil.sample(simd, source));
                    task.outputs[0].store::<S>(plane * self.pixels + at, values, pixels.end - at);
                }
            }
        }
    }

    /// The flow or the grid for the vector of output pixels from `pixel` on, as `[x, y]`.
    #[inline(always)]
    fn given<S: Simd>(&self, simd: S, motion: &[f32], pixel: usize) -> [S::f32s; 2] {
        match self.rule {
            Rule::Resample(_) => {
                [load_or_zero(simd, motion, pixel), load_or_zero(simd, motion, self.pixels + pixel)]
            }
            Rule::Grid(_) => {
                let second = load_or_zero(simd, motion, 2 * pixel + S::f32s::LEN);
                load_or_zero(simd, motion, 2 * pixel).deinterleave(second).into()
            }
        }
    }

    /// Where the cursor's vector of output pixels is sampled.
    #[inline(always)]
    fn position<S: Simd>(&self, simd: S, [u, v]: [S::f32s; 2], cursor: &mut Cursor) -> [S::f32s; 2] {
        let (width, height) = (self.extent.width as f32, self.extent.height as f32);
        match self.rule {
            Rule::Resample(_) => {
                let [x, y] = cursor.advance(simd);
                [bound(simd, x + u, 0.0, width - 1.0), bound(simd, y + v, 0.0, height - 1.0)]
            }
            Rule::Grid(op) => [unnormalise(simd, op, u, width), unnormalise(simd, op, v, height)],
        }
    }
}

/// To the nearest whole number, ties up. `floor(p + 0.5)` would be wrong just below a half.
#[inline(always)]
fn round_up<S: Simd>(_: S, position: S::f32s) -> S::f32s {
    let floor = position.floor();
    (position - floor).simd_ge(0.5).select(floor + 1.0, floor)
}

#[inline(always)]
fn unnormalise<S: Simd>(simd: S, op: GridSample, g: S::f32s, size: f32) -> S::f32s {
    let position =
        if op.align_corners { (g + 1.0) * 0.5 * (size - 1.0) } else { ((g + 1.0) * size - 1.0) * 0.5 };
    bound(simd, position, -HUGE, HUGE)
}

#[inline(always)]
fn pad<S: Simd>(simd: S, op: GridSample, position: S::f32s, size: f32) -> S::f32s {
    let folded = match op.padding_mode {
        Padding::Zeros => return position,
        Padding::Border => position,
        Padding::Reflection => {
            let (low, span) = if op.align_corners { (0.0, size - 1.0) } else { (-0.5, size) };
            let (distance, period) = ((position - low).abs(), 2.0 * span.max(1.0));
            (distance - (distance / period).round_ties_even() * period).abs() + low
        }
    };
    bound(simd, folded, 0.0, size - 1.0)
}

/// The position and weight of four taps along one axis.
#[inline(always)]
fn cubic<S: Simd>(simd: S, op: GridSample, position: S::f32s, size: f32) -> [(S::f32s, S::f32s); 4] {
    const A: f32 = -0.75;
    let floor = position.floor();
    let mut taps = [(floor, floor); 4];
    for (tap, step) in taps.iter_mut().zip([-1.0, 0.0, 1.0, 2.0]) {
        let t = (position - floor - step).abs();
        let weight = match step == 0.0 || step == 1.0 {
            true => (t * (A + 2.0) - (A + 3.0)) * t * t + 1.0,
            false => (((t - 5.0) * t + 8.0) * t - 4.0) * A,
        };
        *tap = (pad(simd, op, floor + step, size), weight);
    }
    taps
}
