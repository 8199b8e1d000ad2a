//! Convolution of each channel by itself. A tile is a few neighbouring outputs, which share the pixels that they load. A table says
//! where those are, so that padding costs no test in the loop over the channels.

use fearless_simd::prelude::*;

use crate::backend::cpu::gemm::finish::Finish;
use crate::backend::cpu::kernel::{Kernel, Machine, Step, Task, part_of};
use crate::backend::cpu::vector::{LINE, load, prefetch, splat, store};
use crate::op::channels_last::MOST_DEPTHWISE_TAPS;
use crate::op::conv::Gemm;

/// A tile's outputs. Classifiers' maps are multiples of it.
const TILE: usize = 7;
/// The most channels of a task: those of a few rows of tiles stay in the first cache.
const CHANNELS: usize = 256;
/// The multiply-adds that are worth a task.
const LEAST_WORK: usize = 1 << 17;

static ZEROS: [f32; CHANNELS + LINE] = [0.0; CHANNELS + LINE];

struct Depthwise {
    gemm: Gemm,
    /// The taps of a row that share their pixels, and the pixels from one output to the next in the table.
    span: usize,
    stride: usize,
    /// Images, bands of rows, and parts of the channels.
    grid: [usize; 3],
}

/// There is at least a vector of channels.
pub(super) fn step(gemm @ Gemm { batch, y, x, op, .. }: Gemm, machine: Machine) -> Step {
    let is_usual = x.dilation == 1 && x.stride <= 2 && [3, 5, 7].contains(&x.kernel);
    let (span, stride) = if is_usual { (x.kernel, x.stride) } else { (1, 1) };
    let parts = op.groups.div_ceil(CHANNELS);
    let work = y.out * x.out * op.groups / parts * gemm.taps();
    let bands = machine.parts(batch * parts, y.out.min(work / LEAST_WORK)).max(y.out.div_ceil(32));
    let bands = if batch * parts == 1 { bands.next_multiple_of(machine.threads).min(y.out) } else { bands };
    machine.step(Depthwise { gemm, span, stride, grid: [batch, bands, parts] })
}

/// What a tile's loop over the channels reads.
struct Operands<'a> {
    /// For each span of taps, the pixels under the tile. Each has `channels` words.
    pixels: &'a [*const f32],
    /// `[tap][channel]`, with rows of this pitch.
    weights: &'a [f32],
    pitch: usize,
    bias: &'a [f32],
    channels: usize,
    /// From the table's last pixels to those that a later tile reads first.
    ahead: usize,
}

/// Fills `sums` as `[output][channel]`, with rows of whole vectors.
///
/// # Safety
///
/// Each of the pixels is valid for `channels` words.
#[inline(never)]
unsafe fn convolve<S: Simd, const SPAN: usize, const STRIDE: usize>(
    simd: S,
    of: &Operands<'_>,
    sums: &mut [f32],
) {
    simd.vectorize(
        #[inline(always)]
        || {
            let (lanes, reach) = (S::f32s::LEN, (TILE - 1) * STRIDE + SPAN);
            let (width, spans) = (of.channels.next_multiple_of(lanes), of.pixels.len() / reach);
            assert!(lanes <= of.channels && (spans * SPAN - 1) * of.pitch + of.channels <= of.weights.len());
            let (sums, last) = (&mut sums[..TILE * width], &of.pixels[(spans - 1) * reach..][..TILE * STRIDE]);
            for first in (0..of.channels).step_by(lanes) {
                // The last vector overlaps the one before.
                let first = first.min(of.channels - lanes);
                let mut tile = [load(simd, of.bias, first); TILE];
                for &pixel in last {
                    prefetch(pixel, of.ahead + first);
                }
                for (index, pixels) in of.pixels.chunks_exact(reach).enumerate() {
                    let mut weights = [splat(simd, 0.0); SPAN];
                    for (tap, weight) in weights.iter_mut().enumerate() {
                        let at = (index * SPAN + tap) * of.pitch + first;
                        // SAFETY: asserted above for the last tap and the last vector.
                        *weight = load(simd, unsafe { of.weights.get_unchecked(at..at + lanes) }, 0);
                    }
                    macro_rules! add {
                        ($($column:literal)*) => {$(
                            if $column < reach {
                                // SAFETY: the vector ends within `channels`, for which the caller vouches.
                                let words = unsafe { std::slice::from_raw_parts(pixels[$column].add(first), lanes) };
                                let value = load(simd, words, 0);
                                for (output, sum) in tile.iter_mut().enumerate() {
                                    if let Some(&weight) = weights.get(usize::wrapping_sub($column, output * STRIDE)) {
                                        *sum = value.mul_add(weight, *sum);
                                    }
                                }
                            }
                        )*};
                    }
                    // Compilers do not unroll a loop this long, and the weights would then leave their registers.
                    add!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
                }
                for (output, sum) in tile.into_iter().enumerate() {
                    store::<S>(sum, sums, output * width + first);
                }
            }
        },
    );
}

