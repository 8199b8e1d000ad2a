//! The timing of variants: each distinct layer alone, and then the whole network with the winners.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::cache::Entry;
use super::{Change, Tuning};
use crate::backend::{Engine, Plan};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::random::Random;
use crate::graph::choice::{Choice, Tuned};
use crate::graph::{Graph, Node};
use crate::runtime::Limits;
use crate::runtime::random_graph::RandomGraph;
use crate::runtime::workload::Workload;

/// A variant must take less than this share of the default's time, which noise rarely does.
const CLEARLY: f64 = 0.95;
/// The same for the winners together, of which most layers have no part.
pub(super) const CLEARLY_TOGETHER: f64 = 0.98;
/// A layer's time counts times its memory to this power, so twice the memory must save a sixth of the time.
const MEMORY_POWER: f64 = 0.25;
/// Counted to every variant, so that scratch memory, which layers share, decides nothing.
const SHARED_BYTES: f64 = 1e7;
/// One that takes this many times as long as the best so far gets no further runs.
const HOPELESS: f64 = 1.5;
/// The most runs of one plan, and the time after which no further one starts.
const RUNS: usize = 6;
const PATIENCE: Duration = Duration::from_millis(300);

pub(crate) fn search(
    engine: &dyn Engine,
    workload: &Workload,
    limits: Limits,
    progress: &dyn Fn(usize, usize),
) -> Result<(Entry, Tuning)> {
    // A network that does not fit is refused before any time is spent on it.
    let default = time_whole(engine, workload, Choice::Defaults, limits);
    if let Err(error) = &default
        && error.kind() != ErrorKind::Device
    {
        return Err(error.clone());
    }
    let (graph, mut seen) = (engine.layers(&workload.graph), HashSet::new());
    let layers: Vec<_> = (graph.nodes.iter().filter(|node| seen.insert(graph.signature(node))))
        .map(|node| (node, engine.contenders(&graph, node)))
        .filter(|(_, variants)| variants.len() > 1)
        .collect();
    let (mut variants, mut changes) = (Tuned::new(), Vec::new());
    for (done, (node, names)) in layers.iter().enumerate() {
        progress(done, layers.len());
        let layer = graph.label(node);
        let (winner, seconds) =
            race(engine, &alone(&graph, node)?, names, limits).map_err(|error| error.within(&layer))?;
        if *winner != names[0] {
            variants.insert(graph.signature(node), winner.clone());
            changes.push(Change { layer, from: names[0].clone(), to: winner.clone(), ms: 1e3 * seconds });
        }
    }
    progress(layers.len(), layers.len());

    // Alone, a layer finds its weights in the cache. So the winners must also win together.
    let together =
        (!variants.is_empty()).then(|| time_whole(engine, workload, Choice::Tuned(&variants), limits));
    // An interrupt is no verdict on a variant, and must not reach the cache as one.
    crate::base::interrupt::check()?;
    let warn =
        |error: &Error| log::warn!("the winners fail together on {}: {}", engine.info(), error.cause());
    let tuned = together.and_then(|timed| timed.inspect_err(warn).ok());
    let default = if tuned.is_some() { default.unwrap_or(f64::INFINITY) } else { default? };
    let tuned = tuned.filter(|&tuned| tuned < CLEARLY_TOGETHER * default);
    if tuned.is_none() {
        variants.clear();
        changes.clear();
    }
    let (info, best) = (engine.info(), tuned.unwrap_or(default));
    let (backend, device) = (info.backend.name(), info.name.clone());
    Ok((
        Entry { variants, flops_per_second: graph.total_cost().flops / best, brief_until: None },
        Tuning { backend, device, default_ms: 1e3 * default, tuned_ms: 1e3 * best, changes },
    ))
}

/// Seconds from host memory to host memory, once the result has been checked.
fn time_whole(engine: &dyn Engine, workload: &Workload, choice: Choice<'_>, limits: Limits) -> Result<f64> {
    let plan = workload.compile(engine, choice, limits.budget)?;
    workload.check(&workload.run(plan.as_ref())?, limits)?;
    shortest(f64::INFINITY, 10 * PATIENCE, || {
        let start = Instant::now();
        workload.run(plan.as_ref()).map(|_| start.elapsed())
    })
}

/// A layer with random operands.
pub(super) fn alone(graph: &Graph, node: &Node) -> Result<Workload> {
    let random = &mut Random::new(1);
    let mut d = RandomGraph::new(random);
    let operand = |&value| match graph.shape(value) {
        shape if graph.values[value.0].constant.is_none() => d.input(shape, 1.0),
        shape => d.weight(shape, (shape[1..].iter().product::<usize>() as f32).sqrt().recip()),
    };
    let inputs: Vec<_> = node.inputs.iter().map(operand).collect();
    let outputs = d.b.results(node.op, &inputs.iter().collect::<Vec<_>>())?;
    let mut layer =
        Workload::operator(node.op.name(), d.b.finish(&outputs.iter().collect::<Vec<_>>())?, d.inputs);
    layer.by_reference = false;
    Ok(layer.in_precision(graph.precision))
}

