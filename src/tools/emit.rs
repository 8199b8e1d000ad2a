//! Every shader that the kernels can be, for other compilers to check.

use super::parity::gradient::seeded_backward;
use super::parity::seeded::seeded;
use crate::backend::gpu::kernels::pixels;
use crate::backend::gpu::planner::{record, variants};
use crate::backend::gpu::program::{Program, relay};
use crate::backend::gpu::target::{Features, Target};
use crate::base::error::Result;
use crate::base::precision::Precision;
use crate::graph::Graph;
use crate::graph::choice::Choice;
use crate::runtime::workload::Workload;

/// A kernel's source with its constants.
#[derive(Debug)]
pub struct Shader {
    /// Its file, its variant, and a number that tells it from others with both.
    pub name: String,
    /// Whether some case runs it on a real GPU without tuning.
    pub default: bool,
    /// Whether CUDA runs it too.
    pub has_ptx: bool,
    program: Program,
}

impl Shader {
    /// The whole text.
    pub fn wgsl(&self) -> String {
        self.program.wgsl()
    }

    /// The numbers that it was made with, such as a kernel's height, by name.
    pub fn numbers(&self) -> impl Iterator<Item = (&'static str, usize)> {
        self.program.numbers()
    }

    /// What the CUDA backend gives the driver of a card of this architecture.
    #[cfg(feature = "cuda")]
    pub fn ptx(&self, architecture: u32) -> Result<String> {
        Ok(crate::backend::gpu::cuda::translate(&self.program, architecture)?.0.ptx)
    }
}

/// A card that splits no tensor.
const CARD: Target = Target {
    binding_words: 1 << 29,
    buffer_words: 1 << 30,
    threads: 1024,
    shared_bytes: 48 << 10,
    work_cap: 1e15,
    ..Target::WEBGPU
};

#[derive(Default)]
struct Found(Vec<Shader>);

impl Found {
    fn add(&mut self, program: &Program, variant: &str, default: bool, has_ptx: bool) {
        if let Some(known) = self.0.iter_mut().find(|known| known.program == *program) {
            known.default |= default;
            return;
        }
        let stem = format!("{}.{variant}.", program.source.name.replace('/', "_"));
        let number = self.0.iter().filter(|shader| shader.name.starts_with(&stem)).count();
        self.0.push(Shader { name: format!("{stem}{number}"), default, has_ptx, program: program.clone() });
    }

    fn record(&mut self, graph: &Graph, target: &Target, choice: Choice<'_>) -> Result<()> {
        let default = matches!(choice, Choice::Defaults) && !target.software;
        for dispatch in record(graph, target, choice)?.dispatches() {
            self.add(&dispatch.program, dispatch.variant, default, true);
        }
        Ok(())
    }

    fn portable() -> Result<Self> {
        let mut found = Self::default();
        for graph in graphs()? {
            let layers = graph.optimised();
            let mut names: Vec<_> =
                layers.nodes.iter().flat_map(|node| variants(&layers, node, &CARD)).collect();
            names.sort_unstable();
            names.dedup();
            found.record(&graph, &CARD, Choice::Defaults)?;
            names.into_iter().try_for_each(|name| found.record(&graph, &CARD, Choice::Named(name)))?;
            found.record(&graph, &Target { software: true, ..CARD }, Choice::Defaults)?;
        }
        for program in pixels::programs().into_iter().chain([relay()]) {
            found.add(&program, "default", true, false);
        }
        Ok(found)
    }
}

/// Those of the benchmarks and of the parity cases.
fn graphs() -> Result<Vec<Graph>> {
    let named = Workload::names().map(|name| Ok(Workload::named(name)?.graph));
    named.chain(seeded()?.into_iter().chain(seeded_backward()?).map(|case| Ok(case.graph))).collect()
}

/// Those of every variant of the benchmarks' layers and of the parity cases, and those that only wgpu's driver runs. None needs
/// an optional feature.
pub fn shaders() -> Result<Vec<Shader>> {
    Ok(Found::portable()?.0)
}

/// The same, and what a device with these features runs besides: its defaults, which for the benchmarks include those in f16, and
/// correlation on matrix units.
pub fn shaders_with(features: Features) -> Result<Vec<Shader>> {
    let (mut found, card) = (Found::portable()?, Target { features, ..CARD });
    graphs()?.iter().try_for_each(|graph| found.record(graph, &card, Choice::Defaults))?;
    for name in Workload::names() {
        let graph = Workload::named(name)?.in_precision(Precision::F16).graph;
        found.record(&graph, &card, Choice::Defaults)?;
        found.record(&graph, &card, Choice::Named("matrix"))?;
    }
    Ok(found.0)
}

/// The text of each shader that a device with these limits runs for a benchmark's case, untuned.
pub fn shaders_of(workload: &Workload, target: &Target) -> Result<Vec<String>> {
    let recording = record(&workload.graph, target, Choice::Defaults)?;
    let programs: std::collections::HashSet<_> =
        recording.dispatches().map(|dispatch| &dispatch.program).collect();
    Ok(programs.into_iter().map(Program::wgsl).collect())
}
