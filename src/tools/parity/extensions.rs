//! Cases of forward warping, DCNv3 and DCNv4, deformable RoI pooling, the two filters, and the stereo lookup.

use crate::base::error::Result;
use crate::base::random::Random;
use crate::base::tensor::Tensor;
use crate::op::Op;
use crate::op::composite::Composite;
use crate::op::dcn::{Dcnv3, Packing};
use crate::op::roi_pool::{DeformPsroiPool, DeformRoiPool};
use crate::op::softsplat::{Epsilon, Softsplat, Splatting};
use crate::op::upfirdn::Upfirdn2d;
use crate::runtime::case::Case;

const WILD: [f32; 5] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e30, -3e9];

/// With each of [`WILD`] at every so many places.
fn wild(mut tensor: Tensor, step: usize) -> Tensor {
    tensor.as_mut_slice().iter_mut().step_by(step).zip(WILD).for_each(|(value, wild)| *value = wild);
    tensor
}

pub(super) fn splats(random: &mut Random) -> Result<Vec<Case>> {
    let with =
        |mode, epsilon| Op::Composite(Composite::Softsplat(Softsplat::new().mode(mode).epsilon(epsilon)));
    let rows = [
        ("sum-ragged-batch", [2, 3, 9, 21], Splatting::Sum, Epsilon::Add),
        ("sum-many-channels", [1, 11, 5, 7], Splatting::Sum, Epsilon::Add),
        ("average-with-holes", [1, 2, 9, 13], Splatting::Average, Epsilon::Zero),
        ("linear-clipped", [2, 1, 7, 10], Splatting::Linear, Epsilon::Clip),
        ("softmax", [2, 9, 6, 11], Splatting::Softmax, Epsilon::Add),
    ];
    let case = |(name, shape @ [n, _, h, w], mode, epsilon): (&str, [usize; 4], _, _)| {
        // A pixel that gets only a sliver has a gradient that magnifies rounding, so these are eighths of a pixel.
        let flow = Tensor::from_fn([n, 2, h, w], |_| (24.0 * random.signed()).round() / 8.0);
        let metric = Tensor::from_fn([n, 1, h, w], |_| 1.5 + random.signed());
        let mut inputs = vec![random.tensor(shape, 1.0), wild(flow, 11)];
        inputs.extend(matches!(mode, Splatting::Linear | Splatting::Softmax).then_some(metric));
        Case::new(name, with(mode, epsilon), inputs)
    };
    let mut cases = rows.into_iter().map(case).collect::<Result<Vec<_>>>()?;
    for (name, channels) in [("nan-that-goes-nowhere", 1), ("nan-that-goes-nowhere-in-many-channels", 9)] {
        let input = Tensor::from_fn([1, channels, 2, 3], |index| if index % 6 == 4 { f32::NAN } else { 1.0 });
        let flow = Tensor::from_fn([1, 2, 2, 3], |index| if index % 6 == 4 { f32::NAN } else { 0.25 });
        cases.push(Case::new(name, with(Splatting::Sum, Epsilon::Add), vec![input, flow])?.forward_only());
    }
    Ok(cases)
}

pub(super) fn windows(random: &mut Random) -> Result<Vec<Case>> {
    let usual = Dcnv3::new([3, 3]).padding([1, 1]);
    let uneven = Dcnv3::new([2, 3]).stride([2, 1]).padding([0, 2]).dilation([3, 2]).offset_scale(2.0);
    let rows = [
        ("intern-image", usual, [2, 6, 7, 32], [6, 7], 2),
        ("uneven-ragged", uneven, [1, 9, 8, 15], [3, 8], 3),
        ("no-centre-wide-group", usual.remove_center(true).offset_scale(0.5), [1, 4, 5, 70], [4, 5], 1),
    ];
    let mut cases = Vec::new();
    for (name, op, shape, [h, w], groups) in rows {
        let (input, all) = (random.tensor(shape, 1.0), groups * op.taps());
        let (offset, mask) =
            (random.motion([shape[0], h, w, 2 * all], 2.0), random.tensor([shape[0], h, w, all], 1.0));
        cases.push(Case::new(name, Op::Composite(Composite::Dcnv3(op)), vec![input.clone(), offset, mask])?);
        let packed = random.motion([shape[0], h, w, (3 * all).next_multiple_of(8)], 2.0);
        let op = Composite::Dcnv4(op, Packing::new(groups).softmax(groups == 3));
        cases.push(Case::new(name, Op::Composite(op), vec![input, packed])?);
    }
    Ok(cases)
}

