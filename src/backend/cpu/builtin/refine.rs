//! The stages that clean a flow and set up its variational refinement.

use fearless_simd::prelude::*;

use super::{HERE, Rule, Site, likeness, tap_offset};
use crate::op::builtin::{
    COLOUR_WEIGHT, DAMPING, DATA_SOFTNESS, LIKENESS_FLOOR, MEDIAN_FLOOR, MISS_PIXELS, MISS_SHARE, NOISE,
    OVERSHOOT, SMOOTH_SOFTNESS, SMOOTHNESS, UNTRUSTED_WEIGHT,
};

pub(super) struct Trust;

// SAFETY: it puts the one channel.
unsafe impl Rule for Trust {
    #[inline(always)]
    fn apply<S: Simd>(&self, site: &Site<'_, S>) {
        let ([u, v], [back_u, back_v]) = (site.near(0, HERE), site.near(1, HERE));
        let (x, y) = (u + back_u, v + back_v);
        let miss = (x * x + y * y) / ((u * u + v * v) * MISS_SHARE + MISS_PIXELS);
        site.put(0, site.if_inside([u, v], (-miss + 1.5).max(0.0).min(1.0), 0.0));
    }
}

pub(super) struct Median {
    pub step: isize,
    pub fill: bool,
}

// SAFETY: it puts both channels.
unsafe impl Rule for Median {
    #[inline(always)]
    fn reach(&self) -> Option<usize> {
        Some(self.step as usize)
    }

    #[inline(always)]
    fn apply<S: Simd>(&self, site: &Site<'_, S>) {
        let (own, [trust], zero) = (site.near::<2>(0, HERE), site.near(2, HERE), site.all(0.0));
        let keep = trust.simd_ge(if self.fill { 0.5 } else { f32::MAX });
        if keep.all_true() {
            return site.put_all(own);
        }
        let centre = site.near(1, HERE);
        let (mut values, mut weights, mut half) = ([[zero; 9]; 2], [zero; 9], zero);
        unrolled!(for tap in [0, 1, 2, 3, 4, 5, 6, 7, 8] {
            let offset = tap_offset(tap, 3, self.step);
            let ([u, v], [trust]) = (site.near(0, offset), site.near(2, offset));
            let like = likeness::<S>(centre, site.near(1, offset));
            (values[0][tap], values[1][tap]) = (u, v);
            weights[tap] = (like + MEDIAN_FLOOR) * (trust + MEDIAN_FLOOR);
            half += weights[tap] * 0.5;
        });
        for (c, values) in values.iter().enumerate() {
            // Ties go by the taps' order, so one comparison serves both of a pair. The last of equal values has their sum.
            let (mut median, mut below) = (site.all(f32::MAX), [zero; 9]);
            unrolled!(for i in [0, 1, 2, 3, 4, 5, 6, 7, 8] {
                below[i] += weights[i];
                for j in i + 1..9 {
                    let is_before = values[i].simd_le(values[j]).to_vector();
                    below[j] += (weights[i].bitcast::<S::i32s>() & is_before).bitcast::<S::f32s>();
                    below[i] += (weights[j].bitcast::<S::i32s>() & !is_before).bitcast::<S::f32s>();
                }
                median = below[i].simd_ge(half).select(median.min(values[i]), median);
            });
            site.put(c, keep.select(own[c], median));
        }
    }
}

pub(super) struct Linearise;

// SAFETY: it puts the seven channels of a system.
unsafe impl Rule for Linearise {
    #[inline(always)]
    fn reach(&self) -> Option<usize> {
        Some(1)
    }

    #[inline(always)]
    fn apply<S: Simd>(&self, site: &Site<'_, S>) {
        let ([u, v], [trust]) = (site.near(2, HERE), site.near(3, HERE));
        let weight = site.if_inside([u, v], trust * (1.0 - UNTRUSTED_WEIGHT) + UNTRUSTED_WEIGHT, 0.0);
        let mut sums = [site.all(0.0); 5];
        constancy::<S, 3>(site, 0, 2.0 * NOISE, weight * COLOUR_WEIGHT, &mut sums);
        constancy::<S, 2>(site, 3, NOISE, weight, &mut sums);
        let [xx, xy, yy, mut right_x, mut right_y] = sums;

        let centre = site.near(0, HERE);
        let mut diagonal = ((xx + yy) * 0.1 + 1.0) * DAMPING;
        for (edge, offset @ [dx, dy]) in [[1, 0], [0, 1], [-1, 0], [0, -1]].into_iter().enumerate() {
            let [x, y] = site.near(2, offset);
            let (du, dv) = (x - u, y - v);
            let like = likeness::<S>(centre, site.near(0, offset)) + LIKENESS_FLOOR;
            let weight = like * SMOOTHNESS / (du * du + dv * dv + SMOOTH_SOFTNESS * SMOOTH_SOFTNESS).sqrt();
            let weight = site.if_inside([site.all(dx as f32), site.all(dy as f32)], weight, 0.0);
            (diagonal, right_x, right_y) = (diagonal + weight, right_x + weight * du, right_y + weight * dv);
            if edge < 2 {
                site.put(5 + edge, weight);
            }
        }
        let (xx, yy) = (xx + diagonal, yy + diagonal);
        let scale = site.all(OVERSHOOT) / (xx * yy - xy * xy);
        let (xx, xy, yy) = (yy * scale, -xy * scale, xx * scale);
        site.put_all([xx * right_x + xy * right_y, xy * right_x + yy * right_y, xx, xy, yy]);
    }
}

/// Adds the normal equations of `N` features from `first` on, as `[xx, xy, yy, right x, right y]`.
#[inline(always)]
fn constancy<S: Simd, const N: usize>(
    site: &Site<'_, S>,
    first: usize,
    noise: f32,
    weight: S::f32s,
    sums: &mut [S::f32s; 5],
) {
    let (x, y, zero) = (site.x, site.y, site.all(0.0));
    let (mut slopes, mut change) = ([[zero; N]; 2], [zero; N]);
    for (frame, sign) in [(0, -1.0), (1, 1.0)] {
        for (slope, [dx, dy]) in slopes.iter_mut().zip([[1, 0], [0, 1]]) {
            let after = site.read::<N>(frame, first, [x + dx, y + dy]);
            let before = site.read::<N>(frame, first, [x - dx, y - dy]);
            for c in 0..N {
                slope[c] += (after[c] - before[c]) * 0.25;
            }
        }
        for (change, value) in change.iter_mut().zip(site.read::<N>(frame, first, [x, y])) {
            *change += value * sign;
        }
    }
    let (mut terms, mut error) = ([zero; 5], site.all(DATA_SOFTNESS * DATA_SOFTNESS));
    for c in 0..N {
        let (x, y, t) = (slopes[0][c], slopes[1][c], change[c]);
        let scale = site.all(1.0) / (x * x + y * y + noise * noise);
        error += t * t * scale;
        for (term, product) in terms.iter_mut().zip([x * x, x * y, y * y, -x * t, -y * t]) {
            *term = product.mul_add(scale, *term);
        }
    }
    let weight = weight / error.sqrt();
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum = term.mul_add(weight, *sum);
    }
}
