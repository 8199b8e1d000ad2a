//! The named benchmark cases: operators at the sizes that real networks give them, and whole networks.

use crate::api::flow::{FlowModel, FlowOptions};
use crate::base::error::{Error, Result};
use crate::base::random::Random;
use crate::base::tensor::Tensor;
use crate::graph::Graph;
use crate::import::flow::Estimator;
use crate::op::Op;
use crate::op::attention::node_inputs;
use crate::op::composite::Composite;
use crate::op::conv::Conv;
use crate::op::correlation::Correlation;
use crate::op::dcn::{Dcnv3, Packing};
use crate::op::resample::Resample2d;
use crate::op::roi_align::RoiAlign;
use crate::op::roi_pool::{DeformPsroiPool, DeformRoiPool};
use crate::op::softsplat::{Softsplat, Splatting};
use crate::op::upfirdn::Upfirdn2d;
use crate::runtime::random_graph::RandomGraph;
use crate::runtime::workload::{Workload, smooth_motion};
use crate::tools::parity::deform::DeformLayer;

/// The cases of one operator.
pub const OPERATORS: [&str; 18] = [
    "correlation-flownetc",
    "correlation-pwc",
    "resample-3",
    "resample-64",
    "channelnorm",
    "deform-64",
    "deform-256",
    "conv-256",
    "roi-align",
    "deform-attention",
    "softsplat",
    "dcnv3",
    "dcnv4",
    "deform-roi-pool",
    "deform-psroi-pool",
    "sepconv",
    "stereo-lookup",
    "upfirdn2d",
];

/// The cases of a whole estimator, with their networks and the width and height of their frames.
pub const MODELS: [(&str, Option<&str>, [usize; 2]); 10] = [
    ("builtin", None, [1024, 436]),
    ("flownet2", Some("FlowNet2"), [1024, 384]),
    ("flownet2c", Some("FlowNet2C"), [1024, 384]),
    ("pwcnet", Some("PWC-Net"), [1024, 448]),
    ("raft-small", Some("RAFT small (torchvision)"), [1024, 440]),
    ("raft-large", Some("RAFT large (torchvision)"), [1024, 440]),
    ("neuflow2", Some("NeuFlow v2"), [1024, 448]),
    ("sea-raft-s", Some("SEA-RAFT S"), [1024, 440]),
    ("sea-raft-m", Some("SEA-RAFT M"), [1024, 440]),
    ("sea-raft-l", Some("SEA-RAFT L"), [1024, 440]),
];

impl Workload {
    /// Those of [`OPERATORS`], and then of [`MODELS`].
    pub fn names() -> impl Iterator<Item = &'static str> {
        OPERATORS.into_iter().chain(MODELS.map(|(name, ..)| name))
    }

    /// One of [`OPERATORS`] or [`MODELS`]. A network has generated weights.
    pub fn named(name: &str) -> Result<Self> {
        Self::named_with(name, None, &FlowOptions::new())
    }

    /// The same, but a model has these options, and frames of `size` if there is one. An operator takes only their precision.
    pub fn named_with(name: &str, size: Option<[usize; 2]>, options: &FlowOptions) -> Result<Self> {
        if let Some(&(_, network, own_size)) = MODELS.iter().find(|(known, ..)| *known == name) {
            let model =
                FlowModel::of(network.and_then(Estimator::generated).unwrap_or_else(Estimator::builtin));
            options.warn_of_precision(&model);
            let mut workload = Self::flow(&model, size.unwrap_or(own_size), options)?;
            workload.name = name.into();
            return Ok(workload);
        }
        Self::of_operator(name).map(|workload| workload.in_precision(options.settings.precision))
    }

    fn of_operator(name: &str) -> Result<Self> {
        let random = &mut Random::new(1);
        let correlation = |random: &mut Random, shape: [usize; 4], parameters| {
            (Op::Correlation(parameters), vec![random.tensor(shape, 1.0), random.tensor(shape, 1.0)])
        };
        let resample = |random: &mut Random, shape: [usize; 4]| {
            (Op::Resample2d(Resample2d::bilinear()), vec![random.tensor(shape, 1.0), flow(shape)])
        };
        let window = Dcnv3::new([3, 3]).padding([1, 1]);
        let edvr = DeformLayer { offset_groups: 8, ..DeformLayer::new([1, 64, 128, 128], 64) };
        let (op, inputs) = match name {
            "correlation-flownetc" => correlation(random, [1, 256, 48, 128], Correlation::new(20).stride2(2)),
            "correlation-pwc" => correlation(random, [1, 32, 96, 256], Correlation::new(4)),
            "resample-3" => resample(random, [1, 3, 384, 1024]),
            "resample-64" => resample(random, [1, 64, 96, 256]),
            "channelnorm" => (Op::ChannelNorm, vec![random.tensor([1, 3, 384, 1024], 1.0)]),
            "deform-64" => edvr.convolution(random, 2.0),
            "deform-256" => DeformLayer::new([1, 256, 50, 76], 256).convolution(random, 2.0),
            "roi-align" => roi_align(random),
            "deform-attention" => attention(random)?,
            "softsplat" => {
                let (op, shape) = (Softsplat::new().mode(Splatting::Softmax), [1, 32, 256, 448]);
                let metric = random.tensor([1, 1, 256, 448], 1.0);
                (
                    Op::Composite(Composite::Softsplat(op)),
                    vec![random.tensor(shape, 1.0), flow(shape), metric],
                )
            }
            "dcnv3" => (
                Op::Composite(Composite::Dcnv3(window)),
                tensors(random, &[128, 144, 72].map(|c| [4, 56, 56, c])),
            ),
            "dcnv4" => {
                let op = Composite::Dcnv4(window, Packing::new(8));
                (Op::Composite(op), tensors(random, &[128, 216].map(|c| [4, 56, 56, c])))
            }
            "deform-roi-pool" => {
                pool(random, Composite::RoiPool(DeformRoiPool::new([7, 7]).spatial_scale(0.125)))
            }
            "deform-psroi-pool" => {
                pool(random, Composite::PsroiPool(DeformPsroiPool::new([7, 7]).spatial_scale(0.125)))
            }
            "sepconv" => (
                Op::Sepconv(None),
                tensors(random, &[[1, 3, 306, 498], [1, 51, 256, 448], [1, 51, 256, 448]]),
            ),
            "stereo-lookup" => {
                let coords = Tensor::from_fn([1, 1, 96, 312], |index| {
                    (index % 312) as f32 - 20.0 + 5.0 * random.signed()
                });
                (Op::StereoLookup(4, None), vec![random.tensor([1, 96, 312, 312], 1.0), coords])
            }
            "upfirdn2d" => {
                let inputs = vec![random.tensor([1, 128, 257, 257], 1.0), random.tensor([4, 4], 1.0)];
                (Op::Upfirdn2d(Upfirdn2d::new().pad_before([1, 1]).pad_after([1, 1])), inputs)
            }
            "conv-256" => return Self::convolution(name, [1, 256, 48, 128]),
            _ => {
                let names = Self::names().collect::<Vec<_>>();
                let error = Error::invalid(format!("there is no case named {name:?}"));
                return Err(error.with_help(format!("choose from {}", names.join(", "))));
            }
        };
        let graph = Graph::forward(op, &inputs.iter().map(Tensor::shape).collect::<Vec<_>>())?;
        Ok(Self::operator(name, graph, inputs))
    }

    /// 3x3, keeping the shape.
    pub(crate) fn convolution(name: &str, shape: [usize; 4]) -> Result<Self> {
        let random = &mut Random::new(1);
        let mut d = RandomGraph::new(random);
        let input = d.input(shape, 1.0);
        let output = d.conv(&input, Conv { padding: [1, 1], ..Conv::PLAIN }, shape[1], [3, 3])?;
        Ok(Self::operator(name, d.b.finish(&[&output])?, d.inputs))
    }
}

