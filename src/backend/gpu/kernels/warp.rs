//! The memory-bound kernels: the two warps and the channel norm.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, THREADS};
use crate::backend::gpu::program::{Program, source};
use crate::backend::gpu::target::Target;
use crate::base::tensor::nchw;
use crate::op::grid_sample::{GridSample, Interpolation, Padding};
use crate::op::resample::Resample2d;

/// Channels that share one set of corners: enough to hide their cost, while deep, small maps still fill a GPU.
pub(crate) const CHANNELS: usize = 8;

/// Reads `src` anywhere, at positions that a second input gives for each output pixel.
struct Warp {
    program: Program,
    output: [usize; 4],
    grid: bool,
}

pub(crate) fn resample2d(op: &Resample2d, output: &[usize]) -> Box<dyn Kernel> {
    let program = Program::new(source!("resample2d", "bilinear", "planar_sample"), THREADS);
    Box::new(Warp { program: program.with("BILINEAR", op.bilinear), output: nchw(output), grid: false })
}

pub(crate) fn grid_sample(op: &GridSample, output: &[usize]) -> Box<dyn Kernel> {
    let program = Program::new(source!("grid_sample", "bilinear", "planar_sample"), THREADS)
        .with("NEAREST", op.mode == Interpolation::Nearest)
        .with("BICUBIC", op.mode == Interpolation::Bicubic)
        .with("ZEROS", op.padding_mode == Padding::Zeros)
        .with("REFLECT", op.padding_mode == Padding::Reflection)
        .with("ALIGN_CORNERS", op.align_corners);
    Box::new(Warp { program, output: nchw(output), grid: true })
}

impl Kernel for Warp {
    fn program(&self) -> Program {
        self.program.clone().with("CHANNELS", CHANNELS)
    }

    fn domain(&self) -> [usize; 4] {
        let [n, c, h, _] = self.output;
        [n, c, h, 1]
    }

    fn launch(&self, piece: &Piece) -> Launch {
        Launch {
            operands: vec![
                Operand::input("src", 0, piece).planes(piece.channels.clone()).rows(ALL),
                match self.output {
                    [n, _, height, width] if self.grid => {
                        Operand::input("grid", 1, piece).seen_as([n, 1, height, 2 * width])
                    }
                    _ => Operand::input("flow", 1, piece),
                },
                Operand::dst(piece).planes(piece.channels.clone()),
            ],
            scalars: Vec::new(),
            workgroups: piece.workgroups(self.output[3], piece.channels.len().div_ceil(CHANNELS)),
            loops: CHANNELS + 1,
        }
    }
}

struct ChannelNorm {
    input: [usize; 4],
    /// An invocation's. Starting one costs a software driver as much as a pixel does.
    pixels: usize,
}

pub(crate) fn channel_norm(input: &[usize], target: &Target) -> Box<dyn Kernel> {
    Box::new(ChannelNorm { input: nchw(input), pixels: if target.software { 8 } else { 1 } })
}

impl Kernel for ChannelNorm {
    fn program(&self) -> Program {
        Program::new(source!("channelnorm", "exact"), THREADS).with("PIXELS", self.pixels)
    }

    fn domain(&self) -> [usize; 4] {
        let [n, c, h, _] = self.input;
        [n, 1, h, c]
    }

    fn launch(&self, piece: &Piece) -> Launch {
        Launch {
            operands: vec![Operand::input("src", 0, piece).planes(piece.depth.clone()), Operand::dst(piece)],
            scalars: Vec::new(),
            workgroups: piece.batch.len()
                * (piece.rows.len() * self.input[3]).div_ceil(self.pixels * THREADS),
            loops: self.pixels * (piece.depth.len() + 2) + 1,
        }
    }
}
