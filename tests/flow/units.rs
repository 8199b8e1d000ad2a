//! The unit of a frame: what keeps the numbers of 8 bits, what keeps their accuracy, and what is refused.

use std::collections::HashMap;
use std::path::Path;

use anywarp::internals::{Random, Samples};
use anywarp::{
    Backend, Device, DeviceOptions, ErrorKind, FlowEstimator, FlowField, FlowModel, FlowOptions, Frame,
};
use tiff::encoder::{TiffEncoder, colortype};

use crate::support::{in_repository, named, pair, real_pairs, say, test_data};

#[derive(Clone, Copy)]
enum Kind {
    Bytes,
    Deep,
    Floats,
    Doubles,
}

use Kind::{Bytes, Deep, Doubles, Floats};

/// A sample from a level, and from the sample's index.
type Change = fn(f64, usize) -> f64;
type Form = (Kind, Change);

const CLEAN: Form = (Bytes, |v, _| v);
const NOISY: Form = (Floats, |v, at| v + dither(at));
const TO_ONE: Form = (Floats, |v, _| v / 255.0);

/// Less than half a level, which leaves no trace of the 8 bits.
fn dither(index: usize) -> f64 {
    0.5 * f64::from(Random::new(index as u64).signed())
}

/// One sample in 300, in runs of a pixel.
fn is_lit(index: usize, phase: usize) -> bool {
    index / 3 % 300 == phase
}

/// One of each kind of [`other_units`].
const DISTINCT: [&str; 5] =
    ["-1 to 1", "ImageNet's", "10 bits in 16", "12 bits in 16", "highlights of 1.5 and 40"];

/// Noise has an error of its own, so these are held against [`NOISY`], which has the same noise in an ordinary unit.
fn is_noisy(why: &str) -> bool {
    ["0.4 to 0.6 in fine steps", "12 bits in 16"].contains(&why)
}

/// Pairs that must keep the accuracy of an ordinary unit.
fn other_units() -> Vec<(&'static str, [Form; 2])> {
    let shared: [(&str, Form); 16] = [
        ("a tiny gain", (Floats, |v, _| v * 1e-9)),
        ("a huge gain", (Floats, |v, _| v * 1e30)),
        ("half the contrast", (Floats, |v, _| v / 510.0)),
        ("0.4 to 0.6", (Floats, |v, _| 0.4 + v / 1275.0)),
        ("0.4 to 0.6 in fine steps", (Floats, |v, at| 0.4 + (v + dither(at)) / 1275.0)),
        ("0 to 3", (Floats, |v, _| v / 85.0)),
        ("-1 to 1", (Floats, |v, _| v / 127.5 - 1.0)),
        ("all below zero", (Floats, |v, _| v - 1000.0)),
        (
            "ImageNet's",
            (Floats, |v, at| (v / 255.0 - [0.485, 0.456, 0.406][at % 3]) / [0.229, 0.224, 0.225][at % 3]),
        ),
        ("floats to 4095", (Floats, |v, _| v * 4095.0 / 255.0)),
        ("an offset that f32 cannot hold", (Doubles, |v, _| 1e12 + v)),
        ("a gain that f32 cannot hold", (Doubles, |v, _| v * 1e-200)),
        ("8 bits in 16", (Deep, |v, _| v)),
        ("10 bits in 16", (Deep, |v, _| v * 1023.0 / 255.0)),
        ("12 bits in 16", (Deep, |v, at| 16.0 * (v + 0.5 + dither(at)))),
        ("a thermal camera's", (Deep, |v, _| 29_000.0 + 3.0 * v)),
    ];
    let lit: [(&str, [Form; 2]); 4] = [
        (
            "highlights of 1.5 and 40",
            [
                (Floats, |v, at| if is_lit(at, 7) { 1.5 } else { v / 255.0 }),
                (Floats, |v, at| if at == 99 { 40.0 } else { v / 255.0 }),
            ],
        ),
        (
            "highlights in 0 to 255, and a marker of missing data",
            [
                (Floats, |v, at| if at < 12 { -9999.0 } else { v }),
                (Floats, |v, at| if at < 30 { 3e38 } else { v }),
            ],
        ),
        (
            "hot pixels in 12 bits",
            [
                (Deep, |v, at| if is_lit(at, 7) { 65535.0 } else { 16.0 * v }),
                (Deep, |v, at| if at < 30 { 5e4 } else { 16.0 * v }),
            ],
        ),
        (
            "highlights within 0 to 1, over a small gain",
            [
                (Floats, |v, at| if at < 60 { 0.9 } else { v * 1e-5 }),
                (Floats, |v, at| if at < 30 { 0.7 } else { v * 1e-5 }),
            ],
        ),
    ];
    shared.into_iter().map(|(why, form)| (why, [form; 2])).chain(lit).collect()
}

