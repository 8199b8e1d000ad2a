//! Makes joining and slicing channels free: the parts become views into the whole, so that producers write
//! straight into it.

use super::{Graph, Node, Value};
use crate::op::Op;
use crate::op::layout::Layout;
use crate::op::pointwise::{Activation, Function, Pointwise};

impl Graph {
    /// Leaves no [`Op::Concat`], [`Op::Slice`] or [`Op::Reshape`]. What cannot be a view is copied, image by image.
    pub(super) fn make_views(&mut self) {
        for node in std::mem::take(&mut self.nodes) {
            match node.op {
                Op::Concat => {
                    let mut start = 0;
                    for &part in &node.inputs {
                        if !self.try_place(part, node.outputs[0], start) {
                            self.copy([(part, 0), (node.outputs[0], start)], self.channels(part));
                        }
                        start += self.channels(part);
                    }
                }
                Op::Slice { start, end } => {
                    if !self.try_place(node.outputs[0], node.inputs[0], start) {
                        self.copy([(node.inputs[0], start), (node.outputs[0], 0)], end - start);
                    }
                }
                Op::Reshape(_) => {
                    assert!(!self.outputs.contains(&node.outputs[0]), "an output needs no other shape");
                    self.values[node.outputs[0].0].within = Some((node.inputs[0], 0));
                }
                _ => self.nodes.push(node),
            }
        }
    }

    /// Makes `part` a view of `whole`'s channels from `start` on, unless it already has a place.
    fn try_place(&mut self, part: Value, whole: Value, start: usize) -> bool {
        let [height, width] = self.size(whole);
        let contiguous = self.shape(part)[0] == 1;
        // Another shape of a value takes that value along.
        let part =
            Some(self.root(part).0).filter(|&root| self.words(root) == self.words(part)).unwrap_or(part);
        let external = self.inputs.contains(&part) || self.outputs.contains(&part);
        let info = &mut self.values[part.0];
        let free = contiguous && !external && info.constant.is_none() && info.within.is_none();
        if free {
            info.within = Some((whole, start * height * width));
        }
        free
    }

    /// From the first to the second, each given as a value and its first channel.
    fn copy(&mut self, ends: [(Value, usize); 2], channels: usize) {
        let [height, width] = self.size(ends[0].0);
        for n in 0..self.shape(ends[0].0)[0] {
            let [from, to] = ends.map(|(whole, start)| {
                let view = self.value(vec![1, channels, height, width], Layout::RowMajor);
                self.values[view.0].within =
                    Some((whole, (n * self.channels(whole) + start) * height * width));
                view
            });
            let op = Op::Pointwise(Pointwise { function: Function::Copy, activation: Activation::None });
            self.nodes.push(Node { op, inputs: vec![from], outputs: vec![to], layer: 0, name: None });
        }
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
