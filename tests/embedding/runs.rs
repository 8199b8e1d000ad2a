//! Submitting, awaiting, cancelling, pausing, and losing the device.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anywarp::Tensor;
use anywarp::wgpu31::{Run, paused};
use parking_lot::Mutex;

use super::*;

/// A network that takes many submissions.
fn slow(gpu: &Gpu) -> (Flow, [usize; 2]) {
    let model = FlowModel::open(checkpoint(&entries("RAFT small")).path()).unwrap();
    (Flow::new(gpu, &model, 128, 128, &FlowOptions::new().iterations(256)).unwrap(), [128, 128])
}

#[test]
fn frames_are_taken_when_they_are_submitted() {
    for app in apps("queued runs") {
        let gpu = app.gpu();
        let (flow, first, live) =
            (builtin(&gpu, SIZE), app.frame(&frame(SIZE, 0.0)), app.texture(SIZE, Format::Rgba8Unorm));
        let submit = |shift: f32| {
            let motion = app.texture(SIZE, Format::Rg32Float);
            app.write(&live, &arranged(&frame(SIZE, shift), &[0, 1, 2, 3]));
            (shift, flow.submit(&first, &live, &[Output::motion(&motion)]).unwrap(), motion)
        };
        // Awaited in the wrong order.
        for (shift, run, motion) in [1.0, -2.0, 3.0, 0.5].map(submit).into_iter().rev() {
            assert!(pollster::block_on(run).unwrap().time > Duration::ZERO);
            let want = expected(&gpu, &[frame(SIZE, 0.0), frame(SIZE, shift)]);
            assert_eq!(farthest(&floats(&app.read(&motion)), want.as_slice()), 0.0);
        }
    }
}

#[test]
fn a_run_advances_beside_the_app_and_can_be_cancelled() {
    for app in apps("cancelling") {
        let gpu = app.gpu();
        let (flow, size) = slow(&gpu);
        let (still, motion) = (app.frame(&frame(size, 0.0)), app.texture(size, Format::Rg32Float));
        let [running, queued, dropped] =
            [(); 3].map(|()| flow.submit(&still, &still, &[Output::motion(&motion)]).unwrap());
        let untouched = || app.read(&motion).iter().all(|&byte| byte == 0);

        // The app's own work gets through, again and again, long before the run ends.
        assert!((0..5).all(|_| untouched()) && !running.is_finished());
        drop(dropped);
        queued.cancel();
        assert!(queued.is_finished());
        running.cancel();
        for run in [queued, running] {
            assert_refused(run.wait(), ErrorKind::Cancelled, "cancelled");
        }

        let (small, frame) = (builtin(&gpu, SIZE), app.frame(&frame(SIZE, 0.0)));
        let next = small.submit(&frame, &frame, &[]).unwrap();
        while !next.is_finished() {
            std::thread::yield_now();
        }
        next.cancel();
        assert!(next.wait().is_ok() && untouched());
    }
}

#[test]
fn the_queue_is_bounded_in_runs_and_in_bytes() {
    for app in apps("a full queue").iter().filter(|app| !app.is_gl()) {
        let gpu =
            Gpu::new(&app.device, &app.queue, &DeviceOptions::new().no_cache().max_memory(64 << 20)).unwrap();
        let (flow, size) = slow(&gpu);
        // Two frames of floats are half a MiB.
        for (format, room) in [(Format::R8Unorm, 256), (Format::Rgba32Float, 128)] {
            let still = app.texture(size, format);
            let submit = || flow.submit(&still, &still, &[]);
            let mut runs: Vec<_> = std::iter::repeat_with(submit).take(1000).map_while(Result::ok).collect();
            assert_eq!(runs.iter().filter(|run| !run.is_finished()).count(), room);
            assert_refused(submit(), ErrorKind::OutOfMemory, "the queue is full");
            runs.pop();
            runs.push(submit().unwrap());
            runs.iter().rev().for_each(Run::cancel);
            runs.into_iter().for_each(|run| drop(run.wait()));
        }
    }
}

