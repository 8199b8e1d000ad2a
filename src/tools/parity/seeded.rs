//! The built-in cases. Each name says why the case exists.

use super::deform::DeformLayer;
use super::typed;
use super::{extensions, extremes, fused, half, networks, tensor_ops};
use crate::base::error::Result;
use crate::base::random::Random;
use crate::base::tensor::Tensor;
use crate::op::Op;
use crate::op::attention::node_inputs;
use crate::op::builtin::{BuiltinStage, CANDIDATES, FEATURES, SYSTEM};
use crate::op::correlation::{Correlation, CorrelationWindow, SpatialCorrelation};
use crate::op::deform::Deform;
use crate::op::grid_sample::{GridSample, Interpolation, Padding};
use crate::op::resample::Resample2d;
use crate::runtime::case::{Case, UNSPECIFIED};

/// Cases of every operator.
pub fn seeded() -> Result<Vec<Case>> {
    let random = &mut Random::new(1);
    let tables = [
        correlations,
        warps,
        norms,
        deformables,
        wild_positions,
        stages,
        networks::convolutions,
        networks::passes,
        networks::recurrent_cells,
        networks::pointwise,
        networks::planes,
        networks::raft,
        tensor_ops::functions,
        tensor_ops::operators,
        tensor_ops::detection,
        tensor_ops::passes,
        extremes::pointwise,
        extremes::layers,
        typed::pointwise,
        typed::movement,
        typed::top_k,
        typed::conversions,
        networks::weights_as_inputs,
        half::layers,
        extensions::splats,
        extensions::windows,
        extensions::pools,
        extensions::filters,
        extensions::stereo,
        fused::activations,
        fused::linear_layers,
        fused::rows,
        fused::attention,
        fused::blocks,
    ];
    Ok(tables.into_iter().map(|table| table(random)).collect::<Result<Vec<_>>>()?.concat())
}

fn correlations(random: &mut Random) -> Result<Vec<Case>> {
    let flownet = |parameters| Op::Correlation(parameters);
    let sampler = |parameters| Op::SpatialCorrelation(parameters);
    let wide = Correlation::new(3).kernel_size(3).stride2(2);
    let uneven = SpatialCorrelation::new([4, 3]).kernel_size([3, 2]).stride([2, 1]).padding([1, 2]);
    let rows = [
        ("flownetc-window", [1, 12, 23, 45], flownet(Correlation::new(20).stride2(2))),
        (
            "wide-window-batch",
            [2, 3, 6, 11],
            sampler(SpatialCorrelation::new([17, 26]).dilation_patch([1, 3])),
        ),
        ("pwcnet-ragged-batch", [2, 5, 19, 37], flownet(Correlation::new(4))),
        ("one-pixel", [1, 1, 1, 1], flownet(Correlation::new(4))),
        ("depth-9216", [1, 9216, 2, 3], flownet(Correlation::new(4))),
        ("wider-than-a-strip", [1, 3, 3, 300], flownet(Correlation::new(4))),
        ("less-padding", [1, 70, 14, 15], flownet(Correlation::new(4).pad_size(1))),
        ("kernel-3-nvidia", [1, 4, 9, 20], flownet(wide)),
        ("kernel-3-caffe-strided", [2, 3, 11, 21], flownet(wide.stride1(2).window(CorrelationWindow::Caffe))),
        ("stereo-row", [1, 6, 5, 50], sampler(SpatialCorrelation::new([1, 25]))),
        ("all-pairs-differ", [2, 3, 10, 19], sampler(uneven.dilation([1, 2]).dilation_patch([2, 3]))),
        (
            "steps-beyond-the-image",
            [1, 2, 8, 9],
            sampler(SpatialCorrelation::new([3, 3]).dilation_patch([7, 300])),
        ),
    ];
    let case =
        |(name, shape, op)| Case::new(name, op, vec![random.tensor(shape, 1.0), random.tensor(shape, 1.0)]);
    rows.into_iter().map(case).collect()
}

