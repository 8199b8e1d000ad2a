//! The backward kernels of the operators that are [lists of samples](crate::op::samples).

use std::ops::Range;

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, Port, THREADS, runs};
use super::plain::plain;
use crate::backend::gpu::program::{Program, Source, source};
use crate::op::deform::Deform;
use crate::op::gradient::Sampler;
use crate::op::grid_sample::{GridSample, Interpolation, Padding};
use crate::op::samples::Samples;
use crate::op::spread::{Pass, Spread};

/// The iterations of one `first_from`, and of one `sample_of`.
const SEARCH_LOOPS: usize = 33;
const SAMPLE_LOOPS: usize = 6 * 36;

/// How `groups.wgsl` and `samples.wgsl` see a node's operands.
#[derive(Clone, Copy)]
struct Groups(Samples);

impl Groups {
    fn is_attention(self) -> bool {
        self.0.sampler == Sampler::Attention
    }

    /// The groups whose elements are interleaved.
    fn heads(self) -> usize {
        if self.is_attention() { self.0.image[2] } else { 1 }
    }

    /// The units that add to one output.
    fn each(self) -> usize {
        if self.is_attention() { self.0.units / self.0.output[1] } else { 1 }
    }

    fn is_masked(self) -> bool {
        self.0.sampler.moving_inputs().len() == 2
    }

    fn program(self, source: Source) -> Program {
        Program::new(source, THREADS).with("ATTENTION", self.is_attention())
    }

    fn sampling_program(self, source: Source) -> Program {
        let sampler = self.0.sampler;
        let grid = if let Sampler::Grid(op) = sampler { op } else { GridSample::default() };
        let is_nearest = matches!(sampler, Sampler::Resample(op) if !op.bilinear);
        self.program(source)
            .with("RESAMPLE", matches!(sampler, Sampler::Resample(_)))
            .with("GRID", matches!(sampler, Sampler::Grid(_)))
            .with("DEFORM", matches!(sampler, Sampler::Deform(_)))
            .with("MASKED", self.is_masked())
            .with("NEAREST", is_nearest || grid.mode == Interpolation::Nearest)
            .with("BICUBIC", grid.mode == Interpolation::Bicubic)
            .with("ZEROS", grid.padding_mode == Padding::Zeros)
            .with("REFLECT", grid.padding_mode == Padding::Reflection)
            .with("ALIGN_CORNERS", grid.align_corners)
            .with("SAMPLES", self.0.of_a_unit())
    }

    /// An operand with so many words for each group.
    fn flat(self, name: &'static str, port: Port, piece: &Piece, words: usize) -> Operand {
        let size = [self.0.groups / self.heads(), 1, 1, words * self.heads()];
        let operand = Operand::new(name, port, piece).seen_as(size).batch(runs(&piece.batch, self.heads()));
        Operand { partly_written: true, ..operand.rows(ALL) }
    }

    /// The image, the output, or the gradient of either.
    fn planes(
        self,
        name: &'static str,
        port: Port,
        piece: &Piece,
        pixels: usize,
        channels: &Range<usize>,
    ) -> Operand {
        let operand = self.flat(name, port, piece, pixels * self.0.channels);
        match self.is_attention() {
            true => operand,
            false => operand.seen_as([self.0.groups, self.0.channels, 1, pixels]).planes(channels.clone()),
        }
    }

    fn given(self, input: usize, piece: &Piece, channels: &Range<usize>) -> Operand {
        self.planes("given", Port::Input(input), piece, self.0.units / self.each(), channels)
    }

    fn sampling_operands(self, piece: &Piece) -> Vec<Operand> {
        let moving = [("positions", 2), ("gains", 1)].into_iter().zip(self.0.sampler.moving_inputs());
        let levels = self.is_attention().then(|| Operand::input("levels", 1, piece).batch(ALL).rows(ALL));
        moving
            .map(|((name, words), &input)| self.flat(name, Port::Input(input), piece, words * self.0.units))
            .chain(levels)
            .collect()
    }