struct Scene {
    shape: [usize; 3],
    levels: [Vec<u8>; 2],
    truth: FlowField,
    estimator: FlowEstimator,
}

impl Scene {
    fn new(folder: &Path, truth: &Path, model: &FlowModel, [left, top, width, height]: [usize; 4]) -> Self {
        // The tests run side by side.
        let cpu = Device::open(&DeviceOptions::new().backend(Backend::Cpu).threads(1)).unwrap();
        let (frames, truth) = (pair(folder), FlowField::open(truth).unwrap());
        let places = || (0..width * height).map(|at| (top + at / width) * truth.width() + left + at % width);
        let levels = frames.map(|frame| {
            let all = frame.to_rgb8();
            places().flat_map(|place| all.as_chunks::<3>().0[place]).collect()
        });
        let motions = places().flat_map(|place| truth.as_slice().as_chunks::<2>().0[place]).collect();
        Self {
            shape: [height, width, 3],
            levels,
            truth: FlowField::new(width, height, motions).unwrap(),
            estimator: FlowEstimator::new(&cpu, model, width, height, &FlowOptions::new()).unwrap(),
        }
    }

    fn sample() -> Self {
        Self::of_size(96, 72)
    }

    fn of_size(width: usize, height: usize) -> Self {
        let folder = in_repository("examples/sample");
        Self::new(&folder, &folder.join("truth.kitti.png"), &FlowModel::builtin(), [130, 80, width, height])
    }

    fn samples(&self, which: usize, change: Change) -> Vec<f64> {
        self.levels[which].iter().enumerate().map(|(at, &level)| change(level.into(), at)).collect()
    }

    fn frames(&self, forms: [Form; 2]) -> [Frame; 2] {
        [0, 1].map(|which| {
            let (kind, change) = forms[which];
            let values = self.samples(which, change).into_iter();
            match kind {
                Bytes => {
                    Samples::Bytes(&values.map(|v| v.round() as u8).collect::<Vec<_>>()).to_frame(&self.shape)
                }
                Deep => {
                    Samples::Deep(&values.map(|v| v.round() as u16).collect::<Vec<_>>()).to_frame(&self.shape)
                }
                Floats => {
                    Samples::Floats(&values.map(|v| v as f32).collect::<Vec<_>>()).to_frame(&self.shape)
                }
                Doubles => Samples::Doubles(values.collect::<Vec<_>>().as_slice()).to_frame(&self.shape),
            }
            .unwrap()
        })
    }

