//! Every shader that the kernels can be, for other compilers to check.

use super::parity::seeded::seeded;
use crate::backend::gpu::kernels::pixels;
use crate::backend::gpu::planner::{record, variants};
use crate::backend::gpu::program::{Program, relay};
use crate::backend::gpu::target::Target;
use crate::base::error::Result;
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

    /// What the CUDA backend gives the driver.
    #[cfg(feature = "cuda")]
    pub fn ptx(&self) -> Result<String> {
        Ok(crate::backend::gpu::cuda::translate(&self.program)?.0.ptx)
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

/// Those of every variant of the benchmarks' layers and of the parity cases, and those that only wgpu's driver runs.
pub fn shaders() -> Result<Vec<Shader>> {
    let mut graphs =
        Workload::names().map(|name| Ok(Workload::named(name)?.graph)).collect::<Result<Vec<_>>>()?;
    graphs.extend(seeded()?.into_iter().map(|case| case.graph));

    let mut found: Vec<Shader> = Vec::new();
    let mut add = |program: &Program, variant: &str, default: bool, has_ptx: bool| {
        if let Some(known) = found.iter_mut().find(|known| known.program == *program) {
            known.default |= default;
            return;
        }
        let stem = format!("{}.{variant}.", program.source.name.replace('/', "_"));
        let number = found.iter().filter(|shader| shader.name.starts_with(&stem)).count();
        found.push(Shader { name: format!("{stem}{number}"), default, has_ptx, program: program.clone() });
    };
    for graph in &graphs {
        let layers = graph.optimised();
        let mut names: Vec<_> = layers.nodes.iter().flat_map(|node| variants(&layers, node, &CARD)).collect();
        names.sort_unstable();
        names.dedup();
        let choices = [Choice::Defaults].into_iter().chain(names.into_iter().map(Choice::Named));
        let software = (Choice::Defaults, Target { software: true, ..CARD });
        for (choice, target) in choices.map(|choice| (choice, CARD)).chain([software]) {
            let default = matches!(choice, Choice::Defaults) && !target.software;
            for dispatch in record(graph, &target, choice)?.dispatches() {
                add(&dispatch.program, dispatch.variant, default, true);
            }
        }
    }
    for program in pixels::programs().into_iter().chain([relay()]) {
        add(&program, "default", true, false);
    }
    Ok(found)
}

/// The text of each shader that a device with these limits runs for a benchmark's case, untuned.
pub fn shaders_of(workload: &Workload, target: &Target) -> Result<Vec<String>> {
    let recording = record(&workload.graph, target, Choice::Defaults)?;
    let programs: std::collections::HashSet<_> =
        recording.dispatches().map(|dispatch| &dispatch.program).collect();
    Ok(programs.into_iter().map(Program::wgsl).collect())
}
