//! Any resampling filter. No zero is inserted: outputs that are `up` apart meet the same taps, and form a *phase*.
//!
//! A band of rows is first copied with its padding, and with pixels that are `down` apart side by side, so that a tap is an offset.

use fearless_simd::prelude::*;

use crate::backend::cpu::kernel::{Kernel, Machine, Output, Step, Task, run_of};
use crate::backend::cpu::row::Row;
use crate::backend::cpu::vector::{LINE, MAX_LANES, load, prefetch, splat};
use crate::base::tensor::nchw;
use crate::op::upfirdn::Upfirdn2d;

/// About so many words are copied for a band.
const BAND_WORDS: usize = 8 << 10;
/// The vectors that are summed together.
const CHAINS: usize = 8;
/// The words by which the output is fetched before it is written.
const AHEAD: usize = 512;

struct Filter {
    op: Upfirdn2d,
    /// Heights and widths.
    input: [usize; 2],
    output: [usize; 2],
    kernel: [usize; 2],
    /// The first pixel of a copied row, and the words in each of its `down` parts.
    left: isize,
    pitch: usize,
    /// For each phase of a row, its taps: an offset into a copied row, and the kernel's column.
    phases: Vec<Vec<(usize, usize)>>,
    /// The output rows in a band, and the planes in a task.
    band: usize,
    planes: usize,
    all_planes: usize,
}

pub(super) fn step(op: Upfirdn2d, inputs: &[&[usize]], output: &[usize], machine: Machine) -> Step {
    let ([n, c, height, width], [_, _, rows, columns]) = (nchw(inputs[0]), nchw(output));
    let (kernel, [up, down]) = ([inputs[1][0], inputs[1][1]], [op.up[1], op.down[1]]);
    let left = (-op.pad_before[1]).div_euclid(up as isize);
    let pitch = (columns.div_ceil(up) + kernel[1] / (up * down) + 3).next_multiple_of(machine.lanes);
    let offset = |pixel: usize| pixel % down * pitch + pixel / down;
    let phase =
        |x| op.taps(1, x, kernel[1]).map(|(pixel, tap)| (offset((pixel - left) as usize), tap)).collect();
    let band = (BAND_WORDS * op.up[0] / (op.down[0] * down * pitch)).max(8).min(rows);
    machine.step(Filter {
        op,
        input: [height, width],
        output: [rows, columns],
        kernel,
        left,
        pitch,
        phases: (0..up).map(phase).collect(),
        band,
        planes: (BAND_WORDS / (band * columns)).max(1),
        all_planes: n * c,
    })
}

/// The sums of `N` vectors from the start of `copied`.
#[inline(always)]
fn convolve<S: Simd, const N: usize>(simd: S, copied: &[f32], taps: &[(usize, f32)]) -> [S::f32s; N] {
    let (lanes, mut sums) = (S::f32s::LEN, [splat(simd, 0.0); N]);
    for &(offset, weight) in taps {
        let (pixels, weight) = (&copied[offset..offset + N * lanes], splat(simd, weight));
        for (index, sum) in sums.iter_mut().enumerate() {
            *sum = load(simd, pixels, index * lanes).mul_add(weight, *sum);
        }
    }
    sums
}

/// `N` vectors of each phase, as so many outputs from `at` on as there is `room` for. Only a single vector may lack room.
#[inline(always)]
fn emit<S: Simd, const N: usize>(
    simd: S,
    copied: &[f32],
    phases: &[Vec<(usize, f32)>],
    output: &Output,
    at: usize,
    room: usize,
) {
    let lanes = S::f32s::LEN;
    for word in (0..N * lanes * phases.len()).step_by(LINE) {
        output.prefetch_line(at + word + AHEAD);
    }
    match phases {
        [only] => {
            let sums = convolve::<S, N>(simd, copied, only);
            #[expect(clippy::needless_range_loop, reason = "an iterator would keep the sums in memory")]
            for index in 0..N {
                output.store::<S>(at + index * lanes, sums[index], if N > 1 { lanes } else { room });
            }
        }
        [even, odd] => {
            let (even, odd) = (convolve::<S, N>(simd, copied, even), convolve::<S, N>(simd, copied, odd));
            for index in 0..N {
                let ((low, high), x) = (even[index].interleave(odd[index]), 2 * index * lanes);
                output.store::<S>(at + x, low, if N > 1 { lanes } else { room });
                if N > 1 || lanes < room {
                    output.store::<S>(at + x + lanes, high, if N > 1 { lanes } else { room - lanes });
                }
            }
        }
        _ => {
            for (phase, taps) in phases.iter().enumerate() {
                let sums = convolve::<S, N>(simd, copied, taps);
                for (x, &sum) in
                    (phase..room).step_by(phases.len()).zip(sums.iter().flat_map(|sum| sum.as_slice()))
                {
                    output.write(at + x, &[sum]);
                }
            }
        }
    }
}

