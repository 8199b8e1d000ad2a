"""Holds our RAFT to torchvision's, with random weights in its own checkpoint format.

python tests/torchvision_raft.py PATH/TO/anywarp [BACKEND...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import torch
from PIL import Image
from torchvision.models.optical_flow import raft_large, raft_small

FRAMES = [Path(__file__).parent.parent / f"examples/sample/frame{index}.png" for index in (1, 2)]
LIMIT = 2e-3


def largest_errors(build, command, backends, folder):
    torch.manual_seed(0)
    network = build().eval()
    # Fresh norms and biases do nothing, which would hide a key that is mixed up with another.
    for key, tensor in network.state_dict().items():
        if tensor.dim() == 1:
            tensor += 0.1 * torch.rand_like(tensor) if key.endswith("var") else 0.05 * torch.randn_like(tensor)
    torch.save(network.state_dict(), folder / "weights.pth")
    frames = [torch.tensor(numpy.array(Image.open(path))).permute(2, 0, 1)[None] / 127.5 - 1 for path in FRAMES]
    with torch.no_grad():
        expected = network(*frames)[-1][0].permute(1, 2, 0).numpy()
    for backend in backends:
        flags = ["--weights", folder / "weights.pth", "--backend", backend, "-o", folder / "flow.npy"]
        subprocess.run([command, "flow", *FRAMES, *flags], check=True)
        error = numpy.abs(numpy.load(folder / "flow.npy") - expected).max()
        print(f"{build.__name__} on {backend}: {error:.1e} px off, in flow of up to {numpy.abs(expected).max():.1f} px")
        yield error


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        arguments = (sys.argv[1], sys.argv[2:] or ["cpu"], Path(name))
        errors = [error for build in (raft_small, raft_large) for error in largest_errors(build, *arguments)]
    sys.exit(0 if all(error <= LIMIT for error in errors) else f"beyond {LIMIT} px")
