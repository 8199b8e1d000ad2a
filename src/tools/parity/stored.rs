//! Cases in files: `DIR/<op>/<case>.safetensors`, as `docs/parity.md` describes.

use std::fs;
use std::path::{Path, PathBuf};

use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::tensor::Tensor;
use crate::graph::Graph;
use crate::graph::builder::Builder;
use crate::io::source::malformed;
use crate::op::Op;
use crate::op::attention::node_inputs;
use crate::op::named;
use crate::op::parameter::Given;
use crate::op::raft::Lookup;
use crate::op::schema::Role;
use crate::runtime::case::Case;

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
        self.forward(&File::parse(&self.read()?)?)
    }

    /// Its backward pass, if it has the gradients.
    pub fn load_backward(&self) -> Result<Option<Case>> {
        let bytes = self.read()?;
        let file = File::parse(&bytes)?;
        let schema = named::find(&self.op)?;
        if !file.has(&format!("grad_{}", schema.outputs[0])) {
            return Ok(None);
        }
        let gradient = |name: &str, shape: &[usize]| {
            Tensor::new(shape, file.tensor(&format!("grad_{name}"))?.into_vec())
        };
        let Some(mut case) = self.forward(&file)?.backward(gradient)? else {
            return Ok(None);
        };
        let names = schema.differentiable(schema.inputs.len()).into_iter().map(|index| schema.inputs[index]);
        for (expected, (name, _)) in case.expected.iter_mut().zip(names.filter(|&input| file.holds(input))) {
            *expected = gradient(name, expected.shape())?;
        }
        Ok(Some(case))
    }

    fn read(&self) -> Result<Vec<u8>> {
        fs::read(&self.path).map_err(|error| Error::new(ErrorKind::Io, error.to_string()))
    }

    fn forward(&self, file: &File<'_>) -> Result<Case> {
        let schema = named::find(&self.op)?;
        let op = schema.op(file.parameters.clone(), |index| file.holds(schema.inputs[index]))?;
        let inputs = schema.inputs.iter().filter(|&&input| file.holds(input));
        let inputs = inputs.map(|(name, _)| file.tensor(name)).collect::<Result<Vec<_>>>()?;
        if let (Op::DeformAttention, [value, locations, weights]) = (op, inputs.as_slice()) {
            let levels: Vec<[usize; 2]> = file.parameter("spatial_shapes")?;
            let inputs = node_inputs(&levels, [value, locations, weights].map(Tensor::clone))?;
            let mut case = Case::new(&self.name, op, inputs)?;
            case.expected[0] = Tensor::new(case.expected[0].shape(), file.tensor("output")?.into_vec())?;
            return Ok(case);
        }
        let mut graph = Graph::forward(op, &inputs.iter().map(Tensor::shape).collect::<Vec<_>>())?;
        if let Op::Lookup(Lookup { radius, .. }) = op {
            let mut b = Builder::default();
            let [first, second, coords] = [0, 1, 2].map(|index| b.input(inputs[index].shape()));
            let lookup = Lookup { radius, levels: file.parameter("num_levels")?, relative: false };
            let pyramid = b.pyramid(&second, lookup.levels)?;
            let windows = b.apply(Op::Lookup(lookup), &[&first, &pyramid, &coords])?;
            graph = b.finish(&[&windows])?;
        }
        let mut results = schema.outputs.to_vec();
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
    parameters: Given,
}

impl<'a> File<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self> {
        let damaged = |error| malformed(format!("not a whole safetensors file: {error}"));
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
        let text = header.metadata().as_ref().and_then(|metadata| metadata.get("params"));
        let parameters = named::parse(text.map_or("{}", String::as_str))?;
        Ok(Self { tensors: SafeTensors::deserialize(bytes).map_err(damaged)?, parameters })
    }

    fn has(&self, name: &str) -> bool {
        self.tensors.tensor(name).is_ok()
    }

    /// Whether an input is to be among its tensors. Sizes are among its parameters.
    fn holds(&self, (name, role): (&str, Role)) -> bool {
        role != Role::Sizes && (role != Role::Optional || self.has(name))
    }

    fn parameter<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let value = self.parameters.get(name).ok_or_else(|| malformed(format!("`params` lacks `{name}`")))?;
        T::deserialize(value).map_err(|error| malformed(format!("parameter `{name}`: {error}")))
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
}
