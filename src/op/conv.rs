//! Convolution, plain and transposed.

use super::check;
use super::function::Function;
use super::fused::Epilogue;
use super::packing::{Order, Packing};
use crate::base::error::{Error, Result};
use crate::base::tensor::nchw;

/// A convolution with all that can be fused into its store: `after(residual + activation(sum + bias))`.
/// Pairs are `[height, width]`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the fields are the operator's own terms")]
pub struct Conv {
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    /// What is added to the padding at the far end. If `transposed`, that makes the output shorter.
    pub overhang: [isize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
    /// The weight is then `[inputs, outputs / groups, height, width]`, and the dilation 1.
    pub transposed: bool,
    pub activation: Function,
    /// `after`, if there is a residual.
    pub residual: Option<Function>,
    /// In place of a residual. The bias then has the output's shape.
    pub gate: Option<Gate>,
}

/// How a recurrent cell's convolution combines its activated sums with the inputs that follow its bias.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gate {
    /// `(state)`: the first channels, as many as the state has, are multiplied by it.
    Reset,
    /// `(state, update)`: `(1 - update) * state + update * value`.
    Update,
}

impl Conv {
    /// With stride 1, no padding, and nothing fused.
    pub const PLAIN: Self = Self {
        stride: [1, 1],
        padding: [0, 0],
        overhang: [0, 0],
        dilation: [1, 1],
        groups: 1,
        transposed: false,
        activation: Function::Identity,
        residual: None,
        gate: None,
    };

    /// The inputs after the bias.
    pub(crate) fn fused_inputs(&self) -> usize {
        usize::from(self.residual.is_some() || self.gate.is_some())
            + usize::from(self.gate == Some(Gate::Update))
    }

    pub(crate) fn epilogue(&self) -> Epilogue {
        Epilogue { activation: self.activation, residual: self.residual }
    }

    pub(super) fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        check::input_count(inputs, 3 + self.fused_inputs())?;
        self.residual.into_iter().chain([self.activation]).try_for_each(check::activation)?;
        let [n, c, h, w] = check::image("input", inputs[0])?;
        let [first, second, kernel @ ..] = check::image("weight", inputs[1])?;
        check::parameter("groups", &[self.groups], 1)?;
        let (channels, outputs) =
            if self.transposed { (first, second * self.groups) } else { (second * self.groups, first) };
        if channels != c || first == 0 || first % self.groups != 0 {
            let (weight, groups) = (inputs[1], self.groups);
            return Err(Error::invalid(format!(
                "weight {weight:?} does not fit {c} channels in {groups} groups"
            )));
        }
        if self.gate.is_none() && inputs[2] != [outputs] {
            return Err(Error::invalid(format!(
                "bias needs shape [{outputs}], but has shape {:?}",
                inputs[2]
            )));
        }
        let [h, w] = match self.transposed {
            true => self.transposed_size([h, w], kernel)?,
            false => {
                check::parameter("padding", &self.padding, 0)?;
                let padded =
                    [0, 1].map(|a| ([h, w][a] + 2 * self.padding[a]).saturating_add_signed(self.overhang[a]));
                check::window_output(padded, kernel, self.stride, [0, 0], self.dilation)?
            }
        };
        for (index, operand) in inputs.iter().enumerate().skip(if self.gate.is_some() { 2 } else { 3 }) {
            let is_partial = index == 3 && self.gate == Some(Gate::Reset);
            let channels =
                operand.get(1).filter(|_| is_partial).map_or(outputs, |&own| own.clamp(1, outputs));
            check::shape_is("a fused operand", operand, [n, channels, h, w], "that of the output")?;
        }
        Ok(vec![n, outputs, h, w])
    }

    fn transposed_size(&self, size: [usize; 2], kernel: [usize; 2]) -> Result<[usize; 2]> {
        check::parameter("stride", &self.stride, 1)?;
        check::parameter("padding", &self.padding, 0)?;
        if self.dilation != [1, 1] || self.fused_inputs() > 0 {
            return Err(Error::unsupported("a transposed convolution takes no dilation and no residual"));
        }
        let sides = [0, 1].map(|a| {
            ((size[a] - 1) * self.stride[a] + kernel[a])
                .saturating_add_signed(-self.overhang[a])
                .saturating_sub(2 * self.padding[a])
        });
        check::parameter("the output's side", &sides, 1).map(|()| sides)
    }

    pub(crate) fn geometry(&self, input: &[usize], weight: &[usize], output: &[usize]) -> Gemm {
        let [batch, channels, ..] = nchw(input);
        let axis = |a: usize| {
            let (size, out, kernel) = (input[2 + a], output[2 + a], weight[2 + a]);
            let (stride, padding, dilation) = (self.stride[a], self.padding[a], self.dilation[a]);
            if !self.transposed {
                let origin = -(padding as isize);
                return Axis { size, out, grid: out, kernel, stride, dilation, origin, phases: 1, crop: 0 };
            }
            let (kernel, crop) = (kernel.div_ceil(stride), padding % stride);
            let origin = (padding / stride) as isize - (kernel as isize - 1);
            Axis {
                size,
                out,
                grid: (out + crop).div_ceil(stride),
                kernel,
                stride: 1,
                dilation: 1,
                origin,
                phases: stride,
                crop,
            }
        };
        let (y, x, groups) = (axis(0), axis(1), self.groups);
        Gemm { op: *self, batch, group_channels: channels / groups, group_outputs: output[1] / groups, y, x }
    }
}

/// Both kinds of convolution in the one form that the kernels compute.
///
/// The outputs of a transposed convolution that lie within one stride, its *phases*, all read the same few
/// pixels. So it is a plain convolution with a small kernel and a result for each output channel and phase,
/// which multiplies no inserted zeros.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gemm {
    pub(crate) op: Conv,
    pub(crate) batch: usize,
    pub(crate) group_channels: usize,
    pub(crate) group_outputs: usize,
    pub(crate) y: Axis,
    pub(crate) x: Axis,
}

/// Point `q` of the grid reads the input at `origin + q * stride + tap * dilation`, and gives the outputs
/// `q * phases + phase - crop` that lie below `out`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Axis {
    pub size: usize,
    pub out: usize,
    pub grid: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub origin: isize,
    pub phases: usize,
    pub crop: usize,
}

impl Gemm {
    pub(crate) fn taps(&self) -> usize {
        self.y.kernel * self.x.kernel
    }

    pub(crate) fn phases(&self) -> usize {
        self.y.phases * self.x.phases
    }

    /// A group's results at one point of the grid, by output channel and then phase.
    pub(crate) fn results(&self) -> usize {
        self.group_outputs * self.phases()
    }

    /// The multiply-adds of one group and image, as it is defined.
    pub(crate) fn products(&self) -> f64 {
        [self.y.grid, self.x.grid, self.taps(), self.group_channels, self.results()]
            .map(|n| n as f64)
            .iter()
            .product()
    }

    pub(crate) fn packing(&self, tile: usize) -> Packing {
        Packing {
            groups: self.op.groups,
            tile,
            phases: self.op.transposed.then_some(self.op.stride),
            order: Order::Plain,
        }
    }
}
