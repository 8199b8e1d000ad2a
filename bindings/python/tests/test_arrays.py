"""All that needs only NumPy."""

import hashlib
import http.server
import inspect
import json
import pickle
import shutil
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest
from safetensors import safe_open

import anywarp
from anywarp import _derived, _doctor, _operators, _schema

RANDOM = numpy.random.default_rng(0)


def close(got, want, tolerance=2e-5):
    return got.shape == want.shape and abs(got - want).max() <= tolerance * abs(want).max()


def test_the_originals_results_come_from_the_originals_names(stored_case, backend):
    with safe_open(stored_case, "np") as file:
        given = {name: file.get_tensor(name) for name in file.keys() if not name.startswith("grad_")}  # noqa: SIM118
        given |= json.loads(file.metadata()["params"])
    name, want = stored_case.parent.name, given.pop("output")
    if name == "deform_conv":
        name, given = (
            "deform_conv2d",
            {
                key: value
                for key, value in given.items()
                if key not in ("columns", "kernel_size", "groups", "offset_groups")
            },
        )
    if name == "roi_align":
        given["boxes"] = given.pop("rois")
    assert close(getattr(anywarp, name)(**given, backend=backend), want)


# Where a signature follows another library's, and not the declaration.
THEIR_NAMES = {"deform_conv": "deform_conv2d", "rois": "boxes"}
THEIR_DEFAULTS = {"max_displacement": 4, "sampling_ratio": -1, "align_corners": None}


@pytest.mark.parametrize("name", [name for name, schema in _schema.SCHEMAS.items() if schema.is_public])
def test_a_function_has_the_declared_arguments_and_passes_each_on(name, monkeypatch):
    schema, function = _schema.SCHEMAS[name], getattr(anywarp, THEIR_NAMES.get(name, name))
    listed = inspect.signature(function).parameters
    inputs = [THEIR_NAMES.get(each, each) for each in schema.inputs]
    assert set(listed) - {"norm_deg"} == {*inputs, *schema.parameters, "backend"}
    assert function.__name__ in anywarp.__all__ and function.__doc__
    for each in schema.parameters.values():
        theirs = {} if name in _derived.FUNCTIONS else THEIR_DEFAULTS
        default = theirs.get(each.name, _derived._default(each))
        assert _schema.pair(listed[each.name].default) == _schema.pair(default), each.name
        assert listed[each.name].annotation.split(" | ")[0] == each.hint

    for module in (_operators, _derived):
        monkeypatch.setattr(module, "apply", lambda *arguments: arguments)
    values = {each.name: each.hint == "bool" or each.name for each in schema.parameters.values()}
    op, *rest = function(**{each: each for each in inputs}, **values, backend="here")
    flags = {each: True for each, is_optional in schema.inputs.items() if is_optional}
    assert (op.name, json.loads(op.parameters), rest) == (name, values | flags, ["here", *inputs])


def test_any_strides_and_types_are_taken_and_the_type_returns():
    image, flow = RANDOM.integers(0, 99, (2, 3, 5, 7)).astype("f4"), RANDOM.integers(-8, 8, (2, 2, 5, 7)) / 4
    want = anywarp.resample2d(image, flow.astype("f4"))
    unaligned = numpy.frombuffer(b"." + image.tobytes(), "f4", offset=1).reshape(image.shape)
    for form in [
        numpy.asfortranarray(image),
        image[..., ::-1].copy()[..., ::-1],
        unaligned,
        image.astype(">f8"),
        image.astype("f2"),
    ]:
        got = anywarp.resample2d(form, flow)
        assert got.dtype == form.dtype and close(got, want, 1e-3)
    assert anywarp.resample2d(image.astype("u1"), flow.tolist()).dtype == numpy.float32
    assert anywarp.correlation(image, image, max_displacement=numpy.int64(1)).shape == (2, 9, 5, 7)
    assert anywarp.roi_align(image, [numpy.zeros((0, 4)), numpy.array([[0, 0, 6, 4]])], 2).shape == (1, 3, 2, 2)