fn warps(random: &mut Random) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (mode, op) in [("bilinear", Resample2d::bilinear()), ("nearest", Resample2d::nearest())] {
        for (name, input, [height, width]) in [
            ("ragged-batch", [2, 11, 13, 37], [13, 37]),
            ("several-tasks", [1, 2, 70, 90], [70, 90]),
            ("larger-input", [2, 2, 9, 12], [6, 7]),
            ("one-column", [1, 2, 19, 1], [19, 1]),
            ("one-pixel", [1, 1, 1, 1], [1, 1]),
        ] {
            let inputs = vec![random.tensor(input, 1.0), random.motion([input[0], 2, height, width], 5.0)];
            cases.push(Case::new(format!("{mode}-{name}"), Op::Resample2d(op), inputs)?);
        }
    }
    for mode in [Interpolation::Bilinear, Interpolation::Nearest, Interpolation::Bicubic] {
        for padding in [Padding::Zeros, Padding::Border, Padding::Reflection] {
            for (corners, align) in [("edges", false), ("corners", true)] {
                let op =
                    Op::GridSample(GridSample::new().mode(mode).padding_mode(padding).align_corners(align));
                for (size, input) in [("", [2, 9, 7, 12]), ("-one-row", [2, 1, 1, 3])] {
                    let name = format!("{mode:?}-{padding:?}-{corners}{size}").to_lowercase();
                    cases.push(Case::new(
                        name,
                        op,
                        vec![random.tensor(input, 1.0), random.motion([2, 9, 15, 2], 2.5)],
                    )?);
                }
            }
        }
    }
    Ok(cases)
}

fn norms(random: &mut Random) -> Result<Vec<Case>> {
    let rows = [
        ("rgb-several-tasks", [1, 3, 70, 90], 255.0),
        ("ragged-batch", [3, 9, 5, 7], 1.0),
        ("one-pixel", [1, 1, 1, 1], 1.0),
        ("all-zero", [1, 2, 3, 3], 0.0),
        ("depth-9216", [1, 9216, 1, 3], 1.0),
    ];
    rows.into_iter()
        .map(|(name, shape, reach)| Case::new(name, Op::ChannelNorm, vec![random.tensor(shape, reach)]))
        .collect()
}

fn deformables(random: &mut Random) -> Result<Vec<Case>> {
    let layer = DeformLayer::new;
    let uneven = Deform::new().stride([2, 1]).padding([0, 2]).dilation([1, 2]);
    let rows = [
        ("v2-offset-groups", DeformLayer { offset_groups: 4, ..layer([1, 32, 13, 21], 40) }),
        ("v2-several-tiles", layer([2, 16, 9, 11], 150)),
        ("depth-9216", layer([1, 1024, 2, 3], 9)),
        ("one-pixel", layer([1, 16, 1, 1], 1)),
        ("depthwise", DeformLayer { groups: 6, offset_groups: 2, ..layer([2, 6, 18, 17], 6) }),
        (
            "groups-cross-offset-groups",
            DeformLayer { groups: 2, offset_groups: 3, ..layer([1, 18, 6, 7], 10) },
        ),
        (
            "v1-all-pairs-differ",
            DeformLayer {
                kernel: [2, 3],
                taps: uneven,
                masked: false,
                biased: false,
                ..layer([2, 5, 9, 10], 7)
            },
        ),
    ];
    let mut cases = Vec::new();
    for form in [DeformLayer::sampling, DeformLayer::convolution] {
        for (name, layer) in &rows {
            let (op, inputs) = form(layer, random, 2.5);
            cases.push(Case::new(*name, op, inputs)?);
        }
    }
    Ok(cases)
}

