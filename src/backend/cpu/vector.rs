//! Vector operations that several kernels need.

use fearless_simd::prelude::*;

/// The most lanes in any instruction set's vector.
pub(super) const MAX_LANES: usize = 16;

#[inline(always)]
pub(super) fn splat<S: Simd>(simd: S, value: f32) -> S::f32s {
    S::f32s::splat(simd, value)
}

/// 0, 1, 2, ...
#[inline(always)]
pub(super) fn iota<S: Simd>(simd: S) -> S::f32s {
    S::f32s::from_fn(simd, |lane| lane as f32)
}

/// The vector at `at`, which must lie wholly in `values`.
#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, values: &[f32], at: usize) -> S::f32s {
    S::f32s::from_slice(simd, &values[at..at + S::f32s::LEN])
}

#[inline(always)]
pub(super) fn store<S: Simd>(vector: S::f32s, values: &mut [f32], at: usize) {
    vector.store_slice(&mut values[at..at + S::f32s::LEN]);
}

/// Writes only the first `count` lanes, which are not all.
///
/// # Safety
///
/// `to` is valid for writing so many.
#[inline(always)]
pub(super) unsafe fn store_first<S: Simd>(vector: S::f32s, to: *mut f32, count: usize) {
    #[cfg(target_arch = "x86_64")]
    if S::f32s::LEN == 16 && vector.token().level().as_avx512().is_some() {
        use std::arch::x86_64::{_mm512_loadu_ps, _mm512_mask_storeu_ps};
        // SAFETY: the level has AVX-512, whose masked store does not touch the other lanes.
        return unsafe {
            _mm512_mask_storeu_ps(to, (1 << count) - 1, _mm512_loadu_ps(vector.as_slice().as_ptr()))
        };
    }
    // A copy, so that only this rare path takes the vector's address.
    let spilled = vector;
    // SAFETY: the caller vouches for `to`, which a local value cannot overlap.
    unsafe { to.copy_from_nonoverlapping(spilled.as_slice()[..count].as_ptr(), count) }
}

/// The vector at `at`, with zeros past the end of `values`.
#[inline(always)]
pub(super) fn load_or_zero<S: Simd>(simd: S, values: &[f32], at: usize) -> S::f32s {
    match values.get(at..at + S::f32s::LEN) {
        Some(whole) => S::f32s::from_slice(simd, whole),
        None => load(simd, &tail(values, at), 0),
    }
}

#[cold]
fn tail(values: &[f32], at: usize) -> [f32; MAX_LANES] {
    std::array::from_fn(|lane| values.get(at + lane).copied().unwrap_or(0.0))
}

/// The `f32`s in a cache line.
pub(super) const LINE: usize = 16;

/// `words` or a little more. Rows that are an odd number of lines apart spread over all of a cache's sets.
pub(super) fn odd_lines(words: usize) -> usize {
    (words.div_ceil(LINE) | 1).saturating_mul(LINE)
}

