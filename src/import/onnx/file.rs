//! Reads a model, and finds all that stands against running it before any shape is known.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use prost::Message;
use prost::bytes::Bytes;

use super::external::Folder;
use super::ops::{self, OPSETS};
use super::port::Port;
use super::{proto, scope, weights};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::memory;
use crate::graph::builder::{Builder, Term};
use crate::graph::constant::Store;
use crate::io::source::{IN_MEMORY, malformed, refuse_failed_download, unreadable};

/// Protocol Buffers' own limit. Larger models keep their weights in other files.
const MAX_BYTES: u64 = 1 << 31;

/// A model whose structure is sound.
pub(crate) struct Network {
    pub path: PathBuf,
    files: BTreeSet<PathBuf>,
    pub producer: String,
    /// By domain. ONNX's own has the empty name.
    pub opsets: BTreeMap<String, i64>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Each says where it is. With any, the model cannot be run.
    pub problems: Vec<String>,
    /// Those that the outputs depend on, in order.
    pub(super) nodes: Vec<proto::Node>,
    /// The initializers by name, and the tensors in nodes' attributes under their first output's.
    pub(super) stored: HashMap<String, Term>,
    pub(super) attached: HashMap<String, Term>,
    /// The constants of all its plans.
    pub(super) store: Store,
}

impl proto::Node {
    /// Its own name, or else its output's.
    pub(super) fn label(&self) -> &str {
        if self.name.is_empty() { self.outputs.first().map_or("", String::as_str) } else { &self.name }
    }

    pub(super) fn full_type(&self) -> String {
        if self.domain.is_empty() {
            self.op_type.clone()
        } else {
            format!("{}::{}", self.domain, self.op_type)
        }
    }

    pub(super) fn place(&self) -> String {
        format!("node {:.200?} ({:.200})", self.label(), self.full_type())
    }
}

impl Network {
    pub fn open(path: &Path) -> Result<Self> {
        let read = || Self::read(decode(load(path)?)?, Some(path));
        read().map_err(|error| error.within(path.display()))
    }

