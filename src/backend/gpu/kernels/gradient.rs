//! The backward kernels that gather: those of correlation, the channel norm, RoIAlign and a convolution's weight.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, THREADS, runs, times};
use super::plain::{Plain, plain};
use super::sampling;
use crate::backend::gpu::program::{Program, source};
use crate::backend::gpu::target::Target;
use crate::base::tensor::nchw;
use crate::op::correlation::Geometry;
use crate::op::gradient::{Gradient, NORM_FLOOR, Sampler};
use crate::op::roi_align::RoiAlign;
use crate::op::samples::Samples;
use crate::op::weight_gradient::WeightGradient;

/// `None` for what the planner [spreads](crate::op::spread) instead.
pub(crate) fn kernel(op: Gradient, inputs: &[&[usize]]) -> Option<Box<dyn Kernel>> {
    Some(match op {
        Gradient::Correlation { op, second } => correlation(op.geometry(inputs), second),
        Gradient::ChannelNorm => channel_norm(nchw(inputs[0])),
        Gradient::Image(Sampler::Roi(op)) => roi_align(op, nchw(inputs[0]), inputs[2][0]),
        Gradient::Image(_) => return None,
        Gradient::Positions(sampler) => sampling::positions(Samples::new(sampler, inputs), inputs),
    })
}

fn correlation(Geometry { batch, channels, y, x, scale }: Geometry, second: bool) -> Box<dyn Kernel> {
    let launch = move |piece: &Piece| {
        // The rows that a pixel can meet are at most this far from its own.
        let reach = y.shifts * y.step;
        let near = piece.rows.start.saturating_sub(reach)..piece.rows.end + reach;
        let before = reach + y.kernel * y.dilation + y.origin.unsigned_abs();
        let outputs = runs(&(piece.rows.start.saturating_sub(before)..piece.rows.end + before), y.stride);
        Launch {
            operands: vec![
                Operand::input("other", usize::from(!second), piece)
                    .planes(piece.channels.clone())
                    .rows(near),
                Operand::input("given", 2, piece)
                    .seen_as([batch, y.shifts * x.shifts, y.out, x.out])
                    .planes(times(&piece.depth, x.shifts))
                    .rows(outputs),
                Operand::dst(piece).planes(piece.channels.clone()),
            ],
            scalars: vec![
                ("scale", scale.to_bits()),
                ("shifts_x", x.shifts as u32),
                ("origin_y", y.origin as u32),
                ("origin_x", x.origin as u32),
                ("first_shift_y", y.first_shift() as u32),
                ("first_shift_x", x.first_shift() as u32),
                ("step_y", y.step as u32),
                ("step_x", x.step as u32),
                ("dilation_y", y.dilation as u32),
                ("dilation_x", x.dilation as u32),
            ],
            workgroups: piece.workgroups(x.size, piece.channels.len().div_ceil(4)),
            loops: piece.depth.len() * (x.shifts * (y.kernel * x.kernel + 2) + 2) + 6,
        }
    };
    let program = Program::new(source!("gradient/correlation", "four_channels"), THREADS)
        .with("SECOND", second)
        .with("STRIDE_Y", y.stride)
        .with("STRIDE_X", x.stride)
        .with("KERNEL_Y", y.kernel)
        .with("KERNEL_X", x.kernel);
    plain(program, [batch, channels, y.size, y.shifts], launch)
}

fn channel_norm([n, channels, height, width]: [usize; 4]) -> Box<dyn Kernel> {
    let launch = move |piece: &Piece| Launch {
        operands: vec![
            Operand::input("src", 0, piece),
            Operand::input("given", 1, piece),
            Operand::dst(piece),
        ],
        scalars: Vec::new(),
        workgroups: piece.workgroups(width, 1),
        loops: 2 * channels + 2,
    };
    let program = Program::new(source!("gradient/channelnorm", "exact"), THREADS);
    plain(program.with("FLOOR", NORM_FLOOR), [n, 1, height, 1], launch)
}

