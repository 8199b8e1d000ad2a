//! `anywarp flow` from and to video. These need `ffmpeg`.
#![cfg(feature = "cli")]

mod support;

use std::fs;
use std::process::Command;

use anywarp::Frame;
use support::scratch::{SIZE, Scratch};

/// The pairs move by 1, 2, 3 and 4 pixels.
const SHIFTS: [f32; 5] = [0.0, 1.0, 3.0, 6.0, 10.0];

/// A folder with those frames in `in`, if there is an ffmpeg.
fn with_ffmpeg(test: &str) -> Option<Scratch> {
    if Command::new("ffmpeg").arg("-version").output().is_err() {
        assert!(std::env::var_os("ANYWARP_EXPECT").is_none(), "ffmpeg is missing");
        support::say(&format!("NOT TESTED: {test}, which needs ffmpeg"));
        return None;
    }
    let scratch = Scratch::new();
    scratch.frames("in", SIZE, &SHIFTS);
    Some(scratch)
}

/// What it printed, if it succeeded.
fn try_ffmpeg(scratch: &Scratch, line: &str) -> Result<String, String> {
    let ran = Command::new("ffmpeg").current_dir(scratch.path(".")).args(line.split(' ')).output().unwrap();
    let said = String::from_utf8_lossy(&ran.stderr).into_owned();
    if ran.status.success() { Ok(said) } else { Err(said) }
}

fn ffmpeg(scratch: &Scratch, line: &str) -> String {
    try_ffmpeg(scratch, line).unwrap()
}

fn motions(scratch: &Scratch, folder: &str) -> Vec<[i32; 2]> {
    results(scratch, folder).iter().map(|name| scratch.motion(&format!("{folder}/{name}"))).collect()
}

fn results(scratch: &Scratch, folder: &str) -> Vec<String> {
    scratch.list(folder).into_iter().filter(|name| name != ".anywarp-record").collect()
}

#[test]
fn every_frame_is_read_once_whatever_the_timing_and_name() {
    let Some(scratch) = with_ffmpeg("reading video") else { return };
    // Gaps of 0 to 1.3 seconds.
    let uneven =
        |sync| format!("-i in/%d.png -vf setpts=N*N*(N-1)/25/TB {sync} passthrough -c:v png uneven.mkv");
    try_ffmpeg(&scratch, &uneven("-fps_mode")).unwrap_or_else(|_| ffmpeg(&scratch, &uneven("-vsync")));
    let name = if cfg!(windows) { "-at12%d.mkv" } else { "-at:12%d.mkv" };
    fs::rename(scratch.path("uneven.mkv"), scratch.path(name)).unwrap();
    assert_eq!(scratch.json(&format!("flow -o out -- {name}"))["pairs"], 4);
    assert_eq!(results(&scratch, "out"), ["000000.flo", "000001.flo", "000002.flo", "000003.flo"]);
    assert_eq!(motions(&scratch, "out"), [[1, 0], [2, 0], [3, 0], [4, 0]]);

    let whole = scratch.tree("out");
    fs::remove_file(scratch.path("out/000002.flo")).unwrap();
    assert_eq!(scratch.json(&format!("flow -o out --resume -- {name}"))["pairs"], 1);
    assert!(scratch.tree("out") == whole);
}

#[test]
#[ignore = "slow"]
fn a_resume_goes_by_each_frame_of_a_video() {
    let Some(scratch) = with_ffmpeg("resuming video") else { return };
    ffmpeg(&scratch, "-i in/%d.png -frames:v 4 -c:v png short.mkv");
    scratch.json("flow short.mkv -o out");
    // Another container, with another first frame and one more at the end.
    scratch.frames("in", SIZE, &[-2.0]);
    ffmpeg(&scratch, "-i in/%d.png -c:v png long.mov");
    let report = scratch.json("flow long.mov -o out --resume");
    assert_eq!((&report["pairs"], &report["skipped"]), (&2.into(), &2.into()));
    assert_eq!(motions(&scratch, "out"), [[3, 0], [2, 0], [3, 0], [4, 0]]);
}

#[test]
fn a_truncated_video_is_an_error_and_a_padded_one_is_not() {
    cut_and_pad(&["a.ts", "-c:v mpeg4 -movflags faststart a.mp4"], &[b"\n\n\n\n"]);
}

