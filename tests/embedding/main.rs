//! anywarp on an app's device: what it reads and writes. `runs.rs` has how it behaves meanwhile.
#![cfg(feature = "cli")]

#[allow(dead_code, reason = "the ONNX tests use the rest")]
#[path = "../onnx/forge.rs"]
mod forge;
mod models;
mod runs;
#[path = "../support/mod.rs"]
mod support;

use anywarp::wgpu31::{self, Flow, Gpu, Output, Resource, wgpu};
use anywarp::{
    DeviceOptions, ErrorKind, FlowEstimator, FlowField, FlowModel, FlowOptions, Frame, PixelFormat, Precision,
};
use half::f16;
use support::app::{App, apps, floats};
use support::scratch::frame;
use support::weights::{checkpoint, entries};
use wgpu::TextureFormat as Format;

/// Odd, so that rows end within a word.
const SIZE: [usize; 2] = [45, 31];

fn builtin(gpu: &Gpu, [width, height]: [usize; 2]) -> Flow {
    Flow::new(gpu, &FlowModel::builtin(), width, height, &FlowOptions::new()).unwrap()
}

/// The same device's flow, through the host.
fn expected(gpu: &Gpu, [first, second]: &[Frame; 2]) -> FlowField {
    FlowEstimator::builtin(gpu.device(), first.width(), first.height())
        .unwrap()
        .estimate(first, second)
        .unwrap()
}

fn farthest(got: &[f32], want: &[f32]) -> f32 {
    assert_eq!(got.len(), want.len());
    got.iter().zip(want).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}

fn assert_refused<T: std::fmt::Debug>(result: anywarp::Result<T>, kind: ErrorKind, words: &str) {
    let error = result.expect_err(words);
    assert!(error.kind() == kind && error.to_string().contains(words), "{words}: {error:?}");
}

/// Each pixel's samples, by their index in RGBA.
fn arranged(frame: &Frame, order: &[usize]) -> Vec<u8> {
    frame
        .to_rgb8()
        .as_chunks()
        .0
        .iter()
        .flat_map(|&[r, g, b]| order.iter().map(move |&index| [r, g, b, 9][index]))
        .collect()
}

fn grey(frame: &Frame) -> Frame {
    Frame::from_rgb8(frame.width(), frame.height(), &arranged(frame, &[1, 1, 1])).unwrap()
}

#[test]
fn frames_are_read_in_every_format() {
    type Encode = fn(u8) -> Vec<u8>;
    let (byte, half, float): (Encode, Encode, Encode) = (
        |level| vec![level],
        |level| f16::from_f32(f32::from(level) / 255.0).to_le_bytes().into(),
        |level| (f32::from(level) / 255.0).to_le_bytes().into(),
    );
    let textures: [(Format, &[usize], Encode, f32); 7] = [
        (Format::Rgba8Unorm, &[0, 1, 2, 3], byte, 0.0),
        (Format::Rgba8UnormSrgb, &[0, 1, 2, 3], byte, 0.0),
        (Format::Bgra8Unorm, &[2, 1, 0, 3], byte, 0.0),
        (Format::Bgra8UnormSrgb, &[2, 1, 0, 3], byte, 0.0),
        (Format::R8Unorm, &[1], byte, 0.0),
        // Their levels are not exactly the bytes'.
        (Format::Rgba16Float, &[0, 1, 2, 3], half, 0.05),
        (Format::Rgba32Float, &[0, 1, 2, 3], float, 1e-3),
    ];
    let buffers: [(PixelFormat, &[usize]); 5] = [
        (PixelFormat::Rgb8, &[0, 1, 2]),
        (PixelFormat::Bgr8, &[2, 1, 0]),
        (PixelFormat::Rgba8, &[0, 1, 2, 3]),
        (PixelFormat::Bgra8, &[2, 1, 0, 3]),
        (PixelFormat::Grey8, &[1]),
    ];
    let frames = [0.0, 2.0].map(|shift| frame(SIZE, shift));
    for app in apps("formats") {
        let gpu = app.gpu();
        let (flow, colour, grey) =
            (builtin(&gpu, SIZE), expected(&gpu, &frames), expected(&gpu, &frames.each_ref().map(grey)));
        let error = |[first, second]: [Resource; 2], order: &[usize]| {
            let motion = app.buffer(&[0xff; 8 * SIZE[0] * SIZE[1]]);
            flow.submit(first, second, &[Output::motion(Resource::floats(&motion))]).unwrap().wait().unwrap();
            farthest(
                &floats(&app.read_buffer(&motion)),
                if order.len() == 1 { &grey } else { &colour }.as_slice(),
            )
        };
        for (format, order, encode, tolerance) in textures {
            let upload = |frame: &Frame| {
                let texture = app.texture(SIZE, format);
                app.write(&texture, &arranged(frame, order).into_iter().flat_map(encode).collect::<Vec<_>>());
                Resource::from(&texture)
            };
            let error = error(frames.each_ref().map(upload), order);
            assert!(error <= tolerance, "{format:?} on {gpu:?}: {error}");
        }
        for (format, order) in buffers {
            let row = SIZE[0] * order.len();
            let upload = |frame: &Frame| {
                let bytes = arranged(frame, order).chunks(row).collect::<Vec<_>>().join(&[200; 7][..]);
                let host = Frame::from_pixels(SIZE[0], SIZE[1], format, row + 7, &bytes).unwrap();
                assert_eq!(
                    arranged(&host, &order[..order.len().min(3)]),
                    arranged(frame, &order[..order.len().min(3)])
                );
                Resource::pixels(&app.buffer(&bytes), format, row + 7)
            };
            assert_eq!(error(frames.each_ref().map(upload), order), 0.0, "{format:?} on {gpu:?}");
        }
    }
}

