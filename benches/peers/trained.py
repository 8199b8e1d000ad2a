"""The networks whose training steps are timed. As a program, it takes a few steps, so that its memory can be measured.

Usage: trained.py CASE SIDE THREADS
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

import anywarp
import deformable
import flownet


def normed(*layers: nn.Module, width: int) -> list[nn.Module]:
    return [*layers, nn.InstanceNorm2d(width), nn.ReLU(inplace=True)]


class Block(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = (normed(nn.ReflectionPad2d(1), nn.Conv2d(width, width, 3), width=width) for _ in range(2))
        self.branch = nn.Sequential(*first, *second[:-1])

    def forward(self, x: Tensor) -> Any:
        return x + self.branch(x)


def generator() -> nn.Module:
    """pix2pixHD's global generator for Cityscapes' 36 planes of labels, with its 183 million weights."""
    layers = normed(nn.ReflectionPad2d(3), nn.Conv2d(36, 64, 7), width=64)
    for width in (128, 256, 512, 1024):
        layers += normed(nn.Conv2d(width // 2, width, 3, 2, 1), width=width)
    layers += [Block(1024) for _ in range(9)]
    for width in (512, 256, 128, 64):
        layers += normed(nn.ConvTranspose2d(2 * width, width, 3, 2, 1, 1), width=width)
    return nn.Sequential(*layers, nn.ReflectionPad2d(3), nn.Conv2d(64, 3, 7), nn.Tanh())


class FlowNet2C(flownet.Correlating):
    """For a batch. Every side uses anywarp's correlation, as it does under the launcher."""

    def forward(self, frames: Tensor) -> Tensor:
        quarter = self.conv2(self.conv1(frames))
        first, second = self.conv3(quarter).chunk(2)
        volume = anywarp.correlation(first, second, max_displacement=20, stride2=2, backend="cpu")
        joined = torch.cat([self.conv_redir(first), functional.leaky_relu(volume, flownet.SLOPE)], 1)
        return self.finish(joined, list(self.levels)[3:], {2: quarter.chunk(2)[0]})


class Deformable(deformable.Modulated):
    def forward(self, x: Tensor, guide: Tensor | None = None) -> Any:
        offset, mask = self.predict(x).split([18, 9], 1)
        return torchvision.ops.deform_conv2d(
            x, offset, self.taps.weight, self.taps.bias, self.stride, 1, mask=mask.sigmoid()
        )


def dcn_resnet50() -> nn.Module:
    network = deformable.dcn_resnet50()
    for layer in network.modules():
        if isinstance(layer, deformable.Modulated):
            layer.__class__ = Deformable
    return network


# Each with the shape of its input.
NETWORKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "pix2pixhd": (generator, (1, 36, 256, 512)),
    "flownet2c": (FlowNet2C, (8, 3, 384, 512)),
    "dcn-resnet50": (dcn_resnet50, (2, 3, 384, 512)),
}
SIDES: dict[str, Callable[[nn.Module], Any]] = {
    "anywarp": lambda network: torch.compile(network, backend="anywarp", options={"backend": "cpu"}),
    "eager": lambda network: network,
    "Inductor": torch.compile,
}


def stepper(case: str, side: str) -> Callable[[], Tensor]:
    """The forward pass, the backward pass and PyTorch's fused Adam. It gives the loss."""
    torch.manual_seed(0)
    make, shape = NETWORKS[case]
    network, x = make(), torch.randn(shape)
    call, optimiser = SIDES[side](network), torch.optim.Adam(network.parameters(), 1e-5, fused=True)

    def step() -> Tensor:
        optimiser.zero_grad()
        loss: Tensor = (call(x) - 0.5).square().mean()
        loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
        optimiser.step()
        return loss.detach()

    return step


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[3]))
    take = stepper(*sys.argv[1:3])
    for _ in range(3):
        take()
