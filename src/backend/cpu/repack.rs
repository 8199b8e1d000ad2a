//! The kernels that change a value's layout.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::vector::{MAX_LANES, interleave, load_or_zero, splat};
use crate::base::tensor::nchw;
use crate::op::layout::{Blocks, Filter, Layout};
use crate::op::packing::Tile;

/// The pixels in a task of [`PackChannels`].
const RUN: usize = 2048;

pub(super) fn step(layout: Layout, shape: &[usize], machine: Machine) -> Step {
    let [n, channels, height, width] = nchw(shape);
    let pixels = height * width;
    let pack_channels = |blocks: Blocks| {
        let grid = [n, blocks.count(channels), pixels.div_ceil(RUN)];
        machine.step(PackChannels { blocks, channels, pixels, grid })
    };
    match layout {
        // Planes are blocks of one lane.
        Layout::RowMajor => pack_channels(Blocks { segment: 1, lanes: 1 }),
        Layout::Channels(blocks) => pack_channels(blocks),
        Layout::Packed(packing) => machine.step(PackWeight(packing.tiles(shape))),
        Layout::Filter(filter) => {
            let grid = [layout.storage(shape)[1], filter.blocks.count(channels)];
            machine.step(PackFilter {
                filter,
                group_outputs: n / filter.groups,
                channels,
                taps: pixels,
                grid,
            })
        }
    }
}

struct PackChannels {
    blocks: Blocks,
    channels: usize,
    pixels: usize,
    /// Images, blocks, and runs of pixels.
    grid: [usize; 3],
}

impl PackChannels {
    #[inline(always)]
    fn pack<S: Simd, const LANES: usize>(&self, simd: S, task: &Task<'_>) {
        let [n, block, run] = task.position(self.grid);
        let (channels, pixels) = (self.blocks.channels(block), run_of(run, RUN, self.pixels));
        let planes = &task.inputs[0][(n * self.channels + channels.start) * self.pixels..];
        let start = (n * self.grid[1] + block) * self.pixels * LANES;
        for pixel in pixels.clone().step_by(S::f32s::LEN) {
            let mut vectors = [splat(simd, 0.0); MAX_LANES];
            for (c, vector) in vectors[..LANES].iter_mut().enumerate() {
                if c < channels.len() {
                    *vector = load_or_zero(simd, planes, c * self.pixels + pixel);
                }
            }
            for (index, &vector) in interleave::<S>(vectors, LANES)[..LANES].iter().enumerate() {
                let at = pixel * LANES + index * S::f32s::LEN;
                if at < pixels.end * LANES {
                    task.outputs[0].store::<S>(start + at, vector, pixels.end * LANES - at);
                }
            }
        }
    }
}

// SAFETY: each task writes every lane of one run of pixels in one block of one image; those cover the output.
unsafe impl Kernel for PackChannels {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        match self.blocks.lanes {
            1 => self.pack::<S, 1>(simd, &task),
            4 => self.pack::<S, 4>(simd, &task),
            8 => self.pack::<S, 8>(simd, &task),
            16 => self.pack::<S, 16>(simd, &task),
            lanes => unreachable!("no kernel asks for blocks of {lanes}"),
        }
    }
}

struct PackFilter {
    filter: Filter,
    group_outputs: usize,
    channels: usize,
    taps: usize,
    /// Tiles, and blocks of a group's channels.
    grid: [usize; 2],
}

// SAFETY: each task writes one tile's steps for every tap of one block. A step is a tap and a block, so
// those cover the output.
unsafe impl Kernel for PackFilter {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        self.filter.blocks.lanes * self.filter.tile
    }

    #[inline(always)]
    fn run<S: Simd>(&self, _: S, task: Task<'_>) {
        let Filter { blocks, tile: width, .. } = self.filter;
        let [tile, block] = task.position(self.grid);
        let (outputs, channels) = (self.filter.outputs(tile, self.group_outputs), blocks.channels(block));
        let packed = &mut task.scratch[..blocks.lanes * width];
        packed.fill(0.0);
        for tap in 0..self.taps {
            for (c, row) in channels.clone().zip(packed.chunks_exact_mut(width)) {
                for (o, slot) in outputs.clone().zip(row) {
                    *slot = task.inputs[0][(o * self.channels + c) * self.taps + tap];
                }
            }
            let step = self.filter.step_of(tap, block, self.taps);
            task.outputs[0].write((tile * self.grid[1] * self.taps + step) * packed.len(), packed);
        }
    }
}

struct PackWeight(Vec<Tile>);

// SAFETY: each task writes one tile at every point, and those cover the output.
unsafe impl Kernel for PackWeight {
    fn tasks(&self) -> usize {
        self.0.len()
    }

    fn scratch(&self) -> usize {
        self.0[0].points * self.0[0].words + self.0[0].scratch()
    }

    fn run<S: Simd>(&self, _: S, task: Task<'_>) {
        let tile = &self.0[task.index];
        let (packed, scratch) = task.scratch.split_at_mut(tile.points * tile.words);
        packed.fill(0.0);
        tile.pack(task.inputs[0], packed, tile.words, scratch);
        for (point, words) in packed.chunks_exact(tile.words).enumerate() {
            task.outputs[0].write(tile.start + point * tile.pitch, words);
        }
    }
}
