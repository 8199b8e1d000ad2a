//! Numbers that are the same on every machine and in every release.

use super::tensor::Tensor;

/// A SplitMix64 stream. A library's generator would be free to change its numbers.
#[derive(Clone, Debug)]
pub struct Random(u64);

impl Random {
    /// The stream for a seed.
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// The stream for a name, hashed with FNV-1a.
    pub fn named(name: &str) -> Self {
        let step = |state: u64, byte| (state ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self(name.bytes().fold(0xcbf2_9ce4_8422_2325, step))
    }

    /// Uniform from -1 to 1.
    pub fn signed(&mut self) -> f32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed >> 40) as f32 / (1 << 23) as f32 - 1.0
    }

    /// Uniform from `-reach` to `reach`.
    pub fn tensor(&mut self, shape: impl Into<Vec<usize>>, reach: f32) -> Tensor {
        Tensor::from_fn(shape, |_| reach * self.signed())
    }

    /// Like [`Random::tensor`], but a third of the values are multiples of a half: pixel centres, ties
    /// and exact borders.
    pub fn motion(&mut self, shape: impl Into<Vec<usize>>, reach: f32) -> Tensor {
        Tensor::from_fn(shape, |_| match reach * self.signed() {
            value if self.signed() > 0.33 => (2.0 * value).round() / 2.0,
            value => value,
        })
    }
}
