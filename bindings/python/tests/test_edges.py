"""Empty tensors give what torch gives, and no shape or parameter gives anything but a result or a plain error."""

import inspect
import random

import numpy
import pytest

import anywarp


def correlate(a, b, pad):
    height, width = a.shape[2:]
    return [a * pad(b, [1] * 4)[..., v : v + height, u : u + width] for v in range(3) for u in range(3)]


def attend(value, locations, weights):
    """At the only pixel's centre."""
    return (value * weights.sum((3, 4))[..., None]).flatten(2) + 0 * locations.sum()


def rows(torch, ops):
    F = torch.nn.functional
    images = [(0, 3, 4, 5), (2, 3, 0, 5), (2, 3, 4, 0)]
    for image, grid in [((2, 3, 4, 5), (2, 1, 0, 2)), ((2, 3, 4, 5), (2, 0, 6, 2)), (images[0], (0, 2, 2, 2))]:
        yield anywarp.grid_sample, lambda *x: F.grid_sample(*x, align_corners=False), [image, grid], {}
    yield anywarp.grid_sample, lambda *x: F.grid_sample(*x, align_corners=False), [(2, 0, 4, 5), (2, 1, 3, 2)], {}
    for n, c, h, w in [*images, (2, 0, 4, 5)]:
        shape = n, c, h, w
        yield anywarp.channelnorm, lambda x: x.norm(dim=1, keepdim=True), [shape], {}
        yield anywarp.resample2d, lambda x, flow: x + flow[:, :1], [shape, (n, 2, h, w)], {}
        yield (
            anywarp.spatial_correlation,
            lambda *x: torch.stack(correlate(*x, F.pad), 1).sum(2).unflatten(1, (3, 3)),
            [shape, shape],
            {"patch_size": 3},
        )
    for shape in images:
        ours = {"max_displacement": 1}
        yield anywarp.correlation, lambda *x: torch.stack(correlate(*x, F.pad), 1).mean(2), [shape, shape], ours
    for shape, count, size in [((2, 3, 4, 5), 0, 2), (images[0], 0, 2), ((2, 0, 4, 5), 1, 2), ((2, 3, 4, 5), 1, 0)]:
        options = {"boxes": torch.ones(count, 5), "output_size": size}
        yield anywarp.roi_align, lambda x, options=options: ops.roi_align(x, **options), [shape], options
    yield anywarp.deform_conv2d, ops.deform_conv2d, [images[0], (0, 8, 3, 4), (6, 3, 2, 2), (6,)], {}
    for n, queries, heads, channels, points in 2 - 2 * numpy.eye(5, dtype=int):
        yield (
            lambda value, *rest, backend: anywarp.ms_deform_attn(value, [(1, 1)], *rest, backend=backend),
            attend,
            [(n, 1, heads, channels), (n, queries, heads, 1, points, 2), (n, queries, heads, 1, points)],
            {},
        )


def test_empty_tensors_forward_and_backward(backend):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    for ours, theirs, shapes, options in rows(torch, torchvision.ops):
        leaves = [torch.ones(shape, requires_grad=True) for shape in shapes]
        got = ours(*leaves, **options, backend=backend)
        torch.testing.assert_close(got, theirs(*leaves), msg=f"{ours} of {shapes}")
        zeros = tuple(map(torch.zeros_like, leaves))
        torch.testing.assert_close(torch.autograd.grad(got.sum(), leaves), zeros, msg=f"{ours} of {shapes}")


CALLS = {
    anywarp.correlation: [(2, 3, 4, 5), (2, 3, 4, 5)],
    anywarp.spatial_correlation: [(2, 3, 4, 5), (2, 3, 4, 5)],
    anywarp.resample2d: [(2, 3, 4, 5), (2, 2, 4, 5)],
    anywarp.channelnorm: [(2, 3, 4, 5)],
    anywarp.grid_sample: [(2, 3, 4, 5), (2, 4, 5, 2)],
    anywarp.deform_conv2d: [(2, 3, 4, 5), (2, 2, 4, 5), (6, 3, 1, 1), (6,)],
    anywarp.deform_sample: [(2, 3, 4, 5), (2, 2, 4, 5)],
    anywarp.roi_align: [(2, 3, 4, 5), (6, 5)],
    anywarp.ms_deform_attn: [(2, 1, 3, 4), (1, 2), (2, 5, 3, 1, 6, 2), (2, 5, 3, 1, 6)],
}
NUMBERS = [
    0,
    1,
    2,
    3,
    7,
    -1,
    0.5,
    2**22,
    2**22 + 1,
    2**31,
    2**63 - 1,
    2**64,
    -(2**63),
    1e30,
    float("nan"),
    None,
    "",
    (),
]


def odd_call(function, chance):
    """One length changes wherever it occurs, or a tensor gets another rank, and some parameters are odd."""
    old, new = chance.randrange(1, 12), chance.choice([0, 0, 1, 2, 9])
    shapes = [[new if side == old else side for side in shape] for shape in CALLS[function]]
    if chance.random() < 0.2:
        shape = chance.choice(shapes)
        shape[chance.randrange(len(shape)) :] = chance.choice([[], [1], [0, 2**40], [1, 1, 2]])
    arrays = [numpy.full(shape, chance.choice([1] * 8 + [-1, 1e30, numpy.nan, numpy.inf]), "f4") for shape in shapes]
    names = [name for name in list(inspect.signature(function).parameters)[len(shapes) :] if name != "backend"]
    options = {anywarp.roi_align: {"output_size": 2}, anywarp.deform_sample: {"kernel_size": 1}}.get(function, {})
    for name in chance.sample(names, min(len(names), chance.randrange(3))):
        options[name] = chance.choice([chance.choice(NUMBERS), (chance.choice(NUMBERS), chance.randrange(4))])
    return arrays, options


@pytest.mark.parametrize("function", CALLS, ids=lambda function: function.__name__)
def test_odd_shapes_and_parameters_never_panic(function):
    chance, outcomes = random.Random(0), set()
    for _ in range(300):
        arrays, options = odd_call(function, chance)
        try:
            outcomes.add(type(function(*arrays, **options, backend="cpu")))
        except (ValueError, TypeError, MemoryError, NotImplementedError) as error:
            outcomes.add(type(error))
    assert {numpy.ndarray, ValueError} <= outcomes
