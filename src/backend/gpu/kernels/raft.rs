//! RAFT's pyramid, lookup and convex upsampling, and RAFT-Stereo's lookup.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, THREADS, times};
use super::plain::{Plain, plain};
use crate::backend::gpu::program::{Program, source};
use crate::base::tensor::nchw;
use crate::op::GradientOf;
use crate::op::layout::{Blocks, Layout};
use crate::op::raft::Lookup;

pub(crate) fn pyramid(levels: usize, output: &[usize]) -> Box<dyn Kernel> {
    let [n, c, _, length] = nchw(output);
    let launch = move |piece: &Piece| Launch {
        operands: [Operand::input("src", 0, piece).rows(ALL), Operand::dst(piece)]
            .map(|operand| operand.planes(piece.channels.clone()))
            .to_vec(),
        scalars: vec![("levels", levels as u32)],
        workgroups: piece.workgroups(length, piece.channels.len()),
        loops: levels + (2 + (1 << (levels - 1)) as usize).pow(2),
    };
    plain(Program::new(source!("pyramid", "pyramid_level"), THREADS), [n, c, 1, 1], launch)
}

pub(crate) fn lookup(op: Lookup, first: &[usize], second: &[usize]) -> Box<dyn Kernel> {
    let ([n, c, height, width], edge) = (nchw(first), op.side() + 1);
    // A longer run of a row would spill registers.
    let run = op.side().min(11);
    let (largest, pixels) = (op.levels_of(first, second)[0].size, THREADS / edge);
    let launch = move |piece: &Piece| Launch {
        operands: vec![
            Operand::input("first", 0, piece).planes(piece.depth.clone()),
            Operand::input("second", 1, piece).planes(piece.depth.clone()).rows(ALL),
            Operand::input("positions", 2, piece),
            Operand::dst(piece).planes(times(&piece.channels, op.side().pow(2))),
        ],
        scalars: vec![
            ("relative", f32::from(op.relative).to_bits()),
            ("scale", (c as f32).sqrt().recip().to_bits()),
            ("height", largest[0] as u32),
            ("width", largest[1] as u32),
        ],
        workgroups: piece.batch.len() * piece.channels.len() * (piece.rows.len() * width).div_ceil(pixels),
        loops: op.side().div_ceil(run) * (piece.depth.len() + 2) + op.levels + edge + 3,
    };
    let layout = Layout::Channels(Blocks { segment: c, lanes: 4 });
    let program = Program::new(source!("lookup", "pyramid_level"), pixels * edge);
    Box::new(Plain {
        variant: "direct",
        program: program.with("SIDE", op.side()).with("EDGE", edge).with("RUN", run).with("DOTS", run + 1),
        domain: [n, op.levels, height, c.div_ceil(4)],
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

pub(crate) fn stereo_lookup(radius: usize, of: GradientOf, volume: &[usize]) -> Box<dyn Kernel> {
    let ([n, height, width, length], reads) = (nchw(volume), of != Some(0));
    let flat = [n, 1, height, width * length];
    let launch = move |piece: &Piece| {
        let operands = [
            reads.then(|| Operand::input("volume", 0, piece).seen_as(flat)),
            Some(Operand::input("coords", 1, piece)),
            of.map(|_| Operand::input("given", 2, piece)),
            Some(if reads { Operand::dst(piece) } else { Operand::dst(piece).seen_as(flat) }),
        ];
        Launch {
            operands: operands.into_iter().flatten().collect(),
            scalars: vec![("radius", radius as u32), ("length", length as u32)],
            workgroups: piece.workgroups(if reads { width } else { flat[3] }, 1),
            loops: 2 * radius + 2,
        }
    };
    let program = Program::new(source!("stereo_lookup"), THREADS);
    plain(program.with("READS", reads).with("BACKWARD", of.is_some()), [n, 1, height, 1], launch)
}
