//! NeuFlow v2 (Zhang et al. 2024), with the authors' keys.

use super::conventions::{Conventions, Library};
use super::frames::{padded, stretched};
use super::net::{LEAKY, Layer, Net, Part, RELU};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::values::Number;
use crate::graph::builder::{Builder, ResizeMode, Term};
use crate::op::function::Function;
use crate::op::raft::Lookup;
use crate::op::{NORM_EPSILON, Op};

/// The coarse level is smaller than the frames by this, and the fine one by half of it.
pub(super) const STRIDE: usize = 16;
/// The authors' refinements at the fine level. They run one at the coarse level.
pub(super) const ITERATIONS: usize = 8;

/// The channels of a level's context, of the features that follow it, and of a refinement's state.
const CONTEXT: usize = 64;
const FEATURES: usize = 128;
const STATE: usize = 64;
const RADIUS: usize = 4;
/// The state is clipped to this in both directions.
const STATE_LIMIT: f64 = 4.0;

pub(super) fn flow(
    net: &mut Net,
    frames: &[Term; 2],
    conventions: Conventions,
    iterations: usize,
) -> Result<Term> {
    let frames = &[net.b.scale(&frames[0], 1.0 / 255.0)?, net.b.scale(&frames[1], 1.0 / 255.0)?];
    let network = |net: &mut Net, frames: &[Term; 2]| {
        estimate(net, frames, [conventions.coarse_iterations, iterations])
    };
    match conventions.library {
        Library::Original => padded(net, frames, STRIDE, STRIDE, Library::Original, network),
        _ => stretched(net, frames, STRIDE, ResizeMode::Edges, network),
    }
}

/// What a refinement reads.
struct Level {
    /// Of both frames.
    features: [Term; 2],
    /// Of the first.
    context: Term,
}

impl Level {
    fn split(b: &mut Builder, maps: &[Term; 2]) -> Result<Self> {
        let mut features = |map| b.slice(map, CONTEXT..CONTEXT + FEATURES);
        let features = [features(&maps[0])?, features(&maps[1])?];
        let context = b.slice(&maps[0], 0..CONTEXT)?;
        Ok(Self { features, context: b.activate(&context, RELU)? })
    }
}

fn estimate(net: &mut Net, frames: &[Term; 2], iterations: [usize; 2]) -> Result<Term> {
    let ([first_fine, first], [second_fine, second]) = (encode(net, &frames[0])?, encode(net, &frames[1])?);
    let attended = attend(net, &[first, second])?;
    let coarse = Level::split(&mut net.b, &attended)?;
    let flow = match_globally(&mut net.b, &coarse.features)?;
    let flow = refine(net, "refine_s16", 128, &coarse, flow, iterations[0])?;

    let fine = Level::split(&mut net.b, &[first_fine, second_fine])?;
    let mut features = |at: usize| merge(net, "merge_s8", &fine.features[at], &coarse.features[at]);
    let features = [features(0)?, features(1)?];
    let context = merge(net, "context_merge_s8", &fine.context, &coarse.context)?;
    let flow = net.b.resize_times(&flow, context.size(), ResizeMode::Nearest, 2.0)?;
    let flow = refine(net, "refine_s8", 96, &Level { features, context }, flow, iterations[1])?;
    upsample(net, &frames[0], &flow)
}