fn tensors(random: &mut Random, shapes: &[[usize; 4]]) -> Vec<Tensor> {
    shapes.iter().map(|&shape| random.tensor(shape, 1.0)).collect()
}

/// A smooth one, for an image of this shape.
fn flow([_, _, height, width]: [usize; 4]) -> Tensor {
    Tensor::from_fn([1, 2, height, width], |index| {
        smooth_motion(index % width, index / width % height)[index / (height * width)]
    })
}

/// On the map and the boxes of [`roi_align`].
fn pool(random: &mut Random, op: Composite) -> (Op, Vec<Tensor>) {
    (Op::Composite(op), [roi_align(random).1, tensors(random, &[[1000, 2, 7, 7]])].concat())
}

/// A detector's second stage: 1000 boxes of 64 to 224 pixels, on the level of a 1344x800 image that has stride 8.
fn roi_align(random: &mut Random) -> (Op, Vec<Tensor>) {
    let mut rois = random.tensor([1000, 5], 1.0);
    for roi in rois.as_mut_slice().as_chunks_mut().0 {
        let [_, x, y, width, height] = *roi;
        let (x, y) = (560.0 * (1.0 + x), 288.0 * (1.0 + y));
        *roi = [0.0, x, y, x + 144.0 + 80.0 * width, y + 144.0 + 80.0 * height];
    }
    let op = RoiAlign::new([7, 7]).spatial_scale(0.125).sampling_ratio(2).aligned(true);
    (Op::RoiAlign(op), vec![random.tensor([1, 256, 100, 168], 1.0), rois])
}

/// An encoder layer of Deformable DETR at 800x608: each position looks up to 4 pixels around its own on each level.
fn attention(random: &mut Random) -> Result<(Op, Vec<Tensor>)> {
    const LEVELS: [[usize; 2]; 4] = [[76, 100], [38, 50], [19, 25], [10, 13]];
    let centre = |index: usize, side: usize| (index as f32 + 0.5) / side as f32;
    let level = |[h, w]: [usize; 2]| (0..h * w).map(move |at| [centre(at % w, w), centre(at / w, h)]);
    let centres: Vec<_> = LEVELS.into_iter().flat_map(level).collect();
    let (value, points) = ([1, centres.len(), 8, 32], [1, centres.len(), 8, 4, 4]);
    let locations = Tensor::from_fn([&points[..], &[2]].concat(), |index| {
        centres[index / 256][index % 2] + 4.0 * random.signed() / LEVELS[index / 8 % 4][1 - index % 2] as f32
    });
    let (value, weights) = (random.tensor(value, 1.0), random.tensor(points, 1.0));
    Ok((Op::DeformAttention, node_inputs(&LEVELS, [value, locations, weights])?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_result_is_noticed() {
        let limits = crate::DeviceOptions::new().limits();
        for name in ["channelnorm", "raft-small", "builtin"] {
            let workload = Workload::named_with(name, Some([64, 64]), &FlowOptions::new()).unwrap();
            let right = workload.on_cpu(limits).unwrap().swap_remove(0).into_vec();
            assert!(workload.check(std::slice::from_ref(&right), limits).is_ok(), "{name}");
            let scaled = right.iter().map(|value| 1.02 * value).collect();
            for wrong in [scaled, [&[f32::NAN], &right[1..]].concat(), right[1..].to_vec()] {
                assert!(workload.check(&[wrong], limits).is_err(), "{name}");
            }
        }
    }
}
