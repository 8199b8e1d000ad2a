//! The estimator that needs no weights. `docs/flow.md` describes the method.

use crate::base::error::Result;
use crate::graph::builder::{Builder, Term};
use crate::op::builtin::BuiltinStage;
use crate::op::correlation::Correlation;
use crate::op::function::Function;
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

pub(super) fn flow(b: &mut Builder, frames: &[Term; 2]) -> Result<Term> {
    let gain = gain(b, &frames[0])?;
    let frames = both(|i| b.map(Function::Multiply, &[&frames[i], &gain]))?;
    let [forward, _] = level(b, &frames, 0)?;
    Ok(forward.flow)
}

/// `LEAST_CONTRAST / deviation`, limited to `1..=MAX_GAIN`.
fn gain(b: &mut Builder, frame: &Term) -> Result<Term> {
    let lengths = b.apply(Op::ChannelNorm, &[frame])?;
    let inverse = &b.results(Op::Moments(NORM_EPSILON), &[&lengths])?[1];
    let mut rectified = |x: &Term, scale, shift| {
        b.map(Function::Affine(scale, shift), &[x]).and_then(|x| b.activate(&x, Function::Leaky(0.0)))
    };
    let below_most = rectified(inverse, -LEAST_CONTRAST * 3_f32.sqrt(), MAX_GAIN)?;
    let above_one = rectified(&below_most, -1.0, MAX_GAIN - 1.0)?;
    b.map(Function::Affine(1.0, 1.0), &[&above_one])
}

struct Estimate {
    flow: Term,
    trust: Term,
}

/// The forward and the backward estimate, for frames that have been halved `depth` times.
fn level(b: &mut Builder, frames: &[Term; 2], depth: usize) -> Result<[Estimate; 2]> {
    let size @ [height, width] = frames[0].size();
    let mut coarser = None;
    if height.max(width) > TOP_SIDE {
        let halved = both(|i| stage(b, BuiltinStage::Halve, &[&frames[i]]))?;
        coarser = Some(level(b, &halved, depth + 1)?);
    }
    let level = Level { features: both(|i| stage(b, BuiltinStage::Features, &[&frames[i]]))?, size, depth };
    let mut estimates = both(|i| match &coarser {
        Some(small) => {
            let mut double = |value| stage(b, BuiltinStage::Double(size), &[value]);
            Ok(Estimate { flow: double(&small[i].flow)?, trust: double(&small[i].trust)? })
        }
        None => level.start(b, i),
    })?;
    if depth > 0 || height * width <= MATCHED_PIXELS {
        let flows = level.find_matches(b, estimates.map(|estimate| estimate.flow))?;
        estimates = both(|i| level.clean(b, i, &flows))?;
    }
    both(|i| level.refine(b, i, &estimates[i]))
}

/// Its methods take a direction, `from`: the index of the frame that the flow starts in.
struct Level {
    features: [Term; 2],
    size: [usize; 2],
    depth: usize,
}

impl Level {
    /// The motion that refining from rest finds.
    fn start(&self, b: &mut Builder, from: usize) -> Result<Estimate> {
        let any = &self.features[0];
        self.refine(b, from, &Estimate { flow: any.planes_of(2, 0.0), trust: any.planes_of(1, 1.0) })
    }

    /// Lets each pixel swap its flow for a better one, from a wide search or from pixels further away.
    fn find_matches(&self, b: &mut Builder, mut flows: [Term; 2]) -> Result<[Term; 2]> {
        let affordable = (VOLUME / (self.size[0] * self.size[1])).isqrt() / 2;
        if affordable >= MIN_REACH {
            let found = self.search(b, affordable)?;
            flows = both(|i| self.choose(b, i, &flows[i], &found[i], 1))?;
        }
        let steps: &[usize] = if self.depth <= 1 { &[8, 2] } else { &[16, 8, 4, 2, 1] };
        for &step in steps {
            flows = both(|i| self.choose(b, i, &flows[i], &flows[i], step))?;
        }
        Ok(flows)
    }

    /// One correlation serves both directions.
    fn search(&self, b: &mut Builder, affordable: usize) -> Result<[Term; 2]> {
        let reach = affordable.min(MAX_REACH).min(self.size[0].max(self.size[1]).div_ceil(3));
        let patches = both(|i| stage(b, BuiltinStage::Describe, &[&self.features[i]]))?;
        let volume = b.apply(Op::Correlation(Correlation::new(reach)), &patches.each_ref())?;
        both(|i| stage(b, BuiltinStage::Peak { backward: i == 1 }, &[&volume]))
    }

    fn choose(&self, b: &mut Builder, from: usize, flow: &Term, offer: &Term, step: usize) -> Result<Term> {
        let (first, second) = (&self.features[from], &self.features[1 - from]);
        let mismatch = stage(b, BuiltinStage::Mismatch { step }, &[first, second, flow, offer])?;
        stage(b, BuiltinStage::Choose { step }, &[&mismatch, first, flow, offer])
    }

    /// Fills what the opposite flow does not confirm, occlusions above all, and removes outliers.
    fn clean(&self, b: &mut Builder, from: usize, flows: &[Term; 2]) -> Result<Estimate> {
        let back = b.warp(&flows[1 - from], &flows[from])?;
        let estimate = Estimate {
            flow: flows[from].clone(),
            trust: stage(b, BuiltinStage::Trust, &[&flows[from], &back])?,
        };
        let filled = self.medians(b, from, estimate, &[32, 16, 8], true)?;
        self.medians(b, from, filled, &[8, 4, 2], false)
    }

    fn refine(&self, b: &mut Builder, from: usize, Estimate { flow, trust }: &Estimate) -> Result<Estimate> {
        let (mut flow, trust) = (flow.clone(), trust.clone());
        for _ in 0..WARPS[self.depth.min(1)] {
            let (start, warped) = (flow.clone(), b.warp(&self.features[1 - from], &flow)?);
            let system = stage(b, BuiltinStage::Linearise, &[&self.features[from], &warped, &start, &trust])?;
            for _ in 0..RELAXATIONS {
                flow = stage(b, BuiltinStage::Relax, &[&system, &start, &flow])?;
            }
        }
        self.medians(
            b,
            from,
            Estimate { flow, trust },
            if self.depth == 0 { &[7, 3, 1] } else { &[1] },
            false,
        )
    }

    fn medians(
        &self,
        b: &mut Builder,
        from: usize,
        start: Estimate,
        steps: &[usize],
        fill: bool,
    ) -> Result<Estimate> {
        let Estimate { mut flow, trust } = start;
        for &step in steps {
            flow = stage(b, BuiltinStage::Median { step, fill }, &[&flow, &self.features[from], &trust])?;
        }
        Ok(Estimate { flow, trust })
    }
}

fn both<T>(mut make: impl FnMut(usize) -> Result<T>) -> Result<[T; 2]> {
    Ok([make(0)?, make(1)?])
}

fn stage(b: &mut Builder, stage: BuiltinStage, inputs: &[&Term]) -> Result<Term> {
    b.apply(Op::Builtin(stage), inputs)
}
