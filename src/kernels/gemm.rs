//! The tiles of the convolutions. `shaders/shared/gemm_tiled.wgsl` explains them.

use super::kernel::{Piece, THREADS};
use super::program::{Program, Source};
use super::target::Target;

#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub name: &'static str,
    pub results: usize,
    /// An invocation's pixels.
    pixels: usize,
    shared: Option<Shared>,
}

/// A tile in workgroup memory.
#[derive(Clone, Copy)]
struct Shared {
    pixels: usize,
    /// The steps of depth in it at a time.
    stage: usize,
}

impl Tile {
    /// An invocation holds 4 pixels by 4 results. With twice the results, NVIDIA's driver was three times slower.
    pub const fn tiled(name: &'static str, results: usize, pixels: usize, stage: usize) -> Self {
        Self { name, results, pixels: 4, shared: Some(Shared { pixels, stage }) }
    }

    pub const fn direct(name: &'static str, results: usize, pixels: usize) -> Self {
        Self { name, results, pixels, shared: None }
    }

    /// `tiles`, with the one named `default` in front.
    pub fn ordered(tiles: &[Self], default: &str, target: &Target) -> Vec<Self> {
        let mut tiles = tiles.to_vec();
        // Where the default does not fit the device, the next best is another of its kind.
        tiles.sort_by_key(|tile| (tile.name != default, tile.shared.is_some() == target.software));
        tiles
    }

    pub fn program(&self, tiled: Source, direct: Source) -> Program {
        let program = match self.shared {
            Some(Shared { pixels, stage }) => Program::new(tiled, pixels / self.pixels * self.results / 4)
                .with("TILE_PIXELS", pixels)
                .with("STAGE", stage)
                .with("OUTPUT_QUADS", 1_usize),
            None => Program::new(direct, THREADS),
        };
        program.with("PIXELS", self.pixels).with("TILE_QUADS", self.results / 4)
    }

    pub fn shared_bytes(&self) -> usize {
        self.shared.map_or(0, |shared| 16 * shared.stage * (shared.pixels + self.results))
    }

    pub fn workgroups(&self, piece: &Piece, width: usize) -> usize {
        let span = self.shared.map_or(THREADS * self.pixels, |shared| shared.pixels);
        piece.batch.len() * piece.channels.len() * (piece.rows.len() * width).div_ceil(span)
    }

    /// See [`Launch::loops`](super::kernel::Launch::loops).
    pub fn loops(&self, piece: &Piece) -> usize {
        let (quads, last_steps) = self.shared.map_or((self.results / 4, 2), |shared| (1, shared.stage + 2));
        (piece.depth.len() + last_steps) * ((self.pixels + 2) * (quads + 1) + 6)
    }
}