pub(super) fn pools(random: &mut Random) -> Result<Vec<Case>> {
    // Inside, across two edges, tiny, turned over, outside, and far larger than the image.
    let boxes = [
        [0.0, 2.3, 1.7, 17.1, 13.4],
        [1.0, -5.2, 9.5, 11.3, 27.9],
        [1.0, 6.1, 6.2, 6.4, 6.3],
        [0.0, 15.3, 12.1, 3.2, 4.9],
        [0.0, 70.0, 3.0, 90.0, 9.0],
        [1.0, -61.7, -50.3, 80.9, 77.1],
    ];
    let plain = DeformRoiPool::new([3, 2]).spatial_scale(0.5);
    let sensitive = DeformPsroiPool::new([4, 4]).spatial_scale(0.5).samples(2);
    let rows = [
        ("adaptive", Composite::RoiPool(plain), 37, Some([2, 3, 2])),
        ("two-samples-no-offset", Composite::RoiPool(plain.sampling_ratio(2)), 3, None),
        ("one-region", Composite::PsroiPool(sensitive.gamma(0.3)), 5, Some([2, 4, 4])),
        ("regions-classes-parts", Composite::PsroiPool(sensitive.group_size(2)), 24, Some([4, 2, 3])),
    ];
    let case = |(name, op, channels, offset): (&str, _, _, Option<[usize; 3]>)| {
        let mut inputs = vec![random.tensor([2, channels, 9, 11], 1.0), Tensor::new([6, 5], boxes.concat())?];
        inputs.extend(offset.map(|[pairs, h, w]| random.tensor([6, pairs, h, w], 1.0)));
        if name == "adaptive" {
            inputs[2].as_mut_slice()[1] = f32::NAN;
        }
        Case::new(name, Op::Composite(op), inputs)
    };
    rows.into_iter().map(case).collect()
}

pub(super) fn filters(random: &mut Random) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (name, [n, c, h, w], [down, across]) in [
        ("ragged-batch", [2, 3, 5, 19], [11, 9]),
        ("wider-than-a-run", [1, 5, 2, 131], [2, 3]),
        ("one-tap", [1, 1, 1, 1], [1, 1]),
    ] {
        let shapes = [[n, c, h + down - 1, w + across - 1], [n, down, h, w], [n, across, h, w]];
        cases.push(Case::new(name, Op::Sepconv(None), shapes.map(|shape| random.tensor(shape, 1.0)).into())?);
    }
    let plain = Upfirdn2d::new();
    for (name, op, shape, kernel) in [
        ("blur-in-bands", plain.pad_before([2, 2]).pad_after([1, 1]), [1, 2, 70, 133], [4, 4]),
        ("narrow-blur", plain.pad_before([2, 2]).pad_after([1, 1]), [1, 2, 5, 9], [4, 4]),
        (
            "halving-long-rows",
            plain.down([3, 2]).pad_before([-1, 3]).pad_after([5, 2]),
            [1, 2, 9, 181],
            [2, 6],
        ),
        ("halving", plain.down([2, 2]).pad_before([1, 1]).pad_after([1, 1]), [1, 2, 14, 170], [4, 4]),
        ("doubling", plain.up([2, 2]).pad_before([2, 2]).pad_after([1, 1]), [2, 3, 9, 37], [4, 4]),
        (
            "uneven-cropped",
            plain.up([3, 2]).down([2, 5]).pad_before([-2, 7]).pad_after([4, -3]),
            [1, 2, 11, 14],
            [5, 7],
        ),
        ("fewer-taps-than-phases", plain.up([4, 3]).pad_before([1, -1]), [1, 5, 2, 3], [1, 2]),
    ] {
        cases.push(Case::new(
            name,
            Op::Upfirdn2d(op),
            vec![random.tensor(shape, 1.0), random.tensor(kernel, 1.0)],
        )?);
    }
    Ok(cases)
}

pub(super) fn stereo(random: &mut Random) -> Result<Vec<Case>> {
    let rows = [
        ("ragged-batch", [2, 5, 13, 17], 4),
        ("window-beyond-the-row", [1, 3, 4, 2], 9),
        ("no-radius", [1, 27, 20, 5], 0),
    ];
    let case = |(name, shape @ [n, h, w, length], radius): (&str, [usize; 4], _)| {
        let coords = wild(random.motion([n, 1, h, w], length as f32 + 6.0), 2);
        Case::new(name, Op::StereoLookup(radius, None), vec![random.tensor(shape, 1.0), coords])
    };
    rows.into_iter().map(case).collect()
}
