"""Two networks with deformable convolutions, at their published widths, as ONNX files with seeded weights."""

from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

# The first with DeformConv, and the last before GridSample's modes were renamed.
OPSET = 19


class DeformConv(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """3x3 with a mask, exported as the standard node."""

    @staticmethod
    def forward(
        _: Any, x: Tensor, weight: Tensor, offset: Tensor, bias: Tensor, mask: Tensor, step: int, groups: int
    ) -> Any:
        return torchvision.ops.deform_conv2d(x, offset, weight, bias, step, 1, mask=mask)

    @staticmethod
    def symbolic(graph: Any, *arguments: Any) -> Any:
        *tensors, step, groups = arguments
        node = graph.op("DeformConv", *tensors, strides_i=[step] * 2, pads_i=[1] * 4, offset_group_i=groups)
        return node.setType(tensors[0].type().with_sizes([None] * 4))


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)


def leaky(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(conv(inputs, outputs, kernel, stride), nn.LeakyReLU(0.1))


def enlarge(x: Tensor, factor: int = 2) -> Tensor:
    return functional.interpolate(x, scale_factor=factor, mode="bilinear")


class Modulated(nn.Module):  # type: ignore[misc, unused-ignore]
    """DCNv2. It predicts its offsets and mask from `guide`, or else from its input."""

    def __init__(self, width: int, stride: int, groups: int) -> None:
        super().__init__()
        self.taps, self.predict = conv(width, width), conv(width, 27 * groups, 3, stride)
        self.stride, self.groups = stride, groups

    def forward(self, x: Tensor, guide: Tensor | None = None) -> Any:
        offset, mask = self.predict(x if guide is None else guide).split([18 * self.groups, 9 * self.groups], 1)
        return DeformConv.apply(x, self.taps.weight, offset, self.taps.bias, mask.sigmoid(), self.stride, self.groups)


def dcn_resnet50() -> nn.Module:
    """The backbone of mmdetection's `r50_mdconv_c3-c5`: 13 deformable layers."""
    network = torchvision.models.resnet50()
    for block in [*network.layer2, *network.layer3, *network.layer4]:
        block.conv2 = Modulated(block.conv2.in_channels, block.stride, 1)
    for layer in network.modules():
        if isinstance(layer, torchvision.models.resnet.Bottleneck):
            nn.init.constant_(layer.bn3.weight, 0.3)
    return nn.Sequential(*list(network.children())[:-2])


class Residual(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(conv(width, width), nn.ReLU(), conv(width, width))

    def forward(self, x: Tensor) -> Any:
        return x + self.branch(x)


class Level(nn.Module):  # type: ignore[misc, unused-ignore]
    """Aligns one level of a pyramid to the middle frame's, starting from what the coarser level found."""

    def __init__(self, width: int, is_first: bool) -> None:
        super().__init__()
        self.compare, self.refine, self.sample = leaky(2 * width, width), leaky(width, width), Modulated(width, 1, 8)
        if not is_first:
            self.merge_guides, self.merge_results = leaky(2 * width, width), leaky(2 * width, width)

    def forward(self, x: Tensor, middle: Tensor, coarser: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        guide = self.compare(torch.cat([x, middle], 1))
        if coarser is None:
            guide = self.refine(guide)
            return guide, functional.leaky_relu(self.sample(x, guide), 0.1)
        guide = self.refine(self.merge_guides(torch.cat([guide, 2 * enlarge(coarser[0])], 1)))
        return guide, self.merge_results(torch.cat([self.sample(x, guide), enlarge(coarser[1])], 1))


class Edvr(nn.Module):  # type: ignore[misc, unused-ignore]
    """The sizes of EDVR-M: five frames, 64 channels, 8 offset groups, and 5 and 10 residual blocks. It enlarges 4 times."""

    def __init__(self, width: int = 64, frames: int = 5) -> None:
        super().__init__()
        self.extract = nn.Sequential(leaky(3, width), *(Residual(width) for _ in range(5)))
        self.halve = nn.ModuleList(nn.Sequential(leaky(width, width, 3, 2), leaky(width, width)) for _ in range(2))
        self.levels = nn.ModuleList(Level(width, is_first) for is_first in (True, False, False, True))
        self.key, self.query = conv(width, width), conv(width, width)
        self.fuse, self.attend = leaky(frames * width, width, 1), leaky(frames * width, width, 1)
        self.gate = nn.Sequential(leaky(2 * width, width, 1), leaky(width, width), leaky(width, width, 1))
        self.scale, self.shift = conv(width, width), conv(width, width, 1)
        doubling = [nn.Sequential(leaky(width, 4 * width), nn.PixelShuffle(2)) for _ in range(2)]
        self.rebuild = nn.Sequential(
            *(Residual(width) for _ in range(10)), *doubling, leaky(width, width), conv(width, 3)
        )
        self.middle = frames // 2

    def align(self, pyramid: list[Tensor], frame: int) -> Any:
        pairs, found = [(x[frame : frame + 1], x[self.middle : self.middle + 1]) for x in reversed(pyramid)], None
        for level, pair in zip(self.levels[:3], pairs, strict=True):
            found = level(*pair, found)
        assert found is not None
        return self.levels[3](found[1], pairs[2][1])[1]

    def forward(self, clip: Tensor) -> Any:
        pyramid = [self.extract(clip[0])]
        for halve in self.halve:
            pyramid.append(halve(pyramid[-1]))
        aligned = torch.cat([self.align(pyramid, frame) for frame in range(2 * self.middle + 1)])
        likeness = (self.key(aligned) * self.query(aligned[self.middle : self.middle + 1])).sum(1, keepdim=True)
        weighted = (aligned * likeness.sigmoid()).flatten(0, 1)[None]
        attention = self.attend(weighted)
        pooled = [pool(attention, 3, 2, 1) for pool in (functional.max_pool2d, functional.avg_pool2d)]
        attention = enlarge(self.gate(torch.cat(pooled, 1)))
        fused = self.fuse(weighted) * self.scale(attention).sigmoid() * 2 + self.shift(attention)
        return self.rebuild(fused) + enlarge(clip[:, self.middle], 4)


# The inputs are a COCO picture, and five frames of Vimeo-90K.
MODELS = {"dcn-resnet50": (dcn_resnet50, (1, 3, 480, 640)), "edvr": (Edvr, (1, 5, 3, 64, 112))}


def export(name: str, folder: Path) -> Path:
    """Each convolution is scaled to give values near 1, and offsets near 2 pixels, as trained ones do."""
    path = folder / f"{name}.onnx"
    if path.exists():
        return path
    torch.manual_seed(1)
    build, shape = MODELS[name]
    network, example = build().eval().requires_grad_(False), torch.rand(shape)
    wanted = {layer: 1.0 for layer in network.modules() if isinstance(layer, nn.Conv2d)}
    wanted |= {layer.predict: 2.0 for layer in network.modules() if isinstance(layer, Modulated)}
    wanted |= {layer.branch[2]: 0.3 for layer in network.modules() if isinstance(layer, Residual)}

    def rescale(layer: nn.Module, _: object, output: Tensor) -> Tensor:
        gain = wanted.pop(layer) / output.std() if layer in wanted else 1
        for parameter in layer.parameters():
            parameter.mul_(gain)
        return gain * output

    hooks = [layer.register_forward_hook(rescale) for layer in wanted]
    network(example)
    for hook in hooks:
        hook.remove()
    torch.onnx.export(network, (example,), path, input_names=["input"], opset_version=OPSET, dynamo=False)
    return path
