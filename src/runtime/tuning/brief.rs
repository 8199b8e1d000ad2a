//! The tuning that a long job does unasked, in a small share of its own time.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::cache::Entry;
use super::search::{CLEARLY_TOGETHER, alone, race};
use crate::backend::{Compile, Engine, Plan};
use crate::base::error::Result;
use crate::base::interrupt::{self, within};
use crate::graph::choice::{Choice, Tuned};
use crate::graph::{Graph, Node};
use crate::runtime::Limits;
use crate::runtime::workload::Workload;

/// In a job of fewer runs, the two that measure it would take too much.
pub(crate) const FEWEST_RUNS: usize = 100;
/// Of the job's time. The promise is 5%, and a shader's compilation cannot be cut short.
const SHARE: f64 = 0.04;
/// Less would time nothing.
const LEAST_TIME: Duration = Duration::from_millis(500);
/// A rival must take less than this share of the time, since each is timed only once.
const CLEARLY_FASTER: f64 = 0.8;
const LAYERS: usize = 4;
const VARIANTS: usize = 6;

/// What to remember of `engine`, and of `rival` if that is clearly faster.
pub(crate) struct Findings {
    pub own: Entry,
    pub rival: Option<Entry>,
}

/// `None` if a job of so many runs is too short.
pub(crate) fn briefly(
    engine: &dyn Engine,
    rival: Option<&dyn Engine>,
    workload: &Workload,
    runs: usize,
    limits: Limits,
) -> Result<Option<Findings>> {
    // These plans leave their shaders and weights to the job.
    let compile = |choice: Choice<'_>| engine.compile(&workload.graph, &Compile::new(choice, limits.budget));
    let (plan, start) = (compile(Choice::Defaults)?, Instant::now());
    let (run, expected) = second_run(workload, plan.as_ref())?;
    drop(plan);
    let graph = engine.layers(&workload.graph);
    let flops = graph.total_cost().flops;
    let reused: f64 = graph
        .nodes
        .iter()
        .filter(|node| graph.is_reused(node.layer))
        .map(|node| graph.cost(node).flops)
        .sum();
    let allowed = run.mul_f64(SHARE * (1.0 - reused / flops.max(1.0)) * runs.min(1 << 30) as f64);
    let left = || allowed.saturating_sub(start.elapsed());
    if left() < LEAST_TIME {
        return Ok(None);
    }

    let is_cut_short = Cell::new(false);
    let note_the_time = || is_cut_short.set(is_cut_short.get() || interrupt::check().is_err());
    let rival = rival.and_then(|rival| {
        within(left() / 2, || {
            // One that needs longer has lost.
            let time = |plan: Box<dyn Plan>| within(4 * run, || second_run(workload, plan.as_ref()));
            let timed = workload.compile(rival, Choice::Defaults, limits.budget).and_then(time);
            note_the_time();
            timed.ok()
        })
    });
    let tuned = within(left(), || {
        let variants = within(left().saturating_sub(3 * run), || {
            let variants = winners(engine, &graph, limits);
            note_the_time();
            variants
        });
        let plan = (!variants.is_empty()).then(|| compile(Choice::Tuned(&variants)));
        let timed = plan.and_then(|plan| second_run(workload, plan.ok()?.as_ref()).ok());
        note_the_time();
        let is_better = |(time, outputs): &(Duration, Vec<_>)| {
            *time < run.mul_f64(CLEARLY_TOGETHER) && workload.agree(outputs, &expected)
        };
        timed.filter(is_better).map(|(time, _)| (variants, time))
    });
    interrupt::check()?;

    let brief_until = Some(if is_cut_short.get() { runs.saturating_mul(2) } else { usize::MAX });
    let entry = |variants, time: Duration| Entry {
        variants,
        flops_per_second: flops / time.as_secs_f64(),
        brief_until,
    };
    let (variants, best) = tuned.unwrap_or((Tuned::new(), run));
    let rival = rival.filter(|(time, _)| *time < best.mul_f64(CLEARLY_FASTER));
    Ok(Some(Findings { own: entry(variants, best), rival: rival.map(|(time, _)| entry(Tuned::new(), time)) }))
}

/// Its time, and its outputs.
fn second_run(workload: &Workload, plan: &dyn Plan) -> Result<(Duration, Vec<Vec<f32>>)> {
    workload.run(plan)?;
    let start = Instant::now();
    workload.run(plan).map(|outputs| (start.elapsed().max(Duration::from_nanos(1)), outputs))
}

