"""What the launcher restores for old scripts: removed names, checkpoints and `align_corners`."""

import importlib.util
import io
import pickle

import pytest

torch = pytest.importorskip("torch")

LAUNCH = ["-m", "anywarp.launch"]

NAMES = """
    import collections, fractions, inspect, pickle, sys, time, numpy, torch
    from torch._six import container_abcs

    assert (fractions.gcd(12, 18), fractions.gcd(4.0, -6), fractions.gcd(5, 0)) == (6, -2, 5)
    assert time.clock() <= time.clock() and collections.Mapping is container_abcs.Mapping
    assert inspect.getargspec(lambda a, b=2, *c, d=3, **e: 0) == (["a", "b"], "c", "e", (2,))
    assert numpy.ones(1, numpy.float).dtype == "float64" and not hasattr(numpy, "nothing") and not hasattr(time, "nothing")
    assert iter(torch.utils.data.DataLoader([7])).next() == 7
    if sys.platform == "linux":
        assert sum(torch.utils.data.DataLoader([3, 4], num_workers=1, collate_fn=lambda items: items[0])) == 7

    numpy.array([3, 2], "int32").tofile("header")
    with open("header", "rb") as file:
        width, height = numpy.fromfile(file, "int32", count=1), numpy.frombuffer(file.read(), "int32")
    assert (int(width), float(height), int(2 * width * height), width.shape) == (3, 2.0, 12, (1,))
    assert type(width * numpy.ones(4)) is type(pickle.loads(pickle.dumps(width))) is numpy.ndarray
"""

PICTURES = """
    import numpy, torch, torchvision
    from PIL import Image
    from scipy.misc import imread, imresize, imsave, toimage
    from torchvision.ops import _new_empty_tensor
    from torchvision.ops.misc import _output_size
    from torchvision.transforms.functional_tensor import rgb_to_grayscale

    picture = numpy.arange(4 * 6 * 3, dtype="uint8").reshape(4, 6, 3)
    imsave("a.png", picture)
    assert (imread("a.png") == picture).all() and imread("a.png", flatten=True).dtype == "float32"
    assert (numpy.array(toimage(picture.transpose(2, 0, 1))) == picture).all()
    Image.fromarray(picture).convert("P").save("palette.png")
    assert imread("palette.png").shape == (4, 6, 3)
    assert [imresize(picture, size).shape[:2] for size in (50, 1.5, (3, 2))] == [(2, 3), (6, 9), (3, 2)]
    ramp = numpy.array([[1.0, 2.0, 5.0]])
    assert imresize(ramp, 1.0).tolist() == [[0, 64, 255]] and imresize(ramp, 1.0, mode="F").tolist() == ramp.tolist()
    assert torchvision.transforms.Scale([2, 3], Image.ANTIALIAS)(Image.fromarray(picture)).size == (3, 2)
    x = torch.ones(0, 1, 3, 4)
    assert _new_empty_tensor(x, [0, 1, *_output_size(2, x, None, 1.5)]).shape == (0, 1, 4, 6)
"""

CHECKPOINTS = """
    import argparse, collections, datetime, io, os, pathlib, pickle, types, numpy, torch

    arrays = [numpy.arange(6.0).reshape(2, 3).T, numpy.arange(3, dtype=">i4"), numpy.array(["ab", "c"]), numpy.ones(0)]
    arrays += [numpy.array([1, "a", None], object), numpy.array(True)]
    plain = [numpy.float32(2), numpy.str_("a"), numpy.dtype("int8"), range(3), datetime.datetime(2020, 1, 2), frozenset([1])]
    plain += [collections.deque([1, 2], 3), types.SimpleNamespace(a=1), pathlib.Path("a/b")]
    history = collections.defaultdict(list, loss=[0.5])
    saved = {"w": torch.ones(2), "args": argparse.Namespace(arrays=tuple(arrays), history=history), "plain": plain}
    saved["same"] = history
    for is_zip in (True, False):
        torch.save(saved, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
        file.seek(0)
        got = torch.load(file)
        for mine, theirs in zip([*got["args"].arrays, *got["plain"]], arrays + plain):
            assert type(mine) is type(theirs) and numpy.all(mine == theirs), theirs
        assert got["same"] is got["args"].history and got["same"] == history and got["same"]["new"] == []

    class Call:
        def __init__(self, *recipe):
            self.recipe = recipe

        def __reduce__(self):
            return self.recipe

    class Own:
        pass

    torch.serialization.add_safe_globals([Own])
    own = Own()
    own.array = numpy.ones(2)
    # Python 2 gave a deque its items as an argument.
    torch.save([own, collections.defaultdict(collections.deque), Call(collections.deque, ([1, 2], 3))], "more.pth")
    own, queues, queue = torch.serialization.load("more.pth")
    assert own.array.sum() == 2 and type(queues["new"]) is collections.deque and list(queue) == [1, 2]

    folder = Call(os.mkdir, ("ran",))
    bad = [folder, argparse.Namespace(a=folder), numpy.array([folder]), Call(eval, ("1",))]
    bad += [Call(collections.defaultdict, (print,)), numpy.zeros(1, [("a", "O")]), torch.nn.ReLU()]
    for each in bad:
        torch.save({"args": argparse.Namespace(), "bad": each}, "bad.pth")
        try:
            torch.load("bad.pth")
        except pickle.UnpicklingError:
            continue
        raise AssertionError(each)
    assert not os.path.exists("ran")
    # NumPy would take these bytes for an object's address.
    torch.save(Call(numpy.ndarray, ((1,), numpy.dtype("O"), bytes(range(8)))), "bad.pth")
    assert torch.load("bad.pth").size == 0
"""

