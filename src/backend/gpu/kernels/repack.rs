//! The kernels that change a value's layout. On a GPU, every packed layout has four lanes.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, THREADS, runs, times};
use crate::backend::gpu::program::{Program, source};
use crate::op::layout::{Blocks, Filter, Layout};

pub(crate) fn kernel(layout: &Layout, shape: &[usize]) -> Option<Box<dyn Kernel>> {
    let storage = layout.storage(shape);
    match *layout {
        Layout::RowMajor | Layout::Packed(_) => None,
        Layout::Channels(blocks) => Some(Box::new(PackChannels { blocks, storage })),
        Layout::Filter(filter) => Some(Box::new(PackFilter {
            filter,
            storage,
            group_outputs: shape[0] / filter.groups,
            taps: shape[2] * shape[3],
        })),
    }
}

struct PackChannels {
    blocks: Blocks,
    storage: [usize; 4],
}

impl Kernel for PackChannels {
    fn program(&self) -> Program {
        Program::new(source!("repack_channels"), THREADS)
    }

    fn domain(&self) -> [usize; 4] {
        [self.storage[0], self.storage[1], self.storage[2], 1]
    }

    fn launch(&self, piece: &Piece) -> Launch {
        let blocks = &piece.channels;
        let channels = self.blocks.channels(blocks.start).start..self.blocks.channels(blocks.end - 1).end;
        Launch {
            operands: vec![
                Operand::input("src", 0, piece).planes(channels),
                Operand::dst(piece).planes(blocks.clone()),
            ],
            scalars: vec![("segment", self.blocks.segment as u32)],
            workgroups: piece.workgroups(self.storage[3] / 4, blocks.len()),
            loops: 0,
        }
    }
}

struct PackFilter {
    filter: Filter,
    storage: [usize; 4],
    group_outputs: usize,
    taps: usize,
}

impl Kernel for PackFilter {
    fn program(&self) -> Program {
        Program::new(source!("repack_filter"), THREADS)
    }

    fn domain(&self) -> [usize; 4] {
        [1, self.storage[1], self.storage[2], 1]
    }

    fn launch(&self, piece: &Piece) -> Launch {
        let tiles = &piece.channels;
        let outputs = |tile| self.filter.outputs(tile, self.group_outputs);
        let segments = runs(&piece.rows, self.filter.blocks.per_segment() * self.taps);
        Launch {
            operands: vec![
                Operand::input("src", 0, piece)
                    .batch(outputs(tiles.start).start..outputs(tiles.end - 1).end)
                    .planes(times(&segments, self.filter.blocks.segment))
                    .rows(ALL),
                Operand::dst(piece).planes(tiles.clone()),
            ],
            scalars: vec![
                ("segment", self.filter.blocks.segment as u32),
                ("group_outputs", self.group_outputs as u32),
            ],
            workgroups: piece.workgroups(self.filter.tile, tiles.len()),
            loops: 0,
        }
    }
}
