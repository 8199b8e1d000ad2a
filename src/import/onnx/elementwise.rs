//! Arithmetic on corresponding elements, with NumPy's broadcasting.

use super::builder::{Builder, plane};
use super::term::{Data, Term, Type};
use crate::base::error::{Error, Result};
use crate::base::tensor::offset;
use crate::op::Op;
use crate::op::formula::Formula;
use crate::op::pointwise::{Activation, Function, Pointwise};

/// The shape that all of these can be repeated to.
pub(super) fn broadcast(shapes: &[&[usize]]) -> Result<Vec<usize>> {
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

impl Term {
    /// The walk through it that repeats it to `shape`, to which it can be broadcast.
    pub fn repeated(&self, shape: &[usize]) -> Vec<(usize, isize)> {
        let own = self.axes().into_iter().rev().map(|(length, step)| if length == 1 { 0 } else { step });
        let mut axes: Vec<_> = shape.iter().rev().copied().zip(own.chain(std::iter::repeat(0))).collect();
        axes.reverse();
        axes
    }
}

impl Builder {
    /// The result has the first operand's type.
    pub fn map(&mut self, function: Function, operands: &[&Term]) -> Result<Term> {
        self.pointwise(Pointwise { function, activation: Activation::None }, operands, operands[0].ty)
    }

    pub fn formula(&mut self, formula: Formula, operands: &[&Term]) -> Result<Term> {
        let ty = match formula {
            Formula::Equal | Formula::Same | Formula::Less | Formula::LessOrEqual => Type::BOOL,
            Formula::Select => operands[1].ty,
            _ => operands[0].ty,
        };
        self.pointwise(
            Pointwise { function: Function::Formula(formula), activation: Activation::None },
            operands,
            ty,
        )
    }

    /// `x * scale + shift`
    pub fn affine(&mut self, x: &Term, scale: f64, shift: f64) -> Result<Term> {
        // Adding 0 would take the sign off -0.
        let shift = if shift == 0.0 && x.ty.is_float() { -0.0 } else { shift };
        if x.is_double_constant() {
            let [scale, shift] = [scale, shift].map(|value| Term::known(Vec::new(), x.ty, [value]));
            return self.map(Function::MultiplyAdd, &[x, &scale, &shift]);
        }
        self.map(Function::Affine(scale as f32, shift as f32), &[x])
    }

    pub fn activate(&mut self, x: &Term, activation: Activation) -> Result<Term> {
        self.pointwise(Pointwise { function: Function::Copy, activation }, &[x], x.ty)
    }

    fn pointwise(&mut self, op: Pointwise, operands: &[&Term], ty: Type) -> Result<Term> {
        let shape = broadcast(&operands.iter().map(|term| term.shape.as_slice()).collect::<Vec<_>>())?;
        let walks: Vec<_> = operands.iter().map(|term| term.repeated(&shape)).collect();
        if self.folds(operands, &shape)? {
            let count: usize = shape.iter().product();
            let values = operands
                .iter()
                .filter(|_| count > 0)
                .map(|term| term.values())
                .collect::<Result<Vec<_>>>()?;
            let read = |index, operand: usize| {
                values.get(operand).map_or(0.0, |all| all[offset(&walks[operand], index) as usize])
            };
            return Term::computed(&shape, ty, |index| {
                op.apply([0, 1, 2].map(|operand| read(index, operand)))
            });
        }

        // Runs of axes along which the same operands are repeated. A node takes three: images, channels and pixels.
        let mut runs: Vec<(usize, Vec<bool>)> = Vec::new();
        for axis in (0..shape.len()).filter(|&axis| shape[axis] > 1) {
            let repeated: Vec<bool> = walks.iter().map(|walk| walk[axis].1 == 0).collect();
            match runs.last_mut() {
                Some((length, same)) if *same == repeated => *length *= shape[axis],
                _ => runs.push((shape[axis], repeated)),
            }
        }
        // Planes of a few elements are slow, too.
        if runs.len() > 3 || matches!(runs[..], [_, .., (..8, _)]) {
            let widen = |term: &&Term| {
                if term.count() == 1 { Ok((*term).clone()) } else { self.expand(term, &shape) }
            };
            let widened = operands.iter().map(widen).collect::<Result<Vec<_>>>()?;
            return self.pointwise(op, &widened.iter().collect::<Vec<_>>(), ty);
        }
        let shapes: Vec<[usize; 4]> = self.own_shapes(operands, &shape).unwrap_or_else(|| {
            let four = |operand: usize| {
                let mut sides =
                    runs.iter().rev().map(|(length, repeated)| if repeated[operand] { 1 } else { *length });
                let [pixels, channels, images] = [(); 3].map(|()| sides.next().unwrap_or(1));
                [images, channels, plane(pixels)[0], plane(pixels)[1]]
            };
            (0..operands.len()).map(four).collect()
        });
        let placed: Vec<_> = operands.iter().zip(&shapes).map(|(term, shape)| (*term, &shape[..])).collect();
        self.node(Op::Pointwise(op), &placed)?.typed(ty).reshaped(shape)
    }

    /// The shapes of images that a node takes as they stand, which lets it be fused with their producers.
    fn own_shapes(&self, operands: &[&Term], shape: &[usize]) -> Option<Vec<[usize; 4]>> {
        let stands =
            |term: &&Term| matches!(term.data, Data::Device(value) if self.graph.shape(value) == shape);
        let four = |term: &&Term| {
            let own: [usize; 4] = [&[1; 4][term.rank()..], &term.shape].concat().try_into().ok()?;
            (own[2..] == [1, 1] || own[2..] == shape[2..]).then_some(own)
        };
        (shape.len() == 4 && operands.iter().any(stands)).then(|| operands.iter().map(four).collect())?
    }
}
