//! Runs a graph on threads, with kernels that are generic over the SIMD width.
//!
//! Whatever a kernel calls is `#[inline(always)]`: only then is it compiled for the instruction set
//! that was dispatched to.

mod activation;
mod attention;
mod bins;
mod builtin;
mod channels_last;
mod conv;
mod conv_1x1;
mod correlation;
mod deform;
mod deform_gemm;
mod dot_attention;
mod elementary;
mod finish;
mod function;
mod gemm;
mod gradient;
mod indexing;
mod kernel;
mod lookup;
mod moments;
mod norm;
mod pages;
mod plan;
mod pointwise;
mod probe;
mod raft;
mod reduce;
mod repack;
mod roi_align;
mod row;
mod rows;
mod sepconv;
mod stencil;
mod stereo;
mod taps;
mod thread_pool;
mod top_k;
mod transpose;
mod typed;
mod upfirdn;
mod vector;
mod warp;
mod window;
mod winograd;

use std::sync::Arc;

use fearless_simd::Level;

use super::info::{Backend, DeviceInfo, DeviceKind};
use super::{Compile, Engine, Plan};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::graph::choice::pick;
use crate::graph::{Graph, Node};
use crate::op::Op;
use crate::op::fused::Fused;
use crate::op::layout::{Blocks, Layout};
use crate::op::packing::{Order, Packing};
use crate::op::tensor_ops::TensorOp;
use crate::op::winograd::Winograd;
use kernel::{Machine, Step};
use plan::CpuPlan;
use thread_pool::ThreadPool;
use winograd::weights::Form;

pub(crate) struct Cpu {
    info: DeviceInfo,
    pool: Arc<ThreadPool>,
}

/// The instruction sets that this processor has, best first.
fn instruction_sets() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    let sets = [
        ("avx512", best.as_avx512().map(Level::Avx512)),
        ("avx2", best.as_avx2().map(Level::Avx2)),
        ("sse4.2", best.as_sse4_2().map(Level::Sse4_2)),
        ("baseline", Some(Level::baseline())),
    ];
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
    let sets = [(if cfg!(target_arch = "aarch64") { "neon" } else { "baseline" }, Some(best))];
    sets.into_iter().filter_map(|(name, level)| Some((name, level?))).collect()
}

impl Cpu {
    pub fn describe() -> DeviceInfo {
        let mut system = sysinfo::System::new();
        system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
        let brand = system.cpus().first().map(|cpu| cpu.brand().trim()).filter(|brand| !brand.is_empty());
        DeviceInfo {
            slot: None,
            name: brand.unwrap_or("CPU").to_owned(),
            backend: Backend::Cpu,
            kind: DeviceKind::Cpu,
            driver: instruction_sets()[0].0.to_owned(),
        }
    }

    /// By default there is a thread for each physical core that the process may use: a second one on
    /// the same core only competes for its arithmetic units and cache.
    pub fn open(threads: Option<usize>) -> Result<Self> {
        let threads = threads.unwrap_or_else(|| {
            let allowed = std::thread::available_parallelism().map_or(1, usize::from);
            allowed.min(sysinfo::System::physical_core_count().unwrap_or(allowed).max(2))
        });
        Ok(Self { info: Self::describe(), pool: Arc::new(ThreadPool::new(threads)?) })
    }

    /// A variant is an instruction set, and after a dash the method where a node has several.
    fn parse<'a>(&self, variant: &'a str) -> (Machine, &'a str) {
        let (set, method) = variant.split_once('-').unwrap_or((variant, ""));
        let sets = instruction_sets();
        let level = sets.iter().find(|(name, _)| *name == set).unwrap_or(&sets[0]).1;
        (Machine::new(level, self.pool.threads()), method)
    }

    fn names(&self, graph: &Graph, node: &Node, set: &str) -> Vec<String> {
        match &methods(graph, node, self.parse(set).0)[..] {
            [] => vec![set.to_owned()],
            methods => methods.iter().map(|method| format!("{set}-{method}")).collect(),
        }
    }

    /// The variant that computes convolutions as they are defined.
    pub fn plain_variant(&self) -> String {
        format!("{}-direct", self.info.driver)
    }
}

