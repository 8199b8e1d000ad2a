//! The kernels that change a value's layout. On a GPU, every packed layout has four lanes.

use std::ops::Range;

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, THREADS, runs, times};
use super::plain::plain;
use crate::backend::gpu::program::{Program, source};
use crate::base::tensor::nchw;
use crate::op::layout::{Blocks, Filter, Layout};
use crate::op::packing::{Order, Packing};
use crate::op::winograd_line::Line;

pub(crate) fn kernel(layout: &Layout, shape: &[usize]) -> Option<Box<dyn Kernel>> {
    let storage = layout.storage(shape);
    match *layout {
        Layout::RowMajor => None,
        Layout::Packed(packing) => Some(pack_weight(packing, nchw(shape), storage)),
        Layout::Channels(blocks) => Some(Box::new(PackChannels { blocks, storage })),
        Layout::Filter(filter) => Some(Box::new(PackFilter {
            filter,
            storage,
            group_outputs: shape[0] / filter.groups,
            taps: shape[2] * shape[3],
        })),
    }
}

/// Each word is a row, so that a frame of any size can be split anywhere.
pub(crate) fn widen(length: usize) -> Box<dyn Kernel> {
    let words = length.div_ceil(4);
    let launch = move |piece: &Piece| Launch {
        operands: vec![
            Operand::input("src", 0, piece).seen_as([1, 1, words, 1]).rows(runs(&piece.rows, 4)),
            Operand::dst(piece).seen_as([1, 1, length, 1]),
        ],
        scalars: Vec::new(),
        workgroups: piece.workgroups(1, 1),
        loops: 0,
    };
    plain(Program::new(source!("widen"), THREADS), [1, 1, length, 1], launch)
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

/// Bounds on the remainders that a range leaves.
fn remainders(range: &Range<usize>, divisor: usize) -> Range<usize> {
    if runs(range, divisor).len() > 1 {
        0..divisor
    } else {
        range.start % divisor..(range.end - 1) % divisor + 1
    }
}

/// A GPU's kernels take filling only after the last channel.
fn pack_weight(packing: Packing, shape: [usize; 4], [_, planes, steps, _]: [usize; 4]) -> Box<dyn Kernel> {
    let ([results, channels, rows, columns], [down, across]) =
        (packing.sizes(&shape), packing.phases.unwrap_or([1, 1]));
    // A plain weight is one with a remainder for each tap.
    let [y, x] = match packing.order {
        Order::Points { lines, .. } => lines,
        _ => [rows, columns].map(|kernel| Line { kernel, stride: kernel }),
    };
    let (tiles, taps) = (results.div_ceil(packing.tile), y.remainders() * x.remainders());
    let lanes = match packing.order {
        Order::Plain => 1,
        Order::Quads => Packing::STEP,
        _ => channels,
    };
    let scalars = [
        ("y.kernel", y.kernel),
        ("y.stride", y.stride),
        ("y.points", y.points()),
        ("y.phases", down),
        ("x.kernel", x.kernel),
        ("x.stride", x.stride),
        ("x.points", x.points()),
        ("x.phases", across),
        ("results", results),
        ("channels", channels),
        ("lanes", lanes),
        ("is_transposed", packing.phases.is_some().into()),
    ];
    let launch = move |piece: &Piece| {
        let (groups, depth) =
            (runs(&piece.channels, planes / packing.groups), times(&piece.rows, Packing::STEP));
        let outputs = runs(&times(&remainders(&piece.channels, tiles), packing.tile), down * across);
        let inputs = match packing.order {
            Order::Points { .. } => remainders(&depth, channels),
            _ => times(&runs(&depth, lanes * taps), lanes),
        };
        let (first, second, each) =
            if packing.phases.is_some() { (inputs, outputs, channels) } else { (outputs, inputs, results) };
        let first =
            groups.start * each + first.start.min(each - 1)..(groups.end - 1) * each + first.end.min(each);
        Launch {
            operands: vec![
                Operand::input("src", 0, piece).batch(first).planes(second).rows(ALL),
                Operand::dst(piece).planes(piece.channels.clone()),
            ],
            scalars: scalars.map(|(name, value)| (name, value as u32)).to_vec(),
            workgroups: piece.workgroups(packing.tile, piece.channels.len()),
            loops: (y.taps(0) + 1) * (x.taps(0) + 1) * (y.taps(0) + x.taps(0) + 2),
        }
    };
    plain(Program::new(source!("repack_weight"), THREADS), [1, planes, steps, 1], launch)
}
