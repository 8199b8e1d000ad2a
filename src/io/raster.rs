//! A picture on its way from one file to another, with its depth, its alpha and, from OpenEXR to OpenEXR, all its channels.

use std::io::{self, Seek, Write};
use std::path::Path;

use image::ExtendedColorType;
use tiff::encoder::colortype::{self, ColorType};
use tiff::encoder::{Compression, DeflateLevel, TiffEncoder, TiffValue};
use tiff::tags::{ExtraSamples, Tag};

use super::folder::has_extension;
use super::openexr::{Image, Layout, Sample};
use super::picture::{self, png};
use super::source::{self, Content};
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::media::{Picture, Size, Unit, srgb};

/// A format that pictures are written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RasterFormat {
    Png,
    Tiff,
    Exr,
}

impl RasterFormat {
    pub fn of(name: &Path) -> Result<Self> {
        let all = [(Self::Png, &["png"][..]), (Self::Tiff, &["tif", "tiff"]), (Self::Exr, &["exr"])];
        all.into_iter()
            .find(|(_, endings)| has_extension(name, endings))
            .map(|(format, _)| format)
            .ok_or_else(|| {
                Error::invalid("unknown ending: pictures are written as PNG, TIFF or OpenEXR")
                    .with_help("end the name in .png, .tif or .exr")
            })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    Eight,
    Sixteen,
    Float,
}

#[derive(Clone)]
enum Form {
    Png(Depth),
    /// With whether the colours are premultiplied.
    Tiff(Depth, bool),
    Exr(Layout),
}

/// Planes of the numbers that a file is to store, before they are rounded.
pub(crate) struct Raster {
    pub size: Size,
    pub planes: Vec<f32>,
    /// For each plane, whether its numbers name objects, and so cannot be blended.
    pub holds_ids: Vec<bool>,
    form: Form,
}

impl Raster {
    /// Reads a picture, to be written in `format`. With a `layer`, only that is taken from an OpenEXR file.
    pub fn open(path: &Path, layer: Option<&str>, format: RasterFormat) -> Result<Self> {
        source::parse_with(path, |content| {
            let read = picture::parser(content, layer)?;
            Ok(move |bytes: Vec<u8>| match (content, format, layer) {
                (Content::Exr, RasterFormat::Exr, None) => Self::of_channels(&Image::open(&bytes)?),
                _ => Self::of(read(bytes)?, format),
            })
        })
    }

    fn of_channels(image: &Image<'_>) -> Result<Self> {
        let channels: Vec<_> = image.channels().collect();
        Ok(Self {
            size: image.size,
            planes: image.planes(&channels, f32::from_bits)?,
            holds_ids: channels.iter().map(|&channel| image.holds_ids(channel)).collect(),
            form: Form::Exr(Layout::like(image)),
        })
    }

    /// Integers are sRGB. Floats keep their values unless the format has none.
    pub fn of(Picture { mut frame, alpha, is_grey }: Picture, format: RasterFormat) -> Result<Self> {
        let (size, unit) = (frame.size(), frame.unit());
        let depth = match unit {
            Unit::Levels => Depth::Eight,
            Unit::Linear | Unit::Unknown { .. } if format != RasterFormat::Png => Depth::Float,
            _ => Depth::Sixteen,
        };
        let by_alpha = |colours: &mut [f32], apply: fn(f32, f32) -> f32| {
            let opacities = alpha.iter().flatten().cycle();
            colours.iter_mut().zip(opacities).for_each(|(colour, &alpha)| *colour = apply(*colour, alpha));
        };
        if (unit, format) == (Unit::Linear, RasterFormat::Png) {
            by_alpha(frame.planes_mut(), |colour, alpha| if alpha > 0.0 { colour / alpha } else { colour });
        }
        // The TIFF encoder has no grey with alpha.
        let colours = if is_grey && !(format == RasterFormat::Tiff && alpha.is_some()) { 1 } else { 3 };
        let (count, channels) = (colours * size.pixels(), colours + usize::from(alpha.is_some()));
        let white = match (format, depth) {
            (RasterFormat::Exr, _) | (_, Depth::Float) => 1.0,
            (_, Depth::Eight) => 255.0,
            (_, Depth::Sixteen) => 65535.0,
        };
        let mut planes = memory::with_capacity(channels * size.pixels())?;
        match (depth, format) {
            (Depth::Float, _) => {
                planes.extend(frame.planes()[..count].iter().map(|&number| unit.value(number) as f32))
            }
            (_, RasterFormat::Exr) => {
                planes.extend(frame.planes()[..count].iter().map(|level| srgb::decode(level / 255.0)))
            }
            _ => planes.extend(frame.visible_levels()?[..count].iter().map(|level| level * (white / 255.0))),
        }
        if format == RasterFormat::Exr && unit != Unit::Linear {
            by_alpha(&mut planes, |colour, alpha| colour * alpha);
        }
        planes.extend(alpha.iter().flatten().map(|alpha| alpha * white));
        let form = match format {
            RasterFormat::Png => Form::Png(depth),
            RasterFormat::Tiff => Form::Tiff(depth, unit == Unit::Linear),
            RasterFormat::Exr => {
                // The format orders channels by their names, which reverses these.
                planes.reverse();
                planes.chunks_mut(size.pixels()).for_each(<[f32]>::reverse);
                let names = [&["Y"][..], &["A", "Y"], &["B", "G", "R"], &["A", "B", "G", "R"]][channels - 1];
                Form::Exr(Layout::new(
                    size,
                    names,
                    if depth == Depth::Eight { Sample::Half } else { Sample::Float },
                ))
            }
        };
        Ok(Self { size, planes, holds_ids: vec![false; channels], form })
    }

