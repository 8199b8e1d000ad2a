//! Operators by name, with their parameters as JSON: how stored cases and bindings give them. `docs/parity.md` has the names.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use super::Op;
use super::correlation::{Correlation, CorrelationWindow, SpatialCorrelation};
use super::deform::{Deform, DeformConv};
use super::grid_sample::{GridSample, Interpolation, Padding};
use super::raft::Lookup;
use super::resample::Resample2d;
use super::roi_align::{Pooling, RoiAlign};
use crate::base::error::{Error, Result};

pub(crate) struct Parameters(Map<String, Json>);

impl Parameters {
    pub fn parse(text: &str) -> Result<Self> {
        serde_json::from_str(text)
            .map(Self)
            .map_err(|error| Error::invalid(format!("`params` is not a JSON object: {error}")))
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let value = self.0.get(name).ok_or_else(|| Error::invalid(format!("`params` lacks `{name}`")))?;
        T::deserialize(value).map_err(|error| Error::invalid(format!("parameter `{name}`: {error}")))
    }

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given: String = self.get(name)?;
        let chosen = choices.iter().find(|(word, _)| *word == given).map(|&(_, choice)| choice);
        let words = || choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ");
        chosen.ok_or_else(|| {
            Error::unsupported(format!("{name} {given:?} is not implemented; choose from {}", words()))
        })
    }

    /// For a parameter of the original that works only as 1.
    fn one(&self, name: &str) -> Result<()> {
        match self.0.get(name) {
            Some(value) if value != 1 => {
                Err(Error::unsupported(format!("{name} {value} is not implemented; only 1 is")))
            }
            _ => Ok(()),
        }
    }

    /// The operator, and the names of its inputs. It `has` some of the optional ones.
    pub fn operator(&self, name: &str, has: impl Fn(&str) -> bool) -> Result<(Op, Vec<&'static str>)> {
        Ok(match name {
            "correlation" => {
                self.one("corr_multiply")?;
                let windows = [("nvidia", CorrelationWindow::Nvidia), ("caffe", CorrelationWindow::Caffe)];
                let op = Correlation::new(self.get("max_displacement")?)
                    .pad_size(self.get("pad_size")?)
                    .kernel_size(self.get("kernel_size")?)
                    .stride1(self.get("stride1")?)
                    .stride2(self.get("stride2")?)
                    .window(self.choice("window", &windows)?);
                (Op::Correlation(op), vec!["input1", "input2"])
            }
            "spatial_correlation" => {
                let op = SpatialCorrelation::new(self.get("patch_size")?)
                    .kernel_size(self.get("kernel_size")?)
                    .stride(self.get("stride")?)
                    .padding(self.get("padding")?)
                    .dilation(self.get("dilation")?)
                    .dilation_patch(self.get("dilation_patch")?);
                (Op::SpatialCorrelation(op), vec!["input1", "input2"])
            }
            "resample2d" => {
                self.one("kernel_size")?;
                (Op::Resample2d(Resample2d { bilinear: self.get("bilinear")? }), vec!["input", "flow"])
            }
            "channelnorm" => (Op::ChannelNorm, vec!["input"]),
            "deform_conv" => {
                let taps = Deform::new().stride(self.get("stride")?).padding(self.get("padding")?);
                let op = DeformConv {
                    taps: taps.dilation(self.get("dilation")?),
                    masked: has("mask"),
                    biased: has("bias"),
                };
                let names = [
                    Some("input"),
                    Some("offset"),
                    op.masked.then_some("mask"),
                    Some("weight"),
                    op.biased.then_some("bias"),
                ];
                (Op::DeformConv(op), names.into_iter().flatten().collect())
            }
            "grid_sample" => {
                use {Interpolation::*, Padding::*};
                let modes = [("bilinear", Bilinear), ("nearest", Nearest), ("bicubic", Bicubic)];
                let paddings = [("zeros", Zeros), ("border", Border), ("reflection", Reflection)];
                let op = GridSample::new()
                    .mode(self.choice("mode", &modes)?)
                    .padding_mode(self.choice("padding_mode", &paddings)?)
                    .align_corners(self.get("align_corners")?);
                (Op::GridSample(op), vec!["input", "grid"])
            }
            "corr_lookup" => {
                let op = Lookup { radius: self.get("radius")?, level: 0, relative: false };
                (Op::Lookup(op), vec!["fmap1", "fmap2", "coords"])
            }
            "roi_align" => {
                let op = RoiAlign::new(self.get("output_size")?)
                    .spatial_scale(self.get("spatial_scale")?)
                    .sampling_ratio(self.get::<isize>("sampling_ratio")?.max(0) as usize)
                    .aligned(self.get("aligned")?)
                    .mode(self.choice("mode", &[("avg", Pooling::Average), ("max", Pooling::Max)])?);
                (Op::RoiAlign(op), vec!["input", "rois"])
            }
            "ms_deform_attn" => {
                (Op::DeformAttention, vec!["value", "sampling_locations", "attention_weights"])
            }
            "convex_upsample" => (Op::ConvexUpsample(self.get("factor")?), vec!["flow", "mask"]),
            _ => return Err(Error::unsupported("this version does not have the operator")),
        })
    }
}
