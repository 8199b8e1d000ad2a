"""Arrays that stay on an NVIDIA card. These need `STAND_IN_CUDA=cards=86+75 tests/drivers/with-cuda pytest ...`."""

import ctypes
import os
import types
from pathlib import Path

import numpy
import pytest

import anywarp

try:
    import stand_in
    from stand_in import Array, Memory, Telling, calls, new_stream, queued, read
except (OSError, AttributeError):
    assert "cuda" not in os.environ.get("ANYWARP_EXPECT", "")
    pytest.skip("the stand-in for NVIDIA's driver is not installed", allow_module_level=True)


@pytest.fixture(autouse=True)
def nothing_is_amiss(capfd, caplog):
    yield
    assert "stand-in driver" not in capfd.readouterr().err
    assert not caplog.get_records("call")


def numbers(*shape, dtype="f4"):
    return numpy.random.default_rng(sum(shape)).uniform(-2, 2, shape).astype(dtype)


def assert_close(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    # The last bit of a float16.
    numpy.testing.assert_allclose(got, want, rtol=1e-3 if want.dtype == "f2" else 1e-5, atol=1e-5)


IMAGE, FLOW = numbers(1, 3, 5, 7), numbers(1, 2, 5, 7)
BOXES = numpy.array([[0, 0.5, 1, 6, 4], [0, 2, 0, 3, 3]], "f4")
OPERATORS = {
    "correlation": ([IMAGE, -IMAGE], {"max_displacement": 2}),
    "spatial_correlation": ([IMAGE, -IMAGE], {"patch_size": 3}),
    "resample2d": ([IMAGE, FLOW], {}),
    "channelnorm": ([IMAGE], {}),
    "grid_sample": ([IMAGE, numbers(1, 4, 3, 2)], {}),
    "deform_conv2d": ([IMAGE, numbers(1, 18, 3, 5), numbers(2, 3, 3, 3), numbers(2)], {}),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_only_queues_kernels_on_the_callers_stream(name):
    (inputs, options), function, stream = OPERATORS[name], getattr(anywarp, name), new_stream()
    arrays = [Telling(each, stream=stream) for each in inputs]
    read(function(*arrays, **options), stream)

    result, counts = calls(lambda: function(*arrays, **options))
    assert counts.keys() <= {"launches", "copies"}
    assert queued(stream) >= counts["launches"] and all(each.consumers == [stream] * 2 for each in arrays)
    assert_close(read(result, stream), function(*inputs, **options, backend="cpu"))


def test_one_result_feeds_the_next_call_without_a_copy():
    def chain(image, flow, **options):
        return anywarp.channelnorm(anywarp.resample2d(image, flow, **options), **options)

    stream = new_stream()
    arrays = Telling(IMAGE, stream=stream), Telling(FLOW, stream=stream)
    read(chain(*arrays), stream)
    result, counts = calls(lambda: chain(*arrays))
    assert counts == {"launches": 2} and queued(stream) >= 2
    assert isinstance(result, anywarp.CudaArray) and (result.shape, result.dtype) == ((1, 1, 5, 7), "f4")
    assert_close(numpy.asarray(result), chain(IMAGE, FLOW, backend="cpu"))


def test_only_boxes_and_sizes_are_read_on_the_host():
    attention = [numbers(1, 8, 2, 3), numpy.array([[2, 3], [1, 2]]), numbers(1, 3, 2, 2, 2, 2), numbers(1, 3, 2, 2, 2)]
    for function, inputs, options in [
        (anywarp.roi_align, [IMAGE, BOXES], {"output_size": 2}),
        (anywarp.ms_deform_attn, attention, {}),
    ]:
        arrays = [Array(each) for each in inputs]
        function(*arrays, **options)
        result, counts = calls(lambda: function(*arrays, **options))  # noqa: B023
        assert counts["uploads"] == counts["downloads"] == 1
        assert_close(read(result), function(*inputs, **options, backend="cpu"))
    with pytest.raises(ValueError, match="box 0 is in image 1"):
        anywarp.roi_align(Array(IMAGE), Array(BOXES + 1), 2)


VIEWS = {
    "whole": lambda x: x,
    "channels last": lambda x: x.transpose(0, 3, 1, 2),
    "a crop": lambda x: x[:, 1:, 1::2, 2:5],
    "mirrored": lambda x: x[..., ::-1],
    "repeated": lambda x: numpy.broadcast_to(x[:1, :, :1], (2, 3, 4, 7)),
    "at an odd offset": lambda x: x[1:2],
}


@pytest.mark.parametrize("dtype", ["f4", "f2", "u1", "?"])
@pytest.mark.parametrize("view", VIEWS)
def test_other_strides_and_types_are_converted_on_the_card(view, dtype):
    array = Array(numbers(3, 3, 5, 7).clip(0).astype(dtype), VIEWS[view])
    read(anywarp.channelnorm(array))
    result, counts = calls(lambda: anywarp.channelnorm(array))
    assert counts.keys() <= {"launches", "copies"}
    assert_close(read(result), anywarp.channelnorm(array.host, backend="cpu"))


@pytest.mark.parametrize("shape", [(0, 3, 4, 4), (2, 0, 3, 3)])
@pytest.mark.parametrize("backend", ["cuda", "cpu"])
def test_an_empty_input_gives_nothing_or_zeros(shape, backend):
    result = anywarp.channelnorm(Array(numbers(*shape)), backend=backend)
    assert_close(read(result), numpy.zeros((shape[0], 1, *shape[2:]), "f4"))


def test_inputs_are_held_until_their_kernels_have_run():
    kept = Array(IMAGE)
    read(anywarp.channelnorm(kept))
    anywarp.channelnorm(kept)
    live = Memory.made - Memory.freed
    # It is written on a stream that it does not tell, and dropped at once.
    result = anywarp.channelnorm(Array(IMAGE, stream=new_stream()))
    assert Memory.made - Memory.freed == live + 1
    assert_close(read(result, new_stream()), anywarp.channelnorm(IMAGE, backend="cpu"))
    anywarp.channelnorm(kept)
    assert Memory.made - Memory.freed == live


def test_streams_take_turns_at_a_plans_buffers():
    streams, images = [new_stream(), new_stream()], [IMAGE, 2 * IMAGE]
    inputs, options = OPERATORS["deform_conv2d"]
    anywarp.deform_conv2d(Array(IMAGE), *inputs[1:])
    arrays = [[Telling(each, stream=on) for each in (image, *inputs[1:])] for image, on in zip(images, streams)]
    results = [anywarp.deform_conv2d(*each, **options) for each in arrays]
    # The stand-in would run either stream alone, so what shows is that the second has had the first run.
    for index in (1, 0):
        want = anywarp.deform_conv2d(images[index], *inputs[1:], backend="cpu")
        assert_close(read(results[index], streams[index]), want)
        assert queued(streams[0]) <= 1


def test_a_results_memory_is_reused_only_when_that_is_safe():
    stream = new_stream()
    array = Telling(IMAGE, stream=stream)

    def capsule(consumer):
        return anywarp.channelnorm(array).__dlpack__(stream=consumer)

    def address(consumer):
        held = capsule(consumer)
        return stand_in.tensor_in(held).data

    held = capsule(stream)
    assert address(stream) == address(stream) != stand_in.tensor_in(held).data
    # Another stream may still be reading it.
    assert len({address(new_stream()), address(-1), address(stream)}) == 3
    _, counts = calls(lambda: [address(-1) for _ in range(140)])
    assert 1 <= counts["synchronizations"] <= 3 and counts["frees"] >= 70
    with pytest.raises(BufferError):
        anywarp.channelnorm(array).__dlpack__(dl_device=(1, 0))


def test_the_result_is_on_the_first_inputs_device():
    want = anywarp.resample2d(IMAGE, FLOW, backend="cpu")
    for flow in (Array(FLOW, card=1), Array(FLOW), Array(FLOW.astype("f8"), card=1), FLOW):
        result = anywarp.resample2d(Array(IMAGE, card=1), flow)
        assert result.__dlpack_device__() == (2, 1)
        assert_close(read(result), want)
    assert_close(anywarp.resample2d(IMAGE, Array(FLOW), backend="cpu"), want)


def test_float64_and_another_backend_pass_through_the_host(monkeypatch):
    def assert_on_host(array, **options):
        result, counts = calls(lambda: anywarp.channelnorm(array, **options))
        assert counts["uploads"] == counts["downloads"] == 1 and "launches" not in counts
        assert_close(read(result), anywarp.channelnorm(array.host, backend="cpu"))

    assert_on_host(Array(IMAGE.astype("f8"), VIEWS["mirrored"]))
    assert_on_host(Array(IMAGE.astype("f2"), VIEWS["a crop"]), backend="cpu")
    monkeypatch.setenv("ANYWARP_BACKEND", "cpu")
    assert_on_host(Array(IMAGE))


def test_what_cannot_be_done_is_refused():
    # A destructor that is written in Python must not run while an exception is being raised, so the capsule is kept.
    capsule = Array(IMAGE.astype("c8")).__dlpack__(stream=1)
    with pytest.raises(TypeError, match="real numbers"):
        anywarp.channelnorm(types.SimpleNamespace(__dlpack__=lambda stream: capsule, __dlpack_device__=lambda: (2, 0)))
    with pytest.raises(ValueError, match="resample2d"):
        anywarp.resample2d(Array(IMAGE), Array(IMAGE))
    capturing = Telling(IMAGE, stream=new_stream())
    with stand_in.on(0):
        stand_in.call("cuStreamBeginCapture_v2", capturing.stream, 0)
    with pytest.raises(ValueError, match="CUDA graph"):
        anywarp.channelnorm(capturing)


def test_auto_leaves_a_card_that_computes_wrongly(python, monkeypatch):
    monkeypatch.setenv("STAND_IN_CUDA", "wrong=correlation")
    script = """
        import numpy, pytest, anywarp
        from stand_in import Array, read

        array = Array(numpy.full((1, 4, 2, 2), 3, "f4"))
        for _ in range(2):
            assert (read(anywarp.channelnorm(array)) == 6).all()
        with pytest.raises(RuntimeError, match="self-check"):
            anywarp.channelnorm(array, backend="cuda")
    """
    done = python(script, files={"stand_in.py": Path(stand_in.__file__).read_text()})
    assert done.stderr.count("card 0 pass through the host") == 1


def model(tmp_path, text, backend="auto"):
    onnx = pytest.importorskip("onnx")
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> g {text}'), tmp_path / "model.onnx")
    return anywarp.Model(tmp_path / "model.onnx", backend)


def assert_same_outputs(got, want):
    assert list(got) == list(want)
    for name in want:
        assert_close(got[name], want[name])


@pytest.mark.parametrize("least", [0.0, 9.0])
def test_a_model_whose_sizes_depend_on_its_data_leaves_its_outputs_on_the_card(tmp_path, least):
    text = "(float[n] x, float[1] least) => (float y, int64 at) { big = Greater(x, least)  y = Compress(x, big)  at = NonZero(big) }"
    x = numbers(20)
    got = model(tmp_path, text).run({"x": Array(x), "least": numpy.array([least], "f4")})
    want = {"y": x[x > least], "at": numpy.array(numpy.nonzero(x > least))}
    assert_same_outputs({name: read(value) for name, value in got.items()}, want)


@pytest.mark.parametrize(("declared", "given"), [("float", "f4"), ("float", "f2"), ("float16", "f2")])
def test_a_model_only_queues_kernels_and_takes_its_own_outputs(tmp_path, declared, given):
    text = f"""({declared}[n, 3] x) => ({declared} y, int64 best, bool big, {declared} same) {{
        s = Sigmoid(x)  y = Mul(s, x)  best = ArgMax<axis = 1>(y)  big = Greater(y, x)  same = Identity(x) }}"""
    ours, cpus, stream = model(tmp_path, text), model(tmp_path, text, "cpu"), new_stream()
    x = Telling(numbers(3, 5, dtype=given), numpy.transpose, stream=stream)
    read(ours.run({"x": x})["y"], stream)

    first, counts = calls(lambda: ours.run({"x": x}))
    assert counts.keys() <= {"launches", "copies"} and queued(stream) >= counts["launches"]
    second, want = ours.run({"x": first["y"]}), cpus.run({"x": x.host})
    assert_same_outputs({name: read(each) for name, each in second.items()}, cpus.run({"x": want["y"]}))
    assert_same_outputs({name: read(each) for name, each in first.items()}, want)


INDEXING = """(float[n, 3] x, int64[k] i, bool[3] keep, int64[1] size) => (float y, int64 shape) {
    rows = Gather(x, i)  other = Neg(rows)  chosen = Where(keep, rows, other)  y = Reshape(chosen, size)  shape = Shape(x) }"""
INDEXED = {"x": numbers(4, 3), "i": numpy.array([3, -4]), "keep": numpy.array([1, 0, 1], "?"), "size": numpy.array([6])}


@pytest.mark.parametrize("backend", ["auto", "cpu"])
@pytest.mark.parametrize("on_host", [(), ("x", "keep"), ("i", "size")])
def test_a_model_takes_integers_booleans_and_arrays_on_the_host(tmp_path, backend, on_host):
    ours = model(tmp_path, INDEXING, backend)

    def run(inputs):
        return ours.run({name: each if name in on_host else Array(each) for name, each in inputs.items()})

    got = {name: read(each) for name, each in run(INDEXED).items()}
    assert_same_outputs(got, model(tmp_path, INDEXING, "cpu").run(INDEXED))
    with pytest.raises(ValueError, match="the index 7"):
        run({**INDEXED, "i": numpy.array([0, 7])})
    with pytest.raises(ValueError, match=r"shape \[3, 4\]"):
        run({**INDEXED, "x": numbers(3, 4)})


def test_only_a_views_own_integers_must_fit_32_bits(tmp_path):
    ours = model(tmp_path, "(int64[n] x) => (int64 y) { y = Add(x, x) }")
    table = numpy.array([[1, 2**40], [-2, 2**41], [0, 5]])
    assert read(ours.run({"x": Array(table, lambda rows: rows[::-1, 0])})["y"]).tolist() == [0, -4, 2]
    with pytest.raises(ValueError, match="an input.*32 bits"):
        ours.run({"x": Array(table, lambda rows: rows[:, 1])})


@pytest.fixture
def torch_on_card(monkeypatch):
    """Has CPU tensors pose as CUDA's: torch's own capsules are pointed at copies on the card. Gives torch, its current
    stream, and a function that brings a result's values back."""
    torch = pytest.importorskip("torch")
    from anywarp.torch import _bridge, _cuda

    stream, copies, to_dlpack = new_stream(), {}, _cuda.to_dlpack

    def extent(tensor):
        return tensor.element_size() * (1 + sum((side - 1) * step for side, step in zip(tensor.shape, tensor.stride())))

    def export(tensor):
        if tensor.data_ptr() not in copies:
            copies[tensor.data_ptr()] = tensor, Memory(ctypes.string_at(tensor.data_ptr(), extent(tensor)), 0, stream)
        capsule = to_dlpack(tensor)
        inner = stand_in.tensor_in(capsule)
        inner.data, inner.byte_offset, inner.device_type = copies[tensor.data_ptr()][1].address, 0, 2
        return capsule

    def place_of(tensor):
        place = _cuda.TorchPlace(tensor)
        place.number = 0
        return place

    def fetch(tensor):
        content = stand_in.download(copies[tensor.data_ptr()][1].address, extent(tensor), 0, stream)
        ctypes.memmove(tensor.data_ptr(), content, len(content))
        return tensor

    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: types.SimpleNamespace(cuda_stream=stream))
    monkeypatch.setattr(_cuda, "to_dlpack", export)
    for module in (_bridge, anywarp._model):
        monkeypatch.setattr(module, "place_of", place_of)
    yield torch, stream, fetch
    with stand_in.on(0):
        stand_in.call("cuCtxSynchronize")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_torch_keeps_its_stream_its_allocator_and_its_gradients(torch_on_card, dtype):
    torch, stream, fetch = torch_on_card
    image = torch.tensor(IMAGE).to(getattr(torch, dtype), memory_format=torch.channels_last).requires_grad_()
    flow, layer = torch.tensor(FLOW), anywarp.torch.Resample2d()
    fetch(layer(image, flow))
    result, counts = calls(lambda: layer(image, flow))
    assert counts.keys() <= {"launches", "copies"} and queued(stream) > counts["launches"]

    want = anywarp.resample2d(image, flow, backend="cpu")
    torch.testing.assert_close(fetch(result), want)
    gradients = [torch.autograd.grad(each.mul_(2).sum(), image)[0] for each in (result, want)]
    assert torch.equal(*gradients)


def test_a_model_gives_tensors_for_tensors(torch_on_card, tmp_path):
    torch, _, fetch = torch_on_card
    text = "(float[3] x, bool[3] keep) => (float y, bool flipped) { n = Neg(x)  y = Where(keep, x, n)  flipped = Not(keep) }"
    got = model(tmp_path, text).run({"x": torch.tensor([1.0, 2, 3]), "keep": torch.tensor([True, False, True])})
    assert [each.dtype for each in got.values()] == [torch.float32, torch.bool]
    assert [fetch(each).tolist() for each in got.values()] == [[1, -2, 3], [False, True, False]]


def test_torch_reads_our_capsules():
    torch = pytest.importorskip("torch")
    stream = new_stream()
    array = Telling(IMAGE.astype("f2"), stream=stream)
    capsule = anywarp.channelnorm(array).__dlpack__(stream=stream)
    # This torch has no CUDA, and is only asked about the layout.
    stand_in.tensor_in(capsule).device_type = 1
    tensor = torch.utils.dlpack.from_dlpack(capsule)
    assert (tensor.shape, tensor.dtype, tensor.is_contiguous()) == ((1, 1, 5, 7), torch.float16, True)
    address = tensor.data_ptr()
    del tensor, capsule
    capsule = anywarp.channelnorm(array).__dlpack__(stream=stream)
    assert stand_in.tensor_in(capsule).data == address


def test_a_compiled_model_trains_with_its_activations_on_the_card(python):
    pytest.importorskip("torch", "2.8")
    python("""
        import torch, anywarp
        from torch import nn
        model, x = nn.Sequential(nn.Conv2d(2, 3, 3), nn.ReLU(), nn.Conv2d(3, 2, 1)), torch.randn(1, 2, 5, 6)

        def function(x):
            y = model(x)
            return anywarp.resample2d(y.atan(), y)

        found = []
        for call in (torch.compile(function, backend="anywarp", options={"backend": "cuda"}), function):
            found.append(torch.autograd.grad(call(x).square().sum(), list(model.parameters())))
        torch.testing.assert_close(*found)
        report = anywarp.torch.explain(model, x, options={"backend": "cuda"})
        assert (report.share, report.uploaded) == (1, 2 * x.nbytes + 4 * 2 * 3 * 4), report
    """)
