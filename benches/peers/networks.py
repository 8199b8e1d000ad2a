"""The networks in PyTorch, and their generated checkpoints."""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from flownet import FlowNet2, FlowNet2C
from raft import RaftSmall

NETWORKS: dict[str, Callable[[], nn.Module]] = {"flownet2": FlowNet2, "flownet2c": FlowNet2C, "raft-small": RaftSmall}


def skeleton(name: str) -> nn.Module:
    with torch.device("meta"):
        return NETWORKS[name]().eval().requires_grad_(False)


def checkpoint(name: str, folder: Path) -> Path:
    """Seeded weights that keep the activations' size from layer to layer. Small flow heads keep warps in the frame."""
    path = folder / f"{name}.pth"
    if path.exists():
        return path
    network, generator = skeleton(name).to_empty(device="cpu"), torch.Generator().manual_seed(1)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            # A transposed convolution of stride 2 uses a quarter of its taps for each output.
            terms = layer.in_channels * math.prod(layer.kernel_size) / (4 if layer.transposed else 1)
            gain = 0.1 if layer.out_channels == 2 else 1
            bound = gain * math.sqrt(5 / terms)
            layer.weight.uniform_(-bound, bound, generator=generator)
            if layer.bias is not None:
                layer.bias.uniform_(-0.05 * gain, 0.05 * gain, generator=generator)
    torch.save(network.state_dict(), path)
    return path


def load(name: str, weights: Path | None) -> nn.Module:
    """Holds the weights once."""
    network = skeleton(name)
    network.load_state_dict(torch.load(weights, weights_only=True), assign=True)
    return network