#[test]
fn wide_pixels_are_read_on_the_host() {
    use PixelFormat::*;
    type Encode = fn(u8) -> Vec<u8>;
    let orders: [&[usize]; 5] = [&[0, 1, 2], &[2, 1, 0], &[0, 1, 2, 3], &[2, 1, 0, 3], &[1]];
    let depths: [([PixelFormat; 5], Encode); 3] = [
        // The two bytes differ, so that their order shows.
        ([Rgb16, Bgr16, Rgba16, Bgra16, Grey16], |level| {
            ((257 * u16::from(level)) ^ 0x55).to_ne_bytes().into()
        }),
        ([Rgb16F, Bgr16F, Rgba16F, Bgra16F, Grey16F], |level| {
            f16::from_f32(f32::from(level) / 255.0).to_ne_bytes().into()
        }),
        ([Rgb32F, Bgr32F, Rgba32F, Bgra32F, Grey32F], |level| {
            (f32::from(level) / 255.0).to_ne_bytes().into()
        }),
    ];
    let levels: Vec<u8> = (0..3 * 16 * 8).map(|index: usize| (index * 37) as u8).collect();
    let colour = Frame::from_rgb8(16, 8, &levels).unwrap();
    for (formats, encode) in depths {
        for (format, order) in formats.into_iter().zip(orders) {
            let samples: Vec<_> = arranged(&colour, order).into_iter().flat_map(encode).collect();
            // The padding is NaN as a float, and leaves the rows misaligned.
            let (row, want) = (samples.len() / 8, if order.len() == 1 { &grey(&colour) } else { &colour });
            let bytes = samples.chunks(row).collect::<Vec<_>>().join(&[0xff; 7][..]);
            let read = |bytes| Frame::from_pixels(16, 8, format, row + 7, bytes);
            assert_eq!(read(&bytes).unwrap().to_rgb8(), want.to_rgb8(), "{format:?}");
            assert_refused(read(&bytes[1..]), ErrorKind::InvalidInput, "but there are");
        }
    }
    assert_refused(Frame::from_pixels(1, 1, Grey32F, 4, &[0xff; 4]), ErrorKind::InvalidInput, "NaN");

    for app in apps("formats") {
        let wide = Resource::pixels(&app.buffer(&[0; 2 * 16 * 8]), Grey16, 32);
        let refused = builtin(&app.gpu(), [16, 8]).submit(wide.clone(), wide, &[]);
        assert_refused(refused, ErrorKind::InvalidInput, "must be bytes");
    }
}

