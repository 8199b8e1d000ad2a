//! Cuts a node into pieces that fit a device's limits, and records their dispatches.
//!
//! A piece that is over some limit is halved along the axis that helps most. Each operand is then bound
//! in place if it spans no more than one binding, and is otherwise copied through a compact buffer: that
//! is how a band of rows is taken from many planes.

use std::ops::Range;

use crate::backend::gpu::kernels::kernel::{Kernel, Launch, Operand, Piece, Port};
use crate::backend::gpu::recording::{Dispatch, Inputs, Recording, Slice, Step};
use crate::backend::gpu::target::Target;
use crate::base::error::{Error, Result};
use crate::graph::memory::Buffers;
use crate::graph::{Graph, Node, Value};
use crate::op::Op;
use crate::op::layout::Layout;

pub(super) struct Recorder<'a> {
    graph: &'a Graph,
    buffers: &'a Buffers,
    target: &'a Target,
    constants: Vec<Value>,
    /// The compact buffers, one for each operand position. They are numbered after the graph's.
    compact: Vec<usize>,
    steps: Vec<Step>,
    /// The layer of each step.
    layers: Vec<usize>,
    /// See [`Inputs::widening`].
    widening: usize,
    /// See [`Inputs::reused`].
    reused: Vec<Range<usize>>,
    /// In f16, the word in which kernels report one.
    overflow: Option<Value>,
}

/// One node with its kernel.
struct Job<'a> {
    node: &'a Node,
    kernel: &'a dyn Kernel,
    work_per_point: f64,
}

impl Job<'_> {
    fn work(&self, piece: &Piece) -> f64 {
        let axes = [&piece.batch, &piece.channels, &piece.rows, &piece.depth];
        self.work_per_point * axes.iter().map(|axis| axis.len() as f64).product::<f64>()
    }
}

/// An [`Operand`] resolved against its value. Lengths are in array elements of `lanes` scalars.
struct Window {
    buffer: usize,
    /// Where the value starts in the buffer, in scalars.
    start: usize,
    lanes: usize,
    /// The scalars in a word. A value that has two always fits one binding, and so is never copied in bands.
    per_word: usize,
    size: [usize; 4],
    batch: Range<usize>,
    planes: Range<usize>,
    rows: Range<usize>,
}

impl Window {
    fn scalar(&self, n: usize, plane: usize, row: usize) -> usize {
        self.start + ((n * self.size[1] + plane) * self.size[2] + row) * self.size[3] * self.lanes
    }

    /// From its first scalar to its last, gaps included.
    fn span(&self) -> Range<usize> {
        self.scalar(self.batch.start, self.planes.start, self.rows.start)
            ..self.scalar(self.batch.end - 1, self.planes.end - 1, self.rows.end)
    }

    fn band_words(&self) -> usize {
        self.rows.len() * self.size[3] * self.lanes
    }

    fn compact_words(&self) -> usize {
        self.batch.len() * self.planes.len() * self.band_words() / self.per_word
    }

    /// Each plane's band of rows, paired with its place in the compact buffer.
    fn bands(&self, compact: usize) -> impl Iterator<Item = (Slice, Slice)> {
        let length = self.band_words();
        let slice = move |buffer, start| Slice { buffer, words: start..start + length };
        let starts = self
            .batch
            .clone()
            .flat_map(move |n| self.planes.clone().map(move |c| self.scalar(n, c, self.rows.start)));
        starts.enumerate().map(move |(i, start)| (slice(self.buffer, start), slice(compact, i * length)))
    }

    /// The members of `View` in `launch.wgsl`, when the window starts `first` scalars into its binding.
    fn view(&self, first: usize, [planes, rows]: [usize; 2]) -> [(&'static str, usize); 8] {
        let width = self.size[3];
        let corner = ((self.batch.start * planes + self.planes.start) * rows + self.rows.start) * width;
        [
            ("base", (first / self.lanes).wrapping_sub(corner)),
            ("batch_stride", planes * rows * width),
            ("plane_stride", rows * width),
            ("planes", self.size[1]),
            ("height", self.size[2]),
            ("width", width),
            ("row", self.rows.start),
            ("rows", self.rows.len()),
        ]
    }
}

impl<'a> Recorder<'a> {
    pub fn new(graph: &'a Graph, buffers: &'a Buffers, target: &'a Target, overflow: Option<Value>) -> Self {
        Self {
            graph,
            buffers,
            target,
            constants: graph.constants(),
            compact: Vec::new(),
            steps: Vec::new(),
            layers: Vec::new(),
            widening: 0,
            reused: Vec::new(),
            overflow,
        }
    }

