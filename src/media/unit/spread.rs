//! Where a frame's samples lie, from so few of them that a large frame costs no more than a small one.

use crate::media::Size;

const MOST_SAMPLES: usize = 1 << 15;
/// One sample in this many, at either end, may be a highlight or a dead pixel.
const OUTLIER_IN: usize = 50;
/// Samples are set apart from the picture by a gap of this share of its span.
const GAP: f64 = 0.125;
/// A gap of this many spans sets apart even a quarter of the samples.
const CHASM: f64 = 4.0;
/// Neighbours differ by 0.27 of the core's span in Gaussian noise, and by less than half of that in photographs.
const NOISE: f64 = 0.18;
/// Something in the scene has at least this many values. A highlight that saturates has one.
const SHADES: usize = 16;
/// The thumbnail's cells on a side. Motion seldom carries much from one into the next.
const CELLS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// All but the outermost of these.
    fn inner(sorted: &[f64]) -> Self {
        let outliers = sorted.len() / OUTLIER_IN;
        Self { low: sorted[outliers], high: sorted[sorted.len() - 1 - outliers] }
    }

    pub fn contains(self, value: f64) -> bool {
        (self.low..=self.high).contains(&value)
    }

    /// With this share of its span added at either end.
    fn padded(self, share: f64) -> Self {
        Self { low: self.low - share * self.span(), high: self.high + share * self.span() }
    }

    pub fn span(self) -> f64 {
        self.high - self.low
    }

    pub fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }
}

/// The statistics of one frame, or of two together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spread {
    /// All but the outermost samples, and any patch that lies far from the rest.
    pub core: Interval,
    /// The core, and what follows on from it without a gap.
    pub reach: Interval,
    /// From the least sample to the greatest.
    pub whole: Interval,
    /// Beyond these, a sample is no part of the picture.
    pub bounds: Interval,
    /// Whether the core shows nothing.
    pub is_blank: bool,
    is_flat: bool,
    /// The usual distance between neighbouring values, which is infinite if there is only one.
    pub step: f64,
    /// Means, less their mean.
    thumbnail: [f64; CELLS * CELLS],
}

/// The samples that lie far beyond a core.
pub(crate) struct Outliers {
    /// That of the core and of these together.
    pub range: Interval,
    /// Whether they look like something in the scene: they come in many shades, and in groups.
    pub is_subject: bool,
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
        let taken: Vec<(usize, f64)> = places.map(|at| (at, sample(at))).collect();
        let mut sorted: Vec<f64> = taken.iter().map(|&(_, value)| value).collect();
        sorted.sort_unstable_by(f64::total_cmp);

        let picture = without_patches(&sorted);
        let (mut core, outliers) = (Interval::inner(picture), picture.len() / OUTLIER_IN);
        let reach = grown(picture, outliers, GAP);
        let is_flat = core.span() == 0.0;
        if is_flat {
            core = reach;
        }
        let clamped = |value: f64| value.clamp(core.low, core.high);
        let grain =
            taken.iter().map(|&(at, value)| (clamped(value) - clamped(sample((at + 1) % count))).abs());

