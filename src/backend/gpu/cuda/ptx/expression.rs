//! Expressions, taken apart into operations on scalars.

use naga::{
    BinaryOperator, Expression, Handle, Literal, MathFunction, RelationalFunction, TypeInner, UnaryOperator,
};

use super::code::{Kind, Scalar};
use super::memory::Pointer;
use super::{Translator, Value, refuse, refuse_variant, types};
use crate::base::error::Result;

type Operand = Handle<Expression>;

impl<'a> Translator<'a> {
    pub fn emit(&mut self, handle: Operand) -> Result<()> {
        self.frame.values[handle.index()] = Some(self.evaluate(handle)?);
        Ok(())
    }

    /// As it was when it was emitted. Constants, arguments and variables' addresses never are.
    pub fn value(&mut self, handle: Operand) -> Result<Value> {
        self.frame.values[handle.index()].clone().map_or_else(|| self.evaluate(handle), Ok)
    }

    pub fn data(&mut self, handle: Operand) -> Result<Vec<Scalar>> {
        match self.value(handle)? {
            Value::Data(scalars) => Ok(scalars),
            Value::Pointer(_) => Err(refuse("a pointer as a value")),
        }
    }

    pub fn pointer(&mut self, handle: Operand) -> Result<Pointer> {
        match self.value(handle)? {
            Value::Pointer(pointer) => Ok(pointer),
            Value::Data(_) => Err(refuse("a value as a pointer")),
        }
    }