def test_contiguous_floats_are_not_copied():
    image = numpy.ones((1, 64, 256, 256), numpy.float32)
    tracemalloc.start()
    anywarp.channelnorm(image)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.nbytes / 8


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda x: anywarp.correlation(x, x[:, :1]), ValueError, "input2"),
        (lambda x: anywarp.correlation(x, x, pad_size=-1), ValueError, "pad_size"),
        (lambda x: anywarp.correlation(x, x, max_displacement=30000), MemoryError, "budget"),
        (lambda x: anywarp.channelnorm(x[0]), ValueError, "shape"),
        (lambda x: anywarp.channelnorm(x * 1j), TypeError, "real numbers"),
        (lambda x: anywarp.channelnorm(None), TypeError, "NoneType"),
        (lambda x: anywarp.channelnorm(x, backend="opencl"), ValueError, "vulkan"),
        (lambda x: anywarp.grid_sample(x, x, mode="cubic"), ValueError, "bicubic"),
        (lambda x: anywarp.roi_align(x, [[3, 0, 0, 1, 1]], 2), ValueError, "image 3"),
        (lambda x: anywarp.Flow()(x[0, 0], x[0, 0, 1:]), ValueError, "6x4"),
        (lambda x: anywarp.Flow()(x[0], x[0]), ValueError, "channels last"),
        (lambda x: anywarp.Flow()(x[0, 0] * numpy.nan, x[0, 0]), ValueError, "NaN or infinite"),
        (lambda x: anywarp.Flow("absent.pth"), FileNotFoundError, "absent.pth"),
        (lambda x: anywarp.Model(__file__), ValueError, "not an ONNX model"),
        (lambda x: anywarp.flow_to_rgb(x), ValueError, "height, width, 2"),
    ],
)
def test_bad_input_is_an_ordinary_exception(call, kind, words):
    with pytest.raises(kind, match=words):
        call(numpy.ones((1, 2, 5, 6), numpy.float32))


def test_flow_from_paths_and_arrays_and_into_files(frames, backend, tmp_path):
    estimate, truth = anywarp.Flow(backend=backend), anywarp.read_flow(frames[0].with_name("truth.kitti.png"))
    flow = estimate(*frames)
    assert flow.dtype == numpy.float32 and numpy.median(abs(flow - truth)) < 0.2
    anywarp.write_flow(tmp_path / "out.flo", flow)
    assert (anywarp.read_flow(tmp_path / "out.flo") == flow).all()
    assert anywarp.flow_to_rgb(flow).shape == (*flow.shape[:2], 3)

    first = RANDOM.integers(0, 256, (12, 16, 3), "u1").repeat(4, 0).repeat(4, 1)
    second = numpy.roll(first, 2, 1)
    for form in [
        lambda x: x,
        lambda x: x / 255,
        lambda x: x.astype("f4"),
        lambda x: x * numpy.uint16(257),
        lambda x: x[..., 0],
        lambda x: x / 127.5 - 1,
        lambda x: x.astype("u2") * 4,
        lambda x: x.astype("i4"),
        lambda x: x.astype("i8") + 10**12,
        lambda x: (x / 255).astype("f2"),
        lambda x: (x * numpy.uint16(257)).astype(">u2"),
        lambda x: x * 1e-9,
    ]:
        assert abs(numpy.median(estimate(form(first), form(second)), (0, 1)) - [2, 0]).max() < 0.05
    with pytest.raises(ValueError, match="different units"):
        estimate(first / 255, second.astype("f4"))


