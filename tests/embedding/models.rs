//! ONNX models on an app's resources.

use anywarp::wgpu31::Model;

use super::forge::{self, FLOAT, INT64, input, node, output};
use super::support::scratch::Scratch;
use super::*;

fn plan(gpu: &Gpu, parts: &[Vec<u8>], shapes: &[(&str, &[usize])]) -> anywarp::Result<Model> {
    let scratch = Scratch::new();
    scratch.write("model.onnx", forge::model(parts));
    Model::new(gpu, &anywarp::Model::open(gpu.device(), scratch.path("model.onnx"))?, shapes)
}

#[test]
fn a_model_warps_a_texture_along_another() {
    let parts = [
        input("image", FLOAT, "1 3 h w"),
        input("flow", FLOAT, "1 2 h w"),
        node("warped = anywarp::Resample2d image flow"),
        node("speed = anywarp::ChannelNorm flow"),
        node("size = Shape image"),
        output("size"),
        output("warped"),
        output("speed"),
    ];
    let ([width, height], picture) = (SIZE, frame(SIZE, 0.0));
    let field =
        FlowField::new(width, height, (0..width * height).flat_map(|at| [(at % 3) as f32, -1.0]).collect())
            .unwrap();
    let want = field.warp(&anywarp::Device::cpu().unwrap(), &picture).unwrap().to_rgb8();
    for app in apps("models") {
        let model =
            plan(&app.gpu(), &parts, &[("flow", &[1, 2, height, width]), ("image", &[1, 3, height, width])])
                .unwrap();
        assert_eq!(
            (model.output_shape("speed"), model.output_shape("x")),
            (Some(&[1, 1, height, width][..]), None)
        );
        let [motion, warped, speed] =
            [Format::Rg32Float, Format::Bgra8Unorm, Format::R32Float].map(|format| app.texture(SIZE, format));
        app.write(&motion, bytemuck::cast_slice(field.as_slice()));
        let (planes, mean, deviation) =
            (app.buffer(&vec![0; 12 * width * height]), [0.5, 0.4, 0.3], [0.2, 0.25, 0.5]);
        let normalised = |texture: &wgpu::Texture| Resource::from(texture).normalised(mean, deviation);
        let inputs = [("image", normalised(&app.frame(&picture))), ("flow", (&motion).into())];
        let outputs = [
            ("warped", normalised(&warped)),
            ("warped", Resource::floats(&planes)),
            ("speed", (&speed).into()),
        ];
        model.submit(&inputs, &outputs).unwrap().wait().unwrap();

        assert_eq!(
            Frame::from_pixels(width, height, PixelFormat::Bgra8, 4 * width, &app.read(&warped))
                .unwrap()
                .to_rgb8(),
            want
        );
        let plane = |c: usize| {
            want.iter()
                .skip(c)
                .step_by(3)
                .map(move |&level| (f32::from(level) / 255.0 - mean[c]) / deviation[c])
        };
        assert!(
            farthest(&floats(&app.read_buffer(&planes)), &(0..3).flat_map(plane).collect::<Vec<_>>()) < 1e-5
        );
        let speeds: Vec<_> = field.as_slice().chunks(2).map(|motion| motion[0].hypot(motion[1])).collect();
        assert!(farthest(&floats(&app.read(&speed)), &speeds) < 1e-5);

        assert_refused(
            model.submit(&inputs[..1], &[]),
            ErrorKind::InvalidInput,
            "\"flow\" must be given once",
        );
        assert_refused(model.submit(&inputs, &inputs), ErrorKind::InvalidInput, "no output \"image\"");
        assert_refused(
            model.submit(&inputs, &[("size", Resource::floats(&planes))]),
            ErrorKind::Unsupported,
            "shapes alone",
        );
        assert_refused(
            model.submit(&inputs, &[("size", (&speed).into())]),
            ErrorKind::InvalidInput,
            "not that of one picture",
        );
    }
}

#[test]
fn nan_stays_nan_in_half_floats() {
    let parts = [input("x", FLOAT, "1 1 1 4"), node("y = Neg x"), output("y")];
    for app in apps("half floats") {
        let model = plan(&app.gpu(), &parts, &[("x", &[1, 1, 1, 4])]).unwrap();
        let x = app.buffer(bytemuck::cast_slice(&[f32::NAN, 1e9, -2.0, f32::NEG_INFINITY]));
        let y = app.texture([4, 1], Format::R16Float);
        model.submit(&[("x", Resource::floats(&x))], &[("y", (&y).into())]).unwrap().wait().unwrap();
        let halves: Vec<_> =
            app.read(&y).as_chunks().0.iter().map(|&bytes| f16::from_le_bytes(bytes)).collect();
        assert!(halves[0].is_nan() && halves[1..] == [f16::MIN, f16::from_f32(2.0), f16::MAX], "{halves:?}");
    }
}

#[test]
fn an_index_out_of_range_fails_the_run() {
    let table = forge::floats("table", &[3], &[10.0, 20.0, 30.0]);
    let parts = [
        input("x", FLOAT, "n"),
        table,
        node("index = Cast x to=7"),
        node("y = Gather table index"),
        output("y"),
    ];
    for app in apps("models") {
        let (gpu, y) = (app.gpu(), app.buffer(&[0; 8]));
        let model = plan(&gpu, &parts, &[("x", &[2])]).unwrap();
        let run = |x: [f32; 2]| {
            let x = app.buffer(bytemuck::cast_slice(&x));
            model.submit(&[("x", Resource::floats(&x))], &[("y", Resource::floats(&y))]).unwrap().wait()
        };
        run([2.0, 0.0]).unwrap();
        assert_refused(run([1.0, 5.0]), ErrorKind::InvalidInput, "5 is outside");
        assert_eq!(floats(&app.read_buffer(&y)), [30.0, 10.0]);

        assert_refused(plan(&gpu, &parts, &[("x", &[2, 2])]), ErrorKind::InvalidInput, "shape [2, 2]");
        assert_refused(plan(&gpu, &parts, &[("x", &[0])]), ErrorKind::InvalidInput, "empty");
        let labels = [input("x", INT64, "n"), node("y = Neg x"), output("y")];
        assert_refused(plan(&gpu, &labels, &[("x", &[2])]), ErrorKind::Unsupported, "must be floats");
    }
}

#[test]
fn what_one_run_leaves_on_the_gpu_feeds_another() {
    let negation = [input("x", FLOAT, "3"), node("y = Neg x"), output("y")];
    let product = [input("a", FLOAT, "3"), input("b", FLOAT, "3"), node("c = Mul a b"), output("c")];
    for app in apps("chained runs") {
        let (gpu, start) = (app.gpu(), app.buffer(bytemuck::cast_slice(&[1.0_f32, -2.0, 3.0])));
        let negation = plan(&gpu, &negation, &[("x", &[3])]).unwrap();
        let product = plan(&gpu, &product, &[("a", &[3]), ("b", &[3])]).unwrap();
        let (state, between) = (Resource::floats(&start), Resource::floats(&app.buffer(&[0; 12])));
        for _ in 0..2 {
            negation.submit(&[("x", state.clone())], &[("y", between.clone())]).unwrap().wait().unwrap();
            let inputs = [("a", between.clone()), ("b", state.clone())];
            product.submit(&inputs, &[("c", state.clone())]).unwrap().wait().unwrap();
        }
        assert_eq!(floats(&app.read_buffer(&start)), [-1.0, -16.0, -81.0]);
    }
}
