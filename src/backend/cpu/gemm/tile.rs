//! The innermost part of a matrix product: a few rows by a few vectors of columns, summed in registers.

use fearless_simd::prelude::*;

use crate::backend::cpu::activation::clamp;
use crate::backend::cpu::kernel::{Output, has_32_registers};
use crate::backend::cpu::vector::{LINE, prefetch, splat};

/// The most rows of a tile.
pub(in crate::backend::cpu) const HEIGHT: usize = 6;

/// The most vectors of a tile. The registers hold its sums, one row of `b`, and one element of `a`.
pub(in crate::backend::cpu) const fn most_vectors(lanes: usize) -> usize {
    if has_32_registers(lanes) { 4 } else { 2 }
}

/// The steps of depth between prefetches.
const UNROLL: usize = 8;

/// The first row and the height of each tile that covers so many rows. Low tiles are slow, so the last few have five.
#[inline(always)]
pub(in crate::backend::cpu) fn tiles(rows: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let height = match rows - next {
            0 => return None,
            5 | 8 | 10 | 15 | 20 | 25 => 5,
            1 | 2 => 1,
            3 | 4 => 3,
            _ => HEIGHT,
        };
        next += height;
        Some((next - height, height))
    })
}

/// Rows that are `pitch` apart.
#[derive(Clone, Copy)]
pub(in crate::backend::cpu) struct Matrix<'a> {
    pub values: &'a [f32],
    pub pitch: usize,
}

impl Matrix<'_> {
    /// Without its first rows.
    #[inline(always)]
    pub fn below(self, rows: usize) -> Self {
        Self { values: &self.values[rows * self.pitch..], ..self }
    }

    /// Its start, once it is known to have these sides.
    #[inline(always)]
    fn checked(self, rows: usize, columns: usize) -> (*const f32, usize) {
        assert!((rows - 1) * self.pitch + columns <= self.values.len());
        (self.values.as_ptr(), self.pitch)
    }
}

/// `a [rows, depth]` times `b [depth, vectors]`. `rows` is a height that [`tiles`] gives.
pub(in crate::backend::cpu) struct Tile<'a> {
    pub a: Matrix<'a>,
    pub b: Matrix<'a>,
    pub rows: usize,
    pub depth: usize,
    pub vectors: usize,
    /// What to fetch on the way, for a later tile: its start, and how many cache lines for each [`UNROLL`] steps.
    pub ahead: (*const f32, usize),
}

/// What a tile is stored through, besides the start of its sums.
pub(in crate::backend::cpu) struct Store<'a> {
    pub output: Output,
    pub at: usize,
    pub pitch: usize,
    /// It is added, from the same place as the output's.
    pub residual: Option<&'a [f32]>,
    pub bounds: Option<[f32; 2]>,
}

/// A tile's operands, each as its start and its pitch.
struct Operands {
    a: (*const f32, usize),
    b: (*const f32, usize),
    start: (*const f32, usize),
    end: (*mut f32, usize),
    residual: Option<*const f32>,
    bounds: Option<[f32; 2]>,
    depth: usize,
    ahead: (*const f32, usize),
}

impl Tile<'_> {
    pub const NOTHING_AHEAD: (*const f32, usize) = (std::ptr::null(), 0);

    /// The `ahead` of each of so many tiles that fetch `words` together, and the words that each covers.
    #[inline(always)]
    pub fn share_of(words: usize, tiles: usize, depth: usize) -> (usize, usize) {
        let steps = (depth / UNROLL).max(1);
        // More would only hold up the few tiles that there are.
        let lines = words.div_ceil(LINE * tiles * steps).min(UNROLL);
        (lines, lines * steps * LINE)
    }

    /// Sets `sums` to the product plus a row of `start`, or without one adds the product to them.
    #[inline(always)]
    pub fn sum<S: Simd>(&self, simd: S, start: Option<&[f32]>, sums: &mut [f32], pitch: usize) {
        let width = self.vectors * S::f32s::LEN;
        Matrix { values: sums, pitch }.checked(self.rows, width);
        let end = (sums.as_mut_ptr(), pitch);
        let start =
            start.map_or((end.0.cast_const(), pitch), |values| Matrix { values, pitch: 0 }.checked(1, width));
        // SAFETY: both have just been checked, and `sums` is borrowed exclusively.
        unsafe { self.run(simd, start, end, None, None) }
    }

    /// Stores the product plus `start`.
    #[inline(always)]
    pub fn store<S: Simd>(&self, simd: S, start: Matrix<'_>, to: Store<'_>) {
        let (width, at, pitch) = (self.vectors * S::f32s::LEN, to.at, to.pitch);
        let end = (to.output.pointer(at..at + (self.rows - 1) * pitch + width), pitch);
        let residual =
            to.residual.map(|all| Matrix { values: &all[at..], pitch }.checked(self.rows, width).0);
        // SAFETY: all three are checked here. Only the tile's own part of the output is written, as by `Output::write`.
        unsafe { self.run(simd, start.checked(self.rows, width), end, residual, to.bounds) }
    }

    /// # Safety
    ///
    /// The pointers are valid for the tile's rows and vectors. The residual has the pitch of `end`.
    #[inline(always)]
    unsafe fn run<S: Simd>(
        &self,
        simd: S,
        start: (*const f32, usize),
        end: (*mut f32, usize),
        residual: Option<*const f32>,
        bounds: Option<[f32; 2]>,
    ) {
        let &Self { rows, depth, vectors, ahead, .. } = self;
        let (a, b) = (self.a.checked(rows, depth), self.b.checked(depth, vectors * S::f32s::LEN));
        // SAFETY: `a` and `b` have just been checked, and the caller vouches for the rest.
        unsafe {
            choose(simd, [rows, vectors], &Operands { a, b, start, end, residual, bounds, depth, ahead })
        }
    }
}

