"""Computes the flow of every video in a folder with Ray Data: OUT/<video>/000000.flo and so on.

It needs `ray[data]` and ffmpeg. On a cluster, the two folders and the weights must have the same paths on every node.

It reads the files with an ending in ENDINGS, and names the others. A video fails if ffmpeg reports damage, which it does
not for every cut. `anywarp flow` checks the container itself, and so also reads `.ts` and `.y4m`.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy
import ray

import anywarp

ENDINGS = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm"}


def sync_option() -> str:
    """ffmpeg 5.1 renamed it, and 9 has dropped the old name."""
    trial = subprocess.run(["ffmpeg", "-fps_mode", "passthrough", "-version"], capture_output=True, check=False)
    return "-vsync" if trial.returncode else "-fps_mode"


def frames(video: Path) -> Iterator[Any]:
    """As RGB arrays, one at a time."""
    words = ["ffmpeg", "-nostdin", "-v", "error", "-i", str(video), "-map", "0:V:0"]
    # By default ffmpeg repeats and drops frames to keep a constant rate, and paints over damage.
    words += [sync_option(), "passthrough", "-xerror"]
    words += ["-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-"]
    with tempfile.TemporaryFile() as log, subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log) as ffmpeg:
        assert ffmpeg.stdout is not None
        # Each picture starts with three lines: P6, its size, and 255.
        while ffmpeg.stdout.readline():
            width, height = map(int, ffmpeg.stdout.readline().split())
            ffmpeg.stdout.readline()
            yield numpy.frombuffer(ffmpeg.stdout.read(3 * width * height), numpy.uint8).reshape(height, width, 3)
        status = ffmpeg.wait()
        log.seek(0)
        said = log.read().decode(errors="replace")
    # It exits with 0 after some truncated files.
    if status or "ended prematurely" in said or "partial file" in said:
        raise ValueError(f"ffmpeg cannot decode it: {said.strip()[:200]}")


class Worker:
    """Ray pickles the estimator, and each worker opens its own device once."""

    def __init__(self, flow: anywarp.Flow, out: Path) -> None:
        self.flow, self.out = flow, out

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        video, pairs = Path(row["item"]), 0
        try:
            # Left over from a longer video of this name, these would pass for its results.
            older = {path.name for path in (self.out / video.name).glob("*.flo")}
            for first, second in itertools.pairwise(frames(video)):
                (self.out / video.name).mkdir(parents=True, exist_ok=True)
                anywarp.write_flow(self.out / video.name / f"{pairs:06}.flo", self.flow(first, second))
                older.discard(f"{pairs:06}.flo")
                pairs += 1
        except (ValueError, OSError) as error:
            return {"video": video.name, "pairs": pairs, "error": str(error)}
        error_text = f"Its folder still holds {len(older)} older results." if older else ""
        return {"video": video.name, "pairs": pairs, "error": error_text}


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--weights", help="a checkpoint (default: the built-in estimator)")
    parser.add_argument("--workers", type=int, help="default: as many as the cluster has room for")
    parser.add_argument("--cpus", type=int, default=1, help="for each worker")
    parser.add_argument("--gpus", type=float, default=0, help="for each worker")
    parser.add_argument("--address", help="of a cluster, or `local`")
    args = parser.parse_args()
    videos = sorted(str(path.resolve()) for path in args.videos.glob("*") if path.suffix.lower() in ENDINGS)
    for path in sorted(args.videos.glob("*")):
        if path.is_file() and path.suffix.lower() not in ENDINGS:
            print(f"{path.name}: passed over, because of its ending.")
    if not videos:
        parser.error(f"{args.videos} has no videos")

    flow = anywarp.Flow(args.weights, backend="auto" if args.gpus else "cpu")
    ray.init(args.address)
    room = max(1, int(ray.cluster_resources()["CPU"]) // args.cpus)
    pool = ray.data.ActorPoolStrategy(min_size=1, max_size=min(args.workers or room, len(videos)))
    results = (
        ray.data.from_items(videos, override_num_blocks=len(videos))
        .map(
            Worker, fn_constructor_args=(flow, args.out.resolve()), compute=pool, num_cpus=args.cpus, num_gpus=args.gpus
        )
        .take_all()
    )
    for row in results:
        print(f"{row['video']}: {row['pairs']} pairs. {row['error']}")
    return any(row["error"] for row in results)


if __name__ == "__main__":
    sys.exit(main())
