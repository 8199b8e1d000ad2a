"""The example for Ray Data, on a local instance."""

import shutil
import subprocess
import sys

import numpy
import pytest

import anywarp


def test_flow_for_a_folder_of_videos(repository, frames, tmp_path):
    pytest.importorskip("ray.data")
    if not shutil.which("ffmpeg"):
        pytest.skip("it needs ffmpeg")
    (tmp_path / "in").mkdir()
    for name, loops in [("a.mkv", 0), ("b c.avi", 1)]:
        pictures = ["-stream_loop", str(loops), "-i", frames[0].with_name("frame%d.png")]
        subprocess.run(["ffmpeg", "-v", "error", *pictures, "-c:v", "ffv1", tmp_path / "in" / name], check=True)
    (tmp_path / "in/broken.mp4").write_text("not a video")
    words = [sys.executable, repository / "examples/ray_videos.py", "in", "out", "--workers", "2", "--address", "local"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 1 and "broken.mp4" in done.stdout, done.stderr
    assert [len(list((tmp_path / "out" / name).iterdir())) for name in ("a.mkv", "b c.avi")] == [1, 3]
    assert numpy.abs(anywarp.read_flow(tmp_path / "out/b c.avi/000002.flo") - anywarp.Flow()(*frames)).mean() < 0.01
