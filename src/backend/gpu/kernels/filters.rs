//! The kernels of adaptive separable convolution, and of StyleGAN2's resampling filter.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, THREADS};
use super::plain::{Elements, plain};
use crate::backend::gpu::program::{Program, source};
use crate::base::tensor::nchw;
use crate::op::GradientOf;
use crate::op::upfirdn::Upfirdn2d;

pub(crate) fn sepconv(of: GradientOf, inputs: &[&[usize]], output: &[usize]) -> Box<dyn Kernel> {
    if let Some(own @ 1..) = of {
        return sepconv_kernel_gradient(own, inputs);
    }
    let ([n, channels, height, width], down, across) = (nchw(output), inputs[1][1], inputs[2][1]);
    let launch = move |piece: &Piece| {
        let (rows, taps) = (&piece.rows, &piece.depth);
        let (src, read) = match of {
            None => (0, rows.start + taps.start..rows.end + taps.end - 1),
            Some(_) => (3, (rows.start + 1).saturating_sub(taps.end)..rows.end.saturating_sub(taps.start)),
        };
        let filtered = if of.is_some() { &read } else { rows };
        Launch {
            operands: vec![
                Operand::input("vertical", 1, piece).planes(taps.clone()).rows(filtered.clone()),
                Operand::input("horizontal", 2, piece).rows(filtered.clone()),
                Operand::input("src", src, piece).planes(piece.channels.clone()).rows(read),
                Operand::dst(piece).planes(piece.channels.clone()),
            ],
            scalars: Vec::new(),
            workgroups: piece.workgroups(width, piece.channels.len().div_ceil(4)),
            loops: taps.len() * (across + 2) + 6,
        }
    };
    let program = Program::new(source!("sepconv", "four_channels"), THREADS).with("BACKWARD", of.is_some());
    plain(program, [n, channels, height, down], launch)
}

/// Of the input with this index.
fn sepconv_kernel_gradient(own: usize, inputs: &[&[usize]]) -> Box<dyn Kernel> {
    let ([n, taps, height, width], [_, channels, _, pitch]) = (nchw(inputs[own]), nchw(inputs[0]));
    let (down, others, steps) = (inputs[1][1], inputs[3 - own][1], [0, pitch as u32, 1]);
    let launch = move |piece: &Piece| Launch {
        operands: vec![
            Operand::input("src", 0, piece)
                .planes(piece.depth.clone())
                .rows(piece.rows.start..piece.rows.end + down - 1),
            Operand::input("other", 3 - own, piece),
            Operand::input("given", 3, piece).planes(piece.depth.clone()),
            Operand::dst(piece).planes(piece.channels.clone()),
        ],
        scalars: vec![("own_step", steps[own]), ("other_step", steps[3 - own])],
        workgroups: piece.workgroups(width, piece.channels.len().div_ceil(4)),
        loops: piece.depth.len() * (others + 2) + 6,
    };
    plain(
        Program::new(source!("gradient/sepconv", "four_channels"), THREADS),
        [n, taps, height, channels],
        launch,
    )
}

pub(crate) fn upfirdn2d(op: Upfirdn2d, kernel: &[usize], output: &[usize]) -> Box<dyn Kernel> {
    let ([n, c, height, width], taps) = (nchw(output), [kernel[0], kernel[1]]);
    let (elements, up) = (Elements(height, width), op.up.map(|up| up as isize));
    let pads = [0, 1].map(|axis| -(-op.pad_before[axis]).div_euclid(up[axis]));
    let launch = move |piece: &Piece| {
        let row = |y: usize| (y as isize - op.pad_before[0]).div_euclid(up[0]).max(0) as usize;
        let read =
            row(piece.rows.start * op.down[0])..row((piece.rows.end - 1) * op.down[0] + taps[0] - 1) + 1;
        Launch {
            operands: vec![
                Operand::input("src", 0, piece).planes(piece.channels.clone()).rows(read),
                Operand::input("weights", 1, piece).seen_as([1, 1, taps[0], taps[1]]).batch(ALL).rows(ALL),
                Operand::dst(piece).planes(piece.channels.clone()),
            ],
            scalars: vec![
                ("pad_y", pads[0] as u32),
                ("pad_x", pads[1] as u32),
                ("excess_y", (pads[0] * up[0] - op.pad_before[0]) as u32),
                ("excess_x", (pads[1] * up[1] - op.pad_before[1]) as u32),
            ],
            workgroups: elements.workgroups(piece),
            loops: taps[0].div_ceil(op.up[0]) * (taps[1].div_ceil(op.up[1]) + 2) + 1,
        }
    };
    let program = (elements.program(source!("upfirdn", "elements")))
        .with("UP_Y", op.up[0])
        .with("UP_X", op.up[1])
        .with("DOWN_Y", op.down[0])
        .with("DOWN_X", op.down[1])
        .with("TAPS_Y", taps[0])
        .with("TAPS_X", taps[1]);
    plain(program, [n, c, height, 1], launch)
}
