//! The kernels of the [means of bins](crate::op::bins), and of their gradients.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, THREADS};
use super::plain::plain;
use crate::backend::gpu::program::{Program, Source, source};
use crate::base::tensor::nchw;
use crate::op::bins::{Bins, Pass};

/// See `gradient/bins.wgsl`.
const NEAR: usize = 8;

fn program(op: Bins, source: Source) -> Program {
    let [lead, margin] = op.lead_and_margin();
    Program::new(source, THREADS)
        .with("DROPS_OUTSIDE", op.drops_outside)
        .with("LEAD", lead)
        .with("MARGIN", margin)
}

fn whole(name: &'static str, index: usize, piece: &Piece) -> Operand {
    Operand::input(name, index, piece).batch(ALL).rows(ALL)
}

/// `None` for what the planner makes of [`Pass::Terms`] instead.
pub(crate) fn kernel(op: Bins, inputs: &[&[usize]]) -> Option<Box<dyn Kernel>> {
    let ([maps, height, width, channels], [_, _, runs, each]) = (nchw(inputs[0]), nchw(inputs[1]));
    let is_backward = match op.pass {
        Pass::Slopes => return None,
        Pass::Maps => return Some(gradient(op, inputs)),
        pass => pass == Pass::Terms,
    };
    let launch = move |piece: &Piece| {
        let own = match is_backward {
            true => vec![
                Operand::input("given", 2, piece),
                Operand::dst(piece).batch(ALL).planes(piece.batch.clone()),
            ],
            false => vec![Operand::dst(piece)],
        };
        let shared = [
            whole("maps", 0, piece).batch(piece.depth.clone()),
            whole("bins", 1, piece).rows(piece.batch.clone()),
        ];
        Launch {
            operands: shared.into_iter().chain(own).collect(),
            scalars: vec![("ratio", op.ratio as u32)],
            workgroups: piece.workgroups(channels.div_ceil(4), 1),
            loops: op.most_samples(height) * (op.most_samples(width) + 2) + 6,
        }
    };
    Some(plain(
        program(op, source!("bins", "bin_table")).with("SLOPES", is_backward),
        [runs, 1, each, maps],
        launch,
    ))
}

fn gradient(op: Bins, inputs: &[&[usize]]) -> Box<dyn Kernel> {
    let ([maps, height, width, channels], runs) = (nchw(inputs[0]), inputs[3][3]);
    let each = inputs[1][3];
    let launch = move |piece: &Piece| Launch {
        operands: vec![
            whole("bins", 1, piece).rows(piece.depth.clone()),
            whole("given", 2, piece).batch(piece.depth.clone()),
            whole("bounds", 3, piece),
            Operand::dst(piece).seen_as([maps, 1, height, width * channels]),
        ],
        scalars: vec![("ratio", op.ratio as u32)],
        workgroups: piece.workgroups(width * channels.div_ceil(4), 1),
        loops: piece.depth.len() * (each * (2 * NEAR.max(op.ratio) + 3) + 2) + 6,
    };
    plain(
        program(op, source!("gradient/bins", "bin_table")).with("NEAR", NEAR),
        [maps, 1, height, runs],
        launch,
    )
}