    /// The same, through TIFF files.
    fn files(&self, forms: [Form; 2]) -> [Frame; 2] {
        [0, 1].map(|which| {
            let ((kind, change), mut file) = (forms[which], tempfile::NamedTempFile::new().unwrap());
            let (values, [height, width, _]) =
                (self.samples(which, change).into_iter(), self.shape.map(|side| side as u32));
            let mut tiff = TiffEncoder::new(file.as_file_mut()).unwrap();
            match kind {
                Bytes => tiff.write_image::<colortype::RGB8>(
                    width,
                    height,
                    &values.map(|v| v.round() as u8).collect::<Vec<_>>(),
                ),
                Deep => tiff.write_image::<colortype::RGB16>(
                    width,
                    height,
                    &values.map(|v| v.round() as u16).collect::<Vec<_>>(),
                ),
                Floats => tiff.write_image::<colortype::RGB32Float>(
                    width,
                    height,
                    &values.map(|v| v as f32).collect::<Vec<_>>(),
                ),
                Doubles => {
                    tiff.write_image::<colortype::RGB64Float>(width, height, &values.collect::<Vec<_>>())
                }
            }
            .unwrap();
            Frame::open(file.path()).unwrap()
        })
    }

    fn flow(&self, [first, second]: &[Frame; 2]) -> anywarp::Result<FlowField> {
        self.estimator.estimate(first, second)
    }

    fn error(&self, frames: &[Frame; 2]) -> f64 {
        self.flow(frames).unwrap().evaluate(&self.truth).unwrap().epe
    }
}

#[test]
fn ordinary_frames_give_the_numbers_of_their_bytes_however_dark() {
    check_ordinary_frames(Scene::of_size(32, 24));
}

#[test]
#[ignore = "slow"]
fn larger_ordinary_frames_give_the_numbers_of_their_bytes() {
    check_ordinary_frames(Scene::sample());
}

fn check_ordinary_frames(mut scene: Scene) {
    let (to_255, full): (Form, Form) = ((Floats, |v, _| v), (Deep, |v, _| 257.0 * v));
    let rows = [
        ("16 bits", [full; 2]),
        ("floats to 1", [TO_ONE; 2]),
        ("doubles to 1", [(Doubles, TO_ONE.1); 2]),
        ("floats to 255", [to_255; 2]),
        ("bytes beside 16 bits", [CLEAN, full]),
        ("floats beside bytes", [TO_ONE, CLEAN]),
        ("16 bits beside floats", [full, to_255]),
    ];
    let bright = scene.levels.clone();
    for divisors in [[1, 1], [10, 10], [1, 20]] {
        scene
            .levels
            .iter_mut()
            .zip(divisors)
            .for_each(|(levels, by)| levels.iter_mut().for_each(|level| *level /= by));
        let expected = scene.flow(&scene.frames([CLEAN; 2])).unwrap();
        for (why, forms) in rows {
            for frames in [scene.frames(forms), scene.files(forms)] {
                assert!(
                    scene.flow(&frames).unwrap().as_slice() == expected.as_slice(),
                    "{why}, over {divisors:?}"
                );
            }
        }
        scene.levels = bright.clone();
    }
}

#[test]
fn fine_steps_over_a_whole_unit_are_not_stretched() {
    let scene = Scene::sample();
    let to_one: Form = (Floats, |v, at| (v + 0.5 + dither(at)) / 256.0);
    let to_255: Form = (Floats, |v, at| f64::from(((v + 0.5 + dither(at)) / 256.0) as f32 * 255.0));
    let [a, b] = [to_one, to_255].map(|form| scene.flow(&scene.frames([form; 2])).unwrap());
    assert!(a.as_slice() == b.as_slice());
    let [frame, _] = scene.frames([to_one; 2]);
    assert!(frame.to_rgb8().iter().zip(&scene.levels[0]).all(|(found, &level)| found.abs_diff(level) <= 1));
}

#[test]
fn other_units_keep_the_accuracy_of_flow_and_confidence() {
    check_other_units(|why| DISTINCT.contains(&why), &[Scene::frames]);
}

#[test]
#[ignore = "slow"]
fn all_other_units_keep_their_accuracy_in_arrays_and_files() {
    check_other_units(|_| true, &[Scene::frames, Scene::files]);
}

type Source = fn(&Scene, [Form; 2]) -> [Frame; 2];

