//! The tile of `matrices.wgsl`.

use crate::backend::gpu::program::{Program, Source};
use crate::backend::gpu::target::{Features, Target};

/// A device's matrix units, as a graph may use them.
#[derive(Clone, Copy)]
pub(crate) struct Matrices {
    pub is_half: bool,
    pub threads: usize,
}

impl Matrices {
    /// Of every tile.
    pub const ROWS: usize = 64;

    pub fn of(target: &Target) -> Option<Self> {
        let Features { half, half_matrices, single_matrices, wide_subgroups, .. } = target.features;
        let (is_half, threads) = (half && half_matrices, if wide_subgroups { 256 } else { 128 });
        // A software driver only emulates them, and takes ten seconds to compile one such kernel.
        ((is_half || single_matrices) && !target.software).then_some(Self { is_half, threads })
    }

    fn side(self) -> usize {
        if self.is_half { 16 } else { 8 }
    }

    /// What is multiplied between two barriers.
    pub fn depth(self) -> usize {
        2 * self.side()
    }

    pub fn program(self, source: Source, columns: usize) -> Program {
        Program::new(source, self.threads)
            .with("HALF_MATRICES", self.is_half)
            .with("SINGLE_MATRICES", !self.is_half)
            .with("SIDE", self.side())
            .with("ROW_BLOCKS", Self::ROWS / 2 / self.side())
            .with("COLUMN_BLOCKS", columns / 2 / self.side())
    }

    pub fn shared_bytes(self, columns: usize) -> usize {
        let (bytes, depth) = (if self.is_half { 2 } else { 4 }, self.depth());
        Self::ROWS * (bytes * depth + 16) + depth * (bytes * columns + 16) + Self::ROWS * (4 * depth + 16)
    }

    /// See [`Launch::loops`](super::kernel::Launch::loops).
    pub fn loops(self, depth: usize) -> usize {
        (depth.div_ceil(self.depth()) + 1) * 16 + 64
    }
}
