//! Linear light, and scene cuts.

use anywarp::internals::{Random, Samples, is_cut};
use anywarp::{Device, FlowEstimator, FlowField, FlowModel, FlowOptions, Frame};

use crate::support::light::{linear, write_exr};
use crate::support::{in_repository, named, pair, real_pairs, say, test_data};

/// A pair with its true flow.
struct Scene {
    frames: [Frame; 2],
    truth: FlowField,
}

fn crop<T: Copy>(
    samples: &[T],
    [width, height]: [usize; 2],
    [left, top, columns, rows]: [usize; 4],
) -> Vec<T> {
    let channels = samples.len() / (width * height);
    (top..top + rows)
        .flat_map(|y| &samples[channels * (y * width + left)..][..channels * columns])
        .copied()
        .collect()
}

fn part(frame: &Frame, window: [usize; 4]) -> Frame {
    Frame::from_rgb8(window[2], window[3], &crop(&frame.to_rgb8(), [frame.width(), frame.height()], window))
        .unwrap()
}

fn graded(frame: &Frame, grade: impl Fn(usize, f32) -> f32) -> Frame {
    let levels =
        frame.to_rgb8().into_iter().enumerate().map(|(at, level)| grade(at / 3, level.into()).round() as u8);
    Frame::from_rgb8(frame.width(), frame.height(), &levels.collect::<Vec<_>>()).unwrap()
}

impl Scene {
    /// The middle of a pair.
    fn of(frames: [Frame; 2], truth: &FlowField, [columns, rows]: [usize; 2]) -> Self {
        let size = [truth.width(), truth.height()];
        let window = [(size[0] - columns) / 2, (size[1] - rows) / 2, columns, rows];
        let truth = FlowField::new(columns, rows, crop(truth.as_slice(), size, window)).unwrap();
        Self { frames: frames.map(|frame| part(&frame, window)), truth }
    }

    fn in_light(&self, form: Form) -> [Frame; 2] {
        let (folder, random) = (tempfile::tempdir().unwrap(), &mut Random::new(5));
        self.frames.each_ref().map(|frame| {
            let light: Vec<_> = linear(frame).into_iter().map(|light| form(light, random.signed())).collect();
            write_exr(&folder.path().join("frame.exr"), frame.width(), &light);
            Frame::open(folder.path().join("frame.exr")).unwrap()
        })
    }

    /// The error in each form, over that of the same scene in 8 bits, where its highlights are clipped.
    fn ratios(&self, model: &FlowModel) -> [f64; FORMS.len()] {
        let (width, height) = (self.truth.width(), self.truth.height());
        let estimator =
            FlowEstimator::new(&Device::cpu().unwrap(), model, width, height, &FlowOptions::new()).unwrap();
        let error =
            |[a, b]: &[Frame; 2]| estimator.estimate(a, b).unwrap().evaluate(&self.truth).unwrap().epe;
        let shown = self.in_light(|light, _| glaring(light));
        let shown = shown.map(|frame| Frame::from_rgb8(width, height, &frame.to_rgb8()).unwrap());
        let (plain, glaring) = (error(&self.frames), error(&shown));
        FORMS.map(|(name, form)| {
            error(&self.in_light(form)) / if name.contains("highlights") { glaring } else { plain }
        })
    }
}

/// From light that runs to 1, and a random number from -1 to 1.
type Form = fn(f32, f32) -> f32;

/// What a screen shows from 80% of white up is up to 200 times as bright as that in the scene.
fn glaring(light: f32) -> f32 {
    light * (1.0 + 200.0 * ((light - 0.6).max(0.0) / 0.4).powi(4))
}

const FORMS: [(&str, Form); 7] = [
    ("as it is", |light, _| light),
    ("highlights", |light, _| glaring(light)),
    ("6 stops darker, with highlights", |light, _| glaring(light) / 64.0),
    ("2.6 stops brighter", |light, _| light * 6.0),
    ("in nits, with highlights", |light, _| glaring(light) * 100.0),
    ("negative shadows", |light, _| light - 0.001),
    ("fireflies, infinity and NaN", |light, random| match random {
        0.998.. => 3000.0,
        ..-0.9995 => f32::NAN,
        ..-0.999 => f32::INFINITY,
        _ => light,
    }),
];

