//! What runs a graph. An [`Engine`] compiles it once into a [`Plan`], which then runs many times.

pub(crate) mod cpu;
pub(crate) mod info;
pub(crate) mod wgpu;

use crate::error::{Error, ErrorKind, Result};
use crate::graph::{Graph, ValueInfo};
use info::DeviceInfo;

/// An opened device.
pub(crate) trait Engine: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// The kernel variants that can run some node of `graph`.
    fn variants(&self, graph: &Graph) -> Vec<String>;

    fn compile(&self, graph: &Graph, options: &Compile<'_>) -> Result<Box<dyn Plan>>;
}

/// A graph with its memory laid out and its kernels built.
pub(crate) trait Plan: Send + Sync {
    /// Replaces the content of each output, reusing its capacity. Inputs have the graph's lengths.
    fn run(&self, inputs: &[&[f32]], outputs: &mut [Vec<f32>]) -> Result<()>;

    /// Computes `times` times with as few transfers as the device allows, for benchmarks.
    fn repeat(&self, inputs: &[&[f32]], outputs: &mut [Vec<f32>], times: usize) -> Result<()> {
        (0..times).try_for_each(|_| self.run(inputs, outputs))
    }

    /// The bytes that it holds between runs.
    fn memory(&self) -> u64;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Compile<'a> {
    /// Nodes that have this variant use it instead of their default.
    pub variant: Option<&'a str>,
    /// Fills memory with NaN before each run, so that an element that no kernel wrote shows.
    pub poison: bool,
    /// The most bytes that a run may need, its outputs and weights included.
    pub budget: u64,
}

impl Compile<'_> {
    /// Refuses, before anything is allocated, a run that needs `words` besides its `constants`.
    fn afford(&self, words: u64, constants: &[ValueInfo]) -> Result<()> {
        let weights: u64 = constants.iter().map(|info| info.words() as u64).sum();
        let needed = words.saturating_add(weights).saturating_mul(4);
        if needed <= self.budget {
            return Ok(());
        }
        let budget = match self.budget {
            bytes @ ..0x10_0000 => format!("{bytes} bytes"),
            bytes => format!("{} MiB", bytes >> 20),
        };
        let share = if weights >> 18 > 0 {
            format!(" ({} MiB of it for the weights)", weights >> 18)
        } else {
            String::new()
        };
        let cause = format!("this needs {} MiB{share}, but the budget is {budget}", needed.div_ceil(1 << 20));
        Err(Error::new(ErrorKind::OutOfMemory, cause)
            .with_help("use smaller inputs, or raise the budget (--max-memory)"))
    }
}

fn out_of_memory(words: usize) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {} MiB", words.div_ceil(1 << 18)))
        .with_help("use smaller inputs, or close other programs")
}

/// Empties `output` and makes room for `words`.
fn make_room(output: &mut Vec<f32>, words: usize) -> Result<()> {
    output.clear();
    output.try_reserve_exact(words).map_err(|_| out_of_memory(words))
}
