"""ncnn's formulations, in f32 with packing on. It transforms the weights once."""

import ncnn

from problem import Array, BenchmarkError, Call, Formulations, Problem

# Winograd's tiles, by their names in ncnn's options. Only the CPU has the last.
TILES = {"23": "F(2,3)", "43": "F(4,3)", "63": "F(6,3)"}
LOW_PRECISION = ["fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage"]


def succeed(status: int) -> None:
    if status != 0:
        raise BenchmarkError(f"ncnn failed with status {status}")


def convolution(problem: Problem, tile: str | None, vulkan: bool) -> Call:
    image, weight, bias = problem.inputs
    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute, net.opt.use_packing_layout = problem.threads, vulkan, True
    for name in LOW_PRECISION:
        setattr(net.opt, f"use_{name}", False)
    net.opt.use_winograd_convolution = tile is not None
    for name in TILES:
        setattr(net.opt, f"use_winograd{name}_convolution", name == tile)

    _, channels, height, width = image.shape
    layers = [
        f"Input image 0 1 image 0={width} 1={height} 2={channels}",
        f"Convolution conv 1 1 image output 0={len(bias)} 1=3 4=1 5=1 6={weight.size}",
    ]
    succeed(net.load_param_mem("\n".join(["7767517", "2 2", *layers, ""])))
    # Four zero bytes announce f32 weights.
    path = problem.folder / "convolution.bin"
    path.write_bytes(bytes(4) + weight.tobytes() + bias.tobytes())
    succeed(net.load_model(str(path)))
    if net.opt.use_vulkan_compute != vulkan:
        raise BenchmarkError("ncnn finds no Vulkan device")

    def call() -> Array:
        # These forms of `Mat` and `extract` add no copy.
        source, output = ncnn.Mat(image[0]), ncnn.Mat()
        with net.create_extractor() as extractor:
            succeed(extractor.input("image", source))
            succeed(extractor.extract("output", output))
        return output.numpy()[None]

    return call


def cpu_convolution(problem: Problem) -> Formulations:
    for tile, name in TILES.items():
        yield f"Winograd {name}", convolution(problem, tile, vulkan=False)


def vulkan_convolution(problem: Problem) -> Formulations:
    for tile in ("23", "43"):
        yield f"Winograd {TILES[tile]}", convolution(problem, tile, vulkan=True)
    yield "matrix product", convolution(problem, None, vulkan=True)
