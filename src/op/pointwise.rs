//! Arithmetic on corresponding elements, with NumPy's broadcasting.

use super::check;
use super::function::Function;
use crate::base::error::{Error, Result};

/// `activation(function(inputs))`, of floats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pointwise {
    pub function: Function,
    pub activation: Function,
}

impl Pointwise {
    pub(crate) fn of(function: Function) -> Self {
        match function.is_activation() {
            true => Self { function: Function::Identity, activation: function },
            false => Self { function, activation: Function::Identity },
        }
    }

    pub(super) fn output_shape(self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        check::activation(self.activation)?;
        if !self.function.is_real() || Self::of(self.function).function != self.function {
            return Err(Error::invalid(format!("{} needs a node of its own", self.function.name())));
        }
        output_shape(self.function, inputs)
    }
}

pub(super) fn output_shape(function: Function, inputs: &[&[usize]]) -> Result<Vec<usize>> {
    check::input_count(inputs, function.arity())?;
    check::not_empty(inputs)?;
    let shape = broadcast(inputs)?;
    match runs(inputs, &shape) {
        Some(_) => Ok(shape),
        None => Err(Error::invalid(format!("the shapes {inputs:?} are repeated along too many axes"))),
    }
}

/// The shape that all of these can be repeated to.
pub(crate) fn broadcast(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    let mut result = vec![1; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for shape in shapes {
        for (all, &side) in result.iter_mut().rev().zip(shape.iter().rev()).filter(|(_, side)| **side != 1) {
            if *all != 1 && *all != side {
                return Err(Error::invalid(format!("the shapes {shapes:?} cannot be broadcast together")));
            }
            *all = side;
        }
    }
    Ok(result)
}

/// Neighbouring axes along which the same inputs are repeated make one *run*. Kernels take up to three runs, and treat them as
/// images, channels and pixels. These are their lengths in each input, and last in the output.
pub(crate) fn runs(inputs: &[&[usize]], output: &[usize]) -> Option<Vec<[usize; 3]>> {
    let (mut lengths, mut run, mut before) = (vec![[1; 3]; inputs.len() + 1], 3_usize, Vec::new());
    for from_the_end in (0..output.len()).filter(|from_the_end| output[output.len() - 1 - from_the_end] > 1) {
        let side = |shape: &&[usize]| shape.iter().rev().nth(from_the_end).copied().unwrap_or(1);
        let sides: Vec<usize> = inputs.iter().chain([&output]).map(side).collect();
        let repeated: Vec<bool> = sides.iter().map(|&side| side == 1).collect();
        run = run.checked_sub(usize::from(repeated != before))?;
        lengths.iter_mut().zip(sides).for_each(|(lengths, side)| lengths[run] *= side);
        before = repeated;
    }
    Some(lengths)
}