/// The fastest of `names` that gives the right result, and its seconds. The first is the default.
pub(super) fn race<'a>(
    engine: &dyn Engine,
    layer: &Workload,
    names: &'a [String],
    limits: Limits,
) -> Result<(&'a String, f64)> {
    let time = |plan: &dyn Plan, lead: f64| {
        let (inputs, mut outputs) = (layer.inputs(), layer.run(plan)?);
        let weight =
            (plan.memory() as f64 + layer.graph.total_cost().bytes + SHARED_BYTES).powf(MEMORY_POWER);
        let seconds = shortest(HOPELESS * lead / weight, PATIENCE, || {
            Ok(plan.measure(&inputs, &mut outputs, false)?.compute)
        })?;
        if seconds * weight < lead {
            layer.check(&outputs, limits)?;
        }
        Ok::<_, Error>((seconds, seconds * weight))
    };
    let (mut best, mut lead) = (Err(Error::unsupported("it has no variant")), f64::INFINITY);
    for name in names {
        match layer
            .compile(engine, Choice::Named(name), limits.budget)
            .and_then(|plan| time(plan.as_ref(), lead))
        {
            Ok((seconds, score)) if score < lead => {
                (best, lead) = (Ok((name, seconds)), if *name == names[0] { CLEARLY * score } else { score });
            }
            Ok(_) => {}
            Err(error) => {
                if error.kind() == ErrorKind::Device {
                    log::warn!(
                        "passing over {name} for {} on {}: {}",
                        layer.name,
                        engine.info(),
                        error.cause()
                    );
                }
                best = best.or(Err(error));
            }
        }
    }
    best
}

/// The least of a few times, in seconds. It gives up early on one above `hopeless`.
fn shortest(hopeless: f64, patience: Duration, mut time: impl FnMut() -> Result<Duration>) -> Result<f64> {
    let (start, mut least) = (Instant::now(), f64::INFINITY);
    for _ in 0..RUNS {
        least = least.min(time()?.as_secs_f64().max(1e-9));
        if least > hopeless || start.elapsed() > patience {
            break;
        }
    }
    Ok(least)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cpu::Cpu;
    use crate::backend::info::DeviceInfo;
    use crate::backend::{Compile, Timing};
    use crate::op::Op;

    /// The CPU, with variants named for the microseconds that they claim. Those of an odd time compute wrongly.
    struct Rigged(Cpu);
    struct Claim(Box<dyn Plan>, u64);

    impl Engine for Rigged {
        fn info(&self) -> &DeviceInfo {
            self.0.info()
        }

        fn layer_variants(&self, _: &Graph, _: &Node) -> Vec<String> {
            Vec::new()
        }

        fn compile(&self, graph: &Graph, options: &Compile<'_>) -> Result<Box<dyn Plan>> {
            Ok(Box::new(Claim(
                self.0.compile(graph, options)?,
                options.choice.by_layer(graph)[0].parse().unwrap(),
            )))
        }
    }

    impl Plan for Claim {
        fn run(&self, run: &crate::backend::Run<'_>, results: &mut [Vec<u32>]) -> Result<Timing> {
            self.0.run(run, results)?;
            results[0][3] = (f32::from_bits(results[0][3]) + 0.01 * (self.1 % 2) as f32).to_bits();
            Ok(Timing { compute: Duration::from_micros(self.1), ..Timing::default() })
        }

        fn memory(&self) -> u64 {
            if self.1 == 50 { 1 << 30 } else { 0 }
        }
    }

    #[test]
    fn the_fastest_right_variant_wins() {
        let graph = Graph::single(Op::ChannelNorm, &[&[1, 3, 4, 4]]).unwrap();
        let (engine, layer) = (Rigged(Cpu::open(Some(1)).unwrap()), alone(&graph, &graph.nodes[0]).unwrap());
        for (why, names, winner) in [
            ("the fastest", ["100", "80", "60"], Some("60")),
            ("the default, unless it is clearly beaten", ["100", "98", "200"], Some("100")),
            ("not at any price in memory", ["100", "50", "90"], Some("90")),
            ("never a wrong one", ["100", "11", "80"], Some("80")),
            ("not even the default", ["11", "200", "100"], Some("100")),
            ("none is right", ["11", "13", "15"], None),
        ] {
            let names = names.map(String::from);
            assert_eq!(
                race(&engine, &layer, &names, crate::DeviceOptions::new().limits())
                    .ok()
                    .map(|(name, _)| name.as_str()),
                winner,
                "{why}"
            );
        }
    }
}
