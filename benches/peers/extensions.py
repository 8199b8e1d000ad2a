"""The operators that have no peer but plain PyTorch, through the Python package on the CPU: forward, and with gradients."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import anywarp
import plain_forms
import timing
from problem import check
from report import Table

RATIO = 2
TOLERANCE = 5e-4
# These cannot give every gradient.
FORWARD_ONLY = ["grid_sampler_2d_backward", "torchvision's roi_align"]
CASES = [
    *["softsplat-3", "softsplat", "dcnv3", "dcnv4", "deform-roi-pool", "deform-psroi-pool", "sepconv", "stereo-lookup"],
    *["upfirdn2d", "upfirdn2d-up", "upfirdn2d-down"],
]


class Contest(NamedTuple):
    """The inputs that need a gradient say so."""

    inputs: list[Tensor]
    ours: Callable[..., Tensor]
    theirs: Callable[..., Tensor]
    ways: Sequence[str]


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, requires_grad=True)


def moves(*shape: int) -> Tensor:
    """Quarter pixels and an eighth keep clear of the kinks, where rounding would pick the slope."""
    return (torch.randint(-8, 8, shape) / 4 + 0.125).requires_grad_()


def contest(case: str) -> Contest:
    samplers, window = ["grid_sample", "embedding_bag"], {"kernel_size": 3, "padding": 1}
    if case.startswith("softsplat"):
        smooth = functional.interpolate(8 * torch.randn(1, 2, 8, 14), (256, 448), mode="bilinear")
        flow = ((4 * smooth).floor() / 4 + 0.125).requires_grad_()
        inputs = [normal(1, 32 if case == "softsplat" else 3, 256, 448), flow, normal(1, 1, 256, 448)]
        ways = ["scatter_add", "index_add", FORWARD_ONLY[0]]
        return Contest(inputs, partial(anywarp.softsplat, mode="soft"), plain_forms.softsplat, ways)
    if case == "dcnv3":
        inputs = [normal(4, 56, 56, 128), moves(4, 56, 56, 144), normal(4, 56, 56, 72)]
        return Contest(inputs, partial(anywarp.dcnv3, **window), plain_forms.dcnv3, samplers)
    if case == "dcnv4":
        inputs = [normal(4, 56, 56, 128), moves(4, 56, 56, 216)]
        return Contest(inputs, partial(anywarp.dcnv4, groups=8, **window), plain_forms.dcnv4, samplers)
    if case.endswith("pool"):
        # Sides of 56, 112 or 224 pixels and these offsets put no sample on a kink either.
        rounds, sides = "ps" in case, 56 * 2 ** torch.randint(3, (512, 2))
        corners = 8 * torch.stack([torch.randint(140, (512,)), torch.randint(72, (512,))], 1)
        boxes = functional.pad(torch.cat([corners, corners + sides - int(rounds)], 1).float(), (1, 0))
        offset = (torch.randint(-8, 8, (512, 2, 7, 7)) / 8 + 1 / 64).requires_grad_()
        ours = partial(anywarp.deform_psroi_pool) if rounds else partial(anywarp.deform_roi_pool, sampling_ratio=2)
        return Contest(
            [normal(1, 256, 100, 168), boxes, offset],
            lambda image, boxes, offset, backend: ours(image, boxes, 7, offset, 0.125, backend=backend),
            partial(plain_forms.pool, scale=0.125, samples=4 if rounds else 2, rounds=rounds),
            samplers + FORWARD_ONLY[1:] * (not rounds),
        )
    if case == "sepconv":
        inputs = [normal(1, 3, 178, 178), normal(1, 51, 128, 128), normal(1, 51, 128, 128)]
        return Contest(inputs, anywarp.sepconv, plain_forms.sepconv, ["unfold", "bmm"])
    if case == "stereo-lookup":
        inputs = [normal(1, 96, 312, 312), torch.arange(312) - 20 + 5 * torch.randn(1, 1, 96, 312)]
        lookups = (partial(each, radius=4) for each in (anywarp.stereo_lookup, plain_forms.stereo_lookup))
        return Contest(inputs, next(lookups), next(lookups), ["grid_sample", "gather"])
    up, down, side = {"upfirdn2d": (1, 1, 257), "upfirdn2d-up": (2, 1, 128), "upfirdn2d-down": (1, 2, 256)}[case]
    return Contest(
        [normal(1, 128, side, side), torch.randn(4, 4)],
        partial(anywarp.upfirdn2d, up=up, down=down, pad_before=up, pad_after=1),
        partial(plain_forms.upfirdn2d, up=up, down=down),
        ["depthwise convolution", "depthwise convolution, channels last"],
    )


def run(function: Callable[..., Tensor], inputs: list[Tensor], given: Tensor | None) -> Sequence[Tensor]:
    with torch.set_grad_enabled(given is not None):
        output = function(*inputs)
    return (
        [output]
        if given is None
        else torch.autograd.grad(output, [each for each in inputs if each.requires_grad], given)
    )


def times(cases: list[str], rounds: int, with_gradients: bool) -> Table:
    title = "Beside plain PyTorch, " + ("forward plus backward" if with_gradients else "forward")
    table = Table(title, ["anywarp, ms", "Peer", "Peer, ms", "Peer / anywarp", "Range"])
    for case in filter(CASES.__contains__, cases):
        torch.manual_seed(1)
        inputs, ours, theirs, ways = contest(case)
        given = torch.randn_like(ours(*inputs, backend="cpu")) if with_gradients else None
        own = partial(run, partial(ours, backend="cpu"), inputs, given)
        usable = [way for way in ways if not (with_gradients and way in FORWARD_ONLY)]
        calls = {way: partial(run, partial(theirs, way=way), inputs, given) for way in usable}
        for way, call in calls.items():
            for found, expected in zip(call(), own(), strict=True):
                check(f"{case}: {way}", found, expected.numpy(), TOLERANCE)
        way = min(calls, key=lambda way: timing.turn(timing.side_of(calls[way])))
        table.compare(
            case, way, *timing.interleave([timing.side_of(own), timing.side_of(calls[way])], rounds), target=RATIO
        )
        print(table.lines[-1], file=sys.stderr)
    return table
