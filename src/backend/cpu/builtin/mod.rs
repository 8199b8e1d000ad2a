//! The built-in estimator's stages. All but relaxation compute a vector of pixels at a time from a small
//! neighbourhood, so they share one kernel and differ only in their [`Rule`].

/// A loop over these numbers, written out. The compiler leaves long bodies rolled, with their arrays in memory.
macro_rules! unrolled {
    (for $name:ident in [$($value:literal),*] $body:block) => {$({
        let $name: usize = $value;
        $body
    })*};
}

mod matching;
mod pyramid;
mod refine;
mod relax;

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Output, Step, Task, run_of};
use super::vector::{MAX_LANES, iota, load, splat};
use crate::base::tensor::nchw;
use crate::op::builtin::{BuiltinStage, COLOUR_RANGE};

pub(super) fn step(stage: BuiltinStage, input: &[usize], output: &[usize], machine: Machine) -> Step {
    let ([batch, channels, height, width], [_, _, out_height, out_width]) = (nchw(input), nchw(output));
    let grid = Grid { input: [height, width], output: [out_height, out_width] };
    let step = match stage {
        BuiltinStage::Halve => grid.step(pyramid::Halve, machine),
        BuiltinStage::Double(_) => grid.step(pyramid::Double { channels }, machine),
        BuiltinStage::Features => grid.step(pyramid::Features, machine),
        BuiltinStage::Describe => grid.step(matching::Describe, machine),
        BuiltinStage::Peak { backward } => {
            grid.step(matching::Peak { side: channels.isqrt(), backward }, machine)
        }
        BuiltinStage::Mismatch { step } => grid.step(matching::Mismatch { step: step as isize }, machine),
        BuiltinStage::Choose { step } => grid.step(matching::Choose { step: step as isize }, machine),
        BuiltinStage::Trust => grid.step(refine::Trust, machine),
        BuiltinStage::Median { step, fill } => {
            grid.step(refine::Median { step: step as isize, fill }, machine)
        }
        BuiltinStage::Linearise => grid.step(refine::Linearise, machine),
        BuiltinStage::Relax => relax::step(height, width, machine),
    };
    step.for_each_image(batch)
}

/// # Safety
///
/// `apply` [puts](Site::put) every channel of its stage's output.
unsafe trait Rule: Send + Sync + 'static {
    fn apply<S: Simd>(&self, site: &Site<'_, S>);

    /// How far it reads to either side, if it is worth compiling once more for the sites that meet no border.
    #[inline(always)]
    fn reach(&self) -> Option<usize> {
        None
    }
}

/// The height and width of the inputs, and of the output.
#[derive(Clone, Copy)]
struct Grid {
    input: [usize; 2],
    output: [usize; 2],
}

impl Grid {
    fn step(self, rule: impl Rule, machine: Machine) -> Step {
        /// A task's pixels, on levels large enough to keep all threads busy with that.
        const PIXELS: usize = 8192;
        let [height, width] = self.output;
        let rows = PIXELS.div_ceil(width).min(height.div_ceil(machine.parts(1, height)));
        machine.step(Bands { rule, grid: self, rows })
    }
}

struct Bands<R> {
    rule: R,
    grid: Grid,
    rows: usize,
}

// SAFETY: each task visits every pixel of its own band of rows once, where the rule writes every channel.
unsafe impl<R: Rule> Kernel for Bands<R> {
    fn tasks(&self) -> usize {
        self.grid.output[0].div_ceil(self.rows)
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let (grid, inputs, output) = (self.grid, task.inputs, task.outputs[0]);
        for y in run_of(task.index, self.rows, grid.output[0]) {
            for x in (0..grid.output[1]).step_by(S::f32s::LEN) {
                let site = Site { simd, grid, inputs, output, y: y as isize, x: x as isize, is_inner: false };
                match self.rule.reach() {
                    Some(reach) if x >= reach && x + S::f32s::LEN + reach <= grid.input[1] => {
                        self.rule.apply(&Site { is_inner: true, ..site });
                    }
                    _ => self.rule.apply(&site),
                }
            }
        }
    }
}

/// A vector of pixels along a row of the output, with all that a rule may touch.
struct Site<'a, S> {
    simd: S,
    grid: Grid,
    inputs: &'a [&'a [f32]],
    output: Output,
    y: isize,
    x: isize,
    /// No read crosses the left or right border. Without the calls that handle those, values stay in registers.
    is_inner: bool,
}

