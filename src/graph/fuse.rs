//! Merges pointwise nodes into the nodes that feed them, which saves their trips through memory.

use super::{Graph, Node, Value};
use crate::base::dtype::Dtype;
use crate::op::Op;
use crate::op::conv::Conv;
use crate::op::function::Function;
use crate::op::pointwise::Pointwise;

impl Graph {
    pub(super) fn fuse(&mut self) {
        let mut uses = vec![0; self.values.len()];
        self.nodes
            .iter()
            .flat_map(|node| &node.inputs)
            .chain(&self.outputs)
            .for_each(|value| uses[value.0] += 1);
        for node in std::mem::take(&mut self.nodes) {
            let mut fused = None;
            if let Op::Pointwise(pointwise) = node.op {
                // Either side of a sum may be the one that absorbs it.
                let sides = if pointwise.function == Function::Add { 2 } else { 1 };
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
                Function::MultiplyAdd,
            ) => {
                [inputs[1], inputs[2]] = self.fold([inputs[1], inputs[2]], [others[0], others[1]])?;
                Op::Conv(Conv { activation, ..op })
            }
            (Op::DeformConv(op), Function::MultiplyAdd) if op.biased && activation == Function::Identity => {
                let at = op.weight_index();
                [inputs[at], inputs[at + 1]] =
                    self.fold([inputs[at], inputs[at + 1]], [others[0], others[1]])?;
                Op::DeformConv(op)
            }
            _ => return None,
        };
        Some((op, inputs))
    }

    /// Folds a constant scale and shift for each channel, such as a batch norm's, into a weight and a bias.
    fn fold(&mut self, [weight, bias]: [Value; 2], factors: [Value; 2]) -> Option<[Value; 2]> {
        let shape = self.shape(weight).to_vec();
        if factors.iter().any(|&factor| self.shape(factor) != [1, shape[0], 1, 1]) {
            return None;
        }
        let [weight, bias, scale, shift] =
            [weight, bias, factors[0], factors[1]].map(|value| self.values[value.0].constant.clone());
        let (scale, depth): (_, usize) = (scale?, shape[1..].iter().product());
        let weight = weight?.combine("*", &scale, move |index| index / depth, |a, b| a * b);
        let bias = bias?.combine("*", &scale, |o| o, |a, b| a * b).combine("+", &shift?, |o| o, |a, b| a + b);
        Some([self.constant(&shape, Dtype::F32, weight), self.constant(&shape[..1], Dtype::F32, bias)])
    }
}
