//! Output files, found writable before any time is spent on their content.

use std::fs::File;
use std::io::{self, BufWriter, Seek};
use std::path::{Path, PathBuf};

use image::ExtendedColorType;

use super::digest::Digest;
use super::openexr::Window;
use super::picture::png;
use super::raster::Raster;
use super::target::{Target, unwritable};
use super::temporary::Temporary;
use super::{Format, flow};
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::media::{Direction, FlowField, Product, Products, Size};

/// The files of one pair of frames.
#[derive(Debug, Default)]
pub struct Outputs {
    outputs: Vec<(Target, Product, Direction, Format)>,
    window: Option<Window>,
}

impl Outputs {
    /// Checks that each output has a known ending, can be written, and is neither another output
    /// nor one of `inputs`. It leaves nothing on disk.
    pub fn check(outputs: &[PathBuf], inputs: &[&Path]) -> Result<Self> {
        let forward = (Product::Flow, Direction::Forward);
        outputs.iter().try_fold(Self::default(), |all, name| all.and(forward, name, None, inputs))
    }

    /// Gives OpenEXR outputs the display window and the pixel aspect of this file, if it is OpenEXR too.
    #[must_use]
    pub fn like(self, frame: &Path) -> Self {
        Self { window: Window::of(frame), ..self }
    }

    /// No outputs yet, with the same window.
    pub(crate) fn blank(&self) -> Self {
        Self { outputs: Vec::new(), window: self.window }
    }

    /// Checks one more. Without a `format`, the name's ending gives it. Only OpenEXR holds both directions.
    pub(crate) fn and(
        mut self,
        (product, direction): (Product, Direction),
        name: &Path,
        format: Option<Format>,
        inputs: &[&Path],
    ) -> Result<Self> {
        let target = Target::check(name, inputs, self.outputs.iter().map(|(target, ..)| target))?;
        let format =
            format.map_or_else(|| Self::format(product, name), Ok).map_err(|error| target.blame(error))?;
        self.outputs.push((target, product, direction, format));
        Ok(self)
    }

    /// The one that a name's ending gives.
    pub(crate) fn format(product: Product, name: &Path) -> Result<Format> {
        if product == Product::Flow { Format::of(name) } else { ends_in_png(name).map(|()| Format::Wheel) }
    }

    /// Writes outputs that all hold this flow.
    pub fn write(self, flow: &FlowField) -> Result<()> {
        self.write_directed([Some(flow), None])
    }

    /// The same for a frame's forward and backward flow. Only OpenEXR holds more than the first that is given.
    pub fn write_directed(self, flows: [Option<&FlowField>; 2]) -> Result<()> {
        let mut staged = Staged::default();
        for (target, .., format) in self.outputs {
            staged.add_flows(target, format, flows, None, self.window)?;
        }
        staged.commit()
    }

    /// `products` are forward and backward. `max_flow` is the motion that gets full colour in pictures.
    pub fn write_products(self, products: &[Option<Products>; 2], max_flow: Option<f64>) -> Result<()> {
        self.stage(products.each_ref().map(Option::as_ref), max_flow)?.commit()
    }

    /// Writes every output to a temporary file.
    pub(crate) fn stage(self, products: [Option<&Products>; 2], max_flow: Option<f64>) -> Result<Staged> {
        let mut staged = Staged::default();
        for (target, product, direction, format) in self.outputs {
            let own = direction.pick(products);
            match own.iter().flatten().flat_map(|own| &own.masks).find(|(of, _)| *of == product) {
                Some((_, mask)) => staged.add_picture(target, mask.size(), &mask.to_grey8())?,
                None => staged.add_flows(
                    target,
                    format,
                    own.map(|own| own.map(|own| &own.flow)),
                    max_flow,
                    self.window,
                )?,
            }
        }
        Ok(staged)
    }
}

/// Outputs that are complete, but do not have their names yet.
#[derive(Default)]
pub(crate) struct Staged(Vec<(Target, Temporary)>);

