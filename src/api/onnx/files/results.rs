//! The outputs of one run, as arrays, text, pictures or flow.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::ops::Range;

use serde::Serialize;

use super::encoding::{Encoding, Wanted};
use super::levels::Levels;
use crate::base::array::Array;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::values::Values;
use crate::import::onnx::layout::is_channels_last;
use crate::io::arrays::{Named, write_npy, write_safetensors};
use crate::io::json::Described;
use crate::io::target::Target;
use crate::io::{Format, Staged};
use crate::media::fit::{Fit, Planes};
use crate::media::{FlowField, Size, wheel};

pub(crate) struct Results {
    /// Those that are wanted.
    pub arrays: Named,
    pub fits: Vec<(String, Fit)>,
    pub place: Option<Place>,
}

/// Which frame of a window some results belong to.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub own: usize,
    pub frames: usize,
    /// Whether the model has its frames as `[N, 3, T, H, W]`.
    pub is_after_channels: bool,
}

/// Which frame of a sequence a line of JSON is about.
#[derive(Default, Serialize)]
pub(crate) struct Heading<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frame: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<&'a str>,
}

/// An output that has a picture's axes.
#[derive(Clone, Copy)]
struct View<'a> {
    values: &'a Values<'a>,
    start: usize,
    channels: usize,
    sides: [usize; 2],
    /// From one channel to the next, and from one pixel.
    steps: [usize; 2],
}

impl Results {
    pub fn new(
        mut outputs: HashMap<String, Array<'static>>,
        names: &[String],
        boxes: &[String],
        fits: Vec<(String, Fit)>,
    ) -> Result<Self> {
        let mut arrays: Named = names.iter().filter_map(|name| outputs.remove_entry(name)).collect();
        for (name, array) in arrays.iter_mut().filter(|(name, _)| boxes.contains(name)) {
            let (Values::Real(values), Some(&length @ 4..)) = (&mut array.values, array.shape.last()) else {
                let found = format!("{} {:?}", array.values.type_name(), array.shape);
                return Err(Error::invalid(format!("output {name:?} is {found}, so it holds no boxes"))
                    .with_help(
                        "--boxes names an output of floats whose last axis starts with x1, y1, x2, y2",
                    ));
            };
            if let Some((_, fit)) = fits.first() {
                values.to_mut().chunks_exact_mut(length).for_each(|row| fit.undo_points(&mut row[..4]));
            }
        }
        Ok(Self { arrays, fits, place: None })
    }

    /// Each output's name, type and shape.
    pub fn describe(&self) -> Vec<(String, &'static str, Vec<usize>)> {
        self.arrays
            .iter()
            .map(|(name, array)| (name.clone(), array.values.type_name(), array.shape.clone()))
            .collect()
    }

