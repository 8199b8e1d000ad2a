//! ONNX models on an app's pictures and tensors.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::resource::Access;
use super::{Gpu, Resource, Run};
use crate::backend::gpu::wgpu::shared_device::{Delivery, Port, Watch};
use crate::base::array::{Array, Values};
use crate::base::error::{Error, Result};
use crate::import::onnx::Lowered;
use crate::media::Size;
use crate::runtime::Job;

/// An [ONNX model](crate::Model), planned for one set of shapes, whose inputs and outputs stay on the GPU. Clones share
/// everything.
///
/// Any tensor can be [`Resource::floats`]. One of shape `[1, channels, height, width]` can also be a picture: grey with 1
/// channel, flow with 2, and RGB with 3.
///
/// ```no_run
/// use anywarp::wgpu31::{Gpu, Model, wgpu};
///
/// # fn app(gpu: Gpu, [small, large]: [wgpu::Texture; 2]) -> anywarp::Result<()> {
/// let file = anywarp::Model::open(gpu.device(), "upscaler.onnx")?;
/// let model = Model::new(&gpu, &file, &[("image", &[1, 3, 270, 480])])?;
/// assert_eq!(model.output_shape("upscaled"), Some(&[1, 3, 1080, 1920][..]));
/// model.submit(&[("image", (&small).into())], &[("upscaled", (&large).into())])?.wait()?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Model {
    gpu: Gpu,
    planned: Arc<Planned>,
}

struct Planned {
    job: Job,
    lowered: Lowered,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

struct Tensor {
    name: String,
    shape: Vec<usize>,
    /// Among the graph's inputs or outputs.
    index: Option<usize>,
}

impl Model {
    /// Plans `model` for each input's shape. It blocks while shaders are compiled and weights are read; plans of one model
    /// share those.
    ///
    /// # Errors
    ///
    /// Those of [`Model::run`](crate::Model::run). [`Unsupported`](crate::ErrorKind::Unsupported) if an input does not
    /// take floats, or its values decide a shape.
    pub fn new(gpu: &Gpu, model: &crate::api::onnx::Model, shapes: &[(&str, &[usize])]) -> Result<Self> {
        let network = &model.network;
        let on_the_host =
            |cause: String| Error::unsupported(cause).with_help("run this model with `anywarp::Model::run`");
        if let Some(port) =
            network.inputs.iter().find(|port| !port.type_name.contains("float") || port.shapes_the_plan)
        {
            return Err(on_the_host(format!(
                "input {port}: on the GPU, inputs must be floats that decide no shape"
            )));
        }
        // Such inputs' values are never looked at.
        let blank = |&(name, shape): &(&'_ str, &[usize])| {
            (name.to_owned(), Array { shape: shape.to_vec(), values: Values::Real(Cow::Borrowed(&[])) })
        };
        let blanks: Vec<_> = shapes.iter().map(blank).collect();
        let arrays = network.arrange(&blanks)?;
        if let Some((name, _)) = shapes.iter().find(|(_, shape)| shape.contains(&0)) {
            return Err(Error::invalid(format!("input {name:?} is empty")));
        }
        let (graph, lowered) = network.lower(&arrays)?;
        if graph.outputs.is_empty() {
            return Err(on_the_host("the model computes nothing on a device".into()));
        }
        let tensor = |(name, (shape, index)): (&str, (&[usize], _))| Tensor {
            name: name.into(),
            shape: shape.into(),
            index,
        };
        let given = arrays.iter().enumerate().map(|(index, array)| (array.shape(), Some(index)));
        let inputs = model.inputs().zip(given).map(tensor).collect();
        let outputs = model.outputs().zip(lowered.places()).map(tensor).collect();
        let planned = Planned { job: gpu.device.prepare(graph)?, lowered, inputs, outputs };
        Ok(Self { gpu: gpu.clone(), planned: Arc::new(planned) })
    }

    /// `None` if the model has no such output.
    pub fn output_shape(&self, name: &str) -> Option<&[usize]> {
        find(&self.planned.outputs, "output", name).ok().map(|tensor| &tensor.shape[..])
    }

    /// As [`Flow::submit`](super::Flow::submit), with every input and any of the outputs. Integers and booleans are
    /// written as `f32`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a wrong name, and those of [`Flow::submit`](super::Flow::submit).
    pub fn submit(&self, inputs: &[(&str, Resource)], outputs: &[(&str, Resource)]) -> Result<Run> {
        let (shared, planned) = (self.gpu.shared.clone(), self.planned.clone());
        inputs.iter().try_for_each(|(name, _)| find(&planned.inputs, "input", name).map(drop))?;
        let input = |tensor: &Tensor| match inputs
            .iter()
            .filter(|(name, _)| *name == tensor.name)
            .collect::<Vec<_>>()[..]
        {
            [(_, resource)] => tensor.port(resource, Access::Read),
            _ => Err(Error::invalid(format!("input {:?} must be given once", tensor.name))),
        };
        let inputs = planned.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
        let delivery = |(name, resource): &(&str, Resource)| {
            let tensor = find(&planned.outputs, "output", name)?;
            let known = || {
                Error::unsupported(format!(
                    "output {name:?} follows from shapes alone, and is not on the GPU"
                ))
            };
            let port = shared.hold(tensor.port(resource, Access::Write)?)?;
            Ok(Delivery { output: tensor.index.ok_or_else(known)?, port, wheel: None })
        };
        let outputs = outputs.iter().map(delivery).collect::<Result<Vec<_>>>()?;
        let (place, count) = (self.gpu.worker.admit(&inputs)?, planned.job.graph.outputs.len());
        let watch = Watch::Outputs(count - planned.lowered.extremes()..count);
        let mut inputs = shared.snapshot(&inputs, &watch)?;
        Run::start(&self.gpu, place, move |permit| {
            let Planned { job, lowered, .. } = &*planned;
            job.with_plan(|plan| {
                shared.run(plan, (&mut inputs, &outputs), &watch, |seen| lowered.check(seen), || permit.ask())
            })
        })
    }
}

impl Tensor {
    fn port(&self, resource: &Resource, access: Access) -> Result<Port> {
        let port = match self.shape[..] {
            _ if resource.is_floats() => resource.as_floats(self.shape.iter().product(), access),
            [1, count @ 1..=3, height, width] => {
                Size::new(width, height).and_then(|size| resource.as_picture(size, count, 1.0, access))
            }
            _ => Err(Error::invalid(format!("shape {:?} is not that of one picture", self.shape))
                .with_help("give a buffer, as `Resource::floats`")),
        };
        port.map_err(|error| error.within(format_args!("{:?}", self.name)))
    }
}

fn find<'a>(tensors: &'a [Tensor], side: &str, name: &str) -> Result<&'a Tensor> {
    tensors.iter().find(|tensor| tensor.name == name).ok_or_else(|| {
        let names: Vec<_> = tensors.iter().map(|tensor| &tensor.name).collect();
        Error::invalid(format!("the model has no {side} {name:?}")).with_help(format!("it has {names:?}"))
    })
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("gpu", &self.gpu).finish_non_exhaustive()
    }
}
