//! Random shapes and parameters, from a fixed seed, on every device and variant.
//!
//! `ANYWARP_SOAK` multiplies the number of cases and is also the seed.

mod support;

use anywarp::internals::{Case, Conv, DeformLayer, Op, Random};
use anywarp::{
    Backend, Correlation, CorrelationWindow, Deform, ErrorKind, GridSample, Interpolation, Padding,
    Resample2d, SpatialCorrelation, Tensor,
};
use proptest::array::uniform2;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};
use support::{SUBJECTS, assert_all_ok};

/// Runs `cases` on the CPU. New parameters mean new shaders, which are slow to compile, so adapters
/// get a sixteenth of them.
fn check_cases<S: Strategy>(
    cases: u32,
    strategy: S,
    build: impl Fn(S::Value, &mut Random) -> anywarp::Result<Case>,
) {
    let soak: u32 = std::env::var("ANYWARP_SOAK").map_or(1, |factor| factor.parse().unwrap());
    let strategy = (strategy, any::<u64>());
    for subject in SUBJECTS.iter() {
        let cases = soak * if subject.info().backend == Backend::Cpu { cases } else { cases / 16 };
        let config = Config {
            cases,
            rng_seed: RngSeed::Fixed(soak.into()),
            max_global_rejects: 4 * cases,
            max_shrink_iters: 64,
            failure_persistence: None,
            ..Config::default()
        };
        let result = TestRunner::new(config).run(&strategy, |(value, seed)| {
            let case = build(value, &mut Random::new(seed)).map_err(|error| {
                assert_eq!(error.kind(), ErrorKind::InvalidInput);
                TestCaseError::reject("the window does not fit")
            })?;
            assert_all_ok(subject.check(&case));
            if let Some(backward) = case.random_backward().unwrap()
                && !backward.cancels()
            {
                assert_all_ok(subject.check(&backward));
            }
            Ok(())
        });
        result.unwrap_or_else(|failure| panic!("{}: {failure}", subject.info()));
    }
}

/// Often 1 or 2, and otherwise up to `most`.
fn side(most: usize) -> impl Strategy<Value = usize> + Clone {
    prop_oneof![1 => 1..=2_usize, 3 => 1..=most]
}

/// Usually 1, since that is where the fast paths are.
fn step(most: usize) -> impl Strategy<Value = usize> + Clone {
    prop_oneof![Just(1), 1..=most]
}

fn image() -> impl Strategy<Value = [usize; 4]> {
    [side(3), side(20), side(24), side(70)]
}

/// Away from zero, so that a result of one element cannot cancel to nothing but rounding error.
fn pixels(random: &mut Random, shape: [usize; 4]) -> Tensor {
    let mut tensor = random.tensor(shape, 1.0);
    tensor.as_mut_slice().iter_mut().for_each(|value| *value += 0.5);
    tensor
}

fn check<S: Strategy>(cases: u32, strategy: S, build: impl Fn(S::Value, &mut Random) -> (Op, Vec<Tensor>)) {
    check_cases(cases, strategy, |value, random| {
        let (op, inputs) = build(value, random);
        Case::new("random", op, inputs)
    });
}

#[test]
fn convolutions() {
    let pair = |range: std::ops::RangeInclusive<usize>| [range.clone(), range];
    let sizes = (1..=2_usize, 1..=3_usize, 1..=20_usize, 1..=40_usize, [1..=12_usize, 1..=40]);
    let taps = (pair(1..=7), pair(1..=3), pair(0..=3), pair(1..=3), any::<bool>());
    check_cases(
        160,
        (sizes, taps),
        |((n, groups, c, outputs, size), (kernel, stride, padding, dilation, transposed)), random| {
            let dilation = if transposed { [1, 1] } else { dilation };
            // Large enough for the kernel, or for the padding that a transposed convolution takes off.
            let [h, w] = [0, 1]
                .map(|a| size[a] + if transposed { 2 * padding[a] } else { dilation[a] * (kernel[a] - 1) });
            let op = Conv { stride, padding, dilation, groups, transposed, ..Conv::PLAIN };
            Case::conv("random", random, [n, groups * c, h, w], op, groups * outputs, kernel)
        },
    );
}

