//! The kernels of a network's light layers. None has variants, so each is just its launch.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, Port, THREADS, times};
use crate::backend::gpu::program::{Program, Source, source};
use crate::base::tensor::nchw;
use crate::op::layout::{Blocks, Layout};
use crate::op::pointwise::{Activation, Function, Pointwise};
use crate::op::probe::Probe;
use crate::op::raft::Lookup;
use crate::op::resize::Resize;

pub(crate) struct Plain<F> {
    pub variant: &'static str,
    pub program: Program,
    pub domain: [usize; 4],
    pub layouts: Vec<(usize, Layout)>,
    pub launch: F,
}

impl<F: Fn(&Piece) -> Launch> Kernel for Plain<F> {
    fn variant(&self) -> &'static str {
        self.variant
    }

    fn program(&self) -> Program {
        self.program.clone()
    }

    fn layouts(&self) -> Vec<(usize, Layout)> {
        self.layouts.clone()
    }

    fn domain(&self) -> [usize; 4] {
        self.domain
    }

    fn launch(&self, piece: &Piece) -> Launch {
        (self.launch)(piece)
    }
}

/// A kernel whose inputs are all row-major.
pub(crate) fn plain(
    program: Program,
    domain: [usize; 4],
    launch: impl Fn(&Piece) -> Launch + 'static,
) -> Box<dyn Kernel> {
    Box::new(Plain { variant: "direct", program, domain, layouts: Vec::new(), launch })
}

/// How `elements.wgsl` spreads planes of some height and width over workgroups.
#[derive(Clone, Copy)]
pub(crate) struct Elements(pub usize, pub usize);

impl Elements {
    fn is_flat(self) -> bool {
        self.0 * self.1 < THREADS / 2
    }

    pub fn program(self, source: Source) -> Program {
        Program::new(source, THREADS).with("FLAT", self.is_flat())
    }

    pub fn workgroups(self, piece: &Piece) -> usize {
        match self.is_flat() {
            true => (piece.batch.len() * piece.channels.len() * piece.rows.len() * self.1).div_ceil(THREADS),
            false => piece.workgroups(self.1, piece.channels.len()),
        }
    }
}

