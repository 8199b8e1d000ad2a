//! The kernels of the tensor operators.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, THREADS, times};
use super::matmul;
use super::plain::{Elements, per_element, plain};
use super::pointwise::{faults, typed, with_faults};
use crate::backend::gpu::program::{Program, number_of, source};
use crate::backend::gpu::target::Target;
use crate::base::dtype::Dtype;
use crate::graph::{Graph, Node};
use crate::op::function::Function;
use crate::op::tensor_ops::{AXES, Reduction, Strided, TensorOp};
use crate::op::top_k::Merge;

pub(crate) fn kernels(op: TensorOp, graph: &Graph, node: &Node, target: &Target) -> Vec<Box<dyn Kernel>> {
    let (inputs, output) = (&graph.shapes(&node.inputs), graph.shape(node.outputs[0]));
    let (dtype, has_faults) = (graph.dtype(node.inputs[0]), node.outputs.len() > 1);
    let words = [node.inputs[0], node.outputs[0]].map(|value| graph.words(value));
    vec![match op {
        TensorOp::Strided(walk) => strided(walk, words),
        TensorOp::Gather => {
            let [data, indices] = [inputs[0], inputs[1]].map(planes);
            per_element(
                |elements| with_faults(elements.program(source!("gather", "elements", "integers")), false),
                planes(output),
                Vec::new(),
                0,
                move |piece| {
                    vec![whole("src", 0, piece, data), Operand::input("indices", 1, piece).seen_as(indices)]
                },
            )
        }
        // One invocation takes a whole column, which must end well before the watchdog.
        TensorOp::Scatter(_) if inputs[0][1] + inputs[1][1] > 1 << 18 => return Vec::new(),
        TensorOp::Scatter(reduction) => scatter(reduction, dtype, inputs, has_faults),
        TensorOp::Reduce(reduction, run) if dtype == Dtype::F32 => {
            reduce(reduction, run, [inputs[0], output].map(planes))
        }
        TensorOp::Reduce(reduction, run) => {
            reduce_integers(reduction, run, [inputs[0], output].map(planes), has_faults)
        }
        // The planner makes merges of it.
        TensorOp::TopK(_) => return Vec::new(),
        TensorOp::Merge(pass) => merge(pass, dtype, inputs[0][0]),
        TensorOp::Typed(function) => typed(function, dtype, (inputs, output), has_faults),
        TensorOp::Convert(to) => convert([dtype, to], output.iter().product(), words, has_faults),
        TensorOp::MatMul => return matmul::kernels(inputs, None, target),
    }]
}

/// Three axes as the planes of one image.
fn planes(shape: &[usize]) -> [usize; 4] {
    [1, shape[0], shape[1], shape[2]]
}

/// A row for each word, so that it can be split anywhere.
fn column(words: usize) -> [usize; 4] {
    [1, 1, words, 1]
}

/// All rows of the piece's planes.
fn whole(name: &'static str, index: usize, piece: &Piece, size: [usize; 4]) -> Operand {
    Operand::input(name, index, piece).seen_as(size).planes(piece.channels.clone()).rows(ALL)
}

fn strided(walk: Strided, [input, output]: [usize; 2]) -> Box<dyn Kernel> {
    const NAMES: [[&str; 2]; AXES] = [
        ["a0.length", "a0.step"],
        ["a1.length", "a1.step"],
        ["a2.length", "a2.step"],
        ["a3.length", "a3.step"],
        ["a4.length", "a4.step"],
        ["a5.length", "a5.step"],
    ];
    let numbers = walk.axes.into_iter().rev().flat_map(|(length, step)| [length as u32, step as u32]);
    let scalars = NAMES.into_iter().flatten().zip(numbers).chain([("start", walk.start as u32)]).collect();
    let rank = AXES - walk.axes[..AXES - 1].iter().take_while(|(length, _)| *length == 1).count();
    let program = |elements: Elements| elements.program(source!("strided", "elements")).with("RANK", rank);
    per_element(program, column(output), scalars, 0, move |piece| {
        let [first, last] = walk.reach(piece.rows.start, piece.rows.end - 1).map(|index| index as usize);
        vec![Operand::input("src", 0, piece).seen_as(column(input)).rows(first..last + 1)]
    })
}

fn convert(
    [from, to]: [Dtype; 2],
    count: usize,
    [input, output]: [usize; 2],
    has_faults: bool,
) -> Box<dyn Kernel> {
    let (stored, [from_bytes, to_bytes]) =
        (if to == from.computed() { from } else { to }, [from, to].map(Dtype::device_bytes));
    let scalars = vec![
        ("count", count as u32),
        ("from_bytes", from_bytes as u32),
        ("to_bytes", to_bytes as u32),
        ("is_signed", from.range().is_some_and(|[least, _]| least < 0).into()),
        ("is_storing", (to == stored).into()),
        ("is_half", (stored == Dtype::F16).into()),
        ("is_bfloat", (stored == Dtype::Bf16).into()),
    ];
    let program =
        |elements: Elements| with_faults(elements.program(source!("convert", "elements")), has_faults);
    per_element(program, column(output), scalars, 5, move |piece| {
        let rows = 4 * piece.rows.start / to_bytes * from_bytes / 4
            ..((4 * piece.rows.end).div_ceil(to_bytes) * from_bytes).div_ceil(4);
        let src = Operand::input("src", 0, piece).seen_as(column(input)).rows(rows);
        [src].into_iter().chain(faults(piece, column(output), has_faults)).collect()
    })
}

