"""Holds every network that we load to ptlflow's code, with seeded weights in the checkpoints that Lightning writes.

python tests/ptlflow_models.py PATH/TO/anywarp PATH/TO/ptlflow [MODEL...]

The second path is a checkout of https://github.com/hmorimitsu/ptlflow, from version 0.4 on. Its models need torch,
lightning, einops, loguru, scipy and OpenCV.
"""

import importlib
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import cv2
import lightning
import numpy
import torch

SAMPLE = Path(__file__).parent.parent / "examples/sample"
LIMIT = 2e-3
# The module, the class, and its arguments.
CASES = [
    ("neuflow2.neuflow2", "neuflow2", {}),
    ("neuflow2.neuflow2", "neuflow2", {"iters_s16": 3, "iters_s8": 2}),
    # It fails with its own default, a tuple.
    *(("sea_raft.sea_raft", f"sea_raft_{size}", {"block_dims": [64, 128, 256]}) for size in "sml"),
    ("raft.raft", "raft_small", {}),
    ("raft.raft", "raft_small", {"iters": 3}),
    ("raft.raft", "raft", {"iters": 5}),
    ("pwcnet.pwcnet", "pwcnet", {}),
    ("pwcnet.pwcnet", "pwcnet", {"div_flow": 10.0}),
    ("flownet.flownets", "flownets", {}),
    ("flownet.flownets", "flownets", {"batch_norm": True, "div_flow": 5.0}),
    ("flownet.flownetc", "flownetc", {}),
    ("flownet.flownetsd", "flownetsd", {}),
    ("flownet.flownetsd", "flownetsd", {"div_flow": 0.5}),
    ("flownet.flownetcs", "flownetcs", {}),
    ("flownet.flownetcss", "flownetcss", {"div_flow": 10.0}),
    ("flownet.flownet2", "flownet2", {}),
    ("flownet.flownet2", "flownet2", {"batch_norm": True, "div_flow": 2.0}),
]


def expose(checkout):
    """Lets single models be imported, without the packages that all the others need."""
    for name in ("ptlflow", "ptlflow.models"):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(checkout.joinpath(*name.split(".")))]


def write_frames(folder):
    """No side is a multiple of 8, and the second is darker, so that resizing and each frame's mean matter."""
    paths = [folder / f"frame{index}.png" for index in (1, 2)]
    for path, gain in zip(paths, (1.0, 0.8), strict=True):
        cv2.imwrite(str(path), (cv2.imread(str(SAMPLE / path.name))[50:181, 90:293] * gain).astype("u1"))
    return paths


def seeded(module, name, arguments):
    torch.manual_seed(0)
    network = getattr(importlib.import_module(f"ptlflow.models.{module}"), name)(**arguments).eval()
    # Fresh norms do nothing, and FlowNet's fresh biases drown the frames.
    for key, tensor in network.state_dict().items():
        if tensor.dim() == 1:
            tensor.copy_(0.02 * torch.randn_like(tensor) + key.endswith(("weight", "var")))
        # Or else SEA-RAFT's sums would grow with each block.
        if key.endswith("bn2.weight"):
            tensor *= 0.2
    return network


def largest_error(command, frames, case):
    network, folder = seeded(*case), frames[0].parent
    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.strategy.connect(network)
    trainer.save_checkpoint(folder / "last.ckpt", weights_only=True)
    images = torch.tensor(numpy.stack([cv2.imread(str(path)) for path in frames])).permute(0, 3, 1, 2)[None] / 255
    with torch.no_grad():
        expected = network({"images": images})["flows"][0, 0].permute(1, 2, 0).numpy()
    flags = ["--weights", folder / "last.ckpt", "--backend", "cpu", "-o", folder / "flow.npy"]
    subprocess.run([command, "flow", *frames, *flags], check=True)
    error, largest = numpy.abs(numpy.load(folder / "flow.npy") - expected).max(), numpy.abs(expected).max()
    print(f"{case[1]} {case[2]}: {error:.1e} px off, in flow of up to {largest:.3g} px", flush=True)
    # Small flow is held to its own size.
    return error / min(largest, 1)


if __name__ == "__main__":
    expose(Path(sys.argv[2]))
    with tempfile.TemporaryDirectory() as name:
        frames = write_frames(Path(name))
        errors = [largest_error(sys.argv[1], frames, case) for case in CASES if case[1] in (sys.argv[3:] or [case[1]])]
    sys.exit(0 if errors and all(error <= LIMIT for error in errors) else f"beyond {LIMIT} px")
