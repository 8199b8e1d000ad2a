//! Random inputs for the deformable operators.

use crate::base::random::Random;
use crate::base::tensor::Tensor;
use crate::op::Op;
use crate::op::deform::{Deform, DeformConv, DeformSample};

/// The sizes of a deformable layer, from which its inputs follow.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are the operator's own terms")]
pub struct DeformLayer {
    pub input: [usize; 4],
    pub outputs: usize,
    pub kernel: [usize; 2],
    pub taps: Deform,
    pub groups: usize,
    pub offset_groups: usize,
    pub masked: bool,
    pub biased: bool,
}

impl DeformLayer {
    /// A 3 x 3 convolution that keeps the size, with a mask and a bias.
    pub fn new(input: [usize; 4], outputs: usize) -> Self {
        let taps = Deform::new().padding([1, 1]);
        Self { input, outputs, kernel: [3, 3], taps, groups: 1, offset_groups: 1, masked: true, biased: true }
    }

    /// The sampling alone, with offsets of up to `reach`. The kernel must fit the padded input.
    pub fn sampling(&self, random: &mut Random, reach: f32) -> (Op, Vec<Tensor>) {
        let Deform { stride, padding, dilation } = self.taps;
        let [height, width] = [0, 1].map(|axis| {
            (self.input[2 + axis] + 2 * padding[axis] - dilation[axis] * (self.kernel[axis] - 1) - 1)
                / stride[axis]
                + 1
        });
        let (n, moved) = (self.input[0], self.offset_groups * self.kernel[0] * self.kernel[1]);
        let mut inputs =
            vec![random.tensor(self.input, 1.0), random.motion([n, 2 * moved, height, width], reach)];
        inputs.extend(self.masked.then(|| random.tensor([n, moved, height, width], 1.0)));
        (Op::DeformSample(DeformSample { taps: self.taps, kernel: self.kernel, masked: self.masked }), inputs)
    }

    /// The whole convolution.
    pub fn convolution(&self, random: &mut Random, reach: f32) -> (Op, Vec<Tensor>) {
        let (_, mut inputs) = self.sampling(random, reach);
        inputs.push(
            random.tensor([self.outputs, self.input[1] / self.groups, self.kernel[0], self.kernel[1]], 1.0),
        );
        inputs.extend(self.biased.then(|| random.tensor([self.outputs], 1.0)));
        (Op::DeformConv(DeformConv { taps: self.taps, masked: self.masked, biased: self.biased }), inputs)
    }
}
