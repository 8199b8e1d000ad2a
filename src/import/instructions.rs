//! A graph that another language builds one instruction at a time, as the Python package does from PyTorch's graphs.

use serde::Deserialize;

use crate::base::array::Array;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::graph::Graph;
use crate::graph::builder::{Builder, Table, Term};
use crate::op::conv::Conv;
use crate::op::function::Function;
use crate::op::tensor_ops::{Reduction, TensorOp};
use crate::op::weight_gradient::WeightGradient;
use crate::op::{Op, named};

/// Each is a method of the [`Builder`] or an [`Op`], and takes its operands.
#[derive(Deserialize)]
enum Instruction {
    Input(Vec<usize>, Dtype),
    Map(Function),
    Cast(Dtype),
    Reshape(Vec<usize>),
    Walk(usize, Vec<(usize, isize)>),
    Concat(usize),
    Reduce(Vec<usize>, Reduction),
    RunningSum(usize),
    MatMul,
    Moments(f32),
    Taps {
        tables: Vec<(usize, Rows)>,
        max: bool,
    },
    /// The second operand is the fill.
    Pick(Vec<(usize, Vec<Option<usize>>)>),
    Gather,
    Scatter(Option<Reduction>),
    Conv {
        stride: Pair,
        padding: Pair,
        overhang: [isize; 2],
        dilation: Pair,
        groups: usize,
        transposed: bool,
    },
    WeightGradient {
        kernel: Pair,
        stride: Pair,
        dilation: Pair,
        groups: usize,
    },
    /// An operator's name and parameters.
    Declared(String, String),
    /// The same, and the operands whose gradients are wanted. The last operand is the output's.
    Gradients(String, String, Vec<usize>),
}

type Pair = [usize; 2];
/// Those of a [`Table`].
type Rows = Vec<Vec<(usize, f64)>>;

/// A graph that is being built. Its terms are known by their numbers.
#[derive(Default)]
pub struct Draft {
    builder: Builder,
    terms: Vec<Term>,
}

impl Draft {
    /// Applies an instruction, which is JSON, and gives each result's number and shape.
    pub fn apply(&mut self, instruction: &str, operands: &[usize]) -> Result<Vec<(usize, Vec<usize>)>> {
        let instruction =
            serde_json::from_str(instruction).map_err(|error| Error::invalid(error.to_string()))?;
        let operands: Vec<_> = operands.iter().map(|&number| &self.terms[number]).collect();
        let results = follow(&mut self.builder, instruction, &operands)?;
        Ok(results.into_iter().map(|term| self.add(term)).collect())
    }

    /// Copies the values.
    pub fn constant(&mut self, array: &Array<'_>) -> Result<usize> {
        let (values, name) = (array.values.to_owned()?, format!("constant {}", self.terms.len()));
        let term = match values.dtype() {
            // What is folded from a weight is then computed only when a plan needs it.
            Dtype::F32 if values.len() > 1 => {
                Term::stored(array.shape(), Dtype::F32, &name, move || values.to_owned())
            }
            dtype => Term::known(array.shape(), dtype, values),
        };
        Ok(self.add(term).0)
    }

    fn add(&mut self, term: Term) -> (usize, Vec<usize>) {
        let shape = term.shape.clone();
        self.terms.push(term);
        (self.terms.len() - 1, shape)
    }

    /// The graph gives every one of the outputs, the constant ones too.
    pub(crate) fn finish(mut self, outputs: &[usize]) -> Result<Graph> {
        let computed = |&number: &usize| match &self.terms[number] {
            term if !term.is_constant() => Ok(term.clone()),
            term if term.dtype.is_float() => self
                .builder
                .apply(Op::Pointwise(crate::op::pointwise::Pointwise::of(Function::Identity)), &[term]),
            term => self.builder.apply(Op::TensorOp(TensorOp::Typed(Function::Identity)), &[term]),
        };
        let outputs = outputs.iter().map(computed).collect::<Result<Vec<_>>>()?;
        self.builder.finish(&outputs.iter().collect::<Vec<_>>())
    }
}

fn follow(b: &mut Builder, instruction: Instruction, operands: &[&Term]) -> Result<Vec<Term>> {
    let declared = |name: &str, parameters: &str| {
        let (schema, given) = (named::find(name)?, named::parse(parameters)?);
        schema.op(given.clone(), |index| given.get(schema.inputs[index].0).is_some_and(|flag| flag == true))
    };
    let result = match (instruction, operands) {
        (Instruction::Input(shape, dtype), []) => b.stored_input(&shape, dtype, dtype.computed()),
        (Instruction::Map(function), _) if operands.len() == function.arity() => b.map(function, operands),
        (Instruction::Cast(dtype), [x]) => b.cast(x, dtype),
        (Instruction::Reshape(shape), [x]) => x.reshaped(shape),
        (Instruction::Walk(start, axes), [x]) => b.walk(x, start, &axes),
        (Instruction::Concat(axis), [_, ..]) => b.concat(operands, axis),
        (Instruction::Reduce(axes, reduction), [x]) => b.reduce(x, &axes, reduction),
        (Instruction::RunningSum(axis), [x]) => b.running_sum(x, axis),
        (Instruction::MatMul, [x, y]) => b.matmul(x, y),
        (Instruction::Moments(epsilon), [_]) => return b.results(Op::Moments(epsilon), operands),
        (Instruction::Taps { tables, max }, [x]) => {
            let table = |(axis, rows): (usize, Rows)| {
                let most = rows.iter().map(Vec::len).max().unwrap_or(0);
                Ok((axis, Table::new(rows.len(), most, &mut |index| rows[index].clone())?))
            };
            b.taps(x, tables.into_iter().map(table).collect::<Result<_>>()?, max, 0.0)
        }
        (Instruction::Pick(axes), [x, fill]) => b.pick(x, axes, fill),
        (Instruction::Gather, [data, indices]) => {
            b.check_indices(indices, data.shape[1]).and_then(|()| b.gather(data, indices))
        }
        (Instruction::Scatter(reduction), &[data, indices, updates]) => b
            .check_indices(indices, data.shape[1])
            .and_then(|()| b.scatter([data, indices, updates], reduction)),
        (Instruction::Conv { stride, padding, overhang, dilation, groups, transposed }, _) => b.apply(
            Op::Conv(Conv { stride, padding, overhang, dilation, groups, transposed, ..Conv::PLAIN }),
            operands,
        ),
        (Instruction::WeightGradient { kernel, stride, dilation, groups }, [x, given]) => {
            b.weight_gradient(WeightGradient { kernel, stride, dilation, groups, parts: 1 }, x, given)
        }
        (Instruction::Declared(name, parameters), _) => {
            return b.declared(declared(&name, &parameters)?, operands);
        }
        (Instruction::Gradients(name, parameters, wanted), [inputs @ .., given]) => {
            return b.declared_gradients(declared(&name, &parameters)?, inputs, given, &wanted);
        }
        _ => Err(Error::invalid(format!("the instruction does not take {} operands", operands.len()))),
    };
    Ok(vec![result?])
}
