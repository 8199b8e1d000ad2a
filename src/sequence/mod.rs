//! Flow through a folder of frames or a video. `docs/sequences.md` describes it.

pub(crate) mod ahead;
mod resume;
mod sinks;
mod source;

use std::path::Path;

use crate::device::Device;
use crate::error::{Error, Result};
use crate::flow::FlowEstimator;
use crate::io::field::{is_known, magnitude};
use crate::io::{Format, Product, Size};
use crate::pair::Request;
use ahead::ahead;
use sinks::Sinks;
use source::Source;

/// The pairs that a video's colour scale is measured on.
const SAMPLES: usize = 8;
/// The share of a sample's pixels that the scale covers. The rest may be wild estimates.
const COVERED: f64 = 0.99;
/// In pixels. Any less would paint the noise of a still scene in full colour.
const LEAST_SCALE: f64 = 1.0;

/// What a sequence needs besides a [`Request`].
pub struct SequenceOptions {
    /// Of the flow files in folders; `.flo` if there is none.
    pub formats: Vec<Format>,
    /// Skips the pairs whose files are all there.
    pub resume: bool,
    /// Frames a second, in the videos written.
    pub rate: Option<f64>,
}

/// A job whose input and outputs have been checked.
pub struct Sequence {
    source: Source,
    size: Size,
    request: Request,
    sinks: Sinks,
    done: Vec<bool>,
}

impl Sequence {
    /// Refuses all that can be refused without computing.
    pub fn open(input: &Path, request: Request, options: &SequenceOptions) -> Result<Self> {
        let (source, size) = Source::open(input)?;
        let sinks = Sinks::open(input, &source, size, &request, options)?;
        let done = match options.resume {
            true => resume::done(&source, size, &sinks.series, request.backward)?,
            false => Vec::new(),
        };
        Ok(Self { source, size, request, sinks, done })
    }

    /// The frames' width and height.
    pub fn size(&self) -> (usize, usize) {
        (self.size.width, self.size.height)
    }

    /// The pairs that an earlier run has done.
    pub fn skipped(&self) -> usize {
        self.done.iter().filter(|&&done| done).count()
    }

    /// The pairs to compute. For a video it can be a little off.
    pub fn remaining(&self) -> usize {
        self.source.pairs() - self.skipped()
    }

    /// The pairs that [`Self::colour_scale`] computes.
    pub fn samples(&self) -> usize {
        let painted = self.sinks.videos.iter().any(|(product, _)| *product == Product::Flow);
        if painted && self.request.max_flow.is_none() { SAMPLES.min(self.source.pairs()) } else { 0 }
    }

    /// The motion that gets full colour in videos: as requested, or measured on pairs from all through the
    /// sequence, since the first ones are often still. It calls `tick` after each.
    pub fn colour_scale(&self, estimator: &FlowEstimator, mut tick: impl FnMut()) -> Result<Option<f64>> {
        let count = self.samples();
        let samples: Vec<_> = (0..count).map(|n| (2 * n + 1) * self.source.pairs() / (2 * count)).collect();
        let Some(last) = samples.last() else { return Ok(self.request.max_flow) };
        let (source, size, mut scales) = (&self.source, self.size, Vec::new());
        ahead(
            |send| source.read(size, last + 1, |pair| samples.contains(&pair), send),
            |(_, frames)| {
                let [from, to] = self.request.directed(frames);
                let flow = estimator.estimate(&from, &to)?;
                let mut lengths: Vec<_> =
                    flow.motions().iter().map(|&m| if is_known(m) { magnitude(m) } else { 0.0 }).collect();
                let rank = (COVERED * lengths.len() as f64) as usize;
                scales.push(*lengths.select_nth_unstable_by(rank, f64::total_cmp).1);
                tick();
                Ok(())
            },
        )?;
        // The largest may span a cut, which would wash out all the rest. A short clip has none to spare.
        scales.sort_by(|a, b| b.total_cmp(a));
        let scale = scales
            .get(usize::from(scales.len() == SAMPLES))
            .map_or(LEAST_SCALE, |scale| scale.max(LEAST_SCALE));
        // Rounded, so that the number printed gives the same colours when passed back.
        Ok(Some((scale * 10.0).ceil() / 10.0))
    }

    /// Reads, computes and writes at the same time, and calls `tick` after each pair. Returns their number.
    ///
    /// After a failure, folders hold the pairs before it, and no video is written.
    pub fn run(
        self,
        device: &Device,
        estimator: &FlowEstimator,
        colour_scale: Option<f64>,
        mut tick: impl FnMut(),
    ) -> Result<usize> {
        let Self { source, size, request, mut sinks, done } = self;
        let mut written = 0;
        ahead(
            |write| {
                ahead(
                    |compute| source.read(size, usize::MAX, |pair| done.get(pair) != Some(&true), compute),
                    |(pair, [earlier, later])| {
                        let products = request.compute(device, estimator, [&earlier, &later])?;
                        // Never shown: the writer's own error comes first.
                        write((pair, products))
                            .then_some(())
                            .ok_or_else(|| Error::invalid("writing has failed"))
                    },
                )
            },
            |(pair, products)| {
                let stem = source.stem(request.directed([pair, pair + 1])[0]);
                sinks.write(&stem, &products, [request.max_flow, colour_scale])?;
                written += 1;
                tick();
                Ok(())
            },
        )?;
        sinks.finish()?;
        Ok(written)
    }
}
