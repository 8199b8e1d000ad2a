//! The tiles of the convolutions.

use super::kernel::{Piece, THREADS};
use crate::backend::gpu::program::{Program, Source};
use crate::backend::gpu::target::Target;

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

    /// `tiles`, with the one named `default` in front.
    pub fn ordered(mut tiles: Vec<Self>, default: &str, target: &Target) -> Vec<Self> {
        // Where the default does not fit the device, the next best is another of its kind.
        tiles.sort_by_key(|tile| (tile.name != default, (tile.shared_bytes() > 0) == target.software));
        tiles
    }

    pub fn program(&self, source: Source) -> Program {
        let program = match self.kind {
            Kind::Tiled { stage, quads } => {
                Program::new(source, self.results * self.pixels / (16 * quads[0] * quads[1]))
                    .with("TILE_PIXELS", self.pixels)
                    .with("STAGE", stage)
                    .with("RESULT_QUADS", quads[0])
                    .with("PIXEL_QUADS", quads[1])
            }
            Kind::Narrow { slices } => {
                Program::new(source, self.pixels * slices).with("TILE_PIXELS", self.pixels)
            }
            Kind::Direct { pixels } => Program::new(source, THREADS).with("PIXELS", pixels),
        };
        program.with("TILE_QUADS", self.results / 4)
    }

    pub fn shared_bytes(&self) -> usize {
        match self.kind {
            Kind::Tiled { stage, .. } => 16 * stage * (self.pixels + self.results),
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
            Kind::Narrow { slices } => steps / slices + slices + 4,
            Kind::Direct { pixels } => (steps + 2) * ((pixels + 2) * (self.results / 4 + 1) + 6),
        }
    }
}
