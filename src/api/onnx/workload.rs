//! A model as a case to time or to tune.

use std::path::Path;

use super::files::Inputs;
use super::nothing_to_run;
use crate::base::array::Array;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::random::Random;
use crate::base::tensor::{Tensor, element_count};
use crate::base::values::Values;
use crate::import::onnx::{Given, Network, Port, Side};
use crate::runtime::workload::{WholeModel, Workload};

/// A generated input is no larger, so that a damaged file cannot fill the memory.
const MAX_ELEMENTS: usize = 1 << 29;

impl Workload {
    /// The inputs that are not given are generated. `size` is the width and height of images whose own are open.
    pub fn onnx(path: &Path, inputs: &Inputs, size: Option<[usize; 2]>) -> Result<Self> {
        let network = Network::open(path)?.runnable()?;
        let mut named = inputs.load(&network)?;
        for port in &network.inputs {
            if named.iter().all(|(name, _)| *name != port.name) {
                named.push((port.name.clone(), generated(port, size)?));
            }
        }
        let given = network.arrange(named.iter().map(|(name, array)| (name.as_str(), array.into())))?;
        let (graph, lowered) = network.lower(&given, Dtype::computed)?;
        if graph.outputs.is_empty() && lowered.rest.is_none() {
            return Err(nothing_to_run());
        }
        let tensor = |(&index, &value): (&usize, _)| {
            Tensor::new(
                graph.shape(value),
                given[index].values.map_or(Ok(Default::default()), Values::words)?.into_owned(),
            )
        };
        let tensors = lowered.inputs.iter().zip(&graph.inputs).map(tensor).collect::<Result<_>>()?;
        let sides =
            |given: &Given<'_>| given.shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let work = given.iter().map(sides).collect::<Vec<_>>().join(", ");
        let mut workload = Self::network(&name, work, graph, tensors);
        workload.whole = lowered.rest.map(|_| WholeModel { path: path.into(), inputs: named });
        Ok(workload)
    }
}

/// Floats from 0 to 1, or zeros. Any other open axis has length 1.
pub(super) fn generated(port: &Port, size: Option<[usize; 2]>) -> Result<Array<'static>> {
    let needs =
        |help: &str| Error::invalid(format!("input {port}, which cannot be generated")).with_help(help);
    let sides = port
        .shape
        .as_ref()
        .filter(|_| !port.shapes_the_plan)
        .ok_or_else(|| needs("give it with -i NAME=FILE"))?;
    let length = |(axis, side): (usize, &Side)| match (side, sides.len() - axis) {
        (Side::Fixed(length), _) => Ok(*length),
        (_, from_the_end @ ..=2) if sides.len() >= 4 => {
            size.map(|size| size[from_the_end - 1]).ok_or_else(|| needs("give --size, or -i NAME=FILE"))
        }
        _ => Ok(1),
    };
    let shape = sides.iter().enumerate().map(length).collect::<Result<Vec<_>>>()?;
    let count = element_count(&shape)
        .filter(|&count| count <= MAX_ELEMENTS)
        .ok_or_else(|| needs("it is too large"))?;
    let random = &mut Random::named(&port.name);
    let values = match port.dtype.clone()? {
        dtype if dtype.is_float() => Values::Real((0..count).map(|_| 0.5 + 0.5 * random.signed()).collect()),
        Dtype::Bool => Values::Bool(vec![false; count].into()),
        _ => Values::Integer(vec![0; count].into()),
    };
    Array::new(shape, values)
}
