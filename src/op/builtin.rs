//! The stages of the built-in estimator. `import::flow::builtin` joins them, and `reference::builtin` defines them.
//!
//! Each treats the images of a batch apart, and reads past a border as if the border were replicated. *Trust* says, from 0
//! to 1, how well a pixel's flow is confirmed by the opposite flow.

use super::check;
use crate::base::error::{Error, Result};

/// One stage, with its inputs in brackets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltinStage {
    /// `(rgb)`: half the size, rounded up.
    Halve,
    /// `(trust)` or `(flow)`: the inverse of halving `[height, width]`. Flow doubles in value too.
    Double([usize; 2]),
    /// `(rgb)`: features.
    Features,
    /// `(features)`: each pixel's patch as a vector of at most unit length, for correlating.
    Describe,
    /// `(correlation)`: the best whole shift, as flow from the first frame or, if `backward`, from the second.
    Peak { backward: bool },
    /// `(features 1, features 2, flow, offer)`: how badly each of the [`CANDIDATES`] fits a pixel.
    Mismatch { step: usize },
    /// `(mismatch, features 1, flow, offer)`: the candidate that best fits a pixel's surroundings.
    Choose { step: usize },
    /// `(flow, opposite flow warped by it)`: trust, which is high where the two cancel.
    Trust,
    /// `(flow, features 1, trust)`: the weighted median of 3 x 3 pixels `step` apart. With `fill`, trusted
    /// pixels stay as they are.
    Median { step: usize, fill: bool },
    /// `(features 1, features 2 warped by flow, flow, trust)`: the linear [system](SYSTEM) for a correction.
    Linearise,
    /// `(system, the flow that it was made for, flow)`: flow after [`SWEEPS`] more sweeps.
    Relax,
}

/// Luma from 0 to 255, red and blue less luma, and luma's x and y derivatives.
pub(crate) const FEATURES: usize = 5;
/// A pixel's own flow, then the offer's at the 3 x 3 pixels `step` apart around it.
pub(crate) const CANDIDATES: usize = 10;
/// The side of a described patch.
pub(crate) const PATCH: usize = 5;
/// The planes of a system: `c.x, c.y, m.xx, m.xy, m.yy`, and the weights of the edges to the right and down.
/// A pixel's correction `d` becomes `(1 - OVERSHOOT) * d + c + m * (weighted sum of its neighbours' d)`.
pub(crate) const SYSTEM: usize = 7;
/// Red-black sweeps in one node. More would save memory traffic, but widen the halo around a tile.
pub(crate) const SWEEPS: usize = 3;