/// # Safety
///
/// The operands are valid for a tile of these sides.
#[inline(never)]
unsafe fn choose<S: Simd>(simd: S, [rows, vectors]: [usize; 2], operands: &Operands) {
    macro_rules! of_width {
        ($vectors:literal) => {
            match rows {
                HEIGHT => multiply::<S, HEIGHT, $vectors>(simd, operands),
                5 => multiply::<S, 5, $vectors>(simd, operands),
                3 => multiply::<S, 3, $vectors>(simd, operands),
                1 => multiply::<S, 1, $vectors>(simd, operands),
                _ => unreachable!("no tile has {rows} rows"),
            }
        };
    }
    // SAFETY: each kernel has exactly the sides that the caller vouches for.
    unsafe {
        match vectors {
            1 => of_width!(1),
            2 => of_width!(2),
            3 if const { has_32_registers(S::f32s::LEN) } => of_width!(3),
            4 if const { has_32_registers(S::f32s::LEN) } => of_width!(4),
            _ => unreachable!("no tile has {vectors} vectors"),
        }
    }
}

/// # Safety
///
/// A vector can be read there.
#[inline(always)]
pub(super) unsafe fn read<S: Simd>(simd: S, start: *const f32, at: usize) -> S::f32s {
    // SAFETY: the caller vouches for it.
    S::f32s::from_slice(simd, unsafe { std::slice::from_raw_parts(start.add(at), S::f32s::LEN) })
}

/// One step of depth.
///
/// # Safety
///
/// Each of `a` has an element `k`, and `b` has `V` vectors.
#[inline(always)]
pub(in crate::backend::cpu) unsafe fn step<S: Simd, const H: usize, const V: usize>(
    simd: S,
    sums: &mut [[S::f32s; V]; H],
    (a, k): (&[*const f32; H], usize),
    b: *const f32,
) {
    let mut row = [splat(simd, 0.0); V];
    for (index, vector) in row.iter_mut().enumerate() {
        // SAFETY: the caller vouches for it.
        *vector = unsafe { read(simd, b, index * S::f32s::LEN) };
    }
    for (sums, a) in sums.iter_mut().zip(a) {
        // SAFETY: as above.
        let factor = splat(simd, unsafe { a.add(k).read() });
        for (sum, vector) in sums.iter_mut().zip(row) {
            *sum = vector.mul_add(factor, *sum);
        }
    }
}

/// It is a function of its own so that nothing else competes for the registers.
///
/// # Safety
///
/// The operands are valid for a tile of `H` rows and `V` vectors.
#[inline(never)]
unsafe fn multiply<S: Simd, const H: usize, const V: usize>(simd: S, operands: &Operands) {
    simd.vectorize(
        #[inline(always)]
        // SAFETY: every read and write is of one of the `H` rows, below `V` vectors or `depth`.
        || unsafe {
            let (&Operands { a, b: (mut b, b_pitch), start, end, depth, .. }, lanes) =
                (operands, S::f32s::LEN);
            let (mut ahead, lines) = operands.ahead;
            let (mut sums, mut rows) = ([[splat(simd, 0.0); V]; H], [a.0; H]);
            for (row, sums) in sums.iter_mut().enumerate() {
                rows[row] = a.0.add(row * a.1);
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = read(simd, start.0, row * start.1 + index * lanes);
                }
            }
            let mut k = 0;
            while k + UNROLL <= depth {
                for _ in 0..lines {
                    prefetch(ahead, 0);
                    ahead = ahead.wrapping_add(LINE);
                }
                for row in rows {
                    prefetch(row, k + H * a.1);
                }
                for _ in 0..2 {
                    step(simd, &mut sums, (&rows, k), b);
                    step(simd, &mut sums, (&rows, k + 1), b.add(b_pitch));
                    step(simd, &mut sums, (&rows, k + 2), b.add(2 * b_pitch));
                    step(simd, &mut sums, (&rows, k + 3), b.add(3 * b_pitch));
                    (k, b) = (k + 4, b.wrapping_add(4 * b_pitch));
                }
            }
            for k in k..depth {
                step(simd, &mut sums, (&rows, k), b);
                b = b.wrapping_add(b_pitch);
            }
            if let Some(residual) = operands.residual {
                for (row, sums) in sums.iter_mut().enumerate() {
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum += read(simd, residual, row * end.1 + index * lanes);
                    }
                }
            }
            if let Some(bounds) = operands.bounds {
                for sums in &mut sums {
                    for sum in sums {
                        *sum = clamp(simd, *sum, bounds);
                    }
                }
            }
            for (row, sums) in sums.iter().enumerate() {
                for (index, sum) in sums.iter().enumerate() {
                    let place = end.0.add(row * end.1 + index * lanes);
                    place.copy_from_nonoverlapping(sum.as_slice().as_ptr(), lanes);
                }
            }
        },
    );
}
