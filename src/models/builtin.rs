//! The estimator that needs no weights. `docs/flow.md` describes the method.

use crate::error::Result;
use crate::graph::{Graph, Value};
use crate::op::Op;
use crate::op::correlation::Correlation;
use crate::op::resample::Resample2d;
use crate::op::stage::Stage;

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

/// From two `[1, 3, height, width]` RGB frames, of 0 to 255, to `[1, 2, height, width]` flow.
pub(crate) fn graph(height: usize, width: usize) -> Result<Graph> {
    let mut g = Graph::default();
    let frames = [(); 2].map(|()| g.input(&[1, 3, height, width]));
    let [forward, _] = level(&mut g, frames, 0)?;
    g.outputs = vec![forward.flow];
    // Levels are built in both directions, but the finest need less than that.
    g.prune();
    Ok(g)
}

#[derive(Clone, Copy)]
struct Estimate {
    flow: Value,
    trust: Value,
}

/// The forward and the backward estimate, for frames that have been halved `depth` times.
fn level(g: &mut Graph, frames: [Value; 2], depth: usize) -> Result<[Estimate; 2]> {
    let size @ [height, width] = [g.shape(frames[0])[2], g.shape(frames[0])[3]];
    let mut coarse = None;
    if height.max(width) > TOP_SIDE {
        let halved = both(|i| stage(g, Stage::Halve, &[frames[i]]))?;
        let small = level(g, halved, depth + 1)?;
        let mut double = |value| stage(g, Stage::Double(size), &[value]);
        coarse =
            Some(both(|i| Ok(Estimate { flow: double(small[i].flow)?, trust: double(small[i].trust)? }))?);
    }
    let level = Level { features: both(|i| stage(g, Stage::Features, &[frames[i]]))?, size, depth };
    let matched = match coarse {
        Some(coarse) if depth == 0 && height * width > MATCHED_PIXELS => coarse,
        _ => {
            let flows = level.find_matches(g, coarse.map(|coarse| coarse.map(|estimate| estimate.flow)))?;
            both(|i| level.clean(g, i, flows))?
        }
    };
    both(|i| level.refine(g, i, matched[i]))
}

/// Its methods take a direction, `from`: the index of the frame that the flow starts in.
struct Level {
    features: [Value; 2],
    size: [usize; 2],
    depth: usize,
}

impl Level {
    /// Lets each pixel swap its flow for a better one, from a wide search or from pixels further away.
    fn find_matches(&self, g: &mut Graph, coarse: Option<[Value; 2]>) -> Result<[Value; 2]> {
        let affordable = (VOLUME / (self.size[0] * self.size[1])).isqrt() / 2;
        let mut flows = match coarse {
            None => self.search(g, affordable)?,
            Some(coarse) if affordable < MIN_REACH => coarse,
            Some(coarse) => {
                let found = self.search(g, affordable)?;
                both(|i| self.choose(g, i, coarse[i], found[i], 1))?
            }
        };
        let steps: &[usize] = if self.depth <= 1 { &[8, 2] } else { &[16, 8, 4, 2, 1] };
        for &step in steps {
            flows = both(|i| self.choose(g, i, flows[i], flows[i], step))?;
        }
        Ok(flows)
    }

    /// One correlation serves both directions.
    fn search(&self, g: &mut Graph, affordable: usize) -> Result<[Value; 2]> {
        let reach = affordable.min(MAX_REACH).min(self.size[0].max(self.size[1]).div_ceil(3));
        let patches = both(|i| stage(g, Stage::Describe, &[self.features[i]]))?;
        let volume = g.node(Op::Correlation(Correlation::new(reach)), &patches)?[0];
        both(|i| stage(g, Stage::Peak { backward: i == 1 }, &[volume]))
    }

    fn choose(&self, g: &mut Graph, from: usize, flow: Value, offer: Value, step: usize) -> Result<Value> {
        let (first, second) = (self.features[from], self.features[1 - from]);
        let mismatch = stage(g, Stage::Mismatch { step }, &[first, second, flow, offer])?;
        stage(g, Stage::Choose { step }, &[mismatch, first, flow, offer])
    }

    /// Fills what the opposite flow does not confirm, occlusions above all, and removes outliers.
    fn clean(&self, g: &mut Graph, from: usize, flows: [Value; 2]) -> Result<Estimate> {
        let back = warp(g, flows[1 - from], flows[from])?;
        let estimate = Estimate { flow: flows[from], trust: stage(g, Stage::Trust, &[flows[from], back])? };
        let filled = self.medians(g, from, estimate, &[32, 16, 8], true)?;
        self.medians(g, from, filled, &[8, 4, 2], false)
    }

    fn refine(&self, g: &mut Graph, from: usize, Estimate { mut flow, trust }: Estimate) -> Result<Estimate> {
        for _ in 0..WARPS[self.depth.min(1)] {
            let (start, warped) = (flow, warp(g, self.features[1 - from], flow)?);
            let system = stage(g, Stage::Linearise, &[self.features[from], warped, start, trust])?;
            for _ in 0..RELAXATIONS {
                flow = stage(g, Stage::Relax, &[system, start, flow])?;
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
            flow = stage(g, Stage::Median { step, fill }, &[flow, self.features[from], trust])?;
        }
        Ok(Estimate { flow, trust })
    }
}

fn both<T>(mut make: impl FnMut(usize) -> Result<T>) -> Result<[T; 2]> {
    Ok([make(0)?, make(1)?])
}

fn stage(g: &mut Graph, stage: Stage, inputs: &[Value]) -> Result<Value> {
    Ok(g.node(Op::Stage(stage), inputs)?[0])
}

fn warp(g: &mut Graph, image: Value, flow: Value) -> Result<Value> {
    Ok(g.node(Op::Resample2d(Resample2d::bilinear()), &[image, flow])?[0])
}
