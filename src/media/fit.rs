//! Bringing a picture to a size that a model demands, and the model's result back.

use std::fmt;
use std::ops::Range;

use serde::Serialize;

use super::{Frame, Size};
use crate::base::error::Result;
use crate::base::memory;

/// The level of a letterbox's bars, with which YOLO's detectors are trained.
const BARS: f32 = 114.0;

/// How a picture gets another size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FitMode {
    /// Each axis is scaled by itself.
    Resize,
    /// The last column and row are repeated. A picture that is too large is first shrunk, in proportion.
    Pad,
    /// It is scaled in proportion until it touches two edges, and centred between grey bars.
    Letterbox,
}

impl FitMode {
    /// As `--fit` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Resize => "resize",
            Self::Pad => "pad",
            Self::Letterbox => "letterbox",
        }
    }
}

/// Where a picture lies in a model's input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fit {
    mode: FitMode,
    source: Size,
    input: Size,
    /// The picture's size inside the input, and its top left corner there.
    scaled: Size,
    offset: [usize; 2],
}

/// Planes of one size, one after the other.
pub(crate) struct Planes {
    pub size: Size,
    pub values: Vec<f32>,
    /// Whether they name things, so that a mean of two would be meaningless.
    pub are_labels: bool,
}

fn sides(size: Size) -> [usize; 2] {
    [size.width, size.height]
}

impl Fit {
    /// `wanted` is a width and a height. One that is open follows the other in proportion.
    pub(crate) fn new(mode: FitMode, source: Size, wanted: [Option<usize>; 2]) -> Result<Self> {
        let own = sides(source);
        let ratios = [0, 1].map(|axis| wanted[axis].map(|side| side as f64 / own[axis] as f64));
        let least = ratios.into_iter().flatten().min_by(f64::total_cmp).unwrap_or(1.0);
        let scaled = [0, 1].map(|axis| {
            let ratio = match mode {
                FitMode::Resize => ratios[axis].unwrap_or(least),
                FitMode::Pad => least.min(1.0),
                FitMode::Letterbox => least,
            };
            ((own[axis] as f64 * ratio).round() as usize).max(1)
        });
        let input = Size::new(wanted[0].unwrap_or(scaled[0]), wanted[1].unwrap_or(scaled[1]))?;
        let margin = |axis: usize| (sides(input)[axis] - scaled[axis]) / 2;
        let offset = if mode == FitMode::Letterbox { [0, 1].map(margin) } else { [0; 2] };
        Ok(Self { mode, source, input, scaled: Size::new(scaled[0], scaled[1])?, offset })
    }

    pub(crate) fn source(&self) -> Size {
        self.source
    }

    /// The model's input, from a frame of levels or labels.
    pub(crate) fn apply(&self, frame: Frame, are_labels: bool) -> Result<Frame> {
        let whole = sides(self.source).map(|side| 0..side);
        let planes = Planes { size: self.source, values: frame.into_planes(), are_labels };
        let scaled = planes.resized(whole, self.scaled)?.values;
        if self.scaled == self.input {
            return Ok(Frame::from_planes(self.input, scaled));
        }
        let (Size { width, height }, [left, top]) = (self.scaled, self.offset);
        let bars = (self.mode == FitMode::Letterbox).then_some(if are_labels { 0.0 } else { BARS });
        let mut padded = memory::with_capacity(3 * self.input.pixels())?;
        for plane in scaled.chunks_exact(self.scaled.pixels()) {
            for y in 0..self.input.height {
                let end = padded.len() + self.input.width;
                let row = &plane[y.saturating_sub(top).min(height - 1) * width..][..width];
                if bars.is_none() || (top..top + height).contains(&y) {
                    padded.resize(padded.len() + left, bars.unwrap_or(row[0]));
                    padded.extend_from_slice(row);
                }
                padded.resize(end, bars.unwrap_or(row[width - 1]));
            }
        }
        Ok(Frame::from_planes(self.input, padded))
    }

