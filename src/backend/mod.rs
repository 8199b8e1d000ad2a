//! What runs a graph. An [`Engine`] compiles it once into a [`Plan`], which then runs many times.

pub(crate) mod cpu;
pub(crate) mod gpu;
pub(crate) mod info;
pub(crate) mod reference;
mod reuse;

use std::mem::take;
use std::time::Duration;

use bytemuck::{Pod, cast_slice, cast_vec};

use crate::base::error::{Error, Result};
use crate::base::precision::Precision;
use crate::base::{interrupt, memory};
use crate::graph::choice::Choice;
use crate::graph::{Graph, Node, ValueInfo};
use crate::media::Size;
#[cfg(feature = "cuda")]
use gpu::cuda;
use gpu::wgpu::port::{Picture, Port};
use info::DeviceInfo;

/// An opened device.
pub(crate) trait Engine: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// `None` for a GPU.
    fn threads(&self) -> Option<usize> {
        None
    }

    /// `None` for the CPU.
    #[cfg_attr(not(feature = "onnx"), allow(dead_code))]
    fn driver(&self) -> Option<&dyn gpu::Driver> {
        None
    }

    /// What it computes a graph in.
    fn precision(&self, _: &Graph) -> Precision {
        Precision::F32
    }

    /// Gives up some of a GPU's optional features for all later plans, and names them. `None` if it has none left.
    fn forgo_features(&self) -> Option<&'static str> {
        None
    }

    /// The optimised graph whose nodes a plan's [layers](Node::layer) are.
    fn layers(&self, graph: &Graph) -> Graph {
        graph.optimised()
    }

    /// The kernel variants that can run a node of an optimised graph, its default first.
    fn layer_variants(&self, graph: &Graph, node: &Node) -> Vec<String>;

    /// Those of [`Engine::layer_variants`] that could be the fastest.
    fn contenders(&self, graph: &Graph, node: &Node) -> Vec<String> {
        self.layer_variants(graph, node)
    }

    /// The kernel variants that can run some node of `graph`.
    fn variants(&self, graph: &Graph) -> Vec<String> {
        let (graph, mut names) = (self.layers(graph), Vec::new());
        for name in graph.nodes.iter().flat_map(|node| self.layer_variants(&graph, node)) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    /// The text of the shaders that a plan would run.
    fn shaders(&self, _: &Graph, _: Choice<'_>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn compile(&self, graph: &Graph, options: &Compile<'_>) -> Result<Box<dyn Plan>>;
}

/// A graph with its memory laid out and its kernels built.
pub(crate) trait Plan: Send + Sync {
    /// Replaces each of `results` with what comes to the host of that output, reusing its capacity.
    fn run(&self, run: &Run<'_>, results: &mut [Vec<u32>]) -> Result<Timing>;

    /// The bytes that it holds between runs, its weights included.
    fn memory(&self) -> u64;

    /// The kernels that a run starts on a GPU, and the copies between them.
    #[cfg_attr(not(feature = "onnx"), allow(dead_code))]
    fn dispatches(&self) -> usize {
        0
    }
}

/// One run of a plan. Its operands are 32-bit words, whose shapes and types are the graph's.
///
/// Any plan takes host memory, and a GPU's also takes that GPU's memory. What one run leaves there, another can take.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub inputs: &'a [Input<'a>],
    pub outputs: &'a [Output],
    /// Judges what has come to the host. If it refuses, the run fails, and has written to no [`Port`].
    pub accept: &'a dyn Fn(&[Vec<u32>]) -> Result<()>,
    /// Asked before each submission to wgpu, which is how a run is cancelled from another thread.
    pub permit: &'a dyn Fn() -> Result<()>,
    /// The caller's stream. A run on it that brings nothing to the host returns as soon as its work is queued.
    #[cfg(feature = "cuda")]
    pub stream: Option<cuda::StreamHandle>,
    /// Whether it is timed, and if so, whether by layer. On a GPU, each makes it slower.
    pub timed: Option<bool>,
}

/// Where a run finds an input.
#[derive(Clone, Copy)]
pub(crate) enum Input<'a> {
    Host(&'a [u32]),
    /// From the buffer's start: the words themselves, or a picture to convert.
    Wgpu(&'a wgpu::Buffer, Option<Picture>),
    #[cfg(feature = "cuda")]
    Cuda(cuda::Span),
}

/// Where a run leaves an output.
#[derive(Clone)]
pub(crate) enum Output {
    Host,
    /// In each of the ports. Of `flow`, which has that size, the largest motion also comes to the host.
    Wgpu {
        ports: Vec<Port>,
        flow: Option<Size>,
    },
    /// It overlaps no other operand.
    #[cfg(feature = "cuda")]
    Cuda(cuda::Span),
}

impl<'a> Run<'a> {
    pub fn new(inputs: &'a [Input<'a>], outputs: &'a [Output]) -> Self {
        Self {
            inputs,
            outputs,
            accept: &|_| Ok(()),
            permit: &interrupt::check,
            #[cfg(feature = "cuda")]
            stream: None,
            timed: None,
        }
    }

    /// For a plan that has only host memory.
    fn host_inputs(&self) -> Result<Vec<&'a [u32]>> {
        let on_host = |input: &Input<'a>| if let Input::Host(words) = *input { Some(words) } else { None };
        let inputs: Option<_> = self.inputs.iter().map(on_host).collect();
        inputs
            .filter(|_| self.outputs.iter().all(|output| matches!(output, Output::Host)))
            .ok_or_else(elsewhere)
    }
}

