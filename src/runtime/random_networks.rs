//! A test of the CPU's layers whose channels are last, and of the pass that finds them: short random networks against the reference.

use std::collections::BTreeSet;

use super::random_graph::RandomGraph;
use crate::backend::Engine;
use crate::backend::cpu::Cpu;
use crate::base::error::Result;
use crate::base::random::Random;
use crate::graph::builder::{ResizeMode, Table, Term};
use crate::op::Op;
use crate::op::conv::Conv;
use crate::op::deform::{Deform, DeformConv};
use crate::op::function::Function::{self, *};
use crate::op::tensor_ops::Reduction;

struct Network<'a> {
    d: RandomGraph<'a>,
    dice: Random,
}

impl Network<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[(self.dice.signed().abs() * 1e4) as usize % choices.len()]
    }

    fn activation(&mut self) -> Function {
        self.pick(&[
            Identity,
            Identity,
            Leaky(0.0),
            Leaky(0.0),
            Leaky(0.2),
            Capped(0.7),
            Swish(1.0),
            Gelu,
            HardSwish,
        ])
    }

    fn activated(&mut self, x: &Term) -> Result<Term> {
        let activation = self.activation();
        self.d.b.activate(x, activation)
    }

    /// It keeps the size at stride 1.
    fn conv(&mut self, x: &Term, groups: usize, outputs: usize, stride: usize) -> Result<Term> {
        let sides: &[usize] = if groups == x.channels() { &[1, 3, 3, 4, 5, 7] } else { &[1, 1, 1, 2, 3, 3] };
        let (side, other, dilation) = (self.pick(sides), self.pick(sides), self.pick(&[1, 1, 1, 1, 2]));
        let kernel = [self.pick(&[side, side, other]), side];
        let reach = kernel.map(|side| (side - 1) * dilation);
        let (padding, overhang) = (reach.map(|reach| reach / 2), reach.map(|reach| reach as isize % 2));
        let op =
            Conv { stride: [stride; 2], padding, overhang, dilation: [dilation; 2], groups, ..Conv::PLAIN };
        let y = self.d.conv(x, op, outputs, kernel)?;
        self.activated(&y)
    }

    fn layer(&mut self, x: &Term) -> Result<Term> {
        let (&[n, c, h, w], stride) = (&x.shape[..], self.pick(&[1, 1, 2, 3])) else { unreachable!() };
        let (outputs, halves) = (self.pick(&[16, 18, 32, 40, 72]), 2 - c % 2);
        match self.pick(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]) {
            0 => self.conv(x, 1, outputs, stride),
            1 => self.conv(x, halves, outputs, stride),
            2 => self.conv(x, c, c, stride),
            3 => {
                let groups = self.pick(&[1, c]);
                let y = self.conv(x, groups, c, 1)?;
                let sum = self.d.b.map(Add, &[&y, x])?;
                self.activated(&sum)
            }
            // Squeeze and excitation, and a gate for each pixel.
            4 => {
                let axes = self.pick(&[&[2, 3][..], &[1]]);
                let largest = self.d.b.reduce(x, axes, Reduction::Max)?;
                let gate = self.conv(&largest, 1, largest.channels(), 1)?;
                self.d.b.map(Multiply, &[x, &gate])
            }
            5 => {
                let (y, count) = (self.conv(x, 1, outputs, 1)?, self.pick(&[2, 2, 7]));
                let joined = self.d.b.join(&[x, &y].repeat(4)[..count])?;
                self.d.b.slice(&joined, 3..c + outputs - 1)
            }
            6 => {
                let mode = self.pick(&[ResizeMode::Edges, ResizeMode::Nearest, ResizeMode::Window([-1, 1])]);
                self.d.b.resize(x, [h + 2, w + 1], mode)
            }
            7 => {
                let table = |axis: usize, size: usize| {
                    let mut window =
                        |at: usize| (2 * at..size.min(2 * at + 3)).map(|tap| (tap, 1.0)).collect();
                    Table::new(size.div_ceil(2), 3, &mut window).map(|table| (axis, table))
                };
                self.d.b.taps(x, vec![table(2, h)?, table(3, w)?], true, 0.0)
            }
            8 => {
                let (groups, sets) = (self.pick(&[1, halves]), self.pick(&[1, halves]));
                let (offset, mask) =
                    (self.d.input([n, 18 * sets, h, w], 2.5), self.d.input([n, 9 * sets, h, w], 1.0));
                let (weight, bias) =
                    (self.d.weight(&[outputs, c / groups, 3, 3], 0.2), self.d.weight(&[outputs], 1.0));
                let op = DeformConv {
                    taps: Deform { padding: [1, 1], ..Deform::new() },
                    masked: true,
                    biased: true,
                };
                let y = self.d.b.apply(Op::DeformConv(op), &[x, &offset, &mask, &weight, &bias])?;
                self.activated(&y)
            }
            // As in ConvNeXt.
            9 => {
                let (last, weight) = (self.d.b.transpose(x, &[0, 2, 3, 1])?, self.d.weight(&[c, c], 0.3));
                let (mixed, scale) = (self.d.b.matmul(&last, &weight)?, self.d.weight(&[c, 1, 1], 1.0));
                let planar = self.d.b.transpose(&mixed, &[0, 3, 1, 2])?;
                let scaled = self.d.b.map(Multiply, &[&planar, &scale])?;
                self.d.b.map(Add, &[&scaled, x])
            }
            10 => {
                let shape = [n, c, h, w].map(|side| self.pick(&[1, side]));
                let other = self.d.input(shape, 1.0);
                self.d.b.map(Subtract, &[&other, x])
            }
            // Another shape of the same memory is another image.
            _ => x.reshaped(self.pick(&[[n, c, w, h], [1, n * c, h, w], [n * h, c, 1, w]])),
        }
    }
}

#[test]
fn networks_match_the_reference_with_their_channels_last() {
    let (cpu, mut seen, mut failures) = (Cpu::open(Some(3)).unwrap(), BTreeSet::new(), Vec::new());
    for seed in 0..100 {
        let random = &mut Random::new(seed);
        let mut network = Network { d: RandomGraph::new(random), dice: Random::new(!seed) };
        network.d.has_weights_as_inputs = seed % 8 == 0;
        let shape = network.pick(&[[1, 3, 13, 17], [2, 5, 7, 9], [1, 20, 3, 16], [1, 600, 2, 3]]);
        let input = network.d.input(shape, 1.0);
        let channels = if shape[1] > 100 { 280 } else { network.pick(&[16, 24, 48]) };
        let mut values = vec![network.conv(&input, 1, channels, 1).unwrap()];
        for _ in 0..3 {
            values.push(network.layer(&values[values.len() - 1]).unwrap());
        }
        let outputs: Vec<_> = values.iter().rev().step_by(network.pick(&[2, 4, 4])).collect();
        let case = network.d.case("", &outputs).unwrap();
        for node in cpu.layers(&case.graph).nodes.iter().filter(|node| matches!(node.op, Op::ChannelsLast(_)))
        {
            seen.insert(node.op.name());
        }
        for variant in cpu.variants(&case.graph) {
            let failure = case.run(&cpu, Some(&variant), u64::MAX).unwrap().failure;
            failures.extend(failure.map(|failure| format!("seed {seed}, {variant}: {failure}")));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
    assert_eq!(Vec::from_iter(seen), ["concat", "conv", "deform_conv", "taps"]);
}
