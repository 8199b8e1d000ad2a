//! Every operator in plain scalar code with `f64` sums: the oracle for the backends, never a fast path.
//!
//! Sampling positions are computed in `f32`, as in the originals, because their rounding decides
//! which pixel is nearest.

mod bins;
mod builtin;
mod composite;
mod conv;
mod correlation;
mod deform;
mod detection;
mod filters;
mod fused;
mod gradient;
mod planes;
mod raft;
mod tensor_ops;
mod warp;

use crate::base::error::Result;
use crate::base::tensor::{Tensor, TensorView, nchw};
use crate::graph::{Graph, Node};
use crate::op::Op;
use crate::op::probe::Probe;

/// Evaluates a graph, one node at a time.
pub(crate) fn run(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut values = vec![Tensor::from_fn([0], |_| 0.0); graph.values.len()];
    for (value, tensor) in graph.inputs.iter().zip(inputs) {
        values[value.0] = tensor.clone();
    }
    for (tensor, info) in values.iter_mut().zip(&graph.values) {
        if let Some(constant) = &info.constant {
            *tensor = Tensor::new(info.shape.clone(), constant.load()?)?;
        }
    }
    for node in &graph.nodes {
        let operands: Vec<TensorView<'_>> = node.inputs.iter().map(|value| values[value.0].view()).collect();
        for (value, tensor) in node.outputs.iter().zip(evaluate(graph, node, &operands)?) {
            values[value.0] = tensor;
        }
    }
    Ok(graph.outputs.iter().map(|value| values[value.0].clone()).collect())
}

fn evaluate(graph: &Graph, node: &Node, inputs: &[TensorView<'_>]) -> Result<Vec<Tensor>> {
    let (op, outputs) =
        (&node.op, graph.shapes(&node.outputs).into_iter().map(Vec::from).collect::<Vec<_>>());
    let shape = &outputs[0];
    Ok(vec![match op {
        op if op.is_left_out() => unreachable!("no graph can be built with it"),
        Op::Correlation(op) => correlation::flownet(op, inputs[0], inputs[1], shape),
        Op::SpatialCorrelation(op) => correlation::spatial(op, inputs[0], inputs[1], shape),
        Op::Resample2d(op) => warp::resample2d(op, inputs[0], inputs[1], shape),
        Op::ChannelNorm => channel_norm(inputs[0], shape),
        Op::DeformSample(op) => deform::sample(op, inputs),
        Op::DeformConv(op) => deform::convolve(op, inputs, shape),
        Op::GridSample(op) => warp::grid_sample(op, inputs[0], inputs[1], shape),
        Op::Conv(op) => conv::conv(op, inputs, shape),
        Op::Pointwise(op) => tensor_ops::pointwise(op, inputs, shape),
        Op::Taps(op) => planes::taps(*op, inputs, shape),
        Op::RoiAlign(op) => detection::roi_align(op, inputs[0], inputs[1], shape),
        Op::DeformAttention => detection::attention(inputs, shape),
        Op::Sepconv(of) => filters::sepconv(*of, inputs, shape),
        Op::StereoLookup(radius, of) => raft::stereo_lookup(*radius, *of, inputs, shape),
        Op::Upfirdn2d(op) => filters::upfirdn2d(*op, inputs[0], inputs[1], shape),
        Op::Composite(op) => composite::evaluate(*op, inputs, shape),
        Op::Bins(op) => bins::evaluate(*op, inputs, shape),
        Op::TensorOp(op) => return Ok(tensor_ops::evaluate(*op, graph.dtype(node.inputs[0]), inputs, shape)),
        Op::Fused(op) => fused::evaluate(op, inputs, shape),
        Op::Moments(epsilon) => return Ok(planes::moments(*epsilon, inputs[0], shape)),
        Op::Lookup(op) => raft::lookup(op, inputs, shape),
        Op::Pyramid(levels) => raft::pyramid(*levels, inputs[0], shape),
        Op::ConvexUpsample(factor) => raft::convex_upsample(*factor, inputs[0], inputs[1], shape),
        Op::Concat(axis) => tensor_ops::concat(*axis, inputs, shape),
        Op::View(start) => Tensor::from_fn(&shape[..], |index| inputs[0].as_slice()[start + index]),
        Op::Builtin(op) => builtin::evaluate(*op, inputs, shape),
        Op::Probe(op) => probe(*op, inputs[0]),
        Op::Gradient(op) => return Ok(gradient::evaluate(*op, inputs, &outputs)),
        Op::WeightGradient(op) => gradient::weights(*op, inputs[0], inputs[1], &outputs[0]),
        Op::ChannelsLast(_) | Op::ConvPass(_) | Op::Spread(_) | Op::Widen => {
            unreachable!("graphs are judged as they were built")
        }
        // Layouts are a backend's affair; the values are the same.
        Op::Repack(_) => Tensor::new(shape.clone(), inputs[0].as_slice().to_vec())?,
    }])
}

fn channel_norm(input: TensorView<'_>, shape: &[usize]) -> Tensor {
    generate(shape, |[n, _, y, x]| {
        (0..input.shape()[1]).map(|c| f64::from(at(input, [n, c, y, x])).powi(2)).sum::<f64>().sqrt()
    })
}

fn probe(Probe { rounds }: Probe, input: TensorView<'_>) -> Tensor {
    generate(input.shape(), |place| {
        let x = f64::from(at(input, place));
        let chain = |number: usize| (0..rounds).fold(x + number as f64, |value, _| value * x + x);
        if rounds == 0 { x } else { (0..Probe::CHAINS).map(chain).sum() }
    })
}

/// A tensor of `RANK` axes, from each element's coordinates.
fn generate<const RANK: usize>(shape: &[usize], value: impl Fn([usize; RANK]) -> f64) -> Tensor {
    Tensor::from_fn(shape, |mut index| {
        let mut coordinates = [0; RANK];
        for axis in (0..RANK).rev() {
            coordinates[axis] = index % shape[axis];
            index /= shape[axis];
        }
        value(coordinates) as f32
    })
}

fn at(tensor: TensorView<'_>, [n, c, y, x]: [usize; 4]) -> f32 {
    let [_, channels, height, width] = nchw(tensor.shape());
    tensor.as_slice()[((n * channels + c) * height + y) * width + x]
}

/// One channel of one image.
#[derive(Clone, Copy)]
struct Plane<'a> {
    data: &'a [f32],
    height: i64,
    width: i64,
}

