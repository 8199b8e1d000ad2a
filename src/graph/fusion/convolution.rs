//! Merges pointwise nodes into the convolution or the pointwise node that feeds them.

use crate::base::dtype::Dtype;
use crate::graph::{Graph, Node, Value};
use crate::op::Op;
use crate::op::conv::Conv;
use crate::op::function::Function;
use crate::op::pointwise::Pointwise;

impl Graph {
    pub(super) fn fuse_pointwise(&mut self) {
        let mut uses = vec![0; self.values.len()];
        self.nodes
            .iter()
            .flat_map(|node| &node.inputs)
            .chain(&self.outputs)
            .for_each(|value| uses[value.0] += 1);
        for node in std::mem::take(&mut self.nodes) {
            let mut fused = None;
            if let Op::Pointwise(pointwise) = node.op {
                // Either side of a sum or a product may be the one that absorbs it.
                let sides =
                    if matches!(pointwise.function, Function::Add | Function::Multiply) { 2 } else { 1 };
                fused = (0..sides).filter(|&side| uses[node.inputs[side].0] == 1).find_map(|side| {
                    let position =
                        self.nodes.iter().rposition(|other| other.outputs == [node.inputs[side]])?;
                    let mut others = node.inputs.clone();
                    others.remove(side);
                    Some((position, self.merge(self.nodes[position].clone(), pointwise, &others)?))
                });
            }
            // A merged node takes the later place, where its residual is ready.
            let merged = fused.map(|(position, (op, inputs))| Node {
                op,
                inputs,
                name: self.nodes.remove(position).name,
                ..node.clone()
            });
            self.nodes.push(merged.unwrap_or(node));
        }
    }

    /// `producer` followed by `next`, whose further inputs are `others`, as one node.
    fn merge(&mut self, producer: Node, next: Pointwise, others: &[Value]) -> Option<(Op, Vec<Value>)> {
        let (mut inputs, activation) = (producer.inputs, next.activation);
        let op = match (producer.op, next.function) {
            (Op::Conv(Conv { gate: Some(_), .. }), _) => return None,
            (Op::Pointwise(op @ Pointwise { activation: Function::Identity, .. }), Function::Identity) => {
                Op::Pointwise(Pointwise { activation, ..op })
            }
            (
                Op::Conv(op @ Conv { activation: Function::Identity, residual: None, .. }),
                Function::Identity,
            ) => Op::Conv(Conv { activation, ..op }),
            (Op::Conv(op @ Conv { residual: Some(Function::Identity), .. }), Function::Identity) => {
                Op::Conv(Conv { residual: Some(activation), ..op })
            }
            (Op::Conv(op @ Conv { residual: None, transposed: false, .. }), Function::Add)
                if self.shape(others[0]) == self.shape(producer.outputs[0]) =>
            {
                inputs.push(others[0]);
                Op::Conv(Conv { residual: Some(activation), ..op })
            }
            (
                Op::Conv(op @ Conv { activation: Function::Identity, residual: None, transposed: false, .. }),
                function,
            ) => {
                [inputs[1], inputs[2]] = self.fold([inputs[1], inputs[2]], function, others)?;
                Op::Conv(Conv { activation, ..op })
            }
            (Op::DeformConv(op), function) if op.biased && activation == Function::Identity => {
                let at = op.weight_index();
                [inputs[at], inputs[at + 1]] = self.fold([inputs[at], inputs[at + 1]], function, others)?;
                Op::DeformConv(op)
            }
            _ => return None,
        };
        Some((op, inputs))
    }

    /// Folds a constant scale or shift for each channel, or both as in a batch norm, into a weight and a bias.
    fn fold(
        &mut self,
        [weight, bias]: [Value; 2],
        function: Function,
        factors: &[Value],
    ) -> Option<[Value; 2]> {
        let (shape, constant) =
            (self.shape(weight).to_vec(), |value: Value| self.values[value.0].constant.clone());
        let by_channel =
            |&factor: &Value| constant(factor).filter(|_| self.shape(factor) == [1, shape[0], 1, 1]);
        let (scale, shift) =
            match (function, &factors.iter().map(by_channel).collect::<Option<Vec<_>>>()?[..]) {
                (Function::Multiply, [scale]) => (Some(scale.clone()), None),
                (Function::Add, [shift]) => (None, Some(shift.clone())),
                (Function::MultiplyAdd, [scale, shift]) => (Some(scale.clone()), Some(shift.clone())),
                _ => return None,
            };
        let (mut weight, mut bias, depth) =
            (constant(weight)?, constant(bias)?, shape[1..].iter().product::<usize>());
        if let Some(scale) = scale {
            weight = weight.combine("*", &scale, move |index| index / depth, |a, b| a * b);
            bias = bias.combine("*", &scale, |o| o, |a, b| a * b);
        }
        if let Some(shift) = shift {
            bias = bias.combine("+", &shift, |o| o, |a, b| a + b);
        }
        Some([self.constant(&shape, Dtype::F32, weight), self.constant(&shape[..1], Dtype::F32, bias)])
    }
}