#[test]
fn linear_light_is_estimated_as_well_as_8_bits() {
    let truth = FlowField::open(in_repository("examples/sample/truth.kitti.png")).unwrap();
    let ratios =
        Scene::of(pair(&in_repository("examples/sample")), &truth, [128, 96]).ratios(&FlowModel::builtin());
    assert!(ratios.iter().all(|&ratio| ratio <= 1.25), "{ratios:.2?}");
}

/// Twelve stops lie between the two, so no exposure shows both.
#[test]
fn a_dim_room_and_its_bright_window_are_both_seen() {
    let truth = FlowField::open(in_repository("examples/sample/truth.kitti.png")).unwrap();
    let (scene, folder) =
        (Scene::of(pair(&in_repository("examples/sample")), &truth, [128, 96]), tempfile::tempdir().unwrap());
    let estimator = FlowEstimator::builtin(&Device::cpu().unwrap(), 128, 96).unwrap();
    let error = |[a, b]: &[Frame; 2]| estimator.estimate(a, b).unwrap().evaluate(&scene.truth).unwrap().epe;
    let lights = scene.frames.each_ref().map(|frame| {
        let lit = |(at, light): (usize, f32)| light * if at / 3 % 128 < 76 { 100.0 } else { 0.025 };
        linear(frame).into_iter().enumerate().map(lit).collect::<Vec<_>>()
    });
    let in_light = lights.each_ref().map(|light| {
        write_exr(&folder.path().join("frame.exr"), 128, light);
        Frame::open(folder.path().join("frame.exr")).unwrap()
    });
    // Reinhard's curve, which keeps both in 8 bits.
    let mapped = lights.map(|light| {
        let levels =
            light.into_iter().map(|light| (255.0 * (light / (1.0 + light)).powf(1.0 / 2.2)).round() as u8);
        Frame::from_rgb8(128, 96, &levels.collect::<Vec<_>>()).unwrap()
    });
    assert!(error(&in_light) <= 1.25 * error(&mapped), "{} against {}", error(&in_light), error(&mapped));
}

#[test]
fn a_render_from_blender_gives_its_own_vectors() {
    let path = |number: u8| in_repository(&format!("tests/files/footage/blender.000{number}.exr"));
    let estimator = FlowEstimator::builtin(&Device::cpu().unwrap(), 48, 32).unwrap();
    let flow = estimator.estimate(&Frame::open(path(2)).unwrap(), &Frame::open(path(3)).unwrap()).unwrap();
    let error = flow.evaluate(&FlowField::open(path(2)).unwrap()).unwrap();
    assert!(error.epe < 0.1, "{error:?}");
}

fn real_scenes() -> impl Iterator<Item = (String, [Frame; 2], FlowField)> {
    let scene = |(name, folder, _): (String, std::path::PathBuf, f64)| {
        (name, pair(&folder), FlowField::open(named(&folder, "flow")).unwrap())
    };
    real_pairs("dis_medium_fullres").into_iter().map(scene)
}

#[test]
#[ignore = "slow, and needs ANYWARP_TEST_DATA"]
fn full_size_survey_of_linear_light() {
    let scenes: Vec<_> =
        real_scenes().map(|(name, frames, truth)| (name, Scene::of(frames, &truth, [256, 192]))).collect();
    let mut failures = Vec::new();
    for model in [FlowModel::builtin(), FlowModel::open(test_data("data/weights/raft-small.pth")).unwrap()] {
        let rows: Vec<_> = scenes.iter().map(|(name, scene)| (name, scene.ratios(&model))).collect();
        for (at, (form, _)) in FORMS.iter().enumerate() {
            let mean =
                (rows.iter().map(|(_, ratios)| ratios[at].ln()).sum::<f64>() / rows.len() as f64).exp();
            let (name, worst) = rows
                .iter()
                .map(|(name, ratios)| (name, ratios[at]))
                .max_by(|a, b| a.1.total_cmp(&b.1))
                .unwrap();
            let line =
                format!("{}, {form}: geometric mean {mean:.2}, worst {worst:.2} on {name}", model.name());
            say(&line);
            failures.extend((worst > 1.25).then_some(line));
        }
    }
    assert_eq!(failures, [""; 0]);
}