// SAFETY: each task writes one part of the channels in one band of rows of one image; those cover the output.
unsafe impl Kernel for Depthwise {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        TILE * (CHANNELS + LINE)
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let (Gemm { y, x, op, .. }, [n, band, part]) = (self.gemm, task.position(self.grid));
        let (all, reach) = (op.groups, (TILE - 1) * self.stride + self.span);
        // The last part takes what is left of a line.
        let lines = part_of(part, self.grid[2], all / LINE);
        let first = lines.start * LINE;
        let channels = if part + 1 == self.grid[2] { all - first } else { lines.len() * LINE };
        let (finish, width) =
            (Finish::new(op.epilogue(), &task, all), channels.next_multiple_of(S::f32s::LEN));
        let (image, zeros) =
            (&task.inputs[0][n * y.size * x.size * all + first..], ZEROS[..channels].as_ptr());
        let (mut table, spans) = ([zeros; MOST_DEPTHWISE_TAPS * TILE], x.kernel / self.span);
        let table = &mut table[..y.kernel * spans * reach];
        // Stale subnormal numbers past the channels would slow the activation down.
        task.scratch[..TILE * width].fill(0.0);
        let step = if self.span == 1 { x.stride } else { 1 };

        for row in part_of(band, self.grid[1], y.out) {
            for left in (0..x.out).step_by(TILE) {
                let mut lines = table.chunks_exact_mut(reach);
                for down in 0..y.kernel {
                    let top = (row * y.stride + down * y.dilation).wrapping_add_signed(y.origin);
                    for (across, line) in (0..spans).zip(&mut lines) {
                        let start = (left * x.stride + across * x.dilation).wrapping_add_signed(x.origin);
                        for (index, pixel) in line.iter_mut().enumerate() {
                            let column = start.wrapping_add(index * step);
                            *pixel = match top < y.size && column < x.size {
                                true => image[(top * x.size + column) * all..][..channels].as_ptr(),
                                false => zeros,
                            };
                        }
                    }
                }
                let (outputs, at) =
                    (TILE.min(x.out - left), ((n * y.out + row) * x.out + left) * all + first);
                let (weights, bias) = (&task.inputs[1][first..], &task.inputs[2][first..]);
                let of = Operands { pixels: table, weights, pitch: all, bias, channels, ahead: x.size * all };
                // SAFETY: each pixel of the table has just been cut to `channels` words.
                unsafe {
                    match (self.span, self.stride) {
                        (3, 1) => convolve::<S, 3, 1>(simd, &of, task.scratch),
                        (3, 2) => convolve::<S, 3, 2>(simd, &of, task.scratch),
                        (5, 1) => convolve::<S, 5, 1>(simd, &of, task.scratch),
                        (5, 2) => convolve::<S, 5, 2>(simd, &of, task.scratch),
                        (7, 1) => convolve::<S, 7, 1>(simd, &of, task.scratch),
                        (7, 2) => convolve::<S, 7, 2>(simd, &of, task.scratch),
                        _ => convolve::<S, 1, 1>(simd, &of, task.scratch),
                    }
                }
                finish.write(simd, task.scratch, [outputs, channels], at);
            }
        }
    }
}