    /// One object, on one line.
    pub fn write_json(
        &self,
        outputs: Range<usize>,
        heading: Heading<'_>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            #[serde(flatten)]
            heading: Heading<'a>,
            #[serde(skip_serializing_if = "BTreeMap::is_empty")]
            fit: BTreeMap<&'a str, &'a Fit>,
            outputs: BTreeMap<&'a str, Described<'a>>,
        }
        let fit = self.fits.iter().map(|(name, fit)| (name.as_str(), fit)).collect();
        let outputs =
            self.arrays[outputs].iter().map(|(name, array)| (name.as_str(), Described(array))).collect();
        Ok(serde_json::to_writer(out, &Line { heading, fit, outputs })?)
    }

    /// The channels of an output, and its width and height, if it has the shape of one picture or flow field.
    pub fn planar(&self, output: usize) -> Option<(usize, [usize; 2])> {
        let view = self.view(output, false).or_else(|| self.view(output, true))?;
        Some((view.channels, view.sides))
    }

    pub fn is_flow(&self, output: usize, encoding: Encoding) -> bool {
        match encoding {
            Encoding::Png => self.view(output, false).is_none() && self.view(output, true).is_some(),
            other => matches!(other, Encoding::Flow(_)),
        }
    }

    fn view(&self, output: usize, as_flow: bool) -> Option<View<'_>> {
        let Array { shape, values } = &self.arrays[output].1;
        if shape.contains(&0) {
            return None;
        }
        if let (Some(Place { own, frames, is_after_channels: true }), &[1, channels, count, height, width]) =
            (self.place, &shape[..])
            && (count == frames || count == 1)
            && channels == if as_flow { 2 } else { 3 }
        {
            let (start, steps) = (own % count * height * width, [count * height * width, 1]);
            return Some(View { values, start, channels, sides: [width, height], steps });
        }
        let padded = [&[1; 3], &shape[..]].concat();
        let (leading, &[first, second, last]) = padded.split_last_chunk()?;
        let interleaved = match as_flow {
            true => last == 2 && first != 2 && shape.len() >= 3,
            false => is_channels_last([first, second, last].map(Some)),
        };
        let (channels, sides) = if interleaved { (last, [second, first]) } else { (first, [last, second]) };
        let index = match (leading.iter().product(), self.place) {
            (1, _) => 0,
            // It has a picture for each frame of the window.
            (count, Some(Place { own, frames, .. })) if count == frames => own,
            _ => return None,
        };
        let fits = shape.len() >= 2 && if as_flow { channels == 2 } else { matches!(channels, 1 | 3) };
        let steps = if interleaved { [1, channels] } else { [second * last, 1] };
        fits.then_some(View { values, start: index * first * second * last, channels, sides, steps })
    }

    /// In the source's geometry, with the factors by which lengths have grown on the way there.
    fn planes(&self, output: usize, as_flow: bool) -> Result<(Planes, [f32; 2])> {
        let Some(View { values, start, channels, sides, steps: [channel_step, pixel_step] }) =
            self.view(output, as_flow)
        else {
            let kind = if as_flow { "flow field of 2 channels" } else { "picture of 1 or 3 channels" };
            return Err(Error::invalid(format!("shape {:?} is not one {kind}", self.arrays[output].1.shape))
                .with_help("write .json, .safetensors or .npy, or pick another output with --output"));
        };
        let size = Size::new(sides[0], sides[1])?;
        let (floats, mut planar) = (values.floats(), memory::with_capacity(channels * size.pixels())?);
        for channel in 0..channels {
            planar.extend(
                floats[start + channel * channel_step..].iter().step_by(pixel_step).take(size.pixels()),
            );
        }
        let planes = Planes { size, values: planar, are_labels: channels == 1 && !values.dtype().is_float() };
        match self.fits.first() {
            Some((_, fit)) => fit.undo(planes),
            None => Ok((planes, [1.0; 2])),
        }
    }

    pub fn flow(&self, output: usize) -> Result<FlowField> {
        let (mut planes, growth) = self.planes(output, true).map_err(|error| self.blame(output, error))?;
        for (plane, factor) in planes.values.chunks_exact_mut(planes.size.pixels()).zip(growth) {
            plane.iter_mut().for_each(|length| *length *= factor);
        }
        FlowField::interleave(planes.size, &planes.values)
    }

    fn blame(&self, output: usize, error: Error) -> Error {
        error.within(format_args!("output {:?}", self.arrays[output].0))
    }
}

/// Writes results, and counts the values that no picture could show.
pub(crate) struct Painter {
    levels: Levels,
    range: Option<f32>,
    deep: bool,
    pub max_flow: Option<f64>,
    clipped: usize,
}

impl Painter {
    pub fn new(levels: &Levels, wanted: &Wanted) -> Self {
        let range = wanted.range.map(|range| range as f32);
        Self { levels: levels.clone(), range, deep: wanted.deep, max_flow: wanted.max_flow, clipped: 0 }
    }

