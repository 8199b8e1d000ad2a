"""Who gets the stand-in for CuPy, and whole scripts that use it."""

import importlib.util
from pathlib import Path

import pytest

from anywarp._dropin.cupy import resembled

needs_torch = pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="torch is not installed")
needs_no_cupy = pytest.mark.skipif(importlib.util.find_spec("cupy") is not None, reason="CuPy is installed")

KERNELS = (Path(__file__).parent / "cupy_kernels.py").read_text()
LAYER = """
import torch
from texts import Kernels
{imports}

@cupy.{memoize}(for_each_device=True)
def build(source, name):
    return {compile}

class Filter(torch.autograd.Function):
    @staticmethod
    def forward(ctx, first, second):
        assert first.is_cuda
        ctx.save_for_backward(first, second)
        return Kernels(build).correlation(first, second, first.new_zeros(1, 9, 5, 6), 1, 1)[0]

    @staticmethod
    def backward(ctx, given):
        return tuple(Kernels(build).correlation(*ctx.saved_tensors, given.contiguous(), 1, 1)[1:])

def check():
    import anywarp
    maps = torch.randn(2, 1, 3, 5, 6)
    found = Kernels(build).correlation(*maps, torch.zeros(1, 9, 5, 6), 1, 1)[0]
    torch.testing.assert_close(found, anywarp.correlation(*maps, max_displacement=1))
"""
TRIED = "try:\n    import cupy\nexcept ImportError:\n    cupy = None\n"
FILES = {
    "texts.py": KERNELS,
    "new.py": LAYER.format(imports="import cupy", memoize="memoize", compile="cupy.RawKernel(source, name, ('-I x',))"),
    "old.py": LAYER.format(
        imports="import cupy", memoize="util.memoize", compile="cupy.cuda.compile_with_cache(source).get_function(name)"
    ),
    "tried.py": LAYER.format(
        imports=TRIED, memoize="memoize", compile="cupy.RawModule(code=source).get_function(name)"
    ),
    "dotted.py": LAYER.format(
        imports="import cupy.cuda.compiler\nfrom cupy.cuda import compile_with_cache",
        memoize="memoize",
        compile="compile_with_cache(source).get_function(name)",
    ),
    "placed.py": LAYER.format(imports="import cupy", memoize="memoize", compile="cupy.RawKernel(source, name)")
    + """
def check_on(tensor):
    cupy.cuda.Device(tensor.device.index).use()
    with cupy.cuda.Device(tensor.get_device()), cupy.cuda.ExternalStream(cupy.int(0)):
        check()
    cupy.cuda.get_current_stream().synchronize()
""",
    "texts_apart.py": f"import cupy\n{KERNELS}",
    "chooses.py": TRIED,
    "apart/arrays.py": "import cupy\nZEROS = cupy.zeros(3)",
    "apart/unknown.py": f"{TRIED}def run(x):\n    cupy.RawKernel('__global__ void f() {{}}', 'f')((1,), (1,), [x.data_ptr()])",
}


@needs_torch
@needs_no_cupy
def test_only_files_of_kernels_get_the_stand_in(python):
    script = """
        import importlib.util, sys
        import pytest
        import anywarp
        anywarp.install()
        import texts_apart, new, old, tried
        for each in (new, old, tried):
            each.check()
        import placed, torch
        placed.check_on(torch.ones(1))
        import chooses, apart.unknown
        assert chooses.cupy is None and apart.unknown.cupy is None
        assert "cupy" not in sys.modules and importlib.util.find_spec("cupy") is None
        with pytest.raises(ModuleNotFoundError, match="cupy"):
            import apart.arrays
        with pytest.raises(AttributeError, match="no cupy.zeros"):
            new.cupy.zeros(3)
        import dotted
        dotted.check()
    """
    python(script, files=FILES)


@needs_torch
@pytest.mark.parametrize("first", ["apart.arrays", "new"])
def test_a_real_cupy_keeps_all_but_launches_on_host_tensors(python, first):
    real = """
        from . import cuda
        launched = []
        zeros = lambda count: [0] * count
        class RawKernel:
            def __init__(self, code, name): self.name = name
            def __call__(self, grid, block, args, **options): launched.append((self.name, args))
    """
    script = f"""
        import anywarp
        anywarp.install()
        import {first}
        import new, old, chooses, apart.arrays
        for each in (new, old):
            each.check()
        import placed
        assert placed.cupy.cuda.Device(1) == "card 1"
        cupy = chooses.cupy
        assert new.cupy is cupy
        assert apart.arrays.ZEROS == new.cupy.zeros(3) == [0] * 3 and not cupy.launched
        assert isinstance(cupy.RawKernel("", "f"), cupy.RawKernel)
        new.plain("anything", "g")((1,), (1,), ([0], 1))
        assert cupy.launched == [("g", ([0], 1))]
    """
    files = {
        **FILES,
        "new.py": FILES["new.py"] + "\nplain = cupy.RawKernel",
        "cupy/__init__.py": real,
        "cupy/cuda.py": "class runtime:\n    getDeviceCount = lambda: 1\nDevice = 'card {}'.format",
    }
    python(script, files=files)


@needs_torch
def test_a_model_trains_under_the_launcher_with_its_modules_compiled(python):
    script = """
        import torch
        import anywarp
        from new import Filter

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.features = torch.nn.Conv2d(2, 3, 1)

            def forward(self, first, second, correlate):
                return correlate(self.features(first), self.features(second)).tanh().sum()

        model, frames, results = Model().cuda(), torch.randn(2, 1, 2, 5, 6).cuda(), []
        for loss in (
            model(*frames, Filter.apply),
            model.forward(*frames, lambda *maps: anywarp.correlation(*maps, max_displacement=1)),
        ):
            results.append([loss, *torch.autograd.grad(loss, model.features.weight)])
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    """
    done = python(script, before=["-m", "anywarp.launch", "--accelerate", "always"], files=FILES)
    assert "failed" not in done.stderr


def test_what_a_file_looks_like():
    launch = "__global__ void f() { %s } x.data_ptr()"
    assert resembled(launch % "int i = floor(a); atomicAdd(b + i, 1);") == ["splatting"]
    assert resembled(launch % "VALUE_4(a, i) * VALUE_4(b, i) * VALUE_4(c, i)") == ["separable convolution"]
    assert resembled(launch % "__shared__ float a[8]; int i = SIZE_3(b);") == ["correlation"]
    assert resembled(launch % "a[0] = 1;") == resembled("def correlation(): pass") == []
