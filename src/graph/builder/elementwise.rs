//! Arithmetic on corresponding elements, with NumPy's broadcasting.

use super::fold::FEW;
use super::{Builder, Term};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::tensor::offset;
use crate::base::values::Number;
use crate::op::Op;
use crate::op::function::Function;
use crate::op::pointwise::{Pointwise, broadcast, runs};
use crate::op::tensor_ops::TensorOp;

impl Builder {
    /// Operands of mixed kinds become floats if any is one, and otherwise integers. A result has the type of the first of that
    /// kind, or is a boolean.
    pub fn map(&mut self, function: Function, operands: &[&Term]) -> Result<Term> {
        let conditions = usize::from(function == Function::Select);
        let dtypes = || operands[conditions..].iter().map(|term| term.dtype);
        let dtype = dtypes()
            .find(|dtype| dtype.is_float())
            .or(dtypes().find(|&dtype| dtype != Dtype::Bool))
            .unwrap_or(Dtype::Bool);
        let promote =
            |(index, &term): (usize, &&Term)| match if index < conditions { Dtype::Bool } else { dtype } {
                wanted if wanted.computed() == term.dtype.computed() => {
                    Ok(Term { dtype: wanted, ..term.clone() })
                }
                wanted => self.cast(term, wanted),
            };
        let promoted = operands.iter().enumerate().map(promote).collect::<Result<Vec<_>>>()?;
        let operands: Vec<&Term> = promoted.iter().collect();
        if let Some(result) = self.decided(function, &operands)? {
            return Ok(result);
        }
        if dtype.is_float() || function.takes_integers() {
            return self.pointwise(
                function,
                &operands,
                if function.compares() { Dtype::Bool } else { dtype },
            );
        }

        let zero = &operands[0].number(0.0)?;
        match (function, &operands[..]) {
            (Function::Floor | Function::Round, &[x]) => Ok(x.clone()),
            (Function::Leaky(0.0), &[x]) => self.map(Function::Max, &[x, zero]),
            (Function::MultiplyAdd, &[a, b, c]) => {
                self.map(Function::Multiply, &[a, b]).and_then(|ab| self.map(Function::Add, &[&ab, c]))
            }
            (Function::Clip, &[x, low, high]) => {
                self.map(Function::Max, &[x, low]).and_then(|x| self.map(Function::Min, &[&x, high]))
            }
            (Function::Prelu, &[x, slope]) => {
                let (below, above) =
                    (self.map(Function::Min, &[x, zero])?, self.map(Function::Max, &[x, zero])?);
                self.map(Function::MultiplyAdd, &[&below, slope, &above])
            }
            _ => self.through_floats(operands[0], |b, x| b.map(function, &[&[x], &operands[1..]].concat())),
        }
    }

    /// Exporters write "no bound" as the largest 64-bit integer. No device holds that, but how it compares with any that a device
    /// computes is known.
    fn decided(&mut self, function: Function, operands: &[&Term]) -> Result<Option<Term>> {
        let &[a, b] = operands else { return Ok(None) };
        let (known, is_first) = if a.is_constant() { (a, true) } else { (b, false) };
        if a.is_constant() == b.is_constant() || known.dtype.is_float() || known.count() != 1 {
            return Ok(None);
        }
        let bound = known.values()?.get(0).integer();
        let is_less = is_first == (bound < 0);
        let result = match function {
            _ if i32::try_from(bound).is_ok() => return Ok(None),
            Function::Min | Function::Max => {
                if is_less == (function == Function::Min) { a } else { b }.clone()
            }
            Function::Less | Function::LessOrEqual => {
                self.cast(&Term::integer(is_less.into()), Dtype::Bool)?
            }
            Function::Equal => self.cast(&Term::integer(0), Dtype::Bool)?,
            _ => return Ok(None),
        };
        self.expand(&result, &broadcast(&[&a.shape, &b.shape])?).map(Some)
    }

    /// As `f32`. An integer that none holds is an error.
    pub fn exact_floats(&mut self, x: &Term) -> Result<Term> {
        if !x.dtype.is_float() && x.dtype.bytes() > 2 {
            self.confine(x, "the integer, which is needed as a float,", [-(1 << 24), 1 << 24])?;
        }
        self.cast(x, Dtype::F32)
    }

    /// For an operation that only floats have. Integers go there and back, or fail where that would not be exact.
    pub fn through_floats(
        &mut self,
        x: &Term,
        operation: impl FnOnce(&mut Self, &Term) -> Result<Term>,
    ) -> Result<Term> {
        if x.dtype.is_float() {
            return operation(self, x);
        }
        let result = self.exact_floats(x).and_then(|floats| operation(self, &floats))?;
        let whole = self.cast(&result, x.dtype)?;
        self.exact_floats(&whole).map(|_| whole)
    }

