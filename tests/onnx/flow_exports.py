"""Exports torchvision's RAFT in the forms that people do, and holds `anywarp flow --weights` against PyTorch.

Usage: flow_exports.py ANYWARP BACKEND...   It needs torchvision, onnx and onnxscript.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy
import torch
from torch import nn
from torchvision.io import decode_image, write_png
from torchvision.models.optical_flow import raft_small

TOLERANCE = 2e-3
ITERATIONS = 3
SAMPLE = Path(__file__).parents[2] / "examples/sample"


class Form(nn.Module):
    def __init__(self, raft, run):
        super().__init__()
        self.raft, self.run = raft, run

    def forward(self, *inputs):
        return self.run(lambda first, second: self.raft(first, second, ITERATIONS), *inputs)


def plain(raft, first, second):
    return raft(first, second)


def stacked(raft, frames):
    return raft(2 * frames[:, 0].flip(1) - 1, 2 * frames[:, 1].flip(1) - 1)[-1][:, None]


def interleaved(raft, pixels):
    planes = pixels.permute(0, 3, 1, 2).float() / 127.5 - 1
    return raft(planes[:, :3], planes[:, 3:])[-1].permute(0, 2, 3, 1)


def two_resolutions(raft, first, second):
    flow = raft(first / 127.5 - 1, second / 127.5 - 1)[-1]
    return nn.functional.avg_pool2d(flow, 8) / 8, flow


def forms():
    """Each with its inputs, its options for the exporter, its flags, a size of frames, and the size that those become."""
    pair, signed = (torch.zeros(1, 3, 128, 144), torch.ones(1, 3, 128, 144)), "--range 2 --mean 1"
    names = {"input_names": ["a", "b"]}
    dynamic = {**names, "dynamic_axes": {name: {0: "n", 2: "h", 3: "w"} for name in "ab"}}
    # The one name goes to the first iteration.
    yield "a list of iterations", plain, pair, {"output_names": ["flow"]}, signed, (121, 139), (128, 144)
    yield "the new exporter", plain, pair, {"dynamo": True, "opset_version": 18}, signed, (128, 144), (128, 144)
    yield "dynamic axes", plain, pair, dynamic, signed, (131, 150), (136, 152)
    yield "frames too small for its pyramid", plain, pair, dynamic, signed, (50, 70), (128, 128)
    both = {**dynamic, "output_names": ["flow_low", "flow_up"]}
    yield "two resolutions", two_resolutions, pair, both, "--range 255", (130, 128), (136, 128)
    yield "one input in BGR", stacked, (torch.stack(pair, 1),), {}, "--range 1 --bgr", (128, 140), (128, 144)
    pixels = torch.zeros(1, 128, 144, 6, dtype=torch.uint8)
    yield "bytes, channels last", interleaved, (pixels,), {}, "", (128, 144), (128, 144)


def expected(raft, frames, size):
    """The authors' padding."""
    height, width = frames[0].shape[1:]
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    margins = (left, size[1] - width - left, top, size[0] - height - top)
    padded = (nn.functional.pad(frame[None] / 127.5 - 1, margins, "replicate") for frame in frames)
    return raft(*padded, ITERATIONS)[-1][0, :, top : top + height, left : left + width].permute(1, 2, 0).numpy()


@torch.no_grad()
def main():
    anywarp, backends, failed = Path(sys.argv[1]).resolve(), sys.argv[2:], False
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    raft = raft_small().eval()
    for name, run, inputs, options, flags, (height, width), size in forms():
        frames = [decode_image(str(SAMPLE / f"frame{number}.png"), "RGB")[:, :height, :width] for number in (1, 2)]
        want = expected(raft, frames, size)
        with tempfile.TemporaryDirectory() as folder:
            options = {"opset_version": 16, "dynamo": False, "verbose": False, **options}
            torch.onnx.export(Form(raft, run).eval(), inputs, f"{folder}/model.onnx", **options)
            for frame, file in zip(frames, "ab", strict=True):
                write_png(frame, f"{folder}/{file}.png")
            for backend in backends:
                line = f"flow a.png b.png -o flow.npy --weights model.onnx --backend {backend} {flags}"
                subprocess.run([anywarp, *line.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL)
                error = numpy.abs(numpy.load(f"{folder}/flow.npy") - want).max()
                print(f"{name} on {backend}: off by {error:.1e} px, of {numpy.abs(want).max():.1f}", flush=True)
                failed |= not error <= TOLERANCE
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