fn scatter(
    reduction: Option<Reduction>,
    dtype: Dtype,
    inputs: &[&[usize]],
    has_faults: bool,
) -> Box<dyn Kernel> {
    let [data @ [_, outer, length, inner], updates] = [inputs[0], inputs[1]].map(planes);
    let launch = move |piece: &Piece| {
        let outputs = [Operand::dst(piece).seen_as(data).planes(piece.channels.clone())]
            .into_iter()
            .chain(faults(piece, data, has_faults));
        let inputs = [
            whole("src", 0, piece, data),
            whole("indices", 1, piece, updates),
            whole("updates", 2, piece, updates),
        ];
        Launch {
            operands: inputs.into_iter().chain(outputs.map(|output| output.rows(ALL))).collect(),
            scalars: vec![
                ("kind", number_of(reduction.map_or(Function::Identity, Reduction::function))),
                ("takes_floats", (dtype == Dtype::F32).into()),
            ],
            workgroups: Elements(1, inner).workgroups(piece),
            loops: length + updates[2] + 2,
        }
    };
    let program = Elements(1, inner).program(source!("scatter", "elements", "reduction", "integers"));
    plain(with_faults(program, has_faults), [1, outer, 1, 1], launch)
}

fn merge(pass: Merge, dtype: Dtype, rows: usize) -> Box<dyn Kernel> {
    let [input, output] = [pass.runs(), pass.next().runs()].map(|[runs, words]| [1, rows, runs, words]);
    let elements = Elements(output[2], Merge::WAYS.min(input[2]) * pass.kept());
    let launch = move |piece: &Piece| Launch {
        operands: vec![
            whole("src", 0, piece, input).rows(times(&piece.rows, Merge::WAYS)),
            Operand::dst(piece).seen_as(output).planes(piece.channels.clone()),
        ],
        scalars: vec![
            ("k", pass.top.k as u32),
            ("length", pass.length as u32),
            ("span", pass.span as u32),
            ("takes_floats", (dtype == Dtype::F32).into()),
            ("flip", if pass.top.largest { u32::MAX } else { 0 }),
        ],
        workgroups: elements.workgroups(piece),
        loops: Merge::WAYS * (pass.kept().ilog2() as usize + 3) + 1,
    };
    let program = (elements.program(source!("top_k", "elements")).with("WAYS", Merge::WAYS))
        .with("FIRST", pass.span == 1)
        .with("LAST", pass.is_last());
    plain(program, [1, rows, output[2], 1], launch)
}

fn reduce(reduction: Reduction, run: usize, [input, output]: [[usize; 4]; 2]) -> Box<dyn Kernel> {
    /// The columns of one unit of the domain's batch.
    const STRIP: usize = 512;
    let [_, outer, runs, inner] = output;
    // Invocations share an output where a row is contiguous, and where there are too few outputs to fill a GPU.
    let sharers = match run {
        2048.. if inner == 1 || outer * runs * inner < 4096 => THREADS,
        32.. if inner == 1 => 16,
        _ => 1,
    };
    let launch = move |piece: &Piece| Launch {
        operands: vec![
            whole("src", 0, piece, input).rows(times(&piece.rows, run)),
            Operand {
                partly_written: true,
                ..Operand::dst(piece).seen_as(output).planes(piece.channels.clone())
            },
        ],
        scalars: vec![
            ("kind", number_of(reduction.function())),
            ("neutral", (reduction.neutral() as f32).to_bits()),
            ("run", run as u32),
        ],
        workgroups: (piece.channels.len()
            * piece.rows.len()
            * (STRIP * piece.batch.len()).min(inner - STRIP * piece.batch.start))
        .div_ceil(THREADS / sharers),
        loops: run / sharers + 12,
    };
    plain(
        Program::new(source!("reduce", "reduction"), THREADS).with("SHARERS", sharers).with("STRIP", STRIP),
        [inner.div_ceil(STRIP), outer, runs, 1],
        launch,
    )
}

fn reduce_integers(
    reduction: Reduction,
    run: usize,
    [input, output]: [[usize; 4]; 2],
    has_faults: bool,
) -> Box<dyn Kernel> {
    let program = |elements: Elements| {
        with_faults(elements.program(source!("reduce_integers", "elements", "integers")), has_faults)
    };
    per_element(
        program,
        output,
        vec![("kind", number_of(reduction.function())), ("run", run as u32)],
        run + 1,
        move |piece| {
            [whole("src", 0, piece, input).rows(times(&piece.rows, run))]
                .into_iter()
                .chain(faults(piece, output, has_faults))
                .collect()
        },
    )
}
