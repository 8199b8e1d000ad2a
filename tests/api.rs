//! The library as a program uses it: errors, threads, budgets and lost devices.

mod support;

use anywarp::internals::{Random, auto_with};
use anywarp::{
    Backend, Correlation, Deform, Device, DeviceKind, DeviceOptions, ErrorKind, GridSample, Resample2d,
    SpatialCorrelation, Tensor,
};
use support::{adapters, devices};

fn ones(shape: &[usize]) -> Tensor {
    Tensor::new(shape, vec![1.0; shape.iter().product()]).unwrap()
}

#[test]
fn bad_operands_are_named() {
    let cpu = Device::cpu().unwrap();
    let image = &ones(&[1, 4, 5, 6]);
    let correlate = |parameters| cpu.correlation(image, image, parameters);
    let warp = |flow: &[usize]| cpu.resample2d(image, &ones(flow), Resample2d::bilinear());
    let convolve = |offset: &[usize], weight: &[usize], bias: &[usize]| {
        cpu.deform_conv(image, &ones(offset), None, &ones(weight), Some(ones(bias).view()), Deform::new())
    };
    let rows = [
        (cpu.channelnorm(&ones(&[4, 5, 6])), "add a batch axis"),
        (cpu.grid_sample(&ones(&[1, 4, 0, 6]), &ones(&[1, 2, 2, 2]), GridSample::new()), "no values"),
        (convolve(&[1, 18, 3, 4], &[2, 0, 3, 3], &[2]), "only the batch axis may be empty"),
        (
            cpu.correlation(image, &ones(&[1, 4, 5, 7]), Correlation::new(1)),
            "input2 needs shape [1, 4, 5, 6]",
        ),
        (correlate(Correlation::new(1).kernel_size(2)), "kernel_size must be odd"),
        (correlate(Correlation::new(1).stride2(0)), "stride2 must be from 1"),
        (correlate(Correlation::new(usize::MAX)), "must be from 0"),
        (correlate(Correlation::new(4).pad_size(0)), "set pad_size to 4"),
        (correlate(Correlation::new(4_000_000)), "no memory holds"),
        (
            cpu.spatial_correlation(image, image, SpatialCorrelation::new([3, 3]).kernel_size([9, 1])),
            "does not fit",
        ),
        (warp(&[1, 5, 6, 2]), "channels-last"),
        (warp(&[1, 2, 6, 6]), "smaller than flow"),
        (cpu.grid_sample(image, &ones(&[1, 2, 5, 6]), GridSample::new()), "channels-first"),
        (convolve(&[1, 18, 5, 6], &[2, 4, 3, 3], &[2]), "offset needs shape [1, 18, 3, 4]"),
        (convolve(&[1, 54, 3, 4], &[2, 4, 3, 3], &[2]), "3 offset groups"),
        (convolve(&[1, 18, 3, 4], &[2, 3, 3, 3], &[2]), "does not fit 4 input channels"),
        (convolve(&[1, 18, 3, 4], &[2, 8, 3, 3], &[2]), "does not fit 4 input channels"),
        (convolve(&[1, 18, 3, 4], &[2, 4, 3, 3], &[3]), "bias needs shape [2]"),
        (Tensor::new([2, 3], vec![0.0; 5]), "needs 6 values"),
    ];
    let wrong = rows.iter().filter(|(result, words)| {
        !result
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::InvalidInput && error.to_string().contains(words))
    });
    assert_eq!(wrong.map(|row| format!("{row:?}")).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn no_images_boxes_or_points_give_an_empty_result() {
    let empty = &ones(&[0, 3, 4, 5]);
    for device in devices() {
        assert_eq!(device.correlation(empty, empty, Correlation::new(1)).unwrap().shape(), [0, 9, 4, 5]);
        let pooled = device.roi_align(&ones(&[1, 3, 4, 5]), &ones(&[0, 5]), anywarp::RoiAlign::new([2, 7]));
        assert_eq!(pooled.unwrap().shape(), [0, 3, 2, 7]);
        let sampled = device.grid_sample(&ones(&[1, 3, 4, 5]), &ones(&[1, 1, 0, 2]), GridSample::new());
        assert_eq!(sampled.unwrap().shape(), [1, 3, 1, 0]);
    }
}

#[test]
fn a_sum_of_nothing_is_zero() {
    for device in devices() {
        assert_eq!(device.channelnorm(&ones(&[1, 0, 1, 2])).unwrap().as_slice(), [0.0; 2]);
        let (value, locations, weights) =
            (ones(&[1, 2, 1, 3]), ones(&[1, 1, 1, 1, 0, 2]), ones(&[1, 1, 1, 1, 0]));
        let attended = device.ms_deform_attn(&value, &[[1, 2]], &locations, &weights);
        assert_eq!(attended.unwrap().as_slice(), [0.0; 3]);
    }
}

#[test]
fn a_job_over_the_budget_is_refused_before_it_allocates() {
    let image = &ones(&[1, 1, 256, 256]);
    for device in devices() {
        // Four terabytes.
        let error = device.correlation(image, image, Correlation::new(2000)).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Unsupported), "{error}");

        let small =
            Device::open(&DeviceOptions::new().backend(device.info().backend).max_memory(1 << 20)).unwrap();
        let error = small.correlation(image, image, Correlation::new(4)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.to_string().contains("the budget is 1 MiB"), "{error}");
        assert_eq!(small.channelnorm(&ones(&[1, 4, 1, 1])).unwrap().as_slice(), [2.0]);
    }
}

