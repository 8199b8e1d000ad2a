//! An ONNX model between the fitting of the frames and that of the flow, as one graph.

use std::path::Path;

use super::inputs::Inputs;
use super::options::OnnxFlow;
use super::outputs::{Flow, Output};
use crate::base::error::{Error, ErrorKind, Result};
use crate::graph::Graph;
use crate::graph::builder::{Builder, ResizeMode, Table, Term};
use crate::import::flow::{Settings, resize_flow, shrink};
use crate::import::onnx::{Network, Port, Side};
use crate::io::digest::Digest;

/// A file does not say which sizes its open axes take, so frames are padded to a multiple of each of these in turn.
const MULTIPLES: [usize; 9] = [1, 2, 4, 8, 16, 32, 64, 128, 256];

/// A flow network from an ONNX file.
pub(crate) struct Exported {
    network: Network,
    options: OnnxFlow,
    /// Of all its files.
    digest: Digest,
}

/// The model cannot take frames of one size, but may take larger ones.
struct Misfit(Error);

impl Exported {
    pub fn open(path: &Path, options: &OnnxFlow) -> Result<Self> {
        let network = Network::open(path)?;
        let digests = network.files().map(|file| Ok(Digest::of_file(file)?.to_string()));
        let mut digests = digests.collect::<Result<Vec<_>>>()?;
        digests.sort();
        Self::new(network, options, Digest::of(digests.concat().as_bytes()))
    }

    pub fn from_bytes(bytes: Vec<u8>, options: &OnnxFlow) -> Result<Self> {
        let digest = Digest::of(Digest::of(&bytes).to_string().as_bytes());
        Self::new(Network::from_bytes(bytes)?, options, digest)
    }

    fn new(network: Network, options: &OnnxFlow, digest: Digest) -> Result<Self> {
        let OnnxFlow { range, mean, std, unit, .. } = options;
        for (name, values) in [("range", range.as_slice()), ("std", std), ("flow's unit", unit.as_slice())] {
            if let Some(value) = values.iter().find(|value| !(value.is_finite() && **value > 0.0)) {
                return Err(Error::invalid(format!("the {name} must be above 0, but is {value}")));
            }
        }
        if !mean.iter().all(|value| value.is_finite()) {
            return Err(Error::invalid(format!("the mean must be finite, but is {mean:?}")));
        }
        let network = network.runnable()?;
        let named = |error: Error| error.within(network.path.display());
        if Inputs::of(&network.inputs).map_err(named)?.take_floats() && range.is_none() {
            return Err(named(no_range()));
        }
        Ok(Self { network, options: options.clone(), digest })
    }

