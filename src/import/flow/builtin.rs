//! The estimator that needs no weights. `docs/flow.md` describes the method.

use crate::base::error::Result;
use crate::graph::{Graph, Value};
use crate::op::builtin::BuiltinStep;
use crate::op::correlation::Correlation;
use crate::op::pointwise::{Activation, Function, Pointwise};
use crate::op::{NORM_EPSILON, Op};

/// Frames are halved until no side is longer than this.
const TOP_SIDE: usize = 40;
/// The most elements in a search's correlation, and its longest reach in pixels of its level.
const VOLUME: usize = 12_000_000;
const MAX_REACH: usize = 20;
/// A level too large to be searched this far is not searched: the coarser one has covered more.
const MIN_REACH: usize = 12;
/// A larger frame is only refined at full size. Its motions have been matched at half size.
const MATCHED_PIXELS: usize = 40_000;
/// How often a level is warped and linearised, at full size and below it, and the relaxations each time.
const WARPS: [usize; 2] = [3, 4];
const RELAXATIONS: usize = 2;

/// The stages' thresholds are in levels of 0 to 255. Frames whose brightness deviates by less than this are
/// amplified to it, by at most `MAX_GAIN`: that is what 8 bits stored in 16 need.
const LEAST_CONTRAST: f32 = 16.0;
const MAX_GAIN: f32 = 257.0;

pub(super) fn flow(g: &mut Graph, frames: [Value; 2]) -> Result<Value> {
    let gain = gain(g, frames[0])?;
    let frames = both(|i| g.pointwise(Function::Multiply, &[frames[i], gain]))?;
    Ok(level(g, frames, 0)?[0].flow)
}

/// `LEAST_CONTRAST / deviation`, limited to `1..=MAX_GAIN`.
fn gain(g: &mut Graph, frame: Value) -> Result<Value> {
    let rectified = |scale, shift| {
        Op::Pointwise(Pointwise {
            function: Function::Affine(scale, shift),
            activation: Activation::Leaky(0.0),
        })
    };
    let lengths = g.apply(Op::ChannelNorm, &[frame])?;
    let inverse = g.node(Op::Moments(NORM_EPSILON), &[lengths])?[1];
    let below_most = g.apply(rectified(-LEAST_CONTRAST * 3_f32.sqrt(), MAX_GAIN), &[inverse])?;
    let above_one = g.apply(rectified(-1.0, MAX_GAIN - 1.0), &[below_most])?;
    g.pointwise(Function::Affine(1.0, 1.0), &[above_one])
}

#[derive(Clone, Copy)]
struct Estimate {
    flow: Value,
    trust: Value,
}

/// The forward and the backward estimate, for frames that have been halved `depth` times.
fn level(g: &mut Graph, frames: [Value; 2], depth: usize) -> Result<[Estimate; 2]> {
    let size @ [height, width] = [g.shape(frames[0])[2], g.shape(frames[0])[3]];
    let mut coarser = None;
    if height.max(width) > TOP_SIDE {
        let halved = both(|i| stage(g, BuiltinStep::Halve, &[frames[i]]))?;
        coarser = Some(level(g, halved, depth + 1)?);
    }
    let level = Level { features: both(|i| stage(g, BuiltinStep::Features, &[frames[i]]))?, size, depth };
    let mut estimates = both(|i| match coarser {
        Some(small) => {
            let mut double = |value| stage(g, BuiltinStep::Double(size), &[value]);
            Ok(Estimate { flow: double(small[i].flow)?, trust: double(small[i].trust)? })
        }
        None => level.start(g, i),
    })?;
    if depth > 0 || height * width <= MATCHED_PIXELS {
        let flows = level.find_matches(g, estimates.map(|estimate| estimate.flow))?;
        estimates = both(|i| level.clean(g, i, flows))?;
    }
    both(|i| level.refine(g, i, estimates[i]))
}

/// Its methods take a direction, `from`: the index of the frame that the flow starts in.
struct Level {
    features: [Value; 2],
    size: [usize; 2],
    depth: usize,
}