#[test]
fn nothing_is_submitted_during_a_pause() {
    for app in apps("pausing") {
        let gpu = app.gpu();
        let (flow, size) = slow(&gpu);
        let still = app.frame(&frame(size, 0.0));
        let run = flow.submit(&still, &still, &[]).unwrap();
        // This is what configuring a surface demands.
        let is_idle = || app.device.poll(wgpu::PollType::wait_indefinitely()).unwrap().is_queue_empty();
        for _ in 0..5 {
            std::thread::sleep(Duration::from_millis(20));
            assert!(paused(|| is_idle() && paused(is_idle)));
        }
        paused(|| {
            let words = "inside `wgpu31::paused`";
            assert_refused(flow.submit(&still, &still, &[]), ErrorKind::InvalidInput, words);
            assert_refused(
                gpu.device().channelnorm(&Tensor::new([1; 4], vec![1.0]).unwrap()),
                ErrorKind::InvalidInput,
                words,
            );
            assert_refused(run.wait(), ErrorKind::InvalidInput, words);
        });
    }
}

#[test]
fn the_app_keeps_its_handlers_and_a_loss_is_an_error() {
    for app in apps("a lost device") {
        let gpu = app.gpu();
        let (flow, size) = slow(&gpu);
        let still = app.frame(&frame(size, 0.0));
        let runs = [(); 2].map(|()| flow.submit(&still, &still, &[]).unwrap());
        let heard = || std::mem::take(&mut *app.heard.lock());

        app.empty(4, wgpu::BufferUsages::empty());
        assert!(matches!(&heard()[..], [mistake] if mistake.contains("create_buffer")));

        app.device.destroy();
        let late = flow.submit(&still, &still, &[]).and_then(Run::wait);
        for result in runs.map(Run::wait).into_iter().chain([late]) {
            assert!(result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Device), "{result:?}");
        }
        assert_refused(Gpu::new(&app.device, &app.queue, &DeviceOptions::new()), ErrorKind::Device, "lost");
        drop(app.device.poll(wgpu::PollType::wait_indefinitely()));
        assert_eq!(heard(), ["lost"]);
    }
}

/// They are called by whichever thread next submits or polls, which here is anywarp's.
#[test]
fn the_apps_callbacks_may_lock_pause_and_submit() {
    for app in apps("callbacks") {
        let gpu = app.gpu();
        let ((flow, size), small) = (slow(&gpu), builtin(&gpu, SIZE));
        let [large, still] = [size, SIZE].map(|size| app.frame(&frame(size, 0.0)));
        let state = Arc::new(Mutex::new(Some(flow.submit(&large, &large, &[]).unwrap())));
        let (mut held, (entered, has_entered), (sender, next)) =
            (state.lock(), mpsc::channel(), mpsc::channel());
        let shared = state.clone();
        app.queue.on_submitted_work_done(move || {
            entered.send(()).unwrap();
            assert!(paused(|| shared.lock().is_none()));
            sender.send(small.submit(&still, &still, &[])).unwrap();
        });
        has_entered.recv().unwrap();
        *held = None;
        drop(held);
        paused(|| ());
        next.recv().unwrap().unwrap().wait().unwrap();
    }
}

#[test]
fn flow_that_overflows_is_not_delivered() {
    let mut entries = entries("RAFT small");
    entries
        .iter_mut()
        .filter(|entry| entry.key.ends_with("flow_head.conv2.bias"))
        .for_each(|entry| entry.offset = 1e12);
    let model = FlowModel::open(checkpoint(&entries).path()).unwrap();
    for app in apps("overflow") {
        let flow =
            Flow::new(&app.gpu(), &model, SIZE[0], SIZE[1], &FlowOptions::new().iterations(1)).unwrap();
        let (still, picture) = (app.frame(&frame(SIZE, 0.0)), app.texture(SIZE, Format::Rgba8Unorm));
        let run = flow.submit(&still, &still, &[Output::picture(&picture, None)]).unwrap();
        assert_refused(run.wait(), ErrorKind::InvalidInput, "overflowed");
        assert!(app.read(&picture).iter().all(|&byte| byte == 0));
    }
}