#[test]
fn threads_share_a_device_while_shapes_change() {
    for device in devices() {
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let device = &device;
                scope.spawn(move || {
                    for round in 0..100 {
                        // More shapes than the cache holds, each large enough to be shared among threads.
                        let (shape, value) = ([1, 4, 200, 400 + round], (thread * 100 + round) as f32);
                        let input = Tensor::new(shape, vec![value; shape.iter().product()]).unwrap();
                        let norms = device.channelnorm(&input).unwrap();
                        assert!(norms.as_slice().iter().all(|norm| (norm - 2.0 * value).abs() < 1e-3));
                    }
                });
            }
        });
    }
}

#[test]
fn the_thread_count_changes_no_bit() {
    let random = &mut Random::new(3);
    let [image, offset, weight] =
        [[1, 24, 40, 50], [1, 18, 40, 50], [140, 24, 3, 3]].map(|shape| random.tensor(shape, 2.0));
    let results = [1, 2, 7].map(|threads| {
        let cpu = Device::open(&DeviceOptions::new().backend(Backend::Cpu).threads(threads)).unwrap();
        let convolved = cpu.deform_conv(&image, &offset, None, &weight, None, Deform::new().padding([1, 1]));
        [convolved.unwrap(), cpu.correlation(&image, &image, Correlation::new(4)).unwrap()]
    });
    assert!(results[0] == results[1] && results[0] == results[2]);
}

#[test]
fn auto_never_picks_a_software_driver() {
    assert_ne!(Device::auto().unwrap().info().kind, DeviceKind::Software);
}

#[test]
fn a_device_that_is_named_but_missing_is_an_error() {
    let elsewhere = if cfg!(windows) { Backend::Metal } else { Backend::Dx12 };
    let any = DeviceOptions::new;
    for options in [any().backend(elsewhere), any().device(99), any().device("no such card")] {
        assert_eq!(Device::open(&options).unwrap_err().kind(), ErrorKind::Device, "{options:?}");
    }
    assert_eq!(Device::open(&any().threads(0)).unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn auto_moves_to_the_cpu_when_its_gpu_is_lost() {
    let frames = anywarp::Frame::from_rgb8(40, 30, &[90; 40 * 30 * 3]).unwrap();
    for adapter in adapters("losing a device") {
        let (device, lose) = auto_with(adapter, &DeviceOptions::new().no_cache()).unwrap().unwrap();
        let estimator = anywarp::FlowEstimator::builtin(&device, 40, 30).unwrap();
        assert_eq!(estimator.device(), *adapter.info());
        lose();
        assert_eq!(estimator.estimate(&frames, &frames).unwrap().get(20, 15), Some([0.0, 0.0]));
        assert_eq!((estimator.device().backend, device.info().backend), (Backend::Cpu, Backend::Cpu));

        let (device, lose) = auto_with(adapter, &DeviceOptions::new().no_cache()).unwrap().unwrap();
        lose();
        assert_eq!(device.info().backend, Backend::Cpu, "the self-check must notice");
    }
}
