//! The stages that make and change levels.

use fearless_simd::prelude::*;

use super::{Rule, Site};
use crate::op::builtin::{BLUR, FEATURES};

pub(super) struct Halve;

// SAFETY: it puts the three channels.
unsafe impl Rule for Halve {
    #[inline(always)]
    fn apply<S: Simd>(&self, site: &Site<'_, S>) {
        let (x, lanes) = (2 * site.x - 1, S::f32s::LEN as isize);
        for channel in 0..3 {
            let mut sum = site.all(0.0);
            for (y, down) in (2 * site.y - 1..).zip([1.0, 3.0, 3.0, 1.0]) {
                for (x, [left, right]) in [(x, [1.0, 3.0]), (x + 2, [3.0, 1.0])] {
                    let ([low], [high]) =
                        (site.read(0, channel, [x, y]), site.read(0, channel, [x + lanes, y]));
                    let (even, odd) = low.deinterleave(high);
                    sum += even * (left * down / 64.0) + odd * (right * down / 64.0);
                }
            }
            site.put(channel, sum);
        }
    }
}

pub(super) struct Double {
    pub channels: usize,
}

// SAFETY: it puts each of the channels.
unsafe impl Rule for Double {
    #[inline(always)]
    fn apply<S: Simd>(&self, site: &Site<'_, S>) {
        let (x, y) = (site.x / 2, site.y / 2);
        let gain = if self.channels == 2 { 2.0 } else { 1.0 };
        for c in 0..self.channels {
            let mut sum = site.all(0.0);
            for (y, weight) in [(y, 0.75), (y + site.y % 2 * 2 - 1, 0.25)] {
                let ([left], [right]) = (site.read(0, c, [x - 1, y]), site.read(0, c, [x + 1, y]));
                let [centre] = site.read(0, c, [x, y]);
                sum +=
                    (centre.interleave(centre).0 * 0.75 + left.interleave(right).0 * 0.25) * (weight * gain);
            }
            site.put(c, sum);
        }
    }
}

pub(super) struct Features;

// SAFETY: it puts all the features.
unsafe impl Rule for Features {
    #[inline(always)]
    fn apply<S: Simd>(&self, site: &Site<'_, S>) {
        let blur = [BLUR, 1.0 - 2.0 * BLUR, BLUR];
        let [mut luma, mut red, mut blue, mut along_x, mut along_y] = [site.all(0.0); FEATURES];
        // Derivatives are summed as differences, so that those of a flat area are exactly zero.
        let mut greys = [[luma; 3]; 3];
        for (row, down) in blur.into_iter().enumerate() {
            for (column, across) in blur.into_iter().enumerate() {
                let [r, g, b] = site.near(0, [column as isize - 1, row as isize - 1]);
                let grey = r * 0.299 + g * 0.587 + b * 0.114;
                luma += grey * (across * down);
                red += (r - grey) * (across * down);
                blue += (b - grey) * (across * down);
                greys[row][column] = grey;
            }
        }
        for (i, weight) in blur.into_iter().enumerate() {
            along_x += (greys[i][2] - greys[i][0]) * (0.5 * weight);
            along_y += (greys[2][i] - greys[0][i]) * (0.5 * weight);
        }
        site.put_all([luma, red, blue, along_x, along_y]);
    }
}