def test_a_model_takes_and_gives_named_arrays(tmp_path, backend):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 9, opset_import: ["": 19]> g (float[n, 3] x, int32[k] i) => (float y, int64 best, bool big) {
        y = Gather(x, i)  best = ArgMax<axis = 1, keepdims = 0>(y)  one = Constant<value_float = 4.0>()  big = Greater(y, one) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    model, x = (
        pickle.loads(pickle.dumps(anywarp.Model(tmp_path / "model.onnx", backend))),
        numpy.arange(6.0).reshape(2, 3),
    )
    got = model.run({"x": x, "i": numpy.array([1], "i4")})
    assert (model.inputs, list(got)) == (["x", "i"], model.outputs)
    assert {name: (each.dtype.name, each.tolist()) for name, each in got.items()} == {
        "y": ("float32", [[3, 4, 5]]),
        "best": ("int64", [2]),
        "big": ("bool", [[False, False, True]]),
    }
    with pytest.raises(ValueError, match="the index 7"):
        model.run({"x": x, "i": [7]})


def test_a_model_in_f16_is_close_and_a_wrong_precision_is_refused(tmp_path, backend):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["": 17]> g (float[40, 40] x) => (float[40, 40] y) {
        square = MatMul(x, x)  y = MatMul(square, x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    x = numpy.random.default_rng(0).random((40, 40), numpy.float32)
    model = pickle.loads(pickle.dumps(anywarp.Model(tmp_path / "model.onnx", backend, precision="f16")))
    assert "f16" in repr(model) and numpy.allclose(model.run({"x": x})["y"], x @ x @ x, rtol=2e-3)
    for make in (lambda **options: anywarp.Model(tmp_path / "model.onnx", **options), anywarp.Flow):
        with pytest.raises(ValueError, match="f32 or f16"):
            make(precision="int8")


def test_a_models_nodes_may_be_in_any_order(tmp_path):
    """ONNX Runtime's float16 converter puts its casts last."""
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) {
        positive = Relu(half)  half = Cast<to = 10>(x)  y = Cast<to = 1>(positive) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    assert anywarp.Model(tmp_path / "model.onnx", "cpu").run({"x": [-1.0, 2.0]})["y"].tolist() == [0, 2]


@pytest.mark.parametrize("is_external", [False, True])
def test_a_pickled_model_does_not_take_other_weights(tmp_path, is_external):
    onnx = pytest.importorskip("onnx")

    def save(factor):
        model = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Mul(x, w) }'
        )
        model.graph.initializer.append(onnx.numpy_helper.from_array(numpy.float32([factor]), "w"))
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(
            model, tmp_path / "model.onnx", save_as_external_data=is_external, location="weights", size_threshold=0
        )

    save(2)
    pickled = pickle.dumps(anywarp.Model(tmp_path / "model.onnx", "cpu"))
    save(3)
    with pytest.raises(OSError, match="has changed"):
        pickle.loads(pickled).run({"x": [1.0]})
    save(2)
    assert pickle.loads(pickled).run({"x": [1.0]})["y"] == 2


def flow_network(onnx):
    """Its flow is the first frame's first two channels, and their mean over blocks."""
    text = """<ir_version: 8, opset_import: ["": 17]> g (float[1, 3, h, w] a, float[1, 3, h, w] b) => (float y, float low) {
        zero = Constant<value_ints = [0]>()  one = Constant<value_ints = [1]>()  two = Constant<value_ints = [2]>()
        y = Slice(a, zero, two, one)  low = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(y) }"""
    return onnx.parser.parse_model(text).SerializeToString()


def test_an_onnx_flow_network_takes_its_settings(tmp_path, backend):
    path, frame = tmp_path / "flow.onnx", numpy.full((6, 8, 3), [255, 51, 0], numpy.uint8)
    path.write_bytes(flow_network(pytest.importorskip("onnx")))
    for settings, motion in [
        ({"range": 255}, [255, 51]),
        ({"range": 1, "mean": [1, 0, 0], "std": 0.5, "bgr": True}, [-2, 0.4]),
        ({"range": 1, "flow_output": "low", "flow_unit": 20}, [20, 4]),
    ]:
        estimate = pickle.loads(pickle.dumps(anywarp.Flow(path, backend=backend, **settings)))
        assert numpy.allclose(estimate(frame, frame), motion) and all(name in repr(estimate) for name in settings)
    for weights, settings, words in [
        (path, {}, "--range 255"),
        (path, {"range": 1, "mean": [1, 2]}, "one number or three"),
        (None, {"range": 1}, "no weights"),
    ]:
        with pytest.raises(ValueError, match=words):
            anywarp.Flow(weights, **settings)


def test_models_come_by_name_and_from_a_hub(tmp_path, monkeypatch):
    body, asked = flow_network(pytest.importorskip("onnx")), []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(f"{self.command} {self.path}")
            self.send_response(200)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
            self.send_header("Content-Length", len(body))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in ("HF_ENDPOINT", "ANYWARP_MODELS_MIRROR"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
        own = {
            "HF_HUB_CACHE": tmp_path / "hub",
            "HF_HUB_OFFLINE": 0,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": 1,
            "no_proxy": "*",
        }
        for name, value in own.items():
            monkeypatch.setenv(name, str(value))
        name, frame = "hf:me/nets/flow.onnx", numpy.full((6, 8, 3), 7, numpy.uint8)
        assert anywarp.Model(name, "cpu").inputs == ["a", "b"]
        pickled = pickle.dumps(anywarp.Flow(name, backend="cpu", range=255))
        assert asked.count("GET /me/nets/resolve/main/flow.onnx") == 1
        # As on another machine.
        shutil.rmtree(tmp_path / "hub")
        assert (pickle.loads(pickled)(frame, frame) == 7).all()
        with pytest.raises(OSError, match="should be 01064c6d"):
            anywarp.Flow("raft-small")
        server.shutdown()


def test_threads_share_an_estimator_and_its_pickle_is_the_same(frames):
    estimate = anywarp.Flow(backend="cpu")
    with ThreadPoolExecutor(4) as pool:
        flows = list(pool.map(lambda each: each(*frames), [estimate, pickle.loads(pickle.dumps(estimate))] * 3))
    assert all((flow == flows[0]).all() for flow in flows)


def test_the_gil_is_released():
    """With no forced switches, the other thread runs only if a call lets it."""
    image, go, seen = numpy.ones((1, 32, 64, 64), numpy.float32), threading.Event(), []
    anywarp.correlation(image, image)
    other, interval = threading.Thread(target=lambda: seen.append(go.wait())), sys.getswitchinterval()
    other.start()
    sys.setswitchinterval(1e3)
    try:
        go.set()
        assert any(anywarp.correlation(image, image) is not None and seen for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_changing_shapes_does_not_leak(backend):
    def resident_after(sizes):
        for size in sizes:
            image = numpy.ones((1, 4, 20 + size % 37, 20 + size // 37), numpy.float32)
            anywarp.correlation(image, image, max_displacement=1, backend=backend)
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    before = resident_after(range(1000, 1300))
    assert resident_after(range(1000)) < before + 16e6


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_fork_works_or_says_why_not(python, frames, backend):
    script = """
        import os, sys, anywarp
        named, automatic = anywarp.Flow(backend=sys.argv[1]), anywarp.Flow()
        want, _ = automatic(*sys.argv[2:]), named(*sys.argv[2:])
        if os.fork():
            sys.exit(os.wait()[1] or abs(named(*sys.argv[2:]) - want).mean().item() > 0.01)
        assert abs(automatic(*sys.argv[2:]) - want).mean() < 0.01
        try:
            print(named(*sys.argv[2:]).shape[2])
        except RuntimeError as error:
            print(error)
    """
    assert ("2\n" if backend == "cpu" else "'spawn'") in python(script, after=[backend, *frames]).stdout


def test_importing_changes_no_other_import(python):
    python("""
        import importlib.util, sys, anywarp
        assert "torch" not in sys.modules and not any(map(importlib.util.find_spec, ["_ext", "correlation_cuda", "dcn_v2"]))
    """)


def test_the_command_is_included(frames, tmp_path):
    def command(*words):
        return subprocess.run(
            [Path(sys.executable).with_name("anywarp"), *words],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )

    assert command("flow", *frames, "-o", "out.flo").returncode == 0 and (tmp_path / "out.flo").exists()
    assert [command(*words).returncode for words in (["flow"], ["doctor", "absent.so"], ["doctor", "--help"])] == [
        2,
        1,
        0,
    ]
    assert command("--version").stdout.split() == ["anywarp", anywarp.__version__]
    report = json.loads(command("doctor", "--json").stdout)
    assert report["backends"] and (report["torch"] is None or report["torch"]["version"])
    assert "\nPyTorch" in command("doctor").stdout


@pytest.mark.parametrize(
    ("changes", "driver", "words"),
    [
        ({}, "CUDA 12.4, sm_89", []),
        ({"architectures": ["sm_50", "compute_50"]}, "CUDA 13.0, sm_120", []),
        ({}, "CUDA 13.0, sm_120", ["no kernels"]),
        ({}, "CUDA 11.4, sm_37", ["only CUDA 11", "no kernels"]),
        ({"cudnn": 7605}, "CUDA 12.4, sm_86", ["cuDNN 7605"]),
        ({"cudnn_error": "mismatch"}, "CUDA 12.4, sm_86", ["cuDNN fails: mismatch"]),
        ({"cuda": None, "cuda_error": "none"}, "CUDA 12.4, sm_86", ["has no CUDA"]),
    ],
)
def test_doctor_holds_torch_against_the_driver_and_the_card(changes, driver, words):
    torch = {
        "cuda": "12.1",
        "cudnn": 90100,
        "architectures": ["sm_70", "sm_86", "sm_90a"],
        "cuda_error": None,
        "cudnn_error": None,
    }
    found = _doctor.problems(torch | changes, [("card", driver)])
    assert len(found) == len(words) and all(word in cause for word, (cause, _) in zip(words, found))