#[test]
#[ignore = "slow"]
fn truncation_is_told_from_padding_in_any_container() {
    // Only codecs that every build of ffmpeg has.
    let outputs = [
        "-pix_fmt yuv420p a.y4m",
        "a.ts",
        "a.m2ts",
        "a.mpg",
        "a.vob",
        "a.mxf",
        "a.flv",
        "a.wmv",
        "a.gif",
        "a.apng",
        "a.mjpeg",
        "-c:v mjpeg a.avi",
        "-c:v ffv1 a.mkv",
        "-c:v mpeg4 -movflags faststart a.mp4",
        "-c:v mpeg4 -g 2 -movflags frag_keyframe+empty_moov pieces.mp4",
    ];
    cut_and_pad(&outputs, &[]);
    // ffmpeg itself takes what follows these for a frame.
    let padded: Vec<_> =
        outputs.into_iter().filter(|name| !name.ends_with(".y4m") && !name.ends_with(".mjpeg")).collect();
    cut_and_pad(&padded, &[b"\r\n", b"a note", &[0; 200_000]]);
    cut_and_pad(&["-c:v mpeg4 a.mp4"], &[b"text"]);
}

fn cut_and_pad(outputs: &[&str], paddings: &[&[u8]]) {
    let Some(scratch) = with_ffmpeg("truncated video") else { return };
    ffmpeg(&scratch, &format!("-i in/%d.png {}", outputs.join(" ")));
    let mut wrong = Vec::new();
    for name in outputs.iter().map(|output| output.rsplit(' ').next().unwrap()) {
        let whole = scratch.read(name);
        for padding in paddings.iter().copied().chain(paddings.is_empty().then_some(&[][..])) {
            scratch.write(name, [&whole, padding].concat());
            let ran = scratch.run(&format!("flow {name} -o of-{name}/"));
            if !ran.status.success() || !ran.stdout.starts_with(b"4 pairs") {
                wrong.push(format!("{name} and {} bytes: {ran:?}", padding.len()));
            }
        }
        for length in [whole.len() * 7 / 10, whole.len() - 9] {
            scratch.write(&format!("cut-{name}"), &whole[..length]);
            let ran = scratch.run(&format!("flow cut-{name} -o out"));
            if ran.status.code() != Some(1) || !String::from_utf8_lossy(&ran.stderr).contains("truncated") {
                wrong.push(format!("{length} bytes of {name}: {ran:?}"));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn a_trimmed_stream_gives_no_flow_across_its_gap() {
    let Some(scratch) = with_ffmpeg("trimmed video") else { return };
    // The frames are sent in the order 0, 2, 1, 4, 3.
    ffmpeg(&scratch, "-i in/%d.png -c:v mpeg2video -q:v 1 -bf 1 whole.ts");
    ffmpeg(&scratch, "-i whole.ts -c copy -frames:v 4 trim.ts -c copy -frames:v 4 trim.mov");
    let trim = scratch.read("trim.ts");
    scratch.write("padded.ts", [&trim[..], &[0; 1000]].concat());
    for (name, fate, expected) in
        [("padded.ts", "left out", &[[1, 0], [2, 0]][..]), ("trim.mov", "used", &[[1, 0], [2, 0], [7, 0]])]
    {
        let ran = scratch.run(&format!("flow {name} -o of-{name}/"));
        let said = String::from_utf8_lossy(&ran.stderr);
        assert!(ran.status.success() && said.contains(&format!("(1 of 4 frames) is {fate}")), "{said}");
        assert_eq!(motions(&scratch, &format!("of-{name}")), expected);
    }
    // A download that was given its full size first.
    scratch.write("blanked.ts", [&trim[..trim.len() - 9], &[0; 1000]].concat());
    scratch.assert_refused(&[("flow blanked.ts -o out", 1, &["truncated"])]);
}

/// A recorder that is killed leaves whole packets of 188 bytes.
#[test]
#[ignore = "slow"]
fn a_transport_stream_that_is_cut_between_packets_gives_no_wrong_flow() {
    let Some(scratch) = with_ffmpeg("truncated transport streams") else { return };
    // Each row keeps so many packets, counted from the nth that starts a piece of a stream.
    for (name, flags, stream, nth, kept) in [
        // This decoder does not notice that a frame is cut.
        ("hevc", "-pix_fmt yuv420p -c:v libx265 -x265-params bframes=0:qp=4", 0, 2, 1),
        ("sound", "-f lavfi -i sine=d=0.2 -c:v mpeg2video", 1, 1, 1),
    ] {
        if try_ffmpeg(&scratch, &format!("-i in/%d.png {flags} {name}.ts")).is_err() {
            support::say(&format!("NOT TESTED: a truncated video with {flags}, which this ffmpeg lacks"));
            continue;
        }
        assert_eq!(scratch.json(&format!("flow {name}.ts -o {name}"))["pairs"], 4);
        let whole = scratch.read(&format!("{name}.ts"));
        let mut starts = (0..whole.len()).step_by(188).filter(|&at| whole[at + 1..at + 3] == [0x41, stream]);
        scratch.write(&format!("cut-{name}.ts"), &whole[..starts.nth(nth).unwrap() + 188 * kept]);
        scratch.assert_refused(&[(&format!("flow cut-{name}.ts -o out"), 1, &["truncated"])]);
    }
}

#[test]
fn a_phone_video_is_turned_upright() {
    let Some(scratch) = with_ffmpeg("rotated video") else { return };
    ffmpeg(&scratch, "-i in/%d.png -c:v mpeg4 -q:v 1 flat.mp4");
    try_ffmpeg(&scratch, "-display_rotation 90 -i flat.mp4 -c copy phone.mp4")
        .unwrap_or_else(|_| ffmpeg(&scratch, "-i flat.mp4 -c copy -metadata:s:v rotate=90 phone.mp4"));
    let report = scratch.json("flow phone.mp4 -o out");
    assert_eq!((&report["width"], &report["height"]), (&48.into(), &64.into()));
    assert_eq!(motions(&scratch, "out"), [[0, -1], [0, -2], [0, -3], [0, -4]]);
}

#[test]
fn a_written_video_has_steady_colours_an_even_size_and_the_rate_of_its_source() {
    let Some(scratch) = with_ffmpeg("writing video") else { return };
    scratch.frames("odd", [65, 49], &SHIFTS);
    ffmpeg(&scratch, "-framerate 30000/1001 -i odd/%d.png -c:v png odd.mov");
    scratch.write("flow.mp4", "an earlier result");
    let report = scratch.json("flow odd.mov -o flow.mp4 -o out --occlusion hidden.mkv");
    assert!((3.9..5.0).contains(&report["max_flow"].as_f64().unwrap()), "{report}");

    let said = ffmpeg(&scratch, "-i flow.mp4 out/%d.png");
    assert!(said.contains("66x50") && said.contains("29.97 fps") && said.contains("yuv420p"), "{said}");
    assert_eq!(results(&scratch, "out").len(), 4 + 4);
    let green =
        |n| Frame::open(scratch.path(&format!("out/{n}.png"))).unwrap().to_rgb8()[3 * (24 * 66 + 32) + 1];
    let greens = [1, 2, 3, 4].map(green);
    assert!(greens.is_sorted_by(|a, b| a.saturating_sub(*b) > 30), "{greens:?}");

    assert_eq!(scratch.json("flow in --output=-slow.mp4 --fps 5 --max-flow 9")["max_flow"], 9.0);
    assert!(ffmpeg(&scratch, "-i ./-slow.mp4 -f null -").contains(" 5 fps"));
}

#[test]
#[ignore = "slow"]
fn a_bad_video_is_named_and_harms_no_file() {
    let Some(scratch) = with_ffmpeg("bad video") else { return };
    ffmpeg(&scratch, "-i in/%d.png -c:v png clip.mov -c:v png clip.mkv -c:v png -movflags faststart web.mov");
    ffmpeg(&scratch, "-i in/0.png -c:v png single.mov");
    ffmpeg(&scratch, "-f lavfi -i sine=d=0.1 sound.wav");
    for name in ["clip.mov", "clip.mkv", "web.mov"] {
        let whole = scratch.read(name);
        scratch.write(&format!("cut-{name}"), &whole[..whole.len() * 7 / 10]);
    }
    scratch.write("list.ffconcat", "ffconcat version 1.0\nfile web.mov\nfile clip.mov\n");
    scratch.write("text.mp4", "no video");
    scratch.write("frames.txt", "in/0.png\n".repeat(500));
    scratch.write("old.mp4", "an earlier result");
    scratch.write("in/4.png", "no picture");
    scratch.assert_refused(&[
        ("flow text.mp4 -o out", 1, &["text.mp4", "ffmpeg"]),
        ("flow frames.txt -o out", 1, &["frames.txt", "text file"]),
        ("flow cut-clip.mov -o out", 1, &["cut-clip.mov", "truncated"]),
        ("flow cut-clip.mkv -o old.mp4", 1, &["cut-clip.mkv", "truncated"]),
        ("flow cut-web.mov -o old.mp4", 1, &["cut-web.mov", "truncated"]),
        ("flow single.mov -o out", 1, &["single.mov", "at least 2"]),
        ("flow sound.wav -o out", 1, &["sound.wav", "no video stream"]),
        ("flow clip.mov -o ./clip.mov", 1, &["also the input"]),
        ("flow list.ffconcat -o clip.mov", 1, &["also the input"]),
        ("flow clip.mov -o new.mp4 --confidence new.mp4", 1, &["twice"]),
        ("flow in -o old.mp4 --max-flow 4", 1, &["4.png"]),
    ]);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "slow"]
fn a_signal_leaves_no_part_of_a_video() {
    let Some(scratch) = with_ffmpeg("interrupted video") else { return };
    ffmpeg(&scratch, "-f lavfi -i testsrc=s=64x48:d=120 -c:v mpeg4 long.mp4");
    for (signal, out) in [(2, "interrupted"), (9, "killed")] {
        scratch.interrupt(&format!("flow long.mp4 -o {out} -o {out}/flow.mp4 --max-flow 4"), out, signal);
        if signal == 9 {
            assert!(!scratch.path("killed/flow.mp4").exists());
            // The encoder holds its file until it sees that its input has ended. Then the next run removes that.
            for name in results(&scratch, out).iter().filter(|name| name.ends_with(".part")) {
                std::fs::File::open(scratch.path(&format!("{out}/{name}"))).unwrap().lock().unwrap();
            }
            scratch.frames("in", SIZE, &SHIFTS);
            assert!(scratch.run("flow in -o killed").status.success());
        }
        assert!(results(&scratch, out).iter().all(|name| name.ends_with(".flo")), "{:?}", scratch.list(out));
    }
}

#[test]
#[cfg(unix)]
fn a_missing_or_failing_ffmpeg_is_reported() {
    let scratch = Scratch::new();
    scratch.frames("in", SIZE, &SHIFTS);
    scratch.write("clip.mp4", "unread");
    scratch.write("script", "#!/bin/sh\necho 'Unknown encoder' >&2\nexit 1\n");
    // Made by another process: a file that this one had open for writing may be too busy to run.
    let installed =
        Command::new("install").args([scratch.path("script"), scratch.place("broken/ffmpeg")]).status();
    assert!(installed.unwrap().success());
    let before = scratch.tree(".");
    for (path, cause) in [("none", "install it"), ("broken", "Unknown encoder")] {
        for line in ["flow clip.mp4 -o out", "flow in -o flow.mp4"] {
            let ran = scratch.command(line).env("PATH", scratch.path(path)).output().unwrap();
            let said = String::from_utf8_lossy(&ran.stderr);
            assert!(ran.status.code() == Some(1) && said.contains(cause), "{line}: {said}");
        }
    }
    assert!(scratch.tree(".") == before);
}

#[test]
fn warp_keeps_a_videos_depth_and_alpha() {
    let Some(scratch) = with_ffmpeg("deep video") else { return };
    // A PNG's bytes 24 and 25 are its depth and its colour type, which is 6 with alpha and 2 without.
    for (format, header) in
        [("yuva444p10le", [16, 6]), ("yuv422p10le", [16, 2]), ("bgra", [8, 6]), ("yuv420p", [8, 2])]
    {
        let frames = "-f lavfi -i color=c=0x806040@0.5:s=32x24,format=rgba -frames:v 3";
        ffmpeg(&scratch, &format!("{frames} -c:v ffv1 -pix_fmt {format} {format}.mkv"));
        scratch.json(&format!("flow {format}.mkv -o {format}-flow"));
        scratch.json(&format!("warp {format}.mkv {format}-flow -o {format}"));
        let file = scratch.read(&format!("{format}/000001.png"));
        assert_eq!(file[24..26], header, "{format}");
        let pixel = image::load_from_memory(&file).unwrap().to_rgba8().get_pixel(16, 12).0;
        let expected = [128, 96, 64, if header[1] == 6 { 128 } else { 255 }];
        assert!(pixel.iter().zip(expected).all(|(got, want)| got.abs_diff(want) <= 3), "{format}: {pixel:?}");
    }
}