/// One invocation for each element of the output. `inputs` gives their rows; their planes are the output's.
pub(crate) fn per_element(
    program: impl FnOnce(Elements) -> Program,
    output: &[usize],
    scalars: Vec<(&'static str, u32)>,
    loops: usize,
    inputs: impl Fn(&Piece) -> Vec<Operand> + 'static,
) -> Box<dyn Kernel> {
    let [n, c, height, width] = nchw(output);
    let launch = move |piece: &Piece| {
        let operands = inputs(piece).into_iter().chain([Operand::dst(piece)]);
        Launch {
            operands: operands.map(|operand| operand.planes(piece.channels.clone())).collect(),
            scalars: scalars.clone(),
            workgroups: Elements(height, width).workgroups(piece),
            loops,
        }
    };
    plain(program(Elements(height, width)), [n, c, height, 1], launch)
}

/// The members of `Activation` in `activation.wgsl`.
pub(crate) fn activation(activation: Activation) -> [u32; 2] {
    let (kind, parameter) = match activation {
        Activation::None => (0, 1.0),
        Activation::Leaky(slope) => (0, slope),
        Activation::Sigmoid => (1, 0.0),
        Activation::Tanh => (2, 0.0),
        Activation::AtLeast(threshold) => (3, threshold),
    };
    [kind, f32::to_bits(parameter)]
}

pub(crate) fn pointwise(op: Pointwise, inputs: &[&[usize]], output: &[usize]) -> Box<dyn Kernel> {
    let (formula, scale, shift) = match op.function {
        // Adding 0 would take the sign off -0.
        Function::Copy | Function::Formula(_) => (0, 1.0, -0.0),
        Function::Affine(scale, shift) => (0, scale, shift),
        Function::Add => (1, 1.0, 0.0),
        Function::Subtract => (1, -1.0, 0.0),
        Function::Multiply => (2, 0.0, 0.0),
        Function::MultiplyAdd => (3, 0.0, 0.0),
        Function::Normalise => (4, 0.0, 0.0),
        Function::Mix => (5, 0.0, 0.0),
    };
    let ([kind, parameter], ports) =
        (activation(op.activation), [0, 1, 2].map(|index| index.min(inputs.len() - 1)));
    let scalars = vec![
        ("activation.kind", kind),
        ("activation.parameter", parameter),
        ("formula", formula),
        ("scale", f32::to_bits(scale)),
        ("shift", f32::to_bits(shift)),
        ("first_batched", (inputs[0][0] > 1).into()),
        ("second_batched", (inputs[ports[1]][0] > 1).into()),
        ("third_batched", (inputs[ports[2]][0] > 1).into()),
    ];
    per_element(
        |elements| match op.function {
            Function::Formula(formula) => elements
                .program(source!("formula", "elements", "exact", "elementary", "activation", "pointwise"))
                .with("FORMULA", formula as usize),
            _ => elements.program(source!("pointwise", "elements", "activation", "pointwise")),
        },
        output,
        scalars,
        // A remainder's long division.
        36,
        move |piece| {
            ["first", "second", "third"]
                .into_iter()
                .zip(ports)
                .map(|(name, port)| Operand::input(name, port, piece))
                .collect()
        },
    )
}

pub(crate) fn resize(op: Resize, input: &[usize], output: &[usize]) -> Box<dyn Kernel> {
    let [y, x] = op.maps([input[2], input[3]]);
    let names =
        ["y.step", "y.ahead", "y.behind", "y.unit", "x.step", "x.ahead", "x.behind", "x.unit", "blends"];
    let values = [y.step, y.ahead, y.behind, y.unit, x.step, x.ahead, x.behind, x.unit, op.blends().into()];
    let scalars = names.into_iter().zip(values.map(|value| value as u32)).collect();
    per_element(
        |elements| elements.program(source!("resize", "elements")),
        output,
        scalars,
        0,
        move |piece| {
            vec![
                Operand::input("src", 0, piece)
                    .rows(y.locate(piece.rows.start).0..y.locate(piece.rows.end - 1).0 + 2),
            ]
        },
    )
}

pub(crate) fn mean_pool(side: usize, output: &[usize]) -> Box<dyn Kernel> {
    let program = |elements: Elements| elements.program(source!("mean_pool", "elements"));
    per_element(program, output, vec![("side", side as u32)], side * side + 1, move |piece| {
        vec![Operand::input("src", 0, piece).rows(times(&piece.rows, side))]
    })
}

pub(crate) fn moments(epsilon: f32, input: &[usize]) -> Vec<Box<dyn Kernel>> {
    let [n, c, height, width] = nchw(input);
    let kernel = |threads: usize| {
        let launch = move |piece: &Piece| {
            let operands = [
                Operand::input("src", 0, piece),
                Operand::dst(piece),
                Operand::new("inverse", Port::Output(1), piece),
            ];
            Launch {
                operands: operands.map(|operand| operand.planes(piece.channels.clone()).rows(ALL)).to_vec(),
                scalars: Vec::new(),
                workgroups: piece.batch.len() * piece.channels.len(),
                loops: 2 * (height * width / threads + 16),
            }
        };
        let program = Program::new(source!("moments"), threads).with("EPSILON", epsilon);
        plain(program, [n, c, 1, 1], launch)
    };
    // A whole plane falls to one workgroup, so take the largest that the device has and the plane can keep busy.
    let sizes =
        [8 * THREADS, 2 * THREADS, THREADS].into_iter().filter(|threads| 4 * threads <= height * width);
    sizes.chain([THREADS / 2]).map(kernel).collect()
}

pub(crate) fn probe(Probe { rounds }: Probe, shape: &[usize]) -> Box<dyn Kernel> {
    let launch = move |piece: &Piece| Launch {
        operands: vec![Operand::input("src", 0, piece), Operand::dst(piece)],
        scalars: Vec::new(),
        workgroups: piece.rows.len(),
        loops: 4 * (rounds + 1),
    };
    let program = Program::new(source!("probe"), Probe::WIDTH / 4)
        .with("ROUNDS", rounds)
        .with("RUN", if rounds.is_multiple_of(8) { 8_usize } else { 1 });
    plain(program, [1, 1, shape[2], 1], launch)
}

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
