"""Well-known classifiers and detectors on the CPU, beside ONNX Runtime on the same file.

anywarp's turn is a run of `anywarp bench`, so none of its threads outlive it. ONNX Runtime's may spin between calls,
which makes it faster, but they are asleep before anywarp starts.
"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy
import onnxruntime
from safetensors.numpy import load_file, save_file

import deformable
import timing
import vision
from ours import Anywarp
from problem import Array, BenchmarkError
from report import Table

# The least that ONNX Runtime's time over ours may be.
TARGETS: dict[str, float | None] = {
    **dict.fromkeys(["resnet18", "vit_s14", "swin_t", "convnext_t"], 1.1),
    **dict.fromkeys(["efficientnet_b0", "mobilenet_v3"], 1.0),
    **dict.fromkeys(["detr", "rt_detr", *deformable.MODELS], 1.3),
    **dict.fromkeys(["resnet50", "mobilenet_v2", "regnet_y", "deit_tiny", "faster_rcnn"]),
}
TOLERANCE = 1e-3
LEVELS = {
    "all graph optimisations": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
    "no blocked layout": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
}


def call(anywarp: Anywarp, *words: str | Path) -> str:
    common = ["--backend", "cpu", "--threads", str(anywarp.threads), "--no-cache", "--json"]
    done = subprocess.run([anywarp.command, *words, *common], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BenchmarkError(f"anywarp {words[0]} {words[1]} failed: {done.stderr.strip()} {done.stdout.strip()}")
    return done.stdout


def our_turn(anywarp: Anywarp, model: Path, given: Path) -> float:
    timing.settle()
    report = json.loads(call(anywarp, "bench", model, "-i", given, "--seconds", str(timing.TURN_MS / 1000)))
    [result] = report["devices"][0]["results"]
    if result["status"] != "ok":
        raise BenchmarkError(f"anywarp did not time {model.name}: {result['reason']}")
    return float(result["times"]["total"]["median_ms"])


def their_fastest(model: Path, feed: dict[str, Array], ours: dict[str, Array], threads: int) -> tuple[str, timing.Side]:
    sides = {}
    for name, level in LEVELS.items():
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.graph_optimization_level, options.log_severity_level = threads, level, 3
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        theirs = dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))
        if (error := vision.difference(ours, theirs)) > TOLERANCE:
            raise BenchmarkError(f"{model.stem}: ONNX Runtime differs from anywarp by {error:.1e} of the largest value")
        sides[name] = timing.side_of(partial(session.run, None, feed))
    return min(sides.items(), key=lambda named: min(timing.turn(named[1]) for _ in range(2)))


def model_and_feed(case: str, exports: Path) -> tuple[Path, dict[str, Array]]:
    if case not in deformable.MODELS:
        return vision.export(case, exports), {"image": vision.picture(vision.size_of(case), 1)}
    exports.mkdir(parents=True, exist_ok=True)
    frames = numpy.random.default_rng(1).random(deformable.MODELS[case][1], numpy.float32)
    return deformable.export(case, exports), {"input": frames}


def times(anywarp: Anywarp, cases: list[str], rounds: int, exports: Path) -> Table:
    columns = ["anywarp, ms", "Peer", "Peer, ms", "Peer / anywarp", "Range"]
    table = Table("Classifiers and detectors", columns, "On the CPU, one picture at a time.")
    given, got = anywarp.folder / "in.safetensors", anywarp.folder / "out.safetensors"
    for case in filter(cases.__contains__, TARGETS):
        model, feed = model_and_feed(case, exports)
        save_file(feed, given)
        call(anywarp, "run", model, "-i", given, "-o", got)
        name, side = their_fastest(model, feed, load_file(got), anywarp.threads)
        ours, theirs = timing.alternate([partial(our_turn, anywarp, model, given), partial(timing.turn, side)], rounds)
        table.compare(case, f"ONNX Runtime: {name}", ours, theirs, target=TARGETS[case])
        print(table.lines[-1], file=sys.stderr)
    return table
