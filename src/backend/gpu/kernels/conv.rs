//! The convolution kernels.

use std::ops::Range;

use super::gemm::{Kind, Tile, staged_source};
use super::kernel::{Kernel, Launch, Operand, Piece, Port, runs, times};
use super::pointwise::{store_scalars, with_activations};
use crate::backend::gpu::program::{Program, source};
use crate::backend::gpu::target::Target;
use crate::op::conv::{Axis, Conv, Gate, Gemm};
use crate::op::conv_pass::ConvPass;
use crate::op::layout::Layout;
use crate::op::packing::{Order, Packing};
use crate::op::winograd::Winograd;

const TILES: &[Tile] = &[Tile::direct("register-32", 32, 2), Tile::direct("direct", 8, 1)];
/// For layers with few results and many channels, such as those that predict flow.
const NARROW: &[Tile] = &[Tile::narrow("narrow-32x4", 32, 4), Tile::narrow("narrow-8x16", 8, 16)];

struct Convolve {
    gemm: Gemm,
    tile: Tile,
    packing: Packing,
}

pub(crate) fn kernels(gemm: Gemm, target: &Target) -> Vec<Box<dyn Kernel>> {
    // Filling up the last quad of channels must not cost more than its simpler addresses save.
    let is_full = 8 * gemm.group_channels.next_multiple_of(Packing::STEP) <= 9 * gemm.group_channels;
    let order = if is_full && gemm.taps() > 1 { Order::Quads } else { Order::Plain };
    with_packing(gemm, target, |tile| Packing { order, ..gemm.packing(tile) })
}

/// See [`ConvPass::Products`].
pub(crate) fn products(form: Winograd, target: &Target) -> Vec<Box<dyn Kernel>> {
    with_packing(ConvPass::products(form), target, |tile| form.packing(tile, 1))
}

fn with_packing(gemm: Gemm, target: &Target, packing: impl Fn(usize) -> Packing) -> Vec<Box<dyn Kernel>> {
    let is_deep = gemm.group_channels * gemm.taps() >= 256;
    let pixels = gemm.batch * gemm.op.groups * gemm.y.grid * gemm.x.grid;
    let matrices = Tile::on_matrices(gemm.results(), gemm.group_channels * gemm.taps(), target);
    let fitting = Tile::fitting(gemm.results(), pixels);
    let default = match (gemm.results(), target.software) {
        (..=4, false) if is_deep && gemm.y.grid * gemm.x.grid < 2048 => "narrow-8x16",
        (..=4, false) if is_deep => "narrow-32x4",
        (..=16, _) => "direct",
        (_, true) => "register-32",
        _ => matrices.first().map_or(fitting, |tile| tile.name),
    };
    let mut tiled = Tile::TILED.to_vec();
    tiled.sort_by_key(|tile| tile.name != fitting);
    let tiles = [&matrices[..], &tiled, TILES, if gemm.results() <= 16 { NARROW } else { &[] }].concat();
    let kernel = |tile: Tile| Box::new(Convolve { gemm, tile, packing: packing(tile.results) }) as _;
    Tile::ordered(tiles, gemm.results(), default, target).into_iter().map(kernel).collect()
}

/// The input rows that these rows of the grid read.
pub(crate) fn input_rows(y: Axis, rows: &Range<usize>) -> Range<usize> {
    let row = |point: usize, further: usize| (point * y.stride + further).saturating_add_signed(y.origin);
    row(rows.start, 0)..row(rows.end - 1, (y.kernel - 1) * y.dilation + 1)
}

/// The output rows that they give.
pub(crate) fn output_rows(y: Axis, rows: &Range<usize>) -> Range<usize> {
    (rows.start * y.phases).saturating_sub(y.crop)..(rows.end * y.phases).saturating_sub(y.crop)
}

/// The scalars of `axis.wgsl`.
pub(crate) fn axes(gemm: &Gemm) -> Vec<(&'static str, u32)> {
    let names =
        ["y.origin", "y.stride", "y.dilation", "y.crop", "x.origin", "x.stride", "x.dilation", "x.crop"];
    let values = [gemm.y, gemm.x].map(|axis| [axis.origin as usize, axis.stride, axis.dilation, axis.crop]);
    names.into_iter().zip(values.concat()).map(|(name, value)| (name, value as u32)).collect()
}