#[test]
fn correlation() {
    let parameters = (0..9_usize, 0..11_usize, step(3), step(3), 1..4_usize, any::<bool>());
    check(128, (image(), parameters), |(shape, (reach, pad, kernel, stride1, stride2, caffe)), random| {
        let window = if caffe { CorrelationWindow::Caffe } else { CorrelationWindow::Nvidia };
        let op =
            Correlation::new(reach).pad_size(pad).kernel_size(kernel | 1).stride1(stride1).stride2(stride2);
        (Op::Correlation(op.window(window)), vec![pixels(random, shape), pixels(random, shape)])
    });
}

#[test]
fn spatial_correlation() {
    let window = prop_oneof![Just([[1, 1]; 3]), [uniform2(step(3)), uniform2(step(3)), uniform2(step(2))]];
    let parameters = (uniform2(side(11)), uniform2(step(6)), uniform2(0..4_usize), window);
    check(
        128,
        (image(), parameters),
        |(shape, (patch, steps, padding, [kernel, stride, dilation])), random| {
            let op = SpatialCorrelation::new(patch).dilation_patch(steps).padding(padding);
            let op = op.kernel_size(kernel).stride(stride).dilation(dilation);
            (Op::SpatialCorrelation(op), vec![pixels(random, shape), pixels(random, shape)])
        },
    );
}

#[test]
fn resample2d() {
    let parameters =
        (select(vec![Resample2d::bilinear(), Resample2d::nearest()]), uniform2(step(4)), 0.0..40_f32);
    check(320, (image(), parameters), |([n, c, h, w], (op, spare, reach)), random| {
        let input = pixels(random, [n, c, h + spare[0] - 1, w + spare[1] - 1]);
        (Op::Resample2d(op), vec![input, random.motion([n, 2, h, w], reach)])
    });
}

#[test]
fn channelnorm() {
    check(320, image(), |shape, random| (Op::ChannelNorm, vec![pixels(random, shape)]));
}

#[test]
fn grid_sample() {
    let mode = select(vec![Interpolation::Bilinear, Interpolation::Nearest, Interpolation::Bicubic]);
    let padding = select(vec![Padding::Zeros, Padding::Border, Padding::Reflection]);
    let parameters = (mode, padding, any::<bool>(), uniform2(side(30)), 0.5..3_f32);
    check(320, (image(), parameters), |(shape, (mode, padding, align, [h, w], reach)), random| {
        let op = GridSample::new().mode(mode).padding_mode(padding).align_corners(align);
        (Op::GridSample(op), vec![pixels(random, shape), random.motion([shape[0], h, w, 2], reach)])
    });
}

fn deform_layer() -> impl Strategy<Value = DeformLayer> {
    let groups = (step(3), step(3), side(18), side(70));
    let window = [uniform2(1..4_usize).boxed(), uniform2(step(3)).boxed(), uniform2(step(3)).boxed()];
    let rest = ([side(2), side(12), side(20)], uniform2(0..3_usize), uniform2(any::<bool>()));
    (groups, window, rest).prop_map(
        |(counts, [kernel, stride, dilation], ([n, h, w], padding, [masked, biased]))| {
            let (groups, offset_groups, channels, outputs) = counts;
            let fitting = |axis: usize, size: usize| {
                size.max((dilation[axis] * (kernel[axis] - 1) + 1).saturating_sub(2 * padding[axis]))
            };
            DeformLayer {
                input: [n, channels * groups * offset_groups, fitting(0, h), fitting(1, w)],
                outputs: outputs * groups,
                taps: Deform::new().stride(stride).padding(padding).dilation(dilation),
                kernel,
                groups,
                offset_groups,
                masked,
                biased,
            }
        },
    )
}

#[test]
fn deform_sample() {
    check(128, (deform_layer(), 0.0..6_f32), |(layer, reach), random| layer.sampling(random, reach));
}

#[test]
fn deform_conv() {
    check(96, (deform_layer(), 0.0..6_f32), |(layer, reach), random| layer.convolution(random, reach));
}
