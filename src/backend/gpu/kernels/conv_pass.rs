//! The kernels on either side of a [rewritten](crate::backend::gpu::planner::rewrite) convolution's GEMM.

use super::conv::{axes, epilogue, input_rows, output_rows, with_epilogue};
use super::kernel::{Kernel, Launch, Operand, Piece, THREADS, times};
use super::plain::plain;
use crate::backend::gpu::program::{Program, Source, source};
use crate::op::conv::Gemm;
use crate::op::winograd::Winograd;

fn program(source: Source, Winograd { y, x, .. }: Winograd) -> Program {
    Program::new(source, THREADS)
        .with("TILE_H", y.outputs())
        .with("TILE_W", x.outputs())
        .with("POINTS_Y", y.points())
        .with("POINTS_X", x.points())
}

pub(crate) fn points(form: Winograd) -> Box<dyn Kernel> {
    let (gemm, [rows, columns]) = (form.gemm, form.tiles());
    let launch = move |piece: &Piece| Launch {
        operands: vec![
            Operand::input("src", 0, piece).rows(input_rows(gemm.y, &times(&piece.rows, form.y.outputs()))),
            Operand::dst(piece),
        ],
        scalars: [
            axes(&gemm),
            vec![("remainders_x", form.x.remainders() as u32), ("depth", form.depth() as u32)],
        ]
        .concat(),
        workgroups: piece.workgroups(columns, piece.channels.len()),
        loops: 0,
    };
    plain(
        program(source!("winograd_points", "axis", "winograd"), form),
        [gemm.batch, form.depth(), rows, 1],
        launch,
    )
}

pub(crate) fn tiles(form: Winograd) -> Box<dyn Kernel> {
    let (gemm, [rows, columns]) = (form.gemm, form.tiles());
    let launch = move |piece: &Piece| {
        let like_output =
            Operand::dst(piece).rows(output_rows(gemm.y, &times(&piece.rows, form.y.outputs())));
        let (mut operands, scalars) = epilogue(gemm.op, 1, Operand { partly_written: true, ..like_output });
        operands.push(Operand::input("src", 0, piece));
        let phases = vec![("phases_y", gemm.y.phases as u32), ("phases_x", gemm.x.phases as u32)];
        Launch {
            operands,
            scalars: [scalars, axes(&gemm), phases].concat(),
            workgroups: piece.workgroups(columns, piece.channels.len()),
            loops: 0,
        }
    };
    let source = source!("winograd_tiles", "activation", "epilogue", "axis", "winograd");
    plain(with_epilogue(program(source, form), gemm.op), [gemm.batch, gemm.results(), rows, 1], launch)
}

pub(crate) fn sum(gemm: Gemm, slices: usize) -> Box<dyn Kernel> {
    let launch = move |piece: &Piece| {
        let (mut operands, scalars) =
            epilogue(gemm.op, 1, Operand::dst(piece).planes(piece.channels.clone()));
        operands.push(Operand::input("src", 0, piece));
        Launch {
            operands,
            scalars,
            workgroups: piece.workgroups(gemm.x.out, piece.channels.len()),
            loops: slices + 1,
        }
    };
    let program = Program::new(source!("sum_slices", "activation", "epilogue"), THREADS);
    plain(with_epilogue(program, gemm.op), [gemm.batch, gemm.group_outputs, gemm.y.out, 1], launch)
}
