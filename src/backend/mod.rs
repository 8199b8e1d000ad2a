//! What runs a graph. An [`Engine`] compiles it once into a [`Plan`], which then runs many times.

pub(crate) mod cpu;
pub(crate) mod gpu;
pub(crate) mod info;
pub(crate) mod reference;

use std::any::Any;
use std::time::Duration;

use crate::base::error::Result;
use crate::base::memory;
use crate::graph::choice::Choice;
use crate::graph::{Graph, Node, ValueInfo};
use info::DeviceInfo;

/// An opened device.
pub(crate) trait Engine: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// `None` for a GPU.
    fn threads(&self) -> Option<usize> {
        None
    }

    /// The kernel variants that can run a node of an optimised graph, its default first.
    fn layer_variants(&self, graph: &Graph, node: &Node) -> Vec<String>;

    /// Those of [`Engine::layer_variants`] that could be the fastest.
    fn contenders(&self, graph: &Graph, node: &Node) -> Vec<String> {
        self.layer_variants(graph, node)
    }

    /// The kernel variants that can run some node of `graph`.
    fn variants(&self, graph: &Graph) -> Vec<String> {
        let (graph, mut names) = (graph.optimised(), Vec::new());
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
pub(crate) trait Plan: Any + Send + Sync {
    /// Replaces the content of each output, reusing its capacity. Inputs have the graph's lengths.
    fn run(&self, inputs: &[&[f32]], outputs: &mut [Vec<f32>]) -> Result<()>;

    /// A run that is timed. On a GPU it takes longer than a plain one, the more so `by_layer`.
    fn measure(&self, inputs: &[&[f32]], outputs: &mut [Vec<f32>], by_layer: bool) -> Result<Timing>;

    /// The bytes that it holds between runs, its weights included.
    fn memory(&self) -> u64;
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
fn make_room(output: &mut Vec<f32>, words: usize) -> Result<()> {
    output.clear();
    memory::reserve(output, words)
}