    fn scalars(self, own: &[(&'static str, usize)]) -> Vec<(&'static str, u32)> {
        let shared = [("heads", self.heads()), ("channels", self.0.channels)];
        shared.iter().chain(own).map(|&(name, value)| (name, value as u32)).collect()
    }

    fn sampling_scalars(self, inputs: &[&[usize]]) -> Vec<(&'static str, u32)> {
        let Samples { sampler, image, output, units, .. } = self.0;
        let (Deform { stride, padding, dilation }, kernel) = if let Sampler::Deform(op) = sampler {
            (op.taps, op.kernel)
        } else {
            (Deform::default(), [1, 1])
        };
        let levels = if self.is_attention() { inputs[1][2] } else { 1 };
        self.scalars(&[
            ("units", units),
            ("height", image[2]),
            ("width", image[3]),
            ("plane", output[2] * output[3]),
            ("columns", output[3]),
            ("each", self.each()),
            ("points", self.each() / levels),
            ("kernel_x", kernel[1]),
            ("stride_y", stride[0]),
            ("stride_x", stride[1]),
            ("dilation_y", dilation[0]),
            ("dilation_x", dilation[1]),
            ("padding_y", padding[0]),
            ("padding_x", padding[1]),
        ])
    }
}

pub(super) fn positions(samples: Samples, inputs: &[&[usize]]) -> Box<dyn Kernel> {
    let (groups, given) = (Groups(samples), inputs.len() - 1);
    let scalars = groups.sampling_scalars(inputs);
    let launch = move |piece: &Piece| {
        let mut operands = groups.sampling_operands(piece);
        operands.extend([
            groups.planes("src", Port::Input(0), piece, samples.pixels, &piece.depth),
            groups.given(given, piece, &piece.depth),
            groups.flat("dst", Port::Output(0), piece, 2 * samples.units),
        ]);
        operands.extend(
            groups.is_masked().then(|| groups.flat("of_gains", Port::Output(1), piece, samples.units)),
        );
        Launch {
            operands,
            scalars: scalars.clone(),
            workgroups: piece.batch.len() * piece.rows.len(),
            loops: samples.of_a_unit() * (SAMPLE_LOOPS + piece.depth.len() + 2) + 1,
        }
    };
    let program =
        groups.sampling_program(source!("gradient/positions", "exact", "groups", "levels", "samples"));
    let program = program.with("SLOPES", true).with("GAIN_SLOPES", groups.is_masked());
    plain(program, [samples.groups, 1, samples.units.div_ceil(THREADS), samples.channels], launch)
}

pub(crate) fn spread(op @ Spread { samples, pass }: Spread, inputs: &[&[usize]]) -> Box<dyn Kernel> {
    let (groups, blocks) = (Groups(samples), op.entries().div_ceil(Spread::BLOCK));
    let (program, scalars, [items, channels], loops) = match pass {
        Pass::Entries => (
            groups.sampling_program(source!("gradient/entries", "exact", "groups", "levels", "samples")),
            groups.sampling_scalars(inputs),
            [samples.units, 1],
            samples.of_a_unit() * (SAMPLE_LOOPS + 6) + 1,
        ),
        Pass::Merge(run) => (
            (Program::new(source!("gradient/merge", "groups", "entries"), THREADS))
                .with("ATTENTION", false)
                .with("WAYS", Spread::WAYS),
            groups.scalars(&[("run", run)]),
            [op.entries(), 1],
            Spread::WAYS * (SEARCH_LOOPS + 1) + 5,
        ),
        Pass::Blocks | Pass::Pixels => {
            let items = if pass == Pass::Pixels { samples.pixels } else { blocks };
            let program = groups.program(source!("gradient/spread", "groups", "entries"));
            (
                program.with("BLOCK", Spread::BLOCK).with("PIXELS", pass == Pass::Pixels),
                groups.scalars(&[("items", items)]),
                [items, samples.channels],
                2 * (SEARCH_LOOPS + Spread::BLOCK) + blocks + 8,
            )
        }
    };
    let launch = move |piece: &Piece| {
        let whole =
            |name, port| Operand { partly_written: true, ..Operand::new(name, port, piece).rows(ALL) };
        let (entries, dst) = (whole("entries", Port::Input(0)), whole("dst", Port::Output(0)));
        let given = groups.given(1, piece, &piece.channels);
        Launch {
            operands: match pass {
                Pass::Entries => [groups.sampling_operands(piece), vec![dst]].concat(),
                Pass::Merge(_) => vec![entries, dst],
                Pass::Blocks => vec![entries, given, dst.planes(piece.channels.clone())],
                Pass::Pixels => vec![
                    entries,
                    given,
                    whole("blocks", Port::Input(2)).planes(piece.channels.clone()),
                    groups.planes("dst", Port::Output(0), piece, samples.pixels, &piece.channels),
                ],
            },
            scalars: scalars.clone(),
            workgroups: piece.batch.len() * piece.channels.len().div_ceil(4) * piece.rows.len(),
            loops,
        }
    };
    plain(program, [samples.groups, channels, items.div_ceil(THREADS), 1], launch)
}