    /// A model that has no external data.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        decode(bytes).and_then(|model| Self::read(model, None)).map_err(|error| error.within(IN_MEMORY))
    }

    /// One whose graph shares the constants of all this model's plans.
    pub fn builder(&self) -> Builder {
        Builder::new(&self.store)
    }

    /// For each output, the most layers with weights that lie on one path to it.
    pub fn depths(&self) -> Vec<usize> {
        let mut depths: HashMap<&str, usize> = HashMap::new();
        for node in &self.nodes {
            let before = node.inputs.iter().filter_map(|name| depths.get(name.as_str())).max();
            let is_layer = ["Conv", "Gemm", "MatMul", "Loop"].iter().any(|kind| node.op_type.contains(kind));
            let depth = before.copied().unwrap_or(0) + usize::from(is_layer);
            depths.extend(
                node.outputs.iter().filter(|name| !name.is_empty()).map(|name| (name.as_str(), depth)),
            );
        }
        self.outputs.iter().map(|port| depths.get(port.name.as_str()).copied().unwrap_or(0)).collect()
    }

    /// Fails with all of its problems, if it has any.
    pub fn runnable(self) -> Result<Self> {
        if self.problems.is_empty() {
            return Ok(self);
        }
        let cause = format!("this model cannot be run:\n  {}", self.problems.join("\n  "));
        Err(Error::file(ErrorKind::Unsupported, &self.path, cause)
            .with_help("docs/onnx-operators.md lists what is supported"))
    }

    /// The model's own file and all those that hold its tensors, needed or not, with links followed.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(PathBuf::as_path)
    }

    /// How many nodes of each type it has.
    pub fn operators(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        scope::nested(&self.nodes).iter().for_each(|node| *counts.entry(node.full_type()).or_default() += 1);
        counts
    }

    pub fn parameters(&self) -> usize {
        self.stored
            .values()
            .chain(self.attached.values())
            .filter(|term| term.dtype.is_float())
            .map(Term::count)
            .sum()
    }

    fn read(model: proto::Model, path: Option<&Path>) -> Result<Self> {
        let mut graph = model
            .graph
            .filter(|graph| !graph.outputs.is_empty())
            .ok_or_else(|| not_onnx("it has no graph"))?;
        scope::resolve(&mut graph)?;
        let own = |domain: String| if domain == "ai.onnx" { String::new() } else { domain };
        let is_stored: HashSet<&str> = graph.initializers.iter().map(|tensor| tensor.name.as_str()).collect();
        let inputs: Vec<Port> = graph
            .inputs
            .iter()
            .filter(|input| !is_stored.contains(input.name.as_str()))
            .map(Port::of)
            .collect();
        let outputs: Vec<Port> = graph.outputs.iter().map(Port::of).collect();

        let own_file = path.map(Path::canonicalize).transpose().map_err(unreadable)?;
        let folder = path.map_or(Ok(Folder::default()), Folder::of)?;
        let beside: Vec<_> = tensors(&graph).filter_map(|tensor| folder.file_of(tensor)).collect();
        let needed = scope::prune(&mut graph);
        let mut network = Self {
            path: path.unwrap_or(Path::new(IN_MEMORY)).to_owned(),
            files: beside.into_iter().chain(own_file).collect(),
            producer: format!("{} {}", model.producer, model.producer_version).trim().into(),
            opsets: model.opsets.into_iter().map(|opset| (own(opset.domain), opset.version)).collect(),
            inputs,
            outputs,
            problems: Vec::new(),
            nodes: graph.nodes,
            stored: HashMap::new(),
            attached: HashMap::new(),
            store: Store::default(),
        };
        network.find_problems()?;
        network.read_tensors(&graph.initializers, &needed, folder)?;
        network.mark_inputs_that_shape_the_plan();
        Ok(network)
    }

    fn find_problems(&mut self) -> Result<()> {
        let version = *self
            .opsets
            .get("")
            .or(self.opsets.values().next())
            .ok_or_else(|| not_onnx("it names no opset"))?;
        if self.opsets.contains_key("") && !OPSETS.contains(&version) {
            self.problems.push(format!(
                "it has opset {version}, but {OPSETS:?} are read; onnx.version_converter changes that"
            ));
        }
        for (role, ports) in [("input", &self.inputs), ("output", &self.outputs)] {
            let problem = |port: &Port| {
                Some(format!("{role} {:.200?}: {}", port.name, port.dtype.as_ref().err()?.cause()))
            };
            self.problems.extend(ports.iter().filter_map(problem));
        }
        let mut refused: Vec<(&proto::Node, Error, usize)> = Vec::new();
        for node in scope::nested(&self.nodes) {
            let version = self.opsets.get(&node.domain).copied();
            let Err(error) = ops::find(node).and_then(|op| op.check(node, version)) else { continue };
            let is_alike = |(first, cause, _): &&mut (&proto::Node, Error, _)| {
                first.op_type == node.op_type && first.domain == node.domain && cause.cause() == error.cause()
            };
            match refused.iter_mut().find(is_alike) {
                Some((.., count)) => *count += 1,
                None => refused.push((node, error, 1)),
            }
        }
        self.problems.extend(refused.into_iter().map(|(first, error, count)| {
            let nodes = if count == 1 { "1 node,".into() } else { format!("{count} nodes, such as") };
            format!("{:.200} ({nodes} {:.200?}): {}", first.full_type(), first.label(), error.cause())
        }));
        Ok(())
    }

    fn read_tensors(
        &mut self,
        initializers: &[proto::Tensor],
        needed: &HashSet<String>,
        mut folder: Folder,
    ) -> Result<()> {
        let in_nodes = scope::nested(&self.nodes).into_iter().flat_map(|node| {
            node.attributes
                .iter()
                .filter_map(|attribute| Some((&node.outputs[0], attribute.tensor.as_deref()?)))
        });
        let initializers = initializers
            .iter()
            .filter(|tensor| needed.contains(&tensor.name))
            .map(|tensor| (&tensor.name, tensor));
        for (is_attached, (name, tensor)) in
            initializers.map(|one| (false, one)).chain(in_nodes.map(|one| (true, one)))
        {
            match weights::read(tensor, name, &mut folder)
                .map_err(|error| error.within(format_args!("tensor {name:.200?}")))
            {
                Ok(term) if is_attached => drop(self.attached.insert(name.clone(), term)),
                Ok(term) => drop(self.stored.insert(name.clone(), term)),
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    self.problems.push(error.cause().into())
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn mark_inputs_that_shape_the_plan(&mut self) {
        // What follows a visit to the host is decided in each run.
        let (mut late, mut wanted): (HashSet<&str>, HashSet<&str>) = Default::default();
        let mut early: Vec<_> =
            self.nodes.iter().filter_map(|node| Some((node, ops::find(node).ok()?))).collect();
        early.retain(|(node, op)| {
            let is_late = !op.reads.is_empty() || node.inputs.iter().any(|name| late.contains(name.as_str()));
            late.extend(node.outputs.iter().filter(|name| is_late && !name.is_empty()).map(String::as_str));
            !is_late
        });
        for (node, op) in early.into_iter().rev() {
            let is_wanted =
                node.outputs.iter().any(|name| !name.is_empty() && wanted.contains(name.as_str()));
            let needs_values = is_wanted && !matches!(op.name, "Shape" | "Size");
            let inputs =
                node.inputs.iter().enumerate().filter(|(index, _)| needs_values || op.known.contains(index));
            wanted.extend(inputs.map(|(_, name)| name.as_str()));
        }
        self.inputs.iter_mut().for_each(|input| input.shapes_the_plan = wanted.contains(input.name.as_str()));
    }
}

/// Whether a file is an ONNX model rather than a checkpoint, by its name or else by its first field.
pub fn is_onnx(path: &Path) -> bool {
    let mut head = [0; 9];
    let is_read = path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok();
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("onnx"))
        || (is_read && starts_as_onnx(&head))
}

/// The names of the files that hold a model's external data, relative to its folder. They need not exist.
#[cfg(feature = "download")]
pub(crate) fn external_files(path: &Path) -> Result<BTreeSet<String>> {
    let mut graph = decode(load(path)?)?.graph.unwrap_or_default();
    scope::resolve(&mut graph)?;
    let external = tensors(&graph).filter(|tensor| tensor.is_external);
    Ok(external.map(|tensor| tensor.location().to_string_lossy().into()).collect())
}

/// All that a resolved graph stores.
fn tensors(graph: &proto::Graph) -> impl Iterator<Item = &proto::Tensor> {
    let attributes = scope::nested(&graph.nodes).into_iter().flat_map(|node| &node.attributes);
    graph.initializers.iter().chain(attributes.flat_map(|one| one.tensor.as_deref()))
}

/// A safetensors file may have the same first byte.
pub(crate) fn starts_as_onnx(bytes: &[u8]) -> bool {
    bytes.len() > 8 && bytes[0] == 8 && bytes[8] != b'{'
}

fn load(path: &Path) -> Result<Vec<u8>> {
    let metadata = fs::metadata(path).map_err(unreadable)?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err(not_onnx("it is not a file of at most 2 GiB"));
    }
    memory::probe(metadata.len() as usize)?;
    fs::read(path).map_err(unreadable)
}

fn decode(bytes: Vec<u8>) -> Result<proto::Model> {
    refuse_failed_download(&bytes[..bytes.len().min(512)])?;
    proto::Model::decode(Bytes::from(bytes)).map_err(|error| {
        // It names every field on the way to the fault, and graphs may nest a hundred deep.
        let text = error.to_string();
        let is_field = |part: &&str| part.contains('.') && !part.contains(' ');
        not_onnx(text.split(": ").filter(|part| !is_field(part)).collect::<Vec<_>>().join(": "))
    })
}

fn not_onnx(why: impl std::fmt::Display) -> Error {
    malformed(format!("this is not an ONNX model, or it is truncated or damaged: {why}"))
        .with_help("download it again, or export one with `torch.onnx.export`")
}
