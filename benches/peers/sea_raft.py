"""SEA-RAFT with the authors' keys, from frames of 0 to 255, upsampling only the last iteration as anywarp does."""

import torch
from torch import Tensor, nn

from raft import Lookup, convex_upsample, folded


def conv(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, side, stride, side // 2)


class Residual(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, outputs, stride=outputs // inputs), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = conv(outputs, outputs), nn.BatchNorm2d(outputs)
        shortcut = [conv(inputs, outputs, 1, 2), nn.BatchNorm2d(outputs)] if outputs > inputs else []
        self.downsample = nn.Sequential(*shortcut)

    def folded(self) -> nn.Module:
        self.main = nn.Sequential(folded(self.conv1, self.bn1), nn.ReLU(), folded(self.conv2, self.bn2), nn.ReLU())
        self.downsample = folded(*self.downsample) if len(self.downsample) else nn.Identity()
        del self.conv1, self.conv2
        return self

    def forward(self, x: Tensor) -> Tensor:
        return self.main(x).add_(self.downsample(x)).relu_()


class Encoder(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, inputs: int, depths: tuple[int, int, int]) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, 64, 7, 2), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Residual(max(width // 2, 64), width), *(Residual(width, width) for _ in range(depth - 1)))
            for width, depth in zip((64, 128, 256), depths, strict=True)
        )
        self.final_conv = conv(256, 256, 1)

    def folded(self) -> nn.Module:
        stages = [self.layer1, self.layer2, self.layer3]
        return nn.Sequential(folded(self.conv1, self.bn1), nn.ReLU(), *stages, self.final_conv)


class Motion(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.convc1, self.convc2 = conv(324, 256, 1), conv(256, 192)
        self.convf1, self.convf2, self.conv = conv(2, 128, 7), conv(128, 64), conv(256, 126)

    def folded(self) -> nn.Module:
        for name, layer in list(self.named_children()):
            self.add_module(name, nn.Sequential(layer, nn.ReLU()))
        return self

    def forward(self, windows: Tensor, flow: Tensor) -> Tensor:
        return self.conv(torch.cat([self.convc2(self.convc1(windows)), self.convf2(self.convf1(flow))], 1))


class ConvNext(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.dwconv, self.norm = nn.Conv2d(384, 384, 7, padding=3, groups=384), nn.LayerNorm(384, 1e-6)
        self.pwconv1, self.pwconv2, self.gamma = nn.Linear(384, 512), nn.Linear(512, 384), nn.Parameter(torch.ones(384))
        self.final = conv(384, 128, 1)

    def forward(self, x: Tensor) -> Tensor:
        hidden = nn.functional.gelu(self.pwconv1(self.norm(self.dwconv(x).permute(0, 2, 3, 1))))
        return self.final(x + (self.gamma * self.pwconv2(hidden)).permute(0, 3, 1, 2))


class SeaRaft(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, depths: tuple[int, int, int], iterations: int) -> None:
        super().__init__()
        self.fnet, self.cnet, self.init_conv = Encoder(3, depths), Encoder(6, depths), conv(256, 256)
        self.flow_head = nn.Sequential(conv(128, 256), nn.ReLU(), conv(256, 6))
        self.upsample_weight = nn.Sequential(conv(128, 256), nn.ReLU(), conv(256, 576, 1))
        self.update_block = nn.ModuleDict({"encoder": Motion(), "refine": nn.ModuleList([ConvNext(), ConvNext()])})
        self.iterations = iterations

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        first, second = first / 127.5 - 1, second / 127.5 - 1
        lookup = Lookup(self.fnet(first), self.fnet(second), 4)
        state, context = self.init_conv(self.cnet(torch.cat([first, second], 1))).split(128, 1)
        flow = self.flow_head(state)[:, :2]
        for _ in range(self.iterations):
            motion = self.update_block.encoder(lookup(flow), flow)
            for block in self.update_block.refine:
                state = block(torch.cat([state, context, motion, flow], 1))
            flow = flow + self.flow_head(state)[:, :2]
        return convex_upsample(flow, 0.25 * self.upsample_weight(state))
