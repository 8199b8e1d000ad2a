//! The deformable kernels and their tiles.

use std::ops::Range;

use super::gemm::{Kind, Tile, staged_source};
use super::kernel::{ALL, Kernel, Launch, Operand, Piece, THREADS, runs, times};
use super::warp::CHANNELS;
use crate::backend::gpu::program::{Program, source};
use crate::backend::gpu::target::Target;
use crate::op::deform::{Convolution, Deform, Sampling};
use crate::op::layout::{Blocks, Filter, Layout};

/// Adds what `deform_taps.wgsl` needs to a program.
fn with_taps(program: Program, sampling: &Sampling) -> Program {
    let [height, width] = sampling.op.kernel;
    program.with("KERNEL_H", height).with("KERNEL_W", width).with("MASKED", sampling.op.masked)
}

/// The operands and scalars of `deform_taps.wgsl`, for a piece that reads these offset groups.
fn tap_inputs(
    sampling: &Sampling,
    piece: &Piece,
    groups: Range<usize>,
) -> (Vec<Operand>, Vec<(&'static str, u32)>) {
    let offset = Operand::input("offset", 1, piece).planes(times(&groups, 2 * sampling.taps()));
    let mask = match sampling.op.masked {
        true => Operand::input("mask", 2, piece).planes(times(&groups, sampling.taps())),
        false => unused("mask", piece),
    };
    let Deform { stride, padding, dilation } = sampling.op.taps;
    let scalars = [
        ("window.stride_y", stride[0]),
        ("window.stride_x", stride[1]),
        ("window.padding_y", padding[0]),
        ("window.padding_x", padding[1]),
        ("window.dilation_y", dilation[0]),
        ("window.dilation_x", dilation[1]),
    ];
    (vec![offset, mask], scalars.map(|(name, value)| (name, value as u32)).to_vec())
}

/// Something to bind in place of an absent operand: one row of the offsets.
fn unused(name: &'static str, piece: &Piece) -> Operand {
    Operand::input(name, 1, piece).batch(0..1).planes(0..1).rows(0..1)
}

struct Sample(Sampling);

pub(crate) fn sample(sampling: Sampling) -> Box<dyn Kernel> {
    Box::new(Sample(sampling))
}

impl Kernel for Sample {
    fn program(&self) -> Program {
        let source = source!("deform_sample", "bilinear", "planar_sample", "deform_taps");
        with_taps(Program::new(source, THREADS), &self.0).with("CHANNELS", CHANNELS)
    }

    fn domain(&self) -> [usize; 4] {
        [self.0.batch, self.0.channels, self.0.out_height, 1]
    }

    fn launch(&self, piece: &Piece) -> Launch {
        let (sampling, channels) = (&self.0, &piece.channels);
        let (mut operands, mut scalars) =
            tap_inputs(sampling, piece, runs(channels, sampling.offset_group_channels()));
        operands.push(Operand::input("src", 0, piece).planes(channels.clone()).rows(ALL));
        operands.push(Operand::dst(piece).planes(times(channels, sampling.taps())));
        scalars.push(("offset_group_channels", sampling.offset_group_channels() as u32));
        let blocks = channels.len().div_ceil(CHANNELS) * sampling.taps();
        Launch {
            operands,
            scalars,
            workgroups: piece.workgroups(sampling.out_width, blocks),
            loops: 3 * CHANNELS + 1,
        }
    }
}

const TILES: &[Tile] = &[Tile::direct("register-32", 32, 1), Tile::direct("direct", 4, 1)];

struct Convolve {
    geometry: Convolution,
    tile: Tile,
    filter: Filter,
}

pub(crate) fn convolutions(geometry: Convolution, target: &Target) -> Vec<Box<dyn Kernel>> {
    // Short segments keep a tap's neighbours in the cache, and let depth be split with its input.
    let whole = geometry.segment();
    let segment = [16, 8].into_iter().find(|&length| whole.is_multiple_of(length)).unwrap_or(whole);
    let matrices =
        Tile::on_matrices(geometry.group_outputs, geometry.group_channels * geometry.sampling.taps(), target);
    let default = match (geometry.group_outputs, target.software) {
        (..=8, _) => "direct",
        (_, true) => "register-32",
        _ if !matrices.is_empty() => matrices[0].name,
        (..=32, _) => "tiled-32x128",
        _ => "tiled-64x64",
    };
    let filter = |tile| Filter { blocks: Blocks { segment, lanes: 4 }, groups: geometry.groups, tile };
    Tile::ordered([&matrices[..], Tile::TILED, TILES].concat(), geometry.group_outputs, default, target)
        .into_iter()
        .map(|tile| Box::new(Convolve { geometry, tile, filter: filter(tile.results) }) as _)
        .collect()
}

impl Convolve {
    fn group_tiles(&self) -> usize {
        self.geometry.group_outputs.div_ceil(self.tile.results)
    }
}

impl Kernel for Convolve {
    fn variant(&self) -> &'static str {
        self.tile.name
    }

    fn program(&self) -> Program {
        let source = match self.tile.kind {
            kind @ (Kind::Tiled { .. } | Kind::Matrices(_)) => {
                staged_source!(
                    kind,
                    "deform_conv_matrices",
                    "deform_conv_tiled",
                    "bilinear",
                    "deform_taps",
                    "deform_conv"
                )
            }
            _ => source!("deform_conv_direct", "bilinear", "deform_taps", "deform_conv", "gemm"),
        };
        with_taps(self.tile.program(source), &self.geometry.sampling)
            .with("QUADS", self.filter.blocks.per_segment())
            .with("BIASED", self.geometry.op.biased)
    }

    fn shared_bytes(&self) -> usize {
        self.tile.shared_bytes()
    }

    fn layouts(&self) -> Vec<(usize, Layout)> {
        vec![
            (0, Layout::Channels(self.filter.blocks)),
            (self.geometry.op.weight_index(), Layout::Filter(self.filter)),
        ]
    }

    fn domain(&self) -> [usize; 4] {
        let Convolution { sampling, groups, group_channels, .. } = self.geometry;
        let steps = self.filter.blocks.count(group_channels) * sampling.taps();
        [sampling.batch, groups * self.group_tiles(), sampling.out_height, steps]
    }

    fn launch(&self, piece: &Piece) -> Launch {
        let Convolution { op, sampling, group_channels, group_outputs, .. } = self.geometry;
        let (blocks, tiles) = (self.filter.blocks, &piece.channels);
        let group_segments = group_channels / blocks.segment;
        let offset_group_segments = sampling.offset_group_channels() / blocks.segment;
        let groups = runs(tiles, self.group_tiles());
        let in_group = runs(&piece.depth, blocks.per_segment() * sampling.taps());
        let segments =
            groups.start * group_segments + in_group.start..(groups.end - 1) * group_segments + in_group.end;
        let outputs = |tile| self.filter.outputs(tile, group_outputs);

        let (mut operands, mut scalars) =
            tap_inputs(&sampling, piece, runs(&segments, offset_group_segments));
        operands.extend([
            Operand::input("src", 0, piece).planes(times(&segments, blocks.per_segment())).rows(ALL),
            Operand::input("weight", op.weight_index(), piece)
                .planes(tiles.clone())
                .rows(piece.depth.clone()),
            if op.biased {
                Operand::input("bias", op.weight_index() + 1, piece)
            } else {
                unused("bias", piece)
            },
            Operand::dst(piece).planes(outputs(tiles.start).start..outputs(tiles.end - 1).end),
        ]);
        scalars.extend([
            ("group_segments", group_segments as u32),
            ("offset_group_segments", offset_group_segments as u32),
            ("group_tiles", self.group_tiles() as u32),
            ("group_outputs", group_outputs as u32),
        ]);
        Launch {
            operands,
            scalars,
            workgroups: self.tile.workgroups(piece, sampling.out_width),
            loops: self.tile.loops(piece),
        }
    }
}