    pub fn record(&mut self, node: &Node, kernel: &dyn Kernel) -> Result<()> {
        let domain = kernel.domain();
        let points: f64 = domain.iter().map(|&side| side as f64).product();
        let job = Job { node, kernel, work_per_point: self.graph.cost(node).work() / points };
        let [batch, channels, rows, depth] = domain.map(|side| 0..side);
        self.record_piece(&job, Piece { batch, channels, rows, depth })?;
        let steps = self.layers.len()..self.steps.len();
        self.layers.resize(steps.end, node.layer);
        if node.op == Op::Widen {
            self.widening = steps.end;
        } else if self.graph.is_reused(node.layer) && self.overflow != Some(node.outputs[0]) {
            let adjacent = self.reused.pop_if(|last| last.end == steps.start);
            self.reused.push(adjacent.map_or(steps.start, |last| last.start)..steps.end);
        }
        Ok(())
    }

    /// So many of the graph's last inputs [are bytes](Graph::add_byte_inputs).
    pub fn finish(self, byte_inputs: usize) -> Recording {
        let whole = |&value: &Value| Slice { buffer: self.place(value).0, words: 0..self.graph.words(value) };
        let mut floats: Vec<_> = self.graph.inputs.iter().map(whole).collect();
        let bytes = floats.split_off(floats.len() - byte_inputs);
        Recording {
            constants: self.constants.iter().map(|value| self.graph.values[value.0].clone()).collect(),
            inputs: Inputs { words: floats, bytes, widening: self.widening, reused: self.reused.clone() },
            is_mapped: false,
            is_resident: self.graph.is_resident,
            watched: None,
            outputs: self.graph.outputs.iter().map(whole).collect(),
            buffers: [self.buffers.words.as_slice(), &self.compact].concat(),
            steps: self.layers.into_iter().zip(self.steps).collect(),
        }
    }

    /// A value's buffer, and where it starts in that.
    fn place(&self, value: Value) -> (usize, usize) {
        let (root, start) = self.graph.root(value);
        let planned = self.buffers.of(root).map(|buffer| self.constants.len() + buffer);
        let buffer = planned.or_else(|| self.constants.iter().position(|&constant| constant == root));
        (buffer.expect("no value is external to a GPU plan"), start)
    }

    fn is_half(&self, value: Value) -> bool {
        self.graph.values[self.graph.root(value).0.0].is_half
    }

    fn record_piece(&mut self, job: &Job<'_>, piece: Piece) -> Result<()> {
        let excess = self.excess(job, &piece);
        if excess == 0.0 {
            self.dispatch(job, &piece);
            return Ok(());
        }
        // A later axis must be clearly better, since bands need copies and depth rereads the output.
        let mut best: Option<(f64, [Piece; 2])> = None;
        for halves in (0..4).filter_map(|axis| halve(&piece, axis)) {
            let gain = 2.0 * excess - self.excess(job, &halves[0]) - self.excess(job, &halves[1]);
            if gain > best.as_ref().map_or(0.0, |(gain, _)| 1.1 * gain) {
                best = Some((gain, halves));
            }
        }
        match best {
            Some((_, halves)) => halves.into_iter().try_for_each(|half| self.record_piece(job, half)),
            None => {
                let limits = self.loads(job, &piece);
                let limit = limits.iter().find(|(_, load)| *load > 1.0).map_or("", |(limit, _)| limit);
                Err(Error::unsupported(format!("even its smallest piece exceeds this device's {limit}")))
            }
        }
    }

    /// What a piece needs of each limit, as a share of that limit.
    fn loads(&self, job: &Job<'_>, piece: &Piece) -> Vec<(&'static str, f64)> {
        let target = self.target;
        let launch = job.kernel.launch(piece);
        let words = launch.operands.iter().map(|operand| self.window(job.node, operand).compact_words());
        words
            .map(|words| ("largest binding", words as f64 / target.binding_words as f64))
            .chain([
                ("loop length", launch.loops as f64 / target.loop_cap as f64),
                ("grid size", launch.workgroups as f64 / (target.grid_side as f64).powi(2)),
                ("time for one dispatch", job.work(piece) / target.work_cap),
            ])
            .collect()
    }

    fn excess(&self, job: &Job<'_>, piece: &Piece) -> f64 {
        self.loads(job, piece).iter().map(|(_, load)| (load - 1.0).max(0.0)).sum()
    }

    fn window(&self, node: &Node, operand: &Operand) -> Window {
        let value = match operand.port {
            Port::Input(index) => node.inputs[index],
            Port::Output(index) => node.outputs[index],
        };
        let lanes = if self.graph.values[value.0].layout == Layout::RowMajor { 1 } else { 4 };
        let [n, planes, rows, words] = operand.size.unwrap_or_else(|| self.graph.storage(value));
        let size = [n, planes, rows, words / lanes];
        // Never empty, so that there is something to bind even where a piece reads only padding.
        let clip = |range: &Range<usize>, side: usize| {
            let start = range.start.min(side - 1);
            start..range.end.clamp(start + 1, side)
        };
        let (buffer, start) = self.place(value);
        Window {
            buffer,
            start,
            lanes,
            per_word: 1 + usize::from(self.is_half(value)),
            size,
            batch: clip(&operand.batch, size[0]),
            planes: clip(&operand.planes, size[1]),
            rows: clip(&operand.rows, size[2]),
        }
    }

