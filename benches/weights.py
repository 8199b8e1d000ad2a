"""Times convolutions whose weights arrive in each run beside those with constants, on the CPU. It needs `onnx`.

    python benches/weights.py target/release/anywarp

Each is 3x3, from 128 to 128 channels, at 96x128. The two forms take turns, and it fails if a ratio is above 1.25.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

TARGET = 1.25
SHAPES = {"x": [1, 128, 96, 128], "w": [128, 128, 3, 3], "offset": [1, 18, 96, 128], "b": [128]}
NODES = {
    "plain": helper.make_node("Conv", ["x", "w", "b"], ["y"], pads=[1] * 4),
    "transposed": helper.make_node("ConvTranspose", ["x", "w", "b"], ["y"], pads=[1] * 4),
    "transposed, stride 2": helper.make_node("ConvTranspose", ["x", "w", "b"], ["y"], pads=[1] * 4, strides=[2, 2]),
    "deformable": helper.make_node("DeformConv", ["x", "w", "offset", "b"], ["y"], pads=[1] * 4),
}


def save(path: Path, node: onnx.NodeProto, constants: list[str]) -> Path:
    random = np.random.default_rng(0)
    stored = [numpy_helper.from_array(random.random(SHAPES[name], np.float32), name) for name in constants]
    inputs = [helper.make_tensor_value_info(name, 1, SHAPES[name]) for name in node.input if name not in constants]
    graph = helper.make_graph([node], "conv", inputs, [helper.make_tensor_value_info("y", 1, None)], stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]), path)
    return path


def measure(binary: str, model: Path) -> float:
    words = [binary, "bench", str(model), "--backend", "cpu", "--no-cache", "--json", "--seconds", "0.5"]
    done = subprocess.run(words, capture_output=True, check=True)
    return float(json.loads(done.stdout)["devices"][0]["results"][0]["times"]["total"]["median_ms"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()

    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for name, node in NODES.items():
            models = [
                save(Path(folder, "constants.onnx"), node, ["w", "b"]),
                save(Path(folder, "inputs.onnx"), node, []),
            ]
            rounds = [[measure(given.binary, model) for model in models] for _ in range(given.rounds)]
            constants, inputs = (statistics.median(times) for times in zip(*rounds, strict=True))
            ratios.append(inputs / constants)
            print(f"{name:22} constants {constants:7.2f} ms   inputs {inputs:7.2f} ms   ratio {ratios[-1]:.2f}")
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