fn check_other_units(is_chosen: fn(&str) -> bool, sources: &[Source]) {
    let (scene, cpu) = (Scene::sample(), Device::cpu().unwrap());
    let confident = |[first, second]: &[Frame; 2]| {
        let mask = scene.truth.confidence(&cpu, first, second).unwrap();
        mask.as_slice().iter().sum::<f32>() / mask.as_slice().len() as f32
    };
    let mut failures = Vec::new();
    let [clean, noisy] = [CLEAN, NOISY].map(|form| {
        let frames = scene.frames([form; 2]);
        (scene.error(&frames), confident(&frames))
    });
    for (why, forms) in other_units().into_iter().filter(|(why, _)| is_chosen(why)) {
        let (usual, share) = if is_noisy(why) { noisy } else { clean };
        assert!(share < 0.97, "{share} leaves no room to tell a black pair from this one");
        for frames in sources.iter().map(|source| source(&scene, forms)) {
            let (error, found) = (scene.error(&frames), confident(&frames));
            if error > 1.25 * usual || (found - share).abs() > 0.025 {
                failures
                    .push(format!("{why}: {error} px against {usual}, {found} confident against {share}"));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn different_units_are_refused_and_changes_of_light_are_not() {
    let (scene, cpu) = (Scene::sample(), Device::cpu().unwrap());
    let fine: Form = (Floats, |v, at| (v + 0.5 + dither(at)) / 256.0);
    let full: Form = (Deep, |v, at| 256.0 * (v + 0.5 + dither(at)));
    let rows: [(&str, [Form; 2], bool); 23] = [
        ("to 1 and to 255", [TO_ONE, (Floats, |v, _| v)], true),
        ("the same of two scenes", [(Floats, |_, at| 0.5 + dither(at)), (Floats, |v, _| v)], true),
        ("to 255 and to 65535", [(Floats, |v, _| v), (Doubles, |v, _| 257.0 * v)], true),
        ("to 1 and from -1", [TO_ONE, (Floats, |v, _| v / 127.5 - 1.0)], true),
        ("two offsets", [(Floats, |v, _| v), (Floats, |v, _| v + 1000.0)], true),
        ("12 bits and 16", [(Deep, |v, _| 16.0 * v), full], true),
        ("bytes and 12 bits", [CLEAN, (Deep, |v, _| 16.0 * v)], true),
        ("bytes and normalised floats", [CLEAN, (Floats, |v, _| v / 60.0 - 2.0)], true),
        ("to 1 and to 10", [TO_ONE, (Floats, |v, _| v / 25.5)], true),
        ("to 255 and to 1023", [(Floats, |v, _| v), (Floats, |v, _| 4.01 * v)], true),
        (
            "a bright scene to 1 and from -1",
            [(Floats, |v, _| (v / 255.0).sqrt()), (Floats, |v, _| 2.0 * (v / 255.0).sqrt() - 1.0)],
            true,
        ),
        ("bytes and 14 bits", [CLEAN, (Deep, |v, _| 64.0 * v)], true),
        ("8 bits in 16 and 10", [(Deep, |v, _| v), (Deep, |v, _| 4.0 * v)], true),
        ("lights on in 16 bits", [(Deep, |v, at| 12.85 * v + 40.0 * dither(at)), full], false),
        ("lights on in floats", [(Floats, |v, at| (v + dither(at)) / 4080.0), fine], false),
        ("a fade", [fine, (Floats, |v, _| v / 2550.0)], false),
        ("a fade from -1", [(Floats, |v, _| v / 127.5 - 1.0), (Floats, |v, _| v / 500.0 - 1.0)], false),
        ("a fade in 16 bits", [full, (Deep, |v, _| 40.0 * v)], false),
        ("a black frame", [fine, (Floats, |_, _| 0.0)], false),
        ("a black frame with noise", [full, (Deep, |_, at| 20.0 + 40.0 * dither(at))], false),
        ("the same in floats", [(Floats, |v, _| v), (Floats, |_, at| (0.5 + dither(at)).round())], false),
        ("a cut to the night", [full, (Deep, |_, at| 900.0 + 800.0 * (at as f64 / 999.0).sin())], false),
        ("two flat frames", [(Floats, |_, _| -7.0), (Floats, |_, _| -7.0)], false),
    ];
    let mut failures = Vec::new();
    for (why, [a, b], is_refused) in rows {
        for forms in [[a, b], [b, a]] {
            // The mask follows the same rule, and takes less time when the frames pass.
            let frames = scene.frames(forms);
            let outcome = match is_refused {
                true => scene.flow(&frames).map(drop),
                false => scene.truth.confidence(&cpu, &frames[0], &frames[1]).map(drop),
            };
            match outcome {
                Ok(_) if !is_refused => {}
                Err(error)
                    if is_refused
                        && error.kind() == ErrorKind::InvalidInput
                        && error.to_string().contains("different units") => {}
                other => failures.push(format!("{why}: {other:?}")),
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

/// Grey samples from 0 to 1 at a pixel of a frame.
type Drawing<'a> = &'a dyn Fn(usize, usize, usize) -> f64;

fn drawn(scene: &Scene, drawing: Drawing, (kind, change): Form) -> [Frame; 2] {
    let [height, width, _] = scene.shape;
    [0, 1].map(|which| {
        let values = (0..width * height).map(|at| change(drawing(at % width, at / width, which), at));
        let shape = [height, width, 1];
        match kind {
            Deep => Samples::Deep(&values.map(|v| v.round() as u16).collect::<Vec<_>>()).to_frame(&shape),
            _ => Samples::Floats(&values.map(|v| v as f32).collect::<Vec<_>>()).to_frame(&shape),
        }
        .unwrap()
    })
}

/// Whether a pair's levels are its samples from 0 to 1, times 255. A frame is confidently the same as its copy that is
/// brighter by 0.040, and not by 0.042, only if the gain is right within 3%.
fn keeps_its_unit(scene: &Scene, drawing: Drawing, form: Form) -> bool {
    let ([height, width, _], cpu) = (scene.shape, Device::cpu().unwrap());
    let still = FlowField::new(width, height, vec![0.0; 2 * width * height]).unwrap();
    [(0.040, 1.0), (0.042, 0.0)].into_iter().all(|(more, expected)| {
        let [first, second] = drawn(scene, &|x, y, which| drawing(x, y, 0) + more * which as f64, form);
        still.confidence(&cpu, &first, &second).unwrap().as_slice().iter().all(|&same| same == expected)
    })
}

const ORDINARY: [Form; 3] = [(Floats, |v, _| v), (Floats, |v, _| 255.0 * v), (Deep, |v, _| 65535.0 * v)];

#[test]
fn a_sparse_subject_is_the_picture() {
    let scene = Scene::sample();
    let noise = |x: usize, y: usize, which: usize| 0.014 * dither(2 * (96 * y + x) + which);
    // Both subjects move by (3, 2), and cover under 2% of the frame.
    let particles = |x: usize, y: usize, which: usize| {
        let glow = (0..14).map(|n| {
            let [dx, dy] =
                [(x, 8 + n * 29 % 78 + 3 * which), (y, 8 + n * 4 + 2 * which)].map(|(a, b)| a.abs_diff(b));
            0.9 * (-2.0 * (dx * dx + dy * dy) as f64).exp()
        });
        glow.sum::<f64>()
    };
    let object = |x: usize, y: usize, which: usize| {
        let [x, y] = [x.wrapping_sub(40 + 3 * which), y.wrapping_sub(30 + 2 * which)];
        if x < 11 && y < 11 { 0.6 + 0.6 * dither(11 * y + x) } else { 0.0 }
    };
    for (name, subject) in [("particles", &particles as Drawing), ("an object", &object)] {
        let drawing = |x, y, which| 0.04 + subject(x, y, which) + noise(x, y, which);
        let error = |form: Form| {
            let flow = scene.flow(&drawn(&scene, &drawing, form)).unwrap();
            let motions = flow.as_slice().as_chunks::<2>().0.iter().enumerate();
            let lit = motions.filter(|(at, _)| subject(at % 96, at / 96, 0) > 0.3);
            let errors: Vec<_> = lit.map(|(_, [x, y])| (x - 3.0).hypot(y - 2.0)).collect();
            errors.iter().sum::<f32>() / errors.len() as f32
        };
        for form in ORDINARY {
            assert!(keeps_its_unit(&scene, &drawing, form), "{name}");
            let on_a_slope =
                |x, y, which| drawing(x, y, which) + x as f64 / 9600.0 + y as f64 / 2400.0 - 0.03;
            assert!(keeps_its_unit(&scene, &on_a_slope, form), "{name} on a slope");
        }
        let usual = error(ORDINARY[0]);
        let others: [Form; 2] = [(Deep, |v, _| 4095.0 * v), (Floats, |v, _| 2.0 * v - 1.0)];
        for found in others.map(error) {
            assert!(found <= 1.25 * usual, "{name}: {found} px against {usual}");
        }
    }
}

#[test]
fn a_dark_picture_in_fine_steps_keeps_its_unit() {
    let scene = Scene::sample();
    let level = |x: usize, y: usize| f64::from(scene.levels[0][3 * (96 * y + x) + 1]) + dither(96 * y + x);
    let dark = |x, y, _| 0.01 + 0.45 * (level(x, y) / 200.0).powi(3);
    let dull = |x, y, _| 0.1 + level(x, y) / 320.0;
    let letterboxed = |x, y, _| if y < 12 { 0.0 } else { 0.4 + level(x, y) / 512.0 };
    for form in ORDINARY {
        assert!(keeps_its_unit(&scene, &dark, form));
        assert!(keeps_its_unit(&scene, &dull, form));
        assert!(keeps_its_unit(&scene, &letterboxed, form));
    }
}

#[test]
fn a_patch_far_from_the_picture_decides_nothing() {
    let scene = Scene::sample();
    let level =
        |x: usize, y: usize, which: usize| f64::from(scene.levels[which][3 * (96 * y + x) + 1]) / 255.0;
    let ten_bits: Form = (Deep, |v, _| 1023.0 * v);
    // Of 3%, 19% and 42% of the frame. Clipped, a patch is white or black.
    let mut baselines = HashMap::new();
    for (rows, form, value, roughness) in [
        (2, ORDINARY[0], 1000.0, 0.0),
        (2, ORDINARY[0], 40.0, 0.0),
        (2, ORDINARY[0], 2.0, 0.0),
        (2, ORDINARY[0], -9999.0, 0.0),
        (2, ten_bits, 65.0, 0.0),
        (14, ORDINARY[0], 40.0, 20.0),
        (14, ten_bits, 65.0, 0.0),
        (30, ORDINARY[0], -9999.0, 0.0),
    ] {
        let error = |patch: &dyn Fn(usize) -> f64, form| {
            let drawing = |x, y, which| if y < rows { patch(96 * y + x) } else { level(x, y, which) };
            let flow = scene.flow(&drawn(&scene, &drawing, form)).unwrap();
            let below = |field: &FlowField| {
                FlowField::new(96, 62 - rows, field.as_slice()[2 * 96 * (rows + 10)..].to_vec()).unwrap()
            };
            below(&flow).evaluate(&below(&scene.truth)).unwrap().epe
        };
        let found = error(&|at| value + roughness * dither(at), form);
        let clipped = || error(&|_| f64::clamp(value, 0.0, 1.0), ORDINARY[0]);
        let usual = *baselines.entry((rows, value > 0.0)).or_insert_with(clipped);
        assert!(found <= 1.25 * usual, "{rows} rows of {value}: {found} px against {usual}");
    }
}

#[test]
fn a_highlight_does_not_darken_a_warped_picture() {
    let (scene, cpu) = (Scene::sample(), Device::cpu().unwrap());
    let warped = |form: Form| scene.truth.warp(&cpu, &scene.files([form; 2])[1]).unwrap().to_rgb8();
    let (expected, found) =
        (warped(CLEAN), warped((Floats, |v, at| if at == 9001 { 40.0 } else { v / 255.0 })));
    assert!(found.iter().zip(&expected).filter(|(a, b)| a != b).count() < 9);
    // Another unit is scaled to fit, with nothing below black lost.
    let signed = warped((Floats, |v, _| v - 128.0));
    let mut shifts: Vec<_> = expected.iter().zip(&signed).map(|(a, b)| a.abs_diff(*b)).collect();
    shifts.sort();
    assert!(shifts[shifts.len() - 1] <= shifts[shifts.len() / 100] + 1, "it differs by more than an offset");
}

#[test]
fn imagenets_normalisation_is_undone_for_each_channel() {
    let scene = Scene::sample();
    let (_, forms) = other_units().into_iter().find(|(why, _)| *why == "ImageNet's").unwrap();
    let [found, expected] = [forms, [CLEAN; 2]].map(|forms| scene.flow(&scene.frames(forms)).unwrap());
    let distance = found.evaluate(&expected).unwrap().epe;
    assert!(distance < 1e-3, "{distance} px");
}

#[test]
fn hot_pixels_are_removed_and_a_lamp_is_kept() {
    let cpu = Device::cpu().unwrap();
    let frame = |side: usize| {
        let is_lit = |at: usize| [at % 50, at / 50].iter().all(|place| (20..20 + side).contains(place));
        let samples: Vec<_> =
            (0..2500).map(|at| if is_lit(at) { 40.0 } else { (100 + at % 5) as f32 / 255.0 }).collect();
        Samples::Floats(&samples).to_frame(&[50, 50, 1]).unwrap()
    };
    let still = FlowField::new(50, 50, vec![0.0; 5000]).unwrap();
    for (side, is_removed) in [(1, true), (3, true), (6, false)] {
        let same = still.confidence(&cpu, &frame(0), &frame(side)).unwrap();
        assert_eq!(same.as_slice()[(20 + side / 2) * 51], f32::from(is_removed), "a side of {side}");
    }
}

#[test]
fn a_sample_that_is_no_number_is_refused() {
    for bad in [f32::NAN, f32::INFINITY] {
        let error = Samples::Floats(&[0.0, bad]).to_frame(&[1, 2, 1]).unwrap_err();
        assert!(error.to_string().contains("NaN or infinite"), "{error}");
    }
}

#[test]
#[ignore = "slow, and needs ANYWARP_TEST_DATA"]
fn full_size_survey_of_units_keeps_the_accuracy_of_real_pairs() {
    let mut failures = Vec::new();
    for model in [FlowModel::builtin(), FlowModel::open(test_data("data/weights/raft-small.pth")).unwrap()] {
        for (name, folder, _) in real_pairs("raft_small") {
            let scene = Scene::new(&folder, &named(&folder, "flow"), &model, [40, 170, 256, 192]);
            let usual = scene.error(&scene.frames([CLEAN; 2]));
            let noisy = scene.error(&scene.frames([NOISY; 2]));
            let baseline = |why| if is_noisy(why) { noisy } else { usual };
            let mut ratios: Vec<_> = other_units()
                .into_iter()
                .filter(|(why, _)| DISTINCT.contains(why))
                .map(|(why, forms)| (scene.error(&scene.frames(forms)) / baseline(why), why))
                .collect();
            ratios.sort_by(|a, b| b.0.total_cmp(&a.0));
            say(&format!("{name}, {}: {usual:.2} px, and at worst {:.2?}", model.name(), &ratios[..3]));
            failures.extend(
                ratios.iter().filter(|(ratio, _)| *ratio > 1.25).map(|row| format!("{name}: {row:?}")),
            );
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}
