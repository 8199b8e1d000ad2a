//! The gradients of the operators that sample planes. A run of samples is worked out once, and then swept over the channels.

use fearless_simd::prelude::*;

use crate::backend::cpu::kernel::{Kernel, Machine, Step, Task, part_of, run_of};
use crate::op::samples::{Sample, Samples};

/// The samples that are swept together.
const RUN: usize = 256;
/// The most samples of a unit that has a position.
const MOST: usize = 4;
/// The most words of a task's planes, unless one alone has more.
const PLANE_WORDS: usize = 1 << 20;

/// A sample's four pixels, and its place in the output.
#[derive(Clone, Copy, Default)]
struct Corners {
    pixels: [usize; 4],
    output: usize,
}

impl Corners {
    /// A corner that is outside goes to the `spare` pixel, since its weight of 0 would not cancel a NaN.
    #[inline(always)]
    fn of(sample @ Sample { y, x, output, .. }: &Sample, spare: usize) -> Self {
        let pixel = |i: usize| if sample.skips(i) { spare } else { y.pixels[i / 2] + x.pixels[i % 2] };
        Self { pixels: std::array::from_fn(pixel), output: *output }
    }
}

#[inline(always)]
fn outer(y: [f32; 2], x: [f32; 2]) -> [f32; 4] {
    [y[0] * x[0], y[0] * x[1], y[1] * x[0], y[1] * x[1]]
}

/// Adds each output's gradient to the pixels that it came from.
struct Spread {
    samples: Samples,
    /// Groups, and parts of their channels.
    grid: [usize; 2],
}

pub(super) fn image(samples: Samples, machine: Machine) -> Step {
    let least = samples.channels.div_ceil((PLANE_WORDS / samples.pixels).max(1));
    // Each part works the samples out again.
    let parts = machine.threads.div_ceil(samples.groups).max(least).min(samples.channels);
    machine.step(Spread { samples, grid: [samples.groups, parts] })
}

// SAFETY: each task writes all pixels of one part of one group's channels; those cover the output.
unsafe impl Kernel for Spread {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        self.samples.channels.div_ceil(self.grid[1]) * (self.samples.pixels + 1)
    }

    #[inline(always)]
    fn run<S: Simd>(&self, _: S, task: Task<'_>) {
        let ([group, part], samples) = (task.position(self.grid), &self.samples);
        let (channels, given) =
            (part_of(part, self.grid[1], samples.channels), task.inputs[task.inputs.len() - 1]);
        let planes = &mut task.scratch[..channels.len() * (samples.pixels + 1)];
        planes.fill(0.0);
        let mut sweep = |run: &[(Corners, [f32; 4])]| {
            for (c, plane) in channels.clone().zip(planes.chunks_exact_mut(samples.pixels + 1)) {
                let given = &given[c * samples.output_pitch..];
                for (corners, weights) in run {
                    let value = given[corners.output];
                    corners
                        .pixels
                        .iter()
                        .zip(weights)
                        .for_each(|(&pixel, weight)| plane[pixel] += weight * value);
                }
            }
        };
        let (mut run, mut count) = ([Default::default(); RUN], 0);
        // A unit has one sample, or all those of a box, so it is the sweeps that measure time.
        let mut has_swept = false;
        for unit in 0..samples.units {
            if std::mem::take(&mut has_swept) && (task.should_stop)() {
                return;
            }
            samples.visit(
                task.inputs,
                group,
                unit,
                #[inline(always)]
                |sample| {
                    run[count] = (
                        Corners::of(&sample, samples.pixels),
                        outer(sample.y.weights.map(|y| y * sample.gain), sample.x.weights),
                    );
                    count = (count + 1) % RUN;
                    if count == 0 {
                        sweep(&run);
                        has_swept = true;
                    }
                },
            );
        }
        sweep(&run[..count]);

        for (c, plane) in channels.zip(planes.chunks_exact(samples.pixels + 1)) {
            task.outputs[0].write(samples.start(group) + c * samples.pixels, &plane[..samples.pixels]);
        }
    }
}

/// Sums each corner times the output's gradient over the channels. The slopes and weights then apply once.
struct Slopes {
    samples: Samples,
    /// Groups, and runs of units.
    grid: [usize; 2],
}

pub(super) fn positions(samples: Samples, machine: Machine) -> Step {
    machine.step(Slopes { samples, grid: [samples.groups, samples.units.div_ceil(RUN)] })
}

// SAFETY: each task writes the places of one run of one group's units, and each element is one unit's place.
unsafe impl Kernel for Slopes {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    #[inline(always)]
    fn run<S: Simd>(&self, _: S, task: Task<'_>) {
        let ([group, run], samples) = (task.position(self.grid), &self.samples);
        let (all, image) = (run_of(run, RUN, samples.units), &task.inputs[0][samples.start(group)..]);
        let (mut found, mut sums) = ([(0, Sample::default()); RUN], [(Corners::default(), [0.0; 4]); RUN]);
        for units in all.clone().step_by(RUN / MOST).map(|first| first..all.end.min(first + RUN / MOST)) {
            let mut count = 0;
            for unit in units.clone() {
                samples.visit(
                    task.inputs,
                    group,
                    unit,
                    #[inline(always)]
                    |sample| {
                        found[count] = (unit - units.start, sample);
                        sums[count] = (Corners::of(&sample, 0), [0.0; 4]);
                        count += 1;
                    },
                );
            }
            for c in 0..samples.channels {
                let (plane, given) = (
                    &image[c * samples.image_pitch..],
                    &task.inputs[task.inputs.len() - 1][c * samples.output_pitch..],
                );
                for (corners, sums) in &mut sums[..count] {
                    let value = given[corners.output];
                    sums.iter_mut().zip(corners.pixels).for_each(|(sum, pixel)| *sum += plane[pixel] * value);
                }
            }
            let mut totals = [[0.0; 3]; RUN / MOST];
            for ((unit, sample @ Sample { y, x, gain, .. }), (_, sums)) in found.iter().zip(&sums[..count]) {
                let sums = [0, 1, 2, 3].map(|corner| if sample.skips(corner) { 0.0 } else { sums[corner] });
                // Along one axis first, so that equal pixels cancel exactly.
                let along = |y: [f32; 2], x: [f32; 2]| {
                    y[0] * (x[0] * sums[0] + x[1] * sums[1]) + y[1] * (x[0] * sums[2] + x[1] * sums[3])
                };
                let terms = [
                    gain * along(y.slopes, x.weights),
                    gain * along(y.weights, x.slopes),
                    along(y.weights, x.weights),
                ];
                totals[*unit].iter_mut().zip(terms).for_each(|(total, term)| *total += term);
            }
            for (unit, [y, x, gain]) in units.zip(totals) {
                let [at_y, at_x, at_gain] = samples.places(group, unit);
                task.outputs[0].write(at_y, &[y]);
                task.outputs[0].write(at_x, &[x]);
                task.outputs.get(1).inspect(|gains| gains.write(at_gain, &[gain]));
            }
        }
    }
}
