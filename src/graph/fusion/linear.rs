//! A matrix product with the bias, the activation, the scale and the residual that follow it.

use super::matcher::{Matcher, either_way};
use crate::base::dtype::Dtype;
use crate::graph::{Node, Value};
use crate::op::Op;
use crate::op::function::Function::{self, Identity};
use crate::op::fused::{Epilogue, Fused};
use crate::op::pointwise::Pointwise;
use crate::op::tensor_ops::TensorOp;

pub(super) fn find(m: &mut Matcher<'_>, node: &Node) -> Option<(Op, Vec<Value>)> {
    let Op::Pointwise(Pointwise { function, activation }) = node.op else { return None };
    let pairs: Vec<_> =
        if function == Identity { vec![[node.inputs[0]; 2]] } else { either_way(node).collect() };
    pairs.into_iter().find_map(|[result, other]| {
        let product = m.sole_producer(result).filter(|_| m.count(result) == m.count(node.outputs[0]))?;
        let (mut inputs, before) = match product.op {
            Op::TensorOp(TensorOp::MatMul) if m.graph.shape(product.inputs[1])[0] == 1 => {
                (product.inputs.clone(), Epilogue::NONE)
            }
            Op::Fused(Fused::Linear(epilogue)) => (product.inputs.clone(), epilogue),
            _ => return None,
        };
        let columns = m.graph.shape(inputs[1])[2];
        let (vector, has_bias) = (m.per_column(node, other, columns), inputs.len() > 2);
        let bias = if has_bias { inputs[2] } else { m.graph.zeros(columns) };
        inputs.resize(inputs.len().max(3), bias);
        let epilogue = match (function, before, vector) {
            (Identity, Epilogue::NONE, _) => Epilogue { activation, ..before },
            (Identity, Epilogue { residual: Some(Identity), .. }, _) => {
                Epilogue { residual: Some(activation), ..before }
            }
            (Function::Add, Epilogue::NONE, Some(bias)) if !has_bias => {
                inputs[2] = bias;
                Epilogue { activation, ..before }
            }
            (Function::Add, Epilogue { residual: None, .. }, _) if m.count(other) == m.count(result) => {
                inputs.push(other);
                Epilogue { residual: Some(activation), ..before }
            }
            (Function::Multiply, Epilogue::NONE, Some(scale)) => {
                let [weight, bias, scale] =
                    [inputs[1], bias, scale].map(|value| m.graph.values[m.source(value).0].constant.clone());
                let (scale, shape) = (scale?, m.graph.shape(inputs[1]).to_vec());
                let [weight, bias] = [weight?, bias?].map(|own| {
                    own.combine("* by column", &scale, move |index| index % columns, |a, b| a * b)
                });
                [inputs[1], inputs[2]] = [
                    m.graph.constant(&shape, Dtype::F32, weight),
                    m.graph.constant(&[columns], Dtype::F32, bias),
                ];
                Epilogue { activation, ..before }
            }
            _ => return None,
        };
        Some((Op::Fused(Fused::Linear(epilogue)), inputs))
    })
}