# Each warps by no flow, which gives the picture back only with align_corners=True.
WARPS = """
    import torch
    from torch.nn import functional

    def pwc(picture):
        side = picture.shape[3]
        steps = torch.arange(side).repeat(side, 1)
        grid = (torch.stack([steps, steps.T])[None] * 2 / max(side - 1, 1) - 1).permute(0, 2, 3, 1)
        is_inside = functional.grid_sample(torch.ones(picture.shape), grid) >= 0.9999
        return functional.grid_sample(picture, grid) * is_inside

    def get_grid(side):
        return torch.cartesian_prod(*[torch.linspace(-1, 1, side)] * 2).flip(1).view(1, side, side, 2)

    def resample(picture):
        final_grid = get_grid(picture.shape[3])
        return functional.grid_sample(picture, final_grid, padding_mode="border")

    def unknown(picture):
        return functional.grid_sample(input=picture, grid=get_grid(picture.shape[3]))

    def explicit(picture):
        return functional.grid_sample(picture, get_grid(picture.shape[3]), "bilinear", "border", False)

    def affine(picture):
        grid = functional.affine_grid(torch.eye(3)[None, :2], picture.shape, None)
        return functional.grid_sample(picture, grid, align_corners=True)

    class Net(torch.nn.Linear):
        def forward(self, x):
            return [resample(x), pwc(x), unknown(x), unknown(x), explicit(x), affine(x)]

    x = torch.rand(1, 1, 4, 4)
    print(*(int(torch.allclose(each, x, atol=1e-5)) for each in Net(1, 1).cuda()(x)))
"""


def test_removed_names_are_back_and_told_once(python):
    notes = python(NAMES, before=LAUNCH).stderr
    assert notes.count("fractions.gcd") == notes.count("time.clock") == 1


def test_removed_picture_functions(python):
    pytest.importorskip("torchvision")
    files = {} if importlib.util.find_spec("scipy") else {"scipy/__init__.py": ""}
    assert "scipy.misc.imread" in python(PICTURES, before=LAUNCH, files=files).stderr


def test_a_checkpoint_may_hold_plain_data_but_no_code(python):
    pytest.importorskip("torch", "2.6")
    assert python(CHECKPOINTS, before=LAUNCH).stderr.count("weights_only stays on") == 1


@pytest.mark.parametrize(
    ("options", "unchanged"),
    [
        (["--accelerate=never"], "1 1 0 0 0 0"),
        (["--accelerate=always"], "1 1 0 0 0 0"),
        (["--accelerate=never", "--align-corners", "true"], "1 1 1 1 0 1"),
        (["--accelerate=never", "--align-corners=false"], "0 0 0 0 0 0"),
    ],
)
def test_align_corners(python, options, unchanged):
    done = python(WARPS, before=[*LAUNCH, *options])
    assert done.stdout.strip() == unchanged and "Warning" not in done.stderr and "failed" not in done.stderr
    notes = ["PWC-Net's warp", "vid2vid's warp", "script.py:20 calls grid_sample", "script.py:26 calls affine_grid"]
    assert [done.stderr.count(each) for each in notes] == [int(len(options) == 1)] * 4


def test_an_old_checkpoint_is_repacked(repository):
    from anywarp._launcher.legacy_files import as_zip

    samples = repository / "tests/checkpoints/samples"
    for name in ("bf16", "cuda-tag", "fp64", "parameters", "plain", "views"):
        old = (samples / f"{name}.legacy.pth").read_bytes()
        got, want = (torch.load(each, "cpu") for each in (as_zip(io.BytesIO(old)), samples / f"{name}.zip.pth"))
        torch.testing.assert_close(got, want, rtol=0, atol=0)
    for broken in (old[:-1], old[:200], b"", b"text"):
        with pytest.raises(pickle.UnpicklingError, match="before torch 1.6"):
            as_zip(io.BytesIO(broken))
