//! Every shader that the kernels can be, for other compilers to check.

use crate::error::Result;
use crate::graph::choice::Choice;
use crate::kernels::program::Program;
use crate::kernels::target::Target;
use crate::kernels::{pixels, record, variants};
use crate::parity::seeded::seeded;
use crate::workload::Workload;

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

    /// What the CUDA backend gives the driver.
    #[cfg(feature = "cuda")]
    pub fn ptx(&self) -> Result<String> {
        Ok(crate::backend::cuda::translate(&self.program)?.0.ptx)
    }
}

/// Those of every variant of the benchmarks' layers and of the parity cases, and those that convert pixels.
pub fn shaders() -> Result<Vec<Shader>> {
    // A card that splits no tensor.
    let target = Target {
        binding_words: 1 << 29,
        buffer_words: 1 << 30,
        threads: 1024,
        shared_bytes: 48 << 10,
        work_cap: 1e15,
        ..Target::WEBGPU
    };
    let mut graphs =
        Workload::names().map(|name| Ok(Workload::named(name)?.graph)).collect::<Result<Vec<_>>>()?;
    graphs.extend(seeded()?.into_iter().map(|case| case.graph));

    let mut found: Vec<Shader> = Vec::new();
    for graph in graphs.iter().map(|graph| graph.optimised()) {
        let mut names: Vec<_> = graph.nodes.iter().flat_map(|node| variants(&graph, node, &target)).collect();
        names.sort_unstable();
        names.dedup();
        for choice in [Choice::Defaults].into_iter().chain(names.into_iter().map(Choice::Named)) {
            for dispatch in record(&graph, &target, choice)?.dispatches() {
                let default = matches!(choice, Choice::Defaults);
                if let Some(known) = found.iter_mut().find(|known| known.program == dispatch.program) {
                    known.default |= default;
                    continue;
                }
                let stem =
                    format!("{}.{}.", dispatch.program.source.name.replace('/', "_"), dispatch.variant);
                let number = found.iter().filter(|shader| shader.name.starts_with(&stem)).count();
                found.push(Shader {
                    name: format!("{stem}{number}"),
                    default,
                    has_ptx: true,
                    program: dispatch.program.clone(),
                });
            }
        }
    }
    found.extend(pixels::programs().into_iter().enumerate().map(|(number, program)| Shader {
        name: format!("{}.default.{number}", program.source.name.replace('/', "_")),
        default: true,
        has_ptx: false,
        program,
    }));
    Ok(found)
}
