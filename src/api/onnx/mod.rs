//! ONNX models as users run them.

#[cfg(feature = "cuda")]
pub(crate) mod cuda;
pub(crate) mod files;
pub(crate) mod inspect;
mod segments;
mod workload;

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::device::Device;
use super::program;
use crate::backend::info::DeviceInfo;
use crate::base::array::Array;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::precision::Precision;
use crate::base::values::Values;
use crate::graph::Graph;
use crate::import::onnx::{Given, Lowered, Network, Port, Rest};
use crate::io::digest::Digest;
use crate::runtime::Job;
use crate::runtime::profile::Profile;
use crate::runtime::recent::{Recent, Room};
use crate::runtime::verify::{Measure, Verification};
use segments::{Segmented, Segments, Watch};

/// An ONNX model on a device. `docs/onnx.md` says what it may contain.
///
/// The first run with each set of input shapes makes a plan for them, and the most recent plans are kept. Any number of
/// threads may use it at once.
///
/// ```no_run
/// use anywarp::{Device, Model, Tensor};
///
/// let model = Model::open(&Device::auto()?, "resnet18.onnx")?;
/// let image = Tensor::new([1, 3, 224, 224], vec![0.5; 3 * 224 * 224])?;
/// let outputs = model.run(&[("image", image.into())])?;
/// println!("{:?}", outputs["logits"].as_f32());
/// # Ok::<(), anywarp::Error>(())
/// ```
pub struct Model {
    device: Device,
    pub(crate) network: Network,
    /// The size of its file, which stays in memory for the weights that later plans need.
    file_bytes: u64,
    pub(crate) precision: Precision,
    plans: Mutex<Recent<Key, Arc<Plan>>>,
    segments: Segments,
}

/// The card that has the operands, if one has. Then each input's shape and type, and its bytes if those decide a shape.
type Key = (Option<i32>, Vec<(Vec<usize>, Dtype, Option<Vec<u8>>)>);

struct Plan {
    lowered: Lowered,
    /// `None` if all outputs were known beforehand, or if sizes depend on the data.
    job: Option<Job>,
    /// In that case, the first segment if it computes anything, with its key among the others.
    first: Option<(Digest, Graph)>,
}

impl Model {
    const PLANS: Room = Room { items: 8, bytes: 1 << 30 };

    /// Reads a model, and checks all that can be told without its inputs.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) or [`Format`](crate::ErrorKind::Format) if it or its external data cannot be read or
    /// is damaged. [`Unsupported`](crate::ErrorKind::Unsupported), with a list of all the nodes that cannot be run.
    pub fn open(device: &Device, path: impl AsRef<Path>) -> Result<Self> {
        let network = Network::open(path.as_ref())?;
        Self::of(device, network, path.as_ref().metadata().map_or(0, |file| file.len()))
    }

    /// The same from a file's bytes, which it keeps.
    ///
    /// # Errors
    ///
    /// Those of [`open`](Self::open), and [`InvalidInput`](crate::ErrorKind::InvalidInput) if it has external data.
    pub fn from_bytes(device: &Device, bytes: Vec<u8>) -> Result<Self> {
        let length = bytes.len() as u64;
        Self::of(device, Network::from_bytes(bytes)?, length)
    }