    /// The same kind of picture, with other samples.
    pub fn with_planes(&self, planes: Vec<f32>) -> Self {
        assert_eq!(planes.len(), self.planes.len());
        Self { size: self.size, planes, holds_ids: self.holds_ids.clone(), form: self.form.clone() }
    }

    fn channels(&self) -> usize {
        self.holds_ids.len()
    }

    /// The last plane, if it is an alpha by which the others have not been multiplied.
    pub fn straight_alpha(&self) -> Option<&[f32]> {
        let is_straight =
            matches!(self.form, Form::Png(_) | Form::Tiff(_, false)) && self.channels().is_multiple_of(2);
        self.planes.chunks(self.size.pixels()).last().filter(|_| is_straight)
    }

    /// For a video, from one that was to be a PNG. It is blended over black.
    pub fn to_rgb8(&self) -> Vec<u8> {
        let (pixels, alpha) = (self.size.pixels(), self.straight_alpha());
        let white = if let Form::Png(Depth::Eight) = self.form { 255.0 } else { 65535.0 };
        let byte = |at: usize| {
            let (pixel, colour) = (at / 3, if self.channels() < 3 { 0 } else { at % 3 });
            let opacity = alpha.map_or(1.0, |alpha| alpha[pixel] / white);
            (self.planes[colour * pixels + pixel] * opacity * (255.0 / white)).round() as u8
        };
        (0..3 * pixels).map(byte).collect()
    }

    /// The memory that [`write`](Self::write) takes for the samples and for the encoder's buffers.
    pub(super) fn encoding_bytes(&self) -> usize {
        match self.form {
            Form::Png(Depth::Eight) => 3 * self.planes.len(),
            Form::Png(_) | Form::Tiff(..) => 8 * self.planes.len(),
            Form::Exr(_) => 0,
        }
    }

    pub(super) fn write(&self, out: &mut (impl Write + Seek)) -> io::Result<()> {
        use ExtendedColorType::{L8, L16, La8, La16, Rgb8, Rgb16, Rgba8, Rgba16};
        use colortype::{Gray8, Gray16, Gray32Float, RGB8, RGB16, RGB32Float, RGBA8, RGBA16, RGBA32Float};

        let bytes = || self.interleaved(|sample| sample.round() as u8);
        let words = || self.interleaved(|sample| sample.round() as u16);
        let floats = || self.interleaved(|sample| sample);
        match (&self.form, self.channels()) {
            (Form::Exr(layout), _) => {
                layout.write(|channel, pixel| self.planes[channel * self.size.pixels() + pixel], out)
            }
            (Form::Png(Depth::Eight), count) => {
                png::write(self.size, &bytes(), [L8, La8, Rgb8, Rgba8][count - 1], out)
            }
            (Form::Png(_), count) => png::write(
                self.size,
                bytemuck::cast_slice(&words()),
                [L16, La16, Rgb16, Rgba16][count - 1],
                out,
            ),
            (Form::Tiff(Depth::Eight, _), 1) => self.tiff::<Gray8>(&bytes(), out),
            (Form::Tiff(Depth::Eight, _), 3) => self.tiff::<RGB8>(&bytes(), out),
            (Form::Tiff(Depth::Eight, _), _) => self.tiff::<RGBA8>(&bytes(), out),
            (Form::Tiff(Depth::Sixteen, _), 1) => self.tiff::<Gray16>(&words(), out),
            (Form::Tiff(Depth::Sixteen, _), 3) => self.tiff::<RGB16>(&words(), out),
            (Form::Tiff(Depth::Sixteen, _), _) => self.tiff::<RGBA16>(&words(), out),
            (Form::Tiff(Depth::Float, _), 1) => self.tiff::<Gray32Float>(&floats(), out),
            (Form::Tiff(Depth::Float, _), 3) => self.tiff::<RGB32Float>(&floats(), out),
            (Form::Tiff(Depth::Float, _), _) => self.tiff::<RGBA32Float>(&floats(), out),
        }
    }

    fn interleaved<T>(&self, store: impl Fn(f32) -> T) -> Vec<T> {
        let (pixels, channels) = (self.size.pixels(), self.channels());
        (0..self.planes.len()).map(|at| store(self.planes[at % channels * pixels + at / channels])).collect()
    }

    fn tiff<C: ColorType>(&self, samples: &[C::Inner], out: impl Write + Seek) -> io::Result<()>
    where
        [C::Inner]: TiffValue,
    {
        let write = || {
            let mut encoder =
                TiffEncoder::new(out)?.with_compression(Compression::Deflate(DeflateLevel::Fast));
            let mut image = encoder.new_image::<C>(self.size.width as u32, self.size.height as u32)?;
            if self.channels() == 4 {
                let is_straight = self.straight_alpha().is_some();
                let kind =
                    if is_straight { ExtraSamples::UnassociatedAlpha } else { ExtraSamples::AssociatedAlpha };
                image.encoder().write_tag(Tag::ExtraSamples, kind.to_u16())?;
            }
            image.write_data(samples)
        };
        write().map_err(|error| match error {
            tiff::TiffError::IoError(error) => error,
            other => io::Error::other(other),
        })
    }
}