impl<'a> Plane<'a> {
    fn of(tensor: TensorView<'a>, n: usize, c: usize) -> Self {
        let [_, channels, height, width] = nchw(tensor.shape());
        let data = &tensor.as_slice()[(n * channels + c) * height * width..][..height * width];
        Self { data, height: height as i64, width: width as i64 }
    }

    /// The pixel, or zero outside the image.
    fn zero_padded(self, y: i64, x: i64) -> f64 {
        let inside = (0..self.height).contains(&y) && (0..self.width).contains(&x);
        if inside { f64::from(self.data[(y * self.width + x) as usize]) } else { 0.0 }
    }
}

/// A position as its pixel and the fraction past it. NaN counts as hugely negative.
fn split(position: f32) -> (i64, f64) {
    let position = f64::from(bounded(position));
    (position.floor() as i64, position - position.floor())
}

fn bounded(position: f32) -> f32 {
    if position.is_nan() { -1e9 } else { position.clamp(-1e9, 1e9) }
}

/// Where an original sampler takes the fraction of a position that has none.
fn nan_unless_finite(position: [f32; 2], value: f64) -> f64 {
    if position.iter().all(|along| along.is_finite()) { value } else { f64::NAN }
}

/// Blends the four pixels around `(y, x)`.
fn bilinear(y: f32, x: f32, pixel: impl Fn(i64, i64) -> f64) -> f64 {
    let ((y, b), (x, a)) = (split(y), split(x));
    let row = |y| (1.0 - a) * pixel(y, x) + a * pixel(y, x + 1);
    (1.0 - b) * row(y) + b * row(y + 1)
}