    fn of(device: &Device, network: Network, file_bytes: u64) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            network: network.runnable()?,
            file_bytes,
            precision: Precision::F32,
            plans: Mutex::default(),
            segments: Segments::default(),
        })
    }

    /// The same model, stored in this precision on a GPU. The types in its file have no say in that.
    #[must_use]
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, plans: Mutex::default(), segments: Segments::default(), ..self }
    }

    /// The inputs' names, in the model's order.
    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        self.network.inputs.iter().map(|port| port.name.as_str())
    }

    /// The outputs' names, in the model's order.
    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        self.network.outputs.iter().map(|port| port.name.as_str())
    }

    /// Takes every input by name, and gives every output. Floats of any width are `f32`, and integers `i64`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a wrong name, shape or type, an index that is out of
    /// range, a loop that does not end, or a value that overflows [`Precision::F16`]. [`Unsupported`](crate::ErrorKind::Unsupported) for a node that cannot take these shapes. Those of [`Device`].
    pub fn run(&self, inputs: &[(impl AsRef<str>, Array<'_>)]) -> Result<HashMap<String, Array<'static>>> {
        let outputs = self.with_plan(inputs, |plan, values| {
            if let Some(rest) = &plan.lowered.rest {
                return self.run_segments((plan, rest), inputs, values, &mut self.segmented());
            }
            let Some(job) = &plan.job else { return plan.lowered.arrays(Vec::new()) };
            let results = self.device.run(job, values, |_| Ok(()))?;
            job.graph.judge(&results)?;
            plan.lowered.arrays(results)
        })?;
        Ok(self.outputs().map(String::from).zip(outputs).collect())
    }

    fn segmented(&self) -> Segmented<'_> {
        self.segments.start(&self.device, self.precision, self.file_bytes)
    }

    /// If a device fails, the run starts again on the next.
    fn run_segments(
        &self,
        (plan, rest): (&Plan, &Rest),
        inputs: &[(impl AsRef<str>, Array<'_>)],
        values: &[&[f32]],
        run: &mut Segmented<'_>,
    ) -> Result<Vec<Array<'static>>> {
        let given: Vec<_> =
            values.iter().map(|words| program::Given::Host(bytemuck::cast_slice(words))).collect();
        let input = |index: usize| {
            let found = inputs.iter().find(|(name, _)| name.as_ref() == self.network.inputs[index].name);
            memory::copy(&found.expect("the inputs were checked").1.values.words()?)
        };
        loop {
            let first =
                plan.first.as_ref().map(|(key, graph)| run.program(*key, || graph.clone())).transpose()?;
            let results = first.map_or(Ok(Vec::new()), |first| run.run(&first, &given));
            match results.and_then(|results| self.network.resume(rest, results, &input, run)) {
                Ok(outputs) => return Ok(outputs),
                Err(error) => run.recover(error)?,
            }
        }
    }

    fn with_plan<T>(
        &self,
        inputs: &[(impl AsRef<str>, Array<'_>)],
        work: impl FnOnce(&Plan, &[&[f32]]) -> Result<T>,
    ) -> Result<T> {
        let given = self.network.arrange(inputs.iter().map(|(name, array)| (name.as_ref(), array.into())))?;
        let plan = self.plan(&given, None, &self.device, Dtype::computed)?;
        let words = plan.lowered.inputs.iter().flat_map(|&index| given[index].values).map(Values::words);
        work(&plan, &words.collect::<Result<Vec<_>>>()?.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    /// `stored` is as for [`Network::lower`].
    fn plan(
        &self,
        given: &[Given<'_>],
        card: Option<i32>,
        device: &Device,
        stored: fn(Dtype) -> Dtype,
    ) -> Result<Arc<Plan>> {
        let key = |(port, &given): (&Port, &Given<'_>)| {
            (given.shape.to_vec(), given.stored, port.key(given).map(|values| values.bytes().to_vec()))
        };
        let key: Key = (card, self.network.inputs.iter().zip(given).map(key).collect());
        let plans = || self.plans.lock();
        if let Some(plan) = plans().get(&key) {
            return Ok(plan);
        }

        let (mut graph, lowered) = self.network.lower(given, stored)?;
        graph.precision = self.precision;
        let beside = self.file_bytes + self.host_bytes(given, &lowered);
        let (job, first) = match &lowered.rest {
            _ if graph.outputs.is_empty() => (None, None),
            Some(_) => (None, Some((Digest::of(graph.fingerprint().as_bytes()), graph))),
            None => (Some(device.prepare_beside(graph, beside)?), None),
        };
        let plan = Arc::new(Plan { lowered, job, first });
        plans().insert(key, plan.clone(), plan.job.as_ref(), Self::PLANS);
        Ok(plan)
    }

    /// The bytes of the inputs and outputs that are not floats on the device, and so are held twice.
    fn host_bytes(&self, given: &[Given<'_>], lowered: &Lowered) -> u64 {
        let bytes = |port: &Port, shape: &[usize], float: u64| {
            let each = match port.type_name {
                "bool" => 1,
                name if name.contains("int") => 8,
                _ => float,
            };
            each * shape.iter().product::<usize>() as u64
        };
        let inputs = self.network.inputs.iter().zip(given).map(|(port, given)| bytes(port, given.shape, 0));
        let outputs = (self.network.outputs.iter().zip(lowered.places()))
            .map(|(port, (shape, place))| bytes(port, shape, if place.is_some() { 0 } else { 4 }));
        inputs.chain(outputs).sum()
    }
}

impl Plan {
    fn job(&self) -> Result<&Job> {
        self.job.as_ref().ok_or_else(nothing_to_run)
    }
}

fn nothing_to_run() -> Error {
    Error::invalid("the model computes nothing on a device: the host finds its outputs")
}

/// A model with its inputs: what the command needs beyond [`Model::run`].
pub struct Session<'a>(pub &'a Model, pub &'a [(String, Array<'a>)]);

impl Session<'_> {
    /// Makes the plan, or that of the first segment, if there is none.
    fn about<T>(&self, describe: impl Fn(&Job) -> T) -> Result<Option<T>> {
        self.0.with_plan(self.1, |plan, _| match &plan.first {
            Some((key, graph)) => {
                Ok(Some(describe(self.0.segmented().program(*key, || graph.clone())?.job())))
            }
            None => Ok(plan.job.as_ref().map(&describe)),
        })
    }

    /// Makes the plan if there is none, and gives the device that it is on.
    pub fn device(&self) -> Result<DeviceInfo> {
        Ok(self.about(Job::device)?.unwrap_or_else(|| self.0.device.info()))
    }

    /// What that device computes it in.
    pub fn precision(&self) -> Result<Precision> {
        Ok(self.about(Job::precision)?.unwrap_or(Precision::F32))
    }

    /// `None` if the model is one graph.
    fn watch(&self, watch: Watch) -> Result<Option<Watch>> {
        self.0.with_plan(self.1, |plan, values| {
            let (Some(rest), mut run) = (&plan.lowered.rest, self.0.segmented()) else { return Ok(None) };
            run.watch = watch;
            self.0.run_segments((plan, rest), self.1, values, &mut run)?;
            run.end_visit();
            Ok(Some(run.watch))
        })
    }

    /// Runs it once more, and times each layer and each visit to the host.
    pub fn profile(&self) -> Result<Profile> {
        match self.watch(Watch::Profile(Profile::default()))? {
            Some(Watch::Profile(profile)) => Ok(profile),
            _ => self.0.with_plan(self.1, |plan, values| plan.job()?.profile(values)),
        }
    }

    /// Runs each layer beside the CPU's.
    pub fn verify(&self) -> Result<Verification> {
        match self.watch(Watch::Verify(None))? {
            Some(Watch::Verify(found)) => found.ok_or_else(nothing_to_run),
            _ => self.0.with_plan(self.1, |plan, values| {
                self.0.device.verify(plan.job()?, values, Measure::Outputs)
            }),
        }
    }

    /// The same for each segment. `None` if none runs on the device.
    pub(crate) fn verify_segments(&self) -> Result<Option<Verification>> {
        Ok(if let Some(Watch::Verify(found)) = self.watch(Watch::Verify(None))? { found } else { None })
    }

    /// The segments that have been planned so far.
    pub fn segments_planned(&self) -> usize {
        self.0.segments.compiled.load(Ordering::Relaxed)
    }

    /// The plans that are kept.
    pub fn plans(&self) -> usize {
        self.0.plans.lock().len()
    }
}

/// The files that a model was read from: its own, and those of its external weights.
pub fn model_files(model: &Model) -> Vec<PathBuf> {
    model.network.files().map(PathBuf::from).collect()
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("path", &self.network.path).finish_non_exhaustive()
    }
}
