//! The kernels of the [means of bins](crate::op::bins), and of their gradients.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, THREADS, times};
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

pub(crate) fn kernel(op: Bins, inputs: &[&[usize]]) -> Box<dyn Kernel> {
    let ([maps, height, width, channels], bins) = (nchw(inputs[0]), inputs[1][3]);
    if op.pass == Pass::Maps {
        return gradient(op, inputs);
    }
    let launch = move |piece: &Piece| {
        let given = (op.pass == Pass::Slopes).then(|| Operand::input("given", 2, piece));
        let others = [
            whole("maps", 0, piece).batch(piece.depth.clone()),
            whole("bins", 1, piece),
            Operand::dst(piece),
        ];
        Launch {
            operands: others.into_iter().chain(given).collect(),
            scalars: vec![("ratio", op.ratio as u32)],
            workgroups: piece.workgroups(channels.div_ceil(4), 1),
            loops: op.most_samples(height) * (op.most_samples(width) + 2) + 6,
        }
    };
    plain(
        program(op, source!("bins", "bin_table")).with("SLOPES", op.pass == Pass::Slopes),
        [1, 1, bins, maps],
        launch,
    )
}

fn gradient(op: Bins, inputs: &[&[usize]]) -> Box<dyn Kernel> {
    let ([maps, height, width, channels], runs) = (nchw(inputs[0]), inputs[3][3]);
    let each = inputs[1][3] / runs;
    let launch = move |piece: &Piece| Launch {
        operands: vec![
            whole("bins", 1, piece),
            whole("given", 2, piece).rows(times(&piece.depth, each)),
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