    /// `x * scale + shift`
    pub fn affine(&mut self, x: &Term, scale: f64, shift: f64) -> Result<Term> {
        // Adding 0 would take the sign off -0.
        let shift = if shift == 0.0 { -0.0 } else { shift };
        if x.is_double_constant() || !x.dtype.is_float() {
            return self.map(Function::MultiplyAdd, &[x, &x.number(scale)?, &x.number(shift)?]);
        }
        self.map(Function::Affine(scale as f32, shift as f32), &[x])
    }

    pub fn scale(&mut self, x: &Term, factor: f32) -> Result<Term> {
        self.affine(x, factor.into(), 0.0)
    }

    /// Each function of the result of the one before.
    pub(super) fn chain(&mut self, x: &Term, functions: &[Function]) -> Result<Term> {
        functions.iter().try_fold(x.clone(), |x, &function| self.map(function, &[&x]))
    }

    pub fn activate(&mut self, x: &Term, function: Function) -> Result<Term> {
        self.map(function, &[x])
    }

    /// An integer that `to` does not hold is an error.
    pub fn cast(&mut self, x: &Term, to: Dtype) -> Result<Term> {
        let fits = match (x.dtype.range(), to.range()) {
            (Some([least, most]), Some([low, high])) => low <= least && most <= high,
            (None, None) => x.dtype == to || to.bytes() >= x.dtype.bytes().max(4),
            _ => false,
        };
        let is_alike = x.dtype.computed() == to.computed();
        if is_alike && fits {
            return Ok(Term { dtype: to, ..x.clone() });
        }
        if self.folds(&[x], &x.shape)? {
            return self.fold_pointwise(Function::Cast(to), &[x], (&x.shape, to));
        }
        let typed = |function| Op::TensorOp(TensorOp::Typed(function));
        let mut result =
            if is_alike { x.clone() } else { self.apply(typed(Function::Cast(to.computed())), &[x])? };
        if matches!(to, Dtype::F16 | Dtype::Bf16) {
            for step in [to, Dtype::F32] {
                result = self.apply(Op::TensorOp(TensorOp::Convert(step)), &[&result])?;
            }
        }
        result.dtype = to;
        if !fits && to != Dtype::Bool {
            self.confine_to_its_type(&result)?;
        }
        Ok(result)
    }

    fn pointwise(&mut self, function: Function, operands: &[&Term], dtype: Dtype) -> Result<Term> {
        let shapes: Vec<&[usize]> = operands.iter().map(|term| &term.shape[..]).collect();
        let shape = broadcast(&shapes)?;
        if self.folds(operands, &shape)? {
            return self.fold_pointwise(function, operands, (&shape, dtype));
        }
        // With the result's axes, a factor for each channel can be fused with the convolution before it.
        let widen =
            |term: &&Term| term.reshaped([&vec![1; shape.len() - term.rank()], &term.shape[..]].concat());
        let mut operands = operands.iter().map(widen).collect::<Result<Vec<_>>>()?;
        let is_images = shape.len() == 4
            && operands.iter().all(|term| term.shape[2..] == [1, 1] || term.shape[2..] == shape[2..]);
        // Many short runs are slower than repeating an operand in memory.
        let is_slow = |runs: Vec<[usize; 3]>| {
            let [images, channels, pixels] = runs[operands.len()];
            !is_images && pixels < 8 && images * channels > FEW
        };
        if runs(&shapes, &shape).is_none_or(is_slow) {
            for term in operands.iter_mut().filter(|term| term.count() > 1) {
                *term = self.expand(term, &shape)?;
            }
        }
        let op = match dtype.is_float() && function.is_real() {
            true => Op::Pointwise(Pointwise::of(function)),
            false => Op::TensorOp(TensorOp::Typed(function)),
        };
        Ok(Term { dtype, ..self.apply(op, &operands.iter().collect::<Vec<_>>())? })
    }

    fn fold_pointwise(
        &mut self,
        function: Function,
        operands: &[&Term],
        result: (&[usize], Dtype),
    ) -> Result<Term> {
        let walks: Vec<_> =
            operands.iter().map(|term| (term.shape != result.0).then(|| term.repeated(result.0))).collect();
        self.fold(
            &function,
            operands,
            result,
            Box::new(move |values, index| {
                function.apply([0, 1, 2].map(|operand| match walks.get(operand) {
                    Some(walk) => {
                        values[operand].get(walk.as_ref().map_or(index, |walk| offset(walk, index) as usize))
                    }
                    None => Number::Integer(0),
                }))
            }),
        )
    }
}