/// A frame's maps at the fine and the coarse level.
fn encode(net: &mut Net, frame: &Term) -> Result<[Term; 2]> {
    let halving = Layer::square(FEATURES, 6).stride(2);
    let half = net.b.mean_pool(frame, 2)?;
    let quarter = net.b.mean_pool(&half, 2)?;
    let eighth = net.b.mean_pool(&quarter, 2)?;

    let parts = [
        block(net, "backbone.block_8_1", &half, Layer::square(2 * FEATURES, 8).stride(4))?,
        block(net, "backbone.block_8_2", &quarter, halving)?,
    ];
    let joined = net.b.join(&parts.each_ref())?;
    let fine = block(net, "backbone.block_cat_8", &joined, Layer::square(CONTEXT + FEATURES, 3))?;

    let parts = [
        block(net, "backbone.block_16_1", &eighth, halving)?,
        block(net, "backbone.block_8_16", &fine, halving)?,
    ];
    let joined = net.b.join(&parts.each_ref())?;
    let coarse = block(net, "backbone.block_cat_16", &joined, Layer::square(CONTEXT + FEATURES - 2, 3))?;
    let size @ [height, width] = coarse.size();
    let positions = Term::computed(&[1, 2, height, width], Dtype::F32, &|index| {
        from_centre(size, index % (height * width), index / (height * width))
    })?;
    Ok([fine, net.b.join(&[&coarse, &positions])?])
}

/// A pixel's row, for axis 0, or its column.
fn from_centre(size: [usize; 2], pixel: usize, axis: usize) -> Number {
    Number::Real([pixel / size[1], pixel % size[1]][axis] as f64 - size[axis] as f64 / 2.0)
}

fn block(net: &mut Net, name: &str, x: &Term, first: Layer) -> Result<Term> {
    let mut x = x.clone();
    for (index, layer) in [(1, first), (2, Layer::square(first.outputs, 3))] {
        x = net.conv(&format!("{name}.conv{index}"), &x, layer.biased(false))?;
        x = net.batch_norm(&format!("{name}.norm{index}"), &x)?;
        x = net.b.activate(&x, LEAKY)?;
    }
    Ok(x)
}

/// Each frame attends to the other, twice.
fn attend(net: &mut Net, maps: &[Term; 2]) -> Result<[Term; 2]> {
    let mut tokens = [net.b.tokens(&maps[0])?, net.b.tokens(&maps[1])?];
    for layer in 0..2 {
        let name = format!("cross_attn_s16.layers.{layer}");
        let [first, second] = &tokens;
        tokens = [transform(net, &name, first, second)?, transform(net, &name, second, first)?];
    }
    let mut normed = |tokens| {
        let map = net.b.image(tokens, maps[0].size())?;
        net.batch_norm("cross_attn_s16.norm", &map)
    };
    Ok([normed(&tokens[0])?, normed(&tokens[1])?])
}

fn transform(net: &mut Net, name: &str, own: &Term, other: &Term) -> Result<Term> {
    let (width, key) = (CONTEXT + FEATURES, |part: &str| format!("{name}.{part}"));
    let queries = net.linear(&key("q_proj"), own, width, true)?;
    let keys = net.linear(&key("k_proj"), other, width, true)?;
    let values = net.linear(&key("v_proj"), other, width, true)?;
    let message = net.b.attention(&queries, &keys, &values)?;
    let message = net.linear(&key("merge"), &message, width, true)?;
    let message = net.layer_norm(&key("norm1"), &message, NORM_EPSILON)?;
    let joined = net.b.concat(&[own, &message], 2)?;
    let hidden = net.linear(&key("mlp.0"), &joined, 2 * width, false)?;
    let hidden = net.b.activate(&hidden, Function::Gelu)?;
    let change = net.linear(&key("mlp.2"), &hidden, width, false)?;
    let change = net.layer_norm(&key("norm2"), &change, NORM_EPSILON)?;
    net.b.map(Function::Add, &[own, &change])
}

/// The way from each pixel to the mean of the other frame's pixels, weighted by how alike they are.
fn match_globally(b: &mut Builder, [first, second]: &[Term; 2]) -> Result<Term> {
    let size @ [height, width] = first.size();
    // Any origin gives the same flow. The centre rounds least.
    let places = Term::computed(&[1, height * width, 2], Dtype::F32, &|index| {
        from_centre(size, index / 2, 1 - index % 2)
    })?;
    let (queries, keys) = (b.tokens(first)?, b.tokens(second)?);
    let matches = b.attention(&queries, &keys, &places)?;
    let flow = b.map(Function::Subtract, &[&matches, &places])?;
    b.image(&flow, size)
}

