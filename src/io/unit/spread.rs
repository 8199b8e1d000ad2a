//! Where a frame's samples lie, from so few of them that a large frame costs no more than a small one.

use crate::io::Size;

const MOST_SAMPLES: usize = 1 << 15;
/// One sample in this many, at either end, may be a highlight or a dead pixel.
const OUTLIER_IN: usize = 50;
/// Samples are set apart from the picture by a gap of this share of its span.
const GAP: f64 = 0.125;
/// The thumbnail's cells on a side. Motion seldom carries much from one into the next.
const CELLS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    pub fn span(self) -> f64 {
        self.high - self.low
    }

    fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }
}

/// The statistics of one frame, or of two together.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spread {
    /// All but the outermost samples.
    pub core: Interval,
    /// The core, and what follows on from it without a gap.
    pub reach: Interval,
    pub greatest: f64,
    pub lower_quartile: f64,
    /// The usual distance between neighbouring values, which is infinite if there is only one.
    pub step: f64,
    /// Means, less their mean.
    thumbnail: [f64; CELLS * CELLS],
}

impl Spread {
    /// `sample` takes an index into planes of this size, and gives a finite number.
    pub fn of(size: Size, planes: usize, sample: impl Fn(usize) -> f64) -> Self {
        let count = planes * size.pixels();
        // Steps of the golden ratio fall in with no pattern of rows or columns.
        let scattered =
            |n: usize| ((u64::from((n as u32).wrapping_mul(0x9e37_79b9)) * count as u64) >> 32) as usize;
        let places =
            (0..count.min(MOST_SAMPLES)).map(|n| if count > MOST_SAMPLES { scattered(n) } else { n });
        let taken: Vec<(usize, f64)> = places.map(|at| (at % size.pixels(), sample(at))).collect();
        let mut sorted: Vec<f64> = taken.iter().map(|&(_, value)| value).collect();
        sorted.sort_unstable_by(f64::total_cmp);

        let (first, last) = (sorted.len() / OUTLIER_IN, sorted.len() - 1 - sorted.len() / OUTLIER_IN);
        let mut core = Interval { low: sorted[first], high: sorted[last] };
        let mut reach = core;
        let outwards = sorted[last..].iter().zip(sorted[..=first].iter().rev());
        for (&above, &below) in outwards {
            let follows = |gap: f64, span: f64| span == 0.0 || gap <= GAP * span;
            reach.high = if follows(above - reach.high, reach.span()) { above } else { reach.high };
            reach.low = if follows(reach.low - below, reach.span()) { below } else { reach.low };
        }
        if core.span() == 0.0 {
            // On a flat background, the few other samples are the picture.
            core = reach;
        }

        let mut steps: Vec<f64> = sorted.windows(2).map(|pair| pair[1] - pair[0]).collect();
        steps.retain(|&step| step > 0.0);
        steps.sort_unstable_by(f64::total_cmp);
        Self {
            core,
            reach,
            greatest: sorted[sorted.len() - 1],
            lower_quartile: sorted[sorted.len() / 4],
            step: steps.get(steps.len() / 4).copied().unwrap_or(f64::INFINITY),
            thumbnail: thumbnail(size, &taken, core),
        }
    }

    /// A gap beyond the reach.
    pub fn bounds(self) -> Interval {
        let gap = GAP * self.reach.span();
        Interval { low: self.reach.low - gap, high: self.reach.high + gap }
    }

    /// As if the samples were multiplied by `gain`, which is positive.
    pub fn scaled(self, gain: f64) -> Self {
        let scale = |Interval { low, high }| Interval { low: gain * low, high: gain * high };
        Self {
            core: scale(self.core),
            reach: scale(self.reach),
            greatest: gain * self.greatest,
            lower_quartile: gain * self.lower_quartile,
            step: gain * self.step,
            ..self
        }
    }

    /// The ranges that hold both frames.
    pub fn with(self, other: Self) -> Self {
        Self {
            core: self.core.union(other.core),
            reach: self.reach.union(other.reach),
            greatest: self.greatest.max(other.greatest),
            step: self.step.min(other.step),
            ..self
        }
    }

    /// Whether two frames show one scene, whatever their gains and offsets.
    pub fn resembles(&self, other: &Self) -> bool {
        let dot = |a: &Self, b: &Self| a.thumbnail.iter().zip(b.thumbnail).map(|(a, b)| a * b).sum::<f64>();
        dot(self, other) > 0.5 * (dot(self, self) * dot(other, other)).sqrt()
    }
}

/// In units of the core's span. It is all zeros for a flat frame.
fn thumbnail(size: Size, samples: &[(usize, f64)], core: Interval) -> [f64; CELLS * CELLS] {
    let mut cells = [(0.0, 0.0); CELLS * CELLS];
    for &(pixel, value) in samples.iter().filter(|_| core.span() > 0.0) {
        let [row, column] =
            [pixel / size.width * CELLS / size.height, pixel % size.width * CELLS / size.width];
        let (sum, count) = &mut cells[row * CELLS + column];
        *sum += ((value - core.low) / core.span()).clamp(0.0, 1.0);
        *count += 1.0;
    }
    let mean = cells.iter().map(|(sum, _)| sum).sum::<f64>() / samples.len() as f64;
    cells.map(|(sum, count)| if count > 0.0 { sum / count - mean } else { 0.0 })
}
