//! The layers of images whose [channels are last](crate::op::channels_last). Their vectors lie along the channels, so small maps
//! fill them as well as large ones do.

mod concat;
mod depthwise;
mod taps;

use super::gemm::source::Source;
use super::gemm::{Product, panel_width};
use super::kernel::{Machine, Step};
use super::winograd;
use crate::graph::{Graph, Node};
use crate::op::channels_last::{ChannelsLast, is_depthwise};
use crate::op::conv::Gemm;
use crate::op::fused::Epilogue;
use crate::op::layout::Layout;
use crate::op::packing::{Order, Packing};
use crate::op::winograd::Winograd;

/// The inputs' shapes with their channels second, and the convolution if it is one.
fn planar(graph: &Graph, node: &Node, op: ChannelsLast) -> (Vec<Vec<usize>>, Option<Gemm>) {
    let inputs = op.planar(&graph.shapes(&node.inputs));
    let gemm = match (op, graph.shape(node.outputs[0])) {
        (ChannelsLast::Conv(op), &[n, h, w, c]) => Some(op.geometry(&inputs[0], &inputs[1], &[n, c, h, w])),
        _ => None,
    };
    (inputs, gemm)
}

fn form(gemm: Option<Gemm>) -> Option<Winograd> {
    Winograd::of(gemm.filter(|gemm| !is_depthwise(gemm))?)
}

/// See [`super::methods`].
pub(super) fn methods(graph: &Graph, node: &Node, op: ChannelsLast, machine: Machine) -> Vec<&'static str> {
    let gemm = planar(graph, node, op).1;
    let direct = || gemm.iter().map(|_| "direct").collect();
    form(gemm).map_or_else(direct, |form| winograd::method::ranked(&form, true, machine))
}

/// See [`super::layouts`].
pub(super) fn layouts(
    graph: &Graph,
    node: &Node,
    op: ChannelsLast,
    machine: Machine,
    method: &str,
) -> Vec<(usize, Layout)> {
    let (inputs, gemm) = planar(graph, node, op);
    let by_tap = |groups, tile| Packing { groups, tile, phases: None, order: Order::Pixels };
    let (input, packing) = match (op, gemm, form(gemm).filter(|_| method != "direct")) {
        (_, _, Some(form)) => (1, winograd::method::packing(&form, method == "winograd-lean", machine)),
        (_, Some(gemm), _) if is_depthwise(&gemm) => (1, by_tap(1, gemm.op.groups)),
        (_, Some(gemm), _) => (1, by_tap(gemm.op.groups, panel_width(gemm.group_outputs, machine.lanes))),
        (ChannelsLast::DeformConv(op, _), ..) => {
            let geometry = op.geometry(&inputs.iter().map(Vec::as_slice).collect::<Vec<_>>());
            (op.weight_index(), by_tap(geometry.groups, panel_width(geometry.group_outputs, machine.lanes)))
        }
        _ => return Vec::new(),
    };
    vec![(input, Layout::Packed(packing))]
}

pub(super) fn step(graph: &Graph, node: &Node, op: ChannelsLast, machine: Machine) -> Step {
    let (inputs, gemm) = planar(graph, node, op);
    let inputs: Vec<&[usize]> = inputs.iter().map(Vec::as_slice).collect();
    match op {
        ChannelsLast::Conv(_) => {
            let gemm = gemm.expect("it is a convolution");
            match (form(Some(gemm)), graph.values[node.inputs[1].0].layout) {
                (Some(form), Layout::Packed(Packing { order, .. })) if order != Order::Pixels => {
                    winograd::step(form, matches!(order, Order::Taps { .. }), true, machine)
                }
                _ if is_depthwise(&gemm) => depthwise::step(gemm, machine),
                _ => convolution(gemm).step(machine),
            }
        }
        ChannelsLast::DeformConv(op, activation) => {
            let geometry = op.geometry(&inputs);
            let product = Product {
                source: Source::Samples(geometry),
                matrices: geometry.groups,
                rows: geometry.sampling.batch * geometry.sampling.out_pixels(),
                depth: geometry.sampling.taps() * geometry.group_channels,
                columns: geometry.group_outputs,
                weight: op.weight_index(),
                bias: op.biased.then(|| op.weight_index() + 1),
                is_packed: true,
                are_groups: true,
                epilogue: Epilogue { activation, residual: None },
            };
            product.step(machine)
        }
        ChannelsLast::Taps(op) => taps::step(op, &inputs, machine),
        ChannelsLast::Concat => concat::step(&inputs, machine),
    }
}

fn convolution(gemm @ Gemm { op, y, x, .. }: Gemm) -> Product {
    let is_pointwise = [y, x].iter().all(|a| (a.kernel, a.stride, a.origin, a.out) == (1, 1, 0, a.size));
    Product {
        source: if is_pointwise && op.groups == 1 { Source::Rows } else { Source::Windows(gemm) },
        matrices: op.groups,
        rows: gemm.batch * y.out * x.out,
        depth: gemm.taps() * gemm.group_channels,
        columns: gemm.group_outputs,
        weight: 1,
        bias: Some(2),
        is_packed: true,
        are_groups: true,
        epilogue: op.epilogue(),
    }
}
