//! Operators and models on other libraries' CUDA arrays, on their streams. The Python package reaches it through DLPack.

mod view;

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::device::Device;
use super::device::call::Operator;
use crate::backend::gpu::cuda::{Buffer, Pool, Span, StreamHandle, share};
use crate::backend::{Engine, Input, Output, Run};
use crate::base::array::Array;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::graph::builder::Builder;
use crate::runtime::fallback::Fallback;
use crate::runtime::recent::{Recent, Room};
use crate::runtime::self_check::checked;
use crate::runtime::{DeviceOptions, Job};
pub use view::View;

/// An NVIDIA card, in the primary context that the process's other libraries use.
pub struct Card {
    /// Its number in CUDA.
    pub ordinal: i32,
    /// For results that no other library allocates, and for transfers.
    pub pool: Arc<Pool>,
    engine: Arc<dyn Engine>,
    options: DeviceOptions,
    /// Once it has passed its self-check. The pool serves without that.
    device: OnceLock<Device>,
    conversions: Mutex<Recent<Conversion, Arc<Job>>>,
}

/// An input of a call on a card.
pub enum Operand<'a> {
    /// It is uploaded, which waits for the stream.
    Host(Array<'a>),
    /// It is read where it is. If it is not row-major or not of the type that is needed, a kernel converts it first.
    Cuda(&'a View),
}

/// An input of a job on a card.
pub(super) enum Source<'a> {
    Host(&'a [u32]),
    Cuda(&'a View),
}

/// A walk through `count` elements of one type, which gives row-major ones of another.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Conversion {
    types: [Dtype; 2],
    count: usize,
    start: usize,
    axes: Vec<(usize, isize)>,
}

impl Operand<'_> {
    pub(super) fn shape(&self) -> &[usize] {
        match self {
            Self::Host(array) => array.shape(),
            Self::Cuda(view) => &view.shape,
        }
    }
}

impl Card {
    /// Most of them hold no memory.
    const CONVERSIONS: Room = Room { items: 256, bytes: 1 << 29 };

    /// The card that CUDA gives this number.
    pub fn open(ordinal: i32, options: DeviceOptions) -> Result<Self> {
        let (engine, pool) = share(ordinal)?;
        Ok(Self {
            ordinal,
            pool,
            engine: Arc::new(engine),
            options,
            device: OnceLock::new(),
            conversions: Mutex::default(),
        })
    }

    pub(super) fn device(&self) -> Result<&Device> {
        if let Some(device) = self.device.get() {
            return Ok(device);
        }
        let engine = checked(self.engine.clone()).map_err(|error| error.within(self.engine.info()))?;
        Ok(self.device.get_or_init(|| Device::on(Fallback::of(engine, std::iter::empty(), &self.options))))
    }