impl Engine for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn threads(&self) -> Option<usize> {
        Some(self.pool.threads())
    }

    fn layers(&self, graph: &Graph) -> Graph {
        graph.optimised_with_channels_last()
    }

    fn layer_variants(&self, graph: &Graph, node: &Node) -> Vec<String> {
        instruction_sets().iter().flat_map(|(set, _)| self.names(graph, node, set)).collect()
    }

    fn contenders(&self, graph: &Graph, node: &Node) -> Vec<String> {
        self.names(graph, node, &self.info.driver)
    }

    fn compile(&self, graph: &Graph, options: &Compile<'_>) -> Result<Box<dyn Plan>> {
        let graph = self.layers(graph);
        let variants: Vec<_> = options.choice.by_layer(&graph).iter().map(|name| self.parse(name)).collect();
        let graph = graph.with_layouts(|node| {
            let (machine, wanted) = variants[node.layer];
            layouts(&graph, node, machine, pick(&methods(&graph, node, machine), wanted))
        });
        let steps = graph.nodes.iter().map(|node| step(&graph, node, variants[node.layer].0)).collect();
        Ok(Box::new(CpuPlan::new(&graph, steps, self.pool.clone(), options)?))
    }
}

/// The ways to compute a node, its default first. There are none where there is no choice.
fn methods(graph: &Graph, node: &Node, machine: Machine) -> Vec<&'static str> {
    let inputs = graph.shapes(&node.inputs);
    match node.op {
        op if op.is_left_out() => Vec::new(),
        Op::ChannelsLast(op) => channels_last::methods(graph, node, op, machine),
        Op::Conv(op) => Winograd::of(op.geometry(inputs[0], inputs[1], graph.shape(node.outputs[0])))
            .map_or_else(|| vec!["direct"], |form| winograd::method::ranked(&form, false, machine)),
        Op::WeightGradient(op) => match Form::of(op, &inputs) {
            Some(form) if form.pays(machine) => vec!["winograd", "direct"],
            Some(_) => vec!["direct", "winograd"],
            None => vec!["direct"],
        },
        // With this few outputs, a GEMM tile would be nearly empty.
        Op::DeformConv(op) if op.geometry(&inputs).group_outputs <= 4 => vec!["planar", "gemm"],
        Op::DeformConv(_) => vec!["gemm", "planar"],
        _ => Vec::new(),
    }
}

/// The inputs that a node's kernel wants repacked. [`step`] tells the method from them.
fn layouts(graph: &Graph, node: &Node, machine: Machine, method: &str) -> Vec<(usize, Layout)> {
    let inputs = graph.shapes(&node.inputs);
    match node.op {
        op if op.is_left_out() => Vec::new(),
        Op::ChannelsLast(op) => channels_last::layouts(graph, node, op, machine, method),
        // Any other weight is quicker to copy block by block, as it is used.
        Op::TensorOp(TensorOp::MatMul) | Op::Fused(Fused::Linear(_))
            if inputs[1][0] == 1 && graph.values[node.inputs[1].0].constant.is_some() =>
        {
            vec![(1, Layout::Packed(gemm::packing(inputs[1][2], machine)))]
        }
        Op::Conv(op) => {
            let gemm = op.geometry(inputs[0], inputs[1], graph.shape(node.outputs[0]));
            let packing = match Winograd::of(gemm).filter(|_| method != "direct") {
                Some(form) => winograd::method::packing(&form, method == "winograd-lean", machine),
                None => conv::packing(&gemm, machine),
            };
            vec![(1, Layout::Packed(packing))]
        }
        Op::WeightGradient(op) if method == "winograd" => {
            Form::of(op, &inputs).map_or_else(Vec::new, |form| form.layouts(machine))
        }
        Op::Lookup(_) => lookup::layouts(inputs[0][1], machine),
        Op::RoiAlign(_) => {
            vec![(0, Layout::Channels(Blocks { segment: inputs[0][1], lanes: machine.lanes }))]
        }
        Op::DeformConv(op) if method == "gemm" => {
            let filter = deform_gemm::filter(&op.geometry(&inputs), machine);
            vec![(0, Layout::Channels(filter.blocks)), (op.weight_index(), Layout::Filter(filter))]
        }
        _ => Vec::new(),
    }
}

