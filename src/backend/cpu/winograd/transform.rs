//! The transforms along one axis. `op::winograd` has the points.

use fearless_simd::prelude::*;

use crate::backend::cpu::vector::{load, splat, store};
use crate::op::winograd_line::{FAR, NEAR, POINTS};

/// From six pixels to the six points.
#[inline(always)]
pub(super) fn evaluate<S: Simd>(simd: S, d: [S::f32s; POINTS]) -> [S::f32s; POINTS] {
    let (near_even, near_odd) = (add(simd, d[4], -2.0, d[2]), add(simd, d[3], -2.0, d[1]));
    let (far_even, far_odd) = (add(simd, d[4], -0.5, d[2]), add(simd, d[3], -0.5, d[1]));
    [
        add(simd, d[0] + d[4], -2.5, d[2]),
        add(simd, near_even, NEAR, near_odd),
        add(simd, near_even, -NEAR, near_odd),
        add(simd, far_even, FAR, far_odd),
        add(simd, far_even, -FAR, far_odd),
        add(simd, d[1] + d[5], -2.5, d[3]),
    ]
}

/// From the products at the six points to a tile's outputs, which are the first `count`.
#[inline(always)]
pub(super) fn interpolate<S: Simd>(simd: S, m: [S::f32s; POINTS], count: usize) -> [S::f32s; POINTS - 1] {
    let (near_even, near_odd) = (m[1] + m[2], (m[1] - m[2]) * NEAR);
    let (far_even, far_odd) = (m[3] + m[4], (m[3] - m[4]) * FAR);
    let mut outputs = [
        m[0] + near_even + far_even,
        near_odd + far_odd,
        add(simd, near_even * 0.5, 2.0, far_even),
        add(simd, near_odd * 0.5, 2.0, far_odd),
        add(simd, near_even * 0.25, 4.0, far_even),
    ];
    for (index, output) in outputs.iter_mut().enumerate() {
        if index + 1 == count {
            *output += m[5];
        }
    }
    outputs
}

/// The transpose of [`interpolate`]: from the gradients of a tile's `count` outputs, followed by zeros, to the six points.
#[inline(always)]
pub(super) fn extend<S: Simd>(simd: S, g: [S::f32s; POINTS], count: usize) -> [S::f32s; POINTS] {
    let (near_even, near_odd) =
        (add(simd, g[0], 0.5, add(simd, g[2], 0.5, g[4])), add(simd, g[1], 0.5, g[3]));
    let (far_even, far_odd) = (add(simd, g[0], 2.0, add(simd, g[2], 2.0, g[4])), add(simd, g[1], 2.0, g[3]));
    [
        g[0],
        add(simd, near_even, NEAR, near_odd),
        add(simd, near_even, -NEAR, near_odd),
        add(simd, far_even, FAR, far_odd),
        add(simd, far_even, -FAR, far_odd),
        if count == 3 {
            g[2]
        } else if count == 4 {
            g[3]
        } else {
            g[4]
        },
    ]
}

/// From the gradients at the six points to those of a kernel's `count` taps, by [`Line::factor`](crate::op::winograd_line::Line::factor).
#[inline(always)]
pub(super) fn weigh<S: Simd>(simd: S, m: [S::f32s; POINTS], count: usize) -> [S::f32s; 4] {
    let (near, far) = (-1.0 / 1.5, 1.0 / 6.0);
    let [a, b, c, d, _] =
        interpolate(simd, [m[0], m[1] * near, m[2] * near, m[3] * far, m[4] * far, m[5]], count);
    [a, b, c, d]
}

/// `sum + factor * term`
#[inline(always)]
fn add<S: Simd>(simd: S, sum: S::f32s, factor: f32, term: S::f32s) -> S::f32s {
    term.mul_add(splat(simd, factor), sum)
}

/// Six runs of `length` words, `stride` apart, which are checked against their memory only once.
pub(super) struct Strided<'a> {
    words: &'a mut [f32],
    stride: usize,
    pub length: usize,
}

impl<'a> Strided<'a> {
    #[inline(always)]
    pub fn new(words: &'a mut [f32], stride: usize, length: usize) -> Self {
        assert!((POINTS - 1) * stride + length <= words.len());
        Self { words, stride, length }
    }

    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S, at: usize) -> [S::f32s; POINTS] {
        assert!(at < self.length && S::f32s::LEN <= self.length - at);
        let mut vectors = [splat(simd, 0.0); POINTS];
        for (index, vector) in vectors.iter_mut().enumerate() {
            let start = index * self.stride + at;
            // SAFETY: the vector is within its run, and `new` saw that the runs are within the memory.
            *vector = load(simd, unsafe { self.words.get_unchecked(start..start + S::f32s::LEN) }, 0);
        }
        vectors
    }

    /// Stores the first `count` vectors.
    #[inline(always)]
    pub fn store<S: Simd>(&mut self, at: usize, vectors: &[S::f32s], count: usize) {
        assert!(at < self.length && S::f32s::LEN <= self.length - at && vectors.len() <= POINTS);
        for (index, &vector) in vectors.iter().enumerate() {
            let start = index * self.stride + at;
            if index < count {
                // SAFETY: as in `load`.
                store::<S>(vector, unsafe { self.words.get_unchecked_mut(start..start + S::f32s::LEN) }, 0);
            }
        }
    }
}