impl Staged {
    pub fn add(
        &mut self,
        target: Target,
        write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    ) -> Result<()> {
        let temporary = target.stage(write)?;
        self.0.push((target, temporary));
        Ok(())
    }

    pub fn add_flow(
        &mut self,
        target: Target,
        format: Format,
        flow: &FlowField,
        max_flow: Option<f64>,
    ) -> Result<()> {
        format.check(flow).map_err(|error| target.blame(error))?;
        self.add(target, |out| format.write(flow, max_flow, out))
    }

    /// The forward and the backward flow of one frame, of which there is at least one.
    fn add_flows(
        &mut self,
        target: Target,
        format: Format,
        flows: [Option<&FlowField>; 2],
        max_flow: Option<f64>,
        window: Option<Window>,
    ) -> Result<()> {
        match flows {
            [Some(flow), _] | [_, Some(flow)] if format != Format::Exr => {
                self.add_flow(target, format, flow, max_flow)
            }
            _ => self.add(target, |out| flow::exr::write(flows, window, out)),
        }
    }

    pub fn add_raster(&mut self, target: Target, raster: &Raster) -> Result<()> {
        memory::probe(raster.encoding_bytes())?;
        self.add(target, |out| raster.write(out))
    }

    /// A PNG file of grey or RGB samples, which are `u8` or `u16`.
    pub fn add_picture<T: bytemuck::Pod>(&mut self, target: Target, size: Size, samples: &[T]) -> Result<()> {
        let kind = match (samples.len() / size.pixels(), size_of::<T>()) {
            (1, 1) => ExtendedColorType::L8,
            (1, _) => ExtendedColorType::L16,
            (_, 1) => ExtendedColorType::Rgb8,
            _ => ExtendedColorType::Rgb16,
        };
        // The encoder holds what it has compressed in a growing vector, and copies 16-bit samples first.
        memory::probe((1 + size_of::<T>()) * size_of_val(samples))?;
        self.add(target, |out| png::write(size, bytemuck::cast_slice(samples), kind, out))
    }

    /// Of their content, in the outputs' order.
    pub fn digests(&self) -> Result<Vec<Digest>> {
        let digest = |(target, temporary): &(Target, Temporary)| {
            let mut file = temporary.file();
            file.rewind()
                .and_then(|()| Digest::of_stream(file))
                .map_err(|error| target.blame(unwritable(error)))
        };
        self.0.iter().map(digest).collect()
    }

    pub fn commit(self) -> Result<()> {
        self.0.into_iter().try_for_each(|(target, temporary)| target.commit(temporary))
    }
}

/// A file that is written piece by piece, and gets its name at the end.
#[cfg(feature = "onnx")]
pub(crate) struct Growing(Target, Temporary);

#[cfg(feature = "onnx")]
impl Growing {
    pub fn start(target: Target) -> Result<Self> {
        let temporary = target.stage(|_| Ok(()))?;
        Ok(Self(target, temporary))
    }

    pub fn append(&mut self, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
        let mut out = BufWriter::new(self.1.file());
        write(&mut out)
            .and_then(|()| io::Write::flush(&mut out))
            .map_err(|error| self.0.blame(unwritable(error)))
    }

    pub fn finish(self) -> Result<()> {
        self.1.file().sync_all().map_err(|error| self.0.blame(unwritable(error)))?;
        self.0.commit(self.1)
    }
}

/// Writes grey or RGB bytes to a file that stands alone.
pub(super) fn write_png(name: &Path, size: Size, samples: &[u8]) -> Result<()> {
    let target = Target::check(name, &[], [])?;
    ends_in_png(name).map_err(|error| target.blame(error))?;
    let mut staged = Staged::default();
    staged.add_picture(target, size, samples)?;
    staged.commit()
}

fn ends_in_png(name: &Path) -> Result<()> {
    if name.to_string_lossy().to_ascii_lowercase().ends_with(".png") {
        return Ok(());
    }
    Err(Error::invalid("unknown ending: pictures and masks are written as PNG")
        .with_help("end the name in .png"))
}
