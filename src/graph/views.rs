//! Makes joining, reshaping and slicing free: the parts lie in the whole's memory, so that producers write straight into it.

use super::{Graph, Node, Value};
use crate::base::dtype::Dtype;
use crate::op::Op;
use crate::op::function::Function;
use crate::op::pointwise::Pointwise;
use crate::op::tensor_ops::TensorOp;

impl Graph {
    /// Leaves no [`Op::Concat`] or [`Op::View`]. What cannot share memory is copied.
    pub fn make_views(&mut self) {
        for node in std::mem::take(&mut self.nodes) {
            let (input, output) = (node.inputs[0], node.outputs[0]);
            match node.op {
                Op::Concat(axis) => self.join(&node, self.shape(output)[..axis].iter().product()),
                Op::View(start) if self.outputs.contains(&output) => {
                    self.copy(&node, [(input, start), (output, 0)], self.words(output))
                }
                Op::View(start) => self.values[output.0].within = Some((input, start)),
                _ => self.nodes.push(node),
            }
        }
    }

    /// Each part has so many runs in the whole.
    fn join(&mut self, node: &Node, runs: usize) {
        let (whole, mut start) = (node.outputs[0], 0);
        for &part in &node.inputs {
            let length = self.words(part) / runs;
            if runs > 1 || !self.try_place(part, whole, start) {
                for run in 0..runs {
                    self.copy(
                        node,
                        [(part, run * length), (whole, run * self.words(whole) / runs + start)],
                        length,
                    );
                }
            }
            start += length;
        }
    }

    /// Puts `part` into `whole` from `start` on, unless it already has another place.
    fn try_place(&mut self, part: Value, whole: Value, start: usize) -> bool {
        let (root, offset) = self.root(whole);
        if self.root(part) == (root, offset + start) {
            return true;
        }
        // Another shape of a value takes that value along.
        let part =
            Some(self.root(part).0).filter(|&root| self.words(root) == self.words(part)).unwrap_or(part);
        let external = [&self.inputs, &self.outputs, &self.kept].iter().any(|values| values.contains(&part));
        // A few positions must not keep all features that they are joined with in f32.
        let is_finer = self.values[part.0].is_precise && !self.values[whole.0].is_precise;
        let info = &mut self.values[part.0];
        let free = !external && !is_finer && info.constant.is_none() && info.within.is_none();
        if free {
            info.within = Some((whole, start));
        }
        free
    }

    /// From the first to the second, each given as a value and where in it.
    fn copy(&mut self, node: &Node, ends: [(Value, usize); 2], length: usize) {
        let dtype = self.dtype(ends[0].0);
        let [from, to] = ends.map(|end| {
            let view = self.value(vec![length], dtype);
            self.values[view.0].within = Some(end);
            vec![view]
        });
        let op = match dtype {
            Dtype::F32 => Op::Pointwise(Pointwise::of(Function::Identity)),
            _ => Op::TensorOp(TensorOp::Typed(Function::Identity)),
        };
        self.nodes.push(Node { op, inputs: from, outputs: to, layer: 0, name: node.name.clone() });
    }

    /// The value that owns `value`'s memory, and how many words into it `value` starts.
    pub fn root(&self, mut value: Value) -> (Value, usize) {
        let mut start = 0;
        while let Some((whole, offset)) = self.values[value.0].within {
            (value, start) = (whole, start + offset);
        }
        (value, start)
    }
}
