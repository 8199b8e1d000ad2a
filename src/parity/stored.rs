//! Cases in files: `DIR/<op>/<case>.safetensors`, as `docs/parity.md` describes.

use std::fs;
use std::path::{Path, PathBuf};

use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use super::case::Case;
use super::general::attention;
use crate::error::{Error, ErrorKind, Result};
use crate::graph::Graph;
use crate::io::source::malformed;
use crate::op::Op;
use crate::op::correlation::{Correlation, CorrelationWindow, SpatialCorrelation};
use crate::op::deform::{Deform, DeformConv};
use crate::op::grid_sample::{GridSample, Interpolation, Padding};
use crate::op::raft::Lookup;
use crate::op::resample::Resample2d;
use crate::op::roi_align::{Pooling, RoiAlign};
use crate::tensor::Tensor;

/// A case's file, not yet read.
#[derive(Clone, Debug)]
pub struct Stored {
    /// The name of its folder.
    pub op: String,
    /// Its name without the ending.
    pub name: String,
    path: PathBuf,
}

/// The cases under `folder`, in order. One operator's own folder, or one file, will do too.
pub fn stored(folder: &Path) -> Result<Vec<Stored>> {
    let unreadable = |path: &Path, error| {
        Error::file(ErrorKind::Io, path, error).with_help("give a folder that holds <op>/<case>.safetensors")
    };
    let mut paths = vec![folder.canonicalize().map_err(|error| unreadable(folder, error))?];
    for _ in 0..2 {
        for path in std::mem::take(&mut paths) {
            if !path.is_dir() {
                paths.push(path);
                continue;
            }
            let entries = fs::read_dir(&path).and_then(|entries| {
                entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()
            });
            paths.extend(entries.map_err(|error| unreadable(&path, error))?);
        }
    }
    paths.sort();
    let case = |path: PathBuf| {
        let op = path.parent()?.file_name()?.to_string_lossy().into_owned();
        let name = path.file_stem()?.to_string_lossy().into_owned();
        // macOS leaves `._name` beside files on other systems' disks.
        let wanted = path.extension()?.eq_ignore_ascii_case("safetensors") && !name.starts_with("._");
        (wanted && path.is_file()).then_some(Stored { op, name, path })
    };
    Ok(paths.into_iter().filter_map(case).collect())
}

impl Stored {
    /// Reads the case. One that is sound but beyond this version is [`ErrorKind::Unsupported`].
    pub fn load(&self) -> Result<Case> {
        let bytes = fs::read(&self.path).map_err(|error| Error::new(ErrorKind::Io, error.to_string()))?;
        let file = File::parse(&bytes)?;
        let (op, names) = file.operator(&self.op)?;
        let inputs = names.iter().map(|name| file.tensor(name)).collect::<Result<Vec<_>>>()?;
        if let (Op::DeformAttention, [value, locations, weights]) = (op, inputs.as_slice()) {
            let levels: Vec<[usize; 2]> = file.get("spatial_shapes")?;
            let mut case = attention(&self.name, &levels, [value, locations, weights].map(Tensor::clone))?;
            case.expected[0] = Tensor::new(case.expected[0].shape(), file.tensor("output")?.into_vec())?;
            return Ok(case);
        }
        let mut graph = Graph::single(op, &inputs.iter().map(Tensor::shape).collect::<Vec<_>>())?;
        if let Op::Lookup(Lookup { radius, .. }) = op {
            let (&[first, second, coords], levels) = (graph.inputs.as_slice(), file.get("num_levels")?)
            else {
                unreachable!("a lookup has three inputs");
            };
            let pyramid = graph.pyramid(second, levels)?;
            graph.outputs = vec![graph.lookup(first, &pyramid, coords, radius, false)?];
        }
        let mut results = vec!["output"];
        if let Op::DeformConv(op) = op
            && file.has("columns")
        {
            let sampling = Op::DeformSample(op.sampling(inputs[op.weight_index()].shape()));
            let columns = graph.node(sampling, &graph.inputs.clone()[..op.weight_index()])?;
            graph.outputs.extend(columns);
            results.push("columns");
        }
        let expected = results.iter().map(|name| file.tensor(name)).collect::<Result<Vec<_>>>()?;
        for ((name, tensor), &value) in results.iter().zip(&expected).zip(&graph.outputs) {
            let (stored, computed) = (tensor.shape(), graph.shape(value));
            if stored != computed {
                return Err(malformed(format!(
                    "`{name}` has shape {stored:?}, but the inputs give {computed:?}"
                )));
            }
            if !tensor.as_slice().iter().all(|value| value.is_finite()) {
                return Err(malformed(format!("`{name}` holds NaN or infinity, which cannot be compared")));
            }
            if tensor.as_slice().is_empty() {
                return Err(Error::unsupported("the batch is empty, so no kernel would run"));
            }
        }
        Ok(Case::expecting(&self.name, graph, inputs, expected))
    }
}

struct File<'a> {
    tensors: SafeTensors<'a>,
    parameters: Map<String, Json>,
}

impl<'a> File<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self> {
        let damaged = |error| malformed(format!("not a whole safetensors file: {error}"));
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
        let text = header.metadata().as_ref().and_then(|metadata| metadata.get("params"));
        let parameters = serde_json::from_str(text.map_or("{}", String::as_str))
            .map_err(|error| malformed(format!("`params` is not a JSON object: {error}")))?;
        Ok(Self { tensors: SafeTensors::deserialize(bytes).map_err(damaged)?, parameters })
    }

    fn has(&self, name: &str) -> bool {
        self.tensors.tensor(name).is_ok()
    }

    fn tensor(&self, name: &str) -> Result<Tensor> {
        let view = self.tensors.tensor(name).map_err(|_| malformed(format!("it has no tensor `{name}`")))?;
        if view.dtype() != Dtype::F32 {
            return Err(Error::unsupported(format!("`{name}` is {:?}, and only F32 is read", view.dtype())));
        }
        Tensor::new(
            view.shape(),
            view.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
        )
    }

    fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let value = self.parameters.get(name).ok_or_else(|| malformed(format!("`params` lacks `{name}`")))?;
        T::deserialize(value).map_err(|error| malformed(format!("parameter `{name}`: {error}")))
    }

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given: String = self.get(name)?;
        let chosen = choices.iter().find(|(word, _)| *word == given).map(|&(_, choice)| choice);
        chosen.ok_or_else(|| Error::unsupported(format!("{name} {given:?} is not implemented")))
    }

    /// For a parameter of the original that works only as 1.
    fn one(&self, name: &str) -> Result<()> {
        match self.parameters.get(name) {
            Some(value) if value != 1 => {
                Err(Error::unsupported(format!("{name} {value} is not implemented")))
            }
            _ => Ok(()),
        }
    }

    /// The operator, and the names of its inputs.
    fn operator(&self, name: &str) -> Result<(Op, Vec<&'static str>)> {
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
                    masked: self.has("mask"),
                    biased: self.has("bias"),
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