impl Filter {
    fn grid(&self) -> [usize; 2] {
        [self.all_planes.div_ceil(self.planes), self.output[0].div_ceil(self.band)]
    }

    fn row_words(&self) -> usize {
        self.op.down[1] * self.pitch
    }

    fn copied_rows(&self) -> usize {
        ((self.band - 1) * self.op.down[0] + self.kernel[0]) / self.op.up[0] + 2
    }

    /// For each phase down and across, counted from the band's first row, the taps as offsets and weights.
    fn taps(&self, first: usize, top: isize, kernel: &[f32]) -> Vec<Vec<(usize, f32)>> {
        let of = |y: usize, columns: &Vec<(usize, usize)>| {
            let row = |(pixel, row): (isize, usize)| {
                let (start, weights) =
                    ((pixel - top) as usize * self.row_words(), &kernel[row * self.kernel[1]..]);
                columns.iter().map(move |&(offset, column)| (start + offset, weights[column]))
            };
            self.op.taps(0, y, self.kernel[0]).flat_map(row).collect()
        };
        (first..first + self.op.up[0])
            .flat_map(|y| self.phases.iter().map(move |columns| of(y, columns)))
            .collect()
    }
}

// SAFETY: each task writes one band of rows in one run of planes; those cover the output.
unsafe impl Kernel for Filter {
    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn scratch(&self) -> usize {
        self.copied_rows() * self.row_words() + MAX_LANES
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([planes, band], [height, width], [rows, columns]) =
            (task.position(self.grid()), self.input, self.output);
        let (Upfirdn2d { up, down, pad_before, .. }, lanes, pitch) = (self.op, S::f32s::LEN, self.pitch);
        let (band, each) = (run_of(band, self.band, rows), columns.div_ceil(up[1]));
        let top = ((band.start * down[0]) as isize - pad_before[0]).div_euclid(up[0] as isize);
        let taps = self.taps(band.start, top, task.inputs[1]);
        let copied = task.scratch;

        for plane in run_of(planes, self.planes, self.all_planes) {
            for (y, into) in (top..).zip(copied.chunks_exact_mut(self.row_words()).take(self.copied_rows())) {
                if !(0..height as isize).contains(&y) {
                    into.fill(0.0);
                    continue;
                }
                let start = (plane * height + y as usize) * width;
                let row = Row { image: task.inputs[0], pixels: start..start + width, stride: down[1] };
                for (left, into) in (self.left..).zip(into.chunks_exact_mut(pitch)) {
                    row.copy(simd, left, into);
                }
            }
            for (index, y) in band.clone().enumerate() {
                // Rows of one phase are `down` copied rows apart.
                let (copied, phases) = (
                    &copied[index / up[0] * down[0] * self.row_words()..],
                    &taps[index % up[0] * up[1]..][..up[1]],
                );
                let (at, mut x) = ((plane * rows + y) * columns, 0);
                // What follows this band's input is the next one's.
                let next =
                    (plane * height + self.copied_rows() + index * down[0] / up[0]).wrapping_add_signed(top);
                while x < each {
                    let (room, is_wide) = (columns - x * up[1], (x + CHAINS * lanes) * up[1] <= columns);
                    if is_wide {
                        for word in (0..CHAINS * lanes * down[1]).step_by(LINE) {
                            for row in 0..down[0].min(2) {
                                prefetch(
                                    task.inputs[0].as_ptr(),
                                    next.wrapping_add(row)
                                        .wrapping_mul(width)
                                        .wrapping_add(x * down[1] + word),
                                );
                            }
                        }
                        emit::<S, CHAINS>(simd, &copied[x..], phases, &task.outputs[0], at + x * up[1], room);
                    } else {
                        emit::<S, 1>(simd, &copied[x..], phases, &task.outputs[0], at + x * up[1], room);
                    }
                    x += if is_wide { CHAINS * lanes } else { lanes };
                }
            }
        }
    }
}
