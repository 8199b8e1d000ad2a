//! Between the levels of pictures and a model's numbers.

use crate::base::array::Array;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::memory::{collect, zeroed};
use crate::base::values::Values;
use crate::import::onnx::layout::Layout;
use crate::media::Frame;

/// Between a picture and floats: a value is `(level / 255 * range - mean) / std`.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "they are the formula's terms, in the model's order of channels")]
pub struct Levels {
    pub range: f32,
    pub mean: [f32; 3],
    pub std: [f32; 3],
    pub bgr: bool,
}

impl Default for Levels {
    fn default() -> Self {
        Self { range: 1.0, mean: [0.0; 3], std: [1.0; 3], bgr: false }
    }
}

impl Levels {
    /// From a picture's order of channels to the model's, and back.
    pub(super) fn channel(&self, index: usize) -> usize {
        if self.bgr { 2 - index } else { index }
    }

    /// Pictures of one size as one array, in the layout and of the type that an input declares.
    pub(super) fn stack(&self, frames: &[&Frame], layout: &Layout<'_>) -> Result<Array<'static>> {
        let (size, dtype) = (frames[0].size(), layout.port.dtype.clone()?);
        let (shape, [frame_step, channel_step, pixel_step]) = layout.arrange(frames.len(), size)?;
        let channels = layout.channels(frames.len());
        let mut values: Vec<f32> = zeroed(frames.len() * channels * size.pixels())?;
        for (index, frame) in frames.iter().enumerate() {
            let plane = |plane: usize| &frame.planes()[plane * size.pixels()..][..size.pixels()];
            for c in 0..channels {
                let value = |level: f32| match dtype.is_float() {
                    true => (level / 255.0 * self.range - self.mean[c]) / self.std[c],
                    false => level,
                };
                let places = values[index * frame_step + c * channel_step..].iter_mut().step_by(pixel_step);
                if channels == 3 {
                    places.zip(plane(self.channel(c))).for_each(|(place, &level)| *place = value(level));
                    continue;
                }
                for (place, ((r, g), b)) in places.zip(plane(0).iter().zip(plane(1)).zip(plane(2))) {
                    // BT.601's weights, in a form that leaves grey exactly as it is.
                    *place = value(g + 0.299 * (r - g) + 0.114 * (b - g));
                }
            }
        }
        let values = match dtype {
            _ if dtype.is_float() => Values::Real(values.into()),
            Dtype::Bool => Values::Bool(collect(values.iter().map(|&level| level > 127.5))?.into()),
            _ => Values::Integer(collect(values.iter().map(|level| level.round() as i64))?.into()),
        };
        Array::new(shape, values)
    }

    /// The inverse, for one of the model's channels, as a share of white. A single channel is not normalised: it is a
    /// score or a mask rather than a colour.
    pub(super) fn share(&self, value: f32, channel: Option<usize>) -> f32 {
        channel.map_or(value, |c| value * self.std[c] + self.mean[c]) / self.range
    }
}
