//! ONNX models on an app's pictures and tensors.

use std::fmt;
use std::sync::Arc;

use super::resource::Access;
use super::{Gpu, Resource, Run};
use crate::backend::Output;
use crate::backend::gpu::wgpu::port::Port;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::import::onnx::{Given, Lowered};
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
    job: Arc<Job>,
    lowered: Arc<Lowered>,
    inputs: Arc<[String]>,
    outputs: Arc<[String]>,
}

impl Model {
    /// Plans `model` for each input's shape. It blocks while shaders are compiled and weights are read; plans of one model
    /// share those.
    ///
    /// # Errors
    ///
    /// Those of [`Model::run`](crate::Model::run). [`Unsupported`](crate::ErrorKind::Unsupported) if an input does not
    /// take floats, or its values decide a shape, or if the model's sizes depend on its data.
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
        let given = network.arrange(
            shapes.iter().map(|&(name, shape)| (name, Given { shape, stored: Dtype::F32, values: None })),
        )?;
        if let Some((name, _)) = shapes.iter().find(|(_, shape)| shape.contains(&0)) {
            return Err(Error::invalid(format!("input {name:?} is empty")));
        }
        let (mut graph, lowered) = network.lower(&given, |_| Dtype::F32)?;
        graph.precision = model.precision;
        if lowered.rest.is_some() {
            return Err(on_the_host(
                "the model's sizes depend on its data, so the host must take part".into(),
            ));
        }
        if graph.outputs.is_empty() {
            return Err(on_the_host("the model computes nothing on a device".into()));
        }
        Ok(Self {
            gpu: gpu.clone(),
            job: Arc::new(gpu.device.prepare(graph)?),
            lowered: Arc::new(lowered),
            inputs: model.inputs().map(String::from).collect(),
            outputs: model.outputs().map(String::from).collect(),
        })
    }

    /// `None` if the model has no such output.
    pub fn output_shape(&self, name: &str) -> Option<&[usize]> {
        self.output(name).ok().map(|(shape, _)| shape)
    }

    /// Its shape, and which of the graph's outputs it is.
    fn output(&self, name: &str) -> Result<(&[usize], Option<usize>)> {
        let mut places = self.outputs.iter().zip(self.lowered.places());
        places
            .find(|(own, _)| *own == name)
            .map(|(_, place)| place)
            .ok_or_else(|| unknown("output", name, &self.outputs))
    }

    /// As [`Flow::submit`](super::Flow::submit), with every input and any of the outputs. Integers and booleans are
    /// written as `f32`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a wrong name, and those of [`Flow::submit`](super::Flow::submit).
    pub fn submit(&self, inputs: &[(&str, Resource)], outputs: &[(&str, Resource)]) -> Result<Run> {
        let (graph, job) = (&self.job.graph, self.job.clone());
        if let Some((name, _)) = inputs.iter().find(|(name, _)| !self.inputs.iter().any(|own| own == name)) {
            return Err(unknown("input", name, &self.inputs));
        }
        let input = |(name, &value): (&String, _)| match inputs
            .iter()
            .filter(|(given, _)| given == name)
            .collect::<Vec<_>>()[..]
        {
            [(_, resource)] => port(name, graph.shape(value), resource, Access::Read),
            _ => Err(Error::invalid(format!("input {name:?} must be given once"))),
        };
        let inputs = self.inputs.iter().zip(&graph.inputs).map(input).collect::<Result<Vec<_>>>()?;
        let mut ports = vec![Vec::new(); graph.outputs.len() - usize::from(!graph.checks.is_empty())];
        for (name, resource) in outputs {
            let (shape, index) = self.output(name)?;
            let port = port(name, shape, resource, Access::Write)?;
            let known = || {
                Error::unsupported(format!(
                    "output {name:?} follows from shapes alone, and is not on the GPU"
                ))
            };
            ports[index.ok_or_else(known)?].push(port);
        }
        let mut outputs: Vec<_> = ports.into_iter().map(|ports| Output::Wgpu { ports, flow: None }).collect();
        outputs.resize(graph.outputs.len(), Output::Host);
        let accept = move |results: &[Vec<u32>]| job.graph.judge(results);
        Run::start(&self.gpu, self.job.clone(), &inputs, outputs, accept)
    }
}

fn port(name: &str, shape: &[usize], resource: &Resource, access: Access) -> Result<Port> {
    let port = match *shape {
        _ if resource.is_floats() => resource.as_floats(shape.iter().product(), access),
        [1, count @ 1..=3, height, width] => {
            Size::new(width, height).and_then(|size| resource.as_picture(size, count, 1.0, access))
        }
        _ => Err(Error::invalid(format!("shape {shape:?} is not that of one picture"))
            .with_help("give a buffer, as `Resource::floats`")),
    };
    port.map_err(|error| error.within(format_args!("{name:?}")))
}

fn unknown(side: &str, name: &str, names: &[String]) -> Error {
    Error::invalid(format!("the model has no {side} {name:?}")).with_help(format!("it has {names:?}"))
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("gpu", &self.gpu).finish_non_exhaustive()
    }
}
