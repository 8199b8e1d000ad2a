//! RAFT's lookup and convex upsampling.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, THREADS, times};
use super::plain::{Plain, plain};
use crate::backend::gpu::program::{Program, source};
use crate::base::tensor::nchw;
use crate::op::layout::{Blocks, Layout};
use crate::op::raft::Lookup;

pub(crate) fn lookup(op: Lookup, first: &[usize]) -> Box<dyn Kernel> {
    let [n, c, height, width] = nchw(first);
    let launch = move |piece: &Piece| Launch {
        operands: vec![
            Operand::input("first", 0, piece).planes(piece.depth.clone()),
            Operand::input("second", 1, piece).planes(piece.depth.clone()).rows(ALL),
            Operand::input("positions", 2, piece),
            Operand::dst(piece),
        ],
        scalars: vec![
            ("relative", f32::from(op.relative).to_bits()),
            ("shrink", op.shrink().to_bits()),
            ("scale", (c as f32).sqrt().recip().to_bits()),
        ],
        workgroups: piece.workgroups(width, op.side()),
        loops: (piece.depth.len() + 2) * (op.side() + 3),
    };
    let (program, layout) =
        (Program::new(source!("lookup"), THREADS), Layout::Channels(Blocks { segment: c, lanes: 4 }));
    let domain = [n, 1, height, c.div_ceil(4)];
    Box::new(Plain {
        variant: "direct",
        program: program.with("SIDE", op.side()),
        domain,
        layouts: vec![(0, layout), (1, layout)],
        launch,
    })
}

pub(crate) fn convex_upsample(factor: usize, flow: &[usize]) -> Box<dyn Kernel> {
    let [n, c, height, width] = nchw(flow);
    let launch = move |piece: &Piece| Launch {
        operands: vec![
            (Operand::input("flow", 0, piece).planes(piece.channels.clone()))
                .rows(piece.rows.start.saturating_sub(1)..piece.rows.end + 1),
            Operand::input("mask", 1, piece),
            Operand::dst(piece).planes(piece.channels.clone()).rows(times(&piece.rows, factor)),
        ],
        scalars: vec![("factor", factor as u32)],
        workgroups: piece.workgroups(width, factor * factor),
        loops: 11 * (piece.channels.len() + 2),
    };
    let program = Program::new(source!("convex_upsample"), THREADS);
    plain(program, [n, c, height, 1], launch)
}
