"""Checks and times a GPU within ten minutes, and prints the table for docs/performance.md.

It runs parity on each backend, and then times the flow networks beside PyTorch on the same card, from host memory to host
memory. It needs a built anywarp, and torch and torchvision for that card. Exits 1 if anything fails or is out of time.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy
import torch

import networks
from problem import Array, BenchmarkError, check
from report import figure

PRECISIONS = ["f32", "f16"]
# The first three have a peer.
CASES = ["raft-small", "flownet2c", "flownet2", "raft-large", "pwcnet", "builtin"]
# Of the largest motion. By default, cuDNN rounds the operands of an f32 convolution to 10 bits.
TOLERANCE = 5e-2


@dataclass
class Command:
    """Runs anywarp until the time is up, and remembers what went wrong."""

    path: Path
    deadline: float
    failures: list[str] = field(default_factory=list)

    def json(self, *arguments: object) -> Any:
        words = [str(word) for word in (self.path, *arguments, "--json", "--no-cache")]
        print(*words[1:], file=sys.stderr)
        try:
            left = max(self.deadline - time.monotonic(), 0.01)
            done = subprocess.run(words, capture_output=True, text=True, timeout=left, check=False)
        except subprocess.TimeoutExpired:
            self.failures.append(f"out of time: {' '.join(words[1:])}")
            return None
        if done.returncode != 0 or "warning: " in done.stderr:
            self.failures.append(f"{' '.join(words[1:])}: {done.stderr.strip()}")
        return json.loads(done.stdout) if done.stdout else None


def parity(anywarp: Command, backend: str) -> str:
    report = anywarp.json("parity", "--backend", backend)
    if not report:
        return f"Parity on {backend} did not run."
    cases = report["cases"]
    failed = [case for case in cases if case["status"] == "failed"]
    anywarp.failures += [
        f"{backend}: {case['op']}/{case['name']} ({case['variant']}): {case['reason']}" for case in failed
    ]
    return f"Parity on {cases[0]['device']} ({backend}): {len(cases)} checks, of which {len(failed)} failed."


def frames(size: list[int], folder: Path) -> tuple[list[Array], list[Path]]:
    """Noise that moves two pixels, as `[1, 3, H, W]` and as files."""
    width, height = size
    first = numpy.random.default_rng(1).integers(0, 256, (height, width, 3), numpy.uint8)
    pictures, paths = [first, numpy.roll(first, 2, 1)], [folder / "0.ppm", folder / "1.ppm"]
    for picture, path in zip(pictures, paths, strict=True):
        path.write_bytes(f"P6 {width} {height} 255\n".encode() + picture.tobytes())
    return [numpy.ascontiguousarray(picture.transpose(2, 0, 1)[None]) for picture in pictures], paths


def time_torch(
    network: torch.nn.Module, pair: list[Array], precision: str, args: argparse.Namespace
) -> tuple[float, Array]:
    """The median in milliseconds, and the flow. Like anywarp's, its frames travel as bytes."""
    device, times = args.torch_device, list[float]()
    with (
        torch.inference_mode(),
        torch.device(device),
        torch.autocast(device, torch.float16, enabled=precision == "f16"),
    ):
        # cuDNN tries its algorithms in the first run.
        while len(times) < 4 or sum(times[2:]) < args.seconds:
            start = time.perf_counter()
            flow = network(*(torch.from_numpy(frame).to(device).float() for frame in pair)).float().cpu().numpy()
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[2:]), flow


def peer_times(anywarp: Command, case: str, weights: Path, args: argparse.Namespace) -> list[str]:
    (pair, paths), out = frames(args.size, weights.parent), weights.parent / "flow.npy"
    if not anywarp.json("flow", *paths, "--weights", weights, "--backend", "cpu", "-o", out):
        return ["-"] * len(args.precision)
    expected, cells = numpy.load(out).transpose(2, 0, 1)[None], []
    for precision in args.precision:
        times = []
        for layout in (torch.contiguous_format, torch.channels_last):
            if time.monotonic() > anywarp.deadline:
                anywarp.failures.append(f"out of time: {case}, PyTorch, {precision}")
                break
            network = networks.load(case, weights).to(args.torch_device, memory_format=layout)
            try:
                ms, flow = time_torch(network, pair, precision, args)
                check(f"{case} in PyTorch's {precision}", flow, expected, TOLERANCE)
                times.append(ms)
            except (BenchmarkError, RuntimeError) as error:
                anywarp.failures.append(f"{case}, PyTorch, {precision}: {error}")
        cells.append(figure(min(times)) if times else "-")
    return cells


def row(anywarp: Command, case: str, folder: Path, args: argparse.Namespace) -> list[str]:
    weights = networks.checkpoint(case, folder) if case in networks.NETWORKS else None
    flags = [*(["--weights", weights] if weights else ["--case", case]), "--seconds", args.seconds]
    cells = [f"`{case}`"]
    for backend in args.backend:
        for precision in args.precision:
            choice = ["--backend", backend, "--precision", "f32" if case == "builtin" else precision]
            report = anywarp.json("bench", *flags, *choice, "--size", "x".join(map(str, args.size)))
            times = report and report["devices"][0]["results"][0]["times"]
            cells.append(figure(times["total"]["median_ms"]) if times and times["precision"] == precision else "-")
    return cells + (peer_times(anywarp, case, weights, args) if weights else ["-"] * len(args.precision))


def options() -> argparse.Namespace:
    is_mac = sys.platform == "darwin"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("anywarp", type=Path, help="the command, such as target/release/anywarp")
    add("--backend", nargs="+", default=["metal"] if is_mac else ["vulkan", "cuda"], help="default: %(default)s")
    add("--torch-device", default="mps" if is_mac else "cuda", help="default: %(default)s")
    add("--precision", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    add("--case", nargs="+", choices=CASES, default=CASES)
    add("--size", nargs=2, type=int, default=[1024, 448], metavar=("W", "H"), help="multiples of 64")
    add("--seconds", type=float, default=1.0, help="for each figure (default: 1)")
    add("--minutes", type=float, default=9.0, help="after which nothing more is timed (default: 9)")
    return parser.parse_args()


def main(args: argparse.Namespace) -> int:
    anywarp = Command(args.anywarp.resolve(), time.monotonic() + 60 * args.minutes)
    torch.backends.cudnn.benchmark = True
    # Nearly all of parity's time goes to compiling shaders, on one core for each backend.
    with ThreadPoolExecutor() as pool:
        print(*pool.map(lambda backend: parity(anywarp, backend), args.backend), sep="\n")
    columns = [
        "Model",
        *(f"{side}, {precision}" for side in [*args.backend, "PyTorch"] for precision in args.precision),
    ]
    print(
        f"\nMilliseconds a pair at {args.size[0]}x{args.size[1]}. PyTorch {torch.__version__} on {args.torch_device}.\n"
    )
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    with tempfile.TemporaryDirectory(prefix="anywarp-card-") as folder:
        for case in args.case:
            print(f"| {' | '.join(row(anywarp, case, Path(folder), args))} |", flush=True)
    for failure in anywarp.failures:
        print(f"FAILED {failure}", file=sys.stderr)
    return int(bool(anywarp.failures))


if __name__ == "__main__":
    sys.exit(main(options()))
