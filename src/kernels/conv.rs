//! The convolution kernels.

use std::ops::Range;

use super::gemm::Tile;
use super::kernel::{Kernel, Launch, Operand, Piece, runs, times};
use super::layers::activation;
use super::program::{Program, source};
use super::target::Target;
use crate::op::conv::{Axis, Gemm};
use crate::op::layout::{Layout, Packing};
use crate::op::pointwise::Activation;

const TILES: &[Tile] = &[
    Tile::tiled("tiled-64x64", 64, 64, 8),
    Tile::tiled("tiled-64x64-short", 64, 64, 4),
    Tile::tiled("tiled-32x128", 32, 128, 4),
    Tile::direct("register-32", 32, 2),
    Tile::direct("direct", 8, 1),
];

struct Convolve {
    gemm: Gemm,
    tile: Tile,
}

pub(super) fn kernels(gemm: Gemm, target: &Target) -> Vec<Box<dyn Kernel>> {
    let default = match (gemm.results(), target.software) {
        (..=16, _) => "direct",
        (_, true) => "register-32",
        (..=32, _) => "tiled-32x128",
        _ => "tiled-64x64",
    };
    Tile::ordered(TILES, default, target)
        .into_iter()
        .map(|tile| Box::new(Convolve { gemm, tile }) as _)
        .collect()
}

impl Convolve {
    fn group_tiles(&self) -> usize {
        self.gemm.results().div_ceil(self.tile.results)
    }

    /// The output channels that a tile has results of.
    fn outputs(&self, tile: usize) -> Range<usize> {
        let (first, in_group) =
            (tile / self.group_tiles() * self.gemm.group_outputs, tile % self.group_tiles());
        let outputs = runs(&times(&(in_group..in_group + 1), self.tile.results), self.gemm.phases());
        first + outputs.start..first + outputs.end.min(self.gemm.group_outputs)
    }
}

impl Kernel for Convolve {
    fn variant(&self) -> &'static str {
        self.tile.name
    }

    fn program(&self) -> Program {
        let Gemm { y, x, .. } = self.gemm;
        let tiled = source!("conv_tiled", "activation", "conv", "gemm", "gemm_tiled");
        (self.tile.program(tiled, source!("conv_direct", "activation", "conv", "gemm")))
            .with("KERNEL_H", y.kernel)
            .with("KERNEL_W", x.kernel)
            .with("PHASES_Y", y.phases)
            .with("PHASES_X", x.phases)
    }

    fn shared_bytes(&self) -> usize {
        self.tile.shared_bytes()
    }

    fn layouts(&self) -> Vec<(usize, Layout)> {
        vec![(1, Layout::Packed(self.gemm.packing(self.tile.results)))]
    }

    fn domain(&self) -> [usize; 4] {
        let gemm = &self.gemm;
        let steps = (gemm.group_channels * gemm.taps()).div_ceil(Packing::STEP);
        [gemm.batch, gemm.op.groups * self.group_tiles(), gemm.y.grid, steps]
    }

    fn launch(&self, piece: &Piece) -> Launch {
        let (Gemm { op, group_channels, group_outputs, y, x, .. }, tiles) = (self.gemm, &piece.channels);
        let groups = runs(tiles, self.group_tiles());
        let in_group = runs(&times(&piece.depth, Packing::STEP), self.gemm.taps());
        let channels = groups.start * group_channels + in_group.start
            ..(groups.end - 1) * group_channels + in_group.end.min(group_channels);
        let input_row =
            |point: usize, further: usize| (point * y.stride + further).saturating_add_signed(y.origin);
        let input_rows =
            input_row(piece.rows.start, 0)..input_row(piece.rows.end - 1, (y.kernel - 1) * y.dilation + 1);
        let output_row = |point: usize| (point * y.phases).saturating_sub(y.crop);
        let like_output = |operand: Operand| {
            let outputs = self.outputs(tiles.start).start..self.outputs(tiles.end - 1).end;
            operand.planes(outputs).rows(output_row(piece.rows.start)..output_row(piece.rows.end))
        };

        let axis = |names: [&'static str; 4], axis: Axis| {
            names.into_iter().zip([
                axis.origin as u32,
                axis.stride as u32,
                axis.dilation as u32,
                axis.crop as u32,
            ])
        };
        let mut scalars = vec![
            ("has_residual", op.residual.is_some().into()),
            ("grid_width", x.grid as u32),
            ("group_channels", group_channels as u32),
            ("group_tiles", self.group_tiles() as u32),
            ("group_outputs", group_outputs as u32),
        ];
        scalars.extend(axis(["y.origin", "y.stride", "y.dilation", "y.crop"], y));
        scalars.extend(axis(["x.origin", "x.stride", "x.dilation", "x.crop"], x));
        scalars
            .extend(["activation.kind", "activation.parameter"].into_iter().zip(activation(op.activation)));
        let after = activation(op.residual.unwrap_or(Activation::None));
        scalars.extend(["after.kind", "after.parameter"].into_iter().zip(after));
        Launch {
            operands: vec![
                Operand::input("src", 0, piece).planes(channels).rows(input_rows),
                Operand::input("weight", 1, piece).planes(tiles.clone()).rows(piece.depth.clone()),
                Operand::input("bias", 2, piece),
                like_output(Operand::input("residual", if op.residual.is_some() { 3 } else { 2 }, piece)),
                // Two tiles may share the phases of one channel.
                like_output(Operand { partly_written: op.transposed, ..Operand::dst(piece) }),
            ],
            scalars,
            workgroups: self.tile.workgroups(piece, x.grid),
            loops: self.tile.loops(piece),
        }
    }
}
