"""PyTorch's formulations."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torchvision
from torch import Tensor, nn

import networks
import torch_ops
from problem import WINDOWS, Call, Formulations, Problem


def inference(function: Callable[..., Tensor], problem: Problem, inputs: int) -> Call:
    """Calls it on the problem's first inputs, and gives NCHW."""
    tensors = [torch.from_numpy(array) for array in problem.inputs[:inputs]]

    def call() -> Tensor:
        with torch.inference_mode():
            return function(*tensors).contiguous()

    return call


def correlation(problem: Problem) -> Formulations:
    reach, step = WINDOWS[problem.case]
    for block in (8, 16, 32, 64):
        banded = partial(torch_ops.correlation, reach=reach, step=step, block=block)
        yield f"banded `bmm`, blocks of {block}", inference(banded, problem, 2)


def roi_align(problem: Problem) -> Formulations:
    pool = partial(torchvision.ops.roi_align, output_size=7, spatial_scale=0.125, sampling_ratio=2, aligned=True)
    yield "torchvision's `roi_align`", inference(pool, problem, 2)


def attention(problem: Problem) -> Formulations:
    def attend(value: Tensor, levels: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        # Heads are the batch.
        planes, total = value[0].permute(1, 2, 0), torch.zeros(())
        grids = (2 * locations[0] - 1).transpose(0, 1).unflatten(2, (levels.shape[2], -1, 2))
        shares = weights[0].transpose(0, 1).unflatten(2, (levels.shape[2], -1))
        for level, (width, height, start) in enumerate(levels[0, 0, :, :3].int().tolist()):
            image = planes[..., start : start + height * width].unflatten(2, (height, width))
            samples = nn.functional.grid_sample(image, grids[:, :, level], align_corners=False)
            total = total + (samples * shares[:, None, :, level]).sum(3)
        return total.permute(2, 0, 1)[None]

    yield "`grid_sample` on each level", inference(attend, problem, 4)


def resample(problem: Problem) -> Formulations:
    """The grid is made beforehand, for free. `grid_sample` gives a thread to each batch item, hence the splits."""
    grid = torch.from_numpy(problem.grid())
    _, channels, height, width = shape = problem.output.shape

    def by_channels(parts: int, image: Tensor) -> Tensor:
        return torch_ops.sample(image.view(parts, -1, height, width), grid.expand(parts, -1, -1, -1)).view(shape)

    def by_rows(parts: int, image: Tensor) -> Tensor:
        bands = torch_ops.sample(image.expand(parts, -1, -1, -1), grid.view(parts, -1, width, 2))
        return bands.transpose(0, 1).reshape(shape)

    for parts in sorted({1, math.gcd(channels, problem.threads), math.gcd(channels, 8 * problem.threads), channels}):
        name = "`grid_sample`" + (f", channels in {parts} batches" if parts > 1 else "")
        yield name, inference(partial(by_channels, parts), problem, 1)
    if (parts := math.gcd(height, problem.threads)) > 1:
        yield f"`grid_sample`, rows in {parts} batches", inference(partial(by_rows, parts), problem, 1)


def channelnorm(problem: Problem) -> Formulations:
    red, green, blue = torch.from_numpy(problem.inputs[0]).split(1, 1)
    yield "`addcmul`", inference(lambda: (red * red).addcmul_(green, green).addcmul_(blue, blue).sqrt_(), problem, 0)


def convolution(problem: Problem) -> Formulations:
    def make() -> nn.Module:
        weight, bias = map(torch.from_numpy, problem.inputs[1:])
        layer = nn.Conv2d(weight.shape[1], weight.shape[0], 3, padding=1)
        layer.load_state_dict({"weight": weight, "bias": bias})
        return nn.Sequential(layer).eval().requires_grad_(False)

    return modes(make, problem, 1)


def network(problem: Problem) -> Formulations:
    return modes(partial(networks.load, problem.case, problem.weights), problem, 2)


def modes(make: Callable[[], nn.Module], problem: Problem, inputs: int) -> Formulations:
    yield "eager", inference(make(), problem, inputs)
    yield "channels last", inference(channels_last(make().to(memory_format=torch.channels_last)), problem, inputs)
    if torch.backends.mkldnn.is_available():
        yield "oneDNN, prepacked and fused", inference(channels_last(prepack(make())), problem, inputs)
    examples = tuple(map(torch.from_numpy, problem.inputs[:inputs]))
    frozen = torch.jit.optimize_for_inference(torch.jit.trace(make(), examples, check_trace=False))
    call = inference(frozen, problem, inputs)
    # TorchScript profiles the first call, and optimises in the second.
    call()
    yield "frozen TorchScript", call


def channels_last(module: nn.Module) -> Callable[..., Tensor]:
    return lambda *inputs: module(*(tensor.contiguous(memory_format=torch.channels_last) for tensor in inputs))


class Prepacked(nn.Module):  # type: ignore[misc, unused-ignore]
    """A convolution and its activation as `torch.compile` runs them with frozen weights, without the compiling."""

    def __init__(self, layer: nn.Module, activation: str, scalars: list[float]) -> None:
        super().__init__()
        ops, geometry = torch.ops.mkldnn, [layer.padding, layer.stride, layer.dilation, layer.groups]
        self.pack, self.convolve = ops._reorder_convolution_weight, ops._convolution_pointwise
        if layer.transposed:
            self.pack, self.convolve = ops._reorder_convolution_transpose_weight, ops._convolution_transpose_pointwise
            geometry.insert(1, layer.output_padding)
        self.weight, self.bias = layer.weight.data, None if layer.bias is None else layer.bias.data
        self.geometry, self.epilogue = geometry, (activation, scalars, "")

    def forward(self, x: Tensor) -> Tensor:
        # The best packing depends on the input's size.
        if not self.weight.is_mkldnn:
            self.weight = self.pack(self.weight, *self.geometry, x.shape)
        x = x.contiguous(memory_format=torch.channels_last)
        return self.convolve(x, self.weight, self.bias, *self.geometry, *self.epilogue)


def prepack(module: nn.Module) -> nn.Module:
    children = list(module.named_children())
    for index, (name, child) in enumerate(children):
        if not isinstance(child, nn.Conv2d | nn.ConvTranspose2d):
            prepack(child)
            continue
        following = children[index + 1 :] if isinstance(module, nn.Sequential) else []
        match following:
            case [(key, nn.LeakyReLU(negative_slope=slope)), *_]:
                fused = {name: Prepacked(child, "leaky_relu", [slope]), key: nn.Identity()}
            case [(key, nn.ReLU()), *_]:
                fused = {name: Prepacked(child, "relu", []), key: nn.Identity()}
            case _:
                fused = {name: Prepacked(child, "none", [])}
        for key, replacement in fused.items():
            module.add_module(key, replacement)
    return module