const HERE: [isize; 2] = [0, 0];

impl<S: Simd> Site<'_, S> {
    /// `N` channels of an input, from `first` on, at the pixels from `[x, y]` to the right.
    #[inline(always)]
    fn read<const N: usize>(&self, input: usize, first: usize, [x, y]: [isize; 2]) -> [S::f32s; N] {
        let ([height, width], pixels) = (self.grid.input, self.inputs[input]);
        let row = |c: usize| ((first + c) * height + (y.max(0) as usize).min(height - 1)) * width;
        let mut values = [self.all(0.0); N];
        if self.is_inner || x >= 0 && x as usize + S::f32s::LEN <= width {
            let (area, start) = (height * width, row(0) + x as usize);
            let pixels = &pixels[start..][..(N - 1) * area + S::f32s::LEN];
            for (c, value) in values.iter_mut().enumerate() {
                // SAFETY: `pixels` has just been cut to end with the last channel's vector.
                *value =
                    load(self.simd, unsafe { pixels.get_unchecked(c * area..c * area + S::f32s::LEN) }, 0);
            }
        } else {
            for (c, value) in values.iter_mut().enumerate() {
                *value = load(self.simd, &replicate(&pixels[row(c)..][..width], x, S::f32s::LEN), 0);
            }
        }
        values
    }

    /// The first `N` channels of an input, `[dx, dy]` away from this site.
    #[inline(always)]
    fn near<const N: usize>(&self, input: usize, [dx, dy]: [isize; 2]) -> [S::f32s; N] {
        self.read(input, 0, [self.x + dx, self.y + dy])
    }

    /// Where `motion` takes the pixels.
    #[inline(always)]
    fn moved(&self, [u, v]: [S::f32s; 2]) -> [S::f32s; 2] {
        [iota(self.simd) + self.x as f32 + u, v + self.y as f32]
    }

    /// `value` where `motion` keeps a pixel in the image, and `otherwise` elsewhere.
    #[inline(always)]
    fn if_inside(&self, motion: [S::f32s; 2], value: S::f32s, otherwise: f32) -> S::f32s {
        let ([x, y], [height, width]) = (self.moved(motion), self.grid.input);
        let across = x.simd_ge(-0.5) & x.simd_le(width as f32 - 0.5);
        (across & y.simd_ge(-0.5) & y.simd_le(height as f32 - 0.5)).select(value, self.all(otherwise))
    }

    #[inline(always)]
    fn all(&self, value: f32) -> S::f32s {
        splat(self.simd, value)
    }

    /// Writes the first `N` channels.
    #[inline(always)]
    fn put_all<const N: usize>(&self, channels: [S::f32s; N]) {
        for (c, values) in channels.into_iter().enumerate() {
            self.put(c, values);
        }
    }

    #[inline(always)]
    fn put(&self, channel: usize, values: S::f32s) {
        let ([height, width], y, x) = (self.grid.output, self.y as usize, self.x as usize);
        self.output.store::<S>((channel * height + y) * width + x, values, width - x);
    }
}

/// Out of line, since rules read hundreds of times and few reads cross a border.
#[cold]
#[inline(never)]
fn replicate(row: &[f32], left: isize, lanes: usize) -> [f32; MAX_LANES] {
    let mut values = [0.0; MAX_LANES];
    for (x, value) in (left..).zip(&mut values[..lanes]) {
        *value = row[(x.max(0) as usize).min(row.len() - 1)];
    }
    values
}

/// How likely two pixels of these colours are to be of one surface, from 1 down to 0.
#[inline(always)]
fn likeness<S: Simd>(a: [S::f32s; 3], b: [S::f32s; 3]) -> S::f32s {
    let distance = (a[0] - b[0]).abs() + (a[1] - b[1]).abs() + (a[2] - b[2]).abs();
    let closeness = (distance * (-1.0 / COLOUR_RANGE) + 1.0).max(0.0);
    closeness * closeness
}

/// The offset of a tap in a square of this side, row by row.
#[inline(always)]
fn tap_offset(tap: usize, side: usize, step: isize) -> [isize; 2] {
    let centred = |index: usize| (index as isize - side as isize / 2) * step;
    [centred(tap % side), centred(tap / side)]
}
