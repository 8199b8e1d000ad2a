//! The stages that compare the two frames at motions far from the current one.

use fearless_simd::prelude::*;

use super::{HERE, Rule, Site, likeness, tap_offset};
use crate::backend::cpu::stencil::{Extent, Stencil};
use crate::backend::cpu::vector::{LINE, bound, iota, prefetch};
use crate::backend::cpu::window::Windowed;
use crate::op::builtin::{
    CANDIDATES, COLOUR_RANGE, FEATURES, FLAT_ENERGY, GOOD_FIT, KEEP_MARGIN, KEEP_SHARE, LIKENESS_FLOOR,
    NOISE, OUTSIDE_MISMATCH, PATCH, SHIFT_PENALTY,
};

pub(super) struct Describe;

// SAFETY: it puts two channels for each pixel of the patch.
unsafe impl Rule for Describe {
    #[inline(always)]
    fn apply<S: Simd>(&self, site: &Site<'_, S>) {
        let mut patch = [[site.all(0.0); 2]; PATCH * PATCH];
        let (centre, mut energy) = (site.near(0, HERE), site.all(FLAT_ENERGY));
        for (tap, slot) in patch.iter_mut().enumerate() {
            let [luma, red, blue, x, y] = site.near(0, tap_offset(tap, PATCH, 1));
            let weight = likeness::<S>(centre, [luma, red, blue]) + LIKENESS_FLOOR;
            let scale = weight / (x * x + y * y + 4.0 * NOISE * NOISE).sqrt();
            *slot = [x * scale, y * scale];
            energy += slot[0] * slot[0] + slot[1] * slot[1];
        }
        let scale = site.all(1.0) / energy.sqrt();
        for (c, &value) in patch.as_flattened().iter().enumerate() {
            site.put(c, value * scale);
        }
    }
}

pub(super) struct Peak {
    /// Shifts along each axis.
    pub side: usize,
    pub backward: bool,
}

// SAFETY: it puts both channels.
unsafe impl Rule for Peak {
    #[inline(always)]
    fn apply<S: Simd>(&self, site: &Site<'_, S>) {
        let (side, [height, width]) = (self.side as isize, site.grid.input.map(|side| side as isize));
        let (radius, volume) = (side / 2, site.inputs[0]);
        let (mut best, mut u, mut v) = (site.all(f32::MIN), site.all(0.0), site.all(0.0));
        for dy in (-radius).max(-site.y)..=radius.min(height - 1 - site.y) {
            for dx in -radius..=radius {
                let [plane, y, x] = match self.backward {
                    true => [(radius - dy) * side + radius - dx, site.y + dy, site.x + dx],
                    false => [(radius + dy) * side + radius + dx, site.y, site.x],
                };
                // Lanes past a border read a neighbouring row, and are left out below.
                let at = ((plane * height + y) * width + x) as usize;
                prefetch(volume.as_ptr(), at.wrapping_add(2 * LINE));
                let scores = match volume.get(at..at.wrapping_add(S::f32s::LEN)) {
                    Some(scores) => S::f32s::from_slice(site.simd, scores),
                    None => {
                        S::f32s::from_fn(site.simd, |lane| *volume.get(at.wrapping_add(lane)).unwrap_or(&0.0))
                    }
                };
                let scores = scores - SHIFT_PENALTY * (dx.abs() + dy.abs()) as f32;
                let target = iota(site.simd) + (site.x + dx) as f32;
                let better = scores.simd_gt(best) & target.simd_ge(0.0) & target.simd_lt(width as f32);
                best = better.select(scores, best);
                (u, v) = (better.select(site.all(dx as f32), u), better.select(site.all(dy as f32), v));
            }
        }
        site.put_all([u, v]);
    }
}

const MIDDLE_OFFER: usize = 1 + 3 * 3 / 2;

/// From inputs 2 and 3.
#[inline(always)]
fn candidate<S: Simd>(site: &Site<'_, S>, index: usize, step: isize) -> [S::f32s; 2] {
    if index == 0 { site.near(2, HERE) } else { site.near(3, tap_offset(index - 1, 3, step)) }
}

pub(super) struct Mismatch {
    pub step: isize,
}

// SAFETY: it puts a channel for each candidate.
unsafe impl Rule for Mismatch {
    #[inline(always)]
    fn apply<S: Simd>(&self, site: &Site<'_, S>) {
        let (simd, [height, width]) = (site.simd, site.grid.input);
        let first: [S::f32s; 5] = site.near::<FEATURES>(0, HERE);
        // Where a flow is offered to itself, the middle offer is the first candidate again.
        let twin = std::ptr::eq(site.inputs[2], site.inputs[3]).then_some(MIDDLE_OFFER);
        for index in (0..CANDIDATES).filter(|&index| Some(index) != twin) {
            let motion = candidate(site, index, self.step);
            let [x, y] = site.moved(motion);
            let inside = [bound(simd, x, 0.0, (width - 1) as f32), bound(simd, y, 0.0, (height - 1) as f32)];
            let stencil = Windowed::new(simd, inside, Extent { height, width, pitch: width });
            let (mut colour, mut gradient, mut size) = (site.all(0.0), site.all(0.0), site.all(NOISE));
            unrolled!(for c in [0, 1, 2, 3, 4] {
                let first = first[c];
                let second = stencil.sample(simd, &site.inputs[1][c * height * width..]);
                if c < 3 {
                    colour += (first - second).abs();
                } else {
                    gradient += (first - second).abs();
                    size += first.abs() + second.abs();
                }
            });
            let cost = gradient / size + (colour * (1.0 / COLOUR_RANGE)).min(1.0);
            let cost = site.if_inside(motion, cost, OUTSIDE_MISMATCH);
            site.put(index, cost);
            if let (0, Some(twin)) = (index, twin) {
                site.put(twin, cost);
            }
        }
    }
}

pub(super) struct Choose {
    pub step: isize,
}

// SAFETY: it puts both channels.
unsafe impl Rule for Choose {
    #[inline(always)]
    fn reach(&self) -> Option<usize> {
        Some(self.step.max(1) as usize)
    }

    #[inline(always)]
    fn apply<S: Simd>(&self, site: &Site<'_, S>) {
        let centre = site.near(1, HERE);
        let (mut costs, mut total) = ([site.all(0.0); CANDIDATES], site.all(0.0));
        for tap in 0..9 {
            let offset = tap_offset(tap, 3, 1);
            let weight = likeness::<S>(centre, site.near(1, offset)) + LIKENESS_FLOOR;
            total += weight;
            for (cost, mismatch) in costs.iter_mut().zip(site.near::<CANDIDATES>(0, offset)) {
                *cost = mismatch.mul_add(weight, *cost);
            }
        }
        let mut best = costs[0] * KEEP_SHARE - total * KEEP_MARGIN;
        let [mut u, mut v] = candidate(site, 0, self.step);
        let length = u.abs() + v.abs();
        for (index, &cost) in costs.iter().enumerate().skip(1) {
            let offered = candidate(site, index, self.step);
            let leap = ((offered[0].abs() + offered[1].abs() - length - 1.0) * 0.5).min(1.0);
            let cost = cost.max(leap * total * GOOD_FIT);
            let better = cost.simd_lt(best);
            (best, u, v) = (cost.min(best), better.select(offered[0], u), better.select(offered[1], v));
        }
        site.put_all([u, v]);
    }
}
