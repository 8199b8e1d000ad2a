"""`run` starts these under Xvfb."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from window import ROOT, Window, ffmpeg, pixels, until

FRAMES = [ROOT / f"examples/sample/frame{number}.png" for number in (1, 2)]
OPEN, DEVICES, THE_CPU, STOP = (30, 12), (250, 12), (250, 62), (690, 12)


@pytest.fixture
def start(tmp_path):
    windows = []
    yield lambda *arguments: windows.append(Window(tmp_path, arguments)) or windows[-1]
    for window in windows:
        window.process.kill()
        window.process.wait()


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    """What the command makes of the sample, at the size at which the window shows it."""
    flow, picture, warped = (tmp_path_factory.mktemp("views") / name for name in ["f.flo", "f.png", "w.png"])
    for line in (["flow", *FRAMES, "-o", flow, "-o", picture], ["warp", FRAMES[1], flow, "-o", warped]):
        subprocess.run([ROOT / "target/debug/anywarp", *line], check=True, stdout=subprocess.DEVNULL)
    return [pixels("-i", path, size=(436, 291)) for path in [*FRAMES, picture, warped]]


def shows(window, views):
    screen = pixels(*window.screen(), size=(900, 740))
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
    assert len(re.findall("drew", during)) >= 3, "it drew nothing while it computed"
    for width in range(800, 901, 10):
        window.xdotool("windowsize", window.id, width, 740)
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


def test_the_screenshot(start, views):
    window = start(*FRAMES)
    until(lambda: shows(window, views), "showed the pair")
    if os.environ.get("SCREENSHOT"):
        ffmpeg(*window.screen(), "-frames:v", "1", "-pix_fmt", "rgb24", os.environ["SCREENSHOT"])
    window.close()


@pytest.mark.skipif("ANYWARP_TEST_DATA" not in os.environ, reason="needs ANYWARP_TEST_DATA")
def test_a_trained_network(start):
    weights = Path(os.environ["ANYWARP_TEST_DATA"], "data/weights/raft-small.pth")
    window = start(*FRAMES, weights)
    window.expect("Pair 1, .* RAFT small.* on the window's GPU")
    window.close()