/// What one shot may do from a frame to the next.
fn within_a_shot([first, second]: &[Frame; 2]) -> [(&'static str, [Frame; 2]); 7] {
    let (width, height) = (first.width(), first.height());
    let random = &mut Random::new(9);
    let grain: Vec<_> = (0..width * height).map(|_| random.signed()).collect();
    let [earlier, later] =
        [[0, 0], [width / 4, height / 8]].map(|[left, top]| [left, top, 3 * width / 4, 7 * height / 8]);
    [
        ("its own motion", [first.clone(), second.clone()]),
        ("a pan by a third of the frame", [part(first, earlier), part(second, later)]),
        ("a fade", [first.clone(), graded(second, |_, level| 0.4 * level)]),
        (
            "the end of a fade",
            [graded(first, |_, level| 0.1 * level), graded(second, |_, level| 0.03 * level)],
        ),
        ("black", [first.clone(), graded(second, |_, _| 0.0)]),
        ("black with grain", [first.clone(), graded(second, |pixel, _| 8.0 + 5.0 * grain[pixel])]),
        ("a flash", [first.clone(), graded(second, |_, level| 3.0 * level + 60.0)]),
    ]
}

#[test]
fn a_cut_is_told_from_motion_fades_and_flashes() {
    let frames = pair(&in_repository("examples/sample"));
    let flagged = within_a_shot(&frames).into_iter().filter(|(_, frames)| is_cut(frames.each_ref()));
    assert_eq!(flagged.map(|(why, _)| why).collect::<Vec<_>>(), [""; 0]);

    // Upside down, it has the same colours, and is another shot only by its structure.
    let (width, height) = (frames[0].width(), frames[0].height());
    let turned =
        Frame::from_rgb8(width, height, &frames[1].to_rgb8().rchunks(3).collect::<Vec<_>>().concat())
            .unwrap();
    assert!(is_cut([&frames[0], &turned]));
    let ten_bits = [&frames[0], &turned].map(|frame| {
        let samples: Vec<_> = frame.to_rgb8().into_iter().map(|level| 4 * u16::from(level)).collect();
        Samples::Deep(&samples).to_frame(&[height, width, 3]).unwrap()
    });
    assert!(is_cut(ten_bits.each_ref()), "in 10 bits of 16");
    let is_picture = |pixel: usize| (height / 7..height - height / 7).contains(&(pixel / width));
    let boxed = [&frames[0], &turned]
        .map(|frame| graded(frame, |pixel, level| if is_picture(pixel) { level } else { 0.0 }));
    assert!(is_cut(boxed.each_ref()), "between black bars");
}

#[test]
#[ignore = "needs ANYWARP_TEST_DATA"]
fn survey_of_cuts() {
    let scenes: Vec<_> = real_scenes().collect();
    let (mut flagged, mut missed, mut counts) = (Vec::new(), Vec::new(), [0; 2]);
    for (at, (name, frames, _)) in scenes.iter().enumerate() {
        for (why, frames) in within_a_shot(frames) {
            flagged.extend(is_cut(frames.each_ref()).then(|| format!("{name}: {why}")));
            counts[0] += 1;
        }
        // Sintel's two passes show one shot.
        let shot = |name: &str| name.replace("-clean", "").replace("-final", "");
        for (other, others, _) in scenes[..at].iter().filter(|(other, ..)| shot(other) != shot(name)) {
            let window =
                [0, 0, frames[0].width().min(others[0].width()), frames[0].height().min(others[0].height())];
            missed.extend(
                (!is_cut([&part(&frames[0], window), &part(&others[1], window)]))
                    .then(|| format!("{name} to {other}")),
            );
            counts[1] += 1;
        }
    }
    say(&format!(
        "of {} pairs within a shot, flagged {flagged:?}; of {} cuts, missed {missed:?}",
        counts[0], counts[1]
    ));
    assert!(50 * flagged.len() <= counts[0] && 50 * missed.len() <= counts[1]);
}
