//! The most arithmetic, and the most traffic, that a device manages.

use std::time::Duration;

use crate::backend::{Compile, Engine};
use crate::base::error::Result;
use crate::graph::Graph;
use crate::graph::choice::Choice;
use crate::op::probe::Probe;
use crate::op::{Cost, Op};
use crate::runtime::workload::Workload;

/// Per second.
#[derive(Clone, Copy, Debug)]
pub(super) struct Peak {
    pub flops: f64,
    pub bytes: f64,
    /// The FLOPs of a small convolution, from which to guess how long a case would take.
    pub ordinary: f64,
}

/// A probe grows until it takes this long, which hides the cost of starting it.
const LONG_ENOUGH: Duration = Duration::from_millis(10);
/// From 256 KiB to 64 MiB.
const ROWS: [usize; 5] = [128, 512, 2048, 8192, 32_768];

impl Peak {
    /// Copies that fit a cache count too, since so do the operators' tensors.
    pub fn of(engine: &dyn Engine) -> Result<Self> {
        let flops = best_rate(engine, Probe { rounds: 64 }, |cost| cost.flops)?;
        let bytes = best_rate(engine, Probe { rounds: 0 }, |cost| cost.bytes)?;
        let small = Workload::convolution("", [1, 64, 32, 64])?;
        let plan = small.compile(engine, Choice::Defaults, u64::MAX)?;
        let time = plan.measure(&small.inputs(), &mut small.run(plan.as_ref())?, false)?.compute;
        Ok(Self { flops, bytes, ordinary: small.graph.total_cost().flops / time.as_secs_f64().max(1e-9) })
    }
}

fn best_rate(engine: &dyn Engine, probe: Probe, amount: fn(Cost) -> f64) -> Result<f64> {
    let mut best = 0.0_f64;
    for rows in ROWS {
        let graph = Graph::single(Op::Probe(probe), &[&[1, 1, rows, Probe::WIDTH]])?;
        let plan = engine.compile(&graph, &Compile::new(Choice::Defaults, u64::MAX))?;
        let (input, mut outputs, mut least) =
            (vec![0.5_f32; rows * Probe::WIDTH], [Vec::new()], Duration::MAX);
        for _ in 0..8 {
            least = least.min(plan.measure(&[&input], &mut outputs, false)?.compute);
        }
        best = best.max(amount(graph.total_cost()) / least.as_secs_f64().max(1e-9));
        if least > LONG_ENOUGH {
            break;
        }
    }
    Ok(best)
}
