"""What a fresh process costs: its peak memory, and its time before the first flow."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

import cv2
import numpy

from cases import NETWORK
from ours import Anywarp
from problem import Problem, check
from timing import settle, turn
from with_opencv import eight_bit

HERE = Path(__file__).resolve().parent


def measure(*command: object, **environment: str) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    settle()
    words = [sys.executable, "-I", "-S", str(HERE / "peak.py"), *map(str, command)]
    seconds, peak = subprocess.check_output(words, env=os.environ | environment).split()
    return float(seconds), int(peak) / 1e6


def run_flow(anywarp: Anywarp, problem: Problem) -> tuple[float, float]:
    frames = [problem.folder / f"frame{index}.png" for index in (1, 2)]
    for path, frame in zip(frames, problem.inputs, strict=True):
        cv2.imwrite(str(path), cv2.cvtColor(eight_bit(frame), cv2.COLOR_RGB2BGR))
    output = problem.folder / "ours.npy"
    output.unlink(missing_ok=True)
    flags = ["--weights", problem.weights, "--backend=cpu", f"--threads={problem.threads}", "--json", "--no-cache"]
    # Its file is M's.
    flags += ["--iterations=12"] if problem.case == "sea-raft-l" else []
    return measure(anywarp.command, "flow", *frames, "-o", output, *flags)


def memory(anywarp: Anywarp, case: str) -> tuple[float, float]:
    """Our peak megabytes, and PyTorch's in the leaner of its layouts."""
    with anywarp.serve(case, "cpu") as served:
        problem = served.problem
    _, ours = run_flow(anywarp, problem)
    frames, flow = problem.folder / "frames.npy", problem.folder / "torch.npy"
    numpy.save(frames, numpy.stack([eight_bit(frame) for frame in problem.inputs]))
    peaks = []
    for layout in ("contiguous_format", "channels_last"):
        command = [sys.executable, HERE / "lean.py", case, problem.weights, layout, problem.threads, frames, flow]
        # A fixed threshold makes glibc hand every freed tensor back at once.
        peaks.append(measure(*command, MALLOC_MMAP_THRESHOLD_="65536")[1])
        check(f"{case}: PyTorch, {layout}", numpy.load(flow), numpy.load(problem.folder / "ours.npy"), NETWORK)
    return ours, min(peaks)


def load_time(anywarp: Anywarp, case: str, rounds: int) -> tuple[float, float, float]:
    """Median seconds of a whole `anywarp flow`, of a steady-state run, and of their difference."""
    # Starting the server leaves the checkpoint in the file cache.
    with anywarp.serve(case, "cpu") as served:
        times = [(run_flow(anywarp, served.problem)[0], turn(served.side) / 1000) for _ in range(rounds)]
    whole, steady = map(statistics.median, zip(*times, strict=True))
    return whole, steady, statistics.median(first - second for first, second in times)