fn elsewhere() -> Error {
    Error::invalid("an operand is in another device's memory")
}

/// What host memory may hold a run's words as.
pub(crate) trait Word: Pod {}

impl Word for u32 {}
impl Word for f32 {}

/// Runs from host memory to host memory.
impl dyn Plan + '_ {
    pub fn run_on_host<T: Word>(&self, inputs: &[&[T]], outputs: &mut [Vec<T>]) -> Result<()> {
        self.on_host(inputs, outputs, None).map(drop)
    }

    pub fn measure<T: Word>(
        &self,
        inputs: &[&[T]],
        outputs: &mut [Vec<T>],
        by_layer: bool,
    ) -> Result<Timing> {
        self.on_host(inputs, outputs, Some(by_layer))
    }

    fn on_host<T: Word>(
        &self,
        inputs: &[&[T]],
        outputs: &mut [Vec<T>],
        timed: Option<bool>,
    ) -> Result<Timing> {
        let inputs: Vec<_> = inputs.iter().map(|input| Input::Host(cast_slice(input))).collect();
        let mut results: Vec<_> = outputs.iter_mut().map(|output| cast_vec(take(output))).collect();
        let timing =
            self.run(&Run { timed, ..Run::new(&inputs, &vec![Output::Host; outputs.len()]) }, &mut results);
        outputs.iter_mut().zip(results).for_each(|(output, words)| *output = cast_vec(words));
        timing
    }
}

/// Where one run's time went.
#[derive(Clone, Debug, Default)]
pub(crate) struct Timing {
    /// To the device and back. `None` if it computes in host memory.
    pub transfer: Option<Duration>,
    pub compute: Duration,
    /// By [layer](Node::layer), if that was asked for.
    pub layers: Vec<Duration>,
    /// Whether `compute` is from a GPU's timestamps rather than the host's clock.
    pub timestamps: bool,
}

impl Timing {
    fn add(&mut self, layer: Option<usize>, time: Duration) {
        self.compute += time;
        if let Some(layer) = layer {
            self.layers.resize(self.layers.len().max(layer + 1), Duration::ZERO);
            self.layers[layer] += time;
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Compile<'a> {
    pub choice: Choice<'a>,
    /// Fills memory with NaN before each run, so that an element that no kernel wrote shows.
    pub poison: bool,
    /// The most bytes that a run may need, its outputs and weights included.
    pub budget: u64,
    /// The bytes of that which the caller holds, such as the inputs.
    pub beside: u64,
}

impl<'a> Compile<'a> {
    pub fn new(choice: Choice<'a>, budget: u64) -> Self {
        Self { choice, poison: false, budget, beside: 0 }
    }

    /// Refuses, before anything is allocated, a run that needs `words` besides its `constants`.
    fn afford(&self, words: u64, constants: &[ValueInfo]) -> Result<()> {
        let weights: u64 = constants.iter().map(|info| info.words() as u64).sum();
        // While a weight is packed, it is there twice, and the run's own memory is not in use yet.
        let largest =
            constants.iter().map(|info| info.shape.iter().product::<usize>() as u64).max().unwrap_or(0);
        let needed = words.max(largest).saturating_add(weights).saturating_mul(4).saturating_add(self.beside);
        if needed <= self.budget {
            return Ok(());
        }
        let share = if weights >> 18 > 0 {
            format!(" ({} MiB of it for the weights)", weights >> 18)
        } else {
            String::new()
        };
        Err(memory::over_budget(format_args!("{} MiB{share}", needed.div_ceil(1 << 20)), self.budget))
    }

    /// The bytes that are free while `constants` are loaded.
    fn room_beside(&self, constants: &[ValueInfo]) -> u64 {
        let weights: u64 = constants.iter().map(|info| 4 * info.words() as u64).sum();
        self.budget.saturating_sub(self.beside).saturating_sub(weights)
    }
}

/// Empties `output` and makes room for `words`.
fn make_room(output: &mut Vec<u32>, words: usize) -> Result<()> {
    output.clear();
    memory::reserve(output, words)
}