/// Adds what `epilogue.wgsl` needs.
pub(crate) fn with_epilogue(program: Program, op: Conv) -> Program {
    with_activations(program, op.residual.into_iter().chain([op.activation]))
        .with("RESETS", op.gate == Some(Gate::Reset))
        .with("UPDATES", op.gate == Some(Gate::Update))
}

/// The operands and scalars of `epilogue.wgsl`. The fused inputs follow the `bias`.
pub(crate) fn epilogue(op: Conv, bias: usize, dst: Operand) -> (Vec<Operand>, Vec<(&'static str, u32)>) {
    let input = |name, index| Operand { name, port: Port::Input(index), ..dst.clone() };
    let mut operands = vec![input("bias", bias), input("residual", bias + op.fused_inputs().min(1))];
    operands.extend((op.gate == Some(Gate::Update)).then(|| input("update", bias + 2)));
    operands.push(dst);
    (operands, store_scalars(op.activation, op.residual))
}

impl Convolve {
    /// Whether a step of depth is four channels at one tap.
    fn is_by_quads(&self) -> bool {
        self.packing.order == Order::Quads || self.gemm.taps() == 1
    }

    /// The channels of a group that some steps read. The last may be filling.
    fn channels(&self, steps: &Range<usize>) -> Range<usize> {
        match self.is_by_quads() {
            true => times(&runs(steps, self.gemm.taps()), Packing::STEP),
            false => runs(&times(steps, Packing::STEP), self.gemm.taps()),
        }
    }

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
        let source = match self.tile.kind {
            kind @ (Kind::Tiled { .. } | Kind::Matrices(_)) => {
                staged_source!(kind, "conv_matrices", "conv_tiled", "activation", "epilogue", "axis", "conv")
            }
            Kind::Narrow { .. } => source!("conv_narrow", "activation", "epilogue", "axis", "conv", "gemm"),
            Kind::Direct { .. } => source!("conv_direct", "activation", "epilogue", "axis", "conv", "gemm"),
        };
        with_epilogue(self.tile.program(source), self.gemm.op)
            .with("BY_QUADS", self.is_by_quads())
            .with("RAGGED", self.is_by_quads() && !self.gemm.group_channels.is_multiple_of(Packing::STEP))
            .with("KERNEL_H", y.kernel)
            .with("KERNEL_W", x.kernel)
            .with("PHASES_Y", y.phases)
            .with("PHASES_X", x.phases)
    }

    fn shared_bytes(&self) -> usize {
        self.tile.shared_bytes()
    }

    fn layouts(&self) -> Vec<(usize, Layout)> {
        vec![(1, Layout::Packed(self.packing))]
    }

    fn domain(&self) -> [usize; 4] {
        let gemm = &self.gemm;
        let steps = match self.is_by_quads() {
            true => gemm.group_channels.div_ceil(Packing::STEP) * gemm.taps(),
            false => (gemm.group_channels * gemm.taps()).div_ceil(Packing::STEP),
        };
        [gemm.batch, gemm.op.groups * self.group_tiles(), gemm.y.grid, steps]
    }

    fn launch(&self, piece: &Piece) -> Launch {
        let (Gemm { op, group_channels, group_outputs, y, x, .. }, tiles) = (self.gemm, &piece.channels);
        let groups = runs(tiles, self.group_tiles());
        let in_group = self.channels(&piece.depth);
        let channels = groups.start * group_channels + in_group.start
            ..(groups.end - 1) * group_channels + in_group.end.min(group_channels);
        let outputs = self.outputs(tiles.start).start..self.outputs(tiles.end - 1).end;
        let dst = Operand::dst(piece).planes(outputs).rows(output_rows(y, &piece.rows));
        // Two tiles may share the phases of one channel.
        let (mut operands, scalars) = epilogue(op, 2, Operand { partly_written: op.transposed, ..dst });
        operands.extend([
            Operand::input("src", 0, piece).planes(channels).rows(input_rows(y, &piece.rows)),
            Operand::input("weight", 1, piece).planes(tiles.clone()).rows(piece.depth.clone()),
        ]);
        let sizes = vec![
            ("grid_width", x.grid as u32),
            ("group_channels", group_channels as u32),
            ("group_tiles", self.group_tiles() as u32),
            ("group_outputs", group_outputs as u32),
        ];
        Launch {
            operands,
            scalars: [scalars, axes(&self.gemm), sizes].concat(),
            workgroups: self.tile.workgroups(piece, x.grid),
            loops: self.tile.loops(piece),
        }
    }
}