impl Level {
    /// The motion that refining from rest finds.
    fn start(&self, g: &mut Graph, from: usize) -> Result<Estimate> {
        let mut filled = |channels, value| g.filled(self.features[0], channels, value);
        let still = Estimate { flow: filled(2, 0.0)?, trust: filled(1, 1.0)? };
        self.refine(g, from, still)
    }

    /// Lets each pixel swap its flow for a better one, from a wide search or from pixels further away.
    fn find_matches(&self, g: &mut Graph, mut flows: [Value; 2]) -> Result<[Value; 2]> {
        let affordable = (VOLUME / (self.size[0] * self.size[1])).isqrt() / 2;
        if affordable >= MIN_REACH {
            let found = self.search(g, affordable)?;
            flows = both(|i| self.choose(g, i, flows[i], found[i], 1))?;
        }
        let steps: &[usize] = if self.depth <= 1 { &[8, 2] } else { &[16, 8, 4, 2, 1] };
        for &step in steps {
            flows = both(|i| self.choose(g, i, flows[i], flows[i], step))?;
        }
        Ok(flows)
    }

    /// One correlation serves both directions.
    fn search(&self, g: &mut Graph, affordable: usize) -> Result<[Value; 2]> {
        let reach = affordable.min(MAX_REACH).min(self.size[0].max(self.size[1]).div_ceil(3));
        let patches = both(|i| stage(g, BuiltinStep::Describe, &[self.features[i]]))?;
        let volume = g.apply(Op::Correlation(Correlation::new(reach)), &patches)?;
        both(|i| stage(g, BuiltinStep::Peak { backward: i == 1 }, &[volume]))
    }

    fn choose(&self, g: &mut Graph, from: usize, flow: Value, offer: Value, step: usize) -> Result<Value> {
        let (first, second) = (self.features[from], self.features[1 - from]);
        let mismatch = stage(g, BuiltinStep::Mismatch { step }, &[first, second, flow, offer])?;
        stage(g, BuiltinStep::Choose { step }, &[mismatch, first, flow, offer])
    }

    /// Fills what the opposite flow does not confirm, occlusions above all, and removes outliers.
    fn clean(&self, g: &mut Graph, from: usize, flows: [Value; 2]) -> Result<Estimate> {
        let back = g.warp(flows[1 - from], flows[from])?;
        let estimate =
            Estimate { flow: flows[from], trust: stage(g, BuiltinStep::Trust, &[flows[from], back])? };
        let filled = self.medians(g, from, estimate, &[32, 16, 8], true)?;
        self.medians(g, from, filled, &[8, 4, 2], false)
    }

    fn refine(&self, g: &mut Graph, from: usize, Estimate { mut flow, trust }: Estimate) -> Result<Estimate> {
        for _ in 0..WARPS[self.depth.min(1)] {
            let (start, warped) = (flow, g.warp(self.features[1 - from], flow)?);
            let system = stage(g, BuiltinStep::Linearise, &[self.features[from], warped, start, trust])?;
            for _ in 0..RELAXATIONS {
                flow = stage(g, BuiltinStep::Relax, &[system, start, flow])?;
            }
        }
        self.medians(
            g,
            from,
            Estimate { flow, trust },
            if self.depth == 0 { &[7, 3, 1] } else { &[1] },
            false,
        )
    }

    fn medians(
        &self,
        g: &mut Graph,
        from: usize,
        start: Estimate,
        steps: &[usize],
        fill: bool,
    ) -> Result<Estimate> {
        let Estimate { mut flow, trust } = start;
        for &step in steps {
            flow = stage(g, BuiltinStep::Median { step, fill }, &[flow, self.features[from], trust])?;
        }
        Ok(Estimate { flow, trust })
    }
}

fn both<T>(mut make: impl FnMut(usize) -> Result<T>) -> Result<[T; 2]> {
    Ok([make(0)?, make(1)?])
}

fn stage(g: &mut Graph, stage: BuiltinStep, inputs: &[Value]) -> Result<Value> {
    g.apply(Op::Builtin(stage), inputs)
}
