//! Works out [lean](super::method) weights at the points, a row of points at a time. The row shares its sums down the kernel's
//! columns, so each tap is read a few times, and not once for each point.

use fearless_simd::prelude::*;

use crate::backend::cpu::vector::{load, splat, store};
use crate::op::winograd::Winograd;
use crate::op::winograd_line::POINTS;

/// How one remainder's weights at one row of points follow from the taps.
pub(super) struct Blend {
    /// The first tap of each of the kernel's rows that counts, and its factor.
    pub rows: Vec<(usize, f32)>,
    /// The taps in such a row, and the step from one to the next.
    pub columns: usize,
    pub step: usize,
    /// By point and then column.
    factors: Vec<[f32; POINTS - 1]>,
}

/// By row of points and then remainder.
pub(super) fn blends(Winograd { y, x, .. }: &Winograd) -> Vec<Blend> {
    let mut blends = Vec::new();
    for (point, down) in (0..y.points()).flat_map(|point| (0..y.remainders()).map(move |down| (point, down)))
    {
        for across in 0..x.remainders() {
            let row = |tap: usize| ((tap * y.stride + down) * x.kernel + across, y.factor(point, tap));
            blends.push(Blend {
                rows: (0..y.taps(down)).map(row).filter(|&(_, factor)| factor != 0.0).collect(),
                columns: x.taps(across),
                step: x.stride,
                factors: (0..x.points())
                    .map(|point| std::array::from_fn(|tap| x.factor(point, tap)))
                    .collect(),
            });
        }
    }
    blends
}

impl Blend {
    /// Writes `words` of each point. The `pitches` are those of `taps` and of `points`.
    #[inline(never)]
    pub fn apply<S: Simd>(
        &self,
        simd: S,
        taps: &[f32],
        points: &mut [f32],
        pitches: [usize; 2],
        words: usize,
    ) {
        simd.vectorize(
            #[inline(always)]
            || match self.columns {
                _ if self.rows.is_empty() => {}
                1 => self.with_columns::<S, 1>(simd, taps, points, pitches, words),
                2 => self.with_columns::<S, 2>(simd, taps, points, pitches, words),
                3 => self.with_columns::<S, 3>(simd, taps, points, pitches, words),
                4 => self.with_columns::<S, 4>(simd, taps, points, pitches, words),
                _ => self.with_columns::<S, 5>(simd, taps, points, pitches, words),
            },
        );
    }

    #[inline(always)]
    fn with_columns<S: Simd, const COLUMNS: usize>(
        &self,
        simd: S,
        taps: &[f32],
        points: &mut [f32],
        pitches: [usize; 2],
        words: usize,
    ) {
        /// Vectors side by side, which share their factors.
        const RUN: usize = 2;
        let lanes = S::f32s::LEN;
        for at in (0..words).step_by(RUN * lanes) {
            let mut columns = [[splat(simd, 0.0); RUN]; COLUMNS];
            for &(first, factor) in &self.rows {
                for (column, sums) in columns.iter_mut().enumerate() {
                    let values = &taps[(first + column * self.step) * pitches[0] + at..][..RUN * lanes];
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum = load(simd, values, index * lanes).mul_add(splat(simd, factor), *sum);
                    }
                }
            }
            for (point, factors) in self.factors.iter().enumerate() {
                let mut sums = [splat(simd, 0.0); RUN];
                for (column, &factor) in columns.iter().zip(factors) {
                    for (sum, value) in sums.iter_mut().zip(column) {
                        *sum = value.mul_add(splat(simd, factor), *sum);
                    }
                }
                let place = &mut points[point * pitches[1] + at..][..RUN * lanes];
                for (index, sum) in sums.into_iter().enumerate() {
                    store::<S>(sum, place, index * lanes);
                }
            }
        }
    }
}
