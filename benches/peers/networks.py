"""The networks in PyTorch, and their generated checkpoints."""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from flownet import FlowNet2, FlowNet2C
from neuflow import NeuFlow
from raft import RaftSmall
from sea_raft import SeaRaft

NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "flownet2": FlowNet2,
    "flownet2c": FlowNet2C,
    "raft-small": RaftSmall,
    "neuflow2": NeuFlow,
    "sea-raft-s": lambda: SeaRaft((2, 2, 2), 4),
    "sea-raft-m": lambda: SeaRaft((3, 4, 6), 4),
    "sea-raft-l": lambda: SeaRaft((3, 4, 6), 12),
}
# The outputs of the layers that give flow: alone, with SEA-RAFT's uncertainty, and with NeuFlow's state.
FLOW_HEADS = (2, 6, 66)


def skeleton(name: str) -> nn.Module:
    with torch.device("meta"):
        return NETWORKS[name]().eval().requires_grad_(False)


def checkpoint(name: str, folder: Path) -> Path:
    """Seeded weights that keep the activations' size from layer to layer. Small flow heads keep warps in the frame."""
    path = folder / f"{name}.pth"
    if path.exists():
        return path
    network, generator = skeleton(name).to_empty(device="cpu"), torch.Generator().manual_seed(1)
    for key, tensor in network.state_dict().items():
        # Norms do nothing, or shrink what a residual network adds up.
        tensor.fill_(1 if key.endswith(("weight", "var")) else 0)
        tensor += 0.5 if key.endswith("gamma") else 3 if key.endswith("bn2.running_var") else 0
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            bound = math.sqrt(3 / layer.in_features)
            layer.weight.uniform_(-bound, bound, generator=generator)
        elif isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            # A transposed convolution of stride 2 uses a quarter of its taps for each output.
            terms = layer.in_channels / layer.groups * math.prod(layer.kernel_size) / (4 if layer.transposed else 1)
            gain = 0.1 if layer.out_channels in FLOW_HEADS else 1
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
    return with_norms_folded(network)


def with_norms_folded(module: nn.Module) -> nn.Module:
    """A module with a `folded` method has the checkpoint's keys, and that gives the form that runs."""
    for name, child in list(module.named_children()):
        module.add_module(name, with_norms_folded(child))
    return module.folded() if hasattr(module, "folded") else module