fn step(graph: &Graph, node: &Node, machine: Machine) -> Step {
    let inputs = graph.shapes(&node.inputs);
    let output = graph.shape(node.outputs[0]);
    let is_packed = || graph.values[node.inputs[1].0].layout != Layout::RowMajor;
    match &node.op {
        op if op.is_left_out() => unreachable!("no graph can be built with it"),
        Op::Correlation(op) => correlation::step(op.geometry(inputs[0], output), machine),
        Op::SpatialCorrelation(op) => correlation::step(op.geometry(inputs[0], output), machine),
        Op::Resample2d(op) => warp::resample2d(*op, inputs[0], output, machine),
        Op::GridSample(op) => warp::grid_sample(*op, inputs[0], output, machine),
        Op::ChannelNorm => norm::step(inputs[0], machine),
        Op::DeformSample(op) => deform::sample(op.geometry(&inputs), machine),
        Op::DeformConv(op) => match graph.values[node.inputs[op.weight_index()].0].layout {
            Layout::Filter(filter) => deform_gemm::step(op.geometry(&inputs), filter, machine),
            _ => deform::convolve(op.geometry(&inputs), machine),
        },
        Op::Conv(op) => {
            let gemm = op.geometry(inputs[0], inputs[1], output);
            match (Winograd::of(gemm), graph.values[node.inputs[1].0].layout) {
                (Some(form), Layout::Packed(Packing { order, .. })) if order != Order::Plain => {
                    winograd::step(form, matches!(order, Order::Taps { .. }), false, machine)
                }
                _ => conv_1x1::step(gemm, machine).unwrap_or_else(|| conv::step(gemm, machine)),
            }
        }
        Op::Probe(probe) => probe::step(*probe, output, machine),
        Op::Gradient(op) => gradient::step(*op, &inputs, machine),
        Op::WeightGradient(op) => match (Form::of(*op, &inputs), graph.values[node.inputs[0].0].layout) {
            (Some(form), Layout::Channels(_)) => form.step(machine),
            _ => gradient::weights::step(*op, &inputs, machine),
        },
        Op::ConvPass(_) | Op::Spread(_) | Op::Widen => unreachable!("only a GPU's planner inserts them"),
        Op::Pointwise(op) => pointwise::step(*op, &inputs, output, machine),
        Op::Taps(op) => taps::step(op.max, op.fill, &inputs, machine),
        Op::RoiAlign(op) => roi_align::step(*op, inputs[0], output, machine),
        Op::DeformAttention => attention::step(attention::Pass::Output, &inputs, machine),
        Op::Sepconv(of) => sepconv::step(*of, &inputs, machine),
        Op::StereoLookup(radius, of) => stereo::step(*radius, *of, inputs[0], machine),
        Op::Upfirdn2d(op) => upfirdn::step(*op, &inputs, output, machine),
        Op::Bins(op) => bins::step(*op, &inputs, machine),
        Op::Composite(_) => unreachable!("the builder makes other nodes of it"),
        &Op::TensorOp(op) => match (op, graph.dtype(node.inputs[0])) {
            (TensorOp::Strided(walk), _) => {
                transpose::step(walk, machine).unwrap_or_else(|| indexing::strided(walk, machine))
            }
            (TensorOp::TopK(op), dtype) => top_k::step(op, dtype, inputs[0], machine),
            (TensorOp::Merge(_), _) => unreachable!("only a GPU's planner inserts it"),
            (TensorOp::Gather, _) => indexing::gather(&inputs, machine),
            (TensorOp::Scatter(reduction), dtype) => indexing::scatter(reduction, dtype, &inputs, machine),
            (TensorOp::Reduce(reduction, run), Dtype::F32) => {
                reduce::step(reduction, run, inputs[0], machine)
            }
            (TensorOp::Reduce(reduction, run), _) => typed::reduce(reduction, run, inputs[0], machine),
            (TensorOp::MatMul, _) => gemm::matmul(&inputs, None, is_packed(), machine),
            (TensorOp::Typed(function), dtype) => typed::pointwise(function, dtype, &inputs, output, machine),
            (TensorOp::Convert(to), from) => typed::conversion([from, to], output, machine),
        },
        &Op::Fused(op) => match op {
            Fused::Linear(epilogue) => gemm::matmul(&inputs, Some(epilogue), is_packed(), machine),
            Fused::LayerNorm(length, _) | Fused::Softmax(length, _) => {
                rows::step(op, length, output, machine)
            }
            Fused::Attention(op) => dot_attention::step(op, machine),
        },
        Op::ChannelsLast(op) => channels_last::step(graph, node, *op, machine),
        Op::Moments(epsilon) => moments::step(*epsilon, inputs[0], machine),
        Op::Lookup(op) => lookup::step(*op, &inputs, machine),
        Op::Pyramid(levels) => raft::pyramid(*levels, inputs[0], machine),
        Op::ConvexUpsample(factor) => raft::convex_upsample(*factor, inputs[0], machine),
        Op::Concat(_) | Op::View(_) => unreachable!("they have become views"),
        Op::Builtin(op) => builtin::step(*op, inputs[0], output, machine),
        Op::Repack(layout) => repack::step(*layout, output, machine),
    }
}
