"""Times anywarp's CPU backend beside the best peer for each case, and prints the ratios.

    python benches/peers.py [--pair FRAME1 FRAME2]

Needs torch, onnx, onnxruntime and opencv-python-headless. It exits 1 if a peer wins an operator case,
or if flow takes more than three times as long as OpenCV's DIS.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import onnx
import onnxruntime
import torch
from torch import Tensor
from torch.nn import functional

ROOT = Path(__file__).resolve().parent.parent
Call = Callable[[], object]
# The ways to compute one case, by name. Each is timed, and the fastest counts.
Peers = dict[str, Call]


def uniform(*shape: int) -> Tensor:
    return torch.rand(shape) * 2 - 1


def banded_correlation(first: Tensor, second: Tensor, reach: int, step: int, block: int) -> Tensor:
    """For each vertical shift, multiplies blocks of columns by their neighbourhoods and keeps the band."""
    _, channels, height, width = first.shape
    shifts, blocks = 2 * (reach // step) + 1, width // step // block
    rows = (first[0] / channels).view(channels, height, blocks, block, step).permute(1, 4, 2, 3, 0).contiguous()
    padded = functional.pad(second[0], (reach,) * 4).view(channels, height + 2 * reach, -1, step)
    lines = padded.unfold(2, block + shifts - 1, block).permute(1, 3, 2, 0, 4).contiguous()
    output = torch.empty(shifts, shifts, height, blocks, block, step)
    for v in range(shifts):
        product = rows @ lines[v * step : v * step + height]
        band = product.as_strided((height, step, blocks, block, shifts), (*product.stride()[:3], block + shifts, 1))
        output[v] = band.permute(4, 0, 2, 3, 1)
    return output.view(1, shifts * shifts, height, width)


def correlation(channels: int, height: int, width: int, reach: int, step: int) -> Peers:
    first, second = uniform(1, channels, height, width), uniform(1, channels, height, width)
    peers: Peers = {}
    for block in (8, 16, 32, 64):
        call = partial(banded_correlation, first, second, reach, step, block)
        centre = call()[0, (2 * (reach // step) + 1) ** 2 // 2]
        torch.testing.assert_close(centre, (first * second).mean(1)[0])
        peers[f"PyTorch banded bmm, blocks of {block}"] = call
    return peers


def resample(channels: int, height: int, width: int) -> Peers:
    """The peers get their positions, and OpenCV its channels-last image, for free."""
    image = uniform(1, channels, height, width)
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    px, py = x + 8 * torch.sin(x / 60 + y / 45), y + 8 * torch.sin(x / 60 + y / 45 + 2)
    grid = torch.stack([2 * px / (width - 1) - 1, 2 * py / (height - 1) - 1], -1)[None]
    peers: Peers = {"PyTorch grid_sample": partial(functional.grid_sample, image, grid, "bilinear", "border", True)}
    if channels <= 4:
        pixels, map_x, map_y = image[0].permute(1, 2, 0).contiguous().numpy(), px.numpy(), py.numpy()
        peers["OpenCV remap"] = lambda: cv2.remap(pixels, map_x, map_y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    return peers


def channelnorm() -> Peers:
    red, green, blue = uniform(3, 384, 1024)
    return {"PyTorch addcmul": lambda: (red * red).addcmul_(green, green).addcmul_(blue, blue).sqrt_()}


def deform(channels: int, height: int, width: int, offset_groups: int, threads: int) -> Peers:
    moved = 9 * offset_groups
    tensors = {
        "input": uniform(1, channels, height, width),
        "weight": uniform(channels, channels, 3, 3),
        "offset": 2 * uniform(1, 2 * moved, height, width),
        "bias": uniform(channels),
        "mask": uniform(1, moved, height, width),
    }
    feed = {name: tensor.numpy() for name, tensor in tensors.items()}
    helper, real = onnx.helper, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [helper.make_node("DeformConv", list(feed), ["output"], pads=[1] * 4, offset_group=offset_groups)],
        "deform",
        [helper.make_tensor_value_info(name, real, array.shape) for name, array in feed.items()],
        [helper.make_tensor_value_info("output", real, None)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return {"ONNX Runtime": lambda: session.run(None, feed)}


def median_ms(call: Call) -> float:
    times: list[float] = []
    while len(times) < 10 or sum(times) < 0.7:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[len(times) // 4 :])


def cargo(*arguments: str | Path, threads: int) -> str:
    settings = {"ANYWARP_BACKEND": "cpu", "ANYWARP_DEVICE": "", "ANYWARP_BENCH_THREADS": str(threads)}
    done = subprocess.run(
        ["cargo", "--quiet", *arguments],
        cwd=ROOT,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout


def operator_ms(case: str, threads: int) -> float:
    flags = ["--exact", "--output-format=bencher", "--measurement-time=1", "--sample-size=10"]
    found = re.search(
        r"bench: +([\d,]+) ns", cargo("bench", "--bench=operators", "--", f"call/{case}", *flags, threads=threads)
    )
    if found is None:
        sys.exit(f"the benchmarks have no case {case}")
    return int(found[1].replace(",", "")) / 1e6


def flow_ms(pair: list[Path], threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-o", f"{folder}/out.flo", "--json", f"--threads={threads}"]
        return float(json.loads(cargo("run", "--release", "--", "flow", *pair, *flags, threads=threads))["run_ms"])


def dis(pair: list[Path]) -> Peers:
    first, second = (cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in pair)
    if first is None or second is None:
        sys.exit(f"cannot read {pair[0]} and {pair[1]}")
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    estimator.setFinestScale(0)
    return {"OpenCV DIS, medium, full resolution": partial(estimator.calc, first, second, None)}


def compare(case: str, ours: Callable[[], float], peers: Peers, rounds: int) -> float:
    """Takes turns, so that a busy spell hits both sides. Gives the peer's time over ours."""
    times: dict[str, list[float]] = {name: [] for name in ["anywarp", *peers]}
    for _ in range(rounds):
        times["anywarp"].append(ours())
        for name, call in peers.items():
            times[name].append(median_ms(call))
    medians = {name: statistics.median(values) for name, values in times.items()}
    best = min(peers, key=medians.__getitem__)
    ratio = medians[best] / medians["anywarp"]
    print(f"| `{case}` | {medians['anywarp']:.3g} | {best} | {medians[best]:.3g} | {ratio:.2f} |", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pair", nargs=2, type=lambda name: Path(name).resolve(), help="also time flow on these")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    threads: int = args.threads
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)

    cases: dict[str, Callable[[], Peers]] = {
        "correlation-flownetc": partial(correlation, 256, 48, 128, 20, 2),
        "correlation-pwc": partial(correlation, 32, 96, 256, 4, 1),
        "resample-3": partial(resample, 3, 384, 1024),
        "resample-64": partial(resample, 64, 96, 256),
        "channelnorm": channelnorm,
        "deform-64": partial(deform, 64, 128, 128, 8, threads),
        "deform-256": partial(deform, 256, 50, 76, 1, threads),
    }
    print(
        f"{threads} threads; torch {torch.__version__}, ONNX Runtime {onnxruntime.__version__}, OpenCV {cv2.__version__}"
    )
    print("| Case | anywarp, ms | Best peer | Peer, ms | Peer / anywarp |\n|---|---|---|---|---|")
    lost = [
        case
        for case, peers in cases.items()
        if compare(case, partial(operator_ms, case, threads), peers(), args.rounds) < 1
    ]
    if args.pair and compare("flow", partial(flow_ms, args.pair, threads), dis(args.pair), args.rounds) < 1 / 3:
        lost.append("flow")
    if lost:
        sys.exit(f"too slow: {', '.join(lost)}")


if __name__ == "__main__":
    main()