    /// Writes some outputs to a temporary file. They are one, unless the encoding holds many.
    pub fn stage(
        &mut self,
        staged: &mut Staged,
        target: Target,
        (encoding, outputs): (Encoding, Range<usize>),
        results: &Results,
        heading: Heading<'_>,
    ) -> Result<()> {
        let output = outputs.start;
        match encoding {
            Encoding::Npy => staged.add(target, |out| write_npy(&results.arrays[output].1, out)),
            Encoding::Safetensors => {
                staged.add(target, |out| write_safetensors(&results.arrays[outputs], out))
            }
            Encoding::Json => staged
                .add(target, |out| results.write_json(outputs, heading, out).and_then(|()| writeln!(out))),
            Encoding::Flow(format) => staged.add_flow(target, format, &results.flow(output)?, self.max_flow),
            Encoding::Png if results.is_flow(output, encoding) && !self.deep => {
                staged.add_flow(target, Format::Wheel, &results.flow(output)?, self.max_flow)
            }
            Encoding::Png if self.deep => {
                let (size, samples) = self.samples(results, output, |level| level as u16)?;
                staged.add_picture::<u16>(target, size, &samples)
            }
            Encoding::Png => {
                let (size, samples) = self.rgb8(results, output, encoding)?;
                staged.add_picture(target, size, &samples)
            }
        }
    }

    /// A picture, or the colours of flow.
    pub fn rgb8(&mut self, results: &Results, output: usize, encoding: Encoding) -> Result<(Size, Vec<u8>)> {
        if results.is_flow(output, encoding) {
            let flow = results.flow(output)?;
            return Ok((flow.size(), wheel::paint(flow.motions(), self.max_flow)));
        }
        let (size, samples) = self.samples(results, output, |level| level as u8)?;
        if samples.len() > size.pixels() {
            return Ok((size, samples));
        }
        Ok((size, memory::collect(samples.iter().map(|&grey| [grey; 3]))?.into_flattened()))
    }

    /// Grey, or interleaved red, green and blue.
    fn samples<T: bytemuck::Pod>(
        &mut self,
        results: &Results,
        output: usize,
        sample: impl Fn(f32) -> T,
    ) -> Result<(Size, Vec<T>)> {
        let (Planes { size, values, .. }, _) =
            results.planes(output, false).map_err(|error| results.blame(output, error))?;
        if values.iter().any(|value| value.is_nan()) {
            let error = Error::invalid("it has NaN, which a picture cannot show");
            return Err(
                results.blame(output, error.with_help("write .npy, .safetensors or .json to see the values"))
            );
        }
        let (channels, white) = (values.len() / size.pixels(), if self.deep { 65535.0 } else { 255.0 });
        let mut samples = memory::zeroed(values.len())?;
        for (channel, plane) in values.chunks_exact(size.pixels()).enumerate() {
            let colour = (channels == 3).then_some(channel);
            let places = samples[colour.map_or(0, |c| self.levels.channel(c))..].iter_mut().step_by(channels);
            for (place, &value) in places.zip(plane) {
                let level = match (&results.arrays[output].1.values, self.range) {
                    (Values::Bool(_), _) => white * value,
                    (_, Some(range)) => value / range * white,
                    (Values::Real(_) | Values::Double(_), _) => self.levels.share(value, colour) * white,
                    (Values::Integer(_), _) if channels == 3 => value * (white / 255.0),
                    (Values::Integer(_), _) => value,
                };
                self.clipped += usize::from(!(-0.5..white + 0.5).contains(&level));
                *place = sample(level.clamp(0.0, white).round());
            }
        }
        Ok((size, samples))
    }

    /// Once, when all is written.
    pub fn warn(&self) {
        if let count @ 1.. = self.clipped {
            log::warn!(
                "{count} of the output's values lie beyond black or white, and are clipped; --out-range, or \
                 --range, --mean and --std, set those, and .npy files keep every value"
            );
        }
    }
}
