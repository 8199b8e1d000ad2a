//! ONNX models as users run them.

pub(crate) mod files;
pub(crate) mod inspect;
mod workload;

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use crate::array::Array;
use crate::backend::info::DeviceInfo;
use crate::device::{Device, Job};
use crate::error::{Error, Result};
use crate::onnx::{Lowered, Network};
use crate::profile::Profile;
use crate::verify::{Measure, Verification};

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
    /// The most recently used is last.
    plans: Mutex<Vec<Arc<Plan>>>,
}

/// Each input's shape, and its values if those decide a shape.
type Key = Vec<(Vec<usize>, Option<Vec<f64>>)>;

struct Plan {
    key: Key,
    lowered: Lowered,
    /// `None` if all outputs were known beforehand.
    job: Option<Job>,
}

impl Model {
    const PLANS: usize = 8;
    /// The latest plan is kept even if it alone holds more.
    const BYTES: u64 = 1 << 30;

    /// Reads a model, and checks all that can be told without its inputs.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) or [`Format`](crate::ErrorKind::Format) if it or its external data cannot be read or
    /// is damaged. [`Unsupported`](crate::ErrorKind::Unsupported), with a list of all the nodes that cannot be run.
    pub fn open(device: &Device, path: impl AsRef<Path>) -> Result<Self> {
        let network = Network::open(path.as_ref())?.runnable()?;
        Ok(Self { device: device.clone(), network, plans: Mutex::default() })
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
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a wrong name, shape or type, or an index that is out of
    /// range. [`Unsupported`](crate::ErrorKind::Unsupported) for a node that cannot take these shapes. Those of [`Device`].
    pub fn run(&self, inputs: &[(impl AsRef<str>, Array<'_>)]) -> Result<HashMap<String, Array<'static>>> {
        let outputs = self.with_plan(inputs, |plan, values| {
            let results =
                plan.job.as_ref().map(|job| self.device.run(job, values, |_| Ok(()))).transpose()?;
            plan.lowered.outputs(results.unwrap_or_default())
        })?;
        Ok(self.outputs().map(String::from).zip(outputs).collect())
    }

    fn with_plan<T>(
        &self,
        inputs: &[(impl AsRef<str>, Array<'_>)],
        work: impl FnOnce(&Plan, &[&[f32]]) -> Result<T>,
    ) -> Result<T> {
        let arrays = self.network.arrange(inputs)?;
        let plan = self.plan(&arrays)?;
        let floats: Vec<_> = plan.lowered.inputs.iter().map(|&index| arrays[index].values.floats()).collect();
        work(&plan, &floats.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    fn plan(&self, arrays: &[&Array<'_>]) -> Result<Arc<Plan>> {
        let ports = self.network.inputs.iter().zip(arrays);
        let key: Key = ports
            .map(|(port, array)| (array.shape.clone(), port.is_key(array).then(|| array.values.doubles())))
            .collect();
        let plans = || self.plans.lock().unwrap_or_else(PoisonError::into_inner);
        let mut known = plans();
        if let Some(position) = known.iter().position(|plan| plan.key == key) {
            known[position..].rotate_left(1);
            return Ok(known[known.len() - 1].clone());
        }
        drop(known);

        let (graph, lowered) = self.network.lower(arrays)?;
        let job = (!graph.outputs.is_empty()).then(|| self.device.prepare(graph)).transpose()?;
        let (plan, mut known) = (Arc::new(Plan { key, lowered, job }), plans());
        known.push(plan.clone());
        let bytes =
            |plans: &[Arc<Plan>]| plans.iter().flat_map(|plan| &plan.job).map(Job::memory).sum::<u64>();
        while known.len() > Self::PLANS || (known.len() > 1 && bytes(&known) > Self::BYTES) {
            known.remove(0);
        }
        Ok(plan)
    }
}

impl Plan {
    fn job(&self) -> Result<&Job> {
        self.job.as_ref().ok_or_else(nothing_to_run)
    }
}

fn nothing_to_run() -> Error {
    Error::invalid("the model computes nothing on a device: its outputs follow from its inputs' shapes")
}

/// A model with its inputs: what the command needs beyond [`Model::run`].
pub struct Session<'a>(pub &'a Model, pub &'a [(String, Array<'a>)]);

impl Session<'_> {
    /// Makes the plan if there is none, and gives the device that it is on.
    pub fn device(&self) -> Result<DeviceInfo> {
        self.0.with_plan(self.1, |plan, _| {
            Ok(plan.job.as_ref().map_or_else(|| self.0.device.info(), Job::device))
        })
    }

    /// Runs it once more, and times each layer.
    pub fn profile(&self) -> Result<Profile> {
        self.0.with_plan(self.1, |plan, values| plan.job()?.profile(values))
    }

    /// Runs each layer beside the CPU's.
    pub fn verify(&self) -> Result<Verification> {
        self.0.with_plan(self.1, |plan, values| self.0.device.verify(plan.job()?, values, Measure::Outputs))
    }

    /// The plans that are kept.
    pub fn plans(&self) -> usize {
        self.0.plans.lock().unwrap_or_else(PoisonError::into_inner).len()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("path", &self.network.path).finish_non_exhaustive()
    }
}