/// With bindings so short that every conversion takes several, as well as with the defaults.
#[test]
fn flow_and_its_picture_are_written_in_every_format() {
    let frames = ["frame1", "frame2"]
        .map(|name| Frame::open(support::in_repository(&format!("examples/sample/{name}.png"))).unwrap());
    let [width, height] = [frames[0].width() - 1, frames[0].height()];
    let frames = frames.map(|frame| {
        Frame::from_pixels(width, height, PixelFormat::Rgb8, 3 * width + 3, &frame.to_rgb8()).unwrap()
    });
    let short = wgpu::Limits {
        max_storage_buffer_binding_size: (5 * width * height) as u64 / 4 * 4,
        ..Default::default()
    };
    // The built-in estimator's search needs more than that.
    let raft = FlowModel::open(checkpoint(&entries("RAFT small")).path()).unwrap();
    let both = |app: App| {
        let limited = (
            App::new(app.adapter.clone(), short.clone()),
            raft.clone(),
            FlowOptions::new().iterations(1).scale(0.25),
        );
        [(app, FlowModel::builtin(), FlowOptions::new()), limited]
    };
    for (app, model, options) in apps("formats").into_iter().flat_map(both) {
        let (gpu, size, stride) = (app.gpu(), [width, height], (3 * width).next_multiple_of(4) + 8);
        let want = FlowEstimator::new(gpu.device(), &model, width, height, &options)
            .unwrap()
            .estimate(&frames[0], &frames[1])
            .unwrap();
        let [two, four, halves, rgba, bgra, dim] = [
            Format::Rg32Float,
            Format::Rgba32Float,
            Format::Rg16Float,
            Format::Rgba8Unorm,
            Format::Bgra8UnormSrgb,
            Format::Rgba8Unorm,
        ]
        .map(|format| app.texture(size, format));
        let rgb = app.buffer(&vec![1; stride * height]);
        let outputs = [
            Output::motion(&two),
            Output::motion(&four),
            Output::motion(&halves),
            Output::picture(&rgba, None),
            Output::picture(&bgra, None),
            Output::picture(&dim, Some(1e-6)),
            Output::picture(Resource::pixels(&rgb, PixelFormat::Rgb8, stride), None),
        ];
        let flow = Flow::new(&gpu, &model, width, height, &options).unwrap();
        let done =
            flow.submit(&app.frame(&frames[0]), &app.frame(&frames[1]), &outputs).unwrap().wait().unwrap();

        assert!((done.largest_motion.unwrap() / want.largest_motion() - 1.0).abs() < 1e-5);
        assert_eq!(farthest(&floats(&app.read(&two)), want.as_slice()), 0.0);
        let padded: Vec<_> =
            want.as_slice().chunks(2).flat_map(|motion| [motion[0], motion[1], 0.0, 1.0]).collect();
        assert_eq!(farthest(&floats(&app.read(&four)), &padded), 0.0);
        let widened: Vec<_> =
            app.read(&halves).as_chunks().0.iter().map(|&bits| f16::from_le_bytes(bits).to_f32()).collect();
        assert!(
            widened
                .iter()
                .zip(want.as_slice())
                .all(|(got, want)| (got - want).abs() <= 1e-4 + want.abs() / 1024.0)
        );

        let picture = Frame::from_rgb8(width, height, &want.to_rgb8()).unwrap();
        for (format, stride, bytes) in [
            (PixelFormat::Rgba8, 4 * width, app.read(&rgba)),
            (PixelFormat::Bgra8, 4 * width, app.read(&bgra)),
            (PixelFormat::Rgb8, stride, app.read_buffer(&rgb)),
        ] {
            let got = Frame::from_pixels(width, height, format, stride, &bytes).unwrap().to_rgb8();
            let error = got.iter().zip(picture.to_rgb8()).map(|(got, want)| got.abs_diff(want)).max();
            assert!(error <= Some(1), "{format:?} on {gpu:?}: {error:?}");
        }
        let is_off_the_scale = |pixel: &[u8]| pixel[..3].iter().max() == Some(&191) && pixel[3] == 255;
        assert!(app.read(&dim).chunks(4).all(is_off_the_scale));
    }
}