    pub fn type_of(&self, handle: Operand) -> &'a TypeInner {
        self.frame.info[handle].ty.inner_with(&self.module.types)
    }

    /// One of the module's constant expressions.
    pub fn constant(&self, handle: Operand) -> Result<Vec<Scalar>> {
        match self.module.global_expressions[handle] {
            Expression::Literal(value) => literal(value),
            Expression::Constant(named) => self.constant(self.module.constants[named].init),
            Expression::ZeroValue(ty) => self.zero(&self.module.types[ty].inner),
            Expression::Splat { size, value } => Ok(self.constant(value)?.repeat(size as usize)),
            Expression::Compose { ref components, .. } => {
                Ok(components.iter().map(|&part| self.constant(part)).collect::<Result<Vec<_>>>()?.concat())
            }
            ref other => Err(refuse_variant("constant expression", other)),
        }
    }

    fn evaluate(&mut self, handle: Operand) -> Result<Value> {
        let function = self.frame.function;
        match function.expressions[handle] {
            Expression::FunctionArgument(index) => Ok(self.frame.arguments[index as usize].clone()),
            Expression::GlobalVariable(global) => Ok(Value::Pointer(self.globals[global.index()].clone())),
            Expression::LocalVariable(local) => {
                Ok(Value::Pointer(Pointer::to_variable(self.frame.locals[local.index()])))
            }
            Expression::AccessIndex { base, index } => match (self.value(base)?, self.container(base)) {
                (base, TypeInner::Struct { members, .. }) => {
                    self.field(&base, self.member(&members, index as usize)?)
                }
                (base, ty) => self.index(&base, &ty, Scalar::unsigned(index)),
            },
            Expression::Access { base, index } => {
                let (container, index) = (self.value(base)?, self.data(index)?[0]);
                if matches!(container, Value::Data(_) | Value::Pointer(Pointer::Variable(_))) {
                    self.indices.push(index.bits());
                }
                self.index(&container, &self.container(base), index)
            }
            ref other => self.calculate(other, self.type_of(handle)).map(Value::Data),
        }
    }

    /// The type that is indexed: an expression's own, or the one that it points to.
    fn container(&self, handle: Operand) -> TypeInner {
        match *self.type_of(handle) {
            TypeInner::Pointer { base, .. } => self.module.types[base].inner.clone(),
            TypeInner::ValuePointer { size: Some(size), scalar, .. } => TypeInner::Vector { size, scalar },
            ref other => other.clone(),
        }
    }

    /// An expression that gives data of type `ty`.
    fn calculate(&mut self, expression: &Expression, ty: &TypeInner) -> Result<Vec<Scalar>> {
        match *expression {
            Expression::Literal(value) => literal(value),
            Expression::Constant(named) => self.constant(self.module.constants[named].init),
            Expression::ZeroValue(_) => self.zero(ty),
            Expression::Splat { size, value } => Ok(self.data(value)?.repeat(size as usize)),
            Expression::Compose { ref components, .. } => Ok(self.all(components)?.concat()),
            Expression::Swizzle { size, vector, pattern } => {
                let vector = self.data(vector)?;
                Ok(pattern[..size as usize].iter().map(|&component| vector[component as usize]).collect())
            }
            Expression::Load { pointer } => {
                let pointer = self.pointer(pointer)?;
                self.load(&pointer, ty)
            }
            Expression::ArrayLength(array) => match self.pointer(array)? {
                Pointer::Buffer { last, .. } => {
                    Ok(vec![self.code.binary(BinaryOperator::Add, last, Scalar::unsigned(1))])
                }
                _ => Err(refuse("the length of anything but a storage buffer")),
            },
            Expression::Unary { op: UnaryOperator::Negate, expr } => {
                self.each(&[expr], |this, x| Ok(this.code.negate(x[0])))
            }
            Expression::Unary { expr, .. } => self.each(&[expr], |this, x| Ok(this.code.not(x[0]))),
            Expression::Binary { op: BinaryOperator::Multiply, left, right }
                if self.is_matrix_product(left, right) =>
            {
                Err(refuse("a matrix product"))
            }
            Expression::Binary { op, left, right } => {
                self.each(&[left, right], |this, x| Ok(this.code.binary(op, x[0], x[1])))
            }
            Expression::Select { condition, accept, reject } => {
                self.each(&[condition, accept, reject], |this, x| Ok(this.code.select(x[0], x[1], x[2])))
            }
            Expression::As { expr, target } => {
                self.each(&[expr], |this, x| match (x[0].kind, types::kind(target)?) {
                    (Kind::Half, Kind::Float) => Ok(this.code.compute("cvt.f32.f16", Kind::Float, x)),
                    (Kind::Float, Kind::Half) => Ok(this.code.compute("cvt.rn.f16.f32", Kind::Half, x)),
                    (Kind::Half, _) | (_, Kind::Half) => {
                        Err(refuse("f16 in anything but a conversion to or from f32"))
                    }
                    (_, kind) => Ok(this.code.convert(x[0], kind)),
                })
            }
            Expression::CooperativeLoad { role, ref data, .. } => self.load_matrix(role, data),
            Expression::CooperativeMultiplyAdd { a, b, c } => {
                let operands = self.all(&[a, b, c])?;
                Ok(self.multiply_matrices(&operands[0], &operands[1], &operands[2]))
            }
            Expression::Bitcast { expr, .. } => {
                let (from, to) = (self.data(expr)?, self.zero(ty)?);
                Ok(from.iter().zip(to).map(|(scalar, zero)| scalar.cast(zero.kind)).collect())
            }
            Expression::Relational { fun, argument } => {
                let (operator, neutral) = match fun {
                    RelationalFunction::All => (BinaryOperator::And, Scalar::TRUE),
                    RelationalFunction::Any => (BinaryOperator::InclusiveOr, Scalar::known(Kind::Bool, 0)),
                    _ => return Err(refuse_variant("function", &fun)),
                };
                Ok(vec![
                    self.data(argument)?
                        .into_iter()
                        .fold(neutral, |all, one| self.code.binary(operator, all, one)),
                ])
            }
            Expression::Math { fun: MathFunction::Dot, arg, arg1: Some(other), .. } => {
                let (a, b) = (self.data(arg)?, self.data(other)?);
                Ok(vec![self.code.dot(&a, &b)])
            }
            Expression::Math { fun, arg, arg1, arg2, arg3 } => {
                let arguments: Vec<Operand> = [Some(arg), arg1, arg2, arg3].into_iter().flatten().collect();
                self.each(&arguments, |this, x| this.code.function(fun, x))
            }
            _ => Err(refuse_variant("expression", expression)),
        }
    }

    fn all(&mut self, operands: &[Operand]) -> Result<Vec<Vec<Scalar>>> {
        operands.iter().map(|&operand| self.data(operand)).collect()
    }

    /// Applies `operate` component by component. A scalar goes with every component of a vector.
    fn each(
        &mut self,
        operands: &[Operand],
        operate: impl Fn(&mut Self, &[Scalar]) -> Result<Scalar>,
    ) -> Result<Vec<Scalar>> {
        let operands = self.all(operands)?;
        let is_conversion = matches!(operands[..], [_]);
        if !is_conversion && operands.iter().flatten().any(|scalar| scalar.kind == Kind::Half) {
            return Err(refuse("arithmetic in f16"));
        }
        let component = |lane: usize| operands.iter().map(|all| all[lane % all.len()]).collect::<Vec<_>>();
        (0..operands.iter().map(Vec::len).max().unwrap_or(0))
            .map(|lane| operate(self, &component(lane)))
            .collect()
    }

    fn is_matrix_product(&self, left: Operand, right: Operand) -> bool {
        let types = [left, right].map(|operand| self.type_of(operand));
        types.iter().any(|ty| matches!(ty, TypeInner::Matrix { .. }))
            && !types.iter().any(|ty| matches!(ty, TypeInner::Scalar(_)))
    }
}

fn literal(value: Literal) -> Result<Vec<Scalar>> {
    let kind = types::kind(value.scalar())?;
    let bits = match value {
        Literal::F32(number) => number.to_bits(),
        Literal::U32(number) => number,
        Literal::I32(number) => number.cast_unsigned(),
        Literal::Bool(flag) => flag.into(),
        _ => return Err(refuse_variant("literal", &value)),
    };
    Ok(vec![Scalar::known(kind, bits)])
}
