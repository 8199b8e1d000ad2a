//! The built-in estimator's kernels, in `shaders/flow/`.

use std::ops::Range;

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, THREADS};
use crate::backend::gpu::program::{Program, Source, source};
use crate::base::tensor::nchw;
use crate::op::builtin::{BuiltinStage, CANDIDATES, CONSTANTS, PATCH, SWEEPS};

/// The relaxation's tile with its halo, as `[height, width]`. Its corrections take 12 KiB.
const TILE: [usize; 2] = [32, 48];
const HALO: usize = 2 * SWEEPS;

struct StageKernel {
    stage: BuiltinStage,
    threads: usize,
    /// Of the first input.
    channels: usize,
    output: [usize; 4],
}

pub(crate) fn kernels(stage: BuiltinStage, input: &[usize], output: &[usize]) -> Vec<Box<dyn Kernel>> {
    // More threads to a tile leave each fewer coefficients to hold.
    let threads: &[usize] = if stage == BuiltinStage::Relax { &[2 * THREADS, THREADS] } else { &[THREADS] };
    let kernel =
        |&threads| Box::new(StageKernel { stage, threads, channels: input[1], output: nchw(output) }) as _;
    threads.iter().map(kernel).collect()
}

impl StageKernel {
    fn source(&self) -> Source {
        match self.stage {
            BuiltinStage::Halve => source!("flow/halve", "builtin"),
            BuiltinStage::Double(_) => source!("flow/double", "builtin"),
            BuiltinStage::Features => source!("flow/features", "builtin"),
            BuiltinStage::Describe => source!("flow/describe", "builtin", "features"),
            BuiltinStage::Peak { .. } => source!("flow/peak", "builtin"),
            BuiltinStage::Mismatch { .. } => {
                source!("flow/mismatch", "builtin", "features", "candidates", "bilinear")
            }
            BuiltinStage::Choose { .. } => source!("flow/choose", "builtin", "features", "candidates"),
            BuiltinStage::Trust => source!("flow/trust", "builtin"),
            BuiltinStage::Median { .. } => source!("flow/median", "builtin", "features"),
            BuiltinStage::Linearise => source!("flow/linearise", "builtin", "features"),
            BuiltinStage::Relax => source!("flow/relax", "builtin"),
        }
    }

    /// Each input's name in the shader, and the rows of it that the output's `rows` depend on.
    fn inputs(&self, rows: &Range<usize>) -> Vec<(&'static str, Range<usize>)> {
        let within = |reach: usize| rows.start.saturating_sub(reach)..rows.end + reach;
        match self.stage {
            BuiltinStage::Halve => vec![("src", (2 * rows.start).saturating_sub(1)..2 * rows.end + 1)],
            BuiltinStage::Double(_) => vec![("src", (rows.start / 2).saturating_sub(1)..rows.end / 2 + 1)],
            BuiltinStage::Features => vec![("src", within(1))],
            BuiltinStage::Describe => vec![("features", within(PATCH / 2))],
            BuiltinStage::Peak { .. } => vec![("src", within(self.channels.isqrt() / 2))],
            BuiltinStage::Mismatch { step } => {
                vec![("features", within(0)), ("second", ALL), ("flow", within(0)), ("offer", within(step))]
            }
            BuiltinStage::Choose { step } => {
                vec![
                    ("mismatch", within(1)),
                    ("features", within(1)),
                    ("flow", within(0)),
                    ("offer", within(step)),
                ]
            }
            BuiltinStage::Trust => vec![("flow", within(0)), ("back", within(0))],
            BuiltinStage::Median { step, .. } => {
                ["flow", "features", "trust"].map(|name| (name, within(step))).to_vec()
            }
            BuiltinStage::Linearise => {
                ["features", "second", "flow", "trust"].map(|name| (name, within(1))).to_vec()
            }
            BuiltinStage::Relax => ["system", "start", "flow"].map(|name| (name, within(HALO))).to_vec(),
        }
    }
}

impl Kernel for StageKernel {
    fn variant(&self) -> &'static str {
        match self.stage {
            BuiltinStage::Relax if self.threads == THREADS => "tiled-128",
            BuiltinStage::Relax => "tiled-256",
            _ => "direct",
        }
    }

    fn program(&self) -> Program {
        let sizes = [
            ("PATCH", PATCH),
            ("CANDIDATES", CANDIDATES),
            ("HALO", HALO),
            ("TILE_H", TILE[0]),
            ("TILE_W", TILE[1]),
        ];
        let program = Program::new(self.source(), self.threads);
        let program = sizes.into_iter().fold(program, |program, (name, size)| program.with(name, size));
        CONSTANTS.iter().fold(program, |program, &(name, value)| program.with(name, value))
    }

    fn shared_bytes(&self) -> usize {
        if self.stage == BuiltinStage::Relax { 8 * TILE[0] * TILE[1] } else { 0 }
    }

    fn domain(&self) -> [usize; 4] {
        [self.output[0], 1, self.output[2], 1]
    }

    fn launch(&self, piece: &Piece) -> Launch {
        let inputs = self.inputs(&piece.rows).into_iter().enumerate();
        let inputs = inputs.map(|(index, (name, rows))| Operand::input(name, index, piece).rows(rows));
        // Uniforms, so that all levels and steps share a stage's one pipeline.
        let scalars = match self.stage {
            BuiltinStage::Peak { backward } => {
                vec![("backward", backward.into()), ("side", self.channels.isqrt() as u32)]
            }
            BuiltinStage::Mismatch { step } | BuiltinStage::Choose { step } => vec![("step", step as u32)],
            BuiltinStage::Median { step, fill } => vec![("step", step as u32), ("fill", fill.into())],
            _ => Vec::new(),
        };
        let width = self.output[3];
        Launch {
            operands: inputs.chain([Operand::dst(piece)]).collect(),
            scalars,
            workgroups: match self.stage {
                BuiltinStage::Relax => {
                    piece.batch.len()
                        * piece.rows.len().div_ceil(TILE[0] - 2 * HALO)
                        * width.div_ceil(TILE[1] - 2 * HALO)
                }
                _ => piece.workgroups(width, 1),
            },
            loops: 150 + 2 * self.channels,
        }
    }
}
