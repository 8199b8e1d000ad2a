//! The kernels of RoIAlign and of multi-scale deformable attention.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, times};
use super::plain::{Elements, Plain, plain};
use crate::backend::gpu::program::source;
use crate::base::tensor::nchw;
use crate::op::layout::{Blocks, Layout};
use crate::op::roi_align::{Pooling, RoiAlign};

pub(crate) fn roi_align(op: RoiAlign, input: &[usize], output: &[usize]) -> Box<dyn Kernel> {
    let ([images, channels, height, width], elements) =
        (nchw(input), Elements(op.output_size[0], op.output_size[1]));
    let launch = move |piece: &Piece| Launch {
        operands: vec![
            Operand::input("src", 0, piece).batch(ALL).planes(piece.channels.clone()).rows(ALL),
            Operand::input("rois", 1, piece).batch(ALL).rows(ALL),
            Operand::dst(piece).planes(times(&piece.channels, 4)),
        ],
        scalars: vec![
            ("images", (images as f32).to_bits()),
            ("scale", op.spatial_scale.to_bits()),
            ("ratio", op.sampling_ratio as u32),
            ("aligned", op.aligned.into()),
            ("mode", u32::from(op.mode == Pooling::Max) + u32::from(op.by_corner)),
        ],
        workgroups: elements.workgroups(piece),
        loops: (op.most_samples(height) + 1) * (op.most_samples(width) + 2) + 5,
    };
    Box::new(Plain {
        variant: "direct",
        program: elements.program(source!("roi_align", "elements", "bilinear", "exact")),
        domain: [output[0], channels.div_ceil(4), op.output_size[0], 1],
        layouts: vec![(0, Layout::Channels(Blocks { segment: channels, lanes: 4 }))],
        launch,
    })
}

pub(crate) fn attention(inputs: &[&[usize]], output: &[usize]) -> Box<dyn Kernel> {
    let ([n, queries, heads, channels], samples) = (nchw(output), inputs[3][3]);
    let elements = Elements(heads, channels.div_ceil(4));
    let launch = move |piece: &Piece| {
        let own =
            [Operand::input("locations", 2, piece), Operand::input("weights", 3, piece), Operand::dst(piece)];
        let shared =
            [Operand::input("value", 0, piece).rows(ALL), Operand::input("levels", 1, piece).rows(ALL)];
        Launch {
            operands: own
                .map(|operand| operand.planes(piece.channels.clone()))
                .into_iter()
                .chain(shared)
                .collect(),
            scalars: Vec::new(),
            workgroups: elements.workgroups(piece),
            loops: 3 * samples + 6,
        }
    };
    plain(
        elements.program(source!("attention", "elements", "bilinear", "levels")).with("ATTENTION", true),
        [n, queries, heads, 1],
        launch,
    )
}
