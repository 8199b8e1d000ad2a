"""One-thread-per-output shaders, for the operators that no peer runs on Vulkan. Pipelines and buffers are made once."""

from functools import cache
from pathlib import Path

import numpy
import wgpu

from problem import WINDOWS, Array, BenchmarkError, Formulations, Problem

WORKGROUP = 64


@cache
def sole_device(name: str) -> wgpu.GPUDevice:
    """anywarp's device. ONNX Runtime cannot be told which to take, so it must be the only one."""
    adapters = [each for each in wgpu.gpu.enumerate_adapters_sync() if each.info["backend_type"] == "Vulkan"]
    names = [adapter.info["device"] for adapter in adapters]
    if len(names) != 1 or names[0] not in name:
        raise BenchmarkError(f"anywarp runs on {name}, and the peers see {names}; set VK_ICD_FILENAMES to one driver")
    return adapters[0].request_device_sync()


def shader(file: str, problem: Problem, uploads: int, **sizes: int) -> Formulations:
    """Binds the inputs, then the output. Each call uploads the first `uploads` inputs; the rest are weights."""
    device, usage, shape = sole_device(problem.device), wgpu.BufferUsage, problem.output.shape
    sizes |= {"WORKGROUP": WORKGROUP, "CHANNELS": problem.inputs[0].shape[1], "HEIGHT": shape[2], "WIDTH": shape[3]}
    constants = "".join(f"const {name} = {value};\n" for name, value in sizes.items())
    module = device.create_shader_module(code=constants + Path(__file__).with_name(file).read_text())
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": "main"})
    inputs = [
        device.create_buffer_with_data(data=each, usage=usage.STORAGE | usage.COPY_DST) for each in problem.inputs
    ]
    output = device.create_buffer(size=problem.output.nbytes, usage=usage.STORAGE | usage.COPY_SRC)
    staging = device.create_buffer(size=output.size, usage=usage.MAP_READ | usage.COPY_DST)
    entries = [{"binding": index, "resource": {"buffer": each}} for index, each in enumerate([*inputs, output])]
    bindings = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def call() -> Array:
        for buffer, array in zip(inputs[:uploads], problem.inputs, strict=False):
            device.queue.write_buffer(buffer, 0, array)
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, bindings)
        compute.dispatch_workgroups(-(-shape[2] * shape[3] // WORKGROUP), shape[1])
        compute.end()
        encoder.copy_buffer_to_buffer(output, 0, staging, 0, output.size)
        device.queue.submit([encoder.finish()])
        staging.map_sync("READ")
        result = numpy.frombuffer(staging.read_mapped(), numpy.float32).reshape(shape)
        staging.unmap()
        return result

    yield "one thread per output", call


def correlation(problem: Problem) -> Formulations:
    reach, step = WINDOWS[problem.case]
    return shader("correlation.wgsl", problem, 2, RADIUS=reach // step, STEP=step)


def deform(problem: Problem) -> Formulations:
    return shader("deform.wgsl", problem, 3, OFFSET_GROUPS=problem.inputs[2].shape[1] // 9)
