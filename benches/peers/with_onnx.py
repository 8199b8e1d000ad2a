"""ONNX Runtime's formulations, on its CPU and WebGPU providers. Weights are constants, which it may repack once."""

import io

import onnx
import onnxruntime
import torch
from onnx import helper

import networks
from deformable import MODELS, OPSET
from problem import Array, BenchmarkError, Call, Formulations, Problem

CPU, WEBGPU = "CPUExecutionProvider", "WebGpuExecutionProvider"


def model(nodes: list[onnx.NodeProto], feed: dict[str, Array], **constants: Array) -> bytes:
    real = onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        nodes,
        "case",
        [helper.make_tensor_value_info(name, real, array.shape) for name, array in feed.items()],
        [helper.make_tensor_value_info("output", real, None)],
        [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    built = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=9)
    return bytes(built.SerializeToString())


def runner(
    serialised: bytes,
    feed: dict[str, Array],
    problem: Problem,
    webgpu_layout: str | None = None,
    *,
    cpu_may_help: bool = False,
) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = problem.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    provider, settings = CPU, {}
    if webgpu_layout:
        provider, settings = WEBGPU, {"preferredLayout": webgpu_layout, "validationMode": "disabled"}
        # Makes a node that WebGPU cannot run an error.
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if cpu_may_help else "1")
    if provider not in onnxruntime.get_available_providers():
        raise BenchmarkError(f"ONNX Runtime has no {provider}; install onnxruntime-webgpu in place of onnxruntime")
    session = onnxruntime.InferenceSession(serialised, options, [(provider, settings)], enable_fallback=False)
    return lambda: session.run(None, feed)[0]


def deform(problem: Problem) -> Formulations:
    image, offset, mask, weight, bias = problem.inputs
    feed = {"image": image, "offset": offset, "mask": mask}
    names = ["image", "weight", "offset", "bias", "mask"]
    node = helper.make_node("DeformConv", names, ["output"], pads=[1] * 4, offset_group=mask.shape[1] // 9)
    yield "`DeformConv`", runner(model([node], feed, weight=weight, bias=bias), feed, problem)


def convolution(problem: Problem) -> Formulations:
    image, weight, bias = problem.inputs
    node, feed = helper.make_node("Conv", ["image", "weight", "bias"], ["output"], pads=[1] * 4), {"image": image}
    yield "`Conv`", runner(model([node], feed, weight=weight, bias=bias), feed, problem)


def network(problem: Problem) -> Formulations:
    feed, buffer = dict(zip(["first", "second"], problem.inputs, strict=True)), io.BytesIO()
    module, frames = networks.load(problem.case, problem.weights), tuple(map(torch.from_numpy, problem.inputs))
    torch.onnx.export(module, frames, buffer, input_names=list(feed), opset_version=OPSET, dynamo=False)
    yield "all graph optimisations", runner(buffer.getvalue(), feed, problem)


def stored(problem: Problem) -> tuple[bytes, dict[str, Array]]:
    assert problem.weights is not None
    return problem.weights.read_bytes(), {"input": problem.inputs[0].reshape(MODELS[problem.case][1])}


def webgpu_file(problem: Problem) -> Formulations:
    """The provider has no DeformConv. Its native kernel on the CPU is far faster than any shader on lavapipe."""
    for layout in ("NCHW", "NHWC"):
        call = runner(*stored(problem), problem, layout, cpu_may_help=True)
        yield f"{layout}, `DeformConv` on the CPU", call


def webgpu_resample(problem: Problem) -> Formulations:
    """The grid is made beforehand, for free."""
    feed = {"image": problem.inputs[0], "grid": problem.grid()}
    node = helper.make_node("GridSample", list(feed), ["output"], padding_mode="border", align_corners=1)
    for layout in ("NCHW", "NHWC"):
        yield f"`GridSample`, {layout}", runner(model([node], feed), feed, problem, layout)


def webgpu_channelnorm(problem: Problem) -> Formulations:
    node, feed = helper.make_node, {"image": problem.inputs[0]}
    axes, root = node("Constant", [], ["axes"], value_ints=[1]), node("Sqrt", ["sum"], ["output"])
    square = node("Mul", ["image", "image"], ["squares"])
    split = node("Split", ["squares"], ["r", "g", "b"], axis=1, num_outputs=3)
    graphs = {
        "`ReduceL2`": [axes, node("ReduceL2", ["image", "axes"], ["output"])],
        "`ReduceSum`": [axes, square, node("ReduceSum", ["squares", "axes"], ["sum"]), root],
        "`Split` and `Add`": [square, split, node("Add", ["r", "g"], ["rg"]), node("Add", ["rg", "b"], ["sum"]), root],
    }
    for name, nodes in graphs.items():
        yield name, runner(model(nodes, feed), feed, problem, "NCHW")
