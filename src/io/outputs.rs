//! Output files, found writable before any time is spent on their content.

use std::path::{Path, PathBuf};

use image::ExtendedColorType;

use super::picture::png;
use super::target::Target;
use super::{FlowField, Format, Frame, Mask, Product, Products, Size};
use crate::error::{Error, Result};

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
        self.write_with(flow, &[], None)
    }

    /// `max_flow` is the motion that gets full colour in pictures.
    pub fn write_products(self, products: &Products, max_flow: Option<f64>) -> Result<()> {
        self.write_with(&products.flow, &products.masks, max_flow)
    }

    /// Writes every output to a temporary file, and only then gives them their names.
    fn write_with(self, flow: &FlowField, masks: &[(Product, Mask)], max_flow: Option<f64>) -> Result<()> {
        let mut staged = Vec::new();
        for (target, product, format) in &self.outputs {
            staged.push(match masks.iter().find(|(of, _)| of == product) {
                Some((_, mask)) => target
                    .stage(|out| png::write(mask.size(), &mask.to_grey8(), ExtendedColorType::L8, out))?,
                None => {
                    format.check(flow).map_err(|error| target.blame(error))?;
                    target.stage(|out| format.write(flow, max_flow, out))?
                }
            });
        }
        self.outputs.iter().zip(staged).try_for_each(|((target, ..), temporary)| target.commit(temporary))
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