        let mut steps: Vec<f64> = sorted.windows(2).map(|pair| pair[1] - pair[0]).collect();
        steps.retain(|&step| step > 0.0);
        steps.sort_unstable_by(f64::total_cmp);
        Self {
            core,
            reach,
            whole: Interval { low: sorted[0], high: sorted[sorted.len() - 1] },
            bounds: reach.padded(GAP),
            is_blank: is_flat || grain.sum::<f64>() > NOISE * core.span() * taken.len() as f64,
            is_flat,
            step: steps.get(steps.len() / 4).copied().unwrap_or(f64::INFINITY),
            thumbnail: thumbnail(size, &taken, core),
        }
    }

    /// Looks at all `count` samples, since a few stars may be all that a large frame shows.
    pub fn outliers(&self, count: usize, sample: impl Fn(usize) -> f64) -> Option<Outliers> {
        let near = self.core.padded(1.0);
        let far = || (0..count).filter(|&at| !near.contains(sample(at)));
        let stride = far().count().checked_sub(1)? / MOST_SAMPLES + 1;
        let places: Vec<usize> = far().step_by(stride).collect();
        let has_neighbour = |at: usize| {
            [at.wrapping_sub(1), at + 1].iter().any(|&next| next < count && !self.core.contains(sample(next)))
        };
        let is_grouped = 2 * places.iter().filter(|&&at| has_neighbour(at)).count() > places.len();
        let mut shades: Vec<f64> = places.iter().map(|&at| sample(at)).collect();
        shades.sort_unstable_by(f64::total_cmp);
        shades.dedup();
        Some(Outliers {
            range: Interval::inner(&shades).union(self.core),
            is_subject: self.is_flat || (is_grouped && shades.len() >= SHADES),
        })
    }

    /// As if the samples were multiplied by `gain`, which is positive.
    pub fn scaled(self, gain: f64) -> Self {
        let scale = |Interval { low, high }| Interval { low: gain * low, high: gain * high };
        Self {
            core: scale(self.core),
            reach: scale(self.reach),
            whole: scale(self.whole),
            bounds: scale(self.bounds),
            step: gain * self.step,
            ..self
        }
    }

    /// The ranges that hold both frames.
    pub fn with(self, other: Self) -> Self {
        Self {
            core: self.core.union(other.core),
            reach: self.reach.union(other.reach),
            whole: self.whole.union(other.whole),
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

/// The range of all but `left_out` samples at either end, and of those that follow on with no gap of `gap` spans.
fn grown(sorted: &[f64], left_out: usize, gap: f64) -> Interval {
    let (first, last) = (left_out, sorted.len() - 1 - left_out);
    let mut range = Interval { low: sorted[first], high: sorted[last] };
    for (&above, &below) in sorted[last..].iter().zip(sorted[..=first].iter().rev()) {
        let follows = |distance: f64, span: f64| span == 0.0 || distance <= gap * span;
        range.high = if follows(above - range.high, range.span()) { above } else { range.high };
        range.low = if follows(range.low - below, range.span()) { below } else { range.low };
    }
    range
}

/// Leaves out what lies far from the picture but is too large for an outlier, such as a marker of missing data.
fn without_patches(sorted: &[f64]) -> &[f64] {
    let span = |values: &[f64]| values.last().map_or(0.0, |last| last - values[0]);
    // One value loses nothing by being clipped, so it needs less of a gap, or may cover more of the frame.
    let is_marker = |value: f64, rest: &[f64]| {
        let least_gap = match 4 * rest.len() / sorted.len() {
            0 => return false,
            1 | 2 => CHASM * CHASM,
            _ => 2.0 * GAP,
        };
        span(rest) > 0.0 && (rest[0] - value).max(value - rest[rest.len() - 1]) > least_gap * span(rest)
    };
    let (least, greatest, mut picture) = (sorted[0], sorted[sorted.len() - 1], sorted);
    let above = &picture[picture.partition_point(|&value| value <= least)..];
    picture = if is_marker(least, above) { above } else { picture };
    let below = &picture[..picture.partition_point(|&value| value < greatest)];
    picture = if is_marker(greatest, below) { below } else { picture };

    let quarter = picture.len() / 4;
    if span(&picture[quarter..picture.len() - quarter]) == 0.0 {
        return picture;
    }
    let Interval { low, high } = grown(picture, quarter, CHASM);
    &picture[picture.partition_point(|&value| value < low)..picture.partition_point(|&value| value <= high)]
}

/// In units of the core's span. It is all zeros for a flat frame.
fn thumbnail(size: Size, samples: &[(usize, f64)], core: Interval) -> [f64; CELLS * CELLS] {
    let mut cells = [(0.0, 0.0); CELLS * CELLS];
    for &(at, value) in samples.iter().filter(|_| core.span() > 0.0) {
        let pixel = at % size.pixels();
        let [row, column] =
            [pixel / size.width * CELLS / size.height, pixel % size.width * CELLS / size.width];
        let (sum, count) = &mut cells[row * CELLS + column];
        *sum += ((value - core.low) / core.span()).clamp(0.0, 1.0);
        *count += 1.0;
    }
    let mean = cells.iter().map(|(sum, _)| sum).sum::<f64>() / samples.len() as f64;
    cells.map(|(sum, count)| if count > 0.0 { sum / count - mean } else { 0.0 })
}