fn merge(net: &mut Net, name: &str, fine: &Term, coarse: &Term) -> Result<Term> {
    let layer = Layer::square(fine.channels(), 3).biased(false);
    let doubled = net.b.resize(coarse, fine.size(), ResizeMode::Nearest)?;
    let joined = net.b.join(&[fine, &doubled])?;
    let x = net.conv(&format!("{name}.0"), &joined, layer)?;
    let x = net.b.activate(&x, Function::Gelu)?;
    let x = net.conv(&format!("{name}.2"), &x, layer)?;
    net.batch_norm(&format!("{name}.3"), &x)
}

/// The first layer reads the correlations, the context, the state, the flow, and a plane that holds the radius. The share of
/// the two that never change is computed once. The state starts as zeros, and the last one is not needed.
fn refine(
    net: &mut Net,
    name: &str,
    width: usize,
    Level { features: [first, second], context }: &Level,
    mut flow: Term,
    iterations: usize,
) -> Result<Term> {
    let lookup = Lookup { radius: RADIUS, levels: 1, relative: true };
    let at_context = lookup.side().pow(2);
    let (at_state, at_flow) = (at_context + CONTEXT, at_context + CONTEXT + STATE);
    let all = at_flow + 3;
    let entry = |net: &mut Net, parts: &[&Term], inputs| {
        let (x, layer) = (net.b.join(parts)?, Layer::square(CONTEXT + STATE, 3).biased(false));
        let part = Part { outputs: 0..layer.outputs, inputs, all_inputs: all };
        net.conv_part(&format!("{name}.conv1.conv"), &x, layer, part)
    };
    let radius = context.planes_of(1, RADIUS as f32);
    let fixed = entry(net, &[context, &radius], [at_context..at_state, all - 1..all])?;

    let mut state = None;
    for left in (0..iterations).rev() {
        let windows = net.b.apply(Op::Lookup(lookup), &[first, second, &flow])?;
        let changing = match &state {
            Some(state) => entry(net, &[&windows, state, &flow], [0..at_context, at_state..all - 1]),
            None => entry(net, &[&windows, &flow], [0..at_context, at_flow..all - 1]),
        }?;
        let sum = net.b.map(Function::Add, &[&changing, &fixed])?;
        let mut x = net.b.activate(&sum, LEAKY)?;
        for key in ["conv2".into()].into_iter().chain((0..5).map(|index| format!("conv_layers.{index}"))) {
            x = net.conv(&format!("{name}.{key}.conv"), &x, Layer::square(width, 3).biased(false))?;
            x = net.b.activate(&x, LEAKY)?;
        }
        let mut exit = |outputs| {
            net.conv_part(&format!("{name}.conv3"), &x, Layer::square(2 + STATE, 3), Part::of(outputs, width))
        };
        let (step, unclipped) = (exit(0..2)?, (left > 0).then(|| exit(2..2 + STATE)).transpose()?);
        let [least, most] = [-STATE_LIMIT, STATE_LIMIT].map(Term::scalar);
        state = unclipped.map(|state| net.b.map(Function::Clip, &[&state, &least, &most])).transpose()?;
        flow = net.b.map(Function::Add, &[&flow, &step])?;
    }
    Ok(flow)
}

fn upsample(net: &mut Net, frame: &Term, flow: &Term) -> Result<Term> {
    let factor = STRIDE / 2;
    let guide = block(net, "conv_s8", frame, Layer::square(FEATURES, factor).stride(factor))?;
    let mut x = net.b.join(&[flow, &guide])?;
    for (key, outputs) in [("upsample_s8.conv1", 256), ("upsample_s8.conv2", 512)] {
        x = net.conv(key, &x, Layer::square(outputs, 3))?;
        x = net.b.activate(&x, RELU)?;
    }
    let logits = net.conv("upsample_s8.conv3", &x, Layer::square(9 * factor * factor, 1))?;
    net.b.apply(Op::ConvexUpsample(factor), &[flow, &logits])
}