/// Huge positions, infinity and NaN have a defined result, and spoil only their own pixel.
fn wild_positions(random: &mut Random) -> Result<Vec<Case>> {
    const WILD: [f32; 8] = [1e30, -1e30, 3e9, -3e9, f32::MAX, f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
    let shape @ [_, _, height, width] = [1, 16, 7, 11];
    let pixels = height * width;
    let mut warp = |op, motion: [usize; 4]| (op, vec![random.tensor(shape, 1.0), random.motion(motion, 1.0)]);
    let mut rows = Vec::new();
    for (name, op) in [("bilinear", Resample2d::bilinear()), ("nearest", Resample2d::nearest())] {
        rows.push((format!("{name}-"), warp(Op::Resample2d(op), [1, 2, height, width])));
    }
    for mode in [Interpolation::Bilinear, Interpolation::Nearest, Interpolation::Bicubic] {
        for padding in [Padding::Zeros, Padding::Border, Padding::Reflection] {
            let op = Op::GridSample(GridSample::new().mode(mode).padding_mode(padding));
            rows.push((format!("{mode:?}-{padding:?}-").to_lowercase(), warp(op, [1, height, width, 2])));
        }
    }
    rows.push((String::new(), DeformLayer::new(shape, 9).sampling(random, 1.0)));
    rows.push((String::new(), DeformLayer::new(shape, 9).convolution(random, 1.0)));

    let case = |(prefix, (op, mut inputs)): (String, (Op, Vec<Tensor>))| {
        // Every value on each axis, at pixels of their own.
        let planted = (0..2 * WILD.len()).map(|index| (4 * index + 1, index % 2, WILD[index / 2]));
        for (pixel, axis, value) in planted.clone() {
            let at = if matches!(op, Op::GridSample(_)) { 2 * pixel + axis } else { axis * pixels + pixel };
            inputs[1].as_mut_slice()[at] = value;
        }
        let mut case = Case::new(prefix + "wild-positions", op, inputs)?;
        // Reflected that often, a position may land on any pixel.
        let reflects = matches!(op, Op::GridSample(op) if op.padding_mode == Padding::Reflection);
        for (pixel, ..) in planted.filter(|_| reflects) {
            let values = case.expected[0].as_mut_slice()[pixel..].iter_mut().step_by(pixels);
            values.filter(|value| !value.is_nan()).for_each(|value| *value = UNSPECIFIED);
        }
        Ok(case)
    };
    let mut cases = rows.into_iter().map(case).collect::<Result<Vec<_>>>()?;

    let (op, mut inputs) = DeformLayer::new(shape, 9).convolution(random, 1.0);
    inputs[0].as_mut_slice()[0] = f32::NAN;
    inputs[1].as_mut_slice().fill(-50.0);
    cases.push(Case::new("outside-beside-nan", op, inputs)?);

    let mut locations = Tensor::from_fn([1, WILD.len() + 1, 1, 1, 2, 2], |_| 0.5 + 0.5 * random.signed());
    WILD.iter()
        .enumerate()
        .for_each(|(query, &value)| locations.as_mut_slice()[4 * query + query % 4] = value);
    let operands =
        [random.tensor([1, 15, 1, 5], 1.0), locations, random.tensor([1, WILD.len() + 1, 1, 1, 2], 1.0)];
    cases.push(Case::new("wild-positions", Op::DeformAttention, node_inputs(&[[3, 5]], operands)?)?);
    Ok(cases)
}

fn stages(random: &mut Random) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (size_name, batch, size @ [height, width]) in [
        ("ragged-batch", 2, [13, 37]),
        ("several-bands", 1, [58, 18]),
        ("several-strips", 1, [3, 260]),
        ("one-pixel", 1, [1, 1]),
    ] {
        let mut planes = |channels, size: [usize; 2], low: f32, high: f32| {
            Tensor::from_fn([batch, channels, size[0], size[1]], |_| {
                low + (high - low) * (0.5 + 0.5 * random.signed())
            })
        };
        let half = size.map(|side: usize| side.div_ceil(2));
        // Colours close enough for likeness to take its whole range.
        let [first, second] = [(); 2].map(|()| planes(FEATURES, size, -20.0, 20.0));
        let [flow, other] = [(); 2].map(|()| planes(2, size, -1.0, 1.0));
        let (rgb, trust) = (planes(3, size, 0.0, 255.0), planes(1, size, 0.0, 1.0));
        let (costs, system) = (planes(CANDIDATES, size, 0.0, 0.8), planes(SYSTEM, size, 0.0, 0.5));
        let far = planes(2, size, -4.0, 4.0);
        let (coarse_trust, coarse_flow) = (planes(1, half, 0.0, 1.0), planes(2, half, -9.0, 9.0));
        let volume = planes(25, [height, width.min(37)], -5e-4, 5e-4);
        let mut rows = vec![
            ("", BuiltinStage::Halve, vec![&rgb]),
            ("trust-", BuiltinStage::Double(size), vec![&coarse_trust]),
            ("flow-", BuiltinStage::Double(size), vec![&coarse_flow]),
            ("", BuiltinStage::Features, vec![&rgb]),
            ("forward-", BuiltinStage::Peak { backward: false }, vec![&volume]),
            ("backward-", BuiltinStage::Peak { backward: true }, vec![&volume]),
            ("", BuiltinStage::Mismatch { step: 4 }, vec![&first, &second, &flow, &other]),
            ("", BuiltinStage::Choose { step: 4 }, vec![&costs, &first, &flow, &far]),
            ("", BuiltinStage::Trust, vec![&flow, &other]),
            ("filter-", BuiltinStage::Median { step: 2, fill: false }, vec![&flow, &first, &trust]),
            ("fill-", BuiltinStage::Median { step: 16, fill: true }, vec![&flow, &first, &trust]),
            ("", BuiltinStage::Linearise, vec![&first, &second, &flow, &trust]),
            ("", BuiltinStage::Relax, vec![&system, &flow, &other]),
        ];
        // Only narrow levels are described.
        rows.extend((width < 100).then(|| ("", BuiltinStage::Describe, vec![&first])));
        for (prefix, stage, inputs) in rows {
            let inputs = inputs.into_iter().cloned().collect();
            cases.push(Case::new(format!("{prefix}{size_name}"), Op::Builtin(stage), inputs)?);
        }
    }
    Ok(cases)
}
