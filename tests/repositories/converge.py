"""Trains a small flow network on generated pairs, compiled and in eager mode, and compares their errors on new pairs.

Usage: converge.py BACKEND
"""

import copy
import sys

import torch
from torch import nn
from torch.nn import functional

import anywarp

STEPS, SIDE, REACH = 1500, 32, 3


def pairs(count):
    """Textures, the same moved by a smooth flow, and that flow."""
    second = functional.interpolate(torch.randn(count, 3, SIDE // 2, SIDE // 2), SIDE, mode="bicubic")
    flow = functional.interpolate(REACH * (2 * torch.rand(count, 2, 2, 2) - 1), SIDE, mode="bilinear")
    return anywarp.resample2d(second, flow, backend="cpu"), second, flow


def layer(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.LeakyReLU(0.1))


class Net(nn.Module):
    """It estimates the flow from a correlation, warps by that, and corrects it from a second one."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(layer(3, 12), layer(12, 12, 2))
        self.heads = nn.ModuleList(
            nn.Sequential(layer(n, 24), layer(24, 24), nn.Conv2d(24, 2, 3, 1, 1)) for n in (25, 11)
        )

    def forward(self, first, second):
        a, b = self.features(torch.cat([first, second])).chunk(2)
        flow = self.heads[0](anywarp.correlation(a, b, max_displacement=2))
        rest = anywarp.correlation(a, anywarp.resample2d(b, flow), max_displacement=1)
        return 2 * functional.interpolate(flow + self.heads[1](torch.cat([rest, flow], 1)), SIDE, mode="bilinear")


def error_of(call, count):
    *frames, flow = pairs(count)
    return (call(*frames) - flow).norm(dim=1).mean()


def trained(net, call):
    """The end-point errors before and after."""

    def tested():
        torch.manual_seed(2)
        with torch.no_grad():
            return error_of(net.eval(), 256).item()

    before, optimiser = tested(), torch.optim.Adam(net.train().parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=STEPS)
    torch.manual_seed(1)
    for _ in range(STEPS):
        optimiser.zero_grad()
        error_of(call, 4).backward()
        optimiser.step()
        schedule.step()
    return before, tested()


if __name__ == "__main__":
    torch.manual_seed(0)
    ours = Net()
    theirs = copy.deepcopy(ours)
    before, error = trained(ours, torch.compile(ours, backend="anywarp", options={"backend": sys.argv[1]}))
    _, expected = trained(theirs, theirs)
    print(
        f"the error falls from {before:.3f} px to {error:.3f} px on {sys.argv[1]}, and to {expected:.3f} px in eager mode"
    )
    sys.exit(not (error < before / 4 and abs(error / expected - 1) < 0.05))
