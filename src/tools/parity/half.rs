//! Cases in f16. A graph's inputs and outputs are f32, so each operator stands between convolutions.

use crate::base::error::Result;
use crate::base::precision::Precision;
use crate::base::random::Random;
use crate::graph::builder::{ResizeMode, Term};
use crate::op::Op;
use crate::op::conv::Conv;
use crate::op::correlation::Correlation;
use crate::op::deform::{Deform, DeformConv};
use crate::op::function::Function;
use crate::op::grid_sample::GridSample;
use crate::op::raft::Lookup;
use crate::op::roi_align::RoiAlign;
use crate::op::tensor_ops::Reduction;
use crate::runtime::case::Case;
use crate::runtime::random_graph::RandomGraph;

/// Odd, so that planes start in the middle of a word.
const SIZE: [usize; 2] = [5, 19];
const CHANNELS: usize = 35;
const SAME: Conv = Conv { padding: [1, 1], ..Conv::PLAIN };

type Layer = fn(&mut RandomGraph<'_>, &Term) -> Result<Term>;

fn positions(d: &mut RandomGraph<'_>, channels: usize) -> Term {
    d.input([1, channels, SIZE[0], SIZE[1]], 3.0)
}

/// Each gives enough channels for the last convolution to be a long sum.
const LAYERS: [(&str, Layer); 14] = [
    ("conv-with-residual", |d, x| {
        let y = d.conv(x, SAME, CHANNELS, [3, 3])?;
        d.b.map(Function::Add, &[&y, x])
    }),
    ("wide-conv-and-join", |d, x| {
        let (y, flow) = (d.conv(x, Conv::PLAIN, 96, [1, 1])?, positions(d, 2));
        let warped = d.b.warp(x, &flow)?;
        d.b.join(&[&warped, &flow, &y])
    }),
    ("weights-as-inputs", |d, x| {
        d.has_weights_as_inputs = true;
        d.conv(x, Conv::PLAIN, 32, [1, 1])
    }),
    ("norm-and-resize", |d, x| {
        let normed = d.b.instance_norm(x)?;
        d.b.resize(&normed, [7, 23], ResizeMode::Edges)
    }),
    ("correlation", |d, x| d.b.apply(Op::Correlation(Correlation::new(4)), &[x, x])),
    ("channel-norm", |d, x| {
        let norm = d.b.apply(Op::ChannelNorm, &[x])?;
        d.b.join(&[x, &norm])
    }),
    ("grid-sample", |d, x| {
        let grid = d.input([1, SIZE[0], SIZE[1], 2], 1.0);
        d.b.apply(Op::GridSample(GridSample::new()), &[x, &grid])
    }),
    ("deform-conv", |d, x| {
        let op = DeformConv { taps: Deform::new().padding([1, 1]), masked: false, biased: false };
        let (offsets, weight) = (positions(d, 18), d.weight(&[32, CHANNELS, 3, 3], 0.2));
        d.b.apply(Op::DeformConv(op), &[x, &offsets, &weight])
    }),
    ("roi-align", |d, x| {
        let rois = d.boxes(&[0.0, 0.5, 0.25, 16.0, 4.5]);
        d.b.apply(Op::RoiAlign(RoiAlign::new([3, 5])), &[x, &rois])
    }),
    ("lookup", |d, x| {
        let (pyramid, flow) = (d.b.pyramid(x, 2)?, positions(d, 2));
        d.b.apply(Op::Lookup(Lookup { radius: 2, levels: 2, relative: true }), &[x, &pyramid, &flow])
    }),
    ("transposed-matmul", |d, x| {
        let (rows, weight) = (d.b.transpose(x, &[0, 2, 3, 1])?, d.weight(&[CHANNELS, 33], 0.3));
        let product = d.b.matmul(&rows, &weight)?;
        d.b.transpose(&product, &[0, 3, 1, 2])
    }),
    ("zero-vectors-are-normalised", |d, x| {
        let zeros = d.b.map(Function::Subtract, &[x, x])?;
        let squares = d.b.map(Function::Multiply, &[&zeros, &zeros])?;
        let sums = d.b.reduce(&squares, &[1], Reduction::Sum)?;
        let raised = d.b.affine(&sums, 1.0, 1e-24)?;
        let lengths = d.b.map(Function::Sqrt, &[&raised])?;
        let lengths = d.b.expand(&lengths, &x.shape)?;
        d.b.map(Function::Divide, &[&zeros, &lengths])
    }),
    ("logits-are-masked", |d, x| {
        let mask = d.b.activate(x, Function::Leaky(0.0))?;
        let masked = d.b.affine(&mask, -1e9, 0.0)?;
        let logits = d.b.map(Function::Add, &[x, &masked])?;
        d.b.map(Function::Exp, &[&logits])
    }),
    ("reduction", |d, x| {
        let largest = d.b.reduce(x, &[1], Reduction::Max)?;
        d.b.map(Function::Subtract, &[x, &largest])
    }),
];

pub(super) fn layers(random: &mut Random) -> Result<Vec<Case>> {
    let case = |(name, layer): (&str, Layer)| {
        let mut d = RandomGraph::new(random);
        let input = d.input([1, 4, SIZE[0], SIZE[1]], 1.0);
        let features = d.conv(&input, Conv::PLAIN, CHANNELS, [1, 1])?;
        let result = layer(&mut d, &features)?;
        d.has_weights_as_inputs = false;
        let output = d.conv(&result, Conv::PLAIN, 3, [1, 1])?;
        Ok(Case { op: "f16", ..d.case(name, &[&output])?.in_precision(Precision::F16) })
    };
    let mut cases = LAYERS.into_iter().map(case).collect::<Result<Vec<_>>>()?;

    let mut d = RandomGraph::new(random);
    let positions = d.input([1, 2, SIZE[0], SIZE[1]], 1000.0);
    let moved = d.conv(&positions, Conv::PLAIN, 18, [1, 1])?;
    let exact = d.case("short-sums-are-not-rounded", &[&moved])?;
    cases.push(Case { op: "f16", tolerance: exact.tolerance, ..exact.in_precision(Precision::F16) });
    Ok(cases)
}