#[test]
fn resources_that_do_not_fit_are_refused() {
    for app in apps("refusals") {
        let (gpu, good) = (app.gpu(), app.frame(&frame(SIZE, 0.0)));
        let (flow, texture) = (builtin(&gpu, SIZE), |format| app.texture(SIZE, format));
        let (drawn, destroyed) = (
            app.texture_for(SIZE, Format::Rgba8Unorm, wgpu::TextureUsages::TEXTURE_BINDING),
            texture(Format::Rgba8Unorm),
        );
        destroyed.destroy();
        let buffer = app.buffer(&[0; 4 * SIZE[0] * SIZE[1]]);
        let mut inputs = vec![
            (
                Resource::from(&app.texture([45, 30], Format::Rgba8Unorm)),
                "the second frame: the texture is 45x30, but must be 45x31",
            ),
            ((&texture(Format::Rgba8Uint)).into(), "Rgba8Uint are not supported"),
            ((&texture(Format::Rg32Float)).into(), "must have colours"),
            ((&drawn).into(), "lacks the usage COPY_SRC"),
            ((&destroyed).into(), "an input cannot be copied"),
            (Resource::floats(&buffer), "not a buffer of floats"),
            (Resource::pixels(&buffer, PixelFormat::Rgba8, 179), "the stride is 179"),
            (Resource::pixels(&buffer, PixelFormat::Rgba8, 181), "but there are 5580"),
            (Resource::pixels(&buffer, PixelFormat::Rgba8, usize::MAX), "but there are 5580"),
            (Resource::from(&good).normalised([0.0; 3], [1.0; 3]), "only a model's"),
        ];
        let other = (!app.is_gl()).then(|| App::new(app.adapter.clone(), Default::default()));
        inputs.extend(
            other.iter().map(|other| {
                ((&other.texture(SIZE, Format::Rgba8Unorm)).into(), "must belong to this device")
            }),
        );
        for (input, words) in inputs {
            assert_refused(flow.submit(&good, input, &[]), ErrorKind::InvalidInput, words);
        }
        for (output, words) in [
            (Output::motion(&good), "the motion: its format must have 2 or 4 floats"),
            (Output::motion(Resource::floats(&buffer)), "needs 11160 bytes, but has 5580"),
            (Output::picture(&texture(Format::R8Unorm), None), "must have colours"),
            (Output::picture(&drawn, None), "lacks the usage COPY_DST"),
            (Output::picture(&good, Some(f32::NAN)), "max_flow"),
            (Output::picture(Resource::pixels(&buffer, PixelFormat::Rgb8, 135), None), "multiple of 4"),
            (Output::picture(&destroyed, None), "an output cannot be copied"),
        ] {
            assert_refused(
                flow.submit(&good, &good, &[output]).and_then(|run| run.wait()),
                ErrorKind::InvalidInput,
                words,
            );
        }
        let picture = texture(Format::Rgba8Unorm);
        flow.submit(&good, &good, &[Output::picture(&picture, Some(1e9))]).unwrap().wait().unwrap();
        assert!(app.read(&picture).iter().all(|&level| level >= 254));
    }
}

#[test]
fn a_device_that_cannot_compute_says_which_limits_to_ask_for() {
    for app in apps("limits").iter().filter(|app| !app.is_gl()) {
        for own in [wgpu::Limits::downlevel_defaults(), wgpu::Limits::downlevel_webgl2_defaults()] {
            let weak = App::new(app.adapter.clone(), own.clone());
            assert_refused(
                Gpu::new(&weak.device, &weak.queue, &DeviceOptions::new()),
                ErrorKind::Device,
                "wgpu31::limits",
            );
            let raised = App::new(app.adapter.clone(), wgpu31::limits(&app.adapter, own));
            let frame = raised.frame(&frame(SIZE, 0.0));
            builtin(&raised.gpu(), SIZE).submit(&frame, &frame, &[]).unwrap().wait().unwrap();
        }
    }
}

#[test]
fn handles_cross_threads() {
    fn shared<T: Send + Sync + 'static>() {}
    shared::<(Gpu, Flow, wgpu31::Model, wgpu31::Run, wgpu31::Done, Resource, Output)>();
}

#[test]
fn an_app_that_grants_the_features_gets_f16() {
    let file = checkpoint(&entries("RAFT small"));
    let (model, frames) = (FlowModel::open(file.path()).unwrap(), [0.0, 2.0].map(|shift| frame(SIZE, shift)));
    let options = FlowOptions::new().iterations(1).precision(Precision::F16);
    for plain in apps("f16 on an app's device") {
        let adapter = plain.adapter.clone();
        let required_features = wgpu31::features(&adapter);
        if !required_features.contains(wgpu::Features::SHADER_F16) {
            continue;
        }
        let required_limits = wgpu31::limits(&adapter, wgpu::Limits::default());
        let app = App::with(
            adapter,
            &wgpu::DeviceDescriptor { required_features, required_limits, ..Default::default() },
        );
        let gpu = app.gpu();
        let estimator = FlowEstimator::new(gpu.device(), &model, SIZE[0], SIZE[1], &options).unwrap();
        assert_eq!(estimator.precision(), Precision::F16);
        let ([first, second], motion) =
            (frames.each_ref().map(|frame| app.frame(frame)), app.texture(SIZE, Format::Rg32Float));
        let flow = Flow::new(&gpu, &model, SIZE[0], SIZE[1], &options).unwrap();
        flow.submit(&first, &second, &[Output::motion(&motion)]).unwrap().wait().unwrap();
        let through_the_host = estimator.estimate(&frames[0], &frames[1]).unwrap();
        assert!(farthest(&floats(&app.read(&motion)), through_the_host.as_slice()) < 0.02);
    }
}
