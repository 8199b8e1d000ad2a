"""FlowNet2 and FlowNet2C in PyTorch, with the keys of NVIDIA's flownet2-pytorch and no batch norm."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from torch_ops import channelnorm, correlation, resample

# The sub-networks give flow divided by this.
FLOW_UNIT = 20
SLOPE = 0.1

# A convolution's name, inputs, outputs, kernel and stride.
Layer = tuple[str, int, int, int, int]


def stem(inputs: int) -> list[Layer]:
    return [("conv1", inputs, 64, 7, 2), ("conv2", 64, 128, 5, 2), ("conv3", 128, 256, 5, 2)]


def halving(level: int, inputs: int, middle: int, outputs: int) -> list[Layer]:
    return [(f"conv{level}", inputs, middle, 3, 2), (f"conv{level}_1", middle, outputs, 3, 1)]


def gentle_stem(inputs: int) -> list[Layer]:
    return [("conv0", inputs, 64, 3, 1), *halving(1, 64, 64, 128), *halving(2, 128, 128, 128)]


DEEP = [*halving(4, 256, 512, 512), *halving(5, 512, 512, 512), *halving(6, 512, 1024, 1024)]


def leaky(layer: nn.Module) -> nn.Module:
    return nn.Sequential(layer, nn.LeakyReLU(SLOPE, inplace=True))


class Hourglass(nn.Module):  # type: ignore[misc, unused-ignore]
    """An encoder whose layers `conv{n}` and `conv{n}_1` are at level n, and a decoder up to level `finest`."""

    def __init__(self, encoder: list[Layer], finest: int, interposed: bool, biased_upsampling: bool = True) -> None:
        super().__init__()
        self.levels = {name: int(name[4]) for name, *_ in encoder}
        self.finest, self.coarsest, self.interposed = finest, max(self.levels.values()), interposed
        for name, inputs, outputs, kernel, stride in encoder:
            self.add_module(name, leaky(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)))
        skips = {self.levels[name]: outputs for name, _, outputs, *_ in encoder}
        channels = skips[self.coarsest]
        self.add_module(f"predict_flow{self.coarsest}", nn.Conv2d(channels, 2, 3, 1, 1))
        for level in reversed(range(finest, self.coarsest)):
            width = 16 << level
            self.add_module(f"deconv{level}", leaky(nn.ConvTranspose2d(channels, width, 4, 2, 1)))
            doubling = nn.ConvTranspose2d(2, 2, 4, 2, 1, bias=biased_upsampling)
            self.add_module(f"upsampled_flow{level + 1}_to_{level}", doubling)
            channels = skips[level] + width + 2
            if interposed:
                self.add_module(f"inter_conv{level}", nn.Sequential(nn.Conv2d(channels, width, 3, 1, 1)))
            self.add_module(f"predict_flow{level}", nn.Conv2d(width if interposed else channels, 2, 3, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(x, list(self.levels), {})

    def finish(self, x: Tensor, names: list[str], skips: dict[int, Tensor]) -> Tensor:
        """Runs the encoder's layers `names`, and the decoder."""
        layer = self.get_submodule
        for name in names:
            x = layer(name)(x)
            if self.levels[name] >= self.finest:
                skips[self.levels[name]] = x
        flow = layer(f"predict_flow{self.coarsest}")(x)
        for level in reversed(range(self.finest, self.coarsest)):
            doubled = layer(f"upsampled_flow{level + 1}_to_{level}")(flow)
            x = torch.cat([skips.pop(level), layer(f"deconv{level}")(x), doubled], 1)
            flow = layer(f"predict_flow{level}")(layer(f"inter_conv{level}")(x) if self.interposed else x)
        return flow


class Correlating(Hourglass):
    def __init__(self) -> None:
        super().__init__([*stem(3), ("conv3_1", 473, 256, 3, 1), *DEEP], finest=2, interposed=False)
        self.conv_redir = leaky(nn.Conv2d(256, 32, 1))

    def forward(self, frames: Tensor) -> Tensor:
        """From both frames as a batch."""
        quarter = self.conv2(self.conv1(frames))
        first, second = self.conv3(quarter).split(1)
        volume = functional.leaky_relu_(correlation(first, second, 20, 2), SLOPE)
        return self.finish(torch.cat([self.conv_redir(first), volume], 1), list(self.levels)[3:], {2: quarter[:1]})


def normalise(first: Tensor, second: Tensor) -> Tensor:
    frames = torch.cat([first, second])
    return (frames - frames.mean((2, 3), keepdim=True).mean(0, keepdim=True)) / 255


def enlarge(flow: Tensor, mode: str) -> Tensor:
    return functional.interpolate(flow, scale_factor=4.0, mode=mode)


class FlowNet2C(Correlating):
    def forward(self, *frames: Tensor) -> Tensor:
        return enlarge(super().forward(normalise(*frames)) * FLOW_UNIT, "bilinear")


class FlowNet2(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        simple = [*stem(12), ("conv3_1", 256, 256, 3, 1), *DEEP]
        self.flownetc = Correlating()
        self.flownets_1 = Hourglass(simple, finest=2, interposed=False, biased_upsampling=False)
        self.flownets_2 = Hourglass(simple, finest=2, interposed=False, biased_upsampling=False)
        self.flownets_d = Hourglass([*gentle_stem(6), *halving(3, 128, 256, 256), *DEEP], finest=2, interposed=True)
        self.flownetfusion = Hourglass(gentle_stem(11), finest=0, interposed=True)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        frames = normalise(first, second)
        first, second = frames.split(1)
        flow = enlarge(self.flownetc(frames) * FLOW_UNIT, "bilinear")
        for refiner, mode in [(self.flownets_1, "bilinear"), (self.flownets_2, "nearest")]:
            warped = resample(second, flow)
            joined = torch.cat([first, second, warped, flow / FLOW_UNIT, channelnorm(first - warped)], 1)
            flow = enlarge(refiner(joined) * FLOW_UNIT, mode)
        # The original divides here.
        flows = [enlarge(self.flownets_d(torch.cat([first, second], 1)) / FLOW_UNIT, "nearest"), flow]
        errors = [channelnorm(first - resample(second, each)) for each in flows]
        return self.flownetfusion(torch.cat([first, *flows, *map(channelnorm, flows), *errors], 1))