/// The heaviest layers whose default is beaten, as far as the time allows.
fn winners(engine: &dyn Engine, graph: &Graph, limits: Limits) -> Tuned {
    let mut layers: HashMap<String, (&Node, f64)> = HashMap::new();
    for node in graph.nodes.iter().filter(|node| !graph.is_reused(node.layer)) {
        layers.entry(graph.signature(node)).or_insert((node, 0.0)).1 += graph.cost(node).work();
    }
    let mut layers: Vec<_> = layers.into_iter().collect();
    layers.sort_by(|(_, a), (_, b)| b.1.total_cmp(&a.1).then(a.0.layer.cmp(&b.0.layer)));
    let contests = layers
        .into_iter()
        .map(|(signature, (node, _))| (signature, node, plausible(engine.contenders(graph, node))));
    let winner = |(signature, node, names): (String, &Node, Vec<String>)| {
        let layer = interrupt::check().and_then(|()| alone(graph, node)).ok()?;
        let (winner, _) = race(engine, &layer, &names, limits).ok()?;
        (*winner != names[0]).then(|| (signature, winner.clone()))
    };
    contests.filter(|(.., names)| names.len() > 1).take(LAYERS).filter_map(winner).collect()
}

/// The first two of each method, such as `tiled`. Within a method, variants come likeliest first.
fn plausible(mut names: Vec<String>) -> Vec<String> {
    let mut counts: HashMap<String, usize> = HashMap::new();
    names.retain(|name| {
        let method =
            name.split('-').take_while(|word| !word.starts_with(|c: char| c.is_ascii_digit())).collect();
        *counts.entry(method).and_modify(|count| *count += 1).or_insert(1) <= 2
    });
    names.truncate(VARIANTS);
    names
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::backend::cpu::Cpu;
    use crate::backend::info::{DeviceInfo, DeviceKind};
    use crate::backend::{Run, Timing};
    use crate::runtime::DeviceOptions;
    use crate::runtime::fallback::{Candidate, Fallback};
    use crate::runtime::tuning::cache::Cache;

    /// The CPU under another name, which rests before each run.
    struct Sluggish<T>(T, DeviceInfo);

    impl Engine for Sluggish<Cpu> {
        fn info(&self) -> &DeviceInfo {
            &self.1
        }

        fn layer_variants(&self, _: &Graph, _: &Node) -> Vec<String> {
            Vec::new()
        }

        fn compile(&self, graph: &Graph, options: &Compile<'_>) -> Result<Box<dyn Plan>> {
            Ok(Box::new(Sluggish(self.0.compile(graph, options)?, self.1.clone())))
        }
    }

    impl Plan for Sluggish<Box<dyn Plan>> {
        fn run(&self, run: &Run<'_>, results: &mut [Vec<u32>]) -> Result<Timing> {
            std::thread::sleep(Duration::from_millis(200));
            self.0.run(run, results)
        }

        fn memory(&self) -> u64 {
            0
        }
    }

    #[test]
    fn only_an_integrated_gpu_is_held_against_the_cpu() {
        let workload = || Workload::convolution("", [1, 2, 4, 4]);
        for (kind, winner) in
            [(DeviceKind::Integrated, DeviceKind::Cpu), (DeviceKind::Discrete, DeviceKind::Discrete)]
        {
            let (folder, cpu) = (tempfile::tempdir().unwrap(), || Cpu::open(Some(1)).unwrap());
            let info = DeviceInfo { kind, name: "sluggish".into(), ..Cpu::describe() };
            let gpu: Candidate = (info.clone(), Box::new(move || Ok(Arc::new(Sluggish(cpu(), info)) as _)));
            let fallback = Fallback::of(
                Arc::new(cpu()),
                [gpu].into_iter(),
                &DeviceOptions::new().cache_dir(folder.path()),
            );
            let graph = workload().unwrap().graph;
            // A job that has no time to spare for layers leaves that to a longer one.
            fallback.tune_briefly(&graph, 120, workload).unwrap();
            let until = || {
                Cache::new(Some(folder.path().into()))
                    .find(fallback.best(&[]).as_ref(), &graph)
                    .and_then(|entry| entry.brief_until)
            };
            assert_ne!(until(), Some(usize::MAX));
            fallback.tune_briefly(&graph, 100_000, workload).unwrap();
            assert_eq!(until(), Some(usize::MAX));
            assert_eq!(fallback.for_network(&graph).info().kind, winner);
        }
    }

    #[test]
    fn two_variants_of_each_method_are_plausible() {
        let all = "winograd matrix-64x64 matrix-96x64 matrix-32x64 tiled-64x64 tiled-64x64-short tiled-32x64 split-depth direct";
        let names = plausible(all.split(' ').map(String::from).collect());
        assert_eq!(
            names.join(" "),
            "winograd matrix-64x64 matrix-96x64 tiled-64x64 tiled-64x64-short split-depth"
        );
    }
}
