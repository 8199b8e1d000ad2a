//! The tiles of the convolutions.

use super::kernel::{Piece, THREADS};
use super::matrices::Matrices;
use crate::backend::gpu::program::{Program, Source};
use crate::backend::gpu::target::Target;
use crate::graph::precision::LONG_SUM;

/// [`source!`](crate::backend::gpu::program::source) for a kernel that stages its operands, with the loop that its tile's kind needs.
macro_rules! staged_source {
    ($kind:expr, $on_matrices:literal, $($file:literal),+) => {
        match $kind {
            Kind::Matrices(_) => $crate::backend::gpu::program::Source {
                name: $on_matrices,
                ..source!($($file),+, "gemm", "gemm_fetch", "matrices", "gemm_matrices")
            },
            _ => source!($($file),+, "gemm", "gemm_fetch", "gemm_tiled"),
        }
    };
}
pub(super) use staged_source;

/// Enough to give each core of a large card a few.
const WORKGROUPS: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct Tile {
    pub name: &'static str,
    /// A workgroup's results and pixels.
    pub results: usize,
    pixels: usize,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// `gemm_tiled.wgsl`, with `stage` steps of depth in workgroup memory. An invocation has `quads` times four
    /// results and pixels.
    Tiled { stage: usize, quads: [usize; 2] },
    /// `gemm_matrices.wgsl`
    Matrices(Matrices),
    /// `conv_narrow.wgsl`
    Narrow { slices: usize },
    /// No workgroup memory. An invocation has all results of this many pixels.
    Direct { pixels: usize },
}

impl Tile {
    /// The last two do more arithmetic for each load, in fewer workgroups with more registers. Only tuning picks them.
    pub const TILED: &[Self] = &[
        Self::tiled("tiled-64x64", [64, 64], 8, [1, 1]),
        Self::tiled("tiled-64x64-short", [64, 64], 4, [1, 1]),
        Self::tiled("tiled-32x128", [32, 128], 4, [1, 1]),
        Self::tiled("tiled-32x64", [32, 64], 8, [1, 1]),
        Self::tiled("tiled-96x64", [96, 64], 6, [2, 1]),
        Self::tiled("tiled-64x128", [64, 128], 4, [1, 2]),
        Self::tiled("tiled-128x128", [128, 128], 4, [2, 2]),
    ];

    const fn tiled(
        name: &'static str,
        [results, pixels]: [usize; 2],
        stage: usize,
        quads: [usize; 2],
    ) -> Self {
        Self { name, results, pixels, kind: Kind::Tiled { stage, quads } }
    }

    pub const fn narrow(name: &'static str, pixels: usize, slices: usize) -> Self {
        Self { name, results: 4, pixels, kind: Kind::Narrow { slices } }
    }

    pub const fn direct(name: &'static str, results: usize, pixels: usize) -> Self {
        Self { name, results, pixels: THREADS * pixels, kind: Kind::Direct { pixels } }
    }

    /// The name of the tile that wastes least on so many results at so many pixels.
    pub fn fitting(results: usize, pixels: usize) -> &'static str {
        match results {
            ..=32 if pixels >= 128 * WORKGROUPS => "tiled-32x128",
            ..=32 => "tiled-32x64",
            _ if results.next_multiple_of(96) < results.next_multiple_of(64) => "tiled-96x64",
            _ => "tiled-64x64",
        }
    }

    /// The tiles on the device's matrix units, if it has any, the best fit first.
    pub fn on_matrices(results: usize, depth: usize, target: &Target) -> Vec<Self> {
        // The operands of a short sum may be positions, which must not be rounded.
        let suits = |matrices: &Matrices| results > 16 && (depth >= LONG_SUM || !matrices.is_half);
        let Some(matrices) = Matrices::of(target).filter(suits) else { return Vec::new() };
        let sizes =
            [("matrix-128x64", 128), ("matrix-64x64", 64), ("matrix-96x64", 96), ("matrix-32x64", 32)];
        let mut tiles = sizes.map(|(name, results)| Self {
            name,
            results,
            pixels: Matrices::ROWS,
            kind: Kind::Matrices(matrices),
        });
        tiles.sort_by_key(|tile| {
            (tile.is_heavy() || (tile.results == 32 && results > 32), results.next_multiple_of(tile.results))
        });
        // Tensor cores wait for their samples, so the widest tile is the likeliest to beat the default.
        let widest = tiles.iter().position(Self::is_heavy).filter(|_| results > 96).unwrap_or(1);
        tiles[1..=widest].rotate_right(1);
        tiles.into()
    }

    /// Those of `tiles` that are not needlessly wide for so many results, with the one named `default` in front.
    pub fn ordered(mut tiles: Vec<Self>, results: usize, default: &str, target: &Target) -> Vec<Self> {
        tiles.retain(|tile| results > 64 || tile.results <= results.next_multiple_of(32));
        // Where the default does not fit the device, the next best is another of its kind.
        tiles.sort_by_key(|tile| (tile.name != default, (tile.shared_bytes() > 0) == target.software));
        tiles
    }

    pub fn program(&self, source: Source) -> Program {
        let fetching = |program: Program, stage: usize| {
            let threads = program.threads;
            program
                .with("RUN", stage * self.pixels / threads)
                .with("WEIGHT_RUN", (stage * self.results).div_ceil(threads))
                .with("TILE_PIXELS", self.pixels)
                .with("STAGE", stage)
        };
        let program = match self.kind {
            Kind::Matrices(matrices) => {
                fetching(matrices.program(source, self.results), matrices.depth() / 4)
            }
            Kind::Tiled { stage, quads } => {
                let threads = self.results * self.pixels / (16 * quads[0] * quads[1]);
                fetching(Program::new(source, threads), stage)
                    .with("SUMS", 4 * quads[0] * quads[1])
                    .with("RESULT_QUADS", quads[0])
                    .with("PIXELS", 4 * quads[1])
            }
            Kind::Narrow { slices } => {
                Program::new(source, self.pixels * slices).with("TILE_PIXELS", self.pixels)
            }
            Kind::Direct { pixels } => Program::new(source, THREADS).with("PIXELS", pixels),
        };
        program.with("TILE_QUADS", self.results / 4).with("HEAVY", self.is_heavy())
    }

    /// Whether it may need more than 128 registers, and so is no default.
    fn is_heavy(&self) -> bool {
        self.results * self.pixels >= 64 * 128
    }

    pub fn shared_bytes(&self) -> usize {
        match self.kind {
            Kind::Tiled { stage, .. } => 16 * stage * (self.pixels + self.results),
            Kind::Matrices(matrices) => matrices.shared_bytes(self.results),
            Kind::Narrow { slices } => 16 * slices * self.pixels,
            Kind::Direct { .. } => 0,
        }
    }

    pub fn workgroups(&self, piece: &Piece, width: usize) -> usize {
        piece.batch.len() * piece.channels.len() * (piece.rows.len() * width).div_ceil(self.pixels)
    }

    /// See [`Launch::loops`](super::kernel::Launch::loops).
    pub fn loops(&self, piece: &Piece) -> usize {
        let steps = piece.depth.len();
        match self.kind {
            Kind::Tiled { stage, .. } => (steps.div_ceil(stage) + 1) * (2 * stage + 8) + 64,
            Kind::Matrices(matrices) => matrices.loops(4 * steps),
            Kind::Narrow { slices } => steps / slices + slices + 4,
            Kind::Direct { pixels } => (steps + 2) * ((pixels + 2) * (self.results / 4 + 1) + 6),
        }
    }
}