    fn dispatch(&mut self, job: &Job<'_>, piece: &Piece) {
        let Launch { operands, scalars, workgroups, .. } = job.kernel.launch(piece);
        let mut uniforms: Vec<(String, u32)> =
            scalars.iter().map(|&(name, bits)| (name.into(), bits)).collect();
        for (first, count, range) in [
            ("piece.batch", "piece.batches", &piece.batch),
            ("piece.channel", "piece.channels", &piece.channels),
            ("piece.row", "piece.rows", &piece.rows),
            ("piece.depth", "piece.depths", &piece.depth),
        ] {
            uniforms.extend([(first.into(), range.start as u32), (count.into(), range.len() as u32)]);
        }

        let mut bindings = Vec::new();
        let (mut afterwards, mut halves) = (Vec::new(), Vec::new());
        for (position, operand) in operands.iter().enumerate() {
            let window = self.window(job.node, operand);
            let (span, per_word) = (window.span(), window.per_word);
            halves.extend((per_word == 2).then_some(operand.name));
            let first = span.start / per_word;
            let bound = first - first % self.target.align_words..span.end.div_ceil(per_word);
            let (slice, view) = if bound.len() <= self.target.binding_words {
                let view = window.view(span.start - bound.start * per_word, [window.size[1], window.size[2]]);
                (Slice { buffer: window.buffer, words: bound }, view)
            } else {
                let slice = self.compact_buffer(position, window.compact_words());
                let written = matches!(operand.port, Port::Output(_));
                if !written || operand.partly_written || piece.depth.start > 0 {
                    self.steps.extend(window.bands(slice.buffer).map(|(from, to)| Step::Copy { from, to }));
                }
                if written {
                    afterwards.extend(window.bands(slice.buffer).map(|(to, from)| Step::Copy { from, to }));
                }
                (slice, window.view(0, [window.planes.len(), window.rows.len()]))
            };
            // Shaders index modulo 2^32, so dropping the high bits is right.
            uniforms.extend(view.map(|(member, value)| (format!("{}.{member}", operand.name), value as u32)));
            bindings.push((operand.name, slice));
        }

        let folds = workgroups.div_ceil(self.target.grid_side);
        let grid = [workgroups.div_ceil(folds) as u32, folds as u32];
        uniforms.push(("piece.fold".into(), grid[0]));
        let buffers = |written: bool| {
            let ports = operands.iter().map(|operand| matches!(operand.port, Port::Output(_)));
            ports
                .zip(&bindings)
                .filter(move |(output, _)| *output == written)
                .map(|(_, (_, slice))| slice.buffer)
        };
        let mut program = job.kernel.program();
        program.all_writable = buffers(true).any(|output| buffers(false).any(|input| input == output));
        let rounds = program.is_set("HALF_MATRICES");
        if let Some(overflow) = self.overflow.filter(|_| rounds || !halves.is_empty()) {
            let has_singles = !job.node.inputs.iter().take(2).all(|&input| self.is_half(input));
            program = program.narrowed(halves).with("ROUNDS", rounds && has_singles);
            uniforms.push(("piece.layer".into(), job.node.layer as u32));
            bindings.push(("overflow", Slice { buffer: self.place(overflow).0, words: 0..1 }));
        }
        let dispatch = Dispatch {
            program,
            variant: job.kernel.variant(),
            uniforms,
            bindings,
            grid,
            work: job.work(piece),
        };
        self.steps.push(Step::Dispatch(dispatch));
        self.steps.append(&mut afterwards);
    }

    fn compact_buffer(&mut self, position: usize, words: usize) -> Slice {
        self.compact.resize(self.compact.len().max(position + 1), 0);
        self.compact[position] = self.compact[position].max(words);
        Slice { buffer: self.constants.len() + self.buffers.words.len() + position, words: 0..words }
    }
}

fn halve(piece: &Piece, axis: usize) -> Option<[Piece; 2]> {
    let mut halves = [piece.clone(), piece.clone()];
    let [low, high] = halves.each_mut().map(|half| match axis {
        0 => &mut half.batch,
        1 => &mut half.channels,
        2 => &mut half.rows,
        _ => &mut half.depth,
    });
    if low.len() < 2 {
        return None;
    }
    low.end = low.start + low.len() / 2;
    high.start = low.end;
    Some(halves)
}