    /// Queues an operator. The inputs that it [reads](Operator::is_read_on_host) must be on the host, and those on the host
    /// floats. The outputs are row-major, and overlap nothing.
    pub fn forward(
        &self,
        operator: Operator,
        inputs: &[Operand<'_>],
        outputs: &[&View],
        stream: StreamHandle,
    ) -> Result<()> {
        let shapes: Vec<_> = inputs.iter().map(Operand::shape).collect();
        let results = operator.output_shapes(&shapes)?;
        check_outputs(outputs, results.iter().map(Vec::as_slice))?;
        let floats = |index: usize| {
            let floats = if let Operand::Host(array) = &inputs[index] { array.as_f32() } else { None };
            floats.ok_or_else(|| Error::invalid(format!("input {index} must be floats on the host")))
        };
        let queue = || {
            let Some(call) = operator.prepare(self.device()?, &shapes, floats, &[], &results)? else {
                return outputs.iter().try_for_each(|output| self.pool.clear(output.span, stream));
            };
            let source = |index: usize| match (call.table(index), &inputs[index]) {
                (Some(table), _) => Ok(Source::Host(bytemuck::cast_slice(table))),
                (None, Operand::Host(_)) => {
                    floats(index).map(|floats| Source::Host(bytemuck::cast_slice(floats)))
                }
                (None, Operand::Cuda(view)) => Ok(Source::Cuda(view)),
            };
            self.run(&call.job, &(0..inputs.len()).map(source).collect::<Result<Vec<_>>>()?, outputs, stream)
        };
        queue().map_err(|error| error.within(operator.schema.name))
    }

    /// Queues a job of this card's, between the conversions that its operands need.
    pub(super) fn run(
        &self,
        job: &Job,
        inputs: &[Source<'_>],
        outputs: &[&View],
        stream: StreamHandle,
    ) -> Result<()> {
        let graph = &job.graph;
        // These go back to the pool as soon as the work is queued, and only the same stream gets them next.
        let mut temporaries: Vec<Buffer> = Vec::new();
        let mut place = |view: &View, value| -> Result<(Span, bool)> {
            if view.is_dense() && view.stored() == graph.dtype(value) {
                return Ok((view.span, false));
            }
            temporaries.push(self.pool.allocate(graph.words(value), stream)?);
            Ok((temporaries[temporaries.len() - 1].span(), true))
        };
        let mut sources = Vec::new();
        for (input, &value) in inputs.iter().zip(&graph.inputs) {
            sources.push(match *input {
                Source::Host(words) => Input::Host(words),
                Source::Cuda(view) => {
                    let (span, is_converted) = place(view, value)?;
                    if is_converted {
                        self.convert_input(view, graph.dtype(value), span, stream)?;
                    }
                    Input::Cuda(span)
                }
            });
        }
        let places = outputs
            .iter()
            .zip(&graph.outputs)
            .map(|(view, &value)| place(view, value))
            .collect::<Result<Vec<_>>>()?;
        queue(job, &sources, places.iter().map(|&(span, _)| span), stream)?;
        for ((view, &value), (span, is_converted)) in outputs.iter().zip(&graph.outputs).zip(places) {
            if is_converted {
                let (types, count) = ([graph.dtype(value), view.stored()], view.shape.iter().product());
                self.convert(
                    Conversion { types, count, start: 0, axes: vec![(count, 1)] },
                    [span, view.span],
                    stream,
                )?;
            }
        }
        Ok(())
    }

    fn convert_input(&self, view: &View, dtype: Dtype, to: Span, stream: StreamHandle) -> Result<()> {
        let (types, start) = ([view.stored(), dtype], view.start);
        if view.dtype.bytes() < 8 || view.is_dense() {
            let count = 4 * view.span.words() / view.dtype.bytes() as usize;
            return self.convert(
                Conversion { types, count, start, axes: view.axes.clone() },
                [view.span, to],
                stream,
            );
        }
        // What lies between its elements may be beyond 32 bits, so their words are gathered first.
        let count = view.shape.iter().product();
        let axes = view.axes.iter().map(|&(length, step)| (length, 2 * step)).chain([(2, 1)]).collect();
        let words = Conversion { types: [Dtype::I32; 2], count: view.span.words(), start: 2 * start, axes };
        let dense = self.pool.allocate(2 * count, stream)?;
        self.convert(words, [view.span, dense.span()], stream)?;
        self.convert(
            Conversion { types, count, start: 0, axes: vec![(count, 1)] },
            [dense.span(), to],
            stream,
        )
    }

    fn convert(&self, conversion: Conversion, [from, to]: [Span; 2], stream: StreamHandle) -> Result<()> {
        let known = self.conversions.lock().get(&conversion);
        let job = known.map(Ok).unwrap_or_else(|| {
            let Conversion { types: [from, to], count, start, ref axes } = conversion;
            let mut builder = Builder::default();
            let all = builder
                .within("input", "an input".into(), |b| b.stored_input(&[count], to.computed(), from))?;
            let walked = builder.walk(&all, start, axes)?;
            let result = builder.stored_output(&walked, to)?;
            let job = Arc::new(self.device()?.prepare(builder.finish(&[&result])?)?);
            self.conversions.lock().insert(conversion, job.clone(), Some(&job), Self::CONVERSIONS);
            Ok::<_, Error>(job)
        })?;
        queue(&job, &[Input::Cuda(from)], [to], stream)
    }
}

/// It waits only if the graph has checks, whose words come to the host.
fn queue(
    job: &Job,
    inputs: &[Input<'_>],
    outputs: impl IntoIterator<Item = Span>,
    stream: StreamHandle,
) -> Result<()> {
    let mut outputs: Vec<_> = outputs.into_iter().map(Output::Cuda).collect();
    outputs.resize(job.graph.outputs.len(), Output::Host);
    job.graph.judge(&job.run(&Run { stream: Some(stream), ..Run::new(inputs, &outputs) })?)
}

pub(super) fn check_outputs<'a>(
    outputs: &[&'a View],
    shapes: impl Iterator<Item = &'a [usize]>,
) -> Result<()> {
    match outputs.iter().map(|view| Some(&view.shape[..]).filter(|_| view.is_dense())).eq(shapes.map(Some)) {
        true => Ok(()),
        false => Err(Error::invalid("the outputs must be row-major, and have the results' shapes")),
    }
}
