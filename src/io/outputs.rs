//! Output files, found writable before any time is spent on their content.

use std::fs::File;
use std::io::{self, BufWriter, Seek};
use std::path::{Path, PathBuf};

use image::ExtendedColorType;

use super::Format;
use super::digest::Digest;
use super::picture::png;
use super::target::{Target, unwritable};
use super::temporary::Temporary;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::media::{FlowField, Frame, Mask, Product, Products, Size};

/// The files of one pair of frames.
#[derive(Debug, Default)]
pub struct Outputs {
    outputs: Vec<(Target, Product, Format)>,
}

impl Outputs {
    /// Checks that each output has a known ending, can be written, and is neither another output
    /// nor one of `inputs`. It leaves nothing on disk.
    pub fn check(outputs: &[PathBuf], inputs: &[&Path]) -> Result<Self> {
        outputs.iter().try_fold(Self::default(), |all, name| all.and(Product::Flow, name, None, inputs))
    }

    /// Checks one more. Without a `format`, the name's ending gives it.
    pub(crate) fn and(
        mut self,
        product: Product,
        name: &Path,
        format: Option<Format>,
        inputs: &[&Path],
    ) -> Result<Self> {
        let target = Target::check(name, inputs, self.outputs.iter().map(|(target, ..)| target))?;
        let format = match (format, product) {
            (Some(format), _) => Ok(format),
            (None, Product::Flow) => Format::of(name),
            (None, _) => ends_in_png(name).map(|()| Format::Wheel),
        };
        let format = format.map_err(|error| target.blame(error))?;
        self.outputs.push((target, product, format));
        Ok(self)
    }

    /// Writes outputs that all hold flow.
    pub fn write(self, flow: &FlowField) -> Result<()> {
        self.stage(flow, &[], None)?.commit()
    }

    /// `max_flow` is the motion that gets full colour in pictures.
    pub fn write_products(self, products: &Products, max_flow: Option<f64>) -> Result<()> {
        self.stage(&products.flow, &products.masks, max_flow)?.commit()
    }

    /// Writes every output to a temporary file.
    pub(crate) fn stage(
        self,
        flow: &FlowField,
        masks: &[(Product, Mask)],
        max_flow: Option<f64>,
    ) -> Result<Staged> {
        let mut staged = Staged::default();
        for (target, product, format) in self.outputs {
            match masks.iter().find(|(of, _)| *of == product) {
                Some((_, mask)) => staged.add_picture(target, mask.size(), &mask.to_grey8())?,
                None => staged.add_flow(target, format, flow, max_flow)?,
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

/// A PNG file for one picture.
#[derive(Debug)]
pub struct PictureOutput(Target);

impl PictureOutput {
    /// Like [`Outputs::check`].
    pub fn check(name: &Path, inputs: &[&Path]) -> Result<Self> {
        let target = Target::check(name, inputs, [])?;
        ends_in_png(name).map_err(|error| target.blame(error))?;
        Ok(Self(target))
    }

    /// Writes 8-bit RGB.
    pub fn write(self, frame: &Frame) -> Result<()> {
        // The samples, and the encoder's buffers.
        memory::probe(9 * frame.size().pixels())?;
        self.write_samples(frame.size(), &frame.to_rgb8(), ExtendedColorType::Rgb8)
    }

    pub(super) fn write_samples(self, size: Size, samples: &[u8], kind: ExtendedColorType) -> Result<()> {
        self.0.write(|out| png::write(size, samples, kind, out))
    }
}

fn ends_in_png(name: &Path) -> Result<()> {
    if name.to_string_lossy().to_ascii_lowercase().ends_with(".png") {
        return Ok(());
    }
    Err(Error::invalid("unknown ending: pictures and masks are written as PNG")
        .with_help("end the name in .png"))
}