    pub fn name(&self) -> String {
        self.network.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Results folders store it, so its form must stay.
    pub fn fingerprint(&self) -> String {
        let OnnxFlow { range, mean, std, bgr, output, unit } = &self.options;
        let parts = [
            Some(format!("the ONNX model {}", self.digest)),
            range.map(|range| format!("range {range}")),
            (*mean != [0.0; 3]).then(|| format!("mean {mean:?}")),
            (*std != [1.0; 3]).then(|| format!("std {std:?}")),
            bgr.then(|| "BGR".into()),
            output.as_ref().map(|name| format!("output {name}")),
            unit.map(|unit| format!("unit {unit}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    /// For settings that have been checked. It gives the forward flow alone.
    pub fn graph(&self, size: [usize; 2], settings: &Settings) -> Result<Graph> {
        let mut graph =
            self.fitted(size, settings.scale).map_err(|error| error.within(self.network.path.display()))?;
        (graph.precision, graph.keeps_planes) = (settings.precision, false);
        Ok(graph)
    }

    fn fitted(&self, size: [usize; 2], scale: f64) -> Result<Graph> {
        let inputs = Inputs::of(&self.network.inputs)?;
        let small = size.map(|side| ((side as f64 * scale).round() as usize).max(1));
        let inner = [0, 1].map(|axis| inputs.fixed[axis].map_or(small[axis], |most| small[axis].min(most)));
        let padded = |multiple| {
            [0, 1].map(|axis| inputs.fixed[axis].unwrap_or(inner[axis].next_multiple_of(multiple)))
        };
        let mut sizes = MULTIPLES.map(padded).to_vec();
        sizes.dedup();
        let mut first = None;
        for outer in sizes {
            let mut b = self.network.builder();
            let mut frames = b.frames(size);
            for frame in &mut frames {
                *frame = if inner == small {
                    shrink(&mut b, frame, small)
                } else {
                    squeeze(&mut b, frame, inner)
                }?;
            }
            match self.flow(&mut b, &inputs, &frames, outer)? {
                Ok(mut flow) => {
                    if inner != size {
                        let growth = [0, 1].map(|axis| size[axis] as f32 / inner[axis] as f32);
                        flow = resize_flow(&mut b, &flow, size, growth)?;
                    }
                    return b.finish(&[&flow]);
                }
                Err(Misfit(error)) => drop(first.get_or_insert(error)),
            }
        }
        let error = first.expect("at least one size was tried");
        Err(match inputs.fixed {
            [Some(_), Some(_)] => error,
            _ => error.within(format_args!("it takes neither {}x{} nor any padded size", inner[1], inner[0])).with_help(
                "it may work only at the size that it was traced with; export it without dynamic axes, and frames are fitted to that",
            ),
        })
    }

    /// Pads the frames evenly to `outer`, as RAFT's authors do, runs the model, and cuts its flow back to their size.
    fn flow(
        &self,
        b: &mut Builder,
        inputs: &Inputs<'_>,
        frames: &[Term; 2],
        outer: [usize; 2],
    ) -> Result<std::result::Result<Term, Misfit>> {
        let (inner, is_fixed) = (frames[0].size(), inputs.fixed.iter().all(Option::is_some));
        let margin = [0, 1].map(|axis| (outer[axis] - inner[axis]) as isize / 2);
        let mut pad = |frame| b.resize(frame, outer, ResizeMode::Window(margin.map(|margin| -margin)));
        let frames = [pad(&frames[0])?, pad(&frames[1])?];
        let given = inputs.feed(b, &frames, &self.options)?;
        let inlined = match self.network.inline(b, given) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => return Ok(Err(Misfit(error))),
            inlined => inlined?,
        };
        // RAFT does so when the last level of its pyramid has one row.
        if let Some(place) = inlined.division_by_zero.filter(|_| !is_fixed) {
            return Ok(Err(Misfit(Error::invalid(format!("{place} divides by zero")))));
        }
        let outputs = self.network.outputs.iter().zip(inlined.outputs).zip(self.network.depths());
        let outputs: Vec<_> =
            outputs.map(|((port, term), depth)| Output { name: &port.name, term, depth }).collect();
        let flow = Flow::among(&outputs, (outer, inputs.are_interleaved()), self.options.output.as_deref())?;
        let Some(stride) = flow.stride(outer, is_fixed) else {
            let error = Error::invalid(format!("{}, which it does not cover evenly", flow.describe(outer)));
            return Ok(Err(Misfit(
                error.with_help("export it with the step that brings the flow to the frames' size"),
            )));
        };
        let mut planes = flow.planes(b)?;
        if stride > 1 && self.options.unit.is_none() {
            return Err(Error::invalid(format!("{}, and nothing says what unit it is in", flow.describe(outer)))
                .with_help(format!(
                    "give --flow-unit {stride} if it is in its own pixels, as RAFT's coarse flow is; --flow-unit 20 if it is \
                     the frames' pixels over 20, as FlowNet's and PWC-Net's are; or --flow-unit 1 if it is in the frames' pixels"
                )));
        }
        let (covered, unit) = (flow.size.map(|side| side * stride), self.options.unit.unwrap_or(1.0));
        planes = b.resize_times(&planes, covered, ResizeMode::Edges, unit.into())?;
        b.resize(&planes, inner, ResizeMode::Window(margin)).map(Ok)
    }
}

/// Whether a model's declared inputs and outputs are those of a flow network.
pub(crate) fn looks_like_flow(network: &Network) -> bool {
    let could_be_flow = |port: &Port| match port.shape.as_deref() {
        Some([.., first, _, last]) => {
            [first, last].into_iter().any(|side| matches!(side, Side::Fixed(2)))
                || matches!(first, Side::Open(_))
        }
        Some(_) => false,
        None => true,
    };
    Inputs::of(&network.inputs).is_ok_and(|inputs| !inputs.take_any_count())
        && network.outputs.iter().any(could_be_flow)
}

fn no_range() -> Error {
    Error::invalid("an ONNX file does not say which range of values it takes, and a wrong one gives wrong flow").with_help(
        "give --range 255 if it takes 0 to 255, as the authors' RAFT and SEA-RAFT do; --range 1 if it takes 0 to 1, \
         as ptlflow's models do (with --bgr); or --range 2 --mean 1 if it takes -1 to 1, as torchvision's RAFT does",
    )
}

/// Shrinks each axis by its own factor, with a triangle that widens to miss no pixel.
fn squeeze(b: &mut Builder, frame: &Term, size: [usize; 2]) -> Result<Term> {
    let table = |axis: usize| {
        let from = frame.size()[axis];
        let step = from as f64 / size[axis] as f64;
        let mut taps = |index: usize| {
            let centre = (index as f64 + 0.5) * step;
            let weight = |old: usize| (1.0 - (old as f64 + 0.5 - centre).abs() / step).max(0.0);
            let near = (centre - step) as usize..from.min((centre + step) as usize + 1);
            let total: f64 = near.clone().map(weight).sum();
            near.map(|old| (old, weight(old) / total)).collect()
        };
        Ok((2 + axis, Table::new(size[axis], 2 * step as usize + 3, &mut taps)?))
    };
    b.taps(frame, (0..2).map(table).collect::<Result<_>>()?, false, 0.0)
}