/// Starts loading the cache line `at` words past `base`, which may be anywhere. Hardware prefetchers do not
/// follow a walk across planes or rows, which changes page at each step.
#[inline(always)]
pub(super) fn prefetch(base: *const f32, at: usize) {
    let address = base.wrapping_add(at);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch neither faults nor changes memory.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch neither faults nor changes memory.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// [`prefetch`] for `words` words.
#[inline(always)]
pub(super) fn prefetch_run(base: *const f32, at: usize, words: usize) {
    for word in (0..words + LINE - 1).step_by(LINE) {
        prefetch(base, at.wrapping_add(word));
    }
}

/// `value` limited to `low..=high`. NaN gives `low`.
#[inline(always)]
pub(super) fn bound<S: Simd>(simd: S, value: S::f32s, low: f32, high: f32) -> S::f32s {
    value.simd_gt(low).select(value, splat(simd, low)).min(high)
}

/// NaN if either is. What `max` makes of NaN depends on the processor.
#[inline(always)]
pub(super) fn greatest<S: Simd>(a: S::f32s, b: S::f32s) -> S::f32s {
    (b.simd_gt(a) | b.is_nan()).select(b, a)
}

/// NaN if either is.
#[inline(always)]
pub(super) fn least<S: Simd>(a: S::f32s, b: S::f32s) -> S::f32s {
    (b.simd_lt(a) | b.is_nan()).select(b, a)
}

/// Interleaves `rows`, a power of two of vectors, so that reading them in order gives lane 0 of each,
/// then lane 1 of each, and so on. With as many rows as lanes, that is a transposition.
#[inline(always)]
pub(super) fn interleave<S: Simd>(mut vectors: [S::f32s; MAX_LANES], rows: usize) -> [S::f32s; MAX_LANES] {
    for _ in 0..rows.ilog2() {
        let before = vectors;
        for pair in 0..rows / 2 {
            (vectors[2 * pair], vectors[2 * pair + 1]) = before[pair].interleave(before[pair + rows / 2]);
        }
    }
    vectors
}

/// Swaps the rows and the lanes of as many vectors as there are lanes.
#[inline(always)]
pub(super) fn transpose<S: Simd>(simd: S, mut vectors: [S::f32s; MAX_LANES]) -> [S::f32s; MAX_LANES] {
    // With AVX2, each portable interleaving crosses the vector's halves, which only one round needs to.
    #[cfg(target_arch = "x86_64")]
    if S::f32s::LEN == 8 && simd.level().as_avx2().is_some() {
        use std::arch::x86_64::*;
        // SAFETY: the level has AVX2, and its vector of 8 lanes has the bits of an `__m256`.
        unsafe {
            let mut rows = [_mm256_setzero_ps(); 8];
            for (row, vector) in rows.iter_mut().zip(&vectors) {
                *row = _mm256_loadu_ps(vector.as_slice().as_ptr());
            }
            let mut quads = rows;
            for half in [0, 4] {
                let [a, b, c, d] = [rows[half], rows[half + 1], rows[half + 2], rows[half + 3]];
                let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (next_low, next_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                quads[half] = _mm256_shuffle_ps::<0x44>(low, next_low);
                quads[half + 1] = _mm256_shuffle_ps::<0xee>(low, next_low);
                quads[half + 2] = _mm256_shuffle_ps::<0x44>(high, next_high);
                quads[half + 3] = _mm256_shuffle_ps::<0xee>(high, next_high);
            }
            for row in 0..4 {
                let (top, bottom) = (quads[row], quads[row + 4]);
                _mm256_storeu_ps(
                    vectors[row].as_mut_slice().as_mut_ptr(),
                    _mm256_permute2f128_ps::<0x20>(top, bottom),
                );
                _mm256_storeu_ps(
                    vectors[row + 4].as_mut_slice().as_mut_ptr(),
                    _mm256_permute2f128_ps::<0x31>(top, bottom),
                );
            }
        }
        return vectors;
    }
    let _ = (simd, &mut vectors);
    interleave::<S>(vectors, S::f32s::LEN)
}

/// Walks an image's pixels in row-major order, a vector at a time.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    x: usize,
    y: usize,
    width: usize,
}

impl Cursor {
    #[inline(always)]
    pub fn new(pixel: usize, width: usize) -> Self {
        Self { x: pixel % width, y: pixel / width, width }
    }

    /// The next vector's `[x, y]`.
    #[inline(always)]
    pub fn advance<S: Simd>(&mut self, simd: S) -> [S::f32s; 2] {
        let (mut x, mut y) = (iota(simd) + self.x as i32 as f32, splat(simd, self.y as i32 as f32));
        self.x += S::f32s::LEN;
        if self.x >= self.width {
            let rows = ((x + 0.5) / self.width as f32).floor();
            (x, y) = (x - rows * self.width as f32, y + rows);
            (self.x, self.y) = (self.x % self.width, self.y + self.x / self.width);
        }
        [x, y]
    }
}
