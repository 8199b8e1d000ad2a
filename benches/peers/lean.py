"""One inference in PyTorch, in as little memory as is reasonable.

python lean.py NETWORK WEIGHTS LAYOUT THREADS FRAMES.npy FLOW.npy
"""

import sys
from pathlib import Path

import numpy
import torch

import networks

if __name__ == "__main__":
    name, weights, layout, threads, frames, flow = sys.argv[1:]
    torch.set_num_threads(int(threads))
    network = networks.load(name, Path(weights)).to(memory_format=getattr(torch, layout))
    with torch.inference_mode():
        pair = torch.from_numpy(numpy.load(frames)).permute(0, 3, 1, 2)
        output = network(*pair.to(torch.float32, memory_format=getattr(torch, layout)).split(1))
    numpy.save(flow, output[0].permute(1, 2, 0).numpy())
