"""The CUDA arrays of torch, CuPy and JAX on a real card. `test_cuda.py` checks the same promises on the stand-in driver."""

import copy

import numpy
import pytest

import anywarp

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("torch has no NVIDIA card", allow_module_level=True)

from test_extensions import CASES, prepared

IMAGE, FLOW = (numpy.random.default_rng(n).uniform(-2, 2, (1, n, 50, 70)).astype("f4") for n in (3, 2))
WARPED = anywarp.resample2d(IMAGE, FLOW, backend="cpu")


@pytest.fixture(autouse=True)
def nothing_falls_back(caplog, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    yield
    assert not [record for record in caplog.get_records("call") if record.name.startswith("anywarp")]


def assert_close(got, want):
    assert got.is_cuda
    torch.testing.assert_close(got.cpu(), want.cpu(), rtol=1e-4, atol=1e-4)


def occupy_the_stream():
    """What is queued next starts some milliseconds later, so a reader that does not wait for it sees stale memory."""
    torch.cuda._sleep(50_000_000)


@pytest.mark.parametrize("case", CASES)
def test_an_operator_and_its_gradients_match_the_cpus(case):
    def computed(device, backend):
        function, inputs = prepared(case, torch.float32, backend=backend)
        inputs = [each.detach().to(device).requires_grad_(each.requires_grad) for each in inputs]
        result = function(*inputs)
        return result, *torch.autograd.grad(result.square().sum(), [each for each in inputs if each.requires_grad])

    for got, want in zip(computed("cuda", "auto"), computed("cpu", "cpu")):
        assert_close(got, want)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_strides_and_types_are_converted(dtype):
    image = torch.tensor(IMAGE).to("cuda", dtype, memory_format=torch.channels_last)[:, 1:, ::2, 1:]
    torch.testing.assert_close(anywarp.channelnorm(image).cpu(), anywarp.channelnorm(image.cpu(), backend="cpu"))


@pytest.mark.parametrize("new_stream", [torch.cuda.default_stream, torch.cuda.Stream])
def test_a_call_follows_torchs_stream_and_does_not_wait(new_stream):
    with torch.cuda.stream(stream := new_stream()):
        image, flow = torch.tensor(IMAGE).cuda(), torch.tensor(FLOW).cuda()
        anywarp.resample2d(image, flow)
        torch.cuda.synchronize()
        occupy_the_stream()
        result = anywarp.resample2d(image.mul_(2), flow)
        assert not stream.query()
        assert_close(result, torch.tensor(2 * WARPED))


def test_a_capture_is_refused_and_the_card_goes_on():
    image, flow = torch.tensor(IMAGE).cuda(), torch.tensor(FLOW).cuda()
    anywarp.resample2d(image, flow)
    with pytest.raises(ValueError, match="CUDA graph"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        anywarp.resample2d(image + 1, flow)
    assert_close(anywarp.resample2d(image, flow), torch.tensor(WARPED))


def test_cupy_gives_and_takes_arrays_on_its_stream():
    cupy = pytest.importorskip("cupy")
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)):
        with stream:
            result = anywarp.resample2d(2 * cupy.asarray(IMAGE), cupy.asarray(FLOW))
            numpy.testing.assert_allclose(cupy.from_dlpack(result).get(), 2 * WARPED, atol=1e-4)
            assert_close(torch.from_dlpack(result), torch.tensor(2 * WARPED))


def test_jax_gives_and_takes_arrays(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    result = anywarp.resample2d(2 * jnp.asarray(IMAGE), jnp.asarray(FLOW))
    assert isinstance(result, anywarp.CudaArray)
    numpy.testing.assert_allclose(jnp.from_dlpack(result), 2 * WARPED, atol=1e-4)


class Aligner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.features, self.flow = torch.nn.Conv2d(3, 32, 3, padding=1), torch.nn.Conv2d(32, 2, 3, padding=1)

    def forward(self, image):
        features = self.features(image).relu()
        return anywarp.resample2d(features, self.flow(features))


def test_an_accelerated_module_keeps_its_tensors_on_the_card():
    pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    module, image = Aligner().cuda(), torch.tensor(IMAGE).cuda()
    accelerated = anywarp.torch.accelerate(module, image)
    for scale in (1, 2, 3, 4):
        assert_close(accelerated(scale * image), module(scale * image).detach())


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("backend", ["cuda", "vulkan"])
def test_a_compiled_module_gets_eager_modes_gradients(device, backend):
    if not any(backend in each.backends for each in anywarp.devices()):
        pytest.skip(f"there is no {backend} device")
    torch.manual_seed(0)
    torch.compiler.reset()
    eager = Aligner()
    module = copy.deepcopy(eager).to(device)
    compiled = torch.compile(module, backend="anywarp", options={"backend": backend})
    compiled(torch.tensor(IMAGE).to(device)).square().mean().backward()
    eager(torch.tensor(IMAGE)).square().mean().backward()
    for got, want in zip(module.parameters(), eager.parameters()):
        assert got.grad.device.type == device
        torch.testing.assert_close(got.grad.cpu(), want.grad, rtol=1e-3, atol=1e-5)
