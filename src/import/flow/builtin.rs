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

/// The forward flow and, with two `directions`, the backward one.
pub(super) fn flows(b: &mut Builder, frames: &[Term; 2], directions: usize) -> Result<Vec<Term>> {
    let gain = gain(b, &frames[0])?;
    let frames = both(|i| b.map(Function::Multiply, &[&frames[i], &gain]))?;
    let frames = b.concat(&frames.each_ref(), 0)?;
    let flows = level(b, &frames, 0, directions)?.flow;
    (0..directions).map(|direction| image(b, &flows, direction)).collect()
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

/// A batch of the forward direction, or of that and the backward one.
struct Estimate {
    flow: Term,
    trust: Term,
}

/// The estimate in so many directions, for a batch of both frames that has been halved `depth` times.
fn level(b: &mut Builder, frames: &Term, depth: usize, directions: usize) -> Result<Estimate> {
    let size @ [height, width] = frames.size();
    // Matching checks each direction against the other.
    let is_matched = depth > 0 || height * width <= MATCHED_PIXELS;
    let mut coarser = None;
    if height.max(width) > TOP_SIDE {
        let halved = stage(b, BuiltinStage::Halve, &[frames])?;
        coarser = Some(level(b, &halved, depth + 1, if is_matched { 2 } else { directions })?);
    }
    let mut level = Level { features: features(b, frames, is_matched || directions == 2)?, size, depth };
    let mut estimate = match coarser {
        Some(small) => {
            let mut double = |value| stage(b, BuiltinStage::Double(size), &[value]);
            Estimate { flow: double(&small.flow)?, trust: double(&small.trust)? }
        }
        None => level.start(b)?,
    };
    if is_matched {
        let flows = level.find_matches(b, estimate.flow)?;
        level.features = both(|i| b.narrow(&level.features[i], 0, 0, directions))?;
        estimate = level.clean(b, &flows, directions)?;
    }
    level.refine(b, estimate)
}

/// See [`Level::features`].
fn features(b: &mut Builder, frames: &Term, has_backward: bool) -> Result<[Term; 2]> {
    if !has_backward {
        return both(|i| image(b, frames, i).and_then(|frame| stage(b, BuiltinStage::Features, &[&frame])));
    }
    let own = stage(b, BuiltinStage::Features, &[frames])?;
    // With the first frame once more at the end, the opposite order is a view.
    let first = image(b, &own, 0)?;
    let three = b.concat(&[&own, &first], 0)?;
    Ok([own, b.narrow(&three, 0, 1, 2)?])
}

struct Level {
    /// For each direction, those of the frame that its flow starts in, and those of the other.
    features: [Term; 2],
    size: [usize; 2],
    depth: usize,
}

impl Level {
    /// The motion that refining from rest finds.
    fn start(&self, b: &mut Builder) -> Result<Estimate> {
        let any = &self.features[0];
        self.refine(b, Estimate { flow: any.planes_of(2, 0.0), trust: any.planes_of(1, 1.0) })
    }

    /// Lets each pixel swap its flow for a better one, from a wide search or from pixels further away.
    fn find_matches(&self, b: &mut Builder, mut flows: Term) -> Result<Term> {
        let affordable = (VOLUME / (self.size[0] * self.size[1])).isqrt() / 2;
        if affordable >= MIN_REACH {
            let found = self.search(b, affordable)?;
            flows = self.choose(b, &flows, &found, 1)?;
        }
        let steps: &[usize] = if self.depth <= 1 { &[8, 2] } else { &[16, 8, 4, 2, 1] };
        steps.iter().try_fold(flows, |flows, &step| self.choose(b, &flows, &flows, step))
    }

    /// One correlation serves both directions.
    fn search(&self, b: &mut Builder, affordable: usize) -> Result<Term> {
        let reach = affordable.min(MAX_REACH).min(self.size[0].max(self.size[1]).div_ceil(3));
        let patches = stage(b, BuiltinStage::Describe, &[&self.features[0]])?;
        let patches = both(|i| image(b, &patches, i))?;
        let volume = b.apply(Op::Correlation(Correlation::new(reach)), &patches.each_ref())?;
        let peaks = both(|i| stage(b, BuiltinStage::Peak { backward: i == 1 }, &[&volume]))?;
        b.concat(&peaks.each_ref(), 0)
    }

    fn choose(&self, b: &mut Builder, flow: &Term, offer: &Term, step: usize) -> Result<Term> {
        let [first, second] = &self.features;
        let mismatch = stage(b, BuiltinStage::Mismatch { step }, &[first, second, flow, offer])?;
        stage(b, BuiltinStage::Choose { step }, &[&mismatch, first, flow, offer])
    }

    /// Fills what the opposite flow does not confirm, occlusions above all, and removes outliers.
    fn clean(&self, b: &mut Builder, flows: &Term, directions: usize) -> Result<Estimate> {
        let each = both(|i| image(b, flows, i))?;
        let backs = both(|i| b.warp(&each[1 - i], &each[i]))?;
        let (flow, back) =
            (b.narrow(flows, 0, 0, directions)?, b.concat(&backs.each_ref()[..directions], 0)?);
        let estimate = Estimate { trust: stage(b, BuiltinStage::Trust, &[&flow, &back])?, flow };
        let filled = self.medians(b, estimate, &[32, 16, 8], true)?;
        self.medians(b, filled, &[8, 4, 2], false)
    }

    fn refine(&self, b: &mut Builder, Estimate { mut flow, trust }: Estimate) -> Result<Estimate> {
        for _ in 0..WARPS[self.depth.min(1)] {
            let (start, warped) = (flow.clone(), b.warp(&self.features[1], &flow)?);
            let system = stage(b, BuiltinStage::Linearise, &[&self.features[0], &warped, &start, &trust])?;
            for _ in 0..RELAXATIONS {
                flow = stage(b, BuiltinStage::Relax, &[&system, &start, &flow])?;
            }
        }
        self.medians(b, Estimate { flow, trust }, if self.depth == 0 { &[7, 3, 1] } else { &[1] }, false)
    }

    fn medians(&self, b: &mut Builder, start: Estimate, steps: &[usize], fill: bool) -> Result<Estimate> {
        let Estimate { mut flow, trust } = start;
        for &step in steps {
            flow = stage(b, BuiltinStage::Median { step, fill }, &[&flow, &self.features[0], &trust])?;
        }
        Ok(Estimate { flow, trust })
    }
}

fn image(b: &mut Builder, batch: &Term, index: usize) -> Result<Term> {
    b.narrow(batch, 0, index, 1)
}

fn both<T>(mut make: impl FnMut(usize) -> Result<T>) -> Result<[T; 2]> {
    Ok([make(0)?, make(1)?])
}

fn stage(b: &mut Builder, stage: BuiltinStage, inputs: &[&Term]) -> Result<Term> {
    b.apply(Op::Builtin(stage), inputs)
}