fn roi_align(op: RoiAlign, [n, channels, height, width]: [usize; 4], boxes: usize) -> Box<dyn Kernel> {
    /// Adaptive samples are more than half a pixel apart.
    const NEAR: usize = 8;
    let share = NEAR.max(op.sampling_ratio) + 2;
    let launch = move |piece: &Piece| Launch {
        operands: vec![
            Operand::input("rois", 1, piece).batch(ALL).rows(ALL),
            Operand::input("given", 2, piece)
                .batch(piece.depth.clone())
                .planes(piece.channels.clone())
                .rows(ALL),
            Operand::dst(piece).planes(piece.channels.clone()),
        ],
        scalars: vec![
            ("scale", op.spatial_scale.to_bits()),
            ("ratio", op.sampling_ratio as u32),
            ("aligned", op.aligned.into()),
        ],
        workgroups: piece.workgroups(width, piece.channels.len().div_ceil(4)),
        loops: piece.depth.len() * (op.output_size[0] * (op.output_size[1] + 1) * (share + 1) + 2) + 6,
    };
    let program = Program::new(source!("gradient/roi_align", "exact", "four_channels"), THREADS);
    plain(program.with("NEAR", NEAR), [n, channels, height, boxes], launch)
}

pub(crate) fn weights(op: WeightGradient, inputs: &[&[usize]], target: &Target) -> Vec<Box<dyn Kernel>> {
    let given @ [batch, all_outputs, height, width] = nchw(inputs[1]);
    let (channels, outputs) = (inputs[0][1] / op.groups, all_outputs / op.groups);
    let (depth, each) = (channels * op.kernel[0] * op.kernel[1], op.lines(0, &given).len());
    let kernel = |(variant, tile_rows): (&'static str, usize)| {
        let launch = move |piece: &Piece| {
            let last = ((piece.batch.end - 1) * each + piece.depth.end).min(batch * height) - 1;
            let first = (piece.batch.start * each + piece.depth.start).min(last);
            let images = runs(&(first..last + 1), height);
            let rows = if images.len() == 1 { first % height..last % height + 1 } else { 0..height };
            let reach = (rows.end - 1) * op.stride[0] + (op.kernel[0] - 1) * op.dilation[0] + 1;
            let planes = piece.channels.start * outputs + piece.rows.start
                ..(piece.channels.end - 1) * outputs + piece.rows.end;
            Launch {
                operands: vec![
                    (Operand::input("src", 0, piece).batch(images.clone()))
                        .planes(times(&piece.channels, channels))
                        .rows(rows.start * op.stride[0]..reach),
                    Operand::input("given", 1, piece).batch(images).planes(planes).rows(rows),
                    Operand::dst(piece)
                        .seen_as([op.parts, op.groups, outputs, depth])
                        .planes(piece.channels.clone()),
                ],
                scalars: [
                    ("group_channels", channels),
                    ("part_lines", each),
                    ("all_lines", batch * height),
                    ("kernel_y", op.kernel[0]),
                    ("kernel_x", op.kernel[1]),
                    ("stride_y", op.stride[0]),
                    ("stride_x", op.stride[1]),
                    ("dilation_y", op.dilation[0]),
                    ("dilation_x", op.dilation[1]),
                ]
                .map(|(name, value)| (name, value as u32))
                .into(),
                workgroups: piece.batch.len()
                    * piece.channels.len()
                    * piece.rows.len().div_ceil(tile_rows)
                    * depth.div_ceil(64),
                loops: piece.depth.len() * (width + width / 8 + 3) + 48,
            }
        };
        let program = Program::new(source!("gradient/weights", "outer"), 4 * tile_rows);
        let (program, domain) =
            (program.with("STAGED", tile_rows == 64), [op.parts, op.groups, outputs, each]);
        Box::new(Plain { variant, program, domain, layouts: Vec::new(), launch }) as _
    };
    let mut forms = [("tiled-64x64", 64), ("direct", 16)];
    if target.software {
        forms.reverse();
    }
    forms.map(kernel).into()
}