    /// Cuts the padding off a result, and undoes the scaling. A result that is four times the input's size becomes four
    /// times the source's. Also gives the factors by which its lengths have grown.
    pub(crate) fn undo(&self, result: Planes) -> Result<(Planes, [f32; 2])> {
        let scaled = |axis: usize, length: usize| {
            ((length * sides(result.size)[axis]) as f64 / sides(self.input)[axis] as f64).round() as usize
        };
        let region = [0, 1].map(|axis| {
            let start = scaled(axis, self.offset[axis]).min(sides(result.size)[axis] - 1);
            start..scaled(axis, self.offset[axis] + sides(self.scaled)[axis]).max(start + 1)
        });
        let [width, height] = [0, 1].map(|axis| scaled(axis, sides(self.source)[axis]).max(1));
        let growth = self.scale().map(|scale| scale.recip() as f32);
        Ok((result.resized(region, Size::new(width, height)?)?, growth))
    }

    /// Moves points, each an x and a y, from the input's pixels to the source's.
    pub(crate) fn undo_points(&self, points: &mut [f32]) {
        for (value, axis) in points.iter_mut().zip([0, 1].into_iter().cycle()) {
            *value = ((f64::from(*value) - self.offset[axis] as f64) / self.scale()[axis]) as f32;
        }
    }

    fn scale(&self) -> [f64; 2] {
        [0, 1].map(|axis| sides(self.scaled)[axis] as f64 / sides(self.source)[axis] as f64)
    }
}

impl fmt::Display for Fit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, input, scaled, offset: [left, top], .. } = self;
        write!(f, "{source} became {scaled}")?;
        if scaled == input { Ok(()) } else { write!(f, ", at {left},{top} in {input}") }
    }
}

/// A point of the source lies at `point * scale + offset` in the input.
impl Serialize for Fit {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let fields = serde_json::json!({
            "mode": self.mode,
            "source": sides(self.source),
            "input": sides(self.input),
            "scale": self.scale(),
            "offset": self.offset,
        });
        fields.serialize(serializer)
    }
}

impl Planes {
    /// A region of columns and rows, at another size. Nothing outside it is read.
    fn resized(self, [columns, rows]: [Range<usize>; 2], size: Size) -> Result<Self> {
        if [columns.len(), rows.len()] == sides(self.size) && size == self.size {
            return Ok(self);
        }
        let (across, down) = (self.taps(&columns, size.width), self.taps(&rows, size.height));
        let mut values = memory::with_capacity(self.values.len() / self.size.pixels() * size.pixels())?;
        let mut line = vec![0.0; self.size.width];
        for plane in self.values.chunks_exact(self.size.pixels()) {
            for (first, weights) in &down {
                line.fill(0.0);
                for (row, weight) in plane[first * line.len()..].chunks_exact(line.len()).zip(weights) {
                    line.iter_mut().zip(row).for_each(|(sum, value)| *sum += weight * value);
                }
                values.extend(across.iter().map(|(first, weights)| {
                    line[*first..].iter().zip(weights).map(|(value, weight)| value * weight).sum::<f32>()
                }));
            }
        }
        Ok(Self { size, values, ..self })
    }

    /// For each of `count` new samples, the first old one that it reads, and the weights from there on. The filter is a
    /// triangle that widens when it shrinks, as Pillow's bilinear one and torchvision's with `antialias` do.
    fn taps(&self, region: &Range<usize>, count: usize) -> Vec<(usize, Vec<f32>)> {
        let step = region.len() as f64 / count as f64;
        let reach = step.max(1.0);
        let taps = |index: usize| {
            let centre = (index as f64 + 0.5) * step;
            if self.are_labels {
                return (region.start + centre as usize, vec![1.0]);
            }
            let weight = |old: usize| 1.0 - (old as f64 + 0.5 - centre).abs() / reach;
            let near = (centre - reach) as usize..region.len().min((centre + reach) as usize + 1);
            // A weight of 0 would spread NaN.
            let near: Vec<_> = near.filter(|&old| weight(old) > 0.0).collect();
            let total: f64 = near.iter().map(|&old| weight(old)).sum();
            (region.start + near[0], near.iter().map(|&old| (weight(old) / total) as f32).collect())
        };
        (0..count).map(taps).collect()
    }
}
