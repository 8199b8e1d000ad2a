"""The Python package beside PyTorch: forward plus backward on the CPU, and the time of a call that does no work."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor
from torch.nn import functional

import anywarp
import timing
import torch_ops
from problem import WINDOWS, check
from report import Table, figure

RATIO = 2
MICROSECONDS = 50
TOLERANCE = 5e-4
MAPS = {"correlation-flownetc": (1, 256, 48, 128), "correlation-pwc": (1, 32, 96, 256)}
# Channels, offset groups, height and width.
LAYERS = {"deform-64": (64, 8, 128, 128), "deform-256": (256, 1, 50, 76)}
WARP = "grid-sample-3"

Function = Callable[..., Tensor]


def contest(case: str) -> tuple[list[Tensor], Function, dict[str, Function]]:
    """The inputs, our function, and the peer's formulations."""
    if case in MAPS:
        reach, step = WINDOWS[case]
        banded: dict[str, Function] = {
            f"PyTorch: banded `bmm`, blocks of {block}": partial(
                torch_ops.correlation, reach=reach, step=step, block=block
            )
            for block in (8, 16, 32, 64)
        }
        return (
            [torch.randn(MAPS[case]) for _ in range(2)],
            partial(anywarp.correlation, max_displacement=reach, stride2=step, backend="cpu"),
            banded,
        )
    if case == WARP:
        image, coarse = torch.randn(1, 3, 436, 1024), torch.randint(-64, 64, (1, 2, 27, 64)) / 4 + 0.125
        flow = functional.interpolate(coarse, image.shape[2:]).permute(0, 2, 3, 1)
        grid = functional.affine_grid(torch.eye(2, 3)[None], list(image.shape), False) + flow / torch.tensor([512, 218])
        theirs = partial(functional.grid_sample, align_corners=False)
        return [image, grid.contiguous()], partial(anywarp.grid_sample, backend="cpu"), {"PyTorch": theirs}
    channels, groups, *size = LAYERS[case]
    # Quarter pixels and an eighth keep clear of the kinks, where rounding would pick the slope.
    offset = torch.randint(-8, 8, (1, 18 * groups, *size)) / 4 + 0.125
    inputs = [
        torch.randn(1, channels, *size),
        offset,
        torch.randn(channels, channels, 3, 3),
        torch.randn(channels),
        torch.rand(1, 9 * groups, *size),
    ]

    def padded(function: Function, *x: Tensor, **options: Any) -> Tensor:
        return function(*x[:4], padding=1, mask=x[4], **options)

    return (
        inputs,
        partial(padded, anywarp.deform_conv2d, backend="cpu"),
        {"torchvision": partial(padded, torchvision.ops.deform_conv2d)},
    )


def step(function: Function, inputs: list[Tensor], given: Tensor) -> tuple[Tensor, ...]:
    leaves = [each.detach().requires_grad_() for each in inputs]
    return tuple(torch.autograd.grad(function(*leaves), leaves, given))


def gradients(cases: list[str], rounds: int) -> Table:
    table = Table("Forward plus backward", ["anywarp, ms", "Peer", "Peer, ms", "Peer / anywarp", "Range"])
    for case in filter({*MAPS, *LAYERS, WARP}.__contains__, cases):
        torch.manual_seed(1)
        inputs, ours, formulations = contest(case)
        given = torch.randn_like(ours(*inputs))
        own, calls = (
            partial(step, ours, inputs, given),
            {name: partial(step, each, inputs, given) for name, each in formulations.items()},
        )
        for name, call in calls.items():
            for theirs, expected in zip(call(), own(), strict=True):
                check(f"{case}: {name}", theirs, expected.numpy(), TOLERANCE)
        name = min(calls, key=lambda name: timing.turn(timing.side_of(calls[name])))
        table.compare(
            case,
            name,
            *timing.interleave([timing.side_of(own), timing.side_of(calls[name])], rounds),
            target=1 if case == WARP else RATIO,
        )
    return table


def overhead(rounds: int) -> Table:
    table, image = Table("Calls from Python", ["Microseconds"], "`correlation` of one pixel."), torch.ones(1, 1, 1, 1)
    for case, given in {"numpy": image.numpy(), "torch": image, "autograd": image.clone().requires_grad_()}.items():
        side = timing.side_of(partial(anywarp.correlation, given, given, max_displacement=0))
        time = 1000 * statistics.median(timing.interleave([side], rounds)[0])
        table.add(case, [figure(time)], f"under {MICROSECONDS}", time < MICROSECONDS)
    return table
