//! Output files, found writable before any time is spent on their content.

use std::io::Seek;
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
        let mut staged = Vec::new();
        for (target, product, format) in &self.outputs {
            staged.push(match masks.iter().find(|(of, _)| of == product) {
                Some((_, mask)) => {
                    // The samples, and the encoder's buffers.
                    memory::probe(3 * mask.size().pixels())?;
                    target
                        .stage(|out| png::write(mask.size(), &mask.to_grey8(), ExtendedColorType::L8, out))?
                }
                None => {
                    format.check(flow).map_err(|error| target.blame(error))?;
                    target.stage(|out| format.write(flow, max_flow, out))?
                }
            });
        }
        Ok(Staged(self.outputs.into_iter().map(|(target, ..)| target).zip(staged).collect()))
    }
}

/// Outputs that are complete, but do not have their names yet.
pub(crate) struct Staged(Vec<(Target, Temporary)>);

impl Staged {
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
