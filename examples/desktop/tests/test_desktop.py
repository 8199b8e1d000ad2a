"""`run` starts these under Xvfb."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from hub import Hub
from window import ROOT, Window, ffmpeg, pixels, until

FRAMES = [ROOT / f"examples/sample/frame{number}.png" for number in (1, 2)]
OPEN, SAVE, DEVICES, THE_CPU, STOP = (30, 12), (100, 12), (250, 12), (250, 62), (685, 12)
MODELS, SEA_RAFT, RAFT_SMALL = (580, 12), (580, 87), (580, 135)
RANGES, MINUS_ONE_TO_ONE, CANCEL = (700, 12), (700, 87), (30, 764)
WHEEL = (34, 745)
needs_data = pytest.mark.skipif("ANYWARP_TEST_DATA" not in os.environ, reason="needs ANYWARP_TEST_DATA")
RAFT = Path(os.environ.get("ANYWARP_TEST_DATA", ""), "data/weights/raft-small.pth")


@pytest.fixture
def hub():
    with Hub() as hub:
        yield hub
        hub.resume.set()
        hub.shutdown()


@pytest.fixture
def start(tmp_path, hub):
    windows = []
    yield lambda *arguments: windows.append(Window(tmp_path, hub, arguments)) or windows[-1]
    for window in windows:
        window.process.kill()
        window.process.wait()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """What the command makes of the sample."""
    flow, picture, warped = (tmp_path_factory.mktemp("views") / name for name in ["f.flo", "f.png", "w.png"])
    for line in (["flow", *FRAMES, "-o", flow, "-o", picture], ["warp", FRAMES[1], flow, "-o", warped]):
        subprocess.run([ROOT / "target/debug/anywarp", *line], check=True, stdout=subprocess.DEVNULL)
    return flow, picture, warped


@pytest.fixture(scope="module")
def views(results):
    """At the size at which the window shows them."""
    return [pixels("-i", path, size=(436, 291)) for path in [*FRAMES, *results[1:]]]


def motions(path):
    return np.fromfile(path, np.float32)[3:].reshape(-1, 2)


def save(window, path, outcome="Saved"):
    window.chosen.write_text(f"{path}\n")
    window.click(*SAVE)
    window.expect(f"{outcome}.*")
    return path


def shows(window, views):
    screen = pixels(*window.screen(), size=(900, 800))
    corners = [(11, 66), (453, 66), (11, 403), (453, 403)]
    errors = [
        np.abs(screen[y : y + 291, x : x + 436] - view).mean() for (x, y), view in zip(corners, views, strict=True)
    ]
    print(np.round(errors, 1))
    # The two frames differ by over 20.
    return max(errors) < 5


def test_dropped_pictures_give_the_commands_results_on_each_device(start, views):
    window = start()
    window.drop(FRAMES[0])
    window.expect("needs a second frame")
    window.drop(FRAMES[1])
    window.expect("Pair 1, 384x256: .* on the window's GPU")
    until(lambda: shows(window, views), "showed the pair")

    window.click(*DEVICES)
    window.click(*THE_CPU)
    window.expect(r"Pair 1, 384x256: .*\(cpu\)")
    until(lambda: shows(window, views), "showed the CPU's pair")
    window.close()


def test_a_video_plays_while_the_window_is_resized_and_stopped(start, tmp_path):
    video = tmp_path / "a clip.mkv"
    ffmpeg("-f", "lavfi", "-i", "testsrc2=size=640x480:duration=20", "-c:v", "mjpeg", video)
    window = start()
    window.chosen.write_text(f"{video}\n")
    window.click(*OPEN)
    window.expect("Pair 1, 640x480")
    during = window.expect("Pair 2, ")
    print(during)
    assert re.match(r".*; [\d.]+ frames a second; the rim is 12.80", window.expect("\n"))
    assert len(re.findall("drew", during)) >= 3, "it drew nothing while it computed"
    for width in range(800, 901, 10):
        window.xdotool("windowsize", window.id, width, 800)
        window.expect(f"drew .*width: {width},")
    window.click(*STOP)
    window.expect("stopped")
    window.click(*STOP)
    window.expect("Pair 1, ")
    window.close()


def test_files_that_are_no_good_are_reported(start, tmp_path):
    for name in ["notes.mp4", "notes.pth"]:
        (tmp_path / name).write_text("nothing")
    window = start(tmp_path / "notes.mp4")
    window.seen = 0
    window.expect("cannot read this file as a video")
    window.drop(*FRAMES, tmp_path / "notes.pth")
    window.expect("notes.pth")
    window.close()


def test_the_legend_and_the_saved_files_agree_with_the_command(start, results, views, hub, tmp_path):
    window = start(*FRAMES)
    window.seen = 0
    logged = window.expect("the rim is .*\n")
    time, rate, rim = map(float, re.search(r"([\d.]+) ms .*; (\S+) frames a second; the rim is (.*)", logged).groups())
    assert rate == pytest.approx(1000 / time, abs=0.06)
    until(lambda: shows(window, views), "showed the pair")
    screen, (x, y) = pixels(*window.screen(), size=(900, 800)), WHEEL
    # Middlebury's colours for still, right, down, left and up, a little inside the rim.
    wheel = [screen[y + down, x + right] for right, down in [(0, 0), (23, 1), (0, 23), (-24, 0), (0, -24)]]
    assert np.abs(np.array(wheel) - [[255] * 3, [255, 0, 0], [255, 229, 0], [0, 209, 255], [88, 0, 255]]).max() < 45

    saved = motions(save(window, tmp_path / "my flow.flo"))
    assert np.abs(saved - motions(results[0])).mean() < 0.01
    assert rim == pytest.approx(np.hypot(*saved.T).max(), abs=0.01)
    pictures = [pixels("-i", path, size=(384, 256)) for path in [save(window, tmp_path / "flow.PNG"), results[1]]]
    assert np.abs(pictures[0] - pictures[1]).mean() < 1
    assert not save(window, tmp_path / "flow.txt", "ERROR.*flow.txt").exists()
    window.close()
    assert not hub.requests


def test_deep_pictures_keep_their_depth(start, tmp_path):
    # They use the low 8 of 16 bits, and so are black in 8.
    paths = [tmp_path / f"deep{number}.ppm" for number in (1, 2)]
    for path, frame in zip(paths, FRAMES, strict=True):
        path.write_bytes(b"P6 96 64 65535\n" + pixels("-i", frame, size=(96, 64)).astype(">u2").tobytes())
    subprocess.run([ROOT / "target/debug/anywarp", "flow", *paths, "-o", tmp_path / "command.flo"], check=True)
    window = start(*paths)
    window.expect("Pair 1, 96x64: .* on the window's GPU")
    want = motions(tmp_path / "command.flo")
    assert np.abs(motions(save(window, tmp_path / "window.flo")) - want).mean() < 0.01 < np.abs(want).mean() / 20
    window.close()


def test_a_download_can_be_cancelled_and_a_wrong_one_is_reported(start, hub):
    window = start()
    window.click(*MODELS)
    assert not hub.requests
    window.click(*RAFT_SMALL)
    window.expect("Downloading raft-small: 0.9 of 2.0 MB")
    assert window.cached()
    window.click(*CANCEL)
    until(lambda: not window.cached(), "removed the unfinished file")

    hub.resume.set()
    window.click(*MODELS)
    window.click(*RAFT_SMALL)
    window.expect("not the published file")
    window.close()
    assert not window.cached()


def test_closing_the_window_ends_a_download(start):
    window = start("raft-small")
    window.expect("Downloading raft-small: 0.9")
    window.close()
    assert not window.cached()


@needs_data
def test_a_named_model_is_downloaded_once(start, hub):
    # A file is recognised by its content, so any network will do.
    hub.file = RAFT.read_bytes()
    window = start(*FRAMES)
    window.expect("Pair 1, .* built-in")
    window.click(*MODELS)
    window.click(*SEA_RAFT)
    window.expect("Downloading sea-raft: 2.0 of 4.0 MB")
    hub.resume.set()
    window.expect("Pair 1, .* RAFT small")
    window.close()

    hub.requests.clear()
    window = start(*FRAMES, "sea-raft")
    window.expect("Pair 1, .* RAFT small")
    window.close()
    assert not hub.requests


def test_an_onnx_file_is_fed_the_range_that_is_chosen(start, tmp_path):
    model = """<ir_version: 8, opset_import: ["": 17]>
    reds (float[1,3,H,W] a, float[1,3,H,W] b) => (float[1,2,H,W] flow) {
        a0, a1, a2 = Split<axis=1>(a)
        b0, b1, b2 = Split<axis=1>(b)
        flow = Concat<axis=1>(a0, b0)
    }"""
    onnx.save(onnx.parser.parse_model(model), tmp_path / "reds.onnx")
    window = start(*FRAMES, tmp_path / "reds.onnx")
    window.seen = 0
    window.expect("which range")
    window.click(*RANGES)
    window.click(*MINUS_ONE_TO_ONE)
    window.expect("Pair 1, .* reds.onnx on the window's GPU")
    reds = np.stack([pixels("-i", path, size=(384, 256))[..., 0].ravel() for path in FRAMES], 1)
    assert np.abs(motions(save(window, tmp_path / "reds.flo")) - (reds / 127.5 - 1)).max() < 1e-5
    window.close()


def test_the_screenshot(start, views):
    window = start(*FRAMES)
    until(lambda: shows(window, views), "showed the pair")
    if os.environ.get("SCREENSHOT"):
        ffmpeg(*window.screen(), "-frames:v", "1", "-pix_fmt", "rgb24", os.environ["SCREENSHOT"])
    window.close()


@needs_data
def test_a_trained_network(start):
    window = start(*FRAMES, RAFT)
    window.expect("Pair 1, .* RAFT small.* on the window's GPU")
    window.close()
