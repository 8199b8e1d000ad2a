//! Checks that the operators share.

use super::function::Function;
use crate::base::error::{Error, Result};
use crate::base::tensor::element_count;

/// The longest side, and the largest parameter. Up to here `f32` holds every half-pixel position
/// exactly, and sums of a few such numbers fit in the `i32` that kernels index with.
pub(crate) const MAX_SIDE: usize = 1 << 22;

/// The most pixels in one plane, so that an index into it fits in an `i32`.
const MAX_PLANE: usize = 1 << 30;

pub(super) fn arity<'a, const N: usize>(inputs: &[&'a [usize]]) -> Result<[&'a [usize]; N]> {
    input_count(inputs, N)?;
    Ok(std::array::from_fn(|index| inputs[index]))
}

pub(super) fn input_count(inputs: &[&[usize]], expected: usize) -> Result<()> {
    if inputs.len() == expected {
        return Ok(());
    }
    Err(Error::invalid(format!("takes {expected} inputs, but got {}", inputs.len())))
}

/// Four axes, of which any may be empty.
pub(super) fn axes(name: &str, shape: &[usize]) -> Result<[usize; 4]> {
    let &[n, c, h, w] = shape else {
        let error = Error::invalid(format!("{name} needs 4 axes, but has shape {shape:?}"));
        return Err(match shape.len() {
            3 => error.with_help("add a batch axis of length 1 in front"),
            _ => error,
        });
    };
    plane(name, shape)?;
    Ok([n, c, h, w])
}

/// Four axes, of which only the first may be empty.
pub(super) fn image(name: &str, shape: &[usize]) -> Result<[usize; 4]> {
    match axes(name, shape)? {
        [_, 0, _, _] | [_, _, 0, _] | [_, _, _, 0] => {
            Err(Error::invalid(format!("{name} has shape {shape:?}; only the batch axis may be empty")))
        }
        sides => Ok(sides),
    }
}

/// `output`, unless it has elements and the input has none to make them from. No kernel runs for an empty output.
pub(super) fn made_from(name: &str, input: &[usize], output: Vec<usize>) -> Result<Vec<usize>> {
    if input.contains(&0) && !output.contains(&0) {
        return Err(Error::invalid(format!(
            "{name} has shape {input:?}, and so no values to make a result of shape {output:?} from"
        )));
    }
    Ok(output)
}

pub(super) fn only_image(inputs: &[&[usize]]) -> Result<[usize; 4]> {
    image("input", arity::<1>(inputs)?[0])
}

pub(super) fn not_empty(inputs: &[&[usize]]) -> Result<()> {
    match inputs.iter().find(|shape| shape.contains(&0)) {
        Some(shape) => Err(Error::invalid(format!("an operand has shape {shape:?}, and so no values"))),
        None => Ok(()),
    }
}

pub(super) fn activation(function: Function) -> Result<()> {
    if function.is_activation() {
        Ok(())
    } else {
        Err(Error::invalid(format!("{} is no activation", function.name())))
    }
}

/// The shape of tensors joined along an axis.
pub(crate) fn joined(parts: &[&[usize]], axis: usize) -> Result<Vec<usize>> {
    let mut shape = parts.first().copied().unwrap_or_default().to_vec();
    let fits = |part: &[usize]| {
        axis < part.len()
            && part.len() == shape.len()
            && (0..shape.len()).all(|a| a == axis || part[a] == shape[a])
    };
    if let Some(odd) = parts.iter().find(|part| !fits(part)) {
        return Err(Error::invalid(format!("{shape:?} and {odd:?} cannot be joined along axis {axis}")));
    }
    shape[axis] = parts.iter().map(|part| part[axis]).sum();
    Ok(shape)
}

pub(super) fn output(shape: &[usize], is_image: bool) -> Result<()> {
    // Leaves room for padded layouts and for counting in bytes.
    // An empty one too, since its other sides are multiplied for strides.
    let sides: Vec<usize> = shape.iter().map(|&side| side.max(1)).collect();
    if element_count(&sides).is_none_or(|count| count as u64 > 1 << 48) {
        return Err(Error::invalid(format!("the output would have shape {shape:?}, which no memory holds")));
    }
    if is_image && shape.len() >= 4 { plane("the output", shape) } else { Ok(()) }
}

/// The last two axes of `shape` are small enough to index.
pub(super) fn plane(name: &str, shape: &[usize]) -> Result<()> {
    let (h, w) = (shape[shape.len() - 2], shape[shape.len() - 1]);
    if h <= MAX_SIDE && w <= MAX_SIDE && h.saturating_mul(w) <= MAX_PLANE {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{name} has shape {shape:?}, but the limit is {MAX_SIDE} pixels on a side and {MAX_PLANE} in a plane"
    )))
}

pub(super) fn shape_is(name: &str, shape: &[usize], expected: [usize; 4], meaning: &str) -> Result<()> {
    if shape == expected {
        return Ok(());
    }
    let error =
        Error::invalid(format!("{name} needs shape {expected:?} ({meaning}), but has shape {shape:?}"));
    let [n, c, h, w] = expected;
    Err(if shape == [n, h, w, c] { error.with_help("this looks channels-last; transpose it") } else { error })
}

/// Each value lies in `least..=MAX_SIDE`.
pub(crate) fn parameter(name: &str, values: &[usize], least: usize) -> Result<()> {
    match values.iter().find(|value| !(least..=MAX_SIDE).contains(value)) {
        None => Ok(()),
        Some(value) => {
            Err(Error::invalid(format!("{name} must be from {least} to {MAX_SIDE}, but is {value}")))
        }
    }
}

/// The height and width that a sliding window gives.
pub(super) fn window_output(
    size: [usize; 2],
    kernel: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
) -> Result<[usize; 2]> {
    parameter("kernel_size", &kernel, 1)?;
    parameter("stride", &stride, 1)?;
    parameter("padding", &padding, 0)?;
    parameter("dilation", &dilation, 1)?;
    let side = |axis: usize| {
        let reach = dilation[axis].saturating_mul(kernel[axis] - 1).saturating_add(1);
        Some((size[axis] + 2 * padding[axis]).checked_sub(reach)? / stride[axis] + 1)
    };
    side(0).zip(side(1)).map(<[usize; 2]>::from).ok_or_else(|| {
        Error::invalid(format!(
            "kernel_size {kernel:?} with dilation {dilation:?} does not fit an input of {size:?} with padding \
             {padding:?}"
        ))
        .with_help("add padding, or use a larger input")
    })
}
