//! Every shader that the kernels can be, for other compilers to check.

use crate::error::Result;
use crate::graph::choice::Choice;
use crate::kernels::program::Program;
use crate::kernels::target::Target;
use crate::kernels::{record, variants};
use crate::parity::seeded::seeded;
use crate::workload::Workload;

/// A kernel's source with its constants.
#[derive(Debug)]
pub struct Shader {
    /// Its file, its variant, and a number that tells it from others with both.
    pub name: String,
    /// The whole text.
    pub wgsl: String,
    /// Whether some case runs it on a real GPU without tuning.
    pub default: bool,
}

/// Those of every variant of the benchmarks' layers and of the parity cases.
pub fn shaders() -> Result<Vec<Shader>> {
    // A card that splits no tensor.
    let target = Target {
        binding_words: 1 << 29,
        buffer_words: 1 << 30,
        threads: 1024,
        work_cap: 1e15,
        ..Target::WEBGPU
    };
    let mut graphs =
        Workload::names().map(|name| Ok(Workload::named(name)?.graph)).collect::<Result<Vec<_>>>()?;
    graphs.extend(seeded()?.into_iter().map(|case| case.graph));

    let mut found: Vec<(Program, Shader)> = Vec::new();
    for graph in graphs.iter().map(|graph| graph.optimised()) {
        let mut names: Vec<_> = graph.nodes.iter().flat_map(|node| variants(&graph, node, &target)).collect();
        names.sort_unstable();
        names.dedup();
        for choice in [Choice::Defaults].into_iter().chain(names.into_iter().map(Choice::Named)) {
            for dispatch in record(&graph, &target, choice)?.dispatches() {
                let default = matches!(choice, Choice::Defaults);
                if let Some((_, known)) = found.iter_mut().find(|(program, _)| *program == dispatch.program) {
                    known.default |= default;
                    continue;
                }
                let stem =
                    format!("{}.{}.", dispatch.program.source.name.replace('/', "_"), dispatch.variant);
                let number = found.iter().filter(|(_, shader)| shader.name.starts_with(&stem)).count();
                let shader =
                    Shader { name: format!("{stem}{number}"), wgsl: dispatch.program.wgsl(), default };
                found.push((dispatch.program.clone(), shader));
            }
        }
    }
    Ok(found.into_iter().map(|(_, shader)| shader).collect())
}
