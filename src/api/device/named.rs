//! The operators and their gradients by name, for bindings to other languages.

use super::Device;
use super::operators::{check_images, shape_without_channels};
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::tensor::{Tensor, TensorView};
use crate::op::Op;
use crate::op::attention::Operands;
use crate::op::named::Parameters;

/// An operator with its parameters. `ms_deform_attn` takes its `spatial_shapes` as a second input.
#[derive(Clone, Copy, Debug)]
pub struct Operator(Op);

impl Operator {
    /// `parameters` is a JSON object as in stored cases, with `mask` and `bias` true if those inputs are given.
    pub fn new(name: &str, parameters: &str) -> Result<Self> {
        let parameters = Parameters::parse(parameters)?;
        let operator = parameters.operator(name, |input| parameters.get(input).unwrap_or(false));
        operator.map(|(op, _)| Self(op)).map_err(|error| error.within(name))
    }

    /// Attention's shapes are checked only when it runs, since that takes the values of `spatial_shapes`.
    pub fn output_shape(self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        match (self.0, inputs) {
            (Op::DeformAttention, &[&[n, _, heads, channels], _, &[_, queries, ..], _]) => {
                Ok(vec![n, queries, heads.saturating_mul(channels)])
            }
            (Op::DeformAttention, _) => Err(Error::invalid(format!(
                "ms_deform_attn: value needs shape [batch, positions, heads, channels] and sampling_locations \
                 [batch, queries, heads, levels, points, 2], but the inputs have {inputs:?}"
            ))),
            (Op::ChannelNorm | Op::SpatialCorrelation(_), _) => shape_without_channels(self.0, inputs)
                .unwrap_or_else(|| Ok(self.0.output_shapes(inputs)?.swap_remove(0))),
            _ => Ok(self.0.output_shapes(inputs)?.swap_remove(0)),
        }
    }

    /// As the method of [`Device`] does.
    pub fn forward(self, device: &Device, inputs: &[TensorView<'_>]) -> Result<Tensor> {
        match (self.0, inputs) {
            (Op::RoiAlign(op), &[input, rois]) => device.roi_align(input, rois, op),
            (Op::DeformAttention, &[value, sizes, locations, weights]) => {
                device.ms_deform_attn(value, &levels(sizes)?, locations, weights)
            }
            (Op::ChannelNorm | Op::SpatialCorrelation(_), _) => device.sum_channels(self.0, inputs),
            _ => device.apply(self.0, inputs),
        }
    }

    /// The gradients of the inputs that are `wanted`, from that of the output. Only the CPU has the kernels.
    pub fn backward(
        self,
        device: &Device,
        inputs: &[TensorView<'_>],
        given: TensorView<'_>,
        wanted: &[usize],
    ) -> Result<Vec<Tensor>> {
        let shapes: Vec<_> = inputs.iter().map(TensorView::shape).collect();
        let output = self.output_shape(&shapes)?;
        if given.shape() != output || wanted.iter().any(|&index| index >= inputs.len()) {
            let (name, given) = (self.0.name(), given.shape());
            return Err(Error::invalid(format!(
                "{name}: grad_output needs shape {output:?}, but has shape {given:?}"
            )));
        }
        let operands = match (self.0, inputs) {
            (Op::DeformAttention, &[value, sizes, locations, weights]) => {
                Some(Operands::new(value.shape(), &levels(sizes)?, locations.shape(), weights.shape())?)
            }
            (Op::RoiAlign(_), &[input, rois]) => check_images(input, rois).map(|()| None)?,
            _ => None,
        };
        let is_empty = output.contains(&0) || shapes.iter().any(|shape| shape.contains(&0));
        let sums = match (operands, inputs) {
            _ if is_empty || wanted.is_empty() => wanted
                .iter()
                .map(|&index| memory::zeroed(inputs[index].as_slice().len()))
                .collect::<Result<_>>()?,
            (Some(operands), &[value, _, locations, weights]) => {
                let output = [output[0], output[1], value.shape()[2], value.shape()[3]];
                let [locations, weights, given] =
                    [(&operands.locations, locations), (&operands.weights, weights), (&output, given)]
                        .map(|(shape, tensor)| TensorView::new(shape, tensor.as_slice()));
                device.differentiate(
                    self.0,
                    &[value, operands.levels.view(), locations?, weights?, given?],
                    wanted,
                )?
            }
            _ => device.differentiate(self.0, &[inputs, &[given]].concat(), wanted)?,
        };
        wanted.iter().zip(sums).map(|(&index, sums)| Tensor::new(shapes[index], sums)).collect()
    }
}

fn levels(sizes: TensorView<'_>) -> Result<Vec<[usize; 2]>> {
    if let Some(side) = sizes.as_slice().iter().find(|side| side.fract() != 0.0 || **side < 0.0) {
        return Err(Error::invalid(format!(
            "ms_deform_attn: spatial_shapes needs heights and widths in whole pixels, but has {side}"
        )));
    }
    match sizes.shape() {
        [_, 2] => {
            Ok(sizes.as_slice().as_chunks().0.iter().map(|size| size.map(|side| side as usize)).collect())
        }
        shape => Err(Error::invalid(format!(
            "ms_deform_attn: spatial_shapes needs shape [levels, 2], but has {shape:?}"
        ))),
    }
}