/// Declares constants, and lists them for the shaders.
macro_rules! constants {
    ($($(#[$doc:meta])* $name:ident = $value:expr;)*) => {
        $($(#[$doc])* pub(crate) const $name: f32 = $value;)*
        pub(crate) const CONSTANTS: &[(&str, f32)] = &[$((stringify!($name), $name)),*];
    };
}

constants! {
    /// The outer taps of the features' 3 x 3 blur, which keeps bilinear sampling of them nearly unbiased.
    BLUR = 0.15;
    /// The difference in colour at which two pixels count as different surfaces.
    COLOUR_RANGE = 50.0;
    /// The least say that a pixel of another surface has in matching and smoothing.
    LIKENESS_FLOOR = 0.1;
    /// The size of a gradient that noise alone gives, in levels per pixel.
    NOISE = 1.0;
    /// Added to a patch's energy, so that a flat patch matches nothing well.
    FLAT_ENERGY = 0.5;
    /// What each pixel of shift takes off a correlation, where a perfect match is 0.02.
    SHIFT_PENALTY = 1.2e-4;
    /// The mismatch of a pixel that leaves the frame: worse than a match, better than a wrong one.
    OUTSIDE_MISMATCH = 0.6;
    /// Another candidate must cost less than this share of the current one, less the margin. Were near
    /// ties allowed to flip, backends would disagree.
    KEEP_SHARE = 0.95;
    KEEP_MARGIN = 0.01;
    /// A motion over three pixels longer than the current one costs at least this, so it never replaces one
    /// that fits well. On a repeating pattern, some distant repeat always fits a little better than the truth.
    GOOD_FIT = 0.3;
    /// The squared miss of a round trip that halves trust: in pixels, and as a share of the squared motion.
    MISS_PIXELS = 0.5;
    MISS_SHARE = 0.01;
    /// Added to both factors of a median's weights, so that they never all vanish.
    MEDIAN_FLOOR = 0.01;
    /// Weights in the energy, relative to gradient constancy at a trusted pixel.
    COLOUR_WEIGHT = 0.3;
    UNTRUSTED_WEIGHT = 0.1;
    SMOOTHNESS = 0.75;
    /// The errors, in pixels, below which the data and the smoothness terms turn from linear to quadratic.
    DATA_SOFTNESS = 0.2;
    SMOOTH_SOFTNESS = 0.05;
    /// Added to the diagonal of a pixel's 2 x 2 system, with a tenth of it times the trace. With less, rounding
    /// differences between backends grow from level to level where the frames are ambiguous.
    DAMPING = 0.1;
    /// The over-relaxation factor.
    OVERSHOOT = 1.85;
}

impl BuiltinStage {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Halve => "flow_halve",
            Self::Double(_) => "flow_double",
            Self::Features => "flow_features",
            Self::Describe => "flow_describe",
            Self::Peak { .. } => "flow_peak",
            Self::Mismatch { .. } => "flow_mismatch",
            Self::Choose { .. } => "flow_choose",
            Self::Trust => "flow_trust",
            Self::Median { .. } => "flow_median",
            Self::Linearise => "flow_linearise",
            Self::Relax => "flow_relax",
        }
    }

    /// The channels of each input and of the output, when the first input has `first`.
    pub(crate) fn channels(self, first: usize) -> (Vec<usize>, usize) {
        match self {
            Self::Halve => (vec![3], 3),
            Self::Double(_) => (vec![first.min(2)], first.min(2)),
            Self::Features => (vec![3], FEATURES),
            Self::Describe => (vec![FEATURES], 2 * PATCH * PATCH),
            Self::Peak { .. } => (vec![(first.isqrt() | 1).pow(2)], 2),
            Self::Mismatch { .. } => (vec![FEATURES, FEATURES, 2, 2], CANDIDATES),
            Self::Choose { .. } => (vec![CANDIDATES, FEATURES, 2, 2], 2),
            Self::Trust => (vec![2, 2], 1),
            Self::Median { .. } => (vec![2, FEATURES, 1], 2),
            Self::Linearise => (vec![FEATURES, FEATURES, 2, 1], SYSTEM),
            Self::Relax => (vec![SYSTEM, 2, 2], 2),
        }
    }

    pub(super) fn output_shape(self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        let [n, first, h, w] = check::image("input", inputs.first().copied().unwrap_or_default())?;
        let (expected, channels) = self.channels(first);
        check::input_count(inputs, expected.len())?;
        for (input, c) in inputs.iter().zip(expected) {
            check::shape_is("an input", input, [n, c, h, w], "the first input's batch and size")?;
        }
        let half = |size: [usize; 2]| size.map(|side| side.div_ceil(2));
        let [h, w] = match self {
            Self::Halve => half([h, w]),
            Self::Double(size) if half(size) == [h, w] => size,
            Self::Double(size) => return Err(Error::invalid(format!("{size:?} is not twice {h} x {w}"))),
            _ => [h, w],
        };
        Ok(vec![n, channels, h, w])
    }

    /// Roughly, for each pixel of the output.
    pub(super) fn flops(self, first_channels: usize) -> usize {
        match self {
            Self::Double(_) | Self::Trust => 16,
            Self::Halve | Self::Features => 120,
            Self::Describe => 12 * PATCH * PATCH,
            Self::Peak { .. } => 4 * first_channels,
            Self::Mismatch { .. } | Self::Choose { .. } => 70 * CANDIDATES,
            Self::Median { .. } => 600,
            Self::Linearise => 150,
            Self::Relax => 30 * SWEEPS,
        }
    }
}
